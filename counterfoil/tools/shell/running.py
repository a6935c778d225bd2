"""Running one command: with no input, a time limit, bounded output and no process left behind."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO, NamedTuple, Protocol

from counterfoil.support.process_trees import ProcessTree
from counterfoil.tools.shell.limits import Limits

_HEAD_BYTES = 3000
_TAIL_BYTES = 9000
_GRACE_SECONDS = 2


class Command(NamedTuple):
    text: str
    cwd: str
    variables: Mapping[str, str]
    seconds: float


class Launch(NamedTuple):
    """What goes in front of a program's command line, and what that needs."""

    words: Sequence[str]
    descriptors: Sequence[int] = ()
    variables: Mapping[str, str] = {}


class Launcher(Protocol):
    def launch(self, limits: Limits, cwd: str, cleanup: ExitStack) -> Launch: ...


class Ran(NamedTuple):
    status: int | None
    """None if it was stopped at the time limit."""
    output: str
    """Standard output and standard error together, with the middle left out if they are long."""


def run(sandbox: Launcher, limits: Limits, command: Command) -> Ran:
    """Run a command to its end. Raises `OSError` only if it did not start."""
    with ExitStack() as cleanup:
        launch = sandbox.launch(limits, command.cwd, cleanup)
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        is_windows = sys.platform == "win32"
        process = subprocess.Popen(
            command.text if is_windows else [*launch.words, shell, "-c", command.text],
            shell=is_windows,
            cwd=command.cwd,
            env={**command.variables, **launch.variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=launch.descriptors,
            start_new_session=True,
        )
        assert process.stdout is not None
        tree, output = ProcessTree(process), _Output(process.stdout)
        status: int | None
        try:
            status = process.wait(command.seconds)
        except subprocess.TimeoutExpired:
            status = None
        _end(process, tree)
        return Ran(status, output.text())


def _end(process: subprocess.Popen[bytes], tree: ProcessTree) -> None:
    """End a command and its process group. Its sandbox or supervisor ends those that have left."""
    if sys.platform == "win32":
        tree.end()
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_SECONDS)
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class _Output:
    """Reads a pipe on a thread of its own, and keeps only the start and the end."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._kept = b""
        self._total_bytes = 0
        self._reader = threading.Thread(target=self._read, args=(pipe,), daemon=True)
        self._reader.start()

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                kept, self._total_bytes = self._kept + chunk, self._total_bytes + len(chunk)
                self._kept = kept[:_HEAD_BYTES] + kept[_HEAD_BYTES:][-_TAIL_BYTES:]

    def text(self) -> str:
        self._reader.join(_GRACE_SECONDS)
        data = self._kept
        if (left_out := self._total_bytes - len(data)) > 0:
            gap = f"\n[{left_out:,} bytes are left out]\n".encode()
            data = data[:_HEAD_BYTES] + gap + data[_HEAD_BYTES:]
        return data.decode(errors="replace")
