"""Many rows, held by column, so that they are cut, compared and encoded with no work for each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from counterfoil.tools.sql.rows import Row


@dataclass(frozen=True)
class Grid:
    """Rows of one width. Grids share their columns, so never change one."""

    count: int = 0
    columns: Sequence[list[Any]] = ()
    """A grid without rows may have none."""

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Grid":
        return cls(len(rows), [[row[pos] for row in rows] for pos in range(len(rows and rows[0]))])

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Row]:
        return zip(*self.columns, strict=True) if self.columns else repeat((), self.count)

    def __getitem__(self, pos: int) -> Row:
        return tuple([column[pos] for column in self.columns])

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Grid) and self.count == other.count):
            return False
        return not self.count or [*self.columns] == [*other.columns]

    def __add__(self, other: "Grid") -> "Grid":
        if not (self and other):
            return self or other
        pairs = zip(self.columns, other.columns, strict=True)
        return Grid(self.count + other.count, [ours + theirs for ours, theirs in pairs])

    def column(self, pos: int) -> list[Any]:
        return self.columns[pos] if self else []

    def only(self, positions: Iterable[int]) -> "Grid":
        """Return these columns of every row."""
        return Grid(self.count, list(map(self.column, positions)))

    def at(self, positions: Sequence[int]) -> "Grid":
        """Return these rows."""
        if positions == range(self.count):
            return self
        return Grid(len(positions), [[column[pos] for pos in positions] for column in self.columns])
