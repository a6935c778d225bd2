"""Repeating a call's `before` reads, to detect later edits and to confirm that an undo worked.

Only the values that the undo would send matter. So two states are compared by filling in the undo's
arguments from each, which leaves out everything that the undo does not touch.
"""

import re
from collections.abc import Awaitable, Callable, Iterator
from functools import cached_property

from counterfoil.registry.tool import EffectClass
from counterfoil.support.expressions import Unevaluable
from counterfoil.support.record_functions import alike
from counterfoil.support.values import Json, JsonObject, canonical, clip
from counterfoil.tools.remote.declarations.model import Before
from counterfoil.tools.remote.service.paging import PagedRead
from counterfoil.tools.remote.service.transport import Reply, Transport
from counterfoil.tools.remote.state.record import EffectRecord, Part
from counterfoil.tools.remote.values import comparison, templates
from counterfoil.tools.remote.values.comparison import Difference, FieldIndex, comparison_key

Reader = Callable[[PagedRead], Awaitable[Reply]]

_POINTER = re.compile(r"(version|revision|commit|snapshot|checkpoint|head|sha|hash)(id)?")
"""Fields that name a point in a history. Going back to one usually makes a new point, so an undo is
not expected to restore them."""


def saved(before: Before, reply: Reply, values: JsonObject) -> Json:
    """Return what to save of one `before` reply: the whole response, or what `keep` selects."""
    if reply.response and before.keep and not reply.missing:
        kept = templates.value_of(before.keep, {**values, "response": reply.response})
        return {**reply.response, "body": kept}
    return reply.response


def _is_missing(response: Json) -> bool:
    # These statuses all mean "not found", because no other error is ever saved.
    return response["status"] in (404, 410, "error")


