"""Refusing the paths inside the roots through which an agent could approve itself or run code."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import cached_property, lru_cache

from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure
from counterfoil.support.letter_case import fold
from counterfoil.support.paths import within
from counterfoil.tools.files.git.places import GIT_FILES, GIT_SETTINGS, REPOSITORY_NAMES, GitPlaces
from counterfoil.tools.files.nodes import node_at
from counterfoil.tools.files.script import Op
from counterfoil.tools.files.view import View

_CLIENT = "an MCP client's configuration"
_BY_NAME = {
    (".mcp.json",): _CLIENT,
    (".claude.json",): _CLIENT,
    ("claude_desktop_config.json",): _CLIENT,
    (".claude", "settings.json"): _CLIENT,
    (".claude", "settings.local.json"): _CLIENT,
    (".copilot", "mcp-config.json"): _CLIENT,
    (".cursor", "mcp.json"): _CLIENT,
    (".vscode", "mcp.json"): _CLIENT,
    ("code", "user", "mcp.json"): _CLIENT,
    (".gitconfig",): GIT_SETTINGS,
    (".lfsconfig",): GIT_SETTINGS,
    (".config", "git", "config"): GIT_SETTINGS,
}
FIRST_NAMES = {ending[0] for ending in _BY_NAME}
_NAMES = {name for ending in _BY_NAME for name in ending}
TELLING_NAMES = frozenset((*_NAMES, ".git", *REPOSITORY_NAMES))
_OWN = "Counterfoil's own state, configuration or secrets, or a configured database"

_Places = list[tuple[str, str]]
"""Pairs of a case-folded path, protected with everything under it, and what that path is.

