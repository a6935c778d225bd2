"""Sending HTTP requests to one API, and never to any other host."""

import json
import logging
import re
import ssl
import zlib
from collections.abc import AsyncIterator
from functools import cache, partial
from urllib.parse import parse_qsl, urlencode

import anyio
import httpx

from counterfoil import __version__
from counterfoil.registry.contract import Verdict
from counterfoil.registry.workspace import Workspace
from counterfoil.support.expressions import Unevaluable
from counterfoil.support.network import is_this_machine
from counterfoil.support.values import Json, JsonObject, clip
from counterfoil.tools.http import previews, replies, requests
from counterfoil.tools.http.settings import ApiSettings
from counterfoil.tools.oauth.login import LONGEST_SECONDS, Login
from counterfoil.tools.remote.service import bearer, rate_limits
from counterfoil.tools.remote.service.pacing import PATIENCE_SECONDS, Pace
from counterfoil.tools.remote.service.secrets import MARK, Secrets
from counterfoil.tools.remote.service.transport import HELD_BACK, RemoteRequest, Reply

MAX_REDIRECTS = 5

# These libraries log addresses and headers, which hold credentials.
for _library in ("httpx", "httpcore"):
    logging.getLogger(_library).setLevel(logging.WARNING)


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


class HttpTransport:
    """The `Transport` for one HTTP API."""

    render = staticmethod(requests.render)
    preview = staticmethod(previews.preview)

    def __init__(
        self, name: str, api: ApiSettings, secrets: Secrets, workspace: Workspace, config: str
    ) -> None:
        self.pace = Pace(api.write_interval, api.rate_limit_wait)
        self.pace.share(workspace, api.shown_url, secrets)
        self.target = f"{name} at {api.shown_url}"
        self.secrets = secrets
        self.timeout_seconds = PATIENCE_SECONDS + api.timeout
        self.login: Login | None = None
        if api.oauth:
            self.login = Login(name, api.base_url, api.oauth, workspace, config, secrets.add_grant)
            self.timeout_seconds += LONGEST_SECONDS
        self.key_retention_seconds = api.idempotency.retention if api.idempotency else None
        self._api = api

    async def send(
        self, request: RemoteRequest, *, key: str | None = None, version: str | None = None
    ) -> Reply:
        writes = request.data["method"] not in ("GET", "HEAD")
        if not_before := await self.pace.wait(writes=writes):
            return HELD_BACK.limited(not_before)
        attempt = _HttpAttempt(self._api, self.secrets)
        reply = await bearer.send(self.login, partial(self._send, attempt, request, key, version))
        if writes:
            await self.pace.note_write()
        response = attempt.response
        if response and rate_limits.is_limit(
            response.status_code, response.headers, reply.error_text
        ):
            await self.pace.note_refusal(rate_limits.wait_seconds(response.headers))
            return reply.limited(await self.pace.not_before())
        return reply

    async def _send(
        self,
        attempt: "_HttpAttempt",
        request: RemoteRequest,
        key: str | None,
        version: str | None,
        token: str | None,
    ) -> Reply:
        api = self._api
        headers = httpx.Headers({"User-Agent": f"counterfoil/{__version__}"})
        # Ask for no compression, because servers alter or weaken the ETag of what they compress.
        headers.update({"Accept": "application/json, */*;q=0.5", "Accept-Encoding": "identity"})
        if key and api.idempotency:
            headers[api.idempotency.header] = key
        # Send only a strong ETag, because a weak one never matches in a write.
        if version and api.etags and request.sets and re.fullmatch(r'"[!-~]*"', version):
            headers["If-Match"] = version
        try:
            with anyio.fail_after(api.timeout):
                built = self._build_request(request.data, headers)
                if token:
                    built.headers["Authorization"] = f"Bearer {token}"
                return await attempt.exchange(built)
        except Exception as error:
            # For any error, the verdict depends on how far the request got. The error must not
            # propagate, because its text may hold a credential.
            return attempt.failure(error)

    def _build_request(self, data: JsonObject, headers: httpx.Headers) -> httpx.Request:
        """Build the request to send, adding the API's own headers, query and fields."""
        api, content = self._api, None
        if "form" in data:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
            fields = requests.pairs({**data["form"], **api.fields}, form=True)
            content = urlencode(list(fields)).encode()
        elif (body := data.get("json")) is not None:
            headers["Content-Type"] = "application/json"
            body = {**body, **api.fields} if isinstance(body, dict) else body
            # Sort the keys, so that a retry that is rebuilt from the ledger has the same bytes.
            content = json.dumps(body, ensure_ascii=False, sort_keys=True).encode()
        for given in (api.login, api.headers, data["headers"]):
            # Set them one by one, so that a name replaces the same name in another case.
            for name, value in given.items():
                headers[name] = value
        query = [*((k, v) for k, v in data["query"] if k not in api.query), *api.query.items()]
        path = data.get("whole_path") or api.base_path + data["path"]
        url = api.origin + path + (f"?{urlencode(query)}" if query else "")
        return httpx.Request(data["method"], url, headers=headers, content=content)

    def read_of(self, request: RemoteRequest) -> RemoteRequest | None:
        kept = {name: request.data[name] for name in ("path", "query", "headers")}
        return requests.request_of({**kept, "method": "GET"})

    def next_page(self, request: RemoteRequest, cursor: JsonObject) -> RemoteRequest:
        data = request.data
        if kind := next((k for k in ("json", "form") if isinstance(data.get(k), dict)), None):
            return requests.request_of({**data, kind: {**data[kind], **cursor}})
        kept = [pair for pair in data["query"] if pair[0] not in cursor]
        return requests.request_of({**data, "query": [*kept, *requests.pairs(cursor)]})

    def page_at(self, request: RemoteRequest, address: str) -> RemoteRequest:
        data = dict(request.data)
        try:
            here = self._api.base_path + data["path"]
            url = httpx.URL(self._api.origin + here).join(address)
        except httpx.InvalidURL:
            raise Unevaluable("the address of its next page is not valid") from None
        # Take only the path and query, because a service behind a proxy often gives the wrong host.
        path, _, query = url.raw_path.decode().partition("?")
        data["query"] = parse_qsl(query, keep_blank_values=True)
        data["whole_path"] = None if MARK in url.path else path
        return requests.request_of(data)


