"""One SQLite connection, which runs our own statements freely and an agent's within limits."""

import errno
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import apsw

from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, clip
from counterfoil.tools.sql import adapter
from counterfoil.tools.sql.adapter import (
    MAX_VALUE_BYTES,
    Limits,
    Refused,
    WouldBlock,
    value_too_large,
)
from counterfoil.tools.sql.rows import MAX_BYTES, Row
from counterfoil.tools.sql.sqlite import memory
from counterfoil.tools.sql.statements import several_statements
from counterfoil.tools.sql.values import compact, from_json, page

_STEPS_BETWEEN_CHECKS = 20_000
MAX_GROWTH_BYTES = 1024 * 1024 * 1024
_WRITES = (apsw.SQLITE_INSERT, apsw.SQLITE_UPDATE, apsw.SQLITE_DELETE)
_BARRED = (apsw.SQLITE_ATTACH, apsw.SQLITE_DETACH, apsw.SQLITE_TRANSACTION, apsw.SQLITE_SAVEPOINT)
# A pragma acts while it is compiled, before SQLite can say whether it only reads.
_PRAGMAS_ON_A_NAME = {
    *("table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo"),
    *("foreign_key_list", "foreign_key_check", "integrity_check", "quick_check"),
}
_PRAGMAS_THAT_ACT = {"optimize", "wal_checkpoint", "incremental_vacuum", "shrink_memory"}


@dataclass
class WriteSet:
    """What a statement may write, as SQLite's authorizer reports while compiling it."""

    tables: dict[str, set[int]] = field(default_factory=dict)
    """By table, the kinds of write."""
    direct: str | None = None
    """The table that the statement itself names."""
    triggered: bool = False
    """A trigger writes too."""
    filled: set[str] = field(default_factory=set)
    """The tables that triggers insert into."""
    code: set[str] = field(default_factory=set)
    """The names of the triggers and views that it runs."""
    rowids: set[str] = field(default_factory=set)
    """The tables whose rowid the statement sets directly."""
    updated: set[str] = field(default_factory=set)
    """The columns that the statement sets, in lower case."""


