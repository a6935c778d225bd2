"""Applying an undo with git's low-level commands: objects, files, the index, and the ref last.

An interrupted undo leaves the ref where it was, and the next attempt finishes the rest. Each
function that returns a string returns an error message, which is empty on success.
"""

import os
from collections.abc import Mapping

from counterfoil.registry.contract import Verdict
from counterfoil.tools.files.extension import apply_scripts
from counterfoil.tools.git import retained_refs, sparse, stashes, tracking
from counterfoil.tools.git.git_state import index_like
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import BRANCHES, Repository
from counterfoil.tools.git.runner import Runner
from counterfoil.tools.git_cli import entries
from counterfoil.tools.git_cli.entries import ABSENT, INTENDED, short


def stage(repo: Repository, record: Record) -> None:
    """Put a record's changes to the refs and the index on the stage.

    Its files are there already.
    """
    repo.staged.index.update(entries.new_entries(record.index))
    tracking.stage(repo, record)
    if record.branch:
        repo.store.refs[record.branch] = record.new
    if record.heads:
        repo.staged.head = record.heads[1]
    if record.is_undo and record.merging:
        repo.staged.merge_is_dropped = True


def has_moved(repo: Repository, record: Record, head: str | None = None) -> str:
    """Check, just before git starts, that HEAD and the branch are still where they were."""
    if head is not None and repo.head != head:
        return f"Someone has just switched to {short(repo.head)}."
    if record.branch and repo.tip(record.branch) != record.old:
        return f"Someone has just moved {short(record.branch)}."
    return ""


def apply_record(repo: Repository, runner: Runner, record: Record) -> str:
    """Apply the record of an undo."""
    head = record.heads[0] if record.heads else record.branch if record.index else None
    if problem := has_moved(repo, record, head or None) or _index_has_moved(repo, record):
        return problem
    goal = record.new
    if problem := _unpack_saved(repo, runner, record) or _copy_objects(repo, runner, record):
        return problem
    if record.makes_commit:
        sign = ["-S"] if repo.is_on("commit.gpgsign") else []
        if problem := runner.write_message(record.message):
            return problem
        tree = repo.line("rev-parse", f"{record.new}^{{tree}}")
        ran = runner.run(
            "commit-tree", *sign, "-p", record.old, "-F", str(runner.message_file), tree
        )
        if ran.status != 0:
            return repo.stage.program.explain("commit-tree", ran)
        goal = ran.output.split()[-1].decode()
    if problem := _retain_commit(repo, runner, record, goal) or write_files(repo, record):
        return problem
    changes = {name: new for name, (old, new) in record.index.items() if old != new}
    if not record.is_observed:
        # Without this flag, git would take a file that is not checked out for a deleted one.
        kept = {name: new for name, (_, new) in record.index.items() if entries.object_of(new)}
        away = sparse.left_out(repo.reloaded(), kept) if sparse.is_sparse(repo) else ()
        changes |= {name: entries.with_flag(kept[name], "S") for name in away}
    if problem := set_index(repo, runner, changes) or tracking.write(runner, record):
        return problem
    if problem := stashes.write(repo, runner, record):
        return problem
    if record.merging:
        return runner.error_from("merge", "--quit")
    return _move_head(runner, record) if record.heads else move_branch(repo, runner, record, goal)


def _index_has_moved(repo: Repository, record: Record) -> str:
    index = index_like(record, repo, record.index)
    moved = (name for name, pair in record.index.items() if index.get(name, ABSENT) not in pair)
    return next((f"Someone has just staged {name}." for name in moved), "")


def _unpack_saved(repo: Repository, runner: Runner, record: Record) -> str:
    if not record.pack:
        return ""
    with repo.view.blobs.open(record.pack) as source:
        return runner.error_from("unpack-objects", "-q", stdin=source.read())


