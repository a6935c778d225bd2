"""The states of effects, runs and proposals, and the legal moves of effects and proposals."""

from enum import StrEnum
from typing import Final


class State(StrEnum):
    """Where an effect stands."""

    SCHEDULED = "scheduled"
    IN_FLIGHT = "in_flight"
    NOT_SENT = "not_sent"
    REJECTED = "rejected"
    APPLIED = "applied"
    UNKNOWN = "unknown"
    ABSENT = "absent"
    MISMATCHED = "mismatched"
    UNDONE = "undone"
    COMPENSATED = "compensated"
    CANCELLED = "cancelled"


class Event(StrEnum):
    """What changes an effect's state, as `NEXT` lists. The first six are backends' verdicts."""

    APPLIED = "applied"
    MISMATCHED = "mismatched"
    REJECTED = "rejected"
    NOT_SENT = "not_sent"
    UNKNOWN = "unknown"
    ABSENT = "absent"
    UNDONE = "undone"
    COMPENSATED = "compensated"
    REDONE = "redone"
    REDONE_MISMATCHED = "redone_mismatched"
    UNCOVERED = "uncovered"
    """The effect was hidden when it was undone, and the effect that hid it has been undone."""
    UNCOVERED_MISMATCHED = "uncovered_mismatched"
    FIXED = "fixed"
    DISPATCHED = "dispatched"
    POSTPONED = "postponed"
    """A rate limit turned away a scheduled effect, which waits to be sent again."""
    CANCELLED = "cancelled"
    AMENDED = "amended"
    """A person who resolved the effect as having happened has added its result."""
    HEARD = "heard"
    """A late receipt arrived from a process presumed dead. The outcome is still unknown."""


NEXT: Final = {
    (State.SCHEDULED, Event.DISPATCHED): State.IN_FLIGHT,
    (State.SCHEDULED, Event.CANCELLED): State.CANCELLED,
    (State.SCHEDULED, Event.REJECTED): State.REJECTED,
    (State.IN_FLIGHT, Event.APPLIED): State.APPLIED,
    (State.IN_FLIGHT, Event.MISMATCHED): State.MISMATCHED,
    (State.IN_FLIGHT, Event.REJECTED): State.REJECTED,
    (State.IN_FLIGHT, Event.NOT_SENT): State.NOT_SENT,
    (State.IN_FLIGHT, Event.UNKNOWN): State.UNKNOWN,
    (State.IN_FLIGHT, Event.POSTPONED): State.SCHEDULED,
    (State.UNKNOWN, Event.DISPATCHED): State.IN_FLIGHT,
    (State.UNKNOWN, Event.APPLIED): State.APPLIED,
    (State.UNKNOWN, Event.MISMATCHED): State.MISMATCHED,
    (State.UNKNOWN, Event.ABSENT): State.ABSENT,
    (State.UNKNOWN, Event.FIXED): State.UNDONE,
    (State.UNKNOWN, Event.HEARD): State.UNKNOWN,
    (State.ABSENT, Event.MISMATCHED): State.MISMATCHED,
    (State.APPLIED, Event.UNDONE): State.UNDONE,
    (State.APPLIED, Event.COMPENSATED): State.COMPENSATED,
    (State.APPLIED, Event.FIXED): State.UNDONE,
    (State.APPLIED, Event.AMENDED): State.APPLIED,
    (State.MISMATCHED, Event.APPLIED): State.APPLIED,
    (State.MISMATCHED, Event.UNDONE): State.UNDONE,
    (State.MISMATCHED, Event.COMPENSATED): State.COMPENSATED,
    (State.MISMATCHED, Event.FIXED): State.UNDONE,
    (State.UNDONE, Event.REDONE): State.APPLIED,
    (State.UNDONE, Event.REDONE_MISMATCHED): State.MISMATCHED,
    (State.UNDONE, Event.UNCOVERED): State.APPLIED,
    (State.UNDONE, Event.UNCOVERED_MISMATCHED): State.MISMATCHED,
    (State.COMPENSATED, Event.UNCOVERED): State.APPLIED,
    (State.COMPENSATED, Event.UNCOVERED_MISMATCHED): State.MISMATCHED,
}

