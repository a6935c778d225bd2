"""Finding side effects that a ROLLBACK would not reverse, before any of a statement runs.

A preview, a read and a trial undo all run user-defined code in the database. So the names in a
statement are first followed through the catalog, to all the code that they may trigger.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

from counterfoil.tools.sql import targets
from counterfoil.tools.sql.adapter import Impact
from counterfoil.tools.sql.named_rows import code_reads_rows
from counterfoil.tools.sql.postgres import references
from counterfoil.tools.sql.postgres.references import ANY, Event, Name, References
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.rows import label
from counterfoil.tools.sql.statements import Statement
from counterfoil.tools.sql.values import compact

_HAS_SIDE_EFFECTS = re.compile(
    r"setval|dblink(_exec|_connect|_connect_u|_open|_send_query)?|lo_export|pg_nextoid"
    r"|pg_file_\w+|brin_\w*summarize\w+|gin_clean_pending_list"
    r"|pg_(terminate|cancel)_backend|pg_reload_conf|pg_promote|pg_switch_wal|pg_rotate_logfile\w*"
    r"|pg_stat\w*_reset\w*|pg_log(ical)?_\w+|pg_(create|drop|copy)_\w+|pg_(sync_)?replication_\w+"
    r"|pg_backup_\w+|pg_(start|stop)_backup|pg_wal_replay_\w+"
)
_CHANGES_THE_SESSION = ("set_config", "setseed")
"""Not even DISCARD ALL takes back a seed, or makes a custom setting NULL again."""
_SAFE_EXTENSIONS = {
    *("autoinc", "citext", "hstore", "insert_username", "lo", "ltree", "moddatetime"),
    *("pageinspect", "pg_freespacemap", "pg_stat_statements", "pg_trgm", "pg_uuidv7", "pgcrypto"),
    *("pgrowlocks", "pgstattuple", "postgis", "tcn", "uuid-ossp", "vector"),
}
"""The extensions whose volatile C functions are known to act only within the transaction."""
_ONLY_DEFINES = re.compile(
    r"(drop|lock|comment|grant|revoke|alter (function|procedure|routine|policy|view)"
    r"|create (or replace )?(constraint )?(function|procedure|trigger|view|policy|rule)) "
)
_NEVER_READ = re.compile(r"(drop|comment|grant|revoke|create (or replace )?(constraint )?trigger) ")
_MIXED_BLOCK = (
    "it changes the schema in a DO block that cannot be checked beforehand, as the same statements "
    "in a script could be"
)
_WRITES_IN_BLOCK = "{} may write while a DO block changes the schema"
_ACTS_AT_ONCE = re.compile(r"(create|alter|drop) subscription ")
_IMPLIED_OPERATORS = "<>=<=!~~*!~*"
"""The operators behind keywords such as IN, BETWEEN and LIKE."""

# Each row is either a table that the event is passed on to, or some SQL that the event triggers.
# The numbers are bits of `Event`.
_TABLES = """
SELECT format('%I.%I', n.nspname, c.relname), u.events, c.relkind, via, code,
  (SELECT nspname FROM pg_namespace WHERE oid = next.relnamespace), next.relname, passed
