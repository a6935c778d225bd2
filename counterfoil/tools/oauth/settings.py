"""The `oauth` table of an API or an upstream."""

from collections.abc import Iterable
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from counterfoil.support import expressions
from counterfoil.support.network import is_this_machine, web_address
from counterfoil.support.settings import Settings
from counterfoil.support.values import Json, JsonObject, fingerprint

_OWN_PARAMETERS = (
    "response_type",
    "client_id",
    "redirect_uri",
    "scope",
    "state",
    "code_challenge",
    "code_challenge_method",
    "resource",
)


def _is_private(url: str) -> bool:
    """Whether nobody on the network can read what is sent to an address."""
    parts = urlsplit(url)
    return parts.scheme == "https" or is_this_machine(parts.hostname)


def _endpoint(given: str) -> str:
    url = web_address(given, "https://auth.example/oauth")
    if not _is_private(url) or "@" in urlsplit(url).netloc:
        raise ValueError("it has to start with https://, and cannot hold a user or a password")
    return url


def _redirect_uri(given: str) -> str:
    parts = urlsplit(url := web_address(given, "http://127.0.0.1:8976/callback"))
    host = parts.netloc.removesuffix(f":{parts.port}")
    if parts.scheme != "http" or host not in ("127.0.0.1", "localhost") or {*"?#{}"} & {*url}:
        raise ValueError("it has to be a plain address on http://127.0.0.1 or http://localhost")
    return url


def _parameters(given: dict[str, str]) -> dict[str, str]:
    if taken := next((name for name in given if name in _OWN_PARAMETERS), None):
        raise ValueError(f"the parameter {taken} cannot be set here")
    return given


_Endpoint = Annotated[str, AfterValidator(_endpoint)]
_Text = Annotated[str, Field(min_length=1)]


class AccountRead(Settings):
    """A read whose reply names the account. Subclasses add the keys of its request."""

    id: Annotated[str, expressions.over("response")]

    @property
    def request(self) -> JsonObject:
        return self.model_dump(exclude={"id"})


class _ApiAccountRead(AccountRead):
    path: Annotated[str, Field(pattern=r"^/[\w./~@-]*$")]
    query: dict[str, str] = Field(default_factory=dict)


class _UpstreamAccountRead(AccountRead):
    tool: str
    arguments: dict[str, Json] = Field(default_factory=dict)


class OAuth(Settings):
    """The keys that APIs and upstreams have in common."""

    issuer: _Endpoint | None = None
    client_id: _Text | None = None
    client_secret: _Text | None = Field(None, repr=False)
    scopes: tuple[Annotated[str, Field(pattern=r"^[!-~]+$")], ...] | None = None
    redirect_uri: Annotated[str, AfterValidator(_redirect_uri)] | None = None
    parameters: Annotated[dict[str, str], AfterValidator(_parameters)] = Field(default_factory=dict)
    account: AccountRead | None = None

    @property
    def digest(self) -> str:
        """Identifies the settings that a grant depends on. Other settings need a new login."""
        kept = self.model_dump(include={"issuer", "client_id", "token_url", "account"})
        return fingerprint([kept, sorted(self.scopes or ())])

    def check_use(self, address: str, headers: Iterable[str]) -> None:
        """Raise `ValueError` if an entry with this address and these headers cannot take tokens."""
        if not _is_private(address):
            raise ValueError("with `oauth`, its address has to start with https://")
        if "@" in urlsplit(address).netloc or "authorization" in map(str.lower, headers):
            raise ValueError("it takes `oauth` or another Authorization, not both")


class ApiOAuth(OAuth):
    """An API has no standard way to name its endpoints, so they are given."""

    client_id: _Text
    authorize_url: _Endpoint
    token_url: _Endpoint
    revoke_url: _Endpoint | None = None
    account: _ApiAccountRead | None = None


class UpstreamOAuth(OAuth):
    """An upstream names its authorization server, and that usually registers a client for us."""

    account: _UpstreamAccountRead | None = None

    @model_validator(mode="after")
    def _check_client(self) -> Self:
        if self.client_secret and not self.client_id:
            raise ValueError("`client_secret` goes with a `client_id`")
        # Otherwise the upstream could choose who is sent the client's secret.
        if self.client_id and not self.issuer:
            raise ValueError("`client_id` needs the `issuer` that the client is registered with")
        return self


def _table_for_switch(given: object) -> object:
    return ({} if given else None) if isinstance(given, bool) else given


UpstreamOAuthOrSwitch = Annotated[UpstreamOAuth | None, BeforeValidator(_table_for_switch)]
"""`oauth = true` stands for an empty table."""
