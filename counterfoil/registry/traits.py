"""Every optional member of a backend or a plugin, and the one place that looks for them.

A backend inherits from none of these protocols. It has a trait if it has the trait's members.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from counterfoil.registry.comparison import Comparison
from counterfoil.registry.contract import Backend, Blobs, Call, Outcome, Recorded, SavedFile
from counterfoil.registry.findings import Finding
from counterfoil.registry.inquiry import Inquiry
from counterfoil.registry.messages import Message
from counterfoil.registry.observing import Commanding, Observing
from counterfoil.registry.resources import Resource
from counterfoil.registry.versions import Versioning
from counterfoil.support.values import Json

# These six are public: `docs/backends.md` describes them.


@runtime_checkable
class Local(Protocol):
    @property
    def local(self) -> bool:
        """Whether the target is on this host, so that its name means something else on another."""


@runtime_checkable
class Stepwise(Protocol):
    @property
    def stepwise(self) -> bool:
        """Whether the target is a service that can be neither locked nor previewed."""


@runtime_checkable
class BatchesUndos(Protocol):
    @property
    def batches_undos(self) -> bool:
        """Whether a stepwise backend takes, in one unit, undos that share no resource."""


@runtime_checkable
class Checkable(Protocol):
    async def check(self) -> Sequence[Finding]:
        """Try the connection and look for hazards, changing nothing. A `Failure` is an error."""


@runtime_checkable
class Closeable(Protocol):
    async def close(self) -> None:
        """End the backend's processes and connections, within a few seconds, for good."""


@runtime_checkable
class FixedWriteTools(Protocol):
    """A plugin, not a backend, whose tools have the same names under any configuration."""

    @property
    def write_tools(self) -> Sequence[str]: ...


# The rest serve the built-in backends.


@runtime_checkable
class Extending(Protocol):
    @property
    def extends(self) -> str:
        """The target of another backend. This one's units take its steps, reads and probes too."""


@runtime_checkable
class Discovering(Protocol):
    """A backend whose `tools` grow and change as its service lists them."""

    @property
    def prefix(self) -> str:
        """What the names of all its tools start with."""

    def watch(self, changed: Callable[[], object]) -> None:
        """Have `changed` called whenever `tools` has changed."""

    def may_offer(self, tool: str) -> bool:
        """Whether only the service can say if this tool exists, or what arguments it takes."""

    async def discover(self, tool: str) -> None:
        """Ask the service, if that has to be done before this tool is called. May raise."""

    async def draft_manifest(self, only: Sequence[str]) -> str:
        """Draft a manifest for the service's tools, or for those that match a glob. May raise."""

    async def refresh_tools(self) -> None:
        """Bring `tools` up to date for a listing. Waits only briefly, and does not raise."""


@runtime_checkable
class Drafting(Protocol):
    """A plugin, not a backend, that can draft a manifest from a file that describes a service."""

    def draft_manifest(self, description: Path, only: Sequence[str]) -> str: ...


class NewRecord(NamedTuple):
    """The record that a call answered with, and that its undo would delete."""

    address: str
    is_new: bool | None
    """None if the record does not show whether the call made it."""


@runtime_checkable
class Declaring(Protocol):
    """A backend whose tools a person declares, so that their undos can change between runs."""

    def as_declared_today(self) -> Backend:
        """Return this backend, but undoing by today's declarations and not the recorded ones."""

    async def unproved(self) -> Sequence[str]:
        """Name the tools whose calls wait until a drill has proved their undo."""

    async def record_drill(self, tool: str, *, proved: bool) -> None:
        """Keep the outcome of a tool's drill, for as long as its declaration stays the same."""

    def new_record(self, effect: Recorded, blobs: Blobs) -> NewRecord | None:
        """Returns None unless the undo deletes a record that may have been there before."""

    async def record_new_records(self, effect: Recorded, blobs: Blobs, *, always: bool) -> None:
        """Keep whether an effect's tool always makes a new record. If not, its undos delete only
        a record that is surely new."""


@runtime_checkable
class Resending(Protocol):
    """A backend whose provider acts at most once on a key, for as long as it keeps that key."""

    def may_resend(self, intent: Recorded, blobs: Blobs) -> bool:
        """Whether sending an unknown effect's request again cannot make it happen twice."""

    async def resend(self, intent: Recorded, blobs: Blobs) -> Outcome:
        """Send an unknown effect's exact request again. A refusal leaves the effect `unknown`."""


@runtime_checkable
class Inquiring(Protocol):
    def inquiry(self, effect: Recorded, blobs: Blobs) -> Inquiry:
        """Say where a person can look for an effect, from its record alone. May block."""


