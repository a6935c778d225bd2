"""Loading a service's declared tools. Each is validated, so that an error names its place."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from counterfoil.registry.sections import Section, parse
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import did_you_mean, misconfigured
from counterfoil.support.settings import VARIABLE, Settings
from counterfoil.support.values import Json, JsonObject, canonical
from counterfoil.tools.remote.declarations import inputs
from counterfoil.tools.remote.declarations.model import (
    Approve,
    Before,
    DeclaredRead,
    DeclaredRequest,
    DeclaredTool,
    Guard,
    Lookup,
    MainRequest,
    Verify,
)
from counterfoil.tools.remote.values import templates

_REQUESTS: dict[str, type[DeclaredRequest]] = {
    "before": Before,
    "approve": Approve,
    "call": MainRequest,
    "lookup": Lookup,
    "verify": Verify,
    "guard": Guard,
}
_CONDITIONS = (
    *("applied_when", "rejected_when", "expect", "undone_when"),
    *("matches", "more", "when", "select", "keep"),
)
_KEYS_WITH_RESPONSE = {*_CONDITIONS, "reason", "next"} - {"when"}
_NOT_RECORDED = ("example", "approve", "drafted")
_NO_VARIABLES = (
    "A tool's definition is recorded in the ledger, so it cannot hold a variable or a credential. "
    "Put that with the service's own settings."
)


@dataclass(frozen=True)
class Manifest:
    """A service's tools by name.

    `written` has the raw tables, which is the form that is recorded.
    """

    written: Mapping[str, JsonObject]

    def __getitem__(self, name: str) -> DeclaredTool:
        return _parsed(json.dumps(self.written[name]))

    def closure(self, name: str) -> dict[str, JsonObject]:
        """Return the tables to record for a tool: its own, and every one that its undo may call."""
        found: dict[str, JsonObject] = {}
        wanted = [name]
        for tool in wanted:
            if tool not in found:
                table = self.written[tool]
                found[tool] = {k: v for k, v in table.items() if k not in _NOT_RECORDED}
                wanted += [undo_call.tool for undo_call in self[tool].undo]
        return found


@cache
def _parsed(text: str) -> DeclaredTool:
    return DeclaredTool.model_validate(json.loads(text))


def load(
    tools: Mapping[str, Section], request: type[Settings], *, open_inputs: bool = False
) -> Manifest:
    """Validate each tool's table, and return the manifest.

    `request` is the transport's model of a request. With `open_inputs`, a tool that declares no
    `input` accepts any arguments.
    """
    for section in tools.values():
        _check_request_keys(section, request)
    parsed = {name: parse(DeclaredTool, section) for name, section in tools.items()}
    for name, section in tools.items():
        _ToolValidator(section, parsed[name], parsed, request, open_inputs).run()
    return Manifest({name: section.values for name, section in tools.items()})


def _check_request_keys(tool: Section, request: type[Settings]) -> None:
    """Refuse unknown keys.

    This runs first, because a misspelt key also shows up as a missing one.
    """
    for part, model in _REQUESTS.items():
        fields = {**request.model_fields, **model.model_fields}
        known = [field.alias or name for name, field in fields.items()]
        given = tool.values.get(part) if isinstance(tool.values, dict) else None
        for number, table in enumerate(given if isinstance(given, list) else [given], 1):
            place = f"{tool.name}.{part}" + f"[{number}]" * isinstance(given, list)
            for key in table.keys() - set(known) if isinstance(table, dict) else ():
                hint = did_you_mean(key, known)
                raise misconfigured(tool.origin, f"{place}.{key}", "unknown key", hint)


def tables_in(section: Section, kind: str) -> dict[str, Section]:
    """Return the `tools` or `resources` tables of a service's section or of a manifest file."""
    place = f"{section.name}.{kind}".lstrip(".")
    # Read the tables before variables are substituted, so that a variable's value never becomes
    # part of a definition.
    tools = (section.written or section.values).get(kind, {})
    if not isinstance(tools, dict):
        raise misconfigured(section.origin, place, f"it has to be a table of {kind}")
    return {k: Section(f"{place}.{k}", v, Path(), section.origin) for k, v in tools.items()}


