"""Following chains of undos and redos, and restoring the state of hidden work.

An effect is *hidden* if a later effect has overwritten its work, so that its undo finds some of
that work gone. The undo records the later effects in its `depends_on`. Undoing one of those can
bring the work back. The hidden effect then counts as applied again, and the same plan undoes it
once more.
"""

from collections.abc import Mapping, Sequence

from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.states import STANDING, Event, State
from counterfoil.ledger.transactions import LedgerTransaction


def lineage(tx: LedgerTransaction, effect: Effect) -> list[Effect]:
    """Return an effect, the effect that it undoes, and so on down to the original call.

    Undoing the first one undoes those at even indexes, and redoes those at odd indexes.
    """
    chain = [effect]
    while undone := chain[-1].intent.undoes:
        chain.append(tx.effects[undone])
    return chain


def undo_summaries(tx: LedgerTransaction, effects: Sequence[Effect]) -> dict[str, str]:
    """Return a summary for the undo of each effect, by the effect's id.

    It names the call at the end of the effect's lineage, and says whether that is undone or redone.
    """
    summaries: dict[str, str] = {}
    reached, is_redo = {effect.id: effect for effect in effects}, False
    # Follow all lineages a link at a time, so that a large redo needs only a few queries.
    while reached:
        links: dict[str, str] = {}
        for start, effect in reached.items():
            if effect.intent.undoes:
                links[start] = effect.intent.undoes
            else:
                summaries[start] = f"{'Redo' if is_redo else 'Undo'}: {effect.intent.summary}"
        undone = {effect.id: effect for effect in tx.effects.many(list(links.values()))}
        reached, is_redo = {start: undone[link] for start, link in links.items()}, not is_redo
    return summaries


def hidden_from(tx: LedgerTransaction, dependent: Effect) -> Effect | None:
    """Return the hidden call that the undo `dependent` left counted as undone.

    Returns None if `dependent` is no such undo, or if the call has been redone or undone again
    since.
    """
    *undos, call = lineage(tx, dependent)
    if not undos or any(undo.state is not State.APPLIED for undo in undos[::2]):
        return None
    later = (undo for undo in tx.effects.undoing(call.id) if undo.seq > dependent.seq)
    return None if any(undo.state is State.APPLIED for undo in later) else call


def is_still_hidden(tx: LedgerTransaction, undo: Effect) -> bool:
    """Whether any later effect that hid an undo's work is still in place."""
    return any(state in STANDING for state in tx.effects.states(undo.intent.depends_on).values())


def uncover(tx: LedgerTransaction, removed_by: Mapping[str, str]) -> list[Effect]:
    """Mark as applied again the calls that were hidden by effects that have now been undone.

    `removed_by` maps the id of each undone effect to the id of its undo. Returns the calls.
    """
    moves = []
    for undo in tx.effects.dependents(list(removed_by)):
        if call := hidden_from(tx, undo):
            was_mismatched = call.receipt is not None and call.receipt.mismatched
            by = next(removed_by[cause] for cause in undo.intent.depends_on if cause in removed_by)
            moves.append(
                (call, Event.UNCOVERED_MISMATCHED if was_mismatched else Event.UNCOVERED, by)
            )
    return tx.effects.record_reversals(moves) if moves else []


def partial_undos(tx: LedgerTransaction, effects: Sequence[Effect]) -> dict[str, list[Effect]]:
    """Return, for each effect that has been undone in parts, the undos that still stand whole."""
    undos = tx.effects.undoing_any([effect.id for effect in effects])
    divided = {undo.intent.undoes for undo in undos if undo.intent.left}
    standing = [u for u in undos if u.intent.undoes in divided and u.state is State.APPLIED]
    redos = tx.effects.undoing_any([undo.id for undo in standing])
    redone = {redo.intent.undoes for redo in redos if redo.state in STANDING}
    found: dict[str, list[Effect]] = {}
    for undo in standing:
        if undo.id not in redone:
            found.setdefault(str(undo.intent.undoes), []).append(undo)
    return found
