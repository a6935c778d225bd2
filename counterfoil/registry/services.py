"""What a backend may add to the contract if it keeps a service running, or has to ask it."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

from counterfoil.registry.contract import Backend


@runtime_checkable
class Closeable(Protocol):
    async def close(self) -> None:
        """End its processes and connections, within a few seconds. It is not used again."""


@runtime_checkable
class Discovering(Backend, Protocol):
    """Its `tools` grow and change as its service lists them. All start with its `prefix`."""

    @property
    def prefix(self) -> str: ...

    def watch(self, changed: Callable[[], object]) -> None:
        """Have `changed` called whenever `tools` has changed."""

    def may_offer(self, tool: str) -> bool:
        """Whether only its service can say if there is such a tool, or what it takes."""

    async def discover(self, tool: str) -> None:
        """Ask the service, if that has to be done before this tool is called. May raise."""

    async def look_around(self) -> None:
        """Bring `tools` up to date for a listing. It waits only briefly, and does not raise."""
