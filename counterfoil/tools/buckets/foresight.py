"""Finding out, for many undos at once and with few requests, what their keys hold now.

What is found here may be out of date, so `applying` looks at each object again before replacing it.
"""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from counterfoil.backend import Failure, Undo
from counterfoil.tools.buckets.listing import FEWEST_KEYS, Listed, list_together
from counterfoil.tools.buckets.records import NO_VERSION, Edit, Object
from counterfoil.tools.buckets.store import Store, in_parallel
from counterfoil.tools.buckets.view import View

_FRESH_SECONDS = 60


class _Sighting(NamedTuple):
    """Kept in an undo's notes, so that carrying out a plan need not repeat the plan's reads."""

    at: float
    item: Object | None
    listed: Listed


def read_ahead(view: View, undos: Sequence[tuple[Undo, Sequence[Edit]]]) -> None:
    """Tell the view what the keys hold. Each undo comes with its effect's edits. This blocks."""
    newest = {edit.key: (step, edit) for step, edits in reversed(undos) for edit in edits}
    _recall(view, {key: step.notes.get(key) for key, (step, _) in newest.items()})
    keys = [key for key in newest if key not in view.seen]
    with ThreadPoolExecutor(1) as aside:
        listing = aside.submit(list_together, view.store, keys, versions=view.versioned)
        written = [newest[key][1].after for key in keys] if len(keys) >= FEWEST_KEYS else []
        as_left = in_parallel(partial(_as_it_is_now, view.store), written)
        view.listed |= listing.result()
    # If the version that an effect wrote is still on top, only its tags and access list can differ.
    on_top = {i.key: i for i in as_left if i and view.listed.get(i.key, Listed()).holds(i)}

    def look(key: str) -> None:
        (step, edit), listed = newest[key], view.listed.get(key)
        # A key that cannot be read is tried again by its own undo, which alone then fails.
        with suppress(Failure):
            if listed is None or edit.is_marker:
                view.seen[key] = view.store.look(key)
                return
            is_free = listed.current is None and edit.after is None
            item = on_top.get(key) or (None if is_free else view.store.look(key))
            view.seen[key], step.notes[key] = item, _Sighting(time.monotonic(), item, listed)

    in_parallel(look, keys)


def _recall(view: View, notes: Mapping[str, object]) -> None:
    """Take up the recent sightings that a plain listing, which is much quicker, bears out."""
    since = time.monotonic() - _FRESH_SECONDS
    recent = {
        k: note for k, note in notes.items() if isinstance(note, _Sighting) and note.at > since
    }
    for key, now in list_together(view.store, recent, versions=False).items():
        _, item, listed = recent[key]
        if [*now.versions.values()] == ([item.etag] if item else []):
            view.seen[key], view.listed[key] = item, listed


def _as_it_is_now(store: Store, written: Object | None) -> Object | None:
    """Return a version that an effect wrote as it is now, or None if it takes a look to tell."""
    with suppress(Failure):
        if written and written.modified and written.version_id != NO_VERSION:
            place = written.key, written.version
            tags, grants = store.tags(*place), store.grants(*place)
            return replace(written, tags=tags, grants=grants, blob="", restores="")
    return None
