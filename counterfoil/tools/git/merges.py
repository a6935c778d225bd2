"""`git_merge`. The merge is worked out in full beforehand, so that a conflict changes nothing."""

from dataclasses import replace

from counterfoil.registry.contract import Call, Change
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip, counted
from counterfoil.tools.files.extension import Builder
from counterfoil.tools.git import branches, history, lookup, plumbing
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import REMOTES, Repository
from counterfoil.tools.git.runner import Runner
from counterfoil.tools.git.survey import Survey
from counterfoil.tools.git_cli import entries
from counterfoil.tools.git_cli.entries import short
from counterfoil.tools.git_cli.named_programs import how_to_trust


def prepare(repo: Repository, build: Builder, call: Call) -> Change:
    name, branch = call.arguments["branch"], lookup.current_branch(repo)
    other, remote = branches.checked_name(repo, name), REMOTES + name
    source = repo.tip(other) or repo.line_or_none("rev-parse", "-q", "--verify", remote)
    if not source:
        raise branches.no_such_branch(repo, name)
    if not (tip := repo.tip(branch)):
        message = f"{short(branch)} has no commit yet, so nothing can be merged into it."
        raise Failure("conflict", message, hint="Make the first commit with git_commit.")
    record = Record("merge", repo.top, build.script)
    if repo.is_ancestor(source, tip):
        record.show(summary := f"{name} is in {short(branch)} already", repo.view.blobs)
        result = {"branch": short(branch), "commit": tip}
        known = result if tip not in repo.store.placeholders else None
        return record.change(summary, repo.resources((), branch), [branch], known)
    record = replace(record, branch=branch, old=tip, new=source, merging=source)
    record.makes_commit = not _fast_forwards(repo, record)
    if record.makes_commit:
        kind = "branch" if repo.tip(other) else "remote-tracking branch"
        record.message = f"Merge {kind} '{name}' into {short(branch)}"
        record.new = repo.placeholder_commit(
            _merged_tree(repo, record, name), record.message, tip, source
        )
    else:
        record.known = repo.containing(source, REMOTES)
    moves = repo.changes_between(tip, record.new)
    history.forecast(repo, build, record, moves)
    how = "with a merge commit" if record.makes_commit else "fast-forward"
    summary = f"Merge {name} into {short(branch)} ({counted(len(moves), 'file')}, {how})"
    record.show(f"{summary}\n\n{repo.patch(tip, record.new)}", repo.view.blobs)
    plumbing.stage(repo, record)
    resources = repo.resources([*moves, *repo.folders(record.script)], branch, other)
    return record.change(summary, resources, [branch, how, moves])


def _fast_forwards(repo: Repository, record: Record) -> bool:
    options = repo.settings.get(f"branch.{short(record.branch)}.mergeoptions", "").split()
    possible = repo.is_ancestor(record.old, record.new)
    if not possible and ("--ff-only" in options or repo.settings.get("merge.ff") == "only"):
        message = "The branches have diverged, and git is set to merge only by fast-forward."
        raise Failure("conflict", message, hint="Ask the person to rebase or merge them.")
    forbidden = "--no-ff" in options or ("merge.ff" in repo.settings and not repo.is_on("merge.ff"))
    return possible and not forbidden


def _merged_tree(repo: Repository, record: Record, name: str) -> str:
    """Return the id of the merged tree.

    Raises if the merge would conflict or changes are staged.
    """
    how = ("--write-tree", "-z", "--name-only", "--no-messages")
    ran = repo.attempt("merge-tree", *how, record.old, record.merging)
    if ran.status not in (0, 1) or not ran.output:
        raise Failure("rejected", repo.stage.program.explain("merge", ran))
    tree, *conflicts = entries.split_nul(ran.output)
    if ran.status:
        if not all(map(repo.serves, conflicts)):
            raise lookup.beyond_roots("The merge would conflict in")
        drivers = repo.named_programs.drivers
        note = f" {drivers[0]} was not run. {how_to_trust(drivers[0])}" if drivers else ""
        raise Failure(
            "conflict",
            f"Merging {name} would conflict in {counted(len(conflicts), 'file')}: "
            f"{clip(', '.join(conflicts), 1000)}.{note}",
            hint="Make the branches agree on those lines and commit, or ask the person to merge.",
        )
    index, head = Survey(repo, [""], others=False).index, repo.entries(record.old, [""])
    if staged := {name for name, _ in index.items() ^ head.items()}:
        first = repo.shown(min(staged))
        message = f"Git makes no merge commit while {first} has staged changes."
        raise Failure("conflict", message, hint="Ask the person to commit or unstage them.")
    return tree


def run(repo: Repository, runner: Runner, record: Record) -> str:
    """Make the merge. Returns an error message, or an empty string."""
    how = ("--no-ff", "-m", record.message) if record.makes_commit else ("--ff-only",)
    exactly = ("--commit", "--no-squash", "--no-edit", "--no-autostash", "--no-overwrite-ignore")
    words = ("merge", "--quiet", "--no-stat", *exactly, *how, record.merging)
    # The forecast ran none of these drivers, and the real merge must give the same result.
    off = repo.stage.program.overriding(dict.fromkeys(repo.named_programs.drivers, "false"))
    env = {**off, "GIT_REFLOG_ACTION": f"merge ({runner.mark})"}
    return plumbing.has_moved(repo, record, record.branch) or runner.error_from(*words, env=env)
