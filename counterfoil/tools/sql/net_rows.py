"""The net change of a series of statements, for each row. It reads only their records."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from counterfoil.registry.comparison import Comparison, RowAction, RowDifference, TableDifference
from counterfoil.registry.contract import Blobs, LostBlob, Recorded
from counterfoil.registry.resources import Resource
from counterfoil.tools.sql.changes import inside
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.rows import UNSEEN, Row, RowChange, Table, same

_VALUE_CHARACTERS = 500

Cells = dict[str, Any]


def compare(
    effects: Sequence[Recorded],
    blobs: Blobs,
    database: Resource,
    wanted: Callable[[Resource], bool],
) -> Comparison:
    """Return what the statements, oldest first, did to each table."""
    tables: dict[str, _NetTable] = {}
    unexplained = []
    records = [(effect, UndoRecord.load(effect.undo)) for effect in effects]
    for effect, record in ((effect, step) for effect, it in records for step in it.leaves):
        if record.of_schema or record.outline or record.escaped or record.lost or record.unsaved:
            unexplained.append(effect.effect)
        by_table: dict[str, list[RowChange]] = {
            touched.table.name: []
            for touched in record.touched
            if not touched.table.index_of and wanted(inside(database, touched.table.label))
        }
        try:
            for change in record.changes(blobs) if by_table else ():
                if change.table.name in by_table:
                    by_table[change.table.name].append(change)
        except LostBlob:
            unexplained.append(effect.effect)
        for name, changes in by_table.items():
            if changes:
                tables.setdefault(name, _NetTable(database)).take(effect.effect, changes)
    differences = (tables[name].difference() for name in sorted(tables))
    caption = records[0][1].show(with_samples=False) if len(effects) == 1 else ""
    changed = [table for table in differences if table.counts]
    return Comparison((), changed, list(dict.fromkeys(unexplained)), caption)


@dataclass(slots=True)
class _NetRow:
    """One row's cells before and after, by column. `None` means that there is no such row."""

    table: Table
    image: Row
    """Any image of the row that has its key."""
    before: Cells | None
    after: Cells | None

    @classmethod
    def of(cls, change: RowChange) -> "_NetRow":
        table, before, after = change
        if before is None or after is None:
            positions: Sequence[int] = range(len(table.key) * table.keyless, len(change.row))
        else:
            positions = change.cells

        def cells(row: Row | None) -> Cells | None:
            if row is None:
                return None
            return {table.columns[pos]: row[pos] for pos in positions if row[pos] is not UNSEEN}

        return cls(table, after or change.row, cells(before), cells(after))

    def then(self, later: "_NetRow") -> None:
        """Add a later change. A value that someone else set in between counts as the old one."""
        before, left, found, after = self.before, self.after, later.before, later.after
        self.table, self.image = later.table, later.image
        if left is None and found is None:
            self.after = after
        elif left is None or found is None:
            # Someone else has inserted or deleted the row in between.
            self.before, self.after = found, after
        else:
            if before is not None:
                theirs = {
                    column: value
                    for column, value in found.items()
                    if column not in left or not same(left[column], value)
                }
                self.before = {**before, **theirs}
            self.after = None if after is None else {**left, **after}

    def settle(self) -> RowAction | None:
        """Drop the cells that ended as they began, and say what is left to show."""
        before, after = self.before, self.after
        if before is None or after is None:
            return "deleted" if before is not None else "inserted" if after is not None else None
        changed = [name for name in after if not same(before.get(name), after[name])]
        self.before = {name: before[name] for name in changed if name in before}
        self.after = {name: after[name] for name in changed}
        return "updated" if changed else None


@dataclass
class _NetTable:
    database: Resource
    _rows: defaultdict[Row, list[_NetRow]] = field(default_factory=lambda: defaultdict(list))
    """By key. Only a table without a key, where the whole row stands for it, has several."""
    _shapes: list[Table] = field(default_factory=list)
    _effects: list[str] = field(default_factory=list)

    def take(self, effect: str, changes: Sequence[RowChange]) -> None:
        """Add one statement's changes."""
        self._effects.append(effect)
        self._shapes.append(table := changes[0].table)
        # One statement may free a key and use it again, in any order.
        for is_insert in (False, True):
            taken = [self._after(change) for change in changes if is_insert == (not change.before)]
            for row in taken:
                self._rows[table.key_of(row.image)].append(row)

    def _after(self, change: RowChange) -> _NetRow:
        later, table = _NetRow.of(change), change.table
        known = self._rows.get(table.key_of(change.row), [])
        for at, row in enumerate(known):
            if table.key or (row.after is None) == (change.before is None):
                known.pop(at).then(later)
                return row
        return later

    def difference(self) -> TableDifference:
        settled = ((row.settle(), row) for rows in self._rows.values() for row in rows)
        changed = [(action, row) for action, row in settled if action]
        used = {column for _, row in changed for column in row.after or row.before or ()}
        columns = dict.fromkeys(column for shape in self._shapes for column in shape.columns)

        def rows(first: Collection[str], skipped: int) -> Iterator[RowDifference]:
            changed.sort(key=lambda item: item[1].table.rank_of(item[1].image))
            if first:
                changed.sort(key=lambda item: self._resource(item[1]).name not in first)
            return (self._shown(*item) for item in islice(changed, skipped, None))

        return TableDifference(
            inside(self.database, self._shapes[-1].label),
            [column for column in columns if column in used],
            Counter(action for action, _ in changed),
            self._effects,
            rows,
        )

    def _resource(self, row: _NetRow) -> Resource:
        return inside(self.database, row.table.label, row.table.name_of(row.image))

    def _shown(self, action: RowAction, row: _NetRow) -> RowDifference:
        table = row.table

        def texts(cells: Cells | None) -> dict[str, str]:
            known = cells or {}
            image = tuple(known.get(column) for column in table.columns)
            return {
                column: table.show_cell(image, pos, _VALUE_CHARACTERS)
                for pos, column in enumerate(table.columns)
                if column in known
            }

        key = table.describe_key(row.image)
        return RowDifference(self._resource(row), key, action, texts(row.before), texts(row.after))
