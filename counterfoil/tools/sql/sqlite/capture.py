"""Running a statement while a session records it, and detecting what a session misses."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import NamedTuple

import apsw

from counterfoil.support.values import Json
from counterfoil.tools.sql.adapter import Refused
from counterfoil.tools.sql.rows import Captured, Row, Table, TableChanges, check_size, pack
from counterfoil.tools.sql.sqlite import changesets, each_row, hidden_rowids, keyless_tables
from counterfoil.tools.sql.sqlite.catalog import ROWID_NAMES, SqliteCatalog
from counterfoil.tools.sql.sqlite.connection import Connection, WriteSet
from counterfoil.tools.sql.sqlite.hidden_rowids import Rowids
from counterfoil.tools.sql.statements import Statement
from counterfoil.tools.sql.tokens import quoted

WHOLE_ROWS = 1000
"""Up to this many rows are saved whole. More are saved as a changeset, which SQLite can invert."""
_UNCOUNTED_BYTES = 16 * 1024 * 1024
"""Counting rows as they change is slow, so it starts only once a session holds this much."""


class _Run(NamedTuple):
    returned: Json
    write_set: WriteSet
    data: bytes


class _Earlier(NamedTuple):
    """What was read from the tables before the statement's final run."""

    keyless: keyless_tables.Earlier
    hidden: dict[Rowids, dict[Row, int]]


class _SizeGuard:
    """Stops a statement soon after it passes the size limits, and not only when it ends."""

    def __init__(self, db: apsw.Connection, session: apsw.Session) -> None:
        self._db = db
        self._session = session
        self._rows = 0

    def check(self) -> None:
        size_bytes = self._session.memory_used
        check_size(self._rows, size_bytes)
        if size_bytes > _UNCOUNTED_BYTES:
            self._db.set_update_hook(self._count)

    def _count(self, *_: object) -> None:
        self._rows += 1

    def close(self) -> None:
        self._db.set_update_hook(None)


def capture(connection: Connection, catalog: SqliteCatalog, statement: Statement) -> Captured:
    """Run a statement that changes rows, and return every row change that it caused."""
    unkeyed: dict[str, list[Row]] = {}
    counters: list[Row] = []
    highest: dict[Rowids, int] = {}

    def look_first(write_set: WriteSet) -> None:
        if unkeyed:
            return
        for name in list(write_set.tables):
            unkeyed[name] = _null_keyed(connection, catalog, name)
            if hidden := hidden_rowids.for_table(connection, catalog, name):
                highest[hidden] = hidden.highest()
        counters.extend(_counters(connection))

    def run() -> _Run:
        sql, params = statement.sql, statement.params
        with changesets.recording(connection) as session:
            with (
                connection.capping_growth(),
                closing(_SizeGuard(connection.db, session)) as guard,
                each_row.values(catalog, statement) as each,
            ):
                returned, write_set = connection.run_guarded(
                    sql, params, compiled=look_first, meanwhile=guard.check, each=each
                )
            return _Run(returned, write_set, changesets.changeset_of(connection, session))

    (returned, write_set, data), earlier = _run_with_earlier_rows(
        connection, catalog, statement, run, highest
    )
    try:
        captured = describe(connection, catalog, data, earlier.keyless)
    except Refused as refusal:
        captured = Captured(why_irreversible=f"its rows cannot be saved. {refusal.message}")
    for touched in captured.touched:
        touched.direct, touched.numbering = (
            touched.table.name == write_set.direct,
            catalog.version(),
        )
    captured.triggered, captured.returned = write_set.triggered, returned
    captured.reads_other_rows = any(map(catalog.reads_other_rows, write_set.code))
    captured.triggers_add_own_rows = write_set.direct in write_set.filled
    captured.why_irreversible = captured.why_irreversible or _why_incomplete(
        connection, catalog, write_set, unkeyed
    )
    if captured.why_irreversible:
        captured.unsaved = list(write_set.tables)
    else:
        captured.rowids = [row for table, was in earlier.hidden.items() for row in table.since(was)]
        doubts = (
            catalog.may_refuse_undo(touched, write_set.updated) for touched in captured.touched
        )
        captured.needs_trial = any(doubts)
    moved = set(_counters(connection)).difference(counters)
    captured.residue = [
        f"The AUTOINCREMENT ids that {name} used are not given out again."
        for name, _ in sorted(moved)
    ]
    if connection.db.status(apsw.SQLITE_DBSTATUS_DEFERRED_FKS)[0]:
        captured.unmet_constraint = "SQLite says: FOREIGN KEY constraint failed."
    return captured


