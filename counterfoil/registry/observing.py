"""What a backend implements so that changes which another program makes become effects.

The engine opens a scan, calls `compare`, `take`s the differences for whichever commands are open,
records them, and calls `finish`. If the process dies before that, the next scan finds them again.
"""

from codecs import BOM_UTF8
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol, runtime_checkable

from counterfoil.registry.contract import Blobs, Change, Recorded
from counterfoil.support.values import digest_of

MAX_FORESEEN_BYTES = 4 * 1024 * 1024
BASELINES = "baselines"
"""In the state folder. It has a folder for each project, whose name is the project's id, `-` and
anything. Each scan sets that folder's time, and pruning removes those that nothing needs."""
GONE = ""
"""What is foreseen for a file that an edit deletes."""


def text_digest(data: bytes) -> str:
    """Return a digest of a text, less what editors' tools tidy: line ends, and blank lines."""
    lines = map(bytes.rstrip, data.removeprefix(BOM_UTF8).splitlines())
    return digest_of(b"\n".join(filter(None, lines)))


class Found(NamedTuple):
    """A change that has already happened."""

    tool: str
    target: str
    """The target of the backend that can undo it."""
    change: Change
    runs_code: bool = False
    """It is to something that git, a client or Counterfoil runs or obeys."""
    depends_on: Sequence[str] = ()
    """The earlier effects of the same scan that may be undone only together with this one."""


class Findings(NamedTuple):
    found: list[Found]
    """In an order in which they could have happened."""
    not_covered: list[str]
    """Sentences that name what changed and was not saved."""
    remarks: Sequence[str] = ()
    """The same for what nobody would want to undo, such as a cache or a fetch."""


class Scan(Protocol):
    """Holds the lock on the roots. Its coroutines raise `Failure`."""

    @property
    def position(self) -> int | None:
        """What the last scan's `finish` was given, if there was one."""

    @property
    def had_baseline(self) -> bool:
        """Whether everything had been scanned before. If not, only named paths can differ."""

    async def compare(self, named: Sequence[str], own: Sequence[Recorded], *, whole: bool) -> None:
        """Find what has changed at the `named` paths or, with `whole`, anywhere.

        `own` has the effects since `position`, oldest first. What they did is no difference.
        """

    def too_large(self) -> list[str]:
        """Name the files that are there now, and are too large to be saved."""

    def is_as_foreseen(self, foreseen: Mapping[str, str]) -> bool:
        """Whether each of these paths that differs now has this `text_digest`, or is `GONE`."""

    async def take(self, named: Sequence[str] | None, new_id: Callable[[], str]) -> Findings:
        """Describe the differences at some paths, or all that are left, and save their contents."""

    def changed_at(self) -> dict[str, float]:
        """Return when each difference that has not been taken was made, by its resource's name."""

    async def finish(self, position: int) -> None:
        """Make the present state, durably, the one that the next scan compares with."""

    async def erase(self) -> None:
        """Delete all that earlier scans saved, in place of comparing. The next starts afresh."""


@runtime_checkable
class Observing(Protocol):
    def scanning(self, blobs: Blobs) -> AbstractAsyncContextManager[Scan]:
        """Open a scan, which saves the contents of what it describes in `blobs`."""


@runtime_checkable
class Commanding(Protocol):
    """A backend whose `apply` runs a program. The engine observes the roots around it."""

    @property
    def runs_programs(self) -> bool: ...
