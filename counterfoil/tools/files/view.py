"""The file system as the prepared steps would leave it. Nothing here changes the user's files."""

import os
import sys
from collections import Counter
from collections.abc import Callable, Collection, Container, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import BinaryIO

from counterfoil.registry.contract import Blobs
from counterfoil.support.durable import digest_file
from counterfoil.support.errors import Failure
from counterfoil.support.held_files import open_patiently
from counterfoil.support.letter_case import Spellings, existing, exists
from counterfoil.support.paths import is_folder, within
from counterfoil.tools.files import sqlite_files, syscalls
from counterfoil.tools.files.nodes import Kind, Node, is_untouched, node_at, read_attributes
from counterfoil.tools.files.script import Op


class _Entry:
    __slots__ = ("captured", "children", "identity", "node", "origin", "spellings")

    def __init__(self, node: Node, origin: str | None) -> None:
        self.node = node
        self.origin = origin
        """The path on disk that holds the contents, or `None` if a step supplied them."""
        self.captured = origin is None
        self.identity: str | None = None
        self.children: dict[str, _Entry | None] = {}
        """The children that have been looked up or staged. `None` marks a name known to be free."""
        self.spellings: Spellings | None = None

    def spelling(self, name: str) -> str:
        """Return a name that exists in this folder on disk, as the folder spells it."""
        if self.spellings is None:
            self.spellings = Spellings(str(self.origin))
        return self.spellings.of(name)

    @property
    def ignores_case(self) -> bool | None:
        return self.spellings.ignores_case if self.spellings else None


