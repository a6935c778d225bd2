"""The effects on one file or folder across runs, following it through its moves."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, dropwhile, islice
from pathlib import PurePath

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import Listing, Result, Span, take
from counterfoil.engine.core.run_titles import title_of
from counterfoil.engine.effects.effect_row import EffectRow, effect_row
from counterfoil.engine.views.comparisons import backends_of, differences
from counterfoil.ledger import lookups
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.expiry import Worth
from counterfoil.ledger.states import NEVER_HAPPENED
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.comparison import FileAction, FileDifference
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.registry.resources import Footprint, Resource
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip

_BATCH = 50
_NEWEST = 2**62


class FileEvent(Result):
    """One effect in a file's history."""

    row: EffectRow
    goal: str
    """The title of the effect's run."""
    path: str
    """What the file was called just after the effect."""
    location: str
    action: FileAction | None
    """None if the effect cannot be compared any more, or changed several files of a folder."""
    added: int
    removed: int
    moved_from: str | None = None


def _locations_of(tx: LedgerTransaction, path: str) -> list[str]:
    """Return the keys that a path may mean: itself if absolute, or else one under each root."""
    if os.path.isabs(path):
        return [_key(path)]
    known = tx.focus.projects
    roots = [root for p in tx.projects.all() if known is None or p.id in known for root in p.roots]
    # A name under any root but the first begins with that root's own name.
    outer = [
        os.path.dirname(r) for r in roots if PurePath(path).parts[:1] == PurePath(r).parts[-1:]
    ]
    return list(dict.fromkeys(_key(os.path.join(root, path)) for root in (*roots, *outer)))


def _key(path: str) -> str:
    return os.path.normpath(path).replace(os.sep, "/").rstrip("/")


async def file_history(
    engine: Engine, path: str, before: str | None, limit: int | None
) -> Listing[FileEvent]:
    """List a path's effects, newest first. `before` is an effect's id, for paging."""
    if "\0" in path:
        raise Failure("invalid_arguments", "A path cannot hold a null character.")

    def query(tx: LedgerTransaction) -> Listing[FileEvent]:
        events = _Walk(engine, tx).history(_locations_of(tx, path))
        if last := before and tx.complete(before, "effect"):
            events = islice(dropwhile(lambda event: event.row.effect != last, events), 1, None)
        return take(events, Span(limit=limit))

    return await engine.ledger.read(query)


def path_test(engine: Engine, tx: LedgerTransaction, path: str) -> Callable[[str], bool]:
    """Return a test of whether the run with an id touched a file or a folder."""
    if not (keys := _locations_of(tx, path)):
        return lambda run: False
    surely, perhaps = lookups.runs_within(tx.sql, keys), lookups.effects_around(tx.sql, keys)
    walk = _Walk(engine, tx)

    def touches(run: str) -> bool:
        around = tx.effects.many(perhaps.get(run, ()))
        return run in surely or any(walk.event(effect, keys) for effect in around)

    return touches


class _Walk:
    """Steps through the effects on a file, and changes the name that it looks for at each move."""

    def __init__(self, engine: Engine, tx: LedgerTransaction) -> None:
        self._engine = engine
        self._tx = tx
        self._backends: dict[str, LoadedBackend | Failure] = {}
        self._goal: Callable[[str], str] = cache(lambda run: clip(title_of(tx, tx.runs[run]), 300))

    def history(self, keys: list[str]) -> Iterator[FileEvent]:
        earlier = self._steps(keys, _NEWEST, backward=True)
        if (latest := next(earlier, None)) is None:
            return iter(())
        effect, _, moves = latest
        # A file that was last moved away from this path goes on under its new name.
        renamed = [new for old, new in moves if old in keys]
        later = list(self._steps(renamed, effect.seq, backward=False))
        return (event for _, event, _ in chain(reversed(later), [latest], earlier))

    def _steps(
        self, keys: list[str], seq: int, *, backward: bool
    ) -> Iterator[tuple[Effect, FileEvent, list[tuple[str, str]]]]:
        tx = self._tx
        while keys and (
            ids := lookups.effects_near(
                tx.sql, keys, tx.focus, seq, backward=backward, limit=_BATCH
            )
        ):
            effects = tx.effects.many(ids)
            for effect in reversed(effects) if backward else effects:
                seq = effect.seq
                if not (found := self.event(effect, keys)):
                    continue
                yield effect, *found
                if backward:
                    # The path keeps its own past too, since a move may have replaced a file there.
                    names = [*keys, *(old for old, new in found[1] if new in keys)]
                else:
                    names = [dict(found[1]).get(key, key) for key in keys]
                if (names := list(dict.fromkeys(names))) != keys:
                    keys = names
                    break

    def event(
        self, effect: Effect, keys: Sequence[str]
    ) -> tuple[FileEvent, list[tuple[str, str]]] | None:
        """Return what an effect did to these paths, if anything, and the moves that it made."""
        if effect.intent.idle or effect.state in NEVER_HAPPENED:
            return None
        near = Footprint(Resource(key, key) for key in keys)
        if effect.intent.source not in self._backends:
            self._backends.update(backends_of(self._engine, self._tx, [effect]))
        backends = {effect.intent.source: self._backends[effect.intent.source]}
        found = differences(self._engine, [effect], backends, lambda each: near.overlaps([each]))
        moves = [move for file in found.files for key in keys for move in _moves(file, key)]
        files = [
            file
            for file in found.files
            if _is_in(file.resource.key, keys) or any(_moves(file, key) for key in keys)
        ]
        named = [resource for resource in effect.intent.resources if near.overlaps([resource])]
        is_named = any(_is_in(resource.key, keys) for resource in named)
        is_unread = found.others.get(effect.id) and any(_may_hold(effect, each) for each in named)
        if not (files or is_named or is_unread):
            return None
        only = files[0] if len(files) == 1 else None
        resource = only.resource if only else (named or [files[0].resource])[0]
        event = FileEvent(
            row=effect_row(effect),
            goal=self._goal(effect.run),
            path=resource.name,
            location=resource.key,
            action=only.action if only else None,
            added=sum(file.added for file in files),
            removed=sum(file.removed for file in files),
            moved_from=only.moved_from.name if only and only.moved_from else None,
        )
        return event, moves


def _may_hold(effect: Effect, folder: Resource) -> bool:
    """Whether an effect changed files in a folder. It may only have made that, for another path."""
    inner = (each for each in effect.intent.resources if each.key.startswith(f"{folder.key}/"))
    is_made = effect.intent.worth == Worth.SPARE and not effect.intent.measures.get("files")
    return not (any(inner) or is_made)


def _is_in(key: str, tops: Sequence[str]) -> bool:
    return any(f"{key}/".startswith(f"{top}/") for top in tops)


def _moves(file: FileDifference, key: str) -> list[tuple[str, str]]:
    """Return the old and new key, if a move took a key, or a folder around it, away or there."""
    if file.moved_from is None:
        return []
    old, new = file.moved_from.key, file.resource.key
    return [
        (old + key[len(end) :], new + key[len(end) :]) for end in (old, new) if _is_in(key, [end])
    ]
