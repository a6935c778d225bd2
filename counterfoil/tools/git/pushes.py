"""`git_push`, which sends the branch's new commits exactly as previewed, and never forces."""

import time
from contextlib import suppress

from counterfoil.registry.contract import Call, Change, Outcome, Verdict
from counterfoil.support import tracing
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip, counted
from counterfoil.tools.files.extension import Builder
from counterfoil.tools.git import lookup, push_destination, remotes, retained_refs
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import REMOTES, Repository
from counterfoil.tools.git.runner import Runner
from counterfoil.tools.git_cli import entries
from counterfoil.tools.git_cli.entries import short
from counterfoil.tools.git_cli.program import without_credentials

ABSENT_AFTER_SECONDS = 300
"""How long a remote that has received the commits may take to move its ref."""
_LISTED_COMMITS = 200


def prepare(repo: Repository, build: Builder, call: Call) -> Change:
    branch = lookup.current_branch(repo)
    if not (tip := repo.tip(branch)):
        raise Failure("rejected", f"{short(branch)} has no commit to push.")
    remote, ref = push_destination.of(repo, branch)
    address = without_credentials(remotes.address_of(repo, remote))
    theirs = remotes.branches_of(repo, remote) | repo.store.pushed.get(remote, {})
    old, where = theirs.get(ref, ""), f"{remote}/{short(ref)}"
    if old == tip:
        raise Failure("rejected", f"There is nothing to push: {where} is at {short(tip)} already.")
    if old and not (repo.has_commit(old) and repo.is_ancestor(old, tip)):
        raise Failure(
            "conflict",
            f"{where} has commits that {short(branch)} lacks, and a push is never forced.",
            hint=f"Ask the person to fetch them. Then git_merge can take in {where}.",
        )
    # For a new branch, leave out the commits that the remote has on its other branches.
    span = "".join(
        f"{revision}\n"
        for revision in (tip, *(f"^{c}" for c in ([old] if old else theirs.values())))
    )
    walk = ("--ignore-missing", "--topo-order", "--stdin")
    listed = repo.git(
        "rev-list", "--no-commit-header", "--format=%H %T %s", *walk, stdin=span.encode()
    )
    commits = [row.split(" ", 2) for row in listed.decode(errors="replace").split("\n")[:-1]]
    if repo.served_pathspecs and not all(map(repo.serves, _changed_by(repo, commits))):
        # The preview could not show all that is sent.
        raise lookup.beyond_roots("The push would send changes to")
    record = Record("push", repo.top, build.script, old=old, new=tip, remote=(remote, address, ref))
    summary = f"Push {counted(len(commits), 'commit')} to {where}{'' if old else ', a new branch'}"
    record.show(f"{summary}, at {address}\n\n{_preview(repo, commits)}", repo.view.blobs)
    repo.store.pushed.setdefault(remote, {})[ref] = tip
    # A commit from the same draft had no id in the preview, so use its tree and subject.
    own = repo.store.placeholders | repo.stage.drafted
    basis = [branch, record.remote, [row[1:] if row[0] in own else row[0] for row in commits]]
    return record.change(summary, repo.resources((), branch), basis)


def _preview(repo: Repository, commits: list[list[str]]) -> str:
    """Show each commit's own patch, since a file that one adds and the next removes is sent too."""
    placeholders = repo.store.placeholders
    lines = [
        f"{'(staged)' if commit in placeholders else short(commit):10} {clip(subject, 200)}\n"
        for commit, _, subject in commits[:_LISTED_COMMITS]
    ]
    if len(commits) > _LISTED_COMMITS:
        lines.append(f"and {len(commits) - _LISTED_COMMITS:,} more\n")
    how = ("--stdin", "--root", "--cc", "-p", "--stat", "--always", "--format=%n%B")
    hidden = [f":(literal,icase){name}" for name in repo.hidden()]
    if hidden and (sent := _changed_by(repo, commits, *hidden)):
        names = clip(", ".join(sorted(sent)), 500)
        lines.insert(0, f"It also sends Counterfoil's own {names}, which is not shown.\n")
    return "".join(lines) + repo.preview_text("diff-tree", *how, stdin=_ids(commits))


