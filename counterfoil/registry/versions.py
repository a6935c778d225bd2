"""What a backend implements so that one of its resources can be put back as it once was."""

from typing import NamedTuple, Protocol, runtime_checkable

from counterfoil.registry.contract import Recorded
from counterfoil.registry.tool import Tool
from counterfoil.support.values import Json, JsonObject


class Version(NamedTuple):
    """What was at a resource's key on one side of an effect, or is there now."""

    contents: str | None
    """Equal for versions with equal contents. None if nothing was there."""
    saved: Json = None
    """What `Versions.arguments` needs."""
    written_at: float | None = None
    moved: str | None = None
    """The effect only moved it, and saved no copy: its key on the effect's other side."""


class Versions(Protocol):
    """Reads versions from undo data. Its methods may block."""

    @property
    def tool(self) -> Tool:
        """The write that puts a version back. No agent is offered it."""

    def around(self, effect: Recorded, key: str) -> tuple[Version, Version] | None:
        """Return the versions before and after an effect, or None if it left them alone."""

    def copies_apart(self, effect: Recorded, keys: set[str]) -> tuple[set[str], set[str]] | None:
        """Return the digests of the saved copies at or in some keys, and those of the rest.

        None means that there is no rest, or that the record holds their contents elsewhere too.
        """

    def present(self, key: str) -> Version: ...

    def arguments(self, key: str, version: Version) -> JsonObject:
        """Return the arguments with which `tool` puts a version at a key."""


@runtime_checkable
class Versioning(Protocol):
    @property
    def versions(self) -> Versions: ...
