"""The backend that offers `run_command`, and the plugin that opens it."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated

import anyio
from anyio import to_thread
from pydantic import Field

from counterfoil.registry.contract import (
    AlreadyDone,
    Backend,
    Blobs,
    Call,
    Change,
    Concern,
    Outcome,
    Reading,
    Recorded,
    Undo,
    Verdict,
)
from counterfoil.registry.errors import check_format
from counterfoil.registry.findings import Finding
from counterfoil.registry.resources import Resource
from counterfoil.registry.sections import Section, Today, parse
from counterfoil.registry.tool import EffectClass, Profile, Tool, parameter, parameters
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure, misconfigured
from counterfoil.support.programs import Programs
from counterfoil.support.settings import Seconds, Settings
from counterfoil.support.values import Json, clip, encodable
from counterfoil.tools.files.extension import Paths, View, describe_error, system_errors
from counterfoil.tools.shell import confinement, limits, running

FORMAT = 1
MAX_SECONDS = 3600
_PASSED_ON = (
    *("HOME", "USER", "LOGNAME", "LANG", "LC_*", "TZ", "VIRTUAL_ENV"),
    *("SYSTEMROOT", "COMSPEC", "PATHEXT", "USERPROFILE", "TEMP", "TMP"),
)
_TOOL = Tool(
    "run_command",
    "Run a shell command in the allowed directories, with no input. It can write only there, and "
    "ends with all that it started. With network, or where it cannot be confined, it cannot be "
    "undone and waits for a person.",
    parameters(
        {"command": parameter("string", minLength=1, maxLength=30_000)},
        cwd=parameter("string", "Default: the first allowed directory."),
        timeout_seconds=parameter("number", exclusiveMinimum=0, maximum=MAX_SECONDS),
        network=parameter("boolean", "Default: false."),
    ),
    Profile(
        EffectClass.REVERSIBLE,
        "restoring the files that it changed",
        "the directories are scanned before and after",
        resends=False,
        may_ask=True,
    ),
    sends_what_is_new=True,
)


class _ShellSettings(Settings):
    timeout: Annotated[Seconds, Field(gt=0, le=MAX_SECONDS)] = 120
    variables: tuple[str, ...] = ()
    """Globs for further environment variables that commands get."""
    caches: tuple[str, ...] = ()
    """Folders outside the roots that commands may write to. Nothing there is recorded."""


class ShellPlugin:
    write_tools = (_TOOL.name,)

    def open(self, section: Section, workspace: Workspace) -> Sequence[Backend]:
        settings = parse(_ShellSettings, section)
        if not workspace.roots:
            hint = "Name a folder, as in `counterfoil serve ~/project --shell`."
            raise misconfigured(section.origin, "shell", "it has no roots to work in", hint)
        caches = (section.folder / os.path.expanduser(folder) for folder in settings.caches)
        return [Shell(workspace, settings, list(map(os.path.realpath, caches)))]

    def reopen(self, definition: Json, workspace: Workspace, today: Today) -> Backend:
        return Shell(workspace, _ShellSettings(), [])


class Shell:
    """Runs one command at a time. The file tools' lock is not held meanwhile."""

    target = "commands"
    local = True
    runs_programs = True
    definition: Json = None
    tools = (_TOOL,)

    def __init__(self, workspace: Workspace, settings: _ShellSettings, caches: list[str]) -> None:
        self.workspace = workspace
        self.settings = settings
        self.caches = caches
        self._queue = anyio.Lock()

    @cached_property
    def sandbox(self) -> confinement.Sandbox:
        return confinement.strongest(Programs(self.workspace.environment, self.workspace.roots))

    def reaches(self, resource: Resource) -> bool:
        return False

    async def read(self, call: Call) -> Reading:
        raise LookupError("It has no tool that reads.")

    @asynccontextmanager
    async def begin(self, blobs: Blobs) -> AsyncIterator["_Unit"]:
        async with self._queue:
            yield _Unit(self)

    async def check(self) -> Sequence[Finding]:
        sandbox = await to_thread.run_sync(lambda: self.sandbox)
        if sandbox.weakness:
            return [Finding("warning", f"Commands wait for a person, because {sandbox.weakness}.")]
        return [Finding("ok", f"Commands are confined by {sandbox.name}, as a trial showed.")]

    def diff(self, undo: Json, blobs: Blobs) -> str:
        if "command" not in undo:
            return ""
        network = "with" if undo["network"] else "without"
        where = f"in {undo['cwd']}, {network} network, confined by {undo['sandbox']}"
        return f"{where}:\n{undo['command']}\n"


