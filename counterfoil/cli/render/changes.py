"""A net change and a file's history, as text."""

from collections.abc import Iterator, Sequence

from counterfoil.cli.terminal import local_time, table
from counterfoil.engine.api.changes import ChangedRows, FileChange, FileEvent, NetChange
from counterfoil.presentation.change_text import (
    file_headline,
    file_notes,
    lines_of,
    other_lines,
    row_counts,
    row_lines,
    totals_line,
)
from counterfoil.support.values import visible


def _heading(change: NetChange) -> str:
    since = f" since {local_time(change.since)}" if change.since else ""
    subject = f' of {change.target} "{change.goal}"' if change.target else ""
    return f"Net change{subject}{since}"


def _line_counts(added: int, removed: int) -> str:
    return f"+{added:,} -{removed:,}" if added or removed else ""


def stat_lines(change: NetChange) -> Iterator[str]:
    """List each file and table with its counts."""
    rows = [
        (file_headline(file), _line_counts(file.added, file.removed), " ".join(file_notes(file)))
        for file in change.files
    ]
    rows += [(f"changed {each.table}", row_counts(each), "") for each in change.tables]
    yield _heading(change)
    yield from table(rows, "  ")
    yield from (f"  {line}" for line in other_lines(change))
    yield totals_line(change)


def _remarks(file: FileChange, *more: str) -> list[str]:
    notes = [*file_notes(file), *more]
    return [" ".join((f"{file_headline(file)}.", *notes))] if notes or not file.diff else []


def diff_lines(change: NetChange, rows: ChangedRows | None, *, with_secrets: bool) -> Iterator[str]:
    """Show a net change to a reader."""
    yield _heading(change)
    for file in change.files:
        is_folded = file.looks_secret and bool(file.added or file.removed) and not with_secrets
        folded = ["It may hold secrets: name it with --only to see its diff."] * is_folded
        yield from ("", *_remarks(file, *folded))
        yield from () if is_folded else lines_of(file.diff.replace("\r\n", "\n"))
    if rows:
        yield from ("", *row_lines(rows))
    yield from ("", *other_lines(change), totals_line(change))


def patch(change: NetChange, rows: ChangedRows | None) -> bytes:
    """Return a patch with the files' exact bytes, after comments that tell of all the rest."""
    comments = [_heading(change)]
    for file in change.files:
        comments += _remarks(file, *["It is not in the patch."] * (not file.is_exact))
        comments += () if file.is_exact else lines_of(file.diff)
    comments += (*(row_lines(rows) if rows else ()), *other_lines(change), totals_line(change))
    preface = "".join(f"# {visible(line)}\n" for line in comments)
    # A deletion comes first, or git would apply it to the file that has taken its place.
    files = sorted(change.files, key=lambda file: file.action != "deleted")
    exact = "".join(file.diff for file in files if file.is_exact)
    return (preface + exact).encode(errors="surrogateescape")


def history_lines(events: Sequence[FileEvent]) -> Iterator[str]:
    """List the effects on a file, each with the goal of its run."""
    return table(
        [
            (
                local_time(event.row.at),
                event.row.effect,
                event.row.state,
                event.row.summary,
                _line_counts(event.added, event.removed),
                f'{event.row.run} "{event.goal}"',
            )
            for event in events
        ]
    )
