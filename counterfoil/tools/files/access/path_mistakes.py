"""Refusing paths that are probably mistakes, such as URLs and unexpanded variables."""

import os
import re
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from counterfoil.support.errors import Failure
from counterfoil.support.paths import within
from counterfoil.support.values import clip
from counterfoil.tools.files.view import View

_URL = re.compile(r"(?i)file:/|[a-z][a-z0-9+.-]+://")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_ODD_NAMES = {
    re.compile(r".*\\.*"): "has a backslash, which does not separate folders here",
    re.compile(r"\s.*|.*\s"): "begins or ends with a space",
    re.compile(r"[\"`].*|'[^']*'?"): "begins with a quotation mark",
    re.compile(r".*\*.*"): "is a pattern, and patterns are not expanded",
    re.compile(r"\$[A-Z_]{2,}|\$\{\w+\}|%\w+%"): "is a variable, and variables are not expanded",
}
_LINE_NUMBER = re.compile(r"(:\d+){1,2}$")


def refuse_url(given: str) -> None:
    """Raise if a path is really a URL."""
    if not _URL.match(given):
        return
    hint = "Give the path of a file in the allowed directories."
    if given.lower().startswith(("file:///", "file://localhost/")):
        path = re.sub(r"^/(?=[A-Za-z]:)", "", unquote(urlsplit(given).path))
        hint = f"Give the plain path: {clip(path.replace('/', os.sep), 500)}"
    raise Failure("invalid_arguments", f"{clip(given, 300)} is a URL, not a path.", hint=hint)


def check_new(given: str, path: str, roots: Sequence[str], view: View) -> None:
    """Refuse to create a name that looks like a mistake. Existing names are always accepted."""
    missing: list[str] = []
    folder = path
    while view.kind(folder) is None:
        folder, name = os.path.split(folder)
        if not name:
            return
        missing.insert(0, name)
    if any(map(_CONTROL.search, missing)):
        message = f"{clip(given, 300)!r} has a line break or another control character in it."
        raise Failure("invalid_arguments", message, hint="Give the path without it.")
    if not missing or given.startswith(("./", f".{os.sep}")):
        return
    problem = _odd_name(missing) or _other_spelling(os.path.join(folder, missing[0]), view)
    if not problem and folder == roots[0] and not os.path.isabs(given):
        problem = _wrong_start(missing, roots, view)
    if problem:
        raise Failure(
            "invalid_arguments",
            f"{clip(given, 300)} would create {os.path.join(folder, missing[0])}. {problem}.",
            hint="Correct the path. If that very name is wanted, give it as a relative path that "
            "starts with ./",
        )


def _odd_name(missing: Sequence[str]) -> str | None:
    odd = ((name, why) for name in missing for at, why in _ODD_NAMES.items() if at.fullmatch(name))
    return next((f"The name {name!r} {why}" for name, why in odd), None)


def _other_spelling(path: str, view: View) -> str | None:
    """Detect an existing name written with URL escapes, or with a compiler's `:LINE` after it."""
    folder, name = os.path.split(path)
    for meant in {unquote(name), _LINE_NUMBER.sub("", name)} - {name, "", ".", ".."}:
        if not {os.sep, "\0"} & set(meant) and view.kind(os.path.join(folder, meant)):
            return f"The existing {meant!r} is probably meant"
    return None


def _wrong_start(names: Sequence[str], roots: Sequence[str], view: View) -> str | None:
    """Detect a relative path that was meant to start somewhere other than in the first root."""
    first, *rest = names
    if first.startswith("~") and rest:
        return "Only ~/ stands for a home folder"
    absolute = os.path.join(os.path.splitdrive(roots[0])[0] + os.sep, *names)
    if any(within(absolute, root) and root.count(os.sep) > 1 for root in roots):
        return f"{absolute} is probably meant"
    for root in roots if rest else ():
        meant = os.path.join(root, *rest)
        # A project often holds a package of its own name, so the first root needs more evidence.
        is_likely = root != roots[0] or view.kind(os.path.join(root, rest[0])) is not None
        if first == os.path.basename(root) and is_likely:
            return f"A relative path starts inside {roots[0]}, so {meant} is probably meant"
    return None
