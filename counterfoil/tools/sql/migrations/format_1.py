"""Undoing and redoing the changes to a schema that the first release recorded."""

from collections import defaultdict
from dataclasses import replace

from counterfoil.registry.errors import Conflict
from counterfoil.support.values import counted
from counterfoil.tools.sql.adapter import Adapter, SchemaObject
from counterfoil.tools.sql.merge import UndoOptions
from counterfoil.tools.sql.migrations import format_1_objects as objects
from counterfoil.tools.sql.migrations.format_1_objects import TABLES, Outline
from counterfoil.tools.sql.record import Migration, UndoRecord
from counterfoil.tools.sql.rows import Captured, Overwritten, Row, RowChange, label, pack
from counterfoil.tools.sql.schema.parts import Irreversible
from counterfoil.tools.sql.tokens import quoted


def undo(
    db: Adapter, original: UndoRecord, saved: Captured, options: UndoOptions, record: UndoRecord
) -> Captured:
    """Undo a migration, and fill in the undo's own `record`.

    Returns the rows dropped or restored.
    """
    assert original.migration is not None
    before = db.catalog.outline()
    reversal = _Reversal(db, original, original.migration, before, options)
    try:
        match original.migration.action:
            case "create":
                record.migration, rows = reversal.drop()
            case "drop":
                record.migration, rows = reversal.rebuild(saved)
            case "add":
                record.migration, rows = reversal.remove_columns()
            case "remove":
                record.migration, rows = reversal.add_columns(saved)
            case "rename":
                record.migration, rows = reversal.rename()
    except Irreversible as why:
        raise Conflict(f"It cannot be undone safely: {why}", forceable=False) from None
    if record.migration:
        db.restore_ddl_text([earlier.text for earlier, _ in original.outline.values() if earlier])
    record.outline = objects.differences(before, db.catalog.outline())
    return rows


def remains(db: Adapter, original: UndoRecord) -> bool:
    """Whether the schema is certainly still as a migration left it."""
    assert original.migration is not None
    outline = db.catalog.outline()
    if not original.outline or not _Reversal(
        db, original, original.migration, outline, UndoOptions()
    ).schema_matches(1):
        return False
    # An index or a view may have been recreated under the same name.
    return original.migration.action != "create" or all(
        outline[name].kind in TABLES or db.catalog.definition(name).create == made.create
        for name, made in original.migration.definitions.items()
    )


Reversed = tuple[Migration | None, Captured]
"""The undo's own migration and rows. The migration is `None` if there was nothing left to do."""


