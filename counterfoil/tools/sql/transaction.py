"""One transaction: runs and captures its statements or undos, and commits them if asked."""

import random
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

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
from counterfoil.tools.sql import forecasts, holds, losses, scripts, targets
from counterfoil.tools.sql.adapter import Adapter, LockFirst, Refused, RetryTransaction, WouldBlock
from counterfoil.tools.sql.basis import BasisTracker
from counterfoil.tools.sql.changes import Prepared, describe
from counterfoil.tools.sql.draft_dependencies import DependencyFinder
from counterfoil.tools.sql.merge import UndoOptions
from counterfoil.tools.sql.named_rows import READS_LAST_WRITE
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.rows_from import script_of
from counterfoil.tools.sql.script_run import ActsOutside, Ran, ScriptRun, run_untried
from counterfoil.tools.sql.scripts import Script
from counterfoil.tools.sql.trial import Trial
from counterfoil.tools.sql.undo_run import UndoRun

_RETRY_SECONDS = 10.0
_MANY_ROWS = 1000
_FOLLOWS = "it follows a statement that could not be tried"


def _reads_last_write(step: Call | Undo) -> bool:
    return isinstance(step, Call) and bool(READS_LAST_WRITE.search(step.arguments["sql"]))


def _is_large(record: UndoRecord) -> bool:
    """Whether its undo is slow, and is known to work for as long as nothing else is written."""
    # The trial of a new column copies only some of the rows.
    if (change := record.schema_change) and not any(data.fill for data in change.tables):
        return record.total + sum(change.destroyed.values()) > _MANY_ROWS
    return record.packed


