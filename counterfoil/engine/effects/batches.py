"""Deciding which steps share a unit, and which are applied together. These functions are pure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import groupby, pairwise
from typing import NamedTuple

from counterfoil.engine.effects.step import Step
from counterfoil.registry.contract import Change
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.registry.resources import Footprint


class Boundary(Enum):
    """What a backend asks to have between a step and the step before it."""

    NONE = auto()
    NEW_BATCH = auto()
    """The earlier steps get their receipts first."""
    NEW_UNIT = auto()
    """The earlier steps are applied, and this step is prepared again in a new unit."""


class Schedule(NamedTuple):
    """The result of `schedule`."""

    batches: list[list[Step]]
    """The steps that the open unit applies, in order."""
    later_units: list[list[Step]]
    """The steps that have to be prepared again afterwards, a list for each unit."""


def units_of(
    steps: Sequence[Step], opener: Mapping[LoadedBackend, LoadedBackend]
) -> Iterator[list[Step]]:
    """Split steps, in order, into those that can be prepared in one unit of work."""
    for backend, own in groupby(steps, lambda step: opener[step.backend]):
        if backend.traits.holds_lock:
            yield list(own)
        elif backend.traits.batches_undos:
            yield from _separate_undos(own)
        else:
            yield from ([step] for step in own)


def _separate_undos(steps: Iterable[Step]) -> Iterator[list[Step]]:
    """Join the undos that have one resource each, for as long as those do not overlap."""
    unit: list[Step] = []
    taken: Footprint | None = None
    for step in steps:
        resources = step.original.intent.resources if step.original else ()
        if unit and (taken is None or len(resources) != 1 or taken.overlaps(resources)):
            yield unit
            unit = []
        if not unit:
            taken = Footprint() if len(resources) == 1 else None
        if taken is not None:
            taken.add(resources)
        unit.append(step)
    yield unit


def schedule(steps: Sequence[Step]) -> Schedule:
    """Split the steps that were prepared in one unit, in order. `steps` must not be empty."""
    boundaries = {step: _boundary(previous, step) for previous, step in pairwise(steps)}
    units: list[list[Step]] = [[]]
    for step in steps:
        if boundaries.get(step) is Boundary.NEW_UNIT:
            units.append([])
        units[-1].append(step)
    now, *later = units
    if any(map(is_in_transaction, now)):
        return Schedule([now], later)
    return Schedule(list(_batches(now, boundaries)), later)


def is_in_transaction(step: Step) -> bool:
    """Whether a step commits with all the others of its unit, so that they form one batch."""
    return isinstance(step.prepared, Change) and step.prepared.atomic


def _boundary(previous: Step, step: Step) -> Boundary:
    if isinstance(previous.prepared, Change) and previous.prepared.ends_unit:
        return Boundary.NEW_UNIT
    if isinstance(step.prepared, Change) and step.prepared.waits:
        return Boundary.NEW_BATCH
    return Boundary.NONE


def _batches(steps: Sequence[Step], boundaries: Mapping[Step, Boundary]) -> Iterator[list[Step]]:
    """Split where the backend asks, and before a step that depends on another of its batch."""
    batch: list[Step] = []
    linked: set[str] = set()
    for step in steps:
        # A call waits for its causes. An undo waits for the undos of its effect's dependents.
        if step.original is None:
            waits_for, awaited_as = step.depends_on, [step.request.effect]
        else:
            waits_for, awaited_as = [step.original.id], list(step.original.intent.depends_on)
        is_asked_for = boundaries.get(step) is Boundary.NEW_BATCH
        if batch and (is_asked_for or not linked.isdisjoint(waits_for)):
            yield batch
            batch, linked = [], set()
        batch.append(step)
        linked.update(awaited_as)
    yield batch