class _ToolValidator:
    """Checks one tool for the mistakes that its model cannot catch."""

    def __init__(
        self,
        section: Section,
        tool: DeclaredTool,
        others: Mapping[str, DeclaredTool],
        request: type[Settings],
        open_inputs: bool,
    ) -> None:
        self._section = section
        self._tool = tool
        self._others = others
        self._request = request
        self._open_inputs = open_inputs

    @contextmanager
    def _at(self, place: str, hint: str = "") -> Iterator[None]:
        """Turn a `ValueError` into a configuration error that names `place`."""
        try:
            yield
        except ValueError as error:
            where = self._section.name + place
            raise misconfigured(self._section.origin, where, str(error), hint) from None

    def _refuse(self, place: str, problem: str, hint: str = "") -> None:
        with self._at(place, hint):
            raise ValueError(problem)

    def run(self) -> None:
        try:
            canonical(self._section.values)
        except TypeError:
            self._refuse("", "it holds a date or a time", "Put that in quotes.")
        for place, text in templates.strings_in(self._section.values):
            if VARIABLE.search(text):
                self._refuse(place, "it holds a variable", _NO_VARIABLES)
        self._check_inputs()
        self._check_class()
        self._check_expressions()
        for part in _REQUESTS:
            for place, exchange in self._entries(part):
                self._check_request(place, exchange, part)
        self._check_undo()

    def _entries(self, part: str) -> Iterator[tuple[str, Json]]:
        """Yield each entry under a key that takes one table or a list of them, with its place."""
        value = getattr(self._tool, part)
        if isinstance(self._section.values.get(part), list):
            yield from ((f".{part}[{number}]", entry) for number, entry in enumerate(value, 1))
        elif value:
            yield f".{part}", value[0] if isinstance(value, tuple) else value

    def _check_inputs(self) -> None:
        declared = self._tool.input or {}
        if inputs.is_whole_schema(declared):
            with self._at(".input"):
                return inputs.check_schema(declared)
        for name, field in declared.items():
            with self._at(f".input.{name}"):
                schema, _ = inputs.field_schema(field)
                if isinstance(field, dict):
                    inputs.check_schema(schema)

    def _check_class(self) -> None:
        tool, kind = self._tool, self._tool.effect_class
        if tool.reads:
            for part in (
                *(key for key in _REQUESTS if key != "call"),
                "undo",
                "window",
                "residue",
            ):
                if getattr(tool, part):
                    self._refuse(f".{part}", "a read has no use for it")
        elif kind.promises_undo and not tool.undo:
            self._refuse("", f"it is declared {kind} but names no undo")
        elif tool.undo and not kind.promises_undo:
            hint = 'Give it class = "compensatable", "time_bounded" or "reversible".'
            self._refuse(".undo", "an irreversible tool is never undone", hint)
        elif tool.guard and not tool.undo:
            self._refuse(".guard", "it guards an undo, and the tool has none")
        elif (kind is EffectClass.TIME_BOUNDED) != bool(tool.window):
            self._refuse(".window", 'a window and class = "time_bounded" go together')

    def _check_request(self, place: str, exchange: DeclaredRequest, part: str) -> None:
        paged = isinstance(exchange, DeclaredRead) and exchange.more != "false" and exchange
        if paged and (paged.more is None) != (paged.next is None):
            self._refuse(place, "`more` and `next` go together")
        if isinstance(exchange, Approve) and not exchange.request:
            return
        name = self._section.name + place
        checked = parse(self._request, replace(self._section, name=name, values=exchange.request))
        if (part != "call" or self._tool.reads) and getattr(checked, "surely_writes", False):
            self._refuse(place, "it has to be a read, because it is made automatically and retried")

    def _check_expressions(self) -> None:
        early = {"args"} if self._tool.reads else {"args", "effect"}
        early |= {"before"} if self._tool.before else set()
        late = early | {"result"}
        scopes = {
            **dict.fromkeys(("summary", "shows", "resource", "approve", "call", "lookup"), early),
            **dict.fromkeys(("select", "verify", "guard", "undo", "residue"), late),
            "before": early if len(self._tool.before) > 1 else early - {"before"},
        }
        for part, names in scopes.items():
            for place, text in templates.strings_in(self._section.values.get(part), f".{part}"):
                path = re.sub(r"\[\d+\]", "", place).split(".")
                key = path[min(2, len(path) - 1)]
                with self._at(place):
                    bare = key in _CONDITIONS
                    if bare and text.lstrip().startswith("{{"):
                        raise ValueError("it is an expression already, so it takes no {{ }}")
                    for source in [text] if bare else templates.sources_in(text):
                        seen = names | {"response"} if self._sees_reply(place, key) else names
                        self._check_expression(source, seen)

    def _sees_reply(self, place: str, key: str) -> bool:
        """Whether the expression at `place` may use `response`."""
        for start, entry in self._entries("approve"):
            if place.startswith(f"{start}."):
                return bool(entry.request) and key in (*_KEYS_WITH_RESPONSE, "when")
        return key in _KEYS_WITH_RESPONSE

    def _check_expression(self, source: str, names: set[str]) -> None:
        for unknown in templates.free_names(source) - names:
            advice = did_you_mean(unknown, names).rstrip(".")
            raise ValueError(f"there is no '{unknown}' here. {advice}")
        fields = {"effect": ["id", "at"]}
        if (declared := self._inputs_of(self._tool)) is not None:
            fields["args"] = list(declared["properties"])
        if replied := getattr(self._request, "response_fields", None):
            fields["response"] = fields["before"] = list(replied)
        code = re.sub(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\"""", "''", source)
        for name, field in re.findall(r"(?<![\w.])(\w+)\.(\w+)\b(?!\s*\()", code):
            if name in fields and field not in fields[name]:
                advice = did_you_mean(field, fields[name]).rstrip(".")
                raise ValueError(f"`{name}` has no '{field}'. {advice}".rstrip(". "))

    def _inputs_of(self, tool: DeclaredTool) -> JsonObject | None:
        """Return a tool's input schema, or None if it accepts any arguments."""
        return None if tool.input is None and self._open_inputs else inputs.schema_of(tool.input)

    def _check_undo(self) -> None:
        for place, undo_call in self._entries("undo"):
            if (other := self._others.get(undo_call.tool)) is None:
                advice = did_you_mean(undo_call.tool, self._others)
                return self._refuse(f"{place}.tool", f"there is no tool '{undo_call.tool}'", advice)
            if other.reads:
                self._refuse(f"{place}.tool", f"'{undo_call.tool}' is a read")
            try:
                schema = self._inputs_of(other)
            except ValueError:
                # The other tool's own validation reports this error, with the right place.
                continue
            if schema is None:
                continue
            for name in undo_call.arguments.keys() - schema["properties"].keys():
                advice = did_you_mean(name, schema["properties"])
                self._refuse(
                    f"{place}.arguments.{name}", f"'{undo_call.tool}' has no such input", advice
                )
            for name in set(schema.get("required", ())) - undo_call.arguments.keys():
                self._refuse(f"{place}.arguments", f"'{undo_call.tool}' needs '{name}'")
