"""Values on their way between a database and a client whose numbers are JavaScript's."""

import base64
import binascii
import json
import math
from collections.abc import Iterable, Sequence

from counterfoil.registry.errors import Failure
from counterfoil.registry.values import Json, clip

RESULT_CHARACTERS = 20_000
_LARGEST_EXACT = 2**53 - 1


def outward(value: object) -> Json:
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, int) and abs(value) > _LARGEST_EXACT:
        return str(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def inward(value: Json) -> Json:
    """A parameter, with binary data decoded."""
    if not (isinstance(value, dict) and value.keys() == {"base64"}):
        return value
    try:
        return base64.b64decode(value["base64"], validate=True)
    except (binascii.Error, TypeError, ValueError):
        raise Failure("invalid_arguments", "A parameter's base64 is not valid.") from None


def compact(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def shown(value: object, limit: int = 200) -> str:
    """A cell as a person reads it."""
    if isinstance(value, bytes):
        return clip(f"x'{value[:limit].hex()}'", limit)
    if isinstance(value, str):
        return compact(clip(value, limit))
    return "NULL" if value is None else str(value)


def page(columns: Sequence[str], rows: Iterable[Sequence[object]], max_rows: int) -> Json:
    """As many whole rows as one result holds. Takes at most one row more than it gives."""
    taken: list[list[Json]] = []
    room, note = RESULT_CHARACTERS, None
    for row in rows:
        values = [outward(value) for value in row]
        room -= len(compact(values)) + 1
        if room < 0 and not taken:
            share = RESULT_CHARACTERS // len(values)
            taken.append([_cut(value, share) for value in values])
            note = "The first row is too long: values that end in … are cut. Use substr()."
        elif room < 0 or len(taken) == max_rows:
            note = f"Only the first {len(taken):,} rows are given. Use LIMIT and OFFSET for more."
        if note:
            break
        taken.append(values)
    result = {"columns": list(columns), "rows": taken, "truncated": note is not None}
    return {**result, "note": note} if note else result


def _cut(value: Json, limit: int) -> Json:
    if isinstance(value, dict):
        return {"base64": clip(value["base64"], limit)}
    return clip(value, limit) if isinstance(value, str) else value
