"""Finding the existing name that a call means, when it has typed one that only looks the same.

macOS puts a narrow space in a screenshot's name, and word processors curl apostrophes. A model
reads those, and writes the plain characters back.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from counterfoil.support.errors import Failure
from counterfoil.tools.files.view import View

_SPACES = "\u00a0\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_PLAIN = str.maketrans(
    dict.fromkeys(_SPACES, " ")
    | dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u201c\u201d", '"')
)
_HAS_LOOK_ALIKES = re.compile(r"[ '\"\x80-\U0010ffff]")


def _appearance(name: str) -> str:
    return unicodedata.normalize("NFC", name).translate(_PLAIN)


class LookAlikes:
    """Respells paths in one view. It lists each folder once, however many paths lead there."""

    def __init__(self, view: View, real_path: Callable[[str], str], told_apart: set[str]) -> None:
        self._view = view
        self._told_apart = told_apart
        self._real_path = real_path
        self._names: dict[object, dict[str, set[str]]] = {}
        """By folder and appearance, the names that existed or that a step may since have made."""

    def respell(self, path: str) -> str:
        """Replace each missing name in an absolute path with the one name that looks like it."""
        outer, name = os.path.split(path)
        if not (name and _HAS_LOOK_ALIKES.search(path)):
            return path
        outer = self.respell(outer)
        if _HAS_LOOK_ALIKES.search(name):
            name = self._meant(self._real_path(outer), name)
        return os.path.join(outer, name)

    def note_leaving(self, path: str) -> None:
        """Note that a name is about to go, so that it never comes to mean one that is beside it."""
        folder, name = os.path.split(path)
        if _HAS_LOOK_ALIKES.search(name) and len(self._like(folder, name)) > 1:
            self._told_apart.add(path)

    def _like(self, folder: str, name: str) -> list[str]:
        alike = self._names_in(folder)[_appearance(name)]
        alike.add(name)
        return sorted(self._view.existing_names(folder, alike))

    def _meant(self, folder: str, name: str) -> str:
        path = os.path.join(folder, name)
        if self._view.kind(path) or path in self._told_apart or self._view.kind(folder) != "folder":
            return name
        if len(existing := self._like(folder, name)) > 1:
            raise Failure(
                "invalid_arguments",
                f"{folder} holds several names that look like '{name}': "
                f"{' and '.join(map(ascii, existing))}.",
                hint="Give one of them exactly.",
            )
        return existing[0] if existing else name

    def _names_in(self, folder: str) -> dict[str, set[str]]:
        if (handle := self._view.handle(folder)) not in self._names:
            names = self._names[handle] = defaultdict(set)
            with suppress(PermissionError):
                for name in self._view.listing(folder):
                    names[_appearance(name)].add(name)
        return self._names[handle]
