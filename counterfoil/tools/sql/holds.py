"""Why a change to the schema waits for a person, although it has an undo."""

import re
from collections.abc import Sequence

from counterfoil.registry.contract import Concern
from counterfoil.support.values import clip, counted
from counterfoil.tools.sql.losses import Losses
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.statements import Statement

_WIDENS = re.compile(
    r"^(grant|(create|alter|drop) policy|create extension|alter default privileges .* grant) "
    r"| (disable|no force) row level security | owner to | security definer "
)


def _destroys(what: str) -> Concern:
    return Concern("destroys_values", f"it {what}, which a rollback can restore")


def _widens(how: str) -> Concern:
    return Concern("widens_access", f"it {how}, which a rollback can take back")


def of_records(records: Sequence[UndoRecord]) -> list[Concern]:
    """Return the concerns of changes that have been made."""
    changes = [record.schema_change for record in records if record.schema_change]
    rows = sum(
        counts.get("deleted", 0)
        for record in records
        for counts in (record.counts.values() if record.schema_change else ())
    )
    values = sum(count for change in changes for count in change.destroyed.values())
    found = []
    if lost := [
        counted(count, noun) for count, noun in ((rows, "row"), (values, "value")) if count
    ]:
        found.append(_destroys(f"destroys {' and '.join(lost)}"))
    if ways := [way for change in changes for way in change.widens]:
        more = f" and {len(ways) - 1:,} more" * (len(ways) > 1)
        found.append(_widens(f"widens access ({clip(ways[0], 120)}{more})"))
    if slow := next((record.slow_undo for record in records if record.slow_undo), None):
        reason = f"it has an undo, but trying that locks others out while it builds {slow}"
        found.append(Concern("long_lock", reason))
    return found


def foreseen(statements: Sequence[Statement], losses: Losses) -> list[Concern]:
    """Return the concerns of statements that could not be tried, judged from their text."""
    found = []
    if losses.total:
        found.append(_destroys(f"destroys {losses.total}"))
    elif losses.converted:
        found.append(_destroys(f"may round or cut {counted(losses.converted, 'value')}"))
    texts = ("".join(f"{token.plain} " for token in each.tokens) for each in statements)
    if any(map(_WIDENS.search, texts)):
        found.append(_widens("may widen access"))
    if losses.on_large_table:
        reason = f"trying its undo may lock others out of {losses.on_large_table} for long"
        found.append(Concern("long_lock", reason))
    return found
