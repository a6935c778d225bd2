"""What `counterfoil login`, `logout` and `status` ask of a backend whose entry has `oauth`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

Browser = Callable[[str, Callable[[str], bool]], Awaitable[None]]
"""Sends the person to a URL, and does not wait for them.

Any thread may give the second argument an address that the person has pasted. It returns whether
that address belongs to this login.
"""


@dataclass(frozen=True, slots=True)
class LoggedOut:
    was_logged_in: bool = True
    revoked: bool = False
    problem: str | None = None
    """Why revoking failed, if it was tried."""


@runtime_checkable
class LoggingIn(Protocol):
    async def log_in(self, browser: Browser) -> str | None:
        """Log in, and return the account's name if the service tells it."""

    async def log_out(self) -> LoggedOut:
        """Remove the tokens from this machine, and revoke them where that is possible."""

    def login_problem(self) -> str | None:
        """Say why a person has to log in, and how. It makes no request."""
