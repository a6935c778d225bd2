"""Wiring the backends, the ledger and the engine together."""

import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from counterfoil import config
from counterfoil.engine.context import Backends, Engine
from counterfoil.ledger.book import Definition, Ledger
from counterfoil.ledger.ids import random_id
from counterfoil.ledger.sqlite import SqliteStore
from counterfoil.registry import plugins
from counterfoil.registry.catalogue import Catalogue
from counterfoil.registry.contract import Backend, Section
from counterfoil.registry.errors import Failure
from counterfoil.registry.values import Json, canonical, fingerprint
from counterfoil.registry.workspace import Workspace


@dataclass(frozen=True)
class Setup:
    """All that the entry point takes from its surroundings."""

    state: Path
    user: str
    config: Path | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    defaults: Sequence[Path] = ()
    """The default state and configuration. Another process would trust them, so they are
    protected even when this one uses others."""

    def workspace(self, roots: Sequence[str] = (), protected: Sequence[str] = ()) -> Workspace:
        workspace = Workspace(self.state / "folders.lock", roots, protected)
        for path in (self.state, self.config, *self.defaults, Path(__file__).parent):
            if path is not None:
                workspace.protect(path)
        return workspace


@asynccontextmanager
async def open_for_agents(setup: Setup, folders: Sequence[Path] = ()) -> AsyncIterator[Engine]:
    """An engine that offers the configured tools, and acts on no other target."""
    settings = config.load(setup.config, setup.environment) if setup.config else config.Config()
    workspace = setup.workspace()
    opened = [
        (section.name, backend)
        for section in _sections(settings, folders)
        for backend in plugins.load(section.name).open(section, workspace)
    ]
    if not opened:
        raise Failure(
            "invalid_config",
            "There is nothing to serve.",
            state="",
            hint="Name a folder, as in `counterfoil serve ~/project`, or set [files] roots.",
        )
    catalogue = Catalogue(settings.general.hide_tools)
    for _, backend in opened:
        catalogue.register(backend)
    targets = sorted([*workspace.roots, *(backend.target for _, backend in opened)])
    caller = f"{setup.user}:{fingerprint(targets)[:8]}"
    async with _ledger(setup.state, create=True) as ledger:
        yield Engine(ledger, catalogue, _Configured(opened, workspace, setup.config), caller)


@asynccontextmanager
async def open_for_person(setup: Setup) -> AsyncIterator[Engine]:
    """An engine that reaches whatever the ledger remembers, and needs no configuration."""
    async with _ledger(setup.state, create=False) as ledger:
        backends: Backends = _Remembered(setup)
        yield Engine(ledger, Catalogue(), backends, setup.user, is_person=True)


@asynccontextmanager
async def _ledger(state: Path, *, create: bool) -> AsyncIterator[Ledger]:
    store = await SqliteStore.open(state, create=create)
    try:
        yield Ledger(store, time.time, random_id)
    finally:
        with anyio.CancelScope(shield=True):
            await store.close()


def _sections(settings: config.Config, folders: Sequence[Path]) -> list[Section]:
    """Folders on the command line take the place of the file's roots."""
    names = [name for name in settings.sections if not (folders and name == "files")]
    sections = [settings.section(name) for name in names]
    if folders:
        roots = {"roots": [str(folder) for folder in folders]}
        sections.insert(0, Section("files", roots, Path(), "the command line"))
    return sections


class _Configured:
    def __init__(
        self, opened: Sequence[tuple[str, Backend]], workspace: Workspace, origin: Path | None
    ) -> None:
        self._by_target = {(plugin, backend.target): backend for plugin, backend in opened}
        self._sources = {
            id(backend): Definition(
                {
                    "plugin": plugin,
                    "target": backend.target,
                    "definition": backend.definition,
                    "config": origin and str(origin),
                    "roots": workspace.roots,
                    "protected": workspace.protected,
                }
            )
            for plugin, backend in opened
        }

    def source_of(self, backend: Backend) -> Definition:
        return self._sources[id(backend)]

    def find(self, sources: Mapping[str, Definition]) -> Mapping[str, Backend | Failure]:
        return {digest: self._serving(source.value) for digest, source in sources.items()}

    def _serving(self, source: Json) -> Backend | Failure:
        return self._by_target.get((source["plugin"], source["target"])) or Failure(
            "wrong_backend",
            f"This server does not configure {source['target']}.",
            hint="A person can do it with the `counterfoil` command.",
        )


class _Remembered:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def source_of(self, backend: Backend) -> Definition:
        raise LookupError("A person's engine offers no tools.")

    def find(self, sources: Mapping[str, Definition]) -> Mapping[str, Backend | Failure]:
        # One backend for all of a target's sources, so that one view checks all its steps.
        alike: dict[str, list[Definition]] = {}
        for source in sources.values():
            identity = [source.value[part] for part in ("plugin", "target", "definition")]
            alike.setdefault(canonical(identity), []).append(source)
        found: dict[str, Backend | Failure] = {}
        for group in alike.values():
            backend = self._reopen([source.value for source in group])
            found.update((source.digest, backend) for source in group)
        return found

    def _reopen(self, sources: list[Json]) -> Backend | Failure:
        setup, first = self._setup, sources[0]
        workspace = setup.workspace(
            [root for source in sources for root in source["roots"]],
            [path for source in sources for path in source["protected"]],
        )

        def today() -> Section:
            path = first["config"] and Path(first["config"])
            settings = config.load(path, setup.environment) if path else config.Config()
            return settings.section(first["plugin"])

        try:
            backend = plugins.load(first["plugin"]).reopen(first["definition"], workspace, today)
        except Failure as failure:
            return failure
        if backend.target != first["target"]:
            message = (
                f"It acted on {first['target']}; the configuration now names {backend.target}."
            )
            return Failure("wrong_backend", message)
        return backend
