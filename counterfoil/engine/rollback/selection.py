"""Choosing the effects that a rollback covers."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.projects import last_run
from counterfoil.engine.effects.undo_chain import hidden_from, lineage
from counterfoil.engine.effects.undo_order import undo_order
from counterfoil.engine.rollback import coverage
from counterfoil.engine.rollback.reappeared_effects import may_have_reappeared
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.runs import Run
from counterfoil.ledger.states import LIVE, REVERSED, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.resources import Resource, ResourceIndex
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip

MAX_GLOBS = 100
MAX_GLOB_CHARACTERS = 5000


@dataclass(frozen=True)
class Request:
    """What to roll back, and the choices that go with it. A plan stores these fields by name.

    `only`, `keep` and `force` hold effect ids, paths or globs, or `EFFECT#N` for an Nth part.
    """

    target: str
    only: Sequence[str] = ()
    keep: Sequence[str] = ()
    force: Sequence[str] = ()
    partial: bool = False
    current_definition: bool = False
    """Undo declared tools as they are declared today. Only a person can ask for this."""
    uncertain: bool = False
    """Also undo the observed changes that may be someone else's. Only a person can ask for this."""
    leave: Sequence[str] = ()
    """The ids of the effects whose conflicts are settled by keeping the later work."""
    since: float | None = None
    """Undo only what was done from this time on."""
    other_runs: bool = False
    """With `since`: cover the project's other runs too. For an agent, those of its conversation."""


@dataclass(frozen=True)
class Selection:
    """The effects that a request covers, before any undo has been prepared."""

    run: Run
    effects: list[Effect]
    """The effects to undo, in undo order."""
    kept: list[Effect]
    """The effects that `keep` excluded."""
    uncertain: list[tuple[Effect, str]]
    """The effects that are left because they may be someone else's work, each with the reason."""
    whole: bool
    """The selection covers the whole run."""
    already_undone: int
    """How many of the target's effects have been undone already."""
    hidden: Mapping[str, set[str]]
    """For each effect that was rolled back while hidden, the selected effects that hide it."""
    maybe_reappeared: list[Effect]
    """Effects that were marked undone without any change, so their work may be in place again."""


def complete_target(engine: Engine, tx: LedgerTransaction, given: str, *also: str) -> str:
    """Expand `last` or an id's prefix to a target's full id. `also` allows more kinds of id."""
    if given == "last":
        return last_run(engine, tx)
    return tx.complete(given, "run", "checkpoint", "effect", "draft", *also)


async def full_id(engine: Engine, given: str) -> str:
    """Expand a prefix of an id of any kind, or `last`."""
    return await engine.ledger.read(lambda tx: complete_target(engine, tx, given, "plan"))


def complete_run(engine: Engine, tx: LedgerTransaction, given: str) -> str:
    """Expand `last` or an id's prefix to a run's full id."""
    return last_run(engine, tx) if given == "last" else tx.complete(given, "run")


def scope(tx: LedgerTransaction, target: str) -> tuple[Run, list[Effect]]:
    """Return a target's run, and the target's effects in every state."""
    kind = kind_of(target)
    if kind == "effect":
        effect = tx.effects[target]
        return tx.runs[effect.run], _with_observed(tx, effect.run, [effect])
    if kind == "draft":
        run = tx.proposals[target].run
        return tx.runs[run], _with_observed(tx, run, tx.effects.of_draft(target))
    if kind == "checkpoint":
        checkpoint = tx.runs.checkpoint(target)
        return tx.runs[checkpoint.run], tx.effects.since(checkpoint.run, checkpoint.after)
    return tx.runs[target], tx.effects.of_run(target)


def _with_observed(tx: LedgerTransaction, run: str, effects: list[Effect]) -> list[Effect]:
    """Add what scans found of the commands that these effects ran."""
    ids = {effect.id for effect in effects}
    windows = {window.id for window in tx.observations.of_run(run) if window.effect in ids}
    found = tx.effects.of_run(run) if windows else ()
    return [*effects, *(effect for effect in found if effect.intent.observed in windows)]


