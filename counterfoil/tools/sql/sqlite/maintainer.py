"""The `Maintainer` for SQLite, whose only such statement is ANALYZE."""

from counterfoil.tools.sql.maintenance import Ending, Job
from counterfoil.tools.sql.rows import digest
from counterfoil.tools.sql.sqlite.connection import Connection
from counterfoil.tools.sql.statements import Statement


class SqliteMaintainer:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def plan(self, statement: Statement, effect: str) -> Job | None:
        self._connection.run_guarded(f"EXPLAIN {statement.sql}", ())
        return Job(kind="analyze", sql=statement.sql, before=self._statistics())

    def run(self, job: Job) -> list[str]:
        self._connection.run_guarded(job.sql, ())
        return []

    def settle(self, job: Job) -> Ending:
        if self._statistics() == job.before:
            return Ending(False, "The statistics are as they were.")
        return Ending(True, "The statistics have changed.")

    def _statistics(self) -> list[str]:
        run = self._connection.run
        exists = run("SELECT 1 FROM sqlite_schema WHERE name = 'sqlite_stat1'")
        return [digest(run("SELECT * FROM sqlite_stat1") if exists else ())]
