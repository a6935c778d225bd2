"""Noting what an answer took from the disk, to tell cheaply whether it still holds."""

import os
import time
from collections.abc import Collection

from counterfoil.support.letter_case import existing
from counterfoil.support.paths import is_link
from counterfoil.tools.files.nodes import Kind
from counterfoil.tools.files.view import View

_SECOND_NS = 10**9
_FINE_TICK_NS, _COARSE_TICK_NS = _SECOND_NS // 20, 3 * _SECOND_NS

_Stamp = tuple[int | None, ...]
"""A path's times of modification and change, or nothing if it is missing."""


class Watch:
    """The paths that an answer depends on."""

    def __init__(self) -> None:
        self.stamps: dict[str, _Stamp | None] = {}
        """`None` is for a path that had only just changed, so that a stamp would prove nothing."""
        self.sought: dict[str, dict[str, bool]] = {}
        """For each folder that was not listed: the names sought in it, and whether they existed."""

    def holds(self, view: View) -> bool:
        """Whether the disk, which a new `view` shows, would give the same answer."""
        for path, stamp in self.stamps.items():
            node = view.node(path) if path in view.real_folders else None
            now = (node.mtime_ns, node.ctime_ns) if node else _stamp(path)
            if now != stamp and not self._has_same_names(path):
                return False
        return True

    def _has_same_names(self, folder: str) -> bool:
        """Folders change all the time, but seldom in the names that matter."""
        stamp = _settled_stamp(folder)
        if (sought := self.sought.get(folder)) is None or is_link(folder):
            return False
        if existing(folder, sought) != [name for name, existed in sought.items() if existed]:
            return False
        self.stamps[folder] = stamp
        return True


class WatchedView(View):
    """A view of the disk that notes each path that is followed, listed or looked into."""

    def __init__(self) -> None:
        super().__init__()
        self.watch = Watch()

    def _note(self, path: str) -> None:
        if path not in self.watch.stamps:
            self.watch.stamps[path] = _settled_stamp(path)
            if self.kind(path) == "folder":
                self.watch.sought[path] = {}

    def existing_names(self, folder: str, names: Collection[str]) -> list[str]:
        self._note(folder)
        found = super().existing_names(folder, names)
        self.watch.sought.get(folder, {}).update((name, name in found) for name in names)
        return found

    def listing(self, path: str) -> dict[str, Kind]:
        self._note(path)
        self.watch.sought.pop(path, None)
        return super().listing(path)

    def spelling(self, parent: str, name: str) -> str:
        # Following a path asks this of each name in it.
        if self.kind(parent):
            self._note(os.path.join(parent, name))
        return super().spelling(parent, name)


def _stamp(path: str) -> _Stamp:
    try:
        info = os.lstat(path)
    except OSError:
        return ()
    return info.st_mtime_ns, info.st_ctime_ns


def _settled_stamp(path: str) -> _Stamp | None:
    """Return a stamp, unless a further change could fall within the same tick of the clock."""
    now_ns, stamp = time.time_ns(), _stamp(path)
    for time_ns in filter(None, stamp):
        if abs(now_ns - time_ns) < (_FINE_TICK_NS if time_ns % _SECOND_NS else _COARSE_TICK_NS):
            return None
    return stamp
