"""Serving the page's files and calls over HTTP. A subclass decides who may make the calls."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from importlib.resources import files

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from counterfoil.support.errors import Failure
from counterfoil.support.secret_signs import SECRET_PATH, SECRET_TEXT
from counterfoil.support.values import Json, JsonObject

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 1024 * 1024
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_SECRET_SIGNS = (
    f"export const [SECRET_PATH, SECRET_TEXT] = {json.dumps([SECRET_PATH, SECRET_TEXT])};"
)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class PageApp(ABC):
    """The page as an ASGI application.

    The token travels in a header, which no other site can make a browser send. A cookie would also
    go to every other program that listens on the same host.
    """

    def __init__(self) -> None:
        self._files = {f"/{file.name}": file for file in (files(__package__) / "static").iterdir()}

    @abstractmethod
    async def answer_call(self, name: str, request: Request) -> Response:
        """Answer one of the page's calls, or refuse whoever made it."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self.answer(Request(scope, receive))
        response.headers.update(_HEADERS)
        await response(scope, receive, send)

    async def answer(self, request: Request) -> Response:
        path = request.scope["path"]
        file = self._files.get("/index.html" if path == "/" else path)
        if request.method == "GET" and file:
            return Response(file.read_bytes(), media_type=_TYPES[file.name.rpartition(".")[2]])
        if request.method == "GET" and path == "/secret_signs.js":
            return Response(_SECRET_SIGNS, media_type=_TYPES["js"])
        if request.method != "POST" or not path.startswith("/api/"):
            return refusal(404, "not_found", "There is no such page.")
        return await self.answer_call(path.removeprefix("/api/"), request)


async def relay(
    request: Request, call: Callable[[JsonObject], Awaitable[JsonObject | bytes]]
) -> Response:
    """Pass a request's JSON body to `call`, and turn its result or failure into a response."""
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or int(length) > MAX_REQUEST_BYTES:
        return refusal(413, "too_large", "A request states its length, of at most 1 MiB.")
    try:
        arguments = json.loads(await request.body())
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        return refusal(400, "invalid_arguments", "The request is not a JSON object.")
    try:
        answer = await call(arguments)
        if isinstance(answer, bytes):
            return Response(answer, media_type="application/octet-stream")
        return reply(answer)
    except Failure as failure:
        return refusal(422, failure.code, failure.message, failure.state)
    except Exception as error:
        log.exception("A call of the review page failed")
        message = f"Counterfoil met a fault of its own ({type(error).__name__})."
        return refusal(500, "internal", message, "Any change that it began is in the ledger.")


def reply(value: Json, status: int = 200) -> Response:
    return Response(json.dumps(value), status, media_type="application/json")


def refusal(status: int, code: str, message: str, state: str = "") -> Response:
    return reply({"error": code, "message": message, "state": state}, status)
