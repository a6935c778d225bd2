"""The operations of an OpenAPI 3 or Swagger 2 description, in one form."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.http.openapi.documents import Documents, unusable
from counterfoil.tools.remote.drafting.fields import Field, Schemas, listed, table
from counterfoil.tools.remote.drafting.toml_text import sentence

MAX_OPERATIONS = 50_000
PARAMETER = re.compile(r"\{([^{}/]+)\}")

_METHODS = ("get", "post", "put", "patch", "delete")
_FORM = "application/x-www-form-urlencoded"


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    given: JsonObject
    shared_parameters: Sequence[Json]
    description: "Description"

    @property
    def line(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def name(self) -> str:
        return sentence(self.given.get("operationId")) or self.line.lower()

    @property
    def summary(self) -> str:
        return sentence(self.given.get("summary")) or sentence(self.given.get("description"))

    def matches(self, glob: str) -> bool:
        tags = [tag for tag in listed(self.given.get("tags")) if isinstance(tag, str)]
        return any(fnmatchcase(text, glob) for text in (self.path, self.line, self.name, *tags))

    def _parameters(self, place: str) -> list[JsonObject]:
        given = (*self.shared_parameters, *listed(self.given.get("parameters")))
        self.description.schemas.spend(len(given))
        found = map(self.description.documents.resolve, given)
        return [p for p in found if p.get("in") == place and isinstance(p.get("name"), str)]

    def parameters(self, place: str) -> dict[str, Field]:
        """Return the parameters in the `path`, the `query` or a `header`."""
        fields = {}
        for given in self._parameters(place):
            # Swagger 2 has the schema's keys in the parameter itself.
            flat = self.description.schemas.flat(given.get("schema", given))
            about, required = sentence(given.get("description"), 100), given.get("required") is True
            field = Field(given["name"], flat, required, about, self.description.schemas)
            fields[field.name] = field
        return fields

    @cached_property
    def _request(self) -> tuple[str | None, Json]:
        if in_body := self._parameters("body"):
            return "json", in_body[0].get("schema")
        if in_form := self._parameters("formData"):
            required = [given["name"] for given in in_form if given.get("required")]
            schema = {"properties": {p["name"]: p for p in in_form}, "required": required}
            return "other" if any(p.get("type") == "file" for p in in_form) else "form", schema
        body = self.description.documents.resolve(self.given.get("requestBody"))
        if not (content := table(body.get("content"))) or self.method == "GET":
            return None, None
        for encoding, media in (("json", _json_in(content)), ("form", content.get(_FORM))):
            if media is not None:
                return encoding, table(media).get("schema")
        return "other", None

    @property
    def encoding(self) -> str | None:
        """`json`, `form`, `other` for a body that cannot be declared, or None for no body."""
        return self._request[0]

    @property
    def can_be_declared(self) -> bool:
        # Any other brace in the path could open an expression.
        return self.encoding != "other" and {"{", "}"}.isdisjoint(PARAMETER.sub("", self.path))

    @cached_property
    def body(self) -> Field:
        return self.description.schemas.field("body", self._request[1], required=True)

    @cached_property
    def reply(self) -> Field:
        """The body of the first successful reply."""
        replies = table(self.given.get("responses"))
        status = min((status for status in replies if status.startswith("2")), default="default")
        reply = self.description.documents.resolve(replies.get(status))
        schema = table(_json_in(table(reply.get("content"))) or reply).get("schema")
        return self.description.schemas.field("reply", schema)


def _json_in(content: JsonObject) -> Json:
    # A JSON Patch is a list of edits, and not the record's fields.
    kinds = (
        kind for kind in content if re.search(r"json|\*/\*", kind) and "json-patch" not in kind
    )
    return content.get(next(kinds, ""))


class Description:
    def __init__(self, documents: Documents) -> None:
        self.documents = documents
        self.schemas = Schemas(documents.resolve)
        self._root = root = table(documents.root)
        version = root.get("openapi", root.get("swagger"))
        if not isinstance(version, str | int | float) or str(version)[:1] not in ("2", "3"):
            problem = "it is not a description in OpenAPI 3 or Swagger 2"
            raise unusable(documents.path, problem, 'One has a key such as "openapi": "3.1.0".')
        self.operations: list[Operation] = []
        for operation in self._operations():
            self.operations.append(operation)
            if len(self.operations) > MAX_OPERATIONS:
                raise unusable(documents.path, f"it has more than {MAX_OPERATIONS:,} operations")

    def _operations(self) -> Iterator[Operation]:
        for path, given in self.documents.resolve(self._root.get("paths")).items():
            item = self.documents.resolve(given) if path.startswith("/") else {}
            for method in (method for method in _METHODS if method in item):
                own, shared = self.documents.resolve(item[method]), listed(item.get("parameters"))
                yield Operation(method.upper(), path, own, shared, self)

    @property
    def title(self) -> str:
        return sentence(table(self._root.get("info")).get("title"), 60) or "an API"

    @property
    def server(self) -> str:
        """The address that the description gives, which may be only a path."""
        root = self._root
        first = table(next(iter(listed(root.get("servers"))), None))
        host = f"https://{sentence(root['host'])}" if "host" in root else ""
        return sentence(first.get("url")) or host + sentence(root.get("basePath"))
