"""Changing the index and the files from one commit to another, while keeping uncommitted work."""

import os
from contextlib import suppress
from functools import cached_property

from counterfoil.registry.errors import Conflict
from counterfoil.support.errors import Failure
from counterfoil.support.values import counted
from counterfoil.tools.files.extension import (
    FOLDER,
    MAX_MERGE_BYTES,
    Builder,
    Node,
    Op,
    Unmergeable,
    masked_diff,
    merge,
    node_at,
    same_contents,
    saved_contents,
)
from counterfoil.tools.git import lookup, sparse
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import Repository
from counterfoil.tools.git.survey import Survey, check_out
from counterfoil.tools.git_cli import entries
from counterfoil.tools.git_cli.entries import ABSENT, EntryChanges, is_submodule, with_parents

MAX_CARRIED_PATHS = 100_000


def conflict_for(repo: Repository, reasons: dict[str, str], *, forceable: bool = True) -> Conflict:
    """Return a conflict for these names. `reasons` says what is wrong with each."""
    name, reason = min(reasons.items())
    more = f" The same goes for {counted(len(reasons) - 1, 'other path')}." * (len(reasons) > 1)
    return Conflict(f"{name} {reason}.{more}", repo.resources(reasons), forceable=forceable)


class Transition:
    """Stages the change of a working tree from one commit to another.

    For a call, this forecasts what git will do, and refuses what git would refuse. For an undo,
    `undoing` is the record being undone, and the staged ops are what will be applied. An undo
    merges later edits, and skips any part that is already done.
    """

    def __init__(
        self,
        repo: Repository,
        build: Builder,
        commits: tuple[str, str],
        moves: EntryChanges,
        undoing: Record | None = None,
        force: bool = False,
    ) -> None:
        self._repo = repo
        self._view = repo.view
        self._build = build
        self._commits = commits
        self._moves = moves
        self._undoing = undoing
        self._force = force
        self._clashes: dict[str, str] = {}
        self._protected: set[str] = set()
        self._left_out: set[str] = set()
        """The names that change only in the index, because a sparse checkout has no file there."""
        self._were_changed = {*undoing.carried, *undoing.left_out} if undoing else set()
        self._nodes_before = undoing.script.before() if undoing else {}
        self._nodes_after = undoing.script.after() if undoing else {}
        self.overwritten = ""
        """Diffs of the later work that force overwrites."""
        self.kept_edits = False

    def add_ops(self, record: Record) -> None:
        """Add the file ops to the builder, and the index changes to `record`. Raises `Conflict`."""
        repo, moves = self._repo, self._moves
        if not moves:
            return
        survey = self._survey()
        working = survey.working(moves)
        placed: dict[str, Node | None] = {}
        for name, (old, new) in moves.items():
            staged = survey.index.get(name, ABSENT)
            had = self._entry_if_skipped(name)
            record.index[name] = staged, staged if had == old else self._index_goal(name, staged)
            # As in git, a file is left alone if its change is already in the index.
            is_written = had is None and name not in self._left_out
            if is_written and working[name] != new and (staged != new or self._undoing):
                placed[name] = self._goal(name, working[name])
        self._place({**placed, **self._displaced()})
        if self._clashes:
            raise conflict_for(repo, self._clashes)
        for op in self._build.script.ops if repo.served_pathspecs else ():
            self._build.paths.check_not_root(op.path)
        self._build.paths.protection.forget()
        self._build.paths.loaded.forget()
        for op in self._build.script.ops:
            self._note_protected(repo.name(op.path))
        record.carried = {name: moves[name] for name in placed}
        record.left_out = sorted(n for n in self._left_out if len(set(record.index[n])) > 1)
        # List files before the folders that contain them.
        record.protected = sorted(self._protected, key=lambda name: (name not in moves, name))

    def _entry_if_skipped(self, name: str) -> str | None:
        """Return a name's earlier index entry, if the undone change did not need to write its file.

        Such a file is someone's uncommitted work, which the undo must not remove.
        """
        done = self._undoing
        if done is None or name in self._were_changed or name not in done.index:
            return None
        before, after = done.index[name]
        return before if after == self._moves[name][0] else None

    def _index_goal(self, name: str, staged: str) -> str:
        old, new = self._moves[name]
        if staged not in (old, new):
            with suppress(Unmergeable):
                if self._undoing:
                    return revert_entry(self._repo, staged, old, new)
            self._clash(name, "has staged changes")
        return new

    def _displaced(self) -> dict[str, Node | None]:
        """Return what a forced undo removed to make room, so that the redo can restore it."""
        return {
            name: was.as_restored()
            for path, was in self._nodes_before.items()
            if was.kind != "folder" and self._view.kind(path) is None
            if self._undoing and self._undoing.is_undo
            if (name := self._repo.name(path)) not in self._undoing.carried
        }

    def _survey(self) -> Survey:
        repo, moves = self._repo, self._moves
        if len(moves) > MAX_CARRIED_PATHS:
            message = f"That changes {len(moves):,} files, and the limit is {MAX_CARRIED_PATHS:,}."
            raise Failure("too_large", message, hint="Ask the person to do it.")
        if not all(map(repo.serves, moves)):
            failure = lookup.beyond_roots("That would change")
            raise Conflict(failure.message, forceable=False) if self._undoing else failure
        for name in moves:
            self._note_protected(name)
        self._left_out = sparse.outside_patterns(repo, moves)
        if there := [
            n for n in self._left_out if self._view.kind(repo.path(n)) in ("file", "link")
        ]:
            reason = "is in the working tree, although the sparse checkout leaves it out"
            raise conflict_for(repo, dict.fromkeys(there, reason), forceable=False)
        survey = Survey(repo, moves, others=False)
        if pinned := (survey.pinned & moves.keys()) - self._left_out:
            reason = "is marked skip-worktree or assume-unchanged, which hides any edits to it"
            raise conflict_for(repo, dict.fromkeys(pinned, reason), forceable=False)
        return survey

    def _note_protected(self, name: str) -> None:
        """Record a name if changing it needs approval.

        Otherwise a branch could bring in a file that no call may write.
        """
        protection, path = self._build.paths.protection, self._repo.path(name)
        protection.check_read(path)
        protection.check_holds_nothing_own(path)
        if self._is_exact_return(name):
            return
        if self._undoing and self._build.paths.loaded.is_loaded(path):
            self._protected.add(name)
        try:
            if self._view.kind(path) == "link":
                protection.check_whole(path, path)
            for level in list(with_parents(name))[:-1]:
                protection.check_write(self._repo.path(level))
        except Failure:
            self._protected.add(name)

    def _is_exact_return(self, name: str) -> bool:
        """Whether a path only gets back what it had before the change that is being undone."""
        if self._undoing is None:
            return False
        if name not in self._moves:
            return (
                path := self._repo.path(name)
            ) in self._nodes_before or path in self._nodes_after
        moved = self._undoing.carried.get(name) or self._undoing.index.get(name)
        return moved == self._moves[name][::-1]

    def _clash(self, name: str, reason: str) -> None:
        if not self._force:
            self._clashes.setdefault(name, reason)

    def _written(self, side: int) -> str:
        moves = self._moves.items()
        wanted = {n: pair[side] for n, pair in moves if pair[side] and n not in self._left_out}
        return check_out(self._repo, self._commits[side], wanted)

    @cached_property
    def _old_files(self) -> str:
        return self._written(0)

    @cached_property
    def _new_files(self) -> str:
        return self._written(1)

    def _node(self, folder: str, name: str) -> Node | None:
        found = node_at(path := os.path.join(folder, name))
        if found is None or found.kind == "link":
            return found and Node("link", found.content)
        return Node("file", self._view.blobs.put_file(path), found.size, found.mode)

    def _goal(self, name: str, working: str) -> Node | None:
        """Return the node that a file should become, or `None` if it should be removed."""
        old, new = self._moves[name]
        path = self._repo.path(name)
        current = self._view.capture(path) if working and not is_submodule(working) else None
        recorded = self._undoing is not None and self._undoing.carried.get(name) == (new, old)
        became = self._nodes_after.get(path) if recorded else None
        untouched = current is None or same_contents(current, became)
        was = self._nodes_before.get(path) if recorded and (untouched or working != old) else None
        if was and was.kind != "folder":
            # A file that replaces another gets the current time, as it does in git.
            goal: Node | None = was.as_restored()._replace(
                mtime_ns=None if current else was.mtime_ns
            )
        elif became and untouched and path not in self._nodes_before:
            # Git has a file here, but someone had deleted it.
            goal = None
        elif not new or is_submodule(new):
            goal = FOLDER if new else None
        else:
            goal = self._node(self._new_files, name)
        was_left = became is not None or not recorded
        if current is None and was_left and self._is_deleted_since(name, was, became):
            self._clash(name, "has been deleted since")
        if current is None or untouched or working == old or same_contents(current, goal):
            return goal
        reason = "has uncommitted changes" if old else "is in the way, and is not tracked"
        if self._undoing:
            try:
                return self._merged(
                    path, current, became or self._node(self._old_files, name), goal
                )
            except Unmergeable as why:
                reason = f"{reason}, and {why}" if old else reason
        self._clash(name, reason)
        self._note_loss(path, current, goal)
        return goal

    def _is_deleted_since(self, name: str, was: Node | None, became: Node | None) -> bool:
        """Whether a person has deleted a file that an undo would rewrite."""
        done, (old, new) = self._undoing, self._moves[name]
        if done is None or not (done.branch or done.heads):
            return False
        # If an undo removes a file and then creates it, a crash can also leave it missing.
        in_one_step = not (was and became) or (was.mode == became.mode and was.links == 1)
        return entries.is_file(old) and old[:6] == new[:6] and in_one_step

    def _merged(
        self, path: str, current: Node, base: Node | None, goal: Node | None
    ) -> Node | None:
        blobs = self._view.blobs
        if base is None or not (current.kind == base.kind == "file"):
            raise Unmergeable("it is no longer the same kind of file")
        if max(current.size, base.size, goal.size if goal else 0) > MAX_MERGE_BYTES:
            raise Unmergeable("it is too large to merge")
        now, old = self._view.read(path), saved_contents(base, blobs)
        assert self._undoing is not None
        if not (self._undoing.branch or self._undoing.heads) and old.startswith(now):
            # Git was killed while it was writing this file.
            return goal
        if goal is None or goal.kind != "file":
            raise Unmergeable("the file would have to go")
        data = merge(old, saved_contents(goal, blobs), now)
        self.kept_edits = True
        mode = current.mode if base.mode == goal.mode else goal.mode
        return goal._replace(content=blobs.put(data), size=len(data), mtime_ns=None, mode=mode)

    def _note_loss(self, path: str, current: Node, goal: Node | None) -> None:
        if self._force and current.kind == "file" and current.size <= MAX_MERGE_BYTES:
            fits = goal is not None and goal.kind == "file" and goal.size <= MAX_MERGE_BYTES
            old, new = (
                self._view.read(path),
                saved_contents(goal if fits else None, self._view.blobs),
            )
            self.overwritten += masked_diff(self._build.paths, path, old, new)

    def _place(self, placed: dict[str, Node | None]) -> None:
        """Add the ops that give each name its new node, creating and removing folders to suit."""
        repo, view, build = self._repo, self._view, self._build
        emptied: set[str] = set()
        rewritten = {name: goal for name, goal in placed.items() if goal and self._fits(name, goal)}
        placed = {name: goal for name, goal in placed.items() if name not in rewritten}
        for name, new in rewritten.items():
            path = repo.path(name)
            build.rewrite(path, self._captured(path), new.content, new.size)
        for name, goal in placed.items():
            if view.kind(path := repo.path(name)) in ("file", "link"):
                build.remove(path, self._captured(path))
            if goal is None:
                emptied.update(with_parents(name))
        needed = {folder for name, goal in placed.items() if goal for folder in with_parents(name)}
        for name in sorted(emptied - needed - self._existing_folders - {""}, reverse=True):
            if view.kind(path := repo.path(name)) == "folder" and not view.listing(path):
                build.add(Op(path, self._captured(path), None))
        arriving = {name: goal for name, goal in placed.items() if goal and self._clear(name, goal)}
        for name, goal in arriving.items():
            for folder in reversed(list(with_parents(name))[goal.kind != "folder" : -1]):
                if view.kind(path := repo.path(folder)) is None:
                    was = self._nodes_before.get(path)
                    made = was._replace(mtime_ns=None) if was and was.kind == "folder" else FOLDER
                    build.add(Op(path, None, made))
        for name, goal in sorted(arriving.items(), key=lambda item: item[1].kind):
            if goal.kind != "folder":
                build.add(Op(repo.path(name), None, goal))

    def _fits(self, name: str, goal: Node) -> bool:
        """Whether a file can be replaced by one op.

        Like git, this never writes through a hard link.
        """
        found = self._view.node(self._repo.path(name))
        if found is None or not found.kind == goal.kind == "file":
            return False
        return found.links == 1 and found.mode == goal.mode

    @cached_property
    def _existing_folders(self) -> set[str]:
        """The folders that the undone change put files in, but did not create."""
        filled = {
            folder
            for path in self._nodes_after
            for folder in list(with_parents(self._repo.name(path)))[1:]
        }
        return {name for name in filled if self._repo.path(name) not in self._nodes_after}

    def _captured(self, path: str) -> Node:
        node = self._view.capture(path)
        assert node is not None
        return node

    def _clear(self, name: str, goal: Node) -> bool:
        """Remove whatever is in the way of a name. Returns whether the name can be written."""
        for level in list(with_parents(name))[:-1]:
            kind = self._view.kind(path := self._repo.path(level))
            is_folder_wanted = level != name or goal.kind == "folder"
            if kind is None or (kind == "folder" and is_folder_wanted):
                continue
            if any(self._view.kind(inner) != "folder" for inner in self._view.walk(path)):
                self._clash(level, "is in the way, and is not tracked")
                if not self._force:
                    return False
                self.overwritten += f"remove {path}\n"
            self._build.remove_tree(path)
        return True


def revert_entry(repo: Repository, now: str, made: str, was: str) -> str:
    """Return the entry `now` without the change from `was` to `made`. Raises `Unmergeable`."""
    if now in (made, was) or made == was:
        return was if now == made else now
    if not all(map(entries.is_file, (now, made, was))):
        raise Unmergeable("it was added, deleted or replaced on one side")
    mode = was[:6] if now[:6] == made[:6] else now[:6]
    base, goal, current = map(entries.object_of, (made, was, now))
    if base in (goal, current) or goal == current:
        return f"{mode} {goal if base == current else current}"
    texts = [repo.blob(entry, MAX_MERGE_BYTES + 1) for entry in (made, was, now)]
    if max(map(len, texts)) > MAX_MERGE_BYTES:
        raise Unmergeable("it is too large to merge")
    return f"{mode} {repo.add_blob(merge(*texts))}"
