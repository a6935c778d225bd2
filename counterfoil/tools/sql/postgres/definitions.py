"""Generating the DDL that rebuilds a table, an index or a view.

Any property that the DDL does not carry is listed as a trait.

Undo data of format 1 holds these lines, to compare with new ones, so their text must not change.
"""

import re

from counterfoil.tools.sql.adapter import Definition, Refused
from counterfoil.tools.sql.postgres.session import Session

_SUBJECT = """
WITH me AS (
  SELECT c.*, format('%I.%I', nspname, relname) AS name, relkind IN ('r', 'p', 'f') AS is_table,
    coalesce(' WITH (' || array_to_string(reloptions, ', ') || ')', '') AS options
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1::regclass
), columns AS (
  SELECT a.* FROM pg_attribute a, me WHERE attrelid = me.oid AND attnum > 0 AND NOT attisdropped
), sequences AS (
  SELECT seqrelid, seqrelid::regclass::text AS name, refobjsubid AS attnum,
    deptype = 'i' AS identity, format_type(seqtypid, NULL) AS type,
    format('START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s%s', seqstart, seqincrement,
           seqmin, seqmax, seqcache, CASE WHEN seqcycle THEN ' CYCLE' END) AS options
  FROM pg_sequence JOIN pg_depend ON (classid, objid) = ('pg_class'::regclass, seqrelid), me
  WHERE (refclassid, refobjid) = ('pg_class'::regclass, me.oid) AND deptype IN ('a', 'i')
), owned AS (
  SELECT oid, name, relowner, relacl FROM me
  UNION ALL
  SELECT c.oid, name, relowner, relacl FROM sequences JOIN pg_class c ON c.oid = seqrelid
), constraints AS (
  SELECT contype, conindid,
    format('ALTER TABLE %s ADD CONSTRAINT %I %s', name, conname, pg_get_constraintdef(k.oid)) AS sql
  FROM pg_constraint k, me WHERE conrelid = me.oid
), triggers AS (
  SELECT t.* FROM pg_trigger t, me WHERE tgrelid = me.oid AND NOT tgisinternal
)
"""
_COLUMNS = """
SELECT string_agg(concat_ws(' ',
  quote_ident(attname),
  format_type(atttypid, atttypmod),
  CASE WHEN attcollation <> typcollation THEN 'COLLATE ' || attcollation::regcollation END,
  CASE attgenerated WHEN '' THEN 'DEFAULT ' || pg_get_expr(adbin, adrelid)
    ELSE format('GENERATED ALWAYS AS (%s) %s', pg_get_expr(adbin, adrelid),
                CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END) END,
  (SELECT format('GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)',
                 CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, s.name, s.options)
   FROM sequences s WHERE s.attnum = a.attnum AND identity),
  CASE WHEN attnotnull THEN 'NOT NULL' END
), ', ' ORDER BY attnum)
FROM columns a JOIN pg_type t ON t.oid = atttypid
LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
"""
# Each query gives a rank and a line, and the lines are put in that order.
_CREATE = f"""
SELECT 1, format('CREATE SEQUENCE %s AS %s %s', name, type, options)
  FROM sequences WHERE NOT identity
UNION ALL SELECT 2, format('CREATE %sTABLE %s (%s)%s%s',
    CASE relpersistence WHEN 'u' THEN 'UNLOGGED ' END, name, ({_COLUMNS}),
    ' PARTITION BY ' || pg_get_partkeydef(oid), options)
  FROM me WHERE is_table
UNION ALL SELECT 2, pg_get_indexdef(oid) FROM me WHERE relkind IN ('i', 'I')
UNION ALL SELECT 2, format('CREATE %sVIEW %s%s AS %s',
    CASE relkind WHEN 'm' THEN 'MATERIALIZED ' END, name, options, rtrim(pg_get_viewdef(oid), ';'))
  FROM me WHERE relkind IN ('v', 'm')
UNION ALL SELECT 3, format('ALTER SEQUENCE %s OWNED BY %s.%I', s.name, me.name, attname)
  FROM sequences s JOIN columns USING (attnum), me WHERE NOT identity
UNION ALL SELECT 4, sql FROM constraints WHERE contype IN ('p', 'u', 'x')
UNION ALL SELECT 5, pg_get_indexdef(indexrelid)
  FROM pg_index, me WHERE indrelid = me.oid
  AND indexrelid NOT IN (SELECT conindid FROM constraints WHERE contype IN ('p', 'u', 'x'))
"""
_FINISH = """
SELECT 1, sql FROM constraints WHERE contype IN ('c', 'f')
UNION ALL SELECT 2, pg_get_triggerdef(oid) FROM triggers
UNION ALL SELECT 3, format('COMMENT ON %s IS %L',
    CASE WHEN objsubid > 0 THEN format('COLUMN %s.%I', name, attname)
         WHEN is_table THEN 'TABLE ' || name
         WHEN relkind = 'v' THEN 'VIEW ' || name ELSE 'INDEX ' || name END, description)
  FROM me, pg_description LEFT JOIN columns ON attnum = objsubid
  WHERE (classoid, objoid) = ('pg_class'::regclass, me.oid)
UNION ALL SELECT 4, format('GRANT %s%s ON %s TO %s%s',
    privilege_type, ' (' || quote_ident(attname) || ')', name,
    CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
    CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
  FROM (SELECT name, relowner, relacl, NULL AS attname FROM owned
        UNION ALL SELECT name, relowner, attacl, attname FROM columns, me) acls, aclexplode(relacl)
  WHERE grantee <> relowner
UNION ALL SELECT 5, format('ALTER TABLE %s OWNER TO %s', name, relowner::regrole)
  FROM me WHERE relkind NOT IN ('i', 'I')
"""
_TRAITS = """
SELECT DISTINCT 1, concat_ws(', ', pg_describe_object(classid, objid, objsubid),
    'on ' || quote_ident(attname),
    (SELECT min(description) FROM pg_description WHERE (classoid, objoid) = (classid, objid)))
  FROM pg_depend LEFT JOIN columns ON (attrelid, attnum) = (refobjid, refobjsubid), me
  WHERE deptype IN ('n', 'a') AND (
    refclassid = 'pg_class'::regclass AND refobjid IN (SELECT oid FROM owned)
    OR refclassid = 'pg_type'::regclass
      AND refobjid IN (reltype, (SELECT typarray FROM pg_type t WHERE t.oid = reltype)))
UNION ALL SELECT 2, 'its dependence on ' || pg_describe_object(refclassid, refobjid, 0)
  FROM pg_depend, me
  WHERE (classid, objid, objsubid) = ('pg_class'::regclass, me.oid, 0) AND is_table
UNION ALL SELECT 3, format('kind %s, row security %s %s, replica identity %s, storage %s %s',
    relkind, relrowsecurity, relforcerowsecurity, relreplident, reltablespace, relam)
  FROM me
UNION ALL SELECT 4, format('the storage settings of %I: %s %s %s',
    attname, attstorage, nullif(attstattarget, -1),
    -- The options that a user can set. A server may add others, which differ in every table.
    (SELECT array_agg(o) FROM unnest(attoptions) o WHERE starts_with(o, 'n_distinct')))
  FROM columns
UNION ALL SELECT 5, format('the trigger %I in the state %s', tgname, tgenabled) FROM triggers
UNION ALL SELECT 6, format('clustering on %s', indexrelid::regclass)
  FROM pg_index, me WHERE indrelid = me.oid AND indisclustered
UNION ALL SELECT 7, format('the table %s, which inherits %I', inhrelid::regclass, attname)
  FROM pg_inherits, columns, me WHERE inhparent = me.oid AND relkind = 'r'
UNION ALL SELECT 8, 'being valid' FROM pg_index, me WHERE indexrelid = me.oid AND indisvalid
"""
_VARCHAR = r"'(?:[^']|'')*'::character varying"
_VARCHAR_LIST = re.compile(rf"\((ARRAY\[{_VARCHAR}(?:, {_VARCHAR})*\])\)::text\[\]")


def normalised(line: str) -> str:
    """Normalise `varchar IN (...)`, which PostgreSQL prints differently after reading it back."""
    return _VARCHAR_LIST.sub(lambda found: re.sub(_VARCHAR, r"(\g<0>)::text", found[1]), line)


def read(session: Session, name: str) -> Definition:
    """Return the definition of the table, index or view with this name."""

    def lines(query: str) -> list[str]:
        rows = session.run(f"{_SUBJECT} {query} ORDER BY 1, 2", name)
        return [normalised(row[1]) for row in rows]

    definition = Definition(create=lines(_CREATE), finish=lines(_FINISH), traits=lines(_TRAITS))
    for sequence in lines("SELECT 1, name FROM sequences"):
        setting = "format('SELECT setval(%L, %s, %L)', $1::text, last_value, is_called)"
        try:
            with session.savepoint():
                definition.counters += session.run(f"SELECT {setting} FROM {sequence}", sequence)[0]
        except Refused:
            definition.dependents.append(f"the sequence {sequence}, which this role cannot read,")
    return definition
