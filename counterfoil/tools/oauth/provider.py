"""Speaking to an authorization server. The MCP SDK's OAuth client does so for APIs too.

Importing this module takes a second, so it is imported only where tokens are asked for.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
from mcp.client import oauth

from counterfoil.support.errors import Failure
from counterfoil.support.values import JsonObject
from counterfoil.tools.oauth.settings import ApiOAuth, OAuth

_STEPS = oauth.OAuthSteps()
_WITHOUT_PROXY = dict.fromkeys(("all://localhost", "all://127.0.0.1", "all://[::1]"))
"""A proxy from the environment cannot reach this machine's own services."""


class Refused(Exception):
    """The authorization server no longer honours a grant."""


class Provider:
    """The authorization server for the service at `address`. Its errors hold no credential."""

    def __init__(self, name: str, address: str, settings: OAuth, timeout_seconds: float) -> None:
        self._name = name
        self._address = address
        self._settings = settings
        self._timeout_seconds = timeout_seconds
        self._api = settings if isinstance(settings, ApiOAuth) else None
        self._issuer = settings.issuer or (self._api.token_url if self._api else None)

    @property
    def default_redirect_uri(self) -> str:
        # With an issuer that the upstream chose, a path of its own shows which one has answered.
        return f"http://127.0.0.1{'' if self._issuer else '/{issuer_hash}'}/callback"

    async def start(self, redirect_uri: str) -> oauth.PendingAuthorization:
        """Find the server, register a client if none is configured, and build the page's URL."""
        context = self._context(redirect_uri)
        with self._reporting_errors():
            found = self._configured_server() or await _STEPS.discover(context)
            scopes = await _STEPS.select_scopes(context, found)
            client = await _STEPS.get_client(context, found, scopes)
            return await _STEPS.start_authorization(context, found, client, scopes)

    async def finish(self, pending: oauth.PendingAuthorization, redirect: str) -> JsonObject:
        """Check the address that the browser was sent back to, and exchange its code for tokens."""
        if self._api and not self._api.issuer:
            # No issuer is known to compare the one in the address with.
            parts = urlsplit(redirect)
            query = [pair for pair in parse_qsl(parts.query) if pair[0] != "iss"]
            redirect = parts._replace(query=urlencode(query)).geturl()
        with self._reporting_errors():
            tokens = await _STEPS.finish_authorization(self._context(), pending, redirect)
        return tokens.model_dump(mode="json")

    async def refresh(self, tokens: JsonObject) -> JsonObject:
        """Exchange the refresh token for new tokens. Raises `Refused` if the grant has ended."""
        with self._reporting_errors():
            try:
                fresh = await _STEPS.refresh(self._context(), oauth.Tokens.model_validate(tokens))
            except oauth.AuthorizationRequiredError:
                raise Refused from None
        return fresh.model_dump(mode="json")

    async def revoke(self, tokens: JsonObject) -> bool:
        """Revoke the tokens. Returns False if the server has no endpoint for that."""
        stored = oauth.Tokens.model_validate(tokens)
        with self._reporting_errors():
            return await _STEPS.revoke(self._context(), stored)

    def _configured_server(self) -> oauth.Discovery | None:
        if (api := self._api) is None:
            return None
        server = oauth.AuthorizationServerMetadata(
            issuer=api.issuer or api.token_url,
            authorization_endpoint=api.authorize_url,
            token_endpoint=api.token_url,
            revocation_endpoint=api.revoke_url,
            # A server that does not know PKCE ignores its parameters.
            code_challenge_methods_supported=("S256",),
        )
        return oauth.Discovery(authorization_server=server, resource="")

    def _context(self, redirect_uri: str | None = None) -> oauth.StepContext:
        given, client = self._settings, None
        if given.client_id and self._issuer:
            client = oauth.RegisteredClient(
                issuer=self._issuer, client_id=given.client_id, client_secret=given.client_secret
            )
        # MCP requires the parameter `resource`, and some other providers refuse it.
        left_out: dict[str, str | None] = {"resource": None} if self._api else {}
        settings = oauth.ServerSettings(
            client=client,
            issuer=self._issuer,
            scopes=given.scopes,
            redirect_uri=redirect_uri,
            allow_fixed_redirect_uri=bool(self._issuer or given.redirect_uri),
            authorization_params={**given.parameters, **left_out},
            token_params=left_out,
            token_timeout=self._timeout_seconds,
        )
        return oauth.StepContext(
            server_url=self._address,
            settings=settings,
            client_name="Counterfoil",
            http_client_factory=lambda: httpx2.AsyncClient(mounts=_WITHOUT_PROXY),
        )

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        about = f"OAuth for '{self._name}' failed."
        try:
            yield
        except oauth.PreRegistrationRequiredError as error:
            hint = (
                "Register a client there with the redirect URI http://127.0.0.1/callback, and "
                "give its `client_id` and this `issuer` under `oauth`."
            )
            message = f"{about} {error.issuer} does not register clients by itself."
            raise Failure("invalid_config", message, hint=hint) from None
        except oauth.OAuthError as error:
            # Any further sentence is advice for the SDK's programmers. The server's own description
            # is left out too, since it may repeat a credential.
            message = f"{about} {str(error).partition('. ')[0]}."
            if isinstance(error, oauth.OAuthUnavailableError):
                raise Failure("unavailable", message, hint="It is safe to try again.") from None
            hint = "A person can check the entry's `oauth` settings, and log in again."
            if getattr(error, "reason", None) == "access_denied":
                hint = "The request was declined in the browser. Log in again, and allow it."
            raise Failure("missing_secret", message, hint=hint) from None
