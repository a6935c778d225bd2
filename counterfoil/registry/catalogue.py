"""The tools on offer, and the rules that a tool must meet to be among them."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial

import anyio

from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.registry.tool import EffectClass, Tool, names_of_writes, parameter
from counterfoil.registry.traits import Discovering
from counterfoil.support.arguments import Checker
from counterfoil.support.errors import Failure, did_you_mean
from counterfoil.support.values import JsonObject, clip

log = logging.getLogger(__name__)

WRITE_PARAMETERS = {
    "run": parameter("string", "From begin_run.", minLength=1),
    "idempotency_key": parameter("string", "Makes a repeat safe.", minLength=1, maxLength=200),
    "depends_on": parameter("array", "Effect ids.", maxItems=1000),
}

DRAFT_PARAMETER = {"draft": parameter("string", "A draft's id.")}

# Some clients hide all of a server's tools if one name does not have this form.
MAX_NAME_CHARACTERS = 40
_PORTABLE_NAME = re.compile(rf"[a-z0-9_]{{1,{MAX_NAME_CHARACTERS}}}")


@dataclass(frozen=True, slots=True)
class Offer:
    """A tool in the catalogue, with the backends that can run it."""

    tool: Tool
    """The tool as clients see it. A write tool includes the parameters that every write takes."""
    backends: Mapping[str, LoadedBackend]
    """By the value of `Tool.chosen_by`. Most tools have one backend, under the empty string."""
    checker: Checker

    def backend_for(self, arguments: JsonObject) -> LoadedBackend:
        """The backend that a call picks. A call need not name the only one that there is."""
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

    @property
    def service(self) -> Discovering | None:
        """The backend that discovered this tool, if one did."""
        backend = self.backends.get("")
        return backend.traits.discovering if backend else None


class Catalogue:
    """The tools of a server's backends. Iterating gives those that are not hidden."""

    def __init__(self, hidden: Sequence[str] = (), reserved: Sequence[str] = ()) -> None:
        """`hidden` holds globs of tools to hide, and `reserved` the names of the server's own."""
        self._reserved = reserved
        self._hidden = hidden
        self._offers: dict[str, Offer] = {}
        self.lender: LoadedBackend | None = None
        """The backend that supplies the files which calls attach."""
        self.discovering: list[Discovering] = []
        self.on_change: list[Callable[[], object]] = []
        """Each of these is called when a service's tools have changed."""

    def register(self, backend: LoadedBackend) -> None:
        """Offer a backend's tools. Raises `invalid_tool` if one of them breaks a rule."""
        if backend.traits.lender is not None and (self.lender is None or backend.extends_another):
            self.lender = backend
        for tool in backend.tools:
            if problem := self._problem(tool):
                raise Failure("invalid_tool", f"The tool '{tool.name}' {problem}.", state="")
            self._add(tool, backend)
        if (service := backend.traits.discovering) is not None:
            self.discovering.append(service)
            service.watch(partial(self._renew, backend))

    def _add(self, tool: Tool, backend: LoadedBackend) -> None:
        earlier = self._offers[tool.name].backends if tool.name in self._offers else {}
        backends = {**earlier, tool.chosen_by[1] if tool.chosen_by else "": backend}
        offered = _with_choice(_with_shared_parameters(tool, backend), list(backends))
        reads = tool.profile.effect_class is EffectClass.READ
        checker = Checker(tool.name, offered.input_schema, reads=reads)
        self._offers[tool.name] = Offer(offered, backends, checker)

    def _renew(self, backend: LoadedBackend) -> None:
        """Replace a service's tools. A tool that breaks a rule is logged and left out."""
        own = {name for name, offer in self._offers.items() if backend in offer.backends.values()}
        self._offers = {name: offer for name, offer in self._offers.items() if name not in own}
        for tool in backend.tools:
            problem = self._problem(tool)
            # Whichever is discovered first, `a_b_c` is a tool of `a_b` and not of `a`.
            if tool.name not in own and self._owner(tool.name) is not backend.traits.discovering:
                problem = "has a name that belongs to another upstream"
            if problem:
                log.warning("The tool '%s' of %s %s.", tool.name, backend.target, problem)
            else:
                self._add(tool, backend)
        # Sort, so that the order does not depend on which service answered first.
        places = {id(service): place for place, service in enumerate(self.discovering, 1)}
        self._offers = dict(
            sorted(self._offers.items(), key=lambda item: places.get(id(item[1].service), 0))
        )
        for notify in self.on_change:
            notify()

    def _owner(self, name: str) -> Discovering | None:
        """The service that offers a tool, or else the one with the longest prefix of its name."""
        if name in self._offers:
            return self._offers[name].service
        owners = (service for service in self.discovering if name.startswith(service.prefix))
        return max(owners, key=lambda service: len(service.prefix), default=None)

    def may_discover(self, name: str) -> bool:
        """Whether a service that has not been asked yet may turn out to have this tool."""
        return (owner := self._owner(name)) is not None and owner.may_offer(name)

    def may_match_later(self, glob: str) -> bool:
        """Whether a service that has not been asked yet may have a tool that matches a glob."""
        literal, *wild = re.split(r"[*?[]", glob, maxsplit=1)
        return any(
            literal.startswith(service.prefix) or (wild and service.prefix.startswith(literal))
            for service in self.discovering
            if service.may_offer(glob)
        )

    async def discover(self, names: Iterable[str]) -> None:
        """Ask services about these tools, as needed before `find`. Raises if one cannot answer."""
        for name in dict.fromkeys(names) if self.discovering else ():
            if owner := self._owner(name):
                await owner.discover(name)

    async def look_around(self) -> None:
        """Bring every service's tools up to date. Call this before listing the tools."""
        async with anyio.create_task_group() as tasks:
            for service in self.discovering:
                tasks.start_soon(service.refresh_tools)

    def offers(self, name: str) -> bool:
        """Whether an agent can call this tool, or may be able to once it is discovered."""
        return (name in self._offers or self.may_discover(name)) and not self.hides(name)

    def delay_seconds(self, name: str) -> float:
        """The delay that a tool's profile sets for every call, or 0 for an unknown tool."""
        return self._offers[name].tool.profile.delay_seconds if name in self._offers else 0

    def hides(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._hidden)

    def _problem(self, tool: Tool) -> str | None:
        """Say why a tool cannot be offered, completing the sentence "The tool ..."."""
        profile = tool.profile
        if not _PORTABLE_NAME.fullmatch(tool.name):
            return (
                f"needs a name of at most {MAX_NAME_CHARACTERS} lower-case letters, digits "
                "and underscores"
            )
        if tool.name in self._reserved and not self.hides(tool.name):
            return "has a name that is reserved"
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

    def names(self) -> list[str]:
        """The names of all tools, including hidden ones."""
        return list(self._offers)

    def writes(self) -> list[str]:
        """The names of the write tools, including hidden ones."""
        return names_of_writes(offer.tool for offer in self._offers.values())

    def find(self, name: str, *, hidden_too: bool = False) -> Offer:
        """Look up a tool by name. Raises `not_found`, with a suggestion."""
        if name not in self._offers or (self.hides(name) and not hidden_too):
            raise Failure(
                "not_found",
                f"There is no tool named '{clip(name, 80)}'.",
                hint=did_you_mean(name, (offer.tool.name for offer in self)),
            )
        return self._offers[name]


def _with_choice(tool: Tool, values: list[str]) -> Tool:
    """Add the parameter that picks a backend. It is required if there are several."""
    if tool.chosen_by is None:
        return tool
    argument, schema = tool.chosen_by[0], dict(tool.input_schema)
    schema["properties"] = {**schema["properties"], argument: parameter("string", enum=values)}
    if len(values) > 1:
        schema["required"] = [*schema.get("required", ()), argument]
    return replace(tool, input_schema=schema)


def _with_shared_parameters(tool: Tool, backend: LoadedBackend) -> Tool:
    """Add the parameters that the engine handles: those of every write, or a read's `draft`."""
    shared = WRITE_PARAMETERS
    if tool.profile.effect_class is EffectClass.READ:
        # Only a backend that can reverse its writes exactly has a view in which to stage them.
        shows_drafts = backend.traits.has_staged_view and any(
            other.profile.effect_class is EffectClass.REVERSIBLE for other in backend.tools
        )
        shared = DRAFT_PARAMETER if shows_drafts else {}
    properties = {**tool.input_schema.get("properties", {}), **shared}
    return replace(tool, input_schema={**tool.input_schema, "properties": properties})
