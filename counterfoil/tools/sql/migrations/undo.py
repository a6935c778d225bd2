"""Undoing a change to the schema, without losing what others have done since.

The parts that there should be are those of today, with the changed ones as they were. Parts are
removed and made until the catalog shows exactly those. No statement cascades, and a refused one is
tried again after the others, so the database itself settles the order.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from counterfoil.registry.errors import Conflict
from counterfoil.support.values import counted
from counterfoil.tools.sql.adapter import Adapter, Refused, WouldBlock
from counterfoil.tools.sql.merge import UndoOptions, conflict_message
from counterfoil.tools.sql.migrations import obstacles, recording, renames
from counterfoil.tools.sql.rows import Overwritten, Row, label
from counterfoil.tools.sql.schema import table_data
from counterfoil.tools.sql.schema.editor import NO_ROWS, Snapshot, TableWrites
from counterfoil.tools.sql.schema.parts import (
    DETAILS,
    HOLDERS,
    KINDS,
    Irreversible,
    Part,
    Parts,
    columns_of,
    dependents,
    differences,
    families,
    in_order,
    state_of,
)
from counterfoil.tools.sql.schema.stored import Counter, SavedRows, SchemaChange, TableData
from counterfoil.tools.sql.schema.table_data import Merged, Merger

_ROUNDS = 4
_BEFORE_ROWS = KINDS[: KINDS.index("column") + 1]
"""The kinds that are made before rows are written, and removed only after they are read."""
_REACTING = ("trigger", "rule", "foreign key")


@dataclass
class Reversal:
    """What an undo did. Its `change` is `None` if there was nothing left to do."""

    change: SchemaChange | None
    saved: list[SavedRows] = field(default_factory=list)
    overwrote: list[Overwritten] = field(default_factory=list)
    residue: list[str] = field(default_factory=list)
    broken_references: list[Row] = field(default_factory=list)


def undo(
    db: Adapter,
    change: SchemaChange,
    saved: Sequence[SavedRows],
    options: UndoOptions,
    *,
    just_made: recording.Migrated | None = None,
) -> Reversal:
    """Undo a change, and check the result. Raises `Conflict`.

    For a trial, `just_made` is what the change has only just left.
    """
    now = just_made.after if just_made else db.schema.parts()
    if change.rename:
        return Reversal(renames.undo(db, change, now))
    attempt = _Undo(db, change, saved, now, options.force, just_made)
    try:
        return attempt.run()
    except WouldBlock as why:
        why.overwritten = attempt.overwritten
        raise
    except Irreversible as why:
        raise Conflict(f"It cannot be undone safely: {why}", forceable=False) from None


def rebuilt(change: SchemaChange, now: Parts) -> set[str]:
    """Return the keys of the parts that an undo changes, or has to take down meanwhile."""
    replaced = [
        key
        for key, (old, _) in change.parts.items()
        if old and key in now and now[key].state != old.state and now[key].drop
    ]
    return {*replaced, *dependents(now, replaced)}


class _Undo:
    def __init__(
        self,
        db: Adapter,
        change: SchemaChange,
        saved: Sequence[SavedRows],
        now: Parts,
        force: bool,
        just_made: recording.Migrated | None,
    ) -> None:
        self._db, self._change, self._now = db, change, now
        self._force, self._is_trial = force, just_made is not None
        self._known_rows = just_made.left if just_made else {}
        earlier = {key: old for key, (old, _) in change.parts.items()}
        # Columns are made in this order, and stored parts have none of their own.
        order = (f"column {name}.{it}" for name, (old, _) in change.columns.items() for it in old)
        ordered = {**dict.fromkeys(order), **now, **earlier}
        self._wanted = {key: part for key, part in ordered.items() if part}
        self._tables = [
            (data, rows)
            for data, rows in zip(change.tables, saved, strict=True)
            if obstacles.is_outstanding(data, now)
        ]
        self._sampled = {data.name for data, _ in self._tables if data.fill and self._is_trial}
        self._result = Reversal(None)
        self._refusals: dict[str, Refused] = {}

    def run(self) -> Reversal:
        db, now, wanted = self._db, self._now, self._wanted
        self._overwrite(obstacles.find(self._change, now, wanted, db.dialect))
        if not (differences(now, wanted) or self._tables or self._change.counters):
            return self._result
        for data, _ in () if self._is_trial else self._tables:
            db.lock_to_save(data.name)
        tables = {name for name in self._change.subjects if name not in self._sampled}
        broken, counters = db.schema.broken_references(tables), self._counters()
        blanks = [self._blank(data, rows) for data, rows in self._tables]
        going = self._going()
        retyped = [part for part in going if part.kind == "column" and part.key in wanted]
        left = self._take_down([part for part in going if part not in retyped], retyped)
        found = [self._current_rows(data, rows) for data, rows in self._tables]
        merged = [
            Merger(data, rows, current, blank).run()
            for (data, rows), current, blank in zip(self._tables, found, blanks, strict=True)
        ]
        for each in merged:
            self._waive_requirements(each)
        self._overwrite([conflict for each in merged for conflict in each.conflicts])
        self._attempt(left, self._drop)
        self._write(merged, counters)
        db.schema.tighten([wanted[part.key] for part in retyped])
        after = self._reconcile()
        self._result.change = change = recording.describe(now, after)
        self._set_counters(counters, after)
        change.counters = {
            key: (was, is_now)
            for key, (was, _) in counters.items()
            if was != (is_now := db.schema.counter(after[key]) if key in after else None)
        }
        self._verify(change, found, merged)
        change.roots = self._change.roots
        self._result.residue += obstacles.residue(self._change, now, after)
        self._result.broken_references = [
            *(db.schema.broken_references(tables) - broken).elements()
        ]
        return self._result

    @property
    def overwritten(self) -> list[Overwritten]:
        return self._result.overwrote

    def _overwrite(self, later: Sequence[Overwritten]) -> None:
        if later and not self._force:
            raise Conflict(conflict_message([each.description for each in later]))
        self._result.overwrote += later

    def _waive_requirements(self, merged: Merged) -> None:
        """Let a force restore a required column without NOT NULL, if later rows have no value."""
        writes, wanted = merged.writes, self._wanted
        for name in writes.restored if writes.later else ():
            column = columns_of(wanted)[writes.table][name]
            for key, part in self._db.schema.waive(column, wanted).items():
                del wanted[key]
                wanted.update({key: part} if part else {})
                text = (
                    f"{label(writes.table)}.{name} comes back without NOT NULL, as it has no value "
                    f"in {counted(len(writes.later), 'later row')}."
                )
                merged.conflicts.append(Overwritten(f"By force, {text}"))
                merged.residue.append(text)

    def _going(self) -> list[Part]:
        """Return the parts that have to go, for good or for now, in the order to remove them."""
        now, wanted = self._now, self._wanted
        keys = {*rebuilt(self._change, now), *(now.keys() - wanted.keys())}
        for data, rows in self._tables:
            if not (data.before and data.after and (rows.deleted or rows.inserted or data.old)):
                continue
            # The rows have to go back as they were, with no trigger or cascade adding to that.
            family = families(now)[data.name]
            whole = bool(rows.deleted or rows.inserted)
            columns = data.after.columns if whole else data.new
            written = {f"column {table}.{column}" for table in family for column in columns}
            keys.update(
                key
                for key, part in now.items()
                if part.kind in _REACTING
                if (part.kind != "foreign key" and part.table in family)
                or (part.kind == "foreign key" and not written.isdisjoint(part.needs))
            )
        vanishing = {now[key].table for key in keys - wanted.keys() if now[key].kind == "table"}
        return [
            part
            for part in reversed(in_order(part for key, part in now.items() if key in keys))
            if part.drop and part.kind not in DETAILS
            if part.kind == "column" or part.kind not in HOLDERS or part.key not in wanted
            if part.table not in vanishing or part.kind in ("table", "parent", "foreign key")
        ]

    def _take_down(self, going: Sequence[Part], retyped: Sequence[Part]) -> list[Part]:
        """Remove what holds no data, and loosen the columns. Returns what is left to remove."""
        refused = self._attempt(
            [part for part in going if part.kind not in _BEFORE_ROWS], self._drop
        )
        for part in refused:
            if part.kind in _REACTING and part.key in self._wanted:
                raise self._refusals[part.key]
        self._db.schema.loosen(retyped)
        return [*refused, *(part for part in going if part.kind in _BEFORE_ROWS)]

    def _drop(self, part: Part) -> None:
        self._db.run_ddl(part.drop, internal=True)

    def _attempt(self, parts: Iterable[Part], action: Callable[[Part], None]) -> list[Part]:
        """Act on parts until no more succeed, and return those that the database still refuses."""
        left, tried = list(parts), 0
        while len(left) != tried:
            pending, left, tried = left, [], len(left)
            for part in pending:
                try:
                    with self._db.savepoint():
                        action(part)
                except Refused as refusal:
                    left.append(part)
                    self._refusals[part.key] = refusal
        return left

    def _current_rows(self, data: TableData, saved: SavedRows) -> Snapshot:
        if saved.inserted and data.after:
            for column in columns_of(self._now)[data.name].keys() - {*data.after.columns}:
                raise Irreversible(f"its rows now have a column {column} too, which is not saved.")
        if data.fill and data.after and not data.new and saved.after:
            with recording.saving(self._db, data.name):
                return self._db.schema.read(data.name, data.after.columns, {})
        if data.fill and self._is_trial:
            return NO_ROWS
        return self._known_rows.get(data.name) or recording.snapshot(self._db, data, data.after)

    def _blank(self, data: TableData, saved: SavedRows) -> dict[str, list[Any]]:
        """For each column that goes: its default, and the value that it gave to every row."""
        found: dict[str, list[Any]] = {}
        for pos, column in enumerate(data.new if data.before else (), data.matched):
            if column in data.old:
                continue
            given = {data.fill[column]} if data.fill else {*saved.after.column(pos)}
            found[column] = [*given] if len(given) == 1 else []
            if not self._is_trial:
                is_default = f"NOT ({self._db.catalog.differs_from_default(data.name, column)})"
                found[column] += self._db.schema.first_row(data.name, [column], is_default) or ()
        return found

    def _write(self, merged: Sequence[Merged], counters: "_Counters") -> None:
        """Make the tables and columns that are missing, and write their rows."""
        schema, wanted = self._db.schema, self._wanted
        writes = {each.writes.table: each.writes for each in merged}

        def make(part: Part) -> None:
            schema.make(part, writes[part.table].fill if part.table in writes else {})

        present = schema.parts()
        missing = [part for key, part in wanted.items() if key not in present and part.create]
        if missing := in_order(part for part in missing if part.kind in _BEFORE_ROWS):
            tables = {part.table for part in missing if part.kind == "table"}
            self._attempt(
                (it for it in missing if it.kind != "column" or it.table not in tables), make
            )
            present = schema.parts()
        self._set_counters(counters, present)
        for key, (old, new) in self._change.parts.items():
            if old and new and old.kind == "table" and key in present:
                writes.setdefault(old.name, TableWrites(old.name))
        columns = columns_of(present)
        for each in writes.values():
            key = f"table {each.table}"
            if key in wanted and key not in present:
                raise self._mismatch(key, None)
            for part in columns_of(wanted)[each.table].values():
                if part.create and part.bare not in columns[each.table]:
                    raise self._mismatch(part.key, None)
            if key in wanted:
                schema.write(each, self._now, wanted, is_sample=each.table in self._sampled)

    def _reconcile(self) -> Parts:
        """Remove and make parts until the schema is as wanted, and return it. Raises otherwise."""
        wanted, earlier = self._wanted, None
        for _ in range(_ROUNDS):
            now = self._db.schema.parts()
            if not (wrong := differences(now, wanted)):
                return now
            if wrong == earlier:
                break
            earlier = wrong
            extra = (now[key] for key in wrong if key in now)
            going = [part for part in extra if part.drop and part.kind not in HOLDERS]
            self._attempt(reversed(in_order(going)), self._drop)
            missing = (wanted[key] for key in wrong if key in wanted)
            coming = [part for part in missing if part.create and part.kind not in HOLDERS]
            self._attempt(in_order(coming), lambda part: self._db.schema.make(part, {}))
        # What the database refused is the likely cause of the rest.
        key = min(wrong, key=lambda key: (key not in self._refusals, key in self._change.parts))
        raise self._mismatch(key, now.get(key))

    def _mismatch(self, key: str, now: Part | None) -> Conflict:
        part, refusal = self._wanted.get(key) or now, self._refusals.get(key)
        assert part is not None
        if key not in self._wanted:
            problem = f"{part.title} cannot be removed"
        elif key not in self._change.parts and state_of(now) is None:
            problem = f"{part.title} would be lost"
        else:
            problem = f"{part.title} would not come back as it was"
        return Conflict(
            f"In its undo, {problem}. {refusal.message if refusal else ''}".strip(), forceable=False
        )

    def _counters(self) -> "_Counters":
        """Return by key the sequences that the undo may reset: their positions now, and to be."""
        found: _Counters = {}
        subjects, recorded = set(self._change.subjects), self._change.counters
        for key, part in self._now.items():
            if part.kind == "sequence" and (key in recorded or {part.table, part.name} & subjects):
                with suppress(Refused), self._db.savepoint():
                    found[key] = (counter := self._db.schema.counter(part)), counter
        for key, (before, after) in recorded.items():
            now = found.get(key, (None, None))[0]
            # Values that have been given out since must not be given out again.
            is_ahead = bool(now and now != after and (not before or now > before))
            found[key] = now, now if is_ahead else before
            if is_ahead and key in self._wanted:
                self._result.residue.append(
                    f"The sequence {label(self._wanted[key].name)} is not set back."
                )
        return found

    def _set_counters(self, counters: "_Counters", present: Parts) -> None:
        for key, (was, target) in counters.items():
            if not (target and key in present):
                continue
            is_new = key not in self._now or self._now[key].storage != present[key].storage
            if is_new or was != target:
                self._db.schema.set_counter(present[key], target)
                counters[key] = was, None

    def _verify(
        self, own: SchemaChange, found: Sequence[Snapshot], merged: Sequence[Merged]
    ) -> None:
        """Read the rows back, and keep in the undo's `own` change what a redo will need."""
        for (data, saved), current, each in zip(self._tables, found, merged, strict=True):
            unread = data.fill and not saved.before
            back = NO_ROWS if unread else recording.snapshot(self._db, data, data.before)
            self._overwrite(table_data.verify(data, each, back))
            self._result.residue += each.residue
            if not self._is_trial:
                earlier = NO_ROWS if data.fill and not data.new else current
                opposite, rows = table_data.compare(data.reversed(), earlier, back)
                own.tables.append(opposite)
                self._result.saved.append(rows)


_Counters = dict[str, tuple[Counter | None, Counter | None]]
