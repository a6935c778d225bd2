"""Saving and restoring the rowids of tables whose primary key is not the rowid.

A session records only the key of such a row, but a full-text index refers to it by rowid.

If a rowid has been taken, the table's full-text index is rebuilt. One that cannot be, such as a
contentless index, is a conflict. Rowids are not saved for a large statement if the database has no
virtual table, and no trigger or view uses them.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import apsw

from counterfoil.registry.errors import Conflict
from counterfoil.tools.sql.rows import MAX_ROWS, Row, RowChange, RowidChange, Table, check_size
from counterfoil.tools.sql.sqlite import changesets
from counterfoil.tools.sql.sqlite.catalog import SqliteCatalog
from counterfoil.tools.sql.sqlite.connection import Connection
from counterfoil.tools.sql.tokens import quoted


class Rowids:
    """The rowids of one table, by key."""

    def __init__(self, connection: Connection, table: Table, column: str) -> None:
        self.table = table
        self.column = column
        """A name for the rowid that none of the table's own columns has."""
        self._connection = connection
        self._name = quoted(table.name)
        keys = [table.columns[rowid] for rowid in table.key]
        self._view = Table(
            name=table.name, columns=[*keys, column], types=[], key=[*range(len(keys))]
        )

    def highest(self) -> int:
        return self._connection.run(f"SELECT max({self.column}) FROM {self._name}")[0][0] or 0

    def by_key(self, keys: Iterable[Row]) -> dict[Row, int]:
        """Return the rowids of the rows with these keys, for those that exist."""
        wanted = (RowChange(self._view, key, None) for key in keys)
        return {
            row[:-1]: row[-1] for row in changesets.current_rows(self._connection, wanted) if row
        }

    def above(self, rowid: int | None) -> dict[Row, int]:
        """Return the rowids above `rowid` by key, or all of them if it is `None`."""
        where = "" if rowid is None else f"WHERE {self.column} > {rowid}"
        sql = f"{changesets.select_sql(self._view)} {where} LIMIT {MAX_ROWS + 1}"
        rows = self._connection.run(sql)
        check_size(len(rows), 0)
        return {row[:-1]: row[-1] for row in rows}

    def vacated(self, data: bytes, highest: int, *, reuses: bool) -> set[Row]:
        """Return the keys of the rows that may have lost their rowids in the changeset `data`.

        A row that REPLACE rewrites shows in the changeset as updated, or not at all. Its new rowid
        is above the earlier `highest`, unless the statement `reuses` rowids.
        """
        keys = set(self.above(highest))
        for change in apsw.Changeset.iter(data):
            if change.name == self.table.name and (row := change.old or change.new):
                if change.opcode == apsw.SQLITE_INSERT:
                    keys.discard(self.table.key_of(row))
                elif reuses or change.opcode == apsw.SQLITE_DELETE:
                    keys.add(self.table.key_of(row))
        return keys

    def since(self, earlier: Mapping[Row, int]) -> list[RowidChange]:
        """Return the rows of `earlier` that are gone, or have another rowid now."""
        now = self.by_key(earlier)
        return [
            RowidChange(self.table.name, key, rowid, now.get(key))
            for key, rowid in earlier.items()
            if now.get(key) != rowid
        ]

    def move(self, wanted: Mapping[Row, int]) -> bool:
        """Give rows these rowids, unless other rows have them. Returns whether all succeeded."""
        misplaced = {
            key: rowid for key, rowid in self.by_key(wanted).items() if rowid != wanted[key]
        }
        if not misplaced:
            return True
        targets = {wanted[key] for key in misplaced}
        free = max(self.highest(), *targets) + 1
        in_the_way = (key for key, rowid in misplaced.items() if rowid in targets)
        parked = {key: rowid for rowid, key in enumerate(in_the_way, free)}
        moves = [(rowid, misplaced[key]) for key, rowid in parked.items()]
        moves += [(wanted[key], parked.get(key, rowid)) for key, rowid in misplaced.items()]
        sql = f"UPDATE OR IGNORE {self._name} SET {self.column} = ? WHERE {self.column} = ?"
        with self._connection.errors():
            self._connection.db.executemany(sql, moves)
        return all(rowid == wanted[key] for key, rowid in self.by_key(misplaced).items())


def for_table(connection: Connection, catalog: SqliteCatalog, name: str) -> Rowids | None:
    """Return a table's hidden rowids, or `None` unless it has both a key and a rowid."""
    column = catalog.hidden_rowid(name)
    table = catalog.table(name) if column else None
    return Rowids(connection, table, column) if table and column else None


class RowidRestorer:
    """Gives one table's rows their rowids back. Create it before the undo's `writes` are made."""

    def __init__(
        self, rowids: Rowids, saved: Sequence[RowidChange], writes: Sequence[RowChange]
    ) -> None:
        self._rowids = rowids
        table = rowids.table
        kinds = {
            table.key_of(write.row): write.kind
            for write in writes
            if write.table.name == table.name
        }
        own = {change.key: change for change in saved if change.table == table.name}
        self._earlier = rowids.by_key({*kinds, *own})
        # SQLite may carry out an update as a delete and an insert, which changes the rowid.
        self._wanted = {
            key: rowid for key, rowid in self._earlier.items() if kinds.get(key) == "updated"
        }
        self._unknown = any(kind == "inserted" and key not in own for key, kind in kinds.items())
        self._rewritten = False
        for key, (_, _, before, after) in own.items():
            now = self._earlier.get(key)
            if now == after or (after is None and key in kinds):
                self._wanted[key] = before
            elif now != before and key in kinds:
                self._rewritten = True

    def finish(self, referrers: Collection[str], *, force: bool) -> tuple[bool, list[str]]:
        """Move the rows. Returns whether every row got its rowid back, and the residue.

        `referrers` are the tables in which the undo restores rows that hold these rowids.
        """
        name = self._rowids.table.label
        taken = not self._rowids.move(self._wanted) or self._rewritten
        if not (referrers and (taken or self._unknown)):
            return not (taken or self._unknown), []
        stranded = f"{min(referrers)} refers to rows of {name} by rowid, and"
        if taken:
            message = f"{stranded} a row cannot get its own back, because of a later write."
            raise Conflict(message, forceable=False)
        if not force:
            raise Conflict(f"{stranded} the rowids of the rows that come back were not saved.")
        return False, [f"{stranded} the rows that came back may have new ones."]

    def made(self) -> list[RowidChange]:
        """Return the changes that the undo itself made to rowids, for a redo."""
        return self._rowids.since(self._earlier)
