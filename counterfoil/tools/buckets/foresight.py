"""Finding out, for many undos at once and with few requests, what their keys hold now.

What is found here may be out of date, so `applying` looks at each object again before replacing it.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from counterfoil.backend import Failure, Undo
from counterfoil.tools.buckets.listing import Listed, list_together
from counterfoil.tools.buckets.records import NO_VERSION, Edit, Object
from counterfoil.tools.buckets.store import Store, in_parallel
from counterfoil.tools.buckets.view import View

_FRESH_SECONDS = 60


class _Sighting(NamedTuple):
    """Kept in an undo's notes, so that carrying out a plan need not repeat the plan's reads."""

    at: float
    item: Object

    def is_borne_out_by(self, listed: Listed) -> bool:
        return time.monotonic() - self.at < _FRESH_SECONDS and listed.holds(self.item)


def read_ahead(view: View, undos: Sequence[tuple[Undo, Sequence[Edit]]]) -> None:
    """Tell the view what the keys hold. Each undo comes with its effect's edits. This blocks."""
    newest = {edit.key: (step, edit) for step, edits in reversed(undos) for edit in edits}
    view.listed = list_together(view.store, newest, versions=view.versioned)

    asked = []
    for key, (step, edit) in newest.items():
        listed, noted = None if edit.is_marker else view.listed.get(key), step.notes.get(key)
        if listed and listed.current is None and edit.after is None:
            view.seen[key] = None
        elif listed and isinstance(noted, _Sighting) and noted.is_borne_out_by(listed):
            view.seen[key] = noted.item
        else:
            asked.append(key)

    def look(key: str) -> None:
        step, edit = newest[key]
        # A key that cannot be read is tried again by its own undo, which alone then fails.
        with suppress(Failure):
            item = _as_left(view.store, edit.after, view.listed.get(key)) or view.store.look(key)
            view.seen[key] = item
            step.notes[key] = item and _Sighting(time.monotonic(), item)

    in_parallel(look, asked)


def _as_left(store: Store, left: Object | None, listed: Listed | None) -> Object | None:
    """If the version that an effect wrote is still on top, only its tags can have changed."""
    if not (left and left.modified and listed) or left.version_id == NO_VERSION:
        return None
    if not listed.holds(left):
        return None
    return replace(left, tags=store.tags(left.key, left.version), grants={}, blob="", restores="")
