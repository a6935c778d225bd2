"""Comparing a table's rows across a migration, and merging them with later work. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

from counterfoil.registry.errors import Conflict
from counterfoil.support.values import counted
from counterfoil.tools.sql.rows import (
    UNSEEN,
    Captured,
    Overwritten,
    Row,
    RowChange,
    Table,
    TableChanges,
    check_size,
    digest,
    from_json_cells,
    label,
    same,
    to_json_column,
)
from counterfoil.tools.sql.schema.conversions import keeps_value
from counterfoil.tools.sql.schema.editor import Snapshot, TableWrites
from counterfoil.tools.sql.schema.grid import Grid
from counterfoil.tools.sql.schema.stored import SavedRows, TableData

_SHOWN = 5


def captured(tables: Sequence[TableData], saved: Sequence[SavedRows]) -> Captured:
    """Encode saved rows, and count those that came or went. Raises if they are too large."""
    touched: dict[str, TableChanges] = {}
    first = [it._replace(deleted=_first(it.deleted), inserted=_first(it.inserted)) for it in saved]
    for change in row_changes(tables, first):
        summary = TableChanges(table=change.table, keys=None)
        touched.setdefault(change.table.name, summary).add(change)
    for name, rows in zip((data.name for data in tables), saved, strict=True):
        counts = touched[name].counts if name in touched else {}
        counts.update({kind: len(getattr(rows, kind)) for kind in counts})
    data = _listed(map(_encoded, saved)) if saved else b""
    check_size(0, len(data))
    return Captured(list(touched.values()), data)


def _first(rows: Grid) -> Grid:
    return rows.at(range(min(len(rows), _SHOWN)))


def _listed(items: Iterable[bytes]) -> bytes:
    return b"[%b]" % b",".join(items)


def _encoded(saved: SavedRows) -> bytes:
    grids = (saved.before, saved.after, saved.deleted, saved.inserted)
    each = (_listed((b"%d" % len(rows), *map(to_json_column, rows.columns))) for rows in grids)
    return _listed((to_json_column([*saved.addresses]), *each))


def decode(data: bytes) -> list[SavedRows]:
    found = []
    for addresses, *grids in from_json_cells(data or b"[]"):
        before, after, deleted, inserted = (Grid(count, columns) for count, *columns in grids)
        found.append(SavedRows(before, after, deleted, addresses, inserted))
    return found


def row_changes(tables: Sequence[TableData], saved: Sequence[SavedRows]) -> Iterator[RowChange]:
    """Yield the whole rows that a migration deleted or inserted."""
    for data, rows in zip(tables, saved, strict=True):
        if data.before:
            yield from (RowChange(data.before, row, None) for row in rows.deleted)
        # Under one name, only rows of one shape can be counted.
        if data.after and (not rows.deleted or data.after == data.before):
            yield from (RowChange(data.after, None, row) for row in rows.inserted)


def match(wanted: Grid, rows: Grid, width: int) -> Sequence[int | None]:
    """Find each wanted row's position among `rows` by its first cells. No row is used twice."""
    heads = wanted.only(range(width)), rows.only(range(width))
    if wanted in (rows, heads[1]) or rows == heads[0]:
        return range(len(rows))
    if not (wanted and rows):
        return [None] * len(wanted)
    keys, present = (head.column(0) if width == 1 else list(head) for head in heads)
    positions = dict(zip(present, range(len(present)), strict=True))
    if len(positions) == len(present) and len(set(keys)) == len(keys):
        return range(len(rows)) if keys == present else list(map(positions.get, keys))
    # Among rows that are alike, an equal one is the best match.
    found: list[int | None] = [None] * len(wanted)
    for ours, theirs in ((list(wanted), list(rows)), (keys, present)):
        taken, free = set(found), defaultdict(list)
        for pos in reversed(range(len(theirs))):
            if pos not in taken:
                free[theirs[pos]].append(pos)
        for pos, row in enumerate(ours):
            if found[pos] is None and free[row]:
                found[pos] = free[row].pop()
    return found


def _unmatched(found: Sequence[int | None], count: int) -> list[int]:
    return [] if found == range(count) else sorted(set(range(count)).difference(found))


def _paired(found: Sequence[int | None]) -> tuple[Sequence[int], Sequence[int], list[int]]:
    """Return the positions of the rows that were found, of their matches, and of the others."""
    if isinstance(found, range):
        return range(len(found)), found, []
    return (
        [pos for pos, other in enumerate(found) if other is not None],
        [other for other in found if other is not None],
        [pos for pos, other in enumerate(found) if other is None],
    )


def _picked(table: Table | None, columns: Collection[str]) -> list[int]:
    return [pos for pos, column in enumerate(table.columns if table else ()) if column in columns]


def _narrowed(table: Table, rows: Grid, kept: Collection[str]) -> tuple[Table, Grid]:
    positions = _picked(table, kept)
    columns, types = ([names[pos] for pos in positions] for names in (table.columns, table.types))
    narrow = table.model_copy(update={"columns": columns, "types": types})
    return narrow, rows.only(positions)


