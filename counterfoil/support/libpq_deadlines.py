"""Waiting for PostgreSQL with a time limit, for the ledger and the SQL backend.

Neither libpq nor psycopg limits how long a statement waits for its reply. `statement_timeout` is
enforced by the server, so it does not help when the server or the network has stopped answering.
"""

import selectors
import time

from psycopg.pq.abc import PGconn, PGresult


class Waiter:
    """Waits on a connection's socket after one of libpq's `send_*` calls, without holding the GIL.

    Each method raises `TimeoutError` if the socket is silent for `silence_seconds` or the
    `deadline` passes, and `psycopg.OperationalError` if the connection is lost.
    """

    def __init__(self, libpq: PGconn, deadline: float | None = None) -> None:
        self._deadline = deadline
        self._libpq = libpq
        self._selector = selectors.DefaultSelector()
        self._selector.register(libpq.socket, selectors.EVENT_READ)

    def send_buffered(self, silence_seconds: float | None = None) -> None:
        """Send all that libpq has buffered. Read meanwhile, or both sides could block."""
        while self._libpq.flush():
            self._wait(selectors.EVENT_READ | selectors.EVENT_WRITE, silence_seconds)

    def wait_for_result(self, silence_seconds: float | None = None) -> None:
        while self._libpq.is_busy():
            self._wait(selectors.EVENT_READ, silence_seconds)

    def next_result(self, silence_seconds: float | None = None) -> PGresult | None:
        """Return the next result, or None after a statement's last one."""
        self.wait_for_result(silence_seconds)
        return self._libpq.get_result()

    def close(self) -> None:
        self._selector.close()

    def _wait(self, events: int, seconds: float | None) -> None:
        self._selector.modify(self._libpq.socket, events)
        if self._deadline is not None:
            left = self._deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError("its time is up")
            seconds = min(seconds or left, left)
        if not self._selector.select(seconds) and seconds is not None:
            raise TimeoutError(f"it has not answered for {seconds:.3g} s")
        self._libpq.consume_input()
