"""What a running server does between calls."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

import anyio

from counterfoil.engine.core import alerts, desktop_alerts
from counterfoil.engine.core.caller import CallerName
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.effects import reconcile
from counterfoil.engine.operations import pruning, recovery, scheduled_effects
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.tokens import Role
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure

log = logging.getLogger(__name__)

TICK_SECONDS = 1.0
# Clients start short-lived copies of a server. Such a copy should end before it sends anything.
SETTLING_SECONDS = 2.0
_PRUNE_SECONDS = 3600.0


async def keep_up(engine: Engine, *, for_team: bool = False) -> None:
    """Do the background duties until cancelled. Each has its own task, so none delays another.

    With `for_team`, they are done for every agent that has a token.
    """

    async def agents() -> list[Engine]:
        return await _agents_with_work(engine) if for_team else [engine]

    async with anyio.create_task_group() as duties:

        async def send_due(engine: Engine) -> None:
            # In new tasks, so that a slow effect does not delay the next one that falls due.
            for agent in await agents():
                duties.start_soon(_attempt, partial(scheduled_effects.send_due, agent))

        async def raise_alerts(engine: Engine) -> None:
            for agent in await agents():
                await _attempt(partial(_raise_alerts, agent))

        for duty, delay_seconds, interval_seconds in (
            (partial(recovery.recover, patient=True), 0, 5 * TICK_SECONDS),
            (send_due, SETTLING_SECONDS, TICK_SECONDS),
            (raise_alerts, TICK_SECONDS / 4, TICK_SECONDS / 2),
            (desktop_alerts.notify, SETTLING_SECONDS, TICK_SECONDS),
            (partial(pruning.prune, always=False), SETTLING_SECONDS, _PRUNE_SECONDS),
        ):
            duties.start_soon(_repeat, partial(duty, engine), delay_seconds, interval_seconds)


async def _agents_with_work(engine: Engine) -> list[Engine]:
    """Return an engine for each token that has scheduled effects, unknown ones or alerts."""

    def find(tx: LedgerTransaction) -> set[str]:
        effects = (*tx.effects.scheduled(), *tx.effects.unknown())
        callers = {effect.intent.caller for effect in effects}
        return callers | (tx.alerts.callers_due() if engine.rules.alerts else set())

    names = [name for name in await engine.ledger.read(find) if CallerName.parse(name).is_token]
    return [engine.for_token(name, [Role.AGENT]) for name in sorted(names)]


async def _repeat(
    duty: Callable[[], Awaitable[object]], delay_seconds: float, interval_seconds: float
) -> None:
    await anyio.sleep(delay_seconds)
    while True:
        await _attempt(duty)
        await anyio.sleep(interval_seconds)


async def _attempt(duty: Callable[[], Awaitable[object]]) -> None:
    try:
        await duty()
    except Failure as failure:
        log.warning("Left for later: %s", failure.message)
    except Exception:
        log.exception("Background work failed")


async def _raise_alerts(engine: Engine) -> None:
    """Queue an alert for each effect that has long been unknown, then send all queued alerts."""

    def long_unknown(tx: LedgerTransaction) -> list[Effect]:
        return [
            effect
            for effect in tx.effects.unknown()
            if effect.intent.caller == engine.caller.name
            and tx.now - effect.at > engine.rules.timing.unknown_alert_after
            and alerts.key_of("outcome_unknown", effect.id) not in tx.alerts
        ]

    def queue(tx: LedgerTransaction) -> None:
        for effect in long_unknown(tx):
            text = f"It is still not known whether {effect.id} ({effect.intent.summary}) happened."
            alerts.queue(tx, "outcome_unknown", effect.run, effect.id, text)

    if ids := {effect.id for effect in await engine.ledger.read(long_unknown)}:
        await reconcile.settle(engine, lambda effect: effect.id in ids)
        await engine.ledger.write(queue, durable=False)
    await alerts.deliver(engine)