def _shared(data: TableData) -> dict[str, tuple[int, int]]:
    """Return the positions before and after of the saved columns that both sides have."""
    old, new = data.old, data.new
    return {
        column: (data.matched + pos, data.matched + new.index(column))
        for pos, column in enumerate(old)
        if column in new
    }


def compare(data: TableData, before: Snapshot, after: Snapshot) -> tuple[TableData, SavedRows]:
    """Return what has to be saved of a table, given the columns in `data` before and after."""
    if not (data.before and data.after):
        return data, SavedRows(Grid(), Grid(), before.rows, before.addresses, after.rows)
    if data.fill:
        keys = (before.rows or after.rows).only(range(data.matched))
        return data, SavedRows(before.rows or keys, after.rows or keys)
    found = match(before.rows, after.rows, data.matched)
    ours, theirs, gone = _paired(found)
    old, new = before.rows.at(ours), after.rows.at(theirs)
    inserted = after.rows.at(_unmatched(found, len(after.rows)))
    shared = _shared(data)
    changed = {
        column
        for column, (was, now) in shared.items()
        if not all(map(same, old.column(was), new.column(now)))
    }
    if not changed and {*data.old} == {*data.new}:
        old = new = Grid()
    if not (gone or inserted):
        types = data.before.types, data.after.types
        intact = {name for name, (a, b) in shared.items() if types[0][a] == types[1][b]} - changed
        kept = {*data.before.columns, *data.after.columns} - intact
        (was, old), (now, new) = _narrowed(data.before, old, kept), _narrowed(data.after, new, kept)
        data = data.model_copy(update={"before": was, "after": now})
    addresses, deleted = before.at(gone)
    return data, SavedRows(old, new, deleted, addresses, inserted)


def destroyed(data: TableData, saved: SavedRows) -> dict[str, int]:
    """Count by `table.column` the values that the rows which are left no longer hold."""
    counts, shared = {}, _shared(data)
    for pos, column in enumerate(data.old, data.matched):
        cells = saved.before.column(pos)
        if column in shared:
            now = saved.after.column(shared[column][1])
            kept = map(keeps_value, cells, now, repeat(data.table.types[pos]))
            counts[column] = len(cells) - sum(kept)
        else:
            counts[column] = len(cells) - cells.count(None)
    return {f"{label(data.name)}.{column}": count for column, count in counts.items() if count}


class _Later(NamedTuple):
    """A cell that someone has written since, which an undo only converts."""

    cell: Any


@dataclass
class Merged:
    """What the undo of one table writes, and what the table should hold afterwards."""

    writes: TableWrites
    expected: Grid
    conflicts: list[Overwritten]
    residue: list[str]


