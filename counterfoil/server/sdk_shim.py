"""What the running server assumes about the MCP SDK beyond its public interface.

`tests/server/test_sdk_shim.py` checks each assumption against the installed SDK. When one of those
tests fails after an upgrade, only this module or `sdk_loading` has to change.
"""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from typing import Any, Protocol

from anyio import EndOfStream
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp import types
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


def stdio_streams(lines: AsyncIterable[bytearray | str], output: Output) -> tuple[Any, Any]:
    """Return the incoming and outgoing streams for `Server.run`, over our own input and output.

    The SDK's own transport passes each message to another task, which slows every call.
    """
    return _Incoming(lines, output), _Replies(output)


class _Incoming(ObjectReceiveStream[SessionMessage | Exception]):
    """Parses each line in the task that wants it. The parser also accepts bytes."""

    def __init__(self, lines: AsyncIterable[bytearray | str], output: Output) -> None:
        self._lines = aiter(lines)
        self._output = output

    async def receive(self) -> SessionMessage | Exception:
        if (line := await anext(self._lines, None)) is None:
            raise EndOfStream
        with suppress(ValueError):
            message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
            if isinstance(message, types.JSONRPCRequest):
                return SessionMessage(message)
        return await self._through_the_sdk(line)

    async def _through_the_sdk(self, line: bytearray | str) -> SessionMessage | Exception:
        """Leave all but a valid request to the SDK's transport, which answers malformed ones."""

        async def alone() -> AsyncIterator[bytearray | str]:
            yield line

        # The SDK asks for two text files, but only iterates over the first.
        files: tuple[Any, Any] = (alone(), self._output)
        async with stdio_server(*files) as (incoming, outgoing), incoming, outgoing:
            item: SessionMessage | Exception = await incoming.receive()
        return item

    async def aclose(self) -> None:
        """The lines belong to the caller."""


class _Replies(ObjectSendStream[SessionMessage]):
    """Writes each message from the task that made it."""

    def __init__(self, output: Output) -> None:
        self._output = output

    async def send(self, item: SessionMessage) -> None:
        text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        await self._output.write(f"{text}\n")
        await self._output.flush()

    async def aclose(self) -> None:
        """The output belongs to the caller."""
