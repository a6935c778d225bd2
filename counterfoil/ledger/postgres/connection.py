"""One connection, which runs the ledger's portable SQL in as few round trips as it can.

A statement that returns no rows is only queued, and travels with the next that does, or with the
COMMIT. That is libpq's pipeline mode, used directly because every wait has to have a deadline.
"""

import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import count

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ConnStatus, DiagnosticField, ExecStatus, Format
from psycopg.pq.abc import PGresult

from counterfoil.ledger.narrow import Query
from counterfoil.ledger.store import Disconnected, Row
from counterfoil.support.errors import Failure
from counterfoil.support.libpq_deadlines import Waiter
from counterfoil.support.postgres_urls import Address
from counterfoil.support.values import canonical, clip

SCHEMA = "counterfoil"
SILENCE_SECONDS = 45.0
"""How long to wait for a silent server. It has to exceed `lock_timeout`."""

_OPTIONS: dict[str, str | int] = {
    "application_name": "counterfoil ledger",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 11_000,
    # A standby sees none of the locks, so every process would look dead from there.
    "target_session_attrs": "read-write",
}
_SETTINGS = {
    "search_path": SCHEMA,
    "lock_timeout": "30s",
    "statement_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    # Keepalives from the server's side. They decide how soon a lost host's locks are freed.
    "tcp_keepalives_idle": "5",
    "tcp_keepalives_interval": "2",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "11000",
    # A query plan that was made while a table was small would be kept as the table grows.
    "enable_seqscan": "off",
    "jit": "off",
}
_MAX_PREPARED_PARAMETERS = 24
_PAGE_ROWS = 200
_NOT_PREPARED = b"26000"
_PROBE_ROUNDS = 5
_PROBE_SECONDS = 3.0
# PostgreSQL's text cannot hold NUL. This escape keeps the order, on which range queries rely.
_ESCAPES = {0: "\1\1", 1: "\1\2"}
_ESCAPED = re.compile("\1([\1\2])")


