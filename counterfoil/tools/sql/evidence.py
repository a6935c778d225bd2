"""Telling whether a transaction committed, when nobody heard the answer."""

from collections.abc import Sequence

from counterfoil.registry.contract import Blobs, Outcome, Verdict
from counterfoil.tools.sql.link import Entry, Link
from counterfoil.tools.sql.merge import Terms
from counterfoil.tools.sql.record import Record
from counterfoil.tools.sql.rows import UNSEEN, Row, RowChange, filled_in, same


def judge(link: Link, records: Sequence[Record], blobs: Blobs, terms: Terms) -> Outcome:
    """The statements were one transaction, so there is one answer for them all."""
    outcome = _of_the_transaction(link, records, blobs, terms)
    if outcome.verdict is Verdict.ABSENT and not all(record.rehearsed for record in records):
        doubt = "But the statement may have acted outside the transaction."
        return Outcome(Verdict.UNKNOWN, f"{outcome.evidence} {doubt}")
    return outcome


def _of_the_transaction(
    link: Link, records: Sequence[Record], blobs: Blobs, terms: Terms
) -> Outcome:
    remembered, trusted = link.recall(records[0].witness)
    if remembered and trusted:
        return remembered
    link.begin()
    found = _by_schema(link, records) or _by_rows(link, records, blobs, terms)
    if remembered is None or found.verdict is remembered.verdict:
        return found
    if found.verdict is Verdict.UNKNOWN:
        return remembered
    doubt = "But the server has been restarted or replaced since, and the data disagrees."
    return Outcome(Verdict.UNKNOWN, f"{remembered.evidence} {doubt}")


def _verdict(as_before: bool, as_after: bool, what: str) -> Outcome:
    if as_after:
        return Outcome(Verdict.APPLIED, f"The database's {what} are as the transaction left them.")
    if as_before:
        return Outcome(Verdict.ABSENT, f"The database's {what} are as they were before it.")
    return Outcome(Verdict.UNKNOWN, f"The database's {what} are neither as before it nor as after.")


def _by_schema(link: Link, records: Sequence[Record]) -> Outcome | None:
    net: dict[str, tuple[Entry | None, Entry | None]] = {}
    for record in records:
        for name, (before, after) in record.outline.items():
            net[name] = (net[name][0] if name in net else before, after)
    if not (net := {name: pair for name, pair in net.items() if pair[0] != pair[1]}):
        return None
    now = link.catalog.outline()
    for entry in now.values():
        entry.storage = ""
    sides = (all(now.get(name) == pair[side] for name, pair in net.items()) for side in (0, 1))
    return _verdict(next(sides), next(sides), "definitions")


def _by_rows(link: Link, records: Sequence[Record], blobs: Blobs, terms: Terms) -> Outcome:
    net: dict[tuple[str, Row], RowChange] = {}
    for record in records:
        for each in record.touched:
            if link.catalog.table(each.table.name) != each.table or not each.table.key:
                return Outcome(
                    Verdict.UNKNOWN, f"The rows of {each.table.label} cannot be compared."
                )
        for change in link.changes(record.captured(blobs)):
            place = (change.table.name, change.table.key_of(change.row))
            net[place] = _joined(net[place], change) if place in net else change
    changes = [change for change in net.values() if change.before != change.after]
    if not changes and any(record.escaped for record in records):
        return Outcome(Verdict.UNKNOWN, "It changes nothing that could be compared.")
    pairs = list(zip(changes, link.current(changes), strict=True))
    volatile = {t.table.name: terms.volatile_in(t.table) for r in records for t in r.touched}

    def holds(change: RowChange, image: Row | None, now: Row | None) -> bool:
        if image is None or now is None:
            return image is now
        cells = change.cells if change.kind == "updated" else range(len(image))
        # Someone's later edit to another cell does not hide what happened to these.
        telling = [at for at in cells if at not in volatile[change.table.name]] or cells
        return all(image[at] is UNSEEN or same(image[at], now[at]) for at in telling)

    as_before = all(holds(change, change.before, now) for change, now in pairs)
    return _verdict(as_before, all(holds(c, c.after, now) for c, now in pairs), "rows")


def _joined(first: RowChange, then: RowChange) -> RowChange:
    before, after = first.before, then.after
    if before and then.before:
        before = filled_in(before, then.before)
    if after and first.after:
        after = filled_in(after, first.after)
    return RowChange(first.table, before, after)
