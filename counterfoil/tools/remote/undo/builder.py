"""Building the undo of a remote effect: checking its window and guards, and preparing its calls."""

import time
from collections.abc import Sequence
from dataclasses import replace
from math import inf

from counterfoil.registry.contract import AlreadyDone, Change, Recorded, Relations, Undo
from counterfoil.registry.errors import Conflict, Stays
from counterfoil.registry.resources import Resource
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure
from counterfoil.support.expressions import Unevaluable, uses
from counterfoil.support.values import Json
from counterfoil.tools.remote.calls.delivery import Delivery
from counterfoil.tools.remote.calls.preparation import DependsOnEarlierStep, ServiceView
from counterfoil.tools.remote.calls.proofs import Proofs
from counterfoil.tools.remote.declarations import inputs
from counterfoil.tools.remote.declarations.manifest import Manifest
from counterfoil.tools.remote.service import replies, retries
from counterfoil.tools.remote.state import new_ids, origins
from counterfoil.tools.remote.state.record import EffectRecord, Part
from counterfoil.tools.remote.undo.fields import FieldUndo
from counterfoil.tools.remote.undo.guards import REDECLARE_HINT, Restored, UndoGuards
from counterfoil.tools.remote.values import templates
from counterfoil.tools.remote.values.comparison import ids_in

_SAME_TRY_SECONDS = 60
"""An undo that stopped half-way skips its guards if it is continued within this time."""
_ADD_RESULT = (
    "If it was resolved by hand, a person can add the result on the effect's page, or with "
    f"`counterfoil resolve --as applied --result`. {REDECLARE_HINT}"
)


