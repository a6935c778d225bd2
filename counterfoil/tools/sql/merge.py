"""The three-way merge of an undo: before-image, after-image and the row as it is now.

It decides cell by cell what an undo may write without overwriting later work, and does no I/O.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from counterfoil.registry.errors import Conflict
from counterfoil.support.values import counted
from counterfoil.tools.sql.rows import (
    UNSEEN,
    Overwritten,
    Row,
    RowChange,
    Table,
    TableChanges,
    label,
    same,
)
from counterfoil.tools.sql.values import compact


@dataclass(frozen=True)
class UndoOptions:
    """How to undo one effect: the database's settings, and facts from the effect's record."""

    volatile: Collection[str] = ()
    """The columns that never conflict, as `column` or `table.column`."""
    append_only: Collection[str] = ()
    """Globs for the tables that keep the rows which triggers add to them."""
    force: bool = False
    interdependent: bool = False
    """The effect's changes depend on each other, so it is a conflict if only some look undone.

    They may only look so: a counter that triggers maintain can be back by chance, and a missing row
    may just have a new key.
    """
    appended: Collection[str] = ()
    """The tables to which the effect's triggers only added rows."""
    auto_updated: Collection[str] = ()
    """The columns, as `table.column`, that triggers set to a timestamp or the next version.

    Each is restored unless it has a later value, which is no conflict.
    """
    broken_references: Sequence[Row] = ()
    """On SQLite, the foreign key violations that existed before the effect."""
    file_mark: str | None = None
    """If the undo is only previewed: the effect's mark. While that holds, nothing need be written.
    """

    def is_append_only(self, table: str) -> bool:
        name = label(table).replace('"', "").lower()
        return any(fnmatchcase(name, glob.replace('"', "")) for glob in self.append_only)

    def keeps_rows(self, touched: TableChanges) -> bool:
        """Whether an undo leaves these rows in place."""
        own = touched.appended and not touched.table.index_of
        return own and self.is_append_only(touched.table.name)

    def volatile_in(self, table: Table) -> set[int]:
        """Return the positions of a table's volatile columns. A key column is never volatile."""
        spellings = (
            {column.lower(), f"{table.label}.{column}".lower()} for column in table.columns
        )
        named = {pos for pos, names in enumerate(spellings) if not names.isdisjoint(self.volatile)}
        return named - set(table.key)


def append_only_advice(tables: Iterable[str]) -> str:
    """Return the sentence that tells a person how to mark these tables as append-only."""
    return (
        "If such rows may stay, and an undo may add its own, a person can set "
        f"`append_only = {compact(list(map(label, tables)))}` for this database."
    )


class Obstacle(NamedTuple):
    """Something that has happened to a row since the effect."""

    change: RowChange
    reason: str
    """A phrase that follows the row's name."""
    cells: Row = ()
    """The later values that a force would overwrite."""
    sentence: str = ""

    @property
    def message(self) -> str:
        return self.sentence or f"{_row_name(self.change)} {self.reason}."


class RowVerdict(NamedTuple):
    """What `merge` finds for one row."""

    writes: bool
    conflicts: Sequence[Obstacle]
    already_undone: Sequence[Obstacle]


@dataclass
class MergeResult:
    """What an undo has to write, and what it found in its way."""

    writes: list[RowChange] = field(default_factory=list)
    """The changes from each row as it is now to what it should be."""
    conflicts: list[Obstacle] = field(default_factory=list)
    kept: Counter[str] = field(default_factory=Counter)
    """By volatile column, the number of rows that keep a later value."""
    already_undone: list[Obstacle] = field(default_factory=list)
    """The changes that someone else has undone."""
    consumed: set[str] = field(default_factory=set)
    """The tables from which someone has removed rows that triggers added."""

    @property
    def overwrote(self) -> list[Overwritten]:
        return [
            Overwritten(each.message, (each.change.table.key_of(each.change.row), each.cells))
            for each in self.conflicts
        ]

    @property
    def residue(self) -> list[str]:
        kept = [
            f"{column} keeps a later value in {counted(count, 'row')}."
            for column, count in self.kept.items()
        ]
        return kept + [
            f"Rows that its triggers added to {table} have been removed since. "
            "Whatever was done with them is not undone."
            for table in sorted(self.consumed)
            if self.writes
        ]


def merge(found: Iterable[tuple[RowChange, Row | None]], options: UndoOptions) -> MergeResult:
    """Decide the writes of an undo. Raises `Conflict` unless it is forced.

    `found` pairs each of the effect's changes with its row as it is now.
    """
    merged = MergeResult()
    merged.writes = [write for write in _decide(found, merged, options) if write]
    if options.interdependent and merged.writes:
        merged.conflicts += merged.already_undone
    if merged.conflicts and not options.force:
        raise Conflict(conflict_message([each.message for each in merged.conflicts]))
    return merged


def judge(
    found: Iterable[tuple[RowChange, Row | None]], options: UndoOptions
) -> Iterator[RowVerdict]:
    """Like `merge`, but give each row a verdict of its own."""
    merged = MergeResult()
    for write in _decide(found, merged, options):
        yield RowVerdict(write is not None, tuple(merged.conflicts), tuple(merged.already_undone))
        merged.conflicts.clear()
        merged.already_undone.clear()


