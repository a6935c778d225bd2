"""Reading a PostgreSQL database's schema from its system catalogs."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from counterfoil.tools.sql.adapter import (
    Definition,
    DroppedObject,
    ForeignKey,
    Refused,
    RowCount,
    SchemaObject,
)
from counterfoil.tools.sql.postgres import definitions, drop_impact
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.rows import MAX_ROWS, Row, Table
from counterfoil.tools.sql.tokens import quoted
from counterfoil.tools.sql.values import compact

NAME = "format('%I.%I', n.nspname, c.relname)"
RELATIONS = "pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"

_OUTLINE = f"""
SELECT {NAME}, c.relkind, c.relispartition, quote_ident(c.relname), c.relfilenode,
  (SELECT coalesce(json_agg(ARRAY[attname::text, format_type(atttypid, atttypmod)]
                            ORDER BY attnum), '[]')
   FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
FROM {RELATIONS}
WHERE n.nspname !~ '^pg_' AND n.nspname <> 'information_schema' AND c.relkind <> 'c'
ORDER BY 1
"""
_USABLE = f"""
SELECT {NAME} FROM {RELATIONS} LEFT JOIN pg_index ON indexrelid = c.oid,
  coalesce(indrelid, c.oid) owner(id)
WHERE has_schema_privilege(n.oid, 'USAGE') AND (pg_has_role(c.relowner, 'USAGE')
  OR has_table_privilege(id, 'DELETE, TRUNCATE')
  OR has_any_column_privilege(id, 'SELECT, INSERT, UPDATE'))
ORDER BY array_position(current_schemas(false), n.nspname), 1
"""
_KINDS = {
    **dict.fromkeys("rp", "table"),
    **dict.fromkeys("iI", "index"),
    "v": "view",
    "m": "materialized view",
    "S": "sequence",
    "f": "foreign table",
}
# A domain's constraint may apply to a column through an array or another type. In these queries, an
# OID of 16384 or more means an object that is not built in.
_CONSTRAINT_APPLIES = """
conrelid = ANY (parts) OR contypid >= 16384
  AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND atttypid >= 16384)
"""
# A check that calls the clock or user-defined code may refuse rows that it once accepted.
_MAY_CHANGE = """
conbin::text ~ 'SQLVALUEFUNCTION' OR EXISTS (
  SELECT FROM regexp_matches(conbin::text, 'funcid ([0-9]+)', 'g') id
  JOIN pg_proc p ON p.oid = id[1]::oid WHERE provolatile <> 'i' OR p.oid >= 16384)
"""
# Where there is no primary key, a unique index on required columns serves as one.
_RELATION = f"""
SELECT c.oid, {NAME}, c.relkind = 'p', pg_relation_size(c.oid) / current_setting('block_size')::int,
  has_table_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid),
  has_table_privilege(c.oid, 'SELECT') AND row_security_active(c.oid),
  has_table_privilege(c.oid, 'INSERT'), has_any_column_privilege(c.oid, 'UPDATE'),
  has_table_privilege(c.oid, 'DELETE'),
  c.relhasrules
    OR NOT has_table_privilege(c.oid, 'UPDATE') AND has_any_column_privilege(c.oid, 'UPDATE')
    OR EXISTS (SELECT FROM pg_constraint
               WHERE ({_CONSTRAINT_APPLIES}) AND (NOT convalidated OR {_MAY_CHANGE}))
    OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attidentity = 'a' AND NOT EXISTS
               (SELECT FROM pg_index
                WHERE indrelid = c.oid AND indisprimary AND attnum = ANY (indkey))),
  (SELECT json_agg(prosrc) FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
   WHERE tgrelid = ANY (parts) AND NOT tgisinternal AND tgenabled <> 'D'),
  (SELECT json_agg(attname) FROM pg_index JOIN pg_attribute ON attrelid = indrelid
   WHERE indrelid = ANY (parts) AND (indisunique OR indisexclusion) AND attnum > 0
     AND (attnum = ANY (indkey) OR indexprs IS NOT NULL OR indpred IS NOT NULL)),
  (SELECT coalesce(json_agg(json_build_array(attnum, attname, format_type(atttypid, atttypmod))
                            ORDER BY attnum), '[]')
   FROM pg_attribute
   WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
  (SELECT to_json((indkey::int2[])[0:indnkeyatts - 1]) FROM pg_index
   WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
     AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid
                     AND attnum = ANY (indkey) AND (NOT attnotnull OR attgenerated <> ''))
   ORDER BY indisprimary DESC, indkey::text LIMIT 1)
FROM {RELATIONS},
  LATERAL (SELECT c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid))) tree(parts)
WHERE c.relkind IN ('r', 'p') AND c.oid =
"""
# A default that calls a function, other than to cast, may give another value each time.
_DEFAULT = """
SELECT format_type(atttypid, atttypmod), pg_get_expr(adbin, adrelid),
  adbin::text ~ 'SQLVALUEFUNCTION|COERCEVIAIO|:funcformat [03]'
