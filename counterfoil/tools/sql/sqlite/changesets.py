"""Converting between SQLite's changesets and `RowChange` values."""

import io
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

import apsw

from counterfoil.tools.sql.rows import (
    NAMED_ROWS,
    UNSEEN,
    Captured,
    Row,
    RowChange,
    Table,
    TableChanges,
    check_size,
    filled_in,
    same,
)
from counterfoil.tools.sql.sqlite.connection import Connection
from counterfoil.tools.sql.tokens import quoted

_KINDS = {
    apsw.SQLITE_INSERT: "inserted",
    apsw.SQLITE_UPDATE: "updated",
    apsw.SQLITE_DELETE: "deleted",
}

# A changeset is streamed to a function of ours, by default a kibibyte at a time.
apsw.session_config(apsw.SQLITE_SESSION_CONFIG_STRMSIZE, 256 * 1024)


@contextmanager
def recording(connection: Connection) -> Iterator[apsw.Session]:
    """Record every change to the database in a session while the block runs."""
    with closing(apsw.Session(connection.db, "main")) as session:
        session.config(apsw.SQLITE_SESSION_OBJCONFIG_ROWID, True)
        session.attach()
        yield session


def changeset_of(connection: Connection, session: apsw.Session) -> bytes:
    """Return a session's changeset so far. Raises if it is too large to save."""
    # A full-text index buffers its writes until a savepoint.
    connection.run("SAVEPOINT flush; RELEASE flush")
    data = io.BytesIO()

    def keep(part: memoryview) -> None:
        # A session holds only the keys of new rows, so their size is first known here.
        check_size(0, data.tell() + len(part))
        data.write(part)

    with connection.errors():
        session.changeset_stream(keep)
    return data.getvalue()


def tally(data: bytes, table_named: Callable[[str], Table]) -> list[TableChanges]:
    """Count a changeset's changes by table. For speed, only each table's first rows are decoded."""
    found = []
    for name, changes in groupby(apsw.Changeset.iter(data), attrgetter("name")):
        touched = TableChanges(table=table_named(name))
        for change in islice(changes, NAMED_ROWS + 1):
            touched.add(decoded(change, touched.table))
        codes = bytes(map(attrgetter("opcode"), changes))
        for code, kind in _KINDS.items():
            if count := codes.count(code):
                touched.counts[kind] = touched.counts.get(kind, 0) + count
        found.append(touched)
    return found


def decode(data: bytes, tables: Mapping[str, Table], *, inverted: bool = False) -> list[RowChange]:
    flags = apsw.SQLITE_CHANGESETSTART_INVERT if inverted else 0
    changes = apsw.Changeset.iter(data, flags=flags)
    return [decoded(change, tables[change.name]) for change in changes]


def subset(saved: Captured, positions: Container[int]) -> Captured:
    """Return some of a changeset's changes, by their positions in what `decode` returns."""
    data = apsw.Changeset.invert(saved.data) if saved.inverted else saved.data
    with closing(apsw.ChangesetBuilder()) as builder:  # type: ignore[no-untyped-call]
        for pos, change in enumerate(apsw.Changeset.iter(data)):
            if pos in positions:
                builder.add_change(change)
        data = builder.output()
    tables = {touched.table.name: touched.table for touched in saved.touched}
    return Captured(tally(data, tables.__getitem__), data, packed=True)


def decoded(change: apsw.TableChange, table: Table) -> RowChange:
    before, after = change.old, change.new
    if before is None or after is None:
        return RowChange(table, before, after)
    before = tuple([UNSEEN if cell is apsw.no_change else cell for cell in before])
    pairs = zip(before, after, strict=True)
    return RowChange(
        table, before, tuple([old if new is apsw.no_change else new for old, new in pairs])
    )


def with_whole_rows(connection: Connection, changes: Sequence[RowChange]) -> list[RowChange]:
    """Fill in the cells that updates left alone. Call it just after the changes were made."""
    updates = [change for change in changes if change.kind == "updated"]
    rows = iter(current_rows(connection, updates))
    whole = []
    for change in changes:
        if change.kind == "updated" and (now := next(rows)):
            change = RowChange(change.table, filled_in(change.row, now), now)
        whole.append(change)
    return whole


def select_sql(table: Table) -> str:
    return f"SELECT {', '.join(map(quoted, table.columns))} FROM {quoted(table.name)}"


def current_rows(connection: Connection, changes: Iterable[RowChange]) -> list[Row | None]:
    """Return, for each change, the row that has its key now, or `None`."""
    found: list[Row | None] = []
    for _, group in groupby(changes, lambda change: change.table.name):
        table = (alike := list(group))[0].table
        where = " AND ".join(f"{quoted(table.columns[pos])} = ?" for pos in table.key)
        sql = f"{select_sql(table)} WHERE {where}"
        with connection.errors():
            cursor = connection.db.cursor()
            for change in alike:
                key = table.key_of(change.row)
                found.append(None)
                for row in cursor.execute(sql, key):
                    # A key that ignores case would find "A" for "a".
                    if table.key_of(row) == key:
                        found[-1] = row
    return found


def encode(connection: Connection, changes: Iterable[RowChange]) -> bytes:
    """Return the changes as a changeset.

    Deletions come first, so that a key or a unique value is free before it is used again.
    """
    parts = []
    changes = list(changes)
    for kind in ("deleted", "updated", "inserted"):
        with closing(apsw.ChangesetBuilder()) as builder:  # type: ignore[no-untyped-call]
            builder.schema(connection.db, "main")
            for change in changes:
                if change.kind == kind:
                    _add(builder, change)
            parts.append(builder.output())
    return b"".join(parts)


def _add(builder: apsw.ChangesetBuilder, change: RowChange) -> None:
    table, before, after = change
    if before is None or after is None:
        add = builder.add_insert if before is None else builder.add_delete
        add(table.name, False, change.row)
        return
    skip: Any = apsw.no_change
    new = [skip if same(old, cell) else cell for old, cell in zip(before, after, strict=True)]
    old = [
        cell if pos in table.key or new[pos] is not skip else skip
        for pos, cell in enumerate(before)
    ]
    builder.add_update(table.name, False, tuple(old), tuple(new))
