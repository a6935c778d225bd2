"""Searching the roots for a folder or a file that is no longer where an effect left it.

A folder is recognised by its inode, and a file by its contents or by half of its lines. A created
file that is not found is reported as already gone.
"""

import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from counterfoil.support.paths import is_folder, is_free_of_links
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.nodes import Node, last_changed
from counterfoil.tools.files.text.similarity import COMPARED_BYTES, worded_lines

MAX_SEARCHED_ENTRIES = 200_000
_MAX_INDEXED_BYTES = 16 * 1024 * 1024
NOT_SEARCHED = {".git", "node_modules", "site-packages", "__pycache__"}


class _Text(NamedTuple):
    path: str
    changed_at: float
    lines: int


class Finder:
    """Searches at most once per rollback, and only if something is missing.

    Each method's `near` is the path from which the search spreads outwards.
    """

    def __init__(self, paths: Paths, since: float) -> None:
        """`since` is the time of the rollback's oldest effect."""
        self._paths = paths
        self._view = paths.view
        self._since = since
        self._has_searched = False
        self._folders: dict[int, list[str]] = defaultdict(list)
        self._files: dict[int, list[tuple[str, float]]] = defaultdict(list)
        """The files written or renamed after `since`, by size, each with its change time."""
        self._by_content: dict[int, dict[str, list[tuple[str, float]]]] = {}

    def folder(self, identity: str, near: str) -> str | None:
        """Return the current path of the folder with this identity, if it is found."""
        self._search(near)
        for found in self._folders.get(int(identity.partition(":")[0]), ()):
            if self._view.identity(path := self._view.path_after_moves(found)) == identity:
                return path
        return None

    def files_like(self, node: Node, near: str, since: float) -> Iterator[str]:
        """Yield the files with a node's contents that were written or renamed after `since`."""
        self._search(near)
        if node.size not in self._by_content:
            by_content = self._by_content.setdefault(node.size, {})
            for found, changed_at in self._files.get(node.size, ()):
                path = self._view.path_after_moves(found)
                with suppress(OSError):
                    if self._view.kind(path) == "file":
                        by_content.setdefault(self._view.digest(path), []).append(
                            (path, changed_at)
                        )
        for path, changed_at in self._by_content[node.size].get(node.content, ()):
            if changed_at >= since and self._view.kind(path) == "file":
                yield path

    def texts_like(self, data: bytes, near: str, since: float) -> Iterator[str]:
        """Yield the files changed after `since` that look like edited versions of a text."""
        lines = worded_lines(data)
        self._search(near)
        sharing = Counter(text for line in lines for text in self._by_line.get(hash(line), ()))
        for text, shared in sharing.most_common():
            is_alike = 2 * shared >= len(lines) and 3 * shared >= text.lines
            path = self._view.path_after_moves(text.path)
            if is_alike and text.changed_at >= since and self._view.kind(path) == "file":
                yield path

    @cached_property
    def _by_line(self) -> dict[int, list[_Text]]:
        """The changed files that contain each line, by the line's hash.

        Small files are read first.
        """
        by_line: dict[int, list[_Text]] = defaultdict(list)
        room = _MAX_INDEXED_BYTES
        for size in sorted(self._files):
            for found, changed_at in self._files[size]:
                if size > COMPARED_BYTES or (room := room - size) < 0:
                    return by_line
                with suppress(OSError):
                    if self._view.kind(path := self._view.path_after_moves(found)) == "file":
                        lines = worded_lines(self._view.read_start(path, COMPARED_BYTES))
                        text = _Text(found, changed_at, len(lines))
                        for line in lines:
                            by_line[hash(line)].append(text)
        return by_line

    def _search(self, near: str) -> None:
        if self._has_searched:
            return
        self._has_searched = True
        for _, item in zip(range(MAX_SEARCHED_ENTRIES), self._walk(near), strict=False):
            with suppress(OSError):
                if is_folder(item):
                    self._folders[item.inode()].append(item.path)
                elif item.is_file(follow_symlinks=False):
                    info = item.stat(follow_symlinks=False)
                    if (changed_at := last_changed(item.path, info, self._since)) >= self._since:
                        self._files[info.st_size].append((item.path, changed_at))

    def _walk(self, near: str) -> Iterator[os.DirEntry[str]]:
        """Walk outwards from a path, so that the limit cuts off what is farthest away."""
        tops = []
        while near != (near := os.path.dirname(near)) and self._paths.root_of(near):
            tops.append(near)
        listed: set[str] = set()
        for top in (*tops, *self._paths.roots):
            queue = deque([top])
            while queue:
                if (folder := queue.popleft()) in listed or not is_free_of_links(folder):
                    continue
                listed.add(folder)
                with suppress(OSError), os.scandir(folder) as items:
                    for item in items:
                        if self._paths.protection.hides(item.path):
                            continue
                        yield item
                        if item.name not in NOT_SEARCHED and is_folder(item):
                            queue.append(item.path)
