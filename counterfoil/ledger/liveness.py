"""Which processes are alive, told by the operating-system lock that each one holds."""

import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock

_SETTLING_SECONDS = 60


class LockFiles:
    """`Liveness` on one machine: each process locks a file that is named after it."""

    def __init__(self, folder: Path) -> None:
        self.process = secrets.token_hex(8)
        self._folder = folder
        self._own: BaseFileLock | None = None
        self._announcing = threading.Lock()

    def _lock(self, process: str, wait_seconds: float = 0) -> "BaseFileLock":
        # Imported here, because a process that only reads the ledger seldom needs it.
        from filelock import FileLock

        return FileLock(self._folder / process, wait_seconds, mode=0o600, thread_local=False)

    def announce(self) -> None:
        with self._announcing:
            if self._own is None and self._folder.is_dir():
                lock = self._lock(self.process, wait_seconds=5)
                lock.acquire()
                self._own = lock
                self._delete_stale_files()

    def is_own(self, process: str) -> bool:
        return process == self.process

    def alive(self, process: str) -> bool:
        if process == self.process:
            return True
        if not (self._folder / process).exists():
            return False
        try:
            # One process asks at a time. While it holds a dead process's lock to test it, that
            # process would look alive to the others.
            with (
                self._lock("asking", wait_seconds=1).acquire(poll_interval=0.001),
                self._lock(process),
            ):
                return False
        except TimeoutError:
            return True

    def retire(self) -> None:
        """Release and delete this process's lock file."""
        if self._own is not None:
            self._own.release()
            with suppress(OSError):
                (self._folder / self.process).unlink()

    def _delete_stale_files(self) -> None:
        for path in self._folder.glob("[0-9a-f]" * len(self.process)):
            with suppress(OSError):
                # A new file may belong to a process that is about to lock it.
                settled = time.time() - path.stat().st_mtime > _SETTLING_SECONDS
                if settled and not self.alive(path.name):
                    path.unlink()
