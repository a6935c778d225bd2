"""Applying a record to the real repository, and reconciling a record that has no receipt."""

import os
from dataclasses import replace

from counterfoil.registry.contract import Change, Outcome, Verdict
from counterfoil.support import tracing
from counterfoil.support.errors import Failure
from counterfoil.support.values import encodable
from counterfoil.tools.files.extension import Builder, Script, remove_scratch_files
from counterfoil.tools.git import (
    branches,
    commits,
    concerns,
    evidence,
    history,
    hooks,
    lookup,
    merges,
    observed,
    plumbing,
    pushes,
    retained_refs,
    worktrees,
)
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import Repository
from counterfoil.tools.git.runner import Runner
from counterfoil.tools.git.stage import Stage
from counterfoil.tools.git_cli.program import full_disk

_RUNS = {
    "commit": commits.run,
    "branch": branches.run_branch,
    "switch": branches.run_switch,
    "merge": merges.run,
    "worktree": worktrees.run,
}
_UNDOS = {
    "commit": history.undo_commit,
    "branch": branches.undo_branch,
    "switch": branches.undo_switch,
    "merge": history.undo_merge,
    "worktree": worktrees.undo,
    "head": observed.undo_head,
    "ref": observed.undo_ref,
    "tracking": observed.undo_tracking,
    "stash": observed.undo_stash,
    "objects": observed.undo_dropping,
}
_NOTHING_TO_DO = Outcome(Verdict.APPLIED, "There was nothing to change.")


def prepare_undo(stage: Stage, build: Builder, done: Record, force: bool) -> Change:
    """Work out the undo of any git effect, and stage it. Raises `Conflict`."""
    if place := worktrees.removed_around(stage, done.top):
        done = worktrees.without_copy(stage, done, place)
    repo = lookup.at(stage, done.top)
    is_ours = (
        not done.branch and lookup.read_name(repo, repo.own, "MERGE_HEAD") == done.merging != ""
    )
    if not (done.is_idle or is_ours or done.amid_operation):
        lookup.expect_idle(repo, done.branch)
    observed.stage_objects(repo, done)
    change = _UNDOS[done.kind](repo, build, done, force)
    # A worktree is discarded with its ignored files, of which git has no copy.
    discards = done.kind == "worktree" and done.adds_worktree
    return replace(change, supersedes=None) if force or discards else change


