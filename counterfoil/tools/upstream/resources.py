"""The requests of a resource in another MCP server."""

from typing import ClassVar

from pydantic import Field

from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.remote.declarations.shorthand import (
    Identifier,
    Operation,
    Resource,
    field_of,
    passed_on,
    plural_of,
    template,
)


class McpResource(Resource):
    is_gone: ClassVar = "response.status == 'error'"

    ids: dict[Identifier, Json] = Field(min_length=1)
    missing: str = Field(min_length=1)
    calls: dict[Operation, str] = Field(default_factory=dict)

    def request(self, name: str, operation: Operation, own_id: str = "") -> dict[str, Json]:
        noun = (self.plural or plural_of(name)) if operation == "list" else name
        tool = self.calls.get(operation, f"{operation}_{noun}")
        if operation in ("list", "create"):
            return {"tool": tool, "arguments": passed_on(self.address[:-1])}
        own = self.address[-1]
        address = {**passed_on(self.address), own: template(own_id or field_of("args", own))}
        read = {"missing": self.missing, "resource": "/".join([name, *address.values()])}
        return {"tool": tool, "arguments": address, **(read if operation == "get" else {})}

    def carrying(self, request: JsonObject, operation: Operation, values: JsonObject) -> JsonObject:
        return {**request, "arguments": {**values, **request["arguments"]}}

    def locked(self, name: str) -> JsonObject:
        return {"resource": self.request(name, "get")["resource"]}
