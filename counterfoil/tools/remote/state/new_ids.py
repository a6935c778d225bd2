"""Following a deleted object that an undo has recreated under a new id.

Such an undo lists the old id among its resources. Before an earlier effect is undone, the ledger is
searched for the ids that the effect holds. That finds the new id in any process, and through any
number of redos.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from urllib.parse import quote

from counterfoil.registry.contract import Blobs, Undo
from counterfoil.registry.errors import Conflict
from counterfoil.registry.resources import Resource
from counterfoil.support.expressions import Unevaluable
from counterfoil.support.values import Json
from counterfoil.tools.remote.service.replies import Snapshot
from counterfoil.tools.remote.service.transport import RemoteRequest, Transport
from counterfoil.tools.remote.state import creations
from counterfoil.tools.remote.state.prior_state import PriorState
from counterfoil.tools.remote.state.record import EffectRecord, Part
from counterfoil.tools.remote.values import comparison, templates
from counterfoil.tools.remote.values.comparison import KeyPath, normalise_name

SUFFIX = "#recreated"
"""Added to a target to form the resource keys of old ids, which no path or declared resource can
collide with."""

_MOST_IDS_ASKED = 40
_ID_NAME = re.compile(r".*(id|number|key)")
_GENERIC_NAMES = ("id", "number", "key", "name", "uuid")


@dataclass(frozen=True)
class OldId:
    """A field of a deleted object that may get a new value when the object is recreated."""

    field: str
    value: Json
    record: dict[str, Json]
    argument: str | None
    """The deletion's argument that had this value, if any."""


def marker(transport: Transport, value: str = "", name: str = "") -> Resource:
    """Return the resource that stands for an old id. With no `value`, it covers all old ids."""
    return Resource(f"{transport.target}{SUFFIX}/{quote(value, safe='')}".rstrip("/"), name)


def old_ids(undo: EffectRecord) -> list[OldId]:
    """Return the ids that an undo may replace. Only the undo of a deletion has any."""
    removal = undo.undone
    if removal is None or not removal.removes or not undo.parts:
        return []
    subject = removal.request.subject
    if subject and any(_is_within(part.request.subject, subject) for part in undo.parts):
        return []
    given = {k: v for k, v in removal.args.items() if comparison.could_be_id(v)}
    responses = removal.before if isinstance(removal.before, list) else [removal.before]
    records = comparison.objects_in(
        [*(response["body"] for response in responses if response), removal.result]
    )
    found = [old for record in records for old in _ids_of(record, given)]
    found = found or [OldId(k, v, given, k) for k, v in given.items() if _is_id_name(k)]
    passed = [pair for part in undo.parts for pair in part.args.items()]
    kept: dict[tuple[str, str], OldId] = {}
    for old in found:
        # A value that is passed to the undo is kept, so it is not being replaced.
        if not any(
            str(value) == str(old.value)
            and (name in (old.field, old.argument) or _is_distinctive(value))
            for name, value in passed
        ):
            kept.setdefault((old.field, str(old.value)), old)
    return list(kept.values())


def _ids_of(record: dict[str, Json], given: dict[str, Json]) -> Iterator[OldId]:
    """Yield an object's id fields, if one of the deletion's arguments identifies the object."""
    named = False
    for field, value in record.items():
        names = [name for name, argument in given.items() if str(argument) == str(value)]
        if names and (field in names or _is_id_name(field)):
            named = True
            yield OldId(field, value, record, field if field in names else names[-1])
    if named and comparison.could_be_id(record.get("id")):
        yield OldId("id", record["id"], record, None)


def _is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(normalise_name(name)))


def _is_distinctive(value: Json) -> bool:
    """Whether a value mixes letters and digits, and so is unlikely to match by coincidence."""
    return isinstance(value, str) and all(
        re.search(pattern, value) for pattern in (r"\d", "[A-Za-z]")
    )


def _is_within(subject: str, outer: str) -> bool:
    return f"{subject}/".startswith(f"{outer}/")


def _recreated_object(undo: EffectRecord, old: OldId) -> dict[str, Json] | None:
    """Find the recreated object in what the undo read back or was answered."""
    sources = [undo.restored, *(part.result for part in undo.parts)]
    for record in (found for source in sources for found in comparison.objects_in(source)):
        if old.argument is None and not _share_a_field(old.record, record):
            continue
        if comparison.could_be_id(record.get(old.field)):
            return record
        if old.field != "id" and "id" not in old.record and "id" in record:
            return {**record, old.field: record["id"]}
    return None


def _share_a_field(old: dict[str, Json], new: dict[str, Json]) -> bool:
    """Whether two objects share a non-empty string field."""
    return any(isinstance(value, str) and value and new.get(k) == value for k, value in old.items())


