"""What a run is called when it is shown."""

from counterfoil.ledger import lookups
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.runs import Run
from counterfoil.ledger.states import HAPPENED, UNSETTLED, RunKind, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.values import clip

UNNAMED = "Changes made outside a named run"
"""The stored goal of a run that nobody named."""
NO_PROMPT = "Changes made before any prompt was seen"

_NAMED_CHANGES = 3
_EFFECTS_READ = 30


def title_of(tx: LedgerTransaction, run: Run) -> str:
    """Return a run's goal. One that has none is called after what it did."""
    if run.target:
        return rollback_title(tx, tx.runs[tx.run_of(run.target)])
    if run.kind is RunKind.AUTOMATIC and run.goal in (UNNAMED, NO_PROMPT):
        return _first_changes(tx, run) or _first_staged(tx, run) or run.goal
    return run.goal


def rollback_title(tx: LedgerTransaction, run: Run) -> str:
    """Return the title of a rollback of this run: the original goal, as an undo or a redo."""
    is_redo = False
    while run.target:
        run, is_redo = tx.runs[tx.run_of(run.target)], not is_redo
    return f"{'Redo' if is_redo else 'Undo'}: {title_of(tx, run)}"


def _first_changes(tx: LedgerTransaction, run: Run) -> str:
    states = (*HAPPENED, *UNSETTLED, State.SCHEDULED, State.CANCELLED)
    effects = tx.effects.many(lookups.first_changes(tx.sql, run.id, states, _EFFECTS_READ))
    named: list[str] = []
    for effect in effects:
        told = f" {' '.join(named)} "
        resources, summary = effect.intent.resources, clip(effect.intent.summary, 80)
        is_told = resources and all(f" {resource.name} " in told for resource in resources)
        named += [] if is_told or summary in named else [summary]
    has_more = len(named) > _NAMED_CHANGES
    return "; ".join(named[:_NAMED_CHANGES]) + ("; and more" if has_more else "")


def _first_staged(tx: LedgerTransaction, run: Run) -> str:
    drafts = (each.id for each in tx.proposals.of_run(run.id) if kind_of(each.id) == "draft")
    steps = (step for draft in drafts for step in tx.steps.at(draft, [0]))
    return next((f"Staged: {clip(step.summary, 80)}" for step in steps), "")
