"""Undoing what a command did to a repository's HEAD, tags, stash and objects.

Its commits and branches are undone as the git tools' are. None of these undos touches the working
tree: what the command did to files is recorded as effects of their own.
"""

from counterfoil.registry.contract import Change, LostBlob
from counterfoil.registry.errors import Conflict
from counterfoil.tools.files.extension import Builder
from counterfoil.tools.git import branches, history, stashes, tracking
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import BRANCHES, Repository
from counterfoil.tools.git_cli.entries import short

TOOL = "observed_git"


def stage_objects(repo: Repository, done: Record) -> None:
    """Put on the stage the objects that the command dropped, or left for git to drop."""
    if done.pack and not done.is_undo:
        try:
            with repo.view.blobs.open(done.pack) as source:
                repo.git("unpack-objects", "-q", stdin=source.read())
        except LostBlob as lost:
            raise Conflict(f"The copy of git's objects is {lost}.", forceable=False) from None


def undo_head(repo: Repository, build: Builder, done: Record, force: bool) -> Change:
    record = Record("head", repo.top, build.script, is_undo=True)
    head, (goal, made) = repo.head, done.heads or (repo.head, repo.head)
    if head not in (goal, made) and not force:
        reason = f"{repo.top} has been switched from {short(made)} to {short(head)} since."
        raise Conflict(reason, repo.resources((), "HEAD"))
    if head != goal:
        if goal.startswith(BRANCHES) and done.old and not repo.tip(goal):
            raise Conflict(
                f"The branch {short(goal)} has been deleted or renamed.", forceable=False
            )
        if not goal.startswith(BRANCHES):
            history.expect_commit(repo, goal)
        # A commit that the command itself left on no branch is retained for a redo.
        if head != made or head.startswith(BRANCHES):
            branches.check_free(repo, goal)
        record.heads, record.old, record.new = (head, goal), repo.tip(head), repo.tip(goal)
    residue = history.take_out_of_index(repo, done, record)
    summary = f"switch back to {short(goal)}" if record.heads else "restore the index"
    return history.conclude(repo, record, done, _unless_idle(record, summary), residue)


def undo_ref(repo: Repository, build: Builder, done: Record, force: bool) -> Change:
    """Move back, delete or restore a ref that is not a local branch, such as a tag."""
    record = Record("ref", repo.top, build.script, is_undo=True)
    if done.branch and (tip := repo.tip(done.branch)) != done.old:
        if tip != done.new and not force:
            reason = f"{short(done.branch)} has been changed since."
            raise Conflict(reason, repo.resources((), done.branch))
        record.branch, record.old, record.new = done.branch, tip, done.old
    summary = f"{'restore' if record.new else 'delete'} {short(done.branch)}"
    return history.conclude(repo, record, done, _unless_idle(record, summary))


def undo_tracking(repo: Repository, build: Builder, done: Record, force: bool) -> Change:
    changes = tracking.changes_to_undo(repo, done)
    record = Record("tracking", repo.top, build.script, is_undo=True, tracking=changes)
    summary = "restore the remote-tracking branches"
    if later := sum(
        now != done.tracking.get(ref, ("", ""))[1] for ref, (now, _) in changes.items() if now
    ):
        summary += f", with {later:,} that a later fetch or push has set"
    return history.conclude(repo, record, done, _unless_idle(record, summary))


def undo_stash(repo: Repository, build: Builder, done: Record, force: bool) -> Change:
    """Remove the entries that the command added, and put back those that it dropped."""
    record = Record("stash", repo.top, build.script, is_undo=True)
    now = stashes.current(repo)
    was, became = done.stash or (now, now)
    kept = [entry for entry in dict.fromkeys(now) if entry in was or entry not in became]
    for at, entry in enumerate(was):
        if entry not in became and entry not in kept:
            history.expect_commit(repo, stashes.commit_of(entry))
            kept.insert(sum(older in kept for older in was[:at]), entry)
    if kept != now:
        record.stash = now, kept
        stashes.stage(repo, build, record)
    return history.conclude(repo, record, done, _unless_idle(record, "restore the stash"))


def undo_dropping(repo: Repository, build: Builder, done: Record, force: bool) -> Change:
    """Put back objects that nothing referred to. Objects are never deleted, so there is no redo."""
    record = Record("objects", repo.top, build.script, is_undo=True)
    record.objects = [] if done.is_undo else done.objects
    summary = "put back the dropped objects"
    return history.conclude(repo, record, done, _unless_idle(record, summary))


def _unless_idle(record: Record, summary: str) -> str:
    return "nothing to change" if record.is_idle else summary