def _changed_by(repo: Repository, commits: list[list[str]], *pathspecs: str) -> set[str]:
    how = ("--stdin", "--root", "-c", "-r", "-z", "--name-only", "--no-commit-id")
    return set(
        entries.split_nul(repo.git("diff-tree", *how, "--", *pathspecs, stdin=_ids(commits)))
    )


def _ids(commits: list[list[str]]) -> bytes:
    return "".join(f"{commit[0]}\n" for commit in commits).encode()


def apply_record(repo: Repository, runner: Runner, record: Record) -> Outcome:
    """Push, and read the remote's ref back."""
    assert record.remote is not None
    remote, address, ref = record.remote
    if without_credentials(remotes.address_of(repo, remote)) != address:
        return Outcome(Verdict.REJECTED, f"{remote} has just been given another address.")
    # Mark the commits as pushed first, so that no undo drops them if this process dies meanwhile.
    if problem := runner.error_from(
        "update-ref", retained_refs.ref_for(repo, record, "pushed"), record.new
    ):
        return Outcome(Verdict.REJECTED, problem)
    only = ("--porcelain", "--no-follow-tags", "--recurse-submodules=no", "--no-force")
    trace = {"GIT_TRACE": str(runner.file("trace"))}
    ran = runner.run("push", *only, "--", remote, f"{record.new}:{ref}", env=trace)
    problem = repo.stage.program.explain("push", ran) if ran.status != 0 else ""
    lines = ran.output.splitlines()
    refused = any(line.startswith(b"!\t") and b"rejected]" in line for line in lines)
    if problem and (refused or not _has_sent(runner)):
        _unmark(repo, runner, record)
        return Outcome(Verdict.REJECTED, problem)
    with tracing.span("verify"):
        seen = judge(repo, runner, record)
    if seen.verdict is Verdict.APPLIED:
        return seen
    if not problem:
        residue = f"The remote accepted it, but that could not be read back. {seen.evidence}"
        return record.outcome(
            Verdict.APPLIED, "The remote accepted it.", _result(record), [residue]
        )
    return Outcome(Verdict.UNKNOWN, f"{problem}\n{seen.evidence}")


def _has_sent(runner: Runner) -> bool:
    """Whether git began to send a pack.

    No remote moves a ref before that, even for an empty pack.
    """
    with suppress(FileNotFoundError):
        return b"pack-objects" in (runner.folder / "trace").read_bytes()
    return False


def _unmark(repo: Repository, runner: Runner, record: Record) -> None:
    runner.run("update-ref", "-d", retained_refs.ref_for(repo, record, "pushed"))


def _result(record: Record) -> dict[str, str]:
    assert record.remote is not None
    return {"remote": record.remote[0], "branch": short(record.remote[2]), "commit": record.new}


def judge(repo: Repository, runner: Runner, record: Record) -> Outcome:
    """Ask the remote whether a push has arrived."""
    assert record.remote is not None
    remote, address, ref = record.remote
    where = f"{remote}/{short(ref)}"
    try:
        if without_credentials(remotes.address_of(repo, remote)) != address:
            return Outcome(Verdict.UNKNOWN, f"{remote} is no longer at {address}.")
        now = remotes.branches_of(repo, remote).get(ref, "")
    except Failure as failure:
        return Outcome(Verdict.UNKNOWN, failure.message)
    if now and not repo.has_commit(now):
        return Outcome(Verdict.UNKNOWN, f"{where} has moved on to {short(now)}. Fetch it to see.")
    if repo.is_ancestor(record.new, now):
        if repo.containing(record.new, REMOTES):
            _unmark(repo, runner, record)
        evidence = f"Read back: {where} holds {short(record.new)}."
        return record.outcome(Verdict.APPLIED, evidence, _result(record))
    if _has_sent(runner):
        waited = time.time() - (runner.folder / "trace").stat().st_mtime
        if waited < repo.stage.program.timeout_seconds + ABSENT_AFTER_SECONDS:
            return Outcome(Verdict.UNKNOWN, f"{where} lacks it so far, but may still take it.")
    _unmark(repo, runner, record)
    return Outcome(Verdict.ABSENT, f"Read back: {where} does not hold {short(record.new)}.")
