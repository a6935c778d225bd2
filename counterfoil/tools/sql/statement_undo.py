"""Undoing one statement inside a transaction, either for real or as a trial."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from counterfoil.registry.contract import Parts
from counterfoil.registry.errors import Conflict
from counterfoil.registry.resources import Resource
from counterfoil.tools.sql import copy_sources
from counterfoil.tools.sql.adapter import Adapter, Refused
from counterfoil.tools.sql.changes import inside, resources_of
from counterfoil.tools.sql.merge import UndoOptions, any_in_place, append_only_advice
from counterfoil.tools.sql.migrations import format_1, obstacles
from counterfoil.tools.sql.migrations import undo as schema_undo
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.row_undo import RowUndo, Undone, Write
from counterfoil.tools.sql.rows import (
    Captured,
    Overwritten,
    RowChange,
    Table,
    TableChanges,
    appended_residue,
    label,
    pack,
)
from counterfoil.tools.sql.schema import table_data
from counterfoil.tools.sql.schema.stored import SchemaChange
from counterfoil.tools.sql.trial import Trial


class LaterRecords(Protocol):
    def __call__(self, table: str | None, *, staying: bool = False) -> Sequence[UndoRecord]:
        """Return the later effects on a table, or with `None` those on the effect's own rows.

        `staying` leaves out what has been undone, or is about to be, and the undos of that.
        """


def trial(
    db: Adapter,
    original: UndoRecord,
    saved: Captured,
    options: UndoOptions,
    *,
    constraint_unmet: bool,
) -> Trial:
    """Undo a write that has just been made. Call it through `trial.discarded`.

    Set `constraint_unmet` if a deferred constraint is unmet before or after the statement.
    """
    done = reverse(db, original, saved, options, UndoRecord(statement=""))
    if constraint_unmet:
        return Trial(auto_columns=done.auto_columns)
    # A reference that is broken after the undo was already broken before the statement.
    return Trial(
        None if done.broken_references else done.unmet_constraint,
        done.auto_columns,
        done.broken_references,
    )


def undo(
    db: Adapter,
    original: UndoRecord,
    saved: Captured,
    options: UndoOptions,
    record: UndoRecord,
    later: LaterRecords,
    *,
    parts: Parts,
    database: Resource,
    may_stay_unmet: bool,
) -> Undone:
    """Undo an effect, or the rows that `parts` chooses, keeping later work. Raises `Conflict`."""

    def write(rows: Captured, options: UndoOptions) -> Captured:
        with db.savepoint():
            made = reverse(db, original, rows, options, record)
            if made.unmet_constraint and not may_stay_unmet:
                raise Conflict(made.unmet_constraint, forceable=made.forceable)
        return made

    options = _with_auto_columns(options, [original])
    saved = saved if original.is_whole else _in_todays_order(db, saved)
    lost = _lost_source(db, original, saved, options, later)
    if unsaved := [name for name in original.unsaved_appends if not options.is_append_only(name)]:
        if not options.force:
            raise Conflict(
                f"The rows that its triggers added to {', '.join(unsaved)} were not saved, so "
                f"they cannot be removed. {append_only_advice(unsaved)}"
            )
        options = replace(options, append_only=[*options.append_only, *map(str.lower, unsaved)])
    try:
        done = _undo_rows(db, original, saved, options, later, parts, database, write)
    except Conflict as conflict:
        if lost and not options.force:
            # Neither leaving some rows nor forcing them gets past the lost source.
            raise Conflict(conflict.message, forceable=conflict.forceable) from None
        raise
    if lost and (done.made.touched or record.subjects):
        reason = f"What it wrote may be the only copy of its data: {lost}."
        if not options.force:
            # With the sources among its resources, the plan can name what took their data.
            sources = (inside(database, label(source.table)) for source in original.sources)
            raise Conflict(reason, [*dict.fromkeys((*sources, *resources_of(original, database)))])
        done.made.overwrote = [*done.made.overwrote, Overwritten(reason)]
    return done


def _undo_rows(
    db: Adapter,
    original: UndoRecord,
    saved: Captured,
    options: UndoOptions,
    later: LaterRecords,
    parts: Parts,
    database: Resource,
    write: Write,
) -> Undone:
    """Undo an effect whole if that is asked for and it works, and otherwise go by row."""
    if original.is_whole or not saved.touched:
        return Undone(write(saved, options), saved)
    of_the_whole = None
    if not (parts.kept or parts.undone):
        try:
            return Undone(write(saved, options), saved)
        except Conflict as conflict:
            of_the_whole = conflict
    # An insert does not show which columns triggers set automatically, but a later update does.
    options = _for_effect(_with_auto_columns(options, later(None)), original)
    _refuse_changed_schema(db, [each for each in saved.touched if not options.keeps_rows(each)])
    try:
        with db.savepoint():
            return RowUndo(db, original, saved, options, parts, database, write).run()
    except Refused as refusal:
        # The rows cannot be read, so they cannot be told apart.
        raise of_the_whole or _refused(refusal) from None


def remains(
    db: Adapter, original: UndoRecord, saved: Captured, options: UndoOptions, conflict: Conflict
) -> bool:
    """Whether some of an effect's work is certainly in place, after its undo met a conflict."""
    if original.schema_change:
        return obstacles.remains(original.schema_change, db.schema.parts(), db.dialect)
    if original.migration:
        return format_1.remains(db, original)
    saved = _in_todays_order(db, saved)
    options = replace(_with_auto_columns(options, [original]), auto_updated=original.stamped)
    own = (
        touched.table for touched in saved.touched if touched.direct and not touched.table.index_of
    )
    unaltered = {table.name for table in own if db.catalog.table(table.name) == table}
    changes = [change for change in db.changes(saved) if change.table.name in unaltered]
    # A deleted row that the database refuses to insert again may exist under another key.
    sure = [change for change in changes if change.after or conflict.forceable]
    return any_in_place(zip(sure, db.current_rows(sure), strict=True), options)


