"""The plugin that opens the entries of `[upstreams]`. Opening one does not start it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from counterfoil.registry.contract import Backend
from counterfoil.registry.sections import Section, Today, parse, still_configured
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure, misconfigured
from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.remote.declarations import config_entries
from counterfoil.tools.upstream import declarations
from counterfoil.tools.upstream.backend import UpstreamBackend
from counterfoil.tools.upstream.resources import McpResource
from counterfoil.tools.upstream.settings import UpstreamDefaults, UpstreamSettings

BUNDLED = Path(__file__).parent / "manifests"
MAX_NAME_CHARACTERS = 24


class UpstreamsPlugin:
    def open(self, section: Section, workspace: Workspace) -> Sequence[Backend]:
        backends = []
        for name, entry in config_entries.of(section, "upstream", "memory", BUNDLED, workspace):
            if len(name) > MAX_NAME_CHARACTERS:
                problem = f"a name has at most {MAX_NAME_CHARACTERS} characters"
                raise misconfigured(entry.origin, entry.name, problem)
            backends.append(_upstream(name, entry, _defaults(entry), workspace))
            backends[-1].manifest()
        return backends

    def reopen(self, definition: Json, workspace: Workspace, today: Today) -> Backend:
        entry = still_configured(definition["name"], today)
        try:
            defaults = _defaults(entry)
        except Failure:
            # The manifest may have been moved or broken. An undo uses the recorded declarations.
            defaults = {}
        return _upstream(definition["name"], entry, defaults, workspace)


def _defaults(entry: Section) -> JsonObject:
    parse(UpstreamDefaults, file := config_entries.manifest_of(entry, BUNDLED))
    return config_entries.defaults_in(file)


def _upstream(
    name: str, entry: Section, defaults: JsonObject, workspace: Workspace
) -> UpstreamBackend:
    settings = parse(UpstreamSettings, replace(entry, values={**defaults, **entry.values}))
    declared = cache(
        lambda: declarations.load(config_entries.tables_of(entry, BUNDLED, McpResource))
    )
    # Start beside the configuration. A client sets the working folder to the project, where the
    # agent can write.
    folder = entry.folder / settings.cwd
    return UpstreamBackend(name, settings, folder, entry, declared, workspace)