def _copy_objects(repo: Repository, runner: Runner, record: Record) -> str:
    """Copy into the repository the objects made on the stage: merged files and a commit's trees."""
    if not os.listdir(repo.store.objects):
        return ""
    blobs = [e for old, e in record.index.values() if e != old and not entries.is_submodule(e)]
    wanted = {*filter(None, map(entries.object_of, blobs))}
    wanted |= {f"{record.new}^{{tree}}"} if record.makes_commit else set()
    # With --local, this packs only the objects that the repository lacks.
    pack = repo.git("pack-objects", "--revs", "--local", "-q", "--stdout", stdin=_lines(wanted))
    return runner.error_from("unpack-objects", "-q", stdin=pack)


def _lines(words: set[str]) -> bytes:
    return "".join(f"{word}\n" for word in words).encode()


def _retain_commit(repo: Repository, runner: Runner, record: Record, goal: str) -> str:
    """Add a ref to a commit that leaves its branch, so that a redo works even after `git gc`."""
    if record.is_observed and record.heads and not record.heads[0].startswith(BRANCHES):
        return _retain(repo, runner, record)
    if not record.branch or not record.old or record.makes_commit:
        return ""
    if not record.branch.startswith(BRANCHES):
        return _retain(repo, runner, record)
    if repo.is_ancestor(record.old, goal):
        return ""
    if not goal and set(repo.containing(record.old, BRANCHES)) - {record.branch}:
        return ""
    return _retain(repo, runner, record)


def _retain(repo: Repository, runner: Runner, record: Record) -> str:
    return runner.error_from(
        "update-ref", retained_refs.ref_for(repo, record, "undone"), record.old
    )


def write_files(repo: Repository, record: Record) -> str:
    if not record.script.ops:
        return ""
    (outcome,) = apply_scripts([record.script], repo.view.blobs)
    return "" if outcome.verdict is Verdict.APPLIED else outcome.evidence


def set_index(repo: Repository, runner: Runner, changes: Mapping[str, str]) -> str:
    """Write entries to the real index."""
    if not changes:
        return ""
    stdin = entries.index_info(changes, repo.no_object)
    if problem := runner.error_from("update-index", "-z", "--index-info", stdin=stdin):
        return problem
    for option, flags in entries.FLAGS.items():
        names = entries.join_nul(n for n, e in changes.items() if entries.flag_of(e) in flags)
        how = ("update-index", option, "-z", "--stdin")
        if names and (problem := runner.error_from(*how, stdin=names)):
            return problem
    intended = [name for name, entry in changes.items() if entry == INTENDED]
    if problem := add_intent(
        runner, [name for name in intended if os.path.lexists(repo.path(name))]
    ):
        return problem
    # Without a refresh, scripts that use git's low-level commands would see the files as changed.
    runner.run("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")
    return ""


FROM_INPUT = ("--pathspec-from-file=-", "--pathspec-file-nul")


def add_intent(runner: Runner, names: list[str]) -> str:
    """Run `git add --intent-to-add` on these names."""
    stdin = entries.join_nul(entries.literal_pathspecs(names))
    return (
        runner.error_from("add", "--intent-to-add", "--force", *FROM_INPUT, stdin=stdin)
        if names
        else ""
    )


def _move_head(runner: Runner, record: Record) -> str:
    assert record.heads is not None
    old, new = record.heads
    # This is git's own wording, which `git switch -` parses.
    names = (head.removeprefix(BRANCHES) for head in (old, new))
    reason = ("-m", "checkout: moving from {} to {}".format(*names))
    if new.startswith(BRANCHES):
        return runner.error_from("symbolic-ref", *reason, "HEAD", new)
    return runner.error_from("update-ref", *reason, "--no-deref", "HEAD", new)


def move_branch(repo: Repository, runner: Runner, record: Record, goal: str) -> str:
    """Move, create or delete the record's branch, provided that it is still at `record.old`."""
    if not record.branch:
        return ""
    reason = f"{'undo' if record.is_undo else 'branch'} ({runner.mark})"
    if not goal:
        return runner.error_from("update-ref", "-m", reason, "-d", record.branch, record.old)
    expected = record.old or repo.no_object
    return runner.error_from(
        "update-ref", "--create-reflog", "-m", reason, record.branch, goal, expected
    )
