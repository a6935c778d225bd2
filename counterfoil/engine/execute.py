"""The one path for every change: prepare, record the intent, apply, record the receipt."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby

import anyio

from counterfoil import __version__
from counterfoil.engine import receipts, reconcile
from counterfoil.engine.context import Engine
from counterfoil.engine.ordering import Holdback
from counterfoil.ledger.book import Book, Definition
from counterfoil.ledger.effects import Effect, Intent
from counterfoil.ledger.payloads import Payloads
from counterfoil.registry.contract import Backend, Call, Change, Outcome, Undo, UnitOfWork, Verdict
from counterfoil.registry.errors import Failure
from counterfoil.registry.resources import Footprint
from counterfoil.registry.tool import EffectClass, Tool
from counterfoil.registry.values import clip

log = logging.getLogger(__name__)

Progress = Callable[[int, int], object]
"""Told how many steps are done, and of how many."""


@dataclass(eq=False)
class Step:
    request: Call | Undo
    backend: Backend
    source: Definition
    context: Definition
    original: Effect | None = None
    """What an undo takes back."""
    key: str | None = None
    depends_on: Sequence[str] = ()

    prepared: Change | Failure | None = None
    effect: Effect | None = None
    outcome: Outcome | None = None

    @property
    def change(self) -> Change:
        assert isinstance(self.prepared, Change)
        return self.prepared

    @property
    def succeeded(self) -> bool:
        return self.outcome is not None and self.outcome.verdict is Verdict.APPLIED


def context_for(engine: Engine, tool: Tool | None, client: str | None) -> Definition:
    key = (tool.name if tool else "", client)
    if key not in engine.contexts:
        definition = tool and asdict(tool)
        value = {"version": __version__, "client": client, "tool": definition, "policy": None}
        engine.contexts[key] = Definition(value)
    return engine.contexts[key]


async def check(engine: Engine, steps: Sequence[Step]) -> None:
    """Prepare all of each backend's steps in one unit, and discard it."""
    for backend in {id(step.backend): step.backend for step in steps}.values():
        async with backend.begin(engine.ledger.payloads(preview=True)) as work:
            await _prepare(work, [step for step in steps if step.backend is backend])


async def _prepare(work: UnitOfWork, steps: Sequence[Step]) -> None:
    for step, prepared in zip(steps, await work.prepare([s.request for s in steps]), strict=True):
        step.prepared = prepared


class _Orphans(Exception):
    """A dead process left effects on these resources, and writing would destroy the evidence."""

    def __init__(self, effects: list[Effect]) -> None:
        self.ids = {effect.id for effect in effects}