@runtime_checkable
class Messaging(Protocol):
    """A backend whose changes are messages to people. Both calls may block."""

    def message(self, undo: Json, blobs: Blobs) -> Message:
        """Show a change as a message, from its undo data alone."""

    def outline(self, call: Call, blobs: Blobs) -> Message:
        """Show a call that cannot be prepared yet.

        Any argument, or item of an argument, may be a placeholder text for a value to come.
        """


@runtime_checkable
class Lender(Protocol):
    """The backend that guards the roots, and so supplies the files that other backends attach."""

    async def lend(
        self, paths: Sequence[str], to: Blobs, limit_bytes: int, after: Sequence[Call], view: Blobs
    ) -> Sequence[SavedFile]:
        """Save files in `to`, as this backend's calls in `after` would leave them.

        Those calls are only prepared, and save their own copies in `view`.
        """


@runtime_checkable
class Dividing(Protocol):
    """A backend whose undos heed `Undo.parts`."""

    def parts_of(self, effect: Recorded, blobs: Blobs, *, finest: bool) -> Sequence[Resource]:
        """List the files or rows that an effect changed, in the order of its diff. May block.

        With `finest`, an edited text gives the hunks of its diff, each as a resource inside it.
        """


@runtime_checkable
class Comparing(Protocol):
    def net_change_of(
        self, effects: Sequence[Recorded], blobs: Blobs, wanted: Callable[[Resource], bool]
    ) -> Comparison:
        """Work out what these effects, oldest first, changed in all. May block.

        What others did between them is left out. So are the files and tables that are not `wanted`.
        """


@runtime_checkable
class Netting(Protocol):
    """A backend that can take back several effects on one resource at once."""

    def is_self_contained(self, effect: Recorded) -> bool:
        """Whether an effect's undo depends on nothing outside the effect's own resources."""


@runtime_checkable
class Surveying(Protocol):
    async def changed_between(self, start: float, end: float) -> Sequence[Resource]:
        """Return what anyone last wrote between two times, as far as a quick look shows."""


@dataclass(frozen=True, slots=True)
class Traits:
    """What the engine needs to know of a backend's optional members."""

    domain: str
    """Backends of one domain share a lock and a staged view. Usually it is the backend's target."""
    is_local: bool
    holds_lock: bool
    """A unit keeps other writers out. If not, each step is prepared just before it is applied."""
    batches_undos: bool
    has_staged_view: bool
    """A unit can answer a read as its prepared steps would leave things."""
    runs_programs: bool
    """Applying a step runs a program, and only a scan can tell what that changes."""
    is_service: bool
    """The target is the same whichever folders are served, and an undo need not read it first."""

    # Each of these is the backend itself if it has the protocol's members.
    checkable: Checkable | None
    closeable: Closeable | None
    discovering: Discovering | None
    declaring: Declaring | None
    resending: Resending | None
    inquiring: Inquiring | None
    messaging: Messaging | None
    lender: Lender | None
    observing: Observing | None
    comparing: Comparing | None
    surveying: Surveying | None
    versioning: Versioning | None
    dividing: Dividing | None
    netting: Netting | None

    @classmethod
    def of(cls, backend: Backend) -> "Traits":
        """Look for the optional members. This is too slow to do for each step."""
        stepwise = isinstance(backend, Stepwise) and backend.stepwise
        return cls(
            domain=backend.extends if isinstance(backend, Extending) else backend.target,
            is_local=isinstance(backend, Local) and backend.local,
            holds_lock=not stepwise,
            batches_undos=isinstance(backend, BatchesUndos) and backend.batches_undos,
            has_staged_view=not stepwise,
            runs_programs=isinstance(backend, Commanding) and backend.runs_programs,
            is_service=stepwise,
            checkable=backend if isinstance(backend, Checkable) else None,
            closeable=backend if isinstance(backend, Closeable) else None,
            discovering=backend if isinstance(backend, Discovering) else None,
            declaring=backend if isinstance(backend, Declaring) else None,
            resending=backend if isinstance(backend, Resending) else None,
            inquiring=backend if isinstance(backend, Inquiring) else None,
            messaging=backend if isinstance(backend, Messaging) else None,
            lender=backend if isinstance(backend, Lender) else None,
            observing=backend if isinstance(backend, Observing) else None,
            comparing=backend if isinstance(backend, Comparing) else None,
            versioning=backend if isinstance(backend, Versioning) else None,
            surveying=backend if isinstance(backend, Surveying) else None,
            dividing=backend if isinstance(backend, Dividing) else None,
            netting=backend if isinstance(backend, Netting) else None,
        )