def _decide(
    found: Iterable[tuple[RowChange, Row | None]], merged: MergeResult, options: UndoOptions
) -> Iterator[RowChange | None]:
    """Yield each row's write, if it needs one, and note in `merged` what is in its way."""
    volatile: dict[str, set[int]] = {}
    for change, now in found:
        table = change.table
        if table.name not in volatile:
            volatile[table.name] = options.volatile_in(table)
        decide = _undo_update if change.kind == "updated" else _undo_insert_or_delete
        target = decide(change, now, volatile[table.name], merged, options)
        yield None if target is now else RowChange(table, now, target)


def any_in_place(found: Iterable[tuple[RowChange, Row | None]], options: UndoOptions) -> bool:
    """Whether any row or cell is still as a change left it. Auto-updated columns do not count."""
    ignored: dict[str, set[int]] = {}
    widened = replace(options, volatile={*options.volatile, *map(str.lower, options.auto_updated)})
    for change, now in found:
        table, before, after = change
        if table.name not in ignored:
            ignored[table.name] = widened.volatile_in(table)
        if after is None or now is None:
            # A row without a key cannot be looked up, so it may be back elsewhere.
            in_place = after is None and now is None and not table.keyless
        elif before is None:
            in_place = not _differences(after, now, ignored[table.name])
        else:
            in_place = any(
                same(now[pos], after[pos]) for pos in {*change.cells} - ignored[table.name]
            )
        if in_place:
            return True
    return False


def conflict_message(conflicts: Sequence[str]) -> str:
    more = f" ({len(conflicts) - 3:,} more like it.)" if len(conflicts) > 3 else ""
    return " ".join(conflicts[:3]) + more


def _row_name(change: RowChange) -> str:
    return f"{change.table.label} ({change.table.describe_key(change.row)})"


def _differences(one: Row, other: Row, ignored: set[int]) -> list[int]:
    return [
        pos
        for pos, cell in enumerate(one)
        if cell is not UNSEEN and pos not in ignored and not same(cell, other[pos])
    ]


def _undo_insert_or_delete(
    change: RowChange,
    now: Row | None,
    volatile: set[int],
    merged: MergeResult,
    options: UndoOptions,
) -> Row | None:
    """Return what the row should become, which is `now` itself if nothing is to be written."""
    table = change.table
    if now is None:
        if change.kind == "inserted" and not table.key:
            merged.conflicts.append(Obstacle(change, "has been changed or deleted since"))
        elif change.kind == "inserted" and table.name not in options.appended:
            merged.already_undone.append(Obstacle(change, "has been deleted since"))
        elif change.kind == "inserted" and not table.index_of:
            merged.consumed.add(table.label)
        return change.before
    differing = _differences(change.row, now, volatile)
    cells = ", ".join(
        f"{table.columns[pos]} is {table.show_cell(now, pos)}" for pos in differing[:5]
    )
    later = tuple([(pos, now[pos]) for pos in differing])
    if change.kind == "inserted":
        if differing:
            merged.conflicts.append(Obstacle(change, f"has been edited since: {cells}", later))
        return None
    if differing:
        merged.conflicts.append(Obstacle(change, f"is now another row, whose {cells}", later))
        return change.before
    merged.already_undone.append(Obstacle(change, "has been put back since"))
    return now


def _undo_update(
    change: RowChange,
    now: Row | None,
    volatile: set[int],
    merged: MergeResult,
    options: UndoOptions,
) -> Row | None:
    """Return what the row should become, which is `now` itself if nothing is to be written."""
    table, before, after = change
    assert before is not None and after is not None
    cells = change.cells
    if now is None:
        if not volatile.issuperset(cells):
            fate = "changed or deleted" if table.keyless else "deleted, or given another key,"
            merged.conflicts.append(Obstacle(change, f"has been {fate} since"))
        # The later delete removed more than these cells, so not even a force restores the row.
        return None
    # A timestamp belongs to the row's latest edit, even if that fell in the same second.
    edited = bool(volatile and _differences(after, now, volatile.union(cells)))
    target = list(now)
    for pos in cells:
        column = table.columns[pos]
        automatic = pos in volatile or f"{table.label}.{column}" in options.auto_updated
        if same(now[pos], before[pos]):
            if not automatic:
                sentence = f"{column} of {_row_name(change)} has been set back."
                reason = f"has had its {column} set back"
                merged.already_undone.append(Obstacle(change, reason, sentence=sentence))
        elif automatic and ((edited and pos in volatile) or not same(now[pos], after[pos])):
            merged.kept[f"{table.label}.{column}"] += 1
        else:
            if not same(now[pos], after[pos]):
                values = f"{table.show_cell(now, pos)}, not {table.show_cell(after, pos)}"
                sentence = f"{column} of {_row_name(change)} is now {values} as it was written."
                reason = f"has been edited since: {column} is {values}"
                merged.conflicts.append(Obstacle(change, reason, (now[pos],), sentence))
            target[pos] = before[pos]
    return tuple(target) if _differences(tuple(target), now, set()) else now
