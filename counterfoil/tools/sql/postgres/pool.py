"""Keeping connections between calls.

A connection is kept only if it is as good as a new one, and is checked before it is used again. So
one that was dropped meanwhile is replaced before anything is sent that could not be sent twice.
Nothing that was read from the catalog is kept.
"""

import threading
import time

from counterfoil.support.postgres_urls import Address
from counterfoil.tools.sql.adapter import Limits
from counterfoil.tools.sql.postgres.session import Session

IDLE_SECONDS = 30.0
"""How long a connection is kept. While it is, nobody can drop its database or copy it."""
_MOST_IDLE = 8


class SessionPool:
    """The idle connections to one database. Any thread may use it."""

    def __init__(self, address: Address, limits: Limits, schema: str | None) -> None:
        self._schema = schema
        self.address = address
        self.limits = limits
        self._lock = threading.Lock()
        self._idle: list[tuple[float, Session]] = []
        """Each connection, with the time at which it expires. The oldest comes first."""
        self._timer: threading.Timer | None = None
        self._is_closed = False

    def take(self) -> Session:
        """Return a connection that has just answered."""
        with self._lock:
            kept = self._idle.pop()[1] if self._idle else None
        if kept and kept.is_as_new():
            return kept
        if kept:
            # Whatever happened to this one has happened to those that waited longer.
            kept.close()
            self._expire(float("inf"))
        return Session(self.address, self.limits, self._schema)

    def give_back(self, session: Session) -> None:
        """End a connection's transaction, and then keep or close the connection."""
        is_clean = session.reset()
        with self._lock:
            if is_clean and not self._is_closed and len(self._idle) < _MOST_IDLE:
                self._idle.append((time.monotonic() + IDLE_SECONDS, session))
                self._set_timer()
                return
        session.close()

    def close(self) -> None:
        """Close the idle connections, and keep no more."""
        with self._lock:
            self._is_closed = True
            if self._timer:
                self._timer.cancel()
        self._expire(float("inf"))

    def _expire(self, now: float) -> None:
        with self._lock:
            while self._idle and self._idle[0][0] <= now:
                self._idle.pop(0)[1].close()

    def _set_timer(self) -> None:
        if self._idle and self._timer is None:
            self._timer = threading.Timer(self._idle[0][0] - time.monotonic(), self._on_timer)
            self._timer.daemon = True
            self._timer.start()

    def _on_timer(self) -> None:
        self._expire(time.monotonic())
        with self._lock:
            self._timer = None
            self._set_timer()
