"""The backend for one configured database, and its unit of work."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, replace
from typing import TypeVar

import anyio
from anyio import to_thread

from counterfoil.registry.comparison import Comparison
from counterfoil.registry.contract import (
    Blobs,
    Call,
    Change,
    Outcome,
    Reading,
    Recorded,
    Undo,
    Verdict,
)
from counterfoil.registry.findings import Finding
from counterfoil.registry.resources import Resource
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json
from counterfoil.tools.sql import commit_status, net_rows, reads, standalone
from counterfoil.tools.sql.adapter import Adapter
from counterfoil.tools.sql.changes import row_resource
from counterfoil.tools.sql.definitions import tools
from counterfoil.tools.sql.merge import UndoOptions
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.transaction import Transaction

T = TypeVar("T")

_READERS = 8


@dataclass(frozen=True)
class Location:
    """Where a database is, and how to connect to it."""

    target: str
    connect: Callable[[], Adapter]
    writers: int
    """How many write transactions one process may have open on the database."""
    path: str | None = None
    user: str = ""
    stop_keeping: Callable[[], None] = lambda: None
    """Closes the connections that are kept between calls, and keeps no more."""


class Database:
    """The backend for one database. Its blocking calls run in worker threads."""

    def __init__(
        self, name: str, location: Location, options: UndoOptions, *, shares_address: bool = False
    ) -> None:
        """Set `shares_address` if another configured database differs only in its user name."""
        self.name = name
        self.target = location.target
        self.local = location.path is not None
        self.definition: Json = {"name": name, "path": location.path}
        if shares_address:
            # Tell them apart by name, since a user name changes when credentials are rotated.
            self.target += f"#{name}"
            self.definition["shares_address"] = True
        self.tools = tools(name)
        self.connect = location.connect
        self.stop_keeping = location.stop_keeping
        self.options = options
        self.whole = Resource(self.target.replace("/", "%2F"), name)
        """The resource for the whole database. Tables and rows nest inside it."""
        # Waiting here, and not in a thread, leaves threads free for the holder of the lock.
        self._writers = anyio.Semaphore(location.writers)
        self._readers = anyio.Semaphore(_READERS)

    def reaches(self, resource: Resource) -> bool:
        return resource.key.partition("/")[0] == self.whole.key

    async def read(self, call: Call) -> Reading:
        return await self._with_reader(lambda db: reads.read(db, self.name, call))

    async def check(self) -> Sequence[Finding]:
        return await self._with_reader(lambda db: db.report())

    async def _with_reader(self, action: Callable[[Adapter], T]) -> T:
        def work() -> T:
            with closing(self.connect()) as db:
                return action(db)

        async with self._readers:
            return await to_thread.run_sync(work)

    @asynccontextmanager
    async def begin(self, blobs: Blobs) -> AsyncIterator["_Unit"]:
        async with self._writers:
            unit = _Unit(self, blobs)
            try:
                yield unit
            finally:
                with anyio.CancelScope(shield=True):
                    await to_thread.run_sync(unit.close)

    def parts_of(self, effect: Recorded, blobs: Blobs, *, finest: bool) -> Sequence[Resource]:
        """List the rows that a statement changed. A migration has no parts."""
        record = UndoRecord.load(effect.undo)
        if record.is_whole or record.escaped:
            return ()
        changes = record.changes(blobs)
        rows = (row_resource(self.whole, change) for change in changes if not change.table.index_of)
        return list(dict.fromkeys(rows))

    def diff(self, undo: Json, blobs: Blobs) -> str:
        return UndoRecord.load(undo).show()

    def net_change_of(
        self, effects: Sequence[Recorded], blobs: Blobs, wanted: Callable[[Resource], bool]
    ) -> Comparison:
        return net_rows.compare(effects, blobs, self.whole, wanted)


class ServedDatabase(Database):
    """A database whose tools are on offer, and which keeps its connections until it is closed."""

    async def close(self) -> None:
        self.stop_keeping()


class _Unit:
    """One transaction as a unit of work.

    It connects on first use, so that a database that is down fails one step, not a whole plan.
    """

    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database = database
        self._blobs = blobs
        self._opened: Adapter | None = None
        self._transaction: Transaction | standalone.Standalone | None = None

    @property
    def _db(self) -> Adapter:
        self._opened = self._opened or self._database.connect()
        return self._opened

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    async def prepare(self, steps: Sequence[Call | Undo]) -> Sequence[Change | Failure]:
        if not steps:
            return []
        database = self._database
        earlier = await steps[0].history.earlier_in_draft()

        def work() -> Sequence[Change | Failure]:
            try:
                db = self._db
                if standalone.is_wanted(steps, db.dialect):
                    self._transaction = standalone.Standalone(db, database.whole)
                else:
                    self._transaction = Transaction(
                        db, self._blobs, database.whole, database.options
                    )
                return self._transaction.prepare(steps, earlier)
            except Failure as failure:
                if failure.code == "busy" or any(isinstance(step, Call) for step in steps):
                    raise
                return [failure] * len(steps)

        return await to_thread.run_sync(work)

    async def read(self, call: Call) -> Reading:
        if self._transaction and (why := self._transaction.untried):
            raise Failure(
                "conflict",
                f"The draft's result cannot be read yet, since {why}.",
                hint="Read without `draft`, or after the commit.",
            )
        return await to_thread.run_sync(lambda: reads.read(self._db, self._database.name, call))

    async def apply(self, changes: Sequence[Change]) -> Sequence[Outcome]:
        assert self._transaction is not None
        return await to_thread.run_sync(self._transaction.commit, changes)

    async def probe(self, intents: Sequence[Recorded]) -> Sequence[Outcome]:
        records = [UndoRecord.load(intent.undo) for intent in intents]
        options = self._database.options

        def judge() -> Outcome:
            self._db.confirm(records[0].origin(intents[0]))
            if job := records[0].job:
                return standalone.probe(self._db, job, records[0])
            return commit_status.commit_outcome(self._db, records, self._blobs, options)

        outcome = await to_thread.run_sync(judge)
        applied = outcome.verdict is Verdict.APPLIED
        return [replace(outcome, result=record.result if applied else None) for record in records]
