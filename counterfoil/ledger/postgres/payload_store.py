"""Payloads in PostgreSQL. A large one is a row for each chunk, and is never whole in memory."""

import io
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from itertools import count
from pathlib import Path
from typing import BinaryIO

from counterfoil.ledger.postgres import locks
from counterfoil.ledger.postgres.connection import Connection
from counterfoil.ledger.postgres.pool import Begin, Connect, Pool
from counterfoil.ledger.postgres.snapshots import snapshot
from counterfoil.ledger.store import CurrentTransaction, Row, Sql, first, in_chunks, marks
from counterfoil.support.durable import CHUNK_BYTES
from counterfoil.support.errors import Failure

_QUICK_CHUNKS = 16
_SAVE_CHUNK = """
INSERT INTO chunks VALUES (?, ?, ?)
ON CONFLICT (digest, position) DO UPDATE SET data = excluded.data WHERE chunks.data != excluded.data
"""


def _begin_saving(connection: Connection) -> None:
    # Whoever saves the same content waits for this transaction.
    locks.begin_saving(connection)
    connection.flush()


class PostgresPayloadStore:
    """A `PayloadStore` that uses the thread's transaction if there is one, or its own pools."""

    def __init__(self, connect: Connect, current: CurrentTransaction, scratch: Path) -> None:
        self._current = current
        self._scratch = scratch
        # Two pools, so that a call's arguments and results never wait behind a huge file.
        self._quick, self._bulk = Pool(connect, 2), Pool(connect, 2)

    def _reading(self, pool: Pool) -> AbstractContextManager[Sql]:
        sql = self._current.sql
        return snapshot(pool) if sql is None else nullcontext(sql)

    def _writing(self, pool: Pool, begin: Begin) -> AbstractContextManager[Sql]:
        sql = self._current.sql if self._current.writes else None
        return pool.transaction(begin) if sql is None else nullcontext(sql)

    def _rows(self, query: str, *digests: str) -> Iterable[Row]:
        run = self._quick.query if self._current.sql is None else self._current.sql.execute
        return run(query, digests)

    def load_rows(self, digests: Sequence[str]) -> dict[str, bytes]:
        query = f"SELECT digest, data FROM payloads WHERE digest IN ({marks(digests)})"
        return {row[0]: row[1] for row in self._rows(query, *digests) if row[1] is not None}

    def load(self, digest: str) -> BinaryIO | None:
        if (data := self.load_rows([digest]).get(digest)) is not None:
            return io.BytesIO(data)
        last = first(self._rows("SELECT max(position) FROM chunks WHERE digest = ?", digest))
        if last is None or last[0] is None:
            return None
        try:
            with self._reading(self._quick if last[0] < _QUICK_CHUNKS else self._bulk) as sql:
                return self._fetch(sql, digest)
        except OSError as error:
            message = f"A saved copy could not be fetched into {self._scratch}: {error.strerror}."
            raise Failure("ledger_unavailable", message, hint="Check the space there.") from error

    def _fetch(self, sql: Sql, digest: str) -> BinaryIO | None:
        """Copy a payload to a temporary file, since readers check it and then read it again."""
        query = "SELECT data FROM chunks WHERE digest = ? AND position = ?"
        if (row := first(sql.execute(query, (digest, 0)))) is None:
            return None
        with ExitStack() as on_failure:
            copy = on_failure.enter_context(tempfile.TemporaryFile(dir=self._scratch))
            positions = count(1)
            while row is not None:
                copy.write(row[0])
                row = first(sql.execute(query, (digest, next(positions))))
            copy.seek(0)
            on_failure.pop_all()
        return copy

    def store_large(self, digest: str, source: BinaryIO, work: str) -> None:
        """Save or repair a payload, without the writers' lock, so that writers need not wait."""
        pool = self._quick if isinstance(source, io.BytesIO) else self._bulk
        with self._writing(pool, _begin_saving) as sql:
            sql.execute(
                "INSERT INTO large_payloads VALUES (?, now()) "
                "ON CONFLICT (digest) DO UPDATE SET saved_at = now()",
                (digest,),
            )
            position = 0
            while chunk := source.read(CHUNK_BYTES):
                sql.execute(_SAVE_CHUNK, (digest, position, chunk))
                # Force a round trip, or the chunks would pile up in memory unsent.
                sql.execute("SELECT 1")
                position += 1
            sql.execute("DELETE FROM chunks WHERE digest = ? AND position >= ?", (digest, position))

    def has_large(self, digest: str) -> bool:
        return any(self._rows("SELECT 1 FROM large_payloads WHERE digest = ?", digest))

    def drop_large(self, digests: Iterable[str]) -> None:
        assert self._current.sql is not None
        for chunk in in_chunks(list(digests)):
            # A locked row is being saved by a process that is presumed dead, so skip it.
            self._current.sql.execute(
                "DELETE FROM large_payloads WHERE digest IN (SELECT digest FROM large_payloads "
                f"WHERE digest IN ({marks(chunk)}) FOR UPDATE SKIP LOCKED)",
                chunk,
            )

    def drop_unfinished(self, work: str) -> None:
        """Do nothing: PostgreSQL has rolled back the dead process's transaction."""

    def unlisted(self) -> list[str]:
        query = (
            "SELECT digest FROM large_payloads "
            "EXCEPT SELECT digest FROM payloads EXCEPT SELECT digest FROM discarded"
        )
        return [row[0] for row in self._rows(query)]

    def close(self) -> None:
        self._quick.close()
        self._bulk.close()
