"""The git working trees around the paths that a change touches.

No git command runs for a write, unless HEAD is in the reftable format.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure
from counterfoil.tools.files.git.places import GitPlaces
from counterfoil.tools.files.git.queries import Queries
from counterfoil.tools.files.nodes import node_at
from counterfoil.tools.files.script import Checkout
from counterfoil.tools.files.shared_state import shared_state
from counterfoil.tools.files.view import View
from counterfoil.tools.git_cli import reftables
from counterfoil.tools.git_cli.program import Env, Program

_TIMEOUT_SECONDS = 30
_MAX_HEAD_BYTES = 4096


class Forecast(NamedTuple):
    """What the earlier git steps of a draft or plan will have done to a repository."""

    head: str | None = None
    refs: Mapping[str, str] = {}
    env: Env = None
    """Environment variables that let git see the commits that those steps will make."""


class Checkouts:
    """Finds the working trees in a view, and caches the state of each."""

    def __init__(self, workspace: Workspace, view: View, places: GitPlaces) -> None:
        self._workspace = workspace
        self._view = view
        self._places = places
        self._tops: dict[str, str | None] = {}
        self._found: dict[str, tuple[Checkout, str, str]] = {}
        self._queries: dict[str, Queries] = {}
        self.forecast: Callable[[str, str], Forecast] = lambda own, shared: Forecast()
        """Gives the forecast for a working tree's own and shared git folders.

        Git's stage sets it.
        """

    def forget(self) -> None:
        """Clear the caches.

        Call this after a step that may have moved, made or removed a repository.
        """
        self._tops.clear()
        self._found.clear()

    def around(self, paths: Iterable[str]) -> dict[str, Checkout]:
        """Return each working tree that contains one of the paths, by its top folder."""
        tops = {self._top_from(os.path.dirname(path)) for path in paths}
        return {top: found for top in tops if top and (found := self.at(top))}

    def _top_from(self, folder: str) -> str | None:
        if folder not in self._tops:
            outer = os.path.dirname(folder)
            is_top = self._places.existing_names(folder, [".git"])
            above = None if is_top or outer == folder else self._top_from(outer)
            self._tops[folder] = folder if is_top else above
        return self._tops[folder]

    def at(self, top: str) -> Checkout | None:
        """Return the state of the working tree at `top`, or `None` if there is none."""
        if top not in self._found:
            own, shared = self._places.folders(top)
            self._found[top] = self._read(top, own), own, shared
        found, own, shared = self._found[top]
        head = self.forecast(own, shared).head
        return found._replace(head=head) if head else found if found.head else None

    def _read(self, top: str, own: str) -> Checkout:
        head = index = ""
        with suppress(OSError):
            if self._view.kind(path := os.path.join(own, "HEAD")) == "file":
                written = self._view.read_start(path, _MAX_HEAD_BYTES).strip()
                head = written.decode(errors="replace").removeprefix("ref: ")
            if head == reftables.NO_HEAD:
                head = self._head_in_tables(os.path.join(own, reftables.FOLDER)) or head
            if node := node_at(os.path.join(own, "index")):
                index = f"{node.inode}:{node.size}:{node.mtime_ns}"
        return Checkout(head, index, shared_state(self._workspace).has_git_tools)

    def _head_in_tables(self, folder: str) -> str:
        def read(name: str) -> bytes:
            path = os.path.join(folder, name)
            return self._view.read(path) if self._view.kind(path) == "file" else b""

        try:
            return reftables.head(self._program, reftables.gather(read))
        except Failure:
            return ""

    def forecast_at(self, top: str) -> Forecast:
        return self.forecast(*self._places.folders(top))

    def git(self, top: str) -> Queries:
        """Return the object that runs git commands in a working tree."""
        if top not in self._queries:
            self._queries[top] = Queries(self._program, self._view.origin(top) or top)
        return self._queries[top]

    @cached_property
    def _program(self) -> Program:
        return Program(self._workspace, _TIMEOUT_SECONDS)
