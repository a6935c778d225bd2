"""Wiring the backends, the ledger and the engine together."""

import fnmatch
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path

import anyio

from counterfoil import config, hazards
from counterfoil.engine import invariants
from counterfoil.engine.context import Engine, elsewhere
from counterfoil.engine.rules import Rules
from counterfoil.home import Home
from counterfoil.ledger.book import Definition, Ledger
from counterfoil.registry import plugins
from counterfoil.registry.catalogue import Catalogue
from counterfoil.registry.contract import Backend, Section
from counterfoil.registry.domains import is_local
from counterfoil.registry.errors import Failure, did_you_mean
from counterfoil.registry.findings import Finding
from counterfoil.registry.services import Closeable
from counterfoil.registry.settings import misconfigured
from counterfoil.registry.values import Json, JsonObject, canonical, fingerprint
from counterfoil.registry.workspace import Workspace
from counterfoil.server import ledger_tools

_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".rb", ".pl", ".ps1", ".bat", ".cmd", ".scpt")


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

    def home(self) -> Home:
        return Home.of(self.state, self.config, self.environment)

    def workspace(
        self, home: Home, roots: Sequence[str] = (), protected: Sequence[str] = ()
    ) -> Workspace:
        lock_file, ledger = (
            self.state / "folders.lock",
            home.database.target if home.database else None,
        )
        workspace = Workspace(lock_file, roots, protected, self.environment, ledger)
        for path in (self.state, self.config, *self.defaults, Path(__file__).parent):
            if path is not None:
                workspace.protect(path)
        return workspace


def general_settings(setup: Setup) -> config.General:
    return (
        config.load(setup.config, setup.environment).general if setup.config else config.General()
    )


@asynccontextmanager
async def open_for_agents(
    setup: Setup, folders: Sequence[Path] = (), flags: JsonObject | None = None
) -> AsyncIterator[Engine]:
    """An engine that offers the configured tools, and acts on no other target.

    `flags` holds the sections that the command line stands for.
    """
    settings = config.load(setup.config, setup.environment) if setup.config else config.Config()
    # Before the ledger is opened, so that a mistake in the configuration leaves nothing behind.
    roots = [os.path.abspath(each.expanduser()) for each in folders]
    home = setup.home()
    configured = _Configured(setup, home, settings, roots, flags or {})
    async with home.ledger(create=True) as ledger, _closing(configured.opened):
        yield configured.engine(ledger)


@asynccontextmanager
async def open_for_person(setup: Setup, *, create: bool = False) -> AsyncIterator[Engine]:
    """An engine that reaches whatever the ledger remembers, and needs no configuration."""
    home = setup.home()
    backends = _Remembered(setup, home)
    async with home.ledger(create=create) as ledger, _closing(backends.running):
        yield Engine(ledger, Catalogue(), backends, setup.user, is_person=True)


@asynccontextmanager
async def _closing(backends: Sequence[object]) -> AsyncIterator[None]:
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as tasks:
                for backend in backends:
                    if isinstance(backend, Closeable):
                        tasks.start_soon(backend.close)


def _sections(settings: config.Config, folders: Sequence[str], flags: JsonObject) -> list[Section]:
    """What the command line names takes the place of the file's section. Roots come first."""
    given = {**flags, "files": {"roots": folders}} if folders else flags
    names = sorted({**settings.sections, **given}, key=lambda name: name != "files")
    return [
        Section(name, given[name], Path(), "the command line")
        if given.get(name) or name not in settings.sections
        else settings.section(name)
        for name in names
    ]


