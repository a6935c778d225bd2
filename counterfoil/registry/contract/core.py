"""What every backend implements: it prepares a step, applies it, and probes it after a crash.

The engine calls `Backend.begin`, then `UnitOfWork.prepare` once, then `UnitOfWork.apply` for each
batch whose intents it has made durable. The process can die between any two instructions, and
`UnitOfWork.probe` must then tell what happened.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, StrEnum
from typing import Literal, Protocol

from counterfoil.registry.contract.attachments import SavedFile
from counterfoil.registry.contract.blobs import Blobs
from counterfoil.registry.contract.draft_hints import NO_DRAFT_HINTS, DraftHints
from counterfoil.registry.contract.history import NO_HISTORY, History, Recorded
from counterfoil.registry.contract.parts import WHOLE, Parts
from counterfoil.registry.contract.policy_facts import NO_POLICY_FACTS, Concern, PolicyFacts
from counterfoil.registry.contract.relations import UNKNOWN_RELATIONS, Relations
from counterfoil.registry.contract.situation import ORDINARY, Situation
from counterfoil.registry.errors import Left
from counterfoil.registry.resources import Resource
from counterfoil.registry.sections import Section, Today
from counterfoil.registry.tool import EffectClass, Tool
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject

Verb = Literal["put back", "remove", "move back", "revert"]


@dataclass(frozen=True, slots=True)
class Call:
    """A request to run one tool. Its arguments have been checked against the tool's schema."""

    tool: str
    arguments: JsonObject
    effect: str = ""
    """The id that the effect will have. Empty for a read."""

    _: KW_ONLY  # A simple backend ignores the rest.
    files: Sequence[SavedFile] = ()
    """The files that `Tool.attaches` names, as they were when the call was made or staged."""
    history: History = NO_HISTORY
    situation: Situation = ORDINARY


@dataclass(frozen=True, slots=True)
class Undo:
    """A request to reverse an effect. If that effect is itself an undo, this is a redo."""

    of: Recorded
    effect: str
    """The id of the new effect that does the undoing."""
    force: bool = False
    """Overwrite later work, after saving it."""

    _: KW_ONLY  # A simple backend ignores the rest.
    parts: Parts = WHOLE
    chained: bool = False
    """The step before this one undoes the next effect on the same resources. See `Change.joins`."""
    notes: dict[str, object] = field(default_factory=dict, compare=False)
    """The backend's own. What it notes for a plan may still be here when that is carried out."""
    history: History = NO_HISTORY
    situation: Situation = ORDINARY


class AlreadyDone(Enum):
    """How much of what a step asks for is true before the step is applied."""

    NO = "no"
    PARTLY = "partly"
    """For an undo: some of the work that it reverses is gone already."""
    WHOLLY = "wholly"

    @classmethod
    def of(cls, *, wholly: bool, partly: bool = False) -> "AlreadyDone":
        """Choose the value from two separate findings. `wholly` wins if both are true."""
        return cls.WHOLLY if wholly else cls.PARTLY if partly else cls.NO


@dataclass(frozen=True, slots=True)
class Change:
    """What a step will do, worked out before anything outside has changed."""

    effect: str
    effect_class: EffectClass
    summary: str
    resources: tuple[Resource, ...]
    undo: Json = None
    """All that `probe`, `diff` and a later undo need, with the backend's format version."""
    blobs: tuple[str, ...] = ()
    """The digests that `undo` refers to. Their blobs are kept for as long as `undo` is."""
    result: Json = None
    """The call's result, if it is certain beforehand."""
    residue: tuple[str, ...] = ()
    """Sentences that say what will stay behind."""
    basis: str = ""
    """A digest of the prior state that the change overwrites or relies on."""

    _: KW_ONLY
    measures: Mapping[str, int] = field(default_factory=dict)
    """The size of the change, such as `files`, `bytes` or `rows`."""
    concerns: tuple[Concern, ...] = ()
    already_done: AlreadyDone | None = None
    """If an undo leaves this as `None`, the engine works it out from `basis`."""
    supersedes: tuple[str, ...] | None = None
    """If the change only replaces earlier versions of things that live on: their blobs, or `()`.

    `None` means that the undo data may be the only copy of something that the change removes.
    """

    # Which steps are applied together. `engine/effects/batches.py` acts on these four.
    waits: bool = False
    """Start a new batch: every earlier step of the unit gets its receipt first."""
    joins: bool = False
    """For a `chained` undo: it and the step before it are made by one write, in the same batch."""
    atomic: bool = False
    """The unit's steps are one transaction, so `apply` gets all of them at once."""
    ends_unit: bool = False
    """The change is only a forecast. Once it is applied, the steps after it are prepared again."""

    # A simple backend leaves the rest alone.
    left: Sequence[Left] = ()
    """For an undo: the parts that it leaves. If there are any, its effect goes on standing."""
    verb: Verb | None = None
    """For an undo: what it does, in plain words. Its `summary` then holds only remarks, if any."""
    policy: PolicyFacts = NO_POLICY_FACTS
    relations: Relations = UNKNOWN_RELATIONS
    draft_hints: DraftHints = field(default=NO_DRAFT_HINTS, compare=False)

    @property
    def changes_nothing(self) -> bool:
        return self.already_done is AlreadyDone.WHOLLY