def is_new_id_unknown(undo: EffectRecord) -> bool:
    """Whether an undo recreated an object, and the service did not report the new id."""
    passed = {str(value) for part in undo.parts for value in part.args.values()}
    named = [
        old_id for old_id in old_ids(undo) if old_id.argument and str(old_id.value) not in passed
    ]
    return bool(named) and not any(_recreated_object(undo, old) for old in named)


def follow(transport: Transport, undo: EffectRecord, record: EffectRecord, part: Part) -> Part:
    """Rewrite a part of `record` as if its object had always had the id that `undo` gave it."""
    for old in old_ids(undo):
        new = _recreated_object(undo, old)
        if new is not None and str(new[old.field]) != str(old.value):
            part = _Renaming(transport, undo, old, new).applied_to(record, part)
    return part


def ids_held(record: EffectRecord, part: Part) -> set[str]:
    """Return the values by which a part's undo might identify an object."""
    held = [part.args, part.result]
    with suppress(Unevaluable):
        values = record.values(part)
        calls = record.manifest[part.tool].undo_calls(values)
        held += [templates.render(call.arguments, values) for call in calls]
    return comparison.ids_in(held)


async def with_current_ids(
    transport: Transport, blobs: Blobs, undo: Undo, record: EffectRecord, part: Part
) -> Part:
    """Rewrite the part that is being undone with every new id that later undos have produced.

    Raises `Conflict` if a new id cannot be known, unless the undo is forced.
    """
    part, seen = replace(part, current_at=undo.of.sent_at), set()
    while True:
        held = ids_held(record, part)
        asked = held if len(held) <= _MOST_IDS_ASKED else [""]
        found = await undo.history.later([marker(transport, value) for value in asked])
        for later in (effect.recorded for effect in found if effect.recorded.effect not in seen):
            seen.add(later.effect)
            if later.undo is None:
                _refuse_unless_forced(
                    undo, f"The record of {later.effect}, which may have renamed it, is gone."
                )
                continue
            recreation = EffectRecord.of(later, blobs)
            # If the id was deleted before this part's object had it, it was another object's.
            if recreation.undone is None or recreation.undone.current_at < part.current_at:
                continue
            if is_new_id_unknown(recreation) and _refers_to_recreated(
                transport, recreation, record, part
            ):
                _refuse_unless_forced(
                    undo, f"{later.effect} recreated it, and its new id is not known."
                )
            if (moved := follow(transport, recreation, record, part)) != part:
                part = replace(moved, current_at=later.sent_at)
                break
        else:
            return part


def _refuse_unless_forced(undo: Undo, why: str) -> None:
    if not undo.force:
        raise Conflict(f"{why} Forcing its undo uses the old id.")


def _refers_to_recreated(
    transport: Transport, undo: EffectRecord, record: EffectRecord, part: Part
) -> bool:
    """Whether any of a part's requests addresses the object that `undo` recreated."""
    return bool(
        _count_addressing(requests_of(transport, record, part), _deletion_requests(transport, undo))
    )


def requests_of(transport: Transport, record: EffectRecord, part: Part) -> list[RemoteRequest]:
    """Return a part's declared reads and undo calls, as far as they can be filled in."""
    tool, values = record.manifest[part.tool], record.values(part)
    requests: list[RemoteRequest | None] = []
    with suppress(Unevaluable):
        requests += [read.request for read in PriorState(transport, record, part).reads()]
    for check in filter(None, (tool.verify, *tool.guard)):
        with suppress(Unevaluable):
            requests.append(transport.render(check.request, values))
    with suppress(Unevaluable):
        for call in tool.undo_calls(values):
            arguments = templates.render(call.arguments, values)
            request = creations.undo_request(transport, record, call.tool, arguments)
            requests.append(request or RemoteRequest(call.tool, {"arguments": arguments}))
    return [request for request in requests if request]


def _deletion_requests(
    transport: Transport, undo: EffectRecord, removal: Part | None = None
) -> list[RemoteRequest]:
    """Return the requests by which a deletion addressed its object."""
    removal = removal or undo.undone
    assert removal is not None
    requests = []
    with suppress(Unevaluable):
        call = undo.manifest[removal.tool].call
        requests.append(transport.render(call.request, undo.values(removal)))
        ids, reads = comparison.ids_in(removal.args), PriorState(transport, undo, removal).reads()
        requests += [read.request for read in reads if ids & read.request.terms]
    return requests


def _count_addressing(requests: list[RemoteRequest], address: list[RemoteRequest]) -> int:
    """Count the requests that address the object at `address`, or something inside it."""
    return sum(
        any(
            _is_within(one.subject, other.subject) if other.subject else one.data == other.data
            for other in address
        )
        for one in requests
    )


