"""Working out an undo: which of an effect's objects can be put back, and which are in conflict."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from counterfoil.backend import AlreadyDone, Change, Conflict, Left, LostBlob, Undo
from counterfoil.tools.buckets.calls import change_of
from counterfoil.tools.buckets.records import Edit, Object, Record, digest, named
from counterfoil.tools.buckets.store import in_parallel
from counterfoil.tools.buckets.view import ERASES_VERSION, View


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


def edits_to_undo(step: Undo) -> list[Edit]:
    undone = {e.key for undo in step.parts.undone for e in Record.from_json(undo.undo).edits}
    return [edit for edit in Record.from_json(step.of.undo).edits if edit.key not in undone]


async def lineage_for(view: View, step: Undo, edits: Sequence[Edit]) -> Lineage:
    """Ask the ledger about the objects in the view that are not the effect's own."""
    restored: dict[str, str] = {}
    found = ((edit, view.staged.get(edit.key, view.seen.get(edit.key))) for edit in edits)
    if changed := [edit for edit, now in found if now and not Lineage({}).same(now, edit.after)]:
        for later in await step.history.later([view.resource(edit.key) for edit in changed]):
            if later.undoes and later.recorded.undo:
                written = (edit.after for edit in Record.from_json(later.recorded.undo).edits)
                restored.update((each.mark, each.restores) for each in written if each)
    return Lineage(restored)


class Undoing:
    """Works out one undo. Every call blocks."""

    def __init__(self, view: View, step: Undo, lineage: Lineage) -> None:
        self._view, self._step, self._lineage = view, step, lineage
        self._left: list[Left] = []
        self._overwritten: list[tuple[str, str | None]] = []
        self._remains = False

    def change(self, made: Sequence[Edit]) -> Change:
        """Take back the edits that an effect `made`. Raises `Conflict`."""
        view = self._view
        pairs = zip(made, view.look([edit.key for edit in made]), strict=True)
        to_do = [(edit, now) for edit, now in pairs if not self._is_back(edit, now)]
        edits = [each for each in in_parallel(lambda pair: self._inverse(*pair), to_do) if each]
        self._left.sort(key=lambda left: left.part.key)
        self._refuse_conflicts(has_rest=bool(edits))
        why_not = view.why_not_saved([edit.before for edit in edits if edit.before])
        if why_not and self._overwritten:
            raise Conflict(f"The later work would be lost for good: {why_not}.", forceable=False)
        return replace(
            change_of(view, self._step.effect, _summary(edits), edits, why_not),
            resources=tuple(view.resource(edit.key) for edit in edits or made),
            basis=digest(sorted(self._overwritten)),
            already_done=AlreadyDone.of(wholly=not edits, partly=len(to_do) < len(made)),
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
        is_forced = self._step.force or choices.forces(part)
        if is_ours:
            self._remains = True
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
        elif is_forced:
            self._overwritten.append((edit.key, self._lineage.marks(now)[-1] if now else None))
        else:
            self._left.append(Left(part, _later_work(edit.after, now)))
            return None
        inverse = Edit(edit.key, now, earlier)
        if not is_forced and (danger := self._danger(edit, inverse)):
            self._left.append(Left(part, danger))
            return None
        return inverse

    def _danger(self, edit: Edit, inverse: Edit) -> str:
        """Say what else would be lost by taking back an edit that nobody has built on."""
        view, (key, now, _) = self._view, inverse
        if view.would_erase_version(inverse):
            return ERASES_VERSION
        if now is None and (above := view.object_above(key)):
            return f"is under {above}, which is an object that some stores would turn into a folder"
        if now and edit.after and not view.versioned and view.why_not_saved([now]):
            source, etag = edit.after.source or ("", "")
            if not (source and (original := view.look([source])[0]) and original.etag == etag):
                return "cannot be saved first, and may be the only copy of its contents"
        return ""

    def _restorable(self, item: Object) -> Object:
        """Return an earlier object as one to write. Raises `LostBlob` if it is gone."""
        old = replace(item, version=item.version_id, restores=item.mark)
        if item.in_store and self._view.has_version(old):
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
    if ours and replace(now, tags=ours.tags, grants=ours.grants).mark == ours.mark:
        return "has had its access list changed since"
    return "has been written since"


def _summary(edits: Sequence[Edit]) -> str:
    restored = [edit.key for edit in edits if edit.after]
    deleted = [edit.key for edit in edits if not edit.after]
    verbs = (("Restore", restored), ("Delete", deleted))
    return ". ".join(f"{verb} {named(keys)}" for verb, keys in verbs if keys) or "Nothing to undo"
