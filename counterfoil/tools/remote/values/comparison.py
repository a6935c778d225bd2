"""Comparing two states of an object, ignoring the fields that a service changes by itself."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from counterfoil.support.values import Json, clip
from counterfoil.tools.remote.values.templates import text_of

KeyPath = tuple[str | int, ...]
"""The keys and list positions that lead to a nested value."""

_CHANGE_TIME = re.compile(
    r"(last|date)?(updated|modified)(at|on|time|date)?|updatetime|last(update|editedtime)|mtime"
)
_BOOKKEEPING = re.compile(
    r"(last)?(updated|modified|edited|changed|accessed)(at|on|time|date|by)|accessed|atime|"
    r"last(seen|used|activity)(at)?|etag|rev|revision|requestid"
)
_COUNTER = re.compile(r"(lock|row|resource)?version")


class Difference(NamedTuple):
    """A nested value that differs between two states."""

    place: KeyPath
    old: Json
    new: Json

    @property
    def field(self) -> str:
        return field_at(self.place)

    @property
    def name(self) -> str:
        return clip(".".join(map(str, self.place)), 80) or "its content"


def field_at(place: KeyPath) -> str:
    """Return the innermost field name in a path, skipping list positions."""
    return next((key for key in reversed(place) if isinstance(key, str)), "")


def normalise_name(name: str) -> str:
    """Normalise a field name, so that `taskId`, `task_id` and `task-id` are equal."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def is_change_time(name: str) -> bool:
    """Whether a field's name is like `updated_at`."""
    return bool(_CHANGE_TIME.fullmatch(normalise_name(name)))


def is_bookkeeping(name: str, value: Json) -> bool:
    """Whether a field is of the kind that a service updates on every write or read."""
    if isinstance(value, bool):
        return False
    plain = normalise_name(name)
    counts = _COUNTER.fullmatch(plain) and str(value).isdigit()
    return bool(counts or _CHANGE_TIME.fullmatch(plain) or _BOOKKEEPING.fullmatch(plain))


def is_empty(value: Json) -> bool:
    return value in (None, "", [], {})


def walk(value: Json, place: KeyPath = ()) -> Iterator[tuple[KeyPath, Json]]:
    """Yield a value and everything nested in it, each with its path."""
    yield place, value
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(child, (*place, key))


def objects_in(value: Json) -> list[dict[str, Json]]:
    """Return the JSON objects in a value, outermost first."""
    found = [(place, nested) for place, nested in walk(value) if isinstance(nested, dict)]
    return [found_object for _, found_object in sorted(found, key=lambda pair: len(pair[0]))]


def could_be_id(value: Json) -> bool:
    return type(value) is int or (isinstance(value, str) and 0 < len(value) <= 500)


def ids_in(value: Json) -> set[str]:
    """Return the integers and short strings in a value, any of which could be an id.

    All are returned as strings, because one id is often a number here and a string there.
    """
    return {str(nested) for _, nested in walk(value) if could_be_id(nested)}


def comparison_key(value: Json) -> str:
    """Return a key for comparing values, ignoring bookkeeping, empty fields and list order."""
    if isinstance(value, list):
        return "".join(f"[{item}]" for item in sorted(map(comparison_key, value)))
    if isinstance(value, dict):
        kept = {k: comparison_key(v) for k, v in value.items() if not is_bookkeeping(k, v)}
        return ",".join(f"{k!r}:({v})" for k, v in sorted(kept.items()) if v)
    return "" if value is None else text_of(value)


def differences(old: Json, new: Json, place: KeyPath = ()) -> Iterator[Difference]:
    """Yield the innermost fields that differ.

    A list is compared as a whole, and all empty values count as equal.
    """
    both: list[Json] = [{} if is_empty(side) else side for side in (old, new)]
    if all(isinstance(side, dict) for side in both):
        for key in dict.fromkeys((*both[0], *both[1])):
            yield from differences(both[0].get(key), both[1].get(key), (*place, key))
    elif old != new:
        yield Difference(place, old, new)


def is_kept_by_service(change: Difference) -> bool:
    return is_bookkeeping(change.field, change.old if change.new is None else change.new)


def edits(old: Json, new: Json) -> list[Difference]:
    """Return the differences that could be somebody's edit, as opposed to bookkeeping."""
    return [
        change
        for change in differences(old, new)
        if not is_kept_by_service(change)
        and comparison_key(change.old) != comparison_key(change.new)
    ]


def listed(found: list[Difference]) -> str:
    """Name the differing fields for a message."""
    names = [change.name for change in found]
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


class FieldIndex:
    """Answers whether some data, such as a call's arguments, has a field name, a value or both."""

    def __init__(self, *data: Json) -> None:
        self._fields = {
            (normalise_name(field_at(place)), comparison_key(value))
            for place, value in walk(list(data))
        }
        self._names = {name for name, _ in self._fields}
        self._values = {value for _, value in self._fields}

    def has_field(self, name: str, value: Json) -> bool:
        return (normalise_name(name), comparison_key(value)) in self._fields

    def has_name(self, name: str) -> bool:
        return normalise_name(name) in self._names

    def has_value(self, value: Json) -> bool:
        return comparison_key(value) in self._values
