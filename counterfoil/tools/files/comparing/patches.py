"""Writing one file's change in the format that `git apply` takes."""

import os
import stat
from typing import NamedTuple

_ESCAPES = {ord("\t"): "\\t", ord("\n"): "\\n", ord('"'): '\\"', ord("\\"): "\\\\"}


class Side(NamedTuple):
    """A file's name and git's mode for it, before or after a change."""

    name: str
    mode: str


def git_mode(kind: str, mode: int | None) -> str:
    """Return the mode that git would record."""
    return "120000" if kind == "link" else "100755" if (mode or 0) & stat.S_IXUSR else "100644"


def section(old: Side | None, new: Side | None, hunks: str) -> str:
    """Return the patch for one file, or nothing if git would see no change."""
    either = old or new
    assert either is not None
    lines = []
    if old and new:
        if old.mode != new.mode:
            lines += [f"old mode {old.mode}", f"new mode {new.mode}"]
        if old.name != new.name:
            lines += [f"rename from {_quoted(old.name)}", f"rename to {_quoted(new.name)}"]
    else:
        lines.append(f"{'deleted' if old else 'new'} file mode {either.mode}")
    first, second = _quoted(f"a/{either.name}"), _quoted(f"b/{(new or either).name}")
    if hunks:
        lines += [_label("---", old and first), _label("+++", new and second)]
    return "\n".join((f"diff --git {first} {second}", *lines, hunks)) if lines else ""


def _label(marks: str, name: str | None) -> str:
    # The tab tells a name's spaces from those before a date.
    return f"{marks} {name or '/dev/null'}" + ("\t" if name and " " in name else "")


def _quoted(name: str) -> str:
    """Quote a name as git does, but leave letters of any alphabet readable."""
    if name.isprintable() and not {'"', "\\"} & set(name) and name == name.rstrip():
        return name
    escaped = (
        _ESCAPES.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}")
        for byte in os.fsencode(name)
    )
    return f'"{"".join(escaped)}"'
