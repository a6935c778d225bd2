"""Finding an effect's work after an earlier move has been undone.

Suppose that one effect moves `a` to `b`, and another edits `b`. Undoing the move takes the edit
along to `a`, so the undo of the edit has to look there.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import inf

from counterfoil.engine.effects.undo_chain import lineage
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.resources import Resource, enclosing


def current_keys(tx: LedgerTransaction, effects: Sequence[Effect]) -> dict[str, dict[str, str]]:
    """Map old resource keys to current ones, for each effect whose work an undo has moved."""
    selected = {effect.id for effect in effects}
    undos = (
        tx.effects.undos_that_moved(after=min(effect.seq for effect in effects)) if effects else ()
    )
    # A selected undo is itself reversed first, which returns the work to where it was done.
    if not (undos := [undo for undo in undos if undo.id not in selected]):
        return {}
    moves = _Moves(tx, undos)
    return {
        effect.id: {
            key: current
            for key, _ in effect.intent.resources
            if (current := moves.follow(key, effect.seq)) != key
        }
        for effect in effects
    }


def with_former_keys(
    tx: LedgerTransaction, resources: Iterable[Resource], after: int
) -> set[Resource]:
    """Return these resources, and the keys that they had before undos moved them.

    Only undos with a `seq` above `after` count.
    """
    found = set(resources)
    for undo in reversed(tx.effects.undos_that_moved(after)):
        for source, destination in undo.intent.moves:
            for key, name in list(found):
                if destination in (key, *enclosing(key)) or key in enclosing(destination):
                    found.add(Resource(source + key[len(destination) :], name))
    return found


class _Moves:
    """The moves that undos have made, indexed by path. All times are `seq` numbers."""

    def __init__(self, tx: LedgerTransaction, undos: Sequence[Effect]) -> None:
        self._from: dict[str, list[tuple[int, int, str]]] = defaultdict(list)
        """By source: the time of the undo, the time of its original call, and the destination."""
        self._onto: dict[str, list[tuple[int, int, float]]] = defaultdict(list)
        """By destination: the same two times, and the time at which the undo was reversed."""
        chains = [lineage(tx, undo) for undo in undos]
        # Include the undos that have been reversed since, because they did move things at the time.
        made = {undo.id: (undo, chain[-1]) for chain in chains for undo in chain[:-1]}
        reversed_at = {undo.intent.undoes: undo.seq for undo, _ in made.values()}
        for undo, call in made.values():
            for source, destination in undo.intent.moves:
                self._from[source].append((undo.seq, call.seq, destination))
                self._onto[destination].append((undo.seq, call.seq, reversed_at.get(undo.id, inf)))

    def follow(self, key: str, made_at: int) -> str:
        """Return the current key of what an effect wrote at `key` at the time `made_at`."""
        reached: float = made_at
        while onward := [
            (undone_at, resumes_at, next_key)
            for undone_at, called_at, resumes_at, next_key in self._undos_affecting(key)
            # A move that was both made and undone after the effect has left the work in place.
            if undone_at > reached and called_at < made_at
        ]:
            _, reached, key = min(onward)
        return key

    def _undos_affecting(self, key: str) -> Iterator[tuple[int, int, float, str]]:
        """Yield the undos that moved something from or onto a key.

        Each item has the time of the undo, the time of its original call, and the time and the key
        from which to follow the work further.
        """
        for path in (key, *enclosing(key)):
            for undone_at, called_at, destination in self._from.get(path, ()):
                yield undone_at, called_at, undone_at, destination + key[len(path) :]
            # This undo put something else in the work's place. Until it is reversed, moves from
            # that place do not carry the work.
            for undone_at, called_at, reversed_at in self._onto.get(path, ()):
                yield undone_at, called_at, reversed_at, key
