"""One PostgreSQL connection. Every value travels as PostgreSQL's own text, which loses nothing."""

import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from counterfoil.registry.errors import Failure
from counterfoil.registry.postgres import Address
from counterfoil.registry.values import clip
from counterfoil.tools.sql.link import Again, Limits, Refused
from counterfoil.tools.sql.rows import Row

_CONNECT_SECONDS = 10
_LOCK_SECONDS = 10.0
_GRACE_SECONDS = 5.0
_DEFAULTS: dict[str, str | int] = {
    "application_name": "counterfoil",
    "connect_timeout": _CONNECT_SECONDS,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
# Under these, a value's text is exact and the same in any session. Without row security, a read
# fails where it would have been filtered.
_EXACT = """
SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = postgres; SET LOCAL TimeZone = 'UTC';
SET LOCAL row_security = off;
"""
_ALWAYS = "SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex;"
_GOOD = (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK)


class Session:
    def __init__(self, address: Address, limits: Limits) -> None:
        self.limits = limits
        self._address = address
        try:
            self._connection = address.connect(**_DEFAULTS)
        except psycopg.Error as error:
            raise self._unreachable(str(error)) from None
        self._libpq = self._connection.pgconn

    def close(self) -> None:
        # Waits for the locks to go, so that whatever comes next does not meet them.
        with suppress(Failure):
            self.end()
        self._connection.close()

    def end(self) -> None:
        if self.in_transaction:
            with self.watched():
                self.script("ROLLBACK")

    @property
    def in_transaction(self) -> bool:
        open_states = (TransactionStatus.INTRANS, TransactionStatus.INERROR)
        return self._libpq.transaction_status in open_states

    def script(self, sql: str) -> PGresult:
        """Several statements of ours in one trip. Never an agent's text."""
        with self._link_errors():
            return self._checked(self._libpq.exec_(sql.encode()))

    def send(
        self, sql: str, params: Sequence[str | None] = (), types: Sequence[int] = ()
    ) -> PGresult:
        """The extended protocol, in which the server takes one statement and no more."""
        values = [None if value is None else value.encode() for value in params]
        with self._link_errors():
            return self._checked(self._libpq.exec_params(sql.encode(), values, types or None))

    def run(self, sql: str, *params: str | None) -> list[Row]:
        return list(rows_of(self.send(sql, params)))

    def parameter_types(self, sql: str, types: Sequence[int]) -> list[int]:
        with self._link_errors():
            self._checked(self._libpq.prepare(b"", sql.encode(), types))
            described = self._checked(self._libpq.describe_prepared(b""))
        return [described.param_type(at) for at in range(described.nparams)]

    def settings(self, *, ours: bool) -> str:
        """An agent's statement gets the role's own settings, and keeps none that it sets."""
        limits = self.limits
        seconds = {
            "statement_timeout": limits.patience_seconds if ours else limits.timeout_seconds,
            "lock_timeout": min(limits.timeout_seconds + 1, _LOCK_SECONDS),
            "idle_in_transaction_session_timeout": limits.patience_seconds * 2,
        }
        timed = "".join(
            f"SET LOCAL {name} = {value * 1000:.0f};" for name, value in seconds.items()
        )
        return f"RESET ALL; RESET ROLE; {timed} {_ALWAYS} {_EXACT if ours else ''}"

    @contextmanager
    def for_an_agent(self) -> Iterator[None]:
        """Inside a savepoint, which takes the settings back if this fails."""
        self.script(self.settings(ours=False))
        yield
        self.script(self.settings(ours=True))

    @contextmanager
    def savepoint(self, *, keep: bool = True) -> Iterator[None]:
        self.script("SAVEPOINT step")
        kept = False
        try:
            yield
            kept = keep
        finally:
            if self.in_transaction:
                self.script("RELEASE step" if kept else "ROLLBACK TO step; RELEASE step")

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Hang up on a link that stays open and says nothing, past the server's own time limit."""
        with self._link_errors():
            line = socket.fromfd(self._libpq.socket, socket.AF_INET, socket.SOCK_STREAM)

        def hang_up() -> None:
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(self.limits.timeout_seconds + _GRACE_SECONDS, hang_up)
        timer.start()
        with line:
            try:
                yield
            finally:
                timer.cancel()

    @contextmanager
    def _link_errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.OperationalError as error:
            raise self._unreachable(str(error)) from None

    def _unreachable(self, reason: str) -> Failure:
        reason = self._address.scrubbed(" ".join(reason.split()))
        message = f"{self._address.target} did not answer: {clip(reason, 500)}"
        return Failure("not_sent", message, hint="Try again. If it persists, tell the person.")

    def _checked(self, result: PGresult) -> PGresult:
        if result.status in _GOOD:
            return result
        fields = ("SQLSTATE", "MESSAGE_PRIMARY", "MESSAGE_DETAIL", "MESSAGE_HINT")
        code, *said = (
            (result.error_field(DiagnosticField[name]) or b"").decode(errors="replace")
            for name in fields
        )
        text = ". ".join(part.rstrip(".") for part in said if part)
        message = f"PostgreSQL says: {clip(self._address.scrubbed(text), 1000)} ({code})."
        if not code or self._libpq.transaction_status == TransactionStatus.UNKNOWN:
            raise self._unreachable(result.get_error_message())
        if code in ("40001", "40P01"):
            raise Again(f"Other writers keep changing the same rows. {message}")
        if code == "55P03":
            raise Failure("busy", f"Another transaction holds a lock. {message}", hint="Try again.")
        if code == "42501":
            raise Refused(message, "The database's role lacks that right. Tell the person.")
        raise self.limits.exceeded() if code == "57014" else Refused(message)


def rows_of(result: PGresult) -> Iterator[Row]:
    cell, places = result.get_value, range(result.nfields)
    for row in range(result.ntuples):
        yield tuple([None if (v := cell(row, at)) is None else v.decode() for at in places])
