"""Handling a commit whose step fails, and discarding a draft."""

from counterfoil.engine.core import runs
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import Result
from counterfoil.engine.drafts import stored_steps
from counterfoil.engine.effects import draft_status
from counterfoil.engine.rollback import plan_runner, planner
from counterfoil.engine.rollback.selection import Request
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.states import (
    LIVE,
    PROPOSAL_NEXT,
    STANDING,
    UNSETTLED,
    Move,
    ProposalStatus,
    State,
)
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip

# After these errors nothing is wrong with the draft itself, so its commit can continue later.
_INTERRUPTIONS = (
    "paused",
    "busy",
    "rate_limited",
    "missing_secret",
    "ledger_unavailable",
    "outcome_unknown",
    "already_undone",
    "unauthorized",
)


async def note_retry(engine: Engine, identifier: str, failure: Failure) -> None:
    """Record on a draft that a failed step is about to be sent again."""

    def record(tx: LedgerTransaction) -> None:
        problem = clip(failure.message, 600)
        tx.proposals.update(tx.proposals[identifier], decision="retry", problem=problem)

    await engine.ledger.write(record, durable=False)


async def fail(engine: Engine, identifier: str, failure: Failure) -> None:
    """Decide what follows a failed step, and record it: `rollback`, `keep` or `stop`.

    If the decision is `rollback`, this also rolls the draft back.
    """

    def decide(tx: LedgerTransaction) -> str:
        draft, effects = tx.proposals[identifier], tx.effects.of_draft(identifier)
        problem = clip(f"[{failure.code}] {failure.message}", 1000)
        decision = draft.on_failure
        if failure.code in _INTERRUPTIONS or any(effect.state in UNSETTLED for effect in effects):
            decision = "stop"
        elif any(_is_past_no_return(effect) for effect in effects):
            decision, problem = "stop", f"{problem} The point of no return has passed."
        if decision == "rollback":
            tx.proposals.update(draft, decision=decision, problem=problem, rollback_cause=problem)
        else:
            draft_status.stop(tx, identifier, decision, problem)
        return decision

    # Durable first: after a crash, a repeat must finish the rollback and not go forward.
    if await engine.ledger.write(decide) == "rollback":
        await roll_back(engine, identifier)


def _is_past_no_return(effect: Effect) -> bool:
    return effect.state in STANDING and effect.intent.effect_class is EffectClass.IRREVERSIBLE


async def roll_back(engine: Engine, identifier: str) -> None:
    """Undo a failed draft's own steps. The commit has authorised this, so it needs no approval.

    If the rollback is refused, the reason is added to the draft's `problem`.
    """
    try:
        own = await engine.ledger.read(lambda tx: tx.effects.of_draft(identifier))
        await _undo_own_steps(
            engine, Request(identifier), sum(effect.state in LIVE for effect in own)
        )
    except Failure as failure:
        note = f" Rolling it back stopped: {clip(failure.message, 600)}"

        def record(tx: LedgerTransaction) -> None:
            draft = tx.proposals[identifier]
            tx.proposals.update(draft, problem=f"{draft.rollback_cause}{note}")

        await engine.ledger.write(record)


async def _undo_own_steps(engine: Engine, request: Request, count: int) -> None:
    """Plan a rollback, and carry it out only if it covers exactly `count` effects."""
    plan = await planner.plan_rollback(engine, request)
    # A longer plan includes other work that depends on these steps, which a commit may not undo.
    if count and len(plan.steps) == count:
        await plan_runner.rollback(engine, plan.plan, authorised=True)


async def undo_half_made_steps(engine: Engine, identifier: str) -> set[str]:
    """Undo the reversible steps that were only partly applied, so that a commit can repeat them.

    Returns the ids of all such effects that are undone, whether now or by an earlier attempt.
    """

    def half_made(tx: LedgerTransaction) -> list[str]:
        return [
            effect.id
            for effect in tx.effects.of_draft(identifier)
            if effect.state is State.MISMATCHED
            and effect.intent.effect_class is EffectClass.REVERSIBLE
        ]

    def mark(tx: LedgerTransaction) -> None:
        draft = tx.proposals[identifier]
        tx.proposals.update(draft, restarted=sorted({*draft.restarted, *half_made_ids}))

    def undone(tx: LedgerTransaction) -> set[str]:
        states = tx.effects.states(tx.proposals[identifier].restarted)
        return {effect for effect, state in states.items() if state is State.UNDONE}

    if half_made_ids := await engine.ledger.read(half_made):
        # Durable first: after a crash, this undo must not be mistaken for a person's rollback.
        await engine.ledger.write(mark)
        await _undo_own_steps(engine, Request(identifier, only=half_made_ids), len(half_made_ids))
    return await engine.ledger.read(undone)


class Discarded(Result):
    """A draft that will not be committed. One that had ended already keeps its status."""

    draft: str
    status: ProposalStatus


async def discard(engine: Engine, draft: str) -> Discarded:
    """Discard a draft, so that it is never committed. This undoes nothing."""

    def record(tx: LedgerTransaction) -> Discarded:
        found = stored_steps.own_draft(engine, tx, draft)
        begun = any(effect.state in LIVE for effect in tx.effects.of_draft(found.id))
        finished = found.status in (ProposalStatus.RUNNING, ProposalStatus.DONE)
        # Discarding accepts a half-finished commit and clears its run's flag, so only a person may.
        if finished or (begun and not engine.caller.is_person):
            raise Failure(
                "conflict",
                f"{found.id} is {found.status}, and discarding it would undo nothing.",
                hint=f"plan_rollback(target='{found.id}') shows how to undo it.",
            )
        if (found.status, Move.DISCARD) in PROPOSAL_NEXT:
            found = tx.proposals.move(found, Move.DISCARD)
        tx.proposals.update(found, last_approver=None)
        runs.flag(tx, found.run, found.id, None)
        return Discarded(draft=found.id, status=found.status)

    return await engine.ledger.write(record)
