"""Putting our hooks, and the permissions that our tools need, into each client's own files."""

import json
import re
import shlex
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path

from counterfoil.clients import jsonc
from counterfoil.clients.dialects import DIALECTS
from counterfoil.clients.places import CLIENTS, Machine
from counterfoil.clients.settings_file import SettingsFile
from counterfoil.support.durable import whole_file
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json

_STUB = re.compile(r"counterfoil[/\\]+hooks[/\\]+stub\.py")
_SECONDS = 60
_SECONDS_AT_AN_END = 3
"""Clients allow a hook no longer than this while they stop."""
_READING_TOOLS = [
    f"mcp__counterfoil__{name}" for name in ("plan_rollback", "show", "list_runs", "list_effects")
]
_OWN_FILES = ("opencode", "vscode")
"""These clients read a folder of files, so ours is a file of its own."""


def hook_words(client: str, state: str, config: str | None, roots: Sequence[str]) -> list[str]:
    """Return the command that a client runs for each event."""
    options = [("--state", state), ("--config", config), *(("--root", root) for root in roots)]
    stub = Path(str(files("counterfoil"))) / "hooks" / "stub.py"
    words = (word for name, value in options if value for word in (name, value))
    return [sys.executable, "-I", "-S", str(stub), *words, client]


def command_line(words: Sequence[str]) -> str:
    """Quote a command for the shell in which clients run their hooks."""
    if sys.platform == "win32":
        # Both cmd and Git's bash take forward slashes, and `&` or `(` only inside double quotes.
        words = [word.replace("\\", "/") for word in words]
        return " ".join(word if shlex.quote(word) == word else f'"{word}"' for word in words)
    return shlex.join(words)


def file_of(client: str, machine: Machine) -> Path:
    return {
        "claude-code": machine.folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json",
        "codex": machine.folder("CODEX_HOME", ".codex") / "hooks.json",
        "gemini": machine.folder("GEMINI_CLI_HOME", "") / ".gemini/settings.json",
        "opencode": machine.folder("XDG_CONFIG_HOME", ".config")
        / "opencode/plugins/counterfoil.js",
        "cursor": machine.home / ".cursor/hooks.json",
        "vscode": machine.home / ".copilot/hooks/counterfoil.json",
    }[client]


def _entries(client: str, words: Sequence[str]) -> Iterator[tuple[str, Json]]:
    """Yield each event's name, and our entry in its list."""
    dialect = DIALECTS[client]
    for event, moment in dialect.moments.items():
        seconds = _SECONDS_AT_AN_END if moment == "session_end" else _SECONDS
        hook = {
            "command": command_line(words),
            "timeout": seconds * (1000 if client == "gemini" else 1),
        }
        names = "|".join((*dialect.tools, dialect.server_tools))
        matcher = {"matcher": f"^({names})$"} if moment in ("before", "after") else {}
        if client == "cursor":
            yield event, {**hook, **matcher}
        elif client == "vscode":
            yield event, {"type": "command", **hook}
        else:
            yield event, {**matcher, "hooks": [{"type": "command", **hook}]}


def _is_ours(entry: Json) -> bool:
    """Whether a list's entry runs our hook, and nothing of the person's."""
    hooks = entry.get("hooks", [entry]) if isinstance(entry, dict) else None
    commands = (
        [hook.get("command") for hook in hooks if isinstance(hook, dict)]
        if isinstance(hooks, list)
        else []
    )
    return bool(commands) and all(_STUB.search(str(command)) for command in commands)


def add(client: str, file: SettingsFile, words: Sequence[str]) -> None:
    """Add the hooks to a file's text, after the person's own. Codex knows those by position."""
    entries = dict(_entries(client, words))
    if client == "opencode":
        plugin = files(__package__).joinpath("opencode_plugin.js").read_text("utf-8")
        file.text = plugin.replace('["HOOK"]', json.dumps(words))
        return
    if client == "vscode":
        file.text = (
            json.dumps({"hooks": {e: [entry] for e, entry in entries.items()}}, indent=2) + "\n"
        )
        return
    for event, entry in entries.items():
        if list(filter(_is_ours, _list_at(file, "hooks", event))) != [entry]:
            _take_out(file, ["hooks", event], _is_ours)
            file.text = jsonc.appended(file.text, ["hooks", event], entry)
    if client == "cursor" and "version" not in file.json_object():
        file.text = jsonc.inserted(file.text, jsonc.outline(file.text), '"version": 1', 1)
    for tool in _READING_TOOLS if client == "claude-code" else ():
        if tool not in _list_at(file, "permissions", "allow"):
            file.text = jsonc.appended(file.text, ["permissions", "allow"], tool)


