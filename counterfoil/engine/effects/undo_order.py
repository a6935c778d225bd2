"""The order in which effects are undone, and which undos a failed undo blocks."""

from collections.abc import Iterable, Sequence

from counterfoil.ledger.effect_records import Effect
from counterfoil.registry.errors import Left
from counterfoil.registry.resources import Footprint


def undo_order(effects: Iterable[Effect]) -> list[Effect]:
    """Order effects so that each comes before everything it was built on.

    The ledger's own order is causal: an effect can name only effects that are already recorded, and
    effects that share a resource record their intents under the same lock.
    """
    return sorted(effects, key=lambda effect: -effect.seq)


class BlockedUndos:
    """Tracks the effects that could not be undone, so that what they were built on is kept too.

    Add and ask about effects in undo order.
    """

    def __init__(self) -> None:
        self._resources = Footprint()
        self._declared: set[str] = set()

    def add(self, effect: Effect, parts: Sequence[Left] = ()) -> None:
        """Note an effect that stays, and so blocks what it was built on.

        If only some `parts` stay, each says whether it blocks the earlier effects on it.
        """
        blocking = [left.part for left in parts if left.blocks and left.reason]
        self._resources.add(blocking if parts else effect.intent.resources)
        self._declared.update(effect.intent.depends_on)

    def holds(self, effect: Effect) -> bool:
        """Whether an effect that stays depends on this one, or shares a resource with it."""
        return effect.id in self._declared or self._resources.overlaps(effect.intent.resources)
