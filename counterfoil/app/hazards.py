"""Ways in which a configuration that loads could still let an agent, or a secret, get out."""

import os
import shutil
import stat
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from counterfoil.config import Config
from counterfoil.registry.findings import Finding, command_hazards
from counterfoil.registry.workspace import Workspace


def of(settings: Config, workspace: Workspace) -> Iterator[Finding]:
    if settings.path:
        yield Finding("ok", f"{settings.path} loads.")
    if settings.env_file and os.name == "posix":
        mode = os.stat(settings.env_file).st_mode
        if mode & (stat.S_IROTH | stat.S_IWOTH):
            text = f"{settings.env_file} is open to other users. Run `chmod 600` on it."
            yield Finding("warning", text)
    yield from _alerts(settings, workspace)
    if workspace.root_of(packages := os.path.realpath(sysconfig.get_path("purelib"))):
        yield Finding(
            "warning",
            f"Counterfoil could run code that the agent can write: its libraries are in "
            f"{packages}. Install it outside the roots.",
        )


def _alerts(settings: Config, workspace: Workspace) -> Iterator[Finding]:
    folder = settings.path.parent if settings.path else Path()
    for number, alert in enumerate(settings.general.alerts, 1):
        if alert.command:
            program = alert.command[0]
            if not shutil.which(folder / program if os.path.dirname(program) else program):
                yield Finding("error", f"alerts[{number}]: there is no program '{program}' to run.")
            yield from command_hazards(f"alerts[{number}]", alert.command, folder, workspace)
