"""One PostgreSQL connection. Values travel in PostgreSQL's text format, which loses nothing."""

import time
from collections import deque
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from counterfoil.support.errors import Failure
from counterfoil.support.libpq_deadlines import Waiter
from counterfoil.support.postgres_urls import Address
from counterfoil.support.values import Json, clip
from counterfoil.tools.sql import adapter
from counterfoil.tools.sql.adapter import Limits, WouldBlock
from counterfoil.tools.sql.postgres.server_errors import TOO_LONG, exception_for
from counterfoil.tools.sql.postgres.session_state import (
    LOGIN,
    DefaultState,
    SessionState,
    literal,
    state_query,
)
from counterfoil.tools.sql.rows import Row
from counterfoil.tools.sql.statements import Statement
from counterfoil.tools.sql.values import as_text

_CONNECT_SECONDS = 10
_LOCK_SECONDS = 10.0
_GRACE_SECONDS = 5.0
_CHECK_SECONDS = 2.0
_DEFAULTS: dict[str, str | int] = {
    "application_name": "counterfoil",
    "connect_timeout": _CONNECT_SECONDS,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
# With these settings, a value's text is exact and the same in any session. With `row_security` off,
# a read fails if a policy would have filtered it.
_EXACT = {
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "row_security": "off",
    # JIT-compiling a catalog query takes far longer than running it.
    "jit": "off",
}
_ALWAYS = {"extra_float_digits": "3", "bytea_output": "hex"}
_BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ"
_GOOD = (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK, ExecStatus.SINGLE_TUPLE)


class Session:
    """A connection to a user's database, which leaves no setting or lock of an agent's behind."""

    def __init__(self, address: Address, limits: Limits, schema: str | None) -> None:
        """`schema` replaces the search path. A pooler would refuse that as a start-up option."""
        self._search_path = {"search_path": schema} if schema else {}
        self.limits = limits
        self._address = address
        try:
            self._connection = address.connect(**_DEFAULTS)
        except psycopg.Error as error:
            raise self._unreachable(str(error)) from None
        self._libpq = self._connection.pgconn
        self._initial_state: SessionState | None = None
        """Set while a transaction is open that may run an agent's or an application's code."""
        self._needs_clean_up = False
        self.deadline: float | None = None
        """Set while the session may be blocking others from a table without having been admitted.
        """
        self.is_reusable = True
        """False once it may have state that only closing it removes."""
        self._answers: dict[str, list[Row]] = {}
        self._hang_up_at: float | None = None
        self._prepared: dict[str, bytes] = {}
        try:
            with self.with_watchdog():
                (self._login,) = self.run(LOGIN)
        except Failure:
            self.close()
            raise
        self._is_our_own = self._login[0] == str(self._libpq.backend_pid)
        """No pooler, which makes up a process id, and no login trigger has set the session up."""
        self.script_settings: Sequence[Statement] = ()
        """The SET statements to run before each of an agent's statements."""

    def close(self) -> None:
        self._connection.close()

    def reset(self) -> bool:
        """End the transaction and wait for its locks to go. Returns whether to use it again."""
        with suppress(Failure):
            self.end()
            return self.is_reusable and self._libpq.transaction_status == TransactionStatus.IDLE
        return False

    def is_as_new(self) -> bool:
        """Whether it still answers, and a new connection would be let in with the same settings."""
        with suppress(Failure), self.with_watchdog(_CHECK_SECONDS):
            return self.ask(LOGIN)[0][1:] == self._login[1:]
        return False

    def begin(self, *, writes: bool, locking: Collection[str] = (), query: str = "") -> list[Row]:
        """Begin a transaction in which any code may run, lock these tables and run a query."""
        # Otherwise lastval() would give an id that an earlier call took.
        begin = f"{_BEGIN} READ {'WRITE' if writes else 'ONLY'}; DISCARD SEQUENCES"
        settings = _set_local(self._our_settings)
        if locking:
            # A snapshot that is fixed already would miss a row committed before the lock.
            lock = f"LOCK {', '.join(sorted(locking))} IN EXCLUSIVE MODE"
            settings = f"ROLLBACK AND CHAIN; {settings} {lock}"
        if self._is_our_own:
            self._initial_state, settings = DefaultState(), f"{begin}; {settings}"
        else:
            with self.with_watchdog():
                found = self.script(f"{begin}; {state_query(writes=writes)}")
            self._initial_state = SessionState(rows_of(found))
        return list(rows_of(self.script(f"{settings}; {query}")))

    def begin_at_snapshot(self, snapshot: str) -> None:
        """Begin a read-only transaction that sees another transaction's exported snapshot."""
        imported = f"SET TRANSACTION SNAPSHOT '{snapshot}'"
        self.script(f"{_BEGIN} READ ONLY; {imported}; {_set_local(self._our_settings)}")

    def clean_up(self) -> None:
        """Remove session state that would outlive a COMMIT: a pooler may lend the session out."""
        if self._initial_state and self._needs_clean_up:
            self.script(self._initial_state.removal_sql(self.run))
            self._needs_clean_up = False

    def end(self) -> None:
        """Roll back any open transaction, and remove the session state that it created."""
        found, self._initial_state, self.deadline = self._initial_state, None, None
        if self.in_transaction:
            with self.with_watchdog():
                if found:
                    # Advisory locks and prepared statements outlive a ROLLBACK too. Chaining keeps
                    # a pooler from lending the session out before they are gone.
                    self.script("ROLLBACK AND CHAIN")
                self.script(f"{found.removal_sql(self.run) if found else ''}; ROLLBACK")

    def finish_by(self, deadline: float | None) -> None:
        """Set or clear a deadline, under which a slow or blocked statement raises `WouldBlock`."""
        if deadline != self.deadline:
            self.deadline = deadline
            self.script(_set_local(self._our_settings))

    @property
    def in_transaction(self) -> bool:
        open_states = (TransactionStatus.INTRANS, TransactionStatus.INERROR)
        return self._libpq.transaction_status in open_states

    def script(self, sql: str) -> PGresult:
        """Run several of our own statements in one round trip. Never pass it an agent's text."""
        with self._connection_errors():
            if self._hang_up_at is None:
                return self._checked(self._libpq.exec_(sql.encode()))
            self._libpq.send_query(sql.encode())
            return self._last_result()

    def send(
        self, sql: str, params: Sequence[str | None] = (), types: Sequence[int] = ()
    ) -> PGresult:
        """Run one statement, by the extended protocol, in which the server refuses a second."""
        values = self._about_to_send(params)
        with self._connection_errors():
            if self._hang_up_at is None:
                return self._checked(self._libpq.exec_params(sql.encode(), values, types or None))
            self._libpq.send_query_params(sql.encode(), values, types or None)
            return self._last_result()

    def stream(
        self, sql: str, params: Sequence[str | None], types: Sequence[int]
    ) -> Generator[PGresult, None, None]:
        """Like `send`, with a result for each row. Closing it early cancels the statement."""
        libpq = self._libpq
        with self._connection_errors():
            libpq.send_query_params(sql.encode(), self._about_to_send(params), types or None)
            libpq.set_single_row_mode()
            results = self._results()
            try:
                while (result := next(results)).status == ExecStatus.SINGLE_TUPLE:
                    yield result
            except GeneratorExit:
                self.is_reusable = False
                self._connection.cancel_safe(timeout=_GRACE_SECONDS)
                raise
            finally:
                deque(results, maxlen=0)
        yield self._checked(result)

    def send_many(
        self, sql: str, rows: Sequence[Sequence[str | None]], types: Sequence[int]
    ) -> Iterator[PGresult]:
        """Run one statement for each row in one round trip. Raises at the first that failed."""
        libpq = self._libpq
        with self._connection_errors():
            libpq.send_prepare(b"", sql.encode(), types or None)
            self._last_result()
            values = list(map(self._about_to_send, rows))
            libpq.enter_pipeline_mode()
            for own in values:
                libpq.send_query_prepared(b"", own)
            libpq.pipeline_sync()
            with closing(Waiter(libpq, self._hang_up_at)) as waiter:
                waiter.send_buffered()
                # Each result is followed by None, and the last of them by the end of the pipeline.
                results = [waiter.next_result() for _ in range(2 * len(rows) + 1)]
            libpq.exit_pipeline_mode()
        return map(self._checked, filter(None, results[:-1]))

    def run_alone(self, sql: str) -> list[str]:
        """Run a statement outside any transaction, and return the server's warnings."""
        self.end()
        self.is_reusable = False
        for schema in self._search_path.values() if self._is_our_own else ():
            self.script(f"SET search_path = {literal(schema)}")
        warnings: list[str] = []
        self._connection.add_notice_handler(lambda it: warnings.append(it.message_primary or ""))
        with self.with_watchdog(), self._connection_errors():
            self._libpq.send_query_params(sql.encode(), None)
            # Behind a pooler, a time limit can be set only for a transaction.
            deadline = time.monotonic() + self.limits.timeout_seconds
            with closing(Waiter(self._libpq, deadline)) as waiter:
                try:
                    waiter.send_buffered()
                    waiter.wait_for_result()
                except TimeoutError:
                    self._connection.cancel_safe(timeout=_GRACE_SECONDS)
            self._last_result()
        return warnings

    def _results(self) -> Iterator[PGresult]:
        """Yield the results of what was just sent. psycopg's own waits would block every thread."""
        with closing(Waiter(self._libpq, self._hang_up_at)) as waiter:
            waiter.send_buffered()
            while (result := waiter.next_result()) is not None:
                yield result

    def _last_result(self) -> PGresult:
        return self._checked(list(self._results())[-1])

    def _about_to_send(self, params: Sequence[str | None]) -> list[bytes | None]:
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise WouldBlock(TOO_LONG)
        return [None if value is None else value.encode() for value in params]

    def run(self, sql: str, *params: str | None) -> list[Row]:
        """Run one of our own statements, and return its rows as text."""
        return list(rows_of(self.send(sql, params)))

    def ask(self, sql: str, *params: str) -> list[Row]:
        """Like `run`, for a fixed query of the catalog that takes longer to plan than to run.

        The server keeps the plan, and never a result.
        """
        # A pooler may change the session, and code that changes it may replace a statement.
        if not (self._is_our_own and self.is_reusable) or self.deadline is not None:
            return self.run(sql, *params)
        values = [param.encode() for param in params]
        with self._connection_errors():
            if sql not in self._prepared:
                name = f"counterfoil_{len(self._prepared)}".encode()
                self._libpq.send_prepare(name, sql.encode())
                self._last_result()
                self._prepared[sql] = name
            if self._hang_up_at is None:
                found = self._libpq.exec_prepared(self._prepared[sql], values)
                return list(rows_of(self._checked(found)))
            self._libpq.send_query_prepared(self._prepared[sql], values)
            return list(rows_of(self._last_result()))

    def ask_once(self, sql: str) -> list[Row]:
        """Like `run`, for what cannot change while a session lasts."""
        if not (self._is_our_own and sql in self._answers):
            self._answers[sql] = self.run(sql)
        return self._answers[sql]

    def describe(self, sql: str, types: Sequence[int]) -> PGresult:
        """Return a statement's parameters and columns, without running it."""
        with self.with_watchdog(), self._connection_errors():
            self._libpq.send_prepare(b"", sql.encode(), types or None)
            self._last_result()
            self._libpq.send_describe_prepared(b"")
            return self._last_result()

    @property
    def _our_settings(self) -> dict[str, str]:
        limits = self.limits
        seconds = {
            "statement_timeout": limits.internal_timeout_seconds,
            "lock_timeout": min(limits.timeout_seconds + 1, _LOCK_SECONDS),
            "idle_in_transaction_session_timeout": limits.internal_timeout_seconds * 2,
        }
        if self.deadline is not None:
            seconds["statement_timeout"] = adapter.BRIEF_HOLD_SECONDS
            seconds["lock_timeout"] = adapter.BRIEF_WAIT_SECONDS
        timed = {name: f"{value * 1000:.0f}" for name, value in seconds.items()}
        return {**timed, **_ALWAYS, **_EXACT, **self._search_path}

    def use_original_settings(self, *, timed: bool) -> None:
        """Switch to the settings that the session started with. `timed` adds the time limit."""
        assert self._initial_state is not None
        seconds = self.limits.timeout_seconds
        if self.deadline is not None:
            seconds = min(seconds, adapter.BRIEF_HOLD_SECONDS)
        limit = {"statement_timeout": f"{seconds * 1000:.0f}"} if timed else {}
        self.script(f"{self._initial_state.reset_sql(_EXACT, local=True)} {_set_local(limit)}")

    @contextmanager
    def running_code(self, sql: str = "", params: Sequence[Json] = ()) -> Iterator[None]:
        """Surrounds an agent's statement `sql`, or a write of ours that may fire triggers.

        That code gets the session's own settings, and keeps none that it sets. Use it inside a
        savepoint, which restores the settings if the code fails.
        """
        found = self._initial_state
        assert found is not None
        settings = self.script_settings if sql else ()
        self.is_reusable &= not settings
        texts = (sql, *(setting.sql for setting in settings))
        for name in found.unknown_settings("\n".join(texts), params):
            found.custom_settings[name] = self.run("SELECT current_setting($1, true)", name)[0][0]
        self._needs_clean_up = True
        self.use_original_settings(timed=bool(sql))
        for setting in settings:
            self.is_reusable = False
            # Until it is admitted, a script may not wait longer for a lock than we would.
            if self.deadline is None or "lock_timeout" not in setting.sql.lower():
                self.send(setting.sql, list(map(as_text, setting.params)))
        yield
        self.script(f"{found.restore_sql(self._our_settings)} {_set_local(self._our_settings)}")

    @contextmanager
    def savepoint(self, *, keep: bool = True) -> Iterator[None]:
        """Run the block in a savepoint, which is rolled back if it raises or `keep` is false."""
        self.script("SAVEPOINT step")
        kept, deadline = False, self.deadline
        try:
            yield
            kept = keep
        finally:
            # Rolling back gives up the locks that were taken since, and the settings with them.
            self.deadline = self.deadline if kept else deadline
            if self.in_transaction:
                self.script("RELEASE step" if kept else "ROLLBACK TO step; RELEASE step")

    @contextmanager
    def with_watchdog(self, seconds: float | None = None) -> Iterator[None]:
        """Close the connection if the block outlasts `seconds`, or else the server's own limit."""
        outer = self._hang_up_at
        limit = time.monotonic() + (seconds or self.limits.timeout_seconds + _GRACE_SECONDS)
        self._hang_up_at = min(outer or limit, limit)
        try:
            yield
        finally:
            self._hang_up_at = outer

    @contextmanager
    def _connection_errors(self) -> Iterator[None]:
        try:
            yield
        except (psycopg.OperationalError, TimeoutError) as error:
            self.close()
            raise self._unreachable(str(error)) from None

    def _unreachable(self, reason: str) -> Failure:
        reason = self._address.scrubbed(" ".join(reason.split()))
        message = f"{self._address.target} did not answer: {clip(reason, 500)}"
        return Failure("not_sent", message, hint="Try again. If it persists, tell the person.")

    def _checked(self, result: PGresult) -> PGresult:
        """Return a successful result, or raise the exception that its SQLSTATE stands for."""
        if result.status in _GOOD:
            return result
        fields = ("SQLSTATE", "MESSAGE_PRIMARY", "MESSAGE_DETAIL", "MESSAGE_HINT")
        code, *details = (
            (result.error_field(DiagnosticField[name]) or b"").decode(errors="replace")
            for name in fields
        )
        text = ". ".join(part.rstrip(".") for part in details if part)
        message = f"PostgreSQL says: {clip(self._address.scrubbed(text), 1000)} ({code})."
        if not code or self._libpq.transaction_status == TransactionStatus.UNKNOWN:
            raise self._unreachable(result.get_error_message())
        raise exception_for(code, message, self.limits, is_brief=self.deadline is not None)


def _set_local(settings: Mapping[str, str]) -> str:
    return "".join(f"SET LOCAL {name} = {literal(value)};" for name, value in settings.items())


def rows_of(result: PGresult) -> Iterator[Row]:
    cell, positions = result.get_value, range(result.nfields)
    for row in range(result.ntuples):
        yield tuple([None if (v := cell(row, pos)) is None else v.decode() for pos in positions])
