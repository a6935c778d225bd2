"""What waits, and what for. The Inbox, `status` and `show` all display these answers."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Literal, NamedTuple

from counterfoil.engine.core import runs
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import Result
from counterfoil.engine.effects import schedule
from counterfoil.engine.effects.draft_status import can_go_on, latest_effects
from counterfoil.engine.policy import admission, approval_requests
from counterfoil.engine.rollback import plan as plans
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.pauses import Pause
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.runs import Run
from counterfoil.ledger.states import (
    ACCEPTED,
    LIVE,
    REVERSED,
    ProposalStatus,
    RunKind,
    RunStatus,
    State,
)
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip, counted, utc_time

Group = Literal["approval", "unknown", "unfinished", "attention", "scheduled"]
Awaited = Literal["approval", "outcome", "resume", "start", "dismissal", "repair", "server", "time"]

_STUCK = "A rollback did not finish. Roll back again, or resolve what you have undone by hand."
_MAX_REASONS = 5


class Wait(Result):
    """What a draft, a plan, an effect or a run is waiting for."""

    id: str
    awaited: Awaited
    reason: str
    """Whole sentences. They hold no time, so that each front end can format times its own way."""
    due_at: datetime | None = None
    """For a scheduled effect: when it is due."""
    lapses_at: datetime | None = None
    """For partly approved work: when the first of its approvals expires."""
    steps_made: int | None = None
    """For an unfinished draft, as is `steps_left`."""
    steps_left: int | None = None

    @property
    def needs_a_person(self) -> bool:
        return self.awaited != "time"


class Waiting(NamedTuple):
    """A wait, with the run that it belongs to and the heading under which it is listed."""

    run: str
    group: Group
    wait: Wait


def everything(engine: Engine, tx: LedgerTransaction) -> list[Waiting]:
    """List all that waits, in every project. A cause is listed once, under what to act on."""
    asked = tx.proposals.newest_first([ProposalStatus.AWAITING_APPROVAL, ProposalStatus.APPROVED])
    proposals = {
        proposal.id: proposal for proposal in (*asked, *tx.proposals.approved_but_not_done())
    }
    troubled = list(tx.runs.newest_first([RunStatus.NEEDS_ATTENTION]))
    flagged = (name for run in troubled for name in run.troubles if kind_of(name) == "draft")
    proposals.update((name, tx.proposals[name]) for name in flagged)
    effects = (*engine.unsettled(tx), *tx.effects.scheduled())
    found = (
        *(_of_proposal(engine, tx, proposal) for proposal in proposals.values()),
        *(_of_effect(engine, tx, effect) for effect in effects),
    )
    by_id = {item.wait.id: item for item in found if item}
    return [*by_id.values(), *filter(None, (_of_run(tx, run, by_id) for run in troubled))]


def of(engine: Engine, tx: LedgerTransaction, identifier: str) -> Wait | None:
    """Say what a draft, a plan or an effect waits for. A draft may give its effect's wait."""
    if kind_of(identifier) == "effect":
        found = _of_effect(engine, tx, tx.effects[identifier])
    else:
        found = _of_proposal(engine, tx, tx.proposals[identifier])
    return found.wait if found else None


def _of_effect(engine: Engine, tx: LedgerTransaction, effect: Effect) -> Waiting | None:
    if engine.is_unsettled(effect):
        reason = "It is not known whether it happened. Until it is, its run takes no more writes."
        return Waiting(effect.run, "unknown", Wait(id=effect.id, awaited="outcome", reason=reason))
    if effect.state is not State.SCHEDULED:
        return None
    run, due_at = tx.runs[effect.run], utc_time(effect.intent.due_at or 0)
    awaited: Awaited
    if schedule.needs_approval(tx, effect):
        awaited, reason = "approval", run.troubles.get(effect.id, "It is long overdue.")
    elif obstacle := _obstacle(engine, tx, run, [effect.intent.tool]):
        awaited, reason = obstacle.awaited, f"It is scheduled, but {obstacle.clause}."
    elif not schedule.has_sender(engine, run):
        awaited = "server"
        reason = (
            "It is scheduled, but no server is running that would send it. Start the agent's "
            "client, or send it yourself."
        )
    else:
        awaited, reason = "time", "It is scheduled, and is sent unless someone stops it."
    wait = Wait(id=effect.id, awaited=awaited, reason=reason, due_at=due_at)
    return Waiting(run.id, "scheduled", wait)


