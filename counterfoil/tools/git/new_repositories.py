"""Undoing the making of a repository, a submodule or a linked working tree: whole, or not at all.

Git rewrites its files in passing, and so do the undos of later commits. So whether anyone has
worked there since is judged by what the files mean, and not by their bytes.
"""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from counterfoil.registry.contract import Change, LostBlob, Undo
from counterfoil.registry.errors import Conflict
from counterfoil.support.errors import Failure
from counterfoil.support.paths import within
from counterfoil.support.values import fingerprint
from counterfoil.tools.files.extension import Builder, Node, Op, Script
from counterfoil.tools.git import git_state
from counterfoil.tools.git.git_state import BY_MEANING, OWN_REFS, PASSING, GitState
from counterfoil.tools.git.repository import OURS, REMOTES, Repository
from counterfoil.tools.git.stage import Stage
from counterfoil.tools.git_cli.entries import name_in, short

_MOVED_BY_UNDO = re.compile(rb"(?m)^(\w+) (\w+) [^\t]*\tundo \(")
_NO_ONES_WORK = (OURS, REMOTES, "refs/prefetch/")


def git_folders_among(nodes: dict[str, Node]) -> list[str]:
    """Return the git folders that these paths make up, outermost first."""

    def holds(folder: str, *names: str) -> bool:
        return all(os.path.join(folder, name) in nodes for name in names)

    folders = (os.path.dirname(path) for path in nodes if os.path.basename(path) == "HEAD")
    return sorted(
        folder
        for folder in folders
        if folder in nodes and (holds(folder, "objects", "refs") or holds(folder, "commondir"))
    )


def made_by(stage: Stage, done: Script) -> list[str]:
    """Return the git folders that a command's script made, and that are still there."""
    made = git_folders_among(done.after()) if done.is_observed else ()
    return [folder for folder in made if stage.view.kind(folder) == "folder"]


def prepare_undo(stage: Stage, step: Undo, prepare: Callable[[Undo], Change]) -> Change:
    """Undo a script as if it had made its git folders as they are now. Raises `Conflict`."""
    done = Script.from_json(step.of.undo)
    folders = made_by(stage, done)
    work = [(folder, what) for folder in folders if (what := _work_in(stage, done, folder))]
    if work and not step.force:
        folder, what = work[0]
        reason = f"Someone has worked in {stage.paths.name(folder)} since it was made: {what}."
        raise Conflict(reason, list(map(stage.paths.resource, done.subjects)), remains=True)

    def is_inside(path: str) -> bool:
        return any(within(path, folder) for folder in folders)

    ops = [op for op in done.ops if not (op.after and is_inside(op.path))]
    for folder in (folder for folder in folders if not is_inside(os.path.dirname(folder))):
        tree = Builder(step.effect, stage.paths).capture_tree(folder)
        # HEAD goes first and comes back last, since it is what makes the folder a repository.
        tree.sort(key=lambda item: item[0] == os.path.join(folder, "HEAD"))
        ops += [Op(path, None, node) for path, node in tree]
    change = prepare(replace(step, of=replace(step.of, undo=replace(done, ops=ops).to_json())))
    # The undos that come before this one add to the git folder, so a plan cannot know its bytes.
    rest = (op for op in Script.from_json(change.undo).ops if not is_inside(op.path))
    basis = fingerprint([work, [(op.path, op.before and op.before[:2]) for op in rest]])
    summary = change.summary + ", with later work in git (which is saved)" * bool(work)
    return replace(change, basis=basis, summary=summary)


def _work_in(stage: Stage, done: Script, folder: str) -> str | None:
    try:
        return next(_changes_in(stage, done.after(), folder), None)
    except (Failure, LostBlob):
        return "git cannot compare it with what was made"


def _is_only_reverted(repo: Repository, tip: str, log: bytes) -> bool:
    """Whether a branch ends in an undo's reverts, and all else that it has is on a remote."""
    moves = {(new.decode(), old.decode()) for old, new in _MOVED_BY_UNDO.findall(log)}
    if not (moves or repo.store.placeholders):
        return False
    unpushed = [
        row.split() for row in repo.lines("rev-list", "--parents", tip, "--not", "--remotes")
    ]
    return bool(unpushed) and all(
        row[0] in repo.store.placeholders or tuple(row) in moves for row in unpushed
    )


def _changes_in(stage: Stage, made: dict[str, Node], folder: str) -> Iterator[str]:
    """Yield a description of each thing that a git folder has now, and was not made with."""
    view, repo = stage.view, git_state.without_tree(stage, folder)

    then = GitState.saved(repo, made)
    now = GitState.in_view(repo)
    inner = [
        other for other in git_folders_among(made) if other != folder and within(other, folder)
    ]
    files = {
        str(name_in(folder, path)): path
        for path in view.walk(folder)
        if view.kind(path) != "folder" and not any(within(path, other) for other in inner)
    }
    files = {name: path for name, path in files.items() if not PASSING.fullmatch(name)}
    loose = (name for name in files if name.startswith("refs/") and not now.has_tables)
    tips = {name: now.tip(name) for name in loose}
    if repo.own == repo.shared:
        tips = {**now.packed, **tips, **repo.store.refs}
    else:
        tips |= {ref: tip for ref, tip in now.packed.items() if ref.startswith(OWN_REFS)}
    for ref, tip in sorted(tips.items()):
        is_moved = tip and tip != then.tip(ref) and not ref.startswith(_NO_ONES_WORK)
        if is_moved and not _is_only_reverted(repo, tip, now.read(f"logs/{ref}")):
            yield f"{short(ref)} {'has moved' if then.tip(ref) else 'is new'}"
    if (head := repo.staged.head or now.head) != then.head:
        yield f"it has been switched to {short(head)}"
    if repo.staged.index or now.read("index") != then.read("index"):
        staged = {name: e for name, e in {**now.index(), **repo.staged.index}.items() if e}
        if differing := staged.items() ^ then.index().items():
            yield f"{min(differing)[0]} is staged differently"
    for name, path in files.items():
        node, was = view.node(path), made.get(path)
        if node and not BY_MEANING.fullmatch(name):
            content = view.digest(path) if node.kind == "file" else node.content
            if was is None or was.content != content:
                yield f"its {name} {'has changed' if was else 'is new'}"
