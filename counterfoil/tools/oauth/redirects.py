"""Receiving the address that the authorization server sends the person's browser back to."""

import asyncio
import hmac
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl, urlsplit

from counterfoil.support.errors import Failure


class Redirect:
    """The one redirect that belongs to a login. It comes over loopback, or is pasted."""

    def __init__(self) -> None:
        self.uri = ""
        """The redirect URI, with the port that is listened on."""
        self.state: str | None = None
        """The `state` that the redirect has to carry."""
        self._address: Future[str] = Future()

    def belongs(self, address: str) -> bool:
        """Whether an address has this login's `state`."""
        try:
            state = dict(parse_qsl(urlsplit(address).query)).get("state", "")
        except ValueError:
            return False
        return self.state is not None and hmac.compare_digest(state.encode(), self.state.encode())

    def offer(self, address: str) -> bool:
        """Take an address if it belongs to this login. Any thread may call this."""
        if not self.belongs(address):
            return False
        with suppress(InvalidStateError):
            self._address.set_result(address)
        return True

    async def address(self) -> str:
        return await asyncio.wrap_future(self._address)


class _Server(ThreadingTCPServer):
    daemon_threads = True
    # On Windows, this option would let another program listen on the same port.
    allow_reuse_address = sys.platform != "win32"


@contextmanager
def listening(uri: str) -> Iterator[Redirect]:
    """Listen on a loopback redirect URI. If it names no port, a free one is added."""
    parts, redirect = urlsplit(uri), Redirect()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if not redirect.belongs(self.path):
                return self.send_error(HTTPStatus.BAD_REQUEST, "This is not the login under way")
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"You can close this tab, and go back to the terminal.")
            # Only now, because the command may end as soon as it has the address.
            redirect.offer(self.path)

        def log_message(self, format: str, *arguments: object) -> None:
            """Log nothing, because a request holds the authorization code."""

    try:
        server = _Server(("127.0.0.1", parts.port or 0), Handler)
    except OSError as error:
        message = f"The redirect to {uri} cannot be listened for: {error.strerror}."
        raise Failure("unavailable", message, hint="End whatever uses that port.") from None
    with server:
        redirect.uri = parts._replace(
            netloc=f"{parts.hostname}:{server.server_address[1]}"
        ).geturl()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield redirect
        finally:
            server.shutdown()