class _Obstacle(NamedTuple):
    awaited: Awaited
    clause: str
    """It completes a sentence after "but"."""


def _obstacle(
    engine: Engine, tx: LedgerTransaction, run: Run, tools: Iterable[str]
) -> _Obstacle | None:
    """Find what keeps a run from calling these tools now, even with approval."""
    if pause := _pause_over(engine, tx, run, ((None, tool) for tool in tools)):
        return _Obstacle("resume", f"a person has paused {pause}, and has to resume first")
    if unknown := next((effect for effect in engine.unsettled(tx) if effect.run == run.id), None):
        return _Obstacle("outcome", f"it has to be known first whether {unknown.id} happened")
    return None


def _pause_over(
    engine: Engine, tx: LedgerTransaction, run: Run, calls: Iterable[tuple[str | None, str]]
) -> Pause | None:
    # A pause extends to the conversation of the run, and not to that of whoever is looking.
    onlooker = replace(engine, caller=replace(engine.caller, conversation=None))
    return admission.pause_covering(onlooker, tx, run, calls)


def _of_proposal(engine: Engine, tx: LedgerTransaction, proposal: Proposal) -> Waiting | None:
    if proposal.status is ProposalStatus.AWAITING_APPROVAL:
        return Waiting(proposal.run, "approval", _for_approval(tx, proposal))
    if kind_of(proposal.id) == "plan":
        if proposal.status is not ProposalStatus.APPROVED:
            return None
        return Waiting(proposal.run, "unfinished", _of_approved_plan(engine, tx, proposal))
    if proposal.status is ProposalStatus.RUNNING:
        return None
    effects = list(latest_effects(tx, proposal.id).values())
    if wait := _of_unfinished_draft(engine, tx, proposal, effects):
        return Waiting(proposal.run, "unfinished", wait)
    return next(filter(None, (_of_effect(engine, tx, effect) for effect in effects)), None)


def _for_approval(tx: LedgerTransaction, proposal: Proposal) -> Wait:
    given = approval_requests.valid_approvals(tx, proposal, proposal.approvers)
    sentences = [f"It waits because {'; '.join(proposal.reasons)}."]
    if proposal.approvers > 1:
        names = f", from {' and '.join(approval['by'] for approval in given)}" if given else ""
        sentences.append(f"It has {len(given)} of {proposal.approvers} approvals{names}.")
    sentences += [f"The approval of {name} has lapsed." for name in proposal.lapsed]
    lapses_at = min((utc_time(approval["expires_at"]) for approval in given), default=None)
    return Wait(id=proposal.id, awaited="approval", reason=" ".join(sentences), lapses_at=lapses_at)


def _of_approved_plan(engine: Engine, tx: LedgerTransaction, plan: Proposal) -> Wait:
    def redone_calls() -> Iterator[tuple[str, str]]:
        # This is a generator, so that the plan is loaded only while something is paused.
        with suppress(Failure):
            for effect in tx.effects.many(plans.load(engine.ledger.payloads(), plan).redone):
                yield effect.run, effect.intent.tool

    if pause := _pause_over(engine, tx, tx.runs[plan.run], redone_calls()):
        reason = f"It is approved, but a person has paused {pause}, and has to resume first."
        return Wait(id=plan.id, awaited="resume", reason=reason)
    return Wait(id=plan.id, awaited="start", reason=_why_not_run(plan))


def _why_not_run(proposal: Proposal) -> str:
    if proposal.problem:
        return f"It is approved, but could not run. {proposal.problem}"
    return "It is approved, and has not run yet."