class View:
    """An overlay on the disk, loaded lazily as paths are looked up. It never follows a link."""

    def __init__(self, blobs: Blobs | None = None) -> None:
        self._blobs = blobs
        self._top: dict[str, _Entry | None] = {}
        self._folders: dict[str, _Entry] = {}
        """A cache of the folders found so far, by path."""
        self.real_folders: set[str] = set()
        """Those that a path was followed through, and so are spelt as listed and free of links."""
        self.is_the_disk = True
        """Nothing has been staged."""
        self._occupants: dict[str, list[str]] = {}
        """By folder, some names that `holds_only` has seen there. They may have gone since."""
        self._hard_linked: dict[str, _Entry] = {}
        self._reversals: list[Callable[[], object]] = []
        self._moves: list[tuple[str, str]] = []
        self._restored: dict[object, tuple[str, int]] = {}
        self.times_written: Counter[str] = Counter()
        """How many staged ops write each digest."""

    @property
    def blobs(self) -> Blobs:
        assert self._blobs is not None, "A view without blobs only reads."
        return self._blobs

    def _find(self, path: str) -> _Entry | None:
        if (entry := self._folders.get(path)) is not None:
            return entry
        # A share's name has backslashes of its own, and nothing above it can be looked at.
        if sys.platform == "win32" and path and not os.path.splitdrive(path)[1]:
            return self._find(path + os.sep)
        parent, _, name = path.rpartition(os.sep)
        if name:
            folder = self._find(parent if os.sep in parent else parent + os.sep)
            entry = self._child(folder, name) if folder else None
        else:
            entry = self._top[path] = self._top.get(path) or self._load(path)
        if entry is not None and entry.node.kind == "folder":
            self._folders[path] = entry
        return entry

    def existing_names(self, folder: str, names: Collection[str]) -> list[str]:
        """Return those of the names that exist in a folder. It is cheap when most are absent."""
        if (entry := self._find(folder)) is None or entry.node.kind != "folder":
            return []
        known = entry.children
        found = existing(entry.origin, names) if entry.origin else []
        if known.keys().isdisjoint(names):
            return found
        return [name for name in names if known.get(name, name in found)]

    def _child(self, folder: _Entry, name: str) -> _Entry | None:
        if name in folder.children:
            return folder.children[name]
        if folder.origin is None or folder.node.kind != "folder":
            return None
        child = self._load(f"{folder.origin.rstrip(os.sep)}{os.sep}{name}")
        # Another spelling gets no entry of its own, so that it follows what is staged for the name.
        if child and (listed := folder.spelling(name)) != name:
            return self._child(folder, listed)
        folder.children[name] = child
        return child

    def spelling(self, parent: str, name: str) -> str:
        """Return a name as its folder lists it, which may differ where case is ignored."""
        if (folder := self._find(parent)) is None:
            return name
        if self._child(folder, name):
            return name if name in folder.children else folder.spelling(name)
        if not self.is_the_disk and self._ignores_case(parent):
            lower, staged = name.lower(), folder.children.items()
            return next((it for it, child in staged if child and it.lower() == lower), name)
        return name

    def _ignores_case(self, path: str) -> bool:
        """Judge by the nearest folder on the same volume in which a look-up has shown it."""
        volumes: set[str] = set()
        while folder := self._find(path):
            volumes.update([folder.node.device] if folder.origin else ())
            if folder.ignores_case is not None or path == (path := os.path.dirname(path)):
                break
        return bool(folder and folder.ignores_case) and len(volumes) == 1

    def _load(self, origin: str) -> _Entry | None:
        if (node := node_at(origin)) is None:
            return None
        entry = _Entry(node, origin)
        # All names of a hard-linked file share one entry, so a write shows through each of them.
        return self._hard_linked.setdefault(node.inode, entry) if node.links > 1 else entry

    def node(self, path: str) -> Node | None:
        entry = self._find(path)
        return entry.node if entry else None

    def kind(self, path: str) -> Kind | None:
        entry = self._find(path)
        return entry.node.kind if entry else None

    def origin(self, path: str) -> str | None:
        """Return where a path's contents are on disk now, or `None` if missing or staged."""
        entry = self._find(path)
        return entry.origin if entry else None

    def identity(self, path: str) -> str | None:
        """Return the id of a folder that is already on disk. The id survives a rename."""
        entry = self._find(path)
        if entry is None or entry.origin is None or entry.node.kind != "folder":
            return None
        entry.identity = entry.identity or syscalls.identity(entry.origin)
        return entry.identity

    def handle(self, path: str) -> object:
        """Return a key for what is at a path. The key stays the same if later steps move it."""
        return self._find(path)

    def capture(self, path: str) -> Node | None:
        """Describe a path with its extended attributes, and save a copy of it if it is a file."""
        if (entry := self._find(path)) is None:
            return None
        node, origin = entry.node, entry.origin
        if not entry.captured and origin is not None and node.kind in ("file", "folder"):
            content = self.blobs.put_file(origin) if node.kind == "file" else ""
            if content and not is_untouched(node_at(origin), node):
                raise Failure(
                    "conflict",
                    f"Another program changed {path} while it was being saved.",
                    hint="Try again when that program has finished.",
                )
            entry.node = node._replace(content=content, attributes=read_attributes(origin))
            entry.captured = True
        return entry.node

    def capture_database(self, path: str) -> None:
        """If a SQLite file is at a path, save it and describe it by its rows, and not its bytes."""
        entry = self._find(path)
        if entry is None or entry.node.kind != "file" or entry.node.database or not entry.origin:
            return
        with sqlite_files.consistent_copy(entry.origin) as copy, open(copy, "rb") as source:
            if rows := sqlite_files.contents_digest(copy):
                data = source.read()
                saved = entry.node._replace(content=self.blobs.put(data), size=len(data))
                entry.node = saved._replace(database=rows, attributes=read_attributes(entry.origin))
                entry.captured = True

    def stage_mode(self, path: str, mode: int) -> None:
        entry = self._find(path)
        assert entry is not None
        self._alter(entry, entry.node._replace(mode=mode), entry.origin)

    def open(self, path: str) -> BinaryIO:
        entry = self._find(path)
        assert entry is not None and entry.node.kind == "file"
        if entry.origin is None:
            return self.blobs.open(entry.node.content)
        return open(entry.origin, "rb", opener=open_patiently)

    def read(self, path: str) -> bytes:
        with self.open(path) as source:
            return source.read()

    def read_start(self, path: str, limit_bytes: int) -> bytes:
        node = self.node(path)
        assert node is not None
        with self.open(path) as source:
            return source.read(min(node.size, limit_bytes))

    def digest(self, path: str) -> str:
        """Return the digest of a file's contents. Unlike `capture`, this saves no copy."""
        entry = self._find(path)
        assert entry is not None
        return entry.node.content or digest_file(str(entry.origin))

    def listing(self, path: str) -> dict[str, Kind]:
        """Return the names in a folder, sorted, with the kind of each."""
        folder = self._find(path)
        assert folder is not None
        kinds: dict[str, Kind] = {}
        if folder.origin is not None:
            with os.scandir(folder.origin) as items:
                kinds = {
                    item.name: "file" if item.is_file(follow_symlinks=False) else _other_kind(item)
                    for item in items
                }
        for name, child in folder.children.items():
            if child is None:
                kinds.pop(name, None)
            elif name in kinds or child.origin != os.path.join(folder.origin or "", name):
                kinds[name] = child.node.kind
        return {name: kinds[name] for name in sorted(kinds)}

    def holds_only(self, path: str, names: Container[str] = ()) -> bool:
        """Whether a folder is empty apart from these names. It is quick even for a large folder."""
        folder = self._find(path)
        assert folder is not None
        occupants = self._occupants.setdefault(path, [])
        while occupants:
            if occupants[-1] not in names and self.existing_names(path, occupants[-1:]):
                return False
            occupants.pop()
        known = folder.children
        occupants += (name for name, child in known.items() if child and name not in names)
        if not occupants and folder.origin is not None:
            with os.scandir(folder.origin) as items:
                others = (it.name for it in items if it.name not in names and it.name not in known)
                # Each scan takes as many as it skips, so emptying a folder takes few scans.
                occupants += islice(others, len(known) + 1)
        return not occupants

    def walk(self, path: str) -> Iterator[str]:
        """Yield a path and everything under it, each folder before its contents."""
        pending = [path]
        while pending:
            yield (current := pending.pop())
            if self.kind(current) == "folder":
                pending += [os.path.join(current, name) for name in reversed(self.listing(current))]

    def changed_paths(self, top: str) -> Iterator[str]:
        """Yield the outermost paths in a folder that differ from the folder's origin on disk."""
        folder = self._find(top)
        assert folder is not None
        if folder.origin is None:
            yield top
            return
        for name, child in list(folder.children.items()):
            path, origin = os.path.join(top, name), os.path.join(folder.origin, name)
            if child is None:
                if exists(origin):
                    yield path
            elif child.origin != origin:
                yield path
            elif child.children:
                yield from self.changed_paths(path)

    def overlay_folder(self, path: str, origin: str) -> None:
        """Make a folder that is elsewhere on disk appear at a free path."""
        self._attach(path, self._load(origin))

    def path_after_moves(self, path: str, moves_made: int = 0) -> str:
        """Return where the staged moves take a path, skipping the first `moves_made` of them."""
        for source, destination in self._moves[moves_made:]:
            if within(path, source):
                path = destination + path[len(source) :]
        return path

    def note_restored(self, original: Node, path: str) -> None:
        """Record that the file at a path is the restored form of `original`."""
        self._restored[_identity(original)] = (path, len(self._moves))

    def restored_path(self, original: Node) -> str | None:
        """Return the current path of the restored form of `original`, if one is staged."""
        noted = self._restored.get(_identity(original))
        return self.path_after_moves(*noted) if noted else None

    def stage(self, op: Op) -> None:
        """Apply an op to the view."""
        if op.source is not None:
            moved = self._find(op.source)
            self._attach(op.source, None)
            self._attach(op.path, moved)
            self._moves.append((op.source, op.path))
            self._reversals.append(self._moves.pop)
        elif op.after is None:
            if (entry := self._find(op.path)) and entry.node.links > 1:
                self._alter(entry, entry.node._replace(links=entry.node.links - 1), entry.origin)
            self._attach(op.path, None)
        elif op.twin is not None and (twin := self._find(op.twin)):
            self._alter(twin, twin.node._replace(links=twin.node.links + 1), twin.origin)
            self._attach(op.path, twin)
        elif op.before is not None and (entry := self._find(op.path)):
            self._alter(entry, op.after, None)
        else:
            self._attach(op.path, _Entry(op.after, None))
        if op.writes_file and op.after is not None:
            self.times_written[op.after.content] += 1

    def _attach(self, path: str, entry: _Entry | None) -> None:
        parent, name = os.path.split(path)
        folder = self._find(parent)
        assert folder is not None and folder.node.kind == "folder"
        if self._child(folder, name) and name not in folder.children:
            name = folder.spelling(name)
        if name in folder.children:
            self._reversals.append(
                partial(folder.children.__setitem__, name, folder.children[name])
            )
        else:
            self._reversals.append(partial(folder.children.pop, name))
        folder.children[name] = entry
        self.is_the_disk = False
        if path in self._folders or folder.ignores_case:
            self._forget_folders()

    def _forget_folders(self) -> None:
        self._folders.clear()
        self.real_folders.clear()

    def _alter(self, entry: _Entry, node: Node, origin: str | None) -> None:
        self._reversals.append(partial(setattr, entry, "node", entry.node))
        self._reversals.append(partial(setattr, entry, "origin", entry.origin))
        self.is_the_disk = False
        if entry.node.kind == "folder":
            self._forget_folders()
        entry.node, entry.origin = node, origin

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Stage one step's ops atomically: if the block raises, they are all removed again."""
        try:
            yield
        except BaseException:
            self.unstage()
            raise
        finally:
            self._reversals.clear()

    def unstage(self) -> None:
        """Remove the ops that the present attempt has staged."""
        while self._reversals:
            self._reversals.pop()()
        self._forget_folders()


def _identity(node: Node) -> object:
    """Return a key for a file. The inode number alone is not enough, because it can be reused."""
    return node.inode, node.mtime_ns, node.content


def _other_kind(item: os.DirEntry[str]) -> Kind:
    if is_folder(item):
        return "folder"
    return "link" if item.is_symlink() or item.is_dir() else "special"
