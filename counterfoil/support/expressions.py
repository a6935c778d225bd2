"""CEL expressions from the configuration."""

import base64
import re
from collections.abc import Callable, Collection
from difflib import get_close_matches
from functools import cache
from typing import TYPE_CHECKING

from pydantic import AfterValidator

from counterfoil.support.errors import did_you_mean
from counterfoil.support.money import money
from counterfoil.support.record_functions import FUNCTIONS
from counterfoil.support.values import Json, JsonObject, clip

if TYPE_CHECKING:
    import cel

_BOUND = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|filter|map)\(\s*(\w+)\s*,")
_STRING = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""")
_TYPES = ("bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint")
_BUILT_IN = (
    *_TYPES,
    *("contains", "duration", "dyn", "endsWith", "matches", "size", "startsWith", "timestamp"),
    *("hasValue", "orValue", "value"),
)


class Unevaluable(Exception):
    """An expression failed, or gave a value of the wrong type."""


@cache
def _program(source: str) -> "cel.Program":
    # Slow to import, and most configurations have no expression.
    import cel

    try:
        return cel.compile(source)
    except ValueError as error:
        raise ValueError(f"it is not valid CEL: {clip(str(error), 200)}") from None


@cache
def _library() -> dict[str, Callable[..., Json]]:
    from cel.stdlib import STDLIB_FUNCTIONS

    # Providers wrap long base64 in lines, which the library's decoder refuses.
    return {**STDLIB_FUNCTIONS, **FUNCTIONS, "base64.decode": base64.b64decode, "money": money}


@cache
def _functions(source: str) -> dict[str, Callable[..., Json]]:
    called = set(_program(source).functions())
    return {
        name: function for name, function in _library().items() if name.rpartition(".")[2] in called
    }


def free_names(source: str, functions: Collection[str] = ()) -> set[str]:
    """The variables that an expression has to be given. `functions` are known besides CEL's.

    Raises `ValueError` if it is not CEL, or calls something that is not there.
    """
    variables, called = names_in(source)
    known = {*_BUILT_IN, *functions, *(name.rpartition(".")[2] for name in _library())}
    for name in called - known:
        if name[0].isalpha() and not re.fullmatch(r"get[A-Z]\w+", name):
            raise ValueError(f"there is no function '{name}'")
    spaces = {name.partition(".")[0] for name in _library() if "." in name}
    return variables - {*_TYPES, *spaces, *_BOUND.findall(source)}


def over(*names: str, **with_fields: Collection[str]) -> AfterValidator:
    """Check at load that an expression compiles, reads only these names, and misspells no field."""

    def refuse_others(used: set[str], known: Collection[str], owner: str = "") -> None:
        if unknown := used.difference(known):
            advice = did_you_mean(min(unknown), known).rstrip(".")
            raise ValueError(f"it knows no '{owner}{min(unknown)}'. {advice}")

    def check(source: str) -> str:
        refuse_others(free_names(source), (*names, *with_fields))
        for name, known in with_fields.items():
            # A backend may supply more fields, so refuse only one that looks like a typo.
            typos = {
                field for field in fields(source, name) if get_close_matches(field, known, 1, 0.8)
            }
            refuse_others(typos, known, f"{name}.")
        return source

    return AfterValidator(check)


def uses(source: str, name: str) -> bool:
    """Whether an expression reads this variable."""
    return name in _program(source).variables()


def fields(source: str, name: str) -> set[str]:
    """The fields of a variable that an expression reads with a dot."""
    return set(re.findall(rf"(?<![\w.]){name}\.(\w+)\b(?!\s*\()", _STRING.sub("''", source)))


def quotes(source: str, text: str) -> bool:
    """Whether an expression holds this text as a string."""
    return any(literal[1:-1] == text for literal in _STRING.findall(source))


def names_in(source: str) -> tuple[set[str], set[str]]:
    """An expression's variables and functions. Raises `ValueError` unless it compiles."""
    program = _program(source)
    return set(program.variables()), set(program.functions())


def evaluate(source: str, values: JsonObject) -> Json:
    """Return an expression's value. Raises `Unevaluable`."""
    try:
        # Pass only the values that are used: each is converted, and a list of paths can be long.
        program = _program(source)
        given = {name: values[name] for name in program.variables() if name in values}
        return program.execute({**_functions(source), **given})
    except KeyError as error:
        raise Unevaluable(f"there is no {error}") from None
    except Exception as error:
        raise Unevaluable(clip(str(error), 120)) from None


def holds(source: str, values: JsonObject) -> bool:
    """Evaluate a condition. Raises `Unevaluable` unless it gives true or false."""
    if not isinstance(answer := evaluate(source, values), bool):
        raise Unevaluable("it is neither true nor false")
    return answer


def amount(source: str, values: JsonObject) -> float:
    """Evaluate an amount. Raises `Unevaluable` unless it gives a number of zero or more."""
    answer = evaluate(source, values)
    # A negative amount would refill a budget, and no comparison with NaN holds.
    if isinstance(answer, bool) or not isinstance(answer, int | float) or not answer >= 0:
        raise Unevaluable("it is not a number of zero or more")
    return answer