FROM pg_attribute
LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE attrelid = $1::regclass AND attname = $2
"""
_CODE = """
SELECT pg_get_viewdef(oid) FROM pg_class WHERE relkind IN ('v', 'm')
  AND oid IN (SELECT to_regclass(name) FROM json_array_elements_text($1) name)
UNION ALL SELECT CASE prosrc WHEN '' THEN pg_get_functiondef(oid) ELSE prosrc END FROM pg_proc
WHERE oid >= 16384 AND lower(proname) IN (SELECT json_array_elements_text($2))
"""
# A foreign key to a partitioned table depends on each partition, until that is detached.
_DETACH = """
SELECT format('ALTER TABLE %s DETACH PARTITION %s', inhparent::regclass, inhrelid::regclass)
FROM pg_inherits WHERE inhrelid = $1::regclass
  AND EXISTS (SELECT FROM pg_constraint WHERE confrelid = inhrelid AND conparentid <> 0)
"""
_COLUMNS = """
SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
"""
_TABLE_OF = """
SELECT coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = $1::regclass), $1)::regclass
"""
_UNIQUE = """
SELECT (SELECT json_agg(attname ORDER BY attname) FROM pg_attribute
        WHERE attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])),
  indisexclusion OR indexprs IS NOT NULL OR to_jsonb(i) @> '{"indnullsnotdistinct": true}'
FROM pg_index i WHERE (indisunique OR indisexclusion)
  AND indrelid = ANY ($1::regclass::oid || ARRAY(SELECT relid::oid FROM pg_partition_tree($1)))
"""
_AUTO_INCREMENT = """
SELECT attname FROM pg_index JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
WHERE indrelid = $1::text::regclass AND indisprimary AND indnkeyatts = 1
  AND pg_get_serial_sequence($1, attname) IS NOT NULL
"""
_PARENTS = f"""
SELECT {NAME} FROM {RELATIONS}
WHERE c.oid IN (SELECT confrelid FROM pg_constraint WHERE conrelid = $1::regclass)
"""
_FOREIGN_KEYS = f"""
SELECT (SELECT json_agg(attname ORDER BY at) FROM pg_attribute
        JOIN unnest(conkey) WITH ORDINALITY key(attnum, at) USING (attnum)
        WHERE attrelid = conrelid),
  {NAME},
  (SELECT json_agg(attname ORDER BY at) FROM pg_attribute
   JOIN unnest(confkey) WITH ORDINALITY key(attnum, at) USING (attnum) WHERE attrelid = confrelid)
FROM pg_constraint, {RELATIONS}
WHERE conrelid = ANY ($1::regclass::oid || ARRAY(SELECT relid::oid FROM pg_partition_tree($1)))
  AND conparentid = 0 AND c.oid = coalesce(pg_partition_root(confrelid), confrelid)
"""


@dataclass(frozen=True)
class Relation:
    """A table, or a partitioned one with all its partitions."""

    oid: str
    table: Table
    partitioned: bool
    pages: int
    readable: bool
    secured: bool
    """The role may read the table, but only through its policies."""
    can_undo: set[str]
    """The kinds of change that this role has the privileges to undo."""
    triggers: list[str]
    """The source code of the table's trigger functions."""
    may_refuse_undo: bool
    """The table has rules, a column that cannot be set, or a constraint that old rows may fail."""
    unique: set[str]
    """The columns that a unique or exclusion index may depend on."""

    @property
    def source(self) -> str:
        """The table as it is written after FROM, without any tables that inherit from it."""
        return f"{'' if self.partitioned else 'ONLY '}{self.table.name}"

    @property
    def cells(self) -> list[str]:
        """The quoted names of the columns."""
        return [quoted(column) for column in self.table.columns]

    def saved(self, pos: int, element: int) -> str:
        """Return SQL that reads column `pos` from an element of the JSON array `saved.cells`."""
        return f"(saved.cells->>{element})::{self.table.types[pos]}"

    def key_condition(self, rows: Sequence[Row]) -> tuple[str, str]:
        """Return a condition that selects the rows with these rows' keys, and its one parameter."""
        key = self.table.key
        columns = ", ".join(quoted(self.table.columns[pos]) for pos in key)
        values = ", ".join(self.saved(pos, element) for element, pos in enumerate(key))
        condition = f"({columns}) IN (SELECT {values} FROM jsonb_array_elements($1) saved(cells))"
        return condition, compact([self.table.key_of(row) for row in rows])


