"""What `counterfoil login`, `logout` and `status` ask of a backend whose entry has `oauth`."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from counterfoil.support.values import fingerprint

Browser = Callable[[str, Callable[[str], bool]], Awaitable[None]]
"""Sends the person to a URL, and does not wait for them.

Any thread may give the second argument an address that the person has pasted. It returns whether
that address belongs to this login.
"""


def token_file(state: Path, name: str, address: str) -> Path:
    """Locate a login's tokens. The address counts, so that no other service is sent them."""
    return state / "logins" / f"{name}-{fingerprint(address)[:16]}"


def token_files(state: Path, name: str, config: Path | None) -> list[Path]:
    """Find the tokens under a name, at any address, but for those of another configuration."""

    def is_anothers(path: Path) -> bool:
        other = _config_of(path)
        return other is not None and not (config and other.samefile(config))

    named = (path for path in state.glob("logins/*") if path.name.rpartition("-")[0] == name)
    return [path for path in named if not (path.suffix or is_anothers(path))]


def configs_logged_in_with(state: Path, name: str | None = None) -> list[Path | None]:
    """List the configurations of all saved logins, or of one name's. None is one that is gone."""
    files = (path for path in state.glob("logins/*") if not path.suffix)
    named = (path for path in files if name in (None, path.name.rpartition("-")[0]))
    return sorted(set(map(_config_of, named)), key=str)


def _config_of(tokens: Path) -> Path | None:
    """Return the configuration that a login was made with, if that still exists."""
    with suppress(ValueError, TypeError, KeyError):
        config = Path(json.loads(tokens.read_bytes())["config"])
        return config if config.exists() else None
    return None


@dataclass(frozen=True, slots=True)
class LoggedOut:
    was_logged_in: bool = True
    revoked: bool = False
    problem: str | None = None
    """Why revoking failed, if it was tried."""
    leftovers: int = 0
    """How many logins were deleted whose entry had been removed, or had changed its address."""


@runtime_checkable
class LoggingIn(Protocol):
    async def log_in(self, browser: Browser) -> str | None:
        """Log in, and return the account's name if the service tells it."""

    async def log_out(self) -> LoggedOut:
        """Remove the tokens from this machine, and revoke them where that is possible."""

    def login_problem(self) -> str | None:
        """Say why a person has to log in, and how. It makes no request."""
