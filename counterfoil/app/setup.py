"""What the entry point takes from its surroundings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import counterfoil
from counterfoil.app.ledger_location import LedgerLocation
from counterfoil.config import Config, load
from counterfoil.registry.workspace import Workspace


@dataclass(frozen=True)
class Setup:
    """The folders, user and variables that a process was started with."""

    state: Path
    user: str
    config: Path | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    defaults: Sequence[Path] = ()
    """The default state folder and configuration file.

    Another process would trust them, so they are protected even when this one uses others.
    """

    @cached_property
    def settings(self) -> Config:
        """The configuration as a server reads it, once."""
        return load(self.config, self.environment) if self.config else Config()

    def ledger_location(self) -> LedgerLocation:
        return LedgerLocation.of(self.state, self.config, self.environment)

    def workspace(
        self, location: LedgerLocation, roots: Sequence[str] = (), protected: Sequence[str] = ()
    ) -> Workspace:
        """Build the workspace that backends share, with Counterfoil's own files protected."""
        lock_file = self.state / "folders.lock"
        ledger = location.database.target if location.database else None
        workspace = Workspace(lock_file, roots, protected, self.environment, ledger, self.defaults)
        for path in (self.state, self.config, *self.defaults, Path(counterfoil.__file__).parent):
            if path is not None:
                workspace.protect(path)
        return workspace
