"""What a PostgreSQL database says of its own schema."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from counterfoil.tools.sql.link import Definition, Entry
from counterfoil.tools.sql.postgres import definitions
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.rows import Row, Table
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
_KINDS = {
    **dict.fromkeys("rp", "table"),
    **dict.fromkeys("iI", "index"),
    "v": "view",
    "m": "materialized view",
    "S": "sequence",
    "f": "foreign table",
}
# Where there is no primary key, a unique index on required columns serves as one.
_RELATION = f"""
SELECT c.oid, {NAME}, c.relkind = 'p', pg_relation_size(c.oid) / current_setting('block_size')::int,
  has_table_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid),
  has_table_privilege(c.oid, 'INSERT'), has_any_column_privilege(c.oid, 'UPDATE'),
  has_table_privilege(c.oid, 'DELETE'),
  EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal AND tgenabled <> 'D'),
  c.relhasrules OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = c.oid AND NOT convalidated)
    OR EXISTS (SELECT FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
               WHERE tgrelid = c.oid AND prosrc ~* '(raise|assert)[[:space:]]')
    OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attidentity = 'a' AND NOT EXISTS
               (SELECT FROM pg_index
                WHERE indrelid = c.oid AND indisprimary AND attnum = ANY (indkey))),
  (SELECT coalesce(json_agg(json_build_array(attnum, attname, format_type(atttypid, atttypmod))
                            ORDER BY attnum), '[]')
   FROM pg_attribute
   WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
  (SELECT to_json((indkey::int2[])[0:indnkeyatts - 1]) FROM pg_index
   WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
     AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid
                     AND attnum = ANY (indkey) AND (NOT attnotnull OR attgenerated <> ''))
   ORDER BY indisprimary DESC, indkey::text LIMIT 1)
FROM {RELATIONS} WHERE c.relkind IN ('r', 'p') AND c.oid =
"""
# A default that calls a function, other than to cast, may give another value each time.
_DEFAULT = """
SELECT format_type(atttypid, atttypmod), pg_get_expr(adbin, adrelid),
  adbin::text ~ 'SQLVALUEFUNCTION|COERCEVIAIO|:funcformat [03]'
FROM pg_attribute
LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE attrelid = $1::regclass AND attname = $2
"""


@dataclass(frozen=True)
class Relation:
    """A table, or a partitioned one with all its partitions."""

    oid: str
    table: Table
    partitioned: bool
    pages: int
    readable: bool
    can_undo: set[str]
    """The kinds of change whose opposite this role may make."""
    triggers: bool
    fussy: bool
    """It may refuse an undo: it has rules, a trigger that raises errors, a column that cannot be
    set, or a constraint that the rows from before it need not meet."""

    @property
    def source(self) -> str:
        return f"{'' if self.partitioned else 'ONLY '}{self.table.name}"

    @property
    def cells(self) -> list[str]:
        return [quoted(column) for column in self.table.columns]

    def saved(self, at: int, place: int) -> str:
        """Column `at`, taken from a place in the JSON array that is `saved.cells`."""
        return f"(saved.cells->>{place})::{self.table.types[at]}"

    def having_keys(self, rows: Sequence[Row]) -> tuple[str, str]:
        """A condition, and its one parameter."""
        key = self.table.key
        columns = ", ".join(quoted(self.table.columns[at]) for at in key)
        values = ", ".join(self.saved(at, place) for place, at in enumerate(key))
        condition = f"({columns}) IN (SELECT {values} FROM jsonb_array_elements($1) saved(cells))"
        return condition, compact([self.table.key_of(row) for row in rows])


class PostgresCatalog:
    def __init__(self, session: Session) -> None:
        self._session = session

    def spelling(self, name: str) -> str:
        return name

    def outline(self) -> dict[str, Entry]:
        return {
            name: Entry(
                kind="partition" if part == "t" and kind in "rp" else _KINDS[kind],
                bare=bare,
                columns=json.loads(columns),
                storage=storage,
            )
            for name, kind, part, bare, storage, columns in self._session.run(_OUTLINE)
        }

    def named(self, name: str) -> Relation | None:
        return self._relation("to_regclass($1)", name)

    def numbered(self, oid: str) -> Relation | None:
        return self._relation("$1", oid)

    def _relation(self, test: str, value: str) -> Relation | None:
        for oid, name, split, pages, *flags, columns, key in self._session.run(
            _RELATION + test, value
        ):
            readable, inserts, updates, deletes, triggers, fussy = (flag == "t" for flag in flags)
            numbers, names, types = ([each[at] for each in json.loads(columns)] for at in range(3))
            places = [numbers.index(number) for number in json.loads(key or "[]")]
            table = Table(name=name, columns=names, types=types, key=places, keyless=not places)
            able = {"deleted": inserts, "updated": updates, "inserted": deletes}
            can_undo = {kind for kind in able if able[kind]}
            return Relation(
                oid, table, split == "t", int(pages or 0), readable, can_undo, triggers, fussy
            )
        return None

    def table(self, name: str) -> Table | None:
        relation = self.named(name)
        return relation.table if relation else None

    def definition(self, name: str) -> Definition:
        return definitions.read(self._session, name)

    def unlike_default(self, name: str, column: str) -> str:
        ((kind, default, varies),) = self._session.run(_DEFAULT, name, column)
        if varies == "t":
            return "true"
        if default is None:
            return f"{quoted(column)}::text IS NOT NULL"
        # As text, because not every type can be compared.
        return f"{quoted(column)}::text IS DISTINCT FROM ({default})::{kind}::text"
