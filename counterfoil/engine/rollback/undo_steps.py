"""Building the steps that undo recorded effects."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from anyio import to_thread

from counterfoil.engine.core.engine import Engine, recorded_with_blobs, sources_of
from counterfoil.engine.effects.history import RollbackFacts, UndoHistory
from counterfoil.engine.effects.later_calls import LaterCalls
from counterfoil.engine.effects.step import Step, context_for
from counterfoil.engine.effects.undo_chain import partial_undos, undo_summaries
from counterfoil.engine.rollback.chains import in_chains
from counterfoil.engine.rollback.renamed_paths import current_keys
from counterfoil.engine.rollback.selection import Request
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.states import UNSETTLED, State
from counterfoil.registry.contract import Change, LostBlob, Parts, Undo
from counterfoil.registry.errors import Conflict
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure
from counterfoil.support.values import counted


async def undo_steps(
    engine: Engine, effects: list[Effect], request: Request
) -> tuple[list[Step], dict[str, Failure]]:
    """Build an unprepared step for each effect that has an undo.

    Also returns the obstacles: by effect, the failure that keeps its undo from being built.
    Scheduled and irreversible effects get neither.
    """
    planned = {effect.id for effect in effects}
    oldest = min((effect.seq for effect in effects), default=2**62)
    sources, summaries, in_doubt, moved, later_calls, in_part = await engine.ledger.read(
        lambda tx: (
            sources_of(tx, effects),
            undo_summaries(tx, effects),
            tx.effects.in_doubt(),
            current_keys(tx, effects),
            LaterCalls(tx, planned, after=oldest),
            partial_undos(tx, effects),
        )
    )
    backends = engine.backends.find(sources)
    if request.current_definition:
        backends = _as_declared_today(backends)
    unsettled_undos = {
        undo.intent.undoes: undo
        for undo in in_doubt
        if undo.state in UNSETTLED and undo.intent.undoes
    }
    rollback = RollbackFacts(engine, planned, later_calls, moved)
    now = engine.ledger.clock()
    context, payloads = context_for(engine, None), engine.ledger.payloads()
    steps: list[Step] = []
    obstacles: dict[str, Failure] = {}

    def may_have_undo(effect: Effect, backend: LoadedBackend | Failure) -> bool:
        # Today's declaration may add an undo, so a failure to read it is reported as an obstacle.
        declared = isinstance(backend, Failure) or backend.traits.declaring is not None
        redeclared = request.current_definition and declared and not effect.intent.undoes
        return redeclared or effect.intent.effect_class is not EffectClass.IRREVERSIBLE

    def build() -> None:
        payloads.expect(effect.intent.detail for effect in effects)
        for effect in effects:
            backend = backends[effect.intent.source]
            if doubt := effect if effect.state in UNSETTLED else unsettled_undos.get(effect.id):
                obstacles[effect.id] = _unknown_outcome(doubt)
            elif effect.state is State.SCHEDULED or not may_have_undo(effect, backend):
                continue
            elif effect.expired:
                obstacles[effect.id] = expiry_failure(effect)
            elif isinstance(backend, Failure):
                obstacles[effect.id] = backend
            else:
                try:
                    recorded, blobs = recorded_with_blobs(effect, payloads, now)
                    undone = [
                        recorded_with_blobs(undo, payloads, now)[0]
                        for undo in in_part.get(effect.id, ())
                        if not undo.expired
                    ]
                except LostBlob as lost:
                    obstacles[effect.id] = Conflict(f"Its undo data is {lost}.", forceable=False)
                else:
                    history, parts = UndoHistory(rollback, effect), Parts(undone=undone)
                    undo = Undo(recorded, engine.ledger.new_id("e"), parts=parts, history=history)
                    source, summary = sources[effect.intent.source], summaries[effect.id]
                    steps.append(Step(undo, backend, source, context, effect, blobs, summary))

    await to_thread.run_sync(build)
    is_repeated = len({tuple(effect.intent.resources) for effect in effects}) < len(effects)
    return await to_thread.run_sync(in_chains, steps) if is_repeated else steps, obstacles


def _as_declared_today(
    backends: Mapping[str, LoadedBackend | Failure],
) -> dict[str, LoadedBackend | Failure]:
    """Switch backends of declared tools to today's declarations. Shared backends stay shared."""
    today: dict[LoadedBackend | Failure, LoadedBackend] = {
        backend: LoadedBackend(backend.traits.declaring.as_declared_today())
        for backend in set(backends.values())
        if not isinstance(backend, Failure) and backend.traits.declaring is not None
    }
    return {source: today.get(backend, backend) for source, backend in backends.items()}


def expiry_failure(effect: Effect) -> Failure:
    """Return the error for an effect whose undo data has been pruned."""
    return Failure("expired", f"The undo data of {effect.id} has expired, or was forgotten.")


def _unknown_outcome(effect: Effect) -> Conflict:
    evidence = f" {effect.receipt.evidence}" if effect.receipt else ""
    return Conflict(
        f"It is not known whether {effect.id} happened.{evidence} "
        f"If reconcile cannot tell, a person can record the answer with "
        f"`counterfoil resolve {effect.id}`.",
        forceable=False,
    )


def mark_forced(step: Step) -> None:
    """Let an undo overwrite later work the next time that it is prepared."""
    assert isinstance(step.request, Undo)
    step.request = replace(step.request, force=True)


def choose_parts(step: Step, **choices: Any) -> None:
    """Change some fields of an undo's `Parts`, for the next time that it is prepared."""
    assert isinstance(step.request, Undo)
    if step.backend.traits.dividing:
        step.request = replace(step.request, parts=step.request.parts._replace(**choices))


def conflict_of(step: Step) -> Conflict | None:
    """Return what keeps a prepared undo from being made, or from being made whole."""
    if not isinstance(step.prepared, Change):
        return step.prepared if isinstance(step.prepared, Conflict) else None
    if not (parts := [left for left in step.prepared.left if left.reason]):
        return None
    more = f" The same goes for {counted(len(parts) - 1, 'other part')}." * (len(parts) > 1)
    message = f"{parts[0].part.name} {str(parts[0].reason).removesuffix('.')}.{more}"
    resources, forceable = [left.part for left in parts], any(left.forceable for left in parts)
    return Conflict(message, resources, forceable=forceable, parts=parts, divisible=True)
