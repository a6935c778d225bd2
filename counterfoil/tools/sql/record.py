"""A statement's undo data, and how it is shown to a person.

The ledger stores these models as JSON, along with `SchemaObject`, `Definition`, `Table` and
`TableChanges`. Their field names are a stored format, and cannot be renamed.
"""

import re
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from counterfoil.registry.contract import Blobs, Recorded
from counterfoil.registry.errors import check_format
from counterfoil.support.values import Json, clip, counted
from counterfoil.tools.sql import record_text
from counterfoil.tools.sql.adapter import Definition, Origin, SchemaObject
from counterfoil.tools.sql.maintenance import Job
from counterfoil.tools.sql.row_groups import is_plain_write
from counterfoil.tools.sql.rows import (
    Captured,
    Overwritten,
    RowChange,
    TableChanges,
    digest,
    label,
    pack_rowids,
    unpack,
    unpack_rowids,
)
from counterfoil.tools.sql.schema import review, table_data
from counterfoil.tools.sql.schema.stored import SchemaChange
from counterfoil.tools.sql.statements import from_sql
from counterfoil.tools.sql.tokens import Dialect
from counterfoil.tools.sql.values import compact

FORMAT = 2
_SHOWN_OVERWRITTEN = 20

_APPENDED_IN_FORMAT_1 = re.compile(r"The rows that triggers added to (.+) stay\.")
"""Format 1 names such tables only in its residue, in exactly these words."""


class Migration(BaseModel):
    """A change to the schema in format 1. Its undo is recorded as another `Migration`."""

    action: Literal["create", "drop", "add", "remove", "rename"]
    """`create` and `drop` act on whole objects, and `add` and `remove` on columns."""
    definitions: dict[str, Definition] = {}
    """The definitions of the objects that it creates, drops or adds columns to."""
    columns: list[str] = []
    contents: str = ""
    """A digest of the data that a new table or column started with."""
    lookalikes: list[str] = []
    """The objects that already had the same columns, and so are not the new one renamed."""
    forward: str = ""
    """The statement that adds the columns, or does the rename."""
    backward: str = ""
    """The statement that reverses the rename."""


class SourceCounts(BaseModel):
    """The counts by which an undo tells whether a `CopySource` has lost data."""

    rows: int
    filled: list[int]
    """For each column, the number of cells that are not empty."""
    copied: list[int]
    """For each column, how many of its distinct values the statement wrote."""


class CopySource(BaseModel):
    """A table that a statement may have copied from, as it was just after the statement."""

    table: str
    shape: list[str]
    """All the table's columns, by which it is recognised after a rename."""
    columns: list[str]
    """The columns that the statement read."""
    types: list[str]
    """The types of `columns`."""
    key: tuple[str, str, str] | None = None
    """Selects the rows to count: a source column, and the written table and column to match."""
    census: SourceCounts | None = None
    """`None` if the role could not read the table."""
    limit: int | None = None
    """Set if the table was too large, and only this many rows were counted."""