class _Renaming:
    """Replaces one old id with its new id throughout a part.

    An equal number could also be an amount, or the id of another kind of object. So a value is
    replaced only if that redirects a request to the new address, or its field's name leaves no
    doubt.
    """

    def __init__(self, transport: Transport, undo: EffectRecord, old: OldId, new: Json) -> None:
        assert undo.undone is not None
        self._transport = transport
        self._removal = undo.undone
        self._old, self._new = old, new
        moved = self._removal
        if old.argument:
            moved = self._with_new_id(moved, ("args", old.argument))
        before, after = (
            _deletion_requests(transport, undo),
            _deletion_requests(transport, undo, moved),
        )
        # Drop the reads that are the same for both ids, such as one of the parent folder.
        self._from = [request for request in before if request not in after] or before
        self._to = [request for request in after if request not in before]

    def applied_to(self, record: EffectRecord, part: Part) -> Part:
        transport, original = self._transport, part
        held = {"args": part.args, "result": part.result, "before": part.before}
        for place, value in comparison.walk(held):
            if comparison.could_be_id(value) and str(value) == str(self._old.value):
                trial = self._with_new_id(part, place)
                if self._is_old_id(record, part, trial, comparison.field_at(place)):
                    part = trial
        if part == original:
            return part
        tool, values = record.manifest[part.tool], record.values(part)
        with suppress(Unevaluable):
            part = replace(part, request=transport.render(tool.call.request, values))
        return self._with_new_states(record, original, part)

    def _is_old_id(self, record: EffectRecord, part: Part, trial: Part, name: str) -> bool:
        """Whether the value in the field `name` is the old id. `trial` has that value replaced."""
        old = self._old
        now, then = (requests_of(self._transport, record, version) for version in (part, trial))
        if old.argument is None:
            return name == old.field and bool(_count_addressing(now, self._from))
        if _count_addressing(then, self._to) > _count_addressing(now, self._to):
            return True
        # Leave a field, such as a title, that equalled the old id and has kept its value.
        kept = name != old.field and name in old.record and self._new.get(name) == old.record[name]
        return (
            now != then
            and not kept
            and (_is_distinctive(old.value) or self._names_deleted_kind(part, name))
        )

    def _names_deleted_kind(self, part: Part, name: str) -> bool:
        """Whether a field name such as `task_id` identifies the kind of object that was deleted."""
        removal, argument = self._removal, self._old.argument
        noun = normalise_name(removal.tool.partition("_")[2]).removesuffix("s")
        names = {normalise_name(str(argument)), f"{noun}id"}.difference(_GENERIC_NAMES)
        # The same number in another project or repository identifies another object.
        scope = {k: v for k, v in removal.args.items() if k != argument}
        return normalise_name(name) in names and all(
            part.args.get(k, v) == v for k, v in scope.items()
        )

    def _with_new_id(self, part: Part, place: KeyPath) -> Part:
        """Return a copy of `part` with the new id at `place`."""

        def renamed(value: Json, place: KeyPath) -> Json:
            if not place:
                new = self._new[self._old.field]
                return str(new) if isinstance(value, str) else new
            copied = copy(value)
            copied[place[0]] = renamed(value[place[0]], place[1:])
            return copied

        name = str(place[0])
        return replace(part, **{name: renamed(getattr(part, name), place[1:])})

    def _with_new_states(self, record: EffectRecord, original: Part, part: Part) -> Part:
        """Update a part's saved states with the fields that changed along with the id."""
        transport = self._transport
        with suppress(Unevaluable):
            reads = [read.request for read in PriorState(transport, record, part).reads()]
            if _count_addressing(reads, self._to):
                part = replace(
                    part, before=self._refreshed(part.before), after=self._refreshed(part.after)
                )
            if part.look and part.request.subject != part.look.subject:
                same = (read for read in reads if read.subject == part.request.subject)
                look = next(same, None) or transport.read_of(part.request)
                found, left = (self._snapshot(state) for state in (part.found, part.left))
                part = replace(part, look=look, found=found, left=left)
            was, now = (
                creations.Creation.of(transport, record, version) for version in (original, part)
            )
            # An object that is addressed by its name keeps that, and still gets a new id.
            if was and now and (was.ids != now.ids or self._old.argument is None):
                made = part.made and replace(part.made, record=self._refreshed(part.made.record))
                part = replace(part, made=made, result=self._refreshed(part.result))
        return part

    def _snapshot(self, state: Snapshot | None) -> Snapshot | None:
        return state and Snapshot(state.exists, self._refreshed(state.body), None)

    def _refreshed(self, value: Json) -> Json:
        """Give each copy of the object in `value` the fields that recreating it changed."""
        if isinstance(value, list):
            return [self._refreshed(child) for child in value]
        if not isinstance(value, dict):
            return value
        old, new = self._old, self._new
        if str(value.get(old.field)) not in (str(old.value), str(new[old.field])):
            return {name: self._refreshed(child) for name, child in value.items()}
        renewed = {k: new[k] for k in value if k in new and value[k] == old.record.get(k)}
        return {**value, **renewed, old.field: new[old.field]}
