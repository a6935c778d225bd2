"""The parts of a script that can be undone separately: its files, links and empty folders.

These are never divided: a move, since half of it would duplicate or lose files; a SQLite file and
its side files; and a git folder or a read-only one, and its contents.
"""

import os
from collections import defaultdict
from collections.abc import Iterator

from counterfoil.registry.contract import Blobs
from counterfoil.registry.resources import Resource
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.script import Op, Script
from counterfoil.tools.files.sqlite_files import SIDE_ENDINGS
from counterfoil.tools.files.undo.edited_text import EditedText


def parts_of(paths: Paths, script: Script, blobs: Blobs, *, finest: bool) -> list[Resource]:
    """Implement `Dividing.parts_of`."""
    layout, found = Layout(script), list[Resource]()
    for part in layout.parts:
        text = layout.text_at(part, paths, blobs) if finest else None
        found += text.hunks.values() if text else [paths.resource(part)]
    return found


class Layout:
    """A part is named by a path. A folder that only holds parts is none, and follows them."""

    def __init__(self, script: Script) -> None:
        cached = set(script.caches)
        self.ops: defaultdict[str, list[Op]] = defaultdict(list)
        for op in script.ops:
            if op.path not in cached:
                self.ops[op.path].append(op)
        self.paths = list(dict.fromkeys((*self.ops, *script.chmods)))
        self._known = set(self.paths)
        subjects = set(script.subjects) - cached
        tops = [path for path in subjects if subjects.isdisjoint(_above(path))]
        self.is_whole = len(tops) > 1 or any(op.source for op in script.ops)
        """The script moves something, by renaming it or by copying and deleting it."""
        self._sealed = {path for path in self.paths if self._is_sealed(path, script)}
        holders = set(map(os.path.dirname, self.paths))
        self.part_at = {
            path: part
            for path in self.paths
            if (part := self._part_around(path)) in self._sealed or path not in holders
        }
        if self.is_whole:
            self.part_at = dict.fromkeys(self.paths, script.subjects[0])
        self.parts = list(dict.fromkeys(self.part_at.values()))

    def _is_sealed(self, path: str, script: Script) -> bool:
        """Whether a path is one part with all that is in it."""
        ops = self.ops.get(path, ())
        is_folder = {node.kind == "folder" for op in ops for node in op[1:3] if node}
        # Once a read-only folder has its mode back, nothing more can be restored in it.
        is_read_only = True in is_folder and path in script.chmods
        is_gits = os.path.basename(path) == ".git" or (True in is_folder and self._holds_git(path))
        return is_gits or len(is_folder) > 1 or is_read_only

    def _holds_git(self, folder: str) -> bool:
        """Whether a folder is a bare repository, or a submodule's or a linked tree's git folder."""
        head, *others = (f"{folder}{os.sep}{name}" for name in ("HEAD", "objects", "commondir"))
        return head in self._known and not self._known.isdisjoint(others)

    def _part_around(self, path: str) -> str:
        if self._sealed and (
            sealed := [at for at in self.folders_above(path) if at in self._sealed]
        ):
            return sealed[-1]
        database = path.rpartition("-")[0] if path.endswith(SIDE_ENDINGS) else path
        return database if database in self._known else path

    def folders_above(self, path: str) -> Iterator[str]:
        """Yield the script's own folders that hold a path, innermost first."""
        while (folder := os.path.dirname(path)) != path and folder in self._known:
            yield (path := folder)

    def text_at(self, part: str, paths: Paths, blobs: Blobs) -> EditedText | None:
        """Return the hunks of a part, if it is an edited text."""
        if self.is_whole or len(self.ops.get(part, ())) != 1:
            return None
        return EditedText.of(self.ops[part][0], paths.resource(part), blobs)


def _above(path: str) -> Iterator[str]:
    while (folder := os.path.dirname(path)) != path:
        yield (path := folder)
