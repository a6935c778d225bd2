"""Recording what a client's own tools, or any command, do to the roots."""

from collections.abc import Sequence

from counterfoil.engine.api.access import NO_TOKEN, Operations, allowed_for
from counterfoil.engine.core import alerts
from counterfoil.engine.operations import client_events, pruning
from counterfoil.engine.operations.client_events import (
    CallObserved,
    CaptureFailed,
    ClientCall,
    too_large_warnings,
)
from counterfoil.support.values import JsonObject

__all__ = ["CallObserved", "CaptureFailed", "ClientCall", "Observations", "too_large_warnings"]


class Observations(Operations):
    """The events of one session, for which `Api.in_session` gives the API."""

    @allowed_for(*NO_TOKEN)
    async def prepare(self) -> None:
        """Save the project ahead of its first command."""
        await client_events.prepare(self._engine)

    @allowed_for(*NO_TOKEN)
    async def note_prompt(self, prompt: str) -> None:
        """Let the session's next call begin a new run, named after the prompt."""
        await client_events.note_prompt(self._engine, prompt)

    @allowed_for(*NO_TOKEN)
    async def begin_call(self, call: ClientCall, deadline: float | None = None) -> Sequence[str]:
        """Start to observe a call, and name the files that are too large to save.

        Raises `CaptureFailed`, or a `Failure` that refuses the call.
        """
        return await client_events.begin_call(self._engine, call, deadline)

    @allowed_for(*NO_TOKEN)
    async def end_call(self, call: ClientCall, *, may_live_on: bool = False) -> CallObserved:
        """Record what a call changed. `may_live_on` says that it left a process running."""
        return await client_events.end_call(self._engine, call, may_live_on=may_live_on)

    @allowed_for(*NO_TOKEN)
    async def end_batch(self, subagent: str | None) -> None:
        """Note that all the calls of the main agent, or of a subagent, have ended."""
        await client_events.close_windows(self._engine, lambda window: window.subagent == subagent)

    @allowed_for(*NO_TOKEN)
    async def end_turn(self, *, subagents_too: bool = False) -> None:
        """Note that the agent has stopped working on its prompt."""
        await client_events.end_turn(self._engine, subagents_too=subagents_too)

    @allowed_for(*NO_TOKEN)
    async def tidy_up(self) -> None:
        """Send queued alerts and prune old undo data, as a running server would."""
        await alerts.deliver(self._engine)
        await pruning.prune(self._engine, always=False)

    @allowed_for(*NO_TOKEN)
    async def session_of_own_call(self, tool: str, arguments: JsonObject) -> str | None:
        """Return the session whose hook has announced this call of one of our tools, if any."""
        return await client_events.session_of_own_call(self._engine, tool, arguments)
