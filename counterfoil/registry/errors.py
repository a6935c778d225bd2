"""The failures with which a backend declines an undo."""

from collections.abc import Sequence
from typing import NamedTuple

from counterfoil.registry.resources import Resource
from counterfoil.support.errors import Failure


class Left(NamedTuple):
    """A part of an effect that its undo leaves in place, or that is in conflict."""

    part: Resource
    """As `Dividing.parts_of` names it."""
    reason: str | None = None
    """The later work that is in the way, as a phrase that follows the name. None if it is kept."""
    blocks: bool = True
    """Earlier effects on the part have to wait. If not, each of their undos is judged by itself."""
    forceable: bool = True
    hides: bool = True
    """It may make an earlier effect's work look gone. Not so if someone else has removed it."""


class Conflict(Failure):
    """An undo would overwrite someone's later work, or the data that it needs is lost."""

    def __init__(
        self,
        message: str,
        resources: Sequence[Resource] = (),
        *,
        forceable: bool = True,
        remains: bool = False,
        parts: Sequence[Left] = (),
        divisible: bool = False,
    ) -> None:
        super().__init__("conflict", message)
        self.resources = tuple(resources)
        self.forceable = forceable
        """A person may force the undo despite this conflict."""
        self.remains = remains
        """Some of the effect's work is surely still in place."""
        self.parts = parts
        """Every part that conflicts, if the backend can tell the parts apart."""
        self.divisible = divisible
        """With `Parts.skips_conflicts`, some other part would be undone."""


class Stays(Failure):
    """An effect has no undo, or it is too late for one. A plan lists the effect as residue."""

    def __init__(self, message: str) -> None:
        super().__init__("expired", message)


def check_format(recorded: int, newest: int) -> None:
    """Refuse undo data whose format is newer than this release of its backend knows."""
    if recorded > newest:
        message = "A newer Counterfoil recorded this effect."
        raise Failure("wrong_backend", message, hint="A person can upgrade Counterfoil.")
