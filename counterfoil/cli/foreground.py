"""Running a program as a shell would: on this terminal, with its own signals and exit status."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, NoReturn

from anyio import to_thread

from counterfoil.cli.terminal import say

_NOT_EXECUTABLE, _NOT_FOUND = 126, 127
_SET_SUBREAPER = 36
_FROM_THE_TERMINAL = ("SIGINT", "SIGQUIT", "SIGBREAK")
_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


class Ended(NamedTuple):
    status: int
    """Negative if a signal ended it."""
    left_processes: bool = False
    """Known only on Linux."""


async def run(words: Sequence[str]) -> Ended:
    """Run a program to its end. This process outlives any signal that ends the program."""
    # Windows finds a script such as npm.cmd only by its full name.
    program = shutil.which(words[0]) if sys.platform == "win32" else None
    with _adopting_orphans():
        earlier = _children()
        try:
            child = subprocess.Popen([program or words[0], *words[1:]], close_fds=False)
        except OSError as error:
            say([f"counterfoil: {words[0]}: {error.strerror}"], error=True)
            return Ended(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE)
        with _passing_signals_to(child):
            status = await to_thread.run_sync(child.wait)
        return Ended(status, bool(_children() - earlier))


@contextmanager
def _passing_signals_to(child: subprocess.Popen[bytes]) -> Iterator[None]:
    def pass_on(number: int, frame: object) -> None:
        # A terminal has sent its signals to the child already.
        if signal.Signals(number).name in _PASSED_ON or not _is_in_the_foreground():
            child.send_signal(number)

    names = (name for name in (*_FROM_THE_TERMINAL, *_PASSED_ON) if hasattr(signal, name))
    earlier = {
        number: signal.signal(number, pass_on) for number in (getattr(signal, n) for n in names)
    }
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _is_in_the_foreground() -> bool:
    if sys.platform == "win32":
        return True
    with suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


@contextmanager
def _adopting_orphans() -> Iterator[None]:
    """On Linux, become the parent of whatever the program leaves running."""
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *arguments: 0
    prctl(_SET_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        prctl(_SET_SUBREAPER, 0, 0, 0, 0)


def _children() -> set[str]:
    found: set[str] = set()
    for name in filter(str.isdigit, os.listdir("/proc")) if sys.platform == "linux" else ():
        with suppress(OSError), open(f"/proc/{name}/stat", "rb") as status:
            state, parent = status.read().rpartition(b")")[2].split()[:2]
            found.update([name] if int(parent) == os.getpid() and state != b"Z" else ())
    return found


def exit_as(status: int) -> NoReturn:
    """End as the program did. A shell stops a script only if a signal really ended the command."""
    if status < 0:
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    if status >= 1 << 31:
        # Windows' own codes, such as that of Ctrl-C, are too large for Python unless signed.
        raise SystemExit(status - (1 << 32))
    raise SystemExit(status if status >= 0 else 128 - status)
