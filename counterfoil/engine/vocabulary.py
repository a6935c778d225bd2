"""The states that views may filter by."""

from counterfoil.ledger.states import RunStatus, State

EFFECT_STATES = [state.value for state in State]
RUN_STATUSES = [status.value for status in RunStatus]
