"""Undoing a commit or a merge. The branch moves back if that is safe, or else gets a revert.

Undoing a commit leaves the working tree alone. The commit did not write those files, and they may
be a person's work. The agent's own edits are separate effects, which are undone next.
"""

from collections.abc import Iterable
from dataclasses import replace

from counterfoil.registry.contract import AlreadyDone, Change, LostBlob
from counterfoil.registry.errors import Conflict
from counterfoil.support.errors import Failure
from counterfoil.support.values import counted
from counterfoil.tools.files.extension import Builder, Unmergeable, masked_script_diff, undo_script
from counterfoil.tools.git import lookup, plumbing, remotes
from counterfoil.tools.git.git_state import index_like
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import BRANCHES, OURS, REMOTES, TAGS, Repository
from counterfoil.tools.git.transition import Transition, conflict_for, revert_entry
from counterfoil.tools.git_cli import entries
from counterfoil.tools.git_cli.entries import ABSENT, UNMERGED, Entries, EntryChanges, short
from counterfoil.tools.git_cli.named_programs import SIGNING, how_to_trust


def forecast(repo: Repository, build: Builder, record: Record, moves: EntryChanges) -> None:
    """Stage what a switch or a merge will do to the index and the files."""
    if repo.served_pathspecs:
        # Git would refuse too, and name them.
        unmerged = entries.split_nul(repo.git("ls-files", "--unmerged", "-z"))
        if not all(repo.serves(row.partition("\t")[2]) for row in unmerged):
            raise lookup.beyond_roots("That has to wait for the merge conflicts in")
    try:
        Transition(repo, build, (record.old, record.new), moves).add_ops(record)
    except Conflict as conflict:
        hint = "If that work is yours, commit it first. If not, ask the person."
        raise Failure("conflict", conflict.message, hint=hint) from None


def expect_commit(repo: Repository, commit: str) -> None:
    """Raise a conflict if the repository no longer has a commit."""
    if commit and not repo.has_commit(commit):
        raise Conflict(f"The repository no longer has {short(commit)}.", forceable=False)


def conclude(
    repo: Repository,
    record: Record,
    done: Record,
    summary: str,
    residue: Iterable[str] = (),
    transition: Transition | None = None,
) -> Change:
    """Stage `record`, which is the undo of `done`, and describe it to the engine."""
    record.is_observed, record.amid_operation = done.is_observed, done.amid_operation
    record.pack = "" if done.is_undo or record.is_idle else done.pack
    blobs, lost = repo.view.blobs, transition.overwritten if transition else ""
    if transition and transition.kept_edits:
        summary += ", keeping later edits"
    if lost:
        summary += ", overwriting later work (which is saved)"
    moved = f"{record.branch}: {record.old or 'none'} -> {record.new or 'none'}\n"
    shown = f"{summary}\n{moved if record.branch else ''}{lost}"
    if record.makes_commit:
        shown += repo.patch(record.old, record.new)
    if record.kind == "commit":
        shown += masked_script_diff(repo.stage.paths, record.script, blobs)
    record.show(shown, blobs)
    plumbing.stage(repo, record)
    switched = ("HEAD", *done.heads) if done.heads else ()
    resources = repo.resources({*record.index, *done.index}, done.branch, *switched)
    if done.is_observed:
        resources = repo.resources((), *done.observed_parts)
    # The basis names no commit, because the undo may start from an earlier undo's revert.
    basis = [record.index, [(op.path, op.before and op.before[:2]) for op in record.script.ops]]
    change = record.change(summary, resources, basis, residue=[*residue, *done.residue])
    partly = record.makes_commit and _lacks_some(repo, done, record.old)
    return replace(change, already_done=AlreadyDone.of(wholly=record.is_idle, partly=partly))


def _lacks_some(repo: Repository, done: Record, tip: str) -> bool:
    """Whether later commits have already reverted part of a change."""
    made = repo.changes_between(done.old, done.new)
    now = {**dict.fromkeys(made, ABSENT), **repo.entries(tip, made)}
    try:
        return any(revert_entry(repo, now[name], *pair) != now[name] for name, pair in made.items())
    except Unmergeable:
        return True


def undo_part(
    repo: Repository, build: Builder, done: Record, record: Record, force: bool
) -> Change:
    """Undo what an interrupted switch or merge did to the index and the files."""
    tip, moves = repo.tip(repo.head), entries.reversed_changes({**done.index, **done.carried})
    # Skip what is in HEAD by now, because a person has completed that part.
    head = repo.entries(tip, moves)
    moves = {name: pair for name, pair in moves.items() if head.get(name, ABSENT) != pair[0]}
    if lookup.operation_in_progress(repo) == "merge":
        record.merging = done.merging
    transition = Transition(repo, build, (tip, tip), moves, done, force)
    transition.add_ops(record)
    summary = "nothing to change" if record.is_idle else "restore the index and the files"
    return conclude(repo, record, done, summary, transition=transition)


