"""Preparing a plan's undos, and forcing the conflicts that a person has chosen to overwrite."""

from collections.abc import Sequence

from anyio import to_thread

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.effects.execution import check
from counterfoil.engine.effects.step import Step
from counterfoil.engine.rollback.patterns import Picks
from counterfoil.engine.rollback.undo_steps import choose_parts, conflict_of, mark_forced
from counterfoil.ledger.ids import kind_of
from counterfoil.registry.contract import Change, Parts
from counterfoil.registry.resources import ResourceIndex


async def prepare_with_force(
    engine: Engine, steps: list[Step], patterns: Sequence[str], picks: Picks
) -> dict[str, str]:
    """Prepare the steps, forcing the conflicts that `patterns` match. `picks` is what they name.

    Returns the diff of each forced step, by the effect that it undoes.
    """
    views = await check(engine, steps)
    # Forcing a step changes the state that the remaining undos find, so they are prepared again.
    while patterns and _force_more(steps, patterns, picks):
        views = await check(engine, steps)

    def diffs() -> dict[str, str]:
        return {
            step.original.id: step.backend.diff(step.prepared.undo, views[step.backend])
            for step in steps
            if step.is_forced and step.original and isinstance(step.prepared, Change)
        }

    return await to_thread.run_sync(diffs) if patterns else {}


def _force_more(steps: Sequence[Step], patterns: Sequence[str], picks: Picks) -> bool:
    """Mark the steps whose conflicts are named, wholly or in part. Returns whether any were."""
    prefixes = tuple(pattern for pattern in patterns if kind_of(pattern) == "effect")
    conflicts = [
        (step, step.original.id, conflict, conflict.resources or step.original.intent.resources)
        for step in steps
        if step.original and not step.is_forced
        if (conflict := conflict_of(step)) and conflict.forceable
    ]
    index = ResourceIndex(resource for *_, resources in conflicts for resource in resources)
    covered = {resource for pattern in set(patterns) for resource in index.matching(pattern)}
    covered_keys = {resource.key for resource in covered}
    for step, effect, conflict, resources in conflicts:
        named = Parts(forced=picks.get(effect) or covered_keys)
        chosen = {left.part.key for left in conflict.parts if named.forces(left.part)}
        if (
            effect.startswith(prefixes)
            or (resources and covered.issuperset(resources))
            or (conflict.parts and picks.get(effect, ()) is None)
        ):
            mark_forced(step)
        elif chosen:
            choose_parts(step, forced=chosen)
    return any(step.is_forced for step, *_ in conflicts)
