"""Running one effect's undo inside a transaction, and recording it so that it can be redone."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from anyio import from_thread

from counterfoil.registry.contract import Blobs, LostBlob, Undo
from counterfoil.registry.contract.parts import WHOLE, Parts
from counterfoil.registry.errors import Conflict
from counterfoil.registry.resources import Resource
from counterfoil.tools.sql import copy_sources, statement_undo
from counterfoil.tools.sql.adapter import Adapter, Refused, WouldBlock
from counterfoil.tools.sql.changes import Prepared, inside, resources_of
from counterfoil.tools.sql.merge import UndoOptions
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.rows import Captured, Overwritten, label


class UndoRun:
    """Runs the undos of one transaction."""

    def __init__(self, db: Adapter, blobs: Blobs, database: Resource, options: UndoOptions) -> None:
        self._db, self._blobs, self._database, self._options = db, blobs, database, options
        self._auto_columns: set[str] = set()
        """The auto-updated columns that the undos so far have found."""

    def run(self, undo: Undo, is_only_preview: bool, may_stay_unmet: bool) -> Prepared:
        """Undo an effect. Raises `Conflict`."""
        original = UndoRecord.load(undo.of.undo)
        saved = original.captured(self._blobs)
        try:
            self._db.confirm(original.origin(undo.of), saved)
        except Conflict:
            if not undo.force:
                raise
        options = replace(self._options, force=undo.force)
        may_stay_unmet = may_stay_unmet and original.began_loose
        if original.steps:
            return self._undo_script(undo, original, options, may_stay_unmet)
        if is_only_preview:
            options = replace(options, file_mark=original.file_mark)
        return self._undo(undo, original, saved, options, undo.parts, may_stay_unmet)

    def _undo_script(
        self, undo: Undo, original: UndoRecord, options: UndoOptions, may_stay_unmet: bool
    ) -> Prepared:
        """Undo a script's steps, the last one first. Only the result has to be consistent."""
        tables = original.tables
        broken = self._db.schema.broken_references(tables)
        done, overwritten = [], list[Overwritten]()
        try:
            for step in reversed(original.steps):
                saved = step.captured(self._blobs)
                done.append(self._undo(undo, step, saved, options, WHOLE, True))
                overwritten += done[-1].overwritten
        except WouldBlock as why:
            why.overwritten = [*overwritten, *why.overwritten]
            raise
        of_rows = [each.unmet_constraint for each in done if not each.record.schema_change]
        unmet = of_rows[-1] if of_rows and self._db.dialect == "postgresql" else None
        left = self._db.schema.broken_references(tables) - broken
        if left.total() > len(original.steps[0].orphans):
            unmet = "Rows of {} would be left referring to missing rows of {}.".format(*min(left))
        if unmet and not may_stay_unmet:
            raise Conflict(unmet, forceable=False)
        record = UndoRecord.of_steps([each.record for each in done])
        record.statement = original.undo_statement
        return Prepared(
            record,
            record.note_overwritten(overwritten),
            list(dict.fromkeys(line for each in done for line in each.residue)),
            unmet,
            any(each.partly_undone for each in done),
        )

    def _undo(
        self,
        undo: Undo,
        original: UndoRecord,
        saved: Captured,
        options: UndoOptions,
        parts: Parts,
        may_stay_unmet: bool,
    ) -> Prepared:
        options = replace(options, volatile={*options.volatile, *self._auto_columns})
        record = UndoRecord(statement=original.undo_statement)
        done = statement_undo.undo(
            *(self._db, original, saved, options, record),
            partial(self._later_records, undo, original),
            parts=parts,
            database=self._database,
            may_stay_unmet=may_stay_unmet,
        )
        captured = done.made
        record.store_captured(
            replace(captured, triggered=captured.triggered or original.triggered), self._blobs
        )
        record.inherit(original, captured.auto_columns)
        record.by_row, record.taken = original.is_by_row(self._db.dialect), done.taken
        if done.taken is not None and done.chosen is not saved:
            record.sources_of_redo = copy_sources.recounted(self._db, original.sources, done.chosen)
        self._auto_columns.update(record.stamps)
        expected = sum(
            sum(touched.counts.values())
            for touched in done.chosen.touched
            if not (touched.table.index_of or options.keeps_rows(touched))
        )
        return Prepared(
            record,
            record.note_overwritten(captured.overwrote),
            list(dict.fromkeys((*original.residue, *captured.residue))),
            captured.unmet_constraint,
            captured.partly_undone or record.total < expected,
            left=done.left,
            overwritten=captured.overwrote,
        )

    def remains(self, undo: Undo, conflict: Conflict) -> bool:
        """Whether some of an effect's work is certainly in place, after its undo met a conflict."""
        for step in UndoRecord.load(undo.of.undo).leaves:
            with suppress(LostBlob, Refused), self._db.savepoint(keep=False):
                saved = step.captured(self._blobs)
                if statement_undo.remains(self._db, step, saved, self._options, conflict):
                    return True
        return False

    def _later_records(
        self, undo: Undo, original: UndoRecord, table: str | None, *, staying: bool = False
    ) -> list[UndoRecord]:
        """See `statement_undo.LaterRecords`."""
        database = self._database
        resources = [inside(database, label(table))] if table else resources_of(original, database)
        found = from_thread.run(undo.history.later, resources)
        ids = {later.recorded.effect for later in found}
        return [
            step
            for later in found
            if not staying or (later.stands and not later.planned and later.undoes not in ids)
            if later.recorded.undo
            for step in UndoRecord.load(later.recorded.undo).leaves
        ]
