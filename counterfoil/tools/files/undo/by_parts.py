"""Undoing as much of a script as can be, and reporting the conflicts in the rest."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from counterfoil.registry.contract import AlreadyDone, Change
from counterfoil.registry.errors import Conflict
from counterfoil.support.values import counted, fingerprint
from counterfoil.tools.files.builder import Builder
from counterfoil.tools.files.diffs import saved_contents
from counterfoil.tools.files.merging.three_way import stops_parsing
from counterfoil.tools.files.script import Script
from counterfoil.tools.files.undo.caches import Caches
from counterfoil.tools.files.undo.division import Division
from counterfoil.tools.files.undo.inverse import Clash, Inverse, check_reach


def undo_script(build: Builder, done: Script, force: bool) -> None:
    """Add to a builder the ops that undo all of a script. Raises `Conflict` or `Failure`."""
    check_reach(build.paths, done)
    inverse = Inverse(build, done, lambda path: force, Caches(build.view))
    inverse.add_ops()
    if inverse.clashes:
        raise _conflict_of_whole(build, inverse.clashes)


def _conflict_of_whole(build: Builder, clashes: Mapping[str, Clash]) -> Conflict:
    """Where nothing can be left, one path that cannot be restored is all that matters."""
    impossible = {path: clash for path, clash in clashes.items() if not clash.forceable}
    return _conflict(build, impossible or clashes)


def _conflict(build: Builder, clashes: Mapping[str, Clash]) -> Conflict:
    path, first = min(clashes.items(), key=lambda item: item[1].forceable)
    more = f" The same goes for {counted(len(clashes) - 1, 'other path')}." * (len(clashes) > 1)
    resources = [build.paths.resource(clashing) for clashing in clashes]
    resources += (resource for clash in clashes.values() for resource in clash.involves)
    return Conflict(
        f"{build.paths.name(path)} {first.reason}.{more}",
        list(dict.fromkeys(resources)),
        forceable=any(clash.forceable for clash in clashes.values()),
        remains=any(clash.remains for clash in clashes.values()),
    )


class UndoByParts:
    """Builds the undo of one effect. With `force`, later work is saved and then overwritten."""

    def __init__(
        self,
        build: Builder,
        division: Division,
        force: bool,
        caches: Caches,
        was_removed_by_an_undo: Callable[[str], bool] = lambda folder: False,
    ) -> None:
        self._build = build
        self._division = division
        self._force = force
        self._caches = caches
        self._was_removed_by_an_undo = was_removed_by_an_undo
        self.undone = division.done
        """What the undo takes back, as if the effect had done only that."""
        self._inverse: Inverse

    def _forces(self, path: str) -> bool:
        return self._force or self._division.forces(path)

    def add_ops(self, known: Mapping[str, Clash] | None = None) -> None:
        """Add the undo's ops to the builder, given the clashes found so far. Raises `Conflict`."""
        build, division = self._build, self._division
        found, clashes = dict(known or {}), dict[str, Clash]()
        while True:
            for path, clash in found.items():
                is_new = path not in clashes
                if not (clash.is_in_text and is_new and division.settle_hunks(path)):
                    division.leave(path, clash.reason, forceable=clash.forceable)
            clashes |= found
            self.undone = division.remaining()
            self._inverse = Inverse(
                build, self.undone, self._forces, self._caches, self._was_removed_by_an_undo
            )
            self._inverse.add_ops()
            if not (found := self._inverse.clashes):
                break
            if division.layout.is_whole:
                raise _conflict_of_whole(build, found)
            # Leaving a part can change what happens to others, such as the folders around it.
            build.start_again()
        if parts := [left for left in division.left() if left.reason]:
            is_divisible = bool(build.script.ops or build.script.chmods)
            if not (is_divisible and division.chosen.skips_conflicts):
                conflict = _conflict(build, clashes)
                conflict.parts, conflict.divisible = parts, is_divisible
                raise conflict
        build.script.taken = division.taken_by(build.script)
        self._note_broken_files()

    def _note_broken_files(self) -> None:
        """Say so if the hunks that stay need some of those that go."""
        build = self._build
        for op in (op for op in build.script.ops if self._division.is_split(op.path)):
            old, new = (saved_contents(node, build.view.blobs) for node in (op.before, op.after))
            if stops_parsing(old, new, op.path):
                name = build.paths.name(op.path)
                build.residue.append(f"With only some of its hunks undone, {name} does not parse.")

    @property
    def changes_protected(self) -> bool:
        """Whether the undo of a command's work changes a path that no tool may write."""
        return self._inverse.changes_protected

    @property
    def found_all(self) -> bool:
        """Whether all of the work was still there to undo."""
        return bool(self._build.script.ops) and not self._inverse.partly_undone

    def change(self) -> Change:
        """Describe the undo to the engine. Call this after `add_ops`."""
        script, inverse = self._build.script, self._inverse
        acts = script.ops or script.dates or script.chmods
        manner = sorted(inverse.summary_notes) if acts else ()
        how = ", ".join((*manner, *["take it out of git's index"] * bool(script.restaged)))
        summary = how if how or acts else "nothing to change"
        change = self._build.change(summary, verb=script.verb() if acts else None)
        if inverse.partly_undone and not change.changes_nothing:
            change = replace(change, already_done=AlreadyDone.PARTLY)
        if lines := inverse.replaced_lines:
            # An edit elsewhere in the file is kept, so it does not change what was agreed to.
            basis = [
                (op.path, op.source, lines.get(op.path) or (op.before and op.before[:2]))
                for op in script.ops
            ]
            change = replace(change, basis=fingerprint(basis))
        return replace(change, left=left) if (left := self._division.left()) else change
