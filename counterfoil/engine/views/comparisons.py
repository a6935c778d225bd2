"""Asking the backends what a series of effects changed in all."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from counterfoil.engine.core.engine import Engine, recorded, sources_of
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.comparison import FileDifference, TableDifference
from counterfoil.registry.contract import LostBlob, Recorded
from counterfoil.registry.loaded_backend import LoadedBackend, openers
from counterfoil.registry.resources import Resource
from counterfoil.support.errors import Failure

Backends = Mapping[str, LoadedBackend | Failure]
"""By the digest of an effect's source."""


@dataclass
class Differences:
    """The files and tables that effects changed, and the effects that those do not account for."""

    files: list[FileDifference] = field(default_factory=list)
    tables: list[TableDifference] = field(default_factory=list)
    others: dict[str, str | None] = field(default_factory=dict)
    """By effect, with the reason if its contents cannot be shown."""


def backends_of(engine: Engine, tx: LedgerTransaction, effects: list[Effect]) -> Backends:
    return engine.backends.find(sources_of(tx, effects))


def differences(
    engine: Engine,
    effects: Sequence[Effect],
    backends: Backends,
    wanted: Callable[[Resource], bool],
) -> Differences:
    """Compare the state before and after these effects, which are given oldest first. It blocks."""
    found, payloads = Differences(), engine.ledger.scratch()
    widest = openers(each for each in backends.values() if isinstance(each, LoadedBackend))
    records: defaultdict[LoadedBackend, list[Recorded]] = defaultdict(list)
    payloads.expect(effect.intent.detail for effect in effects)
    for effect in effects:
        backend = backends[effect.intent.source]
        if isinstance(backend, Failure) or not all(map(backend.reaches, effect.intent.resources)):
            # Contents are shown only to a caller who could read them anyway.
            found.others[effect.id] = "What it touched is not configured here."
        elif not backend.traits.comparing:
            found.others[effect.id] = None
        elif effect.expired:
            found.others[effect.id] = "Its saved copies have expired or were erased."
        else:
            try:
                record = recorded(effect, payloads)
                records[widest[backend]].append(record)
            except LostBlob as lost:
                found.others[effect.id] = f"Its saved data is {lost}."
    for backend, series in records.items():
        assert backend.traits.comparing is not None
        try:
            comparison = backend.traits.comparing.net_change_of(series, payloads, wanted)
        except Failure as failure:
            # A newer release may have written a record. The other backends' work is still shown.
            found.others.update((record.effect, failure.message) for record in series)
            continue
        found.files += comparison.files
        found.tables += comparison.tables
        found.others.update(dict.fromkeys(comparison.unexplained))
    return found
