"""One call of a backend's tool: a read, or a single write."""

from collections.abc import Sequence
from dataclasses import replace

from counterfoil.engine.core import runs
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.drafts import staged_reads
from counterfoil.engine.effects import attachments, idempotency, write_result
from counterfoil.engine.effects.execution import Execution
from counterfoil.engine.effects.idempotency import CallIdentity
from counterfoil.engine.effects.step import Step, step_for
from counterfoil.engine.operations import held_calls, scheduled_effects
from counterfoil.engine.operations.held_calls import WriteAnswer
from counterfoil.engine.policy import admission
from counterfoil.engine.policy.admission import Held, Work, WorkKind
from counterfoil.engine.policy.cases import PolicyCase
from counterfoil.engine.policy.evaluation import ApprovalNeed
from counterfoil.engine.policy.spending import remembering_denials
from counterfoil.ledger.payload_writer import PayloadWriter
from counterfoil.ledger.states import State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.catalogue import WRITE_PARAMETERS, Offer
from counterfoil.registry.contract import Call, Reading, Situation
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure
from counterfoil.support.values import JsonObject


async def call(engine: Engine, tool: str, arguments: JsonObject) -> Reading | WriteAnswer:
    """Check a call's arguments, and then read or write."""
    await engine.catalogue.discover([tool])
    offer = engine.catalogue.find(tool)
    own = offer.checker.check(arguments)
    if offer.tool.profile.effect_class is EffectClass.READ:
        return await _read(engine, offer, own, own.pop("draft", None))
    # Every write takes these arguments. They are for the engine, and not for the backend.
    shared = {name: own.pop(name) for name in WRITE_PARAMETERS if name in own}
    if offer.tool.only_reads(own):
        return await _read(engine, offer, own)
    async with remembering_denials(engine), engine.ledger.saving() as attachments:
        return await _Write(engine, offer, own, shared).perform(attachments)


async def _read(
    engine: Engine, offer: Offer, arguments: JsonObject, draft: str | None = None
) -> Reading:
    call = Call(offer.tool.name, arguments, situation=Situation(engine.caller.name))
    if draft:
        return await staged_reads.read(engine, draft, offer, call)
    return await offer.backend_for(arguments).read(call)


class _Repeat(Exception):
    """The call repeats an earlier one, which has to be looked at before anything is sent."""


