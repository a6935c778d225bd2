"""Finding everything that a statement changed, from PostgreSQL's row counters and locks."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, field
from operator import add, sub
from typing import TypeVar

from counterfoil.support.errors import Failure
from counterfoil.support.values import Json
from counterfoil.tools.sql.adapter import Refused
from counterfoil.tools.sql.merge import UndoOptions, append_only_advice
from counterfoil.tools.sql.postgres import agent_sql, row_security, snapshots
from counterfoil.tools.sql.postgres.catalog import NAME, RELATIONS, PostgresCatalog, Relation
from counterfoil.tools.sql.postgres.part_queries import CATALOGS
from counterfoil.tools.sql.postgres.session import Session, rows_of
from counterfoil.tools.sql.postgres.snapshots import Comparison, Counts, Hint, Images, TableHistory
from counterfoil.tools.sql.rows import (
    Captured,
    Row,
    RowChange,
    appended_residue,
    check_size,
    label,
    pack,
)
from counterfoil.tools.sql.statements import Statement
from counterfoil.tools.sql.tokens import words

T = TypeVar("T")

_COUNTERS = f"""
SELECT c.oid, {NAME}, sum(i), sum(u), sum(d)
FROM (SELECT oid, pg_stat_get_xact_tuples_inserted(oid) i, pg_stat_get_xact_tuples_updated(oid) u,
             pg_stat_get_xact_tuples_deleted(oid) d FROM pg_class WHERE relkind IN ('r', 'm')) each,
  {RELATIONS}
WHERE i + u + d > 0 AND c.oid = coalesce(pg_partition_root(each.oid), each.oid) GROUP BY 1, 2
"""
_LOCKS = f"""
SELECT coalesce(pg_partition_root(c.oid), c.oid)::oid, {NAME}, c.relkind, mode
FROM pg_locks, {RELATIONS}
WHERE pid = pg_backend_pid() AND relation = c.oid AND c.relkind IN ('r', 'p', 'f', 'S')
  AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
