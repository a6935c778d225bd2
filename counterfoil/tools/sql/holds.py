"""Why a change to the schema waits for a person, although it has an undo."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from counterfoil.registry.contract import Concern
from counterfoil.support.values import clip, counted
from counterfoil.tools.sql.losses import Losses
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.rows import label
from counterfoil.tools.sql.statements import Statement

_WIDENS = re.compile(
    r"^(grant|(create|alter|drop) policy|create extension|alter default privileges .* grant) "
    r"| (disable|no force) row level security | owner to | security definer "
)
_DIGIT_OF_A_COUNT = re.compile(r"\d(?=[\d,]*\\ (?:row|value))")
"""In a reason that has been escaped as a pattern."""


def _destroys(what: str) -> Concern:
    return Concern("destroys_values", f"it {what}, which a rollback can restore")


def _widens(how: str) -> Concern:
    return Concern("widens_access", f"it {how}, which a rollback can take back")


def _of_views(losses: Losses, dropped: Sequence[str] = ()) -> list[Concern]:
    """A materialized view's rows are not saved. One that was not counted may have had some."""
    names = {label(name) for name in (*losses.views, *dropped) if losses.rows.get(name, 1)}
    listed = clip(", ".join(sorted(names)), 120)
    reason = (
        f"it destroys the materialized rows of {listed}, which a rollback can only compute anew"
    )
    return [Concern("destroys_values", reason)] if names else []


def _destroyed(records: Sequence[UndoRecord], losses: Losses) -> tuple[int, int]:
    """Count the rows and values that go. What is emptied and then dropped counts as it began."""
    rows, values, emptied = Counter[str](), Counter[str](), Counter[str]()
    for record in records:
        change = record.schema_change
        for table, counts in record.counts.items():
            if change:
                rows[table] += counts.get("deleted", 0)
            else:
                emptied[table] += counts.get("deleted", 0) - counts.get("inserted", 0)
        if not change or change.rename:
            continue
        values.update(change.destroyed)
        for name, (old, new) in change.columns.items():
            table = label(name)
            if not new and table in losses.objects:
                rows[table] = max(rows[table], losses.rows.get(name, 0))
            elif not new:
                # It could not be counted beforehand, as when it had another name.
                rows[table] += max(emptied[table], 0)
            for column in {*old} - {*new} if new else ():
                key = f"{table}.{column}"
                values[key] = max(values[key], losses.values.get(f"{name}.{column}", 0))
    return rows.total(), values.total()


def of_records(
    records: Sequence[UndoRecord], statements: Sequence[Statement], losses: Losses
) -> list[Concern]:
    """Return the concerns of changes that have been made. `losses` were counted before them."""
    changes = [record.schema_change for record in records if record.schema_change]
    rows, values = _destroyed(records, losses)
    pairs = (pair for change in changes if not change.rename for pair in change.parts.values())
    gone = [old.name for old, new in pairs if old and not new and old.kind == "materialized view"]
    found = _of_views(losses, gone)
    if lost := [
        counted(count, noun) for count, noun in ((rows, "row"), (values, "value")) if count
    ]:
        found.append(_destroys(f"destroys {' and '.join(lost)}"))
    if ways := [way for change in changes for way in change.widens]:
        more = f" and {len(ways) - 1:,} more" * (len(ways) > 1)
        found.append(_widens(f"widens access ({clip(ways[0], 120)}{more})"))
    if slow := next((record.slow_undo for record in records if record.slow_undo), None):
        reason = f"it has an undo, but trying that locks others out while it builds {slow}"
        found.append(Concern("long_lock", reason))
    forecast = foreseen(statements, losses) if found else []
    expected = sum(losses.rows.values()), sum(losses.values.values()) + losses.converted
    is_more = any(
        len(str(count)) > len(str(most)) if losses.estimated and most else count > most
        for count, most in zip((rows, values), expected, strict=True)
    )
    return [
        each._replace(foretold_by=re.escape(each.reason))
        if is_more and each.name == "destroys_values"
        else _foretold(each, forecast)
        for each in found
    ]


def _foretold(concern: Concern, forecast: Sequence[Concern] = ()) -> Concern:
    """Note how a preview may have put a concern. Its table is in use, so a count may differ."""
    reasons = [each.reason for each in (concern, *forecast) if each.name == concern.name]
    patterns = (_DIGIT_OF_A_COUNT.sub(r"\\d", re.escape(reason)) for reason in reasons)
    return concern._replace(foretold_by="|".join(patterns))


def foreseen(statements: Sequence[Statement], losses: Losses) -> list[Concern]:
    """Return the concerns of statements that could not be tried, judged from their text."""
    found = _of_views(losses)
    saved = {name: rows for name, rows in losses.rows.items() if name not in losses.views}
    clauses = [f"destroys {total}"] if (total := replace(losses, rows=saved).total) else []
    if losses.converted:
        clauses.append(f"may round or cut {counted(losses.converted, 'value')}")
    if clauses:
        found.append(_destroys(" and ".join(clauses)))
    texts = ("".join(f"{token.plain} " for token in each.tokens) for each in statements)
    if any(map(_WIDENS.search, texts)):
        found.append(_widens("may widen access"))
    if losses.on_large_table:
        reason = f"trying its undo may lock others out of {losses.on_large_table} for long"
        found.append(Concern("long_lock", reason))
    return list(map(_foretold, found))