class _Write:
    """One write call. It is made, answered from an earlier call like it, or held as a draft."""

    def __init__(self, engine: Engine, offer: Offer, own: JsonObject, shared: JsonObject) -> None:
        self._engine = engine
        self._shared = shared
        self._tool = offer.tool
        may_wait = any(rule.delay for rule in engine.rules.policy)
        may_wait = may_wait or offer.tool.profile.delay_seconds > 0
        self._step = step_for(engine, offer, own, staged=may_wait)
        self._step.key = shared.get("idempotency_key")
        self._step.depends_on = shared.get("depends_on", ())
        self._identity = CallIdentity(engine, offer.tool.name, own, self._step.key)
        self._run: str | None = shared.get("run")

    async def perform(self, attachments: PayloadWriter) -> WriteAnswer:
        try:
            return await self._make(attachments)
        except Held as held:
            return await held_calls.hold(self._engine, self._identity, self._shared, held.need)

    async def _make(self, attachments: PayloadWriter) -> WriteAnswer:
        step = self._step
        look_first = step.key is not None
        while True:
            try:
                await self._save_attachments(attachments)
                if look_first and (answer := await self._answer_from_earlier()):
                    return answer
                await self._screen()
                await Execution(
                    self._engine, self._review, self._admit, narrow=self._admit_queries
                ).run([step])
                break
            except _Repeat:
                look_first = True
            except Failure:
                # The call may have failed because it repeats one that worked: an edit then no
                # longer finds its text. A later pause or rule does not refuse a repeat either.
                failed_early = isinstance(step.prepared, Failure)
                if failed_early and (answer := await self._answer_from_earlier()):
                    return answer
                raise
        assert step.effect is not None
        if step.effect.state is State.UNKNOWN:
            effect = await idempotency.reconciled_effect(self._engine, step.effect)
            return await write_result.of_recorded_effect(self._engine, effect)
        if step.needs_login:
            raise write_result.failure_of(step.effect, needs_login=True)
        return write_result.of_new_effect(step.effect, step.result, step.change.residue)

    async def _save_attachments(self, to: PayloadWriter) -> None:
        call = self._step.request
        assert isinstance(call, Call)
        if not call.files and (paths := attachments.attached_paths(self._tool, call.arguments)):
            try:
                files = await attachments.save_attached_files(self._engine, self._tool, paths, to)
            except Failure as failure:
                self._step.prepared = failure
                raise
            self._step.request, self._identity.files = replace(call, files=files), files

    async def _screen(self) -> None:
        identity = self._identity

        def screen(tx: LedgerTransaction) -> None:
            self._run = runs.run_to_join(self._engine, tx, self._shared.get("run"))
            case = PolicyCase(identity.tool, identity.arguments, f"this call of {identity.tool}")
            admission.screen(self._engine, tx, Work(WorkKind.WRITE, self._run, [case]))

        try:
            await self._engine.ledger.read(
                screen, brief=self._step.is_local_call, expecting=self._screen_queries
            )
        except Failure as failure:
            if failure.code in ("paused", "denied") and not identity.sends_what_is_new:
                self._step.prepared = failure
            raise

    def _screen_queries(self, tx: LedgerTransaction) -> None:
        admission.rehearse(self._engine, tx, self._run)
        runs.run_to_join(self._engine, tx, self._shared.get("run"))

    def _admit_queries(self, tx: LedgerTransaction) -> None:
        """Rehearse `_admit`, for the run that `_screen` found."""
        if self._run:
            tx.entries.head(self._run)
        else:
            tx.runs.claim_next_of(self._engine.caller.name)
        self._identity.earlier(tx, self._run)
        self._identity.held_as(tx)
        self._screen_queries(tx)

    def _review(self, steps: Sequence[Step]) -> None:
        if isinstance(self._step.prepared, Failure):
            raise self._step.prepared

    def _admit(self, tx: LedgerTransaction, steps: Sequence[Step]) -> str:
        """Admit the call in its intent's transaction, so that two processes cannot both make it."""
        step, identity = self._step, self._identity
        run = runs.join(self._engine, tx, self._shared.get("run"))
        self._run = run
        if identity.earlier(tx, run):
            raise _Repeat
        waiting = ApprovalNeed()
        if identity.held_as(tx):
            if held_calls.decided(tx, identity, run, anew=identity.sends_what_is_new):
                raise _Repeat
            waiting = waiting.plus(filter(None, [identity.waiting_request(tx, run)]))
        case = PolicyCase.of(
            identity.tool, identity.arguments, f"this call ({step.change.summary})", step.change
        )
        work = Work(WorkKind.WRITE, run, [case], earlier=waiting)
        try:
            (step.ruling,) = admission.admit(self._engine, tx, work).rulings
        except Held:
            # Nobody should be asked about a call that cannot work.
            (ruling,) = admission.evaluate_policy(self._engine, tx, work).rulings
            self._refuse_if_out_of_turn(tx, delayed=ruling.delay_seconds > 0)
            raise
        self._refuse_if_out_of_turn(tx, delayed=step.ruling.delay_seconds > 0)
        if not step.is_harmless_to_repeat:
            step.repeats = identity.repeated(tx, run)
        return run

    def _refuse_if_out_of_turn(self, tx: LedgerTransaction, *, delayed: bool) -> None:
        idempotency.check_causes(tx, self._step.depends_on, waiting=delayed)
        if delayed and self._step.change.effect_class is EffectClass.REVERSIBLE:
            scheduled_effects.refuse_if_scheduled_there(tx, self._step.change.resources)

    async def _answer_from_earlier(self) -> WriteAnswer | None:
        if earlier := await self._identity.earlier_after_reconcile(self._run):
            if earlier.id == self._identity.resent:
                return await write_result.of_recorded_effect(self._engine, earlier)
            return await write_result.of_duplicate(
                self._engine, earlier, keyed=self._step.key is not None
            )
        return await held_calls.answer_if_decided(self._engine, self._identity, self._run)
