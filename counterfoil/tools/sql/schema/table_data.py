"""Comparing a table's rows across a migration, and merging them with later work. No I/O."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from operator import itemgetter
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
    to_json_cells,
)
from counterfoil.tools.sql.schema.editor import Snapshot, TableWrites
from counterfoil.tools.sql.schema.stored import SavedRows, TableData

NO_ROWS = Snapshot([], [])
_SHOWN = 5


def captured(tables: Sequence[TableData], saved: Sequence[SavedRows]) -> Captured:
    """Encode saved rows, and count those that came or went. Raises if they are too large."""
    touched: dict[str, TableChanges] = {}
    first = [
        it._replace(deleted=it.deleted[:_SHOWN], inserted=it.inserted[:_SHOWN]) for it in saved
    ]
    for change in row_changes(tables, first):
        summary = TableChanges(table=change.table, keys=None)
        touched.setdefault(change.table.name, summary).add(change)
    for name, rows in zip((data.name for data in tables), saved, strict=True):
        counts = touched[name].counts if name in touched else {}
        counts.update({kind: len(getattr(rows, kind)) for kind in counts})
    data = to_json_cells([*map(_by_column, saved)]) if saved else b""
    check_size(0, len(data))
    return Captured(list(touched.values()), data)


def _columns(rows: Sequence[Row]) -> Iterator[list[Any]]:
    return (list(map(itemgetter(pos), rows)) for pos in range(len(rows[0]) if rows else 0))


def _by_column(saved: SavedRows) -> list[object]:
    """Turn each list of rows into a count and its columns, which are far quicker to encode."""
    groups = (saved.before, saved.after, saved.deleted, saved.inserted)
    return [saved.addresses, *((len(rows), *_columns(rows)) for rows in groups)]


def decode(data: bytes) -> list[SavedRows]:
    found = []
    for addresses, *groups in from_json_cells(data or b"[]"):
        before, after, deleted, inserted = (
            list(zip(*columns, strict=True)) or [()] * count for count, *columns in groups
        )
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


def match(wanted: Sequence[Row], rows: Sequence[Row], width: int) -> Sequence[int | None]:
    """Find each wanted row's position among `rows` by its first cells. No row is used twice."""
    head = itemgetter(slice(width))
    if wanted == rows:
        return range(len(rows))
    keys, present = list(map(head, wanted)), list(map(head, rows))
    if keys == present and (len(set(keys)) == len(keys)):
        return range(len(rows))
    positions = dict(zip(present, range(len(present)), strict=True))
    if len(positions) == len(present) and len(set(keys)) == len(keys):
        return list(map(positions.get, keys))
    # Among rows that are alike, an equal one is the best match.
    found: list[int | None] = [None] * len(wanted)
    for ours, theirs in ((wanted, rows), (keys, present)):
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


def _picked(table: Table | None, columns: Collection[str]) -> list[int]:
    return [pos for pos, column in enumerate(table.columns if table else ()) if column in columns]