class _Configured:
    def __init__(
        self,
        setup: Setup,
        home: Home,
        settings: config.Config,
        folders: Sequence[str],
        flags: JsonObject,
    ) -> None:
        self.host = home.host
        self._settings = settings
        self._workspace = workspace = setup.workspace(home)
        if settings.env_file:
            workspace.protect(settings.env_file)
        _protect_alert_programs(workspace, settings)
        opened = [
            (section.name, backend)
            for section in _sections(settings, folders, flags)
            for backend in plugins.load(section.name).open(section, workspace)
        ]
        if not opened:
            hint = "Name a folder, as in `counterfoil serve ~/project`, or set [files] roots."
            raise Failure("invalid_config", "There is nothing to serve.", state="", hint=hint)
        _refuse_reaching_the_ledger(opened, workspace, settings)
        self.opened = [backend for _, backend in opened]
        self._catalogue = Catalogue(
            settings.general.hide_tools, [t.name for t in ledger_tools.TOOLS]
        )
        for _, backend in opened:
            self._catalogue.register(backend)
        _check_tool_names(self._catalogue, settings)
        targets = sorted([*workspace.roots, *(backend.target for _, backend in opened)])
        self._caller = f"{setup.user}:{fingerprint(targets)[:8]}"
        self._by_target = {(plugin, backend.target): backend for plugin, backend in opened}
        shared = {
            "config": settings.path and str(settings.path),
            "host": home.host,
            "folders": folders,
            "flags": flags,
            "roots": workspace.roots,
            "protected": workspace.protected,
        }
        self._sources = {
            id(each): Definition(
                {
                    "plugin": plugin,
                    "target": each.target,
                    "definition": each.definition,
                    "local": is_local(each),
                    **shared,
                }
            )
            for plugin, each in opened
        }

    def engine(self, ledger: Ledger) -> Engine:
        path, rules = self._settings.path, self._settings.general
        return Engine(ledger, self._catalogue, self, self._caller, rules, path and path.parent)

    def reopen(self, engine: Engine, source: Definition) -> Engine:
        return engine

    def rules_of(self, source: Definition) -> Rules:
        return self._settings.general

    def source_of(self, backend: Backend) -> Definition:
        return self._sources[id(backend)]

    def survey(self) -> tuple[Sequence[Backend], Sequence[Finding]]:
        return self.opened, list(hazards.of(self._settings, self._workspace))

    def find(self, sources: Mapping[str, Definition]) -> Mapping[str, Backend | Failure]:
        return {digest: self._serving(source.value) for digest, source in sources.items()}

    def _serving(self, source: Json) -> Backend | Failure:
        if _is_elsewhere(source, self.host):
            return elsewhere(source["target"], source["host"], self.host)
        return self._by_target.get((source["plugin"], source["target"])) or Failure(
            "wrong_backend",
            f"This server does not configure {source['target']}.",
            hint="A person can do it with the `counterfoil` command.",
        )


def _is_elsewhere(source: Json, host: str) -> bool:
    return bool(source["local"] and source["host"] != host)


def _refuse_reaching_the_ledger(
    opened: Sequence[tuple[str, Backend]], workspace: Workspace, settings: config.Config
) -> None:
    for name, backend in opened:
        if backend.target == workspace.ledger:
            problem = f"{backend.target} holds the ledger, where an agent could approve itself"
            hint = "Give the ledger a database and a role of its own."
            raise misconfigured(str(settings.path), name, problem, hint)


def _protect_alert_programs(workspace: Workspace, settings: config.Config) -> None:
    """A script that an alert runs would otherwise let an agent run code of its own."""
    folder = settings.path.parent if settings.path else Path()
    for alert in settings.general.alerts:
        for word in alert.command or ():
            if os.path.isfile(folder / word) and word.lower().endswith(_SCRIPTS):
                workspace.protect(folder / word)
        if alert.command:
            workspace.protect(folder / alert.command[0])


