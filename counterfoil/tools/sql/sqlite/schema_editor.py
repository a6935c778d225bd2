"""The `SchemaEditor` for SQLite, which gives a table its old form by rebuilding it."""

from collections import Counter as Tally
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain, islice
from typing import Any

import apsw

from counterfoil.tools.sql.adapter import Refused
from counterfoil.tools.sql.rows import MAX_ROWS, Row, check_size
from counterfoil.tools.sql.schema.editor import Snapshot, TableWrites
from counterfoil.tools.sql.schema.grid import Grid
from counterfoil.tools.sql.schema.parts import Part, Parts, columns_of
from counterfoil.tools.sql.schema.stored import Counter
from counterfoil.tools.sql.sqlite.catalog import ROWID_NAMES, SqliteCatalog
from counterfoil.tools.sql.sqlite.connection import Connection
from counterfoil.tools.sql.tokens import quoted, tokens

_OBJECTS = r"""
SELECT s.rowid, coalesce(l.type, s.type), s.name, tbl_name, rootpage, sql FROM sqlite_schema s
LEFT JOIN pragma_table_list l ON s.type = 'table' AND (l.schema, l.name) = ('main', s.name)
WHERE sql IS NOT NULL AND s.name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY s.rowid
"""
_COLUMNS = "SELECT name, type, hidden FROM pragma_table_xinfo(?, 'main')"
_TRIAL_ROWS = 1000
"""A trial that only removes new columns copies this many rows, since it changes none of them."""
_BATCH_CELLS = 1000
"""How many cells one INSERT takes. Running it for each row would take longer than the writing."""
_OLD, _CELLS = '"counterfoil old"', 'temp."counterfoil cells"'
_SETTINGS = ("user_version", "application_id")


def _select(cells: Sequence[str], table: str, unlike: Mapping[str, Any]) -> str:
    tests = " OR ".join(f"{quoted(column)} IS NOT ? COLLATE BINARY" for column in unlike)
    rows = f"{quoted(table)} NOT INDEXED WHERE {tests or 1} LIMIT {MAX_ROWS + 1}"
    return f"SELECT {', '.join(cells)} FROM {rows}"


