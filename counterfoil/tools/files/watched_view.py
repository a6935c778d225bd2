"""Noting what an answer took from the disk, to tell cheaply whether it still holds."""

import os
import stat
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import BinaryIO, Generic, TypeVar

from counterfoil.support.letter_case import existing, fold
from counterfoil.tools.files.nodes import Kind
from counterfoil.tools.files.syscalls import dates_every_change
from counterfoil.tools.files.view import View

_SECOND_NS = 10**9
_TICK_NS = _SECOND_NS // 20
"""Changes that are closer together than this may be given the same time."""

_MOST_ANSWERS = 1000

T = TypeVar("T")
_Stamp = tuple[int, int, str] | tuple[()]
"""A path's times of modification and change, and its inode. It is empty if the path is missing."""


class Watch:
    """The paths that an answer depends on."""

    def __init__(self) -> None:
        self.stamps: dict[str, _Stamp | None] = {}
        """`None` is for a path whose stamp would prove nothing, as when it had just changed."""
        self.sought: dict[str, dict[str, bool]] = {}
        """For each folder that was not listed: the names sought in it, and whether they existed."""

    def holds(self, view: View) -> bool:
        """Whether the disk, which a new `view` shows, would give the same answer."""
        for path, stamp in self.stamps.items():
            node = view.node(path) if path in view.real_folders else None
            now = (node.mtime_ns, node.ctime_ns, node.inode) if node else _stamp(path)
            if now != stamp and not self._has_same_names(path):
                return False
        return True

    def _has_same_names(self, folder: str) -> bool:
        """Folders change all the time, but seldom in the names that matter."""
        if (sought := self.sought.get(folder)) is None:
            return False
        stamp = _settled_stamp(folder, time.time_ns())
        if not _is_folder(folder):
            return False
        if existing(folder, sought) != [name for name, existed in sought.items() if existed]:
            return False
        self.stamps[folder] = stamp
        return True

    def names_in(self, folder: str) -> set[str] | None:
        """Return the folded names in a folder that the answer depends on. `None` means all."""
        if folder in self.stamps and folder not in self.sought:
            return None
        splits = (os.path.split(fold(path)) for path in self.stamps)
        followed = {name for outer, name in splits if outer == fold(folder)}
        return followed.union(map(fold, self.sought.get(folder, ())))


class WatchedView(View):
    """A view of the disk that notes each path that is followed, listed or looked into."""

    def __init__(self) -> None:
        super().__init__()
        self.watch = Watch()
        # A path may be read before it is noted, so its stamp has to be older than the whole view.
        self._began_ns = time.time_ns()

    def _note(self, path: str) -> None:
        if path not in self.watch.stamps:
            self.watch.stamps[path] = _settled_stamp(path, self._began_ns)
            if self.kind(path) == "folder":
                self.watch.sought[path] = {}

    def _distrust(self, path: str) -> None:
        """Make the answer good for one call only."""
        self.watch.stamps[path] = None
        self.watch.sought.pop(path, None)

    def existing_names(self, folder: str, names: Collection[str]) -> list[str]:
        self._note(folder)
        found = super().existing_names(folder, names)
        sought = self.watch.sought.get(folder, {})
        if any(sought.setdefault(name, name in found) != (name in found) for name in names):
            self._distrust(folder)
        return found

    def listing(self, path: str) -> dict[str, Kind]:
        self._note(path)
        self.watch.sought.pop(path, None)
        with self._reading(path):
            return super().listing(path)

    def open(self, path: str) -> BinaryIO:
        with self._reading(path):
            return super().open(path)

    @contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        """An error such as "too many open files" passes without any change to the disk."""
        try:
            yield
        except OSError:
            self._distrust(path)
            raise

    def spelling(self, parent: str, name: str) -> str:
        # Following a path asks this of each name in it. Its folder's stamp covers a missing one.
        if self.kind(parent) and self.existing_names(parent, [name]):
            self._note(os.path.join(parent, name))
        return super().spelling(parent, name)


class Answers(Generic[T]):
    """Answers about folders, each kept for as long as its watch holds."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Watch, T]] = {}

    def get(self, folder: str, disk: View, work_out: Callable[[WatchedView], T]) -> T:
        """Return a folder's answer. `work_out` has to read the disk only through its view."""
        if (earlier := self._known.get(folder)) and earlier[0].holds(disk):
            return earlier[1]
        answer = work_out(view := WatchedView())
        if len(self._known) >= _MOST_ANSWERS:
            self._known.clear()
        self._known[folder] = view.watch, answer
        return answer


def can_watch(view: View) -> bool:
    """Whether `Answers` may stand in for a view, which it cannot once steps are staged."""
    # Windows follows links itself, where no view sees them, and keeps no time of change.
    return view.is_the_disk and sys.platform != "win32"


def _is_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except OSError:
        return False


def _stamp(path: str) -> _Stamp:
    try:
        info = os.lstat(path)
    except OSError:
        return ()
    return info.st_mtime_ns, info.st_ctime_ns, f"{info.st_dev}:{info.st_ino}"


def _settled_stamp(path: str, since_ns: int) -> _Stamp | None:
    """Return a stamp, if any change after `since_ns` is sure to give another."""
    if stamp := _stamp(path):
        changed_ns = stamp[1]
        # Some volumes keep only whole seconds.
        if changed_ns > since_ns - _TICK_NS or changed_ns % _SECOND_NS == 0:
            return None
        if not dates_every_change(os.path.dirname(path) if os.path.islink(path) else path):
            return None
    return stamp
