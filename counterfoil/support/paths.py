"""Comparing absolute paths, and the names that links give to one path."""

import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from counterfoil.support.letter_case import as_on_disk
from counterfoil.support.values import encodable

_JUNCTION = 0xA0000003


def within(path: str, folder: str) -> bool:
    """Whether a normalised absolute path is the folder or lies inside it."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def portable(path: str) -> str:
    """Return a path with `/` as its separator, in a form that can be stored as JSON."""
    return encodable(path.replace(os.sep, "/"))


def real_path(path: str | Path) -> str:
    """Like `os.path.realpath`, but spelt as on the disk. Only on Windows does that do so itself."""
    real = os.path.realpath(path)
    return real if sys.platform == "win32" else as_on_disk(real)


def is_free_of_links(path: str) -> bool:
    """Whether no part of an absolute path is a link."""
    if sys.platform == "win32":
        return os.path.normcase(os.path.realpath(path)) == os.path.normcase(path)
    # This takes half as long as `realpath`.
    part = path
    while part and not os.path.islink(part):
        part = part.rpartition(os.sep)[0]
    return not part and os.path.abspath(path) == path


def is_junction(info: os.stat_result) -> bool:
    """Whether an `lstat` is of Windows' other kind of link, which Python calls a folder."""
    return getattr(info, "st_reparse_tag", 0) == _JUNCTION


def is_link(path: str) -> bool:
    """Whether a path is a symbolic link or a junction."""
    try:
        info = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISLNK(info.st_mode) or is_junction(info)


def is_folder(item: os.DirEntry[str]) -> bool:
    """Whether a walk may go into an entry: it is a folder, and no kind of link to one."""
    return item.is_dir(follow_symlinks=False) and not (
        sys.platform == "win32" and is_junction(item.stat(follow_symlinks=False))
    )


def walk(top: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder with the names of its files. Unlike `os.walk`, it enters no junction."""
    for folder, folders, files in os.walk(top):
        folders[:] = (name for name in folders if not is_link(os.path.join(folder, name)))
        yield folder, files


def spellings(path: str | Path) -> list[str]:
    """Return a path as given, and with the symbolic links in each of its prefixes resolved.

    Protecting all of these keeps any link on the way from being replaced.
    """
    path = Path(os.path.abspath(path))
    if real_path(path) == str(path):
        return [str(path)]
    found = (Path(real_path(prefix), path.relative_to(prefix)) for prefix in (path, *path.parents))
    return list(dict.fromkeys(map(str, found)))


def repository_around(folder: str) -> str | None:
    """Return the nearest folder, from this one upwards, that holds a `.git`."""
    around = (folder, *map(str, Path(folder).parents))
    return next((top for top in around if os.path.lexists(os.path.join(top, ".git"))), None)