def _narrowed(table: Table, rows: list[Row], kept: Collection[str]) -> tuple[Table, list[Row]]:
    positions = _picked(table, kept)
    if len(positions) == len(table.columns):
        return table, rows
    columns, types = ([names[pos] for pos in positions] for names in (table.columns, table.types))
    narrow = table.model_copy(update={"columns": columns, "types": types})
    return narrow, [tuple([row[pos] for pos in positions]) for row in rows]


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
        return data, SavedRows([], [], before.rows, before.addresses, after.rows)
    if data.fill:
        keys = [row[: data.matched] for row in before.rows or after.rows]
        return data, SavedRows(before.rows or keys, after.rows or keys, [], [], [])
    found = match(before.rows, after.rows, data.matched)
    if found == range(len(after.rows)) and not _shared(data) and (data.old or data.new):
        return data, SavedRows(before.rows, after.rows, [], [], [])
    gone = [pos for pos, other in enumerate(found) if other is None]
    old = [row for row, other in zip(before.rows, found, strict=True) if other is not None]
    new = [after.rows[other] for other in found if other is not None]
    inserted = [after.rows[pos] for pos in _unmatched(found, len(after.rows))]
    shared = _shared(data)
    changed = {
        column
        for column, (was, now) in shared.items()
        if not all(map(same, map(itemgetter(was), old), map(itemgetter(now), new)))
    }
    if not changed and {*data.old} == {*data.new}:
        old, new = [], []
    if not (gone or inserted):
        types = data.before.types, data.after.types
        intact = {name for name, (a, b) in shared.items() if types[0][a] == types[1][b]} - changed
        kept = {*data.before.columns, *data.after.columns} - intact
        (was, old), (now, new) = _narrowed(data.before, old, kept), _narrowed(data.after, new, kept)
        data = data.model_copy(update={"before": was, "after": now})
    deleted, addresses = ([each[pos] for pos in gone] for each in (before.rows, before.addresses))
    return data, SavedRows(old, new, deleted, addresses, inserted)


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _number(text: str) -> Decimal:
    # A leading zero or plus, as in a postcode or a phone number, is part of a value.
    if re.match(r"0\d|\+", text):
        raise ValueError(text)
    return Decimal({"t": "1", "f": "0", "true": "1", "false": "0"}.get(text, text))


_READINGS: tuple[Callable[[str], object], ...] = (
    _number,
    _moment,
    lambda text: json.loads(text, parse_float=Decimal),
)


def keeps_value(old: object, new: object) -> bool:
    """Whether a converted cell still says all that it did, as 1.50 and 1.5 do."""
    if old is None or old == new:
        return True
    if new is None or isinstance(old, bytes) or isinstance(new, bytes):
        return False
    for read in _READINGS:
        with suppress(ValueError, ArithmeticError, RecursionError):
            return read(str(old)) == read(str(new))
    return str(old).rstrip(" ") == str(new).rstrip(" ")


