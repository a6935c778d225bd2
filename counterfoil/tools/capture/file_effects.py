"""Describing differences as changes of the files backend: one for each file, tree or move."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from counterfoil.registry.contract import Change, LostBlob
from counterfoil.registry.observing import Found
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure
from counterfoil.support.letter_case import fold
from counterfoil.support.values import counted, encodable
from counterfoil.tools.capture import git_ties
from counterfoil.tools.capture.baseline import Baseline
from counterfoil.tools.capture.differences import Pair
from counterfoil.tools.capture.entries import UNSAVED, Entry, Kept, attributes_differ
from counterfoil.tools.capture.git_ties import Nodes, Trees
from counterfoil.tools.files.extension import (
    Builder,
    Files,
    Node,
    Op,
    Paths,
    note_moved,
    sqlite_files,
)
from counterfoil.tools.git import config_files
from counterfoil.tools.git.backend import Git
from counterfoil.tools.git.new_repositories import git_folders_among

TOOL = "observed_change"
_ORDER = {"folder": 0, "file": 1, "link": 2}
_LOST = "its copy in the baseline is damaged"
_Modes = dict[str, tuple[int, int]]
"""The old and the new mode, by path."""


class FileEffects:
    """Hands the old and new contents to the ledger, and builds the scripts that were carried out.

    `restaged` has the working trees whose index or HEAD has an effect of its own.
    """

    def __init__(
        self, paths: Paths, baseline: Baseline, new_id: Callable[[], str], restaged: Collection[str]
    ) -> None:
        self._paths = paths
        self._baseline = baseline
        self._new_id = new_id
        self._restaged = restaged
        self.not_covered: list[str] = []
        self.remarks: list[str] = []
        self._unsaved: list[Found] = []
        self._pointers: dict[str, str] = {}

    def of(self, pairs: Mapping[str, Pair]) -> list[Found]:
        """Return the effects in an order in which they could have happened."""
        pairs, self._unsaved = dict(sorted(pairs.items())), []
        moves = _take_moves(pairs)
        saved = {path: self._saved(path, *pair) for path, pair in pairs.items()}
        nodes = {path: pair for path, pair in saved.items() if pair != (None, None)}
        self._paths.view.times_written.update(new.content for _, new in nodes.values() if new)
        self._pointers = git_ties.removed_pointers(self._paths, nodes, self._baseline.entry)
        formats = git_ties.take_format_changes(nodes)
        trees = _as_trees(path for path, pair in nodes.items() if _comes_or_goes(*pair))
        in_trees = {path for inside in trees.values() for path in inside}
        opened, closed = self._unlock(nodes, [*trees, *(end for m in moves for end in m[:2])])
        made = list(git_ties.made_together(self._paths, trees, nodes))
        gone = {fold(top): top for top in trees if not nodes[top][1]}
        # Where case is ignored, `log.md` cannot come back until `Log.md` has gone.
        for tops in made:
            tops += [gone.pop(fold(top)) for top in tuple(tops) if fold(top) in gone]
        grouped = {top for tops in made for top in tops}
        # Innermost first, so that an undo opens a folder up before it works inside.
        edited = [path for path in reversed(nodes) if path not in in_trees]
        # An undo has to know what else stays before it decides on git's settings.
        first = [path for path in edited if config_files.is_for_settings(path)]
        removed = git_ties.git_folders_last((t for t in trees if t not in grouped), self._pointers)
        over = _moved_over(nodes, removed, [path for path in edited if path not in first])
        overwritten = {path: self._edit(path, *nodes[path]) for path in over.values()}
        causes = {top: [overwritten[path].change.effect] for top, path in over.items()}
        rest = [path for path in edited if path not in first and path not in overwritten]
        return [
            *self._modes(opened, "Made {} writable"),
            *(self._edit(path, *nodes[path]) for path in first),
            *(self._change_of_format(folder, own) for folder, own in formats.items()),
            *(
                self._relying_on(git_ties.settings_for(tops, first), self._tree(tops, trees, nodes))
                for tops in made
            ),
            *(self._move(*ends) for ends in moves),
            *overwritten.values(),
            *(
                self._tree([t], trees, nodes)._replace(depends_on=causes.get(t, ()))
                for t in removed
            ),
            *(self._edit(path, *nodes[path]) for path in rest),
            *self._modes(closed, "Changed the mode of {}"),
            *self._unsaved,
        ]

    def _relying_on(self, paths: list[str], found: Found) -> Found:
        """Tie an effect to the earlier ones on some paths, so that they stay if it has to."""
        resources = (*found.change.resources, *map(self._paths.resource, paths))
        return found._replace(change=replace(found.change, resources=resources))

    def _change_of_format(self, folder: str, nodes: dict[str, Nodes]) -> Found:
        trees = _as_trees(nodes)
        found = self._tree([*trees], trees, nodes)
        summary = f"Changed the format of the refs in {self._paths.name(folder)}"
        return found._replace(change=replace(found.change, summary=encodable(summary)))

    def _unlock(self, nodes: dict[str, Nodes], tops: list[str]) -> tuple[_Modes, _Modes]:
        """Make read-only folders writable in `nodes`, as they were while they were being filled.

        Returns the changes of mode that must have come first, and those that must have come last.
        """
        opened, closed = _Modes(), _Modes()
        for folder in sorted(filter(self._paths.root_of, set(map(os.path.dirname, tops)))):
            unchanged = (entry := self._baseline.entry(folder)) and entry.node
            old, new = nodes.get(folder, (unchanged, unchanged))
            if (
                old
                and new
                and old.mode
                and new.mode
                and _is_read_only(old)
                and new.kind == old.kind
            ):
                nodes.pop(folder, None)
                opened[folder] = old.mode, old.mode | stat.S_IRWXU
                closed[folder] = old.mode | stat.S_IRWXU, new.mode
        for path, (old, new) in nodes.items():
            if new and new.mode and _is_read_only(new) and _comes_or_goes(old, new):
                nodes[path] = old, new._replace(mode=new.mode | stat.S_IRWXU)
                closed[path] = new.mode | stat.S_IRWXU, new.mode
        return opened, {path: pair for path, pair in closed.items() if pair[0] != pair[1]}

    def _modes(self, modes: _Modes, summary: str) -> Iterator[Found]:
        """Yield one effect for each tree of folders whose modes change."""
        for top, inside in _as_trees(sorted(modes)).items():
            build = self._builder(top)
            build.script.chmods = {path: modes[path] for path in inside}
            size = f" ({counted(len(inside), 'folder')})" if len(inside) > 1 else ""
            yield self._found(build, summary.format(self._paths.name(top)) + size)

    def _saved(self, path: str, old: Entry | None, new: Entry | None) -> Nodes:
        """Return a path's nodes, with their contents in the ledger. What is not saved is noted."""
        if path.endswith(".lock") and f"{os.sep}.git{os.sep}" in path:
            return None, None
        if old and old.kept in UNSAVED:
            return self._leave(path, old, new, UNSAVED[old.kept])
        if new and new.kept in UNSAVED:
            self._leave(path, old, new, UNSAVED[new.kept])
            new = None
        if old and new and _is_changed_in_place(old, new):
            if attributes_differ(old.node, new.node):
                name = self._paths.name(path)
                self.not_covered.append(f"The extended attributes of {name} changed, and stay.")
            if old.node.content == new.node.content:
                same = old.node._replace(mode=new.node.mode)
                return (None, None) if old.node == same else (old.node, same)
        try:
            before, after = (entry and self._node(entry) for entry in (old, new))
        except LostBlob:
            return self._leave(path, old, new, _LOST)
        if before and after and before.database and before.database == after.database:
            # Only its bytes changed, as they do at a checkpoint.
            same = before._replace(mode=after.mode)
            return (None, None) if before.mode == after.mode else (before, same)
        return before, after

    def _node(self, entry: Entry) -> Node:
        node, blobs = entry.node, self._paths.view.blobs
        if entry.kept is Kept.IN_LEDGER:
            blobs.open(node.content).close()
        elif node.kind == "file":
            node = node._replace(content=self._baseline.hand_over(entry, blobs))
        if entry.kept is Kept.DATABASE:
            with self._baseline.as_file(entry) as copy:
                return node._replace(database=sqlite_files.contents_digest(copy))
        return node

    def _leave(
        self, path: str, old: Entry | None, new: Entry | None, why: str
    ) -> tuple[None, None]:
        verb = "created" if old is None else "deleted" if new is None else "changed"
        name = self._paths.name(path)
        kinds = {entry.kept for entry in (old, new) if entry}
        if kinds & {Kept.REGENERABLE, Kept.SPECIAL, Kept.OWN}:
            is_cache = kinds == {Kept.REGENERABLE} and "cache" in os.path.basename(path).lower()
            notes = self.remarks if is_cache or Kept.SPECIAL in kinds else self.not_covered
            notes.append(f"{name} was {verb}, and is not saved: {why}.")
        else:
            summary = f"{verb.capitalize()} {name}, which is not saved: {why}"
            resources = (self._paths.resource(path),)
            script = self._builder(path).script
            change = Change(
                script.effect, EffectClass.IRREVERSIBLE, summary, resources, script.to_json()
            )
            self._unsaved.append(Found(TOOL, Files.target, change))
        return None, None

    def _builder(self, *subjects: str) -> Builder:
        build = Builder(self._new_id(), self._paths)
        build.script.is_observed = True
        build.add_subjects(*subjects)
        return build

    def _tree(self, tops: list[str], trees: Trees, nodes: Mapping[str, Nodes]) -> Found:
        top, inside = tops[0], [path for each in tops for path in trees[each]]
        build = self._builder(*tops)
        script = build.script
        gone, made = (_in_order({p: n for p in inside if (n := nodes[p][side])}) for side in (0, 1))
        for path, node in reversed(gone):
            if node.kind == "folder" and node.mtime_ns is not None:
                script.prior_dates[path] = node.mtime_ns
            if node.mode is not None and _is_read_only(node):
                # It has to be writable while an undo fills it.
                script.chmods[path] = node.mode, node.mode | stat.S_IRWXU
                node = node._replace(mode=node.mode | stat.S_IRWXU)
            script.ops.append(Op(path, node, None))
        script.ops += [Op(path, None, node) for path, node in made]
        script.git_folders = {at: self._pointers[at] for at in inside if at in self._pointers}
        if made and (identity := self._paths.view.identity(top)):
            script.identities[top] = identity
        verb = "Replaced" if gone and made else "Created" if made else "Deleted"
        files = sum(node.kind != "folder" for _, node in made or gone)
        size = f" ({counted(files, 'file')})" if len(inside) > 1 else ""
        return self._found(build, f"{verb} {self._paths.name(top)}{size}")

    def _edit(self, path: str, before: Node | None, after: Node | None) -> Found:
        assert before is not None and after is not None
        build, name = self._builder(path), self._paths.name(path)
        if before.content != after.content:
            build.script.ops.append(Op(path, before, after))
        if before.mode is not None and after.mode is not None and before.mode != after.mode:
            build.script.chmods[path] = before.mode, after.mode
        return self._found(build, f"Changed {'' if build.script.ops else 'the mode of '}{name}")

    def _move(self, source: str, destination: str, node: Node) -> Found:
        build = self._builder(source, destination)
        if self._paths.view.kind(destination) == node.kind:
            node = note_moved(self._paths.view, build.script, destination, destination)
        build.script.ops.append(Op(destination, None, node, source))
        names = map(self._paths.name, (source, destination))
        return self._found(build, "Moved {} to {}".format(*names))

    def _found(self, build: Builder, summary: str) -> Found:
        script, runs_code = build.script, self._could_run_code(build)
        script.is_loaded = runs_code
        change = build.change(encodable(summary))
        # Git's own effects see to the index, and to the branch that the work is on.
        in_git = any(".git" in subject.split(os.sep) for subject in script.subjects)
        around = script.checkouts.items()
        script.checkouts = {top: at for top, at in around if not (in_git or top in self._restaged)}
        # Only the git backend can tell what anyone has since done in a repository or its settings.
        has_git = git_folders_among(script.before()) or git_folders_among(script.after())
        is_gits = has_git or script.git_folders or config_files.is_edited_by(script)
        target = Git.target if is_gits else Files.target
        return Found(TOOL, target, replace(change, undo=script.to_json()), runs_code)

    def _could_run_code(self, build: Builder) -> bool:
        """Whether a script changed what git, a client or Counterfoil would run or obey."""
        script = build.script
        if any(_is_obeyed_by_git(op.path) for op in script.ops if op.after):
            return True
        subjects = [path for path in script.subjects if ".git" not in path.split(os.sep)]
        try:
            for path in subjects:
                self._paths.protection.check_write(path)
        except Failure:
            return True
        return bool(subjects and self._paths.loaded.concerns(script.ops, script.subjects))