class Verdict(StrEnum):
    """What the evidence says about a step."""

    APPLIED = "applied"
    """The step happened, and was read back."""
    MISMATCHED = "mismatched"
    """The step happened, but not as asked."""
    REJECTED = "rejected"
    """The target refused the step, and surely changed nothing."""
    NOT_SENT = "not_sent"
    """The step surely never reached the target."""
    UNKNOWN = "unknown"
    ABSENT = "absent"
    """A probe shows that the step did not happen, and that it no longer can."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """What happened to one step. The engine records it as the effect's receipt."""

    verdict: Verdict
    evidence: str
    result: Json = None
    undo: Json = None
    """Replaces the intent's undo data when what happened differs from what was prepared."""
    blobs: tuple[str, ...] = ()
    residue: tuple[str, ...] = ()
    rate_limited: bool = False
    """The step came too soon, or with a token that is now renewed. It is worth preparing again."""
    needs_login: bool = False
    """The step failed because a person has to log in. The evidence says how."""


@dataclass(frozen=True, slots=True)
class Reading:
    """The result of a read: `value` for programs, and `text` for the model."""

    value: JsonObject
    text: str = ""
    media: JsonObject | None = None
    """An MCP content block to send in place of the text. Such a result is never cut."""
    blocks: Sequence[JsonObject] = ()
    """MCP blocks of any kind, whose text is cut to fit. With them, an empty `value` is not sent."""


class UnitOfWork(Protocol):
    """Holds a backend's locks or transaction. A unit that is left before `apply` was a preview."""

    async def prepare(self, steps: Sequence[Call | Undo]) -> Sequence[Change | Failure]:
        """Work out each step on top of the steps before it. Nothing outside changes.

        A step that fails leaves the unit's view as it was.
        """

    async def read(self, call: Call) -> Reading:
        """Read the world as the prepared steps would leave it."""

    async def apply(self, changes: Sequence[Change]) -> Sequence[Outcome]:
        """Make one batch real and read it back.

        A step is `rejected` or `not_sent` only if it surely changed nothing.
        """

    async def probe(self, intents: Sequence[Recorded]) -> Sequence[Outcome]:
        """Judge one batch that has no receipts. Change nothing but the batch's scratch files."""


class Backend(Protocol):
    """Offers the tools of one target. `registry/traits.py` lists its optional members."""

    @property
    def target(self) -> str:
        """What the backend acts on, without credentials: a host and database, or a base URL."""

    @property
    def definition(self) -> Json:
        """What `Plugin.reopen` needs. The ledger stores it, so it must hold no credential."""

    @property
    def tools(self) -> Sequence[Tool]: ...

    def reaches(self, resource: Resource) -> bool:
        """Whether this backend, as configured, may look at the resource."""

    async def read(self, call: Call) -> Reading:
        """Run a read tool against the world as it is."""

    def begin(self, blobs: Blobs) -> AbstractAsyncContextManager[UnitOfWork]:
        """Open a unit of work, which saves its copies in `blobs`."""

    def diff(self, undo: Json, blobs: Blobs) -> str:
        """Show a change to a person, from its undo data alone. This call may block."""


class Plugin(Protocol):
    """The object behind a `counterfoil.backends` entry point, which is named for its section."""

    def open(self, section: Section, workspace: Workspace) -> Sequence[Backend]:
        """Check the section and build its backends, without connecting to anything."""

    def reopen(self, definition: Json, workspace: Workspace, today: Today) -> Backend:
        """Rebuild a recorded backend. `today` reads the current configuration, for credentials."""
