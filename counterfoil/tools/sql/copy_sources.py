"""Keeping an undo from removing the only copy of data whose source has since been destroyed.

When a statement writes values that it read from a table, the rows and cells of that source table
are counted. The undo counts them again. Ordinary edits to the source are no conflict. Data counts
as lost if the source was dropped, or if what was copied has been deleted, emptied or mostly
overwritten.

If the source's key was copied too, exactly those rows are watched. Otherwise a small source is
watched whole, a larger one by the values of a column that was copied unchanged, and any other only
for being dropped or emptied.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from counterfoil.tools.sql import lineage
from counterfoil.tools.sql.adapter import Adapter, Refused, RowFilter
from counterfoil.tools.sql.lineage import Lineage
from counterfoil.tools.sql.merge import UndoOptions
from counterfoil.tools.sql.record import CopySource, SourceCounts, UndoRecord
from counterfoil.tools.sql.rows import UNSEEN, Captured, RowChange, Table, label

_ROWS_READ = 20_000
"""How many rows of a source are counted if the copied ones cannot be found by key.

The limit rises to ten times the size of the copy.
"""
_ROWS_SEARCHED = 500_000
"""The largest source that the database is asked to search for the copied values.

The limit rises to a thousand times the size of the copy.
"""
_SEARCHES = 3
_SAMPLE_ROWS = 20
_NESTING = 4
_EMPTY = (None, "", b"")


class _WrittenValues:
    """The values that a statement wrote directly, not through triggers. Decoded on first use."""

    def __init__(self, db: Adapter, captured: Captured) -> None:
        self._db = db
        self._captured = captured
        own = [
            touched
            for touched in captured.touched
            if touched.direct and set(touched.counts) != {"deleted"}
        ]
        self.tables = {touched.table.name: touched.table for touched in own}
        self.updated = [touched.table.name for touched in own if "updated" in touched.counts]

    @cached_property
    def changes(self) -> list[RowChange]:
        changes = self._db.changes(self._captured)
        return [change for change in changes if change.after and change.table.name in self.tables]

    @cached_property
    def values(self) -> set[object]:
        return {cell for change in self.changes for cell in change.after or ()} - {UNSEEN, *_EMPTY}

    def column(self, table: str, column: str, most: int | None = None) -> list[object]:
        """Return the distinct values written to a column, within the first `most` changes."""
        rows = (change for change in self.changes[:most] if change.table.name == table)
        pos = self.tables[table].columns.index(column) if table in self.tables else 0
        return list({change.after[pos] for change in rows if change.after} - {UNSEEN, None})


def find_sources(
    db: Adapter, sql: str, captured: Captured, options: UndoOptions
) -> list[CopySource]:
    """Find and count the tables that a statement may have copied from. Call it just after."""
    written = _WrittenValues(db, captured)
    if not written.tables:
        return []
    reads, selected = _lineage_of(db, sql)
    found = []
    for name in dict.fromkeys((*written.updated, *selected)):
        if (table := written.tables.get(name) or db.catalog.table(name)) is None:
            continue
        if columns := _columns_read(
            table, reads, name in selected, name in written.updated, options
        ):
            found.append(_measure_source(db, table, columns, written))
    return found


def _lineage_of(db: Adapter, sql: str) -> tuple[Lineage, list[str]]:
    """Return a statement's lineage, through views and functions, and the tables it selects from."""
    reads, texts = Lineage(), [sql]
    names: dict[str, str | None] = {}
    called: set[str] = set()
    for _ in range(_NESTING):
        for text in texts:
            lineage.scan(text, db.dialect, reads)
        new = {name: db.catalog.resolve(name) for name in reads.tables if name not in names}
        texts = db.catalog.source_code(list(filter(None, new.values())), reads.calls - called)
        names |= new
        called |= reads.calls
    return reads, list(filter(None, names.values()))


def _columns_read(
    table: Table, reads: Lineage, selected: bool, updated: bool, options: UndoOptions
) -> list[str]:
    # Skip the columns that an UPDATE assigns, which its undo restores, and the keys, which stay as
    # they are.
    skipped = options.volatile_in(table).union(table.key if updated or table.keyless else ())
    return [
        column
        for pos, column in enumerate(table.columns)
        if pos not in skipped and not (updated and column.lower() in reads.assigned)
        if column.lower() in reads.values or (selected and reads.every_column)
    ]


