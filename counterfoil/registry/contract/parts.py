"""Undoing some parts of an effect, such as files, hunks or rows, and leaving the others."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from counterfoil.registry.contract.history import Recorded
from counterfoil.registry.resources import Resource, enclosing


class Parts(NamedTuple):
    """What was chosen for the parts of an effect. A backend that cannot divide one ignores it.

    A backend also leaves whatever only makes sense together with a part that it leaves.
    """

    kept: Set[str] = frozenset()
    """The keys of the parts to leave as they are."""
    forced: Set[str] = frozenset()
    """The keys of the parts whose later work is to be overwritten. `Undo.force` means all."""
    skips_conflicts: bool = False
    """Leave the parts that conflict, and undo the rest. With no rest, it is still a `Conflict`."""
    undone: Sequence[Recorded] = ()
    """Earlier undos that took back some parts, oldest first. Those parts are someone else's now."""
    named: Set[str] = frozenset()
    """The keys of the only parts asked for. What belongs with one goes too, even if in `kept`."""

    def keeps(self, part: Resource) -> bool:
        return _holds(self.kept, part)

    def forces(self, part: Resource) -> bool:
        return _holds(self.forced, part)


def _holds(keys: Set[str], part: Resource) -> bool:
    return bool(keys) and (part.key in keys or not keys.isdisjoint(enclosing(part.key)))


WHOLE = Parts()
