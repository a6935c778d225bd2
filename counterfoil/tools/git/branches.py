"""`git_create_branch` and `git_switch`, and their undos."""

from counterfoil.registry.contract import Call, Change
from counterfoil.registry.errors import Conflict
from counterfoil.support.errors import Failure, did_you_mean
from counterfoil.support.values import clip, counted
from counterfoil.tools.files.extension import Builder
from counterfoil.tools.git import config_files, history, lookup, plumbing
from counterfoil.tools.git.git_state import GitState
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import BRANCHES, Repository
from counterfoil.tools.git.runner import Runner
from counterfoil.tools.git.transition import Transition
from counterfoil.tools.git_cli.entries import short, with_parents


def checked_name(repo: Repository, name: str) -> str:
    """Return the full ref for a branch name. Raises `Failure` if the name is invalid."""
    odd = name.startswith(("-", "refs/")) or name in ("HEAD", "@") or "\0" in name
    if odd or repo.line_or_none("check-ref-format", ref := BRANCHES + name) is None:
        raise Failure("invalid_arguments", f"'{clip(name, 100)}' is not a valid name for a branch.")
    return ref


def new_branch(repo: Repository, name: str) -> tuple[str, str]:
    """Return the full ref for a new branch, and the commit it starts at. The name must be free."""
    branch = checked_name(repo, name)
    if other := in_the_way(repo, branch):
        message = f"The branch {short(other)} exists already."
        raise Failure("conflict", message, hint="Choose another name.")
    if not (start := repo.tip(repo.head)):
        message = f"{short(repo.head)} has no commit yet, so no branch can start from it."
        raise Failure("conflict", message, hint="Make the first commit with git_commit.")
    return branch, start


def in_the_way(repo: Repository, branch: str) -> str | None:
    """Return an existing ref that clashes with a new branch's name, if there is one.

    Names that differ only in case clash, because on many volumes they are the same file.
    """
    wanted = branch.casefold()
    for other in repo.refs:
        if wanted in with_parents(other.casefold()) or other.casefold() in with_parents(wanted):
            return other
    return None


def no_such_branch(repo: Repository, name: str) -> Failure:
    """Return the error for a branch that does not exist."""
    local = [short(ref) for ref in repo.refs if ref.startswith(BRANCHES)]
    hint = clip(did_you_mean(name, local), 500)
    return Failure("not_found", f"There is no branch named '{clip(name, 100)}'.", hint=hint)


def prepare_branch(repo: Repository, build: Builder, call: Call) -> Change:
    branch, start = new_branch(repo, call.arguments["name"])
    record = Record("branch", repo.top, build.script, branch=branch, new=start)
    summary = f"Create branch {short(branch)} from {short(repo.head)}"
    record.show(f"{summary}\n", repo.view.blobs)
    plumbing.stage(repo, record)
    result = {"branch": short(branch)}
    return record.change(summary, repo.resources((), branch), [repo.head], result)


def run_branch(repo: Repository, runner: Runner, record: Record) -> str:
    return plumbing.move_branch(repo, runner, record, record.new)


def undo_branch(repo: Repository, build: Builder, done: Record, force: bool) -> Change:
    record = Record("branch", repo.top, build.script, is_undo=True)
    residue = undo_branch_change(repo, done, record)
    summary = "nothing to change"
    if record.branch:
        summary = "restore the branch" if record.new else "delete the branch"
    return history.conclude(repo, record, done, summary, residue)


def undo_branch_change(repo: Repository, done: Record, record: Record) -> list[str]:
    """Make `record` delete the branch that `done` created, or restore the one that it deleted.

    Returns residue if the branch has to stay.
    """
    branch, tip = done.branch, repo.tip(done.branch)
    if not branch or tip == done.old:
        return []
    if done.old:
        if other := in_the_way(repo, branch):
            reason = f"A branch named {short(other)} has been made since."
            raise Conflict(reason, repo.resources((), branch), forceable=False)
        history.expect_commit(repo, done.old)
    elif tip != done.new:
        return [f"The branch {short(branch)} stays: it has moved on."]
    elif user := repo.top if repo.head == branch else lookup.checked_out_elsewhere(repo, branch):
        return [f"The branch {short(branch)} stays: it is checked out in {user}."]
    elif use := _tracking_since(repo, done):
        return [f"The branch {short(branch)} stays: {use}."]
    elif not (tip == repo.head or done.is_observed or repo.is_reachable(tip, besides=branch)):
        return [f"The branch {short(branch)} stays: no other branch or tag holds {short(tip)}."]
    record.branch, record.old, record.new = branch, tip, done.old
    return []


