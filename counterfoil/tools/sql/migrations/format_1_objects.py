"""Saving and comparing whole objects, as the undo data of format 1 describes them."""

import re
from collections.abc import Iterable, Mapping, Sequence

from counterfoil.support.errors import Failure
from counterfoil.support.values import clip
from counterfoil.tools.sql.adapter import Adapter, Definition, SchemaObject
from counterfoil.tools.sql.record import Migration
from counterfoil.tools.sql.rows import UNSEEN, Captured, RowChange, digest, label, pack
from counterfoil.tools.sql.schema.parts import Irreversible
from counterfoil.tools.sql.tokens import Dialect, words

Outline = Mapping[str, SchemaObject]
Differences = dict[str, tuple[SchemaObject | None, SchemaObject | None]]
"""By name, each changed object before and after. `None` where it did not exist."""

TABLES = ("table", "partition")


def differences(before: Outline, after: Outline) -> Differences:
    """Return the objects that differ between two outlines. Clears `storage` in both."""
    pairs = {name: (before.get(name), after.get(name)) for name in {**before, **after}}
    for entry in (side for pair in pairs.values() for side in pair if side):
        entry.storage = ""
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def save_objects(db: Adapter, objects: Outline) -> tuple[Migration, Captured]:
    """Save the definitions and rows of objects that are about to be dropped."""
    definitions = {name: db.catalog.definition(name) for name in objects}
    rows = contents(db, [name for name, entry in objects.items() if entry.kind in TABLES])
    saved = _packed(rows)
    saved.rowids = [rowid for touched in saved.touched for rowid in db.rowids(touched.table.name)]
    return Migration(action="drop", definitions=definitions), saved


def build(db: Adapter, statements: Iterable[Sequence[str]]) -> None:
    """Run groups of DDL statements that Counterfoil wrote."""
    for group in statements:
        for sql in group:
            db.run_ddl(sql, internal=True)


def first_difference(
    one: Definition, other: Definition, dialect: Dialect, about: Sequence[str] = ()
) -> str | None:
    """Return a line that only one of two definitions has, or `None` if they are the same.

    With `about`, only lines that mention one of those names count.
    """
    in_one, in_other = (
        {
            tuple(words(line, dialect)): line
            for line in (
                *definition.create,
                *definition.finish,
                *definition.traits,
                *definition.dependents,
            )
        }
        for definition in (one, other)
    )
    wanted = {name.lower() for name in about}
    for sql_words, line in (*in_other.items(), *in_one.items()):
        if not (sql_words in in_one and sql_words in in_other) and (
            not wanted or wanted.intersection(sql_words)
        ):
            return clip(_readable_trait(" ".join(line.split())), 200)
    return None


def _readable_trait(line: str) -> str:
    """Reword a line of a definition for a message.

    Traits are compared with those in stored undo data, so their own text cannot change, and it
    holds the catalog's one-letter codes.
    """
    if found := re.fullmatch(r"kind (\w), row security (\w) (\w), replica identity (\w), .*", line):
        kinds = {"p": "its partitions", "f": "its foreign server"}
        if "t" in found.group(2, 3):
            return "its row security"
        if found[4] != "d":
            return "its replica identity"
        return kinds.get(found[1], "its row security, replica identity or tablespace")
    line = re.sub(r"^(the storage settings of .*):[^:]*$", r"\1", line)
    line = re.sub(r"^(the trigger .*) in the state \w$", r"\1, and whether it is enabled", line)
    return line.replace("rule _RETURN on ", "the ")


def contents(db: Adapter, names: Iterable[str], columns: Sequence[str] = ()) -> list[RowChange]:
    """Return the rows that dropping tables would destroy, or the cells if `columns` are given."""
    changes = []
    for name in names:
        if (table := db.catalog.table(name)) is None:
            raise Irreversible(f"the rows of {label(name)} cannot be saved.")
        positions = [pos for pos, column in enumerate(table.columns) if column in columns]
        if columns and not positions:
            continue
        tests = [db.catalog.differs_from_default(name, table.columns[pos]) for pos in positions]
        try:
            with db.savepoint():
                rows = db.scan(table, " OR ".join(tests) or "1=1")
        except Failure as failure:
            if failure.code not in ("rejected", "too_large"):
                raise
            raise Irreversible(f"{label(name)} cannot be saved. {failure.message}") from None
        if not columns:
            changes += [RowChange(table, row, None) for row in rows]
            continue
        kept = {*table.key, *positions} if table.key else range(len(table.columns))
        for row in rows:
            before = tuple(cell if pos in kept else UNSEEN for pos, cell in enumerate(row))
            after = tuple(
                _different_from(cell) if pos in positions else cell
                for pos, cell in enumerate(before)
            )
            changes.append(RowChange(table, before, after))
    return changes


def _different_from(cell: object) -> object:
    """Return a value other than `cell`, so that even a NULL counts as a change to restore."""
    return "" if cell is None else None


def digest_of(changes: Iterable[RowChange]) -> str:
    """Return a digest of the rows' data, without their rowids."""
    return digest(change.table.declared(change.row) for change in changes)


def _packed(changes: Sequence[RowChange]) -> Captured:
    try:
        return pack(changes)
    except Failure as failure:
        raise Irreversible(f"its rows cannot be saved. {failure.message}") from None


def lookalikes(objects: Iterable[SchemaObject], outline: Outline) -> list[str]:
    """Return the objects in `outline` that any of `objects` could have been renamed to."""
    return [
        name
        for made in objects
        for name, entry in outline.items()
        if made.columns
        and (entry.kind, entry.columns[: len(made.columns)]) == (made.kind, made.columns)
    ]
