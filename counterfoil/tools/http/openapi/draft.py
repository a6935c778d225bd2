"""Writing the manifest for a description: its resources, and a plain tool for all else."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, clip
from counterfoil.tools.http.openapi import pairing
from counterfoil.tools.http.openapi.documents import Documents, unusable
from counterfoil.tools.http.openapi.operations import PARAMETER, Description, Operation
from counterfoil.tools.http.openapi.pairing import Candidate, Routes
from counterfoil.tools.http.resources import HttpResource, path_template
from counterfoil.tools.remote.declarations.names import portable_names, snake_case
from counterfoil.tools.remote.declarations.shorthand import passed_on
from counterfoil.tools.remote.drafting.toml_text import QUESTIONS, Draft, Table, comment, inline

MAX_DRAFTED = 2000
_API_NAME_CHARACTERS = 10


def draft(path: Path, only: Sequence[str], load: Callable[..., object]) -> str:
    """Return a manifest's text. `only` has globs that choose operations. `load` checks tools."""
    description = Description(Documents(path))
    chosen = _chosen(description, only)
    manifest = Draft(_heading(description, chosen), HttpResource, load)
    everything, rest = Routes(description.operations), {each.line: each for each in chosen}
    for name, found in _named(list(pairing.candidates(chosen))):
        if manifest.add_resource(name, found.table(name, everything)):
            for operation in found.operations:
                del rest[operation.line]
    uses = Counter(each.name for each in rest.values())
    wanted = {each.name if uses[each.name] == 1 else line: each for line, each in rest.items()}
    names = portable_names(wanted, manifest.tools, _API_NAME_CHARACTERS + 1)
    left_out = [
        operation.line
        for key, operation in wanted.items()
        if not operation.can_be_declared
        or not (key in names and manifest.add_tools({names[key]: _plain_tool(operation)}))
    ]
    if not manifest.tools:
        raise unusable(path, f"none of its operations can be declared, such as {chosen[0].line}")
    manifest.add_notes("Left out, for a body or a path that cannot be declared:", left_out)
    manifest.add_notes(
        "Not followed, as they lead to nothing in the description's folder:",
        description.documents.unfollowed,
    )
    return manifest.text


def _chosen(description: Description, only: Sequence[str]) -> list[Operation]:
    operations = description.operations
    if not operations:
        elsewhere = next(iter(description.documents.unfollowed), "")
        hint = elsewhere and f"'{clip(elsewhere, 100)}' leads to nothing in its folder."
        raise unusable(description.documents.path, "it has no operation under `paths`", hint)
    for glob in only:
        if not any(operation.matches(glob) for operation in operations):
            hint = f"Give a tag, an operation's id, or a path such as '{operations[0].path}*'."
            message = f"No operation matches '{clip(glob, 80)}'."
            raise Failure("not_found", message, state="", hint=hint)
    chosen = [each for each in operations if not only or any(map(each.matches, only))]
    if len(chosen) > MAX_DRAFTED:
        message = f"That is {len(chosen):,} operations, and a draft takes {MAX_DRAFTED:,}."
        raise Failure("too_large", message, state="", hint="Choose a part with --only.")
    return chosen


def _heading(description: Description, chosen: list[Operation]) -> Iterator[str]:
    name = snake_case(description.title).partition("_")[0][:_API_NAME_CHARACTERS] or "api"
    server = description.server
    yield from comment(
        f"Drafted from the description of {description.title}. To use it, configure:"
    )
    yield "#"
    yield f"#   [apis.{name}]"
    yield f'#   manifest = "./{name}.toml"'
    yield f"#   base_url = {inline(server if '://' in server else f'https://HOST{server}')}"
    yield f'#   headers = {{ Authorization = "Bearer ${{{name.upper()}_TOKEN}}" }}'
    yield "#"
    yield from comment(f"{QUESTIONS} A write under [tools] has no undo, so it always waits.")
    headers = {n: f for each in chosen for n, f in each.parameters("header").items() if f.required}
    if headers:
        yield from comment(f"? Which values go in `headers` for {', '.join(headers)}?")


def _named(found: list[Candidate]) -> Iterator[tuple[str, Candidate]]:
    """Name each resource by its last noun, or by as much more of its path as tells it apart."""
    wanted = [each.nouns[-1] for each in found]
    for longer in (["_".join(each.nouns[-2:]) for each in found], [e.read.path for e in found]):
        uses = Counter(wanted)
        wanted = [old if uses[old] == 1 else new for old, new in zip(wanted, longer, strict=True)]
    names = portable_names(wanted, (), _API_NAME_CHARACTERS + len("_create_"))
    return ((names[key], each) for key, each in zip(wanted, found, strict=True) if key in names)


def _plain_tool(operation: Operation) -> Table:
    body = {n: f for n, f in operation.body.inner.items() if not f.schema.get("readOnly")}
    sent: Json = passed_on(body)
    if operation.encoding and not body:
        body, sent = {"body": operation.body}, passed_on(["body"])["body"]
    query = {n: f for n, f in operation.parameters("query").items() if f.required or n not in body}
    path = pairing.with_plain_names(operation.path, (*body, *query))
    described = operation.parameters("path")
    inputs: dict[str, Json] = {}
    for old, new in zip(PARAMETER.findall(operation.path), PARAMETER.findall(path), strict=True):
        inputs[new] = (described[old].kind if old in described else None) or "string"
    inputs |= {name: field.declared() for name, field in {**body, **query}.items()}
    reads = operation.method == "GET"
    call: dict[str, Json] = {} if reads else {"method": operation.method}
    call["path"] = path_template(path)
    call |= {"query": passed_on(query)} if query else {}
    call |= {operation.encoding: sent} if operation.encoding else {}
    table = Table()
    table.set(description=operation.summary, **{"class": "read" if reads else None})
    table.set(input=inputs, call=call)
    return table
