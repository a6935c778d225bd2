"""Row changes in the form that both databases report, and how they are counted and saved."""

import base64
import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_json

from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, clip
from counterfoil.tools.sql.values import show_value

MAX_ROWS = 500_000
MAX_BYTES = 256 * 1024 * 1024
NAMED_ROWS = 100
"""Up to this many changed rows of a table are each a resource. Beyond that, the table is one."""
_SAMPLES = 5
_UNQUOTED = ("smallint", "integer", "bigint", "numeric", "real", "double", "boolean")

UNSEEN: Any = Ellipsis
"""Stands for a cell that an update left alone, when the whole row was not saved."""

Row = tuple[Any, ...]


class Table(BaseModel):
    """The shape of a table. Stored in undo data."""

    name: str
    columns: list[str]
    """Generated columns are left out, since they follow from the rest."""
    types: list[str]
    key: list[int]
    """The positions of the key's columns."""
    keyless: bool = False
    """The table declares no key. On SQLite its rowid is then the first column, and the `key`."""
    index_of: str | None = None
    """For one of SQLite's shadow tables: the virtual table whose index it holds."""

    @property
    def label(self) -> str:
        return label(self.name)

    def key_of(self, row: Row) -> Row:
        """Return a row's key, or the whole row if the table has no key."""
        return tuple([row[pos] for pos in self.key]) if self.key else row

    def rank_of(self, row: Row) -> list[tuple[int, Any]]:
        """Return what sorts rows by their keys."""
        return list(map(_rank, self.key_of(row)))

    def name_of(self, row: Row) -> str:
        """Return the last part of a row's name as a resource. Without a key, it is a digest."""
        return ",".join(map(str, self.key_of(row)))[:100] if self.key else digest([row])[:8]

    def declared(self, row: Row) -> Row:
        """Return a row without its rowid, which is not part of its data."""
        return row[len(self.key) :] if self.keyless else row

    def show_cell(self, row: Row, pos: int, limit: int = 60) -> str:
        # PostgreSQL's numbers are held as text, and would otherwise be shown in quotes.
        bare = self.types[pos].startswith(_UNQUOTED) and re.fullmatch(r"[\w.+-]+", str(row[pos]))
        return (
            clip(row[pos], limit)
            if bare and isinstance(row[pos], str)
            else show_value(row[pos], limit)
        )

    def describe_key(self, row: Row) -> str:
        """Return text that identifies a row to a person, such as `id=42`."""
        positions = self.key or range(min(len(row), 3))
        return ", ".join(f"{self.columns[pos]}={self.show_cell(row, pos, 40)}" for pos in positions)


def _rank(cell: object) -> tuple[int, Any]:
    """Order numbers by value, before all else. PostgreSQL's numbers are held as text."""
    if isinstance(cell, int | float):
        return 0, cell
    if isinstance(cell, str) and cell[-1:].isdigit():
        with suppress(InvalidOperation):
            if (number := Decimal(cell)).is_finite():
                return 0, number
    return 1, str(cell)


def label(name: str) -> str:
    """Return a table's name as people are shown it, without PostgreSQL's default schema."""
    return name.removeprefix("public.")


class RowChange(NamedTuple):
    """A row's before-image and after-image. An insert has no `before`, and a delete no `after`."""

    table: Table
    before: Row | None
    after: Row | None

    @property
    def row(self) -> Row:
        """The before-image, or the after-image of an insert."""
        row = self.before or self.after
        assert row is not None
        return row

    @property
    def kind(self) -> str:
        return "inserted" if self.before is None else "deleted" if self.after is None else "updated"

    @property
    def cells(self) -> list[int]:
        """The positions of the cells that an update changed."""
        assert self.before is not None and self.after is not None
        return [pos for pos, old in enumerate(self.before) if not same(old, self.after[pos])]


class RowidChange(NamedTuple):
    """On SQLite, a change to the hidden rowid of a row that also has a key. Stored as a list."""

    table: str
    key: Row
    before: int
    after: int | None
    """`None` if the row was deleted."""


class Overwritten(NamedTuple):
    """Later work that a forced undo overwrites."""

    description: str
    contents: object = None
    """All that is lost, which the description may cut short."""


def appended_residue(table: str) -> str:
    """Return the residue for an append-only table that keeps its new rows."""
    return f"The rows that triggers added to {label(table)} stay."


def same(one: object, other: object) -> bool:
    # SQLite keeps 1 and 1.0 apart.
    return one == other and type(one) is type(other)


def filled_in(row: Row, whole: Row) -> Row:
    """Return `row` with its `UNSEEN` cells taken from `whole`."""
    return tuple(
        [known if cell is UNSEEN else cell for cell, known in zip(row, whole, strict=True)]
    )


class TableChanges(BaseModel):
    """A summary of what one statement did to one table. Stored in undo data."""

    table: Table
    counts: dict[str, int] = {}
    """The number of rows `inserted`, `updated` and `deleted`."""
    samples: list[tuple[str, str | None, str | None]] = []
    """For the first few rows: the key, and the cells before and after, as text for a person."""
    keys: list[str] | None = []
    """The keys of the changed rows. `None` if there are too many, or the table has no key."""
    direct: bool = True
    """The statement named the table. Otherwise a cascade or a trigger wrote to it."""
    numbering: int | None = None
    """On SQLite, the schema version, which changes whenever rowids may have been reassigned."""

    def add(self, change: RowChange) -> None:
        self.counts[change.kind] = self.counts.get(change.kind, 0) + 1
        if len(self.samples) < _SAMPLES:
            self.samples.append(sample_of(change))
        if self.keys is None or self.table.keyless or len(self.keys) == NAMED_ROWS:
            self.keys = None
        else:
            self.keys.append(self.table.name_of(change.row))

    def reversed(self) -> "TableChanges":
        """Return the summary of the opposite changes."""
        swap = {"inserted": "deleted", "deleted": "inserted", "updated": "updated"}
        counts = {swap[kind]: count for kind, count in self.counts.items()}
        samples = [(name, after, before) for name, before, after in self.samples]
        return self.model_copy(update={"counts": counts, "samples": samples})

    @property
    def appended(self) -> bool:
        """Whether the only change is that triggers added rows, as they do to an audit log."""
        return not self.direct and self.counts.keys() == {"inserted"}


