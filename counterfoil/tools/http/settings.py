"""The settings of an entry of `[apis]`, and which of their values are credentials."""

import base64
from typing import Annotated, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, Field, model_validator

from counterfoil.support.network import header_values, web_address
from counterfoil.support.settings import Bytes, Seconds, Settings
from counterfoil.support.values import Json, JsonObject, fingerprint
from counterfoil.tools.http.requests import check_header_names
from counterfoil.tools.oauth.settings import ApiOAuth
from counterfoil.tools.remote.service.secrets import Secrets, looks_like_a_token, names_a_credential


def _base_url(url: str) -> str:
    parts = urlsplit(url := web_address(url, "https://api.example/v1"))
    if parts.query or parts.fragment:
        raise ValueError("it cannot hold ? or #; put parameters in `query`")
    return url.rstrip("/")


def _headers(headers: dict[str, str]) -> dict[str, str]:
    return header_values(check_header_names(headers))


def _header_name(name: str) -> str:
    return next(iter(check_header_names({name: ""})))


class Idempotency(Settings):
    header: Annotated[str, AfterValidator(_header_name)]
    retention: Seconds


class ApiDefaults(Settings):
    """The settings that a manifest file may give. The API's entry overrides them."""

    base_url: Annotated[str, AfterValidator(_base_url)] | None = None
    headers: Annotated[dict[str, str], AfterValidator(_headers)] = Field(default_factory=dict)
    timeout: Annotated[Seconds, Field(gt=0)] = 20.0
    max_reply: Annotated[Bytes, Field(gt=0)] = 8 * 1024 * 1024
    write_interval: Seconds = 0.0
    rate_limit_wait: Seconds = 1.0
    idempotency: Idempotency | None = None
    etags: bool = True
    withhold: tuple[str, ...] = ()
    check_path: Annotated[str, Field(pattern=r"^/[\w./~-]*$")] | None = None
    tools: dict[str, Json] = Field(default_factory=dict)
    resources: dict[str, Json] = Field(default_factory=dict)


class ApiSettings(ApiDefaults):
    """All the settings of one API."""

    base_url: Annotated[str, AfterValidator(_base_url)]
    query: dict[str, str] = Field(default_factory=dict)
    fields: dict[str, str] = Field(default_factory=dict)
    manifest: str | None = None
    oauth: ApiOAuth | None = None

    @model_validator(mode="after")
    def _check_oauth(self) -> Self:
        if self.oauth:
            self.oauth.check_use(self.base_url, self.headers)
        return self

    @property
    def origin(self) -> str:
        parts = urlsplit(self.base_url)
        host = parts.netloc.rpartition("@")[2].lower()
        return f"{parts.scheme}://{host.removesuffix(':443' if parts.scheme == 'https' else ':80')}"

    @property
    def base_path(self) -> str:
        return urlsplit(self.base_url).path

    @property
    def shown_url(self) -> str:
        """The base URL, safe to show and record.

        A webhook's path holds its token. A digest replaces the token, and keeps two webhooks apart.
        """
        segments = (
            f"[{fingerprint(segment)[:8]}]" if looks_like_a_token(segment) else segment
            for segment in self.base_path.split("/")
        )
        return self.origin + "/".join(segments)

    @property
    def login(self) -> dict[str, str]:
        """The Basic `Authorization` header for a user and password in the base URL, if any."""
        parts = urlsplit(self.base_url)
        if not (parts.username or parts.password):
            return {}
        pair = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
        return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}

    def secrets(self, written: JsonObject) -> Secrets:
        """Collect the values that are named or shaped like credentials, or came from a variable."""
        found = [*self.login.values()]
        found += [
            f"/{segment}" for segment in self.base_path.split("/") if looks_like_a_token(segment)
        ]
        for part in ("headers", "query", "fields"):
            for name, value in getattr(self, part).items():
                filled = "${" in str(written.get(part, {}).get(name))
                if (
                    filled
                    or names_a_credential(name)
                    or any(map(looks_like_a_token, value.split()))
                ):
                    found.append(value)
        return Secrets(found, self.withhold)