FROM json_to_recordset($1) u(schema name, name name, events int)
JOIN pg_class c ON c.relname = u.name AND c.oid >= 16384 AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
JOIN pg_namespace n ON n.oid = c.relnamespace AND u.schema IN ('', n.nspname)
LEFT JOIN LATERAL (
  SELECT format('the trigger %I', tgname), pg_get_triggerdef(oid), 0::oid, 0 FROM pg_trigger
  WHERE tgrelid = c.oid AND tgtype & events & 60 > 0 AND tgenabled <> 'D'
    AND (tgfoid >= 16384 OR tgqual IS NOT NULL)
  UNION ALL SELECT 'a default', pg_get_expr(adbin, adrelid), 0, 0
  FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
  WHERE adrelid = c.oid AND events & CASE attgenerated WHEN '' THEN 128 ELSE 276 END > 0
  UNION ALL SELECT format('the check %I', conname), pg_get_constraintdef(oid), 0, 0
  FROM pg_constraint WHERE conrelid = c.oid AND contype = 'c' AND events & 276 > 0
  UNION ALL SELECT 'an index',
    concat(pg_get_expr(indexprs, c.oid), ' ', pg_get_expr(indpred, c.oid)), 0, 0 FROM pg_index
  WHERE indrelid = c.oid AND events & 276 > 0 AND (indexprs IS NOT NULL OR indpred IS NOT NULL)
  UNION ALL SELECT format('the policy %I', polname),
    concat(pg_get_expr(polqual, c.oid), ' ', pg_get_expr(polwithcheck, c.oid)), 0, 0
  FROM pg_policy WHERE polrelid = c.oid
  UNION ALL SELECT CASE ev_type WHEN '1' THEN 'the query' ELSE format('the rule %I', rulename) END,
    pg_get_ruledef(oid), 0, 0 FROM pg_rewrite
  WHERE ev_class = c.oid AND CASE ev_type WHEN '1' THEN c.relkind = 'v' OR events & 256 > 0
    ELSE events & CASE ev_type WHEN '2' THEN 16 WHEN '3' THEN 4 ELSE 8 END > 0 END
  UNION ALL SELECT NULL, NULL, refobjid, events FROM pg_rewrite r
  JOIN pg_depend ON (classid, objid, refclassid) = (r.tableoid, r.oid, 'pg_class'::regclass)
  WHERE ev_class = c.oid AND c.relkind = 'v' AND events & 28 > 0
  -- An update that moves a row to another partition deletes and inserts it.
  UNION ALL SELECT NULL, NULL, inhrelid,
    events | CASE WHEN c.relkind = 'p' AND events & 16 > 0 THEN 12 ELSE 0 END
  FROM pg_inherits WHERE inhparent = c.oid
  UNION ALL SELECT NULL, NULL, conrelid, bits FROM pg_constraint, LATERAL (SELECT events & 32
    | CASE WHEN events & 8 = 0 OR confdeltype IN ('a', 'r') THEN 0
           WHEN confdeltype = 'c' THEN 8 ELSE 144 END
    | CASE WHEN events & 16 = 0 OR confupdtype IN ('a', 'r') THEN 0 ELSE 144 END) action(bits)
  WHERE events & 56 > 0 AND confrelid = c.oid AND bits > 0 AND oid <> ALL ($2::oid[])
) each(via, code, id, passed) ON true
LEFT JOIN pg_class next ON next.oid = id
"""
_MAY_DO_MORE = "(provolatile = 'v' OR prolang NOT IN (12, 13) OR age(p.xmin) <= 0)"
_TYPES = f"""
WITH named AS (SELECT * FROM pg_type WHERE oid >= 16384
  AND typname = ANY (ARRAY(SELECT json_array_elements_text($1)::name)))
SELECT format('the type %I', typname), code FROM named t, LATERAL (
  SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contypid = t.oid
  UNION ALL SELECT typdefault WHERE typdefault IS NOT NULL
  UNION ALL SELECT p.oid::regproc || '()' FROM pg_cast JOIN pg_proc p ON p.oid = castfunc
  WHERE t.oid IN (castsource, casttarget) AND {_MAY_DO_MORE}) each(code)
UNION ALL SELECT NULL, id::regtype::text FROM named, LATERAL (
  SELECT typbasetype UNION SELECT typelem
  UNION SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid) each(id) WHERE id >= 16384
UNION ALL SELECT 'the operator ' || oprname, oprcode || '()'
FROM pg_operator o JOIN pg_proc p ON p.oid = oprcode
WHERE o.oid >= 16384 AND {_MAY_DO_MORE} AND CASE WHEN greatest(oprleft, oprright) < 16384
  THEN strpos($2, oprname) > 0 ELSE ARRAY(SELECT oid FROM named) && ARRAY[oprleft, oprright] END
"""
# A function in the language `internal` is another name for one of PostgreSQL's own.
_FUNCTIONS = """
SELECT nspname, proname, lanname, provolatile = 'v', age(p.xmin) > 0,
  (SELECT extname FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
   WHERE (classid, objid, deptype) = (p.tableoid, p.oid, 'e')),
  CASE WHEN prokind = 'a' THEN (
      SELECT concat_ws('(), ', aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn,
                       aggmfinalfn, '') FROM pg_aggregate WHERE aggfnoid = p.oid)
    WHEN lanname = 'internal' THEN (
      SELECT string_agg(proname || '()', ', ') FROM pg_proc WHERE oid < 16384 AND prosrc = p.prosrc)
    WHEN prosrc = '' THEN substring(pg_get_functiondef(p.oid), '\\n(?:RETURN |BEGIN ATOMIC).*')
    ELSE prosrc END,
  concat(pg_get_function_arguments(p.oid), ', ', prorettype::regtype),
  ARRAY(SELECT split_part(setting, '=', 1) FROM unnest(proconfig) setting)
