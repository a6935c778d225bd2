"""Which earlier steps of a draft a statement has to be previewed on top of.

A statement that searches or reads tables may depend on any earlier step. An INSERT of given values,
or an UPDATE or a DELETE by key, depends on another such statement only if their rows share a unique
value or are parent and child. So a draft of many of them is not run again each time that it grows.
Its commit still checks all its steps together.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from heapq import nsmallest
from itertools import pairwise

from counterfoil.registry.contract import Ties
from counterfoil.support.values import Json, fingerprint
from counterfoil.tools.sql import named_rows, targets
from counterfoil.tools.sql.adapter import Adapter, Impact
from counterfoil.tools.sql.rows import UNSEEN, Captured, Row, RowChange, Table, sample_of
from counterfoil.tools.sql.statements import Statement
from counterfoil.tools.sql.tokens import Token, split

_MOST_ROWS = 1000
_LISTED_ROWS = 10_000
_MOST_LITERALS = 200

# What a statement did to a table, as the last part of a key.
_GENERATED = "(generated an id)"
_NUMBERED = "(chose or freed an id)"
_REMOVED = "(removed a unique value)"
_REFERRED = "(wrote a child row)"


class _Unbounded(Exception):
    """No list of keys covers all that a statement depends on."""


class _Keys:
    """The keys that one statement offers and needs, as they are collected."""

    def __init__(self) -> None:
        self.offers: set[str] = set()
        self.needs: set[str] = set()

    def share(self, key: str) -> None:
        self.offers.add(key)
        self.needs.add(key)


class DependencyFinder:
    """Works out each statement's `Ties`: the keys that it offers and the keys that it needs.

    All the keys nest inside the database's key, so a step that needs that key depends on every
    step.
    """

    def __init__(self, db: Adapter, database: str) -> None:
        self._db = db
        self._database = database
        self._others = f"{database}/(other steps)"

    @property
    def general(self) -> Ties:
        """The ties of a statement that may depend on any earlier step."""
        return Ties((self._others,), (self._database,))

    def ties_of(
        self, statement: Statement, impact: Impact, captured: Captured, changes: Sequence[RowChange]
    ) -> Ties:
        """Return the ties of a statement that has just run."""
        cells = named_rows.named_cells(statement)
        reads_widely = cells is None or impact.reads_other_rows or captured.reads_other_rows
        in_doubt = captured.why_irreversible or captured.unmet_constraint or captured.packed
        if reads_widely or in_doubt or len(changes) > _MOST_ROWS:
            return self.general
        keys = _Keys()
        try:
            target = self._tie_target(keys, statement, cells or {}, changes)
            generating = self._generating(statement, target, changes)
            for table in (touched.table for touched in captured.touched):
                own = [change for change in changes if change.table.name == table.name]
                self._tie_rows(keys, table, own, generated=table.name in generating)
        except _Unbounded:
            return self.general
        return Ties(tuple(sorted(keys.offers)), tuple(sorted({self._others, *keys.needs})))

    def _tie_target(
        self,
        keys: _Keys,
        statement: Statement,
        cells: Mapping[str, Json],
        changes: Sequence[RowChange],
    ) -> str:
        """Tie a statement to the rows that it names, changed or not. Returns their table."""
        catalog = self._db.catalog
        written = named_rows.table_of(statement)
        name = catalog.resolve(written) if written else None
        if name is None or catalog.table(name) is None or catalog.partition_root(name) != name:
            raise _Unbounded
        found_rows = any(change.table.name == name for change in changes)
        if named_rows.ON_COLLISION & {token.plain for token in statement.tokens}:
            keys.needs.add(self._key(name, _REMOVED))
        if not cells:
            # A row that collided and was left out does not show which value it collided with.
            if not found_rows or any(change.before for change in changes):
                keys.needs.add(self._key(name))
            return name
        unique = self._unique_keys(name)
        key = next((key for key in unique if {*map(str.lower, key)} <= cells.keys()), None)
        if key is None:
            raise _Unbounded
        if not found_rows:
            # The row may be one that an earlier step adds or changes, however its key is spelt.
            keys.needs.add(self._key(name))
        keys.share(self._value(name, key, [cells[column.lower()] for column in key]))
        return name

    def _generating(
        self, statement: Statement, target: str, changes: Sequence[RowChange]
    ) -> set[str]:
        """Return the tables in which the database numbered the statement's new rows."""
        added = {change.table.name: change.table for change in changes if change.before is None}
        found = {
            name
            for name, table in added.items()
            if (rowid := self._db.catalog.auto_increment_key(name)) is not None
            if name != target or _leaves_out(statement, table.columns, rowid)
        }
        # A trigger may copy the new id into a unique column, where every preview would collide.
        others = {change.table.name for change in changes} - {target}
        if target in found and any(
            len(self._unique_keys(name)) > (name in found) for name in others
        ):
            raise _Unbounded
        return found

    def _tie_rows(
        self, keys: _Keys, table: Table, changes: Sequence[RowChange], *, generated: bool
    ) -> None:
        name, catalog = table.name, self._db.catalog
        unique, rowid = self._unique_keys(name), catalog.auto_increment_key(name)
        if table.index_of or any(column not in table.columns for key in unique for column in key):
            raise _Unbounded
        keys.offers.add(self._key(name, "(rows)"))
        for change in changes:
            if change.before is not None and not unique:
                raise _Unbounded
            for key in unique:
                if generated and change.before is None and key == [rowid]:
                    continue
                old, new = ({*self._values(table, key, row)} for row in change[1:])
                for value in old | new:
                    keys.share(value)
                if old - new:
                    keys.offers.add(self._key(name, _REMOVED))
                    keys.needs.add(self._key(name, _REFERRED))
                # A generated id depends on the ids in use, and a chosen one may collide with it.
                if key == [rowid] and old != new:
                    keys.offers.add(self._key(name, _NUMBERED))
                    keys.needs.add(self._key(name, _GENERATED))
        if generated:
            keys.offers.add(self._key(name, _GENERATED))
            keys.needs.add(self._key(name, _NUMBERED))
        # A deleted child is found by its own key, when the deletion of its parent cascades to it.
        for parent in catalog.parents(name) if any(change.after for change in changes) else ():
            keys.offers.add(self._key(parent, _REFERRED))
            keys.needs.add(self._key(parent, _REMOVED))

    def _unique_keys(self, name: str) -> list[list[str]]:
        if (unique := self._db.catalog.unique_keys(name)) is None:
            raise _Unbounded
        return unique

    def _values(self, table: Table, key: Sequence[str], row: Row | None) -> Iterator[str]:
        """Yield the key for a row's value of a unique key, if it has one."""
        values = [row[table.columns.index(column)] for column in key] if row else [None]
        if UNSEEN in values:
            raise _Unbounded
        if None not in values:
            yield self._value(table.name, key, values)

    def list_rows(
        self, offers: Container[str], captured: Captured, changes: Sequence[RowChange]
    ) -> None:
        """Replace the samples with the rows in order of their keys, for a person who approves.

        The generated ids among `offers` are shown as `new`. A preview that leaves out earlier
        INSERTs may give them to other rows than the commit will.
        """
        for touched in (each for each in captured.touched if not each.table.index_of):
            name = touched.table.name
            own = (change for change in changes if change.table.name == name)
            shown = nsmallest(_LISTED_ROWS, own, key=lambda each: each.table.rank_of(each.row))
            if self._key(name, _GENERATED) in offers and touched.counts.keys() == {"inserted"}:
                shown = list(map(_with_new_id, shown))
            touched.samples = list(map(sample_of, shown)) or touched.samples

    def after_failure(self, statement: Statement) -> tuple[str, ...]:
        """Return the keys of the steps that may create a failed statement's table or parent row."""
        catalog = self._db.catalog
        if named_rows.named_cells(statement) is None or not named_rows.table_of(statement):
            return ()
        needs = [self._others]
        literals = [*statement.params, *named_rows.literals(statement.tokens)][:_MOST_LITERALS]
        table = catalog.resolve(named_rows.table_of(statement))
        for parent in catalog.parents(table) if table else ():
            needs.append(self._key(parent, _GENERATED))
            keys = (key for key in catalog.unique_keys(parent) or () if len(key) == 1)
            needs += [self._value(parent, key, [value]) for key in keys for value in literals]
        return tuple(needs)

    def _key(self, *parts: str) -> str:
        return "/".join((self._database, "(by key)", *(part.replace("/", "%2F") for part in parts)))

    def _value(self, table: str, key: Sequence[str], values: Sequence[object]) -> str:
        return self._key(table, ",".join(key), fingerprint([*map(_comparable, values)])[:16])


