"""A resource: a few lines that stand for the tools that read and write one kind of record.

They expand to ordinary declarations, which are then checked, recorded and run like any others.
"""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import Field, model_validator

from counterfoil.support.errors import did_you_mean
from counterfoil.support.settings import Seconds, Settings
from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.remote.declarations import inputs
from counterfoil.tools.remote.declarations.model import OneOrMore

Operation = Literal["list", "get", "create", "update", "delete"]
Identifier = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]

_ANY_ID = {"type": ["string", "integer"]}
_CEL_KEYWORDS = (
    "as|break|const|continue|else|false|for|function|if|import|in|let|loop|namespace|null|"
    "package|return|true|var|void|while"
)


def literal(value: Json) -> str:
    """Write a text, or a list of texts, as a CEL literal."""
    return json.dumps(value, ensure_ascii=False)


def field_of(record: str, name: str) -> str:
    """Return the expression for a field, whatever characters its name has."""
    is_plain = re.fullmatch(rf"(?!({_CEL_KEYWORDS})\Z)[A-Za-z_]\w*", name, re.ASCII)
    return f"{record}.{name}" if is_plain else f"{record}[{literal(name)}]"


def template(source: str) -> str:
    return f"{{{{ {source} }}}}"


def passed_on(names: Iterable[str]) -> dict[str, Json]:
    """Return templates that send these arguments under their own names, if they are given."""
    return {name: template(_argument(name)) for name in names}


def _argument(name: str) -> str:
    source = field_of("args", name)
    return source if source == f"args.{name}" else f"{literal(name)} in args ? {source} : omit"


def plural_of(name: str) -> str:
    if re.search(r"[^aeiou]y$", name):
        return f"{name[:-1]}ies"
    return f"{name}es" if name.endswith(("s", "x", "ch", "sh")) else f"{name}s"


class Examples(Settings):
    """The field values with which `drill` creates a record, and then updates it."""

    create: dict[str, Json] | None = None
    update: dict[str, Json] | None = None


class Resource(Settings):
    """What is declared of a resource on any service. A transport's subclass adds the requests.

    In its methods, `own_id` is an expression for the record's id. By default that is an argument.
    """

    is_gone: ClassVar[str]
    """The condition under which a read shows that there is no such record."""

    fields: dict[str, Json] = Field(default_factory=dict)
    ids: dict[Identifier, Json] = Field(default_factory=dict)
    id: Identifier | None = None
    operations: tuple[Operation, ...] = get_args(Operation)
    plural: Annotated[str, Field(pattern=r"^[a-z0-9_]+$")] | None = None
    filters: dict[str, Json] = Field(default_factory=dict)
    create_only: tuple[str, ...] = ()
    update_only: tuple[str, ...] = ()
    write_only: tuple[str, ...] = ()
    always_send: tuple[str, ...] = ()
    reply_in: Identifier | None = None
    unique: str | None = None
    marker: str | None = None
    absent_after: Seconds | None = None
    null_clears: bool = True
    recreate: bool = False
    residue: OneOrMore[str] = ()
    example: Examples = Examples()
    drafted: bool = False

    @property
    def address(self) -> list[str]:
        """The arguments that name one record. The last is its own id."""
        return list(self.ids)

    @property
    def empty_value(self) -> Json:
        """What an update sends to empty a field."""
        return None

    def request(self, name: str, operation: Operation, own_id: str = "") -> dict[str, Json]:
        """Return the keys of an operation's request, but for the fields or filters that it has."""
        raise NotImplementedError

    def carrying(self, request: JsonObject, operation: Operation, values: JsonObject) -> JsonObject:
        """Add templates for fields or filters to a request."""
        raise NotImplementedError

    def child_reads(self) -> Sequence[tuple[str, JsonObject]]:
        """Return the name and the request of each list whose items are deleted with a record."""
        return ()

    def locked(self, name: str) -> JsonObject:
        """Return a tool's `resource` key, if its request does not show which record it writes."""
        return {}

    @property
    def id_field(self) -> str:
        return self.id or next((key for key in self.address[-1:] if key in self.fields), "id")

    @property
    def caller_chooses_id(self) -> bool:
        return self.id_field in self.fields

    @property
    def creatable(self) -> list[str]:
        return [name for name in self.fields if name not in self.update_only]

    @property
    def updatable(self) -> list[str]:
        # A new id would move the record away from where its undo looks for it.
        fixed = (*self.create_only, *self.write_only, self.id_field)
        return [name for name in self.fields if name not in fixed]

    def input_of(self, names: Iterable[str]) -> dict[str, Json]:
        """Return the inputs for these arguments of the address."""
        return {name: self.ids.get(name, _ANY_ID) for name in names}

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        required = {}
        for name, declared in (*self.ids.items(), *self.filters.items(), *self.fields.items()):
            try:
                required[name] = inputs.field_schema(declared)[1]
            except ValueError as error:
                raise ValueError(f"for '{name}', {error}") from None
        named = (*self.create_only, *self.update_only, *self.write_only, *self.always_send)
        for name in {*named, *filter(None, [self.unique])} - self.fields.keys():
            advice = did_you_mean(name, self.fields).rstrip(".")
            raise ValueError(f"'{name}' is not in `fields`. {advice}".rstrip(". "))
        for name in self.fields.keys() & set(self.address):
            if (name, name) != (self.address[-1], self.id_field):
                raise ValueError(f"'{name}' is both a field and a part of the address")
        for name in filter(None, (self.unique, self.id_field if self.caller_chooses_id else None)):
            if "create" in self.operations and not required[name]:
                raise ValueError(f"'{name}' tells its records apart, so it cannot be optional")
        if self.marker in self.fields:
            raise ValueError("its `marker` holds an effect's id, so it cannot be in `fields`")
        return self

    @model_validator(mode="after")
    def _check_operations(self) -> Self:
        if "update" in self.operations and not self.updatable:
            raise ValueError("it has no field to update. Add `fields`, or list its `operations`")
        if "create" in self.operations and not self.address:
            raise ValueError("it has no id, so its `operations` cannot include 'create'")
        if self.recreate and not {"create", "delete"} <= set(self.operations):
            raise ValueError("`recreate` needs both 'create' and 'delete' in `operations`")
        return self
