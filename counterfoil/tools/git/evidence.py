"""Judging from the repository alone how much of a record has been applied."""

import os
from contextlib import suppress
from dataclasses import replace

from counterfoil.registry.contract import Outcome, Verdict
from counterfoil.tools.files.extension import (
    MAX_MERGE_BYTES,
    Node,
    Script,
    has_contents,
    node_at,
    read_back,
    saved_contents,
)
from counterfoil.tools.git import lookup, stashes, tracking
from counterfoil.tools.git.git_state import index_like
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import BRANCHES, Repository
from counterfoil.tools.git.runner import Runner
from counterfoil.tools.git_cli.entries import ABSENT, INTENDED, file_mode, short


def judge(repo: Repository, runner: Runner, record: Record) -> Outcome:
    """Compare a record with the repository.

    The branch or HEAD moves last, so if it has moved, everything else has happened too.
    """
    if record.heads and repo.head not in record.heads:
        return Outcome(Verdict.UNKNOWN, f"HEAD has since gone on to {short(repo.head)}.")
    if record.heads and repo.head == record.heads[1]:
        return record.outcome(Verdict.APPLIED, f"Read back: HEAD is {short(repo.head)}.")
    made = landed(repo, runner, record) if record.branch else None
    if record.adds_worktree and not record.is_undo:
        return _judge_new_worktree(record, made is not None)
    if made:
        return moved(made)
    if not (record.branch or record.heads) and _is_complete(repo, record):
        return record.outcome(Verdict.APPLIED, "Read back: the change is there.")
    return unfinished(repo, record)


def moved(record: Record) -> Outcome:
    """Return the outcome for a record whose branch has moved."""
    name, where = short(record.branch), f"is at {short(record.new)}" if record.new else "is gone"
    has_result = record.kind in ("commit", "merge") and not record.is_undo
    result = {"branch": name, "commit": record.new} if has_result else None
    return record.outcome(Verdict.APPLIED, f"Read back: {name} {where}.", result)


def unfinished(repo: Repository, record: Record) -> Outcome:
    """Return the outcome for a record whose branch has not moved: absent, or partly applied."""
    part = _visible_part(repo, record)
    if part.is_idle:
        return Outcome(Verdict.ABSENT, "Read back: none of the change is there.")
    changed = [*part.index, *part.tracking, *map(repo.name, (op.path for op in part.script.ops))]
    first = min(part.carried or changed or ["MERGE_HEAD"])
    return part.outcome(Verdict.MISMATCHED, f"Read back: git stopped after it had changed {first}.")


def landed(repo: Repository, runner: Runner, record: Record) -> Record | None:
    """Return the record with the real commit ids if its branch has moved, or else `None`."""
    if not record.new and not record.makes_commit:
        return None if repo.tip(record.branch) else record
    # Git writes the reflog before the ref. If the ref's lock remains, git was killed in between.
    is_locked = os.path.lexists(os.path.join(repo.shared, f"{record.branch}.lock"))
    if is_locked and repo.tip(record.branch) == record.old:
        return None
    if not record.branch.startswith(BRANCHES):
        return record if repo.tip(record.branch) == record.new else None
    if not record.makes_commit:
        return record if repo.reflog_commits(runner.mark, record.branch, 1) else None
    for ref in (record.branch, "HEAD"):
        found = repo.reflog_commits(runner.mark, ref, 1)
        if found and "".join(found[0][1:2]) != record.old:
            found = repo.reflog_commits(runner.mark, ref)
        if found:
            # A hook may amend the commit, or add others, under the same mark.
            parent = "".join(found[-1][1:2])
            commit = next(row[0] for row in found if "".join(row[1:2]) == parent)
            strayed = ref == "HEAD" and repo.refs.get(repo.head) == commit
            branch = repo.head if strayed else record.branch
            return replace(record, branch=branch, old=parent, new=commit, makes_commit=False)
    return None