class Transaction:
    """Prepares steps in one database transaction, and then commits all of them or none."""

    def __init__(self, db: Adapter, blobs: Blobs, database: Resource, options: UndoOptions) -> None:
        self._db = db
        self._blobs = blobs
        self._database = database
        self._options = options
        self._records: dict[str, UndoRecord] = {}
        self._dependencies = DependencyFinder(db, database.key)
        self._deferred: dict[str, Script] = {}
        """By effect, the statements that run only at the commit, because of side effects."""
        self._blocked: WouldBlock | None = None
        """Set if a step would have blocked others, so that it and the rest were only forecast."""
        self._strict: set[int] = set()
        """The positions of the undos that may not leave a deferred constraint unmet."""
        self._trials: dict[str, dict[int, Trial]] = {}
        self._previews_one_step = False
        self._admitted = False
        self._undos = UndoRun(db, blobs, database, options)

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
                if any(self._trials.values()) and any(map(_reads_last_write, steps[1:])):
                    # A step may have read an id or a count left by a trial undo. Run the steps
                    # again, reusing the trials' results.
                    outcomes = self._run_all(steps, earlier)
                provisional = self._db.provisional or self._blocked is not None
                witness = None if provisional else self._db.finish_preparing()
                break
            except LockFirst:
                continue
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
        self._admitted = all(step.situation.admitted for step in steps)
        self._db.begin(admitted=self._admitted)
        self._deferred, self._blocked = {}, None
        self._previews_one_step = len(steps) == 1 and not steps[0].situation.admitted
        tracker = BasisTracker(self._db, self._options)
        for effect in earlier:
            record = UndoRecord.load(effect.undo)
            self._db.confirm(record.origin(effect))
            for each in record.leaves:
                tracker.follow(each, each.changes(self._blobs))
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
            result = self._in_savepoint(
                self._undos.run, step, self._previews_one_step, may_stay_unmet=may_stay_unmet
            )
            if isinstance(result, Conflict) and result.code == "conflict":
                result.remains = self._undos.remains(step, result)
            return result
        result = self._in_savepoint(
            self._run_script, step, tracker, began_unmet, may_stay_unmet=may_stay_unmet
        )
        if isinstance(result, Refused) and step.situation.extends_draft and not step.files:
            with suppress(Failure):
                statement = scripts.parse(step.arguments, self._db.dialect).statements[0]
                result.looked_at = [
                    Resource(key, "") for key in self._dependencies.after_failure(statement)
                ]
        return result

    def _forecast(
        self, steps: Sequence[Call | Undo], why: WouldBlock, *, alone: bool
    ) -> list[Prepared | Failure]:
        """Release every lock, and describe the remaining steps without running them."""
        self._db.release_locks()
        # Not the exception that was raised, whose frames would keep the saved rows in memory.
        self._blocked = WouldBlock(why.reason)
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
        script = script_of(call, self._blobs, self._db.dialect)
        return forecasts.postponed_script(self._db, script, why, first=alone)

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

    def _run_script(
        self, call: Call, tracker: BasisTracker, began_unmet: bool, may_stay_unmet: bool
    ) -> Prepared:
        script, found = script_of(call, self._blobs, self._db.dialect), None
        # The statements after a LOCK have to see all that was committed before it was granted.
        for target in (target for each in script.statements for target in targets.locked(each)):
            if table := self._db.catalog.resolve(target.sql_name):
                self._db.lock_table(table)
        try:
            if not self._deferred:
                # Only a later statement's side effect leaves anything to roll back.
                with self._db.savepoint() if len(script.steps) > 1 else nullcontext():
                    return self._try_script(call, script, tracker, began_unmet, may_stay_unmet)
        except ActsOutside as outside:
            found = outside.impact
        prepared = forecasts.deferred_to_commit(self._db, script, found)
        self._deferred[call.effect] = script
        return prepared

    def _try_script(
        self,
        call: Call,
        script: Script,
        tracker: BasisTracker,
        began_unmet: bool,
        may_stay_unmet: bool,
    ) -> Prepared:
        db, digests, ties = self._db, [], self._dependencies.general

        def note(ran: Ran) -> None:
            nonlocal ties
            if not call.situation.may_run_later:
                return
            changes = db.changes(ran.captured)
            digests.append(tracker.digest(ran.record, changes))
            tracker.follow(ran.record, changes)
            if len(script.steps) == 1 and not (ran.record.of_schema or call.files):
                finder = self._dependencies
                ties = finder.ties_of(script.statements[0], ran.impact, ran.captured, changes)
            if call.situation.is_being_staged and not ran.record.of_schema:
                offers = ties.offers if call.situation.extends_draft else ()
                self._dependencies.list_rows(offers, ran.captured, changes)

        lost = losses.assess(db.catalog, script.commands)
        tried = self._trials.setdefault(call.effect, {})
        run = ScriptRun(db, self._blobs, self._options, tried, lost, admitted=self._admitted)
        record = run.run(script, began_unmet, note)
        if run.unmet_constraint and not may_stay_unmet:
            raise Refused(run.unmet_constraint)
        if not may_stay_unmet and (problem := db.references_to_dropped()):
            hint = "Delete them first, or put those rows back within the same script."
            raise Failure("rejected", problem, hint=hint)
        prepared = Prepared(record, unmet_constraint=run.unmet_constraint, ties=ties)
        prepared.concerns = holds.of_records(record.leaves, script.commands, lost)
        if record.escaped or (prepared.concerns and script.is_one_command):
            record.does, prepared.losses = lost.actions, lost
        if record.escaped:
            record.lost = lost.rows
            record.result |= {"changed": record.total, "tables": record.counts}
            prepared.reads_widely = any(each.may_read_other_tables for each in script.statements)
        if call.situation.may_run_later:
            prepared.basis = tracker.basis(digests, lost)
        return prepared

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
        is_large_statement = _is_large(last) and last.result is not None
        if is_large_statement and not last.began_loose and (mark := self._db.file_mark):
            last.file_mark = mark
            outcomes[-1] = replace(outcomes[-1], undo=last.model_dump(), blobs=last.blobs)
        return outcomes

    def _finish(self, records: dict[str, UndoRecord]) -> Outcome:
        """Run the deferred statements, and send the COMMIT."""
        doubt = "The transaction was rolled back, but what it did outside the database may stay."
        try:
            for effect, script in self._deferred.items():
                records[effect].result = run_untried(self._db, script)
        except (Failure, RetryTransaction) as error:
            return Outcome(Verdict.UNKNOWN, f"{error.args[0]} {doubt}")
        outcome = self._db.commit()
        if self._deferred and outcome.verdict is Verdict.REJECTED:
            return Outcome(Verdict.UNKNOWN, f"{outcome.evidence} {doubt}")
        return outcome
