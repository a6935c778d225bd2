"""The named entries of a section such as `[apis]`, and the tools that each declares."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from counterfoil.registry.contract import Section, Today
from counterfoil.registry.errors import Failure
from counterfoil.registry.settings import misconfigured
from counterfoil.registry.workspace import Workspace
from counterfoil.tools.remote import manifest, manifest_file


def of(
    section: Section, noun: str, example: str, bundled: Path, workspace: Workspace
) -> Iterator[tuple[str, Section]]:
    """Each entry by name. Its manifest, if it has one, is protected."""
    entries = section.values if isinstance(section.values, dict) else {"": None}
    for name, values in entries.items():
        place = f"{section.name}.{name}".rstrip(".")
        if not isinstance(values, dict):
            problem = f"each {noun} needs a table with a name, such as [{section.name}.{example}]"
            raise misconfigured(section.origin, place, problem)
        _check_name(name, section.origin, place)
        written = (section.written or entries)[name]
        entry = replace(section, name=place, values=values, written=written)
        if path := manifest_path(entry, bundled):
            workspace.protect(path)
        yield name, entry


def still_configured(name: str, today: Today) -> Section:
    """A recorded entry, as it reads now."""
    entry = today(name)
    if not entry.values:
        raise Failure("wrong_backend", f"{entry.origin} no longer has [{entry.name}].")
    return entry


def manifest_path(entry: Section, bundled: Path) -> Path | None:
    named = entry.values.get("manifest")
    return manifest_file.locate(named, entry, bundled) if isinstance(named, str) else None


def tables_of(entry: Section, bundled: Path) -> dict[str, Section]:
    """The tools of an entry's manifest, and its own."""
    path = manifest_path(entry, bundled)
    tables = manifest.tables_in(manifest_file.read(path)) if path else {}
    for name, own in manifest.tables_in(entry).items():
        # An entry's table for a manifest's tool changes just the keys that it names.
        if (
            name in tables
            and isinstance(own.values, dict)
            and isinstance(tables[name].values, dict)
        ):
            own = replace(own, values={**tables[name].values, **own.values})
        tables[name] = own
    for name, table in tables.items():
        _check_name(name, table.origin, table.name)
    return tables


def _check_name(name: str, origin: str, place: str) -> None:
    if not re.fullmatch(r"[a-z0-9_]+", name):
        problem = "it becomes part of a tool's name, so it takes only a-z, 0-9 and _"
        raise misconfigured(origin, place, problem)
