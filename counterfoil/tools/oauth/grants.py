"""Keeping a login's tokens in a private file, which every process on this machine shares."""

import json
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import anyio

from counterfoil.support.durable import sync_folder, whole_file
from counterfoil.support.errors import Failure
from counterfoil.support.held_files import patiently
from counterfoil.support.values import JsonObject
from counterfoil.tools.oauth.accounts import Account

LOCK_SECONDS = 25.0
"""How long to wait for another process's refresh."""
_MARGIN_SECONDS = 60.0
_ROOM_BYTES = 64 * 1024


@dataclass(frozen=True)
class Grant:
    """One login's tokens."""

    account: Account
    settings: str
    """The `OAuth.digest` that it was made under."""
    tokens: JsonObject = field(repr=False)
    """The SDK's `Tokens` as JSON, with the endpoints that refresh and revoke them."""
    config: str
    """The configuration that it was made with, by which `logout` finds it if its entry is gone."""
    refused: bool = False
    """The last use failed. The tokens are kept and tried again, since the refusal may not last."""

    @property
    def access_token(self) -> str:
        return str(self.tokens["access_token"])

    @property
    def can_refresh(self) -> bool:
        return bool(self.tokens["refresh_token"])

    @property
    def secrets(self) -> list[str]:
        return [token for token in (self.access_token, self.tokens["refresh_token"]) if token]

    def has_expired(self, *, nearly: bool = False) -> bool:
        if (end := self.tokens["expires_at"]) is None:
            return False
        margin = min(_MARGIN_SECONDS, (end - self.tokens["issued_at"]) / 2) if nearly else 0
        return bool(time.time() >= end - margin)


class GrantFile:
    """The file of one login. It is replaced whole, so a reader needs no lock."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def load(self) -> Grant | None:
        """Return the grant, or None if there is none or it is damaged. A login replaces either."""
        with self._reporting_errors():
            try:
                data = json.loads(patiently(self._path.read_bytes))
                return Grant(**{**data, "account": Account(**data["account"])})
            except (FileNotFoundError, ValueError, TypeError, KeyError):
                return None

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Exclude other writers, in any process. The system frees the lock if its holder dies."""
        from filelock import FileLock, Timeout

        with self._reporting_errors():
            self._path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            lock = FileLock(self._path.with_suffix(".lock"), timeout=0, mode=0o600)
            with anyio.fail_after(LOCK_SECONDS):
                while not lock.is_locked:
                    try:
                        lock.acquire()
                    except Timeout:
                        await anyio.sleep(0.02)
            try:
                yield
            finally:
                lock.release()

    @contextmanager
    def replacing(self) -> Iterator[Callable[[Grant], None]]:
        """Set aside room for a grant, and yield the function that writes it. Hold the lock.

        A refresh token may work only once, so a full disk has to show before it is used.
        """
        with whole_file(self._path) as file:
            file.write(bytes(_ROOM_BYTES))
            file.flush()

            def write(grant: Grant) -> None:
                file.seek(0)
                file.write(json.dumps(asdict(grant)).encode())
                file.truncate()

            yield write
        sync_folder(str(self._path.parent))

    def save(self, grant: Grant) -> None:
        with self.replacing() as write:
            write(grant)

    def remove(self) -> None:
        patiently(self._path.unlink, True)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            why = "another process holds it" if isinstance(error, TimeoutError) else error.strerror
            message = f"The login in {self._path.parent} cannot be used: {why}."
            raise Failure("unavailable", message, hint="It is safe to try again.") from None
