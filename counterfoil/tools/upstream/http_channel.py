"""The channel to an upstream at a URL, over Streamable HTTP."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from anyio import to_thread
from mcp.client.streamable_http import streamable_http_client

from counterfoil.support.network import is_this_machine
from counterfoil.tools.oauth.login import Login
from counterfoil.tools.remote.service import rate_limits
from counterfoil.tools.remote.service.pacing import Pace
from counterfoil.tools.remote.values.reply_size import TooManyValues, ValueCounter
from counterfoil.tools.upstream.channel import PROGRESS, Ending, too_large
from counterfoil.tools.upstream.login_auth import LoginAuth
from counterfoil.tools.upstream.settings import UpstreamSettings


class HttpChannel:
    """Connects to an upstream's URL, and watches each HTTP request for progress and rate limits."""

    is_process = False

    def __init__(self, entry: UpstreamSettings, pace: Pace, login: Login | None) -> None:
        self.auth = LoginAuth(login, entry.url) if login else None
        self._entry = entry
        self._pace = pace
        # Ask for no compression, so that the limit counts the bytes that are held in memory.
        self._headers = {**entry.headers, "Accept-Encoding": "identity"}
        self._limit_bytes = int(entry.max_reply)
        self._status: int | None = None

    @asynccontextmanager
    async def streams(self, on_end: Callable[[], object]) -> AsyncIterator[Any]:
        # Use a thread, because loading the certificates takes a while.
        client = await to_thread.run_sync(self._client)
        transport = streamable_http_client(
            self._entry.url,
            http_client=client,
            max_sse_event_size=None,
            keep_open_on_network_error=True,
        )
        async with client, transport as streams:
            yield streams

    def _client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=self._headers,
            auth=self.auth,
            # Each call has its own time limit, and the stream of notifications needs none.
            timeout=httpx2.Timeout(None, connect=10),
            # A proxy from the environment cannot reach this machine's own services.
            trust_env=not is_this_machine(httpx2.URL(self._entry.url).host),
            event_hooks={"request": [self._on_request], "response": [self._on_response]},
        )

    def ending(self) -> Ending:
        if self._status == 401 and not self.auth:
            return Ending("answered HTTP 401 (if it takes OAuth, set `oauth = true`)")
        failed = self._status is not None and self._status >= 300
        return Ending(f"answered HTTP {self._status}" if failed else "")

    async def _on_request(self, request: httpx2.Request) -> None:
        progress = PROGRESS.get()

        async def trace(event: str, details: object) -> None:
            if progress and event.endswith("send_request_headers.started"):
                progress.may_have_arrived = True

        request.extensions["trace"] = trace

    async def _on_response(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = response.status_code
            if (progress := PROGRESS.get()) and progress.status in (None, 307, 308):
                progress.may_have_arrived, progress.status = True, response.status_code
                progress.in_session = "mcp-session-id" in response.request.headers
            if rate_limits.is_limit(response.status_code, response.headers):
                await self._pace.note_refusal(rate_limits.wait_seconds(response.headers))
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _LimitedStream(response.stream, self._limit_bytes)


class TooLarge(httpx2.ReadError):
    """A response is past `max_reply`."""


class _LimitedStream(httpx2.AsyncByteStream):
    """A response body that raises `TooLarge` once it has too many bytes or values."""

    def __init__(self, stream: httpx2.AsyncByteStream, limit_bytes: int) -> None:
        self._stream = stream
        self._limit_bytes = limit_bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, tally = 0, ValueCounter(self._limit_bytes)
        async for chunk in self._stream:
            if (size := size + len(chunk)) > self._limit_bytes:
                raise TooLarge(too_large(self._limit_bytes))
            try:
                tally.add(chunk)
            except TooManyValues as error:
                raise TooLarge(f"sent a reply that {error}") from None
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
