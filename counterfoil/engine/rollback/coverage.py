"""What a rollback cannot be sure of: changes that may be someone else's, or were not recorded."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from counterfoil.engine.core.engine import Engine, sources_of
from counterfoil.engine.core.projects import run_before
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.observations import Observation
from counterfoil.ledger.projects import Scope
from counterfoil.ledger.runs import Run
from counterfoil.ledger.states import RunKind
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.resources import Footprint, enclosing
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip

_NEAR_SECONDS = 60
_MOST_NAMES = 10
_MOST_NOTES = 20
_MOST_LATER_RUNS = 3
_FLANKED = "someone else changed it within a minute both before and after"


def doubts(tx: LedgerTransaction, effects: Sequence[Effect]) -> dict[str, str]:
    """Say, by effect, why an observed change may be someone else's work."""
    found = {effect.id: why for effect in effects if (why := effect.intent.uncertain)}
    observed = [effect for effect in effects if effect.intent.observed and effect.id not in found]
    if not observed:
        return found
    since = min(effect.at for effect in observed) - _NEAR_SECONDS
    times: defaultdict[str, list[float]] = defaultdict(list)
    for name, at in _outside_changes(tx, tx.runs[observed[0].run], since):
        for part in (name, *enclosing(name)):
            times[part].append(at)
    for effect in observed if times else ():
        gaps = [at - effect.at for _, name in effect.intent.resources for at in times.get(name, ())]
        near = [gap for gap in gaps if abs(gap) <= _NEAR_SECONDS]
        if near and min(near) < 0 < max(near):
            window = tx.observations.get(str(effect.intent.observed))
            found.update({effect.id: _FLANKED} if window and window.kind == "command" else {})
    return found


def _outside_changes(tx: LedgerTransaction, run: Run, since: float) -> Iterable[tuple[str, float]]:
    lists = tx.observations.outside_since(run.project or "", since)
    return (change for listed in lists for change in listed.changed_at.items())


def notes_of(windows: Sequence[Observation]) -> list[str]:
    """Return what these commands and calls did that has no effect, each note after its command."""
    unended = ["What it changed is not known yet: its end has not been seen."]
    every = (
        f"{clip(window.what, 80)}: {note}"
        for window in windows
        for note in (*window.not_covered, *unended * (window.ended_at is None))
    )
    notes = list(dict.fromkeys(every))
    notes[_MOST_NOTES:] = [f"{len(notes) - _MOST_NOTES:,} more."] * (len(notes) > _MOST_NOTES)
    return notes


async def not_covered(engine: Engine, run: Run) -> list[str]:
    """Name what a run did, or what changed in its project meanwhile, that has no effect."""
    if run.kind is RunKind.ROLLBACK:
        return []
    windows = await engine.ledger.read(lambda tx: tx.observations.of_run(run.id))
    notes = notes_of(windows)
    if windows:
        ended_at = max(window.ended_at or window.began_at for window in windows)
        seen = await engine.ledger.read(lambda tx: list(_outside_changes(tx, run, run.started_at)))
        names = sorted({name for name, at in seen if run.started_at <= at <= ended_at})
    else:
        names = await _changed_unobserved(engine, run)
    if names:
        more = f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
        listed = ", ".join(clip(name, 100) for name in names[:_MOST_NAMES])
        notes.append(
            f"Something else changed {listed}{more} during the run. That is left as it is."
        )
    return [*notes, *await engine.ledger.read(lambda tx: _about_neighbours(tx, run, windows))]


def _about_neighbours(tx: LedgerTransaction, run: Run, windows: Sequence[Observation]) -> list[str]:
    """Name the runs that `last` may have been meant for, where one of them has no effects."""

    def named(other: Run) -> str:
        return f'"{clip(other.goal, 80)}" ({other.id})'

    def latest_of(other: str | None) -> Effect | None:
        return next(tx.effects.newest_first(run=other), None)

    if (latest := latest_of(run.id)) is None:
        if any(window.shares for window in windows):
            return []
        before = run_before(tx, run) if windows else None
        where = f" The run before it with changes is {named(before)}." if before else ""
        return [f"Nothing of this run can be undone.{where}"] if windows else []
    notes: dict[str, str] = {}
    scope = Scope(tx.focus.caller, [run.project or ""])
    for window in tx.observations.in_runs_since(latest.at, scope) if windows else ():
        if window.run != run.id and latest_of(window.run):
            break
        if window.run and window.run != run.id and window.not_covered:
            later = f"The later run {named(tx.runs[window.run])} has nothing that can be undone."
            notes.setdefault(window.run, f"{later} {notes_of([window])[0]}")
    return list(notes.values())[-_MOST_LATER_RUNS:]


async def _changed_unobserved(engine: Engine, run: Run) -> list[str]:
    """Ask the run's backends what was changed during it, and leave out what any effect touched."""

    latest = await engine.ledger.read(lambda tx: next(tx.effects.newest_first(run=run.id), None))
    if latest is None or latest.at <= run.started_at:
        return []
    sources = await engine.ledger.read(lambda tx: sources_of(tx, [latest]))
    backend = engine.backends.find(sources)[latest.intent.source]
    if isinstance(backend, Failure) or (surveying := backend.traits.surveying) is None:
        return []
    changed = await surveying.changed_between(run.started_at, latest.at)

    def untouched(tx: LedgerTransaction) -> list[str]:
        touched = Footprint(tx.effects.touched_since(run.id)) if changed else Footprint()
        return sorted(resource.name for resource in changed if not touched.overlaps([resource]))

    return await engine.ledger.read(untouched)
