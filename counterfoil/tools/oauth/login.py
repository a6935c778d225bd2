"""Giving a service's requests their access token, and refreshing it. No browser is ever opened.

Processes refresh under one lock, so a rotating refresh token is used once. If one dies before it
saves the answer, the next tries the old token, and a provider that refuses it needs a new login.
"""

import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import anyio

from counterfoil.registry.errors import Conflict
from counterfoil.registry.logins import token_file
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure
from counterfoil.tools.oauth.accounts import Account
from counterfoil.tools.oauth.grants import LOCK_SECONDS, Grant, GrantFile
from counterfoil.tools.oauth.settings import OAuth

if TYPE_CHECKING:
    from counterfoil.tools.oauth.provider import Provider

_REFRESH_SECONDS = 20.0
LONGEST_SECONDS = LOCK_SECONDS + _REFRESH_SECONDS
"""The longest that getting a token can take."""
_NEW_SECONDS = 10.0
_PAUSE_SECONDS = 60.0
_ENDED = "Its login has expired or been revoked"

_ACTING_AS: ContextVar[Account | None] = ContextVar("acting_as", default=None)


@contextmanager
def acting_as(account: Account | None) -> Iterator[None]:
    """Give this task's requests no other account's token, even if someone logs in meanwhile."""
    earlier = _ACTING_AS.set(account)
    try:
        yield
    finally:
        _ACTING_AS.reset(earlier)


def acting_account() -> Account | None:
    return _ACTING_AS.get()


class Login:
    """One entry's login. Each use reads its file, so a running server sees a login or a logout."""

    def __init__(
        self,
        name: str,
        address: str,
        settings: OAuth,
        workspace: Workspace,
        config: str,
        on_grant: Callable[[Grant], object],
    ) -> None:
        """`on_grant` is shown each grant before any of its tokens is sent."""
        self.name = name
        self.settings = settings
        self.file = GrantFile(token_file(workspace.state, name, address))
        self.config = config
        self.latest: Account | None = None
        """The account of the grant that was last read."""
        self._address = address
        self._words = ["counterfoil", "login", name, *workspace.options_for(config)]
        self._on_grant = on_grant
        self._unproven: str | None = None
        """A token that replaced a refused one, and that the service has not yet accepted."""
        self._pause: tuple[str, float] = ("", 0)
        """An access token that could not be replaced, and when to try that again."""

    @cached_property
    def provider(self) -> "Provider":
        from counterfoil.tools.oauth.provider import Provider

        return Provider(self.name, self._address, self.settings, _REFRESH_SECONDS)

    @property
    def command(self) -> str:
        return (subprocess.list2cmdline if sys.platform == "win32" else shlex.join)(self._words)

    def problem(self) -> Failure | None:
        """Say why a person has to log in, as far as is known without a request."""
        try:
            grant = self._stored()
        except Failure as failure:
            return failure
        has_ended = grant.refused or (grant.has_expired() and not grant.can_refresh)
        return self._needed(_ENDED) if has_ended else None

    def reload(self) -> None:
        """Take note of the stored grant, if there is one."""
        with suppress(Failure):
            self._stored()

    async def grant(self) -> Grant:
        """Return a grant whose access token should work. Raises `Failure` if there is none."""
        grant = self._stored()
        if grant.can_refresh and (grant.refused or grant.has_expired(nearly=True)):
            try:
                return await self._refresh(grant.access_token)
            except Failure as failure:
                # An outage at the authorization server need not stop a token that still works.
                if failure.code != "unavailable" or grant.refused or grant.has_expired():
                    raise
        if grant.has_expired():
            raise self._needed(_ENDED)
        return grant

    async def account_for_write(self) -> Account:
        """Like `grant`, but a token that was just refused is not tried, as each try is recorded."""
        if (grant := await self.grant()).refused:
            self._refuse_if_paused(grant.access_token)
        return grant.account

    async def renew(self, refused: Grant) -> Grant:
        """Replace an access token that the service refused. Raises `Failure` if that fails."""
        is_new = time.time() - refused.tokens["issued_at"] < _NEW_SECONDS
        if refused.access_token == self._unproven and is_new:
            self._pause = (refused.access_token, time.monotonic() + _PAUSE_SECONDS)
            await self._mark(refused, refused=True)
            raise self._needed("It refuses even a new token")
        grant = await self._refresh(refused.access_token)
        self._unproven = grant.access_token
        return grant

    async def note_accepted(self, grant: Grant) -> None:
        """Record that the service has taken a grant's access token."""
        self._unproven = None
        if grant.refused:
            # The reply matters more than the mark.
            with suppress(Failure):
                await self._mark(grant, refused=False)

    def check_undo(self, then: Account, now: Account, *, force: bool) -> None:
        """Raise `Conflict` if work that was done as `then` may not be undone as `now`."""
        if (same := then.is_same(now)) or (same is None and force):
            return
        advice = " Force it only if it is the same account." if same is None else ""
        conflict = Conflict(self._difference(then, now) + advice, forceable=same is None)
        conflict.code = "wrong_backend"
        raise conflict

    def _difference(self, then: Account, now: Account) -> str:
        if then.is_same(now) is None:
            return f"'{self.name}' has been logged in to again, and nothing tells to which account."
        return (
            f"'{self.name}' was logged in to as {then.name}, and is now another account "
            f"({now.name}). A person can change back with `{self.command}`."
        )

    def _stored(self) -> Grant:
        if (grant := self.file.load()) is None:
            raise self._needed("Nobody has logged in to it")
        if grant.settings != self.settings.digest:
            raise self._needed("Its login was made under other `oauth` settings")
        if (expected := acting_account()) and not expected.is_same(grant.account):
            raise Failure("wrong_backend", self._difference(expected, grant.account))
        self.latest = grant.account
        self._on_grant(grant)
        return grant

    async def _refresh(self, old_token: str) -> Grant:
        """Replace an access token, unless another task or process has done so first."""
        from counterfoil.tools.oauth.provider import Refused

        self._refuse_if_paused(old_token)
        async with self.file.locked():
            # Read again under the lock. Using a refresh token twice can end the whole grant.
            if (grant := self._stored()).access_token != old_token:
                return grant
            try:
                # A caller that hangs up must not separate the new tokens from the file.
                with anyio.CancelScope(shield=True), self.file.replacing() as write:
                    tokens = await self.provider.refresh(grant.tokens)
                    write(replace(grant, tokens=tokens, refused=False))
            except Refused:
                self._pause = (old_token, time.monotonic() + _PAUSE_SECONDS)
                self.file.save(replace(grant, refused=True))
                raise self._needed(_ENDED) from None
            return self._stored()

    def _refuse_if_paused(self, token: str) -> None:
        # Work that waits for a login is tried often, and must not flood the servers.
        if self._pause[0] == token and time.monotonic() < self._pause[1]:
            raise self._needed(_ENDED)

    async def _mark(self, grant: Grant, *, refused: bool) -> None:
        async with self.file.locked():
            if (stored := self.file.load()) and stored.access_token == grant.access_token:
                self.file.save(replace(stored, refused=refused))

    def _needed(self, why: str) -> Failure:
        # The command is in the message, since plans and receipts keep no hint.
        message = f"'{self.name}' needs a login. {why}. A person has to run `{self.command}`."
        return Failure("missing_secret", message)
