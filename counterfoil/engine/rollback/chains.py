"""Putting the undos of one resource side by side, so that its backend can make them as one.

A series is broken by someone else's edit, a move, a copy, a git step or another backend's effect.
"""

from collections.abc import Container, Sequence
from dataclasses import replace

from counterfoil.engine.effects.step import Step
from counterfoil.ledger.states import State
from counterfoil.registry.contract import Undo
from counterfoil.registry.resources import Footprint, Resource


def in_chains(steps: Sequence[Step]) -> list[Step]:
    """Move each undo up behind the last one of the same resource, and mark it as `chained`.

    An undo passes only those that neither overlap it nor depend on anything beyond their own
    resources, so every undo finds what it would have found in its own place.
    """
    causes = {cause for step in steps if step.original for cause in step.original.intent.depends_on}
    chains: list[list[Step]] = []
    growing: dict[tuple[Resource, ...], list[Step]] = {}
    footprint = Footprint()
    for step in steps:
        assert step.original is not None and isinstance(step.request, Undo)
        resources, is_movable = tuple(step.original.intent.resources), _is_movable(step, causes)
        if is_movable and (chain := growing.get(resources)) and chain[0].backend is step.backend:
            step.request = replace(step.request, chained=True)
            chain.append(step)
            continue
        if not is_movable or footprint.overlaps(resources):
            growing, footprint = {}, Footprint()
        chains.append([step])
        if is_movable:
            growing[resources] = chains[-1]
            footprint.add(resources)
    return [step for chain in chains for step in chain]


def _is_movable(step: Step, causes: Container[str]) -> bool:
    effect, request, netting = step.original, step.request, step.backend.traits.netting
    assert effect is not None and isinstance(request, Undo)
    is_tied = effect.id in causes or effect.intent.depends_on or request.history.moved
    is_plain = effect.state is State.APPLIED and not is_tied
    return is_plain and netting is not None and netting.is_self_contained(request.of)
