import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from itertools import count
from json import dumps, loads
from pathlib import Path

import click

from counterfoil.cli.common import ERROR, place_options
from counterfoil.cli.terminal import say
from counterfoil.registry.values import Json

_PROGRAM = (sys.executable, "-m", "counterfoil")
_FILES = {
    "settings.ini": b"[shop]\r\ncurrency = EUR\r\ntimeout = 30\r\nretries = 3\r\n",
    "README.md": b"# Shop\n\nRun the tests before each release.\n",
    "reports/summary.csv": b"month,orders\nJanuary,412\n",
    "reports/charts/orders.bin": bytes(range(256)),
}
_PERSONS_EDIT = (b"retries = 3", b"retries = 8")


@click.command("demo")
@place_options
def command() -> None:
    """Watch a failed run being rolled back, in a temporary folder. Needs no account."""
    with tempfile.TemporaryDirectory(prefix="counterfoil-demo-") as folder:
        project = Path(folder).resolve() / "project"
        for name, data in _FILES.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_bytes(data)
        # The demo's own ledger and configuration, so that it never touches the real ones.
        (Path(folder) / "config.toml").touch()
        places = {"COUNTERFOIL_STATE": "state", "COUNTERFOIL_CONFIG": "config.toml"}
        environment = {**os.environ, **{k: os.path.join(folder, v) for k, v in places.items()}}
        if not _story(project, environment):
            raise SystemExit(ERROR)


def _story(project: Path, environment: dict[str, str]) -> bool:
    say([f"1. A server starts on {project}, which holds:", *_listing(project), ""])
    with subprocess.Popen(
        (*_PROGRAM, "serve", str(project)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
    ) as server:
        say(["2. An agent works through it, over MCP:"])
        try:
            _work_as_the_agent(_connect(server))
        finally:
            server.kill()
    say(["", "3. The server is killed. The folder now holds:", *_listing(project), ""])

    settings = project / "settings.ini"
    settings.write_bytes(settings.read_bytes().replace(*_PERSONS_EDIT))
    say(["4. You edit the line below the agent's in settings.ini:", *_quoted(settings), ""])

    say(["5. You run: counterfoil rollback last --yes"])
    subprocess.run((*_PROGRAM, "rollback", "last", "--yes"), env=environment, check=False)
    say(["", "6. The folder holds:", *_listing(project), "   and settings.ini reads:"])
    say([*_quoted(settings), ""])

    expected = {**_FILES, "settings.ini": _FILES["settings.ini"].replace(*_PERSONS_EDIT)}
    if _contents(project) != expected:
        say(["The folder is NOT as it should be."], error=True)
        return False
    say(["Compared byte for byte: the agent's work is undone, and your edit is kept."])
    return True


def _work_as_the_agent(request: Callable[[str, Json], Json]) -> None:
    edit = {"oldText": "timeout = 30", "newText": "timeout = 0"}
    for tool, arguments in (
        ("begin_run", {"goal": "Tidy up the project"}),
        ("edit_file", {"path": "settings.ini", "edits": [edit]}),
        ("write_file", {"path": "README.md", "content": "# Shop\n"}),
        ("delete_path", {"path": "reports", "recursive": True}),
    ):
        reply = request("tools/call", {"name": tool, "arguments": arguments})
        if reply.get("isError"):
            raise click.ClickException(reply["content"][0]["text"])
        result = reply["structuredContent"]
        say([f"     {tool:<12} {result.get('summary', result['run'])}"])


def _connect(server: "subprocess.Popen[bytes]") -> Callable[[str, Json], Json]:
    """Speak MCP to the server directly, because the SDK's client hides the process to kill."""
    numbers = count(1)

    def send(**message: Json) -> None:
        assert server.stdin is not None
        server.stdin.write(dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        server.stdin.flush()

    def request(method: str, params: Json) -> Json:
        assert server.stdout is not None
        send(id=next(numbers), method=method, params=params)
        if not (line := server.stdout.readline()):
            raise click.ClickException("The server stopped before it answered.")
        return loads(line)["result"]

    client = {"name": "counterfoil-demo", "version": "1"}
    request(
        "initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    )
    send(method="notifications/initialized")
    return request


def _contents(project: Path) -> dict[str, bytes]:
    files = sorted(path for path in project.rglob("*") if path.is_file())
    return {path.relative_to(project).as_posix(): path.read_bytes() for path in files}


def _listing(project: Path) -> list[str]:
    return [f"     {name} ({len(data)} bytes)" for name, data in _contents(project).items()]


def _quoted(path: Path) -> list[str]:
    return [f"     | {line}" for line in path.read_text(encoding="utf-8").splitlines()]
