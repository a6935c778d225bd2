"""Names on volumes that ignore letter case or Unicode form, where one file has many spellings.

That is the default on Windows and macOS. Linux has such volumes too, so the disk is asked.
"""

import os
import sys
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

_ACCESS_TAKES_LINKS = os.access in os.supports_follow_symlinks


def exists(path: str) -> bool:
    """Like `os.path.lexists`, but without the cost of an exception when the path is missing."""
    if _ACCESS_TAKES_LINKS:
        return os.access(path, os.F_OK, follow_symlinks=False)
    return os.path.lexists(path)


def existing(folder: str, names: Iterable[str]) -> list[str]:
    """Return those of the names that exist in a folder. A write asks this of over a hundred."""
    start = folder.rstrip(os.sep) + os.sep
    if _ACCESS_TAKES_LINKS:
        return [name for name in names if os.access(start + name, os.F_OK, follow_symlinks=False)]
    return [name for name in names if os.path.lexists(start + name)]


def fold(text: str) -> str:
    """Return the same text for all the spellings that some volume would take as one."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.casefold())


def differ_in_case(one: str, other: str) -> bool:
    """Whether two names or paths are the same but for the case of some letters."""
    one, other = (unicodedata.normalize("NFC", text) for text in (one, other))
    return one != other and fold(one) == fold(other)


def _in_other_case(name: str) -> str:
    if name.isascii():
        return name.swapcase()
    # Only letters that every volume pairs up: to NTFS, ß is not SS.
    return "".join(c.swapcase() if c.swapcase().swapcase() == c else c for c in name)


class Spellings:
    """How one folder on disk spells its names. It is listed at most once, and only if need be."""

    def __init__(self, folder: str) -> None:
        self._start = folder.rstrip(os.sep) + os.sep
        self.ignores_case: bool | None = None
        """Unknown until a name with a letter in it has been asked about."""

    def of(self, name: str) -> str:
        """Return the listed form of a name that exists."""
        if self.ignores_case is None and (other := _in_other_case(name)) != name:
            self.ignores_case = exists(self._start + other) and (
                sys.platform == "win32" or not {name, other} <= self._listed
            )
        if not self.ignores_case and (name.isascii() or not self._ignores_form_of(name)):
            return name
        if sys.platform == "win32":
            return _name_on_windows(self._start + name) or name
        return name if name in self._listed else self._by_folded.get(fold(name), name)

    def _ignores_form_of(self, name: str) -> bool:
        forms = (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
        return any(exists(self._start + form) for form in forms if form != name)

    @cached_property
    def _listed(self) -> set[str]:
        with suppress(OSError):
            return set(os.listdir(self._start))
        return set()

    @cached_property
    def _by_folded(self) -> dict[str, str]:
        return {fold(name): name for name in self._listed}


def _name_on_windows(path: str) -> str | None:
    """Windows looks up one name without a listing. That also gives a short name's long form."""
    if sys.platform == "win32":
        import win32file

        with suppress(win32file.error):
            return next((str(found[8]) for found in win32file.FindFilesW(path)), None)
    return None


def name_on_disk(folder: str, name: str) -> str:
    """Spell a name as its folder does, if it exists."""
    return Spellings(folder).of(name) if exists(os.path.join(folder, name)) else name


def as_on_disk(path: str) -> str:
    """Spell each name in an absolute path as its folder does. No link is replaced."""
    folder, name = os.path.split(path)
    return os.path.join(as_on_disk(folder), name_on_disk(folder, name)) if name else path
