"""Working out an undo: which of an effect's objects can be put back, and which are in conflict."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from anyio import to_thread

from counterfoil.backend import AlreadyDone, Change, Conflict, Left, LostBlob, Undo
from counterfoil.tools.buckets.calls import change_of
from counterfoil.tools.buckets.records import Edit, Object, Record, digest, named
from counterfoil.tools.buckets.view import View


class Lineage:
    """Recognises an object that undos have put back, although each gave it a new version.

    Only the ledger can vouch for that. Anyone who edits an object may keep its metadata.
    """

    def __init__(self, restored: Mapping[str, str]) -> None:
        self._restored = restored
        """The mark of the object that each undo put back, by the mark of what it wrote."""

    def marks(self, item: Object) -> list[str]:
        """List an object's mark, and then those of the objects that it stands for."""
        marks = [item.mark, item.restores] if item.restores else [item.mark]
        while (earlier := self._restored.get(marks[-1])) and earlier not in marks:
            marks.append(earlier)
        return marks

    def same(self, one: Object | None, other: Object | None) -> bool:
        if one is None or other is None:
            return one is other
        return not set(self.marks(one)).isdisjoint(self.marks(other))


async def prepare_undo(view: View, step: Undo) -> Change:
    """Raises `Conflict`."""
    undone = {e.key for undo in step.parts.undone for e in Record.from_json(undo.undo).edits}
    edits = [edit for edit in Record.from_json(step.of.undo).edits if edit.key not in undone]
    found = await to_thread.run_sync(view.look, [edit.key for edit in edits])
    pairs = list(zip(edits, found, strict=True))
    restored: dict[str, str] = {}
    changed = [edit for edit, now in pairs if now and not Lineage({}).same(now, edit.after)]
    if changed:
        for later in await step.history.later([view.resource(edit.key) for edit in changed]):
            if later.undoes and later.recorded.undo:
                written = (edit.after for edit in Record.from_json(later.recorded.undo).edits)
                restored.update((each.mark, each.restores) for each in written if each)
    return await to_thread.run_sync(_Undoing(view, step, Lineage(restored)).change, pairs)


class _Undoing:
    def __init__(self, view: View, step: Undo, lineage: Lineage) -> None:
        self._view, self._step, self._lineage = view, step, lineage
        self._left: list[Left] = []
        self._overwritten: list[tuple[str, str | None]] = []
        self._versions: dict[str, list[str]] = {}
        self._remains = False

    def change(self, pairs: Sequence[tuple[Edit, Object | None]]) -> Change:
        view = self._view
        to_do = [(edit, now) for edit, now in pairs if not self._is_back(edit, now)]
        if by_version := [edit.key for edit, _ in to_do if edit.before and edit.before.in_store]:
            self._versions = view.store.versions(by_version)
        edits = [inverse for pair in to_do if (inverse := self._inverse(*pair))]
        self._refuse_conflicts(has_rest=bool(edits))
        if self._overwritten and (why := view.why_not_saved([e.before for e in edits if e.before])):
            raise Conflict(f"The later work would be lost for good: {why}.", forceable=False)
        basis = digest(self._overwritten)
        return replace(
            change_of(view, self._step.effect, _summary(edits), edits, basis),
            resources=tuple(view.resource(edit.key) for edit in edits or [e for e, _ in pairs]),
            concerns=(),
            already_done=AlreadyDone.of(wholly=not edits, partly=len(to_do) < len(pairs)),
            left=self._left,
        )

    def _is_back(self, edit: Edit, now: Object | None) -> bool:
        """Whether an undo, or someone with a copy, has put the earlier object back already."""
        if self._lineage.same(now, edit.after):
            return False
        is_copy = now is not None and edit.before is not None and now.is_copy_of(edit.before)
        return is_copy or self._lineage.same(now, edit.before)

    def _inverse(self, edit: Edit, now: Object | None) -> Edit | None:
        """Return the edit that puts one object back, or note why that object is left."""
        part, choices = self._view.resource(edit.key), self._step.parts
        is_ours = self._lineage.same(now, edit.after)
        self._remains |= is_ours
        if choices.keeps(part):
            self._left.append(Left(part))
            return None
        try:
            earlier = edit.before and self._restorable(edit.before)
        except LostBlob as lost:
            reason = f"cannot be put back, since its earlier contents are {lost}"
            self._left.append(Left(part, reason, forceable=False))
            return None
        if is_ours:
            # The effect may have a copy of these contents, which spares a download.
            now = now and edit.after and replace(now, blob=edit.after.blob)
        elif self._step.force or choices.forces(part):
            self._overwritten.append((edit.key, self._lineage.marks(now)[-1] if now else None))
        else:
            self._left.append(Left(part, _later_work(edit.after, now)))
            return None
        return Edit(edit.key, now, earlier)

    def _restorable(self, item: Object) -> Object:
        """Return an earlier object as one to write. Raises `LostBlob` if it is gone."""
        old = replace(item, version=item.version_id, restores=item.mark)
        if item.in_store and old.version in self._versions[item.key]:
            return old
        if not item.blob:
            raise LostBlob("no longer among the bucket's versions")
        self._view.open(item.blob).close()
        return replace(old, in_store=False)

    def _refuse_conflicts(self, *, has_rest: bool) -> None:
        conflicts = [left for left in self._left if left.reason]
        if not conflicts or (has_rest and self._step.parts.skips_conflicts):
            return
        more = f" {len(conflicts):,} objects are in conflict." if len(conflicts) > 1 else ""
        raise Conflict(
            f"{conflicts[0].part.name} {conflicts[0].reason}.{more}",
            [left.part for left in conflicts],
            forceable=any(left.forceable for left in conflicts),
            remains=self._remains,
            parts=conflicts,
            divisible=has_rest,
        )


def _later_work(ours: Object | None, now: Object | None) -> str:
    if now is None:
        return "has been deleted since"
    if ours and replace(now, tags=ours.tags).mark == ours.mark:
        return "has had its tags changed since"
    return "has been written since"


def _summary(edits: Sequence[Edit]) -> str:
    restored = [edit.key for edit in edits if edit.after]
    deleted = [edit.key for edit in edits if not edit.after]
    verbs = (("Restore", restored), ("Delete", deleted))
    return ". ".join(f"{verb} {named(keys)}" for verb, keys in verbs if keys) or "Nothing to undo"
