"""Checking a call's arguments against its tool's schema."""

from collections.abc import Container
from functools import cached_property
from math import isfinite
from typing import TYPE_CHECKING

from counterfoil.support import schema_errors, untidy_arguments
from counterfoil.support.errors import Failure
from counterfoil.support.json_size import MAX_DEPTH, Meter, TooDeep
from counterfoil.support.schema_errors import Place
from counterfoil.support.values import Json, JsonObject

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

MAX_ITEMS = 100_000
"""The limit for a list or an object whose schema sets none."""


class Checker:
    """Checks and repairs the arguments of one tool. Every call passes through one."""

    def __init__(self, tool: str, schema: JsonObject, *, reads: bool = False) -> None:
        self._reads = reads
        self._tool = tool
        self._schema = schema

    @cached_property
    def _validator(self) -> "Validator":
        # Imported here so that start-up, and commands that call no tool, do not pay for it.
        from counterfoil.support.schema_validator import validator_for

        return validator_for(self._schema)

    def check(self, arguments: JsonObject, pending: Container[str] = ()) -> dict[str, Json]:
        """Return the arguments with their declared types, or raise `invalid_arguments`.

        The values of the `pending` arguments are not known yet, and are not judged.
        """
        schema, declared = self._schema, self._schema.get("properties", {})
        given = untidy_arguments.without_clients_fields(arguments, declared)
        if pending:
            schema = {
                **schema,
                "properties": {k: v for k, v in declared.items() if k not in pending},
            }
        repaired: dict[str, Json] = self._repair(given, schema, (), Meter())
        if self._has_only_free_text(repaired):
            return repaired
        for error in self._validator.iter_errors(repaired):
            if not error.absolute_path or error.absolute_path[0] not in pending:
                raise schema_errors.explain(self._tool, error)
        return repaired

    @cached_property
    def _free_text_names(self) -> set[str]:
        """The arguments that take any text. Empty if the schema relates arguments to others."""
        if not self._schema.keys() <= {"type", "properties", "required", "additionalProperties"}:
            return set()
        properties = self._schema.get("properties", {})
        return {name for name, schema in properties.items() if _takes_any_text(schema)}

    def _has_only_free_text(self, arguments: JsonObject) -> bool:
        """Whether the arguments are all unconstrained strings, with no required one missing.

        Most calls are like that. The validator would add about 7% to a small read.
        """
        texts = {name for name, value in arguments.items() if value and isinstance(value, str)}
        complete = texts.issuperset(self._schema.get("required", ()))
        return complete and bool(texts) and arguments.keys() <= texts & self._free_text_names

    def _repair(self, value: Json, schema: Json, place: Place, parsed: Meter) -> Json:
        """Apply the rules of `untidy_arguments` to a value and to all that it holds."""
        if len(place) > MAX_DEPTH:
            raise TooDeep
        if not isinstance(schema, dict):
            schema = {}
        if place and schema:
            value = untidy_arguments.reshaped(value, schema, place[-1], parsed)
            schema = untidy_arguments.form_for(value, schema)
        if isinstance(value, str):
            self._check_length(value, "maxLength", schema.get("maxLength"), place)
            return self._text(value)
        if isinstance(value, list):
            self._check_length(value, "maxItems", schema.get("maxItems", MAX_ITEMS), place)
            items = schema.get("items")
            return [self._repair(v, items, (*place, at), parsed) for at, v in enumerate(value)]
        if isinstance(value, dict):
            known = schema.get("properties", {})
            given = {k: v for k, v in value.items() if not self._is_unused(k, v, schema)}
            limit = schema.get("maxProperties", MAX_ITEMS)
            self._check_length(given, "maxProperties", limit, place)
            return {
                self._text(name): self._repair(item, known.get(name), (*place, name), parsed)
                for name, item in given.items()
            }
        if isinstance(value, float) and not isfinite(value):
            # JSON has no such numbers, and NaN would pass every bound in a schema or a policy.
            raise Failure("invalid_arguments", f"{self._tool}: {value} is not a finite number.")
        if isinstance(value, float) and schema.get("type") == "integer" and value.is_integer():
            return int(value)
        return value

    def _is_unused(self, name: str, value: Json, around: JsonObject) -> bool:
        """Whether a field is an option that was left blank.

        A blank that the schema takes is a real value, since it may be meant to clear something.
        """
        schema = around.get("properties", {}).get(name)
        if schema is None or not untidy_arguments.is_blank(value):
            return False
        if name in around.get("required", ()):
            return False
        if self._reads and value == "":
            return True
        if not isinstance(schema, dict):
            return not schema
        if not self._reads and untidy_arguments.selects_nothing(value, schema):
            return False
        return not self._validator.evolve(schema=schema).is_valid(value)

    def _check_length(self, value: Json, keyword: str, limit: int | None, place: Place) -> None:
        """Check a size limit first, because the validator would go through the whole value."""
        if limit is not None and len(value) > limit:
            problem = schema_errors.past_limit(keyword, limit, value)
            raise schema_errors.invalid(self._tool, place, problem)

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


def _takes_any_text(schema: Json) -> bool:
    """Whether a schema takes every string that is not empty."""
    is_plain = isinstance(schema, dict) and schema.keys() <= {"type", "description", "minLength"}
    return is_plain and schema.get("type") == "string" and schema.get("minLength", 0) <= 1
