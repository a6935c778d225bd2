"""The plugin that opens the entries of `[apis]`, and the backend for each API."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from counterfoil.registry.contract import Backend, Verdict
from counterfoil.registry.findings import Finding, address_hazards
from counterfoil.registry.sections import Section, Today, parse, still_configured
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure, misconfigured
from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.http.requests import HttpRequest, request_of
from counterfoil.tools.http.resources import HttpResource
from counterfoil.tools.http.settings import ApiDefaults, ApiSettings
from counterfoil.tools.http.transport import HttpTransport
from counterfoil.tools.remote.backend import RemoteBackend
from counterfoil.tools.remote.declarations import config_entries, manifest
from counterfoil.tools.remote.declarations.manifest import Manifest
from counterfoil.tools.remote.declarations.model import DeclaredTool
from counterfoil.tools.remote.service.replies import describe
from counterfoil.tools.remote.service.secrets import names_a_credential

BUNDLED = Path(__file__).parent / "manifests"


class ApisPlugin:
    def open(self, section: Section, workspace: Workspace) -> Sequence[Backend]:
        backends = []
        for name, entry in config_entries.of(section, "API", "billing", BUNDLED, workspace):
            backends.append(ApiBackend(name, entry, _defaults(entry), workspace))
            if not backends[-1].manifest().written:
                hint = f"Declare one under [{entry.name}.tools.NAME], or name a `manifest`."
                raise misconfigured(section.origin, entry.name, "it has no tools", hint)
        return backends

    def reopen(self, definition: Json, workspace: Workspace, today: Today) -> Backend:
        entry = still_configured(definition["name"], today)
        try:
            defaults = _defaults(entry)
        except Failure:
            # The manifest may have been moved or broken. An undo needs only its recorded defaults.
            defaults = definition["defaults"]
        return ApiBackend(definition["name"], entry, defaults, workspace)

    def draft_manifest(self, description: Path, only: Sequence[str]) -> str:
        # Imported here, because no other command needs it.
        from counterfoil.tools.http.openapi.draft import draft

        return draft(description, only, _loaded)


def _defaults(entry: Section) -> JsonObject:
    """Return the settings from an entry's manifest, which may hold no credential or variable."""
    file = config_entries.manifest_of(entry, BUNDLED)
    given = parse(ApiDefaults, file)
    secret = [
        f"headers.{k}" for k, v in given.headers.items() if names_a_credential(k) or "${" in v
    ]
    if re.search(r"@|\$\{", given.base_url or ""):
        secret.append("base_url")
    for place in secret:
        problem = "a manifest holds no credential and no variable"
        raise misconfigured(file.origin, place, problem, f"Move it to [{entry.name}].")
    return config_entries.defaults_in(file)


def _tools(entry: Section) -> Manifest:
    return _loaded(config_entries.tables_of(entry, BUNDLED, HttpResource))


def _loaded(tables: dict[str, Section]) -> Manifest:
    loaded = manifest.load(tables, HttpRequest)
    for name, table in tables.items():
        if not loaded[name].reads and "method" not in loaded[name].call.request:
            hint = 'A tool that only reads needs class = "read".'
            raise misconfigured(table.origin, f"{table.name}.call", "a write needs a method", hint)
    return loaded


class ApiBackend(RemoteBackend):
    """One HTTP API. Its entry's settings override `defaults`, which come from its manifest."""

    def __init__(
        self, name: str, entry: Section, defaults: JsonObject, workspace: Workspace
    ) -> None:
        values = {**defaults, **entry.values}
        if isinstance(values.get("headers"), dict):
            values["headers"] = {**defaults.get("headers", {}), **values["headers"]}
        if values.get("idempotency") is False:
            del values["idempotency"]
        self._api = api = parse(ApiSettings, replace(entry, values=values))
        secrets = api.secrets(entry.written or {})
        transport = HttpTransport(name, api, secrets, workspace, entry.origin)
        definition = {"name": name, "defaults": transport.secrets.data(dict(defaults))}
        super().__init__(name, transport, cache(lambda: _tools(entry)), definition, workspace)

    def is_idempotent(self, tool: DeclaredTool) -> bool:
        return str(tool.call.request.get("method")).upper() in ("PUT", "PATCH", "DELETE")

    async def check(self) -> Sequence[Finding]:
        """Test the connection, and also the credentials if there is a `check_path`."""
        path = self._api.check_path
        request = request_of(
            {"method": "GET" if path else "HEAD", "path": path or "", "query": [], "headers": {}}
        )
        if (reply := await self.transport.send(request)).renewed:
            reply = await self.transport.send(request)
        if reply.failure:
            raise reply.failure
        if reply.not_before:
            return [Finding("warning", describe(request, reply))]
        if reply.response is None or reply.verdict is Verdict.NOT_SENT:
            return [Finding("error", f"A request to its base_url {reply.evidence}.")]
        status = reply.response["status"]
        if path and reply.verdict is not Verdict.APPLIED:
            # A 403 is only a warning: a token with narrow rights may work for the tools and still
            # be denied this path.
            found = [Finding("warning" if status == 403 else "error", describe(request, reply))]
        elif status == 401 or status >= 500:
            found = [Finding("warning", f"It is reached, but its base_url answers {status}.")]
        else:
            found = [Finding("ok", describe(request, reply) if path else "It is reached.")]
        return found + address_hazards(self._api.origin)