STANDING: Final = (State.APPLIED, State.MISMATCHED)
"""The effect happened and has not been undone."""
UNSETTLED: Final = (State.IN_FLIGHT, State.UNKNOWN)
"""Nobody knows yet whether the effect happened."""
ACCEPTED: Final = (State.APPLIED, State.SCHEDULED)
"""The call succeeded: the effect happened as asked, or is going to."""
LIVE: Final = (*STANDING, *UNSETTLED, State.SCHEDULED)
"""The effect happened, may have happened, or is going to."""
REVERSED: Final = (State.UNDONE, State.COMPENSATED, State.CANCELLED)
HAPPENED: Final = (*STANDING, State.UNDONE, State.COMPENSATED)
NEVER_HAPPENED: Final = (State.NOT_SENT, State.REJECTED, State.ABSENT)


class RunKind(StrEnum):
    NAMED = "named"
    AUTOMATIC = "automatic"
    ROLLBACK = "rollback"


class RunStatus(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"
    RETRYING = "retrying"
    RECONCILING = "reconciling"
    COMPENSATING = "compensating"
    NEEDS_ATTENTION = "needs_attention"
    RECOVERED = "recovered"
    PARTLY_RECOVERED = "partly_recovered"
    COMPLETED = "completed"
    FAILED = "failed"
    ABANDONED = "abandoned"


class ProposalStatus(StrEnum):
    OPEN = "open"
    AWAITING_APPROVAL = "awaiting_approval"
    APPROVED = "approved"
    DENIED = "denied"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    DISCARDED = "discarded"
    EXPIRED = "expired"


class Move(StrEnum):
    """What can happen to a draft or a plan."""

    EXTEND = "extend"
    """A step is added, which voids any question or approval."""
    ASK = "ask"
    APPROVE = "approve"
    DENY = "deny"
    START = "start"
    RELEASE = "release"
    """An attempt ended before its first step, and nobody has been asked."""
    RELEASE_APPROVED = "release_approved"
    FINISH = "finish"
    FAIL = "fail"
    PROVE_DONE = "prove_done"
    """A commit stopped at an unknown outcome, and all its steps turn out to have happened."""
    PROVE_UNBEGUN = "prove_unbegun"
    """An approved commit stopped at an unknown outcome, and no step turns out to have happened."""
    DISCARD = "discard"
    EXPIRE = "expire"


PENDING: Final = (ProposalStatus.OPEN, ProposalStatus.AWAITING_APPROVAL, ProposalStatus.APPROVED)
"""The proposal is not being carried out, but still can be."""
_RUNNING: Final = (ProposalStatus.RUNNING,)
_RESUMABLE: Final = (*PENDING, ProposalStatus.FAILED)

PROPOSAL_NEXT: Final = {
    (status, move): to
    for statuses, move, to in (
        (PENDING, Move.EXTEND, ProposalStatus.OPEN),
        ((*_RESUMABLE, *_RUNNING), Move.ASK, ProposalStatus.AWAITING_APPROVAL),
        (PENDING, Move.APPROVE, ProposalStatus.APPROVED),
        (PENDING, Move.DENY, ProposalStatus.DENIED),
        (PENDING, Move.EXPIRE, ProposalStatus.EXPIRED),
        (_RESUMABLE, Move.START, ProposalStatus.RUNNING),
        (_RUNNING, Move.RELEASE, ProposalStatus.OPEN),
        (_RUNNING, Move.RELEASE_APPROVED, ProposalStatus.APPROVED),
        (_RUNNING, Move.FINISH, ProposalStatus.DONE),
        (_RUNNING, Move.FAIL, ProposalStatus.FAILED),
        ((ProposalStatus.FAILED,), Move.PROVE_DONE, ProposalStatus.DONE),
        ((ProposalStatus.FAILED,), Move.PROVE_UNBEGUN, ProposalStatus.APPROVED),
        ((*_RESUMABLE, *_RUNNING), Move.DISCARD, ProposalStatus.DISCARDED),
    )
    for status in statuses
}
