"""The one path for every change: prepare, record the intent, apply, record the receipt."""

import logging
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import takewhile
from math import inf

import anyio

from counterfoil.engine.core.engine import Engine, Job
from counterfoil.engine.core.results import Progress
from counterfoil.engine.effects import intents, own_commands, receipts, reconcile
from counterfoil.engine.effects.batches import is_in_transaction, schedule, units_of
from counterfoil.engine.effects.optimistic_check import Overtaken, ReadPoint
from counterfoil.engine.effects.step import Admit, Step
from counterfoil.engine.effects.undo_order import BlockedUndos
from counterfoil.engine.policy.admission import BlockedByUnknown
from counterfoil.ledger.effect_records import Effect, Intent
from counterfoil.ledger.payload_writer import PayloadWriter
from counterfoil.ledger.scratch import Scratch
from counterfoil.ledger.states import State
from counterfoil.ledger.store import Disconnected
from counterfoil.ledger.transactions import LedgerTransaction, Queries
from counterfoil.registry.contract import AlreadyDone, Change, Outcome, UnitOfWork, Verdict
from counterfoil.registry.errors import Conflict
from counterfoil.registry.loaded_backend import LoadedBackend, openers
from counterfoil.registry.resources import Footprint
from counterfoil.registry.tool import EffectClass
from counterfoil.support import tracing
from counterfoil.support.errors import Failure

log = logging.getLogger(__name__)

RETRY_SECONDS = (0.1, 0.5)
"""How long to wait before each retry of a step that surely never arrived."""


async def check(engine: Engine, steps: Sequence[Step]) -> dict[LoadedBackend, Scratch]:
    """Preview steps: prepare each domain's steps in one unit of work, and discard the unit.

    Returns, by backend, the copies that its unit would have saved.
    """
    copies, opener_of = {}, openers(step.backend for step in steps)
    for opener in dict.fromkeys(opener_of.values()):
        copies[opener] = engine.ledger.scratch()
        own = [step for step in steps if opener_of[step.backend] is opener]
        copies[opener].expect(digest for step in own for digest in step.blobs)
        async with opener.begin(copies[opener]) as work:
            await prepare(work, own)
    return {backend: copies[opener] for backend, opener in opener_of.items()}


async def prepare(work: UnitOfWork, steps: Sequence[Step]) -> None:
    """Have a unit of work prepare the steps, and set each step's `prepared`."""
    with _span("prepare", steps):
        results = await work.prepare([step.request for step in steps])
    for step, prepared in zip(steps, results, strict=True):
        step.prepared = prepared
        if isinstance(prepared, Change) and prepared.already_done is None and step.original:
            step.prepared = await _infer_already_done(step, prepared)


async def _infer_already_done(undo: Step, change: Change) -> Change | Failure:
    """Work out whether an undo changes anything, for a backend that does not say.

    The engine has to know if a later effect has hidden the work. Otherwise, undoing the later
    effect would bring the work back for good.
    """
    assert undo.original is not None
    if change.basis and (prior := undo.original.intent.basis):
        return replace(change, already_done=AlreadyDone.of(wholly=change.basis == prior))
    if undo.original.intent.effect_class is EffectClass.REVERSIBLE and not undo.is_forced:
        later = await undo.request.history.later(change.resources)
        if any(effect.stands and not (effect.planned or effect.undoes) for effect in later):
            return Conflict(
                "A later effect changed the same thing, so that has to be undone first."
            )
    return change


def _span(name: str, steps: Sequence[Step]) -> AbstractContextManager[None]:
    if not tracing.is_on():
        return nullcontext()
    tools = sorted({step.tool for step in steps})
    effects = [step.effect.id for step in steps[:20] if step.effect]
    return tracing.span(name, steps=len(steps), tools=tools, effects=effects)


class _OrphansInTheWay(Exception):
    """A dead process left effects on these resources, and writing would destroy the evidence."""

    def __init__(self, effects: list[Effect]) -> None:
        self.ids = {effect.id for effect in effects}


