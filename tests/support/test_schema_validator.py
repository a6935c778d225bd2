"""No pattern in a declared schema can stall the server."""

import pytest

from counterfoil.support.schema_validator import validator_for


@pytest.mark.parametrize("rest", ["additionalProperties", "unevaluatedProperties"])
def test_a_pattern_for_names_is_matched_in_linear_time(rest):
    validator = validator_for(
        {"patternProperties": {r"^(\w+\s?)*$": {"type": "integer"}}, rest: False}
    )
    assert validator.is_valid({"a b": 1}) and not validator.is_valid({"a b": "1"})
    assert validator.is_valid({"a" * 80 + "!": 1}) == (rest == "unevaluatedProperties")
