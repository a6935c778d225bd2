"""The git backend, which extends the files backend, and the plugin that opens it."""

import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from anyio import to_thread
from pydantic import Field

from counterfoil.registry.comparison import Comparison
from counterfoil.registry.contract import Backend, Blobs, Call, Reading, Recorded, SavedFile
from counterfoil.registry.findings import Finding
from counterfoil.registry.resources import Resource
from counterfoil.registry.sections import Section, Today, parse
from counterfoil.registry.tool import Tool, names_of_writes
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure, misconfigured
from counterfoil.support.settings import Seconds, Settings
from counterfoil.support.values import Json
from counterfoil.tools.files.extension import (
    Files,
    FileVersions,
    Script,
    Unit,
    enable_index_undo,
    portable,
    system_errors,
)
from counterfoil.tools.git import commits, diagnostics
from counterfoil.tools.git.definitions import TOOLS
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.stage import Stage, sweep_scratch
from counterfoil.tools.git.steps import GitSteps
from counterfoil.tools.git_cli.program import Program


class _GitSettings(Settings):
    timeout: Annotated[Seconds, Field(gt=0)] = 120
    trusted_programs: tuple[str, ...] = ()


class GitPlugin:
    write_tools = names_of_writes(TOOLS)

    def open(self, section: Section, workspace: Workspace) -> Sequence[Backend]:
        settings = parse(_GitSettings, section)
        if not workspace.roots:
            hint = "Name a folder, as in `counterfoil serve ~/project --git`, or set [files] roots."
            raise misconfigured(section.origin, "git", "it has no roots to work in", hint)
        enable_index_undo(workspace)
        return [Git(workspace, settings.timeout, settings.trusted_programs)]

    def reopen(self, definition: Json, workspace: Workspace, today: Today) -> Backend:
        trusted: Sequence[str] = ()
        # A missing or broken configuration must not prevent a rollback.
        with suppress(Failure):
            trusted = parse(_GitSettings, today()).trusted_programs
        return Git(workspace, definition["timeout_seconds"], trusted)


class Git:
    """The backend that offers the git tools. Its units also take the file tools' steps."""

    extends = Files.target
    target = "git repositories"
    local = True
    tools: Sequence[Tool] = TOOLS
    versions = FileVersions(
        lambda undo: Script.from_json(undo.get("script", undo)), holds_more=True
    )

    def __init__(
        self, workspace: Workspace, timeout_seconds: float, trusted: Sequence[str]
    ) -> None:
        self._workspace = workspace
        self._files = Files(workspace)
        self.definition: Json = {"timeout_seconds": timeout_seconds}
        self._program = Program(workspace, timeout_seconds, trusted)
        self._has_swept = False

    def reaches(self, resource: Resource) -> bool:
        return self._files.reaches(resource) or (
            resource.name.startswith("git:") and resource.key.startswith(self._git_folders_around())
        )

    def _git_folders_around(self) -> tuple[str, ...]:
        """Return the keys of the git folders of the working trees that hold a root."""
        places = Stage(self._program, self._workspace, None).paths.protection.git
        above = (top for root in map(Path, self._workspace.roots) for top in (root, *root.parents))
        tops = (str(top) for top in above if os.path.lexists(top / ".git"))
        return tuple(f"{portable(folder)}/" for top in tops for folder in places.folders(top))

    async def read(self, call: Call) -> Reading:
        def work() -> Reading:
            with self._stage() as stage:
                return GitSteps(stage).read(call)

        return await to_thread.run_sync(work)

    @asynccontextmanager
    async def begin(self, blobs: Blobs) -> AsyncIterator[Unit]:
        async with self._workspace.lock():
            with self._stage(blobs) as stage:
                yield Unit(stage.paths, stage.view.blobs, GitSteps(stage))

    async def lend(
        self, paths: Sequence[str], to: Blobs, limit_bytes: int, after: Sequence[Call], view: Blobs
    ) -> Sequence[SavedFile]:
        async with self.begin(view) as unit:
            return await unit.lend(paths, to, limit_bytes, after)

    async def changed_between(self, start: float, end: float) -> Sequence[Resource]:
        return await self._files.changed_between(start, end)

    async def check(self) -> Sequence[Finding]:
        def work() -> list[Finding]:
            with self._stage() as stage, system_errors():
                return list(diagnostics.findings(stage))

        return await to_thread.run_sync(work, abandon_on_cancel=True)

    def parts_of(self, effect: Recorded, blobs: Blobs, *, finest: bool) -> Sequence[Resource]:
        """Divide the file tools' effects. Git's own are undone whole."""
        return (
            () if GitSteps.owns(effect.tool) else self._files.parts_of(effect, blobs, finest=finest)
        )

    def diff(self, undo: Json, blobs: Blobs) -> str:
        if "ops" in undo:
            return self._files.diff(undo, blobs)
        record = Record.from_json(undo)
        with self._stage() as stage:
            return commits.as_made(stage, record) or record.preview(blobs)

    def net_change_of(
        self, effects: Sequence[Recorded], blobs: Blobs, wanted: Callable[[Resource], bool]
    ) -> Comparison:
        """Compare the working trees. The file tools' effects are taken too."""
        own = {effect.effect for effect in effects if "script" in effect.undo}
        scripts = [replace(each, undo=each.undo.get("script", each.undo)) for each in effects]
        found = self._files.net_change_of(scripts, blobs, wanted)
        return found._replace(unexplained={*own, *found.unexplained})

    @contextmanager
    def _stage(self, blobs: Blobs | None = None) -> Iterator[Stage]:
        if not self._has_swept:
            self._has_swept = True
            sweep_scratch()
        stage = Stage(self._program, self._workspace, blobs)
        with closing(stage.scratch):
            yield stage
