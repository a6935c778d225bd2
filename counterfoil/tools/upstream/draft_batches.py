"""Drafting the undos of two tools that create and delete whole lists of records."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from counterfoil.support.values import Json
from counterfoil.tools.remote.declarations.names import snake_case
from counterfoil.tools.remote.declarations.shorthand import field_of, literal, template
from counterfoil.tools.remote.drafting.fields import Field, first_samples, singular
from counterfoil.tools.remote.drafting.toml_text import Table
from counterfoil.tools.upstream.listed_tools import ListedTool


@dataclass(frozen=True)
class Batch:
    create: ListedTool
    delete: ListedTool
    read: ListedTool
    """It takes no argument, and shows all the records."""
    records: Field
    """The argument of `create`. The read's list has the same name."""
    targets: Field
    """The argument of `delete`."""
    key: str | None
    """The field whose values `delete` takes, or None if it takes whole records."""

    @classmethod
    def of(cls, roles: dict[str, ListedTool], tools: Sequence[ListedTool]) -> Self | None:
        create, delete = roles.get("create"), roles.get("delete")
        if not (create and delete and len(create.inputs) == len(delete.inputs) == 1):
            return None
        (records,), (targets,) = create.inputs.values(), delete.inputs.values()
        fields = records.item.inner
        reads = (tool for tool in tools if tool.claims_to_read and not tool.required)
        read = next((tool for tool in reads if records.name in tool.outputs), None)
        last_word = singular(snake_case(targets.name).rpartition("_")[2])
        key = last_word if last_word in fields and fields[last_word].required else None
        fits = targets.item.inner.keys() == (set() if key else fields.keys())
        if not (read and fields and fits and targets.kind == "array"):
            return None
        return cls(create, delete, read, records, targets, key)

    @property
    def writes(self) -> dict[str, ListedTool]:
        return {"create": self.create, "delete": self.delete}

    def tables(self) -> dict[str, Table]:
        return {self.create.offered: self._creating(), self.delete.offered: self._deleting()}

    @property
    def _stored(self) -> str:
        return field_of("response.body", self.records.name)

    @property
    def _writable(self) -> str:
        return f"picked(r, {literal(list(self.records.item.inner))})"

    @property
    def _identity(self) -> str:
        """What `delete` takes for the record `r`."""
        return field_of("r", self.key) if self.key else self._writable

    def _all_stored(self, records: str) -> str:
        return f"{records}.all(a, {self._stored}.exists(r, alike(r, a)))"

    def _begun(self, tool: ListedTool) -> Table:
        table = tool.table()
        table.set(**{"class": "compensatable"}, drafted=True, idempotent=True)
        return table

    def _reading(self, **keys: str) -> dict[str, str]:
        return {"tool": self.read.name, **keys}

    def _creating(self) -> Table:
        sent = field_of("args", self.records.name)
        identities = f"{sent}.map(r, {self._identity})"
        found = f"{self._stored}.filter(r, {self._identity} in {identities})"
        unedited = f"{found}.all(r, {sent}.exists(a, alike(r, a) && alike(a, {self._writable})))"
        matches = f"{self._all_stored(sent)} ? [args] : {found} == [] ? [] : null"
        table = self._begun(self.create)
        table.set(
            before=self._reading(keep="[]", expect=f"{found} == []", reason="One exists already."),
            lookup=self._reading(matches=matches, absent_after="1m"),
            verify=self._reading(expect=self._all_stored(sent)),
            guard=self._reading(
                undone_when=f"{found} == []", expect=unedited, reason="One has been edited since."
            ),
            undo=_call(self.delete, self.targets, template(identities)),
            example=self._example({self.records.name: [self._sample]}),
        )
        return table

    def _deleting(self) -> Table:
        named = field_of("args", self.targets.name)
        found = f"{self._stored}.filter(r, {self._identity} in {named})"
        before = self._reading(keep=f"{found}.map(r, {self._writable})")
        others = [
            n for n, f in self.read.outputs.items() if n != self.records.name and f.item.inner
        ]
        if self.key and others:
            # Deleting a record may delete those that name it, and the undo would not restore them.
            before["expect"] = " && ".join(
                f"{field_of('response.body', name)}.all(r, !r.exists(k, r[k] in {named}))"
                for name in others
            )
            before["reason"] = (
                f"First delete the {template(literal(', '.join(others)))} that name it."
            )
        target = self._sample.get(self.key, "") if self.key else self._sample
        given = [{"tool": self.create.offered, "arguments": {self.records.name: [self._sample]}}]
        undo = _call(self.create, self.records, template("before.body"))
        matches = f"{found} == [] ? [args] : {self._all_stored('before.body')} ? [] : null"
        table = self._begun(self.delete)
        table.ask(
            f"Does it delete anything that {self.read.name} does not show? Say so in `residue`."
        )
        table.set(
            before=before,
            lookup=self._reading(matches=matches, absent_after="1m"),
            verify=self._reading(expect=f"{found} == []"),
            guard=self._reading(
                undone_when=self._all_stored("before.body"),
                expect=f"{found} == []",
                reason="Another has taken its place since.",
            ),
            undo={"when": "before.body != []", **undo},
            example={"given": given, **self._example({self.targets.name: [target]})},
        )
        return table

    @property
    def _sample(self) -> dict[str, Json]:
        return first_samples(self.records.item.inner)

    def _example(self, arguments: Json) -> dict[str, Json]:
        return {"arguments": arguments, "read": {"tool": self.read.offered}}


def _call(tool: ListedTool, argument: Field, value: str) -> dict[str, Json]:
    return {"tool": tool.offered, "arguments": {argument.name: value}}
