"""Transactions on PostgreSQL. Each runs whole in a thread, so the event loop never waits."""

import logging
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread

from counterfoil.ledger import upgrades
from counterfoil.ledger.narrow import Rehearsal, WholeLedgerNeeded
from counterfoil.ledger.postgres import locks, tables
from counterfoil.ledger.postgres.connection import Connection
from counterfoil.ledger.postgres.narrow_writes import NarrowWriter
from counterfoil.ledger.postgres.payload_store import PostgresPayloadStore
from counterfoil.ledger.postgres.pool import Pool
from counterfoil.ledger.postgres.snapshots import snapshot
from counterfoil.ledger.reserve import Reserve
from counterfoil.ledger.schema import MIGRATIONS
from counterfoil.ledger.store import CurrentTransaction, Disconnected, Reads, Scrubbed, Sql, T
from counterfoil.support.errors import UNCHANGED, Failure
from counterfoil.support.postgres_urls import Address

log = logging.getLogger(__name__)

_SHARED = 12
"""How many connections reads and narrow writes share."""
_NARROW = 8
"""How many of those can be writing, so that reads go on while all writers wait."""
_SKEW_SECONDS = 5
_REWRITE_SECONDS = 3600.0
_READERS_SECONDS = 5.0
_REWRITTEN = "payloads, chunks"
_FILES = (
    "SELECT pg_relation_filenode('payloads')::bigint UNION SELECT pg_relation_filenode('chunks')"
)
_BEYOND_REACH = (
    "PostgreSQL's write-ahead log, its replicas and its backups keep their copies for as long as "
    "the server is set to. Other hosts keep their own baselines."
)


