"""Working out from an editor's arguments what its files will hold.

A client may wait for permission between an edit's two hooks, or never make the edit at all. If a
file then holds something else, a person may have saved it meanwhile.
"""

import os
import re
from collections.abc import Iterator, Sequence

from counterfoil.registry.observing import GONE, MAX_FORESEEN_BYTES, text_digest
from counterfoil.support.values import Json, JsonObject

_SECTION = re.compile(r"(?m)^\*\*\* (Add|Update|Delete) File: (.+?)\s*\n")
_MOVE = re.compile(r"\*\*\* Move to: (.+?)\s*\n")


def foresee(given: JsonObject, paths: Sequence[str], cwd: str) -> dict[str, str]:
    """Return a digest for each of an edit's paths, or nothing unless all can be worked out."""
    try:
        texts = dict(_results(given, paths, cwd))
        found = {
            path: GONE if text is None else text_digest(text.encode(errors="surrogateescape"))
            for path, text in texts.items()
        }
    except (OSError, ValueError):
        return {}
    return found if found.keys() == set(paths) else {}


def _results(given: JsonObject, paths: Sequence[str], cwd: str) -> Iterator[tuple[str, str | None]]:
    """Yield each path with its new text, or None. Raises `ValueError` if the edit does not fit."""
    if patch := _string(given, "command", "input", "patchText"):
        yield from _patched(patch.replace("\r\n", "\n"), cwd)
    elif (content := _string(given, "content")) is not None:
        yield paths[0], content
    else:
        text, several = _read(paths[0]), given.get("edits")
        for edit in several if isinstance(several, list) else [given]:
            text = _replaced(text, edit)
        yield paths[0], text


def _string(given: Json, *keys: str) -> str | None:
    values = map(given.get, keys) if isinstance(given, dict) else ()
    return next((value for value in values if isinstance(value, str)), None)


def _read(path: str) -> str:
    if not os.path.lexists(path):
        return ""
    if not os.path.isfile(path) or os.path.getsize(path) > MAX_FORESEEN_BYTES:
        raise ValueError(path)
    with open(path, encoding="utf-8", errors="surrogateescape") as source:
        return source.read()


def _replaced(text: str, edit: Json) -> str:
    old, new = _string(edit, "old_string", "oldString"), _string(edit, "new_string", "newString")
    if old is None or new is None or (old := old.replace("\r\n", "\n")) not in text:
        raise ValueError(old)
    # To delete the end of a line, a client may take the line feed too, which joins two lines.
    if (
        not new
        and not old.endswith("\n")
        and f"{old}\n" in text
        and f"\n{old}\n" not in f"\n{text}"
    ):
        raise ValueError(old)
    return text.replace(old, new) if old else new


def _patched(patch: str, cwd: str) -> Iterator[tuple[str, str | None]]:
    parts = _SECTION.split(patch)[1:]
    for verb, name, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        path = os.path.join(cwd, name)
        if verb == "Delete":
            yield path, None
            continue
        rest, done = f"\n{_read(path) if verb == 'Update' else ''}\n", ""
        for hunk in re.split(r"(?m)^@@.*\n", body):
            lines = [line or " " for line in hunk.split("\n")[:-1] if not line.startswith("***")]
            old, new = (
                "".join(f"\n{line[1:]}" for line in lines if line[0] in signs)
                for signs in (" -", " +")
            )
            if lines:
                at = rest.index(f"{old}\n") if old else len(rest)
                done, rest = done + rest[:at] + new, rest[at + len(old) :]
        if move := _MOVE.match(body):
            yield path, None
            path = os.path.join(cwd, move[1])
        yield path, done + rest
