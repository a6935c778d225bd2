"""The model of a declared HTTP request, and filling it in without allowing injection."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import quote, unquote, urlencode

from pydantic import AfterValidator, Field, model_validator

from counterfoil.support.expressions import Unevaluable
from counterfoil.support.network import is_header_value
from counterfoil.support.settings import Settings
from counterfoil.support.values import Json, JsonObject, clip
from counterfoil.tools.remote.service.secrets import (
    looks_like_a_token,
    names_a_credential,
    refuse_mark,
)
from counterfoil.tools.remote.service.transport import RemoteRequest
from counterfoil.tools.remote.values import templates

MAX_URL_CHARACTERS = 32_000
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")

_SETS: dict[str, Literal["whole", "fields"]] = {
    "PUT": "whole",
    "DELETE": "whole",
    "PATCH": "fields",
}
_RESERVED_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "accept-encoding")
_SEGMENTS = re.compile(r"segments\((.*)\)", re.DOTALL)


def check_header_names(headers: dict[str, str]) -> dict[str, str]:
    """Return `headers`. Raises `ValueError` for a name that is invalid or reserved."""
    for name in headers:
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ValueError(f"'{clip(name, 20)}' is not a header's name")
        if name.lower() in _RESERVED_HEADERS:
            raise ValueError(f"the header {name} cannot be set")
    return headers


def _method(method: str) -> str:
    if "{{" not in method and method.upper() not in METHODS:
        raise ValueError(f"it has to be one of {', '.join(METHODS)}")
    return method


def _path(path: str) -> str:
    text = "".join(piece if isinstance(piece, str) else "x" for piece in templates.pieces(path))
    if text and not text.startswith("/"):
        raise ValueError("it has to start with /, and is added to base_url")
    if "?" in text or "#" in text:
        raise ValueError("it cannot hold ? or #; put parameters in `query`")
    if {".", ".."} & set(unquote(text).split("/")):
        raise ValueError("it cannot hold . or .. as a segment")
    if single_braces := re.search(r"(?<!\$)\{\w+\}", text):
        raise ValueError(f"write {single_braces[0]} as {{{{ args.{single_braces[0][1:-1]} }}}}")
    return path


class HttpRequest(Settings):
    """The HTTP keys of a declared request, with their templates not yet filled in."""

    response_fields: ClassVar = ("status", "headers", "body")

    method: Annotated[str, AfterValidator(_method)] = "GET"
    path: Annotated[str, AfterValidator(_path)]
    query: dict[str, Json] = Field(default_factory=dict)
    headers: Annotated[dict[str, str], AfterValidator(check_header_names)] = Field(
        default_factory=dict
    )
    json_body: Json = Field(None, alias="json")
    form: dict[str, Json] | str | None = None

    @property
    def surely_writes(self) -> bool:
        return self.method.upper() in _SETS

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.json_body is not None and self.form is not None:
            raise ValueError("it takes `json` or `form`, not both")
        fields = {"headers": self.headers, "query": self.query}
        for place, text in templates.strings_in(
            {**fields, "json": self.json_body, "form": self.form}
        ):
            written = " ".join(piece for piece in templates.pieces(text) if isinstance(piece, str))
            # A body field may be called `key` and still hold an ordinary word.
            literal = written == text and not place.startswith((".json", ".form"))
            named = names_a_credential(place.rpartition(".")[2])
            if named and (literal or any(map(looks_like_a_token, written.split()))):
                raise ValueError(
                    f"{place[1:]} looks like a credential, and a tool's definition is recorded in "
                    "the ledger. Move it to the API's own `headers`, `query` or `fields`"
                )
        return self


def render(template: JsonObject, values: JsonObject) -> RemoteRequest:
    """Fill in a declared request. Raises `Unevaluable` for a missing or unsafe value."""
    method = templates.text_of(templates.render(template.get("method", "GET"), values)).upper()
    if method not in METHODS:
        raise Unevaluable(f"'{clip(method, 20)}' is not a method")
    path = "".join(_path_piece(piece, values) for piece in templates.pieces(template["path"]))
    if {".", ".."} & set(path.split("/")):
        raise Unevaluable("a value would lead out of its place in the path")
    data: dict[str, Json] = {"method": method, "path": path}
    data["query"] = list(pairs(templates.render(template.get("query", {}), values)))
    data["headers"] = {}
    for name, value in templates.render(template.get("headers", {}), values).items():
        if not is_header_value(text := templates.text_of(value)):
            raise Unevaluable(f"the header {name} takes one line of ASCII text")
        if value is not None:
            data["headers"][name] = text.strip()
    for kind in template.keys() & {"json", "form"}:
        data[kind] = templates.render(template[kind], values)
    if not isinstance(data.get("form", {}), dict):
        raise Unevaluable("a form has to be a map")
    # Encode the form now, so that a bad one is refused before the intent is recorded.
    list(pairs(data.get("form"), form=True))
    refuse_mark([unquote(path), data["query"], data["headers"]])
    try:
        json.dumps(data, allow_nan=False)
    except ValueError:
        raise Unevaluable("a number is not finite") from None
    return request_of(data)


def request_of(data: JsonObject) -> RemoteRequest:
    """Build a request from its filled-in method, path, query, headers and body."""
    method, path, query = data["method"], data["path"], urlencode(list(map(tuple, data["query"])))
    line = f"{method} {path or '/'}{'?' if query else ''}{query}"
    if len(line) > MAX_URL_CHARACTERS:
        raise Unevaluable(f"its address is longer than {MAX_URL_CHARACTERS:,} characters")
    body_key = "form" if "form" in data else "json"
    return RemoteRequest(
        line, data, path.rstrip("/") or "/", _SETS.get(method), body_key, method == "DELETE"
    )


def _path_piece(piece: str | templates.Expression, values: JsonObject) -> str:
    """Percent-encode one piece of a path, refusing a value that could escape its segment."""
    if isinstance(piece, str):
        return quote(piece, safe="/%:@!$&'()*+,;=")
    several = _SEGMENTS.fullmatch(piece.source)
    value = templates.value_of(several[1] if several else piece.source, values)
    if value in ("", templates.OMIT) or not isinstance(value, str | int | float):
        problem = "is part of the path, so it needs text or a number"
        raise templates.ExpressionError(piece.source, problem)
    text = templates.text_of(value)
    parts = text.split("/") if several else [text]
    # Some servers decode %2F, or drop a `;suffix`, before they resolve dots.
    if "" in parts or any(
        re.fullmatch(r"\.\.?(;.*)?", segment) for segment in re.split(r"[/\\]", text)
    ):
        raise Unevaluable(f"'{clip(text, 80)}' would lead out of its place in the path")
    return "/".join(quote(segment, safe="") for segment in parts)


def pairs(value: Json, name: str = "", *, form: bool = False) -> Iterator[tuple[str, str]]:
    """Flatten a value to pairs like `a[b]=1`.

    A list is `a[0]=1` in a form, and `a=1` in a query.
    """
    if isinstance(value, Mapping):
        for key, child in value.items():
            if name and {"[", "]"} & set(key):
                raise Unevaluable(f"the key '{clip(key, 80)}' cannot hold a square bracket")
            yield from pairs(child, f"{name}[{key}]" if name else key, form=form)
    elif isinstance(value, list):
        if not value and not form:
            yield name, ""
        for number, child in enumerate(value):
            numbered = (form and not name.endswith("[]")) or isinstance(child, Mapping)
            yield from pairs(child, f"{name}[{number}]" if numbered else name, form=form)
    elif value is not None:
        yield name, templates.text_of(value)
    elif not form:
        # Dropping a null filter would make the request apply to everything.
        raise Unevaluable(f"the query's '{name}' is null")
