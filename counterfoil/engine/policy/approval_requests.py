"""Asking for approval of a draft or a plan, and telling whether its approvals are still valid."""

from collections.abc import Sequence

from counterfoil.engine.core import alerts
from counterfoil.engine.core.caller import CallerName
from counterfoil.engine.core.results import FieldGroup
from counterfoil.engine.core.run_titles import title_of
from counterfoil.engine.policy.evaluation import ApprovalNeed
from counterfoil.ledger.proposals import Approval, Proposal
from counterfoil.ledger.states import PENDING, Move, ProposalStatus
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip


class Parties(FieldGroup):
    """Who asked for a draft or a plan and for what goal, and who denied it."""

    agent: str
    goal: str
    denied_by: str | None = None


class ApprovalTally(FieldGroup):
    """How far a draft or a plan is from being approved."""

    allow_with: Sequence[str] = ()
    """Changes to the configuration that would allow such work without approval."""
    approvers: int | None = None
    """How many people have to approve. This and `approved_by` are None if one is enough."""
    approved_by: Sequence[str] | None = None


def refuse_unless_pending(tx: LedgerTransaction, proposal: Proposal) -> None:
    """Raise if a proposal has expired, was denied, is running or has ended."""
    status = proposal.status
    if status is ProposalStatus.EXPIRED or (status in PENDING and tx.now >= proposal.expires_at):
        raise Failure("expired", f"{proposal.id} has expired.", hint="Make it again.")
    if status is ProposalStatus.DENIED:
        raise Failure(
            "denied",
            f"{proposal.id} was denied by {proposal.denied_by or 'a person'}: {proposal.denial}",
            hint="Do not ask for the same thing again. Act on their reason.",
        )
    if status not in PENDING:
        raise Failure("conflict", f"{proposal.id} is {status}.", hint="Make a new one.")


def ask(tx: LedgerTransaction, proposal: Proposal, need: ApprovalNeed) -> Proposal:
    """Make a proposal wait for approval, and queue an alert unless it is waiting already.

    Approvals that are no longer valid are dropped.
    """
    given = valid_approvals(tx, proposal, need.approvers)
    newly_lapsed = [
        approval["by"] for approval in proposal.approvals if _has_lapsed(tx, approval, tx.now)
    ]
    lapsed = sorted({*proposal.lapsed, *newly_lapsed} - {approval["by"] for approval in given})
    if not proposal.asked or proposal.approvals:
        what = "another approval" if given else "approval"
        text = f"{proposal.id} waits for {what}, because {'; '.join(need.reasons)}."
        text += "".join(f" The approval of {name} has lapsed." for name in newly_lapsed)
        occasion = [
            proposal.digest,
            len(given),
            *(approval["expires_at"] for approval in proposal.approvals),
        ]
        alerts.queue(tx, "awaiting_approval", proposal.run, proposal.id, text, occasion)
    return tx.proposals.move(
        proposal,
        Move.ASK,
        **vars(need),
        asked=True,
        approvals=given,
        lapsed=lapsed,
        question=None if proposal.approvals else proposal.question,
    )


def note_limit_reached(tx: LedgerTransaction, run: str) -> None:
    """Record that a run was refused at a limit.

    From then on its totals also count against the other runs of its conversation.
    """
    if tx.runs.get(run) and next(tx.effects.newest_first(run=run), None):
        tx.pauses.note_overspent(run, tx.now)


def need_of(proposal: Proposal) -> ApprovalNeed:
    """Return the approval that a proposal is recorded as needing."""
    return ApprovalNeed(
        proposal.reasons,
        proposal.approvers,
        proposal.remedies,
        proposal.over_limit,
        proposal.has_no_remedy,
    )


def is_approved(
    tx: LedgerTransaction, proposal: Proposal, approvers: int, at: float | None = None
) -> bool:
    """Whether a proposal has enough valid approvals. See `valid_approvals`."""
    return len(valid_approvals(tx, proposal, approvers, at)) >= approvers


def has_lapsed_approvals(tx: LedgerTransaction, proposal: Proposal) -> bool:
    """Whether any approval of a proposal has expired, or its approver's token has lapsed."""
    return any(_has_lapsed(tx, approval, tx.now) for approval in proposal.approvals)


def _has_lapsed(tx: LedgerTransaction, approval: Approval, at: float) -> bool:
    token = tx.tokens.named(approval["by"]) if approval["via"] == "token" else None
    return at >= approval["expires_at"] or bool(token and token.status(tx.now) != "active")


def same_person(one: str, other: str) -> bool:
    """Whether two names, each of a token or a system user, are taken to be one person's."""
    # A token's name has no capitals, and a system user's may.
    return one.casefold() == other.casefold()


def is_requester(proposal: Proposal, name: str) -> bool:
    """Whether `name` is the user or token that made the proposal."""
    return same_person(name, CallerName.parse(proposal.caller).user)


def valid_approvals(
    tx: LedgerTransaction, proposal: Proposal, approvers: int, at: float | None = None
) -> list[Approval]:
    """Return the approvals that count for a proposal that needs this many approvers.

    An approval covers only the contents that its approver saw, and lasts until it expires or the
    approver's token lapses. Expiry is judged at the time `at`, or now.
    """

    def is_valid(approval: Approval) -> bool:
        # Where several people must approve, the requester does not count. Nor does a client's
        # dialog, because nobody can tell who answered it.
        if approvers > 1 and (
            approval["via"] == "client" or is_requester(proposal, approval["by"])
        ):
            return False
        in_time = not _has_lapsed(tx, approval, tx.now if at is None else at)
        return approval["digest"] == proposal.digest and in_time

    return list(filter(is_valid, proposal.approvals))


def tally(tx: LedgerTransaction, proposal: Proposal) -> ApprovalTally:
    """Report who has approved a proposal, and which settings would spare it approval."""
    waits = proposal.status in PENDING
    remedies = proposal.remedies if waits else ()
    if proposal.approvers == 1:
        return ApprovalTally(allow_with=remedies)
    given = valid_approvals(tx, proposal, proposal.approvers) if waits else proposal.approvals
    names = [approval["by"] for approval in given]
    return ApprovalTally(allow_with=remedies, approvers=proposal.approvers, approved_by=names)


def parties(tx: LedgerTransaction, proposal: Proposal) -> Parties:
    """Report who made a proposal, the goal of its run, and who denied it."""
    return Parties(
        agent=CallerName.parse(proposal.caller).user,
        goal=clip(title_of(tx, tx.runs[proposal.run]), 300),
        denied_by=proposal.denied_by or None,
    )


def release_move(proposal: Proposal) -> Move:
    """Return the move that makes a running proposal pending again, if no step of it has begun."""
    if len(proposal.approvals) >= proposal.approvers:
        return Move.RELEASE_APPROVED
    return Move.ASK if proposal.asked else Move.RELEASE
