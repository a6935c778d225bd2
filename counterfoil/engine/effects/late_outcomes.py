"""How long a repeat counts as a retry of an effect whose outcome was learned late.

A server or a person may settle an unknown effect behind its caller's back. The caller last heard
that the outcome was unknown, or heard nothing, so its next repeat is a retry. It must get the same
answer as if it had settled the effect itself.
"""

from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.states import Event
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.tool import EffectClass

_LATE_SECONDS = 60
"""An outcome that was found sooner than this came with the call's answer, or is still recent."""
_RETRY_SECONDS = 20 * 3600
"""This covers a night, and ends before a daily job makes the same call on purpose."""


def awaits_retry(tx: LedgerTransaction, effect: Effect, recent_seconds: float) -> bool:
    """Whether an effect was settled late, and its caller may not know yet.

    Once a repeat has been answered with the effect, that lasts only for `recent_seconds` more.
    """
    if effect.intent.effect_class is EffectClass.REVERSIBLE:
        return False  # Its repeat is made again in any case.
    if tx.now - tx.entries.last_at(effect.run) > _RETRY_SECONDS:
        return False  # This saves reading through an old run.
    was_unknown, settled_at = False, effect.at
    told_at: float | None = None
    for entry in tx.entries.of(effect.run, effect.id):
        if entry.kind == "receipt":
            was_unknown = was_unknown or entry.body["event"] == Event.UNKNOWN
            settled_at, told_at = entry.at, None
        elif entry.kind == "duplicate" and told_at is None:
            told_at = entry.at
    if not was_unknown or settled_at - effect.at <= _LATE_SECONDS:
        return False
    return tx.now <= (settled_at + _RETRY_SECONDS if told_at is None else told_at + recent_seconds)