def select(tx: LedgerTransaction, request: Request, reappeared: Container[str] = ()) -> Selection:
    """Choose the effects for a request, whose target must be a full id.

    The effects in `reappeared` count as undone in the ledger, but are treated as applied.
    """
    run, candidates = scope(tx, request.target)
    for effect in candidates:
        if effect.id in reappeared and effect.state is State.UNDONE:
            effect.state = State.APPLIED
    live = [effect for effect in candidates if effect.state in LIVE]
    wanted = matching(request.only, candidates, "only") if request.only else None
    asked = [effect for effect in candidates if wanted is None or effect.id in wanted]
    chosen = {effect.id: effect for effect in asked if effect.state in LIVE}
    hidden = _add_dependents(tx, asked, chosen)
    known = [*candidates, *chosen.values()]
    to_keep = matching(request.keep, known, "keep")
    matching(request.force, known, "force", within=True)
    kept = [chosen.pop(effect) for effect in list(chosen) if effect in to_keep]
    doubted = {} if request.uncertain else coverage.doubts(tx, undo_order(chosen.values()))
    uncertain = [(chosen.pop(effect), why) for effect, why in doubted.items()]
    whole = request.target == run.id and all(effect.id in chosen for effect in live)
    whole = whole and (bool(live) or not run.wound_up)
    already_undone = sum(effect.state in REVERSED for effect in candidates)
    maybe_reappeared = [
        effect for effect in asked if effect.id not in chosen and may_have_reappeared(tx, effect)
    ]
    ordered = (undo_order(chosen.values()), undo_order(kept))
    return Selection(run, *ordered, uncertain, whole, already_undone, hidden, maybe_reappeared)


def _add_dependents(
    tx: LedgerTransaction, asked: list[Effect], chosen: dict[str, Effect]
) -> dict[str, set[str]]:
    """Add to `chosen` the effects, from any run, that have to be undone with the chosen ones.

    Those are declared dependents, and hidden effects that the undos may restore. Returns
    `Selection.hidden`.
    """
    hidden: dict[str, set[str]] = {}
    undone_with: dict[str, str] = {}
    """For each effect whose work will be removed, the chosen effect whose undo removes it."""
    frontier = asked
    while frontier:
        reached = [(link.id, effect.id) for effect in frontier for link in lineage(tx, effect)[::2]]
        undone_with.update(pair for pair in reached if pair[1] in chosen)
        pulled: dict[str, Effect] = {}
        for dependent in tx.effects.dependents([link for link, _ in reached]):
            causes = {
                undone_with[cause] for cause in dependent.intent.depends_on if cause in undone_with
            }
            # A declared dependent cannot stand without its cause.
            if causes and dependent.state in LIVE and not dependent.intent.undoes:
                pulled[dependent.id] = dependent
            call = hidden_from(tx, dependent)
            if call is None or (call.id in undone_with and call.id not in hidden):
                continue
            # A live call with no cause left was restored by a rollback that was then interrupted.
            if causes or call.state in LIVE:
                hidden.setdefault(call.id, set()).update(causes)
                pulled[call.id] = call
        frontier = [effect for effect in pulled.values() if effect.id not in chosen]
        chosen.update(pulled)
    return hidden


def matching(
    patterns: Sequence[str], effects: Sequence[Effect], option: str, *, within: bool = False
) -> set[str]:
    """Return the ids of the effects that the patterns match.

    A pattern that matches nothing is probably a mistake, and is refused. With `within`, a glob may
    match nothing. `option` names the argument in errors.
    """
    _check_globs(patterns, option)
    picked: set[str] = set()
    ids = {effect.id for effect in effects} if patterns else set()
    touching: dict[Resource, list[str]] = {}
    for effect in effects if patterns else ():
        for resource in effect.intent.resources:
            touching.setdefault(resource, []).append(effect.id)
    index = ResourceIndex(touching)
    for pattern in dict.fromkeys(patterns):
        found = ids & {pattern} or {
            effect_id for resource in index.matching(pattern) for effect_id in touching[resource]
        }
        if pattern not in ids and kind_of(pattern) == "effect":
            found.update(effect_id for effect_id in ids if effect_id.startswith(pattern))
        if len(found) > 1 and any(effect_id.startswith(pattern) for effect_id in found):
            raise Failure("invalid_arguments", f"Several effects' ids start with '{pattern}'.")
        # A glob for `force` may be meant for a file inside a folder that an effect names.
        if not found and not (within and "*" in pattern):
            raise Failure(
                "not_found",
                f"'{clip(pattern, 200)}', given for {option}, matches no effect of the target.",
                hint="Give an effect's id, or a path or glob as the effects' summaries spell it.",
            )
        picked |= found
    return picked


def _check_globs(patterns: Sequence[str], option: str) -> None:
    """Limit the globs, since each is compared with every resource while other reads wait."""
    globs = {pattern for pattern in patterns if "*" in pattern or "?" in pattern}
    if len(globs) > MAX_GLOBS or sum(map(len, globs)) > MAX_GLOB_CHARACTERS:
        raise Failure(
            "too_large",
            f"{option} takes at most {MAX_GLOBS} globs, of {MAX_GLOB_CHARACTERS:,} characters in "
            "all.",
            hint="Give wider globs, or plain paths.",
        )


def runs_of(effects: Iterable[Effect], run: str) -> list[str]:
    """Return `run`, followed by the other runs that these effects belong to."""
    return list(dict.fromkeys((run, *(effect.run for effect in effects))))