def _measure_source(
    db: Adapter, table: Table, columns: list[str], written: _WrittenValues
) -> CopySource:
    types = _types(table, columns)
    source = CopySource(table=table.name, shape=table.columns, columns=columns, types=types)
    # If this role cannot read the whole source, the undo checks only that it still exists.
    with suppress(Refused), db.savepoint():
        source.key = _copied_key(db, table, columns, written)
        limit = None if source.key else max(_ROWS_READ, 10 * len(written.changes))
        source.census = _count(db, table, columns, _row_filter(source.key, written), written, limit)
        source.limit = limit if source.census.rows == limit else None
        if source.limit and (found := _find_by_values(db, table, columns, written, source.limit)):
            (source.key, source.census), source.limit = found, None
    return source


def _find_by_values(
    db: Adapter, table: Table, columns: list[str], written: _WrittenValues, limit: int
) -> tuple[tuple[str, str, str], SourceCounts] | None:
    """Find the copied rows of a large source by the values of a column copied unchanged."""
    if db.has_more_rows(table, max(_ROWS_SEARCHED, 1000 * len(written.changes))):
        return None
    scores = {}
    for target in written.tables.values():
        for pos, name in target.declared(tuple(enumerate(target.columns))):
            distinct = len(written.column(target.name, name))
            for column, kind in zip(columns, _types(table, columns), strict=True):
                # A key that the target table generated would match unrelated numbers by chance.
                related = column == name or pos not in target.key
                if distinct and related and _comparable(db, kind, target.types[pos]):
                    scores[column, target.name, name] = (column == name, distinct)
    for pair in sorted(scores, key=scores.__getitem__, reverse=True)[:_SEARCHES]:
        with suppress(Refused), db.savepoint():
            found = _count(db, table, columns, _row_filter(pair, written), written, limit)
            if scores[pair][1] <= found.rows < limit:
                return pair, found
    return None


def _types(table: Table, columns: Sequence[str]) -> list[str]:
    return [table.types[table.columns.index(column)] for column in columns]


def _row_filter(
    key: tuple[str, str, str] | None, written: _WrittenValues, most: int | None = None
) -> RowFilter:
    return key and (key[0], written.column(*key[1:], most))


def _copied_key(
    db: Adapter, table: Table, columns: list[str], written: _WrittenValues
) -> tuple[str, str, str] | None:
    """Return the source's key column, and the written table and column that hold its values."""
    keys = [] if table.keyless else [table.columns[pos] for pos in table.key]
    if keys and table.name in written.updated:
        key = max(keys, key=lambda name: len(written.column(table.name, name)))
        return key, table.name, key
    if len(keys) != 1 or keys[0] not in columns:
        return None
    scores = {}
    for target in written.tables.values():
        for column, kind in target.declared(tuple(zip(target.columns, target.types, strict=True))):
            pair = (keys[0], target.name, column)
            comparable = _comparable(db, kind, table.types[table.key[0]])
            if not comparable or (target.name, column) == (table.name, keys[0]):
                continue
            with suppress(Refused), db.savepoint():
                row_filter = _row_filter(pair, written, _SAMPLE_ROWS)
                found = _count(db, table, columns, row_filter, written, None)
                if row_filter and 0 < found.rows == len(row_filter[1]):
                    # Small numbers match a key by chance, but then the other cells do not.
                    scores[pair] = sum(found.copied)
    return max(scores, key=scores.__getitem__, default=None)


def _comparable(db: Adapter, kind: str, other: str) -> bool:
    return db.dialect == "sqlite" or _type_family(kind) == _type_family(other)


def _type_family(kind: str) -> str:
    return re.sub(r"^(small|big)int$", "integer", re.sub(r"^character.*", "text", kind))


def _count(
    db: Adapter,
    table: Table,
    columns: Sequence[str],
    row_filter: RowFilter,
    written: _WrittenValues,
    limit: int | None,
) -> SourceCounts:
    rows, filled = 0, [0] * len(columns)
    copied: list[set[object]] = [set() for _ in columns]
    for page in db.select(table, columns, row_filter, limit):
        rows += len(page)
        for pos, cells in enumerate(zip(*page, strict=True)):
            filled[pos] += len(cells) - sum(map(cells.count, _EMPTY))
            copied[pos] |= written.values.intersection(cells)
    return SourceCounts(rows=rows, filled=filled, copied=list(map(len, copied)))


def recounted(db: Adapter, sources: Sequence[CopySource], some: Captured) -> list[CopySource]:
    """Count a statement's sources again, for only some of the rows that it wrote."""
    written, found = _WrittenValues(db, some), []
    for source in sources if written.tables else ():
        census = None
        if source.census and (table := db.catalog.table(source.table)):
            with suppress(Refused), db.savepoint():
                row_filter = _row_filter(source.key, written)
                census = _count(db, table, source.columns, row_filter, written, source.limit)
        found.append(source.model_copy(update={"census": census}))
    return found