class UndoBuilder:
    """Prepares one undo. With `today`, that manifest replaces the recorded declarations."""

    def __init__(
        self,
        view: ServiceView,
        undo: Undo,
        today: Manifest | None,
        restored: Restored,
        proofs: Proofs,
    ) -> None:
        self._proofs = proofs
        self._view = view
        self._undo = undo
        self._past = EffectRecord.of(undo.of, view.blobs)
        if today is not None:
            for part in self._past.parts:
                if part.tool not in today.written:
                    raise Conflict(f"'{part.tool}' is no longer declared.", forceable=False)
                self._past.tools = today.closure(part.tool)
        self._record = view.record(self._past.tools)
        self._guards = UndoGuards(view, undo, self._past, restored)
        self._fields = FieldUndo(view, undo, self._past, self._guards)

    async def change(self) -> Change:
        """Return the undo's change. Raises `Conflict` or `Stays` if the effect cannot be undone."""
        view, record, guards = self._view, self._record, self._guards
        residue: list[str] = []
        touched = [view.touched_by(self._past, part) for part in self._past.parts]
        # An effect that can be undone has at most one part: an undo of several calls has no redo.
        for made in self._past.parts[:1]:
            done = await new_ids.with_current_ids(
                view.transport, view.blobs, self._undo, self._past, made
            )
            record.undone = done
            try:
                residue = await self._add_undo_calls(done)
            except Unevaluable as error:
                lacks = done.result is None and _is_about_result(error)
                why = "It has no recorded result. " if lacks else ""
                hint = _ADD_RESULT if lacks else REDECLARE_HINT
                message = f"{why}Its undo cannot be worked out: {error}. {hint}"
                raise Conflict(message, forceable=False) from None
            touched += await self._subjects(done)
        sends = bool(record.parts) or guards.unchecked
        if sends:
            view.alter([*touched, *(view.touched_by(record, part) for part in record.parts)])
            self._fields.foresee()
        for part in record.parts:
            if part.restores and part.request.sets and not guards.unchecked:
                view.foreseen[part.request.subject] = part.restores
        for old in new_ids.old_ids(record):
            view.recreating.add(str(old.value))
            touched.append(new_ids.marker(view.transport, str(old.value), touched[0].name))
        calls = [f"{part.tool} ({part.request.line})" for part in record.parts]
        undo, blobs = await record.dump(view.blobs)
        return Change(
            self._undo.effect,
            EffectClass.REVERSIBLE if self._can_be_redone() else EffectClass.IRREVERSIBLE,
            "; ".join([*calls, *guards.notes]) or "there is nothing to undo",
            tuple(dict.fromkeys(touched)),
            undo,
            blobs,
            residue=tuple(residue),
            basis=self._fields.basis or guards.basis,
            already_done=AlreadyDone.of(wholly=not sends),
            supersedes=None if self._fields.is_forced or record.may_remove else blobs,
            left=self._fields.left,
            relations=Relations(
                reads=tuple(map(view.resource, guards.seen)), unchecked=guards.unchecked
            ),
        )

    async def _subjects(self, done: Part) -> list[Resource]:
        """Return the resources that the undo writes.

        If the call seems undone already, add those where a later call may have hidden its work.
        """
        view, record = self._view, self._record
        subjects = [view.touched_by(self._past, done)]
        subjects += [view.touched_by(record, part) for part in record.parts if part.request.sets]
        if record.parts or not self._guards.found_undone:
            return subjects
        requests = new_ids.requests_of(view.transport, self._past, done)
        subjects += [view.resource(request.subject) for request in requests if request.removes]
        if not done.request.subject and self._past.manifest[done.tool].resource is None:
            subjects += await self._later_resources_naming(
                ids_in([request.payload for request in requests])
            )
        return subjects

    async def _later_resources_naming(self, ids: set[str]) -> list[Resource]:
        """Return the resources of later effects whose arguments contain one of `ids`.

        With no path or declared resource, only its arguments show what a call acted on.
        """
        found: list[Resource] = []
        for later in await self._undo.history.later([self._view.resource("")]):
            if later.stands and not later.undoes and later.recorded.undo is not None:
                parts = EffectRecord.of(later.recorded, self._view.blobs).parts
                if ids & ids_in([part.args for part in parts]):
                    found += later.resources
        return found

    def _can_be_redone(self) -> bool:
        """Whether the undo has a redo. It must be one call at most, and both tools reversible."""
        parts = [*self._past.parts, *self._record.parts]
        classes = {self._record.manifest[part.tool].effect_class for part in parts}
        return classes <= {EffectClass.REVERSIBLE} and len(self._record.parts) < 2

    async def _add_undo_calls(self, done: Part) -> list[str]:
        """Run the checks, and add the calls that undo a part. Returns their residue."""
        tool, values = self._past.manifest[done.tool], self._past.values(done)
        guards = self._guards
        if not tool.undo:
            raise Stays("it cannot be undone.")
        self._check_account()
        attempts = await self._undo.history.failed_undos()
        finished = await self._finished_by(attempts)
        wanted = [
            (position, undo_call)
            for position, undo_call in enumerate(tool.undo)
            if position not in finished
            and (undo_call.when is None or templates.holds(undo_call.when, values))
        ]
        residue = [
            templates.render_sentence(template, values, template) for template in tool.residue
        ]
        if not wanted:
            return residue if finished else []
        closed = self._window_has_closed(tool.window)
        # Just after a partial undo, the guards would object to our own changes. They passed before
        # it started.
        newest = max((attempt.sent_at for attempt in attempts), default=0)
        guarded = not finished or self._undo.of.now - newest > _SAME_TRY_SECONDS
        try:
            self._record.undone = chosen = await self._fields.narrowed(done)
            if chosen is None:
                return []
            done, values = chosen, self._past.values(chosen)
            if guarded and await guards.is_undone(done, half_done=bool(finished)):
                return residue
        except (Failure, Unevaluable):
            if not closed:
                raise
        if closed:
            raise closed
        await self._refuse_unless_created(done)
        for position, undo_call in wanted:
            await self._add_call(
                position, undo_call.tool, templates.render(undo_call.arguments, values)
            )
        calls = self._record.parts
        if guarded:
            guards.refuse_if_changed(done, calls, force=self._fields.is_forced)
        reads = (guards.seen.get(part.request.subject) or part.found for part in calls)
        is_visible = any(state and not replies.shows_nothing(state) for state in reads)
        self._record.may_not_see = guards.credentials_changed and not is_visible
        return residue

    async def _refuse_unless_created(self, done: Part) -> None:
        """Raise `Conflict` if the undo would delete a record that the call may not have made."""
        if done.origin is None or self._undo.force:
            return
        manifest = self._past.manifest
        drilled = await self._proofs.origin_drilled(manifest, done.tool)
        if why := origins.objection(manifest[done.tool], done, drilled):
            raise Conflict(f"{why} Forcing its undo deletes that record.")

    def _check_account(self) -> None:
        """Raise `Conflict` unless today's login is the account that made the call."""
        login, then, now = self._view.transport.login, self._past.account, self._record.account
        if login and then and now:
            login.check_undo(then, now, force=self._undo.force)

    def _window_has_closed(self, window: float | None) -> Stays | None:
        # In a long rollback, `now` may have been read well before this step's turn.
        late = max(self._undo.of.now, time.time()) - self._past.at - (window or inf)
        return (
            Stays(f"the window for undoing it closed {_format_duration(late)} ago.")
            if late > 0
            else None
        )

    async def _finished_by(self, attempts: Sequence[Recorded]) -> set[int]:
        """Return the positions of the undo calls that earlier attempts have already applied."""
        finished = set()
        for attempt in attempts:
            delivery = Delivery.of(self._view.transport, attempt, self._view.blobs)
            if len(delivery.parts) > 1 and delivery.is_in_doubt:
                # A person may have resolved it as absent when only its last call was.
                await delivery.probe(attempt.sent_at)
            for part in delivery.parts:
                if part.state == "applied":
                    finished.add(part.position)
                elif part.state == "mismatched" and not self._undo.force:
                    raise Conflict(
                        f"Its undo {attempt.effect} was sent, and did not turn out as asked, so "
                        "another might do it twice. If it has been undone, a person can say "
                        f"so with `counterfoil resolve {attempt.effect} --as applied`."
                    )
        return finished

    async def _add_call(self, position: int, tool: str, arguments: dict[str, Json]) -> None:
        """Prepare one undo call, and append it to the undo's record."""
        record, view, guards, done = self._record, self._view, self._guards, self._record.undone
        assert done is not None
        declared = record.manifest[tool]
        if declared.input is not None:
            schema = inputs.schema_of(declared.input)
            arguments = inputs.with_defaults(schema, arguments)
            if lacking := set(schema.get("required", ())) - arguments.keys():
                raise Unevaluable(f"'{tool}' is given no '{min(lacking)}'")
        identifier = self._undo.effect + (f"_{len(record.parts) + 1}" if record.parts else "")
        try:
            part, _, why = await view.part(record, tool, identifier, arguments)
        except DependsOnEarlierStep:
            guards.notes.append(tool)
            return guards.defer(None)
        except Failure as failure:
            refused = failure.code == "rejected" or isinstance(failure, retries.ReadRefused)
            if refused and guards.awaits_new_id(done):
                guards.notes.append(tool)
                return guards.defer(None)
            if failure.code != "rejected":
                raise
            raise Conflict(f"'{tool}' refuses. {failure.message}", forceable=False) from None
        if why:
            guards.defer(why)
        subject = part.request.subject
        if any(earlier.request.subject == subject for earlier in record.parts):
            # The previous call of this undo will have given the subject a new version.
            part.found = part.found and replace(part.found, version=None)
        elif subject in guards.seen:
            # Make the write conditional on the exact state that the guard saw.
            part.found = guards.seen[subject]
        if done.look and done.look.subject == subject:
            part.look, part.restores = part.look or done.look, done.found
        part.position = position
        record.parts.append(part)


def _is_about_result(error: Unevaluable) -> bool:
    """Whether the expression that failed reads the call's `result`."""
    return isinstance(error, templates.ExpressionError) and uses(error.source, "result")


def _format_duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"
