"""Receipts that cannot be recorded in time, because the connection to the ledger was lost.

Meanwhile the sender counts as dead, and other processes may probe its effects, resolve them or send
them again. The sender's outcome is still evidence, so it is kept until it can be recorded.
"""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

import anyio

from counterfoil.engine.core import alerts
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.effects import schedule
from counterfoil.ledger.effect_records import Effect, ReceiptMove
from counterfoil.ledger.states import NEVER_HAPPENED, Event, State
from counterfoil.ledger.store import Disconnected
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 10.0
"""How long a call that has a receipt to record waits for the ledger to come back."""
_PAUSE_SECONDS = 0.15
_LATE = "Its receipt arrived late. "

_LATE_EVENT = {
    (State.UNKNOWN, Event.APPLIED): Event.APPLIED,
    (State.UNKNOWN, Event.MISMATCHED): Event.MISMATCHED,
    (State.UNKNOWN, Event.REJECTED): Event.ABSENT,
    (State.UNKNOWN, Event.NOT_SENT): Event.ABSENT,
    (State.UNKNOWN, Event.UNKNOWN): Event.HEARD,
    (State.ABSENT, Event.APPLIED): Event.MISMATCHED,
    (State.ABSENT, Event.MISMATCHED): Event.MISMATCHED,
}
"""The event to record, by the state that others left an effect in and its sender's verdict."""


async def retry(
    engine: Engine, write: Callable[[], Awaitable[None]], lost: Disconnected, since: float
) -> None:
    """Repeat a write of receipts that failed with `lost`. Its first try began at `since`.

    After `PATIENCE_SECONDS` the write is queued for `deliver`, and the last error is raised.
    """
    while anyio.current_time() < since + PATIENCE_SECONDS:
        await anyio.sleep(_PAUSE_SECONDS)
        try:
            return await write()
        except Disconnected as again:
            lost = again
    engine.ledger.undelivered.append(write)
    raise lost


async def deliver(engine: Engine) -> None:
    """Record the queued receipts. Raises `Disconnected` if the ledger is still out of reach."""
    waiting = engine.ledger.undelivered
    while waiting:
        write = waiting.pop(0)
        try:
            with anyio.CancelScope(shield=True):
                await write()
        except Disconnected:
            waiting.append(write)
            raise
        except Failure as failure:
            log.warning("A late receipt could not be recorded. %s", failure.message)


def reinterpret(
    tx: LedgerTransaction, moves: Sequence[ReceiptMove], stored: Mapping[str, Effect]
) -> list[ReceiptMove]:
    """Turn late receipts into moves that are legal for the effects as they are now `stored`.

    A receipt that can no longer change its effect's state is only noted in the history.
    """
    legal = []
    for sent, verdict, receipt in moves:
        if (effect := stored.get(sent.id)) is None or effect.state is State.SCHEDULED:
            # The effect's intent never committed.
            continue
        if effect.receipt and effect.receipt.attempt == receipt.attempt:
            # An earlier try recorded this receipt, and only the answer to its COMMIT was lost.
            continue
        late = replace(receipt, evidence=_LATE + receipt.evidence)
        in_flight = effect.state is State.IN_FLIGHT
        event = verdict if in_flight else _LATE_EVENT.get((effect.state, verdict))
        # If another process has sent the effect since, that process's receipt counts instead.
        if event is None or effect.intent.process != sent.intent.process:
            tx.effects.note_late(effect, verdict, late)
            continue
        if effect.state is State.ABSENT:
            text = "It had been called absent, and did happen. It may have been repeated since."
            late.evidence += f" {text}"
            alerts.queue(tx, "run_failed", effect.run, effect.id, f"{effect.id}: {text}", "late")
        legal.append((effect, event, late))
    return legal


def flag_failed_scheduled(tx: LedgerTransaction, recorded: Sequence[ReceiptMove]) -> None:
    """Alert a person to the scheduled effects that failed, since no call is waiting for them."""
    for effect, _, receipt in recorded:
        if effect.intent.due_at and effect.state in NEVER_HAPPENED:
            schedule.flag_failed(tx, effect, receipt.evidence)
