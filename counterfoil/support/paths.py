"""Comparing absolute paths, and the names that links give to one path."""

import os
from pathlib import Path


def within(path: str, folder: str) -> bool:
    """Whether a normalised absolute path is the folder or lies inside it."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def spellings(path: str | Path) -> list[str]:
    """Return a path as given, and with the symbolic links in each of its prefixes resolved.

    Protecting all of these keeps any link on the way from being replaced.
    """
    path = Path(os.path.abspath(path))
    if os.path.realpath(path) == str(path):
        return [str(path)]
    found = (
        Path(os.path.realpath(prefix), path.relative_to(prefix)) for prefix in (path, *path.parents)
    )
    return list(dict.fromkeys(map(str, found)))


def repository_around(folder: str) -> str | None:
    """Return the nearest folder, from this one upwards, that holds a `.git`."""
    around = (folder, *map(str, Path(folder).parents))
    return next((top for top in around if os.path.lexists(os.path.join(top, ".git"))), None)
