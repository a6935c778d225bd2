"""Undoing some of a statement's rows, and leaving those that are kept or in conflict."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from counterfoil.registry.contract import Parts
from counterfoil.registry.errors import Conflict, Left
from counterfoil.registry.resources import Resource
from counterfoil.tools.sql import row_groups
from counterfoil.tools.sql.adapter import Adapter
from counterfoil.tools.sql.changes import row_resource
from counterfoil.tools.sql.merge import Obstacle, UndoOptions, conflict_message, judge
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.rows import UNSEEN, Captured, Row, RowChange, filled_in, pack

MAX_TRIALS = 256
"""How many trial undos may be spent on finding the rows that the database refuses."""
_MAX_FRUITLESS_TRIALS = 31
"""If this many all fail, the obstacle is taken to be the same for every row."""
_FEW_ROWS = 1000
"""More rows than this stay in a changeset, which SQLite can undo by itself."""

Write = Callable[[Captured, UndoOptions], Captured]
"""Undoes some rows. If it raises `Conflict`, it has changed nothing."""


@dataclass
class Undone:
    """The result of undoing all of an effect, or some of it."""

    made: Captured
    """What the undo itself changed."""
    chosen: Captured
    """The effect's changes that it was to reverse."""
    left: Sequence[Left] = ()
    taken: list[tuple[int, int]] | None = None
    """See `UndoRecord.taken`."""


@dataclass(eq=False, slots=True)
class _Group:
    """Rows that are undone or left together, as positions among the effect's changes."""

    rows: list[int]
    obstacles: dict[int, list[Obstacle]] = field(default_factory=dict)
    refusal: Conflict | None = None
    """Why a trial of its undo failed."""
    was_tried_alone: bool = True
    is_kept: bool = False
    is_forced: bool = False
    writes: bool = False
    misleads: bool = False
    """Its rows look as if an earlier statement had left them, though that may not be so."""
    has_vanished: bool = False
    """The statement updated its rows, and someone has deleted them all."""

    @property
    def is_forceable(self) -> bool:
        return self.refusal is None or self.refusal.forceable

    @property
    def conflicts(self) -> bool:
        return self.refusal is not None or (bool(self.obstacles) and not self.is_forced)


