"""Reading a PostgreSQL schema as parts, several times in one transaction."""

import json
from collections import defaultdict
from collections.abc import Collection

from counterfoil.tools.sql.postgres import part_queries
from counterfoil.tools.sql.postgres.definitions import normalised
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.schema.parts import Part

_PG_CLASS = 1259
# A statement that changes a relation either locks it, or is a grant and rewrites one of these rows.
_TOUCHED = """
SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation'
  AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock')
UNION SELECT oid FROM pg_class WHERE age(xmin) <= 0
UNION SELECT attrelid FROM pg_attribute WHERE age(xmin) <= 0
"""
_WITH_COMPANIONS = """
WITH link(part, whole) AS (
  SELECT indexrelid, indrelid FROM pg_index
  UNION ALL SELECT objid, refobjid FROM pg_depend JOIN pg_sequence ON seqrelid = objid
  WHERE classid = 'pg_class'::regclass AND refclassid = classid
), wholes(id) AS (SELECT unnest($1::oid[]) UNION SELECT whole FROM link WHERE part = ANY ($1))
SELECT ARRAY(TABLE wholes UNION SELECT part FROM link WHERE whole IN (TABLE wholes))
"""


class PartReader:
    """Reads the whole schema once, and after that only what its transaction may have changed.

    The later reads are made while tables are locked, so they must not grow with the schema.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._whole: dict[str, Part] = {}
        self._touched: set[str] = set()
        """The OIDs of the relations that had been changed already when `_whole` was read."""

    def read(self) -> dict[str, Part]:
        """Return every part of the schema, with each name in full."""
        touched = {oid for (oid,) in self._session.run(_TOUCHED)}
        if self._whole and (parts := self._refreshed(touched | self._touched)):
            return parts
        self._whole, self._touched = self._fetch(None, {}), touched
        return self._whole

    def _refreshed(self, oids: set[str]) -> dict[str, Part] | None:
        """Read some relations again. `None` after a rename, which changes other parts' text too."""
        by_id = {part.id: part for part in self._whole.values() if part.id}
        known = filter(None, (by_id.get(f"{_PG_CLASS}:{oid}:0") for oid in oids))
        tables = {part.table for part in known}
        owners = (self._whole.get(f"table {table}") for table in tables)
        oids = oids | {part.id.split(":")[1] for part in owners if part}
        ((scope,),) = self._session.run(_WITH_COMPANIONS, "{" + ",".join(oids) + "}")
        parts = self._fetch(scope, self._whole, tables)
        renamed = (by_id.get(part.id, part).name != part.name for part in parts.values())
        return None if any(renamed) else parts

    def _fetch(
        self, scope: str | None, earlier: dict[str, Part], stale: Collection[str] = ()
    ) -> dict[str, Part]:
        """Read all but the relations outside `scope`, which are taken from `earlier`."""
        session = self._session
        # Rolling back also gives up the locks that reading a definition takes.
        with session.savepoint(keep=False):
            session.script("SET LOCAL search_path = ''")
            ((listed,),) = session.run(part_queries.PARTS, scope)
            ((links,),) = session.run(part_queries.DEPENDENCIES)
        fresh = []
        for kind, name, table, state, create, drop, *more in json.loads(listed):
            bare, number, storage, rename, schema, owner = (
                it or "" for it in [*more, *[""] * 6][:6]
            )
            texts = normalised(state or ""), normalised(create), drop
            fresh.append(
                (
                    Part(kind, name, table or "", *texts, bare, number, storage, rename, schema),
                    owner,
                )
            )
        stale = {"", *stale, *(part.table for part, _ in fresh if part.kind != "comment")}
        parts = {
            key: part
            for key, part in earlier.items()
            if part.table not in stale and part.kind != "comment"
        }
        keys = {part.id: part.key for part in (*parts.values(), *(part for part, _ in fresh))}
        keys.pop("", None)
        needs = _needs(json.loads(links or "[]"), keys)
        for part, owner in fresh:
            own = (*needs[part.key], *filter(None, [keys.get(owner)]))
            parts[part.key] = part._replace(needs=own)
        return parts


def _needs(links: list[list[str]], keys: dict[str, str]) -> defaultdict[str, set[str]]:
    """Return by key what each part depends on. An object that is no part stands for its owner."""
    owners = {own: other for own, kind, other in links if kind in "ie" and own not in keys}

    def key_of(number: str) -> str | None:
        for _ in range(4):
            if number in keys:
                return keys[number]
            number = owners.get(number) or f"{number.rpartition(':')[0]}:0"
        return None

    needs: defaultdict[str, set[str]] = defaultdict(set)
    for own, kind, other in links:
        if kind in "na" and (user := key_of(own)) and (needed := key_of(other)) and user != needed:
            needs[user].add(needed)
    return needs
