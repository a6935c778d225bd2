"""Reading a description's JSON or YAML files within limits, and following its references."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import yaml

from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject, clip

MAX_MIB = 64
MAX_VALUES = 5_000_000
MAX_DEPTH = 200
MAX_HOPS = 50

_TOO_DEEP = f"it nests more than {MAX_DEPTH} levels deep"
_TOO_MANY = f"it has more than {MAX_VALUES:,} values, counting each use of an alias"
# YAML 1.2's words, as OpenAPI asks. In 1.1, a field named `on` or `no` would be a boolean.
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


def unusable(path: Path, problem: str, hint: str = "") -> Failure:
    return Failure("invalid_arguments", f"{path}: {problem}.", state="", hint=hint)


class Documents:
    """A description's main file, and the files that it refers to in or under its folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.unfollowed: dict[str, None] = {}
        """The references that lead to the network, out of the folder or to nothing."""
        self._room_bytes = MAX_MIB << 20
        self._main = Path(os.path.realpath(path))
        self.root = self._read(path)
        self._files = {self._main: self.root}
        self._file_of: dict[int, Path] = {}
        """For each reference outside the main file, by `id`, the file that it is in."""

    def _read(self, path: Path) -> Json:
        try:
            with path.open("rb") as file:
                data = file.read(self._room_bytes + 1)
        except OSError as error:
            raise unusable(path, error.strerror or str(error)) from None
        self._room_bytes -= len(data)
        if self._room_bytes < 0:
            raise unusable(self.path, f"with what it refers to, it is larger than {MAX_MIB} MiB")
        try:
            return _parsed(data, is_json=path.suffix.lower() == ".json")
        except RecursionError:
            raise unusable(path, _TOO_DEEP) from None
        except (UnicodeError, yaml.reader.ReaderError):
            raise unusable(path, "it is not plain UTF-8 text", "Save it as UTF-8.") from None
        except (json.JSONDecodeError, yaml.YAMLError) as error:
            why = clip(" ".join(str(error).replace('in "<byte string>",', "at").split()), 300)
            raise unusable(path, f"it is not valid JSON or YAML: {why}") from None
        except ValueError as error:
            raise unusable(path, clip(str(error), 200)) from None

    def resolve(self, value: Json) -> JsonObject:
        """Return the table that a value is or refers to. Anything else gives an empty one."""
        for _ in range(MAX_HOPS):
            if not isinstance(value, dict):
                return {}
            if not isinstance(value.get("$ref"), str):
                return value
            reference: str = value["$ref"]
            value = self._target(reference, self._file_of.get(id(value), self._main))
            if value is None:
                self.unfollowed[reference] = None
        problem = f"'{clip(reference, 100)}' is in a loop, or a chain of over {MAX_HOPS} references"
        raise unusable(self.path, problem)

    def _target(self, reference: str, source: Path) -> Json:
        name, _, pointer = reference.partition("#")
        found = self._file(unquote(name), source) if name else self._files[source]
        for step in unquote(pointer).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            if isinstance(found, list) and re.fullmatch(r"[0-9]{1,9}", key):
                found = found[int(key)] if int(key) < len(found) else None
            else:
                found = found.get(key) if isinstance(found, dict) else None
        return found

    def _file(self, name: str, source: Path) -> Json:
        # Judge the name first: on Windows, merely looking up //host/share contacts that host.
        if re.search(r"^[/\\]|:", name) or not name.isprintable():
            return None
        path = Path(os.path.realpath(source.parent / name))
        if not (path.is_relative_to(self._main.parent) and os.path.isfile(path)):
            return None
        if path not in self._files:
            self._files[path] = self._read(path)
            self._file_of |= dict.fromkeys(map(id, _references_in(self._files[path])), path)
        return self._files[path]


def _references_in(document: Json) -> Iterator[JsonObject]:
    waiting, seen = [document], set()
    while waiting:
        if isinstance(value := waiting.pop(), dict | list) and id(value) not in seen:
            seen.add(id(value))
            waiting += value.values() if isinstance(value, dict) else value
            if isinstance(value, dict) and "$ref" in value:
                yield value


def _parsed(data: bytes, *, is_json: bool) -> Json:
    if data.count(b",") > MAX_VALUES:
        raise ValueError(_TOO_MANY)
    try:
        return json.loads(data)
    except json.JSONDecodeError:
        if is_json:
            raise
    return _YamlBuilder().build(yaml.parse(data, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


class _YamlBuilder:
    """Builds JSON values from YAML's events, and stops at the first that passes a limit.

    The library's own loader has no limits, and its C version overflows the stack on deep nesting.
    """

    def __init__(self) -> None:
        self._values = 0
        self._anchors: dict[str | None, tuple[Json, int]] = {}
        """Each anchor's value, and how many values a use of it stands for."""

    def build(self, events: Iterator[yaml.Event]) -> Json:
        first = next((event for event in events if isinstance(event, yaml.NodeEvent)), None)
        return first and self._value(first, events, 0)

    def _value(self, event: yaml.NodeEvent, events: Iterator[yaml.Event], depth: int) -> Json:
        start = self._values
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ValueError(f"the alias *{event.anchor} is undefined, or contains itself")
            value, size = self._anchors[event.anchor]
        elif isinstance(event, yaml.ScalarEvent):
            value, size = _scalar(event), 1
        elif depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        else:
            items = []
            while isinstance(inner := next(events), yaml.NodeEvent):
                items.append(self._value(inner, events, depth + 1))
            value, size = _mapping(items) if isinstance(event, yaml.MappingStartEvent) else items, 1
        self._values += size
        if self._values > MAX_VALUES:
            raise ValueError(_TOO_MANY)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - start)
        return value


def _scalar(event: yaml.ScalarEvent) -> Json:
    if event.style:
        return event.value
    with suppress(ValueError):
        if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", event.value):
            return json.loads(event.value)
    return _WORDS.get(event.value.lower(), event.value)


def _mapping(items: list[Json]) -> dict[str, Json]:
    pairs = zip(items[::2], items[1::2], strict=True)
    own = {
        key if isinstance(key, str) else json.dumps(key): value
        for key, value in pairs
        if not isinstance(key, dict | list)
    }
    inherited = own.pop("<<", [])
    for other in inherited if isinstance(inherited, list) else [inherited]:
        own = {**other, **own} if isinstance(other, dict) else own
    return own
