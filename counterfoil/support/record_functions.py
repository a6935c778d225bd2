"""The functions that expressions have for working on a service's records."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime

from counterfoil.support.values import Json, JsonObject

_EMPTY: tuple[Json, ...] = (None, "", [], {})
_LIST_NAMES = ("data", "items", "results", "result", "records", "value")


def alike(stored: Json, sent: Json) -> bool:
    """Whether a service holds what was sent, allowing for the ways in which services respell it."""
    if stored == sent or (stored in _EMPTY and sent in _EMPTY):
        return True
    if isinstance(stored, dict) and isinstance(sent, dict) and sent:
        return all(alike(stored.get(name), value) for name, value in sent.items())
    if isinstance(stored, list) and isinstance(sent, list):
        return len(stored) == len(sent) and _has_each(list(stored), sent)
    return _plain(stored) == _plain(sent)


def _has_each(unmatched: list[Json], sent: list[Json]) -> bool:
    for wanted in sent:
        at = next((at for at, item in enumerate(unmatched) if alike(item, wanted)), None)
        if at is None:
            return False
        del unmatched[at]
    return True


def _plain(value: Json) -> object:
    """Drop what does not change the meaning: spaces around it, a time's zone, a colour's `#`."""
    if value is None or type(value) is int:
        return "" if value is None else str(value)
    if not isinstance(value, str):
        return value
    text = value.strip()
    if re.fullmatch(r"#?[0-9A-Fa-f]{6}", text) and not text.isalpha():
        return text.removeprefix("#").lower()
    with suppress(ValueError):
        if re.match(r"\d{4}-\d\d-\d\dT", text):
            return datetime.fromisoformat(text)
    return text


def picked(record: JsonObject, names: Iterable[str]) -> JsonObject:
    """Return those of the named fields that a record has."""
    return {name: record[name] for name in names if name in record}


def merged(record: JsonObject, changes: JsonObject) -> JsonObject:
    return {**record, **changes}


def items(body: Json) -> list[Json]:
    """Return the list in a reply, whether it is bare or in an envelope such as `{"data": []}`."""
    if body is None or isinstance(body, list):
        return body or []
    fields = body if isinstance(body, dict) else {}
    lists = {name: value for name, value in fields.items() if isinstance(value, list)}
    found = [lists[name] for name in _LIST_NAMES if name in lists] or list(lists.values())
    if len(found) != 1:
        raise ValueError("the reply does not hold exactly one list")
    return found[0]


FUNCTIONS: dict[str, Callable[..., Json]] = {
    function.__name__: function for function in (alike, picked, merged, items)
}
