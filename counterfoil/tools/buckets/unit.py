"""A connected bucket, and its unit of work."""

from collections.abc import Sequence

from anyio import to_thread

from counterfoil.backend import Blobs, Call, Change, Failure, Outcome, Reading, Recorded, Undo
from counterfoil.tools.buckets import probing, reads
from counterfoil.tools.buckets.applying import Applying
from counterfoil.tools.buckets.calls import prepare_call
from counterfoil.tools.buckets.records import Record
from counterfoil.tools.buckets.settings import BucketSettings
from counterfoil.tools.buckets.store import Store
from counterfoil.tools.buckets.undoing import prepare_undo
from counterfoil.tools.buckets.view import View
from counterfoil.tools.buckets.writer import Writer


class Connection:
    """What a backend keeps between calls: its clients, and what it has learnt of the store."""

    def __init__(self, settings: BucketSettings) -> None:
        self.store = Store(settings)
        self.writer = Writer(self.store)

    async def read(self, call: Call) -> Reading:
        return await to_thread.run_sync(reads.read, self.store, call, abandon_on_cancel=True)

    def begin(self, blobs: Blobs) -> "Unit":
        return Unit(self, View(self.store, blobs))


class Unit:
    """The backend is stepwise, so only a preview prepares several steps in one unit."""

    def __init__(self, connection: Connection, view: View) -> None:
        self._connection, self._view = connection, view

    async def prepare(self, steps: Sequence[Call | Undo]) -> list[Change | Failure]:
        return [await self._prepare(step) for step in steps]

    async def _prepare(self, step: Call | Undo) -> Change | Failure:
        try:
            if isinstance(step, Undo):
                return await prepare_undo(self._view, step)
            return await prepare_call(self._view, step)
        except Failure as failure:
            return failure

    async def read(self, call: Call) -> Reading:
        return await self._connection.read(call)

    async def apply(self, changes: Sequence[Change]) -> list[Outcome]:
        (change,) = changes
        applying = Applying(self._view, self._connection.writer, change.effect)
        return [await to_thread.run_sync(applying.run, Record.from_json(change.undo))]

    async def probe(self, intents: Sequence[Recorded]) -> list[Outcome]:
        store = self._connection.store
        return [
            await to_thread.run_sync(probing.probe, store, intent, abandon_on_cancel=True)
            for intent in intents
        ]