class _Pipeline:
    """A connection in pipeline mode, for one thread at a time. It implements `Sql`.

    If the connection is lost it raises `Disconnected`, and is `broken` from then on.
    """

    def __init__(self, address: Address, silence_seconds: float | None = None) -> None:
        self._address = address
        self._silence_seconds = silence_seconds
        self._prepared: dict[str, bytes] = {}
        self._numbers = count()
        # A random prefix for prepared statements. If a pooler swaps sessions, our names then cannot
        # match another connection's.
        self._prefix = secrets.token_hex(4).encode()
        self._transaction_error: Failure | None = None
        self._unanswered = 0
        """How many times statements have been sent whose results are still to be read."""
        self._is_open = False
        """Whether statements have been queued since the last COMMIT."""
        self.sqlstate: bytes | None = None
        """The code of the latest statement that the server refused."""
        self.broken = False
        try:
            self._driver = address.connect(**_OPTIONS)
        except psycopg.Error as error:
            raise self._lost(str(error).removeprefix("connection failed: ")) from None
        self._libpq = self._driver.pgconn
        self._loader = Transformer(self._driver)
        self._waiter = Waiter(self._libpq)
        self._libpq.enter_pipeline_mode()

    def session(self) -> int:
        """Return the id of the server process that currently answers this connection."""
        self.queue("SELECT pg_backend_pid()", once=True)
        return int(self.flush()[0][0])

    def close(self) -> None:
        self.broken = True
        self._waiter.close()
        self._driver.close()

    def execute(self, statement: str, parameters: Row = (), /) -> list[Row]:
        self.queue(statement, parameters)
        return self.flush() if statement.startswith("SELECT") else []

    def executemany(self, statement: str, rows: Iterable[Row], /) -> None:
        for row in rows:
            self.queue(statement, row)

    def scan(self, statement: str, parameters: Row = (), /) -> Iterator[Row]:
        cursor = f"scan{next(self._numbers)}"
        self.queue(f"DECLARE {cursor} NO SCROLL CURSOR FOR {statement}", parameters, once=True)
        while True:
            self.queue(f"FETCH {_PAGE_ROWS} FROM {cursor}", once=True)
            yield from (rows := self.flush())
            if len(rows) < _PAGE_ROWS:
                return

    def queue(self, statement: str, parameters: Row = (), *, once: bool = False) -> None:
        """Queue a statement for the next `flush`. It is prepared for reuse, unless `once`."""
        self._is_open = True
        values = [_encoded(value) for value in parameters]
        formats = [Format.BINARY if isinstance(p, bytes) else Format.TEXT for p in parameters]
        with self._closing_if_lost():
            if once or len(values) > _MAX_PREPARED_PARAMETERS:
                text = _numbered(statement)
                self._libpq.send_query_params(text, values, None, formats, Format.BINARY)
                return
            if (name := self._prepared.get(statement)) is None:
                name = self._prepared[statement] = b"s%s_%d" % (self._prefix, next(self._numbers))
                self._libpq.send_prepare(name, _numbered(statement))
            self._libpq.send_query_prepared(name, values, formats, Format.BINARY)

    def flush(self) -> list[Row]:
        """Send what is queued, and wait for it. Returns the rows of the last statement."""
        results = self._answers()
        return self._rows(results[-1]) if results else []

    def fetch(self, queries: Iterable[Query]) -> dict[Query, list[Row]]:
        """Like `flush`, but first queues these queries, and returns the rows of each."""
        distinct = dict.fromkeys(queries)
        for query in distinct:
            self.queue(*query)
        return dict(zip(distinct, self._last_queries(len(distinct)), strict=True))

    def commit(self, queries: int = 0) -> list[list[Row]]:
        """Commit, and return the rows of so many of the last queries that were queued."""
        if self._transaction_error:
            # The caller caught a statement's error. A COMMIT would silently roll back.
            raise self._transaction_error
        self.queue("COMMIT")
        rows = self._last_queries(queries)
        self._is_open = False
        return rows

    def _last_queries(self, number: int) -> list[list[Row]]:
        results = [result for result in self._answers() if result.status == ExecStatus.TUPLES_OK]
        return [self._rows(result) for result in results[len(results) - number :]]

    def _answers(self) -> list[PGresult]:
        with self._closing_if_lost():
            self._send()
            results = list(self._results())
        if failed := next((r for r in results if r.status == ExecStatus.FATAL_ERROR), None):
            # The server skipped whatever was queued after the error, so those statements were never
            # prepared.
            self._prepared.clear()
            self.sqlstate = failed.error_field(DiagnosticField.SQLSTATE)
            self._transaction_error = self._transaction_error or self._refusal(failed)
            raise self._transaction_error
        return results

    def _rows(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, _decoded)

    @contextmanager
    def committing(self, *, waits: bool = True) -> Iterator[None]:
        """End the transaction, if the block leaves it open: COMMIT, unless the block raises.

        A transaction that has only read need not wait for the answer.
        """
        try:
            yield
            if not (waits or self._transaction_error):
                self.queue("COMMIT")
                with self._closing_if_lost():
                    self._send()
            elif self._is_open:
                self.commit()
        except BaseException:
            self.roll_back()
            raise

    def roll_back(self) -> None:
        """Roll back any open transaction. If that fails, close the connection."""
        with suppress(Failure):
            self.flush()
        self._transaction_error = None
        try:
            self.queue("ROLLBACK", once=True)
            if not self._prepared:
                self.queue("DEALLOCATE ALL", once=True)
            self.flush()
        except Failure:
            self.close()

    def _send(self) -> None:
        self._libpq.pipeline_sync()
        self._unanswered += 1
        self._waiter.send_buffered(self._silence_seconds or SILENCE_SECONDS)

    def _results(self) -> Iterator[PGresult]:
        seconds = self._silence_seconds or SILENCE_SECONDS
        while self._libpq.status == ConnStatus.OK:
            if (result := self._waiter.next_result(seconds)) is not None:
                if result.status == ExecStatus.PIPELINE_SYNC:
                    self._unanswered -= 1
                    if not self._unanswered:
                        return
                if result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) == b"FATAL":
                    raise ConnectionError(_reason(result))
                yield result
        raise ConnectionError("the connection was lost")

    @contextmanager
    def _closing_if_lost(self) -> Iterator[None]:
        if self.broken:
            raise self._lost("the connection was lost")
        try:
            yield
        except (psycopg.OperationalError, OSError) as error:
            self.close()
            raise self._lost(str(error)) from None

    def _lost(self, reason: str) -> Disconnected:
        reason = clip(self._address.scrubbed(reason).strip().partition("\n")[0], 400).rstrip(".")
        return Disconnected(f"The ledger at {self._address.target} cannot be reached: {reason}.")

    def _refusal(self, result: PGresult) -> Failure:
        reason = clip(self._address.scrubbed(_reason(result)), 400)
        return Failure(
            "ledger_unavailable",
            f"The ledger at {self._address.target} cannot be used: {reason}.",
            state=Disconnected.STATE,
            hint="No write runs without its record. Check that database's log, its free space "
            "and the role's rights.",
        )


