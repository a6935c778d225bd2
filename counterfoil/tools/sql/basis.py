"""A statement's basis: the digest that makes a draft or an approval stale when it changes.

It covers the rows that the statement overwrites and its row counts, but no value that the draft
itself generates.
"""

from collections import defaultdict
from collections.abc import Sequence

from counterfoil.registry.contract import ANY_BASIS
from counterfoil.support.values import fingerprint
from counterfoil.tools.sql.adapter import Adapter
from counterfoil.tools.sql.losses import Losses
from counterfoil.tools.sql.merge import UndoOptions
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.rows import UNSEEN, Row, RowChange, Table, digest, filled_in


def untried_basis(db: Adapter, lost: Losses) -> str:
    """Return the basis of a statement that has not been run, so that its rows are not known."""
    return ":".join((ANY_BASIS, *_known_beforehand(db, lost)))


def _known_beforehand(db: Adapter, lost: Losses) -> list[str]:
    # An approval is for one database, even if its URL later leads to another.
    _, database = db.identify()
    return [*([fingerprint(database)] if database else []), *([lost.basis] if lost.actions else [])]


class BasisTracker:
    """Computes each statement's basis, leaving out rows and columns that its draft wrote earlier.

    Those hold new ids and timestamps, which differ from one preview to the next. Their earlier
    contents are already in the basis of the statement that first wrote them.
    """

    def __init__(self, db: Adapter, options: UndoOptions) -> None:
        self._db = db
        self._options = options
        self._rows: defaultdict[str, set[Row]] = defaultdict(set)
        self._columns: defaultdict[str, set[str]] = defaultdict(set)

    def basis(self, digests: Sequence[str], lost: Losses) -> str:
        """Return the basis of a script, given the `digest` of each of its steps."""
        return ":".join((fingerprint(digests), *_known_beforehand(self._db, lost)))

    def digest(self, record: UndoRecord, changes: Sequence[RowChange]) -> str:
        """Return a digest of what a step that has just run relied on."""
        prior = [
            change
            for change in changes
            if change.before is not None
            and not change.table.index_of
            and self._identity(change.table, change.before) not in self._rows[change.table.name]
        ]
        ignored = {
            touched.table.name: self._options.volatile_in(touched.table)
            | {
                pos
                for pos, column in enumerate(touched.table.columns)
                if column in self._columns[touched.table.name]
            }
            for touched in record.touched
        }
        rows = (
            (table.name, [cell for pos, cell in enumerate(row) if pos not in ignored[table.name]])
            for (table, _, _), row in zip(prior, self._whole_rows(prior), strict=True)
        )
        if not (change := record.schema_change):
            return fingerprint([record.counts, digest(rows)])
        # The table of a migration is in use, so only how many digits a count has is compared.
        totals = {name: sum(counts.values()) for name, counts in record.counts.items()}
        sizes = {name: len(str(count)) for name, count in (totals | change.destroyed).items()}
        shapes = {key: old and old.state for key, (old, _) in change.parts.items()}
        return fingerprint([shapes, sizes])

    def _identity(self, table: Table, row: Row) -> Row:
        if table.key:
            return table.key_of(row)
        own = self._columns[table.name]
        return tuple(cell for name, cell in zip(table.columns, row, strict=True) if name not in own)

    def _whole_rows(self, prior: list[RowChange]) -> list[Row]:
        """Return the before-images, with their `UNSEEN` cells read from the database."""
        partial = [change for change in prior if UNSEEN in change.row]
        found = zip(partial, self._db.current_rows(partial), strict=True)
        now = (row or change.row for change, row in found)
        return [
            filled_in(change.row, next(now)) if UNSEEN in change.row else change.row
            for change in prior
        ]

    def follow(self, record: UndoRecord, changes: Sequence[RowChange]) -> None:
        """Note the rows and columns that a statement wrote, so that later bases leave them out."""
        for table, _, after in changes:
            if after is not None:
                self._rows[table.name].add(self._identity(table, after))
        if (change := record.schema_change) is None:
            return
        if not change.rename:
            for name, (before, now) in change.columns.items():
                self._columns[name].update({*now} - {*before} if before else ())
            return
        old, new = change.renamed
        if old.kind == "table":
            self._rows[new.name] = self._rows[old.name]
            self._columns[new.name] = self._columns[old.name]
        elif old.bare in self._columns[old.table]:
            self._columns[old.table].add(new.bare)
