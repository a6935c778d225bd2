"""The requests of a resource in an HTTP API."""

import re
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import parse_qsl

from pydantic import AfterValidator, model_validator

from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.remote.declarations.shorthand import (
    Identifier,
    Operation,
    Resource,
    field_of,
    literal,
    template,
)

PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}", re.ASCII)


def _path(path: str) -> str:
    if not re.fullmatch(r"/[^{}?#]*", PLACEHOLDER.sub("x", path)):
        raise ValueError("it has to look like /contacts/{id}, and is added to base_url")
    return path


def _path_and_query(address: str) -> str:
    _path(address.replace("?", "/", 1))
    return address


_Path = Annotated[str, AfterValidator(_path)]


def path_template(path: str, **sources: str) -> str:
    """Turn each `{name}` into an expression: the one that is given for it, or else its argument."""
    return PLACEHOLDER.sub(
        lambda found: template(sources.get(found[1]) or field_of("args", found[1])), path
    )


class HttpResource(Resource):
    is_gone: ClassVar = "response.status in [404, 410]"

    path: _Path
    collection: _Path | None = None
    children: tuple[Annotated[str, AfterValidator(_path_and_query)], ...] = ()
    update: Literal["PATCH", "PUT", "POST"] = "PATCH"
    read_only: tuple[str, ...] = ()
    encoding: Literal["json", "form"] = "json"
    request_in: Identifier | None = None

    @property
    def address(self) -> list[str]:
        return list(dict.fromkeys(PLACEHOLDER.findall(self.path)))

    @property
    def empty_value(self) -> Json:
        return "" if self.encoding == "form" else None

    @model_validator(mode="after")
    def _check_paths(self) -> Self:
        for name in self.ids.keys() - set(self.address):
            raise ValueError(f"`ids` has '{name}', and `path` has no {{{name}}}")
        return self

    def request(self, name: str, operation: Operation, own_id: str = "") -> dict[str, Json]:
        path = self.path
        if operation in ("list", "create"):
            path = self.collection or path.rstrip("/").rpartition("/")[0] + "/" * path.endswith("/")
        method = {"create": "POST", "update": self.update, "delete": "DELETE"}.get(operation, "GET")
        own = dict.fromkeys(self.address[-1:], own_id)
        return {"method": method, "path": path_template(path, **own)}

    def carrying(self, request: JsonObject, operation: Operation, values: JsonObject) -> JsonObject:
        if operation == "list":
            return {**request, "query": values}
        body = self._whole_record() if request["method"] == "PUT" else values
        return {**request, self.encoding: {self.request_in: body} if self.request_in else body}

    def _whole_record(self) -> str:
        """A PUT erases what it leaves out, so it sends every field that was just read."""
        was = field_of("before.body", self.reply_in) if self.reply_in else "before.body"
        kept = f"picked({was}, {was}.filter(k, !(k in {literal(self.read_only)})))"
        return template(f"merged({kept}, picked(args, {literal(self.updatable)}))")

    def child_reads(self) -> Sequence[tuple[str, JsonObject]]:
        reads = []
        for path, _, query in (child.partition("?") for child in self.children):
            filters = {name: path_template(value) for name, value in parse_qsl(query)}
            name = PLACEHOLDER.sub("", path).strip("/").rpartition("/")[2]
            reads.append((name, {"path": path_template(path), "query": filters}))
        return reads
