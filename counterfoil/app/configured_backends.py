"""A server's backends: those that its configuration and its command line name."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from counterfoil import config
from counterfoil.app import hazards, own_code
from counterfoil.app.ledger_location import LedgerLocation
from counterfoil.app.setup import Setup
from counterfoil.app.tool_names import LEDGER_TOOL_NAMES, check_tool_names, left_out_when_lean
from counterfoil.engine.core.caller import Caller
from counterfoil.engine.core.engine import Engine, on_another_host
from counterfoil.engine.core.settings import Rules
from counterfoil.ledger.projects import Project, Scope
from counterfoil.ledger.shared_values import LedgerValues
from counterfoil.ledger.transactions import Definition, Ledger
from counterfoil.registry import command_code, plugins
from counterfoil.registry.catalogue import Catalogue
from counterfoil.registry.findings import Finding
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.registry.sections import Section
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure, misconfigured
from counterfoil.support.programs import Programs
from counterfoil.support.values import Json, JsonObject

_SCRIPTS = (".py", ".sh", ".js", ".mjs", ".rb", ".pl", ".ps1", ".bat", ".cmd", ".scpt")


class ConfiguredBackends:
    """The engine's `Backends` for a server. Creating it opens them and checks the configuration."""

    def __init__(
        self,
        setup: Setup,
        location: LedgerLocation,
        settings: config.Config,
        folders: Sequence[str],
        flags: JsonObject,
        *,
        lean: bool = False,
    ) -> None:
        self.host = location.host
        self._settings = settings
        self._workspace = workspace = setup.workspace(location)
        if settings.env_file:
            workspace.protect(settings.env_file)
        _protect_alert_programs(workspace, settings)
        opened = [
            (section.name, LoadedBackend(backend))
            for section in _sections(settings, folders, flags)
            for backend in plugins.load(section.name).open(section, workspace)
        ]
        if not opened:
            hint = "Name a folder, as in `counterfoil serve ~/project`, or set [files] roots."
            raise Failure("invalid_config", "There is nothing to serve.", state="", hint=hint)
        _refuse_reaching_the_ledger(opened, workspace, settings)
        _guard_code(workspace, settings)
        self.opened = [backend for _, backend in opened]
        hidden = (*settings.general.hide_tools, *(left_out_when_lean(opened) if lean else ()))
        self.catalogue = Catalogue(hidden, LEDGER_TOOL_NAMES)
        for _, backend in opened:
            self.catalogue.register(backend)
        check_tool_names(self.catalogue, settings)
        serving = (backend for _, backend in opened if not backend.traits.observing)
        targets = sorted([*workspace.roots, *(backend.target for backend in serving)])
        self._caller = Caller.local_agent(setup.user, targets)
        self._project = Project.of(workspace.roots, targets)
        self._by_target = {(plugin, backend.target): backend for plugin, backend in opened}
        shared = {
            "config": settings.path and str(settings.path),
            "host": location.host,
            "folders": folders,
            "flags": flags,
            "roots": workspace.roots,
            "protected": workspace.protected,
        }
        self._sources = {
            backend: Definition(
                {
                    "plugin": plugin,
                    "target": backend.target,
                    "definition": backend.definition,
                    "local": backend.traits.is_local,
                    **shared,
                }
            )
            for plugin, backend in opened
        }

    def engine(self, ledger: Ledger) -> Engine:
        """Build the engine of this server's own agent, which sees only its project's runs."""
        self._workspace.shared = LedgerValues(ledger.store)
        path, rules = self._settings.path, self._settings.general
        return Engine(
            ledger.seen_by(Scope(projects=[self._project.id])),
            self.catalogue,
            self,
            self._caller,
            rules,
            path and path.parent,
            project=self._project,
            programs=Programs(self._workspace.environment, self._workspace.roots),
            state=self._workspace.state,
        )

    def reopen(self, engine: Engine, source: Definition) -> Engine:
        return engine

    def rules_of(self, source: Definition) -> Rules:
        return self._settings.general

    def catalogues(self, sources: Sequence[Definition]) -> Iterator[Catalogue]:
        yield self.catalogue

    def standard_writes(self) -> Sequence[str]:
        return plugins.standard_writes()

    def source_of(self, backend: LoadedBackend) -> Definition:
        return self._sources[backend]

    def survey(self) -> tuple[Sequence[LoadedBackend], Sequence[Finding]]:
        return self.opened, list(hazards.of(self._settings, self._workspace))

    def find(self, sources: Mapping[str, Definition]) -> Mapping[str, LoadedBackend | Failure]:
        return {digest: self._serving(source.value) for digest, source in sources.items()}

    def _serving(self, source: Json) -> LoadedBackend | Failure:
        if refusal := on_another_host(source, self.host):
            return refusal
        return self._by_target.get((source["plugin"], source["target"])) or Failure(
            "wrong_backend",
            f"This server does not configure {source['target']}.",
            hint="A person can do it with the `counterfoil` command.",
        )


def _sections(settings: config.Config, folders: Sequence[str], flags: JsonObject) -> list[Section]:
    """List the backends' sections, with `files` first. The command line overrides the file."""
    given = {**flags, "files": {"roots": folders}} if folders else flags
    if "shell" in given or "shell" in settings.sections:
        given = {"capture": {}, **given}
    names = sorted({**settings.sections, **given}, key=lambda name: name != "files")
    return [
        Section(name, given[name], Path(), "the command line")
        if given.get(name) or name not in settings.sections
        else settings.section(name)
        for name in names
    ]


def _refuse_reaching_the_ledger(
    opened: Sequence[tuple[str, LoadedBackend]], workspace: Workspace, settings: config.Config
) -> None:
    for name, backend in opened:
        if backend.target == workspace.ledger:
            problem = f"{backend.target} holds the ledger, where an agent could approve itself"
            hint = "Give the ledger a database and a role of its own."
            raise misconfigured(str(settings.path), name, problem, hint)


def _guard_code(workspace: Workspace, settings: config.Config) -> None:
    own_code.guard(workspace)
    folder = settings.path.parent if settings.path else Path()
    for number, alert in enumerate(settings.general.alerts, 1):
        if alert.command:
            command_code.guard(workspace, f"alerts[{number}]", alert.command, folder, {})


def _protect_alert_programs(workspace: Workspace, settings: config.Config) -> None:
    """Protect the scripts that alerts run. By editing one, an agent could run code of its own."""
    folder = settings.path.parent if settings.path else Path()
    for alert in settings.general.alerts:
        for word in alert.command or ():
            if os.path.isfile(folder / word) and word.lower().endswith(_SCRIPTS):
                workspace.protect(folder / word)
        if alert.command:
            workspace.protect(folder / alert.command[0])
