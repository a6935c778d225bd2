"""Turning a prepared statement or undo into the `Change` that the engine sees."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from counterfoil.registry.contract import (
    AlreadyDone,
    Call,
    Change,
    Concern,
    DraftHints,
    PolicyFacts,
    Relations,
    Ties,
    Undo,
)
from counterfoil.registry.errors import Left
from counterfoil.registry.resources import Resource
from counterfoil.registry.tool import EffectClass
from counterfoil.support.values import clip, counted
from counterfoil.tools.sql.losses import Losses
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.rows import Overwritten, RowChange, label


@dataclass
class Prepared:
    """A statement or an undo that has been run but not committed, or has only been forecast."""

    record: UndoRecord
    basis: str = ""
    residue: Sequence[str] = ()
    unmet_constraint: str | None = None
    """The error of a deferred constraint that the step leaves unmet."""
    partly_undone: bool = False
    """For an undo: part of the effect was already undone, so there was less to restore."""
    reads_widely: bool = False
    """It is irreversible and may read other tables, so a repeat may do something new."""
    side_effect: str | None = None
    """See `Impact.side_effect`."""
    unmeasured: bool = False
    """The statement may change rows, and has not been run to count them."""
    concerns: Sequence[Concern] = ()
    """Why it waits for a person, if it is reversible."""
    losses: Losses = field(default_factory=Losses)
    ties: Ties | None = None
    left: Sequence[Left] = ()
    overwritten: Sequence[Overwritten] = ()


def describe(
    step: Call | Undo, prepared: Prepared, database: Resource, *, provisional: bool
) -> Change:
    """Return the `Change` for a step. A `provisional` one is prepared again once admitted."""
    record = prepared.record
    is_forced = isinstance(step, Undo) and (step.force or step.parts.forced)
    is_gone = record.changes_nothing and not prepared.left
    return Change(
        step.effect,
        EffectClass.IRREVERSIBLE if record.escaped else EffectClass.REVERSIBLE,
        _summary(step, prepared, database),
        resources_of(record, database),
        record.model_dump(),
        blobs=record.blobs,
        residue=tuple(prepared.residue),
        basis=prepared.basis,
        measures={"rows": record.total + max(prepared.losses.values.values(), default=0)},
        concerns=_concerns(prepared),
        already_done=AlreadyDone.of(wholly=is_gone, partly=prepared.partly_undone),
        supersedes=None if is_forced else record.supersedes,
        atomic=True,
        left=prepared.left,
        policy=PolicyFacts(
            unmeasured=("rows",) if prepared.unmeasured else (), provisional=provisional
        ),
        relations=Relations(
            reads=(database,),
            bears_on=(database.key,) if prepared.reads_widely else (),
            unchecked=isinstance(step, Undo) and record.untried is not None,
        ),
        draft_hints=DraftHints(ties=prepared.ties),
    )


def _summary(step: Call | Undo, prepared: Prepared, database: Resource) -> str:
    record = prepared.record
    if isinstance(step, Call) and record.does:
        return f"{database.name}: {record.summary}"
    if isinstance(step, Call):
        opening = clip(" ".join(record.statement[:500].split()), 80)
        return f"{database.name}: {opening} ({record.summary})"
    if record.untried:
        return f"not tried beforehand, since {record.untried}"
    if record.changes_nothing:
        return "no row changes" if prepared.left else "already as it was"
    return (
        record.summary
        if record.of_schema or record.outline
        else f"undo {counted(record.total, 'row')}"
    )


def _concerns(prepared: Prepared) -> tuple[Concern, ...]:
    if prepared.side_effect:
        return (Concern("acts_outside", prepared.side_effect),)
    if not prepared.record.escaped:
        return tuple(prepared.concerns)
    why, total = clip(prepared.record.escaped.rstrip("."), 200), prepared.losses.total
    lost = f", and {total} would be lost" if total else ""
    return (Concern("irreversible", f"it cannot be undone{lost}: {why}"),)


def inside(database: Resource, *parts: str) -> Resource:
    """Return the resource for a table, or for one of its rows, in a database."""
    path = "".join("/" + part.replace("/", "%2F") for part in parts)
    return Resource(database.key + path, database.name + path)


def row_resource(database: Resource, change: RowChange) -> Resource:
    """Return the resource for a changed row, which is a part of its statement."""
    return inside(database, change.table.label, change.table.name_of(change.row))


def resources_of(record: UndoRecord, database: Resource) -> tuple[Resource, ...]:
    """Return the tables and rows that a statement changed."""
    tables = record.subjects
    found = [inside(database, label(name)) for name in tables]
    for touched in (touched for step in record.leaves for touched in step.touched):
        if touched.table.name not in tables and not touched.table.index_of:
            keys = [(key,) for key in touched.keys] if touched.keys and not record.escaped else [()]
            found += [inside(database, touched.table.label, *key) for key in keys]
    # Changes that were not captured may be anywhere in the database. A statement that changed
    # nothing still needs a resource.
    if not record.rehearsed or (not found and (record.escaped or record.untried)):
        return (*found, database)
    return tuple(dict.fromkeys(found)) or (inside(database, "(no rows)"),)
