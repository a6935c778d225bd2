"""Converting cells to and from JSON, for clients whose numbers are JavaScript's."""

import base64
import binascii
import json
import math
from collections.abc import Iterable, Sequence
from itertools import accumulate

from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, clip

RESULT_CHARACTERS = 20_000
_MAX_COLUMNS = 400
_LARGEST_EXACT = 2**53 - 1


def to_json(value: object) -> Json:
    """Return a cell as JSON. A number that JavaScript cannot hold exactly becomes a string."""
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, int) and abs(value) > _LARGEST_EXACT:
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def from_json(value: Json) -> Json:
    """Return a parameter's value, with binary data decoded."""
    if not (isinstance(value, dict) and value.keys() == {"base64"}):
        return value
    try:
        return base64.b64decode(value["base64"], validate=True)
    except (binascii.Error, TypeError, ValueError):
        raise Failure("invalid_arguments", "A parameter's base64 is not valid.") from None


def compact(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def show_value(value: object, limit: int = 200) -> str:
    """Return a cell as text for a person."""
    if isinstance(value, bytes):
        return clip(f"x'{value[:limit].hex()}'", limit)
    if isinstance(value, str):
        return compact(clip(value, limit))
    return "NULL" if value is None else str(value)


def page(columns: Sequence[str], rows: Iterable[Sequence[object]], max_rows: int) -> Json:
    """Return a result with as many whole rows as fit. Reads at most one row more than that."""
    # SQLite names a column after its expression, however long.
    names = items_that_fit(
        [clip(name, 200) for name in columns[:_MAX_COLUMNS]], RESULT_CHARACTERS // 2
    )
    whole = room = RESULT_CHARACTERS - len(compact(names))
    taken: list[list[Json]] = []
    notes = [f"Only the first {len(names)} columns are given."] if len(names) < len(columns) else []
    for row in rows:
        values = [to_json(_head(value)) for value in row[: len(names)]]
        room -= len(compact(values)) + 1
        if room < 0 and not taken:
            taken.append([truncate(value, whole // len(values)) for value in values])
            notes.append("The first row is too long: values that end in … are cut. Use substr().")
            break
        if room < 0 or len(taken) == max_rows:
            notes.append(
                f"Only the first {len(taken):,} rows are given. Use LIMIT and OFFSET for more."
            )
            break
        taken.append(values)
    result = {"columns": names, "rows": taken, "truncated": bool(notes)}
    return {**result, "note": " ".join(notes)} if notes else result


def _head(value: object) -> object:
    """Cut a value to the most that a result can hold, so that the rest is never encoded."""
    return value[: RESULT_CHARACTERS + 1] if isinstance(value, str | bytes) else value


def items_that_fit(items: Sequence[Json], room: int) -> list[Json]:
    """Return the leading items whose JSON takes at most `room` characters."""
    ends = accumulate(len(compact(item)) + 1 for item in items)
    return [item for item, end in zip(items, ends, strict=True) if end <= room]


def truncate(value: Json, room: int) -> Json:
    """Shorten a value until its JSON takes at most `room` characters."""
    if isinstance(value, dict):
        return {"base64": truncate(value["base64"], room - len('{"base64":}'))}
    # An escaped character takes up to six characters of JSON.
    while isinstance(value, str) and (size := len(compact(value))) > room:
        value = clip(value, max(1, len(value) * room // size - 1))
    return value


def as_text(value: Json) -> str | None:
    """Return a parameter as text: a string or NULL as it is, and any other as JSON."""
    return value if value is None or isinstance(value, str) else compact(value)
