"""Read transactions, in which only the queries themselves cost a round trip."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NoReturn

from counterfoil.ledger.narrow import Query
from counterfoil.ledger.postgres.connection import Connection
from counterfoil.ledger.postgres.pool import Pool
from counterfoil.ledger.store import Row, Sql


class _Snapshot:
    """An `Sql` that begins with its first query, and makes the `expected` ones along with that."""

    def __init__(self, pool: Pool, expected: Iterable[Query], stack: ExitStack) -> None:
        self._pool = pool
        self._expected = list(expected)
        self._stack = stack
        self._connection: Connection | None = None
        self._fetched: dict[Query, list[Row]] = {}

    def _begun(self, first: Sequence[Query]) -> Connection:
        def begin(connection: Connection) -> None:
            connection.queue("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            self._fetched = connection.fetch([*first, *self._expected])

        if self._connection is None:
            lent = self._pool.transaction(begin, writes=False)
            self._connection = self._stack.enter_context(lent)
        return self._connection

    def execute(self, statement: str, parameters: Row = (), /) -> list[Row]:
        connection = self._begun([query := (statement, tuple(parameters))])
        rows = self._fetched.get(query)
        return connection.execute(statement, parameters) if rows is None else rows

    def executemany(self, statement: str, rows: Iterable[Row], /) -> NoReturn:
        raise AssertionError("A snapshot only reads.")

    def scan(self, statement: str, parameters: Row = (), /) -> Iterator[Row]:
        return self._begun([]).scan(statement, parameters)


@contextmanager
def snapshot(pool: Pool, expected: Iterable[Query] = ()) -> Iterator[Sql]:
    """Yield one consistent view of the ledger."""
    with ExitStack() as stack:
        yield _Snapshot(pool, expected, stack)