class Connection:
    """An APSW connection that enforces the limits, and raises `Failure` for SQLite's errors."""

    def __init__(self, path: str, limits: Limits) -> None:
        self.limits = limits
        self._path = path
        self._deadline: float | None = None
        self._growth_is_capped = False
        with self.errors():
            # Open read-write even for a query, which could not otherwise recover a crash's journal.
            self.db = apsw.Connection(path, flags=apsw.SQLITE_OPEN_READWRITE)
            self.db.set_busy_timeout(int(limits.timeout_seconds * 1000))
            self.db.limit(apsw.SQLITE_LIMIT_LENGTH, MAX_BYTES)
            self.db.config(apsw.SQLITE_DBCONFIG_ENABLE_FKEY, 1)

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn the APSW errors that the block raises into this backend's exceptions."""
        try:
            yield
        except apsw.InterruptError:
            if self._is_past_deadline():
                raise WouldBlock(
                    "it would keep other writers waiting for more than a moment"
                ) from None
            raise self.limits.exceeded() from None
        except apsw.TooBigError:
            raise value_too_large() from None
        except (apsw.NoMemError, MemoryError):
            raise Failure(
                "too_large",
                f"A read may take {memory.READ_BYTES >> 20} MiB of memory and a write "
                f"{memory.WRITE_BYTES >> 20} MiB, and this statement needs more.",
                hint="Take fewer or shorter values at a time.",
            ) from None
        except (apsw.BusyError, apsw.LockedError):
            message = f"Another program has kept {self._path} locked."
            raise Failure("busy", message, hint="Try again once it has finished.") from None
        except (apsw.Error, OverflowError) as error:
            if isinstance(error, apsw.FullError) and self._growth_is_capped:
                message = f"One statement may add {MAX_GROWTH_BYTES >> 20:,} MiB to the database."
                hint = "Check that a recursive query ends, or do it in parts."
                raise Failure("too_large", message, hint=hint) from None
            if cause := self.storage_problem(error):
                hint = "The statement is not at fault. Tell the person."
                raise Failure("not_sent", cause, hint=hint) from None
            raise Refused(f"SQLite says: {clip(str(error), 1000)}.") from None
        except UnicodeDecodeError:
            raise Refused("A text value there is not UTF-8; CAST it AS BLOB to read it.") from None

    def storage_problem(self, error: Exception) -> str | None:
        """Say what is wrong with the file or its disk, if that caused the error."""
        of_the_disk = isinstance(error, apsw.IOError | apsw.CantOpenError)
        code = self.db.system_errno if of_the_disk and hasattr(self, "db") else 0
        if code in (errno.ENOSPC, errno.EDQUOT):
            return f"The disk that holds {self._path} is full."
        if isinstance(error, apsw.FullError):
            return f"The disk that holds {self._path} is full, or the one for temporary files is."
        if isinstance(error, apsw.ReadOnlyError) and "readonly" in str(error):
            return f"{self._path} or its folder is read-only."
        if of_the_disk or isinstance(error, apsw.NotADBError | apsw.CorruptError):
            reason = f" ({os.strerror(code)})" if code else ""
            return f"{self._path} cannot be used: {error}{reason}."
        return None

    def close(self) -> None:
        self.db.close(force=True)
        memory.allow(self, 0)

    @contextmanager
    def time_limited(self) -> Iterator[None]:
        """Raise `WouldBlock` if the block's statements run for longer than `BRIEF_HOLD_SECONDS`."""
        self._deadline = time.monotonic() + adapter.BRIEF_HOLD_SECONDS
        self.db.set_progress_handler(self._is_past_deadline, _STEPS_BETWEEN_CHECKS, id=self)
        try:
            yield
        finally:
            self._deadline = None
            self.db.set_progress_handler(None, id=self)

    def _is_past_deadline(self) -> bool:
        return self._deadline is not None and time.monotonic() > self._deadline

    @contextmanager
    def capping_growth(self) -> Iterator[None]:
        """Keep an endless INSERT of large values from filling the disk before its time is up."""
        sizes = "PRAGMA page_size; PRAGMA page_count; PRAGMA max_page_count"
        (page_bytes,), (pages,), (most,) = self.run(sizes)
        self.run(f"PRAGMA max_page_count = {min(most, pages + MAX_GROWTH_BYTES // page_bytes)}")
        # SQLite gives the same error for a full disk, so blame the cap only if there is room.
        self._growth_is_capped = shutil.disk_usage(self._path).free > 2 * MAX_GROWTH_BYTES
        try:
            yield
        finally:
            self._growth_is_capped = False
            self.run(f"PRAGMA max_page_count = {most}")

    def run(self, sql: str, params: Sequence[Json] = ()) -> list[Row]:
        with self.errors():
            return self.db.execute(sql, params).fetchall()

    @contextmanager
    def with_option(self, option: int, value: int) -> Iterator[None]:
        """Set a connection option for the block.

        Unlike a pragma, this works inside a transaction.
        """
        earlier = self.db.config(option, -1)
        self.db.config(option, value)
        try:
            yield
        finally:
            self.db.config(option, earlier)

    @contextmanager
    def with_stub_collations(self) -> Iterator[None]:
        """Let our own statements compile when a column uses one of the application's collations.

        Under any collation a text equals itself, so the stub allows that and refuses every other
        comparison.
        """
        names: list[str] = []

        def supply(db: apsw.Connection, name: str) -> None:
            def compare(one: str, other: str) -> int:
                if one != other:
                    raise Refused(f"It needs the application's own collation {name}.")
                return 0

            names.append(name)
            db.create_collation(name, compare)

        self.db.collation_needed(supply)
        try:
            yield
        finally:
            self.db.collation_needed(None)
            for name in names:
                self.db.create_collation(name, None)

    def run_guarded(
        self,
        sql: str,
        params: Sequence[Json],
        *,
        only_reads: bool = False,
        compiled: Callable[[WriteSet], None] = lambda write_set: None,
        meanwhile: Callable[[], None] = lambda: None,
        each: Iterable[Sequence[Json]] | None = None,
    ) -> tuple[Json, WriteSet]:
        """Run an agent's statement. Returns its result, if it has columns, and its write set.

        `compiled` is called just before the statement starts, and `meanwhile` repeatedly as it
        runs. With `each`, it runs once for each of those, in place of the first of `params`.
        """
        write_set = WriteSet()
        started: list[list[str]] = []
        deadline = time.monotonic() + self.limits.timeout_seconds

        def start(cursor: apsw.Cursor, *_: object) -> bool:
            if started and each is not None:
                if overdue():
                    raise self.limits.exceeded()
                return True
            if started:
                raise several_statements()
            if only_reads and not (cursor.is_readonly or cursor.is_explain):
                raise Failure("rejected", "sql_query only reads.", hint="Use sql_execute to write.")
            started.append([name for name, _ in cursor.get_description()])
            compiled(write_set)
            return True

        def overdue() -> bool:
            meanwhile()
            return time.monotonic() > deadline

        cursor = self.db.cursor()
        cursor.exec_trace = start
        self.db.authorizer = lambda *asked: _authorize(write_set, *asked)
        self.db.set_progress_handler(overdue, _STEPS_BETWEEN_CHECKS)
        self.db.limit(apsw.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        share = memory.WRITE_BYTES if self.db.in_transaction else memory.READ_BYTES
        try:
            with (
                self.errors(),
                self.with_option(apsw.SQLITE_DBCONFIG_DEFENSIVE, 1),
                memory.limited(self, share),
            ):
                values = [_to_parameter(value) for value in params]
                if each is not None:
                    rows = ([*own, *values[len(own) :]] for own in each)
                    cursor.executemany(sql, rows, can_cache=False)
                    return None, write_set
                cursor.execute(sql, values, can_cache=False)
                rows = page(started[0], cursor, self.limits.max_rows)
                for _ in () if only_reads else cursor:
                    pass
        finally:
            cursor.close(force=True)
            self.db.set_progress_handler(None)
            self.db.authorizer = None
            self.db.limit(apsw.SQLITE_LIMIT_LENGTH, MAX_BYTES)
        return rows if only_reads or started[0] else None, write_set


def _to_parameter(value: Json) -> Json:
    value = from_json(value)
    return compact(value) if isinstance(value, list | dict) else value


def _authorize(
    write_set: WriteSet,
    action: int,
    subject: str | None,
    detail: str | None,
    _: str | None,
    by: str | None,
) -> int:
    """The authorizer: notes the statement's writes, and denies what an agent may not do."""
    name = subject or ""
    if by is not None:
        write_set.code.add(by)
    if action == apsw.SQLITE_PRAGMA:
        asks = detail is None and name.lower() not in _PRAGMAS_THAT_ACT
        return apsw.SQLITE_OK if asks or name.lower() in _PRAGMAS_ON_A_NAME else apsw.SQLITE_DENY
    if action in _WRITES and name not in ("sqlite_master", "sqlite_temp_master"):
        write_set.tables.setdefault(name, set()).add(action)
        write_set.direct = write_set.direct or name
        write_set.triggered = write_set.triggered or by is not None
        if by is not None and action == apsw.SQLITE_INSERT:
            write_set.filled.add(name)
        write_set.updated.add((detail or "").lower())
        if detail == "ROWID":
            write_set.rowids.add(name)
    return apsw.SQLITE_DENY if action in _BARRED else apsw.SQLITE_OK
