"""Drafting a manifest from the tools that an upstream lists."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from counterfoil.support.errors import Failure, did_you_mean
from counterfoil.support.values import JsonObject, clip
from counterfoil.tools.remote.declarations.names import portable_names
from counterfoil.tools.remote.declarations.shorthand import plural_of
from counterfoil.tools.remote.drafting.resources import Pairing, id_field, unwrapped
from counterfoil.tools.remote.drafting.toml_text import QUESTIONS, Draft, Table, comment
from counterfoil.tools.upstream import declarations
from counterfoil.tools.upstream.draft_batches import Batch
from counterfoil.tools.upstream.listed_tools import ListedTool
from counterfoil.tools.upstream.resources import McpResource


def draft(service: str, listed: Mapping[str, JsonObject], only: Sequence[str]) -> str:
    """Return a manifest's text. `only` has globs that choose among the upstream's tools."""
    for glob in only:
        if not any(fnmatchcase(name, glob) for name in listed):
            message, hint = f"No tool matches '{clip(glob, 80)}'.", did_you_mean(glob, listed)
            raise Failure("not_found", message, state="", hint=clip(hint, 300))
    names = portable_names(listed, (), len(service) + 1)
    chosen = (name for name in names if not only or any(fnmatchcase(name, glob) for glob in only))
    rest = {name: ListedTool.of(names[name], listed[name]) for name in chosen}
    manifest, tools = Draft(_heading(service), McpResource, declarations.load), list(rest.values())
    kinds: dict[str, dict[str, ListedTool]] = {}
    for tool in tools:
        kinds.setdefault(tool.noun, {}).setdefault(tool.role, tool)
    nouns = portable_names(kinds, (), len(service) + len("_create_"))
    for noun, roles in kinds.items():
        if (found := _resource(noun, roles)) and noun in nouns:
            table, used = found
            _name_calls(nouns[noun], used, table)
            is_added = manifest.add_resource(nouns[noun], table)
        elif batch := Batch.of(roles, tools):
            used, is_added = batch.writes, manifest.add_tools(batch.tables())
        else:
            continue
        for tool in used.values() if is_added else ():
            del rest[tool.name]
    for tool in [tool for tool in rest.values() if tool.claims_to_read]:
        table = tool.table()
        table.ask("The server says that this only reads. Remove the table if you doubt it.")
        table.set(**{"class": "read"})
        if manifest.add_tools({tool.offered: table}):
            del rest[tool.name]
    manifest.add_notes("No undo was found for these, so each call waits for a person:", rest)
    return manifest.text


def _heading(service: str) -> Iterator[str]:
    yield from comment(
        f'Drafted from the tools of {service}. To use it, add manifest = "./{service}.toml" '
        f"under [upstreams.{service}]. {QUESTIONS}"
    )
    yield ""
    yield from comment("? Can it take two writes at once without losing one? Then remove this.")
    yield "one_at_a_time = true"


def _resource(
    noun: str, roles: dict[str, ListedTool]
) -> tuple[Table, dict[str, ListedTool]] | None:
    """Pair the tools that each act on one record. Returns its table, and those tools by role."""
    read = roles.get("get")
    if not (read and read.may_read and read.required):
        return None
    given = roles["create"].inputs if "create" in roles else {}
    # What a creation also takes names the record's parent. Its own id goes last.
    *parents, own = sorted(read.required, key=lambda name: name not in given)
    ids = {name: read.inputs[name] for name in (*parents, own)}
    reply_in, record = unwrapped(read.outputs, noun)
    field, certain = id_field(ids[own], record or ({own: ids[own]} if own in given else {}))
    pairing = Pairing(record, field, certain, None, None, None, deletes=False)
    used = {"get": read}
    for role, tool in roles.items():
        address = set(parents if role in ("list", "create") else ids)
        others = {name: field for name, field in tool.inputs.items() if name not in address}
        takes_more = any(field.required for field in others.values())
        if not address <= tool.inputs.keys():
            continue
        if role == "list" and tool.may_read and not takes_more:
            pairing = replace(pairing, filters=others)
        elif role == "create":
            pairing = replace(pairing, create=others)
        elif role == "update" and replace(pairing, update=others).can_update:
            pairing = replace(pairing, update=others)
        elif role == "delete" and not takes_more:
            pairing = replace(pairing, deletes=True)
        else:
            continue
        used[role] = tool
    if not ("update" in used or {"create", "delete"} <= used.keys()):
        return None
    table = Table()
    table.set(ids={name: field.declared() for name, field in ids.items()}, reply_in=reply_in)
    table.ask(f"Which words are in the error of {read.name} when there is no such record?")
    table.set(missing="not found")
    table.set(always_send=[name for name, field in pairing.updatable.items() if field.required])
    pairing.describe(table)
    pairing.ask_about_deleting(table)
    return table, used


def _name_calls(name: str, used: dict[str, ListedTool], table: Table) -> None:
    """Name the upstream's tools, where a resource's defaults do not."""
    usual = {role: f"{role}_{plural_of(name) if role == 'list' else name}" for role in used}
    table.set(calls={role: tool.name for role, tool in used.items() if tool.name != usual[role]})
