"""What differed between two scans, less what Counterfoil's own effects did meanwhile."""

import os
from collections.abc import Callable, Iterable

from counterfoil.support.paths import within
from counterfoil.tools.capture.baseline import Baseline
from counterfoil.tools.capture.entries import Entry, Kept, is_same
from counterfoil.tools.files.extension import Node, Script

Pair = tuple[Entry | None, Entry | None]
"""What was at a path, and what is there now."""


class Differences:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self.pairs: dict[str, Pair] = {}
        self.earlier: dict[str, Pair] = {}
        """Changes to a path that were made before one of our own effects changed it further."""
        self.apart: dict[str, Pair] = {}
        """The differences inside git's folders, which are not described file by file."""
        self.unseen: list[str] = []
        """The folders that could not be listed."""

    def note(self, path: str, old: Entry | None, new: Entry | None) -> None:
        old, new = (_unless_side_file(entry) for entry in (old, new))
        old = self.pairs[path][0] if path in self.pairs else old
        if is_same(old, new):
            self.pairs.pop(path, None)
        else:
            self.pairs[path] = old, new

    def note_unseen(self, folder: str) -> None:
        if folder not in self.unseen:
            self.unseen.append(folder)

    def before(self, path: str) -> Entry | None:
        """Return what was at any path at the earlier scan."""
        pair = self.pairs.get(path) or self.apart.get(path)
        return pair[0] if pair else self._baseline.entry(path)

    def set_apart(self, path: str) -> None:
        self.apart[path] = self.pairs.pop(path)

    def take(self, is_wanted: Callable[[str], bool]) -> dict[str, Pair]:
        """Remove and return the differences at some paths."""
        return {path: self.pairs.pop(path) for path in list(filter(is_wanted, self.pairs))}

    def subtract(self, scripts: Iterable[Script], is_watched: Callable[[str], object]) -> None:
        """Count what these scripts did, in order, as part of the earlier scan."""
        for script in scripts:
            for op in script.ops:
                if not (is_watched(op.path) and self._is_scanned(op.path)):
                    continue
                if op.source is not None:
                    self._move(op.source, op.path)
                    continue
                was, found = self.before(op.path), _from_ledger(op.before)
                if not is_same(was, found) and not (was and was.kept in _NOT_BY_DIGEST):
                    self.earlier.setdefault(op.path, (was, found))
                self._set_before(op.path, _from_ledger(op.after))
            for path, (_, mode) in script.chmods.items():
                if was := self.before(path):
                    self._set_before(path, was._replace(node=was.node._replace(mode=mode)))

    def _is_scanned(self, path: str) -> bool:
        """Whether a path is outside the folders whose contents are not saved."""
        while path != (path := os.path.dirname(path)):
            if above := self._baseline.entry(path):
                return above.is_walked or above.node.kind != "folder"
        return True

    def _move(self, source: str, destination: str) -> None:
        inside = {path for path in self.pairs if within(path, source)}
        inside.update((source, *(path for path, _ in self._baseline.under(source))))
        for path, entry in [(path, self.before(path)) for path in inside]:
            self._set_before(path, None)
            if entry is not None:
                self._set_before(destination + path[len(source) :], entry)

    def _set_before(self, path: str, entry: Entry | None) -> None:
        now = _unless_side_file(self._baseline.entry(path))
        self.pairs.pop(path, None)
        if not (entry and now and now.kept in _NOT_BY_DIGEST):
            self.note(path, entry, now)


_NOT_BY_DIGEST = (Kept.LINKED, Kept.LARGE, Kept.UNREADABLE, Kept.REGENERABLE, Kept.OWN)


def _unless_side_file(entry: Entry | None) -> Entry | None:
    return None if entry and entry.kept is Kept.SIDE_FILE else entry


def _from_ledger(node: Node | None) -> Entry | None:
    return node and Entry(node, Kept.IN_LEDGER if node.kind == "file" else Kept.DESCRIBED)
