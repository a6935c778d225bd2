"""What a statement can leave behind in a server session, and the SQL that removes it.

Behind a pooler the session serves many clients, and the pooler may have set it up. So its state is
recorded when a transaction begins, and only what differs from that record is changed back.
"""

import re
from collections.abc import Callable, Iterable, Sequence

from counterfoil.support.values import Json
from counterfoil.tools.sql.rows import Row
from counterfoil.tools.sql.values import compact

# PostgreSQL does not list custom settings such as `app.tenant`, so their names are taken from the
# code that may set them. This pattern means the same to Python and to PostgreSQL.
_CUSTOM_NAME = r"[a-z_]\w*(?:\.\w+)+"
_SETS_CUSTOM = rf"""(?:set_config\s*\(\s*'+|set\s+(?:session\s+)?"?)({_CUSTOM_NAME})"""

_LOCK_KEY = """
CASE objsubid WHEN 1 THEN (classid::int8 << 32 | objid::int8)::text
ELSE classid::int4 || ', ' || objid::int4 END
"""
REMOVALS = f"""
SELECT format('DEALLOCATE %I', name) FROM pg_prepared_statements
UNION ALL SELECT format('CLOSE %I', name) FROM pg_cursors WHERE is_holdable
UNION ALL SELECT format('DROP %s IF EXISTS pg_temp.%I CASCADE',
    CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, relname)
  FROM pg_class WHERE pg_my_temp_schema() <> 0 AND relnamespace = pg_my_temp_schema()
  AND relkind IN ('r', 'p', 'v', 'S')
UNION ALL SELECT format('WITH RECURSIVE lock(held) AS (SELECT true UNION ALL '
    'SELECT pg_advisory_unlock%s(%s) FROM lock WHERE held) SELECT count(*) FROM lock',
    CASE mode WHEN 'ShareLock' THEN '_shared' END, {_LOCK_KEY})
  FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""
"""A query that gives the SQL to remove each thing that outlives its transaction."""

LOGIN = """
SELECT CASE WHEN NOT has_trigger THEN pg_backend_pid() END,
  has_trigger, rolname, rolcanlogin, rolvaliduntil < now(),
  has_database_privilege(r.oid, d.oid, 'CONNECT'),
  datallowconn, ARRAY(SELECT setconfig::text FROM pg_db_role_setting
    WHERE setrole IN (0, r.oid) AND setdatabase IN (0, d.oid) ORDER BY setrole, setdatabase)
FROM pg_roles r, pg_database d,
  (SELECT EXISTS (SELECT FROM pg_event_trigger WHERE evtevent = 'login')) login(has_trigger)
WHERE rolname = session_user AND datname = current_database()
"""
"""A query for the session's process, and then what the server reads only when a session starts."""

_IDENTITY = ("session_authorization", "role")
_UNLISTEN = "UNLISTEN *"


def literal(text: str | None) -> str:
    """Return a SQL literal that means the same whatever `standard_conforming_strings` is."""
    return "NULL" if text is None else "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def state_query(*, writes: bool) -> str:
    """Return the query whose rows make a `SessionState`.

    A read needs no custom settings, since its ROLLBACK restores them.
    """
    in_functions = f"""
    UNION ALL SELECT DISTINCT 'own', lower(found[1]), current_setting(found[1], true)
      FROM pg_proc, regexp_matches(prosrc, {literal(_SETS_CUSTOM)}, 'gi') found WHERE oid >= 16384
    """
    return f"""
    SELECT 'set', name, setting FROM pg_settings WHERE source = 'session'
    UNION ALL SELECT 'set', name, current_setting(name) FROM unnest(ARRAY{list(_IDENTITY)}) name
    UNION ALL SELECT 'held', sql, NULL FROM ({REMOVALS}) removals(sql)
    UNION ALL SELECT 'held', '{_UNLISTEN}', NULL FROM pg_listening_channels()
    {in_functions if writes else ""}
    """


class SessionState:
    """The state of a session at the start of a transaction."""

    def __init__(self, rows: Iterable[Row]) -> None:
        found: dict[str, dict[str, str | None]] = {"set": {}, "own": {}, "held": {}}
        for kind, name, value in rows:
            found[kind][name] = value
        self._settings, self._held = found["set"], found["held"]
        self.custom_settings = found["own"]

    def unknown_settings(self, sql: str, params: Sequence[Json]) -> list[str]:
        """Return the custom settings that a statement may set and that are not recorded yet."""
        names = re.findall(_SETS_CUSTOM, sql, re.IGNORECASE)
        if "set_config" in sql.lower():
            texts = (param for param in params if isinstance(param, str))
            names += [text for text in texts if re.fullmatch(_CUSTOM_NAME, text, re.IGNORECASE)]
        return sorted({name.lower() for name in names} - self.custom_settings.keys())

    def reset_sql(self, names: Iterable[str], *, local: bool) -> str:
        """Return SQL that gives these settings their initial values.

        NULL stands for the default.
        """
        calls = (
            f"pg_catalog.set_config('{name}', {literal(self._settings.get(name))}, {local})"
            for name in names
        )
        return f"SELECT {', '.join(calls)};"

    def restore_sql(self, masked: Iterable[str]) -> str:
        """Return SQL that restores every setting.

        The `masked` ones are always reset, since a SET LOCAL of ours may hide a change to them.
        """
        # The search path comes first, since the other statements rely on it.
        return f"""
        {self.reset_sql((*_IDENTITY, "search_path", *masked), local=False)}
        SELECT set_config(name, value, false)
        FROM pg_settings LEFT JOIN json_each_text({literal(compact(self._settings))}) ON key = name
        WHERE (source = 'session' OR value IS NOT NULL) AND name !~ '^transaction_'
          AND setting <> coalesce(value, reset_val);
        SELECT set_config(key, value, false)
        FROM json_each_text({literal(compact(self.custom_settings))})
        WHERE current_setting(key, true) IS DISTINCT FROM value;
        """

    def removal_sql(self, run: Callable[[str], Iterable[Row]]) -> str:
        """Return SQL that removes what the session has gained. `run` queries the session."""
        # A LISTEN is listed only after its commit, so UNLISTEN is sent without checking.
        statements = (*(sql for (sql,) in run(REMOVALS)), _UNLISTEN)
        return ";".join(sql for sql in statements if sql not in self._held)


class DefaultState(SessionState):
    """The state of a session that nobody else has used or set up, which needs no record."""

    def __init__(self) -> None:
        super().__init__(())

    def restore_sql(self, masked: Iterable[str]) -> str:
        return "RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL;"

    def removal_sql(self, run: Callable[[str], Iterable[Row]]) -> str:
        # Ours are prepared statements too. A session in which other code made any is closed.
        return "CLOSE ALL; UNLISTEN *; DISCARD TEMP; SELECT pg_advisory_unlock_all()"
