"""Answering a backend's questions about other effects from the ledger. See `History`."""

from collections.abc import Container, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from counterfoil.engine.core.engine import Engine, recorded
from counterfoil.engine.effects.later_calls import LaterCalls
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.states import HAPPENED, STANDING, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import History, Later, LostBlob, Recorded
from counterfoil.registry.resources import Resource


class DraftHistory(History):
    """The `History` for a call that is a step of a draft."""

    def __init__(self, engine: Engine, draft: str, target: str) -> None:
        self._engine = engine
        self._draft = draft
        self._target = target

    async def earlier_in_draft(self) -> list[Recorded]:
        def read(tx: LedgerTransaction) -> list[Recorded]:
            payloads = self._engine.ledger.payloads()
            return [
                recorded(effect, payloads)
                for effect in tx.effects.of_draft(self._draft)
                if effect.state is State.APPLIED
                and tx.definition(effect.intent.source)["target"] == self._target
            ]

        return await self._engine.ledger.read(read)


class RollbackFacts(NamedTuple):
    """What is looked up once for all the undos of a rollback."""

    engine: Engine
    planned: Container[str]
    """The ids of the effects that the rollback undoes."""
    later_calls: LaterCalls
    moved: Mapping[str, Mapping[str, str]]
    """`History.moved`, by the id of the effect."""


class UndoHistory(History):
    """The `History` for the undo of one effect."""

    def __init__(self, rollback: RollbackFacts, effect: Effect) -> None:
        self._rollback = rollback
        self._effect = effect

    def may_have_later_calls(self, resource: Resource) -> bool:
        return self._rollback.later_calls.may_overlap(resource, self._effect.seq)

    @property
    def moved(self) -> Mapping[str, str]:
        return self._rollback.moved.get(self._effect.id, {})

    async def failed_undos(self) -> list[Recorded]:
        ledger = self._rollback.engine.ledger

        def read(tx: LedgerTransaction) -> list[Recorded]:
            newest_first = reversed(tx.effects.undoing(self._effect.id))
            return [
                recorded(undo, ledger.payloads(), tx.now)
                for undo in takewhile(lambda undo: undo.state is not State.UNDONE, newest_first)
                if undo.state in (State.MISMATCHED, State.ABSENT)
            ]

        return await ledger.read(read)

    async def later(self, resources: Sequence[Resource]) -> list[Later]:
        ledger, effect = self._rollback.engine.ledger, self._effect
        payloads = ledger.payloads()

        def describe(tx: LedgerTransaction, other: Effect) -> Later:
            try:
                record = recorded(other, payloads, tx.now)
            except LostBlob:
                record = Recorded(other.id, other.intent.tool, None, None, other.at, tx.now)
            stands, planned = other.state in STANDING, other.id in self._rollback.planned
            return Later(record, other.intent.resources, other.intent.undoes, stands, planned)

        def read(tx: LedgerTransaction) -> list[Later]:
            target = tx.definition(effect.intent.source)["target"]
            return [
                describe(tx, other)
                for other in reversed(tx.effects.overlapping(resources, effect.seq, most=2**62))
                if other.state in HAPPENED
                and not other.intent.idle
                and tx.definition(other.intent.source)["target"] == target
            ]

        return await ledger.read(read)
