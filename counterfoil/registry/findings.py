"""What `counterfoil check` learns from a backend."""

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from counterfoil.registry.workspace import Workspace, within


@dataclass(frozen=True, slots=True)
class Finding:
    level: Literal["ok", "warning", "error"]
    """An error fails the check."""
    text: str
    """A sentence or two for a person, with no credential in it."""


@runtime_checkable
class Checkable(Protocol):
    """A backend may add this to the contract."""

    async def check(self) -> Sequence[Finding]:
        """Try the connection and look for hazards, changing nothing. A `Failure` is an error."""


def command_hazards(
    what: str, command: Sequence[str], folder: Path | None, workspace: Workspace
) -> list[Finding]:
    """Warn if a command that starts in `folder` could load code that a tool can write."""
    reason = next(_exposures(command, folder or Path.cwd(), workspace), None)
    if reason is None:
        return []
    text = f"{what} could run code that the agent can write: {reason}. Move that out of the roots."
    return [Finding("warning", text)]


def _exposures(command: Sequence[str], folder: Path, workspace: Workspace) -> Iterator[str]:
    def writable(path: Path) -> bool:
        # Either spelling will do: a link in a root can be replaced, and so can what it leads to.
        as_named = os.path.join(os.path.realpath(path.parent), path.name)
        return any(
            workspace.root_of(each) and not any(within(each, own) for own in workspace.protected)
            for each in (os.path.normpath(as_named), os.path.realpath(path))
        )

    program = folder / (shutil.which(command[0]) or command[0])
    # `--require=hook.js` names a file as much as `hook.js` does.
    words = (folder / word.rpartition("=")[2] for word in command[1:])
    for path in (program, *words):
        if os.path.isfile(path) and writable(path):
            yield f"it names {path}"
        elif os.path.isfile(path) and writable(Path(os.path.realpath(path)).parent):
            yield f"{path} can import the files beside it"
        elif os.path.isdir(path) and writable(path) and path != folder:
            yield f"it names the folder {path}"
    if writable(folder):
        yield f"it starts in {folder}, where npx, `python -m` and the like look first"
