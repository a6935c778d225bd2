"""Checking a configuration section against its model, with errors that name the place."""

from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from counterfoil.registry.contract import Section
from counterfoil.registry.errors import Failure, did_you_mean


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


S = TypeVar("S", bound=Settings)


def misconfigured(origin: str, place: str, problem: str, hint: str = "") -> Failure:
    where = f"{origin}, at {place}" if place else origin
    return Failure("invalid_config", f"{where}: {problem}.", state="", hint=hint)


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
