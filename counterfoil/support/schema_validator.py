"""The JSON Schema validator, with patterns and `uniqueItems` made safe for hostile values."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.protocols import Validator
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry

from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject, canonical, clip

_BACKTRACKING_SECONDS = 0.2


@lru_cache(maxsize=1024)
def _searcher(pattern: str) -> Callable[[str], object]:
    """Compile a pattern with pydantic's linear-time engine. Python's can block for hours."""
    try:
        linear = core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")
        return SchemaValidator(linear).isinstance_python
    except SchemaError:
        # That engine has no look-around and no back-references.
        return partial(_search_briefly, regex.compile(pattern))


def _search_briefly(pattern: regex.Pattern[str], value: str) -> object:
    try:
        return pattern.search(value, timeout=_BACKTRACKING_SECONDS)
    except TimeoutError:
        raise Failure(
            "invalid_arguments",
            f"Checking a value against the pattern {clip(pattern.pattern, 200)!r} took longer "
            f"than the limit of {_BACKTRACKING_SECONDS} s.",
            hint="Check the value. If it is right, ask the person to simplify the pattern.",
        ) from None


def _pattern(_: Validator, pattern: str, value: Json, schema: Json) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _searcher(pattern)(value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(
    validator: Any, patterns: JsonObject, value: Json, schema: Json
) -> Iterator[ValidationError]:
    for pattern, wanted in patterns.items() if isinstance(value, dict) else ():
        for name in filter(_searcher(pattern), value):
            yield from validator.descend(value[name], wanted, path=name, schema_path=pattern)


def _additional_properties(
    validator: Validator, wanted: Json, value: Json, schema: Json
) -> Iterator[ValidationError]:
    """Hand the library only the names that match no pattern, so that it runs none itself."""
    if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
        unmatched = [name for name in value if not any(_searcher(p)(name) for p in patterns)]
        value = {name: value[name] for name in unmatched}
        schema = {"properties": schema.get("properties", {})}
    yield from _STANDARD["additionalProperties"](validator, wanted, value, schema)


def _unique(_: Validator, wanted: bool, value: Json, schema: Json) -> Iterator[ValidationError]:
    """Check `uniqueItems` in linear time. The library compares each object with every other."""
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _hashable(value: Json) -> object:
    if isinstance(value, dict):
        return frozenset((name, _hashable(item)) for name, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    # To Python, true is 1.
    return (bool, value) if isinstance(value, bool) else value


_STANDARD: Any = Draft202012Validator.VALIDATORS
_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "uniqueItems": _unique,
    },
)
# To find what is unevaluated, the library runs patterns itself. The service still checks that.
_WithNamePatterns = validators.extend(  # type: ignore[no-untyped-call]
    _Validator, {"unevaluatedProperties": lambda *_: ()}
)


def validator_for(schema: JsonObject) -> Validator:
    kind = _WithNamePatterns if '"patternProperties":' in canonical(schema) else _Validator
    # Without a registry of its own, jsonschema downloads remote references.
    validator: Validator = kind(dict(schema), registry=Registry())
    return validator
