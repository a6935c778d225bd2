"""Running statements that change the schema, and saving all that their undo will need."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain

from counterfoil.support.errors import Failure
from counterfoil.support.values import counted
from counterfoil.tools.sql.adapter import Adapter
from counterfoil.tools.sql.migrations import renames
from counterfoil.tools.sql.rows import MAX_BYTES, MAX_ROWS, Table, label
from counterfoil.tools.sql.schema import table_data
from counterfoil.tools.sql.schema.editor import NO_ROWS, Snapshot
from counterfoil.tools.sql.schema.parts import (
    Irreversible,
    Part,
    Parts,
    columns_of,
    dependents,
    differences,
    families,
    tables_of,
)
from counterfoil.tools.sql.schema.stored import Counter, SavedRows, SchemaChange, TableData

Work = Callable[[], set[str]]
"""Runs the statements, and returns the tables whose rows they wrote.

It may add the keys of columns that they dropped, where a new one could not be told from those.
"""


@dataclass
class Migrated:
    """A change to the schema that has just been made."""

    change: SchemaChange
    before: Parts
    after: Parts
    saved: list[SavedRows] = field(default_factory=list)
    why_irreversible: str | None = None
    unsaved: list[str] = field(default_factory=list)
    """If it is irreversible: the tables whose data it changed."""
    left: dict[str, Snapshot] = field(default_factory=dict)
    """The rows of the tables that only lost columns, so that a trial need not read them."""


def run(
    db: Adapter, work: Work, *, is_rename: bool, before_saving: Callable[[int], None] | None
) -> Migrated:
    """Make a change to the schema, and return what it did.

    Only running it shows what it destroys. If it destroys anything, it is rolled back, that is
    saved, and it is run again. `before_saving` is told how many rows that would read.
    """
    before = db.schema.parts()
    try:
        with db.savepoint():
            written = work()
            after = db.schema.parts()
            if is_rename and (renamed := renames.between(db, before, after)):
                return Migrated(renamed, before, after)
            survey = _Survey(db, before, after, written)
            if survey.destroys:
                raise _RunAgain
            return survey.finish(after)
    except _RunAgain:
        survey.look_before(before_saving)
        written = work()
        after = db.schema.parts()
        survey.expect_same(_Survey(db, before, after, written))
        return survey.finish(after)


class _RunAgain(Exception):
    """Rolls back the first run of a change that destroys data."""


def describe(before: Parts, after: Parts) -> SchemaChange:
    """Return the difference between two schemas, without their data."""
    change = SchemaChange(parts=differences(before, after))
    old, new = columns_of(before), columns_of(after)
    sides = (part for pair in change.parts.values() for part in pair if part)
    for table in {part.table for part in sides if part.kind == "column"}:
        change.columns[table] = list(old[table]), list(new[table])
    made = after.keys() - before.keys()
    change.bystanders = [
        key for key, part in after.items() if key in before and not made.isdisjoint(part.needs)
    ]
    change.bystanders += lookalikes(change, before)
    return change


def roots(change: SchemaChange, before: Parts, after: Parts) -> list[str]:
    """Return the parents of the tables whose rows changed. Other writes go by those names."""
    family = families(after) | families(before)
    return sorted({name for data in change.tables for name in family[data.name] - {data.name}})


def lookalikes(change: SchemaChange, parts: Parts) -> list[str]:
    """Return the keys of the tables that a new table could have been renamed to."""
    made = [new for old, new in change.columns.values() if not old]
    return [
        f"table {name}"
        for name, columns in columns_of(parts).items()
        if any(list(columns)[: len(new)] == new for new in made)
    ]


@contextmanager
def saving(db: Adapter, table: str) -> Iterator[None]:
    """Raise `Irreversible` if the block cannot read what it needs of a table."""
    try:
        with db.savepoint():
            yield
    except Failure as failure:
        if failure.code == "rejected":
            raise Irreversible(f"{label(table)} cannot be saved. {failure.message}") from None
        if failure.code != "too_large":
            raise
        raise Irreversible(too_large(db, table)) from None


def too_large(db: Adapter, table: str) -> str:
    """Say that a table is too large to save, and how large it is."""
    count, size_bytes = db.catalog.row_count(table, None), db.catalog.size(table)
    return (
        f"{label(table)} is too large to save, with {'about ' * count.estimated}"
        f"{counted(count.rows, 'row')} in {size_bytes >> 20:,} MiB. "
        f"The limit is {MAX_ROWS:,} rows and {MAX_BYTES >> 20} MiB."
    )


def snapshot(db: Adapter, data: TableData, side: Table | None) -> Snapshot:
    """Read the columns of one side of `data`, from a table that has that shape now."""
    if side is None or (data.fill and len(side.columns) == data.matched):
        return NO_ROWS
    with saving(db, data.name):
        return db.schema.read(data.name, side.columns, data.fill)


class _Survey:
    """Finds from a first run which tables and sequences a change reaches, and saves their data."""

    def __init__(self, db: Adapter, before: Parts, after: Parts, written: Collection[str]) -> None:
        self._db, self._before, self._written = db, before, written
        self._columns = columns_of(before), columns_of(after)
        self._tables = old, new = tables_of(before), tables_of(after)
        self._why = _beyond_undo(before, after, written)
        family = families(after)
        self._rewritten = {
            name
            for name in old.keys() & new.keys()
            if old[name].storage != new[name].storage or not family[name].isdisjoint(written)
        }
        self._reached = [
            name
            for name in {**old, **new}
            if name in self._rewritten or not (name in old and name in new) or self._altered(name)
        ]
        self._sequences = [
            part
            for key, part in before.items()
            if part.kind == "sequence"
            and (key not in after or after[key].storage != part.storage or part.name in written)
        ]
        self._earlier: dict[str, tuple[TableData, Snapshot]] = {}
        self._left: dict[str, Snapshot] = {}
        self._counters: dict[str, Counter | None] = {}

    def _altered(self, table: str) -> list[str]:
        """Return the columns that came, went, were replaced or changed type."""
        # All the columns of a rebuilt table are new ones, and its rows are compared whole anyway.
        # On SQLite a column's id is only its position.
        by_id = table not in self._rewritten and self._db.dialect == "postgresql"
        old, new = (
            {name: (part.state, by_id and part.id) for name, part in side[table].items()}
            for side in self._columns
        )
        return [
            name
            for name in {**old, **new}
            if old.get(name) != new.get(name) or f"column {table}.{name}" in self._written
        ]

    def _loses_data(self, table: str) -> bool:
        old = self._columns[0][table]
        is_gone = table not in self._tables[1]
        return (
            table in self._rewritten or is_gone or not old.keys().isdisjoint(self._altered(table))
        )

    @property
    def destroys(self) -> bool:
        return not self._why and bool(self._sequences or any(map(self._loses_data, self._reached)))

    def expect_same(self, again: "_Survey") -> None:
        """Note if a second run, by chance or by the clock, reached other data than was saved."""
        ours, theirs = (
            (
                {name: (it._altered(name), name in it._rewritten) for name in it._reached},
                it._sequences,
            )
            for it in (self, again)
        )
        if ours != theirs:
            self._why = self._why or "it does not change the same tables each time that it runs."
            self._reached = list(dict.fromkeys((*self._reached, *again._reached)))
        self._why = self._why or again._why

    def look_before(self, before_saving: Callable[[int], None] | None) -> None:
        """Save what the change will destroy."""
        db = self._db
        try:
            tables = [name for name in self._reached if self._loses_data(name)]
            for name in tables:
                with saving(db, name):
                    db.lock_to_save(name)
            outlines = list(map(self._outline, tables))
            if before_saving:
                before_saving(sum(map(self._measure, outlines)))
            for data in outlines:
                self._earlier[data.name] = data, snapshot(db, data, data.before)
            for part in self._sequences:
                with saving(db, part.name):
                    self._counters[part.key] = db.schema.counter(part)
        except Irreversible as why:
            self._why = str(why)

    def _measure(self, data: TableData) -> int:
        with saving(self._db, data.name):
            return self._db.schema.measure(data.name, data.table.columns, {})

    def _outline(self, name: str) -> TableData:
        """Choose the columns to read. Rows are matched by their key, or else by all that stays."""
        old, new = (side[name] for side in self._columns)
        exists = [name in side for side in self._tables]
        altered = self._altered(name) if all(exists) else []
        staying = [column for column in old if column in new] if all(exists) else [*old, *new]
        table = self._db.catalog.table(name)
        key = [table.columns[pos] for pos in table.key] if table and not table.keyless else []
        key = key if set(key) <= set(staying) else []
        matched = key or [column for column in staying if column not in altered]
        is_whole = name in self._rewritten or not all(exists)

        def side(columns: Mapping[str, Part]) -> Table:
            rest = (it for it in columns if it not in matched and (is_whole or it in altered))
            names = [*matched, *rest]
            types = [columns[column].state for column in names]
            index_of = table.index_of if table else None
            positions = [*range(len(key))]
            return Table(name=name, columns=names, types=types, key=positions, index_of=index_of)

        before, after = (
            side(it) if there else None for it, there in zip((old, new), exists, strict=True)
        )
        return TableData(name=name, before=before, after=after, matched=len(matched))

    def finish(self, after: Parts) -> Migrated:
        """Compare the data with what was saved. Call it once the change is made for good."""
        migrated = Migrated(describe(self._before, after), self._before, after, left=self._left)
        change = migrated.change
        try:
            if self._why:
                raise Irreversible(self._why)
            for data, saved in map(self._compared, self._reached):
                if any(saved) or data.old or data.new or not (data.before and data.after):
                    change.tables.append(data)
                    migrated.saved.append(saved)
                    change.destroyed |= table_data.destroyed(data, saved)
        except Irreversible as why:
            change.tables, migrated.saved = [], []
            migrated.why_irreversible, migrated.unsaved = str(why), self._reached
            return migrated
        change.roots = roots(change, self._before, after)
        for key, was in self._counters.items():
            now = self._db.schema.counter(after[key]) if key in after else None
            if was != now:
                change.counters[key] = was, now
        return migrated

    def _compared(self, name: str) -> tuple[TableData, SavedRows]:
        data, before = self._earlier.get(name) or (self._outline(name), NO_ROWS)
        if data.before and name not in self._earlier:
            # Columns were added without a rewrite, so every row has the same values as the first.
            with saving(self._db, name):
                row = self._db.schema.first_row(name, data.new) or [None] * len(data.new)
            data.fill = dict(zip(data.new, row, strict=True))
            return data, SavedRows()
        if data.before and data.after and not data.new and name not in self._rewritten:
            self._left[name] = Snapshot(before.addresses, before.rows.only(range(data.matched)))
            return data, SavedRows(before.rows, self._left[name].rows)
        return table_data.compare(data, before, snapshot(self._db, data, data.after))


def _beyond_undo(before: Parts, after: Parts, written: Collection[str]) -> str | None:
    """Say what a change did that the parts of a schema do not show, if anything."""
    for name in sorted(written):
        if name.startswith("pg_catalog."):
            catalog = name.removeprefix("pg_catalog.")
            return f"Counterfoil has no undo for the kind of object that {catalog} lists."
    return next(chain(_refreshed_views(before, after), _lost_fields(before, after)), None)


def _refreshed_views(before: Parts, after: Parts) -> Iterator[str]:
    """A materialized view that is dropped and made again as it was has only been refreshed."""
    changed = differences(before, after).keys()
    for key, part in before.items():
        now = after.get(key, part)
        if part.kind != "materialized view" or part.storage == now.storage:
            continue
        if part.id == now.id or key not in {*changed, *dependents(after, changed)}:
            yield f"the earlier rows of {part.title} cannot be put back."


def _lost_fields(before: Parts, after: Parts) -> Iterator[str]:
    """Values of a composite type, or of a table's row type, lose a field without a rewrite."""
    ids = {part.id for part in after.values()}
    narrowed = {it.table for it in before.values() if it.kind == "column" and it.id not in ids}
    for key in sorted(before.keys() & after.keys()):
        part, now = before[key], after[key]
        if part.name in narrowed or (part.kind == "type" and part.storage != now.storage):
            for user in sorted(dependents(after, [key])) if part.id == now.id else ():
                if after[user].kind == "column" and after[user].table != part.name:
                    yield f"the values in {after[user].title} lose a field, which is not saved."
