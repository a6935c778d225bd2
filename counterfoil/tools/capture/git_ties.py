"""Finding the changes to git's files that make sense only together, or only in one order."""

import os
from collections.abc import Callable, Iterable, Mapping

from counterfoil.support.paths import within
from counterfoil.tools.files.extension import Node, Paths, saved_contents
from counterfoil.tools.git.git_state import BY_MEANING
from counterfoil.tools.git.returning_trees import path_in
from counterfoil.tools.git_cli import reftables
from counterfoil.tools.git_cli.entries import name_in

Nodes = tuple[Node | None, Node | None]
"""What was at a path, and what is there now."""
Trees = dict[str, list[str]]
"""The paths in each tree, by its top."""
_TABLES = os.sep + os.path.join(reftables.FOLDER, reftables.LIST)


def made_together(paths: Paths, trees: Trees, nodes: Mapping[str, Nodes]) -> Iterable[list[str]]:
    """Group the new trees, so that a submodule or a linked tree goes with its git folder."""
    groups = {top: [top] for top in trees if nodes[top][1]}
    for top in (top for top in list(groups) if top in groups):
        pointers = (path for path in trees[top] if os.path.basename(path) == ".git")
        folders = [paths.protection.git.folders(os.path.dirname(p))[0] for p in pointers]
        holders = (other for folder in folders for other in groups if within(folder, other))
        if holder := next((other for other in holders if other != top), None):
            # A submodule's folder is there, empty, before it is checked out.
            around, name = os.path.split(top)
            beside = [t for t in groups if t != holder and os.path.dirname(t) == around]
            keys = beside if name == ".git" else [top]
            members = [each for key in keys for each in groups.pop(key)]
            groups[holder] = [*members, *groups[holder]]
    return groups.values()


def settings_for(tops: list[str], edited: list[str]) -> list[str]:
    """Return the edited settings of the repository, if any, of which new trees are a submodule."""
    folders = {top.rpartition(f"{os.sep}modules")[0] for top in tops} if len(tops) > 1 else set()
    paths = (os.path.join(folder, "config") for folder in folders if ".git" in folder.split(os.sep))
    return [path for path in paths if path in edited]


def removed_pointers(
    paths: Paths, nodes: Mapping[str, Nodes], exists: Callable[[str], object]
) -> dict[str, str]:
    """Return the `.git` files that have gone, each with its git folder, if that was there."""
    found = {}
    for path, (old, new) in nodes.items():
        if old and not new and old.kind == "file" and os.path.basename(path) == ".git":
            folder = path_in(saved_contents(old, paths.view.blobs), os.path.dirname(path))
            head = os.path.join(folder, "HEAD")
            if nodes[head][0] if head in nodes else exists(head):
                found[path] = folder
    return found


def git_folders_last(tops: Iterable[str], pointers: Mapping[str, str]) -> list[str]:
    """Order removed trees so that an undo brings a git folder back before its working tree."""

    def rank(top: str) -> int:
        ends = {(within(folder, top), within(pointer, top)) for pointer, folder in pointers.items()}
        return ((True, False) in ends) - ((False, True) in ends)

    return sorted(tops, key=rank)


def take_format_changes(nodes: dict[str, Nodes]) -> dict[str, dict[str, Nodes]]:
    """Remove and return, by git folder, the files of each move of its refs to another format."""
    found = {}
    for listing in [path for path in nodes if path.endswith(_TABLES) and None in nodes[path]]:
        folder = listing.removesuffix(_TABLES)
        if None not in nodes.get(os.path.join(folder, "HEAD"), (None,)):
            own = [path for path in nodes if _is_of_refs(name_in(folder, path), *nodes[path])]
            found[folder] = {path: nodes.pop(path) for path in own}
    return found


def _is_of_refs(name: str | None, old: Node | None, new: Node | None) -> bool:
    is_chmod = old and new and old[:2] == new[:2]
    return not is_chmod and (name == "config" or bool(BY_MEANING.fullmatch(name or "")))