class Execution:
    """Carries out steps, and fills in each one's `prepared`, `effect` and `outcome`.

    `review` sees prepared steps while nothing has changed yet, and `admit` names their run in
    the transaction that records their intents. Either stops the work by raising. Once something
    has changed, a step that fails holds back those that it overlaps, and the rest go on.
    """

    def __init__(
        self,
        engine: Engine,
        review: Callable[[Sequence[Step]], None],
        admit: Callable[[Book], str],
        progress: Progress | None = None,
    ) -> None:
        self._engine = engine
        self._review = review
        self._admit = admit
        self._progress = progress
        self._held = Holdback()
        self._probed: set[str] = set()
        self._begun = False
        self._done = self._total = 0

    async def run(self, steps: Sequence[Step]) -> None:
        self._total = len(steps)
        groups = [list(group) for _, group in groupby(steps, lambda step: id(step.backend))]
        if len(groups) > 1:
            await check(self._engine, steps)
            self._review(steps)
        for group in groups:
            while True:
                try:
                    await self._run_unit(group)
                    break
                except _Orphans as orphans:
                    # Outside the unit, because a task never holds two.
                    self._probed |= orphans.ids
                    await reconcile.settle(self._engine, lambda effect: effect.id in self._probed)

    async def _run_unit(self, steps: list[Step]) -> None:
        payloads = self._engine.ledger.payloads()
        async with steps[0].backend.begin(payloads) as work:
            await _prepare(work, steps)
            if not self._begun:
                self._review(steps)
            changes = [step.prepared for step in steps if isinstance(step.prepared, Change)]
            unchecked: Footprint | None = Footprint(r for c in changes for r in c.resources)
            for batch in _batches(steps):
                if ready := [step for step in batch if self._may_start(step)]:
                    await self._run_batch(work, ready, payloads, unchecked)
                    unchecked = None
                self._done += len(batch)
                if self._progress:
                    self._progress(self._done, self._total)

    def _may_start(self, step: Step) -> bool:
        held = step.original is not None and self._held.holds(step.original)
        if held or isinstance(step.prepared, Failure):
            self._hold_back(step)
            return False
        return True

    def _hold_back(self, step: Step) -> None:
        if step.original is not None:
            self._held.add(step.original)

    async def _run_batch(
        self, work: UnitOfWork, batch: list[Step], payloads: Payloads, unchecked: Footprint | None
    ) -> None:
        engine = self._engine
        ids = [step.request.effect for step in batch]

        def describe() -> list[Intent]:
            return [self._intent(step, ids[0], at, payloads) for at, step in enumerate(batch)]

        # Not in the transaction: a large payload goes to the disk, which no other writer should
        # wait for. A single step is too little work to be worth a thread.
        intents = describe() if len(batch) == 1 else await anyio.to_thread.run_sync(describe)

        def record_intents(book: Book) -> list[Effect]:
            if unchecked is not None:
                self._refuse_orphans(book, unchecked)
            run = self._admit(book)
            for definition in {each for step in batch for each in (step.source, step.context)}:
                book.define(definition)
            book.save(payloads)
            return book.effects.add(run, zip(ids, intents, strict=True))

        engine.working.update(ids)
        try:
            await anyio.lowlevel.checkpoint_if_cancelled()
            # A client that hangs up must not separate an effect from its receipt.
            with anyio.CancelScope(shield=True):
                # Durable first: a crash during apply must leave something to reconcile.
                effects = await engine.ledger.write(record_intents)
                self._begun = True
                for step, effect in zip(batch, effects, strict=True):
                    step.effect = effect
                outcomes = await _attempt(work, [step.change for step in batch])
                await self._record_outcomes(effects, outcomes, payloads)
                for step, outcome in zip(batch, outcomes, strict=True):
                    step.outcome = outcome
                    if not step.succeeded:
                        self._hold_back(step)
        finally:
            engine.working.difference_update(ids)

    def _refuse_orphans(self, book: Book, footprint: Footprint) -> None:
        if orphans := [
            effect
            for effect in book.effects.in_doubt()
            if footprint.overlaps(effect.intent.resources)
            and effect.id not in self._probed
            and self._engine.is_orphan(effect)
        ]:
            raise _Orphans(orphans)

    def _intent(self, step: Step, unit: str, position: int, payloads: Payloads) -> Intent:
        change, request, original = step.change, step.request, step.original
        detail = {"undo": change.undo, "blobs": change.blobs, "result": change.result}
        if isinstance(request, Call):
            tool, arguments = request.tool, payloads.put_arguments(request.arguments)
        else:
            tool, arguments = request.of.tool, None
        return Intent(
            tool=tool,
            effect_class=change.effect_class,
            summary=clip(_undoing(original) if original else change.summary, 300),
            resources=change.resources,
            caller=self._engine.caller,
            process=self._engine.ledger.process,
            unit=unit,
            position=position,
            source=step.source.digest,
            context=step.context.digest,
            arguments=arguments,
            detail=payloads.put_json(detail),
            idle=change.idle,
            key=step.key,
            undoes=original.id if original else None,
            depends_on=step.depends_on,
        )

    async def _record_outcomes(
        self, effects: list[Effect], outcomes: Sequence[Outcome], payloads: Payloads
    ) -> None:
        def record(book: Book) -> None:
            book.save(payloads)
            receipts.record(book, moves)

        # If a power cut loses a reversible effect's receipt, a probe finds the same answer.
        durable = any(e.intent.effect_class is not EffectClass.REVERSIBLE for e in effects)
        try:
            moves = [
                receipts.move_for(e, o, payloads) for e, o in zip(effects, outcomes, strict=True)
            ]
            await self._engine.ledger.write(record, durable=durable)
        except Failure as failure:
            raise Failure(
                "outcome_unknown",
                f"The receipt of {effects[0].id} could not be recorded. {failure.message}",
                state="The change may have been made.",
                hint="Do not repeat it. Call reconcile once the ledger can be written again.",
            ) from failure


def _undoing(original: Effect) -> str:
    if not original.intent.undoes:
        return f"Undo: {original.intent.summary}"
    verb, _, rest = original.intent.summary.partition(": ")
    return f"{'Redo' if verb == 'Undo' else 'Undo'}: {rest}"


async def _attempt(work: UnitOfWork, changes: list[Change]) -> Sequence[Outcome]:
    try:
        return await work.apply(changes)
    except Exception as error:
        # An exception says nothing of how far the backend got.
        log.exception("A backend failed while applying %s", changes[0].effect)
        reason = f"The backend failed while applying it ({type(error).__name__})."
        return [Outcome(Verdict.UNKNOWN, reason)] * len(changes)


def _batches(steps: list[Step]) -> Iterator[list[Step]]:
    """Split where the backend asks, and where a declared dependency has to be honoured."""
    batch: list[Step] = []
    causes: set[str] = set()
    for step in steps:
        waits = isinstance(step.prepared, Change) and step.prepared.waits
        if batch and (waits or (step.original and step.original.id in causes)):
            yield batch
            batch, causes = [], set()
        batch.append(step)
        causes.update(step.original.intent.depends_on if step.original else ())
    yield batch