def undo_merge(repo: Repository, build: Builder, done: Record, force: bool) -> Change:
    record = Record("merge", repo.top, build.script, is_undo=True)
    if not done.branch:
        return undo_part(repo, build, done, record, force)
    summary, residue = _take_off_branch(repo, done, record, force)
    transition = None
    if record.branch == repo.head:
        commits = record.old, record.new
        transition = Transition(repo, build, commits, repo.changes_between(*commits), done, force)
        transition.add_ops(record)
    return conclude(repo, record, done, summary, residue, transition)


def undo_commit(repo: Repository, build: Builder, done: Record, force: bool) -> Change:
    record = Record("commit", repo.top, build.script, is_undo=True)
    summary, residue = "restore the index and the files", list[str]()
    if done.branch:
        summary, residue = _take_off_branch(repo, done, record, force)
    if done.branch in ("", repo.head):
        residue += take_out_of_index(repo, done, record)
        if done.script.ops:
            undo_script(build, done.script, force)
            residue += build.residue
    elif record.branch and not (done.is_undo or done.is_observed):
        residue.append(
            f"{short(done.branch)} is not checked out, so what {short(done.new)} held is now in "
            "no working tree. A redo brings it back."
        )
        return replace(conclude(repo, record, done, summary, residue), supersedes=None)
    return conclude(repo, record, done, summary, residue)


def _take_off_branch(
    repo: Repository, done: Record, record: Record, force: bool
) -> tuple[str, list[str]]:
    """Set in `record` where the branch goes. Returns a summary of that, and the residue."""
    branch, name, tip = done.branch, short(done.branch), repo.tip(done.branch)
    if tip == done.old:
        return "nothing to change", []
    if not tip and done.new:
        holders = _holders(repo, done, BRANCHES) if repo.has_commit(done.new) else []
        # Ignore the branches in which the commit has been reverted, since nothing of it is left.
        if holders := [ref for ref in holders if _reverting(repo, done, repo.tip(ref))[0]]:
            reason = f"The branch {name} is gone, and the commit is now in {short(holders[0])}."
            raise Conflict(reason, repo.resources((), branch), forceable=False, remains=True)
        return "nothing to change", [f"The branch {name} is gone, so nothing was taken off it."]
    for commit in (done.old, done.new):
        expect_commit(repo, commit)
    if user := lookup.checked_out_elsewhere(repo, branch):
        reason = f"{name} is now checked out in {user}."
        raise Conflict(reason, repo.resources((), branch), forceable=False, remains=tip == done.new)
    drops = not repo.is_ancestor(done.new, done.old)
    if why := f"{name} has moved on" if tip != done.new else drops and _must_stay(repo, done):
        return _revert(repo, done, record, force, why)
    record.branch, record.old, record.new = branch, tip, done.old
    record.known = repo.containing(done.old, REMOTES) if done.old and not drops else []
    # The commits that a fast-forward brought in are expected to be in other branches.
    is_own = drops and done.kind == "commit"
    holders = _holders(repo, done, BRANCHES, TAGS) if is_own else []
    residue = [f"{short(done.new)} stays in {short(ref)}." for ref in holders[:3]]
    return f"move {name} {'back ' * drops}to {short(done.old) or 'no commit'}", residue


def _holders(repo: Repository, done: Record, *prefixes: str) -> list[str]:
    """Return the other refs under these prefixes that contain the effect's commit."""
    return [ref for ref in repo.containing(done.new, *prefixes) if ref != done.branch]


def _must_stay(repo: Repository, done: Record) -> str:
    """Return why the commit cannot be removed from its branch, or an empty string if it can."""
    if _pushed(repo, done):
        return "it has been pushed"
    is_revert = done.is_undo and done.message
    if done.kind == "merge" and not is_revert:
        # A redo does not record what was merged: that is the tip, or its second parent.
        second = repo.line_or_none("rev-parse", "-q", "--verify", f"{done.new}^2")
        sources = [done.merging] if done.merging else filter(None, (done.new, second))
        if not any(repo.is_reachable(source, besides=done.branch) for source in sources):
            return "no other branch holds the merged commits"
    if done.is_observed and done.known:
        return ""
    return "it may have been pushed" if remotes.may_hold(repo, done.branch, done.new) else ""


def _pushed(repo: Repository, done: Record) -> list[str]:
    """Return the refs that show that the effect's commit has been pushed."""
    refs = set(repo.containing(done.new, REMOTES, f"{OURS}pushed/")) - set(done.known)
    if done.kind == "merge" and done.merging == done.new:
        # A fast-forward made no commits, so it matters only whether this branch was pushed.
        upstream = repo.settings.get(f"branch.{short(done.branch)}.merge", done.branch)
        endings = tuple(f"/{short(ref)}" for ref in (done.branch, upstream))
        refs = {ref for ref in refs if ref.startswith(OURS) or ref.endswith(endings)}
    return sorted(refs)


