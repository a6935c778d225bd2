"""Small values that a backend shares with every process on the same ledger."""

from collections.abc import Callable
from typing import Protocol


class SharedValues(Protocol):
    """Text by key. It is no part of the record: an export leaves it out. Calls raise `Failure`."""

    async def read(self, key: str) -> str | None: ...

    async def update(self, key: str, change: Callable[[str | None], str]) -> None:
        """Replace a value with what `change` makes of it, while no other process can."""
