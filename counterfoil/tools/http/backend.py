"""Opening the entries of `[apis]`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from counterfoil.registry.contract import Backend, Section, Today, Verdict
from counterfoil.registry.errors import Failure
from counterfoil.registry.findings import Finding
from counterfoil.registry.settings import misconfigured, parse
from counterfoil.registry.values import Json, JsonObject
from counterfoil.registry.workspace import Workspace
from counterfoil.tools.http.requests import HttpRequest, request_of
from counterfoil.tools.http.settings import Api, Defaults
from counterfoil.tools.http.transport import HttpTransport
from counterfoil.tools.remote import manifest, manifest_file
from counterfoil.tools.remote.backend import RemoteBackend
from counterfoil.tools.remote.declared import Declared
from counterfoil.tools.remote.manifest import Manifest
from counterfoil.tools.remote.reading import told
from counterfoil.tools.remote.secrets import names_a_credential

BUNDLED = Path(__file__).parent / "manifests"


class ApisPlugin:
    def open(self, section: Section, workspace: Workspace) -> Sequence[Backend]:
        entries = section.values if isinstance(section.values, dict) else {"": None}
        backends = []
        for name, values in entries.items():
            place = f"{section.name}.{name}".rstrip(".")
            if not isinstance(values, dict):
                problem = "each API needs a table with a name, such as [apis.billing]"
                raise misconfigured(section.origin, place, problem)
            _check_name(name, section.origin, place)
            written = (section.written or entries)[name]
            entry = replace(section, name=place, values=values, written=written)
            if path := _manifest_path(entry):
                workspace.protect(path)
            backends.append(ApiBackend(name, entry, _defaults(entry)))
            if not backends[-1].manifest().written:
                hint = f"Declare one under [{place}.tools.NAME], or name a `manifest`."
                raise misconfigured(section.origin, place, "it has no tools", hint)
        return backends

    def reopen(self, definition: Json, workspace: Workspace, today: Today) -> Backend:
        entry = today(definition["name"])
        if not entry.values:
            raise Failure("wrong_backend", f"{entry.origin} no longer has [{entry.name}].")
        try:
            defaults = _defaults(entry)
        except Failure:
            # An undo needs nothing else of the manifest, which may have been moved or broken.
            defaults = definition["defaults"]
        return ApiBackend(definition["name"], entry, defaults)


def _check_name(name: str, origin: str, place: str) -> None:
    if not re.fullmatch(r"[a-z0-9_]+", name):
        problem = "it becomes part of a tool's name, so it takes only a-z, 0-9 and _"
        raise misconfigured(origin, place, problem)


def _manifest_path(entry: Section) -> Path | None:
    named = entry.values.get("manifest")
    return manifest_file.locate(named, entry, BUNDLED) if isinstance(named, str) else None


def _defaults(entry: Section) -> JsonObject:
    if (path := _manifest_path(entry)) is None:
        return {}
    file = manifest_file.read(path)
    given = parse(Defaults, file)
    secret = [
        f"headers.{k}" for k, v in given.headers.items() if names_a_credential(k) or "${" in v
    ]
    if re.search(r"@|\$\{", given.base_url or ""):
        secret.append("base_url")
    for place in secret:
        problem = "a manifest holds no credential and no variable"
        raise misconfigured(file.origin, place, problem, f"Move it to [{entry.name}].")
    return {key: value for key, value in file.values.items() if key != "tools"}


def _tools(entry: Section) -> Manifest:
    path = _manifest_path(entry)
    tables = manifest.tables_in(manifest_file.read(path)) if path else {}
    for name, own in manifest.tables_in(entry).items():
        # An entry's table for a manifest's tool changes just the keys that it names.
        if (
            name in tables
            and isinstance(own.values, dict)
            and isinstance(tables[name].values, dict)
        ):
            own = replace(own, values={**tables[name].values, **own.values})
        tables[name] = own
    for name, table in tables.items():
        _check_name(name, table.origin, table.name)
    loaded = manifest.load(tables, HttpRequest)
    for name, table in tables.items():
        if not loaded[name].reads and "method" not in loaded[name].call.request:
            hint = 'A tool that only reads needs class = "read".'
            raise misconfigured(table.origin, f"{table.name}.call", "a write needs a method", hint)
    return loaded


class ApiBackend(RemoteBackend):
    def __init__(self, name: str, entry: Section, defaults: JsonObject) -> None:
        values = {**defaults, **entry.values}
        if isinstance(values.get("headers"), dict):
            values["headers"] = {**defaults.get("headers", {}), **values["headers"]}
        if values.get("idempotency") is False:
            del values["idempotency"]
        self._api = api = parse(Api, replace(entry, values=values))
        transport = HttpTransport(name, api, api.secrets(entry.written or {}))
        definition = {"name": name, "defaults": transport.secrets.data(dict(defaults))}
        super().__init__(name, transport, cache(lambda: _tools(entry)), definition)

    def is_idempotent(self, tool: Declared) -> bool:
        return str(tool.call.request.get("method")).upper() in ("PUT", "PATCH", "DELETE")

    async def check(self) -> Sequence[Finding]:
        path = self._api.check_path
        request = request_of(
            {"method": "GET" if path else "HEAD", "path": path or "", "query": [], "headers": {}}
        )
        reply = await self.transport.send(request)
        if reply.response is None or reply.verdict is Verdict.NOT_SENT:
            return [Finding("error", f"A request to its base_url {reply.evidence}.")]
        status = reply.response["status"]
        if path and reply.verdict is not Verdict.APPLIED:
            # A token with narrow rights may do its own work, and still be kept from this path.
            found = [Finding("warning" if status == 403 else "error", told(request, reply))]
        elif status == 401 or status >= 500:
            found = [Finding("warning", f"It is reached, but its base_url answers {status}.")]
        else:
            found = [Finding("ok", told(request, reply) if path else "It is reached.")]
        if not re.match(r"https:|http://(localhost|127\.[\d.]+|\[::1\])(:|$)", self._api.origin):
            found.append(Finding("warning", "It is reached without TLS, credentials and all."))
        return found
