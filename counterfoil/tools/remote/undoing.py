"""Working out the undo of a remote effect: its window, its guards and its calls."""

import time
from dataclasses import replace
from math import inf

from counterfoil.registry.contract import Change, Undo
from counterfoil.registry.errors import Conflict, Failure, Stays
from counterfoil.registry.expressions import Unevaluable
from counterfoil.registry.tool import EffectClass
from counterfoil.registry.values import Json, fingerprint
from counterfoil.tools.remote import inputs, reading, templates
from counterfoil.tools.remote.manifest import Manifest
from counterfoil.tools.remote.preparing import NotYet, View
from counterfoil.tools.remote.record import Part, Record, Snapshot
from counterfoil.tools.remote.sending import Delivery

_SAME_TRY_SECONDS = 60
_WAY_OUT = (
    "If it was declared wrongly, a person can correct that and use "
    "`counterfoil rollback --current-definition`."
)

Restored = dict[str, tuple[Snapshot, Snapshot]]
"""By subject, what this process's latest undo left there, and the earlier state that stands for.
Restoring a thing gives it a new version, which the undo before it must not take for an edit."""


class Undoing:
    def __init__(self, view: View, undo: Undo, today: Manifest | None, restored: Restored) -> None:
        self._view = view
        self._undo = undo
        self._restored = restored
        self._past = Record.of(undo.of, view.blobs)
        if today is not None:
            for part in self._past.parts:
                if part.tool not in today.written:
                    raise Conflict(f"'{part.tool}' is no longer declared.", forceable=False)
                self._past.tools = today.closure(part.tool)
        self._record = view.record(self._past.tools)
        self._notes: list[str] = []
        self._unchecked = False
        self._basis = ""
        self._seen: dict[str, Snapshot] = {}

    async def change(self) -> Change:
        view, record = self._view, self._record
        residue: list[str] = []
        # Only an undo of one call can be redone, so there is never more than one.
        for done in self._past.parts[:1]:
            try:
                residue = await self._take_back(done)
            except Unevaluable as error:
                lacks = done.result is None and "result" in str(error)
                why = "It has no recorded result. " if lacks else ""
                message = f"{why}Its undo cannot be worked out: {error}. {_WAY_OUT}"
                raise Conflict(message, forceable=False) from None
        touched = [view.touched_by(self._past, part) for part in self._past.parts]
        touched += [view.touched_by(record, part) for part in record.parts if part.request.sets]
        sends = bool(record.parts) or self._unchecked
        if sends:
            view.alter([*touched, *(view.touched_by(record, part) for part in record.parts)])
        for part in record.parts:
            if part.restores and part.request.sets and not self._unchecked:
                view.foreseen[part.request.subject] = part.restores
        calls = [f"{part.tool} ({part.request.line})" for part in record.parts]
        return Change(
            self._undo.effect,
            EffectClass.REVERSIBLE if self._can_be_redone() else EffectClass.IRREVERSIBLE,
            "; ".join([*calls, *self._notes]) or "there is nothing to take back",
            tuple(dict.fromkeys(touched)),
            *record.dump(view.blobs),
            residue=tuple(residue),
            basis=self._basis,
            reads=tuple(map(view.resource, self._seen)),
            idle=not sends,
            unchecked=self._unchecked,
        )

    def _can_be_redone(self) -> bool:
        """A compensation has no redo. An exact undo has one if its own tool has an exact undo."""
        parts = [*self._past.parts, *self._record.parts]
        classes = {self._record.manifest[part.tool].effect_class for part in parts}
        return classes <= {EffectClass.REVERSIBLE} and len(self._record.parts) < 2

    async def _take_back(self, done: Part) -> list[str]:
        """Add the calls that undo a part. Returns what they leave behind."""
        tool, values = self._past.manifest[done.tool], self._past.values(done)
        if not tool.undo:
            raise Stays("it cannot be undone.")
        finished = await self._finished_earlier()
        wanted = [
            (position, inverse)
            for position, inverse in enumerate(tool.undo)
            if position not in finished
            and (inverse.when is None or templates.holds(inverse.when, values))
        ]
        residue = [templates.wording(each, values, each) for each in tool.residue]
        if not wanted:
            return residue if finished else []
        closed = self._window_has_closed(tool.window)
        # Just after part of the undo, the guards would see our own work. They held before it.
        newest = max((attempt.sent_at for attempt in self._undo.earlier), default=0)
        guarded = not finished or self._undo.of.now - newest > _SAME_TRY_SECONDS
        try:
            if guarded and await self._is_undone(done, half_done=bool(finished)):
                self._refuse_if_out_of_sight(done)
                return residue
        except (Failure, Unevaluable):
            if not closed:
                raise
        if closed:
            raise closed
        for position, inverse in wanted:
            await self._add(position, inverse.tool, templates.render(inverse.arguments, values))
        if guarded and done.look and not tool.guard:
            self._refuse_if_changed(done)
        reads = (self._seen.get(part.request.subject) or part.found for part in self._record.parts)
        self._record.may_not_see = self._is_stranger and not any(r and r.exists for r in reads)
        return residue

    @property
    def _is_stranger(self) -> bool:
        """Whether today's credentials may be another account's."""
        return not self._past.was_sent_with(self._view.transport.secrets)

    def _window_has_closed(self, window: float | None) -> Stays | None:
        # A long rollback comes to this step some time after it took the time.
        late = max(self._undo.of.now, time.time()) - self._past.at - (window or inf)
        return Stays(f"the window for undoing it closed {_span(late)} ago.") if late > 0 else None

    async def _finished_earlier(self) -> set[int]:
        finished = set()
        for attempt in self._undo.earlier:
            delivery = Delivery.of(self._view.transport, attempt, self._view.blobs)
            if len(delivery.parts) > 1 and delivery.is_in_doubt:
                # A person's word that it was absent may be true of only its last call.
                await delivery.probe(attempt.sent_at)
            for part in delivery.parts:
                if part.state == "applied":
                    finished.add(part.position)
                elif part.state == "mismatched" and not self._undo.force:
                    raise Conflict(
                        f"Its undo {attempt.effect} was sent, and did not turn out as asked, so "
                        "another might do it twice. If it has been taken back, a person can say "
                        f"so with `counterfoil resolve {attempt.effect} --as applied`."
                    )
        return finished

    async def _is_undone(self, done: Part, *, half_done: bool) -> bool:
        """Run the guards. Raises if one does not hold and no earlier undo can change that."""
        view, tool, values = self._view, self._past.manifest[done.tool], self._past.values(done)
        for guard in tool.guard:
            request = view.transport.render(guard.request, values)
            reply = await view.read(request)
            self._seen[request.subject] = reading.snapshot(reply)
            why = reading.objection(guard, request, reply, values)
            if view.is_altered(request.subject):
                self._put_off(why)
            elif half_done:
                if why and not self._undo.force:
                    raise Conflict(f"Its undo stopped half-way, which may be the cause. {why}")
            elif guard.undone_when and reading.is_true(
                guard.undone_when, {**values, "response": reply.response}
            ):
                self._notes.append("it has been taken back already")
                return True
            elif why:
                advice = f" {_WAY_OUT}" if "` has no value" in why else ""
                raise Conflict(f"Its guard does not hold. {why}{advice}", forceable=False)
        if done.look is None or tool.guard:
            return False
        subject = done.look.subject
        if (now := view.foreseen.get(subject)) is None:
            now = reading.snapshot(await view.read(done.look))
        self._seen[subject] = now
        # If the call made no difference that this read can see, the read cannot show it undone.
        visible = done.found and not (
            done.left and done.left.same_as(done.found, done.request.fields)
        )
        if half_done or not (visible and self._is_known(subject)):
            return False
        if done.found and self._matches(done, done.found):
            self._notes.append("it is already as it was")
            return True
        return False

    def _refuse_if_out_of_sight(self, done: Part) -> None:
        """Another account has no such thing either, or an empty list, or the same defaults."""
        known = (done.result, done.found and done.found.body)
        ids = [each["id"] for each in known if isinstance(each, dict) and each.get("id")]
        in_sight = all(each.exists for each in self._seen.values()) and any(
            isinstance(each.body, dict) and each.body.get("id") in ids
            for each in self._seen.values()
        )
        if not in_sight and self._is_stranger and not self._undo.force:
            raise Conflict(
                "It seems to be taken back already, but it was made with other credentials, and "
                "these may not see it. If it really is, forcing sends nothing and counts it so."
            )

    def _is_known(self, subject: str) -> bool:
        return subject in self._view.foreseen or not self._view.is_altered(subject)

    def _matches(self, done: Part, state: Snapshot) -> bool:
        """Where a call and its undo set only some fields, later work on the others is no matter."""
        writes = [part.request for part in (done, *self._record.parts)]
        partial = all(each.fields and each.sets != "whole" for each in writes)
        fields = {name for each in writes for name in each.fields} if partial else ()
        now = self._seen[done.request.subject]
        left, meant = self._restored.get(done.request.subject, (now, now))
        return now.same_as(state, fields) or (now.same_as(left) and meant.same_as(state, fields))

    def _put_off(self, why: str | None) -> None:
        if not self._unchecked:
            self._notes.append("it is checked at its turn, after the undos that bear on it")
        if why:
            self._notes.append(f"for now it is refused: {why}")
        self._unchecked = True

    def _refuse_if_changed(self, done: Part) -> None:
        """With no guard declared, what a call left has to be there still."""
        assert done.look is not None
        subject = done.look.subject
        if not self._is_known(subject):
            return self._put_off(None)
        if done.left and self._matches(done, done.left):
            return None
        resources = [self._view.resource(subject)]
        if not self._undo.force:
            what = "has been changed since"
            if done.left is None:
                what = "was not read back, so it may have changed"
            elif done.state == "mismatched" and done.left.version is None:
                what = (
                    "is not as the call asked, and nothing shows whether the service or a later "
                    "write made it so"
                )
            raise Conflict(f"{resources[0].name} {what}.", resources)
        self._basis = fingerprint(self._seen[subject].body)
        self._notes.append("overwriting later work")

    async def _add(self, position: int, tool: str, arguments: dict[str, Json]) -> None:
        record, view = self._record, self._view
        declared = record.manifest[tool]
        if declared.input is not None:
            schema = inputs.schema_of(declared.input)
            arguments = inputs.with_defaults(schema, arguments)
            if lacking := set(schema.get("required", ())) - arguments.keys():
                raise Unevaluable(f"'{tool}' is given no '{min(lacking)}'")
        identifier = self._undo.effect + (f"_{len(record.parts) + 1}" if record.parts else "")
        try:
            part, _, why = await view.part(record, tool, identifier, arguments)
        except NotYet:
            self._notes.append(tool)
            return self._put_off(None)
        except Failure as failure:
            if failure.code != "rejected":
                raise
            raise Conflict(f"'{tool}' refuses. {failure.message}", forceable=False) from None
        if why:
            self._put_off(why)
        subject = part.request.subject
        if any(earlier.request.subject == subject for earlier in record.parts):
            # The call before it will have given the subject another version.
            part.found = part.found and replace(part.found, version=None)
        elif subject in self._seen:
            # The write is conditional on the very state that the guard saw.
            part.found = self._seen[subject]
        done = self._past.parts[0]
        if done.look and done.look.subject == subject:
            part.look, part.restores = part.look or done.look, done.found
        part.position = position
        record.parts.append(part)


def _span(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"
