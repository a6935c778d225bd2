"""Choosing the effects that a rollback covers."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.projects import last_run
from counterfoil.engine.effects.undo_chain import hidden_from, lineage
from counterfoil.engine.effects.undo_order import undo_order
from counterfoil.engine.rollback import coverage
from counterfoil.engine.rollback.patterns import Divisions, Picks, matching, others
from counterfoil.engine.rollback.reappeared_effects import may_have_reappeared
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.observations import Observation
from counterfoil.ledger.runs import Run
from counterfoil.ledger.states import LIVE, REVERSED, State
from counterfoil.ledger.transactions import LedgerTransaction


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
    runs: Sequence[str] = ()
    """What `other_runs` came to when the plan was made."""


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
    kept_parts: Mapping[str, set[str]]
    """For each effect that `only` or `keep` divides, the keys of the parts that stay."""
    named_parts: Picks
    """What `only` names of the effects that `keep` does not. See `Parts.named`."""
    forced: Picks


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


def run_of(tx: LedgerTransaction, target: str) -> Run:
    """Return the run that a target is in, or that it is."""
    match kind_of(target):
        case "effect":
            return tx.runs[tx.effects[target].run]
        case "draft":
            return tx.runs[tx.proposals[target].run]
        case "checkpoint":
            return tx.runs[tx.runs.checkpoint(target).run]
    return tx.runs[target]


def scope(tx: LedgerTransaction, target: str) -> tuple[Run, list[Effect]]:
    """Return a target's run, and the target's effects in every state."""
    run = run_of(tx, target)
    match kind_of(target):
        case "effect":
            return run, _with_observed(tx, run.id, [tx.effects[target]])
        case "draft":
            return run, _with_observed(tx, run.id, tx.effects.of_draft(target))
        case "checkpoint":
            return run, tx.effects.since(run.id, tx.runs.checkpoint(target).after)
    shared = _shared_by(tx, tx.observations.of_run(target))
    return run, [*tx.effects.of_run(target), *(each for each in shared if each.run != target)]


def _shared_by(tx: LedgerTransaction, windows: Iterable[Observation]) -> list[Effect]:
    """Return what changed while these commands overlapped with others, in whichever run it is."""
    ids = {share for window in windows for share in window.shares}
    runs = {share.run for share in map(tx.observations.get, ids) if share and share.run}
    found = (effect for run in sorted(runs) for effect in tx.effects.of_run(run))
    return [effect for effect in found if effect.intent.observed in ids]


def _with_observed(tx: LedgerTransaction, run: str, effects: list[Effect]) -> list[Effect]:
    """Add what scans found of the commands that these effects ran."""
    ids = {effect.id for effect in effects}
    windows = {w.id: w for w in tx.observations.of_run(run) if w.effect in ids}
    found = tx.effects.of_run(run) if windows else ()
    alone = (effect for effect in found if effect.intent.observed in windows)
    return [*effects, *alone, *_shared_by(tx, windows.values())]


def completed(engine: Engine, tx: LedgerTransaction, request: Request) -> Request:
    """Return the request with its target's full id, and with the other runs that it covers."""
    target = complete_target(engine, tx, request.target)
    if request.since is None or not request.other_runs:
        return replace(request, target=target, runs=())
    runs = _runs_since(engine, tx, run_of(tx, target), request.since)
    return replace(request, target=target, runs=runs)


def _runs_since(engine: Engine, tx: LedgerTransaction, run: Run, since: float) -> list[str]:
    """Return the runs of a run's project, or of an agent's conversation, that made recent calls."""
    project, caller = replace(tx.focus, projects=[run.project or ""]), engine.caller
    recent = tx.effects.newest_first(since=since, scope=project)
    runs = map(tx.runs.__getitem__, {effect.run for effect in recent if not effect.intent.undoes})
    own = caller.conversation.runs if caller.conversation else ()

    def is_own(other: Run) -> bool:
        if other.session or run.session:
            return other.session == run.session
        return other.id in own or (not own and other.caller == run.caller)

    return sorted(other.id for other in runs if caller.is_person or is_own(other))


def candidates_for(tx: LedgerTransaction, request: Request) -> list[Effect]:
    """Return the effects, in every state, from which a request chooses."""
    run, effects = scope(tx, request.target)
    if request.since is None:
        return effects
    effects += (
        each for other in request.runs if other != run.id for each in tx.effects.of_run(other)
    )
    return list({effect.id: effect for effect in effects if effect.at >= request.since}.values())


def select(
    tx: LedgerTransaction, request: Request, divisions: Divisions, reappeared: Container[str] = ()
) -> Selection:
    """Choose the effects for a request, whose target must be a full id.

    The effects in `reappeared` count as undone in the ledger, but are treated as applied.
    """
    run, candidates = run_of(tx, request.target), candidates_for(tx, request)
    for effect in candidates:
        if effect.id in reappeared and effect.state is State.UNDONE:
            effect.state = State.APPLIED
    everything = candidates if request.since is None else tx.effects.of_run(run.id)
    live = [effect for effect in everything if effect.state in LIVE]
    wanted = matching(request.only, candidates, divisions, "only")
    asked = [effect for effect in candidates if not request.only or effect.id in wanted]
    chosen = {effect.id: effect for effect in asked if effect.state in LIVE}
    hidden = _add_dependents(tx, asked, chosen)
    known = [*candidates, *chosen.values()]
    to_keep = matching(request.keep, known, divisions, "keep")
    forced = matching(request.force, known, divisions, "force")
    kept_parts = {
        effect: others(divisions[effect], keys) for effect, keys in wanted.items() if keys
    }
    kept = []
    for named in chosen.keys() & to_keep:
        keys = kept_parts[named] = kept_parts.get(named, set()) | (to_keep[named] or set())
        if to_keep[named] is None or not others(divisions[named], keys):
            kept.append(chosen.pop(named))
    doubted = {} if request.uncertain else coverage.doubts(tx, undo_order(chosen.values()))
    uncertain = [(chosen.pop(effect), why) for effect, why in doubted.items()]
    whole = request.target == run.id and all(effect.id in chosen for effect in live)
    whole = whole and (bool(live) or not run.wound_up)
    # A run that changed only what is not saved must not come to be listed as recovered.
    if not candidates and any(window.has_unsaved for window in tx.observations.of_run(run.id)):
        whole = False
    already_undone = sum(effect.state in REVERSED for effect in candidates)
    maybe_reappeared = [
        effect for effect in asked if effect.id not in chosen and may_have_reappeared(tx, effect)
    ]
    ordered = (undo_order(chosen.values()), undo_order(kept))
    return Selection(
        run,
        *ordered,
        uncertain,
        whole,
        already_undone,
        hidden,
        maybe_reappeared,
        kept_parts,
        {effect: keys for effect, keys in wanted.items() if effect not in to_keep},
        forced,
    )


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


def runs_of(effects: Iterable[Effect], run: str) -> list[str]:
    """Return `run`, followed by the other runs that these effects belong to."""
    return list(dict.fromkeys((run, *(effect.run for effect in effects))))
