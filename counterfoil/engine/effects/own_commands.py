"""Observing the roots around a step that runs a program, as `run_command` does."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from counterfoil.engine.core import runs
from counterfoil.engine.core.engine import Engine, recorded_with_blobs, sources_of
from counterfoil.engine.effects.observing import Observed, Turn, Watch
from counterfoil.engine.effects.step import Admit, Step, context_for
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.states import RunKind
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import Outcome, Undo, Verdict
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure

_MOST_LISTED = 100

Undoing = Callable[[Sequence[Step], Admit], Awaitable[None]]
"""Carries out undos, given the function that names their run."""


async def observed(
    engine: Engine,
    effect: Effect,
    apply: Callable[[], Awaitable[Sequence[Outcome]]],
    undoing: Undoing,
) -> Outcome:
    """Apply a step whose intent is recorded, and add to its result what it changed."""
    watch = Watch.of_server(engine)
    details = {"run": effect.run, "what": effect.intent.summary, "effect": effect.id}
    window = watch.new(effect.at, kind="command", process=engine.ledger.process, **details)
    try:
        await watch.advance(Turn(opens=window))
    except Failure as failure:
        return Outcome(
            Verdict.REJECTED, f"It was not run. {failure.message} {failure.hint}".strip()
        )
    (outcome,) = await apply()
    try:
        seen = await watch.advance(Turn(ends={window.id: ()}))
    except Failure as failure:
        seen = Observed(
            not_covered={window.id: [f"What it changed is not saved. {failure.message}"]}
        )
    changed = [found.intent.summary for found in seen.effects.get(window.id, ())]
    notes = seen.not_covered.get(window.id, [])
    # Nobody approved it, so it must not leave behind what would have needed approval.
    if seen.running_code and effect.intent.effect_class is EffectClass.REVERSIBLE:
        notes = [*await _taken_back(engine, seen.running_code, undoing), *notes]
    if outcome.verdict is not Verdict.APPLIED:
        return outcome
    more = [f"and {len(changed) - _MOST_LISTED:,} more"] * (len(changed) > _MOST_LISTED)
    lists = {"changed": [*changed[:_MOST_LISTED], *more], "not_covered": notes[:_MOST_LISTED]}
    return replace(outcome, result={**outcome.result, **lists})


async def _taken_back(engine: Engine, effects: list[Effect], undoing: Undoing) -> list[str]:
    """Undo effects at once, in a run of their own. Returns a sentence about each."""
    sources = await engine.ledger.read(lambda tx: sources_of(tx, effects))
    backends, steps = engine.backends.find(sources), []
    for effect in reversed(effects):
        backend, source = backends[effect.intent.source], sources[effect.intent.source]
        assert not isinstance(backend, Failure)
        done, blobs = recorded_with_blobs(effect, engine.ledger.payloads(), engine.ledger.clock())
        undo = Undo(done, engine.ledger.new_id("e"), force=True)
        summary = f"Undo {effect.id}: {effect.intent.summary}"
        steps.append(Step(undo, backend, source, context_for(engine, None), effect, blobs, summary))
    started: list[str] = []

    def run_for(tx: LedgerTransaction, batch: Sequence[Step]) -> str:
        if not (started and tx.runs.get(started[0])):
            goal, target = "Take back a command's change to protected files", effects[0].id
            run = runs.start(engine, tx, RunKind.ROLLBACK, goal, target=target, closed=True)
            started[:] = [runs.change(tx, run).id]
        return started[0]

    await undoing(steps, run_for)
    return [
        f"{step.original.intent.summary}: git, a client or Counterfoil would obey that, so it "
        + ("was undone." if step.succeeded else "should be undone, and could not be.")
        for step in steps
        if step.original
    ]
