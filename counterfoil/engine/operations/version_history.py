"""Working out from the ledger what one file held at an earlier moment.

The ledger knows a file only just before and just after each effect, and anyone may change it in
between. So a version is certain only if the records on both sides of the moment agree, or if the
later one was last written before that moment.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from counterfoil.engine.core.engine import Engine, recorded, sources_of
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.states import HAPPENED
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import LostBlob
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.registry.resources import Resource
from counterfoil.registry.tool import EffectClass
from counterfoil.registry.versions import Version, Versions
from counterfoil.support.errors import Failure

_EVERY = 2**62
_TICK_SECONDS = 0.02
"""A file's time can lag the clock by a tick of the kernel."""


@dataclass(frozen=True)
class Moment:
    """A point in the history: a time or, if `seq` is given, just before that effect."""

    at: float
    seq: int | None = None

    def precedes(self, effect: Effect) -> bool:
        return effect.at > self.at if self.seq is None else effect.seq >= self.seq


class Record(NamedTuple):
    """A version, and the effect that saved it. The present version has no effect."""

    version: Version
    effect: Effect | None


def effects_on(tx: LedgerTransaction, key: str) -> list[Effect]:
    """Return the effects in any state at, in or around a key, oldest first."""
    return tx.effects.overlapping([Resource(key, "")], 0, most=_EVERY)[::-1]


class VersionHistory:
    """Reads one file's history, following it through moves. Its methods block."""

    def __init__(self, engine: Engine, tx: LedgerTransaction, versions: Versions) -> None:
        self._engine = engine
        self._tx = tx
        self._versions = versions
        self._payloads = engine.ledger.payloads()
        self.gap: Effect | None = None
        """An effect after the moment that may have changed the file, and has no saved copy."""

    def at(self, key: str, moment: Moment) -> tuple[Record, bool]:
        """Return the version at a moment and True, or else the last one known by then and False.

        Raises if the ledger has neither.
        """
        earlier = self._last_before(key, moment)
        later, has_moved = self._first_after(key, moment)
        if self._is_certain(earlier, later, moment, is_direct=not (has_moved or self.gap)):
            return later, True
        if earlier:
            return earlier, False
        raise self._unknown(key, later)

    def _is_certain(
        self, earlier: Record | None, later: Record, moment: Moment, *, is_direct: bool
    ) -> bool:
        version = later.version
        if is_direct and later.effect and later.effect.seq == moment.seq:
            return True
        if is_direct and earlier and earlier.version.contents == version.contents:
            # A file that was rewritten with the same contents is no cause for doubt.
            return True
        if version.contents is None:
            return is_direct and earlier is None and later.effect is not None
        if version.written_at is None or version.written_at > moment.at:
            return False
        if (
            earlier is None
            or earlier.effect is None
            or earlier.version.contents == version.contents
        ):
            return True
        # A file that was moved into place keeps its older time, which then proves nothing.
        return version.written_at >= earlier.effect.at - _TICK_SECONDS

    def _first_after(self, key: str, moment: Moment) -> tuple[Record, bool]:
        """Return the first version recorded after a moment, and whether a move led to it."""
        has_moved = False
        while True:
            later = [effect for effect in effects_on(self._tx, key) if moment.precedes(effect)]
            for effect, sides in self._changes(later, key):
                if sides is None:
                    self.gap = self.gap or effect
                elif sides[0].moved is None:
                    return Record(sides[0], effect), has_moved
                else:
                    key, moment, has_moved = sides[0].moved, Moment(0, effect.seq + 1), True
                    break
            else:
                return Record(self._versions.present(key), None), has_moved

    def _last_before(self, key: str, moment: Moment) -> Record | None:
        while True:
            earlier = [each for each in effects_on(self._tx, key) if not moment.precedes(each)]
            effect, sides = next(self._changes(earlier[::-1], key), (None, None))
            if effect is None or sides is None:
                return None
            if sides[1].moved is None:
                return Record(sides[1], effect)
            key, moment = sides[1].moved, Moment(0, effect.seq)

    def _changes(
        self, effects: list[Effect], key: str
    ) -> Iterator[tuple[Effect, tuple[Version, Version] | None]]:
        """Yield the effects that changed a key, with its versions, or None if those are lost."""
        effects = [each for each in effects if each.state in HAPPENED and not each.intent.idle]
        backends = self._engine.backends.find(sources_of(self._tx, effects))
        for effect in effects:
            if (versions := versions_of(backends, effect)) is None:
                continue
            is_unsaved = effect.intent.effect_class is EffectClass.IRREVERSIBLE
            try:
                if effect.expired or (is_unsaved and effect.intent.observed):
                    yield effect, None
                elif sides := versions.around(recorded(effect, self._payloads), key):
                    yield effect, sides
            except LostBlob:
                yield effect, None

    def _unknown(self, key: str, later: Record) -> Failure:
        why = "something else has changed it since, and no effect saved it before that"
        if self.gap:
            why = f"{self.gap.id} ({self.gap.intent.summary}) has no saved copy of it"
        hint = "`counterfoil log PATH` lists the effects on it."
        if later.effect:
            hint = f"The next version that it knows is the one before {later.effect.id}. {hint}"
        return Failure("not_found", f"The ledger cannot know {key} as it was: {why}.", hint=hint)


def versions_of(backends: Mapping[str, LoadedBackend | Failure], effect: Effect) -> Versions | None:
    """Return the reader of an effect's versions, if its backend can be reached and has one."""
    backend = backends[effect.intent.source]
    versioning = None if isinstance(backend, Failure) else backend.traits.versioning
    return versioning.versions if versioning else None