class Connection(_Pipeline):
    """A connection that has a server session to itself, with the ledger's settings.

    A full pooler keeps a new client waiting. One that `is_spare` soon gives up.
    """

    def __init__(
        self, address: Address, is_spare: bool = False, silence_seconds: float | None = None
    ) -> None:
        super().__init__(address, _PROBE_SECONDS if is_spare else silence_seconds)
        try:
            self._session = self.session()
            self._silence_seconds = silence_seconds
            # A pooler greets each client with a process id that it has made up.
            self._pooled = self._session != self._libpq.backend_pid
            # Check this first, because settings made in a shared session would affect other
            # clients.
            if self._pooled and self._shares_sessions():
                raise self._shared()
            self._configure()
        except Failure:
            self.close()
            raise

    def _configure(self) -> None:
        # The join skips settings that an older server lacks.
        self.queue(
            "SELECT set_config(name, value, false) "
            "FROM pg_settings JOIN json_each_text(?) ON key = name",
            (canonical(_SETTINGS),),
        )
        # This process survives a crash of the database, so it must not act on a commit that the
        # crash could lose.
        self.queue(
            "SELECT set_config('synchronous_commit', 'on', false) "
            "WHERE current_setting('synchronous_commit') = 'off'"
        )
        self.flush()

    def _shares_sessions(self) -> bool:
        """Whether the pooler moves this client between sessions, or lends its session to others.

        A pooler that reuses the latest idle session gives ours to a second client. A pooler that
        picks sessions in turn, or at random, soon gives us a different one.
        """
        ours, theirs = {self._session}, set()
        # In session mode, a full pool keeps the second client waiting.
        with suppress(Disconnected), closing(_Pipeline(self._address, _PROBE_SECONDS)) as other:
            for _ in range(_PROBE_ROUNDS):
                theirs.add(other.session())
                ours.update((self.session(), self.session()))
        ours.add(self.session())
        return len(ours) > 1 or len(theirs) > 1 or ours == theirs

    def confirm_session(self) -> None:
        """Refuse a transaction that a pooler has put in a session which lacks our locks."""
        if self._pooled and self.session() != self._session:
            self.close()
            raise self._shared()

    def _refusal(self, result: PGresult) -> Failure:
        if self.sqlstate != _NOT_PREPARED:
            return super()._refusal(result)
        # We did prepare that statement, so a pooler has moved us to another session.
        self.close()
        return self._shared()

    def _shared(self) -> Failure:
        return Failure(
            "ledger_unavailable",
            f"The ledger at {self._address.target} is behind a pooler in transaction or statement "
            "mode. It needs sessions of its own, whose locks show which processes are alive.",
            hint="Set `url` under [ledger] to the database itself, or to a pooler in session mode.",
        )


def _reason(result: PGresult) -> str:
    message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
    return message.decode(errors="replace").strip()


def _numbered(statement: str) -> bytes:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement).encode()


def _encoded(value: object) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    text = str(int(value) if isinstance(value, bool) else value)
    return (text.translate(_ESCAPES) if "\0" in text or "\1" in text else text).encode()


def _decoded(values: Row) -> Row:
    return tuple(_unescaped(v) if isinstance(v, str) and "\1" in v else v for v in values)


def _unescaped(text: str) -> str:
    return _ESCAPED.sub(lambda found: chr(ord(found[1]) - 1), text)