def source_loss(
    db: Adapter, source: CopySource, saved: Captured, options: UndoOptions
) -> str | None:
    """Describe the data that `saved` copied from `source` and that the source has since lost.

    An undo would destroy that data for good. `None` means that it survives, perhaps in a renamed
    table.
    """
    written = _WrittenValues(db, saved)
    table = db.catalog.table(source.table)
    lost = (
        _table_loss(db, source, table, written, options)
        if table
        else f"{label(source.table)} is gone"
    )
    candidates = _rename_candidates(db, source, written)
    return (
        lost
        if lost and all(_table_loss(db, source, other, written, options) for other in candidates)
        else None
    )


def _rename_candidates(db: Adapter, source: CopySource, written: _WrittenValues) -> Iterator[Table]:
    """Yield the tables that the source may have been renamed to."""
    for name, entry in db.catalog.outline().items() if source.census else ():
        alike = {column for column, _ in entry.columns} >= {*source.columns}
        other = alike and name != source.table and name not in written.tables
        if other and (table := db.catalog.table(name)) and table.columns == source.shape:
            yield table


def _table_loss(
    db: Adapter, source: CopySource, table: Table, written: _WrittenValues, options: UndoOptions
) -> str | None:
    names = {column: column for column in table.columns}
    if source.census and len(table.columns) == len(source.shape):
        pairs = zip(source.shape, table.columns, strict=True)
        names |= {old: new for old, new in pairs if old not in names and new not in source.shape}
    for column in (*source.columns, *(source.key or ())[:1]):
        if column not in names:
            return f"{table.label}.{column} is gone"
    if (then := source.census) is None:
        return None
    columns = [names[column] for column in source.columns]
    row_filter = _row_filter(source.key and (names[source.key[0]], *source.key[1:]), written)
    try:
        with db.savepoint():
            now = _count(db, table, columns, row_filter, written, source.limit)
    except Refused:
        return f"{table.label} can no longer be read as it was"
    if source.key and source.key[1:] == (table.name, source.key[0]) and len(table.key) == 1:
        # Each row was its own source, so a deleted row took its copy with it.
        filled = [min(now.rows, cells) if cells == then.rows else cells for cells in then.filled]
        then = SourceCounts(rows=now.rows, filled=filled, copied=then.copied)
    # Whether every row that was counted is one that the statement copied.
    all_copied = not source.limit and (bool(source.key) or len(written.changes) >= then.rows)
    if now.rows < then.rows and (all_copied or not now.rows):
        return f"rows of {table.label} have been deleted"
    volatile = {table.columns[pos] for pos in options.volatile_in(table)}
    for pos, found in enumerate(zip(columns, _types(table, columns), strict=True)):
        replaced = table.name != source.table or found != (source.columns[pos], source.types[pos])
        fate = _column_loss(source, then, now, pos, all_copied=all_copied, replaced=replaced)
        if fate and found[0] not in volatile:
            return f"{table.label}.{source.columns[pos]} {fate}"
    return None


def _column_loss(
    source: CopySource,
    then: SourceCounts,
    now: SourceCounts,
    pos: int,
    *,
    all_copied: bool,
    replaced: bool,
) -> str | None:
    """Say what one column has lost. `replaced` means that its name or type has changed."""
    # A limited count may not read the same rows each time, so its values cannot be compared.
    missing = 0 if source.limit else then.copied[pos] - now.copied[pos]
    if replaced and then.filled[pos] and not 0 < then.copied[pos] <= now.copied[pos]:
        return "has been replaced"
    if now.filled[pos] < then.filled[pos] and (all_copied or missing > 0 or not now.filled[pos]):
        return "has lost values"
    return "has had most of its values overwritten" if missing > max(1, now.copied[pos]) else None


def source_loss_format_1(
    db: Adapter, original: UndoRecord, saved: Captured, later: Callable[[str], Sequence[UndoRecord]]
) -> str | None:
    """Like `source_loss`, for undo data of format 1, which has no counts.

    `later` returns the records of the later effects on a table.
    """
    reads = Lineage()
    lineage.scan(original.statement, db.dialect, reads)
    for sql_name in reads.tables if _WrittenValues(db, saved).tables else ():
        if (name := db.catalog.resolve(sql_name)) is None:
            if sql_name.lower() not in reads.defined:
                return f"{sql_name} is gone"
        elif _is_empty(db, name, saved) or any(name in record.destroys for record in later(name)):
            return f"{label(name)} has lost data"
    return None


def _is_empty(db: Adapter, name: str, saved: Captured) -> bool:
    table = db.catalog.table(name)
    if table is None or any(touched.table.name == name for touched in saved.touched):
        return False
    with suppress(Refused), db.savepoint():
        return not list(db.select(table, table.columns[:1], None, 1))
    return False
