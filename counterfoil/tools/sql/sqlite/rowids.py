"""Putting right what a session says of tables without a key.

Once a session holds 128 rows of such a table, it no longer finds those that it has. A row that
is touched again, as every updated row is, may then be recorded twice, or as newly inserted.
It misses no row, so its rowids hold good, and the images are read from the table itself.
"""

from collections.abc import Iterator, Mapping, Sequence

import apsw

from counterfoil.tools.sql.rows import MAX_ROWS, Row, RowChange, Table, check_size
from counterfoil.tools.sql.sqlite import changesets
from counterfoil.tools.sql.sqlite.catalog import SqliteCatalog
from counterfoil.tools.sql.sqlite.connection import Connection, Reach

FEW_CHANGES = 32
"""Too few to make 128 rows, even with those that a REPLACE deletes uncounted."""

Earlier = Mapping[str, Mapping[int, Row]]
"""By table and rowid, the rows as they were. One that is missing did not exist."""


def at_risk(catalog: SqliteCatalog, reach: Reach, *, replaces: bool) -> list[Table]:
    """The tables without a key in which a statement may touch one row twice."""
    return [
        table
        for name, kinds in reach.tables.items()
        if (table := catalog.table(name)) and table.keyless and kinds != {apsw.SQLITE_DELETE}
        if kinds != {apsw.SQLITE_INSERT} or replaces or catalog.has_unique_index(name)
    ]


def named_in(data: bytes, table: Table) -> set[int]:
    changes = (change for change in apsw.Changeset.iter(data) if change.name == table.name)
    return {row[0] for change in changes if (row := change.old or change.new)}  # type: ignore[misc]


def read(connection: Connection, table: Table, rowids: set[int] | None) -> dict[int, Row]:
    """Those of the rows that exist, or with `None` the whole table."""
    sql = changesets.selecting(table)
    if rowids is None:
        rows = connection.run(f"{sql} LIMIT {MAX_ROWS + 1}")
    else:
        chosen = f"{table.columns[0]} IN (SELECT value FROM json_each(?))"
        rows = connection.run(f"{sql} WHERE {chosen}", [str(list(rowids))])
    check_size(len(rows), 0)
    return {row[0]: row for row in rows}


def corrected(
    connection: Connection, changes: Sequence[RowChange], earlier: Earlier
) -> Iterator[RowChange]:
    yield from (change for change in changes if change.table.name not in earlier)
    for name, table in {change.table.name: change.table for change in changes}.items():
        if name in earlier:
            rowids = {change.row[0] for change in changes if change.table is table}
            now = read(connection, table, rowids)
            for rowid in sorted(rowids):
                change = RowChange(table, earlier[name].get(rowid), now.get(rowid))
                if change.cells if change.kind == "updated" else change.before or change.after:
                    yield change
