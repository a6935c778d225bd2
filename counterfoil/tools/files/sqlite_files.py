"""Treating a SQLite file and its side files as one thing, through SQLite itself.

Its bytes alone say little: committed rows may be only in its log, a checkpoint changes bytes and
no rows, and a program that has it open never sees a new file that is renamed over it.
"""

import errno
import hashlib
import marshal
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from counterfoil.support.held_files import remove

HEADER = b"SQLite format 3\0"
SIDE_ENDINGS = ("-wal", "-shm", "-journal")
_BUSY_SECONDS = 5.0
_OBJECTS = "SELECT type, name, sql FROM sqlite_master ORDER BY type, name"


def is_in_use(path: str) -> bool:
    """Whether a database has a log or a journal, so that its own bytes may not be all of it."""
    return os.path.lexists(f"{path}-wal") or os.path.lexists(f"{path}-journal")


@contextmanager
def _opened(path: str, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
    """Open a database, and raise `OSError` for SQLite's errors. Reading leaves no side files."""
    how = "mode=rw" if writes else "mode=ro" if is_in_use(path) else "immutable=1"
    try:
        with closing(
            sqlite3.connect(f"{Path(path).as_uri()}?{how}", _BUSY_SECONDS, uri=True)
        ) as db:
            db.execute("PRAGMA trusted_schema = OFF")
            yield db
    except sqlite3.Error as error:
        raise OSError(errno.EIO, f"SQLite says: {error}", path) from error


@contextmanager
def consistent_copy(path: str) -> Iterator[str]:
    """Yield the path of a file that holds all of a database, as it was at one moment."""
    if not is_in_use(path):
        yield path
        return
    with TemporaryDirectory(prefix="counterfoil-db-") as folder:
        with _opened(path) as source, closing(sqlite3.connect(copy := f"{folder}/copy")) as sink:
            # A backup would retry for ever while a writer has the lock. This read gives up.
            source.execute("BEGIN").execute("SELECT count(*) FROM sqlite_master")
            source.backup(sink)
        yield copy


@contextmanager
def written_out(source: BinaryIO) -> Iterator[str]:
    """Yield the path of a temporary file with a saved copy's contents."""
    with TemporaryDirectory(prefix="counterfoil-db-") as folder:
        with source, open(path := os.path.join(folder, "copy"), "wb") as sink:
            shutil.copyfileobj(source, sink)
        yield path


def contents_digest(path: str) -> str | None:
    """Return a digest of a database's schema and rows, or None if SQLite cannot read it."""
    digest = hashlib.sha256()
    with suppress(OSError), _opened(path) as db:
        db.execute("BEGIN")
        objects = db.execute(_OBJECTS).fetchall()
        versions = [
            db.execute(f"PRAGMA {name}").fetchone() for name in ("user_version", "application_id")
        ]
        digest.update(repr((objects, versions)).encode())
        db.text_factory = bytearray
        for kind, name, sql in objects:
            if kind == "table" and not sql.upper().startswith("CREATE VIRTUAL"):
                rows = db.execute('SELECT * FROM "{}"'.format(name.replace('"', '""')))
                while page := rows.fetchmany(1000):
                    # Version 2 writes equal values alike, whichever objects hold them.
                    digest.update(marshal.dumps(page, 2))
                digest.update(b"\0")
        return digest.hexdigest()
    return None


def restore(saved: BinaryIO, path: str) -> None:
    """Give a database the contents of a saved copy, in one transaction."""

    def give_up_if_locked(status: int, remaining: int, total: int) -> None:
        if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
            raise OSError(errno.EBUSY, "Another program has the database locked", path)

    with written_out(saved) as copy, _opened(copy) as source, _opened(path, writes=True) as sink:
        source.backup(sink, progress=give_up_if_locked)


def remove_side_files(path: str) -> None:
    for ending in SIDE_ENDINGS:
        with suppress(FileNotFoundError):
            remove(path + ending)
