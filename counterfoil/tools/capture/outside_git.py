"""A project's repository that is outside the roots, as a linked working tree's or a submodule's is.

Its refs, HEAD and index are scanned with the project, and undone by meaning. No file of it is put
back, and its objects are not saved.
"""

import os
from collections.abc import Iterator
from typing import NamedTuple

from counterfoil.tools.files.extension import Paths
from counterfoil.tools.git.lookup import OPERATIONS

_OWN = ("HEAD", "index", "reftable", *OPERATIONS)
_SHARED = ("config", "packed-refs", "refs", "logs/refs/remotes", "logs/refs/stash", "reftable")


class OutsideGit(NamedTuple):
    top: str
    own: str
    shared: str

    @property
    def watched(self) -> list[str]:
        own = (os.path.join(self.own, name) for name in _OWN)
        return [*own, *(os.path.join(self.shared, *name.split("/")) for name in _SHARED)]


def around_roots(paths: Paths) -> Iterator[OutsideGit]:
    """Yield each working tree that is or holds a root, and whose git folder is outside them all."""
    for top in sorted(paths.checkouts.around(os.path.join(root, "_") for root in paths.roots)):
        own, shared = paths.protection.git.folders(top)
        if paths.root_of(own) is None and paths.root_of(shared) is None:
            yield OutsideGit(top, own, shared)
