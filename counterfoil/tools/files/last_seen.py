"""Which version of each file each agent has read, so that no write discards unseen text."""

import threading
from collections import OrderedDict
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from counterfoil.support.paths import within
from counterfoil.tools.files.nodes import Node
from counterfoil.tools.files.script import Op
from counterfoil.tools.files.view import View

MAX_REMEMBERED_FILES = 10_000
NO_FILE = "none"
"""The version recorded when an agent tried to read a path that did not exist."""

_HASHED_BYTES = 1024 * 1024
_KEPT_VERSIONS = 6
_RECENT_FILES = 100


class Seen(NamedTuple):
    """What one agent knows about one file."""

    version: str
    """The file's version when the agent last read or wrote it."""
    cut_at: int | None = None
    """How many characters the agent has read from the start, unless it has read all."""
    staged: tuple[str, ...] = ()
    """Versions that the agent has proposed, which a draft or an approval may still write."""
    earlier: tuple[str, ...] = ()
    """Versions that the agent's own writes replaced, which a rollback may bring back."""

    def is_version_of(self, node: Node) -> bool:
        return self.version in (node.content, _stamp(node))

    def knows(self, node: Node) -> bool:
        """Whether the agent has read these contents, or proposed them itself."""
        return self.is_version_of(node) or node.content in self.staged


def version_of(view: View, path: str) -> str:
    """Identify a file's contents by their digest.

    A large file is identified by its size and time instead, so that reading one page stays cheap.
    """
    node = view.node(path)
    assert node is not None
    return _stamp(node) if node.size > _HASHED_BYTES and view.origin(path) else view.digest(path)


def _stamp(node: Node) -> str:
    return f"{node.size}@{node.mtime_ns}"


class LastSeen:
    """One server's record for all its agents. The least recently used files are forgotten."""

    def __init__(self) -> None:
        self._files: OrderedDict[str, dict[str, Seen]] = OrderedDict()
        """What has been seen, by path and then by agent."""
        self._count = 0
        self._lock = threading.RLock()

    def get(self, reader: str, path: str) -> Seen | None:
        with self._lock:
            return self._files.get(path, {}).get(reader)

    def read_with(self, reader: str, version: str) -> str | None:
        """Return a file that the agent has recently seen with these contents, if there is one."""
        with self._lock:
            recent = islice(reversed(self._files.items()), _RECENT_FILES)
            seen = ((path, readers.get(reader)) for path, readers in recent)
            return next((path for path, known in seen if known and known.version == version), None)

    def note_read(self, reader: str, path: str, version: str, start: int, end: int | None) -> None:
        """Record that the agent read from character `start` to `end`, or to the last if `None`."""
        with self._lock:
            seen = self.get(reader, path)
            if seen is None or seen.version != version:
                seen = Seen(version, cut_at=0, staged=seen.staged if seen else ())
            if seen.cut_at is not None and start <= seen.cut_at:
                seen = seen._replace(cut_at=end and max(end, seen.cut_at))
            self._put(reader, path, seen)

    def note_staged(self, reader: str, path: str, version: str) -> None:
        """Record a version that the agent has proposed for a file that it has read."""
        with self._lock:
            if (seen := self.get(reader, path)) and version not in seen.staged:
                staged = (*seen.staged, version)[-_KEPT_VERSIONS:]
                self._put(reader, path, seen._replace(staged=staged))

    def note_prepared(self, reader: str, ops: Iterable[Op], *, whole: bool) -> None:
        """Record the versions that a prepared call would write. `whole` means it is a `write_file`.

        An edit of a version that the agent has not seen is left out: the result is unseen too.
        """
        for op in ops:
            if op.after is None or op.after.kind != "file":
                continue
            base = op.after if op.source else op.before
            seen = self.get(reader, op.source or op.path)
            if whole or not (base and seen) or (seen.knows(base) and seen.cut_at is None):
                self.note_staged(reader, op.path, op.after.content)

    def note_applied(self, reader: str | None, ops: Iterable[Op]) -> None:
        """Update the record after ops have been applied. For an undo, `reader` is `None`."""
        with self._lock:
            for op in ops if self._files else ():
                if op.source is not None and op.after is not None:
                    self._move(op.source, op.path, is_folder=op.after.kind == "folder")
                    continue
                for who, seen in list(self._files.get(op.path, {}).items()):
                    if reader in (who, None):
                        self._follow(who, seen, op, is_undo=reader is None)

    def _follow(self, reader: str, seen: Seen, op: Op, *, is_undo: bool) -> None:
        version = op.after.content if op.after and op.after.kind == "file" else NO_FILE
        earlier = (*seen.earlier, seen.version)[-_KEPT_VERSIONS:]
        was_seen = seen.is_version_of(op.before) if op.before else seen.version == NO_FILE
        if is_undo:
            if was_seen and version in (*earlier, NO_FILE):
                self._put(reader, op.path, seen._replace(version=version, earlier=earlier))
        elif version in seen.staged or op.before is None or op.after is None:
            staged = tuple(proposed for proposed in seen.staged if proposed != version)
            self._put(reader, op.path, Seen(version, None, staged, earlier))
        elif was_seen:
            self._put(reader, op.path, seen._replace(version=version, earlier=earlier))

    def _move(self, source: str, destination: str, *, is_folder: bool) -> None:
        def under(top: str) -> list[str]:
            return [path for path in self._files if within(path, top)] if is_folder else [top]

        for path in under(destination):
            self._count -= len(self._files.pop(path, ()))
        for path in under(source):
            if readers := self._files.pop(path, None):
                self._files[destination + path[len(source) :]] = readers

    def _put(self, reader: str, path: str, seen: Seen) -> None:
        readers = self._files.setdefault(path, {})
        self._count += reader not in readers
        readers[reader] = seen
        self._files.move_to_end(path)
        while self._count > MAX_REMEMBERED_FILES:
            self._count -= len(self._files.popitem(last=False)[1])
