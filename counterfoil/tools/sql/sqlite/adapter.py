"""The `Adapter` for SQLite."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice

import apsw

from counterfoil.registry.contract import Outcome, Verdict
from counterfoil.registry.errors import Conflict
from counterfoil.registry.findings import Finding
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, counted
from counterfoil.tools.sql import script_settings, statements, targets
from counterfoil.tools.sql.adapter import PAGE_ROWS, Impact, Limits, Origin, Refused, RowFilter
from counterfoil.tools.sql.merge import UndoOptions
from counterfoil.tools.sql.rows import (
    MAX_ROWS,
    Captured,
    Row,
    RowChange,
    RowidChange,
    Table,
    check_size,
)
from counterfoil.tools.sql.sqlite import capture, changesets, file_marks, hidden_rowids, memory
from counterfoil.tools.sql.sqlite.catalog import SqliteCatalog
from counterfoil.tools.sql.sqlite.connection import Connection
from counterfoil.tools.sql.sqlite.maintainer import SqliteMaintainer
from counterfoil.tools.sql.sqlite.restore import Restorer, decode_captured
from counterfoil.tools.sql.sqlite.schema_editor import SqliteSchemaEditor
from counterfoil.tools.sql.statements import Statement
from counterfoil.tools.sql.tokens import Dialect, quoted, words

_WRITE_CACHE_KIB = 64 * 1024
_TABLES = "SELECT name FROM sqlite_schema WHERE type = 'table'"


class SqliteAdapter:
    """Has one connection. A write holds the database's write lock from `begin` to its end."""

    dialect: Dialect = "sqlite"
    file_mark: str | None = None

    def __init__(self, path: str, limits: Limits) -> None:
        self._connection = Connection(path, limits)
        self._db, self._run = self._connection.db, self._connection.run
        self.catalog = SqliteCatalog(self._connection)
        self.maintainer = SqliteMaintainer(self._connection)
        self.schema = SqliteSchemaEditor(self._connection, self.catalog)
        self._restorer = Restorer(self._connection, self.catalog)
        self._admitted = False
        self._commits: int | None = None
        self._violations_before: dict[str, int] = {}
        """For each table whose foreign keys have gone unchecked, its violations before that."""

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def reading(self) -> Iterator[None]:
        self._run("PRAGMA query_only = 1")
        try:
            yield
        finally:
            self._run("PRAGMA query_only = 0")

    def query(self, statement: Statement) -> Json:
        return self._connection.run_guarded(statement.sql, statement.params, only_reads=True)[0]

    def impact(self, statement: Statement) -> Impact:
        """Nothing that a statement can call on SQLite acts outside the transaction."""
        return Impact()

    def validate(self, statement: Statement, impact: Impact) -> None:
        """Nothing to do: on SQLite every statement is really run, which shows its errors."""

    def check_locking(self, statement: Statement, impact: Impact) -> None:
        """Nothing to do: `run_ddl` stops a statement that takes too long."""

    def run_untried(self, statement: Statement) -> Json:
        return self._connection.run_guarded(statement.sql, statement.params)[0]

    def report(self) -> list[Finding]:
        tables = [entry for entry in self.catalog.outline().values() if entry.kind == "table"]
        found = [
            Finding("ok", f"SQLite {apsw.sqlite_lib_version()}, {counted(len(tables), 'table')}.")
        ]
        if self._db.readonly("main"):
            found.append(Finding("warning", "The file is read-only, so every write will fail."))
        return found

    def begin(self, *, admitted: bool = False) -> None:
        self._admitted = admitted
        memory.allow(self._connection, memory.OWN_BYTES)
        self._run(f"{'ROLLBACK; ' if self._db.in_transaction else ''}BEGIN IMMEDIATE")
        self._commits = file_marks.commits(self._connection)
        # A large write that outgrows the cache spills to the file before it is done.
        self._run(f"PRAGMA cache_size = -{_WRITE_CACHE_KIB}")
        self._restorer = Restorer(self._connection, self.catalog)
        self._violations_before = {}

    @property
    def provisional(self) -> bool:
        return self._restorer.has_skipped_writes

    def may_skip_undo(self, file_mark: str | None) -> bool:
        return self._restorer.may_skip(file_mark)

    def release_locks(self) -> None:
        self._run(f"{'ROLLBACK; ' if self._db.in_transaction else ''}BEGIN")

    def identify(self) -> tuple[Json, Json]:
        return None, None

    def confirm(self, origin: Origin, saved: Captured | None = None) -> None:
        """Nothing to do: each effect records the file's path, and no setting can change it."""

    @contextmanager
    def savepoint(self, *, keep: bool = True) -> Iterator[None]:
        # A cancelled statement, or ON CONFLICT ROLLBACK, rolls back the whole transaction.
        if not self._db.in_transaction:
            raise Failure("not_sent", "SQLite has rolled the transaction back.")
        self._run("SAVEPOINT step")
        kept, dangling = False, dict(self._restorer.dangling)
        try:
            yield
            kept = keep
        finally:
            if not kept:
                self._restorer.dangling = dangling
            if self._db.in_transaction:
                self._run("RELEASE step" if kept else "ROLLBACK TO step; RELEASE step")

    @contextmanager
    def using(self, settings: Sequence[Statement]) -> Iterator[None]:
        switches = {script_settings.name_of(it): script_settings.is_on(it) for it in settings}
        # Some pragmas do nothing in a transaction, so references are checked when the script ends.
        is_unchecked = not switches.pop("foreign_keys", True)
        if is_unchecked or switches.get("defer_foreign_keys"):
            self._note_violations(name for (name,) in self._run(_TABLES))
        with ExitStack() as stack:
            if is_unchecked:
                stack.enter_context(
                    self._connection.with_option(apsw.SQLITE_DBCONFIG_ENABLE_FKEY, 0)
                )
            for name in (name for name, is_on in switches.items() if is_on):
                self._run(f"PRAGMA {name} = ON")
                stack.callback(self._run, f"PRAGMA {name} = OFF")
            yield

    def _note_violations(self, tables: Iterable[str]) -> None:
        for name in set(tables) - self._violations_before.keys():
            # A foreign key that names no unique column cannot be checked.
            with suppress(Refused):
                self._violations_before[name] = self.catalog.violations(name).total()

    def capture(self, statement: Statement, options: UndoOptions) -> Captured:
        return capture.capture(self._connection, self.catalog, statement)

    def run_ddl(self, sql: str, params: Sequence[Json] = (), *, internal: bool = False) -> set[str]:
        sql_words = words(sql, "sqlite")
        drops = sql_words[:2] == ["drop", "table"]
        self._note_violations(self.catalog.children([sql_words[-1].strip("'")]) if drops else ())
        before = self._droppable(sql)
        with ExitStack() as stack:
            # With foreign keys on, DROP TABLE deletes its rows first, and that cascades.
            if drops:
                stack.enter_context(
                    self._connection.with_option(apsw.SQLITE_DBCONFIG_ENABLE_FKEY, 0)
                )
            # These statements go through a whole table, while every other writer waits.
            if not self._admitted and (sql_words[0] == "alter" or "index" in sql_words[:3]):
                stack.enter_context(self._connection.time_limited())
            if internal or sql_words[0] == "pragma":
                self._run(sql)
                written = set()
            else:
                written = set(self._connection.run_guarded(sql, params)[1].tables)
        # What takes the name of a dropped table or column may get its very pages or position too.
        return written | (before - self._droppable(sql))

    def _droppable(self, sql: str) -> set[str]:
        """Return the names of all tables, and the keys of the columns of one that `sql` alters."""
        altered = targets.altered(statements.from_sql(sql, "sqlite"))
        table = self.catalog.resolve(altered[0].sql_name) if altered else None
        keys = (f"column {table}.{it}" for it in (self.catalog.columns(table) if table else ()))
        return {*keys, *(name for (name,) in self._run(_TABLES))}

    def references_to_dropped(self) -> str | None:
        for child, earlier in self._violations_before.items():
            if self.catalog.violations(child).total() > earlier:
                return f"Rows of {child} would be left referring to missing rows."
        return None

    def restore_ddl_text(self, texts: Collection[str]) -> None:
        # RENAME and DROP COLUMN rewrite the stored CREATE statements with their own quoting.
        wanted = {tuple(words(text, "sqlite")): text for text in texts}
        with self._connection.with_option(apsw.SQLITE_DBCONFIG_WRITABLE_SCHEMA, 1):
            for rowid, sql in self._run("SELECT rowid, sql FROM sqlite_schema WHERE sql NOT NULL"):
                if (text := wanted.get(tuple(words(sql, "sqlite")), sql)) != sql:
                    self._run("UPDATE sqlite_schema SET sql = ? WHERE rowid = ?", [text, rowid])
        self._run("PRAGMA writable_schema = RESET")

    def lock_table(self, name: str) -> None:
        """Nothing to do: the transaction has had the write lock since it began."""

    def lock_to_save(self, name: str) -> None:
        """Nothing to do, as for `lock_table`."""

    def scan(self, table: Table, condition: str = "1=1") -> list[Row]:
        rows, size_bytes = [], 0
        with self._connection.errors():
            found = self._db.execute(f"{changesets.select_sql(table)} WHERE {condition}")
            for row in islice(found, MAX_ROWS + 1):
                size_bytes += sum(len(cell) for cell in row if isinstance(cell, str | bytes))
                rows.append(row)
                check_size(len(rows), size_bytes)
        return rows

    def has_more_rows(self, table: Table, rows: int) -> bool:
        return bool(self._run(f"SELECT 1 FROM {quoted(table.name)} LIMIT 1 OFFSET {rows}"))

    def select(
        self, table: Table, columns: Sequence[str], row_filter: RowFilter, limit: int | None
    ) -> Iterator[list[Row]]:
        sql = f"SELECT {', '.join(map(quoted, columns))} FROM {quoted(table.name)}"
        values = row_filter[1] if row_filter else [None]
        with self._connection.errors():
            for start in range(0, len(values), PAGE_ROWS):
                chunk: Sequence[Json] = values[start : start + PAGE_ROWS] if row_filter else ()
                where = (
                    f"WHERE {quoted(row_filter[0])} IN ({','.join('?' * len(chunk))})"
                    if row_filter
                    else ""
                )
                rows = self._db.execute(f"{sql} {where} LIMIT {limit or -1}", chunk)
                while page := list(islice(rows, PAGE_ROWS)):
                    yield page

    def rowids(self, name: str) -> list[RowidChange]:
        hidden = hidden_rowids.for_table(self._connection, self.catalog, name)
        found = hidden.above(None) if hidden else {}
        return [RowidChange(name, key, rowid, None) for key, rowid in found.items()]

    def load_rows(
        self, table: Table, rows: Sequence[Row], rowids: Sequence[RowidChange], *, force: bool
    ) -> None:
        names = table.columns
        saved = {change.key: change.before for change in rowids if change.table == table.name}
        if saved and (rowid := self.catalog.hidden_rowid(table.name)):
            # A key with a NULL does not identify one row. Such rows go last, and get new rowids.
            numbered = (
                (*row, None if None in (key := table.key_of(row)) else saved[key]) for row in rows
            )
            names, rows = [*names, rowid], sorted(numbered, key=lambda row: row[-1] is None)
        columns, marks = ", ".join(map(quoted, names)), ", ".join("?" * len(names))
        insert = f"INSERT INTO {quoted(table.name)} ({columns}) VALUES ({marks})"
        # Foreign keys are checked afterwards, because a row may refer to a later one.
        unchecked = self._connection.with_option(apsw.SQLITE_DBCONFIG_ENABLE_FKEY, 0)
        with self._connection.errors(), unchecked:
            self._db.executemany(insert, rows)
        for _, _, parent, _ in () if force else self.catalog.violations(table.name):
            raise Conflict(f"Rows of {table.name} would refer to missing rows of {parent}.")

    def changes(self, captured: Captured) -> list[RowChange]:
        return decode_captured(self._connection, captured)

    def current_rows(self, changes: Sequence[RowChange]) -> list[Row | None]:
        return changesets.current_rows(self._connection, changes)

    def rows_to_undo(
        self, changes: Sequence[RowChange], saved: Captured, options: UndoOptions
    ) -> list[Row | None]:
        return self._restorer.rows_to_undo(changes, saved, options)

    def restore(self, captured: Captured, options: UndoOptions) -> Captured:
        return self._restorer.restore(captured, options)

    def finish_preparing(self) -> Json:
        return None

    def commit(self) -> Outcome:
        if not self._db.in_transaction:
            return Outcome(Verdict.REJECTED, "SQLite has rolled the transaction back.")
        try:
            self._db.execute("COMMIT")
        except (apsw.BusyError, apsw.ConstraintError) as error:
            return Outcome(Verdict.REJECTED, f"SQLite refused the COMMIT: {error}.")
        except apsw.Error as error:
            cause = self._connection.storage_problem(error) or f"{error}."
            # SQLite runs out of space before the step that commits, and then rolls back.
            if isinstance(error, apsw.FullError):
                return Outcome(Verdict.REJECTED, cause)
            return Outcome(Verdict.UNKNOWN, f"The COMMIT failed part-way. {cause}")
        # Counted under the lock, so that a write just after ours cannot pass as part of it.
        self.file_mark = file_marks.mark(self._connection, self._commits and self._commits + 1)
        return Outcome(Verdict.APPLIED, "Its rows were read in the transaction, which committed.")

    def transaction_status(self, witness: Json) -> tuple[Outcome | None, bool]:
        return None, False