def remove(client: str, file: SettingsFile) -> bool:
    """Take our hooks out of a file, and save it. Returns whether there were any."""
    if client in _OWN_FILES:
        if is_there := bool(_STUB.search(file.text)):
            file.path.unlink()
        return is_there
    if not _STUB.search(file.text):
        return False
    for event in DIALECTS[client].moments:
        _take_out(file, ["hooks", event], _is_ours)
    _take_out(file, ["permissions", "allow"], _READING_TOOLS.__contains__)
    file.save()
    return file.is_changed


def _list_at(file: SettingsFile, outer: str, inner: str) -> list[Json]:
    document = file.json_object()
    if not isinstance(holder := document.get(outer) or {}, dict):
        raise file.refusal(f'"{outer}" is not an object')
    if not isinstance(found := holder.get(inner) or [], list):
        raise file.refusal(f'"{inner}" under "{outer}" is not a list')
    if document and outer in jsonc.outline(file.text).repeated:
        raise file.refusal(f'"{outer}" appears twice, and the client reads only one')
    return found


def _take_out(file: SettingsFile, path: list[str], is_ours: Callable[[Json], bool]) -> None:
    for index, item in reversed(list(enumerate(_list_at(file, *path)))):
        if is_ours(item):
            file.text = jsonc.without_item(file.text, path, index)


@dataclass(frozen=True)
class Installed:
    """Where a client's hooks were put. It is kept in the state folder, for `status`."""

    client: str
    file: str
    words: Sequence[str]

    @staticmethod
    def path(state: Path, client: str) -> Path:
        return state / "hooks" / f"installed-{client}.json"

    @classmethod
    def all_in(cls, state: Path) -> Iterator["Installed"]:
        for client in DIALECTS:
            with suppress(OSError, ValueError, TypeError):
                yield cls(**json.loads(cls.path(state, client).read_bytes()))

    def save(self, state: Path) -> None:
        for folder in (state, state / "hooks"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with whole_file(self.path(state, self.client)) as file:
            file.write(json.dumps(asdict(self)).encode())

    def problem(self) -> str | None:
        """Say why the client would not run the hooks, as far as its files show."""
        name, again = CLIENTS[self.client], f"Run `counterfoil install {self.client}`."
        if gone := next(
            (word for word in (self.words[0], self.words[3]) if not Path(word).exists()), None
        ):
            return f"{name}'s hooks run {gone}, which is gone. {again}"
        try:
            file = SettingsFile(Path(self.file))
            if self.client in _OWN_FILES:
                return None if _STUB.search(file.text) else f"{self.file} is missing. {again}"
            lists = {
                event: _list_at(file, "hooks", event) for event in DIALECTS[self.client].moments
            }
            if missing := [
                event for event, found in lists.items() if not any(map(_is_ours, found))
            ]:
                return f"{name} lacks our hook for {', '.join(missing)} in {self.file}. {again}"
            settings = file.json_object()
        except Failure as failure:
            return failure.message
        switched = settings.get("hooksConfig")
        if settings.get("disableAllHooks") or (
            isinstance(switched, dict) and switched.get("enabled") is False
        ):
            return f"All of {name}'s hooks are switched off, in {self.file}."
        if self.client == "codex" and (events := self._untrusted(lists)):
            return f"Codex skips our hook for {', '.join(events)} until you trust it, with /hooks."
        return None

    def _untrusted(self, lists: Mapping[str, list[Json]]) -> list[str]:
        """Codex keeps a person's trust by the hook's file, event and position."""
        trusted: set[str] = set()
        with suppress(OSError, ValueError, KeyError, AttributeError, TypeError):
            config = tomllib.loads(Path(self.file).with_name("config.toml").read_text("utf-8-sig"))
            for key, state in config["hooks"]["state"].items():
                if state.get("trusted_hash") and state.get("enabled", True):
                    trusted.add(key.rpartition("hooks.json:")[2].replace("_", ""))
        return [
            event
            for event, found in lists.items()
            for index, entry in enumerate(found)
            if _is_ours(entry) and f"{event.lower()}:{index}:0" not in trusted
        ]
