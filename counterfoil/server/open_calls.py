"""Limiting how many calls a stdio client has open, and how much text they hold."""

from collections.abc import Iterator
from contextlib import contextmanager

from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject

MAX_OPEN_CALLS = 256
MAX_OPEN_CHARACTERS = 160_000_000


class OpenCalls:
    def __init__(self) -> None:
        self._calls = 0
        self._characters = 0

    @contextmanager
    def counting(self, arguments: JsonObject) -> Iterator[None]:
        """Count a call as open while the block runs. Refuses one that would pass a limit."""
        characters = _characters_in(arguments)
        if self._calls >= MAX_OPEN_CALLS or self._characters + characters > MAX_OPEN_CHARACTERS:
            raise Failure(
                "busy",
                f"A client may have {MAX_OPEN_CALLS} calls open at once, with "
                f"{MAX_OPEN_CHARACTERS:,} characters in all.",
                hint="Try again when an earlier call has answered.",
            )
        self._calls += 1
        self._characters += characters
        try:
            yield
        finally:
            self._calls -= 1
            self._characters -= characters


def _characters_in(value: Json) -> int:
    if isinstance(value, dict | list):
        return sum(map(_characters_in, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 1
