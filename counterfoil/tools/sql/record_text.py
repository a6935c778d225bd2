"""Lines that show parts of a record to a person."""

from collections.abc import Mapping

from counterfoil.support.values import clip
from counterfoil.tools.sql.adapter import SchemaObject
from counterfoil.tools.sql.rows import TableChanges, label


def samples(touched: TableChanges) -> list[str]:
    """Return a table's first few changed rows, as in a diff."""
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


def objects(outline: Mapping[str, tuple[SchemaObject | None, SchemaObject | None]]) -> list[str]:
    """Return a clause for each object that a migration of format 1 changed."""
    lines = []
    for name, (before, after) in outline.items():
        entry = before or after
        assert entry is not None
        what = f"{entry.kind} {label(name.removeprefix('trigger '))}"
        if before is None or after is None:
            lines.append(f"{what} {'appears' if after else 'goes'}")
        elif before.columns != after.columns:
            old, now = before.columns, after.columns
            gone = [f"-{' '.join(column)}" for column in old if column not in now]
            new = [f"+{' '.join(column)}" for column in now if column not in old]
            lines.append(f"{what}: {', '.join(part.strip() for part in (*gone, *new))}")
    return lines
