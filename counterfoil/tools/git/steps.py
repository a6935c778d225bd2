"""Git's steps inside a unit of the files backend."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from anyio import from_thread

from counterfoil.registry.contract import Call, Change, Outcome, Reading, Recorded, Undo, Verdict
from counterfoil.support.errors import Failure
from counterfoil.support.values import encodable
from counterfoil.tools.files.extension import (
    Builder,
    Restaged,
    Script,
    describe_error,
    system_errors,
    write_objects,
)
from counterfoil.tools.git import (
    branches,
    commits,
    concerns,
    config_files,
    lookup,
    merges,
    new_repositories,
    observed,
    pushes,
    returning_trees,
    switch_history,
    worktrees,
)
from counterfoil.tools.git.execution import Execution, prepare_undo
from counterfoil.tools.git.reads import READS
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.stage import Stage

_WRITES = {
    "git_commit": commits.prepare,
    "git_create_branch": branches.prepare_branch,
    "git_switch": branches.prepare_switch,
    "git_add_worktree": worktrees.prepare,
    "git_merge": merges.prepare,
    "git_push": pushes.prepare,
}


class GitSteps:
    """Implements the files backend's `Extension` for the git tools."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._restaged: dict[str, dict[str, Restaged]] = {}
        """What the prepared undos of files change in each index. The next git step stages it."""

    @staticmethod
    def owns(tool: str) -> bool:
        return tool in _WRITES or tool in READS or tool == observed.TOOL

    def finish_staging(self) -> None:
        self._stage.run_deferred()

    def prepare(self, step: Call | Undo) -> Change:
        stage = self._stage
        self._stage_index_changes()
        build = Builder(step.effect, stage.paths)
        if isinstance(step, Undo):
            change = prepare_undo(stage, build, Record.from_json(step.of.undo), step.force)
            return switch_history.checked(step, change)
        if step.tool == "git_push":
            earlier = from_thread.run(step.history.earlier_in_draft)
            records = (Record.from_json(effect.undo) for effect in earlier)
            stage.drafted.update(record.new for record in records if record.message)
        repo = lookup.for_call(stage, step.arguments)
        lookup.expect_idle(repo, repo.head)
        filters = concerns.filters_in_use(repo)
        return concerns.add(repo, _WRITES[step.tool](repo, build, step), filters)

    def _stage_index_changes(self) -> None:
        stage = self._stage
        while self._restaged:
            top, changes = self._restaged.popitem()
            repo, git = lookup.at(stage, top), stage.paths.checkouts.git(top)
            write_objects(git, changes.values(), stage.view.blobs, repo.store.objects)
            repo.staged.index.update((name, change.new) for name, change in changes.items())

    def prepare_file_undo(self, step: Undo, prepare: Callable[[Undo], Change]) -> Change:
        """Undo a change to files, unless the worktree that held them has been removed."""
        done = Script.from_json(step.of.undo)
        places = {worktrees.removed_around(self._stage, path) for path in done.subjects}
        if len(places) != 1 or not (place := places.pop()):
            if new_repositories.made_by(self._stage, done):
                self._stage_index_changes()
                prepare = partial(new_repositories.prepare_undo, self._stage, prepare=prepare)
            elif config_files.is_edited_by(done):
                prepare = partial(config_files.prepare_undo, self._stage, prepare=prepare)
            returning_trees.check(self._stage, step, done)
            change = prepare(step)
            for top, changes in change.undo.get("restaged", {}).items():
                self._restaged.setdefault(top, {}).update(changes)
            return change
        nothing = Script(done.effect, done.subjects).to_json()
        change = prepare(replace(step, of=replace(step.of, undo=nothing)))
        name = self._stage.paths.name(place)
        message = f"The worktree {name} has been removed, and its files with it."
        return replace(change, residue=(message,))

    def read(self, call: Call) -> Reading:
        with system_errors():
            return READS[call.tool](lookup.for_call(self._stage, call.arguments), call.arguments)

    def apply(self, change: Change) -> Outcome:
        record = Record.from_json(change.undo)
        # A failure while the repository is being opened has surely changed nothing.
        verdict = Verdict.REJECTED
        try:
            execution = Execution(self._stage, record)
            verdict = Verdict.UNKNOWN
            return execution.apply()
        except Failure as failure:
            return Outcome(verdict, encodable(failure.message))
        except OSError as error:
            return Outcome(verdict, encodable(f"{describe_error(error)}."))

    def probe(self, intent: Recorded) -> Outcome:
        with system_errors():
            return Execution(self._stage, Record.from_json(intent.undo)).probe()
