"""Setting a draft's status when its commit ends. The status follows from the ledger alone."""

from counterfoil.engine.core import alerts, runs
from counterfoil.engine.core.settings import MEASURES
from counterfoil.engine.policy import approval_requests
from counterfoil.engine.policy.evaluation import ApprovalNeed
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import (
    ACCEPTED,
    LIVE,
    NEVER_HAPPENED,
    PENDING,
    REVERSED,
    UNSETTLED,
    Move,
    ProposalStatus,
    State,
)
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip


def latest_effects(tx: LedgerTransaction, draft: str) -> dict[int, Effect]:
    """Return the effect of each step's latest attempt, by the step's position."""
    return {
        effect.intent.step: effect
        for effect in tx.effects.of_draft(draft)
        if effect.intent.step is not None
    }


def has_begun(tx: LedgerTransaction, draft: str) -> bool:
    """Whether any step of a draft has happened, may have happened or has been scheduled."""
    return any(effect.state not in NEVER_HAPPENED for effect in tx.effects.of_draft(draft))


def totals_of(draft: Proposal) -> dict[str, float]:
    """Count a draft's steps, and the files, bytes and rows that they change."""
    sizes = (name for name in MEASURES if name in draft.totals and name != "protected")
    return {"steps": draft.length, **{name: draft.totals[name] for name in sizes}}


def release(tx: LedgerTransaction, identifier: str) -> None:
    """Set the status of a draft whose commit was refused, cancelled or killed while running."""
    draft = tx.proposals[identifier]
    if draft.status is not ProposalStatus.RUNNING:
        return
    effects = latest_effects(tx, draft.id)
    done = {position: effect.id for position, effect in effects.items() if effect.state in ACCEPTED}
    if draft.decision == "rollback":
        _mark_failed(tx, draft)
    elif len(done) == draft.length:
        succeed(tx, draft.id, done)
    elif has_begun(tx, draft.id):
        stop(tx, draft.id, "stop", "The commit was interrupted.")
    elif tx.runs[draft.run].wound_up:
        tx.proposals.move(draft, Move.DISCARD)
    else:
        tx.proposals.move(draft, approval_requests.release_move(draft))


def _mark_failed(tx: LedgerTransaction, draft: Proposal) -> None:
    tx.proposals.move(draft, Move.FAIL)
    text = f"The commit of {draft.id} did not finish. {draft.problem}"
    runs.flag(tx, draft.run, draft.id, text)
    alerts.queue(tx, "run_failed", draft.run, draft.id, text)


def stop(tx: LedgerTransaction, identifier: str, decision: str, problem: str) -> None:
    """Mark a running draft as failed, with the decision and the problem, and raise an alert."""
    _mark_failed(
        tx, tx.proposals.update(tx.proposals[identifier], decision=decision, problem=problem)
    )


def succeed(tx: LedgerTransaction, identifier: str, effects: dict[int, str]) -> None:
    """Mark a running draft as done.

    `effects` has each step's effect, by position. An effect may be that of an earlier call which
    the step turned out to repeat.
    """
    draft = tx.proposals[identifier]
    own = {effect.id for effect in tx.effects.of_draft(draft.id)}
    borrowed = {str(at): effect for at, effect in effects.items() if effect not in own}
    tx.proposals.move(draft, Move.FINISH, borrowed=borrowed, problem=None)
    runs.flag(tx, draft.run, draft.id, None)


def wait_for_approval(tx: LedgerTransaction, identifier: str, need: ApprovalNeed) -> None:
    """Make a draft wait for approval, and flag its run if the draft is partly committed."""
    draft = approval_requests.ask(tx, tx.proposals[identifier], need)
    if has_begun(tx, draft.id):
        runs.flag(tx, draft.run, draft.id, f"{draft.id} is partly committed.")


def note_obstacle(tx: LedgerTransaction, identifier: str, failure: Failure) -> None:
    """Record why a commit ended before its first step, for the person who approved it."""
    draft = tx.proposals[identifier]
    if draft.status not in (*PENDING, ProposalStatus.RUNNING):
        return
    # A pause and an unknown outcome are temporary, so views look them up and they are not stored.
    is_lasting = failure.code not in ("paused", "outcome_unknown")
    problem = clip(failure.message, 600) if is_lasting and draft.last_approver else None
    draft = tx.proposals.update(draft, problem=problem)
    if failure.code == "stale":
        # The draft would no longer do what the approvers were shown.
        tx.proposals.update(draft, approvals=[], question=None, asked=False)


def update_after_reconcile(tx: LedgerTransaction, identifier: str) -> None:
    """Update a failed draft, now that the outcome of the step that stopped it is known."""
    draft = tx.proposals[identifier]
    if draft.status is not ProposalStatus.FAILED or draft.decision == "rollback":
        return
    effects = latest_effects(tx, draft.id).values()
    if any(effect.state in (*UNSETTLED, State.MISMATCHED) for effect in effects):
        return
    made, trouble = sum(effect.state in ACCEPTED for effect in effects), None
    if made == draft.length:
        tx.proposals.move(draft, Move.PROVE_DONE, decision=None, problem=None)
    elif draft.approvals and not has_begun(tx, draft.id) and not tx.runs[draft.run].wound_up:
        tx.proposals.move(draft, Move.PROVE_UNBEGUN, decision=None, problem=None)
    else:
        problem = "The outcome of the step that stopped it is now known."
        tx.proposals.update(draft, problem=problem)
        trouble = f"The commit of {draft.id} did not finish. {problem}"
    runs.flag(tx, draft.run, draft.id, trouble)


def can_go_on(tx: LedgerTransaction, draft: Proposal) -> bool:
    """Whether repeating a failed commit has anything left to do."""
    effects = tx.effects.of_draft(draft.id)
    if draft.decision == "rollback":
        return any(effect.state in LIVE for effect in effects)
    undone = {effect.id for effect in effects if effect.state in REVERSED}
    return tx.now < draft.expires_at and undone.issubset(draft.restarted)
