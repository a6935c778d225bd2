"""Picking out, during a walk, the files that `masking.applies` to, without asking about each."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from counterfoil.support.letter_case import fold
from counterfoil.support.paths import within
from counterfoil.tools.files.access import linked_settings
from counterfoil.tools.files.access.client_files import WITH_CREDENTIALS, is_for_settings
from counterfoil.tools.files.access.credentials import is_credential_file
from counterfoil.tools.files.access.linked_settings import TELLING_NAMES, LinkedSettings
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.access.protection import names_leading_to

_STARTS = (*WITH_CREDENTIALS, *(f"{name}\0" for name in TELLING_NAMES))
_TELLING = re.compile("\0(?:{})".format("|".join(map(re.escape, _STARTS))))


class MaskedFiles(NamedTuple):
    """What makes files masked at one folder of a walk."""

    paths: Paths
    linked: LinkedSettings
    inodes: set[str]

    @classmethod
    def at(cls, paths: Paths, folder: str) -> "MaskedFiles":
        linked = linked_settings.find(paths, folder)
        return cls(paths, linked, linked_settings.hard_linked(paths, folder))

    def among(self, folder: str, names: Collection[str]) -> tuple[list[str], "MaskedFiles"]:
        """Return the masked paths in a folder, and what holds for the folders in it."""
        is_telling = _TELLING.search("\0".join(("", *names, "")).lower())
        here = self.at(self.paths, folder) if is_telling else self
        targets = names_leading_to((real for real, _ in here.linked.links), folder)
        if not (targets is None or here.inodes or is_for_settings(folder.lower().split(os.sep))):
            if not (is_telling or targets):
                return [], here
            starts = (*WITH_CREDENTIALS, *targets)
            names = [name for name in names if fold(name).startswith(starts)]
        return [path for name in names if here._masks(path := os.path.join(folder, name))], here

    def under(self, top: str, links: list[str]) -> Iterator[str]:
        """Yield the masked paths at any depth in the folder, and add its links to `links`."""
        pending = [(top, self)]
        while pending:
            folder, outer = pending.pop()
            with suppress(PermissionError):
                listing = self.paths.view.listing(folder)
                found, here = outer.among(folder, listing)
                yield from found
                for name, kind in listing.items():
                    if kind == "folder":
                        pending.append((os.path.join(folder, name), here))
                    elif kind == "link":
                        links.append(os.path.join(folder, name))

    def _masks(self, path: str) -> bool:
        if is_credential_file(path) or self.linked.covers(path):
            return True
        node = self.paths.view.node(path) if self.inodes else None
        return node is not None and node.inode in self.inodes


def within_or_behind(paths: Paths, top: str) -> Iterator[str]:
    """Yield the masked paths in a folder, and those in the roots that its links lead to.

    `top` may itself be a link.
    """
    links = [top] if paths.view.kind(top) == "link" else []
    if paths.view.kind(top) == "folder":
        yield from MaskedFiles.at(paths, top).under(top, links)
    for target in set(map(paths.real_path, links)):
        if within(target, top) or not paths.root_of(target):
            continue
        linked = linked_settings.find(paths, target)
        if linked.covers(target):
            yield target
        overlaps = names_leading_to((real for real, _ in linked.links), target) != set()
        if overlaps and paths.view.kind(target) == "folder":
            yield from MaskedFiles.at(paths, target).under(target, [])
