"""What a DROP or a TRUNCATE would remove, and how much a table holds, found without blocking."""

from contextlib import suppress

from counterfoil.tools.sql.adapter import DroppedObject, Refused, RowCount
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.tokens import quoted

_COUNTED_BYTES = 64 * 1024 * 1024
"""A table larger than this is not counted. Its rows are estimated from the server's statistics."""

_RELATION = "SELECT 'pg_class'::regclass, to_regclass($1), 0"
_ROUTINE = """
SELECT 'pg_proc'::regclass,
  CASE WHEN $1 ~ '[(]' THEN to_regprocedure($1)::oid ELSE to_regproc($1)::oid END, 0
"""
_NAMED = {
    **dict.fromkeys(("table", "view", "materialized view", "foreign table"), _RELATION),
    **dict.fromkeys(("index", "sequence"), _RELATION),
    **dict.fromkeys(("function", "procedure", "routine"), _ROUTINE),
    **dict.fromkeys(("type", "domain"), "SELECT 'pg_type'::regclass, to_regtype($1), 0"),
    "schema": "SELECT 'pg_namespace'::regclass, to_regnamespace($1), 0",
    "column": "SELECT 'pg_class'::regclass, attrelid, attnum FROM pg_attribute WHERE attname = $2 "
    "AND attrelid = to_regclass($1)",
    "extension": "SELECT tableoid, oid, 0 FROM pg_extension WHERE extname = (parse_ident($1))[1]",
    "owned by": """
        SELECT classid, objid, 0 FROM pg_shdepend JOIN pg_database d ON d.oid = dbid
        WHERE datname = current_database() AND deptype = 'o' AND refobjid = to_regrole(
          CASE WHEN $1 ~* '^(current|session)_(user|role)$' THEN quote_ident(user) ELSE $1 END)""",
}
# A dependent that is part of another object, as a view's rule is, is replaced by that object. The
# parts of a dropped object are not listed.
_DROPPED = """
WITH RECURSIVE named AS (SELECT a::oid, b::oid, c::int FROM ({}) each(a, b, c) WHERE b <> 0),
dropped(class, id, sub) AS (
  SELECT * FROM named
  UNION SELECT coalesce(whole.refclassid, d.classid), coalesce(whole.refobjid, d.objid),
    coalesce(whole.refobjsubid, d.objsubid)
  FROM dropped JOIN pg_depend d
    ON (d.refclassid, d.refobjid) = (class, id) AND sub IN (0, d.refobjsubid)
  LEFT JOIN pg_depend whole ON d.deptype = 'n'
    AND (whole.classid, whole.objid, whole.objsubid, whole.deptype) = (d.classid, d.objid, 0, 'i'))
SELECT o.type, o.identity, (class, id, sub) IN (TABLE named) AND $3::bool,
  CASE WHEN relkind IN ('r', 'm') OR relkind = 'p' AND sub > 0
    THEN format('%s.%I', o.schema, relname) END, attname
FROM dropped x CROSS JOIN pg_identify_object(class, id, sub) o
LEFT JOIN pg_class c ON (c.tableoid, c.oid) = (class, id)
LEFT JOIN pg_attribute ON (attrelid, attnum) = (c.oid, sub)
WHERE (sub = 0 OR (class, id, 0) NOT IN (TABLE dropped) AND NOT relispartition)
  AND o.type <> 'default value' AND $2::text IS NOT NULL
  AND (relkind IN ('r', 'p') OR NOT EXISTS (
    SELECT FROM pg_depend d WHERE (d.classid, d.objid) = (x.class, x.id)
      AND deptype IN ('a', 'i', 'e') AND (refclassid, refobjid, 0) IN (TABLE dropped)))
ORDER BY o.type <> 'table', 1, 2
"""
_TRUNCATED = """
WITH RECURSIVE emptied(id) AS (
  SELECT to_regclass($1)::oid
  UNION SELECT child FROM emptied JOIN (
    SELECT inhparent, inhrelid FROM pg_inherits
    UNION ALL SELECT confrelid, conrelid FROM pg_constraint WHERE $2::bool) each(parent, child)
  ON parent = id)
SELECT format('%I.%I', nspname, relname) FROM emptied JOIN pg_class c ON c.oid = id
JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'r'
"""
_STATISTICS = """
SELECT sum(pg_relation_size(c.oid)), sum(n), sum(n * (1 - coalesce(null_frac, 0)))::int8
FROM pg_class c CROSS JOIN LATERAL (
  SELECT CASE WHEN reltuples > 0 THEN reltuples::int8 ELSE pg_stat_get_live_tuples(c.oid) END) e(n)
JOIN pg_namespace s ON s.oid = relnamespace
LEFT JOIN pg_stats ON (schemaname, tablename, attname, inherited) = (nspname, relname, $2, false)
WHERE c.oid = ANY ($1::regclass::oid || ARRAY(SELECT relid::oid FROM pg_partition_tree($1)))
  AND relkind <> 'p'
"""
_PLAIN_KINDS = {"table column": "column", "table constraint": "constraint"}


def dropped_with(
    session: Session, kind: str, sql_name: str, column: str | None
) -> list[DroppedObject]:
    """Return an object and all that would be dropped with it. Empty if that is not known."""
    rows = []
    # If the name cannot be looked up, the statement itself will report the error.
    with suppress(Refused), session.savepoint(keep=False):
        if kind in _NAMED:
            query = _DROPPED.format(_NAMED[kind])
            rows = session.run(query, sql_name, column or "", str(kind != "owned by"))
    return [
        DroppedObject(
            _PLAIN_KINDS.get(what) or what, name.replace("public.", ""), named == "t", *place
        )
        for what, name, named, *place in rows
    ]


def truncated_with(session: Session, sql_name: str, cascade: bool) -> list[DroppedObject]:
    """Return the tables that a TRUNCATE would empty."""
    names = session.run(_TRUNCATED, sql_name, str(cascade))
    return [DroppedObject("table", name, True, name) for (name,) in names]


def estimated_rows(session: Session, table: str) -> int:
    """Return a table's rows as the server's statistics give them, without reading it."""
    return int(session.run(_STATISTICS, table, "")[0][1] or 0)


def row_count(session: Session, table: str, column: str | None) -> RowCount:
    """Count a table's own rows, or a column's values in the table and all that inherit from it."""
    ((size, rows, filled),) = session.run(_STATISTICS, table, column or "")
    if int(size or 0) <= _COUNTED_BYTES:
        source = f"count({quoted(column)}) FROM" if column else "count(*) FROM ONLY"
        with suppress(Refused), session.savepoint(keep=False):
            ((rows, filled),) = session.run(f"SELECT count(*), {source} {table}")
            return RowCount(int(rows), int(filled))
    return RowCount(int(rows or 0), int(filled or 0), estimated=True)
