"""Building the script that undoes an earlier one, while keeping what has happened since."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from counterfoil.registry.contract import LostBlob
from counterfoil.registry.resources import Resource
from counterfoil.support.errors import Failure
from counterfoil.support.letter_case import differ_in_case
from counterfoil.support.paths import within
from counterfoil.support.values import counted, digest_of
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.builder import Builder
from counterfoil.tools.files.merging.three_way import Unmergeable
from counterfoil.tools.files.nodes import Kind, Node, can_be_made, is_moved_back, same_contents
from counterfoil.tools.files.script import Op, Script
from counterfoil.tools.files.undo import caches, timestamps
from counterfoil.tools.files.undo.caches import Caches
from counterfoil.tools.files.undo.hard_links import HardLinks
from counterfoil.tools.files.undo.later_edits import LaterEdits


def check_reach(paths: Paths, done: Script) -> None:
    """Refuse to undo a script whose paths this server may not read."""
    for path in done.subjects:
        if paths.root_of(path) is None:
            raise Failure(
                "outside_roots",
                f"{path} is outside this server's allowed directories.",
                hint="A person can roll it back with `counterfoil rollback`.",
            )
        # On an unplugged drive the work would seem to be gone. A command can remove a root, though.
        for root in (root for root in paths.roots if within(path, root)):
            if paths.view.kind(root) is None and all(op.path != root for op in done.ops):
                paths.check_present(root)
        paths.protection.check_read(path)


class Clash(NamedTuple):
    """What keeps one path from being undone."""

    reason: str
    """A phrase that follows the path's name."""
    forceable: bool = True
    remains: bool = False
    """Some of the effect's work is surely still in place."""
    is_in_text: bool = False
    """Only some lines clash, so the file's other hunks may still be undone."""
    involves: Sequence[Resource] = ()


class _Impossible(Exception):
    """A path cannot be restored, even by force. The arguments are the path and the reason."""


