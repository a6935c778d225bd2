"""Checking a call's arguments against its tool's schema."""

import json
from collections.abc import Container
from contextlib import suppress
from functools import cached_property
from math import isfinite
from typing import TYPE_CHECKING

from counterfoil.registry.errors import Failure, did_you_mean
from counterfoil.registry.values import Json, JsonObject, clip

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

MAX_DEPTH = 64


class Checker:
    def __init__(self, tool: str, schema: JsonObject) -> None:
        self._tool = tool
        self._schema = schema

    @cached_property
    def _validator(self) -> "Validator":
        # Imported here so that commands which call no tool start quickly.
        from jsonschema import Draft202012Validator
        from referencing import Registry

        # Without a registry of its own, jsonschema downloads remote references.
        return Draft202012Validator(dict(self._schema), registry=Registry())

    def check(self, arguments: JsonObject, pending: Container[str] = ()) -> dict[str, Json]:
        """Return the arguments with their declared types, or raise `invalid_arguments`.

        The values of the `pending` arguments are not known yet, and are not judged.
        """
        repaired: dict[str, Json] = self._repair(dict(arguments), self._schema, 0)
        if self._is_plainly_valid(repaired):
            return repaired
        for error in self._validator.iter_errors(repaired):
            if not error.absolute_path or error.absolute_path[0] not in pending:
                raise self._explain(error)
        return repaired

    @cached_property
    def _free_texts(self) -> set[str]:
        """The arguments that take any string, if the schema judges each by itself."""
        if not self._schema.keys() <= {"type", "properties", "required", "additionalProperties"}:
            return set()
        properties = self._schema.get("properties", {})
        return {name for name, each in properties.items() if _takes_any_text(each)}

    def _is_plainly_valid(self, arguments: JsonObject) -> bool:
        """Most calls pass only such strings. The validator would be a tenth of a small read."""
        texts = {name for name, value in arguments.items() if isinstance(value, str)}
        complete = texts.issuperset(self._schema.get("required", ()))
        return complete and bool(texts) and arguments.keys() <= texts & self._free_texts

    def _repair(self, value: Json, schema: Json, depth: int) -> Json:
        """Undo what clients do to arguments: JSON sent as a string, null for "not given"."""
        if depth > MAX_DEPTH:
            raise Failure("too_large", f"The arguments nest more than {MAX_DEPTH} levels deep.")
        if not isinstance(schema, dict):
            schema = {}
        if isinstance(value, str):
            if "string" in schema.get("type", "string"):
                return self._text(value)
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
        if isinstance(value, list):
            return [self._repair(item, schema.get("items"), depth + 1) for item in value]
        if isinstance(value, dict):
            known = schema.get("properties", {})
            return {
                self._text(name): self._repair(item, known.get(name), depth + 1)
                for name, item in value.items()
                if item is not None or _takes_null(known.get(name))
            }
        if isinstance(value, float) and not isfinite(value):
            # JSON has none, and NaN passes every bound in a schema or a policy.
            raise Failure("invalid_arguments", f"{self._tool}: {value} is not a finite number.")
        if isinstance(value, float) and schema.get("type") == "integer" and value.is_integer():
            return int(value)
        return value

    def _text(self, value: str) -> str:
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise Failure(
                "invalid_arguments",
                f"{self._tool}: a string holds a lone surrogate at character {error.start}.",
                hint="Send whole Unicode characters.",
            ) from None
        return value

    def _explain(self, error: "ValidationError") -> Failure:
        place = ".".join(str(part) for part in error.absolute_path)
        problem, hint = clip(error.message, 300), "Correct the arguments and call again."
        schema: Json = error.schema
        instance: Json = error.instance
        if isinstance(instance, dict) and schema.get("additionalProperties") is False:
            known = schema.get("properties", {})
            if unknown := [name for name in instance if name not in known]:
                problem = f"unknown argument '{clip(unknown[0], 80)}'"
                hint = did_you_mean(unknown[0], known) or "This tool takes no arguments."
        where = f"{self._tool}, at {place}" if place else self._tool
        return Failure("invalid_arguments", f"{where}: {problem}.", hint=hint)


def _takes_any_text(schema: Json) -> bool:
    plain = isinstance(schema, dict) and schema.keys() <= {"type", "description"}
    return plain and schema.get("type") == "string"


def _takes_null(schema: Json) -> bool:
    return not isinstance(schema, dict) or "null" in schema.get("type", "null")
