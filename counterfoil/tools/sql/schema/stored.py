"""The undo data of a change to the schema. The field names are a stored format."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, PlainSerializer

from counterfoil.tools.sql.rows import Table, from_json_cells, to_json_cells
from counterfoil.tools.sql.schema.grid import Grid
from counterfoil.tools.sql.schema.parts import Differences, Part

Counter = tuple[int, bool]
"""A sequence's last value, and whether that has been given out."""
Cells = Annotated[
    dict[str, Any],
    PlainSerializer(lambda cells: to_json_cells([*cells.items()]).decode()),
    BeforeValidator(lambda text: dict(from_json_cells(text.encode()))),
]
"""Cells by column, stored as text since they may be binary or infinite."""


class TableData(BaseModel):
    """Which of one table's cells are saved. Both sides start with the columns that match rows."""

    name: str
    before: Table | None
    """The saved columns as they were. `None` if there was no such table."""
    after: Table | None
    matched: int
    """How many columns match rows. Unless they are the table's key, several rows may be alike."""
    fill: Cells = {}
    """If set, the change only added or removed these columns, and rows not saved hold these values.
    """

    @property
    def old(self) -> list[str]:
        return self.before.columns[self.matched :] if self.before else []

    @property
    def new(self) -> list[str]:
        return self.after.columns[self.matched :] if self.after else []

    @property
    def table(self) -> Table:
        table = self.before or self.after
        assert table is not None
        return table

    def reversed(self) -> "TableData":
        return self.model_copy(update={"before": self.after, "after": self.before})


class SavedRows(NamedTuple):
    """One table's saved cells. A blob holds these for each `TableData`, as JSON."""

    before: Grid = Grid()
    after: Grid = Grid()
    """The same rows as in `before`, in the same order."""
    deleted: Grid = Grid()
    addresses: Sequence[Any] = ()
    """Where the `deleted` rows were, so that on SQLite they get their rowids back."""
    inserted: Grid = Grid()


class Rename(BaseModel):
    forward: str
    backward: str
    texts: list[str] = []
    """On SQLite, the earlier CREATE statements of the objects whose text it rewrote."""


class SchemaChange(BaseModel):
    """What some statements did to the schema, and to the data that it holds."""

    parts: Differences = {}
    tables: list[TableData] = []
    """The record's `rows` blob holds their `SavedRows`."""
    roots: list[str] = []
    """The tables that `tables` are partitions or heirs of."""
    counters: dict[str, tuple[Counter | None, Counter | None]] = {}
    """By key, the sequences that it dropped or restarted, before and after."""
    columns: dict[str, tuple[list[str], list[str]]] = {}
    """For each table whose columns changed, their order before and after."""
    bystanders: list[str] = []
    """The keys of parts that already referred to a new one, or had the same columns."""
    rename: Rename | None = None
    """If set, `parts` holds only the renamed part."""
    destroyed: dict[str, int] = {}
    """By `table.column`, how many values it dropped, or changed by converting them."""
    widens: list[str] = []
    """How it gives others more access, as clauses."""

    def reversed(self) -> "SchemaChange":
        """Return what an exact undo would do. Not for a rename."""
        return SchemaChange(
            parts={key: (new, old) for key, (old, new) in self.parts.items()},
            tables=[data.reversed() for data in self.tables],
            roots=self.roots,
            counters={key: (now, was) for key, (was, now) in self.counters.items()},
            columns={name: (new, old) for name, (old, new) in self.columns.items()},
        )

    @property
    def renamed(self) -> tuple[Part, Part]:
        """For a rename: the part under its old name, and under its new one."""
        (old,), (new,) = (filter(None, side) for side in zip(*self.parts.values(), strict=True))
        return old, new

    @property
    def subjects(self) -> list[str]:
        """The tables and other objects that it changed."""
        sides = (part for pair in self.parts.values() for part in pair if part)
        sequences = (key.partition(" ")[2] for key in self.counters)
        names = (
            *(part.subject for part in sides),
            *(data.name for data in self.tables),
            *self.roots,
        )
        return list(dict.fromkeys(names or sequences))
