"""Finding the before-images and after-images of a statement's changes to one table.

A row version that was there before and is gone now is a before-image. A version that this
transaction wrote, and that was not there before, is an after-image. A second connection, the
observer, shares the writer's snapshot, and so still sees the table as the transaction found it.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from counterfoil.tools.sql.adapter import Refused
from counterfoil.tools.sql.postgres.catalog import Relation
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.rows import MAX_ROWS, Row, RowChange, Table, check_size

ADDRESS = "tableoid || ':' || ctid"
"""SQL for a row's address, which names one version of the row until the transaction ends."""
REPLACED = "xmax::text <> '0'"
WRITTEN_HERE = "age(xmin) <= 0"
_CHUNK = 5000
_FEW_ROWS = 20
_SMALL_ROW_BYTES = 65536
_SMALL_PAGES = 128
_TAIL_PAGES = 16
_SHORT = re.compile(
    r"smallint|integer|bigint|real|double precision|boolean|uuid|date|time[\w ()]*"
    r"|(numeric|character|character varying)\([\d,]{1,4}\)"
)

Images = dict[str, Row]
"""Rows by address."""
Hint = tuple[str, ...]
"""A condition that probably selects the changed rows, with its parameter if it has one."""


@dataclass(frozen=True)
class TableHistory:
    """The row versions that the transaction's earlier statements wrote and removed in one table."""

    written: Mapping[str, Row] = field(default_factory=dict)
    gone: frozenset[str] = frozenset()

    def updated_with(self, before: Images, after: Images) -> "TableHistory":
        kept = {address: row for address, row in self.written.items() if address not in before}
        return TableHistory({**kept, **after}, self.gone.union(before))


@dataclass(frozen=True)
class Counts:
    """PostgreSQL's row counters. They include rolled-back attempts, so they are an upper bound."""

    inserted: int = 0
    updated: int = 0
    deleted: int = 0

    def explained_by(self, before: Images, after: Images) -> bool:
        """Whether these images account for every counted change."""
        return (len(before), len(after)) == (
            self.updated + self.deleted,
            self.updated + self.inserted,
        )


def select_sql(relation: Relation, condition: str) -> str:
    """Return a query for the address and cells of the rows that meet a condition."""
    return (
        f"SELECT {', '.join((ADDRESS, *relation.cells))} FROM {relation.source} WHERE {condition}"
    )


def addresses(session: Session, relation: Relation, condition: str, *params: str) -> set[str]:
    """Return the addresses of the rows that meet a condition."""
    found = session.run(f"SELECT {ADDRESS} FROM {relation.source} WHERE {condition}", *params)
    return {row[0] for row in found}


def _chunks(wanted: Iterable[str]) -> Iterator[str]:
    tids = iter({address.partition(":")[2] for address in wanted})
    while chunk := list(islice(tids, _CHUNK)):
        yield '{"' + '","'.join(chunk) + '"}'


def visible(session: Session, relation: Relation, wanted: Collection[str]) -> set[str]:
    """Return those of the `wanted` addresses that a session can see."""
    found = (
        addresses(session, relation, "ctid = ANY ($1::tid[])", chunk) for chunk in _chunks(wanted)
    )
    return set().union(*found).intersection(wanted)


def images(session: Session, relation: Relation, wanted: Collection[str]) -> Images:
    """Fetch the rows at these addresses. Raises if they are too large to save."""
    condition, size_bytes = "ctid = ANY ($1::tid[])", 0
    for chunk in _chunks(wanted):
        size_bytes += size_of(session, relation, condition, chunk)
        check_size(len(wanted), size_bytes)
    sql = select_sql(relation, condition)
    rows = (row for chunk in _chunks(wanted) for row in session.run(sql, chunk))
    return collect(row for row in rows if row[0] in wanted)


def _size_sql(relation: Relation) -> str:
    typed = zip(relation.cells, relation.table.types, strict=True)
    long = (cell for cell, kind in typed if not _SHORT.fullmatch(kind))
    return " + ".join(f"coalesce(octet_length({cell}::text), 0)::int8" for cell in long)


def size_of(session: Session, relation: Relation, condition: str, *params: str) -> int:
    """Return the bytes in some rows' long values, so that too many are refused before any fetch."""
    if not (sizes := _size_sql(relation)):
        return 0
    rows = f"SELECT {sizes} FROM {relation.source} WHERE {condition} LIMIT {MAX_ROWS + 1}"
    return int(session.run(f"SELECT sum(size) FROM ({rows}) each(size)", *params)[0][0] or 0)


def collect(rows: Iterable[Row]) -> Images:
    """Key rows by their first cell, the address. Raises once they are too large to save."""
    found, size_bytes = {}, 0
    for row in rows:
        found[row[0]] = row[1:]
        size_bytes += sum(map(len, filter(None, row)))
        check_size(len(found), size_bytes)
    return found


def fetch_all(session: Session, cursor: str) -> Iterator[Row]:
    while rows := session.run(f"FETCH {_CHUNK} FROM {cursor}"):
        yield from rows


