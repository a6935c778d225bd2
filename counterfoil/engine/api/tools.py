"""The backends' tools: which are offered, and calling them."""

from collections.abc import Callable

from counterfoil.engine.api.access import ANY_ROLE, Operations, allowed_for
from counterfoil.engine.effects.write_result import WriteResult
from counterfoil.engine.operations import tool_calls
from counterfoil.engine.operations.held_calls import HeldCall, WriteAnswer
from counterfoil.engine.policy.evaluation import Gate, gate_of
from counterfoil.ledger.tokens import Role
from counterfoil.registry.contract import Reading
from counterfoil.registry.tool import Tool
from counterfoil.support.values import JsonObject

__all__ = ["Gate", "HeldCall", "Tools", "WriteAnswer", "WriteResult"]


class Tools(Operations):
    """The tools of the configured backends. A person's API has none."""

    @allowed_for(Role.AGENT)
    async def call(self, tool: str, arguments: JsonObject) -> Reading | WriteAnswer:
        """Call a tool. A write is recorded first, and policy may hold, delay or deny it."""
        return await tool_calls.call(self._engine, tool, arguments)

    @allowed_for(*ANY_ROLE)
    async def offered(self) -> list[Tool]:
        """List the tools, after giving any upstream the chance to say what it offers."""
        await self._engine.catalogue.look_around()
        return [offer.tool for offer in self._engine.catalogue]

    def offers(self, name: str) -> bool:
        """Whether a backend offers a tool of this name, or an upstream may turn out to."""
        return self._engine.catalogue.offers(name)

    def hides(self, name: str) -> bool:
        """Whether the configuration hides tools of this name."""
        return self._engine.catalogue.hides(name)

    @property
    def is_observing(self) -> bool:
        """Whether this server can scan its roots, and so may be working beside a client's hooks."""
        return any(backend.traits.observing for backend in self._engine.backends.opened)

    def gate_of(self, tool: Tool) -> Gate:
        """Say whether a tool's calls need approval, as far as policy shows before any is made."""
        return gate_of(self._engine.rules, tool)

    @property
    def may_change(self) -> bool:
        """Whether the list of tools can change while the server runs, as an upstream's can."""
        return bool(self._engine.catalogue.discovering)

    def on_change(self, notify: Callable[[], object]) -> None:
        """Have `notify` called whenever the list of tools changes."""
        self._engine.catalogue.on_change.append(notify)
