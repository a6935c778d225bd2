"""Restoring rows in a database whose triggers and cascades cannot be switched off.

The undo is captured like any statement. Whatever it did beyond its plan is then repaired in further
rounds, so the rows that its own triggers add are removed again. Only append-only tables keep such
rows, and only an auto-updated column may keep a value that a trigger forces on it. Anything else
that cannot be repaired is a conflict.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from counterfoil.registry.errors import Conflict
from counterfoil.tools.sql.adapter import Refused
from counterfoil.tools.sql.auto_columns import is_current_time, is_increment
from counterfoil.tools.sql.merge import MergeResult, UndoOptions, merge
from counterfoil.tools.sql.postgres import writes
from counterfoil.tools.sql.postgres.capture import Capturer
from counterfoil.tools.sql.postgres.catalog import Relation
from counterfoil.tools.sql.postgres.present_rows import look_up
from counterfoil.tools.sql.postgres.row_security import hidden_message
from counterfoil.tools.sql.postgres.session import Session
from counterfoil.tools.sql.postgres.snapshots import Hint, paired
from counterfoil.tools.sql.postgres.writes import masked
from counterfoil.tools.sql.rows import Captured, Row, RowChange, Table, appended_residue, pack

_ROUNDS = 6
_ONE_BY_ONE = 2000
"""Up to this many refused writes are retried singly. More are retried by table and kind."""


class _NetChanges:
    """The sum of row changes: by table, how many more or fewer copies there are of each row."""

    def __init__(self, changes: Iterable[RowChange] = ()) -> None:
        self.rows: defaultdict[str, Counter[Row]] = defaultdict(Counter)
        self.add(changes)

    def add(self, changes: Iterable[RowChange]) -> None:
        for table, before, after in changes:
            for row, step in ((before, -1), (after, 1)):
                if row is not None:
                    self.rows[table.name][row] += step


class Restorer:
    """Carries out one undo. `direct` names the tables that the statement itself wrote to."""

    def __init__(
        self,
        session: Session,
        capturer: Capturer,
        relations: dict[str, Relation],
        direct: Collection[str],
        options: UndoOptions,
        role: str,
        check: Callable[[Mapping[str, Relation], Sequence[RowChange]], None],
    ) -> None:
        """`check` is called with each round's writes before they are made."""
        self._check = check
        self._session = session
        self._capturer = capturer
        self._relations = dict(relations)
        self._direct = direct
        self._options = options
        self._role = role
        self._made = _NetChanges()
        self._auto_columns: list[str] = []
        self.append_only_tables: set[str] = set()
        """The append-only tables that keep rows which the undo's triggers added."""
        self._residue: list[str] = []
        self._refusal: Refused | None = None

    def run(self, changes: Sequence[RowChange]) -> Captured:
        """Undo the changes, and return what the undo itself changed.

        Raises `Conflict` or `Refused`.
        """
        written = self._capturer.written
        found, hidden = look_up(self._session, self._relations, changes, self._options, written)
        if hidden:
            raise Conflict(hidden_message(hidden), forceable=False)
        merged = merge(zip(changes, found, strict=True), self._options)
        wanted, pending, unmet_constraint = _NetChanges(merged.writes), merged.writes, None
        for number in range(_ROUNDS):
            if not pending:
                break
            unmet_constraint = self._round(pending)
            tried, pending = pending, self._pending(wanted)
            if number and (auto_columns := self._find_auto_columns(tried, pending)):
                self._auto_columns += auto_columns
                self._options = replace(
                    self._options, volatile={*self._options.volatile, *auto_columns}
                )
                pending = self._pending(wanted)
        self._residue += map(appended_residue, sorted(self.append_only_tables))
        self._accept_or_refuse(pending)
        return self._captured(merged, wanted, unmet_constraint)

    def _pending(self, wanted: _NetChanges) -> list[RowChange]:
        names = {**wanted.rows, **self._made.rows}
        return [repair for name in names for repair in self._repairs(name, wanted)]

    def _find_auto_columns(
        self, tried: Sequence[RowChange], pending: Sequence[RowChange]
    ) -> list[str]:
        """Return the columns in which a trigger answered every repair with an automatic value."""
        earlier = {
            (change.table.name, change.after): change.row
            for change in tried
            if change.kind == "updated"
        }
        verdicts: dict[str, bool] = {}
        for change in pending:
            table, now, intended = change
            if not (now and intended and (was := earlier.get((table.name, intended)))):
                continue
            for pos in (pos for pos in change.cells if was[pos] != intended[pos]):
                name = f"{table.label}.{table.columns[pos]}".lower()
                verdicts[name] = verdicts.get(name, True) and self._is_auto_updated(
                    table, pos, was[pos], intended[pos], now[pos]
                )
        return [name for name, verdict in verdicts.items() if verdict]

    def _is_auto_updated(
        self, table: Table, pos: int, was: object, intended: object, now: object
    ) -> bool:
        # now() is constant within a transaction, so a fresh timestamp can look like a value that a
        # trigger protects. A trigger that protects a value has to read it from OLD.
        reads_old = re.compile(rf'(?i)\bold\s*\.\s*"?{re.escape(table.columns[pos])}\b')
        if now == was and any(map(reads_old.search, self._relations[table.name].triggers)):
            return False
        return (
            is_increment(now, was)
            or is_increment(now, intended)
            or now == self._role
            or is_current_time(now)
        )

    def _round(self, pending: Sequence[RowChange]) -> str | None:
        """Make and capture one round of writes.

        Returns the error of an unmet deferred constraint.
        """
        self._check(self._relations, pending)

        def work() -> str | None:
            self._write(pending)
            return self._capturer.check_deferred()

        def hints(relation: Relation) -> list[Hint]:
            rows = [change.row for change in pending if change.table.name == relation.table.name]
            return [relation.key_condition(rows)] if rows and relation.table.key else []

        unmet_constraint, observed = self._capturer.observe(work, hints)
        observed.account_for_unreadable(self._options)
        self.append_only_tables.update(observed.unreadable)
        if observed.why_irreversible:
            raise Conflict(
                f"The undo could not be checked: {observed.why_irreversible}", forceable=False
            )
        self._relations.update(observed.relations)
        self._made.add(observed.changes)
        self._residue += observed.residue
        return unmet_constraint

    def _write(self, pending: Sequence[RowChange]) -> None:
        """Write the changes all at once, or in an order that unique keys and triggers allow."""
        self._refusal = None
        if self._succeeds(pending):
            return
        pieces: defaultdict[object, list[RowChange]] = defaultdict(list)
        for pos, change in enumerate(
            sorted(pending, key=lambda change: change.table.name not in self._direct)
        ):
            pieces[pos if len(pending) <= _ONE_BY_ONE else (change.table.name, change.kind)].append(
                change
            )
        left = list(pieces.values())
        while len(failed := [piece for piece in left if not self._succeeds(piece)]) < len(left):
            left = failed[::-1]
        if self._refusal and len(left) == len(pieces):
            raise self._refusal

    def _succeeds(self, changes: Sequence[RowChange]) -> bool:
        is_secured = any(relation.secured for relation in self._relations.values())
        try:
            with self._capturer.uncounted_attempt() if is_secured else self._session.savepoint():
                writes.write(
                    self._session,
                    self._relations,
                    changes,
                    self._options.volatile_in,
                    self._capturer.written,
                )
        except Refused as refusal:
            self._refusal = self._refusal or refusal
            return False
        return True

    def _repairs(self, name: str, wanted: _NetChanges) -> list[RowChange]:
        """Return the writes that take a table from its present state to the intended one."""
        table = self._relations[name].table
        volatile = self._options.volatile_in(table)
        mask = partial(masked, volatile=volatile)
        plan, made = wanted.rows[name], self._made.rows[name]
        excess: Counter[Row] = Counter()
        for rows, sign in ((made, 1), (plan, -1)):
            for row, count in rows.items():
                excess[mask(row)] += sign * count
        whole = {mask(row): row for row in (*made, *plan)}
        planned = {table.key_of(mask(row)) for row in plan}
        restores = any(
            change.before is None
            for change in paired(table, (-plan).elements(), (+plan).elements())
        )
        repairs = []
        for change in paired(table, (+excess).elements(), (-excess).elements()):
            in_plan = table.key_of(change.row) in planned
            if (
                change.kind == "deleted"
                and not (in_plan or restores)
                and self._options.is_append_only(name)
            ):
                self.append_only_tables.add(name)
            elif change.kind == "inserted" and not in_plan:
                raise Conflict(
                    f"It would also delete {table.label} ({table.describe_key(change.row)}), "
                    "which this effect did not write.",
                    forceable=False,
                )
            elif change.before is None:
                repairs.append(change._replace(after=whole[change.row]))
            else:
                repairs.append(change)
        return repairs

    def _accept_or_refuse(self, pending: Sequence[RowChange]) -> None:
        """Raise if repairs are still needed, unless a force may leave them as residue."""
        if pending and self._refusal:
            raise self._refusal
        forced_columns: set[str] = set()
        for change in pending:
            table = change.table
            if change.kind != "updated":
                key = table.describe_key(change.row)
                raise Refused(f"A trigger keeps {table.label} ({key}) from being restored.")
            forced_columns.update(f"{table.label}.{table.columns[pos]}" for pos in change.cells)
        if forced_columns and not self._options.force:
            raise Conflict(
                f"A trigger overwrites {', '.join(sorted(forced_columns))} on every write. If any "
                "new value will do, a person can list it under `volatile` for this database."
            )
        self._residue += [
            f"{column} keeps the value that a trigger gave it." for column in sorted(forced_columns)
        ]

    def _captured(
        self, merged: MergeResult, wanted: _NetChanges, unmet_constraint: str | None
    ) -> Captured:
        changes = []
        for name, made in self._made.rows.items():
            table = self._relations[name].table
            own = paired(table, (-made).elements(), (+made).elements())
            self._note_volatile(table, own, wanted.rows[name], merged)
            # Leave out what this role could not undo, such as a log's rows, or a redo would fail.
            changes += [change for change in own if change.kind in self._relations[name].can_undo]
        captured = pack(changes)
        for touched in captured.touched:
            touched.direct = touched.table.name in self._direct
        residue = [*merged.residue, *self._residue]
        return replace(
            captured,
            residue=residue,
            unmet_constraint=unmet_constraint,
            overwrote=merged.overwrote,
            partly_undone=bool(merged.already_undone),
            auto_columns=self._auto_columns,
        )

    def _note_volatile(
        self, table: Table, made: Sequence[RowChange], plan: Counter[Row], merged: MergeResult
    ) -> None:
        """Count as residue the volatile cells that did not get their intended values."""
        volatile = self._options.volatile_in(table)
        intended = {
            masked(row, volatile): row
            for row in (*(change.before for change in made if change.before), *+plan)
        }
        for pos in volatile:
            rows = (change.after for change in made if change.after)
            if count := sum(
                intended.get(masked(row, volatile), row)[pos] != row[pos] for row in rows
            ):
                column = f"{table.label}.{table.columns[pos]}"
                merged.kept[column] = max(merged.kept[column], count)
