"""Effects that were marked undone without any change, and whose work has reappeared.

A rollback can find an effect's work gone because the work was stashed, or is on another branch.
That rollback undid nothing, so a later rollback of the same target looks for the work again.
"""

from collections.abc import Sequence

from counterfoil.engine.effects.step import Step
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.states import Event, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import Change
from counterfoil.registry.errors import Conflict
from counterfoil.registry.tool import EffectClass


def may_have_reappeared(tx: LedgerTransaction, effect: Effect) -> bool:
    """Whether an effect is `undone` only because a person said so, or its undo changed nothing."""
    intent = effect.intent
    if effect.state is not State.UNDONE or effect.expired or intent.idle or intent.undoes:
        return False
    undos = [undo for undo in tx.effects.undoing(effect.id) if undo.state is State.APPLIED]
    # An undo with `depends_on` found hidden work, which is undone again with the hiding effect.
    return not undos or (undos[-1].intent.idle and not undos[-1].intent.depends_on)


def shows_work(undo: Step) -> bool:
    """Whether a prepared undo shows that some of its effect's work is in place."""
    assert undo.original is not None
    if isinstance(undo.prepared, Conflict):
        return undo.prepared.remains
    change = undo.prepared
    if not isinstance(change, Change) or change.already_done is None or change.changes_nothing:
        return False
    # A compensation, or a remote undo that reads nothing first, is prepared the same way whether or
    # not the work is there. Neither shows anything.
    is_reversible = undo.original.intent.effect_class is EffectClass.REVERSIBLE
    has_read_state = bool(change.basis) or not undo.backend.traits.is_service
    return is_reversible and has_read_state and not change.relations.unchecked


def mark_applied_again(tx: LedgerTransaction, effects: Sequence[str], plan: str) -> None:
    """Return reappeared effects to their state before the undo, so that `plan` can undo them."""
    moves = []
    for effect in tx.effects.many(effects):
        mismatched = effect.receipt is not None and effect.receipt.mismatched
        moves.append((effect, Event.UNCOVERED_MISMATCHED if mismatched else Event.UNCOVERED, plan))
    tx.effects.record_reversals(moves)
