"""A pool that lends connections with a transaction already begun.

`psycopg_pool` does not fit. It connects in background threads and retries there, so a caller gets a
time-out and never the cause, such as a wrong password. It also replaces connections on its own
schedule, and the writer's connection holds the lock that shows this process to be alive.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from counterfoil.ledger.postgres.connection import Connection
from counterfoil.ledger.store import Disconnected, Row

_REST_SECONDS = 0.1
_SPARE_SECONDS = 10.0
"""After this long an unused connection is closed, unless it is the last one."""
_FULL_SECONDS = 60.0
"""For this long a server that had no room for a spare connection is not asked again."""

Connect = Callable[[bool], Connection]
"""Opens a connection. It is told whether that is a spare one, as the pool has others."""
Begin = Callable[[Connection], object]


class Pool:
    """Opens up to `size` connections as they are needed. Any thread may use it.

    If the server has no room for one more, callers share those that are open.
    """

    def __init__(self, connect: Connect, size: int) -> None:
        self._connect = connect
        self._size = size
        self._idle: list[tuple[float, Connection]] = []
        """Each with the time of its last use, oldest first."""
        self._lent = self._connecting = 0
        self._changed = threading.Condition()
        self._refused_at = -_FULL_SECONDS
        self._last_failure: tuple[float, str] | None = None
        self._closed = False

    @contextmanager
    def transaction(self, begin: Begin, *, writes: bool = True) -> Iterator[Connection]:
        """Lend a connection, and commit unless the block raises.

        `begin` starts the transaction. It has to wait for the server's reply, so that a dead
        connection is found before the block runs.
        """
        connection = self._begun(begin)
        try:
            with connection.committing(waits=writes):
                yield connection
        finally:
            self._release(connection)

    def query(self, statement: str, parameters: Row) -> list[Row]:
        """Run one SELECT in one round trip."""
        rows: list[Row] = []
        self._release(
            self._begun(lambda connection: rows.extend(connection.execute(statement, parameters)))
        )
        return rows

    def _begun(self, begin: Begin) -> Connection:
        """Return a connection on which `begin` succeeded, replacing any that died while idle."""
        while True:
            idle = self._idle_or_room()
            if (connection := idle or self._new()) is None:
                continue
            try:
                begin(connection)
                return connection
            except BaseException as error:
                connection.roll_back()
                self._release(connection)
                if not (idle and isinstance(error, Disconnected)):
                    raise
                # The other idle connections are probably dead too, and each would have to time out.
                self._drop_idle()

    def _idle_or_room(self) -> Connection | None:
        """Wait for an idle connection. None means that the caller has to call `_new` instead."""
        with self._changed:
            while not self._idle:
                is_full = self._lent and time.monotonic() < self._refused_at + _FULL_SECONDS
                if not is_full and self._lent + self._connecting < self._size:
                    self._connecting += 1
                    return None
                self._changed.wait()
            self._lent += 1
            return self._idle.pop()[1]

    def _new(self) -> Connection | None:
        """Open a connection. Returns None if that fails while there are others to wait for."""
        connection = None
        try:
            connection = self._connect_unless_resting()
        except Disconnected:
            with self._changed:
                if not (self._lent or self._idle):
                    raise
                self._refused_at = time.monotonic()
        finally:
            with self._changed:
                self._connecting -= 1
                self._lent += connection is not None
                self._changed.notify_all()
        return connection

    def _connect_unless_resting(self) -> Connection:
        # Callers who waited behind a failed attempt get its error, and do not try again at once.
        if (last_failure := self._last_failure) and time.monotonic() < last_failure[0]:
            raise Disconnected(last_failure[1])
        try:
            return self._connect(self._lent > 0)
        except Disconnected as failure:
            self._last_failure = (time.monotonic() + _REST_SECONDS, failure.message)
            raise

    def _release(self, connection: Connection) -> None:
        with self._changed:
            self._lent -= 1
            if self._closed or connection.broken:
                connection.close()
                # A refusal may have been due to the same outage, and not to a full server.
                self._refused_at = -_FULL_SECONDS
                self._changed.notify_all()
                return
            self._idle.append((now := time.monotonic(), connection))
            while self._idle[0][0] < now - _SPARE_SECONDS:
                self._idle.pop(0)[1].close()
            self._changed.notify()

    def _drop_idle(self) -> None:
        with self._changed:
            while self._idle:
                self._idle.pop()[1].close()
            self._changed.notify_all()

    def close(self) -> None:
        """Close the idle connections. Those in use are closed when they are returned."""
        self._closed = True
        self._drop_idle()
