"""Running `git` with a time limit, no terminal, and no inherited input or repository variables."""

import os
import re
import shutil
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from tempfile import TemporaryFile, gettempdir
from typing import IO, NamedTuple, TypeAlias

from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure
from counterfoil.support.process_trees import ProcessTree
from counterfoil.support.programs import Programs
from counterfoil.tools.git_cli import named_programs
from counterfoil.tools.git_cli.named_programs import CONNECTING, NamedPrograms

OLDEST_VERSION = (2, 38)
_SAID_BYTES = 3000
_FULL_BELOW_BYTES = 256 * 1024
# Of git's variables, only those for the user's identity, settings and servers are passed on. Any
# other could redirect git to another repository.
_PASSED_ON = re.compile(
    r"GIT_((AUTHOR|COMMITTER)_(NAME|EMAIL)|CONFIG_(?!PARAMETERS).+|(SSH|SSL|PROXY|HTTP|LFS).*"
    r"|EXEC_PATH|ALLOW_PROTOCOL)|(?!GIT_|GPG_TTY$|SSH_ASKPASS$).*",
    re.DOTALL,
)
_NEVER_ASK = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "GIT_EDITOR": ":",
    "GCM_INTERACTIVE": "never",
    "SSH_ASKPASS_REQUIRE": "never",
}
# A password in a URL often has an unescaped slash. Digits up to a slash are a port.
_CREDENTIALS = re.compile(r"(?<=://)([^/\s:@\[]*:(?!\d+/)[^\s@]*@)?([^/\s]*@)?")


Env: TypeAlias = Mapping[str, str] | None
"""Environment variables that give a command another index, working tree or object store."""


class GitResult(NamedTuple):
    """The result of one git command."""

    status: int | None
    """The exit status, or `None` if the command was stopped at the time limit."""
    output: bytes
    messages: str
    """The end of the command's messages, without credentials."""


def without_credentials(text: str) -> str:
    """Remove the user name and password from each URL in a text."""
    return _CREDENTIALS.sub("", text)


def log_tail(log: IO[bytes]) -> str:
    """Return the end of a log, without credentials."""
    size = log.seek(0, os.SEEK_END)
    log.seek(max(size - 2 * _SAID_BYTES, 0))
    text = without_credentials(log.read().decode(errors="replace")).strip()
    return text if len(text) <= _SAID_BYTES else f"…{text[-_SAID_BYTES:]}"


def full_disk(*folders: str) -> str:
    """Return a message if one of these folders is on an almost full disk, or an empty string."""
    for folder in folders:
        with suppress(OSError):
            usage = shutil.disk_usage(folder)
            # Some network volumes give no figures.
            if usage.total and usage.free < _FULL_BELOW_BYTES:
                return f"The disk that holds {folder} is full: no space is left."
    return ""


def with_cause(messages: str, *folders: str) -> str:
    """Add a note to git's message if a disk is full, since git may then be unable to say so."""
    return f"{full_disk(*folders)}\n{messages}".strip()


