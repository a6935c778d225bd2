"""The private copy of a project as the last scan saw it.

It holds secrets, so it stays in the state folder, and only what a command changes reaches a ledger.
There is one version of it. A scan hands the old contents of what changed to the ledger, and then
commits. The caller holds the lock on the roots throughout.
"""

import hashlib
import io
import json
import os
import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

import zstandard

from counterfoil.registry.contract import Blobs, LostBlob
from counterfoil.registry.observing import BASELINES
from counterfoil.support.held_files import remove, remove_tree
from counterfoil.support.values import digest_of, fingerprint
from counterfoil.tools.capture.clones import Clones
from counterfoil.tools.capture.entries import Entry, Folder, Kept
from counterfoil.tools.files.extension import Node

_TABLES = """
CREATE TABLE IF NOT EXISTS facts (id INTEGER PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS folders (path BLOB PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS parts (digest BLOB NOT NULL, part INTEGER NOT NULL, data BLOB NOT NULL);
CREATE UNIQUE INDEX IF NOT EXISTS parts_by_digest ON parts (digest, part);
"""
_FORMAT = 3
"""It is part of the folder's name, so a release with another format makes its own baseline."""
_PART_BYTES = 4 * 1024 * 1024
_COPIED = (Kept.COPY, Kept.DATABASE)


@dataclass
class Facts:
    version: str = ""
    """It changes with the folders, so that other processes read them again."""
    position: int | None = None
    """The ledger's latest effect at the last scan."""
    is_complete: bool = False
    """The roots have been scanned whole. Until then, only the files that editors named are here."""
    refusal: tuple[float, str, str] | None = None
    """When the roots were last found too large, under which settings, and the message."""


