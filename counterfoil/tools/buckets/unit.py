"""A connected bucket, and its unit of work."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from anyio import to_thread

from counterfoil.backend import Blobs, Call, Change, Failure, Outcome, Reading, Recorded, Undo
from counterfoil.tools.buckets import probing, reads
from counterfoil.tools.buckets.applying import Applying
from counterfoil.tools.buckets.calls import prepare_call
from counterfoil.tools.buckets.foresight import read_ahead
from counterfoil.tools.buckets.records import Edit, Record
from counterfoil.tools.buckets.settings import BucketSettings
from counterfoil.tools.buckets.store import Store, in_parallel
from counterfoil.tools.buckets.undoing import Undoing, edits_to_undo, lineage_for
from counterfoil.tools.buckets.view import View
from counterfoil.tools.buckets.writer import Writer

BATCH_STEPS = 250
"""A crash leaves at most this many undos in doubt."""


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
    """Only a preview, or undos that each have an object of their own, share a unit."""

    def __init__(self, connection: Connection, view: View) -> None:
        self._connection, self._view = connection, view

    async def prepare(self, steps: Sequence[Call | Undo]) -> Sequence[Change | Failure]:
        if undos := [step for step in steps if isinstance(step, Undo)]:
            assert len(undos) == len(steps)
            try:
                return await self._prepare_undos(undos)
            except Failure as failure:
                return [failure] * len(steps)
        return [await self._prepare_call(step) for step in steps if isinstance(step, Call)]

    async def _prepare_call(self, call: Call) -> Change | Failure:
        try:
            return await prepare_call(self._view, call)
        except Failure as failure:
            return failure

    async def _prepare_undos(self, steps: Sequence[Undo]) -> Sequence[Change | Failure]:
        view = self._view
        undos = [(step, edits_to_undo(step)) for step in steps]
        await to_thread.run_sync(read_ahead, view, undos)

        async def work_for(step: Undo, edits: list[Edit]) -> Callable[[], Change | Failure]:
            return partial(
                _or_failure, Undoing(view, step, await lineage_for(view, step, edits)), edits
            )

        if view.is_preview:
            # Each of these builds on those before it.
            return [await to_thread.run_sync(await work_for(*undo)) for undo in undos]
        work = [await work_for(*undo) for undo in undos]
        return await to_thread.run_sync(lambda: _in_batches(in_parallel(operator.call, work)))

    async def read(self, call: Call) -> Reading:
        return await self._connection.read(call)

    async def apply(self, changes: Sequence[Change]) -> list[Outcome]:
        records = {change.effect: Record.from_json(change.undo) for change in changes}
        return await to_thread.run_sync(Applying(self._view, self._connection.writer).run, records)

    async def probe(self, intents: Sequence[Recorded]) -> list[Outcome]:
        probe = partial(probing.probe, self._connection.store)
        return await to_thread.run_sync(in_parallel, probe, intents, abandon_on_cancel=True)


def _or_failure(undoing: Undoing, edits: list[Edit]) -> Change | Failure:
    try:
        return undoing.change(edits)
    except Failure as failure:
        return failure


def _in_batches(prepared: list[Change | Failure]) -> list[Change | Failure]:
    """Split undos into batches, and record in each how long its batch may take to send."""
    changes = [(at, each) for at, each in enumerate(prepared) if isinstance(each, Change)]
    for start in range(0, len(changes), BATCH_STEPS):
        batch = changes[start : start + BATCH_STEPS]
        seconds = int(sum(Record.from_json(change.undo).sending_seconds for _, change in batch))
        for at, change in batch:
            undo = {**change.undo, "batch_seconds": seconds}
            prepared[at] = replace(change, undo=undo, waits=at == batch[0][0])
    return prepared
