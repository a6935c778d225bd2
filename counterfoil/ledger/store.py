"""What the ledger needs from a database. All SQL above this line is portable."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, Protocol, TypeVar

T = TypeVar("T")
Row = Sequence[Any]


class Sql(Protocol):
    """An open transaction. Statements use `?` for parameters."""

    def execute(self, statement: str, parameters: Row = (), /) -> Iterable[Row]: ...

    def executemany(self, statement: str, rows: Iterable[Row], /) -> object: ...


class Shelf(Protocol):
    """Payloads, reached from any thread and outside any transaction. Calls block."""

    def load(self, digest: str) -> BinaryIO | None:
        """Open a payload, unchecked."""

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
    """This process's name in the ledger."""

    def announce(self) -> None:
        """Take the lock that is held until this process ends. Safe to repeat."""

    def alive(self, process: str) -> bool: ...


class Store(Protocol):
    location: str

    @property
    def shelf(self) -> Shelf: ...

    @property
    def liveness(self) -> Liveness: ...

    async def read(self, work: Callable[[Sql], T]) -> T:
        """Run `work` on one consistent snapshot."""

    async def write(self, work: Callable[[Sql], T], *, durable: bool) -> T:
        """Run `work` in a transaction that excludes other writers; roll back if it raises.

        A commit that is not `durable` survives the death of the process, but perhaps not a
        power cut.
        """

    async def damage(self) -> list[str]:
        """What the database's own integrity check finds."""

    async def close(self) -> None: ...


def marks(values: Sequence[object]) -> str:
    return ",".join("?" * len(values))


def in_chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Pieces small enough to be one statement's parameters."""
    return (values[start : start + 500] for start in range(0, len(values), 500))


def first(rows: Iterable[T]) -> T | None:
    return next(iter(rows), None)
