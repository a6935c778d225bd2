"""Committing a draft: claim it, check all its steps again, and then run each step once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile

import anyio

from counterfoil.engine.core import alerts, runs
from counterfoil.engine.core.engine import Engine, Job
from counterfoil.engine.core.results import WHOLE, Progress, Span
from counterfoil.engine.drafts import (
    commit_outcome,
    commit_report,
    references,
    stored_steps,
    unchecked_steps,
)
from counterfoil.engine.drafts.commit_report import CommitReport
from counterfoil.engine.drafts.step_order import next_group, refuse_building_on_delays, run_order
from counterfoil.engine.drafts.stored_steps import case_of
from counterfoil.engine.effects import draft_status, idempotency, reconcile, write_result
from counterfoil.engine.effects.draft_status import has_begun, latest_effects
from counterfoil.engine.effects.execution import RETRY_SECONDS, Execution, check
from counterfoil.engine.effects.idempotency import CallIdentity
from counterfoil.engine.effects.step import Step
from counterfoil.engine.policy import admission, approval_requests, invariants
from counterfoil.engine.policy.admission import Held, Work, WorkKind
from counterfoil.engine.policy.evaluation import ApprovalNeed, Ruling
from counterfoil.engine.policy.spending import remembering_denials
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import (
    ACCEPTED,
    NEVER_HAPPENED,
    UNSETTLED,
    Move,
    ProposalStatus,
    State,
)
from counterfoil.ledger.steps import DraftStep
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json


async def commit(
    engine: Engine,
    draft: str,
    on_failure: str | None = None,
    span: Span = WHOLE,
    progress: Progress | None = None,
) -> CommitReport:
    """Commit a draft, and report where the commit stands, with the steps in `span`.

    It is safe to repeat: a finished commit returns its outcome, and an interrupted one continues.
    `on_failure` is `rollback` or `keep`.
    """
    found = await engine.ledger.read(lambda tx: stored_steps.own_draft(engine, tx, draft))
    acting = await engine.acting_for(found.source, found.caller)
    if (job := Job("carry_out_proposal", found.id)) not in engine.working:
        engine.working.add(job)
        try:
            await _Commit(acting.pinned(), found, progress).run(on_failure)
        finally:
            engine.working.discard(job)
    if await engine.ledger.read(lambda tx: tx.proposals[found.id].status is ProposalStatus.DONE):
        await invariants.check(acting, found.run)
    if engine.caller.is_person:
        # There may be no server running to send the alerts.
        await alerts.deliver(acting)
    return await commit_report.report(engine, found.id, span)


class _Commit:
    """One attempt to commit a draft."""

    def __init__(self, engine: Engine, draft: Proposal, progress: Progress | None) -> None:
        self._engine = engine
        self._draft = draft
        self._progress = progress
        self._order: list[DraftStep] = []
        self._arguments: dict[int, dict[str, Json]] = {}
        self._effects: dict[int, Effect] = {}
        """By position, the effects of the steps that are done."""
        self._under_way: dict[Step, DraftStep] = {}

    async def run(self, on_failure: str | None) -> None:
        ledger, identifier = self._engine.ledger, self._draft.id
        if not await ledger.write(lambda tx: self._claim(tx, on_failure), durable=False):
            return
        try:
            await self._attempt()
        except Failure as failure:
            if failure.code != "ledger_unavailable" or not self._may_have_changed:
                raise
            raise Failure(
                "commit_failed",
                f"The commit of {identifier} was cut short. {failure.message}",
                state="Some of its steps may have been made.",
                hint="Once the ledger can be written, commit_draft goes on from here.",
            ) from failure

    @property
    def _may_have_changed(self) -> bool:
        return bool(self._effects or self._under_way) or self._draft.decision == "rollback"

    async def _attempt(self) -> None:
        ledger, identifier = self._engine.ledger, self._draft.id
        try:
            if self._draft.decision == "rollback":
                await commit_outcome.roll_back(self._engine, identifier)
            else:
                await self._go_forward()
        finally:
            with anyio.CancelScope(shield=True):
                await ledger.write(lambda tx: draft_status.release(tx, identifier))

    def _claim(self, tx: LedgerTransaction, on_failure: str | None) -> bool:
        """Mark the draft as running. Returns false if this attempt has nothing to do."""
        draft = tx.proposals[self._draft.id]
        if draft.status in (ProposalStatus.DONE, ProposalStatus.RUNNING):
            return False
        if draft.status is not ProposalStatus.FAILED:
            approval_requests.refuse_unless_pending(tx, draft)
        elif not draft_status.can_go_on(tx, draft):
            return False
        stored_steps.refuse_if_elsewhere(self._engine, draft)
        begun = has_begun(tx, draft.id)
        self._draft = tx.proposals.move(
            draft,
            Move.START,
            process=self._engine.ledger.process,
            # Once steps are made, changing this would let an agent compensate them unapproved.
            on_failure=draft.on_failure if begun else on_failure or draft.on_failure,
        )
        self._order = run_order(tx.steps.of(draft.id))
        return True

    async def _go_forward(self) -> None:
        """Check and run the remaining steps, and record that the commit is done, held or failed."""
        engine, identifier = self._engine, self._draft.id
        await engine.catalogue.discover(stored.tool for stored in self._order)
        checked = False
        try:
            async with remembering_denials(engine):
                await self._find_what_is_done()
                await self._recheck()
                checked = True
                await self._carry_out()
        except Held as held:
            await engine.ledger.write(partial(self._hold_for_approval, held=held))
            return
        except Failure as failure:
            begun = await engine.ledger.read(lambda tx: has_begun(tx, identifier))
            attempted = checked and any(step.effect for step in self._under_way)
            # If the service could not be reached, the draft keeps its approval.
            unreached = failure.code == "not_sent" and bool(self._draft.approvals)
            if not begun and (unreached or not attempted or failure.code == "missing_secret"):
                if failure.code == "stale" or self._draft.approvals:
                    note = partial(
                        draft_status.note_obstacle, identifier=identifier, failure=failure
                    )
                    await engine.ledger.write(note)
                raise
            await commit_outcome.fail(engine, identifier, failure)
            return
        effects = {position: effect.id for position, effect in self._effects.items()}
        await engine.ledger.write(lambda tx: draft_status.succeed(tx, identifier, effects))

    def _hold_for_approval(self, tx: LedgerTransaction, held: Held) -> None:
        if isinstance(held, unchecked_steps.HeldForNewReason):
            held.record(tx, self._draft.id)
        draft_status.wait_for_approval(tx, self._draft.id, held.need)

    def _identity(self, stored: DraftStep) -> CallIdentity:
        """Describe a step so that an earlier call that did the same can be found."""

        def preceding() -> Iterator[DraftStep]:
            earlier = takewhile(lambda other: other is not stored, self._order)
            return (other for other in earlier if other.position not in self._effects)

        call = (self._engine, stored.tool, self._arguments[stored.position], stored.key)
        return CallIdentity(*call, self._draft.id, files=stored.files, preceding=preceding)

    @property
    def _remaining(self) -> list[DraftStep]:
        return [stored for stored in self._order if stored.position not in self._effects]

    async def _find_what_is_done(self) -> None:
        """Find the steps that an earlier attempt has made, or that repeat an earlier call."""
        engine, draft = self._engine, self._draft
        await reconcile.settle(engine, lambda effect: effect.run == draft.run)
        restarted = await commit_outcome.undo_half_made_steps(engine, draft.id)
        latest = await engine.ledger.read(lambda tx: latest_effects(tx, draft.id))
        for position, effect in latest.items():
            if effect.state is State.UNKNOWN:
                effect = await idempotency.resend_if_safe(engine, effect, draft.id)
            if effect.state not in NEVER_HAPPENED and effect.id not in restarted:
                self._accept(position, effect)
        self._arguments = await stored_steps.arguments_of(engine, self._remaining)
        await self._reuse_earlier_effects(
            [stored for stored in self._remaining if not stored.unchecked]
        )

    async def _reuse_earlier_effects(self, steps: list[DraftStep]) -> None:
        """Mark as done each step that repeats an earlier call, using that call's effect.

        This goes in order, because finding one repeat can make the next step a repeat too.
        """
        run = self._draft.run

        def first_repeat(tx: LedgerTransaction) -> DraftStep | None:
            return next((step for step in unvisited if self._identity(step).earlier(tx, run)), None)

        unvisited = iter(steps)
        while stored := await self._engine.ledger.read(first_repeat):
            if earlier := await self._identity(stored).earlier_after_reconcile(run):
                self._accept(stored.position, earlier)

    def _accept(self, position: int, effect: Effect) -> None:
        if effect.state not in ACCEPTED:
            raise write_result.failure_of(effect)
        self._effects[position] = effect

    def _to_step(self, stored: DraftStep) -> Step:
        step = stored_steps.to_step(self._engine, stored, self._arguments[stored.position])
        step.draft, step.position = self._draft.id, stored.position
        stored_steps.attach_draft_history(self._engine, step, self._draft.id)
        return step

    async def _recheck(self) -> None:
        """Check every step against today's state and today's policy, before any is carried out."""
        remaining = self._remaining
        keys = Counter((stored.tool, stored.key) for stored in self._order if stored.key)
        if shared := next((key for (_, key), uses in keys.items() if uses > 1), None):
            message = f"Several steps have the key '{shared}'."
            raise Failure("key_reused", message, hint="Stage it again, with a key for each step.")
        cases = [case_of(stored, self._arguments[stored.position], None) for stored in remaining]
        work = Work(WorkKind.COMMIT, self._draft.run, cases, proposal=self._draft)
        await self._engine.ledger.read(lambda tx: admission.screen(self._engine, tx, work))
        steps = {
            stored.position: self._to_step(stored) for stored in remaining if not stored.unchecked
        }
        await check(self._engine, list(steps.values()))
        for stored in remaining:
            if not stored.unchecked:
                stored_steps.refuse_if_stale(stored, steps[stored.position])

        def judge(tx: LedgerTransaction) -> None:
            pairs = [(stored, steps.get(stored.position)) for stored in remaining]
            rulings = self._admit_steps(tx, pairs)
            refuse_building_on_delays(remaining, rulings)
            for stored, ruling in zip(remaining, rulings, strict=True):
                stored.delay_seconds = ruling.delay_seconds

        await self._engine.ledger.write(judge, durable=False)

    def _admit_steps(
        self, tx: LedgerTransaction, pairs: Sequence[tuple[DraftStep, Step | None]]
    ) -> Sequence[Ruling]:
        """Admit steps, and return a ruling for each. Raises `Held` or a `Failure`."""
        draft = self._draft
        runs.join(self._engine, tx, draft.run, ended_too=True)
        cases = [
            case_of(stored, self._arguments[stored.position], step.change if step else None)
            for stored, step in pairs
        ]
        waiting = (self._identity(stored).waiting_request(tx, draft.run) for stored, _ in pairs)
        earlier = ApprovalNeed().plus(filter(None, waiting))
        work = Work(WorkKind.COMMIT, draft.run, cases, proposal=draft, earlier=earlier)
        unchecked_steps.hold_for_new_reasons(self._engine, tx, work, pairs)
        rulings = admission.admit(self._engine, tx, work).rulings
        for (stored, _), ruling in zip(pairs, rulings, strict=True):
            idempotency.check_causes(tx, stored.depends_on, waiting=ruling.delay_seconds > 0)
        return rulings

    async def _carry_out(self) -> None:
        """Run the remaining steps group by group, retrying the failures that are safe to retry."""
        pauses = iter(RETRY_SECONDS)
        while remaining := self._remaining:
            if remaining[0].unchecked:
                await self._fill_references(remaining[0])
                if remaining[0].position in self._effects:
                    continue
            failed = await self._run_group(next_group(remaining))
            if not failed:
                continue
            # Only a request that surely never arrived, or met a rate limit, can be sent again.
            rate_limited = {
                step.request.effect for step in self._under_way if step.was_rate_limited
            }
            can_retry = all(
                (effect.state in (State.NOT_SENT, State.ABSENT) or effect.id in rate_limited)
                and self._engine.catalogue.find(effect.intent.tool).tool.profile.resends
                for effect in failed
            )
            if not can_retry or (pause := next(pauses, None)) is None:
                worst = max(failed, key=lambda effect: effect.state in UNSETTLED)
                needs_login = any(step.needs_login for step in self._under_way)
                raise write_result.failure_of(worst, needs_login=needs_login)
            await commit_outcome.note_retry(
                self._engine, self._draft.id, write_result.failure_of(failed[0])
            )
            await anyio.sleep(pause)

    async def _fill_references(self, stored: DraftStep) -> None:
        """Fill in an unchecked step's arguments from the results of the steps before it."""
        positions = {step.name: step.position for step in self._order}

        def result_of(name: str) -> Json:
            return write_result.tool_result(self._engine, self._effects[positions[name]])

        given = self._arguments[stored.position]
        filled = await self._engine.ledger.with_payloads(lambda: references.fill(given, result_of))
        checker = self._engine.catalogue.find(stored.tool).checker
        self._arguments[stored.position] = checker.check(filled)
        await self._reuse_earlier_effects([stored])

    async def _run_group(self, group: list[DraftStep]) -> list[Effect]:
        """Run steps until one fails. Returns the effects of the steps that failed."""
        self._under_way = {self._to_step(stored): stored for stored in group}
        ids = {position: effect.id for position, effect in self._effects.items()}
        ids.update(
            (stored.position, step.request.effect) for step, stored in self._under_way.items()
        )
        for step, stored in self._under_way.items():
            step.depends_on = [*stored.depends_on, *(ids[position] for position in stored.after)]
        before, total = len(self._effects), len(self._order)

        def progress(done: int, _: int) -> None:
            if self._progress:
                self._progress(before + done, total)

        execution = Execution(self._engine, self._review, self._admit, progress, halt=True)
        await execution.run(list(self._under_way))
        failed = []
        for step, stored in self._under_way.items():
            if (effect := step.effect) and effect.state is State.UNKNOWN:
                effect = await idempotency.reconciled_effect(self._engine, effect)
            if effect and effect.state in ACCEPTED:
                self._effects[stored.position] = effect
            elif effect:
                failed.append(effect)
        return failed

    def _review(self, steps: Sequence[Step]) -> None:
        for step in steps:
            stored_steps.refuse_if_stale(self._under_way[step], step)

    def _admit(self, tx: LedgerTransaction, steps: Sequence[Step]) -> str:
        """Admit a batch of steps in the transaction of their intents, and return their run's id."""
        pairs = [(self._under_way[step], step) for step in steps]
        for stored, _ in pairs:
            if duplicate := self._identity(stored).earlier(tx, self._draft.run):
                raise Failure("busy", f"Step '{stored.name}' has just been made as {duplicate.id}.")
        for step, ruling in zip(steps, self._admit_steps(tx, pairs), strict=True):
            step.ruling = ruling
            step.repeats = self._identity(self._under_way[step]).repeated(tx, self._draft.run)
        return self._draft.run