def _lost_source(
    db: Adapter, original: UndoRecord, saved: Captured, options: UndoOptions, later: LaterRecords
) -> str | None:
    """Say what a table that the effect copied from has lost, if anything."""
    if original.copied_from:
        return f"{original.copied_from} has lost data"
    if original.sources and original.schema_change:
        changes = table_data.row_changes(
            original.schema_change.tables, table_data.decode(saved.data)
        )
        saved = pack([change for change in changes if change.after])
    if original.format == 1:
        return copy_sources.source_loss_format_1(db, original, saved, partial(later, staying=True))
    for source in original.sources:
        # The undo of a later effect may have changed the source's auto-updated columns.
        if copy_sources.source_loss(db, source, saved, options) and (
            lost := copy_sources.source_loss(
                db, source, saved, _with_auto_columns(options, later(source.table))
            )
        ):
            return lost
    return None


def _with_auto_columns(options: UndoOptions, records: Iterable[UndoRecord]) -> UndoOptions:
    auto_columns = (column for record in records for column in record.stamps)
    return replace(options, volatile={*options.volatile, *auto_columns})


def _for_effect(options: UndoOptions, original: UndoRecord) -> UndoOptions:
    """Add the facts that an effect's record holds."""
    rekeyed = any({"inserted", "deleted"} <= touched.counts.keys() for touched in original.touched)
    return replace(
        options,
        interdependent=original.triggered or rekeyed,
        appended=[touched.table.name for touched in original.touched if touched.appended],
        auto_updated=original.stamped,
        broken_references=[tuple(violation) for violation in original.orphans],
    )


def _refused(refusal: Refused) -> Conflict:
    return Conflict(f"The database refuses the undo. {refusal.message}", forceable=False)


