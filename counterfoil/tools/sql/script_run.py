"""Running one call's statements inside a transaction, and recording how to undo them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from counterfoil.registry.contract import Blobs
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json
from counterfoil.tools.sql import auto_columns, copy_sources, holds, row_groups, statement_undo
from counterfoil.tools.sql.adapter import Adapter, Impact, WouldBlock
from counterfoil.tools.sql.losses import Losses
from counterfoil.tools.sql.merge import UndoOptions
from counterfoil.tools.sql.migrations import recording, trials
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.rows import Captured, pack
from counterfoil.tools.sql.schema import access, table_data
from counterfoil.tools.sql.scripts import Group, Script, Step
from counterfoil.tools.sql.trial import Trial, discarded


class ActsOutside(Exception):
    """A statement may act outside the transaction, so its script cannot be tried."""

    def __init__(self, impact: Impact) -> None:
        self.impact = impact


class Ran(NamedTuple):
    """A group of statements that has just run."""

    record: UndoRecord
    captured: Captured
    impact: Impact


def run_untried(db: Adapter, script: Script) -> Json:
    """Run a script without saving anything, and return its result."""
    result: Json = {}
    tables: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for step in script.steps:
        with step.named_in_errors(), db.using(step.settings):
            result |= db.run_untried(step.statement)
        for name, counts in result["tables"].items():
            tables[name].update(counts)
    changed = sum(counts.total() for counts in tables.values())
    return {**result, "changed": changed, "tables": {name: dict(it) for name, it in tables.items()}}


class ScriptRun:
    """Runs one script. `tried` keeps its trial undos, by group, for when it is run again."""

    def __init__(
        self,
        db: Adapter,
        blobs: Blobs,
        options: UndoOptions,
        tried: dict[int, Trial],
        losses: Losses,
        *,
        admitted: bool,
    ) -> None:
        self._db, self._blobs, self._options = db, blobs, options
        self._tried, self._losses, self._admitted = tried, losses, admitted
        self._records: list[UndoRecord] = []
        self.unmet_constraint: str | None = None

    def run(self, script: Script, began_unmet: bool, each: Callable[[Ran], None]) -> UndoRecord:
        """Run the script, and call `each` after every group. Raises `ActsOutside`."""
        groups, is_unmet, returned = script.groups(), began_unmet, None
        for group in groups:
            record = UndoRecord(statement=group.sql, began_loose=is_unmet)
            self._records.append(record)
            if group.changes_schema:
                ran = self._migrate(group, record, script if group is groups[-1] else None)
            else:
                ran = self._write_rows(group.steps[0], record)
                self.unmet_constraint = ran.captured.unmet_constraint
                is_unmet = bool(self.unmet_constraint)
            returned = ran.captured.returned or returned
            each(ran)
        whole = UndoRecord.of_steps(self._records)
        whole.statement, whole.params = script.sql, list(script.params)
        whole.result = {"changed": whole.total, "tables": whole.counts, **(returned or {})}
        return whole

    @contextmanager
    def _running(self, step: Step) -> Iterator[Impact]:
        with step.named_in_errors():
            if (impact := self._db.impact(step.statement)).side_effect:
                raise ActsOutside(impact)
            with self._db.using(step.settings):
                self._db.check_locking(step.statement, impact)
                yield impact

    @property
    def _is_irreversible(self) -> bool:
        return any(record.escaped for record in self._records)

    def _write_rows(self, step: Step, record: UndoRecord) -> Ran:
        with self._running(step) as impact:
            captured = self._db.capture(step.statement, self._options)
        record.store_captured(captured, self._blobs)
        record.residue = captured.residue
        if not self._is_irreversible:
            is_by_row = row_groups.is_by_row(step.statement, impact, captured)
            self._record_undo_facts(record, captured, is_by_row)
        return Ran(record, captured, impact)

    def _record_undo_facts(self, record: UndoRecord, captured: Captured, is_by_row: bool) -> None:
        """Record what a write's undo will need to know, and try the undo if it is in doubt."""
        db, is_unmet = self._db, record.began_loose or bool(captured.unmet_constraint)
        record.sources = copy_sources.find_sources(db, record.statement, captured, self._options)
        record.stamped = auto_columns.auto_updated(db, record.statement, captured)
        record.by_row = is_by_row and not is_unmet
        if captured.needs_trial:
            self._try_undo(
                record,
                lambda: statement_undo.trial(
                    db, record, captured, self._options, constraint_unmet=is_unmet
                ),
            )

    def _try_undo(self, record: UndoRecord, attempt: Callable[[], Trial]) -> None:
        if (pos := len(self._records)) not in self._tried:
            self._tried[pos] = discarded(self._db, attempt)
        trial = self._tried[pos]
        record.stamps, record.residue = trial.auto_columns, [*record.residue, *trial.residue]
        record.orphans = list(map(list, trial.broken_references))
        record.escaped = trial.failure and f"a trial of its undo failed. {trial.failure}"

    def _change_schema(self, group: Group, *, is_only_statement: bool) -> recording.Migrated:
        db = self._db

        def work() -> set[str]:
            written = set()
            for step in group.steps:
                with self._running(step):
                    written |= db.run_ddl(step.statement.sql, step.statement.params)
            return written

        def postpone_if_large(rows: int) -> None:
            try:
                trials.refuse_if_slow(rows)
            except WouldBlock as why:
                why.concerns = holds.foreseen([group.steps[0].statement], self._losses)
                raise

        # What one statement drops has been counted, so its rows need not be read to ask about it.
        is_counted = is_only_statement and self._losses.total
        before_saving = postpone_if_large if is_counted and not self._admitted else None
        return recording.run(db, work, is_rename=group.is_rename, before_saving=before_saving)

    def _migrate(self, group: Group, record: UndoRecord, finished: Script | None) -> Ran:
        """Change the schema. `finished` is the script, if this group is its last."""
        db, is_only_statement = self._db, finished is not None and finished.is_one_command
        migrated = self._change_schema(group, is_only_statement=is_only_statement)
        change = record.schema_change = migrated.change
        record.of_schema, record.by_row = True, False
        record.escaped, record.unsaved = migrated.why_irreversible, migrated.unsaved
        captured = Captured()
        try:
            captured = table_data.captured(change.tables, migrated.saved)
        except Failure as failure:
            record.escaped = f"its rows cannot be saved. {failure.message}"
        record.store_captured(captured, self._blobs)
        inserted = Captured()
        if not self._is_irreversible and any(saved.inserted for saved in migrated.saved):
            changes = table_data.row_changes(change.tables, migrated.saved)
            inserted = pack([each for each in changes if each.after])
            record.sources = copy_sources.find_sources(db, group.sql, inserted, self._options)
        change.widens = access.widenings(
            change,
            migrated.before,
            migrated.after,
            grants=any(
                it.verb == "grant" for step in group.steps for it in step.statement.commands
            ),
            copied={source.table for source in record.sources},
        )
        if self._is_irreversible or record.changes_nothing:
            return Ran(record, Captured(), Impact())
        try:
            record.slow_undo = trials.slow_part(db, migrated)
            if not self._admitted:
                rows = sum(len(saved.before) + len(saved.deleted) for saved in migrated.saved)
                trials.refuse_if_slow(rows, record.slow_undo)
            self._try_undo(record, lambda: trials.run(db, migrated))
        except WouldBlock as why:
            if finished:
                why.concerns = holds.of_records(self._records, finished.commands, self._losses)
            raise
        return Ran(record, inserted, Impact())
