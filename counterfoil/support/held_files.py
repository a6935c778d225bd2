"""Waiting for a virus scanner or an indexer to let go of a file.

On Windows they open each file that has just been written, and meanwhile it cannot be renamed,
removed or, at times, opened. Other systems never refuse for that reason.
"""

import os
import shutil
import stat
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from counterfoil.support.paths import is_link

PAUSES_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4)
_DENIED, _SHARING_VIOLATION, _LOCK_VIOLATION, _NOT_EMPTY = 5, 32, 33, 145
# Replacing a held file is "denied". A removed file stays in its folder for as long as it is held.
_MAY_PASS = (_DENIED, _SHARING_VIOLATION, _LOCK_VIOLATION, _NOT_EMPTY)

T = TypeVar("T")


def patiently(act: Callable[..., T], *arguments: object) -> T:
    """Call a function, and again for about a second while it fails as it would on a held file."""
    for seconds in PAUSES_SECONDS:
        try:
            return act(*arguments)
        except OSError as error:
            if getattr(error, "winerror", None) not in _MAY_PASS:
                raise
        time.sleep(seconds)
    return act(*arguments)


def remove(path: str, how: Callable[[str], None] | None = None) -> None:
    """Remove a file or a link, or with `os.rmdir` a folder, even if it is held or read-only."""
    # Windows refuses to remove what is read-only, as git's objects and folders with an icon are.
    if sys.platform != "win32" or os.lstat(path).st_mode & stat.S_IWRITE or is_link(path):
        return patiently(how or os.unlink, path)
    os.chmod(path, stat.S_IWRITE)
    try:
        return patiently(how or os.unlink, path)
    except OSError:
        os.chmod(path, stat.S_IREAD)
        raise


def remove_tree(folder: str | Path) -> None:
    """Like `shutil.rmtree`, but as `remove` does it."""

    def again(how: Callable[..., object], path: str, failure: tuple[Any, ...]) -> None:
        if sys.platform != "win32" or how not in (os.unlink, os.rmdir):
            raise failure[1]
        remove(path, os.rmdir if how is os.rmdir else None)

    shutil.rmtree(folder, onerror=again)


def open_patiently(path: str, flags: int) -> int:
    """Like `os.open` for a file that exists, but waits while it is held. It suits `opener=`."""
    for seconds in PAUSES_SECONDS:
        try:
            return os.open(path, flags)
        except PermissionError:
            if not _is_held(path, flags):
                break
        time.sleep(seconds)
    return os.open(path, flags)


def _is_held(path: str, flags: int) -> bool:
    """`os.open` gives the same error for a held file as for a forbidden one. This call does not."""
    if sys.platform == "win32":
        import win32file as api

        access = api.GENERIC_WRITE if flags & (os.O_WRONLY | os.O_RDWR) else api.GENERIC_READ
        sharing = api.FILE_SHARE_READ | api.FILE_SHARE_WRITE
        try:
            api.CreateFile(path, access, sharing, None, api.OPEN_EXISTING, 0, None).Close()
        except api.error as error:
            return error.winerror in (_SHARING_VIOLATION, _LOCK_VIOLATION)
    return False
