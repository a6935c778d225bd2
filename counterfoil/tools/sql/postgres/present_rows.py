"""Looking up the rows of saved changes as they are now, without taking hidden for deleted."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from counterfoil.tools.sql.adapter import Refused
from counterfoil.tools.sql.merge import UndoOptions
from counterfoil.tools.sql.postgres import row_security, undo_impact, writes
from counterfoil.tools.sql.postgres.catalog import Relation
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.rows import Row, RowChange


class PresentRows(NamedTuple):
    rows: list[Row | None]
    """For each change, its row. One that may be hidden is given as the change left it."""
    hidden: list[RowChange]
    """The changes whose rows were not found, but may exist behind row security."""


def certain(
    session: Session, relations: Mapping[str, Relation], changes: Sequence[RowChange]
) -> list[Row | None]:
    """Return each change's row, or `None` if it is surely gone. Raises if one may be hidden."""
    rows, hidden = look_up(session, relations, changes, UndoOptions(), doubts_deletions=True)
    if hidden:
        raise Refused(row_security.hidden_message(hidden))
    return rows


def look_up(
    session: Session,
    relations: Mapping[str, Relation],
    changes: Sequence[RowChange],
    options: UndoOptions,
    written: writes.Written = lambda _: {},
    *,
    doubts_deletions: bool = False,
) -> PresentRows:
    """Find each change's row.

    `doubts_deletions` also checks that deleted rows are really gone. An undo finds that out anyway,
    when it inserts them.
    """
    secured = [relation for relation in relations.values() if relation.secured]
    if side_effect := undo_impact.of_reading(session, secured).side_effect:
        raise Refused(undo_impact.NOT_TRIED.format(side_effect))
    wanted = [
        (change.table, change.row if change.table.key else change.after) for change in changes
    ]
    found = writes.find(session, relations, wanted, options.volatile_in, written)
    present = PresentRows([match and match[1] for match in found], [])
    for relation in secured:
        missing = {
            pos: change.after or change.row
            for pos, change in enumerate(changes)
            if change.table.name == relation.table.name
            and found[pos] is None
            and (change.after or doubts_deletions)
        }
        hidden = _perhaps_hidden(session, relation, list(missing.values()))
        for pos in (pos for pos, row in missing.items() if row in hidden):
            present.rows[pos] = changes[pos].after
            present.hidden.append(changes[pos])
    return present


def _perhaps_hidden(session: Session, relation: Relation, missing: Sequence[Row]) -> set[Row]:
    if not (missing and row_security.may_hide_rows(session, relation)):
        return set()
    insertion = [RowChange(relation.table, None, missing[0])]
    impact = undo_impact.impact_of(session, {relation.table.name: relation}, insertion)
    if impact.side_effect or impact.locks:
        return set(missing)
    return row_security.perhaps_hidden(session, relation, missing)
