"""Telling clients that the list of tools has changed."""

from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp.server import NotificationOptions, Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from counterfoil.server.elicitation import Context

_SEND_SECONDS = 5.0


class Notices:
    """A client of the 2026 protocol subscribes. An older one is told if it has listed the tools."""

    def __init__(self, background: TaskGroup) -> None:
        self._background = background
        self._bus = InMemorySubscriptionBus()
        self.listen = ListenHandler(self._bus)
        self._sessions: dict[int, Any] = {}

    @staticmethod
    def advertise(server: Server[Any]) -> None:
        # The SDK's transports ask for these options themselves, with no argument.
        options = partial(
            server.create_initialization_options, NotificationOptions(tools_changed=True)
        )
        vars(server)["create_initialization_options"] = options

    def listed_by(self, context: Context) -> None:
        if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            # A request has a session object of its own, but the connection's greeting is one.
            self._sessions[id(context.session.client_params)] = context.session

    def changed(self) -> None:
        # It raises once the server has stopped, and then there is nobody to tell.
        with suppress(RuntimeError):
            self._background.start_soon(self._tell)

    async def _tell(self) -> None:
        await self._bus.publish(ToolsListChanged())
        # Each is told once, until it lists the tools again. So one that has gone is forgotten.
        sessions, self._sessions = self._sessions, {}
        for session in sessions.values():
            with anyio.move_on_after(_SEND_SECONDS), suppress(Exception):
                await session.send_tool_list_changed()
