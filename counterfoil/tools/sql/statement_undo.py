"""Undoing one statement inside a transaction, either for real or as a trial."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from counterfoil.registry.contract import Parts
from counterfoil.registry.errors import Conflict
from counterfoil.registry.resources import Resource
from counterfoil.support.errors import Failure
from counterfoil.tools.sql import copy_sources, migration_undo
from counterfoil.tools.sql.adapter import Adapter, Refused
from counterfoil.tools.sql.merge import UndoOptions, any_in_place, append_only_advice
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.row_undo import RowUndo, Undone, Write
from counterfoil.tools.sql.rows import (
    Captured,
    Overwritten,
    Row,
    TableChanges,
    appended_residue,
    pack,
)

LaterRecords = Callable[[str | None], Sequence[UndoRecord]]
"""Returns the later effects on a table, or with `None` those on the effect's own rows."""


@dataclass(frozen=True)
class Trial:
    """The result of a trial undo: one that is run just after its statement, and then discarded."""

    failure: str | None = None
    auto_columns: list[str] = field(default_factory=list)
    broken_references: list[Row] = field(default_factory=list)


def trial(
    db: Adapter,
    original: UndoRecord,
    saved: Captured,
    options: UndoOptions,
    *,
    constraint_unmet: bool,
) -> Trial:
    """Undo a statement in a savepoint that is rolled back, to see whether that works.

    Set `constraint_unmet` if a deferred constraint is unmet before or after the statement.
    """
    try:
        with db.savepoint(keep=False):
            done = reverse(db, original, saved, options, UndoRecord(statement=""))
    except Failure as failure:
        if failure.code in ("not_sent", "busy"):
            raise
        return Trial(failure.message)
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
    if lost and (done.made.touched or record.outline):
        reason = f"What it wrote may be the only copy of its data: {lost}."
        if not options.force:
            raise Conflict(reason)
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
    if original.migration or not saved.touched:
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
    if original.migration:
        return migration_undo.remains(db, original)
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
    if original.format == 1:
        return copy_sources.source_loss_format_1(db, original, saved, later)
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
        if original.migration:
            return migration_undo.undo(db, original, saved, options, record)
        rest, append_only = _without_append_only(db, saved, options)
        _refuse_changed_schema(db, rest.touched)
        done = db.restore(rest, options)
    except Refused as refusal:
        raise _refused(refusal) from None
    return replace(done, residue=[*done.residue, *map(appended_residue, append_only)])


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
