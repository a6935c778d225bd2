"""Drafting a resource from the fields that its read shows and that its writes take."""

from collections.abc import Mapping
from dataclasses import dataclass

from counterfoil.support.values import Json
from counterfoil.tools.remote.declarations.names import snake_case
from counterfoil.tools.remote.drafting.fields import Field, first_samples
from counterfoil.tools.remote.drafting.toml_text import Table

Fields = Mapping[str, Field]

_UNIQUE = ("name", "key", "slug", "email", "username")
_OTHER_IDS = ("id", "uuid", "key", "slug", "name", "login", "username", "title")


def id_field(argument: Field, record: Fields) -> tuple[str, bool]:
    """Find the field whose value an address takes, and say whether that is certain."""
    name = snake_case(argument.name)
    fields = {snake_case(field): field for field in record or ("id",)}
    if name in fields:
        return fields[name], True
    words = ["number" if word == "index" else word for word in name.split("_")]
    if words[-1] in fields and "or" not in words:
        return fields[words[-1]], words[-1] != "number"
    for guess in (fields[key] for key in _OTHER_IDS if key in fields):
        if not record or argument.kind in (None, record[guess].kind):
            return guess, False
    return "id", False


def unwrapped(fields: Fields, noun: str) -> tuple[str | None, Fields]:
    """Return the key under which a body holds its record, if it does, and the record's fields."""
    if fields.keys().isdisjoint(_OTHER_IDS):
        for name in (name for name in ("data", "result", "item", noun) if name in fields):
            if inner := fields[name].inner:
                return name, inner
    return None, fields


@dataclass(frozen=True)
class Pairing:
    """The operations on one kind of record. One that the service lacks is None."""

    record: Fields
    """What a read shows. It is empty if that is not described."""
    id: str
    id_is_certain: bool
    filters: Fields | None
    create: Fields | None
    update: Fields | None
    deletes: bool

    @property
    def creatable(self) -> Fields:
        return {n: f for n, f in (self.create or {}).items() if n != self.id or f.required}

    @property
    def updatable(self) -> Fields:
        given = (self.update or {}).items()
        return {n: f for n, f in given if n != self.id and f.is_shown_in(self.record)}

    @property
    def can_update(self) -> bool:
        """Whether an update can be undone: every field that it has to send can be read first."""
        needed = (field for field in (self.update or {}).values() if field.required)
        return bool(self.updatable) and all(field.is_shown_in(self.record) for field in needed)

    def describe(self, table: Table) -> None:
        """Add the keys and questions that a resource has on any service."""
        has = {"list": self.filters, "get": True, "create": self.create, "update": self.update}
        operations = [name for name, given in has.items() if given is not None]
        operations += ["delete"] * self.deletes
        table.set(drafted=True, operations=operations if len(operations) < 5 else None)
        if self.create is not None and not self.id_is_certain:
            table.ask("Is this the field whose value names a record?")
        if self.id != "id" or (self.create is not None and not self.id_is_certain):
            table.set(id=self.id)
        self._add_fields(table)
        table.set(filters={n: f.declared() for n, f in (self.filters or {}).items()})
        self._add_example(table)
        if not all(field.schema.get("nullable") or field.required for field in self._optional):
            table.ask("Does sending null empty a field? Until you remove this, filling one waits.")
            table.set(null_clears=False)
        if self.create is not None and self.id not in self.creatable:
            self._ask_for_lookup(table)

    @property
    def _optional(self) -> list[Field]:
        """The fields that an update may find empty."""
        always = {name for name, field in self.creatable.items() if field.required}
        return [field for name, field in self.updatable.items() if name not in always]

    def _add_fields(self, table: Table) -> None:
        create, update = self.creatable, self.updatable
        fields = {name: field.declared() for name, field in create.items()}
        fields |= {n: f.declared(required=False) for n, f in update.items() if n not in create}
        unread = [
            n for n, f in create.items() if n not in update and not f.is_shown_in(self.record)
        ]
        fixed = [name for name in create if name not in (*update, *unread, self.id)]
        table.set(
            fields=fields,
            create_only=fixed if update else None,
            update_only=[name for name in update if self.create is not None and name not in create],
            write_only=unread,
        )
        if left := [name for name in self.update or () if name not in (*update, self.id)]:
            table.note(f"An update leaves out what no read could save: {', '.join(left)}.")

    def _add_example(self, table: Table) -> None:
        create = first_samples(self.creatable) if self.create is not None and self.deletes else None
        pairs = [(field, field.samples()) for field in self.updatable.values()]
        usable = [(field, pair) for field, pair in pairs if pair and pair[0] != pair[1]]
        example: dict[str, Json] = {} if create is None else {"create": create}
        if usable:
            field, (first, second) = min(usable, key=lambda entry: _risk(entry[0]))
            example["update"] = {field.name: second}
            if create is not None and field.name in self.creatable:
                create[field.name] = first
        needed = [name for name, field in self.creatable.items() if field.required]
        if create is not None and (unknown := [name for name in needed if name not in create]):
            table.ask(
                f"What can a drill give as {', '.join(unknown)}? Add that here, or use --set."
            )
        table.set(example=example)

    def _ask_for_lookup(self, table: Table) -> None:
        if self.filters is None:
            return table.note("With no list to look in, a creation whose reply is lost needs you.")
        named = (self.creatable[name] for name in _UNIQUE if name in self.creatable)
        if unique := next((f.name for f in named if f.required and f.is_shown_in(self.record)), ""):
            table.ask("Should no two share this field? It is how a lost creation is found.")
            return table.set(unique=unique)
        question = "Is there a spare text field? It would hold the id that finds a lost creation."
        return table.ask(question, marker="reference")

    def ask_about_deleting(self, table: Table) -> None:
        takes = (field for field in self.creatable.values() if field.required)
        if (
            self.create is not None
            and self.deletes
            and all(f.is_shown_in(self.record) for f in takes)
        ):
            question = "Does creating it again bring back all that matters? If not, deleting waits."
            table.ask(question, recreate=True)


def _risk(field: Field) -> int:
    """Rank a field by how likely a service is to refuse a made-up value. Free text is safest."""
    if field.is_free_text:
        return field.name.lower() in ("name", "title")
    return 2 if field.name == "tags" else 3 if field.kind in ("boolean", "integer") else 4
