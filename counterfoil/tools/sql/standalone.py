"""A statement that runs outside a transaction: ANALYZE, or a concurrent change to an index.

It cannot be tried, so it is described from its text and the catalog. It cannot be rolled back
either, so after any failure the catalog is asked what it did.
"""

from collections.abc import Sequence
from contextlib import suppress

from counterfoil.registry.contract import Call, Change, Outcome, Recorded, Undo, Verdict
from counterfoil.registry.resources import Resource
from counterfoil.support.errors import Failure
from counterfoil.tools.sql import statements
from counterfoil.tools.sql.adapter import Adapter, RetryTransaction
from counterfoil.tools.sql.basis import untried_basis
from counterfoil.tools.sql.changes import Prepared, describe
from counterfoil.tools.sql.draft_dependencies import DependencyFinder
from counterfoil.tools.sql.losses import Losses
from counterfoil.tools.sql.maintenance import Job
from counterfoil.tools.sql.record import UndoRecord
from counterfoil.tools.sql.rows import label
from counterfoil.tools.sql.schema.parts import DETAILS, Part
from counterfoil.tools.sql.schema.stored import SchemaChange
from counterfoil.tools.sql.tokens import Dialect

_DOES = {
    "build": "build the index {index} on {table}, without blocking writes",
    "drop": "drop the index {index}; an undo blocks writes to {table} while it builds it again",
    "reindex": "build the index {index} anew, without blocking writes",
    "analyze": "gather statistics for the query planner",
}
_RESIDUE = {
    "reindex": "The index keeps its rebuilt contents. No row or definition changed.",
    "analyze": "The planner's statistics are not set back. No row or definition changed.",
}


def is_wanted(steps: Sequence[Call | Undo], dialect: Dialect) -> bool:
    """Whether the steps are one such statement and nothing else."""
    if len(steps) != 1 or not isinstance(call := steps[0], Call) or call.files:
        return False
    text = call.arguments["sql"].lower()
    if "concurrently" in text or "analy" in text:
        with suppress(Failure):
            return statements.parse(call.arguments, dialect).stands_alone
    return False


class Standalone:
    """Takes the place of a `Transaction`."""

    untried = "it runs outside a transaction"

    def __init__(self, db: Adapter, database: Resource) -> None:
        self._db = db
        self._database = database

    def prepare(
        self, steps: Sequence[Call | Undo], earlier: Sequence[Recorded]
    ) -> list[Change | Failure]:
        (call,), db = steps, self._db
        assert isinstance(call, Call)
        statement = statements.parse(call.arguments, db.dialect)
        record = UndoRecord(statement=statement.sql.strip(), result={"changed": 0, "tables": {}})
        with db.reading():
            impact = db.impact(statement)
            db.validate(statement, impact)
            if job := db.maintainer.plan(statement, call.effect):
                _describe(db, job, record)
            record.identity, _ = db.identify()
        prepared = Prepared(record, untried_basis(db, Losses()), record.residue)
        if job and impact.side_effect:
            record.escaped, prepared.side_effect = f"{impact.side_effect}.", impact.side_effect
        prepared.ties = DependencyFinder(db, self._database.key).general
        return [describe(call, prepared, self._database, provisional=False)]

    def commit(self, changes: Sequence[Change]) -> list[Outcome]:
        record = UndoRecord.load(changes[0].undo)
        if record.job is None:
            return [Outcome(Verdict.APPLIED, "There was nothing to do.", record.result)]
        try:
            return [self._run(record.job, record)]
        except (Failure, RetryTransaction) as error:
            return [Outcome(Verdict.UNKNOWN, error.args[0])]

    def _run(self, job: Job, record: UndoRecord) -> Outcome:
        try:
            warnings = self._db.maintainer.run(job)
        except (Failure, RetryTransaction) as error:
            if isinstance(error, Failure) and error.code == "not_sent":
                raise
            # An index of that name is then someone else's.
            if getattr(error, "sqlstate", "") == "42P07":
                return Outcome(Verdict.REJECTED, error.args[0])
            return self._after_failure(job, record, error.args[0])
        record.result |= {"warnings": warnings} if warnings else {}
        return _applied(self._db, job, record, "The database reported that it had finished.")

    def _after_failure(self, job: Job, record: UndoRecord, cause: str) -> Outcome:
        has_happened, evidence = self._db.maintainer.settle(job)
        if not has_happened:
            return Outcome(Verdict.REJECTED, f"{cause} {evidence}")
        if job.kind == "analyze":
            return Outcome(Verdict.MISMATCHED, f"{cause} {evidence}", record.result)
        return _applied(self._db, job, record, evidence)


def probe(db: Adapter, job: Job, record: UndoRecord) -> Outcome:
    """Judge a job whose end nobody saw, and clean up after it."""
    has_happened, evidence = db.maintainer.settle(job)
    return (
        _applied(db, job, record, evidence) if has_happened else Outcome(Verdict.ABSENT, evidence)
    )


def _describe(db: Adapter, job: Job, record: UndoRecord) -> None:
    record.job, record.escaped, record.by_row = job, job.why_irreversible, False
    record.does = [_DOES[job.kind].format(index=label(job.index), table=label(job.table))]
    key = f"index {job.index}"
    if job.kind in _RESIDUE:
        record.residue = [_RESIDUE[job.kind]]
    elif job.kind == "build":
        # Its exact definition is known only once it exists.
        foreseen = Part("index", job.index, job.table, job.sql, job.sql, f"DROP INDEX {job.index}")
        record.of_schema, record.schema_change = True, SchemaChange(parts={key: (None, foreseen)})
    else:
        going = (
            part
            for part in db.schema.parts().values()
            if part.key == key or (part.kind in DETAILS and part.name.endswith(f" {job.index}"))
        )
        change = SchemaChange(parts={part.key: (part.stored(), None) for part in going})
        record.of_schema, record.schema_change = True, change


def _applied(db: Adapter, job: Job, record: UndoRecord, evidence: str) -> Outcome:
    if job.kind != "build":
        return Outcome(Verdict.APPLIED, evidence, record.result)
    with db.reading():
        built = db.schema.parts().get(f"index {job.index}")
    if built is None:
        return Outcome(Verdict.MISMATCHED, "The index was built, but is gone again.", record.result)
    record.schema_change = SchemaChange(parts={built.key: (None, built.stored())})
    return Outcome(Verdict.APPLIED, evidence, record.result, record.model_dump())