class RowUndo:
    """Works out which rows of one statement can be undone, and undoes them."""

    def __init__(
        self,
        db: Adapter,
        original: UndoRecord,
        saved: Captured,
        options: UndoOptions,
        parts: Parts,
        database: Resource,
        write: Write,
    ) -> None:
        self._db = db
        self._saved = saved
        self._options = options
        self._parts = parts
        self._database = database
        self._write = write
        self._by_row = original.is_by_row(db.dialect)
        self._changes = db.changes(saved)
        self._direct = {touched.table.name for touched in saved.touched if touched.direct}
        self._appended = {touched.table.name for touched in saved.touched if touched.appended}
        self._unjudged = {
            touched.table.name
            for touched in saved.touched
            if touched.table.index_of or options.keeps_rows(touched)
        }
        """Indexes follow their tables, and append-only tables keep their rows."""
        self._trials = 0

    def run(self) -> Undone:
        """Undo what `parts` asks for. Raises `Conflict`."""
        groups = self._judged_groups()
        wanted = [group for group in groups if not group.is_kept]
        self._try([group for group in wanted if group.writes and not group.obstacles], force=False)
        for group in wanted:
            self._force_if_chosen(group)
        self._try([group for group in wanted if group.is_forced], force=True)
        stuck = [group for group in wanted if group.conflicts]
        going = [group for group in wanted if not group.conflicts]
        active = [group for group in going if group.writes or group.is_forced]
        if stuck and not (active and self._parts.skips_conflicts):
            raise self._conflict(stuck, divisible=bool(active))
        force = self._options.force or any(group.is_forced for group in active)
        chosen = self._rows_of(active)
        made = self._write(chosen, replace(self._options, force=force)) if active else Captured()
        made.partly_undone = made.partly_undone or len(active) < len(going)
        kept = (Left(self._part(pos)) for group in groups if group.is_kept for pos in group.rows)
        left = [*self._in_conflict(stuck), *self._tied_to(stuck), *kept]
        taken = _ranges(pos for group in going for pos in group.rows)
        return Undone(made, chosen, list(dict.fromkeys(left)), taken)

    def _part(self, pos: int) -> Resource:
        return row_resource(self._database, self._changes[pos])

    def _outstanding(self) -> list[int]:
        """Return the positions of the changes that no earlier undo has taken back."""
        taken: set[int] = set()
        for earlier in self._parts.undone:
            ranges = UndoRecord.load(earlier.undo).taken
            for start, stop in [(0, len(self._changes))] if ranges is None else ranges:
                taken.update(range(start, stop))
        return [
            pos
            for pos, change in enumerate(self._changes)
            if pos not in taken and change.table.name not in self._unjudged
        ]

    def _judged_groups(self) -> list[_Group]:
        """Group the outstanding rows, and compare each with the row as it is now."""
        positions = self._outstanding()
        changes = [self._changes[pos] for pos in positions]
        rows = self._db.rows_to_undo(changes, self._saved, self._options)
        members = [list(range(len(changes)))] if changes else []
        if self._by_row and len(changes) > 1:
            whole = list(map(_with_unseen_cells, changes, rows))
            members = row_groups.groups_of(self._db.catalog, whole, self._direct)
        verdicts = list(judge(zip(changes, rows, strict=True), self._options))
        groups = []
        for own in members:
            group = _Group([positions[at] for at in own])
            group.is_kept = self._is_kept(group)
            group.writes = any(verdicts[at].writes for at in own)
            is_torn = group.writes and self._options.interdependent
            for at in own:
                _, conflicts, set_back = verdicts[at]
                if obstacles := [*conflicts, *(set_back if is_torn else ())]:
                    group.obstacles[positions[at]] = obstacles
                is_replaced = changes[at].after is None and rows[at] is not None
                group.misleads = group.misleads or is_replaced or bool(set_back)
            group.has_vanished = all(changes[at].kind == "updated" and not rows[at] for at in own)
            groups.append(group)
        return groups

    def _is_kept(self, group: _Group) -> bool:
        parts = self._parts
        rows = [self._part(pos) for pos in group.rows] if parts.kept else []
        return any(map(parts.keeps, rows)) and not any(row.key in parts.named for row in rows)

    def _blamed(self, group: _Group) -> list[int]:
        """Return a group's conflicting rows. A refusal does not say which row caused it."""
        direct = [pos for pos in group.rows if self._changes[pos].table.name in self._direct]
        return list(group.obstacles) or direct or group.rows

    def _force_if_chosen(self, group: _Group) -> None:
        if not (group.conflicts and group.is_forceable):
            return
        named = (self._parts.forces(self._part(pos)) for pos in self._blamed(group))
        if self._options.force or all(named):
            group.is_forced, group.refusal = True, None

    def _try(self, groups: list[_Group], *, force: bool) -> None:
        """Find the groups that the database refuses to undo, by halving what fails."""
        options = replace(self._options, force=force)
        batches = deque([groups] if groups else [])
        limit = self._trials + _MAX_FRUITLESS_TRIALS
        while batches:
            batch = batches.popleft()
            self._trials += 1
            try:
                with self._db.savepoint(keep=False):
                    self._write(self._rows_of(batch), options)
                limit = MAX_TRIALS
            except Conflict as refusal:
                if len(batch) > 1 and self._trials + len(batches) + 2 <= limit:
                    batches += (batch[: len(batch) // 2], batch[len(batch) // 2 :])
                    continue
                for group in batch:
                    group.refusal, group.was_tried_alone = refusal, len(batch) == 1

    def _rows_of(self, groups: Sequence[_Group]) -> Captured:
        """Return the saved changes of some groups."""
        saved, own = self._saved, {pos for group in groups for pos in group.rows}
        chosen, others = list[int](), set[tuple[str, Row]]()
        for pos, change in enumerate(self._changes):
            if pos in own or (own and change.table.name in self._unjudged):
                chosen.append(pos)
            elif saved.rowids:
                others.add((change.table.name, change.table.key_of(change.row)))
        if len(chosen) == len(self._changes):
            return saved
        if saved.packed and len(chosen) > _FEW_ROWS:
            # Imported here, so that a server without a SQLite database never loads its library.
            from counterfoil.tools.sql.sqlite import changesets

            some = changesets.subset(saved, set(chosen))
        else:
            some = pack([self._changes[pos] for pos in chosen])
        summaries = {each.table.name: each for each in saved.touched}
        for touched in some.touched:
            whole = summaries[touched.table.name]
            touched.direct, touched.numbering = whole.direct, whole.numbering
        rowids = [rowid for rowid in saved.rowids if (rowid.table, rowid.key) not in others]
        return replace(some, triggered=saved.triggered, rowids=rowids)

    def _conflict(self, stuck: Sequence[_Group], *, divisible: bool) -> Conflict:
        refusals = list(dict.fromkeys(group.refusal for group in stuck if group.refusal))
        if refusals and not (self._by_row or self._parts.kept):
            return refusals[0]
        messages = [
            obstacle.message
            for group in stuck
            for obstacles in (() if group.refusal else group.obstacles.values())
            for obstacle in obstacles
        ]
        parts = self._in_conflict(stuck)
        return Conflict(
            conflict_message([*messages, *dict.fromkeys(each.message for each in refusals)]),
            [left.part for left in parts],
            forceable=any(group.is_forceable for group in stuck),
            # What cannot be split stays whole, so earlier statements on any of it have to wait.
            parts=parts if self._by_row else [*parts, *self._tied_to(stuck)],
            divisible=divisible,
        )

    def _in_conflict(self, stuck: Sequence[_Group]) -> list[Left]:
        found = {}
        for group in stuck:
            for pos in self._blamed(group):
                if group.refusal:
                    which = "" if group.was_tried_alone else "is among rows that "
                    reason = f"{which}cannot be restored: {group.refusal.message.removesuffix('.')}"
                else:
                    reason = group.obstacles[pos][0].reason
                part = self._part(pos)
                blocks, hides = group.misleads or not self._by_row, not group.has_vanished
                found[part] = Left(part, reason, blocks, forceable=group.is_forceable, hides=hides)
        return list(found.values())

    def _tied_to(self, stuck: Sequence[_Group]) -> list[Left]:
        """Return the rows that stay only because they belong with a conflicting row."""
        found = []
        for group in stuck:
            blamed = dict.fromkeys(map(self._part, self._blamed(group)))
            reason = f"can be undone only together with {next(iter(blamed)).name}"
            for pos in group.rows:
                # No earlier statement is built on a row that a trigger added.
                is_new = self._changes[pos].table.name in self._appended
                blocks = (group.misleads or not self._by_row) and not is_new
                if (part := self._part(pos)) not in blamed:
                    found.append(Left(part, reason, blocks, forceable=group.is_forceable))
        return found


def _with_unseen_cells(change: RowChange, now: Row | None) -> RowChange:
    """Take the cells that an update left alone, and that were not saved, from the row as it is."""
    table, before, after = change
    if before and after and now and UNSEEN in before:
        return RowChange(table, filled_in(before, now), filled_in(after, now))
    return change


def _ranges(positions: Iterable[int]) -> list[tuple[int, int]]:
    runs = groupby(enumerate(sorted(positions)), lambda pair: pair[1] - pair[0])
    return [(run[0][1], run[-1][1] + 1) for run in (list(pairs) for _, pairs in runs)]