class Baseline:
    """Call `begin`, change it, perhaps `commit`, and `close`. Its folders stay in memory."""

    def __init__(self, state: Path, roots: list[str]) -> None:
        self.folder = state / BASELINES / f"{fingerprint(sorted(roots))[:16]}-{_FORMAT}"
        self.facts = Facts()
        self.entry_count = self.size_bytes = self.cloned_bytes = 0
        """`size_bytes` is the size of the files that were copied, and not cloned."""
        self.too_large: set[str] = set()
        """The paths of the files that are not saved because of their size."""
        self._clones = Clones(self.folder / "clones")
        self._db: sqlite3.Connection | None = None
        self._saved_facts = ""
        self._folders: dict[str, Folder] = {}
        self._uses: Counter[str] = Counter()
        self._changed: set[str] = set()
        self._released: list[Entry] = []
        self._packer, self._unpacker = zstandard.ZstdCompressor(1), zstandard.ZstdDecompressor()

    @property
    def _sql(self) -> sqlite3.Connection:
        assert self._db is not None
        return self._db

    def begin(self) -> None:
        """Start a transaction, and read whatever another process has committed."""
        try:
            self._begin()
        except (zstandard.ZstdError, ValueError, sqlite3.DatabaseError) as error:
            if isinstance(error, sqlite3.OperationalError):
                raise
            # A damaged baseline is only a cache of the disk, once its scan has been given up.
            self.close()
            remove_tree(self.folder)
            self._begin()

    def _begin(self) -> None:
        self._connect()
        self._sql.execute("BEGIN IMMEDIATE")
        (self._saved_facts,) = self._sql.execute("SELECT body FROM facts").fetchone() or ("{}",)
        facts = Facts(**json.loads(self._saved_facts))
        if facts.version != self.facts.version or not facts.version:
            self._load()
        self.facts = facts

    def _connect(self) -> None:
        self.close()
        path = self.folder / "baseline.sqlite3"
        if not path.exists():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
        os.utime(self.folder)
        self._db = sqlite3.connect(path, 30, isolation_level=None, check_same_thread=False)
        # A journal, and not a log, so that the first scan's copies are written only once.
        self._db.executescript(
            "PRAGMA page_size = 16384; PRAGMA journal_mode = TRUNCATE; PRAGMA fullfsync = ON;"
            "PRAGMA synchronous = NORMAL"
        )
        # Setting `auto_vacuum` writes to the file and syncs it, even if it is set already.
        if self._db.execute("PRAGMA user_version").fetchone() != (_FORMAT,):
            self._db.executescript(
                f"PRAGMA auto_vacuum = FULL; {_TABLES} PRAGMA user_version = {_FORMAT}"
            )

    def _load(self) -> None:
        self._folders, self._uses = {}, Counter()
        self.entry_count = self.size_bytes = self.cloned_bytes = 0
        self.too_large = set()
        self._clones.load()
        for key, body in self._sql.execute("SELECT path, body FROM folders"):
            folder = self._folders[os.fsdecode(key)] = Folder(os.fsdecode(key))
            rows, inner = json.loads(self._unpacker.decompress(body))
            for name, kept, stamp, node in rows:
                folder.set(name, entry := Entry(Node(*node), Kept(kept)), tuple(stamp))
                self._count(folder, name, entry, 1)
            for name, stamps in inner.items():
                folder.inner_stamps[name] = {path: tuple(stamp) for path, stamp in stamps.items()}

    def _count(self, folder: Folder, name: str, entry: Entry, change: int) -> None:
        if entry.kept is not Kept.LINKED:
            self.entry_count += change
        if entry.kept in _COPIED:
            self._uses[entry.node.content] += change
            if self.is_cloned(entry):
                self.cloned_bytes += change * entry.node.size
            else:
                self.size_bytes += change * entry.node.size
        elif entry.kept is Kept.LARGE:
            update = self.too_large.add if change > 0 else self.too_large.discard
            update(os.path.join(folder.path, name))

    def is_cloned(self, entry: Entry) -> bool:
        return entry.node.content in self._clones

    def listing(self, path: str) -> Folder:
        """Return what is known of a folder, which may be nothing."""
        if (found := self._folders.get(path)) is None:
            found = self._folders[path] = Folder(path)
        return found

    def entry(self, path: str) -> Entry | None:
        parent, name = os.path.split(path)
        return folder.entries.get(name) if (folder := self._folders.get(parent)) else None

    def under(self, path: str) -> Iterator[tuple[str, Entry]]:
        """Yield all that is known inside a folder, each folder before its contents."""
        pending = [path]
        while pending:
            folder = self._folders.get(pending.pop())
            for name, entry in list(folder.entries.items()) if folder else ():
                assert folder is not None
                yield (inner := os.path.join(folder.path, name)), entry
                if entry.is_walked:
                    pending.append(inner)

    def put(
        self, folder: Folder, name: str, entry: Entry | None, stamp: tuple[int, ...] = ()
    ) -> None:
        """Set or remove one entry. What it replaces can be read until the commit."""
        if (old := folder.entries.get(name)) is not None:
            self._count(folder, name, old, -1)
            if entry is None or old.node.content != entry.node.content:
                self._released.append(old)
        if entry is None:
            folder.remove(name)
        else:
            folder.set(name, entry, stamp)
            self._count(folder, name, entry, 1)
        self._changed.add(folder.path)

    def save(self, source: BinaryIO, expected_bytes: int) -> tuple[str, int]:
        """Copy a file in, and return its digest and size."""
        # A read allocates all that it asks for, which would double the cost of a small file.
        asked = min(expected_bytes + 1, _PART_BYTES)
        if len(data := source.read(asked)) < asked:
            if (digest := digest_of(data)) not in self._uses:
                self._insert(bytes.fromhex(digest), 0, data)
            return self._note_saved(digest), len(data)
        seen, size = hashlib.sha256(), 0
        self._sql.execute("DELETE FROM parts WHERE digest = x''")
        for part in count():
            self._insert(b"", part, data)
            seen.update(data)
            size += len(data)
            if not (data := source.read(_PART_BYTES)):
                break
        self._sql.execute(
            "UPDATE OR REPLACE parts SET digest = ? WHERE digest = x''", [seen.digest()]
        )
        return self._note_saved(seen.hexdigest()), size

    def clone(self, source: BinaryIO) -> tuple[str, int] | None:
        """Like `save`, but shares the file's blocks. Returns None if the volume cannot."""
        return self._clones.add(source.fileno())

    def _note_saved(self, digest: str) -> str:
        if digest not in self._uses:
            # If no entry comes to use it, the commit removes it.
            self._uses[digest] = 0
            self._released.append(Entry(Node("file", digest), Kept.COPY))
        return digest

    def _insert(self, digest: bytes, part: int, data: bytes) -> None:
        row = (digest, part, self._packer.compress(data))
        self._sql.execute("INSERT OR REPLACE INTO parts VALUES (?, ?, ?)", row)

    def links_of(self, store: str) -> str:
        """Return the folder that mirrors one of git's object stores."""
        return os.path.join(self.folder, "objects", fingerprint(os.fsencode(store).hex())[:16])

    def link(self, store: str, path: str) -> tuple[str, bool]:
        """Keep one of git's objects. Returns where, and whether it had to be copied."""
        kept = self.links_of(store) + path[len(store) :]
        os.makedirs(os.path.dirname(kept), exist_ok=True)
        try:
            os.link(path, kept)
        except FileExistsError:
            pass
        except OSError:
            shutil.copyfile(path, f"{kept}.part")
            os.replace(f"{kept}.part", kept)
            return kept, True
        return kept, False

    def read(self, entry: Entry) -> bytes:
        """Return the contents of a small saved file. Raises `LostBlob`."""
        sink = io.BytesIO()
        self._write_out(entry, sink)
        return sink.getvalue()

    def _write_out(self, entry: Entry, sink: BinaryIO) -> None:
        seen = hashlib.sha256()
        with suppress(zstandard.ZstdError, FileNotFoundError):
            for data in self._parts(entry):
                seen.update(data)
                sink.write(data)
        if seen.hexdigest() != entry.node.content:
            self._uses.pop(entry.node.content, None)
            raise LostBlob("damaged")

    def _parts(self, entry: Entry) -> Iterator[bytes]:
        if self.is_cloned(entry):
            with open(self._clones.path(entry.node.content), "rb") as source:
                yield from iter(lambda: source.read(_PART_BYTES), b"")
            return
        query = "SELECT data FROM parts WHERE digest = ? ORDER BY part"
        for (packed,) in self._sql.execute(query, [bytes.fromhex(entry.node.content)]):
            yield self._unpacker.decompress(packed)

    @contextmanager
    def as_file(self, entry: Entry) -> Iterator[str]:
        """Yield the path of a file that has an entry's contents. Raises `LostBlob`."""
        with TemporaryDirectory(dir=self.folder) as folder:
            with open(path := os.path.join(folder, "copy"), "wb") as sink:
                self._write_out(entry, sink)
            yield path

    def hand_over(self, entry: Entry, to: Blobs) -> str:
        """Save an entry's contents as a blob, and return its digest. Raises `LostBlob`."""
        if entry.kept is Kept.LINKED:
            if not os.path.exists(entry.node.content):
                raise LostBlob("missing")
            return to.put_file(entry.node.content)
        if self.is_cloned(entry):
            path = self._clones.path(entry.node.content)
            if not os.path.exists(path) or to.put_file(path) != entry.node.content:
                raise LostBlob("damaged")
            return entry.node.content
        if entry.node.size <= _PART_BYTES:
            return to.put(self.read(entry))
        with self.as_file(entry) as path:
            return to.put_file(path)

    def commit(self) -> None:
        """Make the changes durable, and drop the contents that no entry uses any more."""
        for path in self._changed:
            self._store(self._folders[path])
        copies = {entry.node.content for entry in self._released if entry.kept in _COPIED}
        for digest in (digest for digest in copies if self._uses[digest] <= 0):
            self._sql.execute("DELETE FROM parts WHERE digest = ?", [bytes.fromhex(digest)])
            del self._uses[digest]
        if self._changed:
            self.facts.version = os.urandom(8).hex()
        if (facts := json.dumps(asdict(self.facts))) != self._saved_facts:
            self._sql.execute("INSERT OR REPLACE INTO facts VALUES (1, ?)", [facts])
        self._sql.execute("COMMIT")
        self._clones.keep_only(self._uses)
        for entry in self._released:
            if entry.kept is Kept.LINKED:
                with suppress(OSError):
                    remove(entry.node.content)
        self._changed, self._released = set(), []

    def _store(self, folder: Folder) -> None:
        key = os.fsencode(folder.path)
        if not folder.entries:
            self._sql.execute("DELETE FROM folders WHERE path = ?", [key])
            del self._folders[folder.path]
            return
        rows = [
            (n, entry.kept, folder.stamps[n], entry.node) for n, entry in folder.entries.items()
        ]
        body = self._packer.compress(json.dumps([rows, folder.inner_stamps]).encode())
        self._sql.execute("INSERT OR REPLACE INTO folders VALUES (?, ?)", (key, body))

    def erase(self) -> None:
        """End the transaction, and delete the baseline. Every process then starts a new one."""
        self.close()
        self.facts = Facts()
        remove_tree(self.folder)

    def close(self) -> None:
        """End the transaction, and drop what has not been committed."""
        if self._db is not None:
            self._db.close()
            self._db = None
        if self._changed or self._released:
            self.facts, self._changed, self._released = Facts(), set(), []
