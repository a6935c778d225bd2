"""Restoring rows, with triggers and cascades switched off and foreign keys still checked."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import apsw

from counterfoil.registry.errors import Conflict
from counterfoil.tools.sql.adapter import Refused
from counterfoil.tools.sql.merge import MergeResult, UndoOptions, merge
from counterfoil.tools.sql.rows import UNSEEN, Captured, Row, RowChange, Table, unpack
from counterfoil.tools.sql.sqlite import (
    capture,
    changesets,
    file_marks,
    hidden_rowids,
    keyless_tables,
)
from counterfoil.tools.sql.sqlite.catalog import SqliteCatalog
from counterfoil.tools.sql.sqlite.connection import Connection
from counterfoil.tools.sql.sqlite.hidden_rowids import RowidRestorer
from counterfoil.tools.sql.tokens import quoted


def decode_captured(connection: Connection, captured: Captured) -> list[RowChange]:
    """Return the row changes in `captured`, whether it holds a changeset or JSON."""
    tables = {touched.table.name: touched.table for touched in captured.touched}
    with connection.errors():
        if captured.packed:
            return changesets.decode(captured.data, tables, inverted=captured.inverted)
        return unpack(captured.data, tables)


class Restorer:
    """Undoes row changes within one transaction."""

    def __init__(self, connection: Connection, catalog: SqliteCatalog) -> None:
        self._connection = connection
        self._catalog = catalog
        self.has_skipped_writes = False
        """An undo was only worked out, so the transaction must not be committed."""
        self.dangling: dict[str, Counter[Row]] = {}
        """For each table that an undo may leave with broken references, its violations before that.
        """

    def restore(self, saved: Captured, options: UndoOptions) -> Captured:
        """Undo the saved changes, and return what the undo itself changed. Raises `Conflict`."""
        without_triggers = self._connection.with_option(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
        with without_triggers, self._connection.with_stub_collations():
            done = self._invert(saved, options) or self._merge(saved, options)
        appended = {touched.table.name for touched in saved.touched if not touched.direct}
        for touched in done.touched:
            touched.direct, touched.numbering = (
                touched.table.name not in appended,
                self._catalog.version(),
            )
        self._check_references(done, options)
        return done

    def rows_to_undo(
        self, changes: Sequence[RowChange], saved: Captured, options: UndoOptions
    ) -> list[Row | None]:
        """Find each change's row. One that has moved is given under the rowid that it had."""
        with self._connection.with_stub_collations():
            moved = self._relocated(list(changes), saved, options)
            rows = changesets.current_rows(self._connection, moved)
        return [
            (change.row[0], *row[1:]) if row and change.table.keyless else row
            for change, row in zip(changes, rows, strict=True)
        ]

    def may_skip(self, file_mark: str | None) -> bool:
        """Whether all is as the effect left it. An undo in doubt was tried back then."""
        now = file_mark and file_marks.mark(self._connection, file_marks.commits(self._connection))
        is_unchanged = bool(now) and now == file_mark
        self.has_skipped_writes |= is_unchanged
        return is_unchanged

    def _invert(self, saved: Captured, options: UndoOptions) -> Captured | None:
        """The fast path for many untouched rows: apply the inverted changeset, or return `None`."""
        tables = [touched.table for touched in saved.touched]
        # SQLite compares by each column's collation, and obeys ON CONFLICT without reporting it.
        inexact = (
            table.index_of or {"collate", "conflict"} & {*self._catalog.create_words(table.name)}
            for table in tables
        )
        if not saved.packed or saved.rowids or any(inexact):
            return None
        catalog = self._catalog
        if any(
            catalog.hides_rowid(table.name) and catalog.relies_on_rowids(table.name)
            for table in tables
        ):
            return None
        by_name, unexpected = {table.name: table for table in tables}, list[RowChange]()

        def note(inverse: apsw.TableChange) -> None:
            table, after, before = changesets.decoded(inverse, by_name[inverse.name])
            unexpected.append(RowChange(table, before, after))

        if not self.may_skip(options.file_mark) and self._apply(
            saved.data, by_name, invert=not saved.inverted, on_problem=note
        ):
            # If that row is a conflict, it is raised here, without merging all the others first.
            self._decide([each for each in unexpected if not each.table.keyless], options)
            return None
        touched = [each.reversed() for each in saved.touched]
        return Captured(
            touched, saved.data, packed=True, inverted=not saved.inverted, digest=saved.digest
        )

    def _merge(self, saved: Captured, options: UndoOptions) -> Captured:
        """The general path: merge each change with the row as it is now, and write the result."""
        connection = self._connection
        changes = decode_captured(connection, saved)
        indexes: defaultdict[str | None, list[RowChange]] = defaultdict(list)
        for change in changes:
            indexes[change.table.index_of].append(change)
        ordinary = self._relocated(indexes.pop(None, []), saved, options)
        merged = self._decide(ordinary, options)
        restorers = self._rowid_restorers(saved, merged.writes)
        renumbered = ordinary != [change for change in changes if not change.table.index_of]
        residue = merged.residue
        with changesets.recording(connection) as session:
            self._write(merged.writes)
            for name, restorer in restorers.items():
                exact, left = restorer.finish(
                    self._rowid_referrers(name, saved), force=options.force
                )
                renumbered, residue = renumbered or not exact, residue + left
            indexed, outdated = self._index_writes(indexes, renumbered=renumbered)
            self._write(indexed)
            self._read_back(
                [*merged.writes, *indexed], changesets.changeset_of(connection, session)
            )
            for name in outdated:
                self._reindex(name)
            made = changesets.changeset_of(connection, session)
        earlier: defaultdict[str, dict[int, Row]] = defaultdict(dict)
        for table, before, _ in (write for write in merged.writes if write.table.keyless):
            earlier[table.name].update({before[0]: before} if before else {})
        done = capture.describe(connection, self._catalog, made, dict(earlier))
        return replace(
            done,
            rowids=[change for restorer in restorers.values() for change in restorer.made()],
            residue=[*residue, *(f"The index of {name} was rebuilt." for name in outdated)],
            overwrote=merged.overwrote,
            partly_undone=bool(merged.already_undone),
        )

    def _write(self, writes: Sequence[RowChange]) -> None:
        tables = {write.table.name for write in writes}
        if writes and (problem := self._apply(changesets.encode(self._connection, writes), tables)):
            raise Conflict(problem, forceable=False)

    def _rowid_restorers(
        self, saved: Captured, writes: Sequence[RowChange]
    ) -> dict[str, RowidRestorer]:
        names = {touched.table.name for touched in saved.touched} | {
            touched.table for touched in saved.rowids
        }
        found = (
            hidden_rowids.for_table(self._connection, self._catalog, name) for name in sorted(names)
        )
        always = saved.rowids or len(writes) <= capture.WHOLE_ROWS
        return {
            hidden.table.name: RowidRestorer(hidden, saved.rowids, writes)
            for hidden in found
            if hidden and (always or self._catalog.relies_on_rowids(hidden.table.name))
        }

    def _rowid_referrers(self, name: str, saved: Captured) -> list[str]:
        """Return the tables that triggers filled with a table's rowids.

        Full-text indexes are left out, since they can be rebuilt.
        """
        fed = self._catalog.rowid_trigger_words(name)
        written = (touched.table.name for touched in saved.touched if not touched.table.index_of)
        owners = (
            table.rpartition("_")[0] if self._catalog.kind(table) == "shadow" else table
            for table in written
        )
        return [table for table in owners if table != name and table.lower() in fed]

    def _index_writes(
        self, indexes: Mapping[str | None, list[RowChange]], *, renumbered: bool
    ) -> tuple[list[RowChange], list[str]]:
        """Return the writes that restore full-text indexes, and the indexes to rebuild instead."""
        if renumbered:
            return [], list(map(str, indexes))
        writes, outdated = [], []
        for name, own in indexes.items():
            try:
                writes += self._decide(own, UndoOptions(interdependent=True)).writes
            except Conflict:
                outdated.append(str(name))
        return writes, outdated

    def _decide(self, changes: Sequence[RowChange], options: UndoOptions) -> MergeResult:
        return merge(
            zip(changes, changesets.current_rows(self._connection, changes), strict=True), options
        )

    def _relocated(
        self, changes: list[RowChange], saved: Captured, options: UndoOptions
    ) -> list[RowChange]:
        """Update the rowids in changes to tables without a key, since SQLite reassigns them."""
        moved = list(changes)
        for touched in (touched for touched in saved.touched if touched.table.keyless):
            table, stable = touched.table, touched.numbering in (None, self._catalog.version())
            positions = [
                pos for pos, change in enumerate(changes) if change.table.name == table.name
            ]
            found, lost = _locate_keyless(
                self._connection, table, [changes[pos] for pos in positions], stable
            )
            if lost and not (options.force or touched.appended):
                raise Conflict(
                    f"A row of {table.label} has been changed or deleted since. The table has no "
                    "key, and a VACUUM may have given that rowid to another row."
                )
            for pos, rowid in zip(positions, found, strict=True):
                _, before, after = changes[pos]
                moved[pos] = RowChange(
                    table, before and (rowid, *before[1:]), after and (rowid, *after[1:])
                )
        return moved

    def _apply(
        self,
        data: bytes,
        tables: Collection[str],
        *,
        invert: bool = False,
        on_problem: Callable[[apsw.TableChange], None] = lambda change: None,
    ) -> str | None:
        """Apply a changeset. If that fails, nothing is changed and the reason is returned."""
        problems: list[str] = []
        breaks_reference = False

        def refuse(reason: int, change: apsw.TableChange) -> int:
            nonlocal breaks_reference
            if reason != apsw.SQLITE_CHANGESET_FOREIGN_KEY:
                problems.append(f"A constraint of {change.name} rejects a row's earlier values.")
                on_problem(change)
            elif breaks_reference:
                return apsw.SQLITE_CHANGESET_OMIT
            breaks_reference = True
            return apsw.SQLITE_CHANGESET_ABORT

        flags = apsw.SQLITE_CHANGESETAPPLY_FKNOACTION
        flags |= apsw.SQLITE_CHANGESETAPPLY_INVERT if invert else 0
        with self._connection.errors():
            while True:
                try:
                    apsw.Changeset.apply(data, self._connection.db, conflict=refuse, flags=flags)
                    return None
                except (apsw.AbortError, apsw.ConstraintError):
                    if problems or not breaks_reference:
                        return problems[0] if problems else "A constraint rejects the undo."
                # A later undo may repair the reference, so note what was broken before, and go on.
                for name in (*tables, *self._catalog.children(tables)):
                    self.dangling.setdefault(name, self._catalog.violations(name))

    def _check_references(self, done: Captured, options: UndoOptions) -> None:
        """Note in `done` any reference that the undos so far have left broken."""
        altered = {
            touched.table.name.lower()
            for touched in done.touched
            if touched.counts.keys() != {"inserted"}
        }
        broken = Counter[Row]()
        for name, earlier in self.dangling.items():
            broken += self._catalog.violations(name) - earlier
        done.broken_references = list((broken - Counter(options.broken_references)).elements())
        for name, rowid, parent, _ in done.broken_references:
            row = "A row" if rowid is None else f"Row {rowid}"
            # A force may restore the effect's own row without its parent, but may never remove the
            # parent of someone else's row.
            own_row = parent.lower() not in altered
            if not (own_row and options.force):
                done.unmet_constraint = (
                    f"{row} of {name} would be left referring to a missing row of {parent}."
                )
                done.forceable = own_row
                return
            done.residue.append(f"Rows of {name} refer to missing rows of {parent}.")
        self.dangling.clear()

    def _read_back(self, writes: Sequence[RowChange], made: bytes) -> None:
        """Check the writes, since ON CONFLICT can skip a row or delete another to make room."""
        for write, now in zip(
            writes, changesets.current_rows(self._connection, writes), strict=True
        ):
            if now != write.after:
                key = write.table.describe_key(write.row)
                message = f"{write.table.label} ({key}) would not come back."
                raise Conflict(message, forceable=False)
        wanted = Counter(write.table.name for write in writes)
        found = Counter(change.name for change in apsw.Changeset.iter(made))
        for name, table in {write.table.name: write.table for write in writes}.items():
            if table.keyless:
                found[name] = len(keyless_tables.changed_rowids(made, table))
        if extra := found - wanted:
            raise Conflict(f"It would replace a later row of {min(extra)}.", forceable=False)

    def _reindex(self, name: str) -> None:
        try:
            self._connection.run(f"INSERT INTO {quoted(name)}({quoted(name)}) VALUES ('rebuild')")
        except Refused:
            message = f"The index of {name} has been written since, and cannot be rebuilt."
            raise Conflict(message, forceable=False) from None


