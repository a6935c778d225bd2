"""What the ledger needs from a database. The SQL of the modules that use it is portable."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeVar

from counterfoil.ledger.reserve import Reserve
from counterfoil.support.errors import Failure

T = TypeVar("T")
Row = Sequence[Any]


class Disconnected(Failure):
    """The database cannot be reached. A COMMIT that was under way may have succeeded."""

    STATE = "What this call had done by then may stand, and may have been recorded."

    def __init__(self, message: str) -> None:
        hint = (
            "No write runs without its record. Once the ledger is back, repeat a commit, a "
            "rollback or a call with an idempotency_key. For any other, see list_effects first."
        )
        super().__init__("ledger_unavailable", message, state=self.STATE, hint=hint)


class Damaged(Failure):
    """The ledger's database is corrupt, empty or missing."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__(
            "ledger_unavailable",
            f"The ledger is damaged: {message}",
            state="Nothing was changed or deleted.",
            hint=hint,
        )


DISK_FULL = "its disk is full"


def unusable(location: str, reason: object) -> Failure:
    """Build the failure for a ledger that cannot be read or written, as on a full disk."""
    return Failure(
        "ledger_unavailable",
        f"The ledger at {location} cannot be used: {reason}.",
        hint="No write runs without its record. Check the free space and permissions there.",
    )


class Sql(Protocol):
    """An open transaction. Statements use `?` for parameters, and only a SELECT gives rows."""

    def execute(self, statement: str, parameters: Row = (), /) -> Iterable[Row]: ...

    def executemany(self, statement: str, rows: Iterable[Row], /) -> object: ...

    def scan(self, statement: str, parameters: Row = (), /) -> Iterable[Row]:
        """Like `execute`, but fetches rows lazily. Use it if a query may match a whole table."""


Reads = Callable[[Sql], object]
"""Makes the queries that some work is going to make, and finds nothing. See `narrow.Rehearsal`."""


class CurrentTransaction(threading.local):
    """The transaction that this thread is running, shared with the store's other parts."""

    sql: Sql | None = None
    writes = False
    alive: dict[str, bool]
    """Caches, for this transaction, whether other processes are alive."""

    @contextmanager
    def of(self, sql: Sql, *, writes: bool = False) -> Iterator[None]:
        """Make `sql` this thread's current transaction while the block runs."""
        self.sql, self.writes, self.alive = sql, writes, {}
        try:
            yield
        finally:
            self.sql, self.writes = None, False


class PayloadStore(Protocol):
    """Stores payloads' bytes. Calls block, and work from any thread, in a transaction or not."""

    def load(self, digest: str) -> BinaryIO | None:
        """Open a payload as it is stored, perhaps packed. Return None if it is missing."""

    def load_rows(self, digests: Sequence[str]) -> dict[str, bytes]:
        """Return the small payloads among these, by digest, without checking them."""

    def store_large(self, digest: str, source: BinaryIO, work: str) -> None:
        """Durably save or replace the stored bytes of one large payload, for a piece of work."""

    def has_large(self, digest: str) -> bool: ...

    def drop_large(self, digests: Iterable[str]) -> None:
        """Delete large payloads. Call it in a write transaction that found no row for them."""

    def drop_unfinished(self, work: str) -> None:
        """Remove what a piece of work was in the middle of saving when its process died."""

    def unlisted(self) -> list[str]:
        """List the large payloads that the ledger has no record of. Call it in a transaction."""


class Liveness(Protocol):
    """Tells which of the processes that use the ledger are still running."""

    process: str
    """This process's name in the ledger. It takes a new one whenever it has lost its lock."""

    def announce(self) -> None:
        """Take the lock that is held until this process ends. Safe to repeat."""

    def is_own(self, process: str) -> bool:
        """Whether this process has that name, or once had."""

    def alive(self, process: str) -> bool:
        """Whether a process is running. Call it in a transaction: it may query the database."""


class Scrubbed(NamedTuple):
    """Sentences that say where deleted rows may still be found."""

    unfinished: Sequence[str] = ()
    """Another try may erase these."""
    beyond_reach: Sequence[str] = ()


class Store(Protocol):
    """A database that holds a ledger: SQLite or PostgreSQL."""

    location: str
    reserve: Reserve | None
    """None if the ledger is not on this host's disk."""

    @property
    def payload_store(self) -> PayloadStore: ...

    @property
    def liveness(self) -> Liveness: ...

    async def read(
        self, work: Callable[[Sql], T], *, brief: bool = False, expecting: Reads | None = None
    ) -> T:
        """Run `work` on one consistent snapshot.

        Work that is `brief` touches only a few rows, so a store may run it on the event loop.
        The queries that it is `expecting` may be made together, ahead of it.
        """

    async def write(
        self,
        work: Callable[[Sql], T],
        *,
        durable: bool,
        lengthy: bool = False,
        brief: bool = False,
        narrow: Reads | None = None,
    ) -> T:
        """Run `work` in a transaction that excludes other writers; roll back if it raises.

        A commit that is not `durable` survives the death of the process, but perhaps not a
        power cut. A stalled transaction may be ended to unblock others, unless it is `lengthy`.

        With `narrow`, a store may exclude only the writers that claim what those queries claim.
        `work` may then run twice, and only its second run counts. See `ledger/narrow.py`.
        """

    async def inspect(self, work: Callable[[Sql], T]) -> T:
        """Like `read`, but text that is not valid UTF-8 is returned with replacement characters."""

    def write_blocking(self, work: Callable[[Sql], T], *, narrow: Reads | None = None) -> T:
        """Like `write` without `durable`, for any thread that is not in a transaction."""

    async def with_payloads(self, work: Callable[[], T]) -> T:
        """Call `work`, which reads or saves a few payloads, in a thread if it might have to wait.

        It may be interrupted at a save, and called again from its start.
        """

    async def give_back_space(self) -> None:
        """Shrink the database's own files, after much was written and removed again."""

    async def scrub(self) -> Scrubbed:
        """Rewrite the database's own files, so that they keep nothing of deleted rows."""

    async def damage(self) -> list[str]:
        """Run the database's own integrity check, and return the problems that it finds."""

    async def close(self) -> None: ...


def marks(values: Sequence[object]) -> str:
    """Return one `?` placeholder for each value, separated by commas."""
    return ",".join("?" * len(values))


def all_of(conditions: Mapping[str, Sequence[object]]) -> tuple[str, list[object]]:
    """Join conditions with AND, and collect their parameters.

    A condition whose only parameter is None is left out.
    """
    given = {text: values for text, values in conditions.items() if list(values) != [None]}
    return " AND ".join(given) or "TRUE", [value for values in given.values() for value in values]


def in_chunks(values: Sequence[T]) -> Iterator[Sequence[T]]:
    """Split values into chunks that are small enough to be one statement's parameters."""
    return (values[start : start + 500] for start in range(0, len(values), 500))


def indexed(key: str) -> str:
    """Truncate a resource's key so that it fits in any database's index.

    Keys that differ only beyond that are found together, as if they overlapped.
    """
    return key[:500]


def first(rows: Iterable[T]) -> T | None:
    return next(iter(rows), None)
