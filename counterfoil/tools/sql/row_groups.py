"""Which of a statement's rows make sense only together, and so are undone or left together.

Tying too many rows is safe, so every doubt is settled that way. Nothing here reads a table.

A row goes with those that refer to a value which it gained or lost, with one that took its unique
value, and with those that triggers added for it. A table stays whole if rows were both inserted and
deleted. A statement stays whole if it is not one plain write, assigns a key, writes a full-text
index, or fires a trigger that reads or updates other rows.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from counterfoil.tools.sql import lineage
from counterfoil.tools.sql.adapter import Catalog, ForeignKey, Impact
from counterfoil.tools.sql.rows import UNSEEN, Captured, Row, RowChange, Table, TableChanges
from counterfoil.tools.sql.statements import Statement

_WRITES = ("insert", "replace", "update", "delete", "merge")


def is_by_row(statement: Statement, impact: Impact, captured: Captured) -> bool:
    """Whether all that a statement has just done can be traced to single rows of it."""
    # Code that reads other rows, or adds to the same table, hides which row caused what.
    reads = impact.reads_other_rows or (captured.triggered and captured.reads_other_rows)
    is_traceable = not (reads or captured.triggers_add_own_rows)
    return is_traceable and is_plain_write(statement, captured.touched)


def is_plain_write(statement: Statement, touched: Sequence[TableChanges]) -> bool:
    """Whether a statement is one plain write to one table, which gives no row another key.

    A function, a block or a WITH query that writes may move data from one row to another.
    """
    plain = [token.plain for token in statement.tokens if token.kind in ("word", "mark")]
    direct = [each.table for each in touched if each.direct]
    if len(direct) != 1 or any(each.table.index_of for each in touched):
        return False
    pairs = set(pairwise(plain))
    nested = any(("(", verb) in pairs for verb in _WRITES if verb != "replace")
    is_write = plain[0] in _WRITES or (plain[0] == "with" and any(w in plain for w in _WRITES))
    reads = lineage.Lineage()
    if "set" in plain:
        lineage.scan(statement.sql, statement.dialect, reads)
    key = {direct[0].columns[pos].lower() for pos in direct[0].key}
    # In `SET (a, b) = ...` the lineage does not show which columns are assigned.
    in_tuple = (")", "=") in pairs and not pairs.isdisjoint({("set", "("), (",", "(")})
    assigned = reads.values if in_tuple else reads.assigned
    return is_write and not nested and key.isdisjoint(assigned)


def groups_of(
    catalog: Catalog, changes: Sequence[RowChange], direct: Collection[str]
) -> list[list[int]]:
    """Split changes into groups that do not need each other, and return their positions.

    `direct` names the table that the statement itself wrote to.
    """
    by_table: defaultdict[str, dict[int, RowChange]] = defaultdict(dict)
    for pos, change in enumerate(changes):
        by_table[change.table.name][pos] = change
    tables = {name: _TableRows(rows) for name, rows in by_table.items()}
    ties: list[Iterable[int]] = []
    for name, rows in tables.items():
        ties += rows.of_unclear_identity()
        for columns in catalog.unique_keys(name) or ():
            ties += rows.by_changed_value(columns).values()
        for key in catalog.foreign_keys(name):
            if key.parent in tables:
                ties += _referring(rows, key, tables[key.parent])
            if name not in direct and key.parent in tables and len(key.columns) == 1:
                ties += _logged(rows, key.columns, tables[key.parent])
        for source in (other for other in tables.values() if other is not rows):
            if name not in direct:
                ties += _logged(rows, rows.named_like_key_of(source.table), source)
    groups = _connected(len(changes), ties)
    # A row that no row of the statement accounts for may be the work of all of them.
    if all(any(changes[pos].table.name in direct for pos in group) for group in groups):
        return groups
    return [list(range(len(changes)))]


class _TableRows:
    """The changes to one table, by their positions among all the changes."""

    def __init__(self, changes: dict[int, RowChange]) -> None:
        self.changes = changes
        self.table = next(iter(changes.values())).table

    def of_unclear_identity(self) -> Iterable[Iterable[int]]:
        """Return the rows that may be one row under two keys, or that share a name."""
        kinds = {change.kind for change in self.changes.values()}
        # Without any key, it is not known which before-image belongs to which after-image.
        if kinds >= {"inserted", "deleted"} or ("updated" in kinds and not self.table.key):
            return [self.changes]
        by_name: defaultdict[str, list[int]] = defaultdict(list)
        for pos, change in self.changes.items():
            by_name[self.table.name_of(change.row)].append(pos)
        return [alike for alike in by_name.values() if len(alike) > 1]

    def by_changed_value(self, columns: Sequence[str]) -> dict[Hashable, list[int]]:
        """Return the rows that gained or lost each value of some columns."""
        known = [column.lower() for column in self.table.columns]
        # A generated column is not saved, so only the other columns can tell its rows apart.
        positions = [known.index(column.lower()) for column in columns if column.lower() in known]
        found: defaultdict[Hashable, list[int]] = defaultdict(list)
        for pos, (_, *images) in self.changes.items():
            before, after = (row and tuple([row[at] for at in positions]) for row in images)
            for value in (before, after) if before != after else ():
                if value and None not in value and UNSEEN not in value:
                    found[_loosely(value)].append(pos)
        return found

    def has(self, columns: Iterable[str]) -> bool:
        return {*map(str.lower, columns)} <= {*map(str.lower, self.table.columns)}

    def by_value(self, at: int) -> dict[Hashable, list[int]]:
        found: defaultdict[Hashable, list[int]] = defaultdict(list)
        for pos, change in self.changes.items():
            found[_loosely((change.row[at],))].append(pos)
        return found

    def named_like_key_of(self, source: Table) -> list[str]:
        """Return the columns such as `row_id` that may hold another table's key `id`."""
        key = source.columns[source.key[0]].lower() if source.key else None
        return [
            column
            for pos, column in enumerate(self.table.columns)
            if key and column.lower().endswith(key) and pos not in self.table.key
        ]


