"""A net change as text: a patch for the files, and lines in the same style for the rest."""

from collections.abc import Iterator, Mapping

from counterfoil.engine.api.changes import ChangedRows, FileChange, NetChange, TableChange
from counterfoil.support.values import counted, visible


def lines_of(text: str) -> list[str]:
    """Split a diff at its line feeds, and only there."""
    return text.removesuffix("\n").split("\n") if text else []


def file_headline(file: FileChange) -> str:
    """Say in a few words what happened to a file."""
    name = file.path + "/" * (file.kind == "folder")
    return f"{file.action} {f'{file.moved_from} to ' if file.moved_from else ''}{name}"


def file_notes(file: FileChange) -> list[str]:
    """Return what has to be said of a file besides its diff."""
    doubt = ["Some of this may be someone else's work."] if file.uncertain else []
    return [*file.notes, *doubt]


def row_counts(table: TableChange) -> str:
    """Such as "3 inserted, 500 updated"."""
    counts = {"inserted": table.inserted, "updated": table.updated, "deleted": table.deleted}
    return ", ".join(f"{count:,} {action}" for action, count in counts.items() if count)


def totals_line(change: NetChange) -> str:
    totals, parts = change.totals, []
    if totals.files:
        parts.append(f"{counted(totals.files, 'file')} (+{totals.added:,} -{totals.removed:,})")
    if totals.tables:
        rows = totals.inserted + totals.updated + totals.deleted
        parts.append(f"{counted(rows, 'row')} in {counted(totals.tables, 'table')}")
    if totals.others:
        parts.append(counted(totals.others, "other effect"))
    text = f"{', '.join(parts) or 'No net change'}."
    if change.all_undone:
        return f"{text} All of it has been undone."
    return f"{text} Left out: {counted(change.undone, 'undone effect')}." if change.undone else text


def row_lines(found: ChangedRows) -> Iterator[str]:
    """Give each row a heading, and its old and new values as a removed and an added line."""
    has_one_database = len({each.table.partition("/")[0] for each in found.tables}) == 1
    for row in found.rows.items:
        table = row.table.partition("/")[2] if has_one_database else row.table
        conflict = f" conflict: {row.conflict}" if row.conflict else ""
        yield visible(f"@@ {table} ({row.key}){conflict}")
        yield from (_cells(*side) for side in (("-", row.before), ("+", row.after)) if side[1])
    if more := found.total - found.start - len(found.rows.items):
        yield f"@@ and {counted(more, 'more row')}"


def _cells(sign: str, values: Mapping[str, str]) -> str:
    return visible(f"{sign} {', '.join(f'{name}={value}' for name, value in values.items())}")


def other_lines(change: NetChange) -> Iterator[str]:
    """List the effects that are no files or rows, and what no effect covers."""
    for other in change.others:
        row = other.row
        state = "" if row.state == "applied" else f" ({row.state})"
        why = f". {other.withheld}" if other.withheld else ""
        yield visible(f"{row.effect} {row.summary}{state}{why}")
    yield from (visible(f"Not covered: {note}") for note in change.not_covered)


def text_for_a_model(change: NetChange, rows: ChangedRows) -> str:
    """Return a whole net change. It names the files that look like secrets, but no more."""
    lines = [totals_line(change), *other_lines(change)]
    for file in change.files:
        notes = file_notes(file)
        if file.looks_secret:
            notes.append(f"It may hold secrets, so its diff is left to show of {file.effects[-1]}.")
        if notes or not file.diff:
            lines.append(visible(" ".join((f"{file_headline(file)}.", *notes))))
        lines += () if file.looks_secret else lines_of(file.diff.replace("\r\n", "\n"))
    return "\n".join((*lines, *row_lines(rows))) + "\n"