class Execution:
    """Applies or probes one effect. The repository is reopened after each change that git makes."""

    def __init__(self, stage: Stage, record: Record) -> None:
        self._stage = stage
        self._record = record
        self._repo = lookup.at(stage.reloaded(), record.top)
        self._runner = Runner(stage.program, record.top, self._repo.shared, record.effect)
        if record.is_undo:
            self._run_no_hooks()

    def _run_no_hooks(self) -> None:
        """Switch off hooks and withheld programs.

        An undo needs no approval, so it must run nothing that the agent may have written.
        """
        self._runner.variables = self._stage.program.overriding(
            self._repo.named_programs.switched_off()
        )

    def _reopen(self) -> Repository:
        self._repo = self._repo.reloaded()
        return self._repo

    def apply(self) -> Outcome:
        """Run git, read the result back, and report what hooks changed as residue."""
        repo, runner, record = self._repo, self._runner, self._record
        if record.is_idle:
            return _NOTHING_TO_DO
        if not record.is_undo and (problem := self._obstacle()):
            return Outcome(Verdict.REJECTED, encodable(problem))
        if {"git_hook", "git_program"}.intersection(record.concerns):
            runner.variables = self._stage.program.programs.unrestricted()
        if record.is_undo or record.kind != "commit":
            # Only these operations release old refs, because they have to list the refs anyway.
            retained_refs.release_expired(repo, runner)
        watch = None if record.is_undo else hooks.Watch(repo)
        if record.kind == "push":
            outcome = pushes.apply_record(repo, runner, record)
        else:
            problem = (plumbing.apply_record if record.is_undo else _RUNS[record.kind])(
                repo, runner, record
            )
            outcome = self._conclude(problem)
        if watch and outcome.undo:
            made = Record.from_json(outcome.undo)
            outcome = _with_residue(outcome, watch.residue(self._reopen(), made))
        elif watch and outcome.verdict is Verdict.REJECTED:
            outcome = self._refused(outcome, watch)
        return self._remove_logs_if_settled(outcome)

    def _obstacle(self) -> str:
        """Return a reason not to start git, or an empty string.

        On a full disk, git could get far enough to leave something that cannot be undone.
        """
        return full_disk(self._repo.shared) or concerns.unforeseen(self._repo, self._record)

    def _refused(self, outcome: Outcome, watch: hooks.Watch) -> Outcome:
        """Add what hooks changed to a rejected outcome.

        A hook that fails or is stopped may have stashed or rewritten a person's other work.
        """
        repo, record = self._reopen(), self._record
        if not hooks.are_present(repo):
            return outcome
        residue = watch.residue(repo, replace(record, carried={}, new=repo.tip(record.branch)))
        if not residue:
            return outcome
        message = encodable(f"{outcome.evidence}\n{residue[0]}")
        if record.remote:
            # `mismatched` would wrongly say that part of the push had been sent.
            return replace(outcome, evidence=message)
        nothing = Record("commit", record.top, Script(record.effect), shown=record.shown)
        return _with_residue(nothing.outcome(Verdict.MISMATCHED, message), residue)

    def _conclude(self, problem: str) -> Outcome:
        """Read the repository back after git has ended.

        `problem` is git's error, if it gave one.
        """
        if problem:
            evidence.release_locks(self._repo, self._runner)
        with tracing.span("verify"):
            seen = self._judge(watched=True)
        if seen.verdict is Verdict.APPLIED:
            late = [encodable(f"It was done, but then {problem}")] if problem else []
            return replace(seen, residue=(*seen.residue, *late))
        if seen.verdict is Verdict.MISMATCHED and not self._record.is_undo:
            seen = self._clean_up(seen)
        if seen.verdict is Verdict.ABSENT and problem:
            return Outcome(Verdict.REJECTED, encodable(problem))
        return replace(seen, evidence=encodable(f"{problem}\n{seen.evidence}".strip()))

    def _judge(self, *, watched: bool) -> Outcome:
        """Compare the record with the repository. `watched` means that this process saw git end."""
        repo, runner, record = self._reopen(), self._runner, self._record
        if record.is_undo or record.kind != "commit":
            seen = evidence.judge(repo, runner, record)
            if (
                watched
                and seen.verdict is Verdict.APPLIED
                and not record.is_undo
                and record.worktree
            ):
                seeded = worktrees.seeded(repo, record)
                return replace(record, seeded=seeded).outcome(seen.verdict, seen.evidence)
            return seen
        if made := evidence.landed(repo, runner, record):
            residue = commits.finish(repo, made, runner if watched else None)
            return _with_residue(evidence.moved(made), residue)
        # A hook that fails has often reformatted the files, which the next attempt needs.
        script = commits.capture(repo, record) if watched else Script(record.effect)
        return evidence.unfinished(repo, replace(record, script=script))

    def _clean_up(self, seen: Outcome) -> Outcome:
        """Undo the part that git did before it gave up, so that the call changes nothing."""
        part, stage = Record.from_json(seen.undo), self._stage.reloaded()
        hooked = part.script if part.kind == "commit" else Script(part.effect)
        done_by_git = replace(part, script=Script(part.effect)) if hooked.ops else part
        try:
            change = prepare_undo(
                stage, Builder(part.effect, stage.paths), done_by_git, force=False
            )
        except Failure:
            return seen
        undo = Record.from_json(change.undo)
        self._run_no_hooks()
        if not undo.is_idle and plumbing.apply_record(self._reopen(), self._runner, undo):
            return seen
        if not hooked.ops:
            return Outcome(Verdict.ABSENT, "The part that git had done was undone.")
        name = self._repo.name(hooked.ops[0].path)
        message = f"No commit was made, but a hook changed {name}. Look at it, and commit again."
        return replace(part, index={}).outcome(Verdict.MISMATCHED, message)

    def probe(self) -> Outcome:
        """Judge an effect that has no receipt, once its git command has ended."""
        runner, record = self._runner, self._record
        if record.is_idle:
            return _NOTHING_TO_DO
        if not runner.has_ended():
            who = f"Git (process {runner.pid})" if runner.pid else "Git"
            return Outcome(
                Verdict.UNKNOWN, f"{who} is still running, for a server that has stopped."
            )
        was_killed = evidence.release_locks(self._repo, runner)
        if record.kind == "push":
            outcome = pushes.judge(self._reopen(), runner, record)
        else:
            outcome = self._judge(watched=False)
        if record.is_undo or record.worktree:
            remove_scratch_files(record.script)
        if was_killed and outcome.verdict is Verdict.APPLIED:
            message = f"{outcome.evidence} Git was killed before it had updated the index."
            outcome = replace(outcome, verdict=Verdict.MISMATCHED, evidence=message)
        if outcome.undo and not record.is_undo and hooks.are_present(self._repo):
            outcome = _with_residue(outcome, [hooks.UNWATCHED])
        if os.path.lexists(lock := os.path.join(self._repo.own, "index.lock")):
            message = f"{outcome.evidence} {lock} exists, and was left: it may be another git's."
            outcome = replace(outcome, evidence=encodable(message))
        return self._remove_logs_if_settled(outcome)

    def _remove_logs_if_settled(self, outcome: Outcome) -> Outcome:
        if outcome.verdict is not Verdict.UNKNOWN:
            self._runner.remove_logs()
        return outcome


def _with_residue(outcome: Outcome, residue: list[str]) -> Outcome:
    """Add residue to an outcome and to its undo data, so that an undo reports it again."""
    notes = list(map(encodable, residue))
    undo = {**outcome.undo, "residue": [*outcome.undo["residue"], *notes]}
    return replace(outcome, undo=undo, residue=(*outcome.residue, *notes))
