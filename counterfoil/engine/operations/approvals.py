"""Approving and denying work.

No tool leads here, so an agent cannot approve. A person answers at a terminal, on the review page
or in their client's dialog.
"""

import secrets
from functools import partial
from typing import NamedTuple

import anyio

from counterfoil.engine.core.engine import Engine, Job
from counterfoil.engine.core.results import WHOLE, FieldGroup, Progress, Result, Span
from counterfoil.engine.drafts import commit
from counterfoil.engine.drafts.commit_report import CommitReport
from counterfoil.engine.effects import receipts, reconcile, schedule
from counterfoil.engine.effects.draft_status import note_obstacle
from counterfoil.engine.effects.write_result import WriteResult
from counterfoil.engine.operations import recovery, scheduled_effects
from counterfoil.engine.policy import admission, approval_requests, permissions
from counterfoil.engine.rollback import plan as plans
from counterfoil.engine.rollback import plan_policy, plan_runner
from counterfoil.engine.rollback.plan_report import RollbackResult
from counterfoil.ledger.effect_records import Effect, Receipt
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.proposals import Approval, Proposal, Via
from counterfoil.ledger.states import Event, Move, ProposalStatus, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure
from counterfoil.support.values import digest_of

_BRIEF_RUN_SECONDS = 3.0
# These failures mean that approved work cannot run here or now. The work stays approved.
_NOT_HERE = (
    "wrong_backend",
    "missing_secret",
    "not_found",
    "paused",
    "unavailable",
    "rate_limited",
)


class Version(NamedTuple):
    """The exact contents that a person is shown. Their approval counts only for these."""

    id: str
    digest: str
    """Empty for a scheduled effect, whose contents cannot change."""


class OwnPart(FieldGroup):
    """The caller's part in work that needs several approvers."""

    you_asked: bool
    """The caller requested the work, and so cannot approve it."""
    you_approved: bool


class ApprovedButNotRun(Result):
    """A draft whose approval was recorded, but which could not be committed here."""

    draft: str
    status: ProposalStatus
    not_run: str
    """The reason."""


class Denied(Result):
    """A draft or a plan that is now denied, or a scheduled effect that is now cancelled."""

    id: str
    status: ProposalStatus | State


Approved = WriteResult | CommitReport | RollbackResult | ApprovedButNotRun
"""What came of approving a scheduled effect, a draft or a plan."""


async def waiting(engine: Engine) -> list[str]:
    """List the ids of the drafts, plans and scheduled effects that wait for approval."""

    def find(tx: LedgerTransaction) -> list[str]:
        asked = list(tx.proposals.newest_first([ProposalStatus.AWAITING_APPROVAL]))
        found: list[Proposal | Effect] = [*reversed(asked), *schedule.awaiting_approval(tx)]
        return [subject.id for subject in found if tx.is_in_focus(subject.run)]

    return await engine.ledger.read(find)


async def review(engine: Engine, given: str) -> Version:
    """Return the current version of something that can be approved, or raise if it cannot be."""

    def find(tx: LedgerTransaction) -> Version:
        subject = _subject(tx, given)
        return Version(subject.id, subject.digest if isinstance(subject, Proposal) else "")

    def is_running(tx: LedgerTransaction) -> bool:
        found = tx.complete(given, "draft", "plan", "effect")
        return kind_of(found) != "effect" and tx.proposals[found].status is ProposalStatus.RUNNING

    # After an approval that is not yet enough, the work is `running` for a moment.
    deadline = anyio.current_time() + _BRIEF_RUN_SECONDS
    while await engine.ledger.read(is_running) and anyio.current_time() < deadline:
        await anyio.sleep(reconcile.POLL_SECONDS)
    return await engine.ledger.read(find)


