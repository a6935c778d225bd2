"""The trial undo, which has to give back the same schema and rows for a change to be reversible."""

from counterfoil.tools.sql.adapter import Adapter, WouldBlock
from counterfoil.tools.sql.merge import UndoOptions
from counterfoil.tools.sql.migrations import undo
from counterfoil.tools.sql.migrations.recording import Migrated
from counterfoil.tools.sql.rows import MAX_ROWS, label
from counterfoil.tools.sql.schema.parts import differences
from counterfoil.tools.sql.trial import Trial

QUICK_ROWS = 20_000
"""A trial that restores more rows than this keeps others waiting, so it is made once admitted."""
_READING = ("column", "generated column", "requirement", "constraint", "index", "foreign key")
"""The kinds of part that go through a whole table when they are made."""


def slow_part(db: Adapter, migrated: Migrated) -> str | None:
    """Return a part that an undo would have to make on a very large table, if there is one."""
    change, after = migrated.change, migrated.after
    kept = (after[key] for key in undo.rebuilt(change, after))
    earlier = (old for old, _ in change.parts.values() if old and not change.rename)
    made = {part.table: part for part in (*kept, *earlier) if part.kind in _READING}
    for name, part in made.items():
        if f"table {name}" in after and db.catalog.large_table(name):
            return f"{part.title}, on over {MAX_ROWS:,} rows of {label(name)}"
    return None


def refuse_if_slow(rows: int, slow: str | None = None) -> None:
    """Raise `WouldBlock` if a trial with so many rows would keep a table locked for long."""
    if slow or rows > QUICK_ROWS:
        raise WouldBlock("a trial of its undo would keep others waiting")


def run(db: Adapter, migrated: Migrated) -> Trial:
    """Undo a change that has just been made. Call it through `trial.discarded`."""
    change = migrated.change
    done = undo.undo(db, change, migrated.saved, UndoOptions(), just_made=migrated)
    # Any other undo has compared the whole schema already.
    if change.rename and (wrong := differences(migrated.before, db.schema.parts())):
        part = next(old or new for old, new in wrong.values())
        return Trial(f"Renaming it back would change {part and part.title}.")
    return Trial(broken_references=done.broken_references, residue=done.residue)
