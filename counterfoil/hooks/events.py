"""Reading each client's hook events into one form, and writing the answers that it expects."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from counterfoil.clients.dialects import COMMAND, DIALECTS, Dialect, Moment
from counterfoil.engine.api.observations import ClientCall
from counterfoil.hooks import edits
from counterfoil.support.values import Json, JsonObject, encodable, fingerprint

_PATH_KEYS = ("file_path", "filePath", "notebook_path", "path", "dirPath", "files")
_BACKGROUND_KEYS = ("run_in_background", "is_background", "isBackground")
_QUOTED = re.compile(r"""(?s)\\.|'[^']*'|"(?:\\.|[^"\\])*+"|<<-?\s*['"]?\w.*""")
_AMPERSAND = re.compile(r"(?<![&<>|])&(?![&>])")
_IN_A_PATCH = re.compile(r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)\s*$")


@dataclass(frozen=True)
class Event:
    """One hook event that concerns us."""

    moment: Moment
    conversation: str
    folder: str | None
    """The client's project, if the event names it."""
    subagent: str | None
    prompt: str = ""
    call: ClientCall | None = None
    may_live_on: bool = False
    """The command was started in the background."""


def read_event(client: str, raw: JsonObject, folder: str) -> Event | None:
    """Return the event, or None if nothing has to be done about it. `folder` is the client's."""
    dialect = DIALECTS[client]
    if (moment := dialect.moments.get(_text(raw, "hook_event_name", "hookEventName"))) is None:
        return None
    subagent, prompt = _text(raw, "agent_id") or None, _text(raw, "prompt")
    # A subagent's task, or the news that it has ended, is part of the person's prompt.
    if moment == "prompt" and (subagent or prompt.startswith("<task-notification>")):
        return None
    call = None
    if moment in ("before", "after") and not (call := _call(dialect, raw, folder, subagent)):
        return None
    given = _arguments(raw)
    if moment == "before" and call and call.kind == "edit":
        foreseen = edits.foresee(given, call.paths, _text(raw, "cwd") or folder)
        call = replace(call, foreseen=foreseen, is_exact=dialect.edits_exactly)
    roots = raw.get("workspace_roots")
    return Event(
        "batch_end" if moment == "turn_end" and subagent else moment,
        _text(raw, "session_id", "sessionId", "conversation_id"),
        roots[0] if isinstance(roots, list) and roots and isinstance(roots[0], str) else None,
        subagent,
        prompt,
        call,
        any(map(given.get, _BACKGROUND_KEYS)) or _detaches(_text(given, "command"), call),
    )


def _detaches(command: str, call: ClientCall | None) -> bool:
    """Whether a command line starts something with `&`, and does not wait for it."""
    if call is None or call.kind != "command" or "&" not in command:
        return False
    bare = _QUOTED.sub("", command)
    return bool(_AMPERSAND.search(bare)) and not re.search(r"\bwait\b", bare)


def _text(raw: JsonObject, *keys: str) -> str:
    return encodable(next((raw[key] for key in keys if isinstance(raw.get(key), str)), ""))


def _arguments(raw: JsonObject) -> JsonObject:
    given = raw.get("tool_input")
    return given if isinstance(given, dict) else {}


def _call(
    dialect: Dialect, raw: JsonObject, folder: str, subagent: str | None
) -> ClientCall | None:
    name, given = _text(raw, "tool_name"), _arguments(raw)
    cwd = _text(raw, "cwd") or folder
    paths = list(dict.fromkeys(os.path.join(cwd, os.path.expanduser(p)) for p in _paths_in(given)))
    command = _text(given, "command")
    # Gemini gives a call no id, and may complete its arguments between its two events.
    identifier = _text(raw, "tool_use_id") or fingerprint([name, command, paths])
    if own := re.match(dialect.own_prefix, name):
        return ClientCall(identifier, "own_call", name, name[own.end() :], given, subagent=subagent)
    if (tool := dialect.tools.get(name)) is None:
        is_servers = re.fullmatch(dialect.server_tools, name)
        return ClientCall(identifier, "other_call", name, name, given) if is_servers else None
    if tool == COMMAND or not paths:
        what = command if tool == COMMAND and command else name
        return ClientCall(
            identifier, "command", what, tool, {"command": command}, subagent=subagent
        )
    return ClientCall(identifier, "edit", name, tool, {"path": paths[0]}, paths, subagent=subagent)


def _paths_in(given: Json) -> Iterator[str]:
    """Yield the paths that an editor's arguments name, whether in fields or in a patch."""
    for key, value in given.items() if isinstance(given, dict) else ():
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, str):
                yield from _paths_in(item)
            elif key in _PATH_KEYS and item and "\0" not in item:
                yield item
            elif key in ("command", "input", "patchText") and "\0" not in item:
                yield from _IN_A_PATCH.findall(item)


def refusal(client: str, reason: str) -> JsonObject:
    """Return the answer that stops a call, and tells the model why."""
    if client == "gemini":
        return {"decision": "deny", "reason": reason}
    if client == "cursor":
        return {"permission": "deny", "agent_message": reason, "user_message": reason}
    decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}


def notice(client: str, message: str) -> JsonObject:
    """Return the answer that lets a call go on, and tells the person something."""
    return {"user_message" if client == "cursor" else "systemMessage": message}
