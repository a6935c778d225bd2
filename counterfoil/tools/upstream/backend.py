"""The backend for one upstream: its declared tools, and the tools that it lists."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import anyio

from counterfoil.registry import command_code
from counterfoil.registry.contract import Blobs, Call
from counterfoil.registry.findings import Finding, address_hazards
from counterfoil.registry.sections import Section
from counterfoil.registry.tool import Tool
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure, did_you_mean
from counterfoil.support.programs import Programs
from counterfoil.support.values import Json, JsonObject, clip, counted
from counterfoil.tools.remote.backend import RemoteBackend
from counterfoil.tools.remote.declarations.manifest import Manifest
from counterfoil.tools.remote.declarations.model import DeclaredTool
from counterfoil.tools.remote.service.pacing import RateLimited, notice
from counterfoil.tools.upstream import declarations, listing
from counterfoil.tools.upstream.replies import NoResult
from counterfoil.tools.upstream.settings import UpstreamSettings
from counterfoil.tools.upstream.transport import McpTransport

LISTING_SECONDS = 8.0
"""How long a request for the tool list waits for an upstream, counted from its first start."""


class UpstreamBackend(RemoteBackend):
    """One upstream. `entry` holds the settings that were read from `section`."""

    def __init__(
        self,
        name: str,
        entry: UpstreamSettings,
        folder: Path,
        section: Section,
        declared: Callable[[], Manifest],
        workspace: Workspace,
    ) -> None:
        self.prefix = f"{name}_"
        # An upstream that runs on this machine may keep its data on this machine.
        self.local = bool(entry.command)
        self._entry = entry
        self._declared = declared
        self._listed: dict[str, JsonObject] | None = None
        self._watchers: list[Callable[[], object]] = []
        self._listing_deadline: float | None = None
        self._write_lock = anyio.Lock() if entry.one_at_a_time else nullcontext()
        if entry.command:
            command_code.guard(
                workspace, f"the upstream '{name}'", entry.command, folder, entry.env
            )
        programs = Programs({**workspace.environment, **entry.env}, workspace.roots)
        self._mcp = McpTransport(
            name, entry, folder, section, workspace, self._take_listing, programs
        )
        super().__init__(name, self._mcp, lambda: self._manifest, {"name": name}, workspace)

    @cached_property
    def _manifest(self) -> Manifest:
        return listing.combined(self.name, self._entry, self._declared(), self._listed or {})

    @cached_property
    def _tools(self) -> Sequence[Tool]:
        return super().tools

    @property
    def tools(self) -> Sequence[Tool]:
        return self._tools

    def offered(self, name: str, tool: DeclaredTool) -> Tool:
        # An untrusted read-only hint never skips approval. It does turn off duplicate detection,
        # because a repeated read needs a fresh answer.
        return replace(super().offered(name, tool), sends_what_is_new=self._claims_to_read(name))

    def _claims_to_read(self, name: str) -> bool:
        """Whether a tool counts as a write only because its read-only hint is not trusted."""
        table = self._manifest.written[name]
        if name in self._declared().written or table["class"] == "read":
            return False
        return listing.has_read_only_hint((self._listed or {})[table["call"]["tool"]])

    def _take_listing(self, tools: list[Json]) -> None:
        """Store the upstream's tool list. If it changed, drop the caches and tell the watchers."""
        listed = {tool["name"]: tool for tool in listing.cleaned(tools, self._mcp.secrets)}
        if listed != self._listed:
            self._listed = listed
            for name in ("_manifest", "_tools"):
                vars(self).pop(name, None)
            for watcher in self._watchers:
                watcher()

    def watch(self, changed: Callable[[], object]) -> None:
        self._watchers.append(changed)

    def may_offer(self, tool: str) -> bool:
        """Whether the upstream's tool list could add this tool, or complete its declaration."""
        table = self._declared().written.get(tool.removeprefix(self.prefix))
        if table is None:
            return self._entry.discover
        return "input" not in table and not table.get("hidden")

    async def discover(self, tool: str) -> None:
        if self._listed is None and self.may_offer(tool):
            await self._connect()

    async def refresh_tools(self) -> None:
        if not any(self.may_offer(self.prefix + name) for name in ("", *self._declared().written)):
            return
        if await self._mcp.pace.not_before():
            return
        if self._listed is not None:
            return self._mcp.client.list_again()
        session = self._mcp.client.start()
        self._listing_deadline = self._listing_deadline or anyio.current_time() + LISTING_SECONDS
        with anyio.CancelScope(deadline=self._listing_deadline):
            await session.started.wait()

    async def _connect(self) -> str:
        """Connect, starting the upstream if needed, and return its MCP protocol version."""
        if not_before := await self._mcp.pace.wait():
            raise RateLimited(notice(not_before))
        try:
            if self._mcp.login:
                await self._mcp.login.grant()
            _, client = await self._mcp.client.connect()
        except NoResult as failure:
            if not_before := await self._mcp.pace.not_before():
                raise RateLimited(notice(not_before)) from None
            raise Failure(
                "unavailable",
                f"The upstream {self._mcp.describe(failure).rstrip('.')}.",
                hint="It is safe to try again.",
            ) from None
        return client.protocol_version

    async def draft_manifest(self, only: Sequence[str]) -> str:
        # Imported here, because no other command needs it.
        from counterfoil.tools.upstream.draft import draft

        await self._connect()
        return draft(self.name, self._listed or {}, only)

    async def close(self) -> None:
        await self._mcp.close()

    def declared_call(self, call: Call) -> tuple[str, JsonObject]:
        if call.tool.removeprefix(self.prefix) not in self._manifest.written:
            raise Failure("not_found", f"The upstream no longer has {call.tool}.")
        return super().declared_call(call)

    @asynccontextmanager
    async def begin(self, blobs: Blobs) -> AsyncIterator[Any]:
        async with self._write_lock, super().begin(blobs) as unit:
            yield unit

    async def check(self) -> Sequence[Finding]:
        found = address_hazards(self._entry.url) if self._entry.url else []
        try:
            version = await self._connect()
        except Failure as failure:
            return [Finding("error", failure.message), *found]
        listed = self._listed or {}
        reached = Finding("ok", f"It speaks MCP {version}, and has {counted(len(listed), 'tool')}.")
        return [reached, *self._disagreements(listed), *found]

    def _disagreements(self, listed: dict[str, JsonObject]) -> Iterator[Finding]:
        """Report declared tools that the upstream lacks, and untrusted read-only hints."""
        declared = self._declared()
        for name in declared.written:
            for upstream_name in dict.fromkeys(
                tool for _, tool in declarations.requests_of(declared[name])
            ):
                if upstream_name not in listed:
                    advice = clip(did_you_mean(upstream_name, listed), 300)
                    problem = f"calls '{upstream_name}', which it does not have"
                    text = f"{self.prefix}{name} {problem}. {advice}"
                    yield Finding("error", text.strip())
        held = [self.prefix + name for name in self._manifest.written if self._claims_to_read(name)]
        if held:
            yield Finding(
                "warning",
                f"It says that these only read, but they count as irreversible: "
                f"{clip(', '.join(held), 500)}. Declare them, or set trust_read_only_hints.",
            )
