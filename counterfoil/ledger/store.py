"""What the ledger needs from a database. All SQL above this line is portable."""

import threading
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, Protocol, TypeVar

from counterfoil.registry.errors import Failure

T = TypeVar("T")
Row = Sequence[Any]


class Disconnected(Failure):
    """The database is out of reach. If that began during a COMMIT, it may have committed."""

    STATE = "What this call had done by then may stand, and may have been recorded."

    def __init__(self, message: str) -> None:
        hint = (
            "No write runs without its record. Once the ledger is back, repeat a commit, a "
            "rollback or a call with an idempotency_key. For any other, see list_effects first."
        )
        super().__init__("ledger_unavailable", message, state=self.STATE, hint=hint)


class Sql(Protocol):
    """An open transaction. Statements use `?` for parameters, and only a SELECT gives rows."""

    def execute(self, statement: str, parameters: Row = (), /) -> Iterable[Row]: ...

    def executemany(self, statement: str, rows: Iterable[Row], /) -> object: ...

    def scan(self, statement: str, parameters: Row = (), /) -> Iterable[Row]:
        """For a query that may match a whole table: rows are fetched as they are wanted."""


class Current(threading.local):
    """The transaction that this thread is running, for the store's other parts to share."""

    sql: Sql | None = None
    writes = False
    alive: dict[str, bool]
    """What it has learnt of other processes."""

    @contextmanager
    def of(self, sql: Sql, *, writes: bool = False) -> Iterator[None]:
        self.sql, self.writes, self.alive = sql, writes, {}
        try:
            yield
        finally:
            self.sql, self.writes = None, False


class Shelf(Protocol):
    """Payloads, reached from any thread, inside a transaction or not. Calls block."""

    def load(self, digest: str) -> BinaryIO | None:
        """Open a payload, unchecked."""

    def load_rows(self, digests: Sequence[str]) -> dict[str, bytes]:
        """The small ones among these payloads, unchecked."""

    def store_rows(self, rows: Sequence[Row]) -> None:
        """Save small payloads early. The next durable transaction makes them durable."""

    def store_large(self, digest: str, source: BinaryIO) -> None:
        """Save one large payload durably, unless an intact copy is there already."""

    def has_large(self, digest: str) -> bool: ...

    def drop_large(self, digests: Iterable[str]) -> None:
        """Called in the transaction that removes their rows. Small ones may be among them."""

    def drop_strays(self, known: Container[str]) -> None:
        """Remove the large payloads that were saved long ago for work that never began."""


class Liveness(Protocol):
    process: str
    """This process's name in the ledger. It takes a new one whenever it has lost its lock."""

    def announce(self) -> None:
        """Take the lock that is held until this process ends. Safe to repeat."""

    def is_own(self, process: str) -> bool:
        """Whether this process has that name, or once had."""

    def alive(self, process: str) -> bool:
        """Only for use in a transaction, because it may have to ask the database."""


class Store(Protocol):
    location: str

    @property
    def shelf(self) -> Shelf: ...

    @property
    def liveness(self) -> Liveness: ...

    async def read(self, work: Callable[[Sql], T]) -> T:
        """Run `work` on one consistent snapshot."""

    async def write(self, work: Callable[[Sql], T], *, durable: bool, lengthy: bool = False) -> T:
        """Run `work` in a transaction that excludes other writers; roll back if it raises.

        A commit that is not `durable` survives the death of the process, but perhaps not a
        power cut. Unless it is `lengthy`, one that stalls may be ended for the others' sake.
        """

    async def damage(self) -> list[str]:
        """What the database's own integrity check finds."""

    async def close(self) -> None: ...


def marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


def in_chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Pieces small enough to be one statement's parameters."""
    return (values[start : start + 500] for start in range(0, len(values), 500))


def indexed(key: str) -> str:
    """As much of a resource's key as fits in any database's index.

    Keys that differ only beyond that are found together, as if they overlapped.
    """
    return key[:500]


def first(rows: Iterable[T]) -> T | None:
    return next(iter(rows), None)