def _of_unfinished_draft(
    engine: Engine, tx: LedgerTransaction, draft: Proposal, effects: list[Effect]
) -> Wait | None:
    """Say what a draft waits for, if it was approved or begun and still has steps to make."""
    if draft.status in (ProposalStatus.DONE, ProposalStatus.DISCARDED):
        return None
    run = tx.runs[draft.run]
    made = sum(effect.state in ACCEPTED for effect in effects)
    live = sum(effect.state in LIVE for effect in effects)
    left = draft.length - live

    def wait(awaited: Awaited, reason: str) -> Wait:
        return Wait(id=draft.id, awaited=awaited, reason=reason, steps_made=made, steps_left=left)

    is_approved = draft.status is ProposalStatus.APPROVED
    if not (is_approved or (live and draft.id in run.troubles)):
        reason = _why_approved_in_vain(draft, run, effects)
        return wait("dismissal", reason) if reason else None
    if not left and any(map(engine.is_unsettled, effects)):
        return None
    progress = f"Its commit stopped with {made:,} of {counted(draft.length, 'step')} made"
    can_resume = draft.status is ProposalStatus.FAILED and draft.decision != "rollback"
    if not (is_approved or (can_resume and can_go_on(tx, draft))):
        why = draft.problem if draft.status is ProposalStatus.FAILED else f"It is {draft.status}."
        return wait("dismissal", f"{progress}, and cannot go on. {why}")
    if obstacle := _obstacle(engine, tx, run, _tools_of(tx, draft)):
        opening = progress if live else "It is approved"
        return wait(obstacle.awaited, f"{opening}, but {obstacle.clause}.")
    if not live:
        return wait("start", _why_not_run(draft))
    return wait("start", f"{progress}. {draft.problem or ''}".strip())


def _tools_of(tx: LedgerTransaction, draft: Proposal) -> Iterator[str]:
    # This is a generator, so that a long draft's steps are read only while something is paused.
    yield from {step.tool for step in tx.steps.of(draft.id)}


def _why_approved_in_vain(draft: Proposal, run: Run, effects: list[Effect]) -> str | None:
    """Explain why an approved draft will not run. Returns None if that was someone's choice."""
    undone = draft.decision != "rollback" and any(effect.state in REVERSED for effect in effects)
    if not draft.last_approver or draft.status is ProposalStatus.DENIED or run.wound_up or undone:
        return None
    why = "It has expired." if draft.status is ProposalStatus.EXPIRED else draft.problem
    again = "If it is still wanted, ask the agent to make it again."
    sentences = (f"It was approved by {draft.last_approver}, but not carried out.", why, again)
    return " ".join(filter(None, sentences))


def _of_run(tx: LedgerTransaction, run: Run, listed: Collection[str]) -> Waiting | None:
    """Say what is wrong with a run, leaving out what is `listed` under its drafts or effects."""

    def is_listed(subject: str) -> bool:
        effects = tx.effects.of_draft(subject) if kind_of(subject) == "draft" else ()
        return subject in listed or any(effect.id in listed for effect in effects)

    reasons = [text for subject, text in runs.troubles(tx, run).items() if not is_listed(subject)]
    if run.kind is not RunKind.ROLLBACK:
        reasons += [
            f"{effect.id} did not turn out as asked."
            for effect in tx.effects.in_doubt()
            if effect.state is State.MISMATCHED and effect.run == run.id
        ]
    if any(state in LIVE for state in tx.effects.states(run.stuck).values()):
        reasons.insert(0, _STUCK)
    if not reasons:
        return None
    sentences = [clip(reason, 400) for reason in reasons[:_MAX_REASONS]]
    if len(reasons) > _MAX_REASONS:
        sentences.append(f"And {len(reasons) - _MAX_REASONS:,} more.")
    wait = Wait(id=run.id, awaited="repair", reason=" ".join(sentences))
    return Waiting(run.id, "attention", wait)