def _run_with_earlier_rows(
    connection: Connection,
    catalog: SqliteCatalog,
    statement: Statement,
    run: Callable[[], _Run],
    highest: Mapping[Rowids, int],
) -> tuple[_Run, _Earlier]:
    """Run a statement.

    If its changeset does not say enough, roll back, read the rows and rerun it.
    """
    db, sql_words = connection.db, {token.plain for token in statement.tokens}
    connection.run("SAVEPOINT unrun")
    changes, last_rowid = db.total_changes(), db.last_insert_rowid()
    last = run()
    changes = db.total_changes() - changes
    few = changes < keyless_tables.FEW_CHANGES
    tables = (
        []
        if few
        else keyless_tables.at_risk(catalog, last.write_set, replaces="replace" in sql_words)
    )
    needed = {hidden for hidden in highest if catalog.relies_on_rowids(hidden.table.name)}

    def vacated(hidden: Rowids) -> set[Row]:
        kinds = last.write_set.tables[hidden.table.name]
        reuses = kinds >= {apsw.SQLITE_INSERT, apsw.SQLITE_DELETE} or bool(
            sql_words & {*ROWID_NAMES}
        )
        # Text that is not UTF-8 makes the statement irreversible anyway.
        with suppress(Refused), connection.errors():
            return hidden.vacated(last.data, highest[hidden], reuses=reuses)
        return set()

    def roll_back() -> None:
        connection.run("ROLLBACK TO unrun")
        db.set_last_insert_rowid(last_rowid)

    keys = {hidden: vacated(hidden) for hidden in (highest if changes <= WHOLE_ROWS else needed)}
    earlier = _Earlier({}, {})
    if tables or any(keys.values()):
        expected = {table.name: keyless_tables.changed_rowids(last.data, table) for table in tables}
        roll_back()
        keyless = {
            table.name: keyless_tables.read(connection, table, expected[table.name])
            for table in tables
        }
        earlier = _Earlier(keyless, {hidden: hidden.by_key(keys[hidden]) for hidden in keys})
        last = run()
        # If the rerun chose other rows, by chance or by the clock, read the whole tables.
        unexpected = [hidden for hidden in needed if vacated(hidden) - keys[hidden]]
        if unexpected or any(
            keyless_tables.changed_rowids(last.data, table) - expected[table.name]
            for table in tables
        ):
            roll_back()
            keyless.update(
                (table.name, keyless_tables.read(connection, table, None)) for table in tables
            )
            earlier.hidden.update((hidden, hidden.above(None)) for hidden in unexpected)
            last = run()
    connection.run("RELEASE unrun")
    return last, earlier


def describe(
    connection: Connection, catalog: SqliteCatalog, data: bytes, earlier: keyless_tables.Earlier
) -> Captured:
    """Turn a changeset into a `Captured`. `earlier` corrects the rows of tables without a key."""

    def table_named(name: str) -> Table:
        if (table := catalog.table(name)) is None:
            raise Refused(f"{name} has no key, and a column hides its rowid.")
        return table

    with connection.errors():
        touched = changesets.tally(data, table_named)
        total = sum(sum(table_changes.counts.values()) for table_changes in touched)
        check_size(total, len(data))
        if total > WHOLE_ROWS and not earlier and not any(map(_needs_whole_rows, touched)):
            return Captured(touched, data, packed=True)
        changes = changesets.decode(
            data, {table_changes.table.name: table_changes.table for table_changes in touched}
        )
    whole = changesets.with_whole_rows(connection, changes)
    return pack(list(keyless_tables.corrected(connection, whole, earlier)))


def _needs_whole_rows(touched: TableChanges) -> bool:
    """VACUUM renumbers a table without a key, so its rows are known by all that they hold."""
    return touched.table.keyless and "updated" in touched.counts


def _null_keyed(connection: Connection, catalog: SqliteCatalog, name: str) -> list[Row]:
    """Return the rows with NULL in their primary key, which SQLite allows and a session skips."""
    tests = [f"{quoted(column)} IS NULL" for column in catalog.nullable_key(name)]
    return (
        connection.run(f"SELECT * FROM {quoted(name)} WHERE {' OR '.join(tests)}") if tests else []
    )


def _counters(connection: Connection) -> list[Row]:
    exists = connection.run(
        "SELECT 1 FROM pragma_table_list('sqlite_sequence') WHERE schema = 'main'"
    )
    return connection.run("SELECT name, seq FROM main.sqlite_sequence") if exists else []


def _why_incomplete(
    connection: Connection,
    catalog: SqliteCatalog,
    write_set: WriteSet,
    unkeyed: dict[str, list[Row]],
) -> str | None:
    """Say why the session may have missed some of the statement's changes, if it may have."""
    for name, rows in unkeyed.items():
        if name.startswith("sqlite_"):
            return f"it writes to SQLite's own {name}."
        if catalog.kind(name) == "table" and catalog.table(name) is None:
            return f"{name} has no key, and a column hides its rowid."
        if name in write_set.rowids and catalog.hides_rowid(name):
            return f"it sets the hidden rowid of {name}."
        if rows != _null_keyed(connection, catalog, name):
            return f"it changes rows of {name} that have NULL in their primary key."
    return None
