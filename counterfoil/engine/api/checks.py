"""Checking a configuration, and proving that its undos work."""

from collections.abc import Mapping, Sequence

from counterfoil.engine.api.access import NO_TOKEN, Operations, allowed_for
from counterfoil.engine.checks import configuration_check, manifest_drafts
from counterfoil.engine.checks.configuration_check import CheckReport, ToolSummary
from counterfoil.engine.checks.drill import DrillReport, drill
from counterfoil.registry.tool import Tool

__all__ = ["CheckReport", "Checks", "DrillReport", "ToolSummary"]


class Checks(Operations):
    """Checks of a server's configuration. `own_tools` are those that the server adds."""

    @allowed_for(*NO_TOKEN)
    async def check(self, own_tools: Sequence[Tool]) -> CheckReport:
        """List the tools, try each target and name the hazards. No target is changed."""
        return await configuration_check.check(self._engine, own_tools)

    @allowed_for(*NO_TOKEN)
    async def tool_summaries(self, own_tools: Sequence[Tool]) -> list[ToolSummary]:
        """Describe each tool that a server would offer: its class, its undo and its approval."""
        await self._engine.catalogue.look_around()
        return configuration_check.tool_summaries(self._engine, own_tools)

    @allowed_for(*NO_TOKEN)
    async def draft_manifest(self, upstream: str, only: Sequence[str]) -> str:
        """Start an upstream, and draft a manifest for its tools, or those that match a glob."""
        return await manifest_drafts.draft_manifest(self._engine, upstream, only)

    @allowed_for(*NO_TOKEN)
    async def drill(
        self, tools: Sequence[str], disposable: Sequence[str], values: Mapping[str, str]
    ) -> DrillReport:
        """Really make each tool's example call, roll it back, and compare before and after.

        `tools` are names or globs. It refuses to change a target that is not named `disposable`.
        `values` set arguments of the examples' calls.
        """
        return await drill(self._engine, tools, disposable, values)
