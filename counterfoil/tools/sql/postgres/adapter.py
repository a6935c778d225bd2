"""The `Adapter` for PostgreSQL."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial

from counterfoil.registry.contract import Outcome, Verdict
from counterfoil.registry.errors import Conflict
from counterfoil.registry.findings import Finding
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json
from counterfoil.tools.sql import statements
from counterfoil.tools.sql.adapter import (
    PAGE_ROWS,
    Impact,
    LockFirst,
    Origin,
    Refused,
    RetryTransaction,
    RowFilter,
)
from counterfoil.tools.sql.merge import UndoOptions
from counterfoil.tools.sql.postgres import (
    agent_sql,
    identity,
    present_rows,
    restore,
    slow_ddl,
    snapshots,
    transaction_outcome,
    undo_impact,
    writes,
)
from counterfoil.tools.sql.postgres.capture import Capturer, cannot_remove_rows
from counterfoil.tools.sql.postgres.catalog import NAME, RELATIONS, PostgresCatalog, Relation
from counterfoil.tools.sql.postgres.lock_limits import LockLimiter
from counterfoil.tools.sql.postgres.maintainer import PostgresMaintainer
from counterfoil.tools.sql.postgres.pool import SessionPool
from counterfoil.tools.sql.postgres.schema_editor import PostgresSchemaEditor
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.postgres.side_effects import SideEffectFinder
from counterfoil.tools.sql.rows import (
    Captured,
    Row,
    RowChange,
    RowidChange,
    Table,
    appended_residue,
    check_size,
    label,
    unpack,
)
from counterfoil.tools.sql.statements import Statement
from counterfoil.tools.sql.tokens import Dialect, quoted
from counterfoil.tools.sql.values import compact

_TRANSACTION = "SELECT pg_export_snapshot(), pg_current_xact_id(), current_setting('track_counts')"
_FLUSH = """
BEGIN READ WRITE; SET LOCAL synchronous_commit = on;
SELECT pg_logical_emit_message(true, 'counterfoil', ''); COMMIT
"""
_ABOUT = """
SELECT current_setting('server_version'), current_user, current_setting('is_superuser'),
  current_setting('track_counts')
