"""A proposal's request for approval, and whether an approval still covers it."""

from counterfoil.engine import alerts, authority
from counterfoil.engine.policy import Need
from counterfoil.ledger.book import Book
from counterfoil.ledger.effects import Effect
from counterfoil.ledger.proposals import PENDING, Approval, Proposal
from counterfoil.ledger.states import ProposalStatus
from counterfoil.registry.errors import Failure
from counterfoil.registry.values import JsonObject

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


def ask(book: Book, proposal: Proposal, need: Need) -> Proposal:
    """Make a proposal wait for people. Asking again about the same thing alerts nobody."""
    standing = _standing(book, proposal, need.approvers)
    if not proposal.asked or proposal.approvals:
        what = "another approval" if standing else "approval"
        text = f"{proposal.id} waits for {what}, because {'; '.join(need.reasons)}."
        occasion = [proposal.digest, len(standing), *(a["expires_at"] for a in proposal.approvals)]
        alerts.queue(book, "awaiting_approval", proposal.run, proposal.id, text, occasion)
    return book.proposals.update(
        proposal,
        status=ProposalStatus.AWAITING_APPROVAL,
        process=None,
        **vars(need),
        asked=True,
        approvals=standing,
        question=None if proposal.approvals else proposal.question,
    )


def need_of(proposal: Proposal) -> Need:
    return Need(proposal.reasons, proposal.approvers)


def is_approved(book: Book, proposal: Proposal, approvers: int) -> bool:
    return len(_standing(book, proposal, approvers)) >= approvers


def refuse_unless_backed(book: Book, effect: Effect) -> None:
    """For an effect that is sent after its commit: when it falls due, or once more."""
    if not effect.intent.draft:
        return
    draft = book.proposals[effect.intent.draft]
    if effect.intent.due_at:
        # Its approvals were in time when it was scheduled, but those who gave them may be gone.
        authority.refuse_if_lapsed(book, *(a["by"] for a in draft.approvals if a["via"] == "token"))
    elif draft.reasons and not is_approved(book, draft, draft.approvers):
        raise Failure("expired", f"The approval of {draft.id} no longer stands.")


def same_person(one: str, other: str) -> bool:
    # A token's name has no capitals, and a system user's may.
    return one.casefold() == other.casefold()


def is_requester(proposal: Proposal, name: str) -> bool:
    # On stdio the caller is a system user, a colon, and the server's targets.
    return same_person(name, proposal.caller.partition(":")[0])


def _standing(book: Book, proposal: Proposal, approvers: int) -> list[Approval]:
    """An approval covers one digest, until it expires or its giver's token does."""

    def stands(approval: Approval) -> bool:
        # Nobody can tell who answered a client's dialog, so it is not one of several.
        if approvers > 1 and (
            approval["via"] == "client" or is_requester(proposal, approval["by"])
        ):
            return False
        token = book.tokens.named(approval["by"]) if approval["via"] == "token" else None
        if token and token.status(book.now) != "active":
            return False
        return approval["digest"] == proposal.digest and book.now < approval["expires_at"]

    return list(filter(stands, proposal.approvals))


def tally(book: Book, proposal: Proposal) -> JsonObject:
    """For a result: who has approved, where one approval is not enough."""
    if proposal.approvers == 1:
        return {}
    given = proposal.approvals
    if proposal.status in PENDING:
        given = _standing(book, proposal, proposal.approvers)
    return {"approvers": proposal.approvers, "approved_by": [each["by"] for each in given]}


def resting_status(proposal: Proposal) -> ProposalStatus:
    """Where a proposal goes back to when an attempt ends before its first step."""
    if len(proposal.approvals) >= proposal.approvers:
        return ProposalStatus.APPROVED
    return ProposalStatus.AWAITING_APPROVAL if proposal.asked else ProposalStatus.OPEN
