"""`git_add_worktree`, which creates a branch with its own working copy, and its undo."""

import os
import re
from dataclasses import replace
from itertools import count
from pathlib import Path

from counterfoil.registry.contract import Call, Change
from counterfoil.registry.errors import Conflict
from counterfoil.support.errors import Failure
from counterfoil.tools.files.extension import FOLDER, Builder, Op, Script, same_contents
from counterfoil.tools.git import branches, history, lookup, plumbing, sparse
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import Repository
from counterfoil.tools.git.runner import Runner
from counterfoil.tools.git.stage import Checkout, Stage
from counterfoil.tools.git.survey import Survey, expect_no_filter
from counterfoil.tools.git_cli.entries import ABSENT, Entries, short

HOLDER = ".counterfoil-worktrees"
_IGNORE = ".gitignore"
_IN_HOLDER = re.escape(f"{os.sep}{HOLDER}{os.sep}") + r"([\w-]+)(?![^\\/])"


def prepare(repo: Repository, build: Builder, call: Call) -> Change:
    branch, start = branches.new_branch(repo, call.arguments["branch"])
    if repo.served_pathspecs:
        failure = lookup.beyond_roots("A working copy would hold")
        failure.hint = "Use git_create_branch and git_switch."
        raise failure
    if hidden := repo.entries(start, list(repo.hidden())):
        raise Failure(
            "protected_path",
            f"{min(hidden)} is protected and is tracked, so a working copy would expose it.",
            hint="Use git_create_branch and git_switch.",
        )
    expect_no_filter(repo, start)
    holder = os.path.join(repo.top, HOLDER)
    build.paths.expect(holder, "folder")
    place, own = _free_places(repo, holder, call.arguments["branch"])
    build.paths.protection.check_write(place)
    build.make_folders(holder)
    if repo.view.kind(ignore := os.path.join(holder, _IGNORE)) is None:
        build.write(ignore, b"*\n")
    record = Record("worktree", repo.top, build.script, branch=branch, new=start)
    record.worktree, record.adds_worktree = (place, own), True
    summary = f"Add a worktree for the new branch {short(branch)} at {build.paths.name(place)}"
    record.show(f"{summary}\n", repo.view.blobs)
    plumbing.stage(repo, record)
    repo.stage.defer(lambda: _stage_copy(repo, record))
    result = {"path": place, "branch": short(branch)}
    resources = repo.resources([repo.name(place)], branch)
    return record.change(summary, resources, [repo.head, place], result)


def _free_places(repo: Repository, holder: str, branch: str) -> tuple[str, str]:
    """Return unused paths for a working copy and its git folder.

    Git gives its folder the working copy's name, provided that the name is simple and unused.
    """
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", branch).strip("-")[:60] or "branch"
    names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    pairs = ((os.path.join(holder, n), os.path.join(repo.shared, "worktrees", n)) for n in names)
    return next(pair for pair in pairs if not any(map(repo.view.kind, pair)))


def _stage_copy(repo: Repository, record: Record) -> None:
    """Check the branch out into a scratch folder, and show that in the view as the worktree."""
    assert record.worktree is not None
    place, own = record.worktree
    files, folder = repo.stage.scratch.folder(), repo.stage.scratch.folder()
    where = {"GIT_INDEX_FILE": os.path.join(folder, "index"), "GIT_WORK_TREE": files}
    repo.line("read-tree", "-u", "--reset", "--no-recurse-submodules", record.new, env=where)
    Path(files, ".git").write_bytes(os.fsencode(f"gitdir: {own}\n"))
    Path(folder, "HEAD").write_bytes(os.fsencode(f"ref: {record.branch}\n"))
    Path(folder, "gitdir").write_bytes(os.fsencode(os.path.join(place, ".git\n")))
    sparse.copy_patterns(repo, folder)
    Path(folder, "commondir").write_bytes(b"../..\n")
    if repo.view.kind(linked := os.path.dirname(own)) is None:
        repo.view.stage(Op(linked, None, FOLDER))
    repo.view.overlay_folder(place, files)
    repo.view.overlay_folder(own, folder)
    # Where refs are in the reftable format, git does not read the file `HEAD`.
    repo.stage.checkouts[repo.stage.own_on_disk(own, repo.shared)] = Checkout(record.branch)


def run(repo: Repository, runner: Runner, record: Record) -> str:
    assert record.worktree is not None
    words = ("worktree", "add", "--quiet", "--", record.worktree[0], short(record.branch))
    return (
        plumbing.move_branch(repo, runner, record, record.new)
        or plumbing.write_files(repo, record)
        or runner.error_from(*words)
    )


def seeded(repo: Repository, record: Record) -> Entries:
    """Return the entries that already differ in a new working copy, usually because of a hook."""
    assert record.worktree is not None
    survey = Survey(lookup.at(repo.stage, record.worktree[0]), [""])
    return survey.working(survey.maybe_changed | survey.untracked)


def removed_around(stage: Stage, path: str) -> str | None:
    """Return the agent's worktree that contained a path, if it was removed and not just moved."""
    for found in re.finditer(_IN_HOLDER, path):
        top, place = path[: found.start()], path[: found.end()]
        if stage.view.kind(place) is None and stage.view.kind(os.path.join(top, ".git")):
            shared = stage.paths.protection.git.folders(top)[1]
            return None if stage.view.kind(os.path.join(shared, "worktrees", found[1])) else place
    return None


