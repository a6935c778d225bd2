"""Writing a drafted manifest as commented TOML.

Names and sentences come from somebody else's description. Nothing in them may end a comment or a
string, stand for a variable, or act on a terminal.
"""

import json
import re
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from counterfoil.registry.sections import Section, parse
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, clip, visible
from counterfoil.tools.remote.declarations import expansion
from counterfoil.tools.remote.declarations.config_entries import MAX_MANIFEST_MIB
from counterfoil.tools.remote.declarations.shorthand import Resource

_WIDTH = 100
QUESTIONS = (
    'A comment that starts with "?" is a question that only you can answer. A tool with a drafted '
    "undo waits for a person until `counterfoil drill` has proved it. If a write sends a "
    "notification, or leaves anything else behind, say so in `residue`."
)


def sentence(text: Json, limit: int = 160) -> str:
    """Return the start of a description as one line, or "" if it is not text."""
    first = text.strip()[: 4 * limit].partition("\n\n")[0] if isinstance(text, str) else ""
    return visible(clip(" ".join(first.split()), limit)).replace("${", "$ {")


def comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(visible(clip(text, 2000)), _WIDTH - 2)]


def inline(value: Json) -> str:
    """Write a value on one line."""
    if isinstance(value, dict):
        pairs = ", ".join(f"{_key(key)} = {inline(item)}" for key, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline, value))}]"
    text = json.dumps(value, ensure_ascii=False)
    if '\\"' in text and "'" not in value and value.isprintable() and visible(value) == value:
        return f"'{value}'"
    return re.sub(r"[^ -~]", _escaped, text)


def _escaped(found: re.Match[str]) -> str:
    return found[0] if visible(found[0]) == found[0] else f"\\U{ord(found[0]):08x}"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else inline(name)


@dataclass
class Table:
    """The keys of one tool or resource, and its lines in the order that they were added."""

    values: dict[str, Json] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)

    def set(self, **values: Json) -> None:
        """Add keys. One whose value is None or empty is left out."""
        for key, value in values.items():
            if value in (None, "", [], {}):
                continue
            self.values[key] = value
            line = f"{key} = {inline(value)}"
            if len(line) > _WIDTH and isinstance(value, dict):
                self.lines += (f"{key}.{_key(k)} = {inline(v)}" for k, v in value.items())
            else:
                self.lines.append(line)

    def note(self, text: str) -> None:
        self.lines += comment(text)

    def ask(self, question: str, **answer: Json) -> None:
        """Add a question, and under it the keys to uncomment for a yes."""
        self.note(f"? {question}")
        self.lines += (f"# {key} = {inline(value)}" for key, value in answer.items())


class Draft:
    """A manifest's text. It takes only what `load` accepts, so that it loads as it is."""

    def __init__(
        self, heading: Iterable[str], model: type[Resource], load: Callable[..., object]
    ) -> None:
        self._lines = list(heading)
        self._model = model
        self._load = load
        self._size_bytes = 0
        self.tools: set[str] = set()
        """The names that are taken, by tools and by what resources expand to."""

    def add_resource(self, name: str, table: Table) -> bool:
        """Add a resource, unless it would not load."""
        try:
            tools = expansion.tools_of(name, parse(self._model, _section(name, table.values)))
        except Failure:
            return False
        return self._add(tools, {f"resources.{name}": table})

    def add_tools(self, tables: dict[str, Table]) -> bool:
        """Add tools that may call each other, unless they would not load."""
        tools = {name: table.values for name, table in tables.items()}
        return self._add(tools, {f"tools.{name}": table for name, table in tables.items()})

    def _add(self, tools: dict[str, Json], tables: dict[str, Table]) -> bool:
        lines = [line for name, table in tables.items() for line in ("", f"[{name}]", *table.lines)]
        try:
            self._load({name: _section(name, values) for name, values in tools.items()})
        except Failure:
            return False
        # TOML has no way to write half of a surrogate pair, which JSON has.
        if self.tools & tools.keys() or any(re.search(r"\\U0000d[89a-f]", x) for x in lines):
            return False
        self.tools |= tools.keys()
        self._extend(lines)
        return True

    def add_notes(self, heading: str, notes: Iterable[str]) -> None:
        if lines := [f"#   {visible(clip(note, 200))}" for note in notes]:
            self._extend(["", *comment(heading), *lines])

    def _extend(self, lines: list[str]) -> None:
        self._lines += lines
        self._size_bytes += sum(len(line.encode()) + 2 for line in lines)
        if self._size_bytes > (MAX_MANIFEST_MIB << 20) - 10_000:
            message = f"The manifest would be larger than {MAX_MANIFEST_MIB} MiB."
            raise Failure("too_large", message, state="", hint="Choose a part with --only.")

    @property
    def text(self) -> str:
        return "\n".join((*self._lines, ""))


def _section(name: str, values: Json) -> Section:
    return Section(name, values, Path(), "the draft")
