"""Serving one client over standard input and output."""

import asyncio
import codecs
import logging
import os
import stat
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import nullcontext, suppress
from typing import BinaryIO

from anyio import to_thread
from anyio.abc import ObjectSendStream
from mcp.shared.message import SessionMessage

from counterfoil.engine.api import Api
from counterfoil.engine.api.process import Process
from counterfoil.server import sdk_shim
from counterfoil.server.client_roots import ClientRoots, Opener
from counterfoil.server.handlers import ReviewPage
from counterfoil.server.incoming_message import IncomingMessage, error_reply
from counterfoil.server.lifetime import running, tune_garbage_collector
from counterfoil.support.durable import write_all

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 80 * 1024 * 1024
"""Room for the longest text that `write_file` takes, with its escapes."""
LINGER_SECONDS = 10.0

_READ_BYTES = 256 * 1024


async def serve(api: Api, page: ReviewPage, open_on_roots: Opener | None = None) -> None:
    """Answer one client's requests until it closes standard input.

    With `open_on_roots`, `api` only lists the tools, and calls act on the client's roots.
    """
    tune_garbage_collector()
    asking = ClientRoots.around(api, open_on_roots) if open_on_roots else nullcontext()
    async with asking as roots, running(api, page, roots=roots) as server:
        on_pipes, source = _on_pipes(), _take_input()
        sink = _take_output()
        ends = await _Pipes.open(source, sink) if on_pipes else _Files(source, sink)
        lines = _Lines(ends.read, at_end=lambda: _exit_soon(roots or api.process))
        incoming, lines.replies = sdk_shim.stdio_streams(lines, ends)
        await server.run(incoming, lines.replies, server.create_initialization_options())


def _take_input() -> BinaryIO:
    """Move the client's stream to where a backend's child process cannot read from it."""
    source = os.fdopen(os.dup(0), "rb", 0)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    sdk_shim.rebind_standard_stream(0)
    return source


def _take_output() -> BinaryIO:
    """Move the client's stream to where a stray print or a child process cannot write to it."""
    sink = os.fdopen(os.dup(1), "wb", 0)
    os.dup2(2, 1)
    sdk_shim.rebind_standard_stream(1)
    return sink


def _exit_soon(process: Process | ClientRoots) -> None:
    """End the process even if a call cannot be cancelled, such as a read from a hung volume.

    A write that has begun may first record its receipt. Its backend has its own time limit.
    """

    def watch() -> None:
        was_working = True
        while was_working or process.is_working:
            was_working = process.is_working
            time.sleep(LINGER_SECONDS)
        log.warning("The client has gone, and a call did not stop. Exiting.")
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Lines:
    """Splits the input into messages for the SDK, and itself refuses those that exceed a limit."""

    replies: ObjectSendStream[SessionMessage]

    def __init__(self, read: Callable[[], Awaitable[bytes]], at_end: Callable[[], None]) -> None:
        self._read = read
        self._at_end = at_end
        self._incoming = IncomingMessage(MAX_REQUEST_BYTES)
        self._answered = False

    async def __aiter__(self) -> AsyncIterator[bytearray | str]:
        while data := await self._read():
            *whole, rest = data.split(b"\n")
            for piece in whole:
                if await self._add(piece, ended=True):
                    yield self._take()
            if rest:
                await self._add(rest, ended=False)
        self._at_end()
        if self._incoming.data:
            yield self._take()

    async def _add(self, piece: bytes, *, ended: bool) -> bool:
        """Add part of a message. Return whether the message is still within the limits."""
        incoming = self._incoming
        incoming.add(piece)
        if incoming.refusal is None:
            return True
        envelope = incoming.envelope(ended=ended)
        is_request = "id" in envelope and "method" in envelope
        if not self._answered and (is_request or ended):
            self._answered = True
            log.warning("%s", incoming.refusal.message)
            # A notification has only a method, and a response only an id. Neither is answered.
            if ("id" in envelope) == ("method" in envelope):
                await self.replies.send(SessionMessage(error_reply(incoming.refusal, envelope)))
        if ended:
            self._take()
        return False

    def _take(self) -> bytearray | str:
        data = self._incoming.data
        self._incoming, self._answered = IncomingMessage(MAX_REQUEST_BYTES), False
        # A long line stays as bytes, because one emoji makes a string four times as large. Invalid
        # UTF-8 is decoded to surrogates, which the SDK refuses. Replacement characters would be
        # accepted, and could end up in a file.
        if len(data) > _READ_BYTES and _is_utf8(data):
            return data
        return data.decode(errors="surrogateescape")


def _is_utf8(data: bytearray) -> bool:
    pieces = (bytes(data[at : at + _READ_BYTES]) for at in range(0, len(data), _READ_BYTES))
    try:
        return all(codecs.iterdecode(pieces, "utf-8"))
    except UnicodeDecodeError:
        return False


def _on_pipes() -> bool:
    modes = [os.fstat(descriptor).st_mode for descriptor in (0, 1)]
    piped = all(stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) for mode in modes)
    # The event loop makes its descriptors non-blocking, which must not reach standard error.
    return piped and sys.platform != "win32" and not any(os.path.sameopenfile(1, n) for n in (0, 2))


class _Pipes:
    """Standard input and output on the event loop. The SDK's files switch threads thrice a call."""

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
    async def open(cls, incoming: BinaryIO, outgoing: BinaryIO) -> "_Pipes":
        loop = asyncio.get_running_loop()
        reader = asyncio.StreamReader(limit=_READ_BYTES)
        source, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), incoming
        )
        transport, protocol = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), outgoing
        )
        # A flush waits for the last byte, so that an exit just after it cuts no reply short.
        transport.set_write_buffer_limits(0)
        return cls(source, reader, asyncio.StreamWriter(transport, protocol, None, loop))

    async def read(self) -> bytes:
        return await self._reader.read(_READ_BYTES)

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        try:
            await self._writer.drain()
        except ConnectionError:
            # The client has gone. End as if it had closed our input.
            self._source.close()


class _Files:
    """Standard input and output through threads: on Windows, and where they are not pipes."""

    def __init__(self, source: BinaryIO, sink: BinaryIO) -> None:
        self._source = source
        self._sink = sink
        self._writing = threading.Lock()
        self._next = Future[bytes]()
        self._has_gone = False

    async def read(self) -> bytes:
        if self._has_gone:
            return b""
        self._next = Future()
        # A read cannot be interrupted, so its thread must not keep the process from ending.
        threading.Thread(target=self._read_next, daemon=True).start()
        return await asyncio.wrap_future(self._next)

    def _read_next(self) -> None:
        try:
            self._answer(self._source.read(_READ_BYTES))
        except OSError:
            self._answer(b"")

    def _answer(self, data: bytes) -> None:
        with suppress(InvalidStateError):
            self._next.set_result(data)

    async def write(self, text: str) -> None:
        def write_whole() -> None:
            with self._writing:
                write_all(self._sink.fileno(), text.encode())

        try:
            await to_thread.run_sync(write_whole)
        except OSError:
            # The client has gone. End as if it had closed our input.
            self._has_gone = True
            self._answer(b"")

    async def flush(self) -> None:
        """Nothing is buffered."""
