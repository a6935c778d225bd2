"""Everything that the server assumes about the MCP SDK beyond its public interface.

`tests/server/test_sdk_shim.py` checks each assumption against the installed SDK. When one of those
tests fails after an upgrade, this is the only module to change.
"""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Protocol

from anyio.abc import ObjectSendStream
from mcp.os.win32.utilities import rebind_std_handle_to_fd
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.models import InitializationOptions
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage


class SdkServer(Server[Any]):
    """The SDK's server, with two settings that its constructor does not offer."""

    tools_may_change = False
    """Whether the handshake tells the client to expect `tools/list_changed` notifications."""

    def create_initialization_options(
        self, notification_options: NotificationOptions | None = None, *args: Any, **kwargs: Any
    ) -> InitializationOptions:
        # The SDK's HTTP and in-memory transports call this themselves, with no arguments.
        options = notification_options or NotificationOptions(tools_changed=self.tools_may_change)
        return super().create_initialization_options(options, *args, **kwargs)

    def remove_tracing(self) -> None:
        """Stop the SDK from building a span for each request, which it does even with no tracer."""
        # By name, because the class is in a private module. If an SDK moves the class, importing
        # it would stop the server, while a failed match only makes requests a little slower.
        self.middleware[:] = [
            middleware
            for middleware in self.middleware
            if type(middleware).__name__ != "OpenTelemetryMiddleware"
        ]


def connection_id(context: ServerRequestContext[Any, Any]) -> int:
    """Identify the connection that a request came on, for protocols that have a handshake.

    The SDK makes a session object for each request, but they all share the object that holds the
    handshake's parameters. The id is unique only while the caller keeps one of those sessions.
    """
    return id(context.session.client_params)


def rebind_standard_stream(descriptor: int) -> None:
    """Make one of Windows' standard handles follow its descriptor. Elsewhere, this does nothing."""
    rebind_std_handle_to_fd(descriptor)


class Output(Protocol):
    """The part of `anyio.AsyncFile` that the SDK's stdio transport uses for writing."""

    async def write(self, text: str) -> None: ...

    async def flush(self) -> None: ...


@asynccontextmanager
async def stdio_streams(
    lines: AsyncIterable[bytearray | str], output: Output
) -> AsyncIterator[tuple[Any, Any]]:
    """Yield the incoming and outgoing streams for `Server.run`, over our own input and output.

    The SDK asks for two text files. It only iterates over the first, and its parser also accepts
    bytes, so `lines` can enforce size limits.
    """
    files: tuple[Any, Any] = (lines, output)
    async with stdio_server(*files) as (incoming, outgoing):
        yield incoming, _DirectReplies(output, outgoing)


class _DirectReplies(ObjectSendStream[SessionMessage]):
    """Writes each message from the task that made it, which saves the SDK's switch of tasks."""

    def __init__(self, output: Output, sdk_stream: Any) -> None:
        self._output = output
        self._sdk_stream = sdk_stream

    async def send(self, item: SessionMessage) -> None:
        text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        await self._output.write(f"{text}\n")
        await self._output.flush()

    async def aclose(self) -> None:
        # The SDK's writer task ends only when its own stream is closed.
        await self._sdk_stream.aclose()
