"""Counterfoil's entry in a client's file, and the filesystem servers that it can replace."""

import json
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from counterfoil.clients.client_file import ClientFile
from counterfoil.support.durable import whole_file
from counterfoil.support.values import Json, fingerprint

NAME = "counterfoil"
_PLACE = re.compile(r"--(state|config)(=|$)")
_FILESYSTEM = re.compile(
    r"(@modelcontextprotocol[/\\]|mcp-)server-filesystem(@[^/\\]+|\.\w+|[/\\].*\.js)?$"
)
_DEFAULTS = {
    "claude-code": {"type": "stdio"},
    "vscode": {"type": "stdio"},
    # Otherwise `codex exec` refuses every tool that can change something. Our own policy decides.
    "codex": {"default_tools_approval_mode": "approve"},
}


def program() -> list[str]:
    """Return the command that starts this installation, from any folder and with any PATH."""
    if script := shutil.which(os.path.join(sysconfig.get_path("scripts"), NAME)):
        return [script]
    # Without -P, a `counterfoil` folder in the client's working folder would be run instead.
    return [sys.executable, "-P", "-m", NAME]


def field_of(entry: Json, name: str, kind: type) -> Json:
    """Return a field of an entry, or None if it is missing or not of type `kind`."""
    value = entry.get(name) if isinstance(entry, dict) else None
    return value if isinstance(value, kind) else None


def command_line(entry: Json) -> list[str]:
    """Return an entry's command and arguments as one list."""
    command = field_of(entry, "command", list) or [field_of(entry, "command", str)]
    words = [*command, *(field_of(entry, "args", list) or ())]
    return [word for word in words if isinstance(word, str)]


def serving(entry: Json) -> list[str]:
    """Return the arguments that our entry gives to `serve`.

    They include `--state` and `--config`, if the entry sets those before the verb or through `env`.
    """
    words, variables = command_line(entry), field_of(entry, "env", dict) or {}
    if "serve" not in words:
        return []
    verb = words.index("serve")
    first = next((at for at in range(verb) if _PLACE.match(words[at])), verb)
    named = ((name, variables.get(f"COUNTERFOIL_{name.upper()}")) for name in ("state", "config"))
    places = [f"--{name}={path}" for name, path in named if path]
    return [*places, *words[first:verb], *words[verb + 1 :]]


def entry_for(client: str | None, words: Sequence[str], earlier: Json = None) -> dict[str, Json]:
    """Build a client's entry that runs `serve` with `words`.

    Whatever else a person has added to the `earlier` entry, such as `env`, is kept.
    """
    command, *first = program()
    kept = dict(earlier) if isinstance(earlier, dict) else {}
    if field_of(kept, "env", dict) is None:
        kept.pop("env", None)
    if client == "opencode":
        return {"type": "local", **kept, "command": [command, *first, "serve", *words]}
    return {
        **_DEFAULTS.get(client or "", {}),
        **kept,
        "command": command,
        "args": [*first, "serve", *words],
    }


def filesystem_servers(servers: Mapping[str, Json]) -> dict[str, list[str]]:
    """By name, the reference filesystem servers and the folders that each is given."""
    found = {}
    for name, entry in servers.items():
        words = command_line(entry)
        if marks := [at for at, word in enumerate(words) if _FILESYSTEM.search(word)]:
            folders = (word for word in words[marks[-1] + 1 :] if not word.startswith("-"))
            found[name] = [os.path.expanduser(folder) for folder in folders]
    return found


def obstacle(folders: Sequence[str]) -> str | None:
    """Return why a filesystem server's folders cannot be taken over, or None if they can."""
    for folder in folders:
        if not (os.path.isabs(folder) and os.path.isdir(folder)):
            return f"{folder} is not the absolute path of a folder"
    return None if folders else "it names no folder"


@dataclass(frozen=True)
class Displaced:
    """The entries that ours replaced, saved so that they can be put back.

    They are commands, so they are kept in the state folder, where no tool writes.
    """

    state: Path
    file: ClientFile

    @property
    def _path(self) -> Path:
        return self.state / f"replaced-{fingerprint(os.path.realpath(self.file.path))[:16]}.json"

    def load(self) -> dict[str, str]:
        """Return the text of each saved entry, by the server's name."""
        return json.loads(self._path.read_bytes()) if self._path.exists() else {}

    def add(self, texts: Mapping[str, str]) -> None:
        if texts:
            self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            with whole_file(self._path) as file:
                file.write(json.dumps({**self.load(), **texts}).encode())

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)