def without_copy(stage: Stage, done: Record, place: str) -> Record:
    """Reduce an effect in a removed worktree to what can still be undone: its branch's move."""
    repo = lookup.at(stage, os.path.dirname(os.path.dirname(place)))
    if done.branch == repo.head and done.kind in ("commit", "merge"):
        # The undos of the edits in that commit would not reach the files in this working tree.
        reason = f"{short(done.branch)} is now checked out in {repo.top}."
        raise Conflict(reason, repo.resources((), done.branch), forceable=False)
    rest = replace(done, top=repo.top, script=Script(done.effect), index={}, carried={}, heads=None)
    return rest if done.branch else replace(rest, merging="")


def undo(repo: Repository, build: Builder, done: Record, force: bool) -> Change:
    """Discard a worktree that `done` added, or restore one that it discarded."""
    assert done.worktree is not None
    record = Record("worktree", repo.top, build.script, is_undo=True, seeded=done.seeded)
    record.worktree, record.adds_worktree = done.worktree, not done.adds_worktree
    name, work = repo.name(done.worktree[0]), None
    if done.adds_worktree:
        if (work := _later_work(repo, done)) and not force:
            reason = f"Someone has worked in {name} since: {work}."
            raise Conflict(reason, repo.resources([name]))
        _discard(repo, build, *done.worktree)
    else:
        _restore(repo, build, done)
    residue = branches.undo_branch_change(repo, done, record)
    summary = "discard the worktree" if done.adds_worktree else "restore the worktree"
    summary += f", with later work (which is saved): {work}" if work else ""
    change = history.conclude(
        repo, record, done, "nothing to change" if record.is_idle else summary, residue
    )
    return replace(change, resources=(*change.resources, *repo.resources([name])))


def _later_work(repo: Repository, done: Record) -> str | None:
    """Describe work that someone has done in a worktree since it was added, if there is any.

    A missing file does not count: discarding loses nothing there, and an earlier discard may have
    been interrupted.
    """
    assert done.worktree is not None
    place, own = done.worktree
    view = repo.view
    if lookup.read_name(repo, own, "gitdir") and (now := lookup.tree_of(repo, own)) != place:
        raise Conflict(f"The worktree has been moved to {now}.", forceable=False)
    if view.kind(place) is None:
        return None
    inside = [
        path for path in view.walk(place) if view.kind(path) != "folder" or path.endswith(".git")
    ]
    inside = [path for path in inside if path != os.path.join(place, ".git")]
    if nested := next((path for path in inside if os.path.basename(path) == ".git"), None):
        return f"{repo.name(os.path.dirname(nested))} is a repository"
    if not (lookup.read_name(repo, place, ".git") and lookup.read_name(repo, own, "HEAD")):
        return f"{repo.name(inside[0])} is there, and git no longer knows it" if inside else None
    copy = lookup.at(repo.stage, place)
    if what := lookup.operation_in_progress(copy):
        return f"a {what} is in progress"
    if view.kind(os.path.join(own, "locked")) and view.kind(os.path.join(own, "index")):
        return "it is locked"
    if done.branch and copy.head != done.branch:
        return f"it is on {short(copy.head)}"
    tip = copy.tip(copy.head)
    if done.branch and copy.changes_between(done.new, tip):
        return f"{short(done.branch)} has new commits"
    return _changed_file(copy, copy.entries(tip, [""]), done.seeded)


def _changed_file(copy: Repository, head: Entries, seeded: Entries) -> str | None:
    survey = Survey(copy, [""])
    found = [
        *survey.index.items(),
        *survey.working(survey.maybe_changed | survey.untracked).items(),
    ]
    changed = (n for n, entry in found if entry not in (ABSENT, head.get(n), seeded.get(n)))
    hidden_edits = (name for name in survey.pinned if copy.view.kind(copy.path(name)))
    name = min((*changed, *hidden_edits), default=None)
    return name and f"{name} is {'changed' if name in head else 'new'}"


def _discard(repo: Repository, build: Builder, place: str, own: str) -> None:
    view = repo.view
    build.paths.protection.check_holds_nothing_own(place)
    build.add_subjects(place, own)
    for top in filter(view.kind, (place, own)):
        tree = build.capture_tree(top)[::-1]
        # Remove last the files that tell the rest from a person's work, in case of an interruption.
        last = {_IGNORE: 1, ".gitattributes": 1, ".git": 2}
        files = [item for item in tree if item[1].kind != "folder"]
        files.sort(key=lambda item: (last.get(os.path.basename(item[0]), 0), -len(item[0])))
        for path, node in (*files, *(item for item in tree if item[1].kind == "folder")):
            build.add(Op(path, node, None))
    for folder in map(os.path.dirname, (place, own)):
        if view.kind(folder) == "folder" and view.listing(folder).keys() <= {_IGNORE}:
            for path, node in reversed(build.capture_tree(folder)):
                build.add(Op(path, node, None))


def _restore(repo: Repository, build: Builder, done: Record) -> None:
    """Restore a discarded worktree.

    Its folders must hold nothing else, which could become a hook.
    """
    assert done.worktree is not None
    saved = {op.path: op.before for op in reversed(done.script.ops) if op.before and not op.after}
    for top in filter(saved.__contains__, done.worktree):
        for path in filter(repo.view.kind, repo.view.walk(top)):
            if not same_contents(repo.view.capture(path), saved.get(path)):
                raise Conflict(f"{path} is in the way of the worktree.", forceable=False)
    for path, node in saved.items():
        if repo.view.kind(path) is None:
            build.make_folders(os.path.dirname(path))
            build.add(Op(path, None, node.as_restored()))
    holder = os.path.dirname(done.worktree[0])
    if repo.view.kind(holder) and repo.view.kind(ignore := os.path.join(holder, _IGNORE)) is None:
        build.write(ignore, b"*\n")