"""
_QUICK_BYTES = 1024 * 1024
_NOT_COUNTING = "Changes cannot be captured while track_counts is off."


class PostgresAdapter:
    """Has one connection that writes, and opens a second, the observer, when a write needs it."""

    dialect: Dialect = "postgresql"
    file_mark: str | None = None

    def __init__(self, pool: SessionPool) -> None:
        self._pool = pool
        self._session = pool.take()
        self._observer: Session | None = None
        self.catalog = PostgresCatalog(self._session)
        self.maintainer = PostgresMaintainer(self._session, self.catalog)
        self._capturer = Capturer(self._session, self.catalog, self._observer_at_snapshot)
        self.schema = self._new_editor()
        self._snapshot = ""
        self._identity: identity.Identity | None = None
        self._witness: dict[str, Json] = {}
        self._locked: set[str] = set()
        self._to_lock: set[str] = set()
        """The tables to lock at the start of the transaction. Adding one makes it start again."""
        self._safe = pool.limits.safe_functions
        self._lock_limiter = LockLimiter(self._session, self._observer_at_snapshot, admitted=False)

    def _new_editor(self) -> PostgresSchemaEditor:
        run_ddl = partial(self.run_ddl, internal=True)
        return PostgresSchemaEditor(self._session, run_ddl, self._capturer)

    def close(self) -> None:
        for session in filter(None, (self._observer, self._session)):
            session.is_reusable &= self._session.is_reusable
            self._pool.give_back(session)

    def reading(self) -> AbstractContextManager[None]:
        if not self._session.in_transaction:
            self._session.begin(writes=False)
        return self._session.savepoint(keep=False)

    def query(self, statement: Statement) -> Json:
        return agent_sql.query(self._session, statement)

    def impact(self, statement: Statement) -> Impact:
        return SideEffectFinder(self._session, self._safe).statement(statement)

    def validate(self, statement: Statement, impact: Impact) -> None:
        if not impact.has_typed_code:
            with self._session.savepoint(keep=False):
                self._session.use_original_settings(timed=True)
                agent_sql.validate(self._session, statement)

    def check_locking(self, statement: Statement, impact: Impact) -> None:
        if statement.changes_schema and not self._lock_limiter.admitted:
            slow_ddl.refuse_if_slow(self, self._session, statement, self._lock_limiter)
        if impact.locks:
            self._lock_limiter.start_timer()

    def run_untried(self, statement: Statement) -> Json:
        return self._capturer.run_counted(statement)

    def report(self) -> list[Finding]:
        ((version, role, superuser, counting),) = self._session.run(_ABOUT)
        found = [Finding("ok", f"PostgreSQL {version}, as the role {role}.")]
        if superuser == "on":
            advice = "A superuser's statement can do what no rollback sees. Use an ordinary role."
            found.append(Finding("warning", advice))
        if counting != "on":
            found.append(Finding("error", _NOT_COUNTING))
        return found

    def begin(self, *, admitted: bool = False) -> None:
        session = self._session
        for open_session in filter(None, (self._observer, session)):
            open_session.end()
        self._locked = set(self._to_lock)
        ((self._snapshot, xid, counting),) = session.begin(
            writes=True, locking=self._locked, query=_TRANSACTION
        )
        if counting != "on":
            raise Failure("rejected", _NOT_COUNTING)
        self._identity = None
        self._witness = {"xid": xid, "started": self._identified().started}
        self._capturer = Capturer(session, self.catalog, self._observer_at_snapshot)
        self.schema = self._new_editor()
        self._lock_limiter = LockLimiter(session, self._observer_at_snapshot, admitted=admitted)

    def release_locks(self) -> None:
        self.begin()

    @property
    def provisional(self) -> bool:
        return self._lock_limiter.provisional

    def may_skip_undo(self, file_mark: str | None) -> bool:
        return False

    def _identified(self) -> identity.Identity:
        self._identity = self._identity or identity.read(self._session, self._pool.address.user)
        return self._identity

    def identify(self) -> tuple[Json, Json]:
        return self._identified()._asdict(), self._identified().lasting

    def confirm(self, origin: Origin, saved: Captured | None = None) -> None:
        if origin.identity:
            identity.confirm(self._identified(), origin)
        elif saved is not None:
            older = partial(identity.has_older_rows, self._session, self.changes(saved))
            identity.confirm_by_history(self._session, self._identified(), origin, older)

    @contextmanager
    def _second_session(self) -> Iterator[Session]:
        """Yield the observer. Time out if a pooler with no session to spare keeps it waiting."""
        try:
            self._observer = self._observer or self._pool.take()
            with self._observer.with_watchdog():
                yield self._observer
        except Failure as failure:
            if failure.code == "not_sent":
                failure.message += " A write needs two connections at once, from a pooler too."
            raise

    def _observer_at_snapshot(self) -> Session:
        """Return the observer, which sees the database as it was when the transaction began."""
        if (observer := self._observer) is None or not observer.in_transaction:
            with self._second_session() as observer:
                observer.begin_at_snapshot(self._snapshot)
        observer.finish_by(self._session.deadline)
        return observer

    def savepoint(self, *, keep: bool = True) -> AbstractContextManager[None]:
        return self._capturer.savepoint(keep=keep)

    @contextmanager
    def using(self, settings: Sequence[Statement]) -> Iterator[None]:
        self._session.script_settings = settings
        try:
            yield
        finally:
            self._session.script_settings = ()

    def capture(self, statement: Statement, options: UndoOptions) -> Captured:
        captured = self._capturer.statement(statement, options)
        self._lock_limiter.review_locks()
        return captured

    def run_ddl(self, sql: str, params: Sequence[Json] = (), *, internal: bool = False) -> set[str]:
        def work() -> None:
            if internal:
                self._session.send(sql)
                return
            with self._session.running_code(sql, params):
                agent_sql.send(self._session, sql, params)
                if not statement.changes_schema:
                    # A table that has checks pending cannot be altered, nor dropped by a trial.
                    self._capturer.check_deferred()

        statement = statements.from_sql(sql, self.dialect)
        # Our only statement that is not DDL sets a sequence that this transaction created.
        if (
            internal
            and statement.changes_schema
            and (side_effect := self.impact(statement).side_effect)
        ):
            raise Refused(undo_impact.NOT_TRIED.format(side_effect))
        self._lock_limiter.before_altering(statement)
        written = self._capturer.run_unobserved(work)
        self._lock_limiter.review_locks()
        # An extension stands for all the objects that come and go with it.
        is_extension = statement.opening.startswith(("create extension ", "drop extension "))
        return {name for name in written if not (is_extension and name.startswith("pg_catalog."))}

    def _check_undo(self, relations: Mapping[str, Relation], changes: Sequence[RowChange]) -> None:
        """Refuse an undo that would run code with side effects, as even a plan would."""
        impact = undo_impact.impact_of(self._session, relations, changes)
        if impact.side_effect:
            raise Conflict(undo_impact.NOT_TRIED.format(impact.side_effect), forceable=False)
        if impact.locks:
            self._lock_limiter.start_timer()

    def references_to_dropped(self) -> str | None:
        """PostgreSQL refuses to drop a table that a foreign key refers to."""

    def restore_ddl_text(self, texts: Collection[str]) -> None:
        """PostgreSQL does not keep the text of CREATE statements."""

    def lock_table(self, name: str) -> None:
        if (relation := self.catalog.by_name(name)) is None:
            return
        # Lock it by the name that it had when the transaction began. A new table needs no lock.
        named = f"SELECT {NAME} FROM {RELATIONS} WHERE c.oid = $1"
        for (old_name,) in self._observer_at_snapshot().run(named, relation.oid):
            if self._lock_limiter.admitted:
                self._to_lock.add(old_name)
            else:
                self._lock_limiter.provisional = True

    def lock_to_save(self, name: str) -> None:
        self.lock_table(name)
        if self._to_lock - self._locked and self.catalog.size(name) > _QUICK_BYTES:
            raise LockFirst

    def _relation(self, name: str) -> Relation:
        if (relation := self.catalog.by_name(name)) is None:
            raise Refused(f"There is no table {label(name)}.")
        return relation

    def scan(self, table: Table, condition: str = "1=1") -> list[Row]:
        relation = self._relation(table.name)
        check_size(0, snapshots.size_of(self._session, relation, condition))
        query = snapshots.select_sql(relation, condition)
        self._session.send(f"DECLARE scan NO SCROLL CURSOR FOR {query}")
        rows = snapshots.collect(snapshots.fetch_all(self._session, "scan"))
        self._session.script("CLOSE scan")
        return list(rows.values())

    def has_more_rows(self, table: Table, rows: int) -> bool:
        return bool(self._session.run(f"SELECT 1 FROM {table.name} LIMIT 1 OFFSET {rows}"))

    def select(
        self, table: Table, columns: Sequence[str], row_filter: RowFilter, limit: int | None
    ) -> Iterator[list[Row]]:
        sql, params = f"SELECT {', '.join(map(quoted, columns))} FROM {table.name}", []
        if row_filter:
            kind = table.types[table.columns.index(row_filter[0])]
            sql += (
                f" WHERE {quoted(row_filter[0])} IN (SELECT json_array_elements_text($1)::{kind})"
            )
            params = [compact(row_filter[1])]
        self._session.send(
            f"DECLARE picked NO SCROLL CURSOR FOR {sql} LIMIT {limit or 'ALL'}", params
        )
        while page := self._session.run(f"FETCH {PAGE_ROWS} FROM picked"):
            yield page
        self._session.script("CLOSE picked")

    def rowids(self, name: str) -> list[RowidChange]:
        return []

    def load_rows(
        self, table: Table, rows: Sequence[Row], rowids: Sequence[RowidChange], *, force: bool
    ) -> None:
        relations = {table.name: self._relation(table.name)}
        changes = [RowChange(table, None, row) for row in rows]
        self._check_undo(relations, changes)
        writes.write(self._session, relations, changes, UndoOptions().volatile_in)

    def changes(self, captured: Captured) -> list[RowChange]:
        return unpack(captured.data, {each.table.name: each.table for each in captured.touched})

    def _relations(self, changes: Sequence[RowChange]) -> dict[str, Relation]:
        return {name: self._relation(name) for name in {change.table.name for change in changes}}

    def current_rows(self, changes: Sequence[RowChange]) -> list[Row | None]:
        return present_rows.certain(self._session, self._relations(changes), changes)

    def rows_to_undo(
        self, changes: Sequence[RowChange], saved: Captured, options: UndoOptions
    ) -> list[Row | None]:
        return present_rows.look_up(self._session, self._relations(changes), changes, options).rows

    def restore(self, captured: Captured, options: UndoOptions) -> Captured:
        changes = self.changes(captured)
        relations = self._relations(changes)
        direct = {touched.table.name for touched in captured.touched if touched.direct}

        def run(chosen: Sequence[RowChange], options: UndoOptions) -> tuple[Captured, set[str]]:
            with self.savepoint():
                parts = (self._session, self._capturer, relations, direct, options)
                role = self._identified().role
                restorer = restore.Restorer(*parts, role, self._check_undo)
                done = restorer.run(chosen)
                self._lock_limiter.review_locks()
                return done, restorer.append_only_tables

        try:
            return run(changes, options)[0]
        except (Refused, Conflict) as error:
            failure = error
        if isinstance(failure, Conflict) and failure.forceable:
            raise failure
        if not (captured.triggered or any(relation.triggers for relation in relations.values())):
            raise failure
        # The only obstacle may be that the rows which triggers add cannot be removed. Keeping the
        # rows of both the effect and its undo leaves such tables consistent, but a person has to
        # choose that.
        own = [change for change in changes if change.table.name not in options.appended]
        try:
            done, append_only_tables = run(own, replace(options, append_only=["*"]))
        except (Refused, Conflict):
            raise failure from None
        kept = sorted({*append_only_tables, *options.appended})
        if not options.force:
            raise Conflict(f"Its {cannot_remove_rows(*kept)}")
        return replace(done, residue=[*done.residue, *map(appended_residue, kept)])

    def finish_preparing(self) -> Json:
        if self._to_lock - self._locked:
            raise LockFirst
        self._session.clean_up()
        # After a crash, a server reuses any transaction id that had not reached the disk, and would
        # report another transaction's commit as ours. This commit flushes our id to the disk.
        try:
            with self._second_session() as observer:
                observer.deadline = None
                observer.script("ROLLBACK;" * observer.in_transaction + _FLUSH)
        except Refused:
            return {**self._witness, "started": None}
        return self._witness

    def commit(self) -> Outcome:
        try:
            # Only statements that were deferred to the commit have run since the last clean-up.
            self._session.clean_up()
        except (Failure, RetryTransaction) as error:
            return Outcome(Verdict.UNKNOWN, f"The COMMIT was not sent. {error.args[0]}")
        try:
            with self._session.with_watchdog():
                status = self._session.script("COMMIT").command_status
        except (Refused, RetryTransaction) as refusal:
            return Outcome(Verdict.REJECTED, refusal.args[0])
        except Failure as failure:
            return Outcome(Verdict.UNKNOWN, f"The COMMIT got no answer. {failure.message}")
        if status != b"COMMIT":
            return Outcome(Verdict.REJECTED, "PostgreSQL rolled the transaction back.")
        return Outcome(Verdict.APPLIED, "Its rows were read in the transaction, which committed.")

    def transaction_status(self, witness: Json) -> tuple[Outcome | None, bool]:
        same_server = self._identified().started == witness["started"]
        return transaction_outcome.find(self._session, witness["xid"], same_server=same_server)
