"""The queries that give a PostgreSQL schema as parts, each with the SQL that makes and removes it.

A property that has no SQL here is still part of some state, so a change to it fails the trial undo.
A write to a catalog that is not in `CATALOGS` makes a statement irreversible.
"""

CATALOGS = {
    f"pg_catalog.pg_{name}"
    for name in (
        *("attrdef", "attribute", "class", "constraint", "default_acl", "depend", "description"),
        *("enum", "extension", "index", "inherits", "init_privs", "namespace", "partitioned_table"),
        *("policy", "proc", "rewrite", "sequence", "shdepend", "statistic", "statistic_ext"),
        *("statistic_ext_data", "trigger", "type"),
    )
}

# An OID of 16384 or more is not built in. An object's id is "catalog:oid:column".
# Unless it is NULL, the parameter lists the relations to read.
_OBJECTS = """
WITH member AS (SELECT classid, objid, refobjid FROM pg_depend WHERE deptype = 'e'),
space AS (
  SELECT oid, tableoid, nspname, quote_ident(nspname) AS name, nspowner, nspacl FROM pg_namespace
  WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
), rel AS (
  SELECT c.*, c.tableoid AS class, s.name AS space, format('%s.%I', s.name, relname) AS name,
    CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' WHEN 'S' THEN 'SEQUENCE'
      WHEN 'i' THEN 'INDEX' WHEN 'I' THEN 'INDEX' WHEN 'c' THEN 'TYPE' ELSE 'TABLE' END AS word
  FROM pg_class c JOIN space s ON s.oid = relnamespace
  WHERE (c.tableoid, c.oid) NOT IN (SELECT classid, objid FROM member)
    AND ($1::oid[] IS NULL OR c.oid = ANY ($1) OR relkind = 'c')
), col AS (
  SELECT a.*, relkind, r.name AS tab, r.name || '.' || attname AS name, r.word, relowner,
    format('ALTER %s %s ALTER %I', word, r.name, attname) AS alter_it, typstorage,
    format_type(atttypid, atttypmod) || CASE WHEN attcollation <> typcollation
      THEN ' COLLATE ' || attcollation::regcollation ELSE '' END AS type,
    d.oid AS default_id, pg_get_expr(adbin, adrelid) AS expression, to_jsonb(a) AS more,
    CASE WHEN attgenerated <> '' THEN format(' GENERATED ALWAYS AS (%s) %s',
      pg_get_expr(adbin, adrelid), CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END)
      ELSE '' END AS generation
  FROM rel r JOIN pg_attribute a ON attrelid = r.oid JOIN pg_type t ON t.oid = atttypid
  LEFT JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum)
  WHERE attnum > 0 AND NOT attisdropped AND word NOT IN ('INDEX', 'SEQUENCE')
), listed AS (
  SELECT attrelid, string_agg(format('%I %s%s', attname, type, generation), ', ' ORDER BY attnum)
    FILTER (WHERE attislocal) AS columns
  FROM col GROUP BY 1
), seq AS (
  SELECT r.*, deptype, c.tab, c.attname, c.attrelid, c.attnum, format_type(seqtypid, NULL) AS type,
    format('START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s %sCYCLE', seqstart,
      seqincrement, seqmin, seqmax, seqcache, CASE WHEN NOT seqcycle THEN 'NO ' END) AS options
  FROM rel r JOIN pg_sequence ON seqrelid = r.oid
  LEFT JOIN pg_depend ON (classid, objid, refclassid) = (class, r.oid, class)
    AND deptype IN ('a', 'i')
  LEFT JOIN col c ON (attrelid, attnum) = (refobjid, refobjsubid)
), typ AS (
  SELECT t.*, t.tableoid AS class, s.name AS space, format('%s.%I', s.name, typname) AS name
  FROM pg_type t JOIN space s ON s.oid = typnamespace
  WHERE (t.tableoid, t.oid) NOT IN (SELECT classid, objid FROM member) AND (
    typtype IN ('e', 'd') OR typrelid IN (SELECT oid FROM rel WHERE relkind = 'c')
    OR typrelid = 0 AND typelem = 0)
), fun AS (
  SELECT p.*, p.tableoid AS class, s.name AS space,
    format('%s.%I(%s)', s.name, proname, oidvectortypes(proargtypes)) AS name,
    CASE WHEN prokind <> 'a' THEN pg_get_functiondef(p.oid) ELSE '' END AS sql
  FROM pg_proc p JOIN space s ON s.oid = pronamespace
  WHERE p.oid >= 16384 AND (p.tableoid, p.oid) NOT IN (SELECT classid, objid FROM member)
), owned(class, oid, sub, kind, name, tab, target, owner, acl) AS (
  SELECT class, oid, 0, CASE word WHEN 'SEQUENCE' THEN 'sequence' ELSE lower(word) END, name,
    coalesce(tab, name),
    CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, relowner,
    coalesce(relacl, acldefault(CASE relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", relowner))
    FROM rel LEFT JOIN (SELECT oid, tab FROM seq) seq USING (oid)
    WHERE word NOT IN ('INDEX', 'TYPE')
  UNION ALL SELECT class, oid, 0, 'function', name, '', 'ROUTINE', proowner,
    coalesce(proacl, acldefault('f', proowner)) FROM fun
  UNION ALL SELECT class, oid, 0, 'type', name, '', 'TYPE', typowner,
    coalesce(typacl, acldefault('T', typowner)) FROM typ
  UNION ALL SELECT tableoid, oid, 0, 'schema', name, '', 'SCHEMA', nspowner,
    coalesce(nspacl, acldefault('n', nspowner)) FROM space
), defaults AS (
  -- A row for all schemas takes the place of the built-in privileges, so it is compared to them.
  SELECT defaclrole, concat('new ', lower(kinds), scope) AS name, kinds,
    format('ALTER DEFAULT PRIVILEGES%s ', scope) AS scope,
    (SELECT array_agg(item) FROM unnest(defaclacl) item WHERE NOT item = ANY (usual)) AS given,
    (SELECT array_agg(item) FROM unnest(usual) item WHERE NOT item = ANY (defaclacl)) AS withheld
  FROM pg_default_acl, concat(' FOR ROLE ', defaclrole::regrole,
    ' IN SCHEMA ' || nullif(defaclnamespace, 0)::regnamespace) scope, LATERAL (SELECT
    (ARRAY['TABLES', 'SEQUENCES', 'FUNCTIONS', 'TYPES', 'SCHEMAS', 'LARGE OBJECTS'])
      [strpos('rSfTnL', defaclobjtype::text)],
    CASE defaclnamespace WHEN 0 THEN acldefault(replace(defaclobjtype::text, 'S', 's')::"char",
      defaclrole) ELSE '{}' END) each(kinds, usual)
)
"""
_ROLE = "CASE {0} WHEN 0 THEN 'PUBLIC' ELSE {0}::regrole::text END"
# Each query gives a part's kind, name, table, state, create and drop, and then as an array its bare
# name, id, storage, rename and schema, and the id of a part that it needs.
_RELATIONS = """
SELECT 'table', name, name, head || tail,
  CASE WHEN relkind <> 'f' THEN format('CREATE %sTABLE %s %s%s',
    CASE relpersistence WHEN 'u' THEN 'UNLOGGED ' END, name,
    CASE WHEN relispartition
      THEN format('PARTITION OF %s %s', parents, pg_get_expr(relpartbound, oid))
      ELSE format('(%s)%s', columns, ' INHERITS (' || parents || ')') END, tail) END,
  'DROP TABLE ' || name,
  ARRAY[relname, class || ':' || oid || ':0', relfilenode::text,
        format('ALTER TABLE %s RENAME TO', name), space]
FROM rel LEFT JOIN listed ON attrelid = oid, LATERAL (
  SELECT concat(relkind, ' ', nullif(reloftype, 0)::regtype, ' ',
                (SELECT amname FROM pg_am WHERE oid = relam)),
    coalesce(' PARTITION BY ' || pg_get_partkeydef(oid), ''),
    (SELECT string_agg(inhparent::regclass::text, ', ' ORDER BY inhseqno)
     FROM pg_inherits WHERE inhrelid = oid)) each(head, tail, parents)
WHERE word = 'TABLE'
UNION ALL SELECT 'parent', format('%s of %s', inhparent::regclass, name), name, link,
  CASE WHEN relispartition THEN format('ALTER TABLE %s ATTACH PARTITION %s %s',
    inhparent::regclass, name, link)
    ELSE format('ALTER TABLE %s INHERIT %s', name, inhparent::regclass) END,
  CASE WHEN relispartition THEN format('ALTER TABLE %s DETACH PARTITION %s',
    inhparent::regclass, name)
    ELSE format('ALTER TABLE %s NO INHERIT %s', name, inhparent::regclass) END,
  ARRAY[inhparent::regclass::text]
FROM rel JOIN pg_inherits ON inhrelid = oid, concat(pg_get_expr(relpartbound, oid)) link
WHERE word = 'TABLE'
UNION ALL SELECT lower(word), name, name, sql,
  format('CREATE %s %s AS %s%s', word, name, sql,
    CASE WHEN relkind = 'm' AND NOT relispopulated THEN ' WITH NO DATA' END),
  format('DROP %s %s', word, name),
  ARRAY[relname, class || ':' || oid || ':0', relfilenode::text,
        format('ALTER %s %s RENAME TO', word, name), space]
FROM rel, rtrim(pg_get_viewdef(oid), ';') sql WHERE relkind IN ('v', 'm')
UNION ALL SELECT 'index', r.name, t.name,
  sql || CASE WHEN NOT indisvalid THEN ' (invalid)' ELSE '' END,
  CASE WHEN indisvalid THEN replace(sql, ' ON ONLY ', ' ON ') ELSE sql END, 'DROP INDEX ' || r.name,
  ARRAY[r.relname, r.class || ':' || r.oid || ':0', '', format('ALTER INDEX %s RENAME TO', r.name)]
FROM rel r JOIN pg_index ON indexrelid = r.oid JOIN rel t ON t.oid = indrelid,
  pg_get_indexdef(r.oid) sql
WHERE r.oid NOT IN (SELECT conindid FROM pg_constraint WHERE contype IN ('p', 'u', 'x'))
UNION ALL SELECT 'sequence', name, coalesce(tab, name), '',
  CASE WHEN deptype IS DISTINCT FROM 'i'
    THEN format('CREATE SEQUENCE %s AS %s %s', name, type, options) END,
  CASE WHEN deptype IS DISTINCT FROM 'i' THEN 'DROP SEQUENCE IF EXISTS ' || name END,
  ARRAY[relname, class || ':' || oid || ':0', relfilenode::text,
        format('ALTER SEQUENCE %s RENAME TO', name), space]
FROM seq
"""
_COLUMNS = """
SELECT CASE generation WHEN '' THEN 'column' ELSE 'generated column' END, name, tab,
  type || generation,
  CASE WHEN attislocal
    THEN format('ALTER TABLE %s ADD %I %s%s', tab, attname, type, generation) END,
  CASE WHEN attislocal THEN format('ALTER TABLE %s DROP %I', tab, attname) END,
  ARRAY[attname, 'pg_class'::regclass::oid || ':' || attrelid || ':' || attnum, '',
        CASE WHEN attinhcount = 0 THEN format('ALTER TABLE %s RENAME %I TO', tab, attname) END, '',
        'pg_class'::regclass::oid || ':' || attrelid || ':0']
FROM (SELECT * FROM col ORDER BY attrelid, attnum) col WHERE word = 'TABLE'
UNION ALL SELECT 'default', 'of ' || name, tab, expression,
  format('%s SET DEFAULT %s', alter_it, expression), alter_it || ' DROP DEFAULT',
  ARRAY['', 'pg_attrdef'::regclass::oid || ':' || default_id || ':0']
FROM col WHERE default_id IS NOT NULL AND generation = ''
UNION ALL SELECT 'requirement', 'of ' || name, tab,
  concat(conname, ' ', pg_get_constraintdef(k.oid)),
  CASE WHEN k.oid IS NULL THEN alter_it || ' SET NOT NULL' WHEN conislocal THEN
    format('ALTER TABLE %s ADD CONSTRAINT %I %s', tab, conname, pg_get_constraintdef(k.oid)) END,
  alter_it || ' DROP NOT NULL', '{}'
FROM col LEFT JOIN pg_constraint k ON (conrelid, contype, conkey) = (attrelid, 'n', ARRAY[attnum])
WHERE attnotnull
UNION ALL SELECT 'identity', 'of ' || c.name, c.tab, s.name,
  format('%s ADD GENERATED BY DEFAULT AS IDENTITY (SEQUENCE NAME %s)', alter_it, s.name),
  alter_it || ' DROP IDENTITY', ARRAY['', '', '', '', '', class || ':' || attrelid || ':' || attnum]
FROM seq s JOIN col c USING (attrelid, attnum) WHERE deptype = 'i'
"""
_ON_TABLES = f"""
SELECT CASE contype WHEN 'f' THEN 'foreign key' ELSE 'constraint' END,
  format('%I of %s', conname, name), tab, sql,
  CASE WHEN conislocal
    THEN format('ALTER %s %s ADD CONSTRAINT %I %s', word, name, conname, sql) END,
  CASE WHEN conislocal THEN format('ALTER %s %s DROP CONSTRAINT %I', word, name, conname) END,
  ARRAY[conname, k.tableoid || ':' || k.oid || ':0', '', CASE WHEN coninhcount = 0
        THEN format('ALTER %s %s RENAME CONSTRAINT %I TO', word, name, conname) END]
FROM pg_constraint k JOIN (SELECT oid, 'TABLE', name, name FROM rel
    UNION ALL SELECT oid, 'DOMAIN', name, '' FROM typ) owner(oid, word, name, tab)
  ON owner.oid = greatest(conrelid, contypid), pg_get_constraintdef(k.oid) sql
WHERE contype NOT IN ('n', 't') AND (conparentid = 0 OR contype <> 'f')
UNION ALL SELECT 'trigger', format('%I of %s', tgname, name), name, sql, sql,
  format('DROP TRIGGER %I ON %s', tgname, name),
  ARRAY[tgname, t.tableoid || ':' || t.oid || ':0', '',
        format('ALTER TRIGGER %I ON %s RENAME TO', tgname, name)]
FROM pg_trigger t JOIN rel ON rel.oid = tgrelid, pg_get_triggerdef(t.oid) sql
WHERE NOT tgisinternal AND tgparentid = 0
UNION ALL SELECT 'rule', format('%I of %s', rulename, name), name, concat(ev_enabled, sql), sql,
  format('DROP RULE %I ON %s', rulename, name), ARRAY[rulename, w.tableoid || ':' || w.oid || ':0']
FROM pg_rewrite w JOIN rel ON rel.oid = ev_class, rtrim(pg_get_ruledef(w.oid), ';') sql
WHERE rulename <> '_RETURN'
UNION ALL SELECT 'policy', format('%I of %s', polname, name), name, sql, sql,
  format('DROP POLICY %I ON %s', polname, name),
  ARRAY[polname, p.tableoid || ':' || p.oid || ':0', '',
        format('ALTER POLICY %I ON %s RENAME TO', polname, name)]
FROM pg_policy p JOIN rel ON rel.oid = polrelid,
  format('CREATE POLICY %I ON %s AS %s FOR %s TO %s%s%s',
  polname, name, CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
  CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE'
    WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
  (SELECT string_agg({_ROLE.format("role")}, ', ') FROM unnest(polroles) role),
  ' USING (' || pg_get_expr(polqual, polrelid) || ')',
  ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')') sql
UNION ALL SELECT 'statistics', own, name, concat(sql, nullif(stxstattarget, -1), stxowner::regrole),
  sql, 'DROP STATISTICS ' || own, ARRAY[stxname, x.tableoid || ':' || x.oid || ':0']
FROM pg_statistic_ext x JOIN rel ON rel.oid = stxrelid, pg_get_statisticsobjdef(x.oid) sql,
  format('%s.%I', stxnamespace::regnamespace, stxname) own
"""
_OTHERS = """
SELECT 'schema', name, '', '', 'CREATE SCHEMA ' || name, 'DROP SCHEMA ' || name,
  ARRAY[nspname, tableoid || ':' || oid || ':0', '', format('ALTER SCHEMA %s RENAME TO', name)]
FROM space
UNION ALL SELECT 'extension', extname, '', sql,
  -- An extension's own tables may hold data, which is not saved.
  CASE WHEN extconfig IS NULL AND NOT EXISTS (SELECT FROM member JOIN pg_class c ON c.oid = objid
    WHERE refobjid = e.oid AND classid = c.tableoid AND relkind IN ('r', 'p')) THEN sql END,
  format('DROP EXTENSION %I', extname), ARRAY[extname, e.tableoid || ':' || e.oid || ':0']
FROM pg_extension e, format('CREATE EXTENSION %I SCHEMA %s VERSION %L', extname,
  extnamespace::regnamespace, extversion) sql
UNION ALL SELECT 'type', name, '', concat(typtype, sql), 'CREATE ' || sql, 'DROP TYPE ' || name,
  ARRAY[typname, class || ':' || oid || ':0', dropped, format('ALTER TYPE %s RENAME TO', name),
        space]
FROM typ LEFT JOIN listed ON attrelid = typrelid, LATERAL (SELECT CASE typtype
  WHEN 'e' THEN format('TYPE %s AS ENUM (%s)', name, (SELECT string_agg(quote_literal(enumlabel),
    ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = typ.oid))
  WHEN 'd' THEN format('DOMAIN %s AS %s%s', name, format_type(typbasetype, typtypmod),
    (SELECT ' COLLATE ' || typ.typcollation::regcollation FROM pg_type base
     WHERE base.oid = typ.typbasetype AND base.typcollation <> typ.typcollation))
  WHEN 'c' THEN format('TYPE %s AS (%s)', name, columns) END,
  (SELECT count(*)::text FROM pg_attribute a WHERE a.attrelid = typrelid AND attisdropped)
) each(sql, dropped)
UNION ALL SELECT 'label', format('%L of type %s', enumlabel, name), '', quote_literal(enumlabel),
  '', '', ARRAY[enumlabel, e.tableoid || ':' || e.oid || ':0', '',
                format('ALTER TYPE %s RENAME VALUE %L TO', name, enumlabel)]
FROM pg_enum e JOIN typ ON typ.oid = enumtypid
UNION ALL SELECT 'function', name, '',
  concat(prokind, pg_get_function_arguments(oid), ' RETURNS ', pg_get_function_result(oid)),
  sql, 'DROP ROUTINE ' || name,
  ARRAY[proname, class || ':' || oid || ':0', '', format('ALTER ROUTINE %s RENAME TO', name), space]
FROM fun
UNION ALL SELECT 'body', 'of function ' || name, '', sql, sql, '', '{}' FROM fun
"""
# A setting is listed only where it differs from what a new object has. `it` starts its statements.
_SETTINGS = """
SELECT 'setting', what || ' of ' || name, tab, change, it || ' ' || change, it || ' ' || reset, '{}'
FROM (
  SELECT name, coalesce(indrelid::regclass::text, name), format('ALTER %s %s', word, name), each.*
  FROM rel LEFT JOIN pg_index ON indexrelid = oid, LATERAL (VALUES
    ('row security', CASE WHEN relrowsecurity THEN 'ENABLE ROW LEVEL SECURITY' END,
      'DISABLE ROW LEVEL SECURITY'),
    ('forced row security', CASE WHEN relforcerowsecurity THEN 'FORCE ROW LEVEL SECURITY' END,
      'NO FORCE ROW LEVEL SECURITY'),
    ('logging', CASE WHEN relpersistence = 'u' AND word <> 'INDEX' THEN 'SET UNLOGGED' END,
      'SET LOGGED'),
    ('tablespace', (SELECT format('SET TABLESPACE %I', spcname) FROM pg_tablespace t
      WHERE t.oid = reltablespace), 'SET TABLESPACE pg_default'),
    ('clustering', (SELECT format('CLUSTER ON %I', relname) FROM pg_index i
      JOIN pg_class c ON c.oid = indexrelid WHERE i.indrelid = rel.oid AND indisclustered),
      'SET WITHOUT CLUSTER'),
    ('replica identity', CASE WHEN relkind IN ('r', 'p') THEN 'REPLICA IDENTITY ' ||
      CASE relreplident WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' WHEN 'i' THEN (
        SELECT format('USING INDEX %I', relname) FROM pg_index i JOIN pg_class c
        ON c.oid = indexrelid WHERE i.indrelid = rel.oid AND indisreplident) END END,
      'REPLICA IDENTITY DEFAULT')
    UNION ALL SELECT key, format('SET (%s = %L)', key, value), format('RESET (%s)', key) FROM (
      SELECT * FROM pg_options_to_table(reloptions)
      UNION ALL SELECT 'toast.' || option_name, option_value
      FROM pg_class t, pg_options_to_table(t.reloptions) WHERE t.oid = rel.reltoastrelid
    ) options(key, value)
    UNION ALL SELECT format('state of the trigger %I', tgname), format('%s TRIGGER %I',
      CASE tgenabled WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA'
        ELSE 'ENABLE ALWAYS' END, tgname), format('ENABLE TRIGGER %I', tgname)
    FROM pg_trigger WHERE tgrelid = rel.oid AND tgenabled <> 'O') each
  UNION ALL SELECT name, tab, alter_it, each.* FROM col, LATERAL (VALUES
    ('generation', CASE attidentity WHEN 'a' THEN 'SET GENERATED ALWAYS' END,
      'SET GENERATED BY DEFAULT'),
    ('statistics', 'SET STATISTICS ' || nullif(attstattarget, -1), 'SET STATISTICS -1'),
    ('compression', CASE more->>'attcompression' WHEN 'p' THEN 'SET COMPRESSION pglz'
      WHEN 'l' THEN 'SET COMPRESSION lz4' END, 'SET COMPRESSION default'),
    ('storage', 'SET STORAGE ' || (ARRAY['PLAIN', 'EXTERNAL', 'MAIN', 'EXTENDED'])
        [strpos('pemx', nullif(attstorage, typstorage)::text)],
      'SET STORAGE ' || (ARRAY['PLAIN', 'EXTERNAL', 'MAIN', 'EXTENDED'])
        [strpos('pemx', typstorage::text)])
    UNION ALL SELECT option_name, format('SET (%s = %s)', option_name, option_value),
      format('RESET (%s)', option_name)
    FROM pg_options_to_table(attoptions) WHERE starts_with(option_name, 'n_distinct')) each
  UNION ALL SELECT name, coalesce(tab, name), 'ALTER SEQUENCE ' || name, each.* FROM seq, LATERAL (
    VALUES ('options', format('AS %s %s', type, options), NULL),
      ('column', CASE deptype WHEN 'a' THEN format('OWNED BY %s.%I', tab, attname) END,
        'OWNED BY NONE')) each
  UNION ALL SELECT name, '', 'ALTER DOMAIN ' || name, each.* FROM typ, LATERAL (VALUES
    ('default', 'SET DEFAULT ' || pg_get_expr(typdefaultbin, 0), 'DROP DEFAULT'),
    ('requirement', CASE WHEN typnotnull THEN 'SET NOT NULL' END, 'DROP NOT NULL')) each
) settings(name, tab, it, what, change, reset) WHERE change IS NOT NULL
"""
_ACCESS = f"""
SELECT 'owner', format('of %s %s', kind, name), tab, owner::regrole::text,
  format('ALTER %s %s OWNER TO %s', target, name, owner::regrole), '', '{{}}'
FROM owned
UNION ALL SELECT 'privilege', format('%s to %s of %s', what, whom, name), tab, rights || onward,
  format('%sGRANT %s ON %s TO %s%s', scope, rights, target, role, onward),
  format('%sREVOKE %s ON %s FROM %s', scope, rights, target, role),
  ARRAY[nullif(whom, 'its owner')]
FROM (
  SELECT CASE WHEN grantee = owner THEN 'ALL' ELSE privilege_type END,
    CASE WHEN grantee = owner THEN 'its owner' ELSE {_ROLE.format("grantee")} END,
    name, tab, scope, target, {_ROLE.format("grantee")},
    string_agg(DISTINCT privilege_type || columns, ', '),
    CASE WHEN bool_or(is_grantable) THEN ' WITH GRANT OPTION' ELSE '' END
  FROM (
    SELECT kind || ' ' || name, tab, '', target || ' ' || name, '', owner, acl FROM owned
    UNION ALL SELECT 'column ' || name, tab, '', tab, format(' (%I)', attname), relowner, attacl
      FROM col WHERE attacl IS NOT NULL
    UNION ALL SELECT name, '', scope, kinds, '', defaclrole, given FROM defaults
  ) acls(name, tab, scope, target, columns, owner, acl), aclexplode(acl)
  GROUP BY 1, 2, 3, 4, 5, 6, 7
) each(what, whom, name, tab, scope, target, role, rights, onward)
UNION ALL SELECT DISTINCT 'setting', format('withheld privileges from %s of %s', role, name),
  '', '', format('%sREVOKE ALL ON %s FROM %s', scope, kinds, role),
  format('%sGRANT ALL ON %s TO %s', scope, kinds, role), '{{}}'::text[]
FROM defaults, aclexplode(withheld), concat({_ROLE.format("grantee")}) role
UNION ALL SELECT 'comment', format('of %s %s', word, identity),
  CASE WHEN classoid = 'pg_class'::regclass
    THEN coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = objoid), objoid)::regclass::text
    ELSE '' END, description,
  format('COMMENT ON %s %s IS %L', word, target, description),
  format('COMMENT ON %s %s IS NULL', word, target), '{{}}'
FROM pg_description, pg_identify_object(classoid, objoid, objsubid) o, LATERAL (SELECT
  CASE WHEN objsubid > 0 THEN 'column' WHEN o.type ~ 'constraint' THEN 'constraint'
    ELSE replace(o.type, ' object', '') END,
  CASE o.type WHEN 'domain constraint' THEN replace(identity, ' on ', ' on domain ')
    ELSE identity END) each(word, target)
WHERE (objoid >= 16384 OR objoid IN (SELECT oid FROM space))
  AND (classoid, objoid) NOT IN (SELECT classid, objid FROM member)
"""
# What is built in, or belongs to an extension, has no parts. A write to it is only noticed.
_ELSEWHERE = """
SELECT 'setting', 'definition of ' || pg_describe_object(class, oid, 0), '',
  string_agg(ctid::text, ' ' ORDER BY ctid), '', '', '{}'
FROM (SELECT tableoid, oid, xmin, ctid FROM pg_class
  UNION ALL SELECT tableoid, oid, xmin, ctid FROM pg_proc
  UNION ALL SELECT tableoid, oid, xmin, ctid FROM pg_type
  UNION ALL SELECT tableoid, oid, xmin, ctid FROM pg_namespace
    WHERE oid NOT IN (SELECT oid FROM space)
  UNION ALL SELECT classoid, objoid, xmin, ctid FROM pg_description
    WHERE objoid NOT IN (SELECT oid FROM space)
  UNION ALL SELECT 'pg_class'::regclass, * FROM (
    SELECT attrelid, xmin, ctid FROM pg_attribute
    UNION ALL SELECT indrelid, xmin, ctid FROM pg_index
    UNION ALL SELECT conrelid, xmin, ctid FROM pg_constraint WHERE conrelid > 0
    UNION ALL SELECT tgrelid, xmin, ctid FROM pg_trigger
    UNION ALL SELECT polrelid, xmin, ctid FROM pg_policy) of_tables
) each(class, oid, version, ctid)
WHERE age(version) <= 0 AND (oid < 16384 OR (class, oid) IN (SELECT classid, objid FROM member
  JOIN pg_extension e ON e.oid = refobjid WHERE age(e.xmin) > 0))
GROUP BY class, oid
"""
_QUERIES = (_RELATIONS, _COLUMNS, _ON_TABLES, _OTHERS, _SETTINGS, _ACCESS, _ELSEWHERE)
PARTS = f"""
{_OBJECTS}
SELECT json_agg(ARRAY[kind, name, tab, state, coalesce(make, ''), coalesce(remove, '')] || more)
FROM ({
    " UNION ALL ".join(
        f"SELECT a::text, b::text, c::text, d::text, e::text, f::text, g::text[] "
        f"FROM ({query}) each(a, b, c, d, e, f, g)"
        for query in _QUERIES
    )
}) parts(kind, name, tab, state, make, remove, more)
"""
DEPENDENCIES = """
SELECT json_agg(ARRAY[concat_ws(':', classid, objid, objsubid), deptype::text,
                      concat_ws(':', refclassid, refobjid, refobjsubid)])
FROM pg_depend WHERE objid >= 16384 AND refobjid >= 16384
"""