def _is_obeyed_by_git(path: str) -> bool:
    parts = path.split(os.sep)
    if ".git" not in parts or parts[-1].endswith(".sample"):
        return False
    is_settings = parts[-1] in ("config", "config.worktree", "commondir", "gitdir")
    return is_settings or "hooks" in parts[parts.index(".git") :]


def _comes_or_goes(before: Node | None, after: Node | None) -> bool:
    if before is None or after is None or before.kind != after.kind or before.kind == "link":
        return True
    # An undo gives a file its attributes back by making it anew.
    is_plain = before.kind == "file" and before.links == after.links == 1
    return is_plain and before.content == after.content and attributes_differ(before, after)


def _is_changed_in_place(old: Entry, new: Entry) -> bool:
    # A database is never made anew, since a program may have it open.
    return old.kept is new.kept is Kept.DATABASE or not _comes_or_goes(old.node, new.node)


def _is_read_only(node: Node) -> bool:
    return node.kind == "folder" and node.mode is not None and not node.mode & stat.S_IWUSR


def _as_trees(paths: Iterable[str]) -> Trees:
    """Group sorted paths under the outermost of them."""
    trees: defaultdict[str, list[str]] = defaultdict(list)
    tops: dict[str, str] = {}
    for path in paths:
        tops[path] = tops.get(os.path.dirname(path), path)
        trees[tops[path]].append(path)
    return trees