def _subject(tx: LedgerTransaction, given: str, *, begun_too: bool = False) -> Proposal | Effect:
    """Find a pending draft or plan, or a scheduled effect."""
    identifier = tx.complete(given, "draft", "plan", "effect")
    if kind_of(identifier) != "effect":
        proposal = tx.proposals[identifier]
        if not (begun_too and proposal.status in (ProposalStatus.RUNNING, ProposalStatus.DONE)):
            approval_requests.refuse_unless_pending(tx, proposal)
        return proposal
    if (effect := tx.effects[identifier]).state is not State.SCHEDULED:
        raise scheduled_effects.too_late(effect)
    return effect


async def approve(engine: Engine, seen: Version, progress: Progress | None = None) -> Approved:
    """Record the caller's approval and run the work. A draft that cannot run stays approved."""
    subject = await engine.ledger.read(lambda tx: _subject(tx, seen.id, begun_too=True))
    if isinstance(subject, Effect):
        acting = await engine.acting_for(subject.intent.source, subject.intent.caller)
        return await scheduled_effects.send_now(acting, subject)
    try:
        acting, obstacle = await engine.acting_for(subject.source, subject.caller), None
    except Failure as failure:
        acting, obstacle = engine, failure
    if is_plan := kind_of(seen.id) == "plan":
        await _refuse_if_policy_denies(acting, subject)
    via: Via = "token" if engine.caller.has_token else "terminal"
    await _grant_in_turn(acting, seen, engine.caller.name, via)
    if obstacle is None or is_plan:
        try:
            return await run_approved(engine, seen.id, WHOLE, progress)
        except Failure as failure:
            if is_plan or failure.code not in _NOT_HERE:
                raise
            obstacle = failure
    await engine.ledger.write(partial(note_obstacle, identifier=seen.id, failure=obstacle))
    await recovery.recover(engine)
    status = await engine.ledger.read(lambda tx: tx.proposals[seen.id].status)
    return ApprovedButNotRun(draft=seen.id, status=status, not_run=obstacle.message)


async def _refuse_if_policy_denies(engine: Engine, proposal: Proposal) -> None:
    """Refuse a plan that a rule denies. An approval does not outrank such a rule."""
    plan = await anyio.to_thread.run_sync(plans.load, engine.ledger.payloads(), proposal)
    await engine.ledger.read(
        lambda tx: admission.evaluate_policy(
            engine, tx, plan_policy.work_of(engine, tx, plan, proposal)
        )
    )


async def run_approved(
    engine: Engine, identifier: str, span: Span, progress: Progress | None = None
) -> CommitReport | RollbackResult:
    """Carry out a draft or a plan that a person has just answered. A denied one raises."""
    # Again, because recovery also sends work that is still short of approvals back to waiting.
    await recovery.recover(engine)
    if kind_of(identifier) == "plan":
        return await plan_runner.rollback(engine, identifier, progress)
    return await commit.commit(engine, identifier, span=span, progress=progress)


async def own_part(engine: Engine, identifier: str) -> OwnPart | None:
    """Say what part the caller has in some work. Returns None if one approver is enough."""
    name = engine.caller.name

    def find(tx: LedgerTransaction) -> OwnPart | None:
        if kind_of(identifier) == "effect" or (proposal := tx.proposals[identifier]).approvers == 1:
            return None
        given = approval_requests.valid_approvals(tx, proposal, proposal.approvers)
        return OwnPart(
            you_asked=approval_requests.is_requester(proposal, name),
            you_approved=any(
                approval_requests.same_person(approval["by"], name) for approval in given
            ),
        )

    return await engine.ledger.read(find)


async def _grant_in_turn(engine: Engine, seen: Version, by: str, via: Via) -> None:
    """Record an approval, waiting while another person's approval is being acted on.

    That other approval may turn out not to be enough, and then this one is needed.
    """
    deadline = anyio.current_time() + reconcile.WAIT_SECONDS
    while not await engine.ledger.write(lambda tx: _grant(engine, tx, seen, by, via)):
        if anyio.current_time() > deadline:
            return
        await anyio.sleep(5 * reconcile.POLL_SECONDS)
        await recovery.recover(engine)