def _tracking_since(repo: Repository, done: Record) -> str:
    """Say how a new branch has since come to track another, or to be tracked, if it has."""
    # A redo comes before that of the settings, so it would find the command's own.
    text = b"" if done.is_undo else GitState.in_view(repo).read("config")
    names = set(config_files.tracking_around(repo.stage, text, done.branch)) - set(done.trackers)
    if short(done.branch) in names:
        return "it has been given an upstream since"
    return f"{min(names)} tracks it" if names else ""


def prepare_switch(repo: Repository, build: Builder, call: Call) -> Change:
    head, branch = repo.head, checked_name(repo, call.arguments["branch"])
    record = Record("switch", repo.top, build.script)
    summary, moves = f"Stay on {short(branch)}", {}
    if branch != head:
        if not repo.tip(branch):
            raise no_such_branch(repo, call.arguments["branch"])
        check_free(repo, branch)
        record.heads, record.old, record.new = (head, branch), repo.tip(head), repo.tip(branch)
        moves = repo.changes_between(record.old, record.new)
        history.forecast(repo, build, record, moves)
        summary = f"Switch from {short(head)} to {short(branch)} ({counted(len(moves), 'file')})"
    record.show(
        f"{summary}\n\n{repo.patch(record.old, record.new) if moves else ''}", repo.view.blobs
    )
    plumbing.stage(repo, record)
    resources = repo.resources([*moves, *repo.folders(record.script)], "HEAD", head, branch)
    return record.change(summary, resources, [head, moves], {"branch": short(branch)})


def check_free(repo: Repository, goal: str) -> None:
    """Raise if `goal` is checked out elsewhere, or leaving a detached HEAD would lose a commit."""
    if goal.startswith(BRANCHES) and (user := lookup.checked_out_elsewhere(repo, goal)):
        raise Conflict(f"{short(goal)} is checked out in {user}.", forceable=False)
    head = repo.head
    if not head.startswith(BRANCHES) and not repo.is_reachable(head):
        conflict = Conflict(f"HEAD is at {short(head)}, which is on no branch.", forceable=False)
        conflict.hint = "Call git_create_branch first, so that the commit is not lost."
        raise conflict


def run_switch(repo: Repository, runner: Runner, record: Record) -> str:
    assert record.heads is not None
    head, branch = record.heads
    if (repo.head, repo.tip(head), repo.tip(branch)) != (head, record.old, record.new):
        return "Someone has just switched, or moved one of the branches."
    careful = ("--no-guess", "--no-overwrite-ignore", "--no-recurse-submodules", "--quiet")
    return runner.error_from("switch", *careful, "--end-of-options", branch.removeprefix(BRANCHES))


def undo_switch(repo: Repository, build: Builder, done: Record, force: bool) -> Change:
    record = Record("switch", repo.top, build.script, is_undo=True)
    if not done.heads:
        return history.undo_part(repo, build, done, record, force)
    head, (goal, made) = repo.head, done.heads
    if head == goal:
        return history.conclude(repo, record, done, "nothing to change")
    if head != made and not force:
        reason = f"{repo.top} has been switched from {short(made)} to {short(head)} since."
        raise Conflict(reason, repo.resources((), "HEAD"))
    if done.old and not repo.tip(goal):
        if repo.has_commit(done.old) and repo.is_ancestor(done.old, repo.tip(head)):
            stays = f"{short(goal)} is gone, and is part of {short(head)}, which stays checked out."
            return history.conclude(repo, record, done, "nothing to change", [stays])
        raise Conflict(f"The branch {short(goal)} has been deleted or renamed.", forceable=False)
    if not goal.startswith(BRANCHES):
        history.expect_commit(repo, goal)
    check_free(repo, goal)
    record.heads, record.old, record.new = (head, goal), repo.tip(head), repo.tip(goal)
    commits = record.old, record.new
    transition = Transition(repo, build, commits, repo.changes_between(*commits), done, force)
    transition.add_ops(record)
    return history.conclude(
        repo, record, done, f"switch back to {short(goal)}", transition=transition
    )