class PriorState:
    """The state that a call found, compared with later states.

    A state is a list of responses, one for each of the tool's `before` reads.
    """

    def __init__(self, transport: Transport, record: EffectRecord, part: Part) -> None:
        self._transport = transport
        self._part = part
        self._tool = record.manifest[part.tool]
        self._values = record.values(part)
        self._fields = self._tool.fields_undone_by(part.tool)
        self._is_exact = self._tool.effect_class is EffectClass.REVERSIBLE
        found = part.before if isinstance(part.before, list) else [part.before]
        self.found: list[Json] = found if part.before else []

    @property
    def is_saved(self) -> bool:
        """Whether a state was saved, with one response for each `before` that is declared."""
        return 0 < len(self.found) == len(self._tool.before)

    @property
    def should_be_restored(self) -> bool:
        """Whether the undo is expected to bring the saved state back."""
        return self.is_saved and (self._is_exact or self._tool.undo_uses_before)

    def reads(self) -> list[PagedRead]:
        return [
            PagedRead.of(
                self._transport, self._tool, before, {**self._values, "before": self.found[:at]}
            )
            for at, before in enumerate(self._tool.before)
        ]

    async def now(self, reader: Reader) -> list[Json]:
        """Read the current state. Raises `Failure` or `Unevaluable`."""
        reads = zip(self._tool.before, self.reads(), strict=True)
        return [saved(before, await reader(read), read.values) for before, read in reads]

    def is_gone(self, state: list[Json]) -> bool:
        """Whether something that the call found is missing from `state`."""
        pairs = zip(self.found, state, strict=True)
        return any(_is_missing(now) and not _is_missing(was) for was, now in pairs)

    def _arguments(self, state: list[Json]) -> dict[str, Json]:
        """Return the arguments that the undo would send if the call had found `state`."""
        values = {**self._values, "before": state if len(state) > 1 else state[0]}
        arguments: dict[str, Json] = {}
        for undo_call in self._tool.undo_calls(self._values):
            for name, template in undo_call.arguments.items():
                while name in arguments:
                    name += "'"
                try:
                    arguments[name] = templates.render(template, values)
                except Unevaluable:
                    # A field that has been cleared is often left out.
                    arguments[name] = None
        return arguments

    def _edits(self, old: list[Json], new: list[Json]) -> list[Difference]:
        old_values, new_values = self._arguments(old), self._arguments(new)
        if not self._fields:
            return comparison.edits(old_values, new_values)
        # What the call itself set is no bookkeeping, whatever its name, and a list's order counts.
        return [
            change
            for change in comparison.differences(old_values, new_values)
            if _in_order(change.old) != _in_order(change.new)
            and (change.place in self._sent or not comparison.is_kept_by_service(change))
        ]

    @cached_property
    def _sent(self) -> dict[comparison.KeyPath, Json]:
        """Every value in the call's arguments, by its place."""
        return dict(comparison.walk(self._part.args))

    def differing(self, now: list[Json]) -> set[str | int]:
        """Name the undo's arguments whose values are no longer as the call found them."""
        return {change.place[0] for change in self._edits(self.found, now)}

    def _is_explained_by_call(self, change: Difference) -> bool:
        """Whether the call itself explains a change."""
        if self._fields:
            echoes = (
                value for at, value in comparison.walk(self._part.result) if _ends(at, change)
            )
            return alike(change.new, self._sent.get(change.place)) or change.new in echoes
        known = FieldIndex(self._part.args, self._part.request.payload, self._part.result)
        cleared = comparison.is_empty(change.new) and not known.has_name(change.field)
        return cleared or known.has_field(change.field, change.new) or self._sent_value(change)

    def _sent_value(self, change: Difference) -> bool:
        sent = FieldIndex(self._part.args, self._part.request.payload)
        if isinstance(change.new, list):
            earlier = set(map(comparison_key, change.old if isinstance(change.old, list) else ()))
            return all(
                comparison_key(item) in earlier or sent.has_value(item) for item in change.new
            )
        return not comparison.is_empty(change.new) and sent.has_value(change.new)

    def could_be_from_call(self, state: list[Json]) -> bool:
        """Whether the call alone could have produced `state`.

        False if a field that the call set has another value, which may be someone else's.
        """
        sent = FieldIndex(self._part.args, self._part.request.payload)
        changes = () if self.is_gone(state) else self._edits(self.found, state)
        return all(
            self._is_explained_by_call(change) or not sent.has_name(change.field)
            for change in changes
        )

    def is_restored(self, now: list[Json]) -> bool:
        """Whether the call made a visible change, and that change has since been reversed."""
        left = self._part.after
        visible = left is not None and (self.is_gone(left) or self._edits(self.found, left))
        return bool(visible) and not self.is_gone(now) and not self._edits(self.found, now)

    def keeps_calls_change(self, now: list[Json]) -> bool:
        """Whether any value that the call changed is still as the call left it."""
        left = self._part.after
        if left is None or self.is_gone(left) or self.is_gone(now):
            return False
        present = self._edits(self.found, now)
        return any(change in present for change in self._edits(self.found, left))

    def later_work(self, now: list[Json]) -> str | None:
        """Describe the later edits that the undo would overwrite, or return None."""
        left = self._part.after
        if self.is_gone(now):
            removed = self._part.removes if left is None else self.is_gone(left)
            return None if removed else "It has been deleted since."
        if not (changes := self.later_edits(now)):
            return None
        return f"What its undo would set {self.has_changed} since: {comparison.listed(changes)}."

    @property
    def has_changed(self) -> str:
        """The words for a later edit, which say how sure it is."""
        has = "has" if self._part.after is not None else "was not read back, and may have"
        return f"{has} been changed"

    def later_edits(self, now: list[Json]) -> list[Difference]:
        """Return the values that are neither as the call found them nor as it left them."""
        left, changes = self._part.after, self._edits(self.found, now)
        if left is None:
            return [change for change in changes if not self._is_explained_by_call(change)]
        if self.is_gone(left):
            return changes
        since = {change.place for change in self._edits(left, now)}
        return [change for change in changes if change.place in since]

    def not_restored(self, now: list[Json], *, late: bool, verified: bool) -> str | None:
        """Say how the state after an undo differs from what the call found, or return None.

        With `late`, others may have edited the object since, so only the call's own changes count.
        `verified` means that the undo has its own `verify`, and that it passed.
        """
        pairs = list(zip(self.found, now, strict=True))
        if self.is_gone(now):
            return (
                None
                if late and not self._part.removes
                else "The object that the call had found is not there."
            )
        if not verified and any(_is_missing(was) and not _is_missing(got) for was, got in pairs):
            return "The object that the call created is still there."
        for change in self._remaining(now, late=late):
            new, old = (clip(canonical(value), 100) for value in (change.new, change.old))
            return f"`{change.name}` is {new}, and was {old}."
        return None

    def _remaining(self, now: list[Json], *, late: bool) -> Iterator[Difference]:
        """Yield the differences that the undo should have removed."""
        sent = FieldIndex(self._part.args, self._part.request.payload)
        for change in comparison.differences(self._arguments(self.found), self._arguments(now)):
            is_unchanged = sent.has_field(change.field, change.new) and not comparison.is_empty(
                change.new
            )
            if is_unchanged or self._is_lost(change, sent, late=late):
                yield change
        # A reversible tool's undo has to restore even a field that its declaration forgets.
        for was, got in zip(self.found, now, strict=True) if self._is_exact else ():
            if not (_is_missing(was) or _is_missing(got)):
                changes = comparison.differences(was["body"], got["body"])
                yield from (c for c in changes if c.place and sent.has_field(c.field, c.new))

    def _is_lost(self, change: Difference, sent: FieldIndex, *, late: bool) -> bool:
        """Whether a difference means that the undo failed to restore a value."""
        name, old, new = change.field, change.old, change.new
        if comparison.is_bookkeeping(name, new) or _POINTER.fullmatch(
            comparison.normalise_name(name)
        ):
            return False
        # When the undo sends back a whole object, some of its fields are read-only.
        named = len(change.place) == 1 or sent.has_name(name)
        must_return = not late and (named or self._is_exact)
        if all(isinstance(side, list) or comparison.is_empty(side) for side in (old, new)):
            was, got = ({_item_key(item): item for item in items or ()} for items in (old, new))
            added = any(sent.has_value(got[key]) for key in got.keys() - was.keys())
            return added or (must_return and not was.keys() <= got.keys())
        if comparison.is_empty(new):
            return must_return
        is_chosen = len(change.place) == 1 or (named and comparison.is_empty(old))
        return is_chosen and (not late or sent.has_value(new))


def _in_order(value: Json) -> list[str]:
    return list(map(comparison_key, value if isinstance(value, list) else [value]))


def _ends(place: comparison.KeyPath, change: Difference) -> bool:
    """Whether a place in a reply, which may have an envelope, is that of a change."""
    return place[-len(change.place) :] == change.place


def _item_key(value: Json) -> str:
    """Return a key for a list item, ignoring the id and time that change when it is put back."""
    if isinstance(value, dict):
        made_anew = re.compile(r"id|url|created(at|on|time)?")
        kept = {
            k: v for k, v in value.items() if not made_anew.fullmatch(comparison.normalise_name(k))
        }
        return comparison_key(kept or value)
    return comparison_key(value)