class Merger:
    """The three-way merge of one table's saved rows with its rows as they are now."""

    def __init__(
        self, data: TableData, saved: SavedRows, now: Snapshot, blank: Mapping[str, Collection[Any]]
    ) -> None:
        """`blank` has, for each column that goes, the values which are nobody's data."""
        self._data, self._saved, self._now, self._blank = data, saved, now, blank
        self._name, self._shared = label(data.name), _shared(data)
        restored = [column for column in data.old if column not in self._shared]
        columns = data.before.columns if data.before else []
        fill = {column: data.fill[column] for column in restored if data.fill}
        self._writes = TableWrites(data.name, columns, data.old, restored, fill=fill)
        self._residue: list[str] = []
        self._removed = dict(zip(_picked(data.after, blank), blank, strict=True))
        self._in_the_way: defaultdict[str, list[Row]] = defaultdict(list)
        """By what a conflict says of them, the rows that cause it."""
        self._transformed = {
            column
            for column, (was, is_now) in self._shared.items()
            if not all(map(keeps_value, saved.before.column(was), saved.after.column(is_now)))
        }
        """A later value in these columns may be in another unit, or mean something else."""

    def run(self) -> Merged:
        data, saved, now = self._data, self._saved, self._now
        found = match(saved.after + saved.inserted, now.rows, data.matched)
        expected = self._restore_cells(found[: len(saved.after)])
        for row, pos in zip(saved.inserted, found[len(saved.after) :], strict=True):
            if pos is not None:
                self._writes.deletes.append(now.addresses[pos])
                if now.rows[pos] != row:
                    self._destroys(self._name, now.rows[pos])
        later = self._restore_rows(_unmatched(found, len(now.rows)))
        expected += saved.deleted + self._keep_later_rows(later)
        conflicts = []
        for text, rows in self._in_the_way.items():
            table = data.after or data.table
            where = f"in {counted(len(rows), 'row')} such as ({table.describe_key(rows[0])})"
            conflicts.append(Overwritten(f"{text}, {where}.", digest(rows)))
        return Merged(self._writes, expected, conflicts, self._residue)

    def _destroys(self, what: str, row: Row) -> None:
        self._in_the_way[f"{what} now holds data that dropping it would destroy"].append(row)

    def _restore_cells(self, found: Sequence[int | None]) -> Grid:
        """Give the rows that are still there their saved cells. Returns them as they should be."""
        data, saved, now, writes = self._data, self._saved, self._now, self._writes
        ours, theirs, missing = _paired(found)
        if missing and data.old and data.table.key:
            rows = counted(len(missing), "row")
            self._residue.append(f"{rows} of {self._name} were deleted since, and stay so.")
        elif missing and data.old:
            text = f"{self._name} has no key, and values cannot go back to rows changed since"
            self._in_the_way[text] = list(saved.after.at(missing))
        before, after = saved.before.at(ours), saved.after.at(ours)
        addresses, present = now.at(theirs)
        expected = target = before
        if present != after:
            merged = list(map(self._with_later_cells, before, after, present))
            expected = Grid.of(merged)
            columns = (
                [it.cell if isinstance(it, _Later) else it for it in column]
                for column in expected.columns
            )
            target = Grid(len(expected), list(columns))
        written: Sequence[int] = range(len(target))
        if not writes.restored:
            pairs = [(target.column(a), present.column(b)) for a, b in self._shared.values()]
            written = [at for at in written if not all(same(a[at], b[at]) for a, b in pairs)]
        cells = target.only(range(data.matched, len(writes.columns)))
        writes.updates = Snapshot(addresses, cells).at(written)
        return expected

    def _with_later_cells(self, before: Row, after: Row | None, row: Row) -> Row:
        if row == after:
            return before
        for pos, column in self._removed.items():
            if row[pos] not in ((after[pos],) if after else self._blank[column]):
                self._destroys(f"{self._name}.{column}", row)
        target = list(before)
        for column, (was, now) in self._shared.items():
            if after and (same(row[now], after[now]) or same(row[now], before[was])):
                continue
            target[was] = _Later(row[now])
            if column in self._transformed and row[now] is not None:
                text = f"{self._name}.{column} has later values that may not suit its old form"
                self._in_the_way[text].append(row)
        return tuple(target)

    def _restore_rows(self, later: list[int]) -> list[int]:
        """Put the deleted rows back. Returns those of the `later` rows that stay."""
        data, saved, now, writes = self._data, self._saved, self._now, self._writes
        rivals = now.rows.at(later if data.table.key else [])
        found, replaced = match(saved.deleted, rivals, data.matched), set()
        for row, at in zip(saved.deleted, found, strict=True):
            if at is not None:
                replaced.add(later[at])
                writes.deletes.append(now.addresses[later[at]])
                if rivals[at] != row:
                    text = f"{self._name} has later rows with the same keys as earlier ones"
                    self._in_the_way[text].append(rivals[at])
        writes.inserts = Snapshot(list(saved.addresses), saved.deleted)
        return [pos for pos in later if pos not in replaced]

    def _keep_later_rows(self, later: Sequence[int]) -> Grid:
        """Return the rows that were added since, as they should be after the undo."""
        data, (addresses, rows) = self._data, self._now.at(later)
        if not data.before:
            for row in rows:
                self._destroys(self._name, row)
            return Grid()
        if self._writes.restored and not data.fill:
            self._writes.later = addresses
        unknown = (UNSEEN,) * len(data.old)
        return Grid.of(
            [self._with_later_cells(row[: data.matched] + unknown, None, row) for row in rows]
        )


def verify(data: TableData, merged: Merged, back: Snapshot) -> list[Overwritten]:
    """Raise unless a table holds what its undo meant it to. Returns the later values it changed."""
    if not data.before or (data.fill and not data.old):
        return []
    expected = merged.expected
    if data.fill:
        seen = [pos for pos, cell in enumerate(expected.column(-1)) if cell is not UNSEEN]
        expected = expected.at(seen)
    wrong = Conflict(f"The rows of {label(data.name)} would not come back.", forceable=False)
    if expected == back.rows:
        return []
    if len(expected) != len(back.rows):
        raise wrong
    changed: defaultdict[str, list[Row]] = defaultdict(list)
    later = data.after or data.before
    later_types = dict(zip(later.columns, later.types, strict=True))
    _, theirs, missing = _paired(match(expected, back.rows, data.matched))
    if missing:
        raise wrong
    if expected == (found := back.rows.at(theirs)):
        return []
    for row, now in zip(expected, found, strict=True):
        if row == now:
            continue
        for column, wanted, cell in zip(data.before.columns, row, now, strict=True):
            if not isinstance(wanted, _Later):
                if wanted is not UNSEEN and wanted != cell:
                    raise wrong
            elif not keeps_value(wanted.cell, cell, later_types[column]):
                changed[column].append((*now[: data.matched], wanted.cell))
    return [
        Overwritten(
            f"The old type of {label(data.name)}.{column} would cut or round "
            f"{counted(len(rows), 'later value')}, such as {str(rows[0][-1])[:60]}.",
            digest(rows),
        )
        for column, rows in changed.items()
    ]