def _locate_keyless(
    connection: Connection, table: Table, changes: Sequence[RowChange], stable: bool
) -> tuple[list[int], bool]:
    """Return the rowid at which to undo each change, and whether any row cannot be found.

    An edited row can be recognised only by its rowid, and so only while rowids are `stable`.
    """
    rows = changesets.current_rows(connection, changes)
    chosen: list[int] = [change.row[0] for change in changes]
    displaced = [pos for pos, change in enumerate(changes) if rows[pos] != change.after]
    if not displaced:
        return chosen, False
    settled = set(chosen).difference(chosen[pos] for pos in displaced)
    wanted = {
        after[1:] for pos in displaced if (after := changes[pos].after) and UNSEEN not in after
    }
    matches: defaultdict[Row, list[int]] = defaultdict(list)
    with connection.errors():
        for row in connection.db.execute(changesets.select_sql(table)) if wanted else ():
            if row[1:] in wanted and row[0] not in settled:
                matches[row[1:]].append(row[0])
    highest = connection.run(f"SELECT max({table.columns[0]}) FROM {quoted(table.name)}")[0][0]
    free = max(highest or 0, *chosen)
    unmatched = []
    for pos in displaced:
        after = changes[pos].after
        if after and matches[after[1:]]:
            chosen[pos] = matches[after[1:]].pop()
            settled.add(chosen[pos])
        else:
            unmatched.append(pos)
    for pos in unmatched:
        if not stable or changes[pos].after is None or chosen[pos] in settled:
            chosen[pos] = free = free + 1
    return chosen, not stable and any(changes[pos].after for pos in unmatched)
