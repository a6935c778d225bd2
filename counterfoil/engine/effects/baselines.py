"""Counting this machine's baselines toward the quota, and removing those that nothing needs.

A baseline can be made again from its project, except while a window there is open.
"""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from anyio import to_thread

from counterfoil.engine.core.engine import Engine
from counterfoil.ledger.projects import Project
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.observing import BASELINES
from counterfoil.support.errors import Failure
from counterfoil.support.locks import FolderLock

_UNUSED_SECONDS = 30 * 24 * 3600
_IN_USE_SECONDS = 3600
"""A project that was scanned this recently would only make its baseline again."""


class Stored(NamedTuple):
    folder: Path
    project: Project | None
    idle_seconds: float
    size_bytes: int


def stored(engine: Engine, tx: LedgerTransaction) -> list[Stored]:
    """Return the baselines in the state folder, the longest unused first."""
    folders = list(engine.state.glob(f"{BASELINES}/*")) if engine.state else []
    projects = {project.id: project for project in tx.projects.all()} if folders else {}
    found = []
    for folder in folders:
        with suppress(FileNotFoundError):
            project = projects.get(folder.name.partition("-")[0])
            idle_seconds = time.time() - folder.stat().st_mtime
            found.append(Stored(folder, project, idle_seconds, _own_bytes(folder, project)))
    return sorted(found, key=lambda baseline: -baseline.idle_seconds)


def _own_bytes(folder: Path, project: Project | None) -> int:
    """Return a baseline's size, less the clones and hard links that share the project's blocks."""
    roots = filter(os.path.isdir, project.roots if project else ())
    shares = {os.stat(root).st_dev for root in roots} == {folder.stat().st_dev}
    files = (path for path in folder.glob("*" if shares else "**/*") if path.is_file())
    return sum(path.stat().st_size for path in files)


async def trim(engine: Engine, room_bytes: float) -> int:
    """Remove the baselines that are stale or do not fit, and return the size of the rest."""
    every = await engine.ledger.read(lambda tx: stored(engine, tx))
    used = sum(baseline.size_bytes for baseline in every)
    for baseline in every:
        project, idle_seconds = baseline.project, baseline.idle_seconds
        is_gone = project is not None and not any(map(os.path.isdir, project.roots))
        makes_room = used > room_bytes and idle_seconds > _IN_USE_SECONDS
        if idle_seconds > _UNUSED_SECONDS or (project and (is_gone or makes_room)):
            # A project that stays locked is in use.
            with suppress(Failure):
                used -= await _remove(engine, baseline)
    return used


async def _remove(engine: Engine, baseline: Stored) -> int:
    """Remove a baseline unless an open window needs it. Returns the bytes that were freed."""
    assert engine.state is not None
    project = baseline.project
    # With the scans' lock, no window opens after the check.
    async with FolderLock(engine.state / "folders.lock").hold(project.roots if project else ()):
        if project and baseline.idle_seconds <= _UNUSED_SECONDS:
            windows = await engine.ledger.read(lambda tx: tx.observations.open_in(project.id))
            if any(window.kind in ("command", "edit") for window in windows):
                return 0
        await to_thread.run_sync(lambda: shutil.rmtree(baseline.folder, ignore_errors=True))
    return baseline.size_bytes