class Program:
    """The `git` executable, with the environment in which Counterfoil runs it."""

    def __init__(
        self, workspace: Workspace, timeout_seconds: float, trusted: Sequence[str] = ()
    ) -> None:
        self.timeout_seconds = timeout_seconds
        self.programs = Programs(workspace.environment, workspace.roots)
        self._trusted = trusted
        given = self.programs.variables(guarded=True)
        kept = {name: value for name, value in given.items() if _PASSED_ON.fullmatch(name)}
        self._environment = {**kept, **_NEVER_ASK}
        # The file system monitor only saves time, and may be one of the project's scripts.
        self._environment |= self.overriding({"core.fsmonitor": ""})

    def overriding(self, settings: Mapping[str, str]) -> dict[str, str]:
        """Return environment variables that override settings. Unlike `-c`, they accept any key."""
        count = self._environment.get("GIT_CONFIG_COUNT", "")
        first = int(count) if count.isdecimal() else 0
        found = {"GIT_CONFIG_COUNT": str(first + len(settings))}
        for at, (key, value) in enumerate(settings.items(), first):
            found |= {f"GIT_CONFIG_KEY_{at}": key, f"GIT_CONFIG_VALUE_{at}": value}
        return found

    def settings(self, folder: str, variables: Mapping[str, str]) -> dict[str, str]:
        """Return git's configuration as it applies in a folder."""
        ran = self.run(["config", "-lz"], folder, variables)
        if ran.status != 0:
            raise Failure("rejected", self.explain("config", ran))
        return named_programs.parse(ran.output)

    def named_by(self, settings: Mapping[str, str], top: str) -> NamedPrograms:
        """Return the programs that these settings, and git's environment variables, name."""
        commands = {k: v for k, v in self._environment.items() if CONNECTING.fullmatch(k)}
        return NamedPrograms({**settings, **commands}, top, self.programs, self._trusted)

    @cached_property
    def path(self) -> str:
        if (found := self.programs.find_outside_roots("git")) is None:
            message = "git is not on the PATH, outside the allowed directories."
            raise Failure("wrong_backend", message, hint="A person can install git.")
        return found

    @cached_property
    def version(self) -> str:
        """Git's version line. Raises `Failure` if git is too old."""
        output = self.run(["version"], os.path.dirname(self.path)).output.decode(errors="replace")
        if tuple(map(int, re.findall(r"\d+", output)[:2])) < OLDEST_VERSION:
            wanted = ".".join(map(str, OLDEST_VERSION))
            raise Failure("wrong_backend", f"This is {output.strip()}, and {wanted} is needed.")
        return output.strip()

    def run(
        self,
        words: Sequence[str],
        folder: str,
        variables: Mapping[str, str] | None = None,
        stdin: bytes = b"",
        limit_bytes: int = -1,
    ) -> GitResult:
        """Run git in a folder, and capture at most `limit_bytes` of its output."""
        # Use files, not pipes: a program that git leaves running would keep a pipe open for ever.
        with TemporaryFile() as output, TemporaryFile() as errors:
            status = self.spawn(words, folder, variables or {}, stdin, (output, errors))
            output.seek(0)
            messages = with_cause(log_tail(errors), gettempdir(), folder) if status != 0 else ""
            return GitResult(status, output.read(limit_bytes), messages)

    def spawn(
        self,
        words: Sequence[str],
        folder: str,
        variables: Mapping[str, str],
        stdin: bytes,
        logs: tuple[IO[bytes], IO[bytes]],
        started: Callable[[int], object] | None = None,
    ) -> int | None:
        """Run git with its output and errors going to `logs`. Returns `None` if it timed out.

        `started` is called with the process id as soon as there is one.
        """
        with ExitStack() as stack:
            source: IO[bytes] | int = subprocess.DEVNULL
            if stdin:
                source = file = stack.enter_context(TemporaryFile())
                file.write(stdin)
                file.seek(0)
            # In its own session git has no terminal to prompt at. It also survives the death of
            # this process, so it can finish its work and release its locks.
            process = subprocess.Popen(
                [self.path, *words],
                cwd=folder,
                env={**self._environment, **variables},
                stdin=source,
                stdout=logs[0],
                stderr=logs[1],
                start_new_session=True,
            )
        limit = _TimeLimit(process, self.timeout_seconds)
        try:
            if started:
                started(process.pid)
        finally:
            status = limit.wait()
        return status

    def explain(self, what: str, ran: GitResult) -> str:
        """Describe why the git command `what` failed."""
        if ran.status is None:
            limit = f"{self.timeout_seconds:g} s"
            stopped = f"git {what} was stopped after {limit} (`timeout` in [git])."
            return f"{stopped}\n{ran.messages}".strip()
        return f"git {what} failed: {ran.messages or f'exit status {ran.status}'}"


class _TimeLimit:
    """Stops a process, and all that it has started, at a deadline.

    `Popen.wait` with a timeout polls, which would double the time of a short command.
    """

    def __init__(self, process: subprocess.Popen[bytes], seconds: float) -> None:
        self._process = process
        self._tree = ProcessTree(process)
        self._ended = threading.Event()
        self._timed_out = False
        self._watch = threading.Thread(target=self._stop_at_deadline, args=(seconds,), daemon=True)
        self._watch.start()

    def _stop_at_deadline(self, seconds: float) -> None:
        if self._ended.wait(min(seconds, threading.TIMEOUT_MAX)):
            return
        self._timed_out = True
        self._tree.end()

    def wait(self) -> int | None:
        status = self._process.wait()
        self._ended.set()
        if self._timed_out:
            self._watch.join()
        return None if self._timed_out else status
