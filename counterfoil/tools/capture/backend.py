"""The backend that scans the roots, and the plugin that opens it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from weakref import WeakKeyDictionary

from anyio import to_thread

from counterfoil.registry.contract import Backend, Blobs
from counterfoil.registry.findings import Finding
from counterfoil.registry.sections import Section, Today, parse
from counterfoil.registry.workspace import Workspace
from counterfoil.support.values import Json
from counterfoil.tools.capture.baseline import Baseline
from counterfoil.tools.capture.scan import Scan, baseline_errors
from counterfoil.tools.capture.settings import CaptureSettings
from counterfoil.tools.files.extension import enable_index_undo
from counterfoil.tools.git.backend import Git

_GIT_SECONDS = 120
_BASELINES: WeakKeyDictionary[Workspace, Baseline] = WeakKeyDictionary()


def baseline_of(workspace: Workspace) -> Baseline:
    """Return the baseline of a workspace's roots, as this process last scanned them."""
    if workspace not in _BASELINES:
        _BASELINES[workspace] = Baseline(workspace.state, workspace.roots)
    return _BASELINES[workspace]


class CapturePlugin:
    def open(self, section: Section, workspace: Workspace) -> Sequence[Backend]:
        settings = parse(CaptureSettings, section)
        return [Observer(workspace, settings)] if workspace.roots else []

    def reopen(self, definition: Json, workspace: Workspace, today: Today) -> Backend:
        return Observer(workspace, CaptureSettings(**definition))


class Observer(Git):
    """Scans the roots. It offers no tool, and as the git backend it undoes what it found in git."""

    tools = ()

    def __init__(self, workspace: Workspace, settings: CaptureSettings) -> None:
        super().__init__(workspace, _GIT_SECONDS, ())
        self.definition = {
            name: f"{value:.0f}B" if name in ("max_file", "max_size") else value
            for name, value in vars(settings).items()
        }
        self._settings = settings
        self._baseline = baseline_of(workspace)

    @asynccontextmanager
    async def scanning(self, blobs: Blobs) -> AsyncIterator[Scan]:
        enable_index_undo(self._workspace)
        async with self._workspace.lock():
            try:
                with baseline_errors():
                    await to_thread.run_sync(self._baseline.begin)
                with self._stage(blobs) as stage:
                    yield Scan(stage, self._baseline, self._settings)
            finally:
                with baseline_errors():
                    self._baseline.close()

    async def check(self) -> Sequence[Finding]:
        return ()