class Inverse:
    """Builds the undo of one script. Later work at a path that it `forces` is overwritten."""

    def __init__(
        self,
        build: Builder,
        original: Script,
        forces: Callable[[str], bool],
        cache_files: Caches,
        was_removed_by_an_undo: Callable[[str], bool] = lambda folder: False,
    ) -> None:
        self._build = build
        self._caches = cache_files
        self._view = build.view
        self._name = build.paths.name
        self._original = original
        self._forces = forces
        self._was_removed_by_an_undo = was_removed_by_an_undo
        self._hard_links = HardLinks(build.paths, original)
        self._staying: set[str] = set()
        self._separated: list[str] = []
        self._text_remains = False
        self.clashes: dict[str, Clash] = {}
        self.summary_notes: set[str] = set()
        self.replaced_lines: dict[str, str] = {}
        """For each text that is forced: a digest of the lines that go, and of those that come."""
        self.partly_undone = False
        self.changes_protected = False
        """The undo of a command's work changes a path that no tool may write."""

    def add_ops(self) -> None:
        """Add the undo's ops to the builder. They must not be applied if there are `clashes`."""
        build, original = self._build, self._original
        cached = set(original.caches)
        build.script.take_back(original, (path for path in original.subjects if path not in cached))
        for op in reversed(original.ops):
            try:
                if op.path not in cached:
                    self._undo_op(op)
            except (LostBlob, _Impossible) as error:
                is_lost = isinstance(error, LostBlob)
                path, why = (op.path, f"its saved copy is {error}") if is_lost else error.args
                self.clashes[path] = Clash(f"cannot be restored: {why}", forceable=False)
        self._restore_modes()
        changed = (op for op in build.script.ops if op.after or original.is_observed)
        placed = {*(op.path for op in changed), *build.script.chmods}
        for path in filter(placed.__contains__, build.script.subjects):
            self._check_unprotected(path)
        if self.clashes:
            remains = self._text_remains or self._has_files_to_change()
            self.clashes = {at: it._replace(remains=remains) for at, it in self.clashes.items()}
            return
        timestamps.restore_folder_dates(self._view, original, build.script)
        if self._separated:
            build.residue.append(
                f"{counted(len(self._separated), 'hard-linked file')}, such as "
                f"{self._name(self._separated[0])}, came back as a separate copy: no other name "
                "for the same contents was found."
            )

    def _has_files_to_change(self) -> bool:
        script = self._build.script
        ops = (op for op in script.ops if op.path not in script.caches)
        return any(node.kind != "folder" for op in ops for node in op[1:3] if node)

    def _check_unprotected(self, path: str) -> None:
        """Record a conflict if a path is protected.

        Otherwise, undoing effects out of order could put in place what no call may write.
        """
        try:
            self._build.paths.protection.check_whole(path, path)
        except Failure:
            if self._original.is_observed:
                self.changes_protected = True
            else:
                self._clash(path, "is now a protected path, or holds one")

    def _clash(self, path: str, reason: str) -> bool:
        """Record that later work is in the way. Returns whether to overwrite that work."""
        if is_forced := self._forces(path):
            self.summary_notes.add("overwriting later work (which is saved)")
            self._build.script.overwritten.append(path)
        elif path not in self.clashes or self.clashes[path].is_in_text:
            self.clashes[path] = Clash(reason)
        return is_forced

    def _undo_op(self, op: Op) -> None:
        if self.clashes and (above_it := self.clashes.get(os.path.dirname(op.path))):
            self.clashes[op.path] = above_it._replace(reason="is in its way")
            return
        for path in filter(None, (op.path, op.source)):
            above, kind = self._nearest_above(path)
            if kind == "file" and op.before is None and op.source is None:
                return
            # If a link has replaced a folder, it would lead the undo somewhere else.
            if kind != "folder":
                raise _Impossible(path, f"{self._name(above)} is now a {kind}, not a folder")
        if op.source is None and any(node.database for node in op[1:3] if node):
            self._build.paths.protection.check_read(op.path)
            self._view.capture_database(op.path)
        if op.source is not None and op.after is not None:
            self._move_back(op.path, op.source, op.after)
        elif op.before is None and op.after is not None:
            self._remove(op.path, op.after)
        elif op.before is not None and op.after is None:
            self._put_back(op.path, op.before)
        elif op.before is not None and op.after is not None:
            self._revert(op.path, op.before, op.after)

    def _nearest_above(self, path: str) -> tuple[str, Kind]:
        folder = os.path.dirname(path)
        while (kind := self._view.kind(folder)) is None:
            folder = os.path.dirname(folder)
        return folder, kind

    def _clear(self, path: str) -> None:
        self._build.paths.protection.check_holds_nothing_own(path)
        self._build.remove_tree(path)

    def _current(self, path: str) -> Node | None:
        self._build.paths.protection.check_read(path)
        return self._view.capture(path)

    def _remove(self, path: str, created: Node) -> None:
        current = self._current(path)
        if current is None or (created.kind == "folder" and current.kind != "folder"):
            self.partly_undone |= not caches.is_cache(path)
            return
        if current.kind == "folder":
            self._remove_caches(self._caches.sole_contents_of(path))
        if current.kind == created.kind == "folder" and (names := self._view.listing(path)):
            others = [name for name in names if os.path.join(path, name) not in self._staying]
            self._staying.add(path)
            if others:
                more = f" and {len(others) - 1:,} more" if len(others) > 1 else ""
                self._build.residue.append(
                    f"The folder {self._name(path)} stays: it holds "
                    f"{self._name(os.path.join(path, others[0]))}{more}, "
                    "which this rollback does not remove."
                )
        elif (
            same_contents(current, created)
            or (current.kind == "file" and caches.is_cache(path))
            or (edits := LaterEdits(self._view, path, current, None, created)).are_only_formatting()
        ):
            self._build.remove(path, current)
            self._remove_caches(self._caches.of_file(path))
        elif self._clash(path, "was changed after it was created"):
            self._clear(path)
            self._remove_caches(self._caches.of_file(path))
        else:
            self._text_remains = self._text_remains or edits.holds_added_lines()

    def _remove_caches(self, paths: list[str]) -> None:
        """Remove cache files.

        Python could still import a folder that stayed only for its bytecode.
        """
        script = self._build.script
        for path in paths:
            with suppress(PermissionError):
                node = self._view.capture(path)
                if node and (node.kind != "folder" or self._view.holds_only(path)):
                    self._build.add(Op(path, node, None))
                    script.caches.append(path)
                    if not any(within(path, subject) for subject in script.subjects):
                        self._build.add_subjects(path)

    def _put_back(self, path: str, removed: Node) -> None:
        current = self._current(path)
        # Two repositories must not be mixed, even if none of their files clash.
        is_other = os.path.basename(path) == ".git" and self._view.kind(os.path.join(path, "HEAD"))
        if same_contents(current, removed) and not is_other:
            self.partly_undone |= removed.kind != "folder"
            return
        if not can_be_made(removed):
            self._build.residue.append(self._build.unmade_link(path, removed))
            return
        if current is not None:
            if not self._clash(path, "exists again, with other contents"):
                return
            self._clear(path)
        if not self._restore_parents(path):
            return
        twin = None
        if removed.kind == "file":
            self._view.blobs.open(removed.content).close()
            twin = self._hard_links.twin_of(removed) if removed.links > 1 else None
            if twin is None:
                self._view.note_restored(removed, path)
                if self._hard_links.had_other_names(removed):
                    self._separated.append(path)
        node = removed.as_restored()
        if node.kind == "file" and timestamps.would_look_stale(path, node, self._view.blobs):
            node = node._replace(mtime_ns=None)
        self._build.add(Op(path, None, node, twin=twin))

    def _restore_parents(self, path: str) -> bool:
        """Recreate the missing folders above a path. Returns false if that is a conflict."""
        folder = os.path.dirname(path)
        # People delete empty folders. A folder that held more may have been moved instead.
        is_doubtful = self._view.kind(folder) is None and folder not in self._original.emptied
        if is_doubtful and not self._forces(path) and not self._undos_removed(folder):
            gone = f"belongs in the folder {self._name(folder)}, which has been moved or deleted"
            return self._clash(path, gone)
        self._build.make_folders(folder, self._original.modes)
        return True

    def _undos_removed(self, folder: str) -> bool:
        """Whether undos removed a missing folder, and every missing folder above it."""
        while self._view.kind(folder) is None:
            if not self._was_removed_by_an_undo(folder):
                return False
            folder = os.path.dirname(folder)
        return True

    def _revert(self, path: str, before: Node, after: Node) -> None:
        current = self._current(path)
        if same_contents(current, before):
            self.partly_undone = True
            return
        if current is None or current.kind != "file":
            if self._clash(path, "was deleted, moved or replaced since"):
                if current is not None:
                    self._clear(path)
                self._put_back(path, before)
            return
        self._view.blobs.open(before.content).close()
        if not same_contents(current, after):
            merged = self._merged(LaterEdits(self._view, path, current, before, after))
            if path in self.clashes:
                return
            if merged is not None and digest_of(merged) != before.content:
                self.summary_notes.add("keeping later edits")
                self._build.write(path, merged)
                return
        self._view.note_restored(before, path)
        self._build.rewrite(path, current, before.content, before.size, before.database)

    def _merged(self, edits: LaterEdits) -> bytes | None:
        """Return a file without the effect's edit, or `None` if no later edit can be kept."""
        try:
            merged = edits.merged()
        except Unmergeable as reason:
            if not self._clash(edits.path, f"was changed since, and {reason}"):
                self._text_remains |= edits.holds_added_lines()
                clash = self.clashes[edits.path]
                self.clashes[edits.path] = clash._replace(is_in_text=edits.is_same_text())
            elif forced := edits.overruled():
                merged, self.replaced_lines[edits.path] = forced
                return merged
            return None
        self.partly_undone |= edits.is_partly_undone(merged)
        return merged

    def _move_back(self, path: str, source: str, moved: Node) -> None:
        current, occupant = self._view.node(path), self._view.node(source)
        # Where case is ignored, both ends of a change of case lead to whichever is there.
        if (
            current
            and differ_in_case(path, source)
            and self._view.handle(path) is self._view.handle(source)
        ):
            listed = self._view.spelling(*os.path.split(source))
            is_back = listed == os.path.basename(source)
            current, occupant = (None, occupant) if is_back else (current, None)
        if occupant is not None and is_moved_back(occupant, moved, alone=current is None):
            self.partly_undone = True
            return
        if current is None or current.kind != moved.kind:
            raise _Impossible(source, f"{self._name(path)} was deleted, moved or replaced")
        if occupant is not None:
            if not self._clash(source, "exists again"):
                # Stage the path as vacated, so that what the move displaced is not also reported.
                self._view.stage(Op(path, current, None))
                return
            self._clear(source)
        for end in (path, source):
            self._build.paths.protection.check_holds_nothing_own(end)
        self._check_unprotected(path)
        if not self._restore_parents(source):
            self._view.stage(Op(path, current, None))
            return
        self._build.move(path, source)
        self._build.script.dates.update(timestamps.after_move(self._view, source))
        self._remove_caches(self._caches.of_file(path))

    def _restore_modes(self) -> None:
        for path, (old, new) in self._original.chmods.items():
            if (node := self._view.node(path)) is None or node.kind not in ("file", "folder"):
                continue
            if node.mode == old:
                self.partly_undone = True
            elif node.mode in (new, None) or self._clash(path, "has been given another mode since"):
                self._build.set_mode(path, new if node.mode is None else node.mode, old)
