"""Choosing the stored steps of a draft that new ones have to be prepared on top of."""

from collections.abc import Collection, Iterable, Sequence

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.drafts import stored_steps
from counterfoil.engine.effects.step import Step
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.steps import DraftStep
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import Change, Ties
from counterfoil.registry.resources import Resource
from counterfoil.support.errors import Failure

_MOST_ROUNDS = 6
"""If each round still finds a further step, it is quicker to replay them all."""


class EarlierSteps:
    """The stored steps to replay before new ones.

    The set starts empty, and each round of preparing shows which steps to add with `widen`.
    """

    def __init__(self, engine: Engine, draft: Proposal) -> None:
        self._engine = engine
        self._draft = draft
        self._cached = engine.caches.drafts.of(draft.id)
        self._by_position: dict[int, DraftStep] = {}
        self._rounds = 0
        self._searched: dict[tuple[str, bool], int] = {}
        """For each resource key and value of `inside`, the position up to which it was searched."""

    @property
    def steps(self) -> list[DraftStep]:
        """The steps chosen so far, in the order in which they were staged."""
        return [self._by_position[position] for position in sorted(self._by_position)]

    async def to_replay(self) -> list[tuple[DraftStep, Step]]:
        """Build the `Step`s to prepare before the new ones, each paired with its stored step."""
        steps = self.steps
        await self._engine.catalogue.discover({step.tool for step in steps})
        return await stored_steps.steps_to_replay(self._engine, self._cached, steps)

    def widen(
        self,
        tx: LedgerTransaction,
        replayed: Sequence[tuple[DraftStep, Step]],
        new: Sequence[tuple[DraftStep, Step]],
    ) -> bool:
        """Add the steps that the new ones turn out to rely on. Returns whether there were any."""
        known = len(self._by_position)
        prepared = [step.prepared for _, step in new]
        self._rounds += 1
        may_read_anything = self._rounds > _MOST_ROUNDS or any(
            isinstance(result, Change) and result.relations.reads is None for result in prepared
        )
        # If a replayed step looks stale, it may only lack a step that it relied on, so add all.
        if not may_read_anything and not any(
            old.reads is None or stored_steps.staleness(old, step) for old, step in replayed
        ):
            relied_on = [resource for result in prepared for resource in _relied_on(result)]
            # Outer steps first: until the one that makes its folder is replayed, a new file seems
            # to make that folder itself, and so to overlap all its siblings.
            for inside in (False, True):
                self._add_with_needs(tx, relied_on, inside=inside)
                if len(self._by_position) > known:
                    return True
            if all(isinstance(result, Change) for result in prepared):
                return False
        self._add_all(tx, {stored.target for stored, _ in new})
        return len(self._by_position) > known

    def _add_all(self, tx: LedgerTransaction, targets: Collection[str]) -> None:
        for step in self._cached.steps(tx, range(self._draft.length)):
            if step.target in targets and not step.unchecked:
                self._by_position[step.position] = step

    def _add_with_needs(
        self, tx: LedgerTransaction, resources: Iterable[Resource], *, inside: bool
    ) -> None:
        """Add the steps that touch these resources, and the steps that those rely on in turn."""
        wanted = self._add_touching(tx, resources, self._draft.length, inside)
        while wanted:
            step = wanted.pop()
            needs = _needs(step.resources, step.reads, step.ties)
            wanted += self._add_touching(tx, needs, step.position, True)

    def _add_touching(
        self, tx: LedgerTransaction, resources: Iterable[Resource], before: int, inside: bool
    ) -> list[DraftStep]:
        """Add the steps below position `before` that touch these resources, and return the new
        ones.

        They are in order, so that the caller can search for the last one's needs first. That search
        also covers the earlier steps that have the same needs.
        """
        unsearched = {
            resource
            for resource in resources
            if self._searched.get((resource.key, inside), 0) < before
        }
        if not unsearched:
            return []
        self._searched.update(((resource.key, inside), before) for resource in unsearched)
        found = tx.steps.touching(self._draft.id, unsearched, before, inside=inside)
        added = self._cached.steps(tx, sorted(found - self._by_position.keys()))
        self._by_position.update((step.position, step) for step in added)
        return added


def _relied_on(prepared: Change | Failure | None) -> Sequence[Resource]:
    if isinstance(prepared, Change):
        return _needs(prepared.resources, prepared.relations.reads, prepared.draft_hints.ties)
    return [Resource(*fields) for fields in prepared.looked_at] if prepared else ()


def _needs(
    resources: Sequence[Resource], reads: Sequence[Resource] | None, ties: Ties | None
) -> Sequence[Resource]:
    """Return the resources by which a step finds the earlier steps that it relies on."""
    return [Resource(key, "") for key in ties.needs] if ties else (*resources, *(reads or ()))
