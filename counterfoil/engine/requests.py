"""A proposal's request for approval, and whether an approval still covers it."""

from collections.abc import Sequence

from counterfoil.engine import alerts
from counterfoil.ledger.book import Book
from counterfoil.ledger.proposals import PENDING, Proposal
from counterfoil.ledger.states import ProposalStatus
from counterfoil.registry.errors import Failure

ASK_AND_STOP = (
    "Tell the person that this needs their approval, and stop. They can give it on the page that "
    "open_review opens, or with `counterfoil approve {}`."
)


def refuse_unless_pending(book: Book, proposal: Proposal) -> None:
    status = proposal.status
    if status is ProposalStatus.EXPIRED or (status in PENDING and book.now >= proposal.expires_at):
        raise Failure("expired", f"{proposal.id} has expired.", hint="Make it again.")
    if status is ProposalStatus.DENIED:
        raise Failure(
            "denied",
            f"The person denied {proposal.id}: {proposal.denial}",
            hint="Do not ask for the same again. Act on their reason.",
        )
    if status not in PENDING:
        raise Failure("conflict", f"{proposal.id} is {status}.", hint="Make a new one.")


def ask(book: Book, proposal: Proposal, reasons: Sequence[str]) -> Proposal:
    """Make a proposal wait for a person. Asking again about the same thing alerts nobody."""
    reasons = list(dict.fromkeys(reasons))[:10]
    text = f"{proposal.id} waits for approval, because {'; '.join(reasons)}."
    occasion = f"{proposal.digest} {proposal.approval and proposal.approval['expires_at']}"
    if not proposal.asked or proposal.approval:
        alerts.queue(book, "approval_waiting", proposal.run, proposal.id, text, occasion)
    return book.proposals.update(
        proposal,
        status=ProposalStatus.AWAITING_APPROVAL,
        process=None,
        reasons=reasons,
        asked=True,
        approval=None,
        question=None if proposal.approval else proposal.question,
    )


def is_approved(proposal: Proposal, now: float) -> bool:
    """An approval covers one digest, until it expires or its proposal has run."""
    approval = proposal.approval
    return bool(approval and approval["digest"] == proposal.digest and now < approval["expires_at"])


def resting_status(proposal: Proposal) -> ProposalStatus:
    """Where a proposal goes back to when an attempt ends before its first step."""
    if proposal.approval:
        return ProposalStatus.APPROVED
    return ProposalStatus.AWAITING_APPROVAL if proposal.asked else ProposalStatus.OPEN