def _in_order(nodes: Mapping[str, Node]) -> list[tuple[str, Node]]:
    """Order a tree as it can be made. A repository's HEAD comes last, since it makes it one."""

    def rank(item: tuple[str, Node]) -> tuple[bool, int]:
        return item[0].endswith(f"{os.sep}.git{os.sep}HEAD"), _ORDER[item[1].kind]

    return sorted(nodes.items(), key=rank)


def _moved_over(
    nodes: Mapping[str, Nodes], removed: list[str], edited: list[str]
) -> dict[str, str]:
    """Return the file that each removed one was renamed over, for those that were.

    That counts as an edit, so that later edits stay where they were made. But it now has the only
    copy of the removed file, and so may be undone only together with the removal.
    """
    holders = {(new.inode, new.content): path for path in edited if (new := nodes[path][1])}
    gone = {top: (old.inode, old.content) for top in removed if (old := nodes[top][0])}
    return {top: holders[file] for top, file in gone.items() if file in holders}


def _take_moves(pairs: dict[str, Pair]) -> list[tuple[str, str, Node]]:
    """Remove and return what was only renamed, so that later edits to it go back with it."""
    arrived = {new.node.inode: path for path, (old, new) in pairs.items() if new and not old}
    children: defaultdict[str, list[str]] = defaultdict(list)
    for path in pairs if arrived else ():
        children[os.path.dirname(path)].append(path)

    def tree(top: str, side: int) -> Iterator[tuple[str, object]]:
        pending = [top]
        while pending:
            entry = pairs.get(path := pending.pop(), (None, None))[side]
            yield path[len(top) :], entry and _identity(entry)
            pending += children.get(path, ())

    def is_in_a_replaced_folder(path: str) -> bool:
        while (path := os.path.dirname(path)) in pairs:
            old, new = pairs[path]
            if old and new and old.node.kind != new.node.kind:
                return True
        return False

    moves = []
    for source in list(pairs) if arrived else ():
        old, new = pairs.get(source, (None, None))
        if old is None or new or (destination := arrived.get(old.node.inode)) not in pairs:
            continue
        assert destination is not None
        ends = source, destination
        if any(map(is_in_a_replaced_folder, ends)) or any(
            ".git" in end.split(os.sep) for end in ends
        ):
            continue
        if dict(left := list(tree(source, 0))) == dict(tree(destination, 1)):
            moves.append((source, destination, old.node))
            for inner, _ in left:
                del pairs[source + inner], pairs[destination + inner]
    return moves


def _identity(entry: Entry) -> object:
    node = entry.node
    by_name = node.kind == "folder" or entry.kept is Kept.LINKED
    return node.kind, node.inode, node.mode, None if by_name else (node.content, node.mtime_ns)
