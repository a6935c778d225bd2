"""Working out the script that takes an earlier one back, around whatever has happened since."""

import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from counterfoil.registry.contract import Change, LostBlob
from counterfoil.registry.errors import Conflict, Failure
from counterfoil.registry.values import counted, digest_of
from counterfoil.tools.files.builder import Builder
from counterfoil.tools.files.diffs import contents
from counterfoil.tools.files.evidence import torn
from counterfoil.tools.files.merge import MAX_MERGE_BYTES, Unmergeable, lacks, merge
from counterfoil.tools.files.nodes import Kind, Node, alike
from counterfoil.tools.files.script import Op, Script

_MAX_SEARCHED_FOLDERS = 20_000


def prepare_undo(
    build: Builder, done: Script, force: bool, moved: Mapping[str, str] | None = None
) -> Change:
    if not moved:
        return _Inverse(build, done, force).work_out()
    paths = {os.path.normpath(old): os.path.normpath(new) for old, new in moved.items()}
    change = _Inverse(build, done.relocated(paths), force).work_out()
    name = build.paths.name(next(iter(paths.values())))
    return replace(change, summary=f"{change.summary}, at {name}, where a rollback has moved it")


class _Inverse:
    def __init__(self, build: Builder, original: Script, force: bool) -> None:
        self._build = build
        self._view = build.view
        self._name = build.paths.name
        self._original = original
        self._force = force
        self._clashes: dict[str, str] = {}
        self._manner: set[str] = set()
        self._staying: set[str] = set()
        self._separated: list[str] = []
        self._partly_idle = False

    def work_out(self) -> Change:
        build = self._build
        build.about(*self._original.subjects)
        for path in self._original.subjects:
            self._check_reach(path)
        for op in reversed(self._original.ops):
            try:
                self._take_back(op)
            except LostBlob as lost:
                raise self._impossible(op.path, f"its saved copy is {lost}") from None
        placed = {op.path for op in build.script.ops if op.after is not None}
        for path in filter(placed.__contains__, build.script.subjects):
            self._check_unprotected(path)
        if self._clashes:
            path, reason = next(iter(self._clashes.items()))
            others = len(self._clashes) - 1
            more = f" So it is with {counted(others, 'other path')}." if others else ""
            resources = [build.paths.resource(each) for each in self._clashes]
            raise Conflict(f"{self._name(path)} {reason}.{more}", resources)
        self._restore_dates()
        if self._separated:
            build.residue.append(
                f"{counted(len(self._separated), 'hard-linked file')}, such as "
                f"{self._name(self._separated[0])}, came back as a separate copy: no other name "
                "for the same contents was found."
            )
        how = ", ".join(("restore", *sorted(self._manner)))
        change = build.change(
            how if build.script.ops or build.script.dates else "nothing to change"
        )
        return replace(change, partly_idle=True) if self._partly_idle else change

    def _check_reach(self, path: str) -> None:
        paths = self._build.paths
        if paths.root_of(path) is None:
            raise Failure(
                "outside_roots",
                f"{path} is outside this server's allowed directories.",
                hint="A person can roll it back with `counterfoil rollback`.",
            )
        paths.protection.check_read(path)

    def _check_unprotected(self, path: str) -> None:
        """Undoing steps out of order must not put in place what no call could have written."""
        try:
            self._build.paths.protection.check_whole(path, path)
        except Failure:
            self._clash(path, "is now a protected path, or holds one")

    def _impossible(self, path: str, reason: str) -> Conflict:
        resource = self._build.paths.resource(path)
        return Conflict(
            f"{resource.name} cannot be restored: {reason}.", [resource], forceable=False
        )

    def _clash(self, path: str, reason: str) -> bool:
        """Note that later work is in the way. Returns whether to overwrite it."""
        if self._force:
            self._manner.add("overwriting later work (which is saved)")
        else:
            self._clashes.setdefault(path, reason)
        return self._force

    def _take_back(self, op: Op) -> None:
        if self._clashes and os.path.dirname(op.path) in self._clashes:
            self._clashes[op.path] = "is in its way"
            return
        for path in filter(None, (op.path, op.source)):
            above, kind = self._nearest_above(path)
            if kind == "file" and op.before is None and op.source is None:
                return
            # A folder that was swapped for a link would lead the undo somewhere else.
            if kind != "folder":
                raise self._impossible(path, f"{self._name(above)} is now a {kind}, not a folder")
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
            self._partly_idle = True
            return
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
        elif alike(current, created):
            self._build.remove(path, current)
        elif self._clash(path, "was changed after it was created"):
            self._clear(path)

    def _put_back(self, path: str, removed: Node) -> None:
        current = self._current(path)
        if alike(current, removed):
            self._partly_idle |= removed.kind != "folder"
            return
        if current is not None:
            if not self._clash(path, "exists again, with other contents"):
                return
            self._clear(path)
        self._build.make_folders(os.path.dirname(path))
        twin = None
        if removed.kind == "file":
            self._view.blobs.open(removed.content).close()
            twin = self._twin_of(removed) if removed.links > 1 else None
            if twin is None:
                self._view.note_stand_in(removed, path)
                if removed.links > self._names_removed.get(removed.inode, 1):
                    self._separated.append(path)
        self._build.add(Op(path, None, removed.put_back(), twin=twin))

    def _revert(self, path: str, before: Node, after: Node) -> None:
        current = self._current(path)
        if alike(current, before):
            self._partly_idle = True
            return
        if current is None or current.kind != "file":
            if self._clash(path, "was deleted, moved or replaced since"):
                if current is not None:
                    self._clear(path)
                self._put_back(path, before)
            return
        self._view.blobs.open(before.content).close()
        if not alike(current, after):
            try:
                merged = self._merged(path, current, before, after)
            except Unmergeable as reason:
                if not self._clash(path, f"was changed since, and {reason}"):
                    return
            else:
                # With no later edit to keep, the file gets its time back as well.
                if digest_of(merged) != before.content:
                    self._manner.add("keeping later edits")
                    self._build.write(path, merged)
                    return
        self._view.note_stand_in(before, path)
        self._build.rewrite(path, current, before.content, before.size, before.mtime_ns)

    def _merged(self, path: str, current: Node, before: Node, after: Node) -> bytes:
        if max(current.size, before.size, after.size) > MAX_MERGE_BYTES:
            raise Unmergeable("it is too large to merge")
        now, old = self._view.read(path), contents(before, self._view.blobs)
        try:
            new = contents(after, self._view.blobs)
        except LostBlob as lost:
            raise Unmergeable(f"the saved copy to compare it with is {lost}") from None
        if current.links > 1 and torn(now, new, old, on_a_page=True):
            # An earlier undo died while it was writing this file in place.
            return old
        merged = merge(new, old, now)
        self._partly_idle |= lacks(now, old, new)
        return merged

    def _move_back(self, path: str, source: str, moved: Node) -> None:
        current, occupant = self._view.node(path), self._view.node(source)
        if occupant is not None and _is_back(occupant, moved, alone=current is None):
            return
        if current is None or current.kind != moved.kind:
            raise self._impossible(source, f"{self._name(path)} was deleted, moved or replaced")
        if occupant is not None:
            if not self._clash(source, "exists again"):
                # Stand in for the move, so that what it displaced is not reported as well.
                self._view.stage(Op(path, current, None))
                return
            self._clear(source)
        for each in (path, source):
            self._build.paths.protection.check_holds_nothing_own(each)
        self._check_unprotected(path)
        self._build.make_folders(os.path.dirname(source))
        self._build.add(Op(source, None, current, path))

    def _restore_dates(self) -> None:
        touched = {os.path.dirname(op.path) for op in self._build.script.ops}
        removed = {op.path for op in self._original.ops if op.after is None}
        for path, mtime_ns in self._original.prior_dates.items():
            node = self._view.node(path)
            if node is None or node.kind != "folder":
                continue
            # A folder that someone has made again and filled is no longer the old one. One that
            # an interrupted deletion never reached still is.
            inside = (os.path.join(path, name) for name in self._view.listing(path))
            if path in removed and not removed.issuperset(inside):
                continue
            if node.mtime_ns != mtime_ns or path in touched:
                self._build.script.dates[path] = mtime_ns

    def _twin_of(self, removed: Node) -> str | None:
        """Another name that the removed file had, if it still holds the same contents."""

        def checked(path: str | None) -> str | None:
            twin = self._view.capture(path) if path else None
            same = twin and alike(twin, removed) and twin.mtime_ns == removed.mtime_ns
            return path if same else None

        return checked(self._view.stand_in(removed)) or checked(self._survivors.get(removed.inode))

    @cached_property
    def _names_removed(self) -> dict[str, int]:
        """How many names of each hard-linked file the original script removed."""
        removed = (op.before for op in self._original.ops if op.before and op.after is None)
        return Counter(node.inode for node in removed if node.links > 1)

    @cached_property
    def _survivors(self) -> dict[str, str]:
        """Search the roots once for other names of those files. Only a search can find them."""
        wanted = {int(inode.rpartition(":")[2]): inode for inode in self._names_removed if inode}
        found: dict[str, str] = {}
        folders = [*self._build.paths.roots, os.path.dirname(self._original.subjects[0])]
        for _ in range(_MAX_SEARCHED_FOLDERS):
            if not folders or len(found) == len(wanted):
                break
            with suppress(OSError), os.scandir(folders.pop()) as items:
                for item in items:
                    if self._build.paths.protection.hides(item.path):
                        continue
                    if item.is_dir(follow_symlinks=False):
                        folders.append(item.path)
                    elif item.inode() in wanted:
                        path = self._view.whereabouts(item.path)
                        if (node := self._view.node(path)) and node.inode == wanted[item.inode()]:
                            found[node.inode] = path
        return found


def _is_back(occupant: Node, moved: Node, *, alone: bool) -> bool:
    """Whether what sits at a move's source is the very thing that was moved away."""
    same_inode = occupant.inode == moved.inode
    same_stamp = (occupant.size, occupant.mtime_ns) == (moved.size, moved.mtime_ns)
    if occupant.kind != moved.kind:
        return False
    # Inode numbers are reused, so with something at the destination too both must agree.
    return (same_inode or same_stamp) if alone else (same_inode and same_stamp)
