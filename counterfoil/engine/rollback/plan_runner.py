"""Carrying out a rollback plan: claim it, check it again, run its undos, record the outcome."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import anyio

from counterfoil.engine.core import alerts, runs
from counterfoil.engine.core.engine import Engine, Job
from counterfoil.engine.core.results import Progress
from counterfoil.engine.effects import receipts
from counterfoil.engine.effects.execution import RETRY_SECONDS, Execution
from counterfoil.engine.effects.step import Step
from counterfoil.engine.effects.undo_chain import lineage
from counterfoil.engine.effects.undo_order import BlockedUndos
from counterfoil.engine.policy import admission, approval_requests, invariants
from counterfoil.engine.policy.cases import PolicyCase
from counterfoil.engine.rollback import fence, plan_policy, prepared_plans, reappeared_effects
from counterfoil.engine.rollback import plan as plans
from counterfoil.engine.rollback.later_effects import LaterEffects
from counterfoil.engine.rollback.plan import Plan
from counterfoil.engine.rollback.plan_report import RollbackResult, report
from counterfoil.engine.rollback.planner import settled_selection
from counterfoil.engine.rollback.selection import Request
from counterfoil.engine.rollback.undo_steps import (
    choose_parts,
    expiry_failure,
    mark_forced,
    undo_steps,
)
from counterfoil.ledger.effect_records import Effect, Receipt
from counterfoil.ledger.states import REVERSED, Event, ProposalStatus, RunStatus, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import Undo, Verdict
from counterfoil.support.errors import Failure
from counterfoil.support.values import counted

_REPLAN = "Make a new plan."
_LEFT = ("keep", "uncertain")


async def rollback(
    engine: Engine,
    plan: str,
    progress: Progress | None = None,
    *,
    authorised: bool = False,
) -> RollbackResult:
    """Carry out a plan, and report where the rollback stands.

    It is safe to repeat: a finished plan returns its report, and an interrupted one continues. An
    `authorised` plan skips policy, approval and pauses, as the rollback of a failed commit does.
    """
    proposal = await engine.ledger.read(lambda tx: tx.proposals[tx.complete(plan, "plan")])
    content = await anyio.to_thread.run_sync(plans.load, engine.ledger.payloads(), proposal)
    _refuse_if_stopped(content)
    if not engine.caller.may_act_for(proposal.caller):
        # Whether the plan undoes another caller's work was judged for its requester.
        raise Failure("denied", f"{proposal.id} was made by another caller.", hint=_REPLAN)
    if (job := Job("carry_out_proposal", proposal.id)) not in engine.working:
        engine.working.add(job)
        try:
            attempt = _Attempt(engine.pinned(), proposal.id, content)
            await attempt.run(progress, is_gated=not authorised)
        finally:
            engine.working.discard(job)
    result = await report(engine, proposal.id)
    if engine.caller.is_person and result.status != RunStatus.RECOVERED:
        # There may be no server running to send the alerts. Those that fail here stay queued.
        with suppress(Failure):
            await alerts.deliver(await engine.acting_in(content.run))
    return result


def _refuse_if_stopped(plan: Plan) -> None:
    if plan.is_stopped:
        reasons = [
            f"{conflict['effect']}: {conflict['reason']}" for conflict in plan.conflicts[:10]
        ]
        choices = "`keep`" if plan.request["partial"] else "`keep` or `partial`"
        raise Failure(
            "conflict",
            "\n".join((f"The plan has {counted(len(plan.conflicts), 'conflict')}.", *reasons)),
            state="Nothing was undone.",
            hint=f"Compare the versions with show. Then plan again with {choices}, or ask the "
            "person to force it.",
        )


def _refuse_new_protected_changes(tx: LedgerTransaction, plan: Plan) -> None:
    """Refuse an `authorised` undo that changes a protected path, unless its effect did so too.

    A commit authorises undoing its own steps, but not a protected change that nobody approved.
    """
    for effect in plan.protected:
        if not tx.effects[effect].intent.measures.get("protected"):
            message = f"Undoing {effect} changes a protected path, which needs a person's approval."
            raise Failure("denied", message)


class _Attempt:
    """One attempt to carry out a plan."""

    def __init__(self, engine: Engine, identifier: str, plan: Plan) -> None:
        self._engine = engine
        self._id = identifier
        self._plan = plan
        self._planned = set(plan.to_undo)
        self._joined = set(plan.joined)
        self._steps: list[Step] = []
        self._from_planning: list[Step] | None = None
        self._scheduled: list[Effect] = []
        self._obstacles: dict[str, Failure] = {}
        self._work: admission.Work
        self._is_persons_own = False
        self._hidden_residue: dict[str, list[str]] = {}
        """By effect, the residue about hidden work, which the backend cannot know of."""
        self._redone: dict[str, PolicyCase] = {}

    async def run(self, progress: Progress | None, *, is_gated: bool) -> None:
        if not await self._engine.ledger.write(lambda tx: self._claim(tx, is_gated), durable=False):
            return
        finished, interruption = False, None
        try:
            await self._carry_out(progress)
            finished = True
        except Failure as failure:
            if not self._has_begun:
                raise
            interruption = failure
        finally:
            with anyio.CancelScope(shield=True):
                await self._conclude(finished, interruption)
        await invariants.check(self._engine, self._plan.run)

    async def _carry_out(self, progress: Progress | None) -> None:
        """Run the undos, and retry those that were not sent, were rate limited or are unknown.

        The check before a retry reconciles an unknown undo, which is sent again only if it proves
        absent.
        """
        pauses, steps_left = iter(RETRY_SECONDS), None
        if self._from_planning is None:
            steps, held = await self._recheck()
        else:
            steps, held = list(map(self._as_planned, self._from_planning)), BlockedUndos()
        while steps:
            self._steps += steps
            await Execution(self._engine, self._review, self._admit, progress, held=held).run(steps)
            verdicts = {step.outcome.verdict for step in steps if step.outcome}
            was_rate_limited = any(step.was_rate_limited for step in steps)
            if not (was_rate_limited or verdicts & {Verdict.NOT_SENT, Verdict.UNKNOWN}):
                return
            if steps_left is not None and len(steps) < steps_left:
                pauses = iter(RETRY_SECONDS)
            steps_left, pause_seconds = len(steps), next(pauses, None)
            await anyio.sleep(pause_seconds or 0)
            steps, held = await self._recheck()
            if pause_seconds is None and len(steps) == steps_left:
                return

    @property
    def _has_begun(self) -> bool:
        return any(step.effect is not None for step in self._steps)

    def _claim(self, tx: LedgerTransaction, is_gated: bool) -> bool:
        """Admit the plan and fence its runs. Returns false if it is done, running or held."""
        proposal = tx.proposals[self._id]
        if proposal.status in (ProposalStatus.DONE, ProposalStatus.RUNNING):
            return False
        if proposal.status is not ProposalStatus.FAILED:
            approval_requests.refuse_unless_pending(tx, proposal)
        self._from_planning = prepared_plans.take(self._engine, tx, self._id)
        work = plan_policy.work_of(self._engine, tx, self._plan, proposal)
        self._is_persons_own = (
            is_gated
            and self._engine.caller.is_person
            and proposal.caller == self._engine.caller.name
        )
        if not is_gated:
            _refuse_new_protected_changes(tx, self._plan)
            work = replace(work, heeds_policy=False, heeds_pauses=False)
        elif self._engine.caller.is_person:
            work = plan_policy.for_a_person(self._engine, tx, work)
        try:
            need = admission.admit(self._engine, tx, work).need
        except admission.Held as held:
            approval_requests.ask(tx, proposal, held.need)
            return False
        self._work = replace(work, earlier=need)
        self._redone = dict(zip(self._plan.redone, work.calls, strict=True))
        fence.put_up(self._engine, tx, proposal, self._plan)
        return True

    async def _recheck(self) -> tuple[list[Step], BlockedUndos]:
        """Check that the plan still covers the same effects, and build the steps that remain.

        Also returns the effects that cannot be undone, which block what they were built on.
        """
        request = Request(**self._plan.request)
        effects = await self._remaining_effects(request)
        steps, obstacles = await undo_steps(self._engine, effects, request)
        if obstacles and not self._has_begun:
            raise next(iter(obstacles.values()))
        self._obstacles = obstacles
        # An undo that was rejected or mismatched is not retried, unless it met a rate limit.
        stuck = obstacles.keys() | {
            step.original.id
            for step in self._steps
            if step.original
            and step.outcome
            and step.outcome.verdict in (Verdict.REJECTED, Verdict.MISMATCHED)
            and not step.was_rate_limited
        }
        held = BlockedUndos()
        for effect in effects:
            if effect.id in stuck:
                held.add(effect)
        steps = [step for step in steps if step.original and step.original.id not in stuck]
        return list(map(self._as_planned, steps)), held

    def _as_planned(self, step: Step) -> Step:
        """Give a step the choices that the plan made for it."""
        step.mark_admitted()
        assert step.original is not None and isinstance(step.request, Undo)
        if step.request.chained and step.original.id not in self._joined:
            step.request = replace(step.request, chained=False)
        if chosen := self._plan.parts.get(step.original.id):
            keys = {"kept": set(chosen["kept"]), "forced": set(chosen["forced"])}
            keys["named"] = set(chosen["named"])
            choose_parts(step, **keys, skips_conflicts=chosen["skips_conflicts"])
        if step.original.id in self._plan.forced and not step.is_forced:
            mark_forced(step)
        return step

    async def _remaining_effects(self, request: Request) -> list[Effect]:
        """Select again, and return the effects still to undo. Raises if the plan is stale."""
        engine, plan = self._engine, self._plan
        is_first = await engine.ledger.read(lambda tx: tx.proposals[self._id].own_run is None)
        selection = await settled_selection(engine, request, plan.returned if is_first else ())
        planned = {step["effect"] for step in plan.steps if step["action"] not in _LEFT}
        found = {effect.id for effect in selection.effects}.difference(plan.left_out)

        def unexplained(tx: LedgerTransaction) -> set[str]:
            """Return the effects whose change of state no earlier attempt accounts for."""
            proposal = tx.proposals[self._id]
            is_retry = proposal.own_run is not None
            states = tx.effects.states(list(planned - found))
            # On a retry, an earlier attempt or a person's `resolve` may have undone an effect.
            gone = {
                effect for effect, state in states.items() if not (is_retry and state in REVERSED)
            }
            # If someone has redone an effect that this plan undid, the plan must not undo it again.
            return gone | {
                str(undo.intent.undoes)
                for undo in (tx.effects.of_run(proposal.own_run) if proposal.own_run else ())
                if undo.state is State.UNDONE and undo.at >= proposal.created_at
            }

        if changed := (found - planned) or await engine.ledger.read(unexplained):
            raise Failure(
                "stale",
                f"The effects have changed since {self._id} was made, {min(changed)} among them.",
                hint=_REPLAN,
            )
        to_undo = self._planned - await engine.ledger.read(
            lambda tx: plans.undone_in_part(tx, tx.proposals[self._id], plan)
        )
        effects = [effect for effect in selection.effects if effect.id in to_undo]
        self._scheduled = [effect for effect in effects if effect.state is State.SCHEDULED]
        cancels = {step["effect"] for step in plan.steps if step["action"] == "cancel"}
        if sent := (cancels & found) - {effect.id for effect in self._scheduled}:
            raise Failure("stale", f"{min(sent)} has been sent since the plan.", hint=_REPLAN)
        if pruned := next((effect for effect in effects if effect.expired), None):
            raise expiry_failure(pruned)
        return effects

    def _review(self, steps: Sequence[Step]) -> None:
        """Refuse prepared undos that fail, or that would do more than the plan showed."""
        for step in steps:
            assert step.original is not None
            effect = step.original.id
            if isinstance(step.prepared, Failure):
                if self._has_begun:
                    # It is too late to refuse the whole plan. This step blocks the effects that it
                    # was built on, and the other steps go on.
                    continue
                if step.prepared.code == "rate_limited":
                    raise step.prepared
                message = f"{effect} can no longer be undone as planned: {step.prepared.message}"
                raise Failure(step.prepared.code, message, hint=_REPLAN)
            if self._plan.forced.get(effect, step.change.basis) != step.change.basis:
                message = f"What forcing {effect} would overwrite has changed since the plan."
                raise Failure("stale", message, hint=_REPLAN)
            chosen = self._plan.parts.get(effect)
            if (chosen and chosen["left"]) != plans.digest_of_left(step.change):
                message = f"The parts of {effect} that would stay have changed since the plan."
                raise Failure("stale", message, hint=_REPLAN)
            needs_approval = step.change.policy.protected and not self._is_persons_own
            if needs_approval and self._plan.protected.get(effect) != step.change.basis:
                message = f"Undoing {effect} would change a protected path in an unplanned way."
                raise Failure("stale", message, hint=_REPLAN)

    def _admit(self, tx: LedgerTransaction, steps: Sequence[Step]) -> str:
        """Admit a batch of undos in the transaction of their intents, and return their run's id.

        The first batch also cancels the plan's scheduled effects.
        """
        proposal = tx.proposals[self._id]
        undone = [step.original for step in steps if step.original] if self._redone else []
        calls = [
            case for effect in undone if (case := self._redone.get(lineage(tx, effect)[-1].id))
        ]
        try:
            admission.admit(self._engine, tx, replace(self._work, calls=calls, proposal=proposal))
        except admission.Held:
            message = f"The approval of {self._id} is no longer valid."
            raise Failure(
                "expired", message, hint="Call rollback again to ask for another."
            ) from None
        # Recorded with the first intents, so that a refused plan changes no effect's state.
        if self._plan.returned and proposal.own_run is None:
            reappeared_effects.mark_applied_again(tx, self._plan.returned, self._id)
        if self._scheduled and not self._has_begun:
            receipt = Receipt(f"Cancelled by {self._id} before it was due.")
            receipts.record(tx, [(effect, Event.CANCELLED, receipt) for effect in self._scheduled])
            for run in {effect.run for effect in self._scheduled}:
                runs.change(tx, tx.runs[run], rolled_back=True)
        later = LaterEffects(tx, self._planned - self._plan.in_part, self._plan.bystanders)
        for step in steps:
            assert step.original is not None
            if hiding := later.hiding(step.original, step.change):
                step.depends_on = [hider.id for hider in hiding]
                self._hidden_residue[step.original.id] = later.residue(step.change, hiding)
        return fence.own_run(self._engine, tx, self._id, self._plan)

    async def _conclude(self, finished: bool, interruption: Failure | None) -> None:
        """Save what went wrong and what stays behind, and lift the fence."""
        problems: dict[str, str] = {}
        residue: dict[str, list[str]] = {}
        for step in self._steps:
            assert step.original is not None
            if step.succeeded and step.outcome:
                # The plan's predicted residue is replaced only if the undo reports some.
                hidden = self._hidden_residue.get(step.original.id, ())
                if details := [*step.change.residue, *step.outcome.residue, *hidden]:
                    residue[step.original.id] = details
            elif step.outcome is not None:
                problems[step.original.id] = step.outcome.evidence
                residue[step.original.id] = list(step.change.residue)
            elif interruption and (step.effect or not problems):
                problems[step.original.id] = interruption.message
            elif isinstance(step.prepared, Failure):
                problems[step.original.id] = step.prepared.message
        problems.update((effect, obstacle.message) for effect, obstacle in self._obstacles.items())

        def conclude(tx: LedgerTransaction) -> None:
            tx.save(payloads, {self._id: [notes]})
            if finished and not self._steps and self._scheduled:
                self._admit(tx, ())
            fence.lift(tx, self._id, self._plan, notes, ran=finished or self._has_begun)

        try:
            async with self._engine.ledger.saving() as payloads:
                found = {"problems": problems, "residue": residue}
                notes = await self._engine.ledger.with_payloads(lambda: payloads.put_json(found))
                await self._engine.ledger.write(conclude)
        except Failure as failure:
            if not self._has_begun:
                raise
            raise Failure(
                failure.code,
                failure.message,
                state="Part of the rollback may have been carried out.",
                hint="Once the ledger can be written, run the rollback again to finish it.",
            ) from failure
