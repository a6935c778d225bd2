"""A statement's undo data, and how a person is shown it."""

from typing import Literal

from pydantic import BaseModel

from counterfoil.registry.contract import Blobs
from counterfoil.registry.errors import check_format
from counterfoil.registry.values import Json, clip, counted
from counterfoil.tools.sql.link import Definition, Entry
from counterfoil.tools.sql.rows import Captured, Touched, label
from counterfoil.tools.sql.values import compact

FORMAT = 1


class Migration(BaseModel):
    """A change to the schema that can be undone. Its undo is another one."""

    action: Literal["create", "drop", "add", "remove", "rename"]
    definitions: dict[str, Definition] = {}
    """Of what it creates, drops or gives columns, while that exists."""
    columns: list[str] = []
    contents: str = ""
    """A digest of the data that a new table or column began with."""
    lookalikes: list[str] = []
    """What already had the same columns, and so is not the new object under another name."""
    forward: str = ""
    backward: str = ""


class Record(BaseModel):
    format: int = FORMAT
    statement: str
    params: list[Json] = []
    touched: list[Touched] = []
    rows: str | None = None
    """The blob that holds the rows."""
    packed: bool = False
    triggered: bool = False
    began_loose: bool = False
    """An earlier statement of its transaction had left a deferred constraint unmet."""
    migration: Migration | None = None
    outline: dict[str, tuple[Entry | None, Entry | None]] = {}
    """The objects that it changed, before and after."""
    lost: dict[str, int] = {}
    """By table, the rows that it removes without saving them."""
    copied_from: str | None = None
    """A table that it names, and whose data a later statement of its transaction destroyed."""
    rehearsed: bool = True
    """Otherwise it runs only at the commit, since it acts outside the transaction."""
    escaped: str | None = None
    residue: list[str] = []
    result: Json = None
    witness: Json = None

    @classmethod
    def load(cls, undo: Json) -> "Record":
        check_format(undo["format"], FORMAT)
        return cls.model_validate(undo)

    def keep(self, captured: Captured, blobs: Blobs) -> None:
        self.touched, self.packed = captured.touched, captured.packed
        self.triggered, self.escaped = captured.triggered, self.escaped or captured.escaped
        self.rows = blobs.put(captured.data) if captured.data else None

    def captured(self, blobs: Blobs) -> Captured:
        if self.rows is None:
            return Captured()
        with blobs.open(self.rows) as source:
            return Captured(self.touched, source.read(), self.packed, self.triggered)

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """By table. A virtual table's index is not rows that anyone wrote."""
        counts = {each.table.label: each.counts for each in self.touched if not each.table.index_of}
        return {**counts, **{label(name): {"deleted": rows} for name, rows in self.lost.items()}}

    @property
    def total(self) -> int:
        return sum(sum(counts.values()) for counts in self.counts.values())

    @property
    def idle(self) -> bool:
        return not (self.touched or self.outline or self.escaped or self.residue)

    @property
    def destroys(self) -> list[str]:
        """The tables that lose rows or columns for good."""
        narrowed = (
            name
            for name, (before, after) in self.outline.items()
            if before and after and len(after.columns) < len(before.columns)
        )
        return [*(name for name, rows in self.lost.items() if rows), *narrowed]

    @property
    def summary(self) -> str:
        rows = [
            f"{counted(count, 'row')} {kind} in {table}"
            for table, counts in self.counts.items()
            for kind, count in counts.items()
        ]
        return "; ".join([*self._objects(), *rows]) or (
            "changes the database" if self.escaped else "no row changes"
        )

    def _objects(self) -> list[str]:
        lines = []
        for name, (before, after) in self.outline.items():
            entry = before or after
            assert entry is not None
            what = f"{entry.kind} {label(name.removeprefix('trigger '))}"
            if before is None or after is None:
                lines.append(f"{what} {'appears' if after else 'goes'}")
            elif before.columns != after.columns:
                gone = [
                    f"-{' '.join(each)}" for each in before.columns if each not in after.columns
                ]
                new = [f"+{' '.join(each)}" for each in after.columns if each not in before.columns]
                lines.append(f"{what}: {', '.join(each.strip() for each in (*gone, *new))}")
        return lines

    def show(self) -> str:
        lines = [self.summary]
        if self.escaped:
            lines.append(f"This cannot be undone: {self.escaped}")
        lines.append(self.statement)
        if self.params:
            lines.append(f"params: {compact(self.params)}")
        for each in self.touched:
            if not each.table.index_of:
                lines += _samples(each)
        return "\n".join(lines) + "\n"


def _samples(touched: Touched) -> list[str]:
    lines = []
    for name, before, after in touched.samples:
        lines.append(f"@@ {touched.table.label} ({name})")
        lines += [
            f"{sign} {clip(cells, 1000)}"
            for sign, cells in zip("-+", (before, after), strict=True)
            if cells
        ]
    if more := sum(touched.counts.values()) - len(touched.samples):
        lines.append(f"@@ and {more:,} more in {touched.table.label}")
    return lines