class _Unit:
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    async def prepare(self, steps: Sequence[Call | Undo]) -> Sequence[Change | Failure]:
        def prepared(step: Call | Undo) -> Change | Failure:
            try:
                with system_errors():
                    return self._command(step) if isinstance(step, Call) else _nothing(step)
            except Failure as failure:
                return failure

        return await to_thread.run_sync(lambda: list(map(prepared, steps)))

    def _command(self, call: Call) -> Change:
        shell, command = self._shell, call.arguments["command"]
        if "\0" in command:
            raise Failure("invalid_arguments", "A command cannot hold a NUL character.")
        cwd = Paths(shell.workspace, View()).existing(call.arguments.get("cwd", "."), "folder")
        network, sandbox = bool(call.arguments.get("network")), shell.sandbox
        concerns = [
            Concern("network", "it may use the network, which no rollback reaches")
        ] * network
        if sandbox.weakness:
            concerns.insert(0, Concern("unconfined", sandbox.weakness, runs_code=True))
        record = {"format": FORMAT, "command": command, "cwd": encodable(cwd), "network": network}
        seconds = call.arguments.get("timeout_seconds", shell.settings.timeout)
        return Change(
            call.effect,
            EffectClass.IRREVERSIBLE if concerns else EffectClass.REVERSIBLE,
            f"Run `{clip(' '.join(command.split()), 280)}`",
            (),
            {**record, "sandbox": sandbox.name, "seconds": seconds},
            concerns=tuple(concerns),
            # Confined, it does nothing besides what the scans record.
            already_done=AlreadyDone.of(wholly=not concerns),
            waits=True,
            ends_unit=True,
        )

    async def read(self, call: Call) -> Reading:
        return await self._shell.read(call)

    async def apply(self, changes: Sequence[Change]) -> Sequence[Outcome]:
        return [await to_thread.run_sync(self._run, change.undo) for change in changes]

    def _run(self, record: Json) -> Outcome:
        if "command" not in record:
            return Outcome(Verdict.APPLIED, "There was nothing to change.")
        shell = self._shell
        known = shell.workspace.environment
        wanted = (*_PASSED_ON, *shell.settings.variables)
        variables = {n: v for n, v in known.items() if any(fnmatchcase(n, glob) for glob in wanted)}
        variables |= {**Programs(known, ()).unrestricted(), "TERM": "dumb"}
        try:
            bounds = limits.around(shell.workspace, shell.caches, network=record["network"])
            command = running.Command(
                record["command"], record["cwd"], variables, record["seconds"]
            )
            ran = running.run(shell.sandbox, bounds, command)
        except OSError as error:
            return Outcome(
                Verdict.REJECTED, encodable(f"It did not start: {describe_error(error)}.")
            )
        result = {"exit_code": ran.status, "output": ran.output, "confinement": shell.sandbox.name}
        if ran.status is not None:
            return Outcome(Verdict.APPLIED, f"Exit status {ran.status}.", result)
        stopped = f"It reached its time limit of {record['seconds']:g} s."
        return Outcome(Verdict.APPLIED, stopped, {**result, "stopped": stopped})

    async def probe(self, intents: Sequence[Recorded]) -> Sequence[Outcome]:
        def judged(record: Json) -> Outcome:
            evidence = "Its server stopped, so how far it got is not known."
            if record.get("network") or record.get("sandbox") in confinement.WEAK:
                return Outcome(Verdict.UNKNOWN, evidence)
            result = {"exit_code": None, "output": "", "stopped": evidence}
            return Outcome(Verdict.APPLIED, f"{evidence} A scan records what it changed.", result)

        return [judged(intent.undo) for intent in intents]


def _nothing(undo: Undo) -> Change:
    check_format(undo.of.undo["format"], FORMAT)
    summary, record = "its changes are steps of their own", {"format": FORMAT}
    return Change(
        undo.effect, EffectClass.REVERSIBLE, summary, (), record, already_done=AlreadyDone.WHOLLY
    )