Paths are folded on every system, because any volume may ignore case.
"""


def names_leading_to(places: Iterable[str], folder: str) -> set[str] | None:
    """Return the names in a folder that are one of some folded places, or lie on the way to one.

    Returns `None` if the folder itself is in one of the places.
    """
    prefix, names = fold(folder).rstrip(os.sep) + os.sep, set()
    for place in places:
        if prefix.startswith(place.rstrip(os.sep) + os.sep):
            return None
        if place.startswith(prefix):
            names.add(place[len(prefix) :].partition(os.sep)[0])
    return names


@lru_cache(maxsize=8)
def _folded_prefixes(paths: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(fold(path) + os.sep for path in paths)


def _refusal(path: str, reason: str) -> Failure:
    return Failure(
        "protected_path",
        f"{path} is protected: {reason}.",
        hint="No tool can do this. If it is needed, ask the person to do it.",
    )


class Protection:
    """Checks paths in one view. Each `check_` method raises `protected_path` to refuse."""

    def __init__(
        self, workspace: Workspace, view: View, real_path: Callable[[str], str], ordinary: Set[str]
    ) -> None:
        self._ordinary = ordinary
        self._own = workspace.protected
        self._prefixes = _folded_prefixes(tuple(workspace.protected))
        self._view = view
        self._real_path = real_path
        self._root_of = workspace.root_of
        self._places: dict[str, _Places] = {}
        self._names_to_check: dict[str, set[str] | None] = {}
        self.git = GitPlaces(view, real_path, workspace.environment)

    def forget(self) -> None:
        """Clear the cache. Call this after a failed step, whose ops have left the view."""
        self._places.clear()
        self._names_to_check.clear()

    def forget_after(self, ops: Sequence[Op]) -> None:
        """Clear the cache if a staged step may have changed which places are protected."""
        if not all(map(self._changes_no_place, ops)):
            self.forget()

    def _changes_no_place(self, op: Op) -> bool:
        """Whether an op surely leaves the protected places as they are.

        They depend only on names, links and the contents of a few files.
        """
        rewrites = op.writes_file and op.before is not None and op.before.links == 1
        return rewrites and op.path not in self.git.consulted

    def is_ordinary(self, path: str) -> bool:
        """Whether a path is plainly none of the protected ones, and holds none of them.

        The work is done once for each folder. If it says no, only the checks can tell.
        """
        folder, _, name = path.rpartition(os.sep)
        names, name = self.names_to_check(folder), fold(name)
        return names is not None and bool(name) and not (name in names or name in TELLING_NAMES)

    def names_to_check(self, folder: str) -> set[str] | None:
        """Return the names that lead from a folder to protected places, or `None` if all do."""
        if folder not in self._names_to_check:
            around = self._places_around(folder.rstrip(os.sep) + os.sep)
            places = [*self._prefixes, *(place for place, _ in around)]
            is_gits = ".git" in fold(folder).split(os.sep)
            self._names_to_check[folder] = None if is_gits else names_leading_to(places, folder)
        return self._names_to_check[folder]

    def hides(self, path: str) -> bool:
        """Whether a path is one of Counterfoil's own, which no tool may read, or is inside one."""
        return (fold(path) + os.sep).startswith(self._prefixes)

    def check_read(self, path: str) -> None:
        """Refuse Counterfoil's own files, and hard links to them."""
        node = self._view.node(path)
        linked = node and node.links > 1 and node.inode in self._own_inodes
        if linked or self.hides(path):
            raise _refusal(path, f"it is {_OWN}")

    @cached_property
    def _own_inodes(self) -> set[str]:
        return {node.inode for node in map(node_at, self._own) if node}

    def holds_own(self, path: str) -> bool:
        """Whether a path is, or contains, one of Counterfoil's own files."""
        prefix = fold(path).rstrip(os.sep) + os.sep
        return any(own.startswith(prefix) for own in self._prefixes)

    def check_holds_nothing_own(self, path: str) -> None:
        """Refuse a path that is, or contains, one of Counterfoil's own files."""
        if self.holds_own(path):
            raise _refusal(path, f"it holds {_OWN}")

    def check_name(self, path: str) -> None:
        """Refuse a path whose name alone marks it as git's or as a client's configuration."""
        parts = tuple(fold(path).split(os.sep))
        if ".git" in parts:
            raise _refusal(path, f"it is {GIT_FILES}")
        for ending, what in _BY_NAME.items() if parts[-1] in _NAMES else ():
            if parts[-len(ending) :] == ending:
                raise _refusal(path, f"it is {what}")

    def check_write(self, path: str) -> None:
        """Refuse a real path that may not be created, rewritten or removed."""
        if path in self._ordinary:
            return
        self.check_name(path)
        folded = fold(path)
        for place, what in self._places_around(path):
            if within(folded, place):
                raise _refusal(path, f"it is {what}")
        if self.git.would_make_repository(path):
            raise _refusal(path, "with it, git would take its folder for a repository")

    def check_whole(self, path: str, contents: str) -> None:
        """Check a path that is about to gain or lose everything that is now at `contents`.

        A project may move whole with its repository and client files, because they mean the same in
        the new place. A name that would give the contents a new meaning is refused.
        """
        if self.is_ordinary(path):
            return
        self.check_write(path)
        self.check_holds_nothing_own(path)
        folded = fold(path)
        for place, what in self._places_around(path):
            if within(place, folded):
                raise _refusal(path, f"it holds {what}")
        parts = tuple(folded.split(os.sep))
        for ending, what in _BY_NAME.items() if parts[-1] in _NAMES else ():
            for cut in range(1, len(ending)):
                if parts[-cut:] == ending[:cut] and self._may_hold(contents, ending[cut:]):
                    raise _refusal(path, f"it is the folder of {what}")

    def settings_around(self, path: str) -> Iterator[str]:
        """Yield the folded files that git or a client reads as settings, whatever their names."""
        for place, what in self._places_around(path):
            if what in (GIT_SETTINGS, _CLIENT):
                yield place
            elif what == GIT_FILES:
                yield os.path.join(place, "config")

    def _may_hold(self, folder: str, names: tuple[str, ...]) -> bool:
        kind = self._view.kind(folder)
        if not names or kind != "folder":
            return not names or kind == "link"
        inside = (name for name in self._view.listing(folder) if fold(name) == names[0])
        return any(self._may_hold(os.path.join(folder, name), names[1:]) for name in inside)

    def _places_around(self, path: str) -> _Places:
        """Return the places that the home folder, and the folders above a path, protect."""
        return self._places_from(os.path.dirname(path))

    def _places_from(self, folder: str) -> _Places:
        if folder not in self._places:
            outer = os.path.dirname(folder)
            above = self._places_of(self.git.home) if outer == folder else self._places_from(outer)
            self._places[folder] = (
                above if folder == self.git.home else above + self._places_of(folder)
            )
        return self._places[folder]

    def _places_of(self, folder: str) -> _Places:
        found = (*self.git.of(folder), *self._linked_places(folder))
        return [(fold(place), what) for place, what in found]

    def _linked_places(self, folder: str) -> Iterator[tuple[str, str]]:
        """Yield the targets of protected names that are links. Dotfile managers make those."""
        if folder != self.git.home and self._root_of(folder) is None:
            return
        present = set(self.git.existing_names(folder, FIRST_NAMES))
        for ending, what in _BY_NAME.items():
            if ending[0] in present:
                path = os.path.join(folder, *ending)
                if (real := self._real_path(path)) != path:
                    yield real, what
