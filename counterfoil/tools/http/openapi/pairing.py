"""Finding the operations that list, read, create, update and delete one kind of record."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from counterfoil.tools.http.openapi.operations import PARAMETER, Operation
from counterfoil.tools.remote.declarations.names import snake_case
from counterfoil.tools.remote.declarations.shorthand import plural_of
from counterfoil.tools.remote.drafting.fields import singular
from counterfoil.tools.remote.drafting.resources import Fields, Pairing, id_field, unwrapped
from counterfoil.tools.remote.drafting.toml_text import Table


class Routes:
    """Operations by method and path, whatever the path's parameters are called."""

    def __init__(self, operations: Iterable[Operation]) -> None:
        self._all = {(each.method, _shape(each.path)): each for each in operations}
        self._under: dict[str, list[Operation]] = {}
        for (method, shape), operation in self._all.items():
            parent, _, last = shape.rpartition("/")
            if method == "GET" and "{" not in last and ("POST", shape) in self._all:
                self._under.setdefault(parent, []).append(operation)

    def find(self, method: str, path: str) -> Operation | None:
        return self._all.get((method, _shape(path)))

    def lists_under(self, path: str) -> list[Operation]:
        """Return the lists just below a path that things can be added to."""
        return [each for each in self._under.get(_shape(path), ()) if _is_list(each)]


def _shape(path: str) -> str:
    return PARAMETER.sub("{}", path).rstrip("/")


def _is_list(read: Operation) -> bool:
    """Whether a read gives a list, bare or in an envelope, or does not say what it gives."""
    fields = read.reply.inner
    holds_one = "id" not in fields and any(field.kind == "array" for field in fields.values())
    return read.reply.kind in ("array", None) or holds_one


def nouns_in(path: str) -> list[str]:
    """Return a path's words in the singular. In `/users/name/{name}`, that is `user_by_name`."""
    nouns: list[str] = []
    for word in filter(None, map(snake_case, PARAMETER.sub("", path).split("/"))):
        is_key = nouns and word in ("id", "name", "slug")
        nouns.append(f"{nouns.pop()}_by_{word}" if is_key else singular(word))
    return nouns


def with_plain_names(path: str, taken: Collection[str], own: str = "") -> str:
    """Give a path's parameters names that can stand in an expression, and that no field has.

    The last may keep the name `own`. A bare `id` is renamed too, so that `--set` can tell one
    resource's from another's.
    """
    used = {*taken, "id"}

    def renamed(found: re.Match[str]) -> str:
        name = re.sub(r"\W+", "_", found[1], flags=re.ASCII).lstrip("0123456789_") or "id"
        if name == own and name != "id" and "{" not in path[found.end() :]:
            return f"{{{name}}}"
        while name in used:
            noun = next(reversed(nouns_in(path[: found.start()])), "").lstrip("0123456789_")
            name = f"{noun or 'path'}_{name}"
        used.add(name)
        return f"{{{name}}}"

    return PARAMETER.sub(renamed, path)


def _writable(fields: Fields) -> Fields:
    return {name: field for name, field in fields.items() if not field.schema.get("readOnly")}