class _HttpAttempt:
    """One attempt at a request, which tracks how far the request got.

    Each attempt opens its own connection, so that a dead idle connection never looks like a lost
    reply.
    """

    def __init__(self, api: ApiSettings, secrets: Secrets) -> None:
        self._api = api
        self._secrets = secrets
        self._may_have_left = False
        self.response: httpx.Response | None = None

    async def _trace(self, event: str, details: dict[str, Json]) -> None:
        if event.endswith("send_request_headers.started"):
            self._may_have_left |= details["request"].method != b"CONNECT"

    async def exchange(self, request: httpx.Request) -> Reply:
        """Send the request, follow safe redirects, and read the body up to `max_reply`."""
        # A proxy from the environment cannot reach this machine's own services.
        local = is_this_machine(request.url.host)
        async with httpx.AsyncClient(verify=_tls(), timeout=None, trust_env=not local) as client:
            for redirects in range(MAX_REDIRECTS + 1):
                request.extensions["trace"] = self._trace
                self.response = None
                self.response = response = await client.send(request, stream=True)
                following = response.next_request
                if (
                    following is None
                    or redirects == MAX_REDIRECTS
                    or not _may_follow(request, response)
                ):
                    break
                await response.aclose()
                request = following
                if self._api.query:
                    request.url = request.url.copy_merge_params(self._api.query)
            content = bytearray()
            async for chunk in self._chunks(response):
                content += chunk
                if len(content) > self._api.max_reply:
                    limit = f"{self._api.max_reply:,.0f} bytes"
                    return replies.unreadable(response, f"is larger than max_reply, {limit}")
            return replies.reply_of(response, content, self._secrets, self._api.max_reply)

    async def _chunks(self, response: httpx.Response) -> AsyncIterator[bytes]:
        # Decompress here, because httpx puts no limit on how far one chunk may expand.
        packed = response.headers.get("content-encoding", "").lower() == "gzip"
        gzip = zlib.decompressobj(zlib.MAX_WBITS | 16)
        async for chunk in response.aiter_raw():
            yield gzip.decompress(chunk, int(self._api.max_reply) + 1) if packed else chunk

    def failure(self, error: Exception) -> Reply:
        """Build the reply for an attempt that raised `error`, from how far the request got."""
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        if isinstance(error, TimeoutError):
            why = f"{self._api.timeout:g} s passed"
        else:
            why = clip(self._secrets.clean_text(str(cause) or str(error)), 200) or "it was cut off"
        if self.response is not None:
            return replies.unreadable(self.response, f"broke off ({why})", transient=True)
        if self._may_have_left:
            return Reply(Verdict.UNKNOWN, f"got no reply ({why})", retry_after_seconds=0)
        lasting = isinstance(cause, ssl.SSLError)
        evidence = f"was not sent: no connection to {self._api.origin} ({why})"
        return Reply(Verdict.NOT_SENT, evidence, retry_after_seconds=None if lasting else 0)


def _may_follow(request: httpx.Request, response: httpx.Response) -> bool:
    """Whether to follow a redirect: only within the origin, and for a write only 307 or 308."""
    assert response.next_request is not None
    here, there = request.url, response.next_request.url
    same = (here.scheme, here.host, here.port) == (there.scheme, there.host, there.port)
    return same and (request.method in ("GET", "HEAD") or response.status_code in (307, 308))
