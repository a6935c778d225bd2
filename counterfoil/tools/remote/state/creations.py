"""Finding the object that a call created, to check it for later edits if there is no guard.

It is read with the first of these that shows it: `verify`, the undo tool's `before` or `verify`, a
GET of the path that the undo deletes, `before`, `lookup`.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from counterfoil.support.expressions import Unevaluable
from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.remote.declarations.model import DeclaredRead, DeclaredTool
from counterfoil.tools.remote.service import replies
from counterfoil.tools.remote.service.paging import PagedRead
from counterfoil.tools.remote.service.transport import RemoteRequest, Reply, Transport
from counterfoil.tools.remote.state.prior_state import PriorState
from counterfoil.tools.remote.state.record import EffectRecord, Part, is_removal
from counterfoil.tools.remote.values import comparison, templates
from counterfoil.tools.remote.values.comparison import Difference, FieldIndex

_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*")


@dataclass(frozen=True)
class Creation:
    """The object that an undo will act on, and the reads that may show it."""

    part: Part
    ids: set[str]
    """The values by which the undo identifies the object."""
    reads: dict[str, PagedRead]
    """The candidate reads, most direct first, keyed by where each is declared. The keys are
    stored."""
    is_removed: bool
    """Every call of the undo is a deletion."""

    @classmethod
    def of(cls, transport: Transport, record: EffectRecord, part: Part) -> "Creation | None":
        """Identify what a part created. Raises `Unevaluable`.

        Returns None unless the undo uses an id from the call's result, or deletes something.
        """
        tool, values = record.manifest[part.tool], record.values(part)
        from_result: set[str] = set()
        deleted: set[str] = set()
        removals = []
        reads = dict(_reads(transport, tool, values, {"verify": tool.verify}))
        for undo_call in tool.undo_calls(values):
            arguments = templates.render(undo_call.arguments, values)
            request = undo_request(transport, record, undo_call.tool, arguments)
            removals.append(is_removal(undo_call.tool, request))
            for name, template in undo_call.arguments.items():
                uses = templates.names_used(template)
                if "result" in uses:
                    from_result |= comparison.ids_in(arguments.get(name))
                if removals[-1] and uses & {"args", "result"}:
                    deleted |= comparison.ids_in(arguments.get(name))
            for source, read in _undo_reads(transport, record, undo_call.tool, arguments, request):
                reads.setdefault(source, read)
        if (prior := PriorState(transport, record, part)).is_saved:
            reads["before"] = prior.reads()[-1]
        reads.update(_reads(transport, tool, values, {"lookup": tool.lookup}))
        is_new = from_result - comparison.ids_in(part.args)
        if ids := from_result if is_new else deleted:
            return cls(part, ids, reads, all(removals))
        return None

    def is_addressed(self, read: PagedRead) -> bool:
        """Whether a read asks for the object itself, as opposed to a list that may contain it."""
        return self.ids <= read.request.terms

    async def fetch(self, read: PagedRead) -> Reply:
        """Send a read. A list is read no further if its first page has the object."""

        def is_enough(first: Reply) -> bool:
            return not self.is_addressed(read) and self.object_in(read, first) is not None

        return await read.joined(is_enough)

    def object_in(self, read: PagedRead, reply: Reply) -> Json:
        """Pick the object out of a reply, or return None if the reply does not show it."""
        if reply.missing or self.is_addressed(read):
            return reply.body if not reply.missing else None
        wanted, result = self.ids - read.request.terms, FieldIndex(self.part.result)
        holders = [
            candidate
            for candidate in comparison.objects_in(reply.body)
            if wanted
            <= {str(value) for value in candidate.values() if comparison.could_be_id(value)}
        ]
        # Another object may have the same number in some other field, so take the one that is most
        # like the call's result.
        return max(
            holders,
            key=lambda candidate: sum(result.has_field(*field) for field in candidate.items()),
            default=None,
        )

    def is_gone(self, read: PagedRead, reply: Reply) -> bool:
        """Whether a reply proves the object deleted. The read must have shown it earlier."""
        made = self.part.made
        if made is None or not self.is_addressed(read):
            return False
        was_listed = not replies.is_empty_list(made.record)
        return reply.missing or (was_listed and replies.is_empty_list(reply.body))

    def as_asked(self, created: Json) -> Json:
        """Blank out the values that the call does not explain, since they may be someone else's."""
        sent = FieldIndex(self.part.args, self.part.request.payload)

        def kept(name: str, value: Json) -> Json:
            if isinstance(value, dict):
                return {key: kept(key, child) for key, child in value.items()}
            if isinstance(value, list):
                return [kept(name, child) for child in value]
            text = str(value)
            is_time = _TIME.fullmatch(text) or comparison.normalise_name(name).startswith("created")
            is_own = sent.has_value(value) or not self.ids.isdisjoint(text.split("/"))
            return value if not value or is_own or is_time else None

        return kept("", created)

    def later_work(self, current: Json) -> list[Difference]:
        """Return the edits that have been made to the object since the call."""
        part = self.part
        if part.made:
            return comparison.edits(part.made.record, current)
        # The object was not read after the call, so only the request and its reply are known.
        sent, answered, now = (
            self.own_fields(value) for value in (part.request.payload, part.result, current)
        )
        echoed = bool(sent) and sent.keys() <= answered.keys()
        known = {**sent, **answered}
        return [
            change
            for change in comparison.edits(known, now)
            if change.place[0] in now and (echoed or change.place[0] in known)
        ]

    def own_fields(self, value: Json) -> dict[str, Json]:
        """Return the object's own fields, unwrapped from any envelope."""
        objects = comparison.objects_in(value)
        own = (
            candidate
            for candidate in objects
            if not self.ids.isdisjoint(map(str, candidate.values()))
        )
        return next(own, objects[0] if objects else {})


def undo_request(
    transport: Transport, record: EffectRecord, tool: str, arguments: Json
) -> RemoteRequest | None:
    """Render the request of one undo call, or return None if that needs a read first."""
    values = {"args": arguments, "effect": record.effect("")}
    try:
        return transport.render(record.manifest[tool].call.request, values)
    except Unevaluable:
        return None


def _reads(
    transport: Transport,
    tool: DeclaredTool,
    values: JsonObject,
    checks: Mapping[str, DeclaredRead | None],
) -> Iterator[tuple[str, PagedRead]]:
    """Yield a read for each check that is declared and can be filled in."""
    for source, check in checks.items():
        with suppress(Unevaluable):
            if check:
                yield source, PagedRead.of(transport, tool, check, values)


def _undo_reads(
    transport: Transport,
    record: EffectRecord,
    name: str,
    arguments: Json,
    request: RemoteRequest | None,
) -> Iterator[tuple[str, PagedRead]]:
    """Yield the reads that an undo call's own tool offers for the object."""
    tool, values = record.manifest[name], {"args": arguments, "effect": record.effect("")}
    checks = {f"{name}.before": next(iter(tool.before), None), f"{name}.verify": tool.verify}
    yield from _reads(transport, tool, values, checks)
    if request and request.removes and (same := transport.read_of(request)):
        yield f"{name}.call", PagedRead(transport, tool, None, values, same)
