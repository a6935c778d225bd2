"""The states that views may filter by."""

from counterfoil.ledger.states import ProposalStatus, RunStatus, State
from counterfoil.ledger.tokens import Role as Role

EFFECT_STATES = [state.value for state in State]
DRAFT_STATUSES = [status.value for status in ProposalStatus]
RUN_STATUSES = [status.value for status in RunStatus]
