"""Reading a SQLite database's schema."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from itertools import groupby

from counterfoil.tools.sql.adapter import (
    Definition,
    DroppedObject,
    ForeignKey,
    Refused,
    RowCount,
    SchemaObject,
)
from counterfoil.tools.sql.named_rows import trigger_reads_rows
from counterfoil.tools.sql.rows import MAX_ROWS, Row, Table, TableChanges
from counterfoil.tools.sql.sqlite.connection import Connection
from counterfoil.tools.sql.tokens import quoted, tokens, words

_OBJECTS = r"""
SELECT type, name, tbl_name, sql FROM sqlite_schema
WHERE sql IS NOT NULL AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
"""
_COLUMNS = 'SELECT name, type, pk, hidden, "notnull", dflt_value FROM pragma_table_xinfo(?)'
_WITH_INDEXES = """
SELECT sql FROM sqlite_schema WHERE tbl_name = ? AND type IN ('table', 'index') AND sql IS NOT NULL
"""
# The columns in a foreign key or a unique index. An expression in an index gives NULL.
_CONSTRAINED_COLUMNS = """
SELECT "from" FROM pragma_foreign_key_list(?1)
UNION SELECT c.name FROM pragma_index_list(?1) i, pragma_index_info(i.name) c
WHERE i."unique" OR c.name IS NULL
"""
_UNIQUE = """
SELECT i.name, c.name, c.coll FROM pragma_index_list(?) i, pragma_index_xinfo(i.name) c
WHERE i."unique" AND c.key ORDER BY 1, 2
"""
ROWID_NAMES = ("rowid", "_rowid_", "oid")
_ROWID = re.compile(rf"(?i)\b({'|'.join(ROWID_NAMES)})\b")
_BARE_TEXT = re.compile(r"(?i)(?!(null|true|false|current_(date|time|timestamp))$)[^\W\d]\w*")
_KINDS = {"virtual": "virtual table", "shadow": "shadow"}


class SqliteCatalog:
    """The `Catalog` of a SQLite database, with the further questions that capture and undo ask."""

    def __init__(self, connection: Connection) -> None:
        self._run = connection.run

    def usable_outline(self) -> dict[str, SchemaObject]:
        return self.outline()

    def sql_name(self, name: str) -> str:
        return quoted(name)

    def outline(self) -> dict[str, SchemaObject]:
        special: dict[str, str] = dict(self._run("SELECT name, type FROM pragma_table_list"))
        found = {}
        for kind, name, _, sql in self._run(_OBJECTS):
            columns = []
            if kind in ("table", "view"):
                kind = _KINDS.get(special[name], kind)
                # A view of a dropped table cannot report its columns.
                with suppress(Refused):
                    columns = [
                        (column[0], column[1])
                        for column in self._run(_COLUMNS, [name])
                        if column[3] != 1
                    ]
            entry = SchemaObject(kind=kind, bare=quoted(name), columns=columns, text=sql)
            found[f"trigger {name}" if kind == "trigger" else name] = entry
        return found

    def kind(self, name: str) -> str | None:
        found = self._run(
            "SELECT type, name FROM pragma_table_list(?) WHERE schema = 'main'", [name]
        )
        return found[0][0] if found and found[0][1] == name else None

    def table(self, name: str) -> Table | None:
        if (kind := self.kind(name)) not in ("table", "shadow"):
            return None
        described = self._run(_COLUMNS, [name])
        stored = [column for column in described if not column[3]]
        columns, types = [column[0] for column in stored], [column[1] for column in stored]
        key = [pos for pos, column in enumerate(stored) if column[2]]
        # A full-text table's `_content` holds the written rows. The other shadow tables are its
        # index.
        owner, _, part = name.rpartition("_")
        index_of = owner if kind == "shadow" and part not in ("content", "rowid") else None
        if key:
            return Table(name=name, columns=columns, types=types, key=key, index_of=index_of)
        taken = {column[0].lower() for column in described}
        if "_rowid_" in taken:
            return None
        rowid = next(alias for alias in ROWID_NAMES if alias not in taken)
        return Table(
            name=name, columns=[rowid, *columns], types=["", *types], key=[0], keyless=True
        )

    def create_words(self, name: str) -> list[str]:
        """Return the words of a table's CREATE statement."""
        found = self._run("SELECT sql FROM sqlite_schema WHERE type = 'table' AND name = ?", [name])
        return words(found[0][0], "sqlite") if found else []

    def hides_rowid(self, name: str) -> bool:
        """Whether a table has both a key and a rowid. A session records only the key."""
        indexed = "SELECT 1 FROM pragma_index_list(?1) WHERE origin = 'pk'"
        return bool(self._run(f"{indexed} AND NOT (SELECT wr FROM pragma_table_list(?1))", [name]))

    def hidden_rowid(self, name: str) -> str | None:
        """Return a name by which to select a table's hidden rowid, if it has one."""
        if self.kind(name) != "table" or not self.hides_rowid(name):
            return None
        taken = {column[0].lower() for column in self._run(_COLUMNS, [name])}
        return next((alias for alias in ROWID_NAMES if alias not in taken), None)

    def relies_on_rowids(self, name: str) -> bool:
        """Whether a virtual table, a trigger or a view may refer to this table's rows by rowid."""
        for kind, _, _, sql in self._run(_OBJECTS):
            uses = kind in ("trigger", "view") and _ROWID.search(sql)
            if uses and name.lower() in words(sql, "sqlite"):
                return True
            if kind == "table" and sql.upper().startswith("CREATE VIRTUAL"):
                return True
        return False

    def rowid_trigger_words(self, name: str) -> set[str]:
        """Return the words of the statements in a table's triggers that use its rows' rowids."""
        found: set[str] = set()
        for kind, _, owner, sql in self._run(_OBJECTS):
            sql_words = (
                words(sql, "sqlite") if (kind, owner.lower()) == ("trigger", name.lower()) else []
            )
            for _, group in groupby(sql_words, ";".__eq__):
                part = list(group)
                pairs = zip(part, part[2:], strict=False)
                if any(row in ("new", "old") and column in ROWID_NAMES for row, column in pairs):
                    found.update(part)
        return found

    def may_refuse_undo(self, touched: TableChanges, updated: Collection[str]) -> bool:
        """Whether only a trial can tell if a table will accept its earlier rows.

        Those rows may break a check or a foreign key that was not enforced, need one of the
        application's functions or collations, or collide with each other. `updated` names the
        columns that the statement set.
        """
        name, kinds = touched.table.name, touched.counts.keys()
        if "inserted" in kinds and self.children([name]):
            return True
        if kinds == {"inserted"}:
            return False
        sql_words = {
            word for (sql,) in self._run(_WITH_INDEXES, [name]) for word in words(sql, "sqlite")
        }
        if not sql_words.isdisjoint(("check", "collate", "as", "where")):
            return True
        constrained = {
            column and column.lower() for (column,) in self._run(_CONSTRAINED_COLUMNS, [name])
        }
        referring = "deleted" in kinds and "references" in sql_words
        return referring or None in constrained or not constrained.isdisjoint(updated)

    def resolve(self, sql_name: str) -> str | None:
        *_, (kind, bare, _) = tokens(sql_name, "sqlite")
        # SQLite ignores the case of ASCII letters only, so the name must keep its own.
        if kind != "word":
            bare = bare[1:-1].replace(bare[-1] * 2, bare[-1])
        found = self._run("SELECT name FROM sqlite_schema WHERE name = ? COLLATE NOCASE", [bare])
        return found[0][0] if found else None

    def source_code(self, views: Collection[str], functions: Collection[str]) -> list[str]:
        found = self._run(_OBJECTS) if views else []
        return [sql for kind, name, _, sql in found if kind == "view" and name in views]

    def columns(self, name: str) -> dict[str, str]:
        return {column[0]: column[1] for column in self._run(_COLUMNS, [name])}

    def size(self, name: str) -> int:
        cells = " + ".join(
            f"total(octet_length({quoted(column)}))" for column in self.columns(name)
        )
        return int(self._run(f"SELECT {cells} FROM {quoted(name)}")[0][0])

    def large_table(self, name: str) -> str | None:
        for (table,) in self._run("SELECT tbl_name FROM sqlite_schema WHERE name = ?", [name]):
            if self._run(f"SELECT 1 FROM {quoted(table)} LIMIT 1 OFFSET {MAX_ROWS}"):
                return str(table)
        return None

    def dropped_with(self, kind: str, sql_name: str, column: str | None) -> list[DroppedObject]:
        if (name := self.resolve(sql_name)) is None:
            return []
        holds = kind == "column" or self.kind(name) in ("table", "virtual")
        return [DroppedObject(kind, name, True, name if holds else None, column)]

    def truncated_with(self, sql_name: str, *, cascade: bool) -> list[DroppedObject]:
        """SQLite has no TRUNCATE."""
        return []

    def row_count(self, name: str, column: str | None) -> RowCount:
        cells = quoted(column) if column else "*"
        return RowCount(*self._run(f"SELECT count(*), count({cells}) FROM {quoted(name)}")[0])

    def unique_keys(self, name: str) -> list[list[str]] | None:
        rows = self._run(_UNIQUE, [name])
        if any(
            column is None or collation.upper() not in ("BINARY", "NOCASE", "RTRIM")
            for _, column, collation in rows
        ):
            return None
        keys = [[row[1] for row in group] for _, group in groupby(rows, lambda row: row[0])]
        return [*keys, [rowid]] if (rowid := self.auto_increment_key(name)) else keys

    def auto_increment_key(self, name: str) -> str | None:
        key = [column[0] for column in self._run(_COLUMNS, [name]) if column[2]]
        indexed = self._run("SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", [name])
        return key[0] if key and not indexed else None

    def parents(self, name: str) -> list[str]:
        named = self._run('SELECT DISTINCT "table" FROM pragma_foreign_key_list(?)', [name])
        return list(filter(None, (self.resolve(quoted(parent)) for (parent,) in named)))

    def foreign_keys(self, name: str) -> list[ForeignKey]:
        listed = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
        primary = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
        found = []
        for _, pairs in groupby(self._run(listed, [name]), lambda row: row[0]):
            _, (written, *_), columns, referenced = map(list, zip(*pairs, strict=True))
            if parent := self.resolve(quoted(written)):
                if None in referenced:
                    referenced = [column for (column,) in self._run(primary, [parent])]
                found.append(ForeignKey(columns, parent, referenced))
        return found

    def reads_other_rows(self, name: str) -> bool:
        """Whether a trigger may depend on more than the row that fires it. A view always does."""
        triggers = "SELECT tbl_name, sql FROM sqlite_schema WHERE type = 'trigger' AND name = ?"
        for table, sql in self._run(triggers, [name]):
            keys = [key[0].lower() for key in self.unique_keys(table) or () if len(key) == 1]
            return trigger_reads_rows(sql, table, [*keys, *ROWID_NAMES])
        return True

    def partition_root(self, name: str) -> str:
        return name

    def detach_statements(self, name: str) -> list[str]:
        return []

    def has_unique_index(self, name: str) -> bool:
        return bool(self._run('SELECT 1 FROM pragma_index_list(?) WHERE "unique"', [name]))

    def nullable_key(self, name: str) -> list[str]:
        """Return the primary key's columns that may hold NULL."""
        columns = self._run(_COLUMNS, [name]) if self.hides_rowid(name) else []
        return [column[0] for column in columns if column[2] and not column[4]]

    def children(self, names: Collection[str]) -> list[str]:
        """Return the tables with a foreign key to any of these."""
        links = self._run(
            'SELECT DISTINCT s.name, f."table" FROM sqlite_schema s, '
            "pragma_foreign_key_list(s.name) f WHERE s.type = 'table'"
        )
        parents = {name.lower() for name in names}
        return sorted({child for child, parent in links if parent.lower() in parents})

    def violations(self, name: str) -> Counter[Row]:
        """Return a table's foreign key violations."""
        if self.kind(name) is None:
            return Counter()
        return Counter(self._run("SELECT * FROM pragma_foreign_key_check(?)", [name]))

    def version(self) -> int:
        """Return the schema version, which changes with every DDL statement and every VACUUM."""
        return int(self._run("PRAGMA schema_version")[0][0])

    def definition(self, name: str) -> Definition:
        definition = Definition(create=[])
        for kind, other, owner, sql in self._run(_OBJECTS):
            if other == name and kind != "trigger":
                definition.create.append(sql)
            elif owner.lower() == name.lower():
                definition.finish.append(sql)
            elif _refers(kind, sql, name):
                definition.dependents.append(f"the {kind} {other}")
        if self.kind(name) in _KINDS:
            definition.dependents.append("a virtual table's storage")
        children = (child for child in self.children([name]) if child != name)
        definition.dependents += [f"the table {child}" for child in children]
        if "autoincrement" in self.create_words(name):
            for counter, literal in self._run(
                "SELECT quote(seq), quote(name) FROM main.sqlite_sequence WHERE name = ?", [name]
            ):
                definition.counters += [
                    f"DELETE FROM sqlite_sequence WHERE name = {literal}",
                    f"INSERT INTO sqlite_sequence VALUES ({literal}, {counter})",
                ]
        return definition

    def differs_from_default(self, name: str, column: str) -> str:
        default = next(info[5] for info in self._run(_COLUMNS, [name]) if info[0] == column)
        first, *rest = tokens(default := default or "NULL", "sqlite")
        # In a DEFAULT clause a lone name is a string. Anywhere else it would be a column.
        if not rest and (first.kind == "name" or _BARE_TEXT.fullmatch(default)):
            text = default[1:-1].replace('""', '"') if first.kind == "name" else default
            default = "'" + text.replace("'", "''") + "'"
        return f"{quoted(column)} IS NOT ({default}) COLLATE BINARY"


def _refers(kind: str, sql: str, name: str) -> bool:
    """Whether a view, a trigger or a virtual table names a table. SQLite does not track this."""
    sql_words = [
        token.plain.strip("'") if kind == "table" else token.plain
        for token in tokens(sql, "sqlite")
    ]
    if kind == "table":
        pairs = zip(sql_words, sql_words[2:], strict=False)
        return sql_words[1] == "virtual" and ("content", name.lower()) in pairs
    return kind != "index" and name.lower() in sql_words[3:]