def _check_tool_names(catalogue: Catalogue, settings: config.Config) -> None:
    """A rule with a misspelt tool would guard nothing, in silence."""
    rules, origin = settings.general, str(settings.path)
    names = [*catalogue.writes(), "rollback", "commit_draft"]
    unjudged = [each.name for each in (*(offer.tool for offer in catalogue), *ledger_tools.TOOLS)]
    for place, glob in rules.tool_globs():
        # Only `check`, which asks the upstreams, can judge these.
        if _may_match_later(catalogue, glob):
            continue
        if not fnmatch.filter(names, glob) and fnmatch.filter(unjudged, glob):
            problem = f"policy judges writes, and '{glob}' matches none"
            raise misconfigured(origin, place, problem, "See hide_tools.")
        # A name unlike any may belong to a backend that another server configures.
        if not fnmatch.filter(names, glob) and get_close_matches(glob, names, 1, 0.8):
            problem, advice = f"no tool matches '{glob}'", did_you_mean(glob, names)
            raise misconfigured(origin, place, problem, advice)
    for number, invariant in enumerate(rules.invariants, 1):
        try:
            if not catalogue.may_discover(invariant.read.tool):
                invariants.read_of(catalogue, invariant)
        except Failure as failure:
            place = f"invariants[{number}].read"
            raise misconfigured(origin, place, failure.message.rstrip("."), failure.hint) from None


def _may_match_later(catalogue: Catalogue, glob: str) -> bool:
    literal, *wild = re.split(r"[*?[]", glob, maxsplit=1)
    return any(
        each.may_offer(glob)
        and (literal.startswith(each.prefix) or (wild and each.prefix.startswith(literal)))
        for each in catalogue.discovering
    )


class _Remembered:
    def __init__(self, setup: Setup, home: Home) -> None:
        self._setup = setup
        self._home = home
        self.host = home.host
        self.running: list[Closeable] = []
        self._kept: dict[str, Backend | Failure] = {}
        """Those that keep a process or a connection, so that a command starts each only once."""

    def source_of(self, backend: Backend) -> Definition:
        raise LookupError("A person's engine offers no tools.")

    def survey(self) -> tuple[Sequence[Backend], Sequence[Finding]]:
        return (), ()

    def _config_of(self, source: Json) -> Path | None:
        """The path that another host recorded says little here, so this command's own counts."""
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
        if _is_elsewhere(source.value, self.host):
            raise elsewhere(source.value["target"], source.value["host"], self.host)
        setup = replace(self._setup, config=self._config_of(source.value) or self._setup.config)
        settings = config.Config()
        if setup.config:
            settings = config.load(setup.config, setup.environment, serving=False)
        here = source.value["host"] == self.host
        given = (source.value["folders"], source.value["flags"]) if here else ((), {})
        configured = _Configured(setup, self._home, settings, *given)
        self.running += [each for each in configured.opened if isinstance(each, Closeable)]
        return configured.engine(engine.ledger)

    def find(self, sources: Mapping[str, Definition]) -> Mapping[str, Backend | Failure]:
        found: dict[str, Backend | Failure] = {
            digest: elsewhere(source.value["target"], source.value["host"], self.host)
            for digest, source in sources.items()
            if _is_elsewhere(source.value, self.host)
        }
        # One backend for all of a target's sources, so that one view checks all its steps.
        alike: dict[str, list[Definition]] = {}
        for source in (each for digest, each in sources.items() if digest not in found):
            identity = [source.value[part] for part in ("plugin", "target", "definition")]
            alike.setdefault(canonical(identity), []).append(source)
        # One workspace for all, because a backend's unit may take another's steps.
        own = [each.value for each in sources.values() if each.value["host"] == self.host]
        workspace = self._setup.workspace(
            self._home,
            [root for source in own for root in source["roots"]],
            [path for source in own for path in source["protected"]],
        )
        for key, group in alike.items():
            backend = self._kept.get(key) or self._reopen(group[0].value, workspace)
            if isinstance(backend, Closeable) and key not in self._kept:
                self._kept[key] = backend
                self.running.append(backend)
            found.update((source.digest, backend) for source in group)
        return found

    def _reopen(self, first: Json, workspace: Workspace) -> Backend | Failure:
        setup = self._setup

        def today(entry: str | None = None) -> Section:
            settings = config.Config()
            if path := self._config_of(first):
                settings = config.load(path, setup.environment, serving=False)
            return settings.section(first["plugin"], entry)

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
        return backend
