"""Ending a program together with every process that it has started."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from psutil import Process

_GRACE_SECONDS = 2


class ProcessTree:
    """A process that has just been started in a session of its own, and those that it starts.

    They live on if this process dies.
    """

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._pid = process.pid
        self._members: set[Process] = set()
        if sys.platform == "win32":
            import win32api
            import win32con
            import win32job

            # A job keeps track of a process whose parent has ended, as those of git's shell do.
            self._job = win32job.CreateJobObject(None, "")
            with suppress(win32job.error):
                rights = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
                handle = win32api.OpenProcess(rights, False, process.pid)
                win32job.AssignProcessToJobObject(self._job, handle)

    def end(self) -> None:
        """End all the processes, and wait a little for them to go."""
        if sys.platform == "win32":
            import win32job

            self._send(signal.SIGTERM)
            win32job.TerminateJobObject(self._job, 1)
        else:
            # As at Ctrl-C, git removes its locks, and `pre-commit` puts back what it has stashed.
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
                self._send(number)

    def _send(self, number: int) -> None:
        """Signal the descendants, which may have left the session, and the orphans still in it."""
        import psutil

        for process in psutil.process_iter():
            with suppress(OSError):
                is_in_session = sys.platform != "win32" and os.getsid(process.pid) == self._pid
                if is_in_session or process.pid == self._pid:
                    self._members.add(process)
        for member in list(self._members):
            with suppress(psutil.Error):
                self._members.update(member.children(recursive=True))
        for member in self._members:
            with suppress(psutil.Error):
                member.send_signal(number)
        deadline = time.monotonic() + _GRACE_SECONDS
        for member in self._members:
            with suppress(psutil.Error):
                # `psutil.wait_procs` would take the exit status from whoever waits for it.
                while member.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                    time.sleep(0.01)
