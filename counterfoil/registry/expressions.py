"""CEL expressions from the configuration."""

from functools import cache
from typing import TYPE_CHECKING

from pydantic import AfterValidator

from counterfoil.registry.errors import did_you_mean
from counterfoil.registry.values import Json, JsonObject, clip

if TYPE_CHECKING:
    import cel


class Unevaluable(Exception):
    """An expression has no answer of the right type for these values."""


@cache
def _program(source: str) -> "cel.Program":
    # Slow to import, and most configurations have no expression.
    import cel

    try:
        return cel.compile(source)
    except ValueError as error:
        raise ValueError(f"it is not valid CEL: {clip(str(error), 200)}") from None


def over(*names: str) -> AfterValidator:
    """Check at load that an expression compiles, and that it uses one of these names."""

    def check(source: str) -> str:
        used = set(_program(source).variables())
        if used and used.isdisjoint(names):
            advice = did_you_mean(min(used), names).rstrip(".")
            raise ValueError(f"it knows no '{min(used)}'. {advice}")
        return source

    return AfterValidator(check)


def uses(source: str, name: str) -> bool:
    return name in _program(source).variables()


def names_in(source: str) -> tuple[set[str], set[str]]:
    """An expression's variables and functions. Raises `ValueError` unless it compiles."""
    program = _program(source)
    return set(program.variables()), set(program.functions())


def evaluate(source: str, values: JsonObject) -> Json:
    try:
        return _program(source).execute(dict(values))
    except KeyError as error:
        raise Unevaluable(f"there is no {error}") from None
    except Exception as error:
        raise Unevaluable(clip(str(error), 120)) from None


def holds(source: str, values: JsonObject) -> bool:
    if not isinstance(answer := evaluate(source, values), bool):
        raise Unevaluable("it is neither true nor false")
    return answer


def amount(source: str, values: JsonObject) -> float:
    answer = evaluate(source, values)
    # A negative amount would refill a budget, and no comparison with NaN holds.
    if isinstance(answer, bool) or not isinstance(answer, int | float) or not answer >= 0:
        raise Unevaluable("it is not a number of zero or more")
    return answer
