"""The store for one machine: a SQLite file and a folder of large payloads."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import anyio

from counterfoil.ledger import upgrades
from counterfoil.ledger.liveness import LockFiles
from counterfoil.ledger.reserve import Reserve
from counterfoil.ledger.schema import MIGRATIONS, SQLITE_FENCE, refuse_newer
from counterfoil.ledger.sqlite_errors import as_failures
from counterfoil.ledger.sqlite_payloads import SharedConnection, SqlitePayloadStore, payload_names
from counterfoil.ledger.sqlite_thread import Database, SqliteThread
from counterfoil.ledger.store import (
    CurrentTransaction,
    Damaged,
    Reads,
    Scrubbed,
    Sql,
    T,
)
from counterfoil.support.durable import sync_file, sync_folder
from counterfoil.support.held_files import patiently

FILE_NAME = "ledger.sqlite3"
_BUSY_SECONDS = 30.0
_SET_UP_SECONDS = 600.0
"""Another process may be upgrading a large ledger."""


class _NeedsThread(Exception):
    """Work on the event loop came to a transaction, which might wait for another process."""


class SqliteStore:
    """The `Store` that keeps a ledger in the state folder."""

    def __init__(self, folder: Path) -> None:
        self.location = str(folder / FILE_NAME)
        self.reserve: Reserve | None = Reserve(folder / FILE_NAME)
        self._folder = folder
        self._current = CurrentTransaction()
        self._reader = SharedConnection(self.location, partial(_connect, folder))
        self._writer = SharedConnection(self.location, partial(_connect, folder))
        self._must_not_wait: int | None = None
        """The event loop's thread, while it is in `with_payloads`."""
        self.payload_store = SqlitePayloadStore(folder, self._reader, self._current)
        self.liveness = LockFiles(folder / "processes")
        self._connection = SqliteThread(partial(_connect, folder))
        self._pragmas: dict[str, object] = {}

    @classmethod
    async def open(cls, folder: Path, *, create: bool) -> "SqliteStore":
        """Open the folder's ledger. If there is none and `create` is false, it reads as empty."""
        store = cls(folder)
        with as_failures(store.location):
            _refuse_if_lost(folder)
            if create or os.path.exists(folder / FILE_NAME):
                await anyio.to_thread.run_sync(store._set_up)
            else:
                store._connection = SqliteThread(_connect_empty)
            await store._connection
        return store

    def _set_up(self) -> None:
        folder = self._folder
        Reserve(folder / FILE_NAME).make_room_to_open()
        for subfolder in (folder, folder / "payloads", folder / "processes"):
            subfolder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        if (folder / FILE_NAME).exists():
            with closing(_connect(folder)) as db:
                if self._format(db) == len(MIGRATIONS):
                    return
        # Imported here, because it is slow to import and most processes find the ledger ready.
        from filelock import FileLock

        with FileLock(folder / "setup.lock", timeout=_SET_UP_SECONDS, mode=0o600):
            if not (folder / FILE_NAME).exists():
                _create(folder)
            with closing(_connect(folder)) as db:
                if self._format(db) < len(MIGRATIONS):
                    self._upgrade_when_idle(db)

    def _upgrade_when_idle(self, db: Database) -> None:
        def upgrade(sql: Sql) -> None:
            found = self._format(sql)
            if found == 0:
                raise _lost(self._folder, "holds no ledger")
            upgrades.refuse_if_working(sql, self.location, self.liveness.alive)
            _migrate(sql, found)
            upgrades.fill(sql, self.payload_store, time.time(), found)
            for statement in SQLITE_FENCE if found == 1 else ():
                sql.execute(statement)

        db.text_factory = _lenient_text
        with self._current.of(db, writes=True):
            upgrades.when_idle(partial(_transact, db, "BEGIN IMMEDIATE", upgrade))

    def _format(self, sql: Sql) -> int:
        """Return the ledger's format number, and refuse one that is too new."""
        ((found,),) = sql.execute("PRAGMA user_version")
        refuse_newer(self.location, found)
        return int(found)

    def _run(self, db: Database, work: Callable[[Sql], T], *, writes: bool) -> T:
        def checked(sql: Sql) -> T:
            # A newer release may have upgraded the ledger since this process opened it.
            self._format(sql)
            return work(sql)

        with self._current.of(db, writes=writes):
            return _transact(db, "BEGIN IMMEDIATE" if writes else "BEGIN", checked)

    def _set(self, db: Database, pragma: str, value: object) -> None:
        if self._pragmas.get(pragma) != value:
            db.execute(f"PRAGMA {pragma} = {value}")
            self._pragmas[pragma] = value

    async def _use(
        self, use: Callable[[Database], T], *, brief: bool = False, commits: bool = False
    ) -> T:
        """Call `use` on the connection's thread or, if it is brief and need not wait, right here.

        Waking the thread and then the event loop takes longer than a brief transaction does.
        """

        def on_the_thread(db: Database) -> T:
            self._set(db, "busy_timeout", round(_BUSY_SECONDS * 1000))
            return use(db)

        with as_failures(self.location):
            if brief and (db := self._connection.borrow()):
                try:
                    self._set(db, "busy_timeout", 0)
                    return use(db)
                except sqlite3.OperationalError as error:
                    # In WAL mode a transaction takes its locks at the start, so no work has run.
                    if not getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                        raise
            # The thread would commit even if this task were cancelled, and the caller would never
            # learn of it.
            with anyio.CancelScope(shield=commits):
                result = await self._connection.run(on_the_thread)
            return result

    async def read(
        self, work: Callable[[Sql], T], *, brief: bool = False, expecting: Reads | None = None
    ) -> T:
        return await self._use(partial(self._run, work=work, writes=False), brief=brief)

    async def write(
        self,
        work: Callable[[Sql], T],
        *,
        durable: bool,
        lengthy: bool = False,
        brief: bool = False,
        narrow: Reads | None = None,
    ) -> T:
        def run(db: Database) -> T:
            self._set(db, "synchronous", "FULL" if durable else "NORMAL")
            return self._run(db, work, writes=True)

        return await self._use(run, brief=brief, commits=True)

    def write_blocking(self, work: Callable[[Sql], T], *, narrow: Reads | None = None) -> T:
        assert self._current.sql is None, "It would wait for its own thread's transaction."
        if self._must_not_wait == threading.get_ident():
            raise _NeedsThread
        with self._writer.taken() as db:
            return self._run(db, work, writes=True)

    async def with_payloads(self, work: Callable[[], T]) -> T:
        self._must_not_wait = threading.get_ident()
        try:
            with suppress(_NeedsThread):
                return work()
        finally:
            self._must_not_wait = None
        return await anyio.to_thread.run_sync(work)

    async def give_back_space(self) -> None:
        def truncate_the_log() -> None:
            # With no time-out, this gives up at once if another process is reading.
            with closing(sqlite3.connect(self.location, timeout=0)) as db:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

        with as_failures(self.location):
            await anyio.to_thread.run_sync(truncate_the_log)

    async def scrub(self) -> Scrubbed:
        def rewrite(db: Database) -> Scrubbed:
            try:
                # `secure_delete` would miss what was deleted earlier, or moved within a page.
                db.execute("VACUUM")
                ((is_busy, _, _),) = db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            except sqlite3.OperationalError as error:
                return Scrubbed([f"The free space in {self.location} was not cleared: {error}."])
            return Scrubbed([f"The log of {self.location} is being read."] if is_busy else ())

        return await self._use(rewrite)

    async def inspect(self, work: Callable[[Sql], T]) -> T:
        def run(db: Database) -> T:
            db.text_factory = _lenient_text
            try:
                return self._run(db, work, writes=False)
            finally:
                db.text_factory = str

        return await self._use(run)

    async def damage(self) -> list[str]:
        rows = await self.inspect(lambda sql: list(sql.execute("PRAGMA integrity_check")))
        return [row[0] for row in rows if row[0] != "ok"]

    async def close(self) -> None:
        self._reader.close()
        self._writer.close()
        await self._connection.close()
        self.liveness.retire()
        if self.reserve:
            self.reserve.restore()


