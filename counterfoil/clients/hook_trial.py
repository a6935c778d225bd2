"""Checking that a client's hook works, by deleting a file between two events and rolling back."""

import json
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from counterfoil.clients import entries
from counterfoil.clients.dialects import COMMAND, DIALECTS
from counterfoil.clients.hook_files import command_line, hook_words
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip

_PATIENCE_SECONDS = 60


def prove(client: str, environment: Mapping[str, str]) -> None:
    """Raise unless the hook records a command. It uses a project and a ledger of its own."""
    dialect = DIALECTS[client]
    tool = next(name for name, kind in dialect.tools.items() if kind == COMMAND)
    names = {moment: name for name, moment in reversed([*dialect.moments.items()])}
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        project, state, config = (
            Path(folder, name) for name in ("project", "state", "config.toml")
        )
        project.mkdir()
        config.touch()
        (project / "trial").write_text("It came back.")
        hook = command_line(hook_words(client, str(state), str(config), [str(project)]))
        variables = {
            **environment,
            "CLAUDE_PROJECT_DIR": str(project),
            "GEMINI_PROJECT_DIR": str(project),
        }

        def run(command: str | list[str], stdin: str = "") -> str:
            try:
                ran = subprocess.run(
                    command,
                    shell=isinstance(command, str),
                    input=stdin.encode(),
                    capture_output=True,
                    cwd=project,
                    env=variables,
                    timeout=_PATIENCE_SECONDS,
                )
            except (OSError, subprocess.TimeoutExpired) as error:
                return str(error)
            return (ran.stdout + ran.stderr).decode(errors="replace").removeprefix("{}")

        call = {"session_id": "trial", "tool_name": tool, "tool_input": {"command": "rm trial"}}
        said = run(hook, json.dumps({"hook_event_name": names["before"], **call}))
        (project / "trial").unlink()
        said += run(hook, json.dumps({"hook_event_name": names["after"], **call}))
        stop_residents(state)
        places = ("--state", str(state), "--config", str(config))
        # On a slow machine the two events are so far apart that the deletion counts as uncertain.
        said += run([*entries.program(), *places, "rollback", "last", "--uncertain", "--yes"])
        if not (project / "trial").exists():
            message = f"In a trial, the hook did not record a deletion:\n{clip(said.strip(), 2000)}"
            raise Failure("invalid_config", message, state="The client's files were not changed.")


def stop_residents(state: Path) -> None:
    """Have the processes that answer hooks end. The next event starts a new one."""
    for socket in (state / "hooks").glob("*.sock"):
        with suppress(OSError):
            socket.unlink()
