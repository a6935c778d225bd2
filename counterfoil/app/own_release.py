"""Keeping a running server to the release that it started as.

Much of its code is imported at first use, and by then an upgrade may have replaced the files.
"""

import sys
from contextlib import suppress
from pathlib import Path

import counterfoil
from counterfoil.support.errors import Failure


class _ReleaseCheck:
    """An import finder that finds nothing, and raises if the installed release is another."""

    def __init__(self) -> None:
        self._started_as = _installed_release()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith("counterfoil.") and _installed_release() != self._started_as:
            raise Failure(
                "unavailable",
                "Counterfoil has been upgraded or removed since this server started.",
                hint="Ask the person to restart this server.",
            )


def _installed_release() -> bytes | None:
    """Return the file that holds the version."""
    with suppress(OSError):
        return Path(counterfoil.__file__).read_bytes()
    return None


def refuse_other_releases() -> None:
    """From now on, import none of Counterfoil's code once another release has replaced it."""
    sys.meta_path.insert(0, _ReleaseCheck())