def _transact(db: Database, begin: str, work: Callable[[Sql], T]) -> T:
    db.execute(begin)
    try:
        result = work(db)
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")
    return result


def _connect(folder: Path) -> Database:
    # SQLite would create an empty file in place of a missing one.
    (folder / FILE_NAME).stat()
    db = Database(
        folder / FILE_NAME, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    db.execute("PRAGMA fullfsync = ON")
    return db


def _lenient_text(data: bytes) -> str:
    return data.decode(errors="replace")


def _connect_empty() -> Database:
    db = Database(":memory:", isolation_level=None, check_same_thread=False)
    _migrate(db, 0)
    return db


def columns(format_number: int) -> dict[str, dict[str, str]]:
    """Return the tables of a format, each with its columns and their types."""
    with closing(Database(":memory:", isolation_level=None)) as db:
        for migration in MIGRATIONS[:format_number]:
            db.executescript(";".join(migration))
        names = [
            row[0] for row in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        return {t: {row[1]: row[2] for row in db.execute(f"PRAGMA table_info({t})")} for t in names}


def _create(folder: Path) -> None:
    """Create the database under a temporary name, so that an empty file always means damage."""
    new = folder / "new.sqlite3"
    for leftover in (*folder.glob(f"{new.name}*"), *folder.glob(f"{FILE_NAME}-*")):
        leftover.unlink()
    # SQLite gives its side files the mode of this one.
    new.touch(mode=0o600)
    with closing(Database(new, isolation_level=None)) as db:
        # Only the finished file needs a sync, since an unfinished one is made again.
        db.executescript("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF")
        # This makes pruning shrink the file. It can be set only on an empty database.
        db.execute("PRAGMA auto_vacuum = FULL")
        _transact(db, "BEGIN IMMEDIATE", lambda sql: _migrate(sql, 0))
        db.execute("PRAGMA journal_mode = WAL")
    with open(new, "r+b") as finished:
        sync_file(finished.fileno())
    patiently(os.replace, new, folder / FILE_NAME)
    sync_folder(str(folder))
    sync_folder(str(folder.parent))


def _migrate(sql: Sql, found: int) -> None:
    for migration in MIGRATIONS[found:]:
        for statement in migration:
            sql.execute(statement)
    sql.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _refuse_if_lost(folder: Path) -> None:
    """Raise if the database is empty, or is missing although payload files exist.

    Starting afresh would hide the loss, and SQLite would delete the log that may repair it.
    """
    try:
        if (folder / FILE_NAME).stat().st_size == 0:
            raise _lost(folder, "is empty")
    except (FileNotFoundError, NotADirectoryError):
        if any(payload_names(folder)) and not (folder / FILE_NAME).exists():
            raise _lost(folder, "is missing, although its saved copies are there") from None


def _lost(folder: Path, how: str) -> Damaged:
    return Damaged(
        f"{folder / FILE_NAME} {how}.",
        hint=f"Restore it from a backup. To start afresh, move {folder} aside: "
        "its `payloads` hold copies of what was deleted or replaced, which `zstd -d` unpacks.",
    )
