"""One transaction: runs and captures its statements or undos, and commits them if asked."""

import random
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from anyio import from_thread

from counterfoil.registry.contract import (
    Blobs,
    Call,
    Change,
    LostBlob,
    Outcome,
    Recorded,
    Undo,
    Verdict,
)
from counterfoil.registry.errors import Conflict
from counterfoil.registry.resources import Resource
from counterfoil.support.errors import Failure
from counterfoil.tools.sql import (
    auto_columns,
    copy_sources,
    forecasts,
    migrations,
    row_groups,
    statement_undo,
    statements,
)
from counterfoil.tools.sql.adapter import Adapter, Refused, RetryTransaction, WouldBlock
from counterfoil.tools.sql.basis import BasisTracker
from counterfoil.tools.sql.changes import Prepared, describe, inside, resources_of
from counterfoil.tools.sql.draft_dependencies import DependencyFinder
from counterfoil.tools.sql.losses import Losses
from counterfoil.tools.sql.merge import UndoOptions
from counterfoil.tools.sql.named_rows import READS_LAST_WRITE
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.rows import Captured, label
from counterfoil.tools.sql.statement_undo import Trial
from counterfoil.tools.sql.statements import Statement, StatementKind

_RETRY_SECONDS = 10.0
_FOLLOWS = "it follows a statement that could not be tried"


def _reads_last_write(step: Call | Undo) -> bool:
    return isinstance(step, Call) and bool(READS_LAST_WRITE.search(step.arguments["sql"]))


