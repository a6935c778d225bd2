"""Turning the tools that an upstream lists into declarations."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.remote.declarations.manifest import Manifest
from counterfoil.tools.remote.declarations.names import portable_names
from counterfoil.tools.remote.service.secrets import Secrets
from counterfoil.tools.upstream import schemas
from counterfoil.tools.upstream.settings import UpstreamSettings
from counterfoil.tools.upstream.transport import ALL_ARGUMENTS, WRITE

_ANY_INPUT = {"type": "object", "properties": {}}


def combined(
    service: str, entry: UpstreamSettings, declared: Manifest, listed: Mapping[str, JsonObject]
) -> Manifest:
    """Build a manifest from the declared tools and the listed ones.

    The list fills in a declared tool's missing `input` and `description`. With `discover`, every
    other listed tool is added.
    """
    tables = {}
    for name, table in declared.written.items():
        listed_tool = listed.get(table["call"]["tool"])
        tables[name] = dict(table)
        # A hidden tool needs no schema, because it is never offered. It is recorded with the tool
        # that it undoes, and that record should not depend on the list.
        if "input" not in table and not table.get("hidden"):
            tables[name]["input"] = (
                schemas.simplified(listed_tool.get("inputSchema")) if listed_tool else _ANY_INPUT
            )
            if listed_tool and "description" not in table:
                tables[name]["description"] = schemas.description(listed_tool.get("description"))
    wrapped = {table["call"]["tool"] for table in tables.values()}
    others = [name for name in listed if entry.discover and name not in wrapped]
    for upstream_name, name in portable_names(others, tables, len(service) + 1).items():
        tool = listed[upstream_name]
        reads = entry.trust_read_only_hints and has_read_only_hint(tool)
        tables[name] = {
            "description": schemas.description(tool.get("description")),
            "class": "read" if reads else "irreversible",
            "input": schemas.simplified(tool.get("inputSchema")),
            "call": {"tool": upstream_name, "arguments": ALL_ARGUMENTS, **({} if reads else WRITE)},
        }
    return Manifest(tables)


def cleaned(tools: list[Json], secrets: Secrets) -> Iterator[JsonObject]:
    """Keep the fields that we use, without credentials. They are shown to agents and recorded."""
    for tool in tools:
        kept = {"name": tool["name"]}
        for key in ("description", "inputSchema", "outputSchema", "annotations"):
            with suppress(RecursionError):
                kept[key] = secrets.data(tool.get(key))
        yield kept


def has_read_only_hint(tool: JsonObject) -> bool:
    """Whether a listed tool claims to be read-only."""
    hints: Json = tool.get("annotations")
    return isinstance(hints, dict) and hints.get("readOnlyHint") is True
