"""Serving one client over standard input and output."""

import asyncio
import os
import stat
import sys
from collections.abc import AsyncIterator
from typing import Any

from anyio.abc import ObjectSendStream
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from counterfoil.engine.context import Engine
from counterfoil.server.handlers import ReviewPage
from counterfoil.server.lifetime import running, spare_the_collector


async def serve(engine: Engine, page: ReviewPage) -> None:
    spare_the_collector()
    async with running(engine, page) as server:
        pipes: Any = await _Pipes.open() if _on_pipes() else None
        async with stdio_server(pipes, pipes) as (incoming, outgoing):
            replies: Any = _Direct(pipes, outgoing) if pipes else outgoing
            await server.run(incoming, replies, server.create_initialization_options())


def _on_pipes() -> bool:
    modes = [os.fstat(descriptor).st_mode for descriptor in (0, 1)]
    piped = all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes)
    # The event loop makes its descriptors non-blocking, which must not reach standard error.
    return piped and sys.platform != "win32" and not any(os.path.sameopenfile(1, n) for n in (0, 2))


class _Direct(ObjectSendStream[SessionMessage]):
    """Writes each message from the task that made it, where the SDK would hand it to another."""

    def __init__(self, pipes: "_Pipes", bypassed: Any) -> None:
        self._pipes = pipes
        self._bypassed = bypassed

    async def send(self, item: SessionMessage) -> None:
        text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        await self._pipes.write(f"{text}\n")
        await self._pipes.flush()

    async def aclose(self) -> None:
        await self._bypassed.aclose()


class _Pipes:
    """Standard input and output on the event loop. The SDK's own take three thread hops a call."""

    def __init__(
        self,
        source: asyncio.ReadTransport,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        self._source = source
        self._reader = reader
        self._writer = writer

    @classmethod
    async def open(cls) -> "_Pipes":
        loop = asyncio.get_running_loop()
        incoming, outgoing = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
        # A backend's stray print or child process must not reach the client's stream.
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        reader = asyncio.StreamReader(limit=sys.maxsize // 4)
        source, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), incoming
        )
        transport, protocol = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), outgoing
        )
        # A flush waits for the last byte, so that an exit just after it cuts no reply short.
        transport.set_write_buffer_limits(0)
        return cls(source, reader, asyncio.StreamWriter(transport, protocol, None, loop))

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._reader:
            # The SDK refuses a line with surrogates. Replacement characters would reach a file.
            yield line.decode(errors="surrogateescape")

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        try:
            await self._writer.drain()
        except ConnectionError:
            # The client has gone. End as if it had closed our input.
            self._source.close()
