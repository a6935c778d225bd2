"""Finding out whether a transaction committed, when the reply to its COMMIT was lost."""

from collections.abc import Sequence

from counterfoil.registry.contract import Blobs, Outcome, Verdict
from counterfoil.tools.sql.adapter import Adapter, SchemaObject
from counterfoil.tools.sql.merge import UndoOptions
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.rows import UNSEEN, Row, RowChange, filled_in, same
from counterfoil.tools.sql.schema.parts import state_of


def commit_outcome(
    db: Adapter, records: Sequence[UndoRecord], blobs: Blobs, options: UndoOptions
) -> Outcome:
    """Return the one outcome that all the statements of a transaction share."""
    outcome = _transaction_outcome(db, records, blobs, options)
    if outcome.verdict is Verdict.ABSENT and not all(record.rehearsed for record in records):
        doubt = "But the statement may have acted outside the transaction."
        return Outcome(Verdict.UNKNOWN, f"{outcome.evidence} {doubt}")
    return outcome


def _transaction_outcome(
    db: Adapter, records: Sequence[UndoRecord], blobs: Blobs, options: UndoOptions
) -> Outcome:
    """Ask the database. If its answer is missing or not conclusive, compare the data too."""
    reported, trusted = db.transaction_status(records[0].witness)
    if reported and trusted:
        return reported
    db.begin()
    steps = [step for record in records for step in record.leaves]
    found = _by_parts(db, steps) or _by_outline(db, steps) or _by_rows(db, steps, blobs, options)
    if reported is None or found.verdict is reported.verdict:
        return found
    if found.verdict is Verdict.UNKNOWN:
        return reported
    doubt = "But the server has been restarted or replaced since, and the data disagrees."
    return Outcome(Verdict.UNKNOWN, f"{reported.evidence} {doubt}")


def _verdict(as_before: bool, as_after: bool, what: str) -> Outcome:
    if as_after:
        return Outcome(Verdict.APPLIED, f"The database's {what} are as the transaction left them.")
    if as_before:
        return Outcome(Verdict.ABSENT, f"The database's {what} are as they were before it.")
    return Outcome(Verdict.UNKNOWN, f"The database's {what} are neither as before it nor as after.")


def _by_parts(db: Adapter, records: Sequence[UndoRecord]) -> Outcome | None:
    """Compare the schema with the transaction's net change to it. `None` if it made none."""
    changes = [record.schema_change for record in records if record.schema_change]
    net: dict[str, tuple[str | None, str | None]] = {}
    for key, (before, after) in (item for change in changes for item in change.parts.items()):
        net[key] = (net[key][0] if key in net else state_of(before), state_of(after))
    if not (net := {key: pair for key, pair in net.items() if pair[0] != pair[1]}):
        doubt = Outcome(Verdict.UNKNOWN, "It leaves the schema as it was, and rewrites a table.")
        return doubt if any(change.tables or change.counters for change in changes) else None
    now = db.schema.parts()
    if any(change.rename for change in changes):
        # A rename rewrites other parts too, so only which of them exist can be compared.
        renamed = next(change for change in reversed(changes) if change.rename).parts
        if told := {key: net[key] for key in renamed if key in net and None in net[key]}:
            old, new = (
                all((key in now) == (it[side] is not None) for key, it in told.items())
                for side in (0, 1)
            )
            return _verdict(old, new, "definitions")
    sides = (all(state_of(now.get(key)) == it[side] for key, it in net.items()) for side in (0, 1))
    return _verdict(next(sides), next(sides), "definitions")


def _by_outline(db: Adapter, records: Sequence[UndoRecord]) -> Outcome | None:
    """Like `_by_parts`, for undo data of format 1."""
    net: dict[str, tuple[SchemaObject | None, SchemaObject | None]] = {}
    for record in records:
        for name, (before, after) in record.outline.items():
            net[name] = (net[name][0] if name in net else before, after)
    if not (net := {name: pair for name, pair in net.items() if pair[0] != pair[1]}):
        return None
    now = db.catalog.outline()
    for entry in now.values():
        entry.storage = ""
    sides = (all(now.get(name) == pair[side] for name, pair in net.items()) for side in (0, 1))
    return _verdict(next(sides), next(sides), "definitions")


def _by_rows(
    db: Adapter, records: Sequence[UndoRecord], blobs: Blobs, options: UndoOptions
) -> Outcome:
    """Compare the rows with the transaction's net before-images and after-images."""
    net: dict[tuple[str, Row], RowChange] = {}
    for record in records:
        for touched in record.touched:
            if db.catalog.table(touched.table.name) != touched.table or not touched.table.key:
                return Outcome(
                    Verdict.UNKNOWN, f"The rows of {touched.table.label} cannot be compared."
                )
        for change in db.changes(record.captured(blobs)):
            place = (change.table.name, change.table.key_of(change.row))
            net[place] = _combined(net[place], change) if place in net else change
    changes = [change for change in net.values() if change.before != change.after]
    if not changes and any(record.escaped for record in records):
        return Outcome(Verdict.UNKNOWN, "It changes nothing that could be compared.")
    if net and not changes:
        doubt = "Its statements cancel each other out, so the rows are the same either way."
        return Outcome(Verdict.UNKNOWN, doubt)
    pairs = list(zip(changes, db.current_rows(changes), strict=True))
    volatile = {
        touched.table.name: options.volatile_in(touched.table)
        for record in records
        for touched in record.touched
    }

    def matches(change: RowChange, image: Row | None, now: Row | None) -> bool:
        if image is None or now is None:
            return image is now
        cells = change.cells if change.kind == "updated" else range(len(image))
        # Compare only the cells that it changed, so that later edits to others do not matter.
        telling = [pos for pos in cells if pos not in volatile[change.table.name]] or cells
        return all(image[pos] is UNSEEN or same(image[pos], now[pos]) for pos in telling)

    as_before = all(matches(change, change.before, now) for change, now in pairs)
    return _verdict(
        as_before, all(matches(change, change.after, now) for change, now in pairs), "rows"
    )


def _combined(first: RowChange, then: RowChange) -> RowChange:
    """Return the net change of two successive changes to one row."""
    before, after = first.before, then.after
    if before and then.before:
        before = filled_in(before, then.before)
    if after and first.after:
        after = filled_in(after, first.after)
    return RowChange(first.table, before, after)
