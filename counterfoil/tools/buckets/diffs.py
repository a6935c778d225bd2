"""Showing a step's edits to a person."""

from collections.abc import Iterator
from difflib import unified_diff

from counterfoil.backend import Blobs
from counterfoil.tools.buckets.records import MAX_SHOWN_BYTES, Edit, Object, Record

_MOST_LISTED = 1000


def diff(record: Record, blobs: Blobs) -> str:
    """Compare one object's text and description. Several objects get a line each."""
    if len(record.edits) == 1:
        lines = list(_compared(record.edits[0], blobs))
    else:
        lines = [_line(edit) for edit in record.edits[:_MOST_LISTED]]
        if (more := len(record.edits) - len(lines)) > 0:
            lines.append(f"and {more:,} more")
    return "".join(f"{line}\n" for line in lines)


def _line(edit: Edit) -> str:
    sign = "+" if edit.after else "-"
    sizes = " to ".join(f"{each.size:,}" for each in (edit.before, edit.after) if each)
    return f"{sign}{edit.key} ({sizes} bytes)"


def _compared(edit: Edit, blobs: Blobs) -> Iterator[str]:
    key, before, after = edit
    old, new = _text(before, blobs), _text(after, blobs)
    if old is None or new is None or old == new:
        yield _line(edit)
    else:
        names = (f"a/{key}" if before else "/dev/null", f"b/{key}" if after else "/dev/null")
        yield from unified_diff(_lines(old), _lines(new), *names, lineterm="")
    was, becomes = _description(before), _description(after)
    yield from (f"Loses the {line}" for line in was if after and line not in becomes)
    yield from (f"Gets the {line}" for line in becomes if line not in was)


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _text(item: Object | None, blobs: Blobs) -> str | None:
    if item is None:
        return ""
    if not item.blob or item.size > MAX_SHOWN_BYTES:
        return None
    with blobs.open(item.blob) as source:
        try:
            return source.read().decode()
        except UnicodeDecodeError:
            return None


def _description(item: Object | None) -> list[str]:
    kinds = {"header": item.headers, "metadata": item.metadata, "tag": item.tags} if item else {}
    return [
        f"{kind} {name}: {value}"
        for kind, fields in kinds.items()
        for name, value in sorted(fields.items())
    ]
