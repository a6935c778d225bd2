"""The tools on offer, and the rules that a tool must meet to be among them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from counterfoil.registry.arguments import Checker
from counterfoil.registry.contract import Backend, Lender
from counterfoil.registry.domains import extends_another, is_stepwise
from counterfoil.registry.errors import Failure, did_you_mean
from counterfoil.registry.tool import EffectClass, Tool, parameter
from counterfoil.registry.values import JsonObject, clip

WRITE_PARAMETERS = {
    "run": parameter("string", "From begin_run."),
    "idempotency_key": parameter("string", "Makes a repeat safe.", minLength=1, maxLength=200),
    "depends_on": parameter("array", "Effects that this builds on.", maxItems=1000),
}

DRAFT_PARAMETER = {"draft": parameter("string", "See this draft's staged changes.")}

# One name outside this form can hide every tool in some clients.
_PORTABLE_NAME = re.compile(r"[a-z0-9_]{1,40}")


@dataclass(frozen=True, slots=True)
class Offer:
    tool: Tool
    """As clients see it: a write tool includes the parameters that every write takes."""
    backends: Mapping[str, Backend]
    """By the value that picks each. Most tools have one, and nothing to pick."""
    checker: Checker

    def backend_for(self, arguments: JsonObject) -> Backend:
        argument = self.tool.chosen_by[0] if self.tool.chosen_by else None
        if argument not in arguments and len(self.backends) == 1:
            return next(iter(self.backends.values()))
        given = arguments.get(str(argument))
        if isinstance(given, str) and given in self.backends:
            return self.backends[given]
        raise Failure(
            "invalid_arguments",
            f"{self.tool.name}: {argument} has to be one of {', '.join(self.backends)}.",
        )


class Catalogue:
    def __init__(self, hidden: Sequence[str] = ()) -> None:
        self._hidden = hidden
        self._offers: dict[str, Offer] = {}
        self.lender: Lender | None = None

    def register(self, backend: Backend) -> None:
        if isinstance(backend, Lender) and (self.lender is None or extends_another(backend)):
            self.lender = backend
        for tool in backend.tools:
            if problem := self._problem(tool):
                raise Failure("invalid_tool", f"The tool '{tool.name}' {problem}.", state="")
            earlier = self._offers[tool.name].backends if tool.name in self._offers else {}
            backends = {**earlier, tool.chosen_by[1] if tool.chosen_by else "": backend}
            offered = _with_choice(_with_shared_parameters(tool, backend), list(backends))
            self._offers[tool.name] = Offer(
                offered, backends, Checker(tool.name, offered.input_schema)
            )

    def delay_seconds(self, name: str) -> float:
        return self._offers[name].tool.profile.delay_seconds if name in self._offers else 0

    def hides(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._hidden)

    def _problem(self, tool: Tool) -> str | None:
        profile = tool.profile
        if not _PORTABLE_NAME.fullmatch(tool.name):
            return "needs a name of at most 40 lower-case letters, digits and underscores"
        earlier = self._offers.get(tool.name)
        if earlier and not (tool.chosen_by and earlier.tool.chosen_by):
            return "is registered twice"
        if tool.input_schema.get("type") != "object":
            return "needs an input schema of type object"
        if profile.effect_class.promises_undo and not profile.compensation:
            return f"is declared {profile.effect_class} but names no undo"
        if profile.effect_class is EffectClass.TIME_BOUNDED and not profile.window_seconds:
            return "is declared time_bounded but names no window"
        reserved = DRAFT_PARAMETER if profile.effect_class is EffectClass.READ else WRITE_PARAMETERS
        if taken := reserved.keys() & tool.input_schema.get("properties", {}):
            return f"has a parameter named '{min(taken)}', which is reserved"
        return None

    def __iter__(self) -> Iterator[Offer]:
        return (offer for name, offer in self._offers.items() if not self.hides(name))

    def writes(self) -> list[str]:
        """The names of the write tools, hidden ones too."""
        tools = (offer.tool for offer in self._offers.values())
        return [tool.name for tool in tools if tool.profile.effect_class is not EffectClass.READ]

    def find(self, name: str, *, hidden_too: bool = False) -> Offer:
        if name not in self._offers or (self.hides(name) and not hidden_too):
            raise Failure(
                "not_found",
                f"There is no tool named '{clip(name, 80)}'.",
                hint=did_you_mean(name, (offer.tool.name for offer in self)),
            )
        return self._offers[name]


def _with_choice(tool: Tool, values: list[str]) -> Tool:
    if tool.chosen_by is None:
        return tool
    argument, schema = tool.chosen_by[0], dict(tool.input_schema)
    schema["properties"] = {**schema["properties"], argument: parameter("string", enum=values)}
    if len(values) > 1:
        schema["required"] = [*schema.get("required", ()), argument]
    return replace(tool, input_schema=schema)


def _with_shared_parameters(tool: Tool, backend: Backend) -> Tool:
    shared = WRITE_PARAMETERS
    if tool.profile.effect_class is EffectClass.READ:
        # Only a backend that can reverse its writes exactly has a view in which to stage them.
        profiles = (each.profile for each in backend.tools)
        classes = set() if is_stepwise(backend) else {each.effect_class for each in profiles}
        shared = DRAFT_PARAMETER if EffectClass.REVERSIBLE in classes else {}
    properties = {**tool.input_schema.get("properties", {}), **shared}
    return replace(tool, input_schema={**tool.input_schema, "properties": properties})