class Comparison:
    """Finds one statement's images in one table, by comparing the writer's and observer's views."""

    def __init__(
        self, writer: Session, observer: Session, relation: Relation, history: TableHistory
    ) -> None:
        self._writer = writer
        self._observer = observer
        self._relation = relation
        self._history = history
        still = visible(writer, relation, history.written.keys())
        self.before: Images = {
            address: row for address, row in history.written.items() if address not in still
        }
        self.after: Images = {}

    def complete(self, counts: Counts, hints: Sequence[Hint]) -> None:
        """Find all the images.

        The table is scanned unless the hints find as many as were counted.
        """
        relation = self._relation
        if counts.explained_by(self.before, self.after):
            return
        is_large = relation.partitioned or relation.pages > _SMALL_PAGES
        is_few = counts.inserted + counts.updated + counts.deleted <= _FEW_ROWS
        if is_few and not is_large:
            self._search("true", at_once=True)
        for hint in self._conditions(counts, hints) if is_large else ():
            for at_once in (True, False) if is_few else (False,):
                # A condition from the query plan may refer to a join, and be invalid by itself.
                with suppress(Refused), self._writer.savepoint():
                    self._search(*hint, at_once=at_once)
                if counts.explained_by(self.before, self.after):
                    return
        if not counts.explained_by(self.before, self.after):
            self._search("true")

    def _conditions(self, counts: Counts, hints: Sequence[Hint]) -> Iterator[Hint]:
        relation = self._relation
        yield from hints
        if counts.inserted and not relation.partitioned:
            yield (f"ctid >= '({max(0, relation.pages - _TAIL_PAGES - counts.inserted)},0)'",)
        if relation.table.key:
            yield relation.key_condition([*self.before.values(), *self.after.values()])

    def _search(self, condition: str, *params: str, at_once: bool = False) -> None:
        """Add the images that meet a condition. `at_once` is quicker, but finds only a few."""
        writer, observer, relation = self._writer, self._observer, self._relation

        def seen_only_by(one: Session, other: Session, mark: str, known: Set[str]) -> Images:
            test = f"{mark} AND ({condition})"
            if not at_once:
                found = addresses(one, relation, test, *params) - known
                return images(one, relation, found - visible(other, relation, found))
            # So few rows, and such small ones, need not be measured before they are fetched.
            test += f" AND {_size_sql(relation) or 0} < {_SMALL_ROW_BYTES} LIMIT {_FEW_ROWS * 5}"
            rows = collect(one.run(select_sql(relation, test), *params))
            found = rows.keys() - known
            own = found - visible(other, relation, found)
            return {address: row for address, row in rows.items() if address in own}

        # Rolled back, so that the observer keeps no lock that the writer might wait for.
        with observer.savepoint(keep=False):
            gone = self._history.gone | self.before.keys()
            self.before.update(seen_only_by(observer, writer, REPLACED, gone))
            # A very old row's age wraps around and looks new, so the observer is asked too.
            written = self._history.written.keys() | self.after.keys()
            self.after.update(seen_only_by(writer, observer, WRITTEN_HERE, written))


def open_cursors(session: Session, relation: Relation) -> None:
    """Open cursors on a table that the observer cannot read. They too keep seeing the old rows."""
    declare = f"DECLARE {{}}_{relation.oid} NO SCROLL CURSOR FOR "
    session.send(declare.format("replaced") + select_sql(relation, REPLACED))
    session.send(
        declare.format("ours") + f"SELECT {ADDRESS} FROM {relation.source} WHERE {WRITTEN_HERE}"
    )


def close_cursors(session: Session, relation: Relation) -> None:
    session.script(f"CLOSE replaced_{relation.oid}; CLOSE ours_{relation.oid}")


def through_cursors(session: Session, relation: Relation) -> tuple[Images, Images]:
    """Return the before-images and after-images, using the cursors of `open_cursors`."""
    marked = collect(fetch_all(session, f"replaced_{relation.oid}"))
    still = visible(session, relation, marked.keys())
    new = addresses(session, relation, WRITTEN_HERE)
    new.difference_update(row[0] for row in fetch_all(session, f"ours_{relation.oid}"))
    return {address: row for address, row in marked.items() if address not in still}, images(
        session, relation, new
    )


def paired(table: Table, before: Iterable[Row], after: Iterable[Row]) -> list[RowChange]:
    """Pair before-images with after-images by key.

    Rows without a key cancel out if they are equal, and are otherwise paired in order.
    """
    waiting: dict[Row, list[Row]] = {}
    for row in before:
        waiting.setdefault(table.key_of(row), []).append(row)
    changes, new = [], []
    for row in after:
        if not (earlier := waiting.get(table.key_of(row))):
            new.append(row)
        elif (old := earlier.pop()) != row:
            changes.append(RowChange(table, old, row))
    gone = [row for rows in waiting.values() for row in rows]
    shared = 0 if table.key else min(len(gone), len(new))
    changes += [RowChange(table, *pair) for pair in zip(gone[:shared], new, strict=False)]
    changes += [RowChange(table, row, None) for row in gone[shared:]]
    return changes + [RowChange(table, None, row) for row in new[shared:]]
