"""The process that stays between hook events, so that none pays for a start or a cold baseline.

It listens on a Unix socket in the state folder, and takes nothing but events: a command may be
able to reach the socket. It ends when it has been idle for a while, or its socket is removed.
"""

import os
from collections.abc import Sequence
from contextlib import suppress

import anyio
from anyio.abc import SocketStream
from filelock import FileLock

from counterfoil.app import Setup
from counterfoil.hooks.handler import Handler

IDLE_SECONDS = 15 * 60
MAX_EVENT_BYTES = 128 * 1024 * 1024
_CHECK_SECONDS = 0.5


async def answer_once(setup: Setup, client: str, roots: Sequence[str], request: bytes) -> bytes:
    """Answer one event in this process. Work that would go on in the background is dropped."""
    async with anyio.create_task_group() as tasks:
        answer = await Handler(setup, client, roots, tasks).answer(request)
        tasks.cancel_scope.cancel()
    return answer


async def serve(setup: Setup, client: str, roots: Sequence[str], name: str) -> None:
    """Answer events on the socket `name` in the current folder, unless another process does."""
    with suppress(TimeoutError), FileLock(f"{name}.lock", timeout=1, mode=0o600):
        listener = await anyio.create_unix_listener(name, mode=0o600)
        async with listener, anyio.create_task_group() as tasks:
            resident = _Resident(Handler(setup, client, roots, tasks))
            tasks.start_soon(listener.serve, resident.answer)
            await resident.until_unwanted(os.path.abspath(name))
            tasks.cancel_scope.cancel()


class _Resident:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._open = 0
        self._used_at = anyio.current_time()

    async def answer(self, stream: SocketStream) -> None:
        self._open += 1
        try:
            # A client that has stopped waiting must not stop the recording.
            with suppress(anyio.BrokenResourceError, OSError):
                async with stream:
                    request = bytearray()
                    async for piece in stream:
                        request += piece
                        if len(request) > MAX_EVENT_BYTES:
                            return
                    await stream.send(await self._handler.answer(bytes(request)))
        finally:
            self._open -= 1
            self._used_at = anyio.current_time()

    async def until_unwanted(self, socket: str) -> None:
        while os.path.exists(socket) and anyio.current_time() - self._used_at < IDLE_SECONDS:
            await anyio.sleep(_CHECK_SECONDS)
        with suppress(FileNotFoundError):
            os.unlink(socket)
        while self._open or self._handler.background_jobs:
            await anyio.sleep(_CHECK_SECONDS / 10)
