"""The store for one machine: a SQLite file and a folder of large payloads."""

import io
import os
import re
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import aiosqlite
import anyio
from filelock import FileLock

from counterfoil.ledger.liveness import LockFiles
from counterfoil.ledger.payloads import STRAY_SECONDS, changed_while_saved, save_rows
from counterfoil.ledger.schema import MIGRATIONS, refuse_newer
from counterfoil.ledger.store import Current, Row, Sql, T, marks
from counterfoil.registry.durable import BINARY, copy_sparsely, digest_file, sync_folder
from counterfoil.registry.errors import Failure

FILE_NAME = "ledger.sqlite3"
_BUSY_SECONDS = 30.0
_PAYLOAD_NAME = re.compile(r"[0-9a-f]{64}|incoming-[0-9a-f]{16}")


class _Database(sqlite3.Connection):
    def scan(self, statement: str, parameters: Row = (), /) -> Iterable[Row]:
        return self.execute(statement, parameters)


class _Connection(aiosqlite.Connection):
    async def run(self, work: Callable[[_Database], T]) -> T:
        """Run a whole transaction in one hop, which also keeps two tasks' statements apart."""
        result: T = await self._execute(work, self._conn)  # type: ignore[no-untyped-call]
        return result


class SqliteStore:
    def __init__(self, folder: Path, connection: _Connection) -> None:
        self.location = str(folder / FILE_NAME)
        self._current = Current()
        self.shelf = _Shelf(folder, self._current)
        self.liveness = LockFiles(folder / "processes")
        self._connection = connection
        self._durable: bool | None = None

    @classmethod
    async def open(cls, folder: Path, *, create: bool) -> "SqliteStore":
        """Open the folder's ledger. If there is none and `create` is off, it reads as empty."""
        connect = _connect_empty
        with _explained(str(folder / FILE_NAME)):
            if create or os.path.exists(folder / FILE_NAME):
                await anyio.to_thread.run_sync(_set_up, folder)
                connect = partial(_connect, folder)
            connection = _Connection(connect, iter_chunk_size=64)
            await connection
        return cls(folder, connection)

    async def read(self, work: Callable[[Sql], T]) -> T:
        def run(db: _Database) -> T:
            with self._current.of(db):
                return _transact(db, "BEGIN", work)

        with _explained(self.location):
            return await self._connection.run(run)

    async def write(self, work: Callable[[Sql], T], *, durable: bool, lengthy: bool = False) -> T:
        def run(db: _Database) -> T:
            if durable != self._durable:
                db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            with self._current.of(db, writes=True):
                return _transact(db, "BEGIN IMMEDIATE", work)

        # The thread would commit even if this task were cancelled, and nobody would know.
        with _explained(self.location), anyio.CancelScope(shield=True):
            result = await self._connection.run(run)
        return result

    async def damage(self) -> list[str]:
        rows = await self.read(lambda sql: list(sql.execute("PRAGMA integrity_check")))
        return [row[0] for row in rows if row[0] != "ok"]

    async def close(self) -> None:
        self.shelf.close()
        await self._connection.close()
        self.liveness.retire()


