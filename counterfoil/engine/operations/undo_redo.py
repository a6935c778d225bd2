"""Choosing what `undo` and `redo` mean now, so that repeating either goes a step further.

Nothing records a position. It follows from which effects stand, and from what each finished
rollback left in place: that is not offered again, unless the rollback has been redone.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, takewhile

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.projects import last_run
from counterfoil.engine.core.results import Result
from counterfoil.engine.core.run_titles import title_of
from counterfoil.engine.effects.undo_chain import lineage, partial_undos
from counterfoil.engine.rollback import open_windows
from counterfoil.engine.rollback import plan as plans
from counterfoil.engine.rollback.patterns import divisions_of, matching
from counterfoil.engine.rollback.planner import plan_rollback
from counterfoil.engine.rollback.selection import Request
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.projects import Scope
from counterfoil.ledger.states import (
    LIVE,
    NEVER_HAPPENED,
    STANDING,
    ProposalStatus,
    RunKind,
    State,
)
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.resources import ResourceIndex
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip

_MOST_NAMED = 5


class RunName(Result):
    """A run, and what it is called."""

    run: str
    goal: str


class NextStep(Result):
    """What `undo` or `redo` comes to."""

    requests: Sequence[Request]
    """The rollbacks to make, in order. There are several only for paths of different runs."""
    project: str | None
    passed_over: Sequence[RunName] = ()
    """The latest runs that were skipped: their rest was left in place, or has no saved copies."""
    unmatched: Sequence[str] = ()
    """The paths on which nothing stands."""
    overtaken: str | None = None
    """If new work has ruled a redo out: the run of the latest rollback before that work."""


async def next_undo(engine: Engine, choices: Request) -> NextStep:
    """Find the latest run that still stands, or that of each pattern in `choices.only`."""
    await open_windows.close_before_rollback(engine, "last")
    choices = replace(choices, other_runs=choices.since is not None)
    scope = await engine.ledger.read(partial(_project_scope, engine))
    if choices.only:
        return await _by_path(engine, scope, choices)

    def find(tx: LedgerTransaction) -> NextStep:
        found = _first_of(tx, scope, choices, _standing_calls(tx, scope, choices.since))
        if choices.since is None and (unsaved := _later_unsaved_run(tx, scope, found.requests)):
            return replace(found, requests=[Request(unsaved)], passed_over=())
        return found

    return await engine.ledger.read(find)


def _later_unsaved_run(
    tx: LedgerTransaction, scope: Scope, requests: Sequence[Request]
) -> str | None:
    """Return a later run of which no change could be saved, unless an undo has gone past it.

    It takes an `undo` of its own, so that an earlier run is not undone in its place.
    """
    latest = next(tx.effects.newest_first(run=requests[0].target), None) if requests else None
    windows = tx.observations.in_runs_since(latest.at if latest else 0, scope)
    for run in dict.fromkeys(w.run for w in reversed(windows) if w.run and w.has_unsaved):
        done = (each for each in tx.proposals.of_run(run) if each.status is ProposalStatus.DONE)
        is_passed = any(kind_of(each.id) == "plan" for each in done)
        if not (is_passed or any(map(_is_call, tx.effects.newest_first(run=run)))):
            return run
    return None


async def next_redo(engine: Engine, choices: Request) -> NextStep:
    """Find the latest rollback that still stands, unless new work has been done since."""
    await open_windows.close_before_rollback(engine, "last")

    def find(tx: LedgerTransaction) -> NextStep:
        scope = _project_scope(engine, tx)
        effects = tx.effects.newest_first(scope=scope)
        recent = takewhile(lambda effect: not _is_call(effect), effects)
        found = _first_of(tx, scope, choices, _standing_undos(tx, recent))
        if found.requests or found.passed_over:
            return found
        earlier = next(_standing_undos(tx, effects), None)
        return replace(found, overtaken=earlier.run if earlier else None)

    return await engine.ledger.read(find)


def _project_scope(engine: Engine, tx: LedgerTransaction) -> Scope:
    """Return the projects in focus. Outside every project, that of the latest run."""
    is_chosen = engine.caller.means_all_projects or tx.focus.projects is not None
    if is_chosen or not any(map(_is_call, tx.effects.newest_first())):
        return tx.focus
    return Scope(projects=[tx.runs[last_run(engine, tx)].project or ""])


def _name_of(tx: LedgerTransaction, scope: Scope) -> str | None:
    return tx.projects.name_of(scope.projects[0]) if scope.projects else None


def _is_call(effect: Effect) -> bool:
    """Whether an effect is new work, and not an undo, a redo or an attempt that changed nothing."""
    return not (effect.intent.undoes or effect.intent.idle or effect.state in NEVER_HAPPENED)


def _standing_calls(tx: LedgerTransaction, scope: Scope, since: float | None) -> Iterator[Effect]:
    effects = tx.effects.newest_first(since=since, scope=scope)
    return (effect for effect in effects if _is_call(effect) and effect.state in LIVE)


def _standing_undos(tx: LedgerTransaction, effects: Iterable[Effect]) -> Iterator[Effect]:
    """Yield the undos that someone asked for. Neither a redo nor a failed commit's is one."""
    for effect in effects:
        if effect.intent.undoes and effect.state in STANDING and not effect.intent.idle:
            run = tx.runs[effect.run]
            is_draft = kind_of(target := run.target or "") == "draft"
            is_automatic = is_draft and tx.proposals[target].rollback_cause
            is_undo = len(lineage(tx, effect)) % 2 == 0
            if run.kind is RunKind.ROLLBACK and is_undo and not is_automatic:
                yield effect


