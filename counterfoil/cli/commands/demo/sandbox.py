"""Running a real server and the real commands in a temporary folder, with their own ledger."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import click

from counterfoil.support.values import Json

_PROGRAM = (sys.executable, "-P", "-m", "counterfoil")

ToolCaller = Callable[[str, Json], Json]


class ToolFailed(click.ClickException):
    """A tool answered with an error."""


class Sandbox:
    """A folder with its own configuration and state, in which one story runs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = folder / "config.toml"
        self.config.touch()
        own = {"COUNTERFOIL_STATE": str(folder / "state"), "COUNTERFOIL_CONFIG": str(self.config)}
        self._environment = {**os.environ, **own}

    def command(self, *words: str, folder: Path | None = None) -> None:
        subprocess.run((*_PROGRAM, *words), cwd=folder, env=self._environment, check=False)

    @contextmanager
    def server(self, *words: str) -> Iterator[ToolCaller]:
        """Start a server and yield a function that calls its tools. Kill it when the block ends."""
        with subprocess.Popen(
            (*_PROGRAM, "serve", *words),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
        ) as process:
            try:
                request = _connect(process)
                yield lambda tool, given: _result(request("tools/call", _call(tool, given)))
            finally:
                process.kill()


def _call(tool: str, arguments: Json) -> Json:
    return {"name": tool, "arguments": arguments}


def _result(reply: Json) -> Json:
    if reply.get("isError"):
        raise ToolFailed(reply["content"][0]["text"])
    return reply["structuredContent"]


def _connect(server: "subprocess.Popen[bytes]") -> ToolCaller:
    """Speak MCP to the server directly, because the SDK's client hides the process to kill."""
    numbers = count(1)

    def send(**message: Json) -> None:
        assert server.stdin is not None
        server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        server.stdin.flush()

    def request(method: str, params: Json) -> Json:
        assert server.stdout is not None
        send(id=next(numbers), method=method, params=params)
        if not (line := server.stdout.readline()):
            raise click.ClickException("The server stopped before it answered.")
        return json.loads(line)["result"]

    client = {"name": "counterfoil-demo", "version": "1"}
    request(
        "initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    )
    send(method="notifications/initialized")
    return request
