"""Finding the files that were written within a span of time, without a baseline to compare with."""

import os
import time
from contextlib import suppress

from counterfoil.registry.resources import Resource
from counterfoil.support.paths import is_folder
from counterfoil.tools.files.access.paths import Paths

_PATIENCE_SECONDS = 0.2
_PASSED_OVER = {".git", "node_modules", "__pycache__", ".venv"}


def written_between(paths: Paths, start: float, end: float) -> list[Resource]:
    """Search the outer folders first, and give up on a large tree: this is only for a notice."""
    found, folders, deadline = [], list(paths.roots), time.monotonic() + _PATIENCE_SECONDS
    for folder in folders:
        if time.monotonic() > deadline:
            break
        with suppress(OSError), os.scandir(folder) as items:
            for item in items:
                if is_folder(item):
                    if item.name not in _PASSED_OVER and not paths.protection.hides(item.path):
                        folders.append(item.path)
                elif start < item.stat(follow_symlinks=False).st_mtime < end:
                    found.append(item.path)
    return [paths.resource(path) for path in found if not paths.protection.hides(path)]