def _first_of(
    tx: LedgerTransaction, scope: Scope, choices: Request, effects: Iterable[Effect]
) -> NextStep:
    """Choose the run of the first effect that has neither been left in place nor expired."""
    left, passed, requests = _left_in_place(tx, scope), dict[str, None](), []
    reopened = {"uncertain"} if choices.uncertain else set()
    reopened |= {"conflict", "blocked"} if choices.force else set()
    for effect in effects:
        if effect.expired or (effect.id in left and left[effect.id] not in reopened):
            passed[effect.run] = None
            continue
        passed.pop(effect.run, None)
        requests = [_request_for(tx, effect.run, choices, left)]
        break
    names = [RunName(run=run, goal=clip(title_of(tx, tx.runs[run]), 100)) for run in passed]
    return NextStep(requests=requests, project=_name_of(tx, scope), passed_over=names[:_MOST_NAMED])


def _request_for(
    tx: LedgerTransaction, run: str, choices: Request, left: Mapping[str, str]
) -> Request:
    """Aim the choices at a run, and add those that leave nothing to decide.

    What an earlier rollback kept is still kept, and what has expired can only stay.
    """
    covered = tx.effects.of_run(run)
    if choices.since is not None:
        project = Scope(projects=[tx.runs[run].project or ""])
        covered = list(_standing_calls(tx, project, choices.since))
    kept = [each.id for each in covered if each.state in LIVE and left.get(each.id) == "keep"]
    erased = {name for run in {each.run for each in covered} for name in tx.expiry.erased_in(run)}
    expired = [each.id for each in covered if each.expired or each.id in erased]
    return replace(choices, target=run, keep=[*choices.keep, *kept], leave=expired)


def _left_in_place(tx: LedgerTransaction, scope: Scope) -> dict[str, str]:
    """Return `Proposal.left` for all finished rollbacks, less what has been redone since."""
    left: dict[str, tuple[str, float]] = {}
    for plan in tx.proposals.newest_first([ProposalStatus.DONE], scope=scope):
        if plan.left and not (plan.own_run and tx.runs[plan.own_run].rolled_back):
            for effect, action in plan.left.items():
                left.setdefault(effect, (action, plan.created_at))
    redone = {
        undo.intent.undoes
        for undo in tx.effects.undoing_any(list(left))
        if undo.state is State.UNDONE and undo.at > left[str(undo.intent.undoes)][1]
    }
    return {effect: action for effect, (action, _) in left.items() if effect not in redone}


async def _by_path(engine: Engine, scope: Scope, choices: Request) -> NextStep:
    latest = {path: await _latest_on(engine, scope, choices, path) for path in choices.only}
    standing = sorted(((e.seq, e.run, path) for path, e in latest.items() if e), reverse=True)
    paths: dict[str, list[str]] = {}
    for _, run, path in standing:
        paths.setdefault(standing[0][1] if choices.other_runs else run, []).append(path)
    if len(paths) > 1 and (choices.keep or choices.force):
        message = "Those paths were last changed by different runs."
        raise Failure("invalid_arguments", message, hint="To keep or force, undo one at a time.")
    return NextStep(
        requests=[replace(choices, target=run, only=only) for run, only in paths.items()],
        project=await engine.ledger.read(lambda tx: _name_of(tx, scope)),
        unmatched=[path for path, effect in latest.items() if effect is None],
    )


async def _latest_on(engine: Engine, scope: Scope, choices: Request, path: str) -> Effect | None:
    """Return the latest effect whose work still stands on a path or a glob."""

    def may_match(effect: Effect) -> bool:
        is_named = kind_of(path) == "effect" and effect.id.startswith(path.partition("#")[0])
        return is_named or bool(ResourceIndex(effect.intent.resources).matching(path))

    def candidates(tx: LedgerTransaction) -> tuple[list[Effect], set[str]]:
        left = _left_in_place(tx, scope)
        near = filter(may_match, _standing_calls(tx, scope, choices.since))
        found = [effect for effect in near if left.get(effect.id) != "stays"]
        return found, set(partial_undos(tx, found))

    near, partly_undone = await engine.ledger.read(candidates)
    for run, group in groupby(near, lambda effect: effect.run):
        divisions = await divisions_of(engine, effects := list(group), [path])
        try:
            named = matching([path], effects, divisions, "only").keys()
        except Failure as failure:
            if failure.code != "not_found":
                raise
            continue
        # Only a plan can tell whether this path is among the parts that have been undone.
        if named <= partly_undone and await _is_undone(engine, run, path):
            continue
        return next(effect for effect in effects if effect.id in named)
    return None


async def _is_undone(engine: Engine, run: str, path: str) -> bool:
    preview = await plan_rollback(engine, Request(run, only=[path], uncertain=True))
    payloads = engine.ledger.payloads()
    plan = await engine.ledger.read(lambda tx: plans.load(payloads, tx.proposals[preview.plan]))
    # An undo that leaves some rows counts as a change, even if it finds no row to take back.
    return not plan.conflicts and (preview.changes_nothing or plan.measures == {"rows": 0})