def _reverting(repo: Repository, done: Record, tip: str) -> tuple[Entries, dict[str, str]]:
    """Return the entries that would revert a change at the commit `tip`, and any conflicts."""
    made = repo.changes_between(done.old, done.new)
    now, changes, clashes = repo.entries(tip, made), Entries(), {}
    for name, (old, new) in made.items():
        try:
            changes[name] = revert_entry(repo, now.get(name, ABSENT), new, old)
        except Unmergeable as reason:
            changes[name] = old
            clashes[name] = f"was changed by a later commit, and {reason}"
    return {n: entry for n, entry in changes.items() if entry != now.get(n, ABSENT)}, clashes


def _revert(
    repo: Repository, done: Record, record: Record, force: bool, why: str
) -> tuple[str, list[str]]:
    """Make `record` add a revert commit. Returns a summary and the residue."""
    changes, clashes = _reverting(repo, done, tip := repo.tip(done.branch))
    if not changes:
        is_there = repo.is_ancestor(done.new, tip) and not done.is_undo
        return "nothing to change", [f"{short(done.new)} stays in the history."] * is_there
    tree = repo.tree_with(tip, changes)
    for name in repo.changes_between(tip, tree).keys() - changes.keys():
        clashes[name] = "was added by a later commit, and is in the way"
    if clashes and not force:
        raise conflict_for(repo, clashes)
    # Fail now if git has no identity, and not after other effects have been undone.
    repo.git("var", "GIT_COMMITTER_IDENT")
    if repo.is_on("commit.gpgsign") and (key := repo.named_programs.exposed(SIGNING)):
        reason = f"Its revert would be signed by {key}, which leads to code under the roots."
        raise Conflict(f"{reason} {how_to_trust(key)}", forceable=False)
    again = repo.is_ancestor(done.new, done.old)
    subject = repo.line(
        "rev-list", "-1", "--no-commit-header", "--format=%s", done.old if again else done.new
    )
    verb, body = (
        ("Reapply", f"reapplies commit {done.old}")
        if again
        else ("Revert", f"reverts commit {done.new}")
    )
    record.message = f'{verb} "{subject}"\n\nThis {body}.\n'.encode(errors="replace").decode()
    record.branch, record.old, record.makes_commit = done.branch, tip, True
    record.new = repo.placeholder_commit(tree, record.message, tip)
    summary = f"{verb.lower()} with a new commit, because {why}"
    summary += ", overwriting later commits' changes" * bool(clashes)
    if again:
        return summary, []
    stays = f"{short(done.new)} stays in the history of {short(done.branch)}, with its revert."
    if done.kind == "merge":
        stays += " Git counts those commits as merged, so merging them again brings nothing."
    return summary, [stays]


def take_out_of_index(repo: Repository, done: Record, record: Record) -> list[str]:
    """Restore each index entry, keeping whatever has been staged since. Returns residue."""
    # All that a command did to the index was seen, so nothing has to be inferred from its commits.
    infers = record.branch and not done.is_observed
    on_branch = repo.changes_between(record.old, record.new) if infers else {}
    wanted = {**entries.reversed_changes(on_branch), **done.index}
    index, left = index_like(done, repo, wanted), []
    for digest in done.staged.values():
        try:
            with repo.view.blobs.open(digest) as saved:
                repo.add_blob(saved.read())
        except LostBlob as lost:
            raise Conflict(f"The copy of what was staged is {lost}.", forceable=False) from None
    for name, (old, new) in wanted.items():
        if old == UNMERGED:
            continue
        now = index.get(name, ABSENT)
        try:
            record.index[name] = now, _revert_with_flag(repo, now, new, old)
        except Unmergeable:
            if name in on_branch and now == on_branch[name][0]:
                record.index[name] = on_branch[name]
            elif record.heads or now != repo.entries(repo.tip(repo.head), [name]).get(name, ABSENT):
                left.append(name)
    if not left:
        return []
    files = f"{counted(len(left), 'file')}, such as {left[0]},"
    return [f"What has been staged since for {files} stays as it is, with this change in it."]


def _revert_with_flag(repo: Repository, now: str, made: str, was: str) -> str:
    """Like `revert_entry`, for exact entries. A flag that has been changed since is kept."""
    entry = revert_entry(repo, *(entries.with_flag(each, "") for each in (now, made, was)))
    is_untouched = entries.flag_of(now) == entries.flag_of(made)
    return entries.with_flag(entry, entries.flag_of(was if is_untouched else now))
