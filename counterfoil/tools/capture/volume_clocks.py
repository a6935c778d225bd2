"""Git's rule for racy times, by each volume's own clock, which need not be this machine's."""

import os
import stat
import time
from contextlib import suppress
from tempfile import TemporaryFile

from counterfoil.registry.workspace import Workspace
from counterfoil.tools.capture.entries import Stamp, stamp_of

_COARSEST_TICK_NS = 2_100_000_000


class VolumeClocks:
    """The time on each volume at which one scan first had something to read there."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._started_ns = time.monotonic_ns()
        self._times_ns: dict[int, int] = {}

    def note(self, path: str, info: os.stat_result) -> None:
        """Take the time on a path's volume. Call it before reading or listing the path."""
        if info.st_dev not in self._times_ns:
            folder = path if stat.S_ISDIR(info.st_mode) else os.path.dirname(path)
            self._times_ns[info.st_dev] = self._time_at(folder)

    def stamp(self, info: os.stat_result) -> Stamp:
        """Return a stamp, or an empty one if a later change could leave the times as they are."""
        if (since := self._times_ns.get(info.st_dev)) is None:
            return ()
        # A time far ahead was set by a program, and the next write will not repeat it.
        until = since + time.monotonic_ns() - self._started_ns + 2 * _COARSEST_TICK_NS
        is_racy = since <= info.st_ctime_ns <= until or since <= info.st_mtime_ns <= until
        return () if is_racy else stamp_of(info)

    def _time_at(self, folder: str) -> int:
        """Return the time that a new file gets on a folder's volume."""
        workspace = self._workspace
        # Where a file cannot be nameless, it has a name for a moment. So the project comes last.
        for place in (workspace.state, workspace.root_of(folder) or folder, folder):
            with suppress(OSError):
                if os.stat(place).st_dev == os.stat(folder).st_dev:
                    with TemporaryFile(buffering=0, prefix=".counterfoil-", dir=place) as probe:
                        made = os.fstat(probe.fileno())
                    return min(made.st_ctime_ns, made.st_mtime_ns)
        # We may not write there, so this machine's clock is all that there is to go by.
        return time.time_ns() - _COARSEST_TICK_NS
