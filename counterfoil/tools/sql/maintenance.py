"""What each database provides for the statements that run outside a transaction."""

from typing import Literal, NamedTuple, Protocol

from pydantic import BaseModel

from counterfoil.tools.sql.statements import Statement


class Job(BaseModel):
    """Such a statement, and what tells afterwards whether it happened. Stored in undo data."""

    kind: Literal["build", "drop", "reindex", "analyze"]
    sql: str
    index: str = ""
    table: str = ""
    before: list[str] = []
    """What the statement changes, as it was: the ids of the table's indexes, or the statistics."""
    why_irreversible: str | None = None


class Ending(NamedTuple):
    """How a job ended."""

    has_happened: bool
    evidence: str


class Maintainer(Protocol):
    """Every call raises `Failure` if the database refuses it or does not answer."""

    def plan(self, statement: Statement, effect: str) -> Job | None:
        """Look up what a statement names. `None` if its IF EXISTS leaves it nothing to do."""

    def run(self, job: Job) -> list[str]:
        """End any transaction, and run the job. Returns the database's warnings."""

    def settle(self, job: Job) -> Ending:
        """Stop the job if it is still running, and remove whatever it left half made."""
