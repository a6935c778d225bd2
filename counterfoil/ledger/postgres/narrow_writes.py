"""Running a narrow transaction: one round trip to lock and read, and one to change and commit."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from weakref import WeakValueDictionary

import anyio

from counterfoil.ledger.narrow import NarrowSql, Query, Rehearsal, WholeLedgerNeeded
from counterfoil.ledger.postgres import locks, tables
from counterfoil.ledger.postgres.connection import Connection
from counterfoil.ledger.postgres.pool import Pool
from counterfoil.ledger.schema import refuse_newer
from counterfoil.ledger.store import CurrentTransaction, Disconnected, Row, Sql, T
from counterfoil.support.errors import Failure

_MOST_LOCKS = 48
"""PostgreSQL's table of locks has room for 64 for each session, by default."""
# Only an error keeps the COMMIT that follows from taking effect. The server logs this text.
_UNMET = "no fault: Counterfoil repeats this write with the whole ledger locked"
_REQUIRE = f"SELECT CAST(CASE WHEN {{}} THEN NULL ELSE '{_UNMET}' END AS integer)"
_NOT_AN_INTEGER = b"22P02"


class NarrowWriter:
    """Runs the narrow transactions of one process."""

    def __init__(
        self, pool: Pool, liveness: locks.SessionLocks, current: CurrentTransaction, location: str
    ) -> None:
        self._pool = pool
        self._liveness = liveness
        self._current = current
        self._location = location
        self._turns: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def turn_for(self, claims: Iterable[str]) -> AsyncIterator[None]:
        """Wait for this process's other tasks that claim the same, without using a connection.

        The database's locks are what is safe. This keeps one busy run from filling the pool.
        """
        async with AsyncExitStack() as held:
            for name in sorted(claims):
                turn = self._turns.setdefault(name, anyio.Lock(fast_acquire=True))
                await held.enter_async_context(turn)
            yield

    def write(self, work: Callable[[Sql], T], rehearsal: Rehearsal) -> T:
        """Run `work`, or raise `WholeLedgerNeeded` having changed nothing."""
        process = self._liveness.process
        needed_locks = len(rehearsal.claims | rehearsal.around)
        if needed_locks > _MOST_LOCKS or not self._liveness.is_current(process):
            raise WholeLedgerNeeded
        fetched: dict[Query, list[Row]] = {}
        is_dead = locks.is_dead(process)

        def begin(connection: Connection) -> None:
            locks.begin_narrow_write(connection, rehearsal, process)
            fetched.update(connection.fetch([tables.FORMAT, is_dead, *rehearsal.queries]))

        try:
            with (
                self._pool.transaction(begin) as connection,
                self._noting_loss(connection, process),
            ):
                refuse_newer(self._location, fetched[tables.FORMAT][0][0])
                if fetched[is_dead][0][0]:
                    raise WholeLedgerNeeded
                sql = NarrowSql(connection, rehearsal.claims, fetched)
                with self._current.of(sql, writes=True):
                    result = work(sql)
                if not self._liveness.is_current(process):
                    raise WholeLedgerNeeded
                _commit(connection, sql)
        except Failure as failure:
            if not (fetched or isinstance(failure, Disconnected)):
                # The queries may have failed because a newer replica has changed the tables.
                refuse_newer(self._location, self._pool.query(*tables.FORMAT)[0][0])
            raise
        return result

    @contextmanager
    def _noting_loss(self, connection: Connection, process: str) -> Iterator[None]:
        try:
            yield
        finally:
            if connection.broken:
                # Taking a new name ends the session, so that it is certain whether it committed.
                self._liveness.given_up.add(process)


def _commit(connection: Connection, sql: NarrowSql) -> None:
    locks.begin_applying(connection)
    for statement, row in sql.changes:
        connection.queue(statement, row)
    for condition, row in sql.conditions:
        connection.queue(_REQUIRE.format(condition), row)
    for query, _ in sql.read_backs:
        connection.queue(query)
    try:
        results = connection.commit(len(sql.read_backs))
    except Failure:
        if not connection.broken and connection.sqlstate == _NOT_AN_INTEGER:
            raise WholeLedgerNeeded from None
        raise
    for (_, take), rows in zip(sql.read_backs, results, strict=True):
        take(rows)
