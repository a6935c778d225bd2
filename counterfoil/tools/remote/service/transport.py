"""The protocol that connects declared tools to a service, with its request and reply types."""

from dataclasses import dataclass, replace
from typing import Literal, Protocol
from urllib.parse import unquote

from counterfoil.registry.contract import Reading, Verdict
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.oauth.login import Login
from counterfoil.tools.remote.service.pacing import Pace
from counterfoil.tools.remote.service.secrets import Secrets
from counterfoil.tools.remote.values.comparison import ids_in


@dataclass(frozen=True, slots=True)
class RemoteRequest:
    """A request with its templates filled in.

    It is stored in undo data, so it has no credential.
    """

    line: str
    """A short form for people, such as `POST /charges`."""
    data: JsonObject
    """Everything that the transport needs to send the request."""
    subject: str = ""
    """The path of the object that the request addresses, or empty if the transport cannot tell."""
    sets: Literal["whole", "fields"] | None = None
    """`whole` if the request replaces or removes its subject, and `fields` if it sets some fields.
    With None, it may add something to its subject."""
    body_key: str = ""
    """The key of `data` that holds the body, if the body has the same shape as the subject."""
    removes: bool = False

    @property
    def body(self) -> Json:
        return self.data.get(self.body_key)

    @property
    def fields(self) -> list[str]:
        return list(self.body) if isinstance(self.body, dict) else []

    @property
    def payload(self) -> Json:
        """The HTTP body, or the arguments of an MCP tool."""
        return self.data.get(self.body_key or "arguments")

    @property
    def terms(self) -> set[str]:
        """The values that could be ids, from the request's path, query or arguments."""
        return ids_in([self.data, *map(unquote, self.subject.split("/"))])


@dataclass(frozen=True, slots=True)
class Reply:
    """The result of sending a request once, whether or not the service answered."""

    verdict: Verdict
    """`applied` if the service reports success, `rejected` if it refuses, `not_sent` only if the
    request surely never left, and otherwise `unknown`."""
    evidence: str
    """What happened, worded to follow `Request.line`: `answered 504`. It has no credential."""
    response: JsonObject | None = None
    """What expressions see as `response`: at least a `body`, with credentials removed. None if no
    reply was read."""
    error_text: str = ""
    """The start of an error's body, in the service's own words and without credentials."""
    missing: bool = False
    """The request was rejected because its subject does not exist. For a read, that is an
    answer."""
    accepted: bool = False
    """The service has surely accepted the request, even if the rest of the reply is unusable."""
    unfinished: bool = False
    """The service will carry out the request later."""
    too_large: bool = False
    """The reply is past a limit on size or nesting, and was not read."""
    retry_after_seconds: float | None = None
    """How long to wait before a retry, which may be zero. None if a retry cannot help."""
    not_before: float | None = None
    """If a rate limit refused the request or kept it from being sent: when that limit ends."""
    version: str | None = None
    """Identifies the subject's current state, as an ETag does, for a conditional write."""
    reading: Reading | None = None
    """What a read tool returns, if that is not simply the body as JSON."""
    next_address: str | None = None
    """The address of the next page, if a header gives it."""
    total: int | None = None
    """The number of items on all pages, if a header gives it."""
    is_first_page: bool = False
    """There are further pages, which were not read."""
    unauthorized: bool = False
    """The service refused the request's credentials, with a 401."""
    renewed: bool = False
    """The login's token was refused, and has since been replaced."""
    failure: Failure | None = None
    """Why the login has no token that works."""

    @property
    def body(self) -> Json:
        return self.response["body"] if self.response else None

    def limited(self, not_before: float | None) -> "Reply":
        """Mark this reply as rate limited until `not_before`. None means that the limit is over."""
        return replace(self, not_before=not_before, retry_after_seconds=0)


HELD_BACK = Reply(Verdict.NOT_SENT, "was not sent")


class Transport(Protocol):
    """A way to reach one service. HTTP APIs and MCP upstreams each have an implementation."""

    @property
    def target(self) -> str: ...

    @property
    def secrets(self) -> Secrets: ...

    @property
    def login(self) -> Login | None:
        """The OAuth login whose token each request carries, if the service has one."""

    @property
    def pace(self) -> Pace:
        """The service's rate limiter. `send` obeys it, and reports each rate limit to it."""

    @property
    def timeout_seconds(self) -> float:
        """The longest that `send` can take, including its wait for the rate limiter."""

    @property
    def key_retention_seconds(self) -> float | None:
        """How long the service remembers an idempotency key, or None if it has no such keys."""

    def render(self, template: JsonObject, values: JsonObject) -> RemoteRequest:
        """Fill in a declared request. Raises `Unevaluable` for a missing or unsafe value."""

    async def send(
        self, request: RemoteRequest, *, key: str | None = None, version: str | None = None
    ) -> Reply:
        """Send a request once, with `key` as its idempotency key.

        With a `version`, the service is asked to refuse if the subject has changed since.
        """

    def next_page(self, request: RemoteRequest, cursor: JsonObject) -> RemoteRequest:
        """Return the same read with a paging cursor added. Raises `Unevaluable`."""

    def page_at(self, request: RemoteRequest, address: str) -> RemoteRequest:
        """Return the same read, aimed at the address of its next page. Raises `Unevaluable`."""

    def read_of(self, request: RemoteRequest) -> RemoteRequest | None:
        """Return the protocol's standard read of a write's subject, such as a GET, or None."""

    def preview(self, request: RemoteRequest, before: Json) -> str:
        """Format a write for a person. `before` is the subject's body, if that was read."""