def _referring(children: _TableRows, key: ForeignKey, parents: _TableRows) -> Iterator[list[int]]:
    """Yield each row whose referenced value came or went, with the rows that refer to it."""
    if not (children.has(key.columns) and parents.has(key.parent_columns)):
        yield [*children.changes, *parents.changes]
        return
    referring = children.by_changed_value(key.columns)
    for value, referenced in parents.by_changed_value(key.parent_columns).items():
        yield [*referenced, *referring.get(value, ())]


def _logged(log: _TableRows, columns: Sequence[str], source: _TableRows) -> Iterator[list[int]]:
    """Yield each changed row with those that triggers wrote for it.

    They are known by a column that holds the key of every changed row, and nothing else.
    """
    keys = source.by_value(source.table.key[0]) if columns and len(source.table.key) == 1 else {}
    for at, column in enumerate(log.table.columns):
        if column in columns and (entries := log.by_value(at)).keys() == keys.keys():
            yield from ([*rows, *entries[key]] for key, rows in keys.items())


def _loosely(value: Row) -> Hashable:
    """Return a form in which values are equal if any type or collation might find them so."""
    cells = []
    for cell in value:
        if isinstance(cell, str):
            cell = cell.rstrip().casefold()
            with suppress(ValueError):
                cell = float(cell) if "." in cell else int(cell)
        cells.append(cell)
    return tuple(cells)


def _connected(count: int, ties: Iterable[Iterable[int]]) -> list[list[int]]:
    """Return the connected components of the numbers below `count`, in order."""
    leader = list(range(count))

    def leader_of(member: int) -> int:
        while leader[member] != member:
            leader[member] = leader[leader[member]]
            member = leader[member]
        return member

    for tie in ties:
        for one, other in pairwise(tie):
            leader[leader_of(other)] = leader_of(one)
    groups: defaultdict[int, list[int]] = defaultdict(list)
    for member in range(count):
        groups[leader_of(member)].append(member)
    return list(groups.values())
