"""Finding another name of a removed hard-linked file, so that an undo can link it again."""

import os
from collections import Counter
from contextlib import suppress
from functools import cached_property

from counterfoil.support.paths import is_folder
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.nodes import Node, same_contents
from counterfoil.tools.files.script import Script

_MAX_SEARCHED_FOLDERS = 20_000


class HardLinks:
    def __init__(self, paths: Paths, original: Script) -> None:
        self._paths = paths
        self._view = paths.view
        self._original = original

    def twin_of(self, removed: Node) -> str | None:
        """Return another name of the removed file, if that name still has the same contents."""

        def checked(path: str | None) -> str | None:
            return path if path and same_contents(self._view.capture(path), removed) else None

        return checked(self._view.restored_path(removed)) or checked(
            self._survivors.get(removed.inode)
        )

    def had_other_names(self, removed: Node) -> bool:
        """Whether the file had names besides those that the original script removed."""
        return removed.links > self._names_removed.get(removed.inode, 1)

    @cached_property
    def _names_removed(self) -> dict[str, int]:
        """How many names of each hard-linked file the original script removed."""
        removed = (op.before for op in self._original.ops if op.before and op.after is None)
        return Counter(node.inode for node in removed if node.links > 1)

    @cached_property
    def _survivors(self) -> dict[str, str]:
        """The other names of those files, by inode.

        They can only be found by searching the roots.
        """
        wanted = {int(inode.rpartition(":")[2]): inode for inode in self._names_removed if inode}
        found: dict[str, str] = {}
        folders = [*self._paths.roots, os.path.dirname(self._original.subjects[0])]
        for _ in range(_MAX_SEARCHED_FOLDERS):
            if not folders or len(found) == len(wanted):
                break
            with suppress(OSError), os.scandir(folders.pop()) as items:
                for item in items:
                    if self._paths.protection.hides(item.path):
                        continue
                    if is_folder(item):
                        folders.append(item.path)
                    elif item.inode() in wanted:
                        path = self._view.path_after_moves(item.path)
                        if (node := self._view.node(path)) and node.inode == wanted[item.inode()]:
                            found[node.inode] = path
        return found