class _Reversal:
    """Undoes one migration, with a method for each `Migration.action`."""

    def __init__(
        self,
        db: Adapter,
        original: UndoRecord,
        migration: Migration,
        outline: Outline,
        options: UndoOptions,
    ) -> None:
        self._db = db
        self._original = original
        self._migration = migration
        self._outline = outline
        self._options = options

    def schema_matches(self, side: int) -> bool:
        """Whether the schema is as the effect found it (0) or left it (1)."""

        def shape(entry: SchemaObject | None) -> object:
            return entry and (entry.kind, entry.columns)

        # Leave out the objects that only mention the changed one, whose text SQLite also rewrites.
        changed = {
            name: pair
            for name, pair in self._original.outline.items()
            if shape(pair[0]) != shape(pair[1])
        }
        subjects = {
            name: pair[side]
            for name, pair in changed.items()
            if None in pair or any(entry and entry.kind == "table" for entry in pair)
        }
        subjects = subjects or {name: pair[side] for name, pair in changed.items()}
        return all(
            shape(self._outline.get(name)) == shape(entry) for name, entry in subjects.items()
        )

    def _refuse_if_changed(self, name: str) -> None:
        if name not in self._outline:
            raise Conflict(f"{label(name)} has been renamed or dropped since.", forceable=False)
        self._db.lock_table(name)
        recorded, now = self._migration.definitions[name], self._db.catalog.definition(name)
        about = self._migration.columns
        if line := objects.first_difference(recorded, now, self._db.dialect, about):
            message = f"The schema of {label(name)} has changed since, at: {line}"
            raise Conflict(message, forceable=False)

    def _overwritten(self, rows: list[RowChange], where: str) -> list[Overwritten]:
        """Raise if dropping `rows` would destroy later data. If forced, return their digest."""
        contents = objects.digest_of(rows)
        if not rows or contents == self._migration.contents:
            return []
        if not self._options.force:
            sample = rows[0].table.describe_key(rows[0].row)
            raise Conflict(
                f"{where} now holds data that dropping it would destroy, "
                f"in {counted(len(rows), 'row')} such as ({sample})."
            )
        return [Overwritten(f"{where} holds data in {counted(len(rows), 'row')}.", contents)]

    def drop(self) -> Reversed:
        present = {
            name: self._outline[name]
            for name in self._migration.definitions
            if name in self._outline
        }
        for name in self._migration.definitions.keys() - present.keys():
            self._refuse_if_renamed(name)
        if not present:
            return None, Captured()
        for name in present:
            self._refuse_if_changed(name)
        migration, saved = objects.save_objects(self._db, present)
        names = ", ".join(map(label, present))
        saved.overwrote = self._overwritten(self._db.changes(saved), names)
        kind = next("table" if entry.kind in TABLES else entry.kind for entry in present.values())
        sql_names = ", ".join(map(self._db.catalog.sql_name, present))
        objects.build(self._db, map(self._db.catalog.detach_statements, present))
        self._db.run_ddl(f"DROP {kind.upper()} {sql_names}", internal=True)
        if problem := self._db.references_to_dropped():
            raise Irreversible(problem)
        return migration, saved

    def _refuse_if_renamed(self, name: str) -> None:
        made = self._original.outline[name][1]
        assert made is not None
        for other in objects.lookalikes([made], self._outline):
            if other not in self._migration.lookalikes and not self._options.force:
                raise Conflict(
                    f"{label(name)} is gone, but may have been renamed to {label(other)}."
                )

    def rebuild(self, saved: Captured) -> Reversed:
        db, definitions = self._db, self._migration.definitions
        rows = db.changes(saved)
        if taken := definitions.keys() & self._outline.keys():
            raise Conflict(f"There is a new {label(min(taken))} in its place.", forceable=False)
        objects.build(db, (definition.create for definition in definitions.values()))
        for touched in saved.touched:
            own = [change.row for change in rows if change.table.name == touched.table.name]
            db.load_rows(touched.table, own, saved.rowids, force=self._options.force)
        objects.build(
            db, ([*definition.finish, *definition.counters] for definition in definitions.values())
        )
        now = db.catalog.outline()
        back = objects.contents(db, [name for name in definitions if now[name].kind in TABLES])
        rebuilt = {name: db.catalog.definition(name) for name in definitions}
        for name, definition in definitions.items():
            if line := objects.first_difference(definition, rebuilt[name], db.dialect):
                raise Irreversible(f"{label(name)} would come back different, at: {line}")
        if (contents := objects.digest_of(back)) != objects.digest_of(rows):
            raise Irreversible("its rows would not come back as they were.")
        migration = Migration(action="create", definitions=rebuilt, contents=contents)
        migration.lookalikes = objects.lookalikes(map(now.__getitem__, rebuilt), self._outline)
        return migration, pack([RowChange(table, None, row) for table, row, _ in back])

    def remove_columns(self) -> Reversed:
        if self.schema_matches(0):
            return None, Captured()
        (name,), columns = self._migration.definitions, self._migration.columns
        self._refuse_if_changed(name)
        rows = objects.contents(self._db, [name], columns)
        saved = pack(rows)
        saved.overwrote = self._overwritten(rows, f"{label(name)}.{', '.join(columns)}")
        table = self._db.catalog.sql_name(name)
        for column in reversed(columns):
            self._db.run_ddl(f"ALTER TABLE {table} DROP COLUMN {quoted(column)}", internal=True)
        return self._migration.model_copy(update={"action": "remove"}), saved

    def add_columns(self, saved: Captured) -> Reversed:
        db, (name,) = self._db, self._migration.definitions
        if not self.schema_matches(1):
            raise Conflict(f"The schema of {label(name)} has changed since.", forceable=False)
        db.run_ddl(self._migration.forward, internal=True)
        # The column is new, so the force overwrites only its default.
        restored = db.restore(
            self._matched_by_other_cells(saved), replace(self._options, force=True)
        )
        now = objects.contents(db, [name], self._migration.columns)
        missing = {change.row for change in db.changes(saved)} - {change.row for change in now}
        if missing and not self._options.force:
            rows = counted(len(missing), "row")
            raise Conflict(f"{rows} of {label(name)} can no longer be given their values back.")
        update = {
            "action": "add",
            "definitions": {name: db.catalog.definition(name)},
            "contents": objects.digest_of(now),
        }
        return self._migration.model_copy(update=update), replace(restored, overwrote=[])

    def _matched_by_other_cells(self, saved: Captured) -> Captured:
        """Find saved rows that have no key by their other cells, ignoring the new column."""
        if not saved.touched or (table := saved.touched[0].table).key:
            return saved
        others = [
            pos for pos, column in enumerate(table.columns) if column not in self._migration.columns
        ]
        present: defaultdict[Row, list[Row]] = defaultdict(list)
        for row in self._db.scan(table):
            present[tuple(row[pos] for pos in others)].append(row)
        rows = (change.row for change in self._db.changes(saved))
        found = ((row, present[tuple(row[pos] for pos in others)]) for row in rows)
        return pack([RowChange(table, row, matches.pop()) for row, matches in found if matches])

    def rename(self) -> Reversed:
        if self.schema_matches(0):
            return None, Captured()
        if not self.schema_matches(1):
            names = " or ".join(map(label, list(self._original.outline)[:2]))
            raise Conflict(f"The schema of {names} has changed since.", forceable=False)
        forward, backward = self._migration.forward, self._migration.backward
        self._db.run_ddl(backward, internal=True)
        return Migration(action="rename", forward=backward, backward=forward), Captured()
