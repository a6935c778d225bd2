"""Mutual exclusion between processes whose folders overlap."""

import hashlib
import os
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import anyio

from counterfoil.support.errors import Failure

WAIT_SECONDS = 40.0
_AT_ONCE, _EXCLUSIVE = 1, 2


class FolderLock:
    """Locks each root exclusively and the folders above it shared.

    Two sets of roots then collide exactly when one holds a folder inside the other's, whatever
    ledger each process uses, and no lock file lands in the user's folders. Where a folder cannot
    be locked (some network volumes), one lock file stands in for all of them.
    """

    def __init__(self, lock_file: Path) -> None:
        self._lock_file = lock_file
        self._task_lock = anyio.Lock(fast_acquire=True)

    @asynccontextmanager
    async def hold(self, roots: Sequence[str]) -> AsyncIterator[None]:
        """Lock `roots` while the block runs. Raises `busy` after waiting `WAIT_SECONDS`."""
        async with self._task_lock:
            deadline = anyio.current_time() + WAIT_SECONDS
            pause_seconds = 0.001
            while (held := self._try(roots)) is None:
                if anyio.current_time() > deadline:
                    raise Failure(
                        "busy",
                        f"Another process has held {', '.join(roots)} for {WAIT_SECONDS:g} s.",
                        hint="Try again when its work has finished.",
                    )
                await anyio.sleep(pause_seconds)
                pause_seconds = min(pause_seconds * 2, 0.01)
            with held:
                yield

    def _try(self, roots: Sequence[str]) -> ExitStack | None:
        """Take every lock or none, so that two processes cannot wait on each other."""
        with ExitStack() as held:
            try:
                if not _lock_folders(roots, held):
                    self._lock_fallback_file(held)
            except (BlockingIOError, TimeoutError):
                return None
            return held.pop_all()

    def _lock_fallback_file(self, held: ExitStack) -> None:
        from filelock import FileLock

        held.enter_context(FileLock(self._lock_file, timeout=0, mode=0o600))


def _lock_folders(roots: Sequence[str], held: ExitStack) -> bool:
    """Return whether every root could be locked. Raises `BlockingIOError` if one is taken."""
    is_root: dict[str, bool] = {}
    for folder in roots:
        while (outer := os.path.dirname(folder)) != folder:
            is_root[folder := outer] = False
    is_root.update(dict.fromkeys(roots, True))
    if sys.platform == "win32":
        _lock_stand_ins(is_root, held)
        # Those are only this user's, and another user may share the ledger.
        return False
    import fcntl

    complete = True
    for folder, exclusive in is_root.items():
        mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            held.callback(os.close, descriptor)
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            complete = complete and mode == fcntl.LOCK_SH
    return complete


def _lock_stand_ins(is_root: dict[str, bool], held: ExitStack) -> None:
    """Windows cannot lock a folder. For each, lock one byte of an empty temporary file."""
    if sys.platform == "win32":
        import msvcrt

        import win32file

        path = os.path.join(tempfile.gettempdir(), "counterfoil-folders.lock")
        held.callback(os.close, descriptor := os.open(path, os.O_RDWR | os.O_CREAT))
        handle = msvcrt.get_osfhandle(descriptor)
        for folder, exclusive in is_root.items():
            digest = hashlib.sha256(os.fsencode(os.path.normcase(folder))).digest()
            place = win32file.OVERLAPPED()
            place.Offset, place.OffsetHigh = int.from_bytes(digest[:3]), int.from_bytes(digest[3:6])
            try:
                win32file.LockFileEx(handle, _AT_ONCE | _EXCLUSIVE * exclusive, 1, 0, place)
            except win32file.error as error:
                raise BlockingIOError(error.strerror) from error
