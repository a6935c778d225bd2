"""A person's backends: rebuilt from what the ledger recorded, with today's credentials."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from counterfoil import config
from counterfoil.app.ledger_location import LedgerLocation
from counterfoil.app.setup import Setup
from counterfoil.engine.core.engine import Engine, on_another_host
from counterfoil.engine.core.settings import Rules
from counterfoil.ledger.shared_values import LedgerValues
from counterfoil.ledger.transactions import Definition, Ledger
from counterfoil.registry import plugins
from counterfoil.registry.catalogue import Catalogue
from counterfoil.registry.findings import Finding
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.registry.sections import Section
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject, canonical

if TYPE_CHECKING:
    from counterfoil.app.configured_backends import ConfiguredBackends

_Start = tuple[Path | None, Sequence[str], JsonObject]
"""A server's configuration file, and the folders and flags of its command line."""


class RecordedBackends:
    """The engine's `Backends` for a person. Each is opened only when an effect needs it."""

    def __init__(self, setup: Setup, location: LedgerLocation, ledger: Ledger) -> None:
        self._shared = LedgerValues(ledger.store)
        self._setup = setup
        self._location = location
        self.host = location.host
        self.opened: Sequence[LoadedBackend] = ()
        self.running: list[LoadedBackend] = []
        """The backends that have to be closed afterwards."""
        self._kept: dict[str, LoadedBackend | Failure] = {}
        """The backends that hold a process or a connection, so that each is started only once."""

    def source_of(self, backend: LoadedBackend) -> Definition:
        raise LookupError("A person's engine offers no tools.")

    def survey(self) -> tuple[Sequence[LoadedBackend], Sequence[Finding]]:
        return (), ()

    def _config_of(self, source: Json) -> Path | None:
        """Return a source's configuration file. For another host's source, prefer our own."""
        if source["host"] != self.host and self._setup.config:
            return self._setup.config
        return Path(source["config"]) if source["config"] else None

    def rules_of(self, source: Definition) -> Rules:
        for path in filter(None, (self._config_of(source.value), self._setup.config)):
            # A file that is gone or broken must not stand in the way of a rollback.
            with suppress(Failure):
                return config.load(path, self._setup.environment, serving=False).general
        return Rules()

    def reopen(self, engine: Engine, source: Definition) -> Engine:
        if refusal := on_another_host(source.value, self.host):
            raise refusal
        return self._server(*self._started_with(source.value)).engine(engine.ledger)

    def catalogues(self, sources: Sequence[Definition]) -> Iterator[Catalogue]:
        starts: list[_Start] = [(self._setup.config, [], {})]
        for start in (self._started_with(source.value) for source in sources):
            starts += [start] if start not in starts else []
        for start in starts:
            with suppress(Failure):
                yield self._server(*start).catalogue

    def standard_writes(self) -> Sequence[str]:
        return plugins.standard_writes()

    def _started_with(self, source: Json) -> _Start:
        path = self._config_of(source) or self._setup.config
        here = source["host"] == self.host
        return (path, source["folders"], source["flags"]) if here else (path, [], {})

    def _server(
        self, path: Path | None, folders: Sequence[str], flags: JsonObject
    ) -> "ConfiguredBackends":
        """Open the backends of a server that was started in this way."""
        # Imported here, because most of a person's commands never get this far.
        from counterfoil.app.configured_backends import ConfiguredBackends

        setup, settings = replace(self._setup, config=path), config.Config()
        if path:
            settings = config.load(path, setup.environment, serving=False)
        configured = ConfiguredBackends(setup, self._location, settings, folders, flags)
        self.running += filter(_must_be_closed, configured.opened)
        return configured

    def find(self, sources: Mapping[str, Definition]) -> Mapping[str, LoadedBackend | Failure]:
        found: dict[str, LoadedBackend | Failure] = {
            digest: refusal
            for digest, source in sources.items()
            if (refusal := on_another_host(source.value, self.host))
        }
        # A target's sources share one backend, so that all its steps are prepared in one unit.
        alike: dict[str, list[Definition]] = {}
        for source in (sources[digest] for digest in sources if digest not in found):
            identity = [source.value[part] for part in ("plugin", "target", "definition")]
            alike.setdefault(canonical(identity), []).append(source)
        # All backends share one workspace, because one's unit may take another's steps.
        own = [source.value for source in sources.values() if source.value["host"] == self.host]
        workspace = self._setup.workspace(
            self._location,
            [root for source in own for root in source["roots"]],
            [path for source in own for path in source["protected"]],
        )
        workspace.shared = self._shared
        for key, group in alike.items():
            backend = self._kept.get(key) or self._reopen(group[0].value, workspace)
            is_new = key not in self._kept
            if is_new and not isinstance(backend, Failure) and _must_be_closed(backend):
                self._kept[key] = backend
                self.running.append(backend)
            found.update((source.digest, backend) for source in group)
        return found

    def _section_of(self, source: Json, entry: str | None) -> Section:
        def read(path: Path | None) -> Section:
            settings = config.Config()
            if path:
                settings = config.load(path, self._setup.environment, serving=False)
            return settings.section(source["plugin"], entry)

        recorded = self._config_of(source)
        if recorded is None or os.path.exists(recorded):
            return read(recorded)
        # It is safe to take credentials from another file, since the target still has to match.
        if (section := read(self._setup.config)).values:
            return section
        message = f"{recorded} is gone. If it has moved, a person can name it with --config."
        raise Failure("invalid_config", message)

    def _reopen(self, first: Json, workspace: Workspace) -> LoadedBackend | Failure:
        def today(entry: str | None = None) -> Section:
            return self._section_of(first, entry)

        try:
            backend = plugins.load(first["plugin"]).reopen(first["definition"], workspace, today)
        except Failure as failure:
            return failure
        if backend.target != first["target"]:
            message = (
                f"It acted on {first['target']}; the configuration now names {backend.target}. "
                "Put the earlier settings back to go on."
            )
            return Failure("wrong_backend", message)
        return LoadedBackend(backend)


def _must_be_closed(backend: LoadedBackend) -> bool:
    return backend.traits.closeable is not None
