"""The small reads that a rollback makes for each object, at a fraction of their usual cost.

botocore's client spends several times as long on such a request as a store does. Whatever is not
a plain success is left to it, so it still retries, follows redirects and words errors.
"""

import socket
import ssl
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from botocore.auth import EMPTY_SHA256_HASH, SIGV4_TIMESTAMP, SigV4Auth
from botocore.credentials import Credentials
from botocore.httpsession import get_cert_path
from botocore.parsers import ResponseParserError, create_parser
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from counterfoil.backend import Json
from counterfoil.tools.buckets.settings import BucketSettings

_QUERIES = {"get_object_tagging": "tagging", "get_object_acl": "acl"}


class _Reply:
    """The reply that comes next on a connection. The parser calls the `on_` methods."""

    def __init__(self, connection: socket.socket, *, has_body: bool) -> None:
        self.headers: dict[str, str] = {}
        self.body = b""
        self._has_body, self._is_whole = has_body, False
        parser = HttpResponseParser(self)
        while not self._is_whole:
            if not (data := connection.recv(65536)):
                raise ConnectionResetError
            parser.feed_data(data)
        self.status = parser.get_status_code()

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip(" \t")

    def on_headers_complete(self) -> None:
        self._is_whole = not self._has_body

    def on_body(self, data: bytes) -> None:
        self.body += data

    def on_message_complete(self) -> None:
        self._is_whole = True


class QuickReads:
    """Each read returns None if the client has to make it again. Calls block."""

    def __init__(self, settings: BucketSettings, client: Any) -> None:
        keys = (settings.access_key_id, settings.secret_access_key, settings.session_token)
        self._signer = SigV4Auth(Credentials(*keys), "s3", settings.region)
        self._token = {"x-amz-security-token": keys[2]} if keys[2] else {}
        # Most objects have the same tags and the same access list.
        self._parsed = lru_cache(16)(partial(_parsed, client.meta))
        # The client knows whether the bucket's name goes in the host or in the path.
        url = client.generate_presigned_url("head_object", {"Bucket": settings.bucket, "Key": "k"})
        self._url = urlsplit(url)
        self._timeout_seconds = client.meta.config.connect_timeout
        self._tls = None
        if self._url.scheme == "https":
            self._tls = ssl.create_default_context(cafile=get_cert_path(settings.ca_file or True))
        self._idle: list[socket.socket] = []
        weakref.finalize(self, _close, self._idle)

    def headers(self, key: str, version: str) -> Mapping[str, str] | None:
        """Return an object's headers by their names in lower case, or none if it is missing."""
        reply = self._send("HEAD", key, version)
        return None if reply is None else reply.headers if reply.status == 200 else {}

    def ask(self, operation: str, key: str, version: str) -> Json:
        """Read an object's tags or its access list. The reply is shared, so do not change it."""
        reply = self._send("GET", key, version, **{_QUERIES[operation]: ""})
        return self._parsed(operation, reply.body) if reply and reply.status == 200 else None

    def _send(self, method: str, key: str, version: str, **query: str) -> _Reply | None:
        """Return the reply if its status is 200 or 404."""
        query |= {"versionId": version} if version else {}
        path = self._url.path.removesuffix("k") + quote(key)
        request = self._signed(method, path, urlencode(query, quote_via=quote))
        try:
            connection = self._connection()
        except OSError:
            return None
        with suppress(OSError, HttpParserError, HttpParserUpgrade):
            connection.sendall(request)
            reply = _Reply(connection, has_body=method != "HEAD")
            if reply.status in (200, 404):
                self._idle.append(connection)
                return reply
        connection.close()
        return None

    def _connection(self) -> socket.socket:
        with suppress(IndexError):
            return self._idle.pop()
        host, port = self._url.hostname, self._url.port or (443 if self._tls else 80)
        plain = socket.create_connection((host, port), self._timeout_seconds)
        return self._tls.wrap_socket(plain, server_hostname=host) if self._tls else plain

    def _signed(self, method: str, path: str, query: str) -> bytes:
        """Write a request out. A signature needs the headers and the query sorted by name."""
        now = time.strftime(SIGV4_TIMESTAMP, time.gmtime())
        signer, request = self._signer, SimpleNamespace(context={"timestamp": now})
        headers = {"host": self._url.netloc, "x-amz-content-sha256": EMPTY_SHA256_HASH}
        headers |= {"x-amz-date": now, **self._token}
        lines, names = [f"{name}:{value}" for name, value in headers.items()], ";".join(headers)
        canonical = "\n".join((method, path, query, *lines, "", names, EMPTY_SHA256_HASH))
        signature = signer.signature(signer.string_to_sign(request, canonical), request)
        proof = f"Credential={signer.scope(request)}, SignedHeaders={names}, Signature={signature}"
        first = f"{method} {f'{path}?{query}'.removesuffix('?')} HTTP/1.1"
        return "\r\n".join(
            (first, *lines, f"authorization:AWS4-HMAC-SHA256 {proof}\r\n\r\n")
        ).encode()


def _parsed(meta: Any, operation: str, body: bytes) -> Json:
    shape = meta.service_model.operation_model(meta.method_to_api_mapping[operation]).output_shape
    try:
        return create_parser("rest-xml").parse(
            {"status_code": 200, "headers": {}, "body": body}, shape
        )
    except ResponseParserError:
        return None


def _close(connections: list[socket.socket]) -> None:
    for connection in connections:
        connection.close()
