"""Remembering the steps of the latest plan, so that carrying it out need not build them again."""

from dataclasses import replace
from typing import NamedTuple

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.effects.step import Step
from counterfoil.engine.rollback.plan import Plan
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import Parts, Undo


class _Prepared(NamedTuple):
    caller: str
    entries: int
    """How many entries the ledger had once the plan was stored."""
    steps: list[Step]


def remember(engine: Engine, identifier: str, plan: Plan, steps: list[Step], entries: int) -> None:
    """Keep a plan's steps in place of any earlier plan's, if the plan consists of just those."""
    engine.caches.latest_plan.clear()
    undone = {step.original.id for step in steps if step.original}
    if undone == set(plan.to_undo) and not (plan.is_stopped or plan.returned):
        engine.caches.latest_plan[identifier] = _Prepared(engine.caller.name, entries, steps)


def take(engine: Engine, tx: LedgerTransaction, identifier: str) -> list[Step] | None:
    """Return a plan's steps as they were before any choice, if nothing has been recorded since.

    It gives them only once, since each has the id of the effect that it will make.
    """
    prepared = engine.caches.latest_plan.pop(identifier, None)
    if prepared is None or prepared[:2] != (engine.caller.name, tx.entries.count()):
        return None
    return [_afresh(step, tx.now) for step in prepared.steps]


def _afresh(step: Step, now: float) -> Step:
    planned = step.request
    assert isinstance(planned, Undo)
    undo = Undo(
        replace(planned.of, now=now),
        planned.effect,
        parts=Parts(undone=planned.parts.undone),
        chained=planned.chained,
        history=planned.history,
        notes=planned.notes,
    )
    return Step(
        undo, step.backend, step.source, step.context, step.original, step.blobs, step.summary
    )
