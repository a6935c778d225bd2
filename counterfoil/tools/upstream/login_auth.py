"""Adding a login's access token to the HTTP requests of one connection to an upstream."""

from collections.abc import AsyncGenerator

import httpx2

from counterfoil.support.errors import Failure
from counterfoil.tools.oauth.accounts import Account
from counterfoil.tools.oauth.grants import Grant
from counterfoil.tools.oauth.login import Login
from counterfoil.tools.upstream.channel import PROGRESS


class LoginAuth(httpx2.Auth):
    """A connection keeps to one login, since an upstream may tie its session to the account."""

    def __init__(self, login: Login, url: str) -> None:
        self.failure: Failure | None = None
        """Why the latest request had no token that works."""
        self._login = login
        self._origin = _origin(httpx2.URL(url))
        self._account: Account | None = None

    @property
    def is_outdated(self) -> bool:
        """Whether someone has logged in again since the connection was made."""
        first, latest = self._account, self._login.latest
        return first is not None and latest is not None and first.login != latest.login

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        try:
            self.failure = None
            grant = await self._login.grant()
            response = yield self._with_token(request, grant)
            # Only the handshake and listings are repeated here. A tool's call may be a write.
            if request.method == "POST" and PROGRESS.get() is None:
                if response.status_code == 401:
                    grant = await self._login.renew(grant)
                    response = yield self._with_token(request, grant)
                if response.is_success:
                    await self._login.note_accepted(grant)
                elif response.status_code == 401:
                    # This reports that even a new token is refused.
                    await self._login.renew(grant)
        except Failure as failure:
            self.failure = failure
            # The SDK fails just this request for a network error, and the connection for any other.
            raise httpx2.ConnectError(failure.message) from None

    def _with_token(self, request: httpx2.Request, grant: Grant) -> httpx2.Request:
        self._account = self._account or grant.account
        if self._account.login != grant.account.login:
            raise httpx2.ConnectError("someone has logged in again")
        if _origin(request.url) == self._origin:
            request.headers["Authorization"] = f"Bearer {grant.access_token}"
        return request


def _origin(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port
