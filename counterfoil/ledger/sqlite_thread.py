"""Running a whole transaction on aiosqlite's thread. Only this module uses its private names.

aiosqlite's public interface switches threads for each statement. For the 33 statements of a small
write that measured 0.8 ms of CPU time, against 0.06 ms with one switch for each transaction. It
would also need a lock, to keep two tasks' statements out of each other's transactions.

`tests/ledger/test_sqlite_thread.py` checks what this module assumes. Run it before raising the
version cap in `pyproject.toml`.
"""

import sqlite3
from collections.abc import Callable, Iterable
from typing import cast

import aiosqlite

from counterfoil.ledger.store import Row, T


class Database(sqlite3.Connection):
    """A connection that implements `Sql`."""

    def scan(self, statement: str, parameters: Row = (), /) -> Iterable[Row]:
        return self.execute(statement, parameters)


class SqliteThread(aiosqlite.Connection):
    """A connection that lives on its own thread. Await it to connect."""

    def __init__(self, connect: Callable[[], Database]) -> None:
        super().__init__(connect, iter_chunk_size=64)
        # The event loop changes only the first count, and the thread only the second.
        self._queued = self._finished = 0

    async def run(self, work: Callable[[Database], T]) -> T:
        """Call `work` with the connection, on its thread. Calls run one at a time, in order."""

        def counted(db: Database) -> T:
            try:
                return work(db)
            finally:
                self._finished += 1

        db = self._conn
        self._queued += 1
        result: T = await self._execute(counted, db)  # type: ignore[no-untyped-call]
        return result

    def borrow(self) -> Database | None:
        """Return the connection if its thread has no work, for use until the caller next awaits."""
        return cast(Database, self._conn) if self._finished == self._queued else None
