"""Serving the page on loopback, to the one browser that was given its token."""

import json
import logging
import secrets
import socket
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib.resources import files

import anyio
import uvicorn
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from counterfoil.console.calls import AsPerson, Calls
from counterfoil.registry.errors import Failure
from counterfoil.registry.values import Json

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 1024 * 1024
ONCE_SECONDS = 120
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Site:
    """An ASGI application. The token travels in a header, which no other site can make a browser
    send. A cookie would go to every other program on this machine's ports as well."""

    def __init__(self, calls: Calls, port: int) -> None:
        self._calls = calls
        self._port = port
        self._token = secrets.token_urlsafe(32)
        self._once: dict[str, float] = {}
        self._files = {f"/{each.name}": each for each in (files(__package__) / "static").iterdir()}

    def address(self, subject: str | None, *, once: bool = False) -> str:
        """Others can see a browser's arguments and history, so it gets a key that works once."""
        key = secrets.token_urlsafe(32) if once else self._token
        if once:
            self._once[key] = time.monotonic() + ONCE_SECONDS
        return f"http://127.0.0.1:{self._port}/#token={key}{f'&id={subject}' if subject else ''}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._answer(Request(scope, receive))
        response.headers.update(_HEADERS)
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        host, path = request.headers.get("host"), request.scope["path"]
        # A name that has been pointed at this machine does not make its pages ours.
        if host not in (f"127.0.0.1:{self._port}", f"localhost:{self._port}"):
            return _refusal(421, "denied", "This page answers only at 127.0.0.1.")
        if request.method == "GET" and (
            file := self._files.get("/index.html" if path == "/" else path)
        ):
            return Response(file.read_bytes(), media_type=_TYPES[file.name.rpartition(".")[2]])
        if request.method != "POST" or not path.startswith("/api/"):
            return _refusal(404, "not_found", "There is no such page.")
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return _refusal(403, "denied", "Another site cannot use this page.")
        key, name = request.headers.get("authorization", "").removeprefix("Bearer "), path[5:]
        exchanged = name == "session" and self._once.pop(key, 0) > time.monotonic()
        if not (exchanged or secrets.compare_digest(key.encode(), self._token.encode())):
            return _refusal(401, "denied", "This address is no longer valid.")
        return (
            _json({"token": self._token}) if name == "session" else await self._call(name, request)
        )

    async def _call(self, name: str, request: Request) -> Response:
        length = request.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > MAX_REQUEST_BYTES:
            return _refusal(413, "too_large", "A request states its length, of at most 1 MiB.")
        try:
            arguments = json.loads(await request.body())
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict):
            return _refusal(400, "invalid_arguments", "The request is not a JSON object.")
        try:
            return _json(await self._calls.call(name, arguments))
        except Failure as failure:
            return _refusal(422, failure.code, failure.message, failure.state)
        except Exception as error:
            log.exception("The review page's %s failed", name)
            message = f"Counterfoil met a fault of its own ({type(error).__name__})."
            return _refusal(500, "internal", message, "Any change that it began is in the ledger.")


def _json(value: Json, status: int = 200) -> Response:
    return Response(json.dumps(value), status, media_type="application/json")


def _refusal(status: int, code: str, message: str, state: str = "") -> Response:
    return _json({"error": code, "message": message, "state": state}, status)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The process is not ours to stop, or to keep alive."""
        yield


@asynccontextmanager
async def serving(as_person: AsPerson, port: int = 0) -> AsyncIterator[Site]:
    async with as_person() as watching, _listening(Calls(as_person, watching), port) as site:
        yield site


@asynccontextmanager
async def _listening(calls: Calls, port: int) -> AsyncIterator[Site]:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        message = f"Port {port} cannot be used: {error.strerror}."
        raise Failure("busy", message, state="", hint="Leave --port out for a free one.") from None
    site = Site(calls, listener.getsockname()[1])
    settings = uvicorn.Config(
        site,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=1,
    )
    server = _Server(settings)

    async def run() -> None:
        # Told to stop and not cancelled, so that it closes its connections.
        with listener, anyio.CancelScope(shield=True):
            await server.serve([listener])

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        try:
            yield site
        finally:
            server.should_exit = True
