"""Finding the files that stand for git's or a client's settings, whatever their own names are.

Such a file is the target of a link, another name of a hard-linked file, or one that git includes.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from counterfoil.support.letter_case import fold
from counterfoil.support.paths import within
from counterfoil.tools.files.access import client_files, credentials
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.access.protection import FIRST_NAMES
from counterfoil.tools.files.shared_state import shared_state
from counterfoil.tools.files.watched_view import can_watch

TELLING_NAMES = {*client_files.LEADING_NAMES, *FIRST_NAMES, ".git", ".git-credentials", "head"}
"""In a folder that holds none of these, the links that count are those of the folder above."""

_BY_NAME = (
    *client_files.COMMAND_LISTS,
    *client_files.WITH_CREDENTIALS,
    *client_files.DEEP_IN_HOME,
    *(".git/config", ".config/git/config", ".config/opencode/opencode.json"),
)
_ANY_SETTINGS = f"{os.sep}.gitconfig"


class LinkedSettings(NamedTuple):
    """What the home folder, and the folders from some folder upwards, make into settings."""

    links: list[tuple[str, str]]
    """Case-folded real paths, each with a name that git or a client knows it by."""

    def covers(self, path: str) -> bool:
        """Whether a real path has another name that suggests credentials."""
        folded = fold(path)
        return any(
            within(folded, real) and credentials.is_credential_file(name + folded[len(real) :])
            for real, name in self.links
        )


def around(paths: Paths, folder: str) -> LinkedSettings:
    """Like `find`, but between calls it only checks that nothing has changed, which is quicker."""
    if not can_watch(paths.view):
        return find(paths, folder)
    links = shared_state(paths.workspace).linked_settings.get(
        folder, paths.view, lambda watched: find(Paths(paths.workspace, watched), folder).links
    )
    return LinkedSettings(links)


def find(paths: Paths, folder: str) -> LinkedSettings:
    """Return the links that count for the files in a folder."""
    inside = os.path.join(folder, "any")
    links = [*paths.loaded.links_around(inside)]
    links += ((place, _ANY_SETTINGS) for place in paths.protection.settings_around(inside))
    # The checks above follow only the files that can make something run.
    others = [*_existing(paths, paths.protection.git.home, client_files.DEEP_IN_HOME)]
    for above in _outwards(paths, folder):
        others += _existing(paths, above, [".git-credentials"])
    links += ((fold(real), _ANY_SETTINGS) for real in others)
    # A file that is masked by its own name needs no entry.
    return LinkedSettings([link for link in set(links) if not _is_masked_anyway(*link)])


def _is_masked_anyway(real: str, name: str) -> bool:
    return name == _ANY_SETTINGS and credentials.is_credential_file(real)


def hard_linked(paths: Paths, folder: str) -> set[str]:
    """Return the inodes of the settings around a folder that have more than one name."""
    files = (
        file for above in _outwards(paths, folder) for file in _existing(paths, above, _BY_NAME)
    )
    return {node.inode for node in map(paths.view.node, files) if node and node.links > 1}


def _existing(paths: Paths, folder: str, names: Iterable[str]) -> Iterator[str]:
    """Yield the real paths of the files that exist among some names such as `a/b` in a folder."""
    rests: dict[str, list[str]] = {}
    for name in names:
        first, _, rest = name.partition("/")
        rests.setdefault(first, []).append(rest)
    with suppress(OSError):
        for first in paths.view.existing_names(folder, rests):
            real = paths.real_path(os.path.join(folder, first))
            yield from _existing(paths, real, rests[first]) if all(rests[first]) else [real]


def _outwards(paths: Paths, folder: str) -> Iterator[str]:
    """Yield the home folder, and then a folder and all those above it."""
    yield paths.protection.git.home
    yield folder
    while folder != (folder := os.path.dirname(folder)):
        yield folder