def destroyed(data: TableData, saved: SavedRows) -> dict[str, int]:
    """Count by `table.column` the values that the rows which are left no longer hold."""
    counts, shared = {}, _shared(data)
    for pos, column in enumerate(data.old, data.matched):
        cells = list(map(itemgetter(pos), saved.before))
        if column in shared:
            now = map(itemgetter(shared[column][1]), saved.after)
            counts[column] = len(cells) - sum(map(keeps_value, cells, now))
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
    expected: list[Row] = field(default_factory=list)
    conflicts: list[Overwritten] = field(default_factory=list)
    residue: list[str] = field(default_factory=list)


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
        self._merged = Merged(self._writes)
        self._removed = dict(zip(_picked(data.after, blank), blank, strict=True))
        self._in_the_way: defaultdict[str, list[Row]] = defaultdict(list)
        """By what a conflict says of them, the rows that cause it."""
        pairs = list(zip(saved.before, saved.after, strict=True)) if self._shared else []
        self._transformed = {
            column
            for column, (was, is_now) in self._shared.items()
            if not all(keeps_value(old[was], new[is_now]) for old, new in pairs)
        }
        """A later value in these columns may be in another unit, or mean something else."""

    def run(self) -> Merged:
        data, saved, now = self._data, self._saved, self._now
        found = match([*saved.after, *saved.inserted], now.rows, data.matched)
        self._restore_cells(found[: len(saved.after)])
        for row, pos in zip(saved.inserted, found[len(saved.after) :], strict=True):
            if pos is not None:
                self._writes.deletes.append(now.addresses[pos])
                if now.rows[pos] != row:
                    self._destroys(self._name, now.rows[pos])
        for pos in self._restore_rows(_unmatched(found, len(now.rows))):
            self._keep_later_row(pos)
        for text, rows in self._in_the_way.items():
            table = data.after or data.table
            where = f"in {counted(len(rows), 'row')} such as ({table.describe_key(rows[0])})"
            self._merged.conflicts.append(Overwritten(f"{text}, {where}.", digest(rows)))
        return self._merged

    def _destroys(self, what: str, row: Row) -> None:
        self._in_the_way[f"{what} now holds data that dropping it would destroy"].append(row)

    def _restore_cells(self, found: Sequence[int | None]) -> None:
        data, saved, now, writes = self._data, self._saved, self._now, self._writes
        if not data.new and found == range(len(now.rows)) and writes.restored:
            # Columns were only dropped, and the same rows are still there.
            self._merged.expected += saved.before
            writes.updates = Snapshot(now.addresses, [row[data.matched :] for row in saved.before])
            return
        missing = []
        for before, after, pos in zip(saved.before, saved.after, found, strict=True):
            if pos is None:
                missing.append(after)
                continue
            row, target, cells = now.rows[pos], before, before
            if row != after:
                self._check_removed(row, after)
                target = self._with_later_cells(before, after, row)
                cells = tuple([cell.cell if isinstance(cell, _Later) else cell for cell in target])
            self._merged.expected.append(target)
            if writes.restored or any(not same(cells[a], row[b]) for a, b in self._shared.values()):
                writes.updates.addresses.append(now.addresses[pos])
                writes.updates.rows.append(cells[data.matched :])
        if missing and data.old and data.table.key:
            rows = counted(len(missing), "row")
            self._merged.residue.append(f"{rows} of {self._name} were deleted since, and stay so.")
        elif missing and data.old:
            text = f"{self._name} has no key, and values cannot go back to rows changed since"
            self._in_the_way[text] = missing

    def _check_removed(self, row: Row, after: Row | None) -> None:
        for pos, column in self._removed.items():
            if row[pos] not in ((after[pos],) if after else self._blank[column]):
                self._destroys(f"{self._name}.{column}", row)

    def _with_later_cells(self, before: Row, after: Row | None, row: Row) -> Row:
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
        rivals = [now.rows[pos] for pos in later] if data.table.key else []
        found, replaced = match(saved.deleted, rivals, data.matched), set()
        for row, address, at in zip(saved.deleted, saved.addresses, found, strict=True):
            if at is not None:
                replaced.add(later[at])
                writes.deletes.append(now.addresses[later[at]])
                if rivals[at] != row:
                    text = f"{self._name} has later rows with the same keys as earlier ones"
                    self._in_the_way[text].append(rivals[at])
            writes.inserts.addresses.append(address)
            writes.inserts.rows.append(row)
        self._merged.expected += saved.deleted
        return [pos for pos in later if pos not in replaced]

    def _keep_later_row(self, pos: int) -> None:
        data, row = self._data, self._now.rows[pos]
        if not data.before:
            self._destroys(self._name, row)
            return
        self._check_removed(row, None)
        unknown = (*row[: data.matched], *[UNSEEN] * len(data.old))
        self._merged.expected.append(self._with_later_cells(unknown, None, row))
        if self._writes.restored and not data.fill:
            self._writes.later.append(self._now.addresses[pos])


def verify(data: TableData, merged: Merged, back: Snapshot) -> list[Overwritten]:
    """Raise unless a table holds what its undo meant it to. Returns the later values it changed."""
    if not data.before or (data.fill and not data.old):
        return []
    expected = merged.expected
    if data.fill:
        expected = [row for row in expected if row[-1] is not UNSEEN]
    wrong = Conflict(f"The rows of {label(data.name)} would not come back.", forceable=False)
    if expected == back.rows:
        return []
    if len(expected) != len(back.rows):
        raise wrong
    changed: defaultdict[str, list[Row]] = defaultdict(list)
    for row, pos in zip(expected, match(expected, back.rows, data.matched), strict=True):
        if pos is None:
            raise wrong
        if row == (now := back.rows[pos]):
            continue
        for column, wanted, cell in zip(data.before.columns, row, now, strict=True):
            if not isinstance(wanted, _Later):
                if wanted is not UNSEEN and wanted != cell:
                    raise wrong
            elif not keeps_value(wanted.cell, cell):
                changed[column].append((*now[: data.matched], wanted.cell))
    return [
        Overwritten(
            f"The old type of {label(data.name)}.{column} would cut or round "
            f"{counted(len(rows), 'later value')}, such as {str(rows[0][-1])[:60]}.",
            digest(rows),
        )
        for column, rows in changed.items()
    ]
