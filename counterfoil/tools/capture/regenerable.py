"""Deciding which folders need no saving, because some tool can make them again."""

import os
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase

from counterfoil.support.errors import Failure
from counterfoil.support.paths import repository_around
from counterfoil.tools.capture.settings import CaptureSettings
from counterfoil.tools.git_cli import entries
from counterfoil.tools.git_cli.program import Program

_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")
# Not `build` or `dist`, in which people also keep what they cannot make again.
_KNOWN_NAMES = {
    *("node_modules", "bower_components", "__pycache__", ".tox", ".nox", ".gradle", "Pods"),
    *(".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache", ".angular", ".dart_tool"),
}


class Regenerable:
    """A folder counts if it has a marker, or a known name that git ignores, and no tracked file."""

    def __init__(self, settings: CaptureSettings, roots: Sequence[str], program: Program) -> None:
        self._settings = settings
        self._roots = roots
        self._program = program

    def _matches(self, folder: str, globs: Sequence[str]) -> bool:
        inside = (entries.name_in(root, folder) for root in self._roots)
        names = [os.path.basename(folder), *filter(None, inside)] if globs else []
        return any(fnmatchcase(name, glob.strip("/")) for glob in globs for name in names)

    def may_be(self, folder: str) -> bool:
        """Whether a folder is worth asking `among` about. It runs no program."""
        if self._matches(folder, self._settings.save):
            return False
        is_named = os.path.basename(folder) in _KNOWN_NAMES
        return is_named or self._matches(folder, self._settings.skip) or _is_marked(folder)

    def among(self, folders: Sequence[str]) -> set[str]:
        """Return those of the folders that are regenerable."""
        found = {folder for folder in folders if self._matches(folder, self._settings.skip)}
        by_top: defaultdict[str | None, list[str]] = defaultdict(list)
        for folder in set(folders) - found:
            by_top[repository_around(os.path.dirname(folder))].append(folder)
        found.update(filter(_is_marked, by_top.pop(None, ())))
        for top, inside in by_top.items():
            try:
                found.update(self._in_repository(str(top), inside))
            except Failure:
                # With no git to ask, nothing shows that a folder holds no tracked file.
                continue
        return found

    def _in_repository(self, top: str, folders: list[str]) -> list[str]:
        names = {str(entries.name_in(top, folder)): folder for folder in folders}
        tracked = self._git(top, "ls-files", "-z", *entries.limit_to_paths(names))
        holding = {parent for name in tracked for parent in entries.with_parents(name)}
        asked = entries.join_nul(f"./{name}/" for name in names)
        ignored = self._git(top, "check-ignore", "-z", "--no-index", "--stdin", stdin=asked)
        return [
            folder
            for name, folder in names.items()
            if name not in holding and (f"./{name}/" in ignored or _is_marked(folder))
        ]

    def _git(self, top: str, *words: str, stdin: bytes = b"") -> set[str]:
        offline = {"GIT_ALLOW_PROTOCOL": "none", "GIT_OPTIONAL_LOCKS": "0"}
        ran = self._program.run(words, top, offline, stdin)
        if ran.status not in (0, 1):
            raise Failure("rejected", self._program.explain(words[0], ran))
        return set(entries.split_nul(ran.output))


def _is_marked(folder: str) -> bool:
    return any(os.path.isfile(os.path.join(folder, marker)) for marker in _MARKERS)
