"""An effect as it is stored: the intent recorded before it, and its receipt."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from counterfoil.ledger.expiry import Worth
from counterfoil.ledger.states import Event, State
from counterfoil.registry.resources import Resource
from counterfoil.registry.tool import EffectClass


@dataclass
class Intent:
    """What is recorded about an effect before it is attempted. Its field names are stored."""

    tool: str
    effect_class: EffectClass
    summary: str
    resources: Sequence[Resource]
    caller: str
    process: str
    unit: str
    """The first effect of the batch that it was applied with."""
    position: int
    source: str
    """The digest of a `Definition`: the backend, its target and its configuration's origin."""
    context: str
    """The digest of a `Definition`: the client, our version, the tool and the policy's hash."""
    arguments: str | None
    """The digest of a payload. An undo has no arguments."""
    detail: str
    """The digest of a payload: the undo data, the blobs that it needs, and the expected result."""
    idle: bool = False
    """The world was already as asked, so the effect changes nothing."""
    key: str | None = None
    """The caller's idempotency key."""
    undoes: str | None = None
    depends_on: Sequence[str] = ()
    """The effects that a call builds on. For an undo, the later effects that hid its work."""
    measures: dict[str, float] = field(default_factory=dict)
    """What it adds to its run's totals and budgets."""
    draft: str | None = None
    step: int | None = None
    due_at: float | None = None
    first_seq: int | None = None
    """The effect's original `seq`, if it got a new one by being sent late or sent again."""
    basis: str | None = None
    """A digest of the prior state. A scheduled effect is sent only if that is unchanged."""
    moves: Sequence[Sequence[str]] = ()
    """For an undo that moves resources: pairs of the old key and the new key."""
    worth: int = Worth.ONLY_COPY
    call: str | None = None
    """A digest of the caller, tool and arguments, if a repeat of the call has to be noticed."""
    attachments: Sequence[str] | None = None
    """The digests of the files that are attached to the call."""
    bears_on: Sequence[str] = ()
    """More resource keys. After a write to one, a repeat of this call is a new change."""
    repeats: str | None = None
    """An earlier effect of the same call, which had not been undone when this one was made."""
    observed: str | None = None
    """If another program made the change, and a scan found it: the id of that observation."""
    uncertain: str | None = None
    """Why an observed change may be someone else's work."""
    left: Sequence[str] = ()
    """For an undo that leaves some parts of its effect: the first names, and how many more."""


@dataclass
class Receipt:
    """What is recorded about an effect's outcome. Its field names are stored."""

    evidence: str
    detail: str | None = None
    """The digest of a payload, if the outcome adds to or corrects the intent's `detail`."""
    residue: Sequence[str] = ()
    denied: bool = False
    """A person cancelled the effect, and `evidence` is their reason."""
    mismatched: bool = False
    """The outcome differs from what was asked, so a redo restores a mismatched effect too."""
    resolved: bool = False
    """A person stated the outcome, and `evidence` is their reason."""
    attempt: int | None = None
    """If the effect's sender wrote the receipt: the `seq` under which the effect was sent."""


@dataclass(slots=True)
class Effect:
    """One change that a call or an undo made, or tried to make."""

    seq: int
    """The position among all effects. A cause always comes before what was built on it."""
    id: str
    run: str
    state: State
    at: float
    intent: Intent
    receipt: Receipt | None
    expired: bool = False
    """The effect's payloads have been released, so it can no longer be undone."""


ReceiptMove = tuple[Effect, Event, Receipt]
"""A receipt to record: its effect, the event that changes the effect's state, and the receipt."""
