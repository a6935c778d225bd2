"""Finding the effects, and the parts of them, that `only`, `keep` and `force` name."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from anyio import to_thread

from counterfoil.engine.core.engine import Engine, recorded, sources_of
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.ids import kind_of
from counterfoil.registry.contract import LostBlob, Parts
from counterfoil.registry.resources import Footprint, Resource, ResourceIndex
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip, counted

MAX_GLOBS = 100
MAX_GLOB_CHARACTERS = 5000


class Division(NamedTuple):
    """The parts into which an effect can be split."""

    named: Sequence[Resource]
    """Its files or rows, which paths and globs match."""
    numbered: Sequence[Resource]
    """What `EFFECT#N` counts. An edited text's hunks are here if some pattern has that form."""


Divisions = Mapping[str, Division]
Picks = dict[str, set[str] | None]
"""By effect, the keys of the parts that were named. None stands for all of the effect."""


async def divisions_of(engine: Engine, effects: list[Effect], patterns: Sequence[str]) -> Divisions:
    """Ask the backends for the effects' parts, if any pattern could name less than an effect."""
    numbering = tuple(prefix for prefix, number in map(_split, patterns) if number is not None)
    if all(kind_of(pattern) == "effect" for pattern in patterns):
        effects = [effect for effect in effects if effect.id.startswith(numbering)]
    if not effects:
        return {}
    backends = engine.backends.find(await engine.ledger.read(lambda tx: sources_of(tx, effects)))
    payloads, blobs = engine.ledger.payloads(), engine.ledger.scratch()

    def divide() -> Divisions:
        found = {}
        payloads.expect(effect.intent.detail for effect in effects)
        for effect in effects:
            backend = backends[effect.intent.source]
            if isinstance(backend, Failure) or not (dividing := backend.traits.dividing):
                continue
            # What keeps this from being read is reported when the undo is prepared.
            with suppress(LostBlob, Failure):
                record = recorded(effect, payloads)
                numbered = named = dividing.parts_of(record, blobs, finest=False)
                if effect.id.startswith(numbering):
                    numbered = dividing.parts_of(record, blobs, finest=True)
                if numbered:
                    found[effect.id] = Division(named, numbered)
        return found

    return await to_thread.run_sync(divide)


def _split(pattern: str) -> tuple[str, int | None]:
    """Split `EFFECT#N`. Any other pattern has no number."""
    effect, _, number = pattern.partition("#")
    is_numbered = kind_of(effect) == "effect" and number.isdecimal() and len(number) < 10
    return (effect, int(number)) if is_numbered else (pattern, None)


def matching(
    patterns: Sequence[str], effects: Sequence[Effect], divisions: Divisions, option: str
) -> Picks:
    """Return what the patterns match. `option` names the argument in errors.

    A pattern that matches nothing is probably a mistake, and is refused.
    """
    if not patterns:
        return {}
    check_globs(patterns, option)
    ids, owners = {effect.id for effect in effects}, _owners(effects, divisions)
    index, keys = ResourceIndex(owners), dict[str, set[str | None]]()
    for given in dict.fromkeys(patterns):
        pattern, number = _split(given)
        if effect := _effect_named(pattern, ids):
            found = [(effect, _numbered(effect, number, divisions))]
        else:
            found = [owner for resource in index.matching(given) for owner in owners[resource]]
        # A glob for `force` may be meant for something that only a conflict names.
        if not found and not (option == "force" and "*" in given):
            raise Failure(
                "not_found",
                f"'{clip(given, 200)}', given for {option}, matches no effect of the target.",
                hint="Give an effect's id, or a path or glob as the effects' summaries spell it.",
            )
        for effect, key in found:
            keys.setdefault(effect, set()).add(key)
    picks: Picks = {}
    for effect, named in keys.items():
        some = set(filter(None, named))
        picks[effect] = some if None not in named and others(divisions[effect], some) else None
    return picks


def others(division: Division, keys: set[str]) -> set[str]:
    """Return the keys of the parts that are neither among some keys nor inside them."""
    given = Parts(kept=keys)
    return {part.key for part in division.numbered if not given.keeps(part)}


def _owners(
    effects: Sequence[Effect], divisions: Divisions
) -> dict[Resource, list[tuple[str, str | None]]]:
    """For each resource: the effects that touch it, each with its key if it is only a part."""
    owners: dict[Resource, list[tuple[str, str | None]]] = {}
    for effect in effects:
        parts = divisions[effect.id].named if effect.id in divisions else ()
        for part in parts:
            owners.setdefault(part, []).append((effect.id, part.key))
        divided = Footprint(parts)
        for resource in effect.intent.resources:
            if not divided.overlaps([resource]):
                owners.setdefault(resource, []).append((effect.id, None))
    return owners


def _effect_named(prefix: str, ids: set[str]) -> str | None:
    if prefix in ids or kind_of(prefix) != "effect":
        return prefix if prefix in ids else None
    if len(found := [effect for effect in ids if effect.startswith(prefix)]) > 1:
        raise Failure("invalid_arguments", f"Several effects' ids start with '{prefix}'.")
    return found[0] if found else None


def _numbered(effect: str, number: int | None, divisions: Divisions) -> str | None:
    parts = divisions[effect].numbered if effect in divisions else ()
    if number is not None and not 0 < number <= (total := len(parts) or 1):
        raise Failure("not_found", f"{effect} has {counted(total, 'part')}, and no part {number}.")
    return parts[number - 1].key if parts and number else None


def check_globs(patterns: Sequence[str], option: str) -> None:
    """Limit the globs, since each is compared with every resource while other reads wait."""
    globs = {pattern for pattern in patterns if "*" in pattern or "?" in pattern}
    if len(globs) > MAX_GLOBS or sum(map(len, globs)) > MAX_GLOB_CHARACTERS:
        raise Failure(
            "too_large",
            f"{option} takes at most {MAX_GLOBS} globs, of {MAX_GLOB_CHARACTERS:,} characters in "
            "all.",
            hint="Give wider globs, or plain paths.",
        )
