"""Bringing the baseline up to date with the disk, and noting what differed."""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure
from counterfoil.support.held_files import open_patiently
from counterfoil.support.paths import is_folder
from counterfoil.support.values import fingerprint, size_text
from counterfoil.tools.capture.baseline import Baseline
from counterfoil.tools.capture.differences import Differences
from counterfoil.tools.capture.entries import (
    READING,
    Entry,
    Folder,
    Kept,
    Stamp,
    have_stamps,
    is_same,
    stamp_of,
)
from counterfoil.tools.capture.regenerable import Regenerable
from counterfoil.tools.capture.settings import CaptureSettings
from counterfoil.tools.capture.side_files import is_side_file
from counterfoil.tools.capture.volume_clocks import VolumeClocks
from counterfoil.tools.files.extension import Node, describe, node_at, read_attributes, sqlite_files

_READS = 3
_OBJECT = re.compile(r"[0-9a-f]{38,64}|pack-[0-9a-f]+\.(pack|idx|rev|promisor|mtimes)")


class Oversized(Failure):
    """The roots hold more than a baseline may."""

    def __init__(self, message: str) -> None:
        hint = "List folders that need no saving under `skip` in [capture], or raise that limit."
        super().__init__("too_large", message, hint=hint)


class _Pending(NamedTuple):
    path: str
    needs_listing: bool