"""
_PLANNED = ("insert", "update", "delete", "merge", "with")
_CONDITIONS = ("Index Cond", "Recheck Cond", "TID Cond")


@dataclass
class Observed:
    """What `Capturer.observe` saw a piece of work do."""

    changes: list[RowChange] = field(default_factory=list)
    relations: dict[str, Relation] = field(default_factory=dict)
    unreadable: dict[str, Counts] = field(default_factory=dict)
    """The counts for the changed tables that this role cannot read in full."""
    uncompared: list[str] = field(default_factory=list)
    """The changed tables that were locked against the observer."""
    why_irreversible: str | None = None
    residue: list[str] = field(default_factory=list)
    unmet_constraint: str | None = None

    def account_for_unreadable(self, options: UndoOptions, direct: Collection[str] = ()) -> None:
        """Note each unreadable table: as residue if it is append-only, or else as irreversible."""
        for name, counts in self.unreadable.items():
            appended = not (name in direct or counts.updated or counts.deleted)
            if appended and options.is_append_only(name):
                self.residue.append(appended_residue(name))
            elif self.relations[name].secured:
                self.why_irreversible = (
                    f"it changes rows of {label(name)} that row security may hide from this role."
                    + f" {append_only_advice([name])}" * appended
                )
            elif appended:
                self.why_irreversible = cannot_remove_rows(name)
            else:
                self.why_irreversible = (
                    f"it changes {label(name)}, which this role cannot read in full."
                )


def cannot_remove_rows(*tables: str) -> str:
    """Return the reason why a write that feeds these tables is irreversible."""
    names = ", ".join(map(label, tables))
    return (
        f"triggers add rows to {names} that this role cannot remove. {append_only_advice(tables)}"
    )


class Capturer:
    """Captures the row changes of one transaction."""

    def __init__(
        self, session: Session, catalog: PostgresCatalog, observer: Callable[[], Session]
    ) -> None:
        self._session = session
        self._catalog = catalog
        self._observer = observer
        self._history: dict[str, TableHistory | None] = {}
        """By table OID.

        `None` if the observer is locked out of the table, or we have lost track.
        """
        self._abandoned: dict[str, list[int]] = {}
        """By table OID, how far attempts that were rolled back have moved the counters."""

    @contextmanager
    def uncounted_attempt(self) -> Iterator[None]:
        """Run a block in a savepoint. If it is refused, do not count the rows that it wrote."""
        counters = self._counters()
        try:
            with self._session.savepoint():
                yield
        except Refused:
            for (oid, _), counts in self._changed_counts(counters).items():
                earlier = self._abandoned.get(oid, [0, 0, 0])
                self._abandoned[oid] = list(map(add, earlier, astuple(counts)))
            raise

    @contextmanager
    def savepoint(self, *, keep: bool = True) -> Iterator[None]:
        """Run a block in a savepoint, and forget its changes if the savepoint is rolled back."""
        earlier, kept = dict(self._history), False
        try:
            with self._session.savepoint(keep=keep):
                yield
            kept = keep
        finally:
            self._history = self._history if kept else earlier

    def statement(self, statement: Statement, options: UndoOptions) -> Captured:
        """Run an agent's statement, and return every row change that it caused."""
        session = self._session
        nodes: list[Json] = []

        def work() -> tuple[Json, str | None]:
            with session.running_code(statement.sql, statement.params):
                if statement.verb in _PLANNED:
                    nodes.extend(_plan(session, statement))
                return agent_sql.execute(session, statement), self.check_deferred()

        def hints(relation: Relation) -> list[Hint]:
            scans = (node for node in nodes if relation.partitioned or _is_on(node, relation))
            return [*{(node[kind],): 0 for node in scans for kind in _CONDITIONS if kind in node}]

        (returned, unmet_constraint), observed = self.observe(work, hints)
        targets = [node for node in nodes if node["Node Type"] == "ModifyTable"]
        named = [
            name
            for name, relation in observed.relations.items()
            if any(_is_on(target, relation) for target in targets)
        ]
        # If it writes through a view or a function, any changed table may be its real target.
        direct = named or [name for name in observed.relations if not options.is_append_only(name)]
        direct = direct or list(observed.relations)
        observed.account_for_unreadable(options, direct)
        captured = _to_captured(observed, direct, options)
        captured.returned, captured.unmet_constraint = returned, unmet_constraint
        return captured

    def written(self, relation: Relation) -> Mapping[str, Row]:
        """Return the rows of a table that this transaction is known to have written, by address."""
        return (self._history.get(relation.oid) or TableHistory()).written

    def check_deferred(self) -> str | None:
        """Fire the deferred triggers. Returns the error of a constraint that does not hold yet."""
        check = "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED"
        try:
            self._session.script(f"SAVEPOINT deferred; {check}; RELEASE deferred")
        except Refused as refusal:
            self._session.script("ROLLBACK TO deferred; RELEASE deferred")
            return refusal.message
        return None

    def observe(
        self, work: Callable[[], T], hints: Callable[[Relation], Sequence[Hint]]
    ) -> tuple[T, Observed]:
        """Run `work`, and return its result and what it changed.

        `hints` gives conditions that probably select a table's changed rows, to save a full scan.
        """
        session, observed = self._session, Observed()
        unobservable = (
            self._catalog.by_oid(oid) for oid, history in self._history.items() if history is None
        )
        cursors = [relation for relation in unobservable if relation and relation.readable]
        for relation in cursors:
            snapshots.open_cursors(session, relation)
        counters, locks = self._counters(), set(session.ask(_LOCKS))
        result = work()
        changed, taken = self._changed_counts(counters), set(session.ask(_LOCKS)) - locks
        for _, name, kind, _ in sorted(taken):
            if kind == "f":
                raise Failure(
                    "rejected", f"{label(name)} is a foreign table, so it has no preview."
                )
            if kind == "S":
                observed.residue.append(f"The sequence {label(name)} is not set back.")
        if any(name.startswith("pg_catalog.") for _, name in changed):
            observed.why_irreversible = (
                "it changes the schema or a large object, or truncates a table."
            )
            self._lose_track(changed)
        else:
            check_size(
                sum(
                    counts.inserted + counts.updated + counts.deleted for counts in changed.values()
                )
                // 2,
                0,
            )
            # An explicit LOCK in a function also locks the observer out.
            exclusive = {oid for oid, _, _, mode in taken if mode == "AccessExclusiveLock"}
            for (oid, name), counts in changed.items():
                if oid in exclusive and self._history.get(oid, TableHistory()):
                    observed.why_irreversible = f"it locks {label(name)} against every reader."
                    observed.uncompared.append(name)
                else:
                    self._compare(oid, counts, hints, observed)
            if exclusive:
                self._lose_track(changed)
        for relation in cursors:
            snapshots.close_cursors(session, relation)
        return result, observed

    def run_unobserved(self, work: Callable[[], object]) -> set[str]:
        """Run a change to the schema, and return the tables whose rows it wrote."""
        counters = self._counters()
        work()
        self._lose_track(changed := self._changed_counts(counters))
        return {name for _, name in changed} - CATALOGS

    def run_counted(self, statement: Statement) -> Json:
        """Run a statement without saving its rows. The result has the server's own row counts."""
        counters = self._counters()
        with self._session.running_code(statement.sql, statement.params):
            returned = agent_sql.execute(self._session, statement)
        tables = {
            label(name): {kind: count for kind, count in vars(counts).items() if count > 0}
            for (_, name), counts in self._changed_counts(counters).items()
            if not name.startswith("pg_catalog.")
        }
        changed = sum(sum(counts.values()) for counts in tables.values())
        return {"changed": changed, "tables": tables, **(returned or {})}

    def _counters(self) -> dict[str, tuple[str, list[int]]]:
        return {
            oid: (name, list(map(sub, map(int, counts), self._abandoned.get(oid, [0, 0, 0]))))
            for oid, name, *counts in self._session.ask(_COUNTERS)
        }

    def _changed_counts(
        self, earlier: Mapping[str, tuple[str, list[int]]]
    ) -> dict[tuple[str, str], Counts]:
        """Return how far each table's counters have moved since `earlier`, by OID and name."""
        changed = {}
        for oid, (name, counts) in self._counters().items():
            if counts != (base := earlier.get(oid, (name, [0, 0, 0]))[1]):
                changed[oid, name] = Counts(*(a - b for a, b in zip(counts, base, strict=True)))
        return changed

    def _lose_track(self, changed: Mapping[tuple[str, str], Counts]) -> None:
        locked = (row[0] for row in self._session.ask(_LOCKS) if row[3] == "AccessExclusiveLock")
        written = (oid for oid, name in changed if not name.startswith("pg_catalog."))
        self._history.update(dict.fromkeys((*locked, *written)))

    def _compare(
        self, oid: str, counts: Counts, hints: Callable[[Relation], Sequence[Hint]], into: Observed
    ) -> None:
        if (relation := self._catalog.by_oid(oid)) is None:
            into.why_irreversible = "it writes to something that is not a table."
            return
        into.relations[relation.table.name] = relation
        images, history = None, self._history.get(oid, TableHistory())
        if relation.readable and history is None:
            images = snapshots.through_cursors(self._session, relation)
        elif relation.readable and history:
            images = self._images(relation, history, counts, hints(relation))
        elif relation.secured and history:
            images = self._images_under_policies(relation, history, counts, hints(relation))
        if images is None:
            into.unreadable[relation.table.name] = counts
        else:
            into.changes += snapshots.paired(relation.table, *(side.values() for side in images))

    def _images(
        self, relation: Relation, history: TableHistory, counts: Counts, hints: Sequence[Hint]
    ) -> tuple[Images, Images]:
        comparison = Comparison(self._session, self._observer(), relation, history)
        comparison.complete(counts, hints)
        self._history[relation.oid] = history.updated_with(comparison.before, comparison.after)
        return comparison.before, comparison.after

    def _images_under_policies(
        self, relation: Relation, history: TableHistory, counts: Counts, hints: Sequence[Hint]
    ) -> tuple[Images, Images] | None:
        """Return the images, unless row security may have hidden some."""
        # A policy can fail, as one does that reads a setting which the statement alone had.
        with suppress(Refused):
            with row_security.under_policies(relation, self._session, self._observer()):
                images = self._images(relation, history, counts, hints)
            is_whole = counts.explained_by(*images)
            if is_whole or not row_security.may_hide_rows(self._session, relation):
                return images
        return None