class Candidate:
    """A read of one record, with the operations around it that fit a resource."""

    def __init__(self, read: Operation, routes: Routes) -> None:
        self.read = read
        self.nouns = nouns_in(read.path) or ["record"]
        self._reply_in, record = unwrapped(read.reply.inner, self.nouns[-1])
        self._used: dict[str, Operation] = {"get": read}
        self._request_in: str | None = None
        self._encoding: str | None = None
        names = PARAMETER.findall(read.path)
        own, certain = "id", True
        if names:
            undescribed = read.description.schemas.field(names[-1], None)
            own, certain = id_field(read.parameters("path").get(names[-1], undescribed), record)
        self.pairing = Pairing(record, own, certain, None, None, None, deletes=False)
        parent, _, last = read.path.rstrip("/").rpartition("/")
        is_member = bool(PARAMETER.fullmatch(last))
        for method in ("PATCH", "PUT", "POST")[: 2 + is_member]:
            self._add_update(routes.find(method, read.path))
        if is_member:
            self._add_create(routes.find("POST", parent))
            self._add_list(routes.find("GET", parent))
        if (delete := routes.find("DELETE", read.path)) and not (
            _needs_query(delete) or any(field.required for field in delete.body.inner.values())
        ):
            self._take("delete", delete, replace(self.pairing, deletes=True))

    @property
    def operations(self) -> list[Operation]:
        return list(self._used.values())

    @property
    def has_an_undo(self) -> bool:
        return "update" in self._used or {"create", "delete"} <= self._used.keys()

    def _take(self, role: str, operation: Operation, pairing: Pairing) -> None:
        self._used[role], self.pairing = operation, pairing
        if role in ("create", "update"):
            self._encoding = operation.encoding
            self._request_in = unwrapped(operation.body.inner, self.nouns[-1])[0]

    def _fields_of(self, write: Operation) -> Fields:
        """Return a write's fields, or none if it is not sent like the resource's other write."""
        wrapper, fields = unwrapped(write.body.inner, self.nouns[-1])
        differs = self._encoding and (write.encoding, wrapper) != (self._encoding, self._request_in)
        return (
            {} if differs or write.encoding == "other" or _needs_query(write) else _writable(fields)
        )

    def _add_update(self, write: Operation | None) -> None:
        if write and "update" not in self._used:
            pairing = replace(self.pairing, update=(fields := self._fields_of(write)))
            # A PUT would erase a field that cannot be read and sent back.
            erases = write.method == "PUT" and not all(
                field.is_shown_in(pairing.record) for field in fields.values()
            )
            if pairing.can_update and not erases:
                self._take("update", write, pairing)

    def _add_create(self, write: Operation | None) -> None:
        if write and (fields := self._fields_of(write)):
            pairing = replace(self.pairing, create=fields)
            answer = unwrapped(write.reply.inner, self.nouns[-1])[1] or pairing.record
            if pairing.id in pairing.creatable or pairing.id in answer or not answer:
                self._take("create", write, pairing)

    def _add_list(self, read: Operation | None) -> None:
        if read and _is_list(read) and not _needs_query(read):
            self._take("list", read, replace(self.pairing, filters=read.parameters("query")))

    def table(self, name: str, everything: Routes) -> Table:
        pairing, table = self.pairing, Table()
        taken = (*pairing.creatable, *pairing.updatable)
        path = with_plain_names(self.read.path, taken, pairing.id)
        table.set(path=path)
        if around := self._used.get("create") or self._used.get("list"):
            parent = path.rstrip("/").rpartition("/")[0]
            if around.path.endswith("/") != path.endswith("/"):
                table.set(collection=parent + "/" * around.path.endswith("/"))
            plural = snake_case(parent.rpartition("/")[2])
            if "list" in self._used and name == singular(plural) != plural != plural_of(name):
                table.set(plural=plural)
        table.set(encoding=self._encoding if self._encoding == "form" else None)
        table.set(request_in=self._request_in, reply_in=self._reply_in)
        if update := self._used.get("update"):
            self._describe_update(update.method, table)
        pairing.describe(table)
        if {"create", "delete"} <= self._used.keys():
            children = [
                f"{path.rstrip('/')}/{child.path.split('/', path.rstrip('/').count('/') + 1)[-1]}"
                for child in everything.lists_under(self.read.path)
            ]
            table.ask(
                "What else goes when one is deleted? An undo deletes it only if these are empty.",
                **({} if children else {"children": [f"{path.rstrip('/')}/comments"]}),
            )
            table.set(children=children)
        pairing.ask_about_deleting(table)
        return table

    def _describe_update(self, method: str, table: Table) -> None:
        fields = self.pairing.update or {}
        table.set(update=None if method == "PATCH" else method)
        if method == "PUT":
            table.set(read_only=[name for name in self.pairing.record if name not in fields])
        else:
            table.set(always_send=[n for n, f in self.pairing.updatable.items() if f.required])


def _needs_query(operation: Operation) -> bool:
    return any(field.required for field in operation.parameters("query").values())


def candidates(chosen: Collection[Operation]) -> Iterator[Candidate]:
    """Yield the resources among some operations. No operation is in two of them."""
    routes, used = Routes(chosen), set[str]()
    reads = (each for each in chosen if each.method == "GET" and not _needs_query(each))
    for read in (each for each in reads if each.reply.kind in ("object", None)):
        found = Candidate(read, routes)
        lines = {operation.line for operation in found.operations}
        if found.has_an_undo and used.isdisjoint(lines):
            used |= lines
            yield found