class UndoRecord(BaseModel):
    """All that is needed to show, reconcile and undo one statement, or one undo."""

    format: int = FORMAT
    statement: str
    params: list[Json] = []
    touched: list[TableChanges] = []
    rows: str | None = None
    """The blob that holds the before-images and after-images."""
    rowids: str | None = None
    """The blob that holds SQLite's hidden rowids, for rows that lost theirs."""
    of_schema: bool = False
    """The statement is DDL."""
    packed: bool = False
    """See `Captured.packed`."""
    inverted: bool = False
    """See `Captured.inverted`."""
    triggered: bool = False
    """Triggers may have run."""
    began_loose: bool = False
    """An earlier statement of its transaction had left a deferred constraint unmet."""
    steps: list["UndoRecord"] = []
    """For a script: a record for each group of its statements. This one then has no rows itself."""
    schema_change: SchemaChange | None = None
    slow_undo: str | None = None
    """What its undo has to build on a very large table."""
    job: Job | None = None
    """Set if it runs outside a transaction."""
    migration: Migration | None = None
    outline: dict[str, tuple[SchemaObject | None, SchemaObject | None]] = {}
    """With a `migration`: the schema objects that it changed, before and after."""
    lost: dict[str, int] = {}
    """By table, the number of rows that it removes without saving them."""
    unsaved: list[str] = []
    """Other tables whose rows it writes without saving them."""
    sources: list[CopySource] = []
    sources_of_redo: list[CopySource] = []
    """For an undo: the `sources` of the effect that it undoes."""
    copied_from: str | None = None
    """Only in format 1: a table that it names, and whose data its own transaction then destroyed.
    """
    stamps: list[str] = []
    """The columns that triggers set on every write, even an undo's. They count as volatile."""
    stamped: list[str] = []
    """See `UndoOptions.auto_updated`."""
    orphans: list[list[Json]] = []
    """See `UndoOptions.broken_references`."""
    by_row: bool | None = None
    """Some of its rows can be undone without the rest. `None` in format 1."""
    taken: list[tuple[int, int]] | None = None
    """For an undo of only some rows: their positions among the effect's changes, as ranges."""
    overwrote: list[str] = []
    """For a forced undo: lines that tell a person what later work it overwrites."""
    rehearsed: bool = True
    """False if it runs only at the commit, because it may act outside the transaction."""
    untried: str | None = None
    """Why this record is only a forecast. Once admitted, the statement is run and recorded anew."""
    does: list[str] = []
    """See `Losses.actions`."""
    escaped: str | None = None
    """Why the statement is irreversible, if it is."""
    residue: list[str] = []
    result: Json = None
    witness: Json = None
    """See `Origin.witness`."""
    identity: Json = None
    file_mark: str | None = None
    """See `Adapter.file_mark`. Only a large change has one, if it was its transaction's last."""

    @classmethod
    def load(cls, undo: Json) -> "UndoRecord":
        """Read stored undo data. Raises if a newer version wrote it."""
        check_format(undo["format"], FORMAT)
        return cls.model_validate(undo)

    @classmethod
    def of_steps(cls, steps: list["UndoRecord"]) -> "UndoRecord":
        """Return one record for several that were made in a row."""
        if len(steps) == 1:
            return steps[0]
        return cls(
            statement="",
            steps=steps,
            by_row=False,
            began_loose=steps[0].began_loose,
            of_schema=any(step.of_schema for step in steps),
            escaped=next(filter(None, (step.escaped for step in steps)), None),
            residue=list(dict.fromkeys(line for step in steps for line in step.residue)),
        )

    @property
    def leaves(self) -> list["UndoRecord"]:
        """The records that hold its rows: its `steps`, or else itself."""
        return self.steps or [self]

    @property
    def is_whole(self) -> bool:
        """Whether it is a script or a migration, whose rows cannot be undone one by one."""
        return bool(self.steps or self.schema_change or self.migration)

    @property
    def subjects(self) -> list[str]:
        """The tables and other objects that it changed as a whole."""
        names = [*self.lost, *self.unsaved]
        for step in self.leaves:
            changed = step.schema_change.subjects if step.schema_change else ()
            names += (*step.outline, *changed, *step.unsaved)
        return list(dict.fromkeys(names))

    @property
    def tables(self) -> list[str]:
        rows = (touched.table.name for step in self.leaves for touched in step.touched)
        return list(dict.fromkeys((*self.subjects, *rows)))

    def origin(self, effect: Recorded) -> Origin:
        # If the clock has been set back, the time says nothing about which server was running.
        sent_at = effect.sent_at if effect.sent_at <= effect.now else 0.0
        return Origin(self.identity, self.witness, sent_at)

    def is_by_row(self, dialect: Dialect) -> bool:
        """Return `by_row`. Format 1 does not say what triggers did, so they rule it out."""
        if self.by_row is not None:
            return self.by_row
        is_tied = self.triggered or self.began_loose or self.migration
        return not is_tied and is_plain_write(from_sql(self.statement, dialect), self.touched)

    def note_overwritten(self, overwritten: Sequence[Overwritten]) -> str:
        """Describe what a forced undo overwrites, and return a digest of all of it."""
        contents = digest(overwritten)
        self.overwrote = [clip(each.description, 1000) for each in overwritten[:_SHOWN_OVERWRITTEN]]
        if overwritten:
            # Two previews differ whenever the work does, even where it is not listed or is cut.
            changes = counted(len(overwritten), "later change")
            self.overwrote.append(f"In all {changes}, with the fingerprint {contents[:16]}.")
        return contents

    def store_captured(self, captured: Captured, blobs: Blobs) -> None:
        """Take over what was captured, and save its rows as blobs."""
        self.touched, self.packed = captured.touched, captured.packed
        self.triggered, self.escaped = captured.triggered, self.escaped or captured.why_irreversible
        self.inverted = captured.inverted
        self.rows = captured.digest or (blobs.put(captured.data) if captured.data else None)
        self.rowids = blobs.put(pack_rowids(captured.rowids)) if captured.rowids else None
        self.unsaved += captured.unsaved

    def inherit(self, undone: "UndoRecord", auto_columns: Sequence[str]) -> None:
        """Copy into an undo's record what a redo, and then another undo, will need."""
        self.sources, self.sources_of_redo = undone.sources_of_redo, undone.sources
        self.stamps = sorted({*undone.stamps, *auto_columns})
        self.stamped, self.orphans = undone.stamped, undone.orphans

    @property
    def undo_statement(self) -> str:
        """The text that the record of this statement's undo has as its `statement`."""
        return f"Undoes: {clip(self.statement, 2000)}"

    @property
    def blobs(self) -> tuple[str, ...]:
        return tuple(blob for step in self.leaves for blob in (step.rows, step.rowids) if blob)

    def captured(self, blobs: Blobs) -> Captured:
        """Load the saved rows."""
        captured = Captured()
        if self.rows:
            with blobs.open(self.rows) as source:
                captured = Captured(self.touched, source.read(), self.packed, self.triggered)
            captured.inverted, captured.digest = self.inverted, self.rows
        if self.rowids:
            with blobs.open(self.rowids) as source:
                captured.rowids = unpack_rowids(source.read())
        return captured

    def changes(self, blobs: Blobs) -> list[RowChange]:
        """Load and decode the saved rows, without a connection."""
        captured = self.captured(blobs)
        if self.schema_change:
            saved = table_data.decode(captured.data)
            return list(table_data.row_changes(self.schema_change.tables, saved))
        tables = {touched.table.name: touched.table for touched in captured.touched}
        if not captured.packed:
            return unpack(captured.data, tables)
        # Imported here, so that a server without a SQLite database never loads its library.
        from counterfoil.tools.sql.sqlite import changesets

        return changesets.decode(captured.data, tables, inverted=captured.inverted)

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """By table, the rows inserted, updated and deleted.

        Virtual tables' indexes are left out.
        """
        counts: dict[str, dict[str, int]] = {}
        for touched in (touched for step in self.leaves for touched in step.touched):
            for kind, count in () if touched.table.index_of else touched.counts.items():
                own = counts.setdefault(touched.table.label, {})
                own[kind] = own.get(kind, 0) + count
        return {**counts, **{label(name): {"deleted": rows} for name, rows in self.lost.items()}}

    @property
    def total(self) -> int:
        """The number of rows changed in all tables."""
        return sum(sum(counts.values()) for counts in self.counts.values())

    @property
    def changes_nothing(self) -> bool:
        if self.escaped or self.untried or self.residue:
            return False
        return not (self.tables or any(step.rowids for step in self.leaves))

    @property
    def supersedes(self) -> tuple[str, ...] | None:
        """The blobs that hold earlier values of rows which still exist.

        `None` if the statement removes anything.
        """
        if self.escaped or (self.migration and self.migration.action in ("drop", "remove")):
            return None
        if self.steps:
            each = [step.supersedes for step in self.steps]
            return None if None in each else tuple(blob for own in each for blob in own or ())
        if change := self.schema_change:
            removes = change.destroyed or any(old for old, _ in change.parts.values())
            if not change.rename and (removes or any(data.old for data in change.tables)):
                return None
        updates = self.statement[:6].lower() == "update"
        overwrites = False
        for touched in (touched for touched in self.touched if not touched.table.index_of):
            # A row that an UPDATE gives another key is recorded as deleted and inserted.
            rekeyed = touched.counts.get("inserted", 0) if updates and touched.direct else 0
            if touched.counts.get("deleted", 0) > rekeyed:
                return None
            overwrites = overwrites or touched.counts.keys() != {"inserted"}
        return self.blobs if overwrites else ()

    @property
    def destroys(self) -> list[str]:
        """The tables that permanently lose rows or columns."""
        narrowed = (
            name
            for name, (before, after) in self.outline.items()
            if before and after and len(after.columns) < len(before.columns)
        )
        columns = self.schema_change.columns if self.schema_change else {}
        dropped = (name for name, (old, new) in columns.items() if {*old} - {*new})
        return [*(name for name, rows in self.lost.items() if rows), *narrowed, *dropped]

    @property
    def unsaved_appends(self) -> list[str]:
        """For a reversible effect: the labels of the tables whose trigger rows were not saved.

        Those are append-only tables. Any other unsaved write makes an effect irreversible.
        """
        if self.format == 1:
            matches = map(_APPENDED_IN_FORMAT_1.fullmatch, self.residue)
            return [match[1] for match in matches if match]
        return [label(name) for name in self.unsaved]

    @property
    def summary(self) -> str:
        if parts := self.does or [*self._object_lines(), *self._row_lines()]:
            return "; ".join(parts)
        if self.untried or not self.rehearsed:
            return "not tried beforehand"
        if not self.escaped:
            return "no row changes"
        if self.of_schema:
            return "changes a definition or a privilege"
        return "its rows were not counted"

    def _row_lines(self, *, at_least: int = 0) -> list[str]:
        return [
            f"{counted(count, 'row')} {kind} in {table}"
            for table, counts in self.counts.items()
            for kind, count in counts.items()
            if count >= at_least
        ]

    def _object_lines(self) -> list[str]:
        changes = (step.schema_change for step in self.leaves)
        return [*review.lines(list(filter(None, changes))), *record_text.objects(self.outline)]

    def show(self, *, with_samples: bool = True) -> str:
        """Return the text of a preview: the summary, the statement and sample rows."""
        lines = [self.summary]
        if self.does:
            lines += self._row_lines(at_least=1)
        if self.untried:
            lines.append(f"It will be tried only once it is allowed, since {self.untried}.")
        if self.escaped:
            lines.append(f"This cannot be undone: {self.escaped}")
        lines.append(self.statement)
        if self.params:
            lines.append(f"params: {compact(self.params)}")
        if self.overwrote:
            lines += ["@@ later work that is overwritten", *(f"- {it}" for it in self.overwrote)]
        for step in self.leaves if with_samples else ():
            for touched in (touched for touched in step.touched if not touched.table.index_of):
                lines += record_text.samples(touched)
            destroyed = step.schema_change.destroyed if step.schema_change else {}
            lines += [f"@@ {name} loses {counted(it, 'value')}" for name, it in destroyed.items()]
        return "\n".join(lines) + "\n"