class _Shelf:
    """Has a connection of its own, because backends save and load from worker threads."""

    def __init__(self, folder: Path, current: Current) -> None:
        self._folder = folder
        self._current = current
        self._location = str(folder / FILE_NAME)
        self._turn = threading.Lock()
        self._db: _Database | None = None

    @contextmanager
    def _database(self) -> Iterator[_Database]:
        with self._turn, _explained(self._location):
            if self._db is None:
                self._db = _connect(self._folder)
            yield self._db

    def _path(self, digest: str) -> Path:
        return self._folder / "payloads" / digest

    def load(self, digest: str) -> BinaryIO | None:
        if (data := self.load_rows([digest]).get(digest)) is not None:
            return io.BytesIO(data)
        with suppress(FileNotFoundError):
            return self._path(digest).open("rb")
        return None

    def load_rows(self, digests: Sequence[str]) -> dict[str, bytes]:
        query = (
            f"SELECT digest, CAST(data AS BLOB) FROM payloads WHERE digest IN ({marks(digests)})"
        )
        with nullcontext(self._current.sql) if self._current.sql else self._database() as sql:
            return {row[0]: row[1] for row in sql.execute(query, digests) if row[1] is not None}

    def store_rows(self, rows: Sequence[Row]) -> None:
        with self._database() as db:
            _transact(db, "BEGIN IMMEDIATE", lambda sql: save_rows(sql, rows))

    def store_large(self, digest: str, source: BinaryIO) -> None:
        path = self._path(digest)
        with _explained(str(path.parent)):
            # A damaged copy must not stand in for the one that this write relies on.
            if not (path.exists() and digest_file(str(path)) == digest):
                _write_payload(path, digest, source)

            os.utime(path)

    def has_large(self, digest: str) -> bool:
        return self._path(digest).exists()

    def drop_large(self, digests: Iterable[str]) -> None:
        present = {path.name for path in (self._folder / "payloads").glob("*")}
        for digest in present.intersection(digests):
            self._path(digest).unlink(missing_ok=True)

    def drop_strays(self, known: Container[str]) -> None:
        for path in (self._folder / "payloads").glob("*"):
            # The state folder may have been given files that are not ours.
            if not _PAYLOAD_NAME.fullmatch(path.name):
                continue
            with suppress(FileNotFoundError):
                if path.name not in known and time.time() - path.stat().st_mtime > STRAY_SECONDS:
                    path.unlink()

    def close(self) -> None:
        with self._turn:
            if self._db is not None:
                self._db.close()


def _write_payload(path: Path, digest: str, source: BinaryIO) -> None:
    scratch = path.with_name(f"incoming-{secrets.token_hex(8)}")
    try:
        descriptor = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, 0o600)
        try:
            copy_sparsely(source, descriptor)
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        if digest_file(str(scratch)) != digest:
            raise changed_while_saved()
        os.replace(scratch, path)
    finally:
        scratch.unlink(missing_ok=True)
    sync_folder(str(path.parent))


def _transact(db: _Database, begin: str, work: Callable[[Sql], T]) -> T:
    db.execute(begin)
    try:
        result = work(db)
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")
    return result


def _connect(folder: Path) -> _Database:
    db = _Database(
        folder / FILE_NAME, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    db.execute("PRAGMA fullfsync = ON")
    return db


def _connect_empty() -> _Database:
    db = _Database(":memory:", isolation_level=None)
    _migrate(db)
    return db


def columns() -> dict[str, dict[str, str]]:
    """Today's tables, each with its columns and their types."""
    with closing(_connect_empty()) as db:
        names = [
            row[0] for row in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        return {t: {row[1]: row[2] for row in db.execute(f"PRAGMA table_info({t})")} for t in names}


def _set_up(folder: Path) -> None:
    for each in (folder, folder / "payloads", folder / "processes"):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    # Switching to WAL ignores the busy timeout, so servers that start together take turns.
    with FileLock(folder / "setup.lock", timeout=_BUSY_SECONDS, mode=0o600):
        if not (folder / FILE_NAME).exists():
            # SQLite gives its side files the mode of this one.
            (folder / FILE_NAME).touch(mode=0o600)
            sync_folder(str(folder))
            sync_folder(str(folder.parent))
        with closing(_connect(folder)) as db:
            if _format_of(db, folder) < len(MIGRATIONS):
                # Only an empty database can be set to give pruned space back.
                db.execute("PRAGMA auto_vacuum = FULL")
                db.execute("PRAGMA journal_mode = WAL")
                _migrate(db)


def _format_of(db: _Database, folder: Path) -> int:
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    refuse_newer(str(folder / FILE_NAME), found)
    return found


def _migrate(db: _Database) -> None:
    def run(sql: Sql) -> None:
        ((found,),) = sql.execute("PRAGMA user_version")
        for migration in MIGRATIONS[found:]:
            for statement in migration:
                sql.execute(statement)
        sql.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    _transact(db, "BEGIN IMMEDIATE", run)


@contextmanager
def _explained(location: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, OSError) as error:
        raise Failure(
            "ledger_unavailable",
            f"The ledger at {location} cannot be used: {error}.",
            hint="No write runs without its record. Check the free space and permissions there.",
        ) from error
