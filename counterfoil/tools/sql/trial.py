"""A trial undo: one that is run just after its statement, and then discarded.

It is made where an undo is in doubt. On PostgreSQL that is for triggers, rules, event triggers, a
constraint that is NOT VALID or calls user code or the clock, a column that cannot be set, and
unique values that change in several rows. On SQLite it is for checks, collations, foreign keys,
generated columns, and unique or computed indexes.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from counterfoil.support.errors import Failure
from counterfoil.tools.sql.adapter import Adapter
from counterfoil.tools.sql.rows import Row


@dataclass(frozen=True)
class Trial:
    """What a trial undo found."""

    failure: str | None = None
    auto_columns: list[str] = field(default_factory=list)
    broken_references: list[Row] = field(default_factory=list)
    residue: list[str] = field(default_factory=list)


def discarded(db: Adapter, undo: Callable[[], Trial]) -> Trial:
    """Run an undo in a savepoint that is rolled back, and report a failure as its result."""
    try:
        with db.savepoint(keep=False):
            return undo()
    except Failure as failure:
        if failure.code in ("not_sent", "busy"):
            raise
        return Trial(failure.message)
