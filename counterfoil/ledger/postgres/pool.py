"""Lending connections, each with a transaction begun."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from counterfoil.ledger.postgres.link import Link
from counterfoil.ledger.store import Disconnected, Row

_REST_SECONDS = 0.1

Begin = Callable[[Link], object]


class Pool:
    def __init__(self, connect: Callable[[], Link], size: int) -> None:
        self._connect = connect
        self._places = threading.Semaphore(size)
        self._idle: list[Link] = []
        self._guard = threading.Lock()
        self._refused: tuple[float, str] | None = None
        self._closed = False

    @contextmanager
    def transaction(self, begin: Begin) -> Iterator[Link]:
        """Commits, unless the block raises. `begin` has to wait for the server's answer."""
        with self._places:
            link = self._begun(begin)
            try:
                with link.committing():
                    yield link
            finally:
                self._give_back(link)

    def query(self, statement: str, parameters: Row) -> list[Row]:
        """One SELECT, in one round trip."""
        rows: list[Row] = []
        with self._places:
            self._give_back(
                self._begun(lambda link: rows.extend(link.execute(statement, parameters)))
            )
        return rows

    def _begun(self, begin: Begin) -> Link:
        """A connection may have died while it was idle. Until work has begun, another will do."""
        while True:
            with self._guard:
                idle = self._idle.pop() if self._idle else None
            link = idle or self._new()
            try:
                begin(link)
                return link
            except BaseException as error:
                link.roll_back()
                self._give_back(link)
                if not (idle and isinstance(error, Disconnected)):
                    raise
                # Its fellows have most likely gone the same way, and each would have to time out.
                self._drop_idle()

    def _new(self) -> Link:
        # Those who queued behind an attempt that timed out share its answer.
        if (refused := self._refused) and time.monotonic() < refused[0]:
            raise Disconnected(refused[1])
        try:
            return self._connect()
        except Disconnected as failure:
            self._refused = (time.monotonic() + _REST_SECONDS, failure.message)
            raise

    def _give_back(self, link: Link) -> None:
        with self._guard:
            if self._closed or link.broken:
                link.close()
            else:
                self._idle.append(link)

    def _drop_idle(self) -> None:
        with self._guard:
            while self._idle:
                self._idle.pop().close()

    def close(self) -> None:
        """One that is on loan is closed when it comes back."""
        self._closed = True
        self._drop_idle()
