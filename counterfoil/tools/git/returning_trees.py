"""Bringing back a submodule or a linked working tree: with its git folder, or not at all.

The two are separate effects, so that one file can be restored alone. The git folder returns first.
"""

import os
from collections.abc import Iterator

from counterfoil.registry.contract import Undo
from counterfoil.registry.errors import Conflict
from counterfoil.support.paths import real_path
from counterfoil.tools.files.extension import Node, Script, saved_contents
from counterfoil.tools.git import git_state, lookup
from counterfoil.tools.git.git_state import GitState
from counterfoil.tools.git.new_repositories import git_folders_among
from counterfoil.tools.git.repository import BRANCHES
from counterfoil.tools.git.stage import Stage
from counterfoil.tools.git_cli.entries import short


def path_in(text: bytes, folder: str) -> str:
    """Return where a `.git` file leads, or a git folder's `gitdir` file. `folder` has the file."""
    return real_path(os.path.join(folder, os.fsdecode(text.removeprefix(b"gitdir:").strip())))


def check(stage: Stage, step: Undo, done: Script) -> None:
    """Raise a conflict if an undo would bring back a tree that git cannot work in."""
    removed = done.before() if done.is_observed and not step.force else {}
    for path, reason in (*_of_git_folders(stage, removed), *_of_pointers(stage, removed, done)):
        resource = stage.paths.resource(path)
        if not (step.parts.keeps(resource) or step.parts.forces(resource)):
            raise Conflict(reason, list(map(stage.paths.resource, done.subjects)), remains=True)


def _leads_to(stage: Stage, path: str) -> str | None:
    is_file = stage.view.kind(path) == "file"
    return path_in(stage.view.read(path), os.path.dirname(path)) if is_file else None


def _of_pointers(stage: Stage, removed: dict[str, Node], done: Script) -> Iterator[tuple[str, str]]:
    for pointer, folder in done.git_folders.items():
        if pointer not in removed or folder in removed or stage.view.kind(pointer):
            continue
        is_gone = stage.view.kind(os.path.join(folder, "HEAD")) is None
        if is_gone or _leads_to(stage, os.path.join(folder, "gitdir")) not in (None, pointer):
            name, fate = stage.paths.name, "is gone" if is_gone else "is now another tree's"
            tree = name(os.path.dirname(pointer))
            way = f"Keep {name(pointer)} as it is to get only the files back."
            yield pointer, f"The git folder of {tree}, {name(folder)}, {fate}. {way}"


def _of_git_folders(stage: Stage, removed: dict[str, Node]) -> Iterator[tuple[str, str]]:
    view = stage.view
    for folder in git_folders_among(removed):
        trees, head = os.path.dirname(folder), os.path.join(folder, "HEAD")
        shared = os.path.dirname(trees)
        is_linked = os.path.basename(trees) == "worktrees" and view.kind(folder) is None
        if not is_linked or view.kind(os.path.join(shared, "HEAD")) is None:
            continue
        if back := removed.get(os.path.join(folder, "gitdir")):
            pointer = path_in(saved_contents(back, view.blobs), folder)
            if view.kind(pointer) and _leads_to(stage, pointer) != folder:
                tree = stage.paths.name(os.path.dirname(pointer))
                yield head, f"There is another working tree at {tree} now."
        repo = git_state.without_tree(stage, shared)
        if not (branch := GitState.saved(repo, removed, folder).head).startswith(BRANCHES):
            continue
        is_here = repo.head == branch and not repo.is_on("core.bare")
        user = os.path.dirname(shared) if is_here else lookup.checked_out_elsewhere(repo, branch)
        if user or not repo.tip(branch):
            fate = f"is now checked out in {user}" if user else "has been deleted or renamed"
            yield head, f"The working tree's branch, {short(branch)}, {fate}."
