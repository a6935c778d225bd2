"""Finding the repository that a call refers to, and refusing one that is unsafe or busy."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from counterfoil.support.errors import Failure
from counterfoil.support.paths import real_path, within
from counterfoil.support.values import JsonObject
from counterfoil.tools.files.extension import GIT_FILES
from counterfoil.tools.git.repository import BRANCHES, Repository
from counterfoil.tools.git.stage import Layout, Stage
from counterfoil.tools.git_cli.entries import short

LOCK_WAIT_SECONDS = 1.0
OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_LOG": "bisection",
}


def folder_of(stage: Stage, arguments: JsonObject) -> str:
    """Return the folder that the call's `repo` argument names."""
    return stage.paths.existing(arguments.get("repo", "."), "folder")


def for_call(stage: Stage, arguments: JsonObject) -> Repository:
    """Open the repository that contains the call's `repo` folder."""
    top = folder = folder_of(stage, arguments)
    while stage.view.kind(os.path.join(top, ".git")) is None:
        if top == (top := os.path.dirname(top)):
            raise Failure(
                "not_found",
                f"{folder} is not in a git working tree.",
                hint="Pass the folder of a repository as `repo`.",
            )
    return at(stage, top)


def at(stage: Stage, top: str) -> Repository:
    """Open the repository whose working tree starts at `top`."""
    if not any(within(top, root) or within(root, top) for root in stage.paths.roots):
        message = f"The repository at {top} is outside the allowed directories."
        raise Failure("outside_roots", message)
    stage.paths.protection.check_read(top)
    own, shared = stage.paths.protection.git.folders(top)
    if stage.view.kind(os.path.join(own, "HEAD")) is None or stage.view.kind(shared) != "folder":
        raise Failure("not_found", f"There is no repository at {top}.")
    if (disk_own := stage.own_on_disk(own, shared)) not in stage.layouts:
        _refuse_exposed(stage, top, _places(stage, top))
        layout = _layout(stage, top, disk_own)
        _refuse_exposed(stage, top, [os.path.join(layout.hooks, "pre-commit")])
        stage.layouts[disk_own] = layout
    return Repository(stage, top, own, shared, stage.layouts[disk_own])


def _layout(stage: Stage, top: str, disk_own: str) -> Layout:
    program, disk = stage.program, stage.view.origin(top)
    assert program.version
    # Let git find the repository itself where possible, because git then checks who owns it.
    found = disk is not None and disk == top and not stage.scratch.holds(disk_own)
    variables = {} if found else {"GIT_DIR": disk_own, "GIT_WORK_TREE": disk_own}
    asked = ("--show-object-format", "--show-toplevel", "--git-path", "hooks")
    words = ["-c", "safe.bareRepository=explicit", "rev-parse", *asked]
    folder, head = top if found else disk_own, None
    ran = program.run([*words, "HEAD", "--symbolic-full-name", "HEAD", "--"], folder, variables)
    lines = os.fsdecode(ran.output).rstrip("\n").split("\n")
    if ran.status == 0 and len(lines) == 6:
        commit, name = lines[3:5]
        head = (name if name.startswith("refs/") else commit), commit
    elif (ran := program.run(words, folder, variables)).status != 0:
        raise Failure("rejected", program.explain("rev-parse", ran))
    hash_name, toplevel, hooks = os.fsdecode(ran.output).split("\n")[:3]
    if found and not (os.path.isdir(toplevel) and os.path.samefile(toplevel, top)):
        raise Failure("rejected", f"Git does not take {top} for the top of a working tree.")
    return Layout(real_path(os.path.join(top, hooks)), hash_name, head)


def _places(stage: Stage, top: str) -> Iterator[str]:
    for place, what in stage.paths.protection.git.of(top):
        yield os.path.join(place, "config") if what == GIT_FILES else place


