"""What the name and the schemas of an upstream's tool suggest that it does."""

from dataclasses import dataclass
from typing import Self

from counterfoil.support.values import JsonObject
from counterfoil.tools.remote.declarations.names import snake_case
from counterfoil.tools.remote.drafting import fields
from counterfoil.tools.remote.drafting.resources import Fields
from counterfoil.tools.remote.drafting.toml_text import Table
from counterfoil.tools.upstream import schemas

_ROLES = {
    **dict.fromkeys(("get", "read", "fetch", "retrieve", "show"), "get"),
    **dict.fromkeys(("create", "add", "new"), "create"),
    **dict.fromkeys(("update", "edit", "patch", "modify"), "update"),
    **dict.fromkeys(("delete", "remove"), "delete"),
    "list": "list",
}


@dataclass(frozen=True)
class ListedTool:
    name: str
    offered: str
    """Its name in a manifest."""
    role: str
    """The operation that its verb stands for, if any."""
    noun: str
    inputs: Fields
    outputs: Fields
    read_only_hint: object

    @classmethod
    def of(cls, offered: str, listed: JsonObject) -> Self:
        words = snake_case(listed["name"]).split("_")
        verb = next((word for word in words if word in _ROLES), "")
        noun = fields.singular("_".join(word for word in words if word != verb))
        inputs, outputs = (
            fields.Schemas().fields(schemas.simplified(listed.get(key)))
            for key in ("inputSchema", "outputSchema")
        )
        hint = fields.table(listed.get("annotations")).get("readOnlyHint")
        return cls(listed["name"], offered, _ROLES.get(verb, ""), noun, inputs, outputs, hint)

    @property
    def required(self) -> list[str]:
        return [name for name, field in self.inputs.items() if field.required]

    @property
    def claims_to_read(self) -> bool:
        return self.read_only_hint is True

    @property
    def may_read(self) -> bool:
        """Whether it says that it only reads, or is named so and does not say otherwise."""
        return self.claims_to_read or (self.read_only_hint is None and self.role in ("get", "list"))

    def table(self) -> Table:
        """Begin its declaration."""
        table = Table()
        table.set(call=None if self.name == self.offered else {"tool": self.name})
        return table