def _judge_new_worktree(record: Record, has_branch: bool) -> Outcome:
    assert record.worktree is not None
    place, own = record.worktree
    there = [os.path.lexists(path) for path in (f"{place}/.git", f"{own}/index", f"{own}/locked")]
    if has_branch and there == [True, True, False]:
        return record.outcome(Verdict.APPLIED, "Read back: the branch and its copy are there.")
    made = (place, own, *(op.path for op in record.script.ops))
    if has_branch or any(map(os.path.lexists, made)):
        part = record if has_branch else replace(record, branch="")
        return part.outcome(Verdict.MISMATCHED, "Read back: the working copy is not complete.")
    return Outcome(Verdict.ABSENT, "Read back: none of the change is there.")


def _is_complete(repo: Repository, record: Record) -> bool:
    """Whether all of a record's changes to the index and the files are in place."""
    index = index_like(record, repo, record.index)
    # An intent-to-add entry is not checked, because it can exist only while its file does.
    wanted = (
        (index.get(n, ABSENT), new) for n, (_, new) in record.index.items() if new != INTENDED
    )
    return (
        all(now == new for now, new in wanted)
        and tracking.landed(repo, record) == record.tracking
        and stashes.has_landed(repo, record)
        and _has_objects(repo, record.objects)
        and not (record.merging and lookup.operation_in_progress(repo) == "merge")
        and read_back(record.script, repo.view.blobs).verdict is Verdict.APPLIED
    )


def _has_objects(repo: Repository, ids: list[str]) -> bool:
    real = {"GIT_OBJECT_DIRECTORY": os.path.join(repo.disk_shared, "objects")}
    asked = "".join(f"{name}\n" for name in ids).encode()
    return not ids or b"missing" not in repo.git("cat-file", "--batch-check", stdin=asked, env=real)


def _visible_part(repo: Repository, record: Record) -> Record:
    """Return the record, reduced to the parts that can be seen to have happened."""
    index = index_like(record, repo, record.index)
    # A commit normally stages nothing before its branch moves, so a person staged these.
    stages = record.is_undo or record.kind != "commit" or record.is_staged_apart
    staged = {
        name: (old, now)
        for name, (old, new) in record.index.items()
        if (now := index.get(name, ABSENT)) != old and (now == INTENDED or (stages and now == new))
    }
    part = replace(record, branch="", heads=None, makes_commit=False, index=staged)
    part.stash, part.objects, part.tracking = None, [], tracking.landed(repo, record)
    begun = not record.is_undo and lookup.read_name(repo, repo.own, "MERGE_HEAD") == record.merging
    part.merging = record.merging if begun else ""
    if record.carried:
        were, became = record.script.before(), record.script.after()
        part.carried = {
            name: pair
            for name, pair in record.carried.items()
            if _was_reached(repo, path := repo.path(name), were.get(path), became.get(path))
        }
        if not part.carried:
            part.script = Script(record.effect)
    elif record.is_undo and record.script.ops:
        seen = read_back(record.script, repo.view.blobs)
        if seen.verdict is Verdict.ABSENT:
            part.script = Script(record.effect)
        elif seen.undo:
            part.script = Script.from_json(seen.undo)
    return part


def _was_reached(repo: Repository, path: str, before: Node | None, after: Node | None) -> bool:
    """Whether git had started or finished changing a file when it stopped."""
    found, before, after = (
        node if node and node.kind != "folder" else None for node in (node_at(path), before, after)
    )
    if has_contents(path, found, before):
        modes = {file_mode(node.mode) for node in (found, before) if node}
        return len(modes) > 1 and has_contents(path, found, after)
    if found is None or has_contents(path, found, after):
        return True
    if after and found.kind == after.kind == "file" and found.size < after.size <= MAX_MERGE_BYTES:
        return saved_contents(after, repo.view.blobs).startswith(repo.view.read(path))
    return False


def release_locks(repo: Repository, runner: Runner) -> bool:
    """Remove the index lock if it provably belongs to this effect's killed `git commit`.

    Such a commit takes the lock, and then a second one that is named for its process. Any other
    lock may belong to a person's git that is still running. Returns whether a lock was removed.
    """
    second = os.path.join(repo.own, f"next-index-{runner.pid}.lock")
    first = os.path.join(repo.own, "index.lock")
    with suppress(FileNotFoundError):
        made_at = os.stat(second).st_mtime_ns
        with suppress(FileNotFoundError):
            if os.stat(first).st_mtime_ns <= made_at:
                os.unlink(first)
        os.unlink(second)
        return True
    return False
