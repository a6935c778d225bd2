"""Undoing some fields of an update, and leaving those that are kept or that someone has edited."""

from collections.abc import Collection
from dataclasses import replace
from urllib.parse import quote

from counterfoil.registry.contract import Undo
from counterfoil.registry.errors import Conflict, Left
from counterfoil.registry.resources import Resource
from counterfoil.support.values import fingerprint
from counterfoil.tools.remote.calls.preparation import ServiceView
from counterfoil.tools.remote.service import retries
from counterfoil.tools.remote.state.prior_state import PriorState
from counterfoil.tools.remote.state.record import EffectRecord, Part
from counterfoil.tools.remote.undo.guards import UndoGuards


def fields_of(view: ServiceView, record: EffectRecord) -> dict[str, Resource]:
    """Return the fields that an effect set, by name, if each can be undone by itself."""
    if len(record.parts) != 1:
        return {}
    (part,) = record.parts
    whole = view.touched_by(record, part)
    return {
        name: Resource(f"{whole.key}/#{quote(name, safe='')}", f"{whole.name}/{name}")
        for name in record.manifest[part.tool].fields_undone_by(part.tool)
        if name in part.args
    }


class FieldUndo:
    """Chooses the fields that one undo sets back. It leaves an effect with no fields whole."""

    def __init__(
        self, view: ServiceView, undo: Undo, past: EffectRecord, guards: UndoGuards
    ) -> None:
        self._view = view
        self._undo = undo
        self._past = past
        self._guards = guards
        self._fields = fields_of(view, past)
        self._subject = ""
        self._restoring: set[str] | None = None
        self.left: list[Left] = []
        self.is_forced = undo.force
        self.basis = ""
        """A digest of the edits that are to be overwritten, if there are any."""

    async def narrowed(self, done: Part) -> Part | None:
        """Return a call as if it had set only the fields to undo, or None if there are none.

        Raises `Conflict` if some were edited, and are to be neither skipped nor overwritten.
        """
        if not (fields := self._fields):
            return done
        chosen = self._undo.parts
        earlier = (EffectRecord.of(undo, self._view.blobs).undone for undo in chosen.undone)
        taken = {name for part in earlier if part for name in part.args}
        kept = [name for name in fields if name not in taken and chosen.keeps(fields[name])]
        self.left = [Left(fields[name], blocks=False) for name in kept]
        if not (wanted := [name for name in fields if name not in (*taken, *kept)]):
            return None
        skipped = await self._skipped(self._with_only(done, wanted), wanted)
        going = [name for name in wanted if name not in skipped]
        if self._restoring is not None:
            self._restoring.update(going)
        return self._with_only(done, going)

    def foresee(self) -> None:
        """Tell the undos after this one which fields it sets. Call it after `ServiceView.alter`."""
        if self._restoring is not None:
            self._view.restoring[self._subject] = self._restoring

    async def _skipped(self, done: Part, wanted: list[str]) -> list[str]:
        """Return the edited fields that stay. Anything else that is amiss is left to the guards."""
        view, fields, chosen = self._view, self._fields, self._undo.parts
        prior = PriorState(view.transport, self._past, done)
        if not prior.is_saved or self._guards.awaits_new_id(done):
            return []
        self._subject = subject = prior.reads()[0].request.subject
        if view.is_altered(subject) and subject not in view.restoring:
            return []
        self._restoring = restoring = set(view.restoring.get(subject, ()))
        try:
            now = await self._guards.state_now(prior)
        except retries.ReadRefused:
            return []
        if prior.is_gone(now):
            return []
        edits = [change for change in prior.later_edits(now) if change.place[0] not in restoring]
        forced = [name for name in wanted if self._undo.force or chosen.forces(fields[name])]
        # Only these values count, as earlier undos may change the rest of the record.
        if overwritten := [[*edit.place, edit.new] for edit in edits if edit.place[0] in forced]:
            self.is_forced, self.basis = True, fingerprint(overwritten)
        edited = {edit.place[0] for edit in edits}
        stuck = [name for name in wanted if name in edited and name not in forced]
        reason = f"{prior.has_changed} since"
        conflicts = [Left(fields[name], reason, blocks=False) for name in stuck]
        divisible = bool((prior.differing(now) | restoring) & set(wanted).difference(stuck))
        if stuck and not (divisible and chosen.skips_conflicts):
            raise Conflict(
                f"What its undo would set {reason}: {', '.join(stuck)}.",
                [left.part for left in conflicts],
                remains=prior.keeps_calls_change(now),
                parts=conflicts,
                divisible=divisible,
            )
        self.left += conflicts
        return stuck

    def _with_only(self, done: Part, names: Collection[str]) -> Part:
        if len(names) == len(self._fields):
            return done
        args = {k: v for k, v in done.args.items() if k in names or k not in self._fields}
        # The record as a whole does not go back to what the call found.
        part = replace(done, args=args, found=None)
        call = self._past.manifest[done.tool].call.request
        return replace(part, request=self._view.transport.render(call, self._past.values(part)))
