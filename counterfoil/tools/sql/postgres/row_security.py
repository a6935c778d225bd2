"""Reading tables whose policies may hide rows from this role.

Our own reads normally fail on such a table, so that a part is never taken for the whole. These go
through the policies, and have other evidence of what they miss: for a statement the server's row
counters, and for a row that cannot be found, its key's unique index.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from counterfoil.tools.sql.adapter import Refused
from counterfoil.tools.sql.postgres.catalog import Relation
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.rows import Row, RowChange
from counterfoil.tools.sql.values import compact

_MOST_PROBES = 1000
_FOREIGN_KEY_VIOLATION = "23503"
_SHOWS_ALL = """
SELECT bool_and(polpermissive) AND bool_or(pg_get_expr(polqual, polrelid) = 'true') FROM pg_policy
WHERE polrelid = $1 AND polcmd IN ('r', '*')
  AND EXISTS (SELECT FROM unnest(polroles) id
              WHERE CASE id WHEN 0 THEN true ELSE pg_has_role(id, 'USAGE') END)
"""


@contextmanager
def under_policies(relation: Relation, *sessions: Session) -> Iterator[None]:
    """Let a block read the rows of a table that its policies show. It must change nothing."""
    with ExitStack() as stack:
        for session in sessions if relation.secured else ():
            stack.enter_context(session.savepoint(keep=False))
            session.script("SET LOCAL row_security = on")
        yield


def may_hide_rows(session: Session, relation: Relation) -> bool:
    """Whether the table's policies let this role read anything less than all of it."""
    return relation.secured and session.run(_SHOWS_ALL, relation.oid) != [("t",)]


def perhaps_hidden(session: Session, relation: Relation, missing: Sequence[Row]) -> set[Row]:
    """Return those of the rows that were not found which are not certainly gone.

    A row is gone if it could be inserted, so that is tried and rolled back.
    """
    if not relation.table.key or len(missing) > _MOST_PROBES:
        return set(missing)
    with session.savepoint(keep=False):
        session.use_original_settings(timed=False)
        return {row for row in missing if not _is_key_free(session, relation, row)}


def _is_key_free(session: Session, relation: Relation, row: Row) -> bool:
    table = relation.table
    values = ", ".join(relation.saved(pos, pos) for pos in range(len(row)))
    key = ", ".join(relation.cells[pos] for pos in table.key)
    # A trigger may have given the row another key.
    has_its_key, keys = relation.key_condition([row])
    insert = (
        f"INSERT INTO {table.name} ({', '.join(relation.cells)}) OVERRIDING SYSTEM VALUE "
        f"SELECT {values} FROM (SELECT $2::jsonb) saved(cells) "
        f"ON CONFLICT ({key}) DO NOTHING RETURNING {has_its_key}"
    )
    try:
        with session.savepoint(keep=False):
            return session.run(insert, keys, compact(row)) == [("t",)]
    except Refused as refusal:
        # A foreign key is checked only for a row that went in.
        return refusal.sqlstate == _FOREIGN_KEY_VIOLATION and not relation.triggers


def hidden_message(changes: Sequence[RowChange]) -> str:
    """Say that these changes' rows cannot be seen."""
    table, others = changes[0].table, len(changes) - 1
    more = f" or {others:,} more" if others else ""
    return (
        f"This role no longer sees {table.label} ({table.describe_key(changes[0].row)}){more}, "
        "which row security may be hiding. A person can undo it with a role that sees it."
    )
