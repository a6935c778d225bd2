"""An effect as one line of a list."""

from datetime import datetime

from counterfoil.engine.core.results import FieldGroup
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.states import State
from counterfoil.support.values import utc_time


class EffectRow(FieldGroup):
    """The main facts about an effect."""

    effect: str
    run: str
    tool: str
    state: State
    summary: str
    at: datetime
    due_at: datetime | None = None
    """When the effect is or was due, if it had a delay."""
    expired: bool = False
    """The effect's saved copies have been pruned, so it cannot be undone."""
    uncertain: str | None = None
    """Why an observed change may be someone else's work."""
    command: str | None = None
    """In a run's timeline: the command, or the client's tool, that made an observed change."""


def effect_row(effect: Effect) -> EffectRow:
    """Summarise an effect for a list."""
    return EffectRow(
        effect=effect.id,
        run=effect.run,
        tool=effect.intent.tool,
        state=effect.state,
        summary=effect.intent.summary,
        at=utc_time(effect.at),
        due_at=utc_time(effect.intent.due_at) if effect.intent.due_at else None,
        expired=effect.expired,
        uncertain=effect.intent.uncertain,
    )