def _grant(engine: Engine, tx: LedgerTransaction, seen: Version, by: str, via: Via) -> bool:
    """Record an approval. Returns False, recording nothing, while the work is running."""
    proposal = tx.proposals[seen.id]
    if proposal.digest == seen.digest and via != "client":
        if proposal.status is ProposalStatus.DONE:
            return True
        is_starting_here = Job("carry_out_proposal", seen.id) in engine.working
        if proposal.status is ProposalStatus.RUNNING or is_starting_here:
            return False
    approval_requests.refuse_unless_pending(tx, proposal)
    if proposal.digest != seen.digest:
        raise Failure(
            "stale", f"{seen.id} has changed since it was shown.", hint="Review it again."
        )
    if via == "token":
        permissions.refuse_if_lapsed(tx, by)
    if proposal.approvers > 1 and approval_requests.is_requester(proposal, by):
        raise Failure(
            "denied",
            f"{seen.id} needs {proposal.approvers} approvers, and {by} asked for it.",
            hint="Others have to approve it.",
        )
    expires_at = tx.now + engine.rules.approvals.expire_after
    approval = Approval(digest=seen.digest, by=by, via=via, expires_at=expires_at)
    others = [
        other for other in proposal.approvals if not approval_requests.same_person(other["by"], by)
    ]
    # Whether these approvals are enough is decided when the work starts, by the policy then.
    tx.proposals.move(proposal, Move.APPROVE, approvals=[*others, approval], last_approver=by)
    return True


async def deny(engine: Engine, given: str, reason: str) -> Denied:
    """Deny a draft or a plan, or cancel a scheduled effect."""
    return await engine.ledger.write(lambda tx: _deny(tx, given, reason, engine.caller.name))


def _deny(tx: LedgerTransaction, given: str, reason: str, by: str) -> Denied:
    subject = _subject(tx, given)
    if isinstance(subject, Effect):
        receipt = Receipt(f"Denied by {by}: {reason}", denied=True)
        receipts.record(tx, [(subject, Event.CANCELLED, receipt)])
        return Denied(id=subject.id, status=subject.state)
    denied = tx.proposals.move(subject, Move.DENY, denial=reason, denied_by=by, approvals=[])
    if denied.over_limit:
        approval_requests.note_limit_reached(tx, denied.run)
    return Denied(id=subject.id, status=denied.status)


async def open_question(engine: Engine, identifier: str) -> str | None:
    """Record that the client is going to ask the person, and return a token for the answer.

    Returns None unless the work waits for one approver and has not been asked about before.
    """
    nonce = secrets.token_urlsafe(24)

    def record(tx: LedgerTransaction) -> bool:
        proposal = tx.proposals[identifier]
        waits = proposal.status is ProposalStatus.AWAITING_APPROVAL and proposal.approvers == 1
        if not waits or proposal.question is not None:
            return False
        tx.proposals.update(proposal, question=digest_of(nonce.encode()))
        return True

    return f"{identifier}:{nonce}" if await engine.ledger.write(record) else None


async def take_answer(engine: Engine, token: str, yes: bool | None) -> Proposal | None:
    """Record the answer to a question, and use up its token. With None the work goes on waiting.

    Returns the draft or plan, or None if the token belongs to no open question.
    """
    identifier, _, nonce = token.partition(":")
    by = f"the person at {engine.caller.client or 'the client'}"

    def record(tx: LedgerTransaction) -> Proposal | None:
        try:
            proposal = tx.proposals[tx.complete(identifier, "draft", "plan")]
        except Failure:
            return None
        expected = digest_of(nonce.encode(errors="replace"))
        if proposal.question != expected or proposal.status != ProposalStatus.AWAITING_APPROVAL:
            return None
        tx.proposals.update(proposal, question="")
        if yes:
            _grant(engine, tx, Version(proposal.id, proposal.digest), by, "client")
        elif yes is not None:
            _deny(tx, proposal.id, "They answered no in the client.", by)
        return tx.proposals[proposal.id]

    return await engine.ledger.write(record)
