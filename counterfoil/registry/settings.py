"""Checking a configuration section against its model, with errors that name the place."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from counterfoil.registry.contract import Section, Today
from counterfoil.registry.errors import Failure, did_you_mean

VARIABLE = re.compile(r"\$\{(\w+)\}")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


S = TypeVar("S", bound=Settings)


def _amount(units: dict[str, float], example: str) -> BeforeValidator:
    def read(given: object) -> float:
        text = str(given).strip().lower()
        term = r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*"
        terms = re.findall(term, text) if re.fullmatch(f"(?:{term})+", text) else []
        if text != "0" and not (terms and all(unit in units for _, unit in terms)):
            raise ValueError(f"{given!r} needs a number and a unit, such as {example}")
        return sum(float(number) * units[unit] for number, unit in terms)

    return BeforeValidator(read)


_SECONDS = {"ms": 0.001}
for _names, _factor in (
    ("s sec second seconds", 1),
    ("m min minute minutes", 60),
    ("h hour hours", 3600),
    ("d day days", 86400),
):
    _SECONDS.update(dict.fromkeys(_names.split(), _factor))
_BYTES: dict[str, float] = {"b": 1}
for _power, _prefix in enumerate("kmgt", 1):
    _BYTES.update({f"{_prefix}b": 1000**_power, f"{_prefix}ib": 1024**_power})

Seconds = Annotated[float, _amount(_SECONDS, '"90s", "2m", "24h" or "30d"')]
Bytes = Annotated[float, _amount(_BYTES, '"500MB" or "5GiB"')]


def misconfigured(origin: str, place: str, problem: str, hint: str = "") -> Failure:
    where = f"{origin}, at {place}" if place else origin
    stop = "" if problem.endswith("?") else "."
    return Failure("invalid_config", f"{where}: {problem}{stop}", state="", hint=hint)


def missing_extra(origin: str, place: str, problem: str, extra: str) -> Failure:
    # Without --force, pipx leaves an installed package as it is.
    command = f"pipx install --force '.[{extra}]'"
    hint = f"Install Counterfoil with its `{extra}` extra: in a clone, {command}"
    return misconfigured(origin, place, problem, hint)


def named_entries(section: Section, noun: str, example: str) -> Iterator[tuple[str, Section]]:
    """Each table of a section such as `[apis]`, by its name."""
    entries = section.values if isinstance(section.values, dict) else {"": None}
    for name, values in entries.items():
        place = f"{section.name}.{name}".rstrip(".")
        if not isinstance(values, dict):
            problem = f"each {noun} needs a table with a name, such as [{section.name}.{example}]"
            raise misconfigured(section.origin, place, problem)
        written = (section.written or entries)[name]
        yield name, replace(section, name=place, values=values, written=written)


def still_configured(name: str, today: Today) -> Section:
    """A recorded entry, as it reads now."""
    entry = today(name)
    if not entry.values:
        message = f"{entry.origin} no longer has [{entry.name}]."
        raise Failure("wrong_backend", message, hint="A person can put that section back.")
    return entry


def parse(model: type[S], section: Section) -> S:
    try:
        return model.model_validate(section.values)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one; the misspelling is the cause.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    path = first["loc"]
    place = section.name + "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in path)
    problem, hint = first["msg"].removeprefix("Value error, "), ""
    if first["type"] == "extra_forbidden":
        problem, hint = "unknown key", did_you_mean(str(path[-1]), _keys_at(model, path[:-1]))
        if path[-1] in ("env_file", "hide_tools"):
            hint = "Move it to the top of the file, above any [section]."
    elif first["type"] == "model_type":
        problem = "it has to be a table"
    raise misconfigured(section.origin, place.lstrip("."), problem, hint)


def _keys_at(model: type[BaseModel], path: tuple[int | str, ...]) -> list[str]:
    for part in path:
        if field := model.model_fields.get(str(part)):
            model = _model_in(field.annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
