"""Looking up rows, and writing many row changes as one statement."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from counterfoil.tools.sql.adapter import Refused
from counterfoil.tools.sql.postgres import snapshots
from counterfoil.tools.sql.postgres.catalog import Relation
from counterfoil.tools.sql.postgres.row_security import under_policies
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.rows import Row, RowChange, Table
from counterfoil.tools.sql.values import compact

Found = tuple[str, Row] | None
"""A row's address and its cells."""
Volatile = Callable[[Table], set[int]]
Written = Callable[[Relation], Mapping[str, Row]]

_SAME_ROW = "target.ctid = (saved.cells->>1)::tid AND target.tableoid = (saved.cells->>0)::oid"


def masked(row: Row, volatile: set[int]) -> Row:
    """Return a row with its volatile cells blanked, for comparing."""
    return (
        tuple([None if pos in volatile else cell for pos, cell in enumerate(row)])
        if volatile
        else row
    )


def find(
    session: Session,
    relations: Mapping[str, Relation],
    wanted: Sequence[tuple[Table, Row | None]],
    volatile: Volatile,
    written: Written = lambda _: {},
) -> list[Found]:
    """Find rows by key. Without a key, match on all cells, and use each existing row only once."""
    found: list[Found] = [None] * len(wanted)
    by_table: defaultdict[str, dict[int, Row]] = defaultdict(dict)
    for pos, (table, row) in enumerate(wanted):
        if row is not None:
            by_table[table.name][pos] = row
    for name, rows in by_table.items():
        relation = relations[name]
        table, ignored = relation.table, volatile(relation.table)
        # A table without a key has to be scanned, unless this transaction wrote all these rows.
        own = {} if table.key else written(relation)
        with under_policies(relation, session):
            still = snapshots.visible(session, relation, own.keys())
        matches = _matched(table, rows, ((address, own[address]) for address in still), ignored)
        if len(matches) < len(rows):
            condition, parameter = (
                relation.key_condition(list(rows.values()))
                if table.key
                else _content_condition(relation, rows, ignored)
            )
            with under_policies(relation, session):
                selected = session.run(snapshots.select_sql(relation, condition), parameter)
            matches = _matched(table, rows, ((row[0], row[1:]) for row in selected), ignored)
        for pos, match in matches.items():
            found[pos] = match
    return found


def _matched(
    table: Table, rows: Mapping[int, Row], existing: Iterable[tuple[str, Row]], ignored: set[int]
) -> dict[int, Found]:
    present: defaultdict[Row, list[Found]] = defaultdict(list)
    for address, row in existing:
        present[table.key_of(masked(row, ignored))].append((address, row))
    if not present:
        return {}
    candidates = ((pos, present[table.key_of(masked(row, ignored))]) for pos, row in rows.items())
    return {pos: matches.pop() for pos, matches in candidates if matches}


def _content_condition(
    relation: Relation, rows: Mapping[int, Row], ignored: set[int]
) -> tuple[str, str]:
    # This only narrows the search, so it can skip columns: a function takes at most 100 arguments.
    positions = [pos for pos in range(len(relation.cells)) if pos not in ignored][:90]
    cells = "".join(f", {relation.cells[pos]}" for pos in positions)
    texts = [
        "|".join(("", *(row[pos] for pos in positions if row[pos] is not None)))
        for row in rows.values()
    ]
    return f"concat_ws('|', ''{cells}) IN (SELECT jsonb_array_elements_text($1))", compact(texts)


def write(
    session: Session,
    relations: Mapping[str, Relation],
    changes: Sequence[RowChange],
    volatile: Volatile,
    written: Written = lambda _: {},
) -> None:
    """Write all the changes in one statement.

    Foreign keys are checked when a statement ends, so parents and children need no order.
    """
    groups: defaultdict[tuple[int, str, tuple[int, ...]], list[Row]] = defaultdict(list)
    wanted = [(table, before) for table, before, _ in changes]
    targets = find(session, relations, wanted, volatile, written)
    # One UPDATE for each table: there may be thousands of different sets of changed cells.
    updated: defaultdict[str, set[int]] = defaultdict(set)
    for change in changes:
        updated[change.table.name].update(change.cells if change.kind == "updated" else ())
    for change, target in zip(changes, targets, strict=True):
        name, after = change.table.name, change.after
        if change.before is None:
            groups[2, name, ()].append(change.row)
        elif target and after is None:
            groups[0, name, ()].append(tuple(target[0].split(":")))
        elif target and after:
            cells, own = tuple(sorted(updated[name])), change.cells
            values = (after[pos] if pos in own else target[1][pos] for pos in cells)
            groups[1, name, cells].append((*target[0].split(":"), *values))
    if not (ordered := sorted(groups)):
        return
    parts = (
        f"w{pos} AS ({_statement(relations[name], kind, cells, pos)} RETURNING 1)"
        for pos, (kind, name, cells) in enumerate(ordered, 1)
    )
    # The parts run in the order that they are read: deletions free values that insertions need.
    turns = " UNION ALL ".join(f"SELECT count(*) FROM w{pos + 1}" for pos in range(len(ordered)))
    with session.running_code():
        counts = session.run(
            f"WITH {', '.join(parts)} {turns}", *(compact(groups[group]) for group in ordered)
        )
    for group, (count,) in zip(ordered, counts, strict=True):
        # A policy skips the rows that it bars from an UPDATE or a DELETE, without an error.
        if (relation := relations[group[1]]).secured and int(count) < len(groups[group]):
            verb = ("delete", "update", "insert")[group[0]]
            cause = "Row security or a trigger" if relation.triggers else "Row security"
            raise Refused(f"{cause} does not let this role {verb} rows of {relation.table.label}.")


def _statement(relation: Relation, kind: int, cells: Sequence[int], parameter: int) -> str:
    """Return one part of the write: a DELETE if `kind` is 0, an UPDATE if 1, an INSERT if 2."""
    saved = f"jsonb_array_elements(${parameter}) saved(cells)"
    if kind == 0:
        return f"DELETE FROM {relation.source} target USING {saved} WHERE {_SAME_ROW}"
    if kind == 1:
        sets = (
            f"{relation.cells[pos]} = {relation.saved(pos, element)}"
            for element, pos in enumerate(cells, 2)
        )
        return (
            f"UPDATE {relation.source} target SET {', '.join(sets)} FROM {saved} WHERE {_SAME_ROW}"
        )
    values = ", ".join(relation.saved(pos, pos) for pos in range(len(relation.cells)))
    into = f"{relation.table.name} ({', '.join(relation.cells)})"
    return f"INSERT INTO {into} OVERRIDING SYSTEM VALUE SELECT {values} FROM {saved}"
