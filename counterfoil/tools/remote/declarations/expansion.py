"""Expanding a resource into the tables of its tools."""

from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.remote.declarations import inputs
from counterfoil.tools.remote.declarations.shorthand import (
    Operation,
    Resource,
    field_of,
    literal,
    passed_on,
    plural_of,
    template,
)

_ABSENT_AFTER_SECONDS = 60


def tools_of(name: str, resource: Resource) -> dict[str, JsonObject]:
    """Return the table of each tool that a resource stands for, by the tool's name."""
    return _Expansion(name, resource).tools()


class _Expansion:
    def __init__(self, name: str, resource: Resource) -> None:
        self._name = name
        self._resource = resource
        self._noun = name.replace("_", " ")
        self._parents, self._own = resource.address[:-1], resource.address[-1:]
        self._undoes_creation = {"create", "delete"} <= set(resource.operations)
        self._shown = [field for field in resource.fields if field not in resource.write_only]
        self._now = self._record_in("response.body")
        seconds = _ABSENT_AFTER_SECONDS if resource.absent_after is None else resource.absent_after
        self._absent_after = {"absent_after": f"{seconds:f}s"}

    def tools(self) -> dict[str, JsonObject]:
        name, resource = self._name, self._resource
        makers = {
            "list": (f"list_{resource.plural or plural_of(name)}", self._list),
            "get": (f"get_{name}", self._get),
            "create": (f"create_{name}", self._create),
            "update": (f"update_{name}", self._update),
            "delete": (f"delete_{name}", self._delete),
        }
        tools = {tool: make() for key, (tool, make) in makers.items() if key in resource.operations}
        if self._undoes_creation:
            removal = {**self._removal(), "before": self._without_children()}
            tools[f"remove_new_{name}"] = {"hidden": True, **removal}
        return tools

    def _record_in(self, body: str) -> str:
        return field_of(body, self._resource.reply_in) if self._resource.reply_in else body

    def _request(self, operation: Operation, values: JsonObject | None = None) -> JsonObject:
        request = self._resource.request(self._name, operation)
        return request if values is None else self._resource.carrying(request, operation, values)

    def _undone_by(self, kind: str, tool: str, arguments: JsonObject, *residue: str) -> JsonObject:
        return {
            "class": "compensatable" if self._resource.residue else kind,
            "drafted": self._resource.drafted,
            "undo": {"tool": f"{tool}_{self._name}", "arguments": arguments},
            "residue": [*residue, *self._resource.residue],
        }

    def _list(self) -> JsonObject:
        resource = self._resource
        return {
            "description": f"List {(resource.plural or plural_of(self._name)).replace('_', ' ')}.",
            "class": "read",
            "input": {**resource.filters, **resource.input_of(self._parents)},
            "call": self._request("list", passed_on(resource.filters)),
        }

    def _get(self) -> JsonObject:
        return {
            "description": f"One {self._noun}.",
            "class": "read",
            "input": self._resource.input_of(self._resource.address),
            "call": self._request("get"),
        }

    def _create(self) -> JsonObject:
        resource, names = self._resource, self._resource.creatable
        source = "args" if resource.caller_chooses_id else self._record_in("result")
        new_id = field_of(source, resource.id_field)
        marked = {resource.marker: template("effect.id")} if resource.marker else {}
        read = resource.request(self._name, "get", new_id)
        # A read leaves out some fields that a service takes, and that is no sign of a failure.
        shown = f"picked(picked(args, {literal(self._shown)}), {self._now})"
        as_sent = f"alike(picked({self._now}, {shown}), {shown})"
        tool = {
            "description": f"Create one {self._noun}.",
            "input": {**resource.input_of(self._parents), **{n: resource.fields[n] for n in names}},
            "call": self._request("create", {**passed_on(names), **marked}),
            "verify": {**read, "expect": as_sent, "reason": self._not_as_sent},
            **(self._by_id(read, as_sent) if resource.caller_chooses_id else self._by_list()),
        }
        if not self._undoes_creation:
            return tool
        arguments = {**passed_on(self._parents), self._own[0]: template(new_id)}
        undone = self._undone_by("compensatable", "remove_new", arguments)
        return {**tool, "may_reuse": True, **undone, **self._example("create")}

    @property
    def _not_as_sent(self) -> str:
        return f"The {self._noun} is not as it was sent."

    def _by_id(self, read: JsonObject, as_sent: str) -> JsonObject:
        """Refuse an id that is taken, since an undo would delete that record. Look the id up."""
        gone = self._resource.is_gone
        matches = f"{gone} ? false : {as_sent} ? true : null"
        return {
            "before": {**read, "expect": gone, "reason": f"That {self._noun} exists already."},
            "lookup": {**read, "matches": matches, **self._absent_after},
        }

    def _by_list(self) -> JsonObject:
        """Find a new record in its list, by its marker or else by its unique field."""
        resource, read = self._resource, self._request("list")

        def having(field: str, value: str) -> str:
            test = f"{literal(field)} in r && alike({field_of('r', field)}, {value})"
            return f"items(response.body).filter(r, {test})"

        keys: dict[str, Json] = {}
        matches = ""
        if resource.unique:
            matches = having(resource.unique, field_of("args", resource.unique))
            named = template(literal(resource.unique))
            reason = f"Another {self._noun} has that {named}."
            keys["before"] = {**read, "keep": "[]", "expect": f"{matches} == []", "reason": reason}
            keys["by_field"] = True
        if matches := having(resource.marker, "effect.id") if resource.marker else matches:
            if resource.reply_in:
                matches += f".map(r, {{{literal(resource.reply_in)}: r}})"
            # A list may be paged or filtered in ways that do not show, so only a person can say
            # that it proves absence.
            absent = {} if resource.absent_after is None else self._absent_after
            keys["lookup"] = {**read, "matches": matches, **absent}
        return keys

    def _update(self) -> JsonObject:
        resource, names, read = self._resource, self._resource.updatable, self._request("get")
        was, given = self._record_in("before.body"), f"picked(args, {literal(names)})"
        as_sent = f"alike({self._now}, {given})"
        untouched = f"picked({self._now}, {given}) == picked({was}, {given})"
        sent, restored = passed_on(names), passed_on(resource.address)
        for name in names:
            key, old = literal(name), field_of(was, name)
            value = f"{key} in {was} && {old} != null ? {old} : {literal(resource.empty_value)}"
            restored[name] = template(f"!({key} in args) ? omit : {value}")
            if name in resource.always_send:
                sent[name] = template(f"{key} in args ? {field_of('args', name)} : {old}")
        optional = {name: _optional(resource.fields[name]) for name in names}
        # If the fields are neither as sent nor as they were, someone else has written, and the
        # lookup cannot tell whether this call did.
        matches = f"{as_sent} ? true : {untouched} ? false : null"
        return {
            "description": f"Change some fields of one {self._noun}.",
            "input": {**resource.input_of(resource.address), **optional},
            "idempotent": True,
            "by_field": True,
            "before": {**read, "expect": f"size({given}) > 0", "reason": "Give a field to change."},
            "call": self._request("update", sent),
            "lookup": {**read, "matches": matches, **self._absent_after},
            "verify": {**read, "expect": as_sent, "reason": self._not_as_sent},
            **resource.locked(self._name),
            **({} if resource.null_clears else self._asks_before_filling(given, was)),
            **self._undone_by("reversible", "update", restored),
            **self._example("update"),
        }

    def _asks_before_filling(self, given: str, was: str) -> JsonObject:
        unset = f"{given}.filter(k, !(k in {was}) || {was}[k] == null)"
        listed = template(f"{unset}.join(', ')")
        reason = f"it sets {listed}, which an undo may be unable to empty again"
        return {"approve": {"name": "fills_field", "when": f"{unset} != []", "reason": reason}}

    def _removal(self) -> JsonObject:
        resource, read = self._resource, self._request("get")
        return {
            "input": resource.input_of(resource.address),
            "call": self._request("delete"),
            "lookup": {**read, "matches": resource.is_gone, **self._absent_after},
            "verify": {**read, "expect": resource.is_gone, "reason": "It is still there."},
            **resource.locked(self._name),
        }

    def _without_children(self) -> list[JsonObject]:
        """Return reads that refuse a deletion which would take other records with it."""
        return [
            {
                **read,
                "expect": "items(response.body) == []",
                "reason": f"Deleting the {self._noun} would delete its {children} too.",
            }
            for children, read in self._resource.child_reads()
        ]

    def _delete(self) -> JsonObject:
        resource, exists = self._resource, {**self._request("get"), "expect": "true"}
        tool = {"description": f"Delete one {self._noun}.", "before": exists, **self._removal()}
        if not resource.recreate:
            return tool
        reads = [exists, *self._without_children()]
        was = self._record_in("before[0].body" if reads[1:] else "before.body")
        arguments = passed_on(self._parents)
        for name in (field for field in resource.creatable if field in self._shown):
            old = field_of(was, name)
            arguments[name] = template(f"{literal(name)} in {was} && {old} != null ? {old} : omit")
        residue = f"The {self._noun} is a new record, with only the fields that creating one takes."
        undone = self._undone_by("compensatable", "create", arguments, residue)
        return {**tool, "before": reads, **undone, **self._example("delete")}

    def _example(self, operation: Operation) -> JsonObject:
        """Return a tool's `example` key. Without a way to create a record, `--set` names one."""
        resource, values = self._resource, self._resource.example
        creates = self._undoes_creation and values.create is not None
        if "get" not in resource.operations or not (
            values.update if operation == "update" else creates
        ):
            return {}
        address: dict[str, Json] = {}
        example: dict[str, Json] = {}
        if creates:
            made = {"id": "made", "tool": f"create_{self._name}", "arguments": values.create}
            path = ".".join(filter(None, ("made", resource.reply_in, resource.id_field)))
            # `--set` goes by an argument's name, and must not aim this at another record.
            (own_id,) = self._own
            given = (values.create or {}).get(own_id) if own_id == resource.id_field else None
            address[own_id] = {"$from": path} if given is None else given
            example = {"makes": "made"} if operation == "create" else {"given": [made]}
            example |= {"remakes": "made"} if operation == "delete" else {}
        own = {"create": values.create, "update": {**address, **(values.update or {})}}
        compared = [n for n in self._shown if operation != "delete" or n in resource.creatable]
        example["arguments"] = own.get(operation, address)
        example["read"] = {"tool": f"get_{self._name}", "arguments": address}
        # An undo empties a field that was absent, and a read may then show it as null.
        seen = self._record_in("result")
        filled = f"{literal(compared)}.filter(k, k in {seen} && {seen}[k] != null)"
        example["compare"] = f"picked({seen}, {filled})"
        return {"example": example}


def _optional(declared: Json) -> JsonObject:
    """Make an input optional, and drop its default, which an update would otherwise send."""
    schema, _ = inputs.field_schema(declared)
    return {**{key: value for key, value in schema.items() if key != "default"}, "optional": True}
