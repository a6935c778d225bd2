"""What a scheduled effect is waiting for. `operations.scheduled_effects` sends it."""

from counterfoil.engine.core import alerts, runs
from counterfoil.engine.core.caller import CallerName
from counterfoil.engine.core.engine import Engine
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.runs import Run
from counterfoil.ledger.states import State
from counterfoil.ledger.transactions import LedgerTransaction


def _is_overdue(tx: LedgerTransaction, effect: Effect) -> bool:
    """Whether an effect is so late that it needs approval: it may no longer be wanted."""
    limit_seconds: float = tx.definition(effect.intent.context)["overdue_after"]
    return tx.now - (effect.intent.due_at or 0) > limit_seconds


def awaiting_approval(tx: LedgerTransaction) -> list[Effect]:
    """Return the scheduled effects that need approval."""
    return [effect for effect in tx.effects.scheduled() if needs_approval(tx, effect)]


def needs_approval(tx: LedgerTransaction, effect: Effect) -> bool:
    """Whether a scheduled effect is overdue, or was held by policy when it fell due."""
    return _is_overdue(tx, effect) or effect.id in tx.runs[effect.run].troubles


def has_sender(engine: Engine, run: Run) -> bool:
    """Whether a live server is going to send a run's scheduled effects when they fall due."""
    # Without a token, `run.process` may be a person's command that committed a draft, and a
    # command sends nothing later.
    first = run.process if CallerName.parse(run.caller).is_token else run.conversation
    return any(process and engine.ledger.alive(process) for process in (first, run.sender))


def newly_overdue(tx: LedgerTransaction) -> list[Effect]:
    """Return the overdue effects that have not been flagged yet."""
    return [
        effect for effect in awaiting_approval(tx) if effect.id not in tx.runs[effect.run].troubles
    ]


def flag_overdue(tx: LedgerTransaction) -> None:
    """Ask for approval of each effect that has become overdue."""
    for effect in newly_overdue(tx):
        ask_for_approval(tx, effect, "is long overdue, and waits for approval")


def ask_for_approval(tx: LedgerTransaction, effect: Effect, why: str) -> None:
    """Flag a scheduled effect as needing approval, and raise an alert."""
    if tx.effects[effect.id].state is State.SCHEDULED:
        text = f"{effect.id} ({effect.intent.summary}) {why}."
        runs.flag(tx, effect.run, effect.id, text)
        alerts.queue(tx, "awaiting_approval", effect.run, effect.id, text)


def flag_failed(tx: LedgerTransaction, effect: Effect, why: str) -> None:
    """Tell a person that a scheduled effect failed, since no call is waiting for it."""
    text = f"The scheduled {effect.id} ({effect.intent.summary}) failed. {why}"
    runs.flag(tx, effect.run, effect.id, text)
    alerts.queue(tx, "run_failed", effect.run, effect.id, text)
