"""Finding what a statement renamed, and renaming it back."""

from counterfoil.registry.errors import Conflict
from counterfoil.tools.sql.adapter import Adapter
from counterfoil.tools.sql.schema.parts import Part, Parts, columns_of, in_order
from counterfoil.tools.sql.schema.stored import Rename, SchemaChange
from counterfoil.tools.sql.tokens import quoted


def between(db: Adapter, before: Parts, after: Parts) -> SchemaChange | None:
    """Return the change that gave an object another name or schema, if there is one."""
    earlier = {part.id: part for part in before.values() if part.rename}
    # A table's sequence and indexes move with it, and a constraint's index is renamed with it.
    for new in sorted(in_order(after.values()), key=lambda part: part.kind != "table"):
        old = earlier.get(new.id) if new.rename else None
        if (
            old
            and (old.bare, old.schema) != (new.bare, new.schema)
            and not _follows(old, new, after)
        ):
            rewritten = (part for key, part in before.items() if after.get(key) != part)
            texts = [part.create for part in rewritten if db.dialect == "sqlite" and part.create]
            rename = Rename(forward=_move(old, new), backward=_move(new, old), texts=texts)
            parts = {old.key: (old.stored(), None), new.key: (None, new.stored())}
            columns: dict[str, tuple[list[str], list[str]]] = (
                {new.name: ([], list(columns_of(after)[new.name]))} if new.kind == "table" else {}
            )
            return SchemaChange(parts=parts, rename=rename, columns=columns)
    return None


def _follows(old: Part, new: Part, after: Parts) -> bool:
    """Whether an object has another schema only because its schema was renamed."""
    return old.schema != new.schema and f"schema {old.schema}" not in after


def _move(old: Part, new: Part) -> str:
    if old.kind == "label":
        return f"{old.rename} {new.state}"
    if old.bare != new.bare:
        return f"{old.rename} {quoted(new.bare)}"
    return f"{old.rename.removesuffix('RENAME TO')}SET SCHEMA {new.schema}"


def undo(db: Adapter, change: SchemaChange, now: Parts) -> SchemaChange | None:
    """Rename an object back, and return that change. `None` if it has its old name already."""
    assert change.rename is not None
    old, new = change.renamed
    if old.key in now and new.key not in now:
        return None
    if old.key in now:
        message = f"There is a new {old.title.removeprefix('the ')} in the place of {new.title}."
        raise Conflict(message, forceable=False)
    columns = columns_of(now)
    if new.key not in now or any(
        columns[table].keys().isdisjoint(own) for table, (_, own) in change.columns.items() if own
    ):
        raise Conflict(f"Since then, {new.title} has been renamed or dropped.", forceable=False)
    db.run_ddl(change.rename.backward, internal=True)
    db.restore_ddl_text(change.rename.texts)
    return between(db, now, db.schema.parts())
