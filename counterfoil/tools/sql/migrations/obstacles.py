"""Comparing a change to the schema with the schema of today. No I/O."""

from counterfoil.registry.errors import Conflict
from counterfoil.tools.sql.migrations.recording import lookalikes
from counterfoil.tools.sql.rows import Overwritten, label
from counterfoil.tools.sql.schema.parts import HOLDERS, Parts, alike, columns_of
from counterfoil.tools.sql.schema.stored import SchemaChange, TableData
from counterfoil.tools.sql.tokens import Dialect, words


def find(change: SchemaChange, now: Parts, wanted: Parts, dialect: Dialect) -> list[Overwritten]:
    """Return the later changes that only a force may overwrite. Raises for any others."""
    _refuse_missing_tables(change, now)
    going = now.keys() - wanted.keys()
    for key, user in now.items():
        if key in change.parts or key in change.bystanders:
            continue
        for needed in sorted(going.intersection(user.needs)):
            raise _refusal(f"{user.title} has come to depend on {now[needed].title}")
    later = []
    for key in sorted(change.parts, key=lambda key: not key.startswith("table ")):
        (old, new), part = change.parts[key], now.get(key)
        if part and not new and part.kind in HOLDERS:
            raise _refusal(f"a new {part.title.removeprefix('the ')} has taken its place")
        if alike(part, new, dialect) or alike(part, old, dialect):
            continue
        subject = part or new
        assert subject is not None
        text = f"{subject.title} has been {'changed' if part else 'renamed or dropped'}"
        if part and new and dialect == "sqlite":
            differing = {*words(part.state, dialect)} ^ {*words(new.state, dialect)}
            text += f", at: {' '.join(sorted(differing)[:8])}" if differing else ""
        if subject.kind in HOLDERS:
            raise _refusal(text)
        later.append(Overwritten(f"Since then, {text}.", part and part.state))
    return [*later, *_maybe_renamed(change, now)]


def _refusal(text: str) -> Conflict:
    return Conflict(f"Since then, {text}.", forceable=False)


def _refuse_missing_tables(change: SchemaChange, now: Parts) -> None:
    sides = [part for pair in change.parts.values() for part in pair if part]
    own = {
        part.name for key, pair in change.parts.items() for part in pair if part and None in pair
    }
    tables = {*(part.table for part in sides), *(data.name for data in change.tables)}
    present = {part.table for part in now.values()}
    for table in sorted(tables - own - present - {""}):
        raise _refusal(f"{label(table)} has been renamed or dropped")
    columns = columns_of(now)
    for data in change.tables:
        if not (data.after and is_outstanding(data, now)):
            continue
        for column, kind in zip(data.after.columns, data.after.types, strict=True):
            part = columns[data.name].get(column)
            if part is None or (part.state != kind and part.key not in change.parts):
                raise _refusal(
                    f"the column {label(data.name)}.{column} has been changed or dropped"
                )


def _maybe_renamed(change: SchemaChange, now: Parts) -> list[Overwritten]:
    """A new table or column that seems to be gone may only have another name."""
    found, columns = [], columns_of(now)
    for table, (old, new) in change.columns.items():
        if f"table {table}" in now:
            is_gone = not columns[table].keys() >= {*new} - {*old}
            others = [
                part.title for name, part in columns[table].items() if name not in (*old, *new)
            ]
        else:
            is_gone = bool(new)
            own = change.model_copy(update={"columns": {table: (old, new)}})
            keys = (key for key in lookalikes(own, now) if key not in change.bystanders)
            others = [now[key].title for key in keys if key not in change.parts]
        if is_gone and others:
            text = f"What it added to {label(table)} is gone, but may be {others[0]} now."
            found.append(Overwritten(text))
    return found


def is_outstanding(data: TableData, now: Parts) -> bool:
    """Whether a table's data is still to be undone, and has not been dropped by someone else."""
    if not data.before:
        return f"table {data.name}" in now
    only_added = data.new and not data.old
    return not only_added or any(f"column {data.name}.{column}" in now for column in data.new)


def remains(change: SchemaChange, now: Parts, dialect: Dialect) -> bool:
    """Whether the schema is certainly still as a change left it."""
    pairs = ((now.get(key), new) for key, (_, new) in change.parts.items())
    return bool(change.parts) and all(alike(part, new, dialect) for part, new in pairs)


def residue(change: SchemaChange, now: Parts, after: Parts) -> list[str]:
    """Name what differs after an undo, although every part is as it was."""
    found, columns = [], columns_of(after)
    for table, (old, new) in change.columns.items():
        order = [column for column in columns[table] if column in old]
        if order == [column for column in old if column in order]:
            continue
        if moved := ", ".join(column for column in old if column not in new):
            found.append(f"In {label(table)}, {moved} comes back after the other columns.")
        elif old != [column for column in new if column in old]:
            found.append(f"The columns of {label(table)} keep their new order.")
    for key, part in after.items():
        is_made = key not in now or now[key].id != part.id
        if is_made and part.kind == "materialized view":
            found.append(f"The rows of {part.title} are computed anew.")
        elif (
            is_made
            and part.kind == "generated column"
            and part.create
            and f"table {part.table}" in now
        ):
            found.append(f"In {label(part.table)}, {part.bare} comes back after the other columns.")
        # A partition's link to its parent has its bounds as its state.
        elif is_made and part.kind == "parent" and not part.state and f"table {part.table}" in now:
            found.append(
                f"{label(part.table)} inherits again, but PostgreSQL still counts the inherited "
                "columns and checks as its own too."
            )
    return found
