"""Reading the named entries of `[apis]` or `[upstreams]`, with their manifests and tools."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from counterfoil.registry.sections import Section, named_entries, parse
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import did_you_mean, misconfigured
from counterfoil.support.settings_files import read_toml
from counterfoil.support.values import JsonObject
from counterfoil.tools.remote.declarations import expansion, manifest
from counterfoil.tools.remote.declarations.shorthand import Resource

MAX_MANIFEST_MIB = 4


def of(
    section: Section, noun: str, example: str, bundled: Path, workspace: Workspace
) -> Iterator[tuple[str, Section]]:
    """Yield each entry with its name, and make its manifest file a protected path."""
    for name, entry in named_entries(section, noun, example):
        _check_name(name, entry.origin, entry.name)
        if path := _manifest_path(entry, bundled):
            workspace.protect(path)
        yield name, entry


def manifest_of(entry: Section, bundled: Path) -> Section:
    """Read the file that an entry's `manifest` names. Without that key, the result is empty."""
    if (path := _manifest_path(entry, bundled)) is None:
        return replace(entry, values={}, written=None)
    return Section("", read_toml(path, MAX_MANIFEST_MIB), path.parent, str(path))


def defaults_in(file: Section) -> JsonObject:
    """Return a manifest's settings other than its tools and resources."""
    return {key: value for key, value in file.values.items() if key not in ("tools", "resources")}


def _manifest_path(entry: Section, bundled: Path) -> Path | None:
    """Locate an entry's manifest.

    A bare word means `bundled/WORD.toml`; anything else is a path.
    """
    if not isinstance(named := entry.values.get("manifest"), str):
        return None
    if not named.isprintable():
        hint = "Put a Windows path in single quotes: 'C:\\work\\tools.toml'."
        raise misconfigured(entry.origin, f"{entry.name}.manifest", "it is not a path", hint)
    if not re.fullmatch(r"[\w-]+", named):
        return entry.folder / os.path.expanduser(named)
    if not (path := bundled / f"{named}.toml").is_file():
        advice = did_you_mean(named, (file.stem for file in bundled.glob("*.toml")))
        hint = f"{advice} For a file of that name, write './{named}'.".lstrip()
        problem = f"no manifest named '{named}' is bundled"
        raise misconfigured(entry.origin, f"{entry.name}.manifest", problem, hint)
    return path


def tables_of(entry: Section, bundled: Path, model: type[Resource]) -> dict[str, Section]:
    """Return each tool's table, from an entry's manifest and from the entry itself.

    `model` is the transport's model of a resource, which stands for several tools.
    """
    sources = (manifest_of(entry, bundled), entry)
    expanded: dict[str, Section] = {}
    for name, table in _layered(*(manifest.tables_in(s, "resources") for s in sources)).items():
        for tool, values in expansion.tools_of(name, parse(model, table)).items():
            if tool in expanded:
                raise misconfigured(table.origin, table.name, f"another resource has '{tool}' too")
            expanded[tool] = replace(table, name=f"{table.name}.{tool}", values=values)
    return _layered(expanded, *(manifest.tables_in(source, "tools") for source in sources))


def _layered(*layers: dict[str, Section]) -> dict[str, Section]:
    """Combine tables by name. A later one changes just the keys that it names."""
    tables: dict[str, Section] = {}
    for name, table in (pair for layer in layers for pair in layer.items()):
        _check_name(name, table.origin, table.name)
        earlier = tables[name].values if name in tables else None
        if isinstance(table.values, dict) and isinstance(earlier, dict):
            table = replace(table, values={**earlier, **table.values})
        tables[name] = table
    return tables


def _check_name(name: str, origin: str, place: str) -> None:
    if not re.fullmatch(r"[a-z0-9_]+", name):
        problem = "it becomes part of a tool's name, so it takes only a-z, 0-9 and _"
        raise misconfigured(origin, place, problem)