class Execution:
    """Carries out steps, and fills in each step's `prepared`, `effect` and `outcome`.

    `run` splits the steps into units of work, `_run_unit` prepares a unit and splits it into
    batches, and `_run_batch` takes a batch through intent, apply and receipt.

    The caller gives two checks, and either can stop the work by raising. `review` sees each unit's
    prepared steps. `admit` runs in the transaction that records a batch's intents: it passes the
    batch to `admission.admit`, and returns the id of the batch's run. That transaction is narrow
    if `narrow` rehearses the queries that `admit` makes.

    With `halt`, a step that fails stops the work too. Otherwise a failed undo is added to `held`,
    which skips the undos of the effects that its effect was built on, and the rest go on.
    """

    def __init__(
        self,
        engine: Engine,
        review: Callable[[Sequence[Step]], None],
        admit: Admit,
        progress: Progress | None = None,
        *,
        halt: bool = False,
        held: BlockedUndos | None = None,
        narrow: Queries | None = None,
    ) -> None:
        self._engine = engine
        self._review = review
        self._admit = admit
        self._narrow = narrow
        self._progress = progress
        self._held = held or BlockedUndos()
        self._read_point: ReadPoint | None = None
        self._probed: set[str] = set()
        self._halt = halt
        self._halted = False
        self._done = self._total = 0

    async def run(self, steps: Sequence[Step]) -> None:
        """Carry out the steps in order, one unit of work at a time."""
        self._total = len(steps)
        opener = openers(step.backend for step in steps)
        units = deque(units_of(steps, opener))
        if len(units) > 1:
            # Find out before the first unit changes anything whether a later one would be refused.
            await check(self._engine, steps)
            self._review(steps)
        while units and not self._halted:
            unit = units.popleft()
            left = await self._try_unit(opener[unit[0].backend], unit)
            units.extendleft(reversed(left))

    async def _try_unit(self, backend: LoadedBackend, steps: list[Step]) -> list[list[Step]]:
        """Run a unit, or deal with what is in its way. Returns the units that are left of it.

        An obstacle is found in the intents' transaction. It is raised, so that the transaction
        rolls back and the unit is closed: probing opens a unit too, and a task never holds two.
        """
        try:
            left = await self._run_unit(backend, steps, admitted=False)
            if left is None:
                await self._admit_provisional(steps)
                left = await self._run_unit(backend, steps, admitted=True)
            assert left is not None
            return left
        except (_OrphansInTheWay, BlockedByUnknown) as unsettled:
            if unsettled.ids <= self._probed:
                raise
            self._probed |= unsettled.ids
            await reconcile.settle(self._engine, lambda effect: effect.id in self._probed)
            # Earlier batches of the unit may have been applied already.
            return [[step for step in steps if step.effect is None]]
        except Overtaken as overtaken:
            await reconcile.wait_for(self._engine, overtaken.includes)
            return [[step for step in steps if step.effect is None]]

    async def _admit_provisional(self, steps: list[Step]) -> None:
        """Ask whether steps would be admitted, so that their backend may prepare them in full.

        This happens outside the unit, whose locks must not wait for the ledger.
        """
        await self._engine.ledger.dry_run(lambda tx: self._admit(tx, steps), narrow=self._narrow)
        # Steps that are only being scheduled are prepared again when they are due.
        if not all(step.ruling.delay_seconds for step in steps):
            for step in steps:
                step.mark_admitted()

    async def _run_unit(
        self, backend: LoadedBackend, steps: list[Step], *, admitted: bool
    ) -> list[list[Step]] | None:
        """Open a unit of work, prepare the steps in it, and run their batches.

        Returns the steps that have to be prepared again, as a list for each new unit. Returns None,
        with nothing applied, if a change is provisional and the steps are not yet `admitted`.
        """
        ledger = self._engine.ledger
        limit_bytes = inf if steps[0].original else self._engine.rules.retention.quota
        self._read_point = None
        if not backend.traits.holds_lock:
            present = partial(ReadPoint.of, self._engine)
            self._read_point = await ledger.read(present, expecting=present)
        async with ledger.saving(limit_bytes) as payloads, backend.begin(payloads) as work:
            payloads.expect(digest for step in steps for digest in step.blobs)
            await prepare(work, steps)
            self._review(steps)
            changes = [step.prepared for step in steps if isinstance(step.prepared, Change)]
            if not admitted and any(change.policy.provisional for change in changes):
                return None
            # The first batch looks for orphans on the resources of the whole unit.
            unchecked: Footprint | None = Footprint(
                resource for change in changes for resource in change.resources
            )
            batches, later_units = schedule(steps)
            for batch in takewhile(lambda _: not self._halted, batches):
                ready = [step for step in batch if self._may_start(step)]
                if any(map(is_in_transaction, set(batch).difference(ready))):
                    # A step that is held back is in the transaction, and must not commit with it.
                    self._done += len(batch) - len(ready)
                    return [ready] if ready else []
                if ready:
                    await self._run_batch(work, ready, payloads, unchecked)
                    unchecked = None
                self._done += len(batch)
                if self._progress:
                    self._progress(self._done, self._total)
        return later_units

    def _may_start(self, step: Step) -> bool:
        """Whether a step may be applied. If not, it is held back, as a failed step is."""
        held = step.original is not None and self._held.holds(step.original)
        if held or isinstance(step.prepared, Failure):
            self._hold_back(step)
            return False
        return True

    def _hold_back(self, step: Step) -> None:
        self._halted = self._halt
        if step.original is not None:
            self._held.add(step.original)

    async def _run_batch(
        self,
        work: UnitOfWork,
        batch: list[Step],
        payloads: PayloadWriter,
        unchecked: Footprint | None,
    ) -> None:
        """Record a batch's intents, apply its changes, and record their receipts."""
        engine = self._engine
        batch_intents = await intents.build(engine, batch, payloads)
        jobs = [Job("apply_effect", step.request.effect) for step in batch]
        engine.working.update(jobs)
        try:
            await anyio.lowlevel.checkpoint_if_cancelled()
            # A client that hangs up must not separate an effect from its receipt.
            with anyio.CancelScope(shield=True):
                # Durable first: a crash during apply must leave something to reconcile.
                in_flight = await self._record_intents(batch, batch_intents, payloads, unchecked)
                if in_flight:
                    outcomes = await self._apply_observing(work, in_flight)
                    await self._record_receipts(in_flight, outcomes, payloads)
        finally:
            engine.working.difference_update(jobs)

    async def _apply_observing(
        self, work: UnitOfWork, in_flight: dict[Step, Effect]
    ) -> Sequence[Outcome]:
        """Apply a batch. If it runs a program, record what that changes as effects too."""
        step, effect = next(iter(in_flight.items()))
        if step.original or not step.backend.traits.runs_programs:
            return await _apply(work, in_flight)

        async def undoing(steps: Sequence[Step], admit: Admit) -> None:
            await Execution(self._engine, lambda steps: None, admit).run(steps)

        apply = partial(_apply, work, in_flight)
        return [await own_commands.observed(self._engine, effect, apply, undoing)]

    async def _record_intents(
        self,
        batch: list[Step],
        batch_intents: list[Intent],
        payloads: PayloadWriter,
        unchecked: Footprint | None,
    ) -> dict[Step, Effect]:
        """Admit a batch and store its intents, in one durable transaction.

        Returns the steps to apply now, with their effects. The other steps have been scheduled.
        """
        engine = self._engine
        # This is filled before the COMMIT, so that it is known even if the COMMIT gets no answer.
        effects: list[Effect] = []

        def record(tx: LedgerTransaction) -> None:
            if unchecked is not None:
                self._refuse_orphans(tx, unchecked)
            if self._read_point is not None:
                self._read_point.refuse_if_overtaken(tx, [step.change for step in batch])
            run = self._admit(tx, batch)
            effects[:] = intents.store(engine, tx, run, batch, batch_intents, payloads)

        narrow = self._narrow and partial(self._queries, batch)
        try:
            await engine.ledger.write(record, brief=_is_brief(batch, payloads), narrow=narrow)
        except Disconnected:
            receipts.queue_not_sent(engine, effects, payloads)
            raise
        in_flight = {}
        for step, effect in zip(batch, effects, strict=True):
            step.effect = effect
            if effect.state is State.IN_FLIGHT:
                in_flight[step] = effect
        return in_flight

    def _queries(self, batch: list[Step], tx: LedgerTransaction) -> None:
        """Rehearse the transaction that records a batch's intents."""
        assert self._narrow is not None
        tx.effects.in_doubt()
        tx.effects.claim(resource for step in batch for resource in step.change.resources)
        if self._read_point is not None:
            self._read_point.overtakers(tx, batch[0].change)
        intents.worth_of_undo_data(tx, batch)
        self._narrow(tx)

    async def _record_receipts(
        self, in_flight: dict[Step, Effect], outcomes: Sequence[Outcome], payloads: PayloadWriter
    ) -> None:
        effects, brief = list(in_flight.values()), _is_brief(in_flight, payloads)
        await receipts.record_outcomes(self._engine, effects, outcomes, payloads, brief=brief)
        for step, outcome in zip(in_flight, outcomes, strict=True):
            step.outcome = outcome
            if not step.succeeded:
                self._hold_back(step)

    def _refuse_orphans(self, tx: LedgerTransaction, footprint: Footprint) -> None:
        if orphans := [
            effect
            for effect in tx.effects.in_doubt()
            if footprint.overlaps(effect.intent.resources)
            and effect.id not in self._probed
            and self._engine.is_orphan(effect)
        ]:
            raise _OrphansInTheWay(orphans)


def _is_brief(batch: Collection[Step], payloads: PayloadWriter) -> bool:
    """Whether a batch is one small call, whose transactions need no thread."""
    return len(batch) == 1 and payloads.is_small and all(step.is_local_call for step in batch)


async def _apply(work: UnitOfWork, in_flight: dict[Step, Effect]) -> Sequence[Outcome]:
    """Apply the steps' changes within a tracing span."""
    steps = list(in_flight)
    with _span("undo" if steps[0].original else "apply", steps):
        outcomes = await _attempt(work, [step.change for step in steps])
        verdicts = sorted({outcome.verdict.value for outcome in outcomes})
        tracing.note(run=in_flight[steps[0]].run, verdicts=verdicts)
    return outcomes


async def _attempt(work: UnitOfWork, changes: list[Change]) -> Sequence[Outcome]:
    """Apply changes. If the backend raises, the outcome of every change is unknown."""
    try:
        return await work.apply(changes)
    except Exception as error:
        # An exception says nothing of how far the backend got.
        log.exception("A backend failed while applying %s", changes[0].effect)
        reason = f"The backend failed while applying it ({type(error).__name__})."
        return [Outcome(Verdict.UNKNOWN, reason)] * len(changes)