class _NewId:
    """Stands in a sample for an id that the database has yet to generate."""

    def __str__(self) -> str:
        return "new"


def _with_new_id(insert: RowChange) -> RowChange:
    row = list(insert.row)
    row[insert.table.key[0]] = _NewId()
    return insert._replace(after=tuple(row))


def _comparable(value: object) -> str:
    """Normalise a value so that those a key may treat as equal match: 1 and 1.0, "a" and "A "."""
    text = str(value).casefold().rstrip()
    with suppress(ValueError):
        return repr(float(text) + 0.0)
    return text


def _leaves_out(statement: Statement, columns: Sequence[str], column: str) -> bool:
    """Whether an INSERT gives a column no value in any row."""
    rest = targets.after(statement, "into").rest
    start = next((pos for pos, token in enumerate(rest) if token.text.lower() == "values"), 0)
    listed = [after.plain for before, after in pairwise(rest[:start]) if before.text in "(,"]
    names = listed or [name.lower() for name in columns]
    if column.lower() not in names:
        return True
    pos, places = (
        names.index(column.lower()),
        [token for token in statement.tokens if token.kind == "place"],
    )
    cells = [
        row[pos]
        for group in split(rest[start + 1 :], ",")
        if len(row := split(group[1:-1], ",")) > pos
    ]

    def is_null(token: Token) -> bool:
        if token.kind != "place":
            return token.plain in ("null", "default")
        return (
            len(places) == len(statement.params) and statement.params[places.index(token)] is None
        )

    return all(is_null(cell[0]) for cell in cells)
