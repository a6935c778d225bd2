"""Checking arguments against a schema."""

from itertools import product

import pytest
from jsonschema import Draft202012Validator

from counterfoil.registry.arguments import Checker
from counterfoil.registry.errors import Failure

TEXT = {"type": "string", "description": "Any."}
ABSENT = object()


@pytest.mark.parametrize("second", [TEXT, {**TEXT, "minLength": 2}, {"enum": ["xy"]}, False])
@pytest.mark.parametrize(
    "whole",
    [{}, {"required": ["b"]}, {"additionalProperties": False}, {"not": {"required": ["a"]}}],
)
def test_arguments_pass_exactly_when_the_schema_allows_them(second, whole):
    schema = {"type": "object", "properties": {"a": TEXT, "b": second}, **whole}
    checker, validator = Checker("tool", schema), Draft202012Validator(schema)
    for values in product([ABSENT, "x", "xy", 1], repeat=3):
        given = {k: v for k, v in zip("abc", values, strict=True) if v is not ABSENT}
        if validator.is_valid(given):
            assert checker.check(given) == given
        else:
            with pytest.raises(Failure, match="invalid_arguments"):
                checker.check(given)
