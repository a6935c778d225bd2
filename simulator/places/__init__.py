"""Where work lands. Each place is read with none of the product's code.

A module has a `Place`, and `KINDS`: for each kind of work, the agent's writes and the colleague's
edits. A write takes a `Random`, its mark and the cells. An edit takes the place, not the cells.
"""

from typing import NamedTuple


class Kind(NamedTuple):
    writes: tuple
    edits: tuple = ()


class Place:
    section = ""
    """Its part of the configuration."""

    def cells(self):
        raise NotImplementedError

    def arm(self, fault):
        """Prepare to strike during the call that follows, if the fault is one of this place's."""

    def disarm(self):
        """Return whether it has struck."""

    def close(self):
        pass


def unmarked(edit):
    """For an edit that leaves no mark. Beside an effect in doubt, nobody could tell them apart."""
    edit.is_unmarked = True
    return edit