def sample_of(change: RowChange) -> tuple[str, str | None, str | None]:
    """Return a change as a preview shows it: the row's key, and its cells before and after."""
    table = change.table
    positions = change.cells if change.kind == "updated" else range(len(change.row))

    def cells(row: Row | None) -> str | None:
        if row is None:
            return None
        return ", ".join(
            f"{table.columns[pos]}={table.show_cell(row, pos, 200)}" for pos in positions
        )

    return table.describe_key(change.row), cells(change.before), cells(change.after)


@dataclass
class Captured:
    """Everything that one statement, or one undo, did to rows."""

    touched: list[TableChanges] = field(default_factory=list)
    data: bytes = b""
    """The encoded row changes. `Adapter.changes` decodes them."""
    packed: bool = False
    """`data` is a SQLite changeset, and not the JSON that `pack` writes."""
    triggered: bool = False
    inverted: bool = False
    """The changeset is that of the opposite changes, so that an undo can share its effect's."""
    digest: str | None = None
    """The blob that holds `data`, if it has been saved already."""
    reads_other_rows: bool = False
    """See `Impact.reads_other_rows`. SQLite tells which code runs only as it runs the statement."""
    triggers_add_own_rows: bool = False
    """A trigger may insert into the statement's own table."""
    rowids: list[RowidChange] = field(default_factory=list)
    unsaved: list[str] = field(default_factory=list)
    """The tables that it wrote to besides those in `touched`."""
    needs_trial: bool = False
    """The tables may refuse their earlier rows, which only a trial undo can show."""
    why_irreversible: str | None = None
    """Why the capture is incomplete, or the rows could not be restored."""
    residue: list[str] = field(default_factory=list)
    """What no undo will reverse."""
    unmet_constraint: str | None = None
    """The error of a deferred constraint that does not hold yet."""
    forceable: bool = False
    """A forced undo may leave that constraint unmet."""
    returned: Json = None
    """The result of a RETURNING clause."""
    overwrote: list[Overwritten] = field(default_factory=list)
    """For a forced undo: the later work that it overwrote. The undo's basis is a digest of this."""
    partly_undone: bool = False
    """For an undo: some rows or cells had been restored already."""
    auto_columns: list[str] = field(default_factory=list)
    """For an undo: the columns, as `table.column`, that triggers turned out to set on every write.
    """
    broken_references: list[Row] = field(default_factory=list)
    """For an undo on SQLite: the foreign key violations that it leaves."""


def pack(changes: Sequence[RowChange]) -> Captured:
    """Count row changes and encode them as JSON. Raises if they are too large to save."""
    touched: dict[str, TableChanges] = {}
    for change in changes:
        if change.table.name not in touched:
            touched[change.table.name] = TableChanges(table=change.table)
        touched[change.table.name].add(change)
    rows = [(table.name, before, after) for table, before, after in changes]
    data = to_json_cells(rows)
    check_size(len(changes), len(data))
    return Captured(list(touched.values()), data if changes else b"")


def unpack(data: bytes, tables: Mapping[str, Table]) -> list[RowChange]:
    return [
        RowChange(tables[name], before and tuple(before), after and tuple(after))
        for name, before, after in from_json_cells(data or b"[]")
    ]


def pack_rowids(rowids: Sequence[RowidChange]) -> bytes:
    return json.dumps(rowids, default=_tagged, separators=(",", ":")).encode()


def unpack_rowids(data: bytes) -> list[RowidChange]:
    saved = from_json_cells(data)
    return [RowidChange(table, tuple(key), before, after) for table, key, before, after in saved]


def to_json_cells(rows: object) -> bytes:
    """Encode nested lists of cells, which may be binary or `UNSEEN`."""
    return json.dumps(rows, default=_tagged, ensure_ascii=False, separators=(",", ":")).encode()


def from_json_cells(data: bytes) -> Any:
    return json.loads(data, object_hook=_untagged)


def to_json_column(cells: list[Any]) -> bytes:
    """Like `to_json_cells` for one list, and several times as fast if no cell is binary."""
    return to_json_cells(cells) if bytes in set(map(type, cells)) else to_json(cells)


def _tagged(cell: bytes) -> Json:
    return {} if cell is UNSEEN else {"base64": base64.b64encode(cell).decode()}


def _untagged(tag: Json) -> object:
    return base64.b64decode(tag["base64"]) if tag else UNSEEN


def check_size(rows: int, size_bytes: int) -> None:
    """Raise if a statement has changed more than can be saved."""
    if rows > MAX_ROWS or size_bytes > MAX_BYTES:
        raise Failure(
            "too_large",
            f"One statement may change {MAX_ROWS:,} rows, holding {MAX_BYTES >> 20} MiB.",
            hint="Do it in parts, each with a narrower WHERE. Check that any recursion ends.",
        )


def digest(rows: Iterable[object]) -> str:
    """Return a digest of rows that does not depend on their order."""
    total = sum(int.from_bytes(hashlib.sha256(ascii(row).encode()).digest()) for row in rows)
    return f"{total % 2**256:x}"
