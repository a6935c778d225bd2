"""Checking whether an undo's writes would trigger code that acts outside the transaction."""

from collections.abc import Iterator, Mapping, Sequence

from counterfoil.tools.sql.adapter import Impact
from counterfoil.tools.sql.postgres.catalog import Relation
from counterfoil.tools.sql.postgres.references import Event
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.postgres.side_effects import SideEffectFinder
from counterfoil.tools.sql.rows import RowChange
from counterfoil.tools.sql.tokens import identifier, tokens

NOT_TRIED = (
    "The undo was not run, since {}. A person can disable that code meanwhile, or list a function "
    "that keeps within the transaction under `safe_functions`."
)
_EVENTS = {"inserted": Event.INSERT, "updated": Event.UPDATE, "deleted": Event.DELETE}
# The foreign keys to a table. Those from a table with a statement-level trigger are left out, since
# that trigger fires even if a cascade finds no row.
_REFERENCES = """
SELECT k.oid, conrelid::regclass,
  (SELECT string_agg(quote_ident(attname), ', ' ORDER BY at) FROM pg_attribute
   JOIN unnest(conkey) WITH ORDINALITY key(attnum, at) USING (attnum) WHERE attrelid = conrelid),
  (SELECT string_agg(quote_ident(attname), ', ' ORDER BY at) FROM pg_attribute
   JOIN unnest(confkey) WITH ORDINALITY key(attnum, at) USING (attnum) WHERE attrelid = confrelid)
FROM pg_constraint k WHERE confrelid = $1
  AND has_table_privilege(conrelid, 'SELECT') AND NOT row_security_active(conrelid)
  AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = conrelid AND tgtype & 1 = 0)
"""


def impact_of(
    session: Session,
    relations: Mapping[str, Relation],
    changes: Sequence[RowChange],
) -> Impact:
    """Return the impact of writing `changes`, ignoring cascades that would find no rows."""
    safe = session.limits.safe_functions
    kinds = {(change.table.name, change.kind) for change in changes}
    tables = [(_parts(name), _EVENTS[kind]) for name, kind in kinds]
    impact = SideEffectFinder(session, safe).writes(tables)
    if impact.side_effect and (unused := list(_unused_foreign_keys(session, relations, changes))):
        return SideEffectFinder(session, safe, unused).writes(tables)
    return impact


def of_reading(session: Session, relations: Sequence[Relation]) -> Impact:
    """Return the impact of reading these tables, which runs their policies."""
    if not relations:
        return Impact()
    tables = [(_parts(relation.table.name), Event.READ) for relation in relations]
    return SideEffectFinder(session, session.limits.safe_functions).writes(tables)


def of_writing(session: Session, table: str, event: Event) -> Impact:
    """Return the impact of one kind of write to a table."""
    return SideEffectFinder(session, session.limits.safe_functions).writes([(_parts(table), event)])


def _parts(name: str) -> tuple[str, str]:
    schema, _, bare = tokens(name, "postgresql")
    return identifier(schema), identifier(bare)


def _unused_foreign_keys(
    session: Session, relations: Mapping[str, Relation], changes: Sequence[RowChange]
) -> Iterator[str]:
    """Yield the foreign keys through which no row refers to the rows that are about to change."""
    for name in {change.table.name for change in changes}:
        relation = relations[name]
        rows = [change.before for change in changes if change.table.name == name and change.before]
        if not (rows and relation.table.key):
            continue
        condition, keys = relation.key_condition(rows)
        for key, child, referring, referred in session.run(_REFERENCES, relation.oid):
            parents = f"SELECT {referred} FROM {relation.source} WHERE {condition}"
            if not session.run(
                f"SELECT FROM {child} WHERE ({referring}) IN ({parents}) LIMIT 1", keys
            ):
                yield key
