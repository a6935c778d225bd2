"""The folders that backends share: where they may write, and where they may not."""

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import NamedTuple

from counterfoil.registry.shared_values import SharedValues
from counterfoil.support.locks import FolderLock
from counterfoil.support.paths import real_path, spellings, within


class Code(NamedTuple):
    """A file or a folder that Counterfoil, or a program that it starts, loads code from."""

    path: str
    is_search_folder: bool = False
    """Python searches this folder for modules, so a new file here could be imported as one."""


class Workspace:
    """The roots, the protected paths and the lock that a process's backends share.

    Plugins add to the workspace while they open. After that it does not change.
    """

    def __init__(
        self,
        lock_file: Path,
        roots: Iterable[str] = (),
        protected: Iterable[str] = (),
        environment: Mapping[str, str] | None = None,
        ledger: str | None = None,
        defaults: Iterable[Path] = (),
    ) -> None:
        self.ledger = ledger or str(lock_file.parent)
        """The ledger's database or folder, which identifies the ledger."""
        self.shared: SharedValues | None = None
        """What processes on every host have to share. It is set once the ledger is open."""
        self.state = lock_file.parent
        """The state folder, for what a backend's processes on this machine have to share."""
        self.environment = environment or {}
        """The variables that this process was started with."""
        self.roots = list(dict.fromkeys(roots))
        """Real paths of the folders that tools may use."""
        self.absent: list[str] = []
        """The roots that were not there at start-up. They are not scanned, or given to commands."""
        self.protected = list(dict.fromkeys(protected))
        """Paths that no tool reads, writes, moves or deletes."""
        self.code: dict[Code, str] = {}
        """Places that code is loaded from, and who loads it. A write there waits for a person."""
        self._lock = FolderLock(lock_file)
        self._defaults = set(map(str, defaults))

    def options_for(self, config: str) -> list[str]:
        """The options that a person's command needs to use this state folder and `config`."""
        given = (("--config", config), ("--state", str(self.state)))
        return [word for pair in given if pair[1] not in self._defaults for word in pair]

    def add_root(self, folder: Path) -> None:
        """Let the tools work in a folder."""
        if (real := real_path(folder)) not in self.roots:
            self.roots.append(real)
            self.absent += [] if os.path.isdir(real) else [real]

    def protect(self, path: Path) -> None:
        """Keep the file tools from reading, writing, moving or deleting a path."""
        self.protected += [name for name in spellings(path) if name not in self.protected]

    def guard(self, user: str, places: Iterable[Code]) -> None:
        """Note the places that `user` loads code from. Call this once the roots are known."""
        for place in dict.fromkeys(places) if self.roots else ():
            for path in spellings(place.path):
                if self.root_of(path) or any(within(root, path) for root in self.roots):
                    self.code.setdefault(place._replace(path=path), user)

    def root_of(self, path: str) -> str | None:
        """The first root that contains a path, if any does."""
        for root in self.roots:
            if within(path, root):
                return root
        return None

    def lock(self) -> AbstractAsyncContextManager[None]:
        """Exclude every task and process whose roots overlap these."""
        return self._lock.hold(self.roots)
