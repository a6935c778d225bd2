"""Putting one file back as it was, as a person's own write in a run of its own."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from anyio import to_thread

from counterfoil.engine.core import runs
from counterfoil.engine.core.engine import Engine, sources_of
from counterfoil.engine.core.projects import last_run
from counterfoil.engine.core.results import Result
from counterfoil.engine.effects.effect_row import EffectRow, effect_row
from counterfoil.engine.effects.execution import Execution, check
from counterfoil.engine.effects.step import Step, context_for
from counterfoil.engine.operations.version_history import (
    Moment,
    Record,
    VersionHistory,
    effects_on,
    versions_of,
)
from counterfoil.engine.policy import admission
from counterfoil.engine.policy.admission import Work, WorkKind
from counterfoil.engine.policy.cases import PolicyCase
from counterfoil.engine.rollback import open_windows
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.states import RunKind, RunStatus
from counterfoil.ledger.transactions import Definition, LedgerTransaction
from counterfoil.registry.contract import Call, Change
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.support.errors import Failure
from counterfoil.support.values import fingerprint, utc_time


class RestorePreview(Result):
    """What putting a file back would change. Nothing has changed yet."""

    path: str
    before: datetime
    existed: bool
    certain: bool
    """If not, this is the last version known by then, and someone else may have changed that."""
    saved_by: EffectRow | None
    """The effect whose record has the version. None if that is still on the disk."""
    changes_nothing: bool
    diff: str
    basis: str
    """A digest of both sides of the diff, for `restore`."""


class Restored(Result):
    """The effect that put a file back."""

    path: str
    effect: EffectRow
    evidence: str


class _Restoration(NamedTuple):
    engine: Engine
    step: Step
    project: str | None
    moment: Moment
    record: Record
    is_certain: bool


async def preview(engine: Engine, path: str, before: str | float) -> RestorePreview:
    """Find a file's version before an effect, a run or a time, and compare it with today's."""
    await open_windows.record_so_far(engine)
    found = await _find(engine, path, before)
    views = await check(found.engine, [step := found.step])
    change = _prepared(step)
    return RestorePreview(
        path=path,
        before=utc_time(found.moment.at),
        existed=found.record.version.contents is not None,
        certain=found.is_certain,
        saved_by=effect_row(found.record.effect) if found.record.effect else None,
        changes_nothing=change.changes_nothing,
        diff=await to_thread.run_sync(step.backend.diff, change.undo, views[step.backend]),
        basis=_basis(change),
    )


async def restore(engine: Engine, path: str, before: str | float, basis: str) -> Restored:
    """Make the change that `preview` showed. Raises `stale` if it is no longer the same."""
    engine, step, project, *_ = await _find(engine, path, before)

    def review(steps: Sequence[Step]) -> None:
        if _basis(_prepared(step)) != basis:
            message = f"{path} has changed since the diff was shown."
            raise Failure("stale", message, hint="Run the command again.")

    def admit(tx: LedgerTransaction, steps: Sequence[Step]) -> str:
        goal = step.change.summary
        run = runs.start(engine, tx, RunKind.NAMED, goal, project=project)
        # As with a person's own rollback, neither rules nor pauses bind it.
        work = Work(WorkKind.WRITE, run.id, [PolicyCase(step.tool, {}, goal)])
        admission.admit(engine, tx, replace(work, heeds_policy=False, heeds_pauses=False))
        return runs.change(tx, run, closed=True, outcome=RunStatus.COMPLETED.value).id

    await Execution(engine, review, admit).run([step])
    assert step.effect is not None and step.outcome is not None
    return Restored(path=path, effect=effect_row(step.effect), evidence=step.outcome.evidence)


def _prepared(step: Step) -> Change:
    if isinstance(step.prepared, Failure):
        raise step.prepared
    return step.change


def _basis(change: Change) -> str:
    return fingerprint([change.basis, change.blobs])


async def _find(engine: Engine, path: str, before: str | float) -> _Restoration:
    latest, backend, source = await _backend_for(engine, path)
    assert backend.traits.versioning is not None
    versions = backend.traits.versioning.versions

    def look_up(tx: LedgerTransaction) -> tuple[str | None, Moment, Record, bool]:
        moment = _moment(engine, tx, before)
        found = VersionHistory(engine, tx, versions).at(path, moment)
        return tx.runs[latest.run].project, moment, *found

    project, moment, record, is_certain = await engine.ledger.read(look_up)
    # The project's own quota and retention apply to the copy of what is replaced.
    engine = replace(engine, rules=engine.backends.rules_of(source))
    arguments = versions.arguments(path, record.version)
    call = Call(versions.tool.name, arguments, engine.ledger.new_id("e"))
    step = Step(call, backend, source, context_for(engine, versions.tool))
    return _Restoration(engine, step, project, moment, record, is_certain)


async def _backend_for(engine: Engine, path: str) -> tuple[Effect, LoadedBackend, Definition]:
    """Return the latest effect on a path, and the backend that writes there, with its source."""
    effects = await engine.ledger.read(lambda tx: effects_on(tx, path))
    sources = await engine.ledger.read(lambda tx: sources_of(tx, effects))
    backends = engine.backends.find(sources)
    for effect in (effect for effect in reversed(effects) if versions_of(backends, effect)):
        source = sources[effect.intent.source]
        backend = engine.backends.find({source.digest: source})[source.digest]
        assert not isinstance(backend, Failure)
        if not backend.extends_another:
            return effect, backend, source
        server = (await engine.acting_for(source.digest, effect.intent.caller)).backends
        extended = next(each for each in server.opened if each.target == backend.traits.domain)
        return effect, extended, server.source_of(extended)
    raise next(
        (failure for failure in backends.values() if isinstance(failure, Failure)),
        Failure("not_found", f"The ledger has no version of {path}: no effect has changed it."),
    )


def _moment(engine: Engine, tx: LedgerTransaction, before: str | float) -> Moment:
    if not isinstance(before, str):
        return Moment(before)
    full = last_run(engine, tx) if before == "last" else tx.complete(before, "effect", "run")
    if kind_of(full) == "effect":
        effect = tx.effects[full]
    elif effects := tx.effects.of_run(full):
        effect = effects[0]
    else:
        return Moment(tx.runs[full].started_at)
    # An observed change is recorded only once its command has ended.
    window = tx.observations.get(effect.intent.observed) if effect.intent.observed else None
    return Moment(window.began_at if window else effect.at, effect.seq)