class Scanner:
    """One scan. It changes the baseline, and nothing in the roots."""

    def __init__(
        self,
        baseline: Baseline,
        workspace: Workspace,
        settings: CaptureSettings,
        regenerable: Regenerable,
    ) -> None:
        self._baseline = baseline
        self._workspace = workspace
        self._settings = settings
        self._regenerable = regenerable
        self._own = set(workspace.protected)
        self._clocks = VolumeClocks(workspace)
        self._stamp = self._clocks.stamp
        self._pending: list[_Pending] = []
        self._undecided: dict[str, os.stat_result] = {}
        """The folders that may be regenerable. Git is asked about them all at once."""
        self._adopted: list[str] = []
        self._with_new_mode: set[str] = set()
        """In these folders git's objects are looked at too, as `chmod -R` reaches them."""
        self._is_first = False
        self._copied_bytes = 0
        self.differences = Differences(baseline)

    def scan_roots(self) -> None:
        """Scan everything. The first such scan finds no differences."""
        self._is_first = not self._baseline.facts.is_complete
        for root in filter(self._is_outermost, self._workspace.roots):
            self._look_at_root(root)
        self._finish()
        self._baseline.facts.is_complete = True

    def _look_at_root(self, root: str) -> None:
        """Note a root's own mode, or that it is gone. It has no stamp, and is always listed."""
        if root in self._workspace.absent:
            # A drive that is plugged in during a command would seem to have been filled by it.
            return
        node, (outer, name) = node_at(root), os.path.split(root)
        is_there = node is not None and node.kind == "folder"
        entry = Entry(_with_attributes(root, node), Kept.DESCRIBED) if node and is_there else None
        if name and not is_same(self._baseline.entry(root), entry):
            self._replace(self._baseline.listing(outer), name, entry)
        self._pending += [_Pending(root, True)] * is_there

    def _is_outermost(self, root: str) -> bool:
        outer = os.path.dirname(root)
        return outer == root or self._workspace.root_of(outer) is None

    def scan_paths(self, paths: Iterable[str]) -> None:
        """Scan these paths, and the folders that lead to them without their other contents."""
        for path in paths:
            way = [path]
            while not self._is_outermost(way[-1]):
                way.append(os.path.dirname(way[-1]))
            if way == [path] and self._baseline.facts.is_complete:
                self._look_at_root(path)
            for step in reversed(way[:-1]):
                folder = self._baseline.listing(os.path.dirname(step))
                self._look_at(folder, name := os.path.basename(step), is_database_stale=True)
                self._decide()
                if step == path or not ((entry := folder.entries.get(name)) and entry.is_walked):
                    break
                if any(pending.needs_listing for pending in self._pending):
                    # Leave its stamp in doubt, so that the next full scan lists it.
                    self._baseline.put(folder, name, entry)
                self._pending.clear()
            self._finish()

    def scan_outside(self, paths: Iterable[str]) -> None:
        """Scan these files and trees outside the roots, and set their differences apart."""
        for path in paths:
            folder, name = os.path.split(path)
            self._look_at(self._baseline.listing(folder), name, is_database_stale=False)
        self._finish()
        for path in [p for p in self.differences.pairs if self._workspace.root_of(p) is None]:
            self.differences.set_apart(path)

    def _finish(self) -> None:
        while self._pending or self._decide():
            self._scan_folder(*self._pending.pop())

    def _scan_folder(self, path: str, needs_listing: bool) -> None:
        folder = self._baseline.listing(path)
        try:
            names = os.listdir(path) if needs_listing else list(folder.entries)
        except (FileNotFoundError, NotADirectoryError):
            names = []
        except PermissionError:
            # What is in it cannot be seen, which does not mean that it is gone.
            self.differences.note_unseen(path)
            return
        skips_objects = path not in self._with_new_mode
        has_same_names = not needs_listing or folder.entries.keys() == set(names)
        if (
            skips_objects
            and has_same_names
            and (subfolders := folder.subfolders_if_untouched()) is not None
        ):
            self._pending += [_Pending(subfolder, False) for subfolder in subfolders]
            return
        present = set(names)
        # In order, so that a database comes before its side files.
        for name in sorted(present | folder.entries.keys()):
            known = folder.entries.get(name)
            if name not in present:
                # Where case is ignored, `lstat` would still find a name that has been respelt.
                self._replace(folder, name, None)
            elif not (known and known.kept is Kept.LINKED and skips_objects):
                stale = known and known.kept is Kept.DATABASE and _log_has_moved(folder, name)
                self._look_at(folder, name, is_database_stale=bool(stale))
        self._check_size()

    def _look_at(self, folder: Folder, name: str, *, is_database_stale: bool) -> None:
        path, old = os.path.join(folder.path, name), folder.entries.get(name)
        try:
            info = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            return self._replace(folder, name, None) if old else None
        except PermissionError:
            return self.differences.note_unseen(folder.path)
        if old and folder.stamps[name] == stamp_of(info):
            if old.is_walked:
                return self._pending.append(_Pending(path, False))
            inner = folder.inner_stamps.get(name, {})
            may_differ = old.kept is Kept.DATABASE and is_database_stale
            if not may_differ and have_stamps(list(inner), list(inner.values())):
                return None
        self._clocks.note(path, info)
        node = describe(path, info)
        if path in self._own:
            content = "" if node.kind == "folder" else f"{node.size}:{node.mtime_ns}"
            entry = Entry(node._replace(content=content), Kept.OWN)
        elif node.kind == "folder":
            is_new = not (old and old.is_walked)
            if is_new and ".git" not in path.split(os.sep) and self._regenerable.may_be(path):
                self._undecided[path] = info
                return None
            return self._walk(path, info)
        elif node.kind == "file":
            return self._save_file(folder, name, info)
        else:
            entry = Entry(node, Kept.DESCRIBED if node.kind == "link" else Kept.SPECIAL)
        return self._replace(folder, name, entry, self._stamp(info))

    def _walk(self, path: str, info: os.stat_result) -> None:
        folder, name = self._baseline.listing(os.path.dirname(path)), os.path.basename(path)
        if (old := folder.entries.get(name)) and old.kept is Kept.REGENERABLE:
            # What it held was never saved, so its contents must not look as if they were new.
            self.differences.note(path, old, old._replace(node=old.node._replace(content="")))
            self._adopted.append(path + os.sep)
            self._baseline.put(folder, name, None)
        entry = Entry(_with_attributes(path, describe(path, info)), Kept.DESCRIBED)
        if old and old.node.mode != entry.node.mode:
            self._with_new_mode.add(path)
        self._replace(folder, name, entry, self._stamp(info))
        self._pending.append(_Pending(path, True))

    def _decide(self) -> bool:
        """Skip or walk each undecided folder. Returns whether any folder is left to scan."""
        undecided, self._undecided = self._undecided, {}
        skipped = self._regenerable.among(list(undecided)) if undecided else ()
        for path, info in undecided.items():
            if path not in skipped:
                self._walk(path, info)
                continue
            folder, name = self._baseline.listing(os.path.dirname(path)), os.path.basename(path)
            inner = dict(_folders_in(path))
            for at, found in inner.items():
                self._clocks.note(at, found)
            times = [(found.st_mtime_ns, found.st_ino) for found in (info, *inner.values())]
            node = describe(path, info)._replace(content=fingerprint(sorted(times)))
            self._replace(folder, name, Entry(node, Kept.REGENERABLE), self._stamp(info))
            folder.inner_stamps[name] = {at: self._stamp(found) for at, found in inner.items()}
        return bool(self._pending)

    def _save_file(self, folder: Folder, name: str, info: os.stat_result) -> None:
        path, old = os.path.join(folder.path, name), folder.entries.get(name)
        kept = Kept.LARGE
        if is_side_file(folder, name):
            kept = Kept.SIDE_FILE
        elif (store := _store_of(path)) or self._may_fit(info, old):
            try:
                entry, info = self._linked(store, path, info) if store else self._copied(path)
                return self._replace(folder, name, entry, self._stamp(info))
            except FileNotFoundError:
                return self._replace(folder, name, None) if old else None
            except _NotCloned:
                pass
            except _Unreadable:
                kept = Kept.UNREADABLE
        node = describe(path, info)
        if old and kept is Kept.UNREADABLE and _has_same_bytes(old.node, node):
            entry = old._replace(node=old.node._replace(mode=node.mode))
        else:
            entry = Entry(node._replace(content=f"{node.size}:{node.mtime_ns}"), kept)
        return self._replace(folder, name, entry, self._stamp(info))

    def _may_fit(self, info: os.stat_result, old: Entry | None) -> bool:
        """Whether a file is small enough to copy, or there is room for a clone of it."""
        if info.st_size <= self._settings.max_file:
            return True
        if old and old.kept is Kept.LARGE and _has_same_bytes(old.node, describe("", info)):
            return False
        # Each clone is read once, and again into the ledger when it changes. This bounds that.
        freed = old.node.size if old and self._baseline.is_cloned(old) else 0
        return self._baseline.cloned_bytes - freed + info.st_size <= self._settings.max_size

    def _linked(self, store: str, path: str, info: os.stat_result) -> tuple[Entry, os.stat_result]:
        try:
            kept, was_copied = self._baseline.link(store, path)
        except PermissionError:
            raise _Unreadable from None
        self._copied_bytes += info.st_size * was_copied
        self._check_size()
        return Entry(describe(path, info)._replace(content=kept, links=1), Kept.LINKED), info

    def _copied(self, path: str) -> tuple[Entry, os.stat_result]:
        """Copy a file, and again if it was being written meanwhile."""
        for _ in range(_READS):
            try:
                descriptor = open_patiently(path, READING)
            except FileNotFoundError:
                raise
            except OSError:
                break
            with open(descriptor, "rb", buffering=0) as source:
                if not stat.S_ISREG((before := os.fstat(descriptor)).st_mode):
                    break
                # Whole pages, and a journal or a log if it is in use: that is a database.
                is_database = before.st_size % 512 == 0 and source.read(16) == sqlite_files.HEADER
                is_large = before.st_size > self._settings.max_file
                if is_database and is_large:
                    # Whenever it is in use, only a whole copy through SQLite would be consistent.
                    raise _NotCloned
                if is_database and sqlite_files.is_in_use(path):
                    return self._copied_database(path, before), before
                if before.st_size % 512 == 0:
                    source.seek(0)
                if not is_large:
                    digest, size = self._baseline.save(source, before.st_size)
                elif cloned := self._baseline.clone(source):
                    digest, size = cloned
                else:
                    raise _NotCloned
                is_whole = stamp_of(os.fstat(descriptor)) == stamp_of(before)
            if is_whole and not (is_database and sqlite_files.is_in_use(path)):
                node = _with_attributes(path, describe(path, before))
                kept = Kept.DATABASE if is_database else Kept.COPY
                return Entry(node._replace(content=digest, size=size), kept), before
        raise _Unreadable

    def _copied_database(self, path: str, info: os.stat_result) -> Entry:
        try:
            with sqlite_files.consistent_copy(path) as copy, open(copy, "rb") as source:
                digest, size = self._baseline.save(source, os.path.getsize(copy))
        except OSError:
            raise _Unreadable from None
        node = _with_attributes(path, describe(path, info))
        return Entry(node._replace(content=digest, size=size), Kept.DATABASE)

    def _replace(self, folder: Folder, name: str, new: Entry | None, stamp: Stamp = ()) -> None:
        path, old = os.path.join(folder.path, name), folder.entries.get(name)
        if old and old.is_walked and not (new and new.is_walked):
            for inner, entry in list(self._baseline.under(path)):
                self._note(inner, entry, None)
                parent, inner_name = os.path.split(inner)
                self._baseline.put(self._baseline.listing(parent), inner_name, None)
        self._note(path, old, new)
        folder.inner_stamps.pop(name, None)
        self._baseline.put(folder, name, new, stamp)

    def _note(self, path: str, old: Entry | None, new: Entry | None) -> None:
        if not (self._is_first or (path + os.sep).startswith(tuple(self._adopted))):
            self.differences.note(path, old, new)

    def _check_size(self) -> None:
        settings, roots = self._settings, ", ".join(self._workspace.roots)
        if self._baseline.entry_count > settings.max_entries:
            limit = f"{settings.max_entries:,} files and folders (`max_entries`)"
            raise Oversized(f"{roots} holds more than {limit}.")
        if self._baseline.size_bytes + self._copied_bytes > settings.max_size:
            raise Oversized(f"{roots} holds more than {size_text(settings.max_size)} (`max_size`).")