class PostgresStore:
    """The `Store` that keeps a ledger in a PostgreSQL database."""

    def __init__(self, address: Address, scratch: Path) -> None:
        self.location = address.target
        self.reserve: Reserve | None = None
        self._connect = partial(Connection, address)
        self._current = CurrentTransaction()
        self.payload_store = PostgresPayloadStore(self._connect, self._current, scratch)
        self.liveness = locks.SessionLocks(self._current)
        self._shared, self._writer = Pool(self._connect, _SHARED), Pool(self._connect_writer, 1)
        self._narrow = NarrowWriter(self._shared, self.liveness, self._current, self.location)
        # Tasks wait at these limiters, so that they do not occupy the threads that backends need.
        self._reading, self._writing = anyio.CapacityLimiter(_SHARED), anyio.CapacityLimiter(1)
        self._writing_narrowly = anyio.CapacityLimiter(_NARROW)

    @classmethod
    async def open(cls, address: Address, scratch: Path) -> "PostgresStore":
        """Open the database's ledger, or make one. Large payloads are fetched into `scratch`."""
        store = cls(address, scratch)
        try:
            await to_thread.run_sync(store._set_up)
        except BaseException as error:
            await store.close()
            if isinstance(error, Failure):
                error.state = UNCHANGED
            if isinstance(error, Disconnected):
                error.hint = "Check that the database is running, and `url` under [ledger]."
            raise
        return store

    def _set_up(self) -> None:
        def check_clock(connection: Connection) -> None:
            connection.queue("BEGIN READ ONLY")
            ((database_time,),) = connection.execute(
                "SELECT extract(epoch FROM clock_timestamp())::float8"
            )
            if (skew := abs(database_time - time.time())) > _SKEW_SECONDS:
                # Clocks matter, because one replica judges how long ago another sent something.
                log.warning("This host's clock is %.0f s off that of %s.", skew, self.location)

        with self._writer.transaction(check_clock, writes=False) as connection:
            if tables.is_current(connection, self.location):
                return

        def begin(connection: Connection) -> None:
            locks.begin_write(connection, lengthy=True)
            connection.flush()

        def upgrade() -> None:
            with (
                self._writer.transaction(begin) as connection,
                self._current.of(connection, writes=True),
            ):
                if 0 < (found := tables.set_up(connection, self.location)) < len(MIGRATIONS):
                    upgrades.refuse_if_working(connection, self.location, self.liveness.alive)
                tables.migrate(connection, found)
                upgrades.fill(connection, self.payload_store, time.time(), found)

        upgrades.when_idle(upgrade)

    def _connect_writer(self, is_spare: bool) -> Connection:
        connection = self._connect(is_spare)
        try:
            self.liveness.register(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    async def read(
        self, work: Callable[[Sql], T], *, brief: bool = False, expecting: Reads | None = None
    ) -> T:
        def run() -> T:
            expected = Rehearsal(expecting).queries if expecting else ()
            with snapshot(self._shared, expected) as sql, self._current.of(sql):
                return work(sql)

        return await to_thread.run_sync(run, abandon_on_cancel=True, limiter=self._reading)

    inspect = read

    def _write(self, work: Callable[[Sql], T], lengthy: bool) -> T:
        def begin(connection: Connection) -> None:
            if self.liveness.process in self.liveness.given_up:
                self.liveness.register(connection)
            locks.begin_write(connection, lengthy=lengthy)
            # A newer replica may have migrated the ledger since this one started.
            tables.check_format(connection, self.location)

        with (
            self._writer.transaction(begin) as connection,
            self._current.of(connection, writes=True),
        ):
            return work(connection)

    async def write(
        self,
        work: Callable[[Sql], T],
        *,
        durable: bool,
        lengthy: bool = False,
        brief: bool = False,
        narrow: Reads | None = None,
    ) -> T:
        """Ignores `durable`: every commit is, because a process survives this database's crash."""
        with anyio.CancelScope(shield=True):
            if narrow:
                with suppress(WholeLedgerNeeded):
                    return await self._write_narrowly(work, Rehearsal(narrow))
            result = await to_thread.run_sync(self._write, work, lengthy, limiter=self._writing)
        return result

    async def _write_narrowly(self, work: Callable[[Sql], T], rehearsal: Rehearsal) -> T:
        async with self._narrow.turn_for(rehearsal.claims):
            return await to_thread.run_sync(
                self._narrow.write, work, rehearsal, limiter=self._writing_narrowly
            )

    def write_blocking(self, work: Callable[[Sql], T], *, narrow: Reads | None = None) -> T:
        assert self._current.sql is None, "It would wait for its own thread's transaction."
        if narrow:
            with suppress(WholeLedgerNeeded):
                return self._narrow.write(work, Rehearsal(narrow))
        return self._write(work, lengthy=False)

    async def with_payloads(self, work: Callable[[], T]) -> T:
        return await to_thread.run_sync(work)

    async def give_back_space(self) -> None:
        """Do nothing: PostgreSQL's autovacuum reclaims space."""

    async def scrub(self) -> Scrubbed:
        def rewrite() -> list[str]:
            with closing(self._connect(silence_seconds=_REWRITE_SECONDS)) as connection:
                files, is_held = set(connection.execute(_FILES)), _has_older_readers(connection)
                # ANALYZE replaces the statistics, which hold samples of the rows.
                connection.queue(f"VACUUM (FULL, ANALYZE) {_REWRITTEN}", once=True)
                connection.flush()
                # For a role that does not own a table, VACUUM only warns.
                if files.intersection(connection.execute(_FILES)):
                    return [f"Only their owner can run VACUUM FULL on {_REWRITTEN}."]
                return ["An older transaction can still see the deleted rows."] * is_held

        try:
            unfinished = await to_thread.run_sync(rewrite)
        except Failure as failure:
            unfinished = [f"The deleted rows were not cleared. {failure.message}"]
        return Scrubbed(unfinished, [_BEYOND_REACH])

    async def damage(self) -> list[str]:
        """Report nothing. An ordinary role can run no check, and reading a damaged page fails."""
        return []

    async def close(self) -> None:
        self.payload_store.close()
        self._shared.close()
        self._writer.close()


def _has_older_readers(connection: Connection) -> bool:
    """Wait briefly for the transactions whose snapshots would keep VACUUM from dropping rows."""
    ((now,),) = connection.execute("SELECT txid_current()")
    query = (
        "SELECT 1 FROM pg_stat_activity WHERE pid != pg_backend_pid() "
        "AND (datname = current_database() OR datname IS NULL) "
        "AND greatest(age(backend_xmin), age(backend_xid)) "
        "> age((?::bigint % 4294967296)::text::xid)"
    )
    deadline = time.monotonic() + _READERS_SECONDS
    while (found := connection.execute(query, (now,))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return bool(found)
