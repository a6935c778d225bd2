"""The fields that a JSON Schema describes, as inputs to declare and as values for a drill.

A description may be wrong in any way, so a part of the wrong type counts as absent.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.remote.declarations.names import snake_case
from counterfoil.tools.remote.drafting.toml_text import sentence

MAX_STEPS = 500_000

_KINDS = ("string", "integer", "number", "boolean", "array", "object")
_MAX_DEPTH = 50
_MAX_CHOICES = 30
_FREE_TEXT = ("description", "body", "content", "text", "note", "notes", "title", "name")
_TEXTS = {
    r"e?mail$": ("drill@example.com", "drilled@example.com"),
    r"(url|uri|website)$": ("https://example.com/drill", "https://example.com/drilled"),
    r"date_time$": ("2030-01-01T00:00:00Z", "2030-01-02T00:00:00Z"),
    r"date$": ("2030-01-01", "2030-01-02"),
    r"colou?r$": ("00aabb", "00bbaa"),
    "": ("counterfoildrill", "counterfoildrilled"),
}


def table(value: Json) -> dict[str, Json]:
    return value if isinstance(value, dict) else {}


def listed(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []


def singular(noun: str) -> str:
    for ending, replacement in (("ies", "y"), (r"(ss|us|x|ch|sh)es", r"\1"), ("(?<![su])s", "")):
        if (shorter := re.sub(f"{ending}$", replacement, noun)) != noun:
            return shorter or noun
    return noun


class Schemas:
    """Flattens schemas, one level at a time. `resolve` follows a `$ref`, if a value is one."""

    def __init__(self, resolve: Callable[[Json], JsonObject] = table) -> None:
        self._resolve = resolve
        self._steps = 0
        self._flattened: dict[int, tuple[JsonObject, JsonObject]] = {}

    def spend(self, steps: int) -> None:
        """Count work, because a small file can refer to one large part many times."""
        self._steps += steps
        if self._steps > MAX_STEPS:
            message = f"The operations use more than {MAX_STEPS:,} fields, counting each use."
            raise Failure("too_large", message, state="", hint="Choose a part with --only.")

    def flat(self, given: Json, depth: int = 0) -> JsonObject:
        """Merge a schema with its `allOf`, and with its only choice other than null."""
        self.spend(1)
        schema = self._resolve(given)
        if not schema or depth > _MAX_DEPTH:
            return {}
        # Each is worked out once, so neither a cycle nor a schema used many times costs more.
        if id(schema) not in self._flattened:
            self._flattened[id(schema)] = (schema, {})
            self._flattened[id(schema)] = (schema, self._merged(schema, depth + 1))
        return self._flattened[id(schema)][1]

    def _merged(self, schema: JsonObject, depth: int) -> JsonObject:
        choices = listed(schema.get("anyOf")) or listed(schema.get("oneOf"))
        others = [choice for choice in choices if table(choice).get("type") != "null"]
        parts = [*listed(schema.get("allOf")), *(others if len(others) == 1 else ())]
        merged: dict[str, Json] = {}
        properties: dict[str, Json] = {}
        required: set[str] = set()
        for part in (*(self.flat(part, depth) for part in parts), schema):
            self.spend(len(part) + len(table(part.get("properties"))))
            merged |= part
            properties |= table(part.get("properties"))
            required |= {name for name in listed(part.get("required")) if isinstance(name, str)}
        kinds = listed(merged.get("type")) or [merged.get("type")]
        real = [kind for kind in kinds if kind in _KINDS] or ["object"] * bool(properties)
        nullable = merged.get("nullable") or merged.get("x-nullable") or "null" in kinds
        merged["nullable"] = bool(nullable or len(others) < len(choices))
        merged["type"] = real[0] if len(real) == 1 else None
        return {**merged, "properties": properties, "required": list(required)}

    def field(self, name: str, schema: Json, *, required: bool = False) -> "Field":
        flat = self.flat(schema)
        # A description may stand beside a reference.
        about = table(schema).get("description") or flat.get("description")
        return Field(name, flat, required, sentence(about, 100), self)

    def fields(self, schema: Json) -> dict[str, "Field"]:
        flat = self.flat(schema)
        required = set(flat.get("required", ()))
        return {
            name: self.field(name, inner, required=name in required)
            for name, inner in flat.get("properties", {}).items()
        }


@dataclass(frozen=True)
class Field:
    name: str
    schema: JsonObject
    required: bool
    about: str
    schemas: Schemas

    @property
    def kind(self) -> str | None:
        return self.schema.get("type")

    @property
    def item(self) -> "Field":
        return self.schemas.field(self.name, self.schema.get("items"), required=True)

    @property
    def inner(self) -> dict[str, "Field"]:
        return self.schemas.fields(self.schema)

    @property
    def choices(self) -> list[Json]:
        given = [choice for choice in listed(self.schema.get("enum")) if choice is not None]
        is_plain = all(type(choice) in (str, int) and "${" not in str(choice) for choice in given)
        return given if is_plain and len(given) <= _MAX_CHOICES else []

    @property
    def is_free_text(self) -> bool:
        return self.kind == "string" and self.name.lower() in _FREE_TEXT and not self.choices

    def is_shown_in(self, record: Mapping[str, "Field"]) -> bool:
        """Whether a read gives this field in the form in which a write takes it."""
        if self.schema.get("writeOnly") or self.name not in record:
            return not (record or self.schema.get("writeOnly"))
        shown = record[self.name]
        pairs = ({self.kind, shown.kind}, {self.item.kind, shown.item.kind})
        return all(len(kinds - {None}) < 2 or kinds == {"integer", "number"} for kinds in pairs)

    def declared(self, *, required: bool = True) -> Json:
        """Return the field as an `input`. The service checks whatever that leaves out."""
        required &= self.required
        schema = {**self._outline(2), **({"description": self.about} if self.about else {})}
        if schema.keys() == {"type"}:
            return f"{self.kind}{'' if required else '?'}"
        return schema if required else {**schema, "optional": True}

    def _outline(self, depth: int) -> dict[str, Json]:
        schema: dict[str, Json] = {"type": self.kind} if self.kind else {}
        if self.choices:
            schema["enum"] = self.choices
        if self.kind == "array":
            schema["items"] = self.item._outline(depth - 1) if depth else {}
        elif depth and 0 < len(self.schema.get("properties", ())) <= _MAX_CHOICES:
            schema["properties"] = {n: inner._outline(0) for n, inner in self.inner.items()}
        return schema

    def samples(self) -> tuple[Json, Json] | None:
        """Return two values that a service may accept, or None if only a person can know any."""
        name, form = snake_case(self.name), snake_case(str(self.schema.get("format")))
        if self.choices:
            return self.choices[0], self.choices[-1]
        if re.search(r"(^|_)(uu)?ids?$", name) or form == "uuid":
            return None
        if self.kind == "array":
            inner = self.item.samples() if self.item.kind == "string" else None
            return ([inner[0]], [inner[1]]) if inner else ([], [])
        if self.kind in ("string", None):
            return next(
                texts
                for hint, texts in _TEXTS.items()
                if re.search(hint, name) or re.search(hint, form)
            )
        others: dict[str, tuple[Json, Json]] = {"boolean": (False, True), "object": ({}, {})}
        return others.get(self.kind, (1, 2))


def first_samples(fields: Mapping[str, Field]) -> dict[str, Json]:
    """Return a value for each required field that can be given one.

    A name or a title gets one too, as services often need it without saying so.
    """
    found = {n: f.samples() for n, f in fields.items() if f.required or n in ("name", "title")}
    return {name: samples[0] for name, samples in found.items() if samples}