def _refuse_exposed(stage: Stage, top: str, places: Iterable[str]) -> None:
    """Refuse a repository if the file tools could write its hooks or settings.

    They protect those files only inside the repository's own working tree.
    """
    for place in filter(stage.paths.root_of, places):
        try:
            stage.paths.protection.check_read(place)
            stage.paths.protection.check_write(place)
        except Failure:
            continue
        raise Failure(
            "protected_path",
            f"In {top}, git would obey {place}, which the file tools can write.",
            hint="Ask the person to move that into a folder of its own in the repository, or out "
            "of the allowed directories.",
        )


def operation_in_progress(repo: Repository) -> str | None:
    """Return the unfinished operation in a working tree, such as a rebase, if there is one."""
    for name, what in OPERATIONS.items():
        dropped = name == "MERGE_HEAD" and repo.staged.merge_is_dropped
        if not dropped and os.path.lexists(os.path.join(repo.disk_own, name)):
            return what
    return None


def expect_idle(repo: Repository, branch: str) -> None:
    """Raise if an operation is unfinished, or if git's locks are still there after a short wait."""
    if what := operation_in_progress(repo):
        raise Failure(
            "conflict",
            f"A {what} is in progress in {repo.top}.",
            hint="Ask the person to finish or abort it.",
        )
    locks = [os.path.join(repo.disk_own, f"{name}.lock") for name in ("index", "HEAD")]
    locks.append(os.path.join(repo.disk_shared, f"{branch}.lock"))
    # An editor's `git status` locks the index for a moment.
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while lock := next(filter(os.path.lexists, locks), None):
        if time.monotonic() > deadline:
            raise Failure(
                "busy",
                f"{lock} exists: git is running there, or was killed. If no git is running, a "
                "person can delete that file.",
                hint="Try again shortly.",
            )
        time.sleep(0.01)


def beyond_roots(what: str) -> Failure:
    """Return the error for a call that would reach a part of its repository that is not served."""
    message = f"{what} files of the repository that are outside the allowed directories."
    return Failure("outside_roots", message, hint="Ask the person to do it.")


def current_branch(repo: Repository) -> str:
    """Return the full ref of the current branch. Raises `Failure` if HEAD is detached."""
    if not repo.head.startswith(BRANCHES):
        raise Failure(
            "conflict",
            f"HEAD is detached at {short(repo.head)} in {repo.top}.",
            hint="Call git_create_branch and git_switch first.",
        )
    return repo.head


def checked_out_elsewhere(repo: Repository, branch: str) -> str | None:
    """Return the other working tree that has a branch checked out or is rebasing it, if any."""
    view, stage = repo.view, repo.stage
    linked = os.path.join(repo.shared, "worktrees")
    names = view.listing(linked) if view.kind(linked) == "folder" else ()
    for own in {repo.shared, *(os.path.join(linked, name) for name in names)} - {repo.own}:
        if view.kind(os.path.join(own, "HEAD")) is None:
            continue
        if own == repo.shared and repo.is_on("core.bare"):
            continue
        staged = stage.checkouts.get(disk := stage.own_on_disk(own, repo.shared))
        ran = repo.attempt("symbolic-ref", "-q", "HEAD", env={"GIT_DIR": disk})
        head = (staged and staged.head) or os.fsdecode(ran.output.strip())
        rebased = (read_name(repo, own, f"rebase-{how}", "head-name") for how in ("merge", "apply"))
        if branch in (head, *rebased):
            return tree_of(repo, own)
    return None


def tree_of(repo: Repository, own: str) -> str:
    """Return the working tree that belongs to the git folder `own`."""
    pointer = read_name(repo, own, "gitdir") if own != repo.shared else ""
    return os.path.dirname(os.path.normpath(os.path.join(own, pointer)))


def read_name(repo: Repository, *parts: str) -> str:
    """Read one of the small files in which git keeps a name.

    A missing file gives an empty string.
    """
    with suppress(OSError):
        if repo.view.kind(path := os.path.join(*parts)) == "file":
            return os.fsdecode(repo.view.read(path).strip())
    return ""