def reverse(
    db: Adapter, original: UndoRecord, saved: Captured, options: UndoOptions, record: UndoRecord
) -> Captured:
    """Write the undo, and return the rows that it changed.

    Fills in the schema's part of `record`.
    """
    options = _for_effect(options, original)
    try:
        if original.schema_change:
            return _reverse_schema(db, original.schema_change, saved, options, record)
        if original.migration:
            return format_1.undo(db, original, saved, options, record)
        rest, append_only = _without_append_only(db, saved, options)
        _refuse_changed_schema(db, rest.touched)
        done = db.restore(rest, options)
    except Refused as refusal:
        raise _refused(refusal) from None
    return replace(done, residue=[*done.residue, *map(appended_residue, append_only)])


def _reverse_schema(
    db: Adapter, change: SchemaChange, saved: Captured, options: UndoOptions, record: UndoRecord
) -> Captured:
    if db.may_skip_undo(options.file_mark):
        record.schema_change, record.of_schema = change.reversed(), True
        return Captured([each.reversed() for each in saved.touched])
    done = schema_undo.undo(db, change, table_data.decode(saved.data), options)
    record.schema_change, record.of_schema = done.change, True
    made = table_data.captured(done.change.tables if done.change else [], done.saved)
    made.overwrote, made.residue = done.overwrote, done.residue
    for child, parent in Counter(done.broken_references) - Counter(options.broken_references):
        problem = f"Rows of {child} would be left referring to missing rows of {parent}."
        if options.force and f"table {parent}" not in change.parts:
            made.residue.append(f"Rows of {child} refer to missing rows of {parent}.")
        else:
            made.unmet_constraint, made.forceable = problem, f"table {parent}" not in change.parts
    return made


def _in_todays_order(db: Adapter, saved: Captured) -> Captured:
    """Reorder saved rows' cells, since PostgreSQL puts a column that was restored at the end."""
    moved: dict[str, tuple[Table, list[int]]] = {}
    for table in (each.table for each in saved.touched if db.dialect == "postgresql"):
        now = db.catalog.table(table.name)
        if now and now.columns != table.columns and sorted(now.columns) == sorted(table.columns):
            order = [table.columns.index(column) for column in now.columns]
            types, key = [table.types[pos] for pos in order], [*map(order.index, table.key)]
            update = {"columns": now.columns, "types": types, "key": key}
            moved[table.name] = table.model_copy(update=update), order
    if not moved:
        return saved
    changes = []
    for change in db.changes(saved):
        table, order = moved.get(change.table.name) or (change.table, [*range(len(change.row))])
        images = (row and tuple([row[pos] for pos in order]) for row in change[1:])
        changes.append(RowChange(table, *images))
    touched = [
        each.model_copy(update={"table": moved.get(each.table.name, (each.table,))[0]})
        for each in saved.touched
    ]
    return replace(saved, touched=touched, data=pack(changes).data, digest=None)


def _without_append_only(
    db: Adapter, saved: Captured, options: UndoOptions
) -> tuple[Captured, list[str]]:
    """Leave out the rows that triggers added to append-only tables, and return those tables too."""
    append_only = [touched.table.name for touched in saved.touched if options.keeps_rows(touched)]
    if not append_only:
        return saved, []
    rest = pack([change for change in db.changes(saved) if change.table.name not in append_only])
    touched = [touched for touched in saved.touched if touched.table.name not in append_only]
    return replace(
        rest, touched=touched, triggered=saved.triggered, rowids=saved.rowids
    ), append_only


def _refuse_changed_schema(db: Adapter, changed: Sequence[TableChanges]) -> None:
    for table in (touched.table for touched in changed):
        now = db.catalog.table(table.name)
        if now is None:
            raise Conflict(f"{table.label} has been renamed or dropped since.", forceable=False)
        if now != table:
            differing = set(zip(now.columns, now.types, strict=True))
            differing ^= set(zip(table.columns, table.types, strict=True))
            where = ", ".join(sorted({column for column, _ in differing})) or "its key"
            message = f"The schema of {table.label} has changed since, at {where}."
            raise Conflict(message, forceable=False)