FROM json_to_recordset($1) u(schema name, name name, as_field bool)
JOIN pg_proc p ON proname = u.name AND p.oid >= 16384
JOIN pg_namespace n ON n.oid = pronamespace AND u.schema IN ('', nspname)
JOIN pg_language l ON l.oid = prolang
WHERE NOT as_field OR pronargs > 0 AND pronargs - pronargdefaults <= 1
"""
_EVENT_TRIGGERS = """
SELECT format('the event trigger %I', evtname), evtfoid::regproc || '()', lower(tag)
FROM pg_event_trigger LEFT JOIN unnest(evttags) tag ON true
WHERE evtenabled <> 'D' AND evtevent <> 'login'
"""
_ALL_TABLES = "SELECT relname FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'f')"


@dataclass(frozen=True)
class _Subject:
    """The code in which a reference was found, which a message names as its subject."""

    words: str
    is_statement: bool = False

    def __str__(self) -> str:
        return self.words


_STATEMENT = _Subject("it", is_statement=True)


class SideEffectFinder:
    """Works out the `Impact` of one statement, or of one round of an undo's writes.

    If their code may change the session for good, it marks the session as not reusable.
    """

    def __init__(
        self, session: Session, safe: Collection[str], skipped_keys: Iterable[str] = ()
    ) -> None:
        """`skipped_keys` holds the OIDs of foreign keys through which nothing will cascade."""
        self._session = session
        self._safe = safe
        self._skipped_keys = "{" + ",".join(skipped_keys) + "}"
        self._impact = Impact()
        self._may_write = True
        """False in a block that changes the schema, where a write may reach code not yet there."""
        self._seen: set[object] = set()
        self._pending: dict[_Subject, References] = {}
        """The references still to follow, by the code in which they were found."""

    def statement(self, statement: Statement) -> Impact:
        """Return the impact of a statement."""
        own = self._references_of(_STATEMENT)
        if statement.changes_schema:
            self._session.is_reusable = False
            self._follow_commands(command.opening for command in statement.commands)
            for command in statement.commands:
                self._note_definition(command)
        if statement.block:
            self._may_write = False
            references.scan_body(statement.block.control, own)
            # A block may read what it has just defined, but it sets off no trigger.
            for command in (it for it in statement.commands if not _NEVER_READ.match(it.opening)):
                references.scan_sql(command.sql, own)
        elif not (targets.renamed(statement) or _ONLY_DEFINES.match(statement.opening)):
            references.scan_sql(statement.sql, own)
        if references.CHANGES_SCHEMA in own.unknowns:
            self._report(_MIXED_BLOCK)
        # In a trigger a notification is ordinary, and is allowed: only a COMMIT sends it.
        if any(name == "pg_notify" for _, name in own.calls):
            self._report("it calls pg_notify(), whose message cannot be recalled")
        if statement.verb == "notify" or own.notifies:
            self._report("it sends a NOTIFY, whose message cannot be recalled")
        return self._follow()

    def writes(self, tables: Iterable[tuple[Name, Event]]) -> Impact:
        """Return the impact of these writes to these tables."""
        self._references_of(_STATEMENT).tables.update(tables)
        return self._follow()

    def _note_definition(self, statement: Statement) -> None:
        sql_words = [token.plain.strip("'") for token in statement.tokens]
        if _ACTS_AT_ONCE.match(statement.opening):
            self._report("it connects to another server")
        elif re.match(r"create (or replace )?(function|procedure) ", statement.opening):
            # To check its body, PostgreSQL loads the library or starts the interpreter.
            for pos in (pos for pos, word in enumerate(sql_words[:-1]) if word == "language"):
                if re.fullmatch(r"c|pl(?!pgsql$)\w+", sql_words[pos + 1]):
                    self._report(f"it loads code in {sql_words[pos + 1]} into the server")

    def _references_of(self, subject: _Subject) -> References:
        return self._pending.setdefault(subject, References())

    def _report(self, clause: str) -> None:
        self._impact.side_effect = self._impact.side_effect or clause
        self._session.is_reusable = False

    def _follow(self) -> Impact:
        while self._pending:
            subject = next(iter(self._pending))
            found = self._pending.pop(subject)
            for unknown in found.unknowns:
                self._report(f"{subject} {unknown}")
            writes = found.commands or any(events & ~Event.CHECK for _, events in found.tables)
            if writes and not (self._may_write or subject.is_statement):
                self._report(_WRITES_IN_BLOCK.format(subject))
            self._follow_calls(subject, found)
            self._follow_tables(subject, found)
            self._follow_types(subject, found)
            self._follow_commands(found.commands)
            self._impact.locks |= bool(found.commands)
            sets = found.sets or any(name in _CHANGES_THE_SESSION for _, name in found.calls)
            self._session.is_reusable &= not (sets or found.commands)
        return self._impact

    def _unseen(self, kind: str, items: Iterable[tuple[object, ...]]) -> list[tuple[object, ...]]:
        """Return the items that have not been followed yet, and mark them as followed."""
        new = [item for item in set(items) if (kind, *item) not in self._seen]
        self._seen.update((kind, *item) for item in new)
        return new

    def _is_safe(self, schema: str, name: str) -> bool:
        spellings = (name.lower(), f"{schema}.{name}".lower())
        return any(fnmatchcase(candidate, glob) for glob in self._safe for candidate in spellings)

    def _follow_calls(self, subject: _Subject, found: References) -> None:
        for schema, name in sorted(found.calls | found.fields):
            if self._is_safe(schema, name):
                self._session.is_reusable = False
            elif _HAS_SIDE_EFFECTS.fullmatch(name):
                self._report(f"{subject} calls {name}(), which acts outside the transaction")
        named = (
            *((*name, False) for name in found.calls),
            *((*name, True) for name in found.fields),
        )
        if not (new := self._unseen("call", named)):
            return
        rows = self._session.ask(_FUNCTIONS, _as_json_records(new, "as_field"))
        for schema, name, language, volatile, old, extension, body, signature, settings in rows:
            # Trust only a function that existed before: a draft could create one with a listed
            # name.
            if old == "t" and self._is_safe(schema, name):
                self._impact.reads_other_rows, self._session.is_reusable = True, False
                if volatile == "t" and not self._may_write:
                    self._report(_WRITES_IN_BLOCK.format(f"{name}()"))
                continue
            self._session.is_reusable &= "." not in settings
            inner = self._references_of(_Subject(f"{name}()") if subject.is_statement else subject)
            references.scan_sql(signature, inner)
            if language in ("sql", "plpgsql", "internal"):
                self._impact.reads_other_rows |= code_reads_rows(body or "", "postgresql")
                references.scan_body(body or "", inner, preexisting=old == "t")
            elif (
                language != "c"
                or not extension
                or not _is_safe_extension(extension, volatile == "t")
            ):
                written_in = "C" if language == "c" else language
                self._report(
                    f"{subject} calls {name}(), which is written in {written_in} and may act "
                    "outside the transaction"
                )

    def _follow_tables(self, subject: _Subject, found: References) -> None:
        if not (new := self._unseen("table", self._expand_wildcards(found.tables))):
            return
        rows = self._session.ask(_TABLES, _as_json_records(new, "events"), self._skipped_keys)
        for table, events, kind, via, code, schema, name, passed in rows:
            if int(events) & ~Event.CHECK and kind != "v":
                self._impact.written.add(table)
                if kind == "f":
                    self._report(f"{subject} writes to {label(table)}, which is a foreign table")
            if name:
                self._references_of(subject).tables.add(((schema, name), Event(int(passed))))
            elif code and not re.fullmatch(r"nextval\('[^']*'::regclass\)|[\w.]+|now\(\)", code):
                if not re.match("CREATE (CONSTRAINT )?TRIGGER ", code):
                    self._impact.reads_other_rows |= code_reads_rows(code, "postgresql")
                references.scan_sql(code, self._references_of(_Subject(f"{via} of {label(table)}")))

    def _expand_wildcards(
        self, tables: Iterable[tuple[Name, Event]]
    ) -> Iterator[tuple[str, str, int]]:
        for (schema, name), events in tables:
            names = [row[0] for row in self._session.run(_ALL_TABLES)] if name == ANY else [name]
            yield from ((schema, table, int(events)) for table in names)

    def _follow_types(self, subject: _Subject, found: References) -> None:
        names = self._unseen(
            "type", ((name,) for _, name, _ in self._expand_wildcards(found.tables))
        )
        symbols = self._unseen(
            "symbol", ((symbol,) for symbol in (_IMPLIED_OPERATORS, *found.symbols))
        )
        if not (names or symbols):
            return
        array = compact([name for (name,) in names])
        for via, code in self._session.ask(
            _TYPES, array, " ".join(str(symbol) for (symbol,) in symbols)
        ):
            self._impact.has_typed_code |= via is not None
            references.scan_sql(code, self._references_of(_Subject(via) if via else subject))

    def _follow_commands(self, openings: Iterable[str]) -> None:
        new = self._unseen("command", ((opening,) for opening in openings))
        for via, code, tag in self._session.run(_EVENT_TRIGGERS) if new else ():
            # A statement is sure to contain only the first two words of a tag like CREATE TABLE AS.
            if any({*(tag or "").split()[:2]} <= {*str(opening).split()} for (opening,) in new):
                references.scan_sql(code, self._references_of(_Subject(via)))


def _is_safe_extension(extension: str, volatile: bool) -> bool:
    return not volatile or extension in _SAFE_EXTENSIONS


def _as_json_records(rows: Iterable[tuple[object, ...]], third: str) -> str:
    return compact([dict(zip(("schema", "name", third), row, strict=True)) for row in rows])
