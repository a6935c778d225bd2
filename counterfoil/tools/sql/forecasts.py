"""Describing a statement or an undo that cannot be run for its preview."""

from counterfoil.registry.contract import Undo
from counterfoil.tools.sql import holds, losses, targets
from counterfoil.tools.sql.adapter import Adapter, Impact, Refused, WouldBlock
from counterfoil.tools.sql.basis import untried_basis
from counterfoil.tools.sql.changes import Prepared
from counterfoil.tools.sql.losses import Losses
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.scripts import Script


def deferred_to_commit(db: Adapter, script: Script, found: Impact | None) -> Prepared:
    """Describe a script that has the side effect in `found`, or else follows one that has any.

    It runs only once, at the commit.
    """
    impacts = [db.impact(statement) for statement in script.statements]
    if found:
        with script.steps[0].named_in_errors(), db.using(script.steps[0].settings):
            db.validate(script.steps[0].statement, impacts[0])
    effects = (impact.side_effect for impact in (found, *impacts) if impact)
    why = next(filter(None, effects), "it follows a statement that may act outside the transaction")
    prepared = _forecast(db, script, impacts, first=found is not None)
    prepared.record.rehearsed, prepared.record.escaped = False, f"{why}, so it was not tried."
    prepared.side_effect = why
    return prepared


def postponed_script(db: Adapter, script: Script, why: WouldBlock, *, first: bool) -> Prepared:
    """Describe a script that would block others, and so is tried only once it is admitted.

    `first` means that no statement comes before it, so that it sees the real schema.
    """
    impacts = [db.impact(statement) for statement in script.statements]
    prepared = _forecast(db, script, impacts, first=first)
    record, lost = prepared.record, prepared.losses
    if first and lost.obstacle and len(lost.actions) == 1 and script.is_one_command:
        raise Refused(lost.obstacle, "Give those rows a value first.")
    record.untried = why.reason
    prepared.side_effect = next(filter(None, (impact.side_effect for impact in impacts)), None)
    if prepared.side_effect:
        record.escaped = f"{prepared.side_effect}."
    elif any(impact.locks for impact in impacts):
        record.escaped = "it changes the schema from inside a function."
    elif any(statement.verb == "refresh" for statement in script.statements):
        record.escaped = "the earlier rows of a materialized view cannot be put back."
    else:
        record.escaped = why.too_large
    is_known = why.concerns is not None
    prepared.concerns = why.concerns or () if is_known else holds.foreseen(script.commands, lost)
    if not (record.escaped or prepared.concerns):
        record.does = []
    return prepared


def postponed_undo(undo: Undo, why: WouldBlock) -> Prepared:
    """Describe an undo that would block others, and so is tried only once it is admitted.

    If it is forced, it may then overwrite only what it has found so far.
    """
    original = UndoRecord.load(undo.of.undo)
    record = UndoRecord(statement=original.undo_statement, untried=why.reason)
    record.unsaved = original.tables
    return Prepared(record, record.note_overwritten(why.overwritten), original.residue)


def _forecast(db: Adapter, script: Script, impacts: list[Impact], *, first: bool) -> Prepared:
    lost = losses.assess(db.catalog, script.commands)
    record = UndoRecord(statement=script.sql, params=list(script.params))
    record.does, record.lost = lost.actions, lost.rows
    record.unsaved = sorted({table for impact in impacts for table in impact.written})
    writes_rows = False
    for statement in script.commands:
        altered = targets.altered(statement)
        named = altered[0] if altered else targets.after(statement, "on")
        if (
            statement.changes_schema
            and named.name
            and (table := db.catalog.resolve(named.sql_name))
        ):
            record.unsaved.append(table)
        fills = statement.verb == "create" and "as" in (token.plain for token in statement.tokens)
        writes_rows |= fills or not statement.changes_schema
    return Prepared(
        record,
        untried_basis(db, lost if first else Losses()),
        reads_widely=any(statement.may_read_other_tables for statement in script.statements),
        unmeasured=writes_rows,
        losses=lost,
    )
