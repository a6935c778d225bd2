"""Preparing the undos of one rollback: first the checks, then the files, then git's index."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from counterfoil.registry.contract import AlreadyDone, Change, LostBlob, Undo
from counterfoil.registry.errors import Conflict
from counterfoil.support.errors import Failure
from counterfoil.support.values import fingerprint
from counterfoil.tools.files.access.loaded_files import CLIENT_CODE
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.builder import Builder
from counterfoil.tools.files.disk.evidence import in_place
from counterfoil.tools.files.script import Script
from counterfoil.tools.files.undo import other_branch
from counterfoil.tools.files.undo.by_parts import UndoByParts
from counterfoil.tools.files.undo.caches import Caches
from counterfoil.tools.files.undo.chains import Edit, chains_in
from counterfoil.tools.files.undo.conflicts import IndirectConflicts
from counterfoil.tools.files.undo.division import Division
from counterfoil.tools.files.undo.finder import Finder
from counterfoil.tools.files.undo.git_index import Indexes
from counterfoil.tools.files.undo.inverse import Clash, check_reach
from counterfoil.tools.files.undo.planned_rewrites import PlannedRewrite, PlannedRewrites


class UndoPlanner:
    """Prepares the undos of one unit, which share their searches and their view of git's index."""

    def __init__(self, paths: Paths, steps: Sequence[Undo]) -> None:
        self._paths = paths
        self._steps = steps
        since = min((step.of.sent_at for step in steps), default=0.0)
        self._finder = Finder(paths, since)
        self._caches = Caches(paths.view)
        self._indexes = Indexes(paths)
        self._chains = chains_in(steps)
        self._rewrites = PlannedRewrites(paths.view)

    def prepare_chain(self, step: Undo) -> tuple[Script, list[Change]] | None:
        """Stage as one write the series of undos that a step begins, and describe each of them.

        It gives None, and stages nothing, unless all of their work is there and comes out cleanly.
        They are then prepared one by one, so that each has its own conflict or residue.
        """
        chain = self._chains.pop(step.effect, None)
        if (
            chain is None
            or chain.edits[0].step is not step
            or not self._may_be_netted(chain.oldest)
        ):
            return None
        build = Builder(step.effect, self._paths)
        with suppress(Failure, LostBlob), self._paths.view.attempt():
            change = self.prepare(build, chain.as_one())
            is_plain = not (change.left or change.residue or change.policy.protected)
            if not (is_plain and change.already_done is AlreadyDone.NO):
                raise Conflict("The edits have to be undone one by one.")
            return build.script, list(chain.shares_of(change, build.script))
        return None

    def _may_be_netted(self, oldest: Script) -> bool:
        """A version from the middle of a series may be staged, or be on another branch."""
        path = oldest.ops[0].path
        node = self._paths.view.node(path)
        is_replaceable = node is not None and node.kind == "file" and not in_place(path, node)
        return is_replaceable and self._is_apart_from_git(oldest)

    def _is_apart_from_git(self, done: Script) -> bool:
        """Whether the branch is the one that a script was applied on, with none of it staged."""
        at = self._paths.checkouts.at
        return not done.checkouts or (
            all((now := at(top)) and now.head == then.head for top, then in done.checkouts.items())
            and not self._indexes.may_hold(done)
        )

    def prepare(self, build: Builder, step: Undo) -> Change:
        """Stage one undo in the builder, and describe it. Raises `Conflict`."""
        if (planned := self._rewrites.find(step)) and self._has_same_surroundings(planned):
            return planned.stage(build)
        done = Script.from_json(step.of.undo)
        change = self._simply_put_back(build, step, done) or self._work_out(build, step, done)
        if not step.situation.admitted:
            self._rewrites.keep(step, done, build.script, change)
        return change

    def _has_same_surroundings(self, planned: PlannedRewrite) -> bool:
        """Whether git and the protected paths still leave a planned rewrite as it is."""
        checkouts = self._paths.checkouts.around(planned.script.subjects)
        return checkouts == planned.script.checkouts and self._is_everyday_file(planned.done)

    def _is_everyday_file(self, done: Script) -> bool:
        """Whether git, protection and the programs that load files have no say in a rewrite."""
        paths, op = self._paths, done.ops[0]
        return (
            paths.root_of(op.path) is not None
            and paths.protection.is_ordinary(op.path)
            and paths.loaded.is_ordinary_rewrite(op)
            and self._is_apart_from_git(done)
        )

    def _simply_put_back(self, build: Builder, step: Undo, done: Script) -> Change | None:
        """Undo the commonest effect: a rewrite of an everyday file that nothing has touched since.

        `_work_out` would come to the same. For anything else, this stages nothing and gives None.
        """
        if not (edit := Edit.of(step, done)) or step.history.moved:
            return None
        path, view = done.ops[0].path, self._paths.view
        if done.subjects != [path] or not self._is_everyday_file(done):
            return None
        if step.history.may_have_later_calls(self._paths.resource(path)):
            return None
        if (found := view.node(path)) is None or found.kind != "file" or found.links > 1:
            return None
        current = view.capture(path)
        if not (current and current.content == edit.after.content != edit.before.content):
            return None
        if not self._rewrites.can_restore(edit.before):
            return None
        build.script.take_back(done, done.subjects)
        view.note_restored(edit.before, path)
        build.rewrite(path, current, edit.before.content, edit.before.size)
        return build.change("", verb="revert")

    def _work_out(self, build: Builder, step: Undo, done: Script) -> Change:
        notes = []
        if keys := step.history.moved:
            moved = {os.path.normpath(old): os.path.normpath(to) for old, to in keys.items()}
            done = done.relocated(moved)
            name = self._paths.name(next(iter(moved.values())))
            notes.append(f"at {name}, where a rollback has moved it")
        check_reach(self._paths, done)
        division = Division(self._paths, done, step.parts)
        if elsewhere := other_branch.conflict(self._paths, division.remaining()):
            division.chosen = step.parts._replace(forced=frozenset(), skips_conflicts=False)
            inverse = UndoByParts(build, division, False, self._caches)
            _undo_on_another_branch(inverse, elsewhere, force=step.force)
        else:
            checks = IndirectConflicts(self._paths, self._finder, step)
            division = self._follow_moved_folders(checks, division, step, notes)
            clashes = self._indirect_clashes(checks, division, step, notes)
            inverse = UndoByParts(
                build, division, step.force, self._caches, checks.was_removed_by_an_undo
            )
            inverse.add_ops(clashes)
        self._indexes.undo(build, inverse.undone)
        change = inverse.change()
        is_adjusted = bool(notes)
        if inverse.changes_protected or self._puts_code_in_place(
            build.script, is_adjusted=is_adjusted
        ):
            basis = fingerprint([change.basis, self._contents_moved(build.script)])
            change = replace(change, policy=change.policy._replace(protected=1), basis=basis)
        if step.force or step.parts.forced:
            change = replace(change, supersedes=None)
        return (
            replace(change, summary=", ".join(filter(None, (change.summary, *notes))))
            if notes
            else change
        )

    def _puts_code_in_place(self, script: Script, *, is_adjusted: bool) -> bool:
        """Whether an undo would put a file where some program would run it, and so needs approval.

        That can happen because a folder was filled while it was elsewhere, because a redo lands in
        changed surroundings, or because a hook has started to name a script since the script was
        changed.
        """
        is_exact = script.takes_back and not is_adjusted
        arriving = [op for op in script.ops if op.after and (op.source or not is_exact)]
        if self._paths.loaded.concerns(arriving, script.subjects):
            return True
        restored = [op for op in script.ops if op.after and is_exact and not script.is_loaded]
        found = self._paths.loaded.concerns(restored, script.subjects)
        return any(concern.name == CLIENT_CODE for concern in found)

    def _contents_moved(self, script: Script) -> list[tuple[str, str]]:
        view = self._paths.view
        return sorted(
            (path, view.digest(path) if node.kind == "file" else node.content)
            for op in script.ops
            if op.source
            for path in view.walk(op.path)
            if (node := view.node(path)) and node.kind != "folder"
        )

    def _is_undone(self, path: str) -> bool:
        return path in self._written

    @cached_property
    def _written(self) -> set[str]:
        """The files that the rollback's effects wrote.

        One draft's files are often similar, and must not be mistaken for renames of each other.
        """
        undos = (step.of.undo for step in self._steps)
        scripts = (Script.from_json(undo) for undo in undos if undo and "ops" in undo)
        return {op.path for script in scripts for op in script.ops if op.writes_file}

    def _follow_moved_folders(
        self, checks: IndirectConflicts, division: Division, step: Undo, notes: list[str]
    ) -> Division:
        """Raise if the effect's folder has been moved. With force, undo the effect there."""
        for folder, place, conflict in list(checks.moved_folders(division.remaining())):
            if not step.force:
                raise conflict
            if self._paths.view.kind(folder) is None:
                division = division.relocated(folder, place)
                check_reach(self._paths, division.done)
                notes.append(f"in {self._paths.name(place)}, where its folder has been moved")
        return division

    def _indirect_clashes(
        self, checks: IndirectConflicts, division: Division, step: Undo, notes: list[str]
    ) -> dict[str, Clash]:
        """Return the indirect conflicts that force does not overrule, and note those that it does.

        If the effect has only one part, the first is raised.
        """
        done, clashes = division.remaining(), dict[str, Clash]()
        for check, overruled in (
            (checks.superseded_file, "in whatever now has its name"),
            (checks.moved_file, ""),
            (partial(checks.edited_elsewhere, undone=self._is_undone), "leaving the similar file"),
            (checks.replaced, "moving back what is there now"),
            (checks.only_copy, "removing what may be the only copy (which is saved)"),
        ):
            for path, found in check(done):
                if found.forceable and (step.force or division.forces(path)):
                    notes += [overruled] * (overruled not in notes)
                    continue
                if len(division.layout.parts) == 1:
                    raise found
                reason = found.message.removeprefix(self._paths.name(path)).strip(" .")
                clash = Clash(reason, found.forceable, found.remains, involves=found.resources)
                clashes.setdefault(path, clash)
        return clashes


def _undo_on_another_branch(inverse: UndoByParts, conflict: Conflict, *, force: bool) -> None:
    """Raise the conflict, unless force is on and all of the work is on this branch too.

    That is the case after a squashed merge, for example.
    """
    try:
        inverse.add_ops()
        conflict.forceable = inverse.found_all
    except Conflict:
        conflict.forceable = False
    if not (force and conflict.forceable):
        raise conflict