class PostgresCatalog:
    """The `Catalog` of a PostgreSQL database."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def sql_name(self, name: str) -> str:
        return name

    def outline(self) -> dict[str, SchemaObject]:
        return {
            name: SchemaObject(
                kind="partition" if part == "t" and kind in "rp" else _KINDS[kind],
                bare=bare,
                columns=json.loads(columns),
                storage=storage,
            )
            for name, kind, part, bare, storage, columns in self._session.run(_OUTLINE)
        }

    def usable_outline(self) -> dict[str, SchemaObject]:
        outline = self.outline()
        return {name: outline[name] for (name,) in self._session.run(_USABLE) if name in outline}

    def by_name(self, name: str) -> Relation | None:
        return self._relation("to_regclass($1)", name)

    def by_oid(self, oid: str) -> Relation | None:
        return self._relation("$1", oid)

    def _relation(self, test: str, value: str) -> Relation | None:
        for (
            oid,
            name,
            partitioned,
            pages,
            *flags,
            trigger_code,
            unique,
            columns,
            key,
        ) in self._session.ask(_RELATION + test, value):
            readable, secured, inserts, updates, deletes, may_refuse_undo = (
                flag == "t" for flag in flags
            )
            numbers, names, types = (
                [column[pos] for column in json.loads(columns)] for pos in range(3)
            )
            positions = [numbers.index(number) for number in json.loads(key or "[]")]
            table = Table(
                name=name, columns=names, types=types, key=positions, keyless=not positions
            )
            allowed = {"deleted": inserts, "updated": updates, "inserted": deletes}
            can_undo = {kind for kind in allowed if allowed[kind]}
            head = (oid, table, partitioned == "t", int(pages or 0), readable, secured, can_undo)
            return Relation(
                *head,
                json.loads(trigger_code or "[]"),
                may_refuse_undo,
                {*json.loads(unique or "[]")},
            )
        return None

    def table(self, name: str) -> Table | None:
        relation = self.by_name(name)
        return relation.table if relation else None

    def definition(self, name: str) -> Definition:
        return definitions.read(self._session, name)

    def resolve(self, sql_name: str) -> str | None:
        named = f"SELECT {NAME} FROM {RELATIONS} WHERE c.oid = to_regclass($1)"
        with suppress(Refused), self._session.savepoint():
            return next((row[0] for row in self._session.run(named, sql_name)), None)
        return None

    def source_code(self, views: Collection[str], functions: Collection[str]) -> list[str]:
        if not (views or functions):
            return []
        return [
            row[0] for row in self._session.run(_CODE, compact([*views]), compact([*functions]))
        ]

    def columns(self, name: str) -> dict[str, str]:
        return dict(self._session.run(_COLUMNS, name))

    def size(self, name: str) -> int:
        return int(self._session.run("SELECT pg_table_size($1::regclass)", name)[0][0])

    def large_table(self, name: str) -> str | None:
        ((table,),) = self._session.run(_TABLE_OF, name)
        return table if drop_impact.estimated_rows(self._session, table) > MAX_ROWS else None

    def dropped_with(self, kind: str, sql_name: str, column: str | None) -> list[DroppedObject]:
        return drop_impact.dropped_with(self._session, kind, sql_name, column)

    def truncated_with(self, sql_name: str, *, cascade: bool) -> list[DroppedObject]:
        return drop_impact.truncated_with(self._session, sql_name, cascade)

    def row_count(self, name: str, column: str | None) -> RowCount:
        return drop_impact.row_count(self._session, name, column)

    def unique_keys(self, name: str) -> list[list[str]] | None:
        rows = self._session.run(_UNIQUE, name)
        return (
            None
            if any(inexact == "t" for _, inexact in rows)
            else [json.loads(key) for key, _ in rows]
        )

    def auto_increment_key(self, name: str) -> str | None:
        return next((row[0] for row in self._session.run(_AUTO_INCREMENT, name)), None)

    def parents(self, name: str) -> list[str]:
        return [row[0] for row in self._session.run(_PARENTS, name)]

    def foreign_keys(self, name: str) -> list[ForeignKey]:
        return [
            ForeignKey(json.loads(columns), parent, json.loads(referenced))
            for columns, parent, referenced in self._session.run(_FOREIGN_KEYS, name)
        ]

    def partition_root(self, name: str) -> str:
        query = f"SELECT {NAME} FROM {RELATIONS} WHERE c.oid = pg_partition_root(to_regclass($1))"
        return next((row[0] for row in self._session.run(query, name)), name)

    def detach_statements(self, name: str) -> list[str]:
        return [row[0] for row in self._session.run(_DETACH, name)]

    def differs_from_default(self, name: str, column: str) -> str:
        ((kind, default, varies),) = self._session.run(_DEFAULT, name, column)
        if varies == "t":
            return "true"
        if default is None:
            return f"{quoted(column)}::text IS NOT NULL"
        # Compare as text, because not every type has an equality operator.
        return f"{quoted(column)}::text IS DISTINCT FROM ({default})::{kind}::text"
