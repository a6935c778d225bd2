"""Working out which project a person's command is about, and which run `last` means."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import FieldGroup
from counterfoil.engine.core.run_titles import title_of
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.projects import EVERY_RUN, Project, Scope
from counterfoil.ledger.runs import Run
from counterfoil.ledger.states import LIVE, NEVER_HAPPENED
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure
from counterfoil.support.paths import real_path, within
from counterfoil.support.values import clip

_RECENT_SECONDS = 24 * 3600


class Origin(FieldGroup):
    """Where a run's work was done, and through which program."""

    project: str | None
    client: str | None


class ProjectChoice(NamedTuple):
    """A project, and its latest run."""

    project: str | None
    run: str
    goal: str


class SeveralProjects(Failure):
    """`last` could mean the latest run of any of these projects."""

    def __init__(self, tx: LedgerTransaction, runs: Sequence[Run]) -> None:
        self.choices = [
            ProjectChoice(tx.projects.name_of(run.project), run.id, clip(title_of(tx, run), 100))
            for run in runs
        ]
        listed = (f'  {run} "{goal}" in {project}' for project, run, goal in self.choices)
        advice = "Name the run, or run this in the project's folder, or give --project DIR."
        super().__init__(
            "invalid_arguments",
            "\n".join(
                ("Several projects have work from the last day that is not undone:", *listed)
            ),
            hint="Name the run.",
            for_a_person=advice,
        )


def origin_of(tx: LedgerTransaction, run: Run) -> Origin:
    """Return the names of a run's project and client."""
    return Origin(project=tx.projects.name_of(run.project), client=run.client)


async def focus_on_project(engine: Engine, place: str, *, required: bool) -> Engine:
    """Return a person's engine whose lists and `last` are limited to one project.

    `place` is a folder within the project. If a project is `required`, `place` may also be its name
    or a target, and finding no project is an error. Otherwise finding none means all projects.
    """
    known = await engine.ledger.read(lambda tx: tx.projects.all())
    named = [project for project in known if required and place in (project.name, *project.targets)]
    found = named or _projects_containing(known, place)
    if required and not found:
        names = "; ".join(project.name for project in known[:20])
        hint = f"The projects are: {names}." if known else "This ledger has no runs yet."
        raise Failure("not_found", f"No project holds {clip(place, 300)}.", hint=hint)
    focus = Scope(projects=[project.id for project in found]) if found else EVERY_RUN
    return replace(engine, ledger=engine.ledger.seen_by(EVERY_RUN, focus))


def _projects_containing(projects: Sequence[Project], folder: str) -> list[Project]:
    """Return the projects that have the innermost of the roots that contain a folder."""
    folder = os.path.normcase(real_path(os.path.expanduser(folder)))
    around = [
        (len(root), project)
        for project in projects
        for root in project.roots
        if within(folder, os.path.normcase(root))
    ]
    innermost = max((depth for depth, _ in around), default=0)
    return [project for depth, project in around if depth == innermost]


def last_run(engine: Engine, tx: LedgerTransaction) -> str:
    """Return the id of the run that `last` means: the one that made the latest change.

    Undos do not count. A change that could not be saved does, so that an earlier run is not undone
    in its place. An agent without a token gets its own conversation's run. A person gets
    `SeveralProjects` if more than one project in focus has recent work.
    """
    latest = next(_changes(tx.effects.newest_first(scope=tx.focus)), None)
    if session := engine.caller.session:
        changes = _changes(tx.effects.newest_first(scope=tx.focus))
        own = next((each for each in changes if tx.runs[each.run].session == session), None)
        if run := _unsaved_since(tx, own, session) or (own and own.run):
            return run
    is_agent = engine.caller.conversation is not None
    unsaved = None if is_agent else _unsaved_since(tx, latest)
    if not (run := unsaved or (latest and latest.run)):
        where = "ledger" if tx.focus == EVERY_RUN else "project"
        raise Failure("not_found", f"No run in this {where} has changed anything.")
    if is_agent:
        return _last_run_of_conversation(engine, tx)
    if engine.caller.is_person and not engine.caller.means_all_projects:
        _refuse_if_ambiguous(tx)
    return run


def _unsaved_since(tx: LedgerTransaction, effect: Effect | None, session: str = "") -> str | None:
    """Return the latest run in which a command after this effect changed something unsaved."""
    windows = reversed(tx.observations.in_runs_since(effect.at if effect else 0, tx.focus))
    # What a conversation's command changed beside another's may all be in the other's run.
    changing = (w for w in windows if w.has_unsaved or (session and w.shares))
    return next((w.run for w in changing if session in ("", w.session)), None)


def run_before(tx: LedgerTransaction, run: Run) -> Run | None:
    """Return the run that had made the latest change in a run's project when that began."""
    scope = Scope(tx.focus.caller, [run.project or ""])
    changes = _changes(tx.effects.newest_first(scope=scope))
    return next((tx.runs[effect.run] for effect in changes if effect.at <= run.started_at), None)


def _changes(effects: Iterator[Effect]) -> Iterator[Effect]:
    """Leave out the undos, and the effects that changed nothing."""
    return (
        effect
        for effect in effects
        if not (effect.intent.undoes or effect.intent.idle or effect.state in NEVER_HAPPENED)
    )


def _last_run_of_conversation(engine: Engine, tx: LedgerTransaction) -> str:
    assert engine.caller.conversation is not None
    newest = (_changes(tx.effects.newest_first(run=run)) for run in engine.caller.conversation.runs)
    if own := [effect for changes in newest if (effect := next(changes, None))]:
        return max(own, key=lambda effect: effect.seq).run
    # A client may restart its server in the middle of a conversation. So a server that has changed
    # nothing inherits the last run of the same client's ended server, but never of a live server.
    run_of = cache(tx.runs.__getitem__)
    runs = (run_of(effect.run) for effect in _changes(tx.effects.newest_first(scope=tx.focus)))
    ended = next(
        (
            run
            for run in runs
            if not (run.session or engine.ledger.alive(run.conversation or run.process))
        ),
        None,
    )
    if ended and engine.caller.may_use_client(ended.client):
        return ended.id
    raise Failure(
        "not_found",
        "This conversation has changed nothing, so it has no last run.",
        hint="If the person means another conversation's work, find its run with list_runs.",
    )


def _refuse_if_ambiguous(tx: LedgerTransaction) -> None:
    projects = tx.focus.projects or [project.id for project in tx.projects.all()]
    if len(projects) < 2:
        return
    scopes = [Scope(projects=[project]) for project in projects]
    if len(busy := [scope for scope in scopes if _has_recent_standing_work(tx, scope)]) > 1:
        latest = [next(_changes(tx.effects.newest_first(scope=scope))) for scope in busy]
        latest.sort(key=lambda effect: -effect.seq)
        raise SeveralProjects(tx, [tx.runs[effect.run] for effect in latest])


def _has_recent_standing_work(tx: LedgerTransaction, scope: Scope) -> bool:
    effects = tx.effects.newest_first(scope=scope)
    recent = takewhile(lambda effect: tx.now - effect.at <= _RECENT_SECONDS, effects)
    return any(effect.state in LIVE for effect in _changes(recent))