class Transaction:
    """Prepares steps in one database transaction, and then commits all of them or none."""

    def __init__(self, db: Adapter, blobs: Blobs, database: Resource, options: UndoOptions) -> None:
        self._db = db
        self._blobs = blobs
        self._database = database
        self._options = options
        self._records: dict[str, UndoRecord] = {}
        self._dependencies = DependencyFinder(db, database.key)
        self._deferred: dict[str, Statement] = {}
        """By effect, the statements that run only at the commit, because of side effects."""
        self._blocked: WouldBlock | None = None
        """Set if a step would have blocked others, so that it and the rest were only forecast."""
        self._strict: set[int] = set()
        """The positions of the undos that may not leave a deferred constraint unmet."""
        self._trials: dict[str, Trial] = {}
        self._previews_one_step = False
        self._auto_columns: set[str] = set()
        """The auto-updated columns that this transaction's undos have found."""

    @property
    def untried(self) -> str | None:
        """Why some steps were not run, so that the transaction does not show their result."""
        if self._blocked:
            return self._blocked.reason
        return "a statement may act outside the transaction" if self._deferred else None

    def prepare(
        self, steps: Sequence[Call | Undo], earlier: Sequence[Recorded]
    ) -> list[Change | Failure]:
        """Run the steps without committing, and retry if another writer gets in the way.

        `earlier` holds the effects that the same draft has already committed.
        """
        deadline = time.monotonic() + _RETRY_SECONDS
        for tries in range(1, 1000):
            try:
                self._trials = {}
                outcomes = self._run_all(steps, earlier)
                if self._trials and any(map(_reads_last_write, steps[1:])):
                    # A step may have read an id or a count left by a trial undo. Run the steps
                    # again, reusing the trials' results.
                    outcomes = self._run_all(steps, earlier)
                provisional = self._db.provisional or self._blocked is not None
                witness = None if provisional else self._db.finish_preparing()
                break
            except RetryTransaction as why:
                if tries > 3 and time.monotonic() > deadline:
                    raise Failure("busy", str(why), hint="Try again.") from None
                time.sleep(random.uniform(0, 0.005 * min(tries, 20)))
        identity, _ = self._db.identify()
        results: list[Change | Failure] = []
        for step, prepared in zip(steps, outcomes, strict=True):
            if isinstance(prepared, Failure):
                results.append(prepared)
                continue
            prepared.record.witness, prepared.record.identity = witness, identity
            prepared.ties = prepared.ties or self._dependencies.general
            if not provisional:
                self._records[step.effect] = prepared.record
            results.append(describe(step, prepared, self._database, provisional=provisional))
        return results

    def _run_all(
        self, steps: Sequence[Call | Undo], earlier: Sequence[Recorded]
    ) -> list[Prepared | Failure]:
        """Start the transaction afresh, and run each step in it.

        A step may leave a deferred constraint unmet as long as a later step can still meet it.
        """
        self._db.begin(admitted=all(step.situation.admitted for step in steps))
        self._deferred, self._blocked = {}, None
        self._previews_one_step = len(steps) == 1 and not steps[0].situation.admitted
        tracker = BasisTracker(self._db, self._options)
        for effect in earlier:
            record = UndoRecord.load(effect.undo)
            self._db.confirm(record.origin(effect))
            tracker.follow(record, self._db.changes(record.captured(self._blobs)))
        done: list[Prepared | Failure] = []
        unmet_since: int | None = None
        for pos, step in enumerate(steps):
            if isinstance(step, Call) and done and isinstance(done[-1], Failure):
                done.append(Failure("rejected", "An earlier statement failed."))
                continue
            may_stay_unmet = (
                pos < len(steps) - 1 if isinstance(step, Call) else pos not in self._strict
            )
            try:
                result = self._run_step(step, tracker, unmet_since is not None, may_stay_unmet)
            except WouldBlock as why:
                return [*done, *self._forecast(steps[pos:], why, alone=not (pos or earlier))]
            if isinstance(result, Prepared):
                result.record.began_loose = unmet_since is not None
                if not result.unmet_constraint:
                    unmet_since = None
                elif unmet_since is None:
                    unmet_since = pos
            done.append(result)
        if unmet_since is not None and isinstance(steps[unmet_since], Undo):
            # No later undo here met the constraint, so make the one that broke it report a
            # conflict.
            self._strict.add(unmet_since)
            raise RetryTransaction("A deferred constraint is left unmet.")
        return done

    def _run_step(
        self, step: Call | Undo, tracker: BasisTracker, began_unmet: bool, may_stay_unmet: bool
    ) -> Prepared | Failure:
        if isinstance(step, Undo):
            result = self._in_savepoint(self._run_undo, step, may_stay_unmet=may_stay_unmet)
            if isinstance(result, Conflict) and result.code == "conflict":
                result.remains = self._remains(step, result)
            return result
        result = self._in_savepoint(
            self._run_statement, step, tracker, began_unmet, may_stay_unmet=may_stay_unmet
        )
        if isinstance(result, Refused) and step.situation.extends_draft:
            with suppress(Failure):
                statement = statements.parse(step.arguments, self._db.dialect)
                result.looked_at = [
                    Resource(key, "") for key in self._dependencies.after_failure(statement)
                ]
        return result

    def _forecast(
        self, steps: Sequence[Call | Undo], why: WouldBlock, *, alone: bool
    ) -> list[Prepared | Failure]:
        """Release every lock, and describe the remaining steps without running them."""
        self._db.release_locks()
        self._blocked = why
        found: list[Prepared | Failure] = []
        for step in steps:
            if isinstance(step, Undo):
                found.append(forecasts.postponed_undo(step, why))
            else:
                found.append(
                    self._in_savepoint(self._forecast_call, step, why, alone, may_stay_unmet=True)
                )
            why, alone = WouldBlock(_FOLLOWS), False
        return found

    def _forecast_call(
        self, call: Call, why: WouldBlock, alone: bool, may_stay_unmet: bool
    ) -> Prepared:
        statement = statements.parse(call.arguments, self._db.dialect)
        return forecasts.postponed_statement(self._db, statement, why, first=alone)

    def _in_savepoint(
        self, work: Callable[..., Prepared], *arguments: object, may_stay_unmet: bool
    ) -> Prepared | Failure:
        """Run one step in a savepoint.

        Returns its failure, unless that ends the whole transaction.
        """
        try:
            with self._db.savepoint():
                return work(*arguments, may_stay_unmet)
        except Failure as failure:
            if failure.code in ("not_sent", "busy"):
                raise
            return failure
        except LostBlob as lost:
            return Conflict(f"The saved rows are {lost}.", forceable=False)

    def _run_statement(
        self, call: Call, tracker: BasisTracker, began_unmet: bool, may_stay_unmet: bool
    ) -> Prepared:
        statement = statements.parse(call.arguments, self._db.dialect)
        kind, impact = statement.kind, self._db.impact(statement)
        if impact.side_effect or self._deferred:
            first = not self._deferred
            prepared = forecasts.deferred_to_commit(self._db, statement, impact, first=first)
            self._deferred[call.effect] = statement
            return prepared
        record = UndoRecord(statement=statement.sql.strip(), params=list(statement.params))
        self._db.check_locking(statement, impact)
        lost = forecasts.expected_losses(self._db, statement)
        if kind is StatementKind.ROWS:
            captured = self._db.capture(statement, self._options)
        else:
            captured = migrations.run(self._db, statement, record)
        if captured.unmet_constraint and not may_stay_unmet:
            raise Refused(captured.unmet_constraint)
        if not may_stay_unmet and (problem := self._db.references_to_dropped()):
            hint = "Delete them first, or put a new table in its place within the same draft."
            raise Failure("rejected", problem, hint=hint)
        record.store_captured(captured, self._blobs)
        if not record.escaped:
            is_unmet = began_unmet or bool(captured.unmet_constraint)
            is_by_row = row_groups.is_by_row(statement, impact, captured)
            self._record_undo_facts(call, record, captured, is_by_row, is_unmet)
        if record.escaped:
            record.does, record.lost = lost.actions, record.lost or lost.rows
        record.residue = captured.residue
        record.result = {
            "changed": record.total,
            "tables": record.counts,
            **(captured.returned or {}),
        }
        prepared = Prepared(
            record,
            unmet_constraint=captured.unmet_constraint,
            unsupported=captured.unsupported,
            losses=lost if record.escaped else Losses(),
        )
        prepared.reads_widely = bool(record.escaped) and statement.may_read_other_tables
        if call.situation.may_run_later:
            changes = self._db.changes(captured)
            prepared.basis = tracker.basis(record, changes, prepared.losses)
            tracker.follow(record, changes)
            prepared.ties = self._dependencies.ties_of(statement, impact, captured, changes)
            if call.situation.is_being_staged:
                offers = prepared.ties.offers if call.situation.extends_draft else ()
                self._dependencies.list_rows(offers, captured, changes)
        return prepared

    def _record_undo_facts(
        self,
        call: Call,
        record: UndoRecord,
        captured: Captured,
        is_by_row: bool,
        constraint_unmet: bool,
    ) -> None:
        """Record what a statement's undo will need to know, and try the undo if it is in doubt."""
        db, options = self._db, self._options
        record.sources = copy_sources.find_sources(db, record.statement, captured, options)
        record.stamped = auto_columns.auto_updated(db, record.statement, captured)
        record.by_row = is_by_row and not (constraint_unmet or record.migration)
        if captured.needs_trial:
            if call.effect not in self._trials:
                self._trials[call.effect] = statement_undo.trial(
                    db, record, captured, options, constraint_unmet=constraint_unmet
                )
            trial = self._trials[call.effect]
            record.stamps = trial.auto_columns
            record.orphans = list(map(list, trial.broken_references))
            record.escaped = trial.failure and f"a trial of its undo failed. {trial.failure}"

    def _run_undo(self, undo: Undo, may_stay_unmet: bool) -> Prepared:
        original = UndoRecord.load(undo.of.undo)
        saved = original.captured(self._blobs)
        try:
            self._db.confirm(original.origin(undo.of), saved)
        except Conflict:
            if not undo.force:
                raise
        options = replace(
            self._options, volatile={*self._options.volatile, *self._auto_columns}, force=undo.force
        )
        if self._previews_one_step:
            options = replace(options, file_mark=original.file_mark)
        record = UndoRecord(statement=original.undo_statement)
        done = statement_undo.undo(
            *(self._db, original, saved, options, record),
            partial(self._later_records, undo, original),
            parts=undo.parts,
            database=self._database,
            may_stay_unmet=may_stay_unmet and original.began_loose,
        )
        captured = done.made
        record.store_captured(
            replace(captured, triggered=captured.triggered or original.triggered), self._blobs
        )
        record.inherit(original, captured.auto_columns)
        record.by_row, record.taken = original.is_by_row(self._db.dialect), done.taken
        if done.chosen is not saved:
            record.sources_of_redo = copy_sources.recounted(self._db, original.sources, done.chosen)
        self._auto_columns.update(record.stamps)
        expected = sum(
            sum(touched.counts.values())
            for touched in done.chosen.touched
            if not (touched.table.index_of or options.keeps_rows(touched))
        )
        return Prepared(
            record,
            record.note_overwritten(captured.overwrote),
            list(dict.fromkeys((*original.residue, *captured.residue))),
            captured.unmet_constraint,
            captured.partly_undone or record.total < expected,
            left=done.left,
        )

    def _remains(self, undo: Undo, conflict: Conflict) -> bool:
        original = UndoRecord.load(undo.of.undo)
        with suppress(LostBlob, Refused), self._db.savepoint(keep=False):
            return statement_undo.remains(
                self._db, original, original.captured(self._blobs), self._options, conflict
            )
        return False

    def _later_records(
        self, undo: Undo, original: UndoRecord, table: str | None
    ) -> list[UndoRecord]:
        """Return the later effects on a table, or with `None` those on the effect's own rows."""
        database = self._database
        resources = [inside(database, label(table))] if table else resources_of(original, database)
        return [
            UndoRecord.load(later.recorded.undo)
            for later in from_thread.run(undo.history.later, resources)
            if later.recorded.undo
        ]

    def commit(self, changes: Sequence[Change]) -> list[Outcome]:
        """Commit the transaction. `changes` must be all the prepared changes, in order."""
        records, self._records = self._records, {}
        if [change.effect for change in changes] != list(records):
            outcome = Outcome(Verdict.REJECTED, "Its transaction cannot be committed in part.")
            return [outcome] * len(changes)
        outcome = self._finish(records)
        if outcome.verdict is not Verdict.APPLIED:
            return [outcome] * len(changes)
        outcomes = [replace(outcome, result=record.result) for record in records.values()]
        last = records[changes[-1].effect]
        is_large_statement = last.packed and last.result is not None
        if is_large_statement and not last.began_loose and (mark := self._db.file_mark):
            last.file_mark = mark
            outcomes[-1] = replace(outcomes[-1], undo=last.model_dump(), blobs=last.blobs)
        return outcomes

    def _finish(self, records: dict[str, UndoRecord]) -> Outcome:
        """Run the deferred statements, and send the COMMIT."""
        doubt = "The transaction was rolled back, but what it did outside the database may stay."
        try:
            for effect, statement in self._deferred.items():
                records[effect].result = self._db.run_untried(statement)
        except (Failure, RetryTransaction) as error:
            return Outcome(Verdict.UNKNOWN, f"{error.args[0]} {doubt}")
        outcome = self._db.commit()
        if self._deferred and outcome.verdict is Verdict.REJECTED:
            return Outcome(Verdict.UNKNOWN, f"{outcome.evidence} {doubt}")
        return outcome
