"""Transactions on PostgreSQL. Each runs whole in a thread, so the event loop never waits."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread

from counterfoil.ledger import upgrades
from counterfoil.ledger.postgres import locks, tables
from counterfoil.ledger.postgres.connection import Connection
from counterfoil.ledger.postgres.payload_store import PostgresPayloadStore, begin_reading
from counterfoil.ledger.postgres.pool import Pool
from counterfoil.ledger.reserve import Reserve
from counterfoil.ledger.schema import MIGRATIONS
from counterfoil.ledger.store import CurrentTransaction, Disconnected, Scrubbed, Sql, T
from counterfoil.support.errors import UNCHANGED, Failure
from counterfoil.support.postgres_urls import Address

log = logging.getLogger(__name__)

_READERS = 3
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
        self._readers, self._writer = Pool(self._connect, _READERS), Pool(self._connect_writer, 1)
        # Tasks wait at these limiters, so that they do not occupy the threads that backends need.
        self._reading, self._writing = anyio.CapacityLimiter(_READERS), anyio.CapacityLimiter(1)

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
        def begin(connection: Connection) -> None:
            ((database_time,),) = connection.execute(
                "SELECT extract(epoch FROM clock_timestamp())::float8"
            )
            if (skew := abs(database_time - time.time())) > _SKEW_SECONDS:
                # Clocks matter, because one replica judges how long ago another sent something.
                log.warning("This host's clock is %.0f s off that of %s.", skew, self.location)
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

    def _connect_writer(self) -> Connection:
        connection = self._connect()
        try:
            self.liveness.register(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    async def read(self, work: Callable[[Sql], T], *, brief: bool = False) -> T:
        def run() -> T:
            with (
                self._readers.transaction(begin_reading) as connection,
                self._current.of(connection),
            ):
                return work(connection)

        return await to_thread.run_sync(run, abandon_on_cancel=True, limiter=self._reading)

    inspect = read

    def _write(self, work: Callable[[Sql], T], lengthy: bool) -> T:
        def begin(connection: Connection) -> None:
            locks.begin_write(connection, lengthy=lengthy)
            # A newer replica may have migrated the ledger since this one started.
            tables.check_format(connection, self.location)

        with (
            self._writer.transaction(begin) as connection,
            self._current.of(connection, writes=True),
        ):
            return work(connection)

    async def write(
        self, work: Callable[[Sql], T], *, durable: bool, lengthy: bool = False, brief: bool = False
    ) -> T:
        """Ignores `durable`: every commit is, because a process survives this database's crash."""
        with anyio.CancelScope(shield=True):
            result = await to_thread.run_sync(self._write, work, lengthy, limiter=self._writing)
        return result

    def write_blocking(self, work: Callable[[Sql], T]) -> T:
        assert self._current.sql is None, "It would wait for its own thread's transaction."
        return self._write(work, lengthy=False)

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
        self._readers.close()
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
