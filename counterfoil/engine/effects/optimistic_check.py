"""Detecting concurrent writes to one resource, on a backend that holds no lock.

A step reads the resource's prior state, and then records its intent. If another effect on the same
resource was under way in between, the state may be out of date, and the step is prepared again.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from counterfoil.engine.core.engine import Engine
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.states import State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import Change


class Overtaken(Exception):
    """Other effects touched a step's resources while the step was being prepared."""

    def __init__(self, ids: set[str]) -> None:
        self._ids = ids

    def includes(self, effect: Effect) -> bool:
        """Whether an effect is one of those that overtook the step."""
        return effect.id in self._ids


@dataclass(frozen=True)
class ReadPoint:
    """The ledger's last `seq` and its effects in flight, just before a step is prepared."""

    seq: int
    in_flight: Sequence[Effect]

    @classmethod
    def of(cls, engine: Engine, tx: LedgerTransaction) -> "ReadPoint":
        """Read the present point from the ledger. Orphans are left out."""
        in_flight = (effect for effect in tx.effects.in_doubt() if effect.state is State.IN_FLIGHT)
        live = [effect for effect in in_flight if not engine.is_orphan(effect)]
        return cls(tx.effects.last_seq(), live)

    def refuse_if_overtaken(self, tx: LedgerTransaction, changes: Sequence[Change]) -> None:
        """Raise `Overtaken` if an effect since this point touched what a change writes or reads."""
        if ids := {effect for change in changes for effect in self.overtakers(tx, change)}:
            raise Overtaken(ids)

    def overtakers(self, tx: LedgerTransaction, change: Change) -> set[str]:
        """Return the ids of those effects."""
        resources = [*change.resources, *(change.relations.reads or ())]
        keys = {resource.key for resource in resources}
        return {
            effect.id
            for effect in (*self.in_flight, *tx.effects.overlapping(resources, self.seq))
            if any(resource.key in keys for resource in effect.intent.resources)
        }
