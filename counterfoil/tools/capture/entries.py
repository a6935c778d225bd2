"""What a scan remembers of each path, and of each folder."""

import os
import sys
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple

from counterfoil.tools.files.extension import Node

Stamp = tuple[int, ...]
"""What has to stay the same for a path to count as untouched. It is empty if that is in doubt."""
# On Windows, `fstat` and `lstat` can disagree about one file's mode and `st_ctime`.
stamp_of = (
    attrgetter("st_mtime_ns", "st_size", "st_ino", "st_file_attributes")
    if sys.platform == "win32"
    else attrgetter("st_ctime_ns", "st_mtime_ns", "st_size", "st_ino", "st_mode")
)
READING = os.O_RDONLY | sum(getattr(os, n, 0) for n in ("O_NOFOLLOW", "O_NONBLOCK", "O_BINARY"))
"""If a link or a pipe has just taken a file's place, neither follow it nor wait for it."""
_SET_BY_THE_SYSTEM = ("com.apple.", "security.selinux")


class Kept(StrEnum):
    """How the baseline keeps what is at a path."""

    DESCRIBED = "described"
    """A folder or a link: its node says all there is."""
    COPY = "copy"
    DATABASE = "database"
    """A consistent copy of a SQLite file, which includes what was only in its log."""
    LINKED = "linked"
    """One of git's objects, which git never rewrites. The node's content names a hard link."""
    IN_LEDGER = "in_ledger"
    """One of Counterfoil's own effects saved it. Such an entry is never stored."""

    SIDE_FILE = "side_file"
    # The contents of the rest are not saved. Their nodes' `content` changes when they do.
    LARGE = "large"
    UNREADABLE = "unreadable"
    SPECIAL = "special"
    REGENERABLE = "regenerable"
    OWN = "own"


UNSAVED = {
    Kept.LARGE: "it is larger than `max_file`",
    Kept.UNREADABLE: "it could not be read",
    Kept.SPECIAL: "it is a device, a pipe or a socket",
    Kept.REGENERABLE: "it can be generated again",
    Kept.OWN: "it is Counterfoil's own, or a configured database",
}
"""Why each kind of entry is not saved."""


class Entry(NamedTuple):
    node: Node
    kept: Kept

    @property
    def is_walked(self) -> bool:
        """Whether this is a folder whose contents have entries too."""
        return self.node.kind == "folder" and self.kept is Kept.DESCRIBED


def is_same(one: Entry | None, other: Entry | None) -> bool:
    """Whether two entries have the same kind, contents, mode and extended attributes."""
    if one is None or other is None:
        return one is other
    first, second = one.node, other.node
    same_mode = first.mode == second.mode or None in (first.mode, second.mode)
    is_alike = first[:2] == second[:2] and (same_mode or first.kind == "link")
    return is_alike and not attributes_differ(first, second)


def attributes_differ(one: Node, other: Node) -> bool:
    """Whether two nodes were both read from the disk, and have other extended attributes."""
    if one.attributes == other.attributes or None in (one.ctime_ns, other.ctime_ns):
        return False
    # An access list repeats the mode, and goes back with it.
    ignored = _SET_BY_THE_SYSTEM + ("system.posix_acl_access",) * (one.mode != other.mode)
    changed = (one.attributes or {}).items() ^ (other.attributes or {}).items()
    return any(not name.startswith(ignored) for name, _ in changed)


class Folder:
    """One folder's entries, with the stamps that they had when they were made."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.entries: dict[str, Entry] = {}
        self.stamps: dict[str, Stamp] = {}
        self.inner_stamps: dict[str, dict[str, Stamp]] = {}
        """For each regenerable entry: the stamp of every folder in it, by path."""
        self._watched: tuple[list[str], list[Stamp], list[str]] | None = None

    def set(self, name: str, entry: Entry, stamp: Stamp) -> None:
        self.entries[name], self.stamps[name], self._watched = entry, stamp, None

    def remove(self, name: str) -> None:
        del self.entries[name], self.stamps[name]
        self.inner_stamps.pop(name, None)
        self._watched = None

    def subfolders_if_untouched(self) -> list[str] | None:
        """Return the walked subfolders if every entry still has its stamp, and otherwise None.

        This is nearly all of the time that a scan takes, so no line of Python runs for each file.
        """
        if self._watched is None:
            names = [name for name, entry in self.entries.items() if entry.kept is not Kept.LINKED]
            stamps = {os.path.join(self.path, name): self.stamps[name] for name in names}
            for inner in self.inner_stamps.values():
                stamps.update(inner)
            walked = [os.path.join(self.path, n) for n in names if self.entries[n].is_walked]
            self._watched = list(stamps), list(stamps.values()), walked
        paths, expected, subfolders = self._watched
        return subfolders if have_stamps(paths, expected) else None


def have_stamps(paths: list[str], expected: list[Stamp]) -> bool:
    try:
        return list(map(stamp_of, map(os.lstat, paths))) == expected
    except OSError:
        return False