class _Unreadable(Exception):
    """A file may not be read, or never stays still for long enough."""


class _NotCloned(Exception):
    """A file is too large to copy, and cannot be cloned."""


def _has_same_bytes(old: Node, now: Node) -> bool:
    return (old.inode, old.size, old.mtime_ns) == (now.inode, now.size, now.mtime_ns)


def _with_attributes(path: str, node: Node) -> Node:
    with suppress(OSError):
        if attributes := read_attributes(path):
            return node._replace(attributes=attributes)
    return node


def _log_has_moved(folder: Folder, name: str) -> bool:
    """Whether a database's log has come, gone or changed, as it does with every commit."""
    log = os.path.join(folder.path, f"{name}-wal")
    if (stamp := folder.stamps.get(f"{name}-wal")) is None:
        return os.path.lexists(log)
    return not have_stamps([log], [stamp])


def _store_of(path: str) -> str | None:
    """If a file is one of git's objects, or one of Git LFS's, return the folder of objects."""
    top, found, inside = path.rpartition(f"{os.sep}.git{os.sep}")
    if not found or not _OBJECT.fullmatch(os.path.basename(path)):
        return None
    between, objects, _ = (os.sep + inside).rpartition(f"{os.sep}objects{os.sep}")
    is_ref = f"{os.sep}refs{os.sep}" in between + os.sep
    return f"{top}{os.sep}.git{between}{os.sep}objects" if objects and not is_ref else None


def _folders_in(top: str) -> Iterable[tuple[str, os.stat_result]]:
    pending = [top]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as items:
            for item in items:
                if is_folder(item):
                    pending.append(item.path)
                    yield item.path, os.lstat(item.path)
