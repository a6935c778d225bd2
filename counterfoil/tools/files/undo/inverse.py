"""Building the script that undoes an earlier one, while keeping what has happened since."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from counterfoil.registry.contract import AlreadyDone, Change, LostBlob
from counterfoil.registry.contract.parts import WHOLE, Parts
from counterfoil.registry.errors import Conflict
from counterfoil.support.errors import Failure
from counterfoil.support.paths import within
from counterfoil.support.values import counted, digest_of
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.builder import Builder
from counterfoil.tools.files.diffs import saved_contents
from counterfoil.tools.files.disk.evidence import is_torn
from counterfoil.tools.files.merging.three_way import MAX_MERGE_BYTES, Unmergeable, lacks, merge
from counterfoil.tools.files.nodes import Kind, Node, is_moved_back, same_contents
from counterfoil.tools.files.script import Op, Script
from counterfoil.tools.files.text import similarity
from counterfoil.tools.files.undo import caches, timestamps
from counterfoil.tools.files.undo.caches import Caches
from counterfoil.tools.files.undo.hard_links import HardLinks


def check_reach(paths: Paths, done: Script) -> None:
    """Refuse to undo a script whose paths this server may not read."""
    for path in done.subjects:
        if paths.root_of(path) is None:
            raise Failure(
                "outside_roots",
                f"{path} is outside this server's allowed directories.",
                hint="A person can roll it back with `counterfoil rollback`.",
            )
        paths.protection.check_read(path)


def undo_script(build: Builder, done: Script, force: bool) -> None:
    """Add to a builder the ops that undo an applied script. Raises `Conflict` or `Failure`."""
    check_reach(build.paths, done)
    Inverse(build, done, force, Caches(build.view)).add_ops()


class Inverse:
    """Builds the undo of one script. With `force`, later work is saved and then overwritten."""

    def __init__(
        self,
        build: Builder,
        original: Script,
        force: bool,
        cache_files: Caches,
        was_removed_by_an_undo: Callable[[str], bool] = lambda folder: False,
        parts: Parts = WHOLE,
    ) -> None:
        self._parts = parts
        self._build = build
        self._caches = cache_files
        self._view = build.view
        self._name = build.paths.name
        self._original = original
        self._force = force
        self._was_removed_by_an_undo = was_removed_by_an_undo
        self._hard_links = HardLinks(build.paths, original)
        self._clashes: dict[str, str] = {}
        self._summary_notes: set[str] = set()
        self._staying: set[str] = set()
        self._separated: list[str] = []
        self._partly_undone = False
        self._text_remains = False
        self.changes_protected = False
        """The undo of a command's work changes a path that no tool may write."""

    def add_ops(self) -> None:
        """Add the undo's ops to the builder. Raises `Conflict`."""
        build, original = self._build, self._original
        build.script.takes_back = not original.takes_back
        build.script.is_observed = original.is_observed
        build.script.originals = dict(original.originals)
        cached = set(original.caches)
        build.add_subjects(*(path for path in original.subjects if path not in cached))
        for op in reversed(original.ops):
            try:
                if op.path not in cached:
                    self._undo_op(op)
            except LostBlob as lost:
                raise self._impossible(op.path, f"its saved copy is {lost}") from None
        self._restore_modes()
        changed = (op for op in build.script.ops if op.after or original.is_observed)
        placed = {*(op.path for op in changed), *build.script.chmods}
        for path in filter(placed.__contains__, build.script.subjects):
            self._check_unprotected(path)
        if self._clashes:
            path, reason = next(iter(self._clashes.items()))
            others = len(self._clashes) - 1
            more = f" The same goes for {counted(others, 'other path')}." if others else ""
            resources = [build.paths.resource(clashing) for clashing in self._clashes]
            remains = self._text_remains or self._has_files_to_change()
            raise Conflict(f"{self._name(path)} {reason}.{more}", resources, remains=remains)
        self._restore_dates()
        if self._separated:
            build.residue.append(
                f"{counted(len(self._separated), 'hard-linked file')}, such as "
                f"{self._name(self._separated[0])}, came back as a separate copy: no other name "
                "for the same contents was found."
            )

    @property
    def found_all(self) -> bool:
        """Whether all of the original script's work was still there to undo."""
        return bool(self._build.script.ops) and not self._partly_undone

    def change(self) -> Change:
        """Describe the undo to the engine. Call this after `add_ops`."""
        script = self._build.script
        acts = script.ops or script.dates or script.chmods
        manner = ("restore", *sorted(self._summary_notes)) if acts else ()
        how = ", ".join((*manner, *["take it out of git's index"] * bool(script.restaged)))
        change = self._build.change(how or "nothing to change")
        if self._partly_undone and not change.changes_nothing:
            return replace(change, already_done=AlreadyDone.PARTLY)
        return change

    def _has_files_to_change(self) -> bool:
        script = self._build.script
        ops = (op for op in script.ops if op.path not in script.caches)
        return any(node.kind != "folder" for op in ops for node in op[1:3] if node)

    def _look_for_text(self, path: str, current: Node, before: Node | None, after: Node) -> None:
        """Record whether a conflicting file still holds the text that the effect wrote."""
        nodes = [node for node in (current, before, after) if node]
        if self._text_remains or any(n.kind != "file" or n.size > MAX_MERGE_BYTES for n in nodes):
            return
        with suppress(LostBlob):
            old = saved_contents(before, self._view.blobs) if before else b""
            new = saved_contents(after, self._view.blobs)
            self._text_remains = similarity.holds_added_lines(self._view.read(path), old, new)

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

    def _impossible(self, path: str, reason: str) -> Conflict:
        """Return a conflict that force cannot overrule."""
        resource = self._build.paths.resource(path)
        return Conflict(
            f"{resource.name} cannot be restored: {reason}.", [resource], forceable=False
        )

    def _clash(self, path: str, reason: str) -> bool:
        """Record that later work is in the way. Returns whether to overwrite that work."""
        if self._force:
            self._summary_notes.add("overwriting later work (which is saved)")
        else:
            self._clashes.setdefault(path, reason)
        return self._force

    def _undo_op(self, op: Op) -> None:
        if self._clashes and os.path.dirname(op.path) in self._clashes:
            self._clashes[op.path] = "is in its way"
            return
        for path in filter(None, (op.path, op.source)):
            above, kind = self._nearest_above(path)
            if kind == "file" and op.before is None and op.source is None:
                return
            # If a link has replaced a folder, it would lead the undo somewhere else.
            if kind != "folder":
                raise self._impossible(path, f"{self._name(above)} is now a {kind}, not a folder")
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
            self._partly_undone |= not caches.is_cache(path)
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
        elif same_contents(current, created) or (current.kind == "file" and caches.is_cache(path)):
            self._build.remove(path, current)
            self._remove_caches(self._caches.of_file(path))
        elif self._clash(path, "was changed after it was created"):
            self._clear(path)
            self._remove_caches(self._caches.of_file(path))
        else:
            self._look_for_text(path, current, None, created)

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
            self._partly_undone |= removed.kind != "folder"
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
        if is_doubtful and not self._force and not self._undos_removed(folder):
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
            self._partly_undone = True
            return
        if current is None or current.kind != "file":
            if self._clash(path, "was deleted, moved or replaced since"):
                if current is not None:
                    self._clear(path)
                self._put_back(path, before)
            return
        self._view.blobs.open(before.content).close()
        if not same_contents(current, after):
            try:
                merged = self._merged(path, current, before, after)
            except Unmergeable as reason:
                if not self._clash(path, f"was changed since, and {reason}"):
                    self._look_for_text(path, current, before, after)
                    return
            else:
                if digest_of(merged) != before.content:
                    self._summary_notes.add("keeping later edits")
                    self._build.write(path, merged)
                    return
        self._view.note_restored(before, path)
        self._build.rewrite(path, current, before.content, before.size, before.database)

    def _merged(self, path: str, current: Node, before: Node, after: Node) -> bytes:
        if max(current.size, before.size, after.size) > MAX_MERGE_BYTES:
            raise Unmergeable("it is too large to merge")
        now, old = self._view.read(path), saved_contents(before, self._view.blobs)
        try:
            new = saved_contents(after, self._view.blobs)
        except LostBlob as lost:
            raise Unmergeable(f"the saved copy to compare it with is {lost}") from None
        if current.links > 1 and is_torn(now, new, old, on_a_page=True):
            # An earlier undo died while it was writing this file in place.
            return old
        merged = merge(new, old, now)
        self._partly_undone |= lacks(now, old, new)
        return merged

    def _move_back(self, path: str, source: str, moved: Node) -> None:
        current, occupant = self._view.node(path), self._view.node(source)
        if occupant is not None and is_moved_back(occupant, moved, alone=current is None):
            self._partly_undone = True
            return
        if current is None or current.kind != moved.kind:
            raise self._impossible(source, f"{self._name(path)} was deleted, moved or replaced")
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
                self._partly_undone = True
            elif node.mode in (new, None) or self._clash(path, "has been given another mode since"):
                self._build.set_mode(path, new if node.mode is None else node.mode, old)

    def _restore_dates(self) -> None:
        touched = {os.path.dirname(op.path) for op in self._build.script.ops}
        removed = {op.path for op in self._original.ops if op.after is None}
        for path, mtime_ns in self._original.prior_dates.items():
            node = self._view.node(path)
            if node is None or node.kind != "folder":
                continue
            # A folder that someone has recreated and filled is not the old one, and keeps its time.
            # A folder that an interrupted deletion never reached is still the old one.
            inside = (os.path.join(path, name) for name in self._view.listing(path))
            if path in removed and not removed.issuperset(inside):
                continue
            if node.mtime_ns != mtime_ns or path in touched:
                self._build.script.dates[path] = mtime_ns
