"""Who is making a call, and how far the engine has got with it."""

from typing import NamedTuple


class Situation(NamedTuple):
    """Lets a backend skip work that this step does not need. Only `admitted` applies to undos."""

    caller: str = ""
    """Names the calling agent, for a backend that remembers what each agent has read."""
    may_run_later: bool = False
    """The call is staged or may be delayed, so `basis` must cover what it reads or moves too."""
    extends_draft: bool = False
    """The call is being added to a draft, and the unit has only the earlier steps it relies on."""
    rules_read_names: bool = False
    """A rule reads the names of what calls change, so `PolicyFacts.inside` is worth filling in."""
    admitted: bool = False
    """The step's provisional change, or its plan, was admitted. Preparing it may block others."""
    is_being_staged: bool = False
    """The change is only to be shown, perhaps to a person who has to approve it."""


ORDINARY = Situation()
