"""Making a batch durable with as few syncs as the system allows."""

import ctypes
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from counterfoil.support.durable import has_drive_cache, sync_folder

# Syncing a whole volume also waits for other programs' data, so it pays only for many files.
_MANY = 32


class Syncer:
    """Collects what a batch writes and renames, and syncs it by file or by whole volume."""

    def __init__(self, ops: int) -> None:
        self._by_volume = sys.platform == "linux" and ops >= _MANY
        self._unsynced: set[str] = set()
        self._renamed: set[str] = set()

    def wrote(self, descriptor: int, path: str) -> None:
        """Take a file that was just written. It is durable after `sync_contents`."""
        if not self._by_volume:
            os.fsync(descriptor)
        if self._by_volume or has_drive_cache():
            self._unsynced.add(os.path.dirname(path))

    def renamed(self, path: str) -> None:
        """Note that a name was created, removed or replaced, for `sync_names`."""
        self._renamed.add(os.path.dirname(path))

    def sync_contents(self) -> None:
        if self._by_volume:
            _sync_volumes(self._unsynced)
        else:
            # One flush of a drive's cache covers every file that has been sent to it.
            _sync_folders(_one_for_each_volume(self._unsynced))
        self._unsynced.clear()

    def sync_names(self) -> None:
        # A folder that is gone, or was replaced by a link, is covered by the sync of its parent.
        folders = {folder for folder in self._renamed if os.path.isdir(folder)}
        if self._by_volume:
            _sync_volumes(folders)
        else:
            _sync_folders(folders)


@contextmanager
def _sync_all_if_denied() -> Iterator[None]:
    """Sync all volumes if a folder cannot be opened, as when it is writable but not readable."""
    try:
        yield
    except PermissionError:
        if sys.platform != "win32":
            os.sync()


def _one_for_each_volume(folders: set[str]) -> Iterable[str]:
    return {os.stat(path).st_dev: path for path in folders if os.path.isdir(path)}.values()


def _sync_folders(folders: Iterable[str]) -> None:
    for folder in folders:
        with _sync_all_if_denied():
            sync_folder(folder)


def _sync_volumes(folders: set[str]) -> None:
    for folder in _one_for_each_volume(folders):
        with _sync_all_if_denied():
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                if ctypes.CDLL(None, use_errno=True).syncfs(descriptor) != 0:
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), folder)
            finally:
                os.close(descriptor)