def _plan(session: Session, statement: Statement) -> Iterator[Json]:
    """Yield every node of a statement's query plan."""
    result = agent_sql.send(session, f"EXPLAIN (FORMAT JSON) {statement.sql}", statement.params)
    nodes = [entry["Plan"] for entry in json.loads(next(rows_of(result))[0]) if "Plan" in entry]
    while nodes:
        yield (node := nodes.pop())
        nodes += node.get("Plans", ())


def _is_on(node: Json, relation: Relation) -> bool:
    name = node.get("Relation Name")
    return name is not None and relation.table.name.replace('"', "").endswith(f".{name}")


def _to_captured(observed: Observed, direct: Collection[str], options: UndoOptions) -> Captured:
    """Pack the observed changes, and note whether this role could undo them."""
    captured = pack(observed.changes)
    for touched in captured.touched:
        name = touched.table.name
        touched.direct = name in direct
        not_undoable = touched.counts.keys() - observed.relations[name].can_undo
        if not_undoable and not touched.appended:
            observed.why_irreversible = (
                f"this role could not undo the rows {min(not_undoable)} in {label(name)}."
            )
        elif not_undoable and not options.keeps_rows(touched):
            observed.why_irreversible = cannot_remove_rows(name)
    relations = observed.relations.values()
    captured.triggered = any(relation.triggers for relation in relations)
    own = {words(name, "postgresql")[-1] for name in direct}
    code = (words(source, "postgresql") for relation in relations for source in relation.triggers)
    captured.triggers_add_own_rows = any(
        word == "into" and not own.isdisjoint(found[pos + 1 : pos + 4 : 2])
        for found in code
        for pos, word in enumerate(found)
    )
    captured.needs_trial = captured.triggered or any(
        relation.may_refuse_undo
        or relation.secured
        or _may_swap_unique_values(relation, observed.changes)
        for relation in relations
    )
    captured.why_irreversible, captured.residue = observed.why_irreversible, observed.residue
    captured.unsaved = [*observed.unreadable, *observed.uncompared]
    return captured


def _may_swap_unique_values(relation: Relation, changes: Sequence[RowChange]) -> bool:
    """Whether several rows changed in unique columns, and so may collide when they are restored."""
    table = relation.table
    unique = {pos for pos, column in enumerate(table.columns) if column in relation.unique} - {
        *table.key
    }
    rows = (
        change for change in changes if change.table.name == table.name and change.kind == "updated"
    )
    return bool(unique) and sum(not unique.isdisjoint(change.cells) for change in rows) > 1
