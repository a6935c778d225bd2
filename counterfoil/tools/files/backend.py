"""The files backend, and the plugin that opens it.

The code that reads, writes and undoes is imported at its first use. A server that only lists its
tools would otherwise take a tenth longer to start.
"""

import logging
import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from anyio import CapacityLimiter, to_thread

from counterfoil.registry.comparison import Comparison
from counterfoil.registry.contract import Backend, Blobs, Call, Reading, Recorded, SavedFile
from counterfoil.registry.findings import Finding
from counterfoil.registry.resources import Resource
from counterfoil.registry.sections import Section, Today, parse
from counterfoil.registry.tool import Tool, names_of_writes
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import misconfigured
from counterfoil.support.paths import portable, real_path, within
from counterfoil.support.settings import Settings
from counterfoil.support.values import Json
from counterfoil.tools.files.definitions import TOOLS
from counterfoil.tools.files.script import Script
from counterfoil.tools.files.versions import FileVersions
from counterfoil.tools.files.view import View

if TYPE_CHECKING:
    from counterfoil.tools.files.access.paths import Paths
    from counterfoil.tools.files.unit import Unit

log = logging.getLogger(__name__)

_WALKS = ("directory_tree", "search_files", "search_text")
_WALKS_AT_ONCE = 2
_SKIPPING = {"offset", "tail", "start_line"}


class _FilesSettings(Settings):
    roots: list[str]


class FilesPlugin:
    """Adds the configured roots to the workspace, and opens the backend if it has any roots."""

    write_tools = names_of_writes(TOOLS)

    def open(self, section: Section, workspace: Workspace) -> Sequence[Backend]:
        roots = parse(_FilesSettings, section).roots
        folders = [section.folder / os.path.expanduser(given) for given in roots]
        # A missing root stays a root, so that the project and relative paths keep their meaning.
        has_one_to_serve = any(map(os.path.isdir, folders))
        for number, (given, folder) in enumerate(zip(roots, folders, strict=True), 1):
            problem = None
            is_missing = has_one_to_serve and not os.path.exists(folder)
            if not given or not (is_missing or os.path.isdir(folder)):
                problem = f"{folder if given else 'an empty path'} is not a folder"
            elif any(within(real_path(folder), own) for own in workspace.protected):
                problem = f"{folder} is inside Counterfoil's own state"
            if problem:
                raise misconfigured(section.origin, f"files.roots[{number}]", problem)
            workspace.add_root(folder)
        for root in workspace.absent:
            log.warning("%s is not there. Its drive may be unplugged. The rest is served.", root)
        return [Files(workspace)] if workspace.roots else []

    def reopen(self, definition: Json, workspace: Workspace, today: Today) -> Backend:
        return Files(workspace)


class Files:
    """The backend that offers the file tools on the workspace's roots."""

    target = "local files"
    local = True
    definition: Json = None
    tools: Sequence[Tool] = TOOLS
    versions = FileVersions(Script.from_json)

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._root_keys = tuple(portable(root).rstrip("/") + "/" for root in workspace.roots)
        # Searches get their own threads, so that many long ones cannot starve other calls.
        self._walkers = CapacityLimiter(_WALKS_AT_ONCE)

    def _paths(self, blobs: Blobs | None = None) -> "Paths":
        from counterfoil.tools.files.access.paths import Paths

        return Paths(self._workspace, View(blobs))

    def reaches(self, resource: Resource) -> bool:
        return f"{resource.key}/".startswith(self._root_keys)

    async def read(self, call: Call) -> Reading:
        from counterfoil.tools.files.reading.dispatch import run_read

        paths = self._paths()
        if call.tool == "read_text_file" and not _SKIPPING & call.arguments.keys():
            # This reads at most one page, which is quicker than switching to a thread and back.
            return run_read(paths, call)
        limiter = self._walkers if call.tool in _WALKS else None
        return await to_thread.run_sync(run_read, paths, call, limiter=limiter)

    @asynccontextmanager
    async def begin(self, blobs: Blobs) -> AsyncIterator["Unit"]:
        from counterfoil.tools.files.unit import Unit

        async with self._workspace.lock():
            yield Unit(self._paths(blobs), blobs)

    async def lend(
        self, paths: Sequence[str], to: Blobs, limit_bytes: int, after: Sequence[Call], view: Blobs
    ) -> Sequence[SavedFile]:
        async with self.begin(view) as unit:
            return await unit.lend(paths, to, limit_bytes, after)

    async def changed_between(self, start: float, end: float) -> Sequence[Resource]:
        from counterfoil.tools.files import recent_changes

        paths = self._paths()
        return await to_thread.run_sync(recent_changes.written_between, paths, start, end)

    async def check(self) -> Sequence[Finding]:
        from counterfoil.tools.files import diagnostics

        findings = diagnostics.findings(self._paths())
        return await to_thread.run_sync(lambda: list(findings), abandon_on_cancel=True)

    def is_self_contained(self, effect: Recorded) -> bool:
        from counterfoil.tools.files.undo import chains

        return chains.is_self_contained(effect.undo)

    def parts_of(self, effect: Recorded, blobs: Blobs, *, finest: bool) -> Sequence[Resource]:
        from counterfoil.tools.files.undo import layout

        paths = self._paths()
        return layout.parts_of(paths, Script.from_json(effect.undo), blobs, finest=finest)

    def diff(self, undo: Json, blobs: Blobs) -> str:
        from counterfoil.tools.files.access.masking import masked_script_diff

        return masked_script_diff(self._paths(), Script.from_json(undo), blobs)

    def net_change_of(
        self, effects: Sequence[Recorded], blobs: Blobs, wanted: Callable[[Resource], bool]
    ) -> Comparison:
        from counterfoil.tools.files.comparing.differences import compare_scripts

        scripts = {effect.effect: Script.from_json(effect.undo) for effect in effects}
        return compare_scripts(scripts, self._paths(blobs), wanted)