class SqliteSchemaEditor:
    def __init__(self, connection: Connection, catalog: SqliteCatalog) -> None:
        self._connection, self._run = connection, connection.run
        self._catalog = catalog

    def parts(self) -> dict[str, Part]:
        objects, found = self._run(_OBJECTS), []
        names = {name.lower(): name for _, kind, name, *_ in objects if kind != "trigger"}
        for number, kind, name, owner, page, sql in objects:
            if kind in ("index", "view", "trigger"):
                table, drop = names.get(owner.lower()) or owner, f"DROP {kind} {quoted(name)}"
                found.append(Part(kind, name, table, sql, sql, drop, name))
            else:
                found += self._table(str(number), kind, name, str(page), sql)
        for name in _SETTINGS:
            state = f"PRAGMA {name} = {self._run(f'PRAGMA {name}')[0][0]}"
            found.append(Part("setting", name, "", state, state, ""))
        parts = {part.key: part for part in found}
        columns = columns_of(parts)
        return {key: self._with_needs(part, parts, names, columns) for key, part in parts.items()}

    def _table(self, number: str, kind: str, name: str, page: str, sql: str) -> Iterator[Part]:
        """Yield a table's parts. A virtual table has no rows but those of its shadow tables."""
        alter, drop = f"ALTER TABLE {quoted(name)} RENAME", f"DROP TABLE {quoted(name)}"
        if kind == "virtual":
            yield Part(
                "virtual table", name, name, sql, sql, drop, name, number, rename=f"{alter} TO"
            )
            return
        if kind == "shadow":
            yield Part("table", name, name, sql, "", "", name, number, page)
        else:
            yield Part("table", name, name, sql, sql, drop, name, number, page, f"{alter} TO")
        for pos, (column, declared, hidden) in enumerate(self._run(_COLUMNS, [name])):
            head = ("generated column" if hidden else "column", f"{name}.{column}", name, declared)
            rename = f"{alter} {quoted(column)} TO"
            yield Part(*head, "", "", column, f"{number}.{pos}", rename=rename)
        if "autoincrement" in sql.lower() and "autoincrement" in self._catalog.create_words(name):
            yield Part("sequence", name, name, "", "", "", storage=page)

    def _with_needs(
        self,
        part: Part,
        parts: Parts,
        names: Mapping[str, str],
        columns: Mapping[str, Mapping[str, Part]],
    ) -> Part:
        """SQLite does not track what refers to what, so every name in a part's text counts."""
        if part.kind == "table" and "references" in part.state.lower():
            parents = {*self._catalog.parents(part.name)} - {part.name}
            return part._replace(needs=tuple(f"table {name}" for name in parents))
        if part.kind not in ("view", "trigger", "index", "virtual table"):
            return part
        text = part.state.lower()
        found = {token.plain.strip("'") for token in tokens(text, "sqlite")}
        named = [part.table] if part.kind == "index" else map(names.get, found & names.keys())
        needs = []
        for name in filter(None, named):
            needs += [
                key
                for kind in ("table", "view", "virtual table")
                if (key := f"{kind} {name}") in parts
            ]
            needs += [it.key for it in columns.get(name, {}).values() if it.bare.lower() in found]
        return part._replace(needs=tuple(key for key in needs if key != part.key))

    def _rowid(self, table: str) -> str | None:
        if self._run("SELECT wr FROM pragma_table_list(?) WHERE schema = 'main'", [table]) != [
            (0,)
        ]:
            return None
        taken = {column[0].lower() for column in self._run(_COLUMNS, [table])}
        return next((alias for alias in ROWID_NAMES if alias not in taken), None)

    def _address(self, table: str, prefix: str = "") -> str:
        if rowid := self._rowid(table):
            return prefix + rowid
        if not (key := self._run("SELECT name FROM pragma_table_info(?) WHERE pk", [table])):
            raise Refused(f"{table} has no key, and its columns hide its rowid.")
        return " || ',' || ".join(f"quote({prefix}{quoted(column)})" for (column,) in key)

    def measure(self, table: str, columns: Sequence[str], unlike: Mapping[str, Any]) -> int:
        sizes = [f"octet_length({quoted(column)}) c{pos}" for pos, column in enumerate(columns)]
        totals = ", ".join(("count(*)", *(f"total(c{pos})" for pos in range(len(sizes)))))
        query = f"SELECT {totals} FROM ({_select(sizes or ['1'], table, unlike)})"
        with self._connection.with_stub_collations():
            count, *each = self._run(query, [*unlike.values()])[0]
        check_size(count, int(sum(each)))
        return int(count)

    def read(self, table: str, columns: Sequence[str], unlike: Mapping[str, Any]) -> Snapshot:
        self.measure(table, columns, unlike)
        cells = [*map(quoted, columns)]
        # An INTEGER PRIMARY KEY is the rowid, and is read once for both.
        if not (
            columns and self._rowid(table) and self._catalog.auto_increment_key(table) == columns[0]
        ):
            cells.insert(0, self._address(table))
        with self._connection.with_stub_collations(), self._connection.errors():
            cursor = self._connection.db.execute(_select(cells, table, unlike), [*unlike.values()])
            found = list(chain.from_iterable(cursor))
        lists = [found[pos :: len(cells)] for pos in range(len(cells))]
        return Snapshot(lists[0], Grid(len(lists[0]), lists[len(cells) - len(columns) :]))

    def first_row(self, table: str, columns: Sequence[str], condition: str = "1=1") -> Row | None:
        cells = ", ".join(map(quoted, columns))
        with self._connection.with_stub_collations():
            rows = self._run(f"SELECT {cells} FROM {quoted(table)} WHERE {condition} LIMIT 1")
        return rows[0] if rows else None

    def counter(self, sequence: Part) -> Counter | None:
        found = self._run("SELECT seq FROM main.sqlite_sequence WHERE name = ?", [sequence.name])
        return (found[0][0], True) if found else None

    def set_counter(self, sequence: Part, counter: Counter) -> None:
        self._run("DELETE FROM main.sqlite_sequence WHERE name = ?", [sequence.name])
        self._run("INSERT INTO main.sqlite_sequence VALUES (?, ?)", [sequence.name, counter[0]])

    def loosen(self, columns: Sequence[Part]) -> None:
        """Nothing to do: `write` changes a column's type along with its values."""

    def tighten(self, columns: Sequence[Part]) -> None:
        """Nothing to do, as for `loosen`."""

    def waive(self, column: Part, parts: Parts) -> Mapping[str, Part | None]:
        table = parts[f"table {column.table}"]
        is_required = (
            'SELECT "notnull" AND dflt_value IS NULL FROM pragma_table_info(?) WHERE name = ?'
        )
        # SQLite edits the text, in a scratch database. That fails for an application's collation.
        with closing(apsw.Connection(":memory:")) as scratch, suppress(apsw.Error):
            scratch.execute(table.create)
            if scratch.execute(is_required, [table.name, column.bare]).get:
                scratch.execute(
                    f"ALTER TABLE {quoted(table.name)} ALTER {quoted(column.bare)} DROP NOT NULL"
                )
                sql = scratch.execute(
                    "SELECT sql FROM sqlite_schema WHERE name = ?", [table.name]
                ).get
                return {table.key: table._replace(state=sql, create=sql)}
        return {}

    def make(self, part: Part, fill: Mapping[str, Any]) -> None:
        self._run(part.create)

    @contextmanager
    def _unchecked(self) -> Iterator[None]:
        """Switch off triggers and cascades, and keep a rename from rewriting other objects."""
        with ExitStack() as stack:
            for option, value in (
                (apsw.SQLITE_DBCONFIG_ENABLE_FKEY, 0),
                (apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0),
                (apsw.SQLITE_DBCONFIG_LEGACY_ALTER_TABLE, 1),
            ):
                stack.enter_context(self._connection.with_option(option, value))
            stack.enter_context(self._connection.with_stub_collations())
            stack.enter_context(self._connection.errors())
            yield

    def write(self, writes: TableWrites, now: Parts, wanted: Parts, *, is_sample: bool) -> None:
        name, key = writes.table, f"table {writes.table}"
        with self._unchecked():
            if key not in now:
                # A new virtual table has put rows of its own in its shadow tables.
                self._run(f"DELETE FROM {quoted(name)}")
            elif writes.deletes:
                delete = f"DELETE FROM {quoted(name)} WHERE {self._address(name)} = ?"
                self._connection.db.executemany(delete, zip(writes.deletes))
            if key in now and (writes.updates.rows or now[key].state != wanted[key].state):
                self._rebuild(writes, now, wanted, _TRIAL_ROWS if is_sample else -1)
            self._insert(writes, is_new=key not in now)

    def _insert(self, writes: TableWrites, *, is_new: bool) -> None:
        names, (addresses, rows) = list(map(quoted, writes.columns)), writes.inserts
        if not rows:
            return
        if is_new and (rowid := self._hidden_rowid(writes.table)):
            names.append(rowid)
            rows = Grid(len(rows), [*rows.columns, addresses])
        self._insert_many(f"{quoted(writes.table)} ({', '.join(names)})", rows)

    def _insert_many(self, into: str, rows: Grid) -> None:
        width, cells = len(rows.columns), chain.from_iterable(rows)
        marks = f"({', '.join('?' * width)})"
        while batch := tuple(islice(cells, width * (_BATCH_CELLS // width or 1))):
            values = ", ".join([marks] * (len(batch) // width))
            self._run(f"INSERT OR ABORT INTO {into} VALUES {values}", batch)

    def _hidden_rowid(self, table: str) -> str | None:
        return None if self._catalog.auto_increment_key(table) else self._rowid(table)

    def _rebuild(self, writes: TableWrites, now: Parts, wanted: Parts, limit: int) -> None:
        """Copy a table into one with the wanted definition, updating its rows on the way."""
        name, table = writes.table, quoted(writes.table)
        address, old_rowid = self._address(name, "old."), self._rowid(name)
        cells = [f"c{pos}" for pos in range(len(writes.updated))]
        kind = "INTEGER" if old_rowid else "TEXT"
        self._run(f"CREATE TABLE {_CELLS} ({', '.join((f'address {kind} PRIMARY KEY', *cells))})")
        addresses, updates = writes.updates
        self._insert_many(_CELLS, Grid(len(updates), [addresses, *updates.columns]))
        self._run(f"ALTER TABLE {table} RENAME TO {_OLD}")
        self._run(wanted[f"table {name}"].create)
        staying = columns_of(now)[name].keys() & columns_of(wanted)[name].keys()
        kept = {quoted(column): f"old.{quoted(column)}" for column in staying}
        if old_rowid and (rowid := self._hidden_rowid(name)):
            kept[rowid] = f"old.{old_rowid}"
        saved = {
            quoted(column): f"saved.{cell}"
            for column, cell in zip(writes.updated, cells, strict=True)
        }
        filled = {quoted(column): f"?{pos}" for pos, column in enumerate(writes.fill, 1)}
        updated = f"CROSS JOIN {_CELLS} saved ON saved.address = {address}"
        others = f"WHERE {address} NOT IN (SELECT address FROM {_CELLS}) LIMIT {limit}"
        # A column that is left out gets its default, as a restored one should in a later row.
        for values, rows, given in ((saved, updated, {}), (filled, others, writes.fill)):
            if copied := kept | values:
                self._run(
                    f"INSERT OR ABORT INTO {table} ({', '.join(copied)}) "
                    f"SELECT {', '.join(copied.values())} FROM {_OLD} old {rows}",
                    list(given.values()),
                )
        sequence = now.get(f"sequence {name}")
        counter = sequence and self.counter(sequence._replace(name=_OLD.strip('"')))
        if sequence and counter and sequence.key in wanted:
            self.set_counter(sequence, counter)
        self._run(f"DROP TABLE {_OLD}; DROP TABLE {_CELLS}")

    def broken_references(self, tables: Collection[str]) -> Tally[Row]:
        found: Tally[Row] = Tally()
        for name in {*tables, *self._catalog.children(tables)}:
            # A foreign key that names no unique column cannot be checked.
            with suppress(Refused):
                found.update((name, row[2]) for row in self._catalog.violations(name).elements())
        return found
