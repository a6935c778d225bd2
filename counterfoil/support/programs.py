"""Finding programs and their environment, so that Counterfoil runs nothing that an agent wrote."""

import os
import sys
from collections.abc import Iterable, Mapping
from functools import cached_property

from counterfoil.support.paths import real_path, within

LIBRARY_PATHS = ("PYTHONPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB", "LD_LIBRARY_PATH")


class Programs:
    """Searches an environment's PATH, given the roots in which an agent can write."""

    def __init__(self, environment: Mapping[str, str], roots: Iterable[str]) -> None:
        self._environment = environment
        self._roots = tuple(roots)

    def is_in_a_root(self, path: str) -> bool:
        """Whether a path, or any folder on the way to it, resolves to somewhere in a root.

        An agent can replace a link that is in a root, and also a file in a root that a link leads
        to.
        """
        spellings = [real_path(path)]
        while (outer := os.path.dirname(path)) != path:
            spellings.append(real_path(path := outer))
        return any(within(spelling, root) for spelling in spellings for root in self._roots)

    def _listed(self, variable: str, default: str = "") -> list[str]:
        """Return a search path's absolute entries. A relative one could find an agent's file."""
        entries = self._environment.get(variable, default).split(os.pathsep)
        return list(dict.fromkeys(filter(os.path.isabs, entries)))

    @cached_property
    def inside(self) -> list[str]:
        """The folders on the PATH that lie in a root."""
        return list(filter(self.is_in_a_root, self._listed("PATH", os.defpath)))

    @cached_property
    def outside(self) -> list[str]:
        """The folders on the PATH that lie in no root."""
        return [folder for folder in self._listed("PATH", os.defpath) if folder not in self.inside]

    def find_outside_roots(self, name: str) -> str | None:
        """Find a program that no setting names, such as git. It never comes from a root."""
        return next(
            (p for p in self._matches(name, self.outside) if not self.is_in_a_root(p)), None
        )

    def configured(self, name: str, folder: str) -> str | None:
        """Find the program of a configured command that starts in `folder`. Roots come last."""
        folders = [folder] if os.path.dirname(name) else [*self.outside, *self.inside]
        return next(iter(self._matches(name, folders)), None)

    def _matches(self, name: str, folders: Iterable[str]) -> Iterable[str]:
        # Not `shutil.which`, which on Windows looks in the current folder first.
        endings = [""]
        if sys.platform == "win32":
            endings = self._environment.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
            endings = [""] if name.lower().endswith(tuple(filter(None, endings))) else endings
        for folder in folders:
            for ending in endings:
                path = os.path.abspath(os.path.join(folder, name + ending))
                if os.path.isfile(path) and os.access(path, os.X_OK):
                    yield path

    def search_path(self, *, guarded: bool = False) -> dict[str, str]:
        """Return a child's PATH. It has folders in roots only if writes there are `guarded`."""
        # An empty PATH would mean the current folder.
        folders = os.pathsep.join([*self.outside, *self.inside * guarded]) or os.devnull
        return {"PATH": folders, "NoDefaultCurrentDirectoryInExePath": "1"}

    def variables(self, *, guarded: bool = False) -> dict[str, str]:
        """Return the environment for a child, with no library folder that lies in a root."""
        found = {**self._environment, **self.search_path(guarded=guarded)}
        for name in found.keys() & LIBRARY_PATHS:
            del found[name]
            if kept := [folder for folder in self._listed(name) if not self.is_in_a_root(folder)]:
                found[name] = os.pathsep.join(kept)
        return found

    def unrestricted(self) -> dict[str, str]:
        """The search paths in their own order, for a child that may run the project's code."""
        listed = {name: self._listed(name) for name in ("PATH", *LIBRARY_PATHS)}
        return {name: os.pathsep.join(folders) for name, folders in listed.items() if folders}


def neutral_folder() -> str:
    """Where to start a program that needs no folder: the top of this Python's drive."""
    return os.path.splitdrive(sys.executable)[0] + os.sep
