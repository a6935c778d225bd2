"""What each database provides for recording and undoing a change to the schema."""

from collections import Counter as Tally
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from counterfoil.tools.sql.rows import Row
from counterfoil.tools.sql.schema.grid import Grid
from counterfoil.tools.sql.schema.parts import Part, Parts
from counterfoil.tools.sql.schema.stored import Counter


class Snapshot(NamedTuple):
    """Some columns of a table's rows, with an address for each row."""

    addresses: list[Any]
    rows: Grid

    def at(self, positions: Sequence[int]) -> "Snapshot":
        addresses = Grid(len(self.addresses), [self.addresses]).at(positions)
        return Snapshot(addresses.column(0), self.rows.at(positions))


NO_ROWS = Snapshot([], Grid())


@dataclass
class TableWrites:
    """What an undo writes to one table. Rows are given by their addresses in a `Snapshot`."""

    table: str
    columns: Sequence[str] = ()
    """The columns of an inserted row."""
    updated: Sequence[str] = ()
    """The columns of an update."""
    restored: Sequence[str] = ()
    """Those of `updated` that come back, and so have no value yet in any row."""
    updates: Snapshot = NO_ROWS
    inserts: Snapshot = NO_ROWS
    deletes: list[Any] = field(default_factory=list)
    later: list[Any] = field(default_factory=list)
    """The rows that were added since, which get the defaults of the `restored` columns."""
    fill: Mapping[str, Any] = field(default_factory=dict)
    """By restored column, the value for every row that is not updated."""

    @property
    def writes_rows(self) -> bool:
        return bool(self.updates.rows or self.inserts.rows or self.deletes or self.later)


class SchemaEditor(Protocol):
    """Reads and rewrites a schema. Every call raises `Failure` if the database refuses it."""

    def parts(self) -> dict[str, Part]:
        """Return the whole schema."""

    def measure(self, table: str, columns: Sequence[str], unlike: Mapping[str, Any]) -> int:
        """Count the rows that `read` would return, and raise where it would."""

    def read(self, table: str, columns: Sequence[str], unlike: Mapping[str, Any]) -> Snapshot:
        """Read a table's own rows, or only those with a cell that differs from `unlike`.

        Raises if they are too large to save.
        """

    def first_row(self, table: str, columns: Sequence[str], condition: str = "1=1") -> Row | None:
        """Return any one row that meets a SQL condition."""

    def counter(self, sequence: Part) -> Counter | None:
        """Return a sequence's position, if it has one."""

    def set_counter(self, sequence: Part, counter: Counter) -> None:
        """Move a sequence, in a way that a ROLLBACK reverses."""

    def loosen(self, columns: Sequence[Part]) -> None:
        """Let columns that are about to change type hold any value."""

    def waive(self, column: Part, parts: Parts) -> Mapping[str, Part | None]:
        """Return the changes to `parts` that lift a column's NOT NULL, unless it has a default."""

    def make(self, part: Part, fill: Mapping[str, Any]) -> None:
        """Make a part. A column that is in `fill` starts with that value in every row."""

    def write(self, writes: TableWrites, now: Parts, wanted: Parts, *, is_sample: bool) -> None:
        """Write a table's rows. A database that alters a table by rebuilding it does that here.

        With `is_sample`, a trial only removes new columns, and need not copy every row for that.
        """

    def tighten(self, columns: Sequence[Part]) -> None:
        """Give loosened columns these types."""

    def broken_references(self, tables: Collection[str]) -> Tally[Row]:
        """Count by child and parent the rows that break a foreign key from or to these tables."""
