"""Runs and their checkpoints."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from counterfoil.ledger.entries import Entries
from counterfoil.ledger.narrow import claim, claim_new
from counterfoil.ledger.projects import EVERY_RUN, Scope
from counterfoil.ledger.states import RunKind, RunStatus
from counterfoil.ledger.store import Row, Sql, all_of, first, marks
from counterfoil.support.values import canonical


@dataclass(frozen=True)
class Run:
    """The record of one task. Its field names are stored."""

    id: str
    kind: RunKind
    goal: str
    caller: str
    started_at: float
    process: str
    """The process that last worked in the run."""
    status: RunStatus = RunStatus.ACTIVE
    notes: str | None = None
    owner: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    invariants: Sequence[str] = ()
    outcome: str | None = None
    """How the run ended or became idle: `completed`, `failed` or `abandoned`."""
    summary: str | None = None
    closed: bool = False
    """The run accepts no more writes."""
    rolled_back: bool = False
    """The latest action on the run was to roll back some or all of it."""
    wound_up: bool = False
    """The whole run has been rolled back. Ledgers store it under this name."""
    fence: str | None = None
    """The plan that is rolling the run back. No write starts meanwhile."""
    reconciler: str | None = None
    """The process that is reconciling the run's unknown effects on request."""
    stuck: Sequence[str] = ()
    """The effects that the run's latest rollback tried and failed to undo."""
    troubles: Mapping[str, str] = field(default_factory=dict)
    """Other problems for a person to look at, keyed by the draft, effect or invariant concerned."""
    target: str | None = None
    """For a rollback: what it rolls back."""
    project: str | None = None
    """None only for a run of format 1 that did nothing."""
    client: str | None = None
    """The name and version of the program that began the run."""
    conversation: str | None = None
    """The process of the single-client server whose agent last wrote in the run."""
    session: str | None = None
    """The client's conversation, if its hooks reported the run's prompt."""
    sender: str | None = None
    """The process of a later server that has taken over the run's scheduled effects."""


@dataclass(frozen=True)
class Checkpoint:
    """A named point in a run, to which it can be rolled back."""

    id: str
    run: str
    label: str
    notes: str | None
    at: float
    after: int
    """The sequence number of the last effect before it."""


def _run(row: Row) -> Run:
    return _parsed(row[0])


@lru_cache(maxsize=8)
def _parsed(body: str) -> Run:
    """Each write reads its run twice, and the run seldom changes."""
    fields = json.loads(body)
    return Run(**{**fields, "kind": RunKind(fields["kind"]), "status": RunStatus(fields["status"])})


class Runs:
    """The tables of runs and checkpoints, within one transaction."""

    def __init__(self, sql: Sql, entries: Entries) -> None:
        self._sql = sql
        self._entries = entries
        # Several checks ask for the run of each intent, while every other writer waits.
        self._already_read: dict[str, Run | None] = {}

    def add(self, run: Run) -> Run:
        claim_new(self._sql, "run", run.id)
        body = self._body_to_store(run)
        self._sql.execute(
            "INSERT INTO runs VALUES ((SELECT coalesce(max(seq), 0) + 1 FROM runs), ?, ?, ?, ?, ?)",
            (run.id, run.kind, run.status, run.caller, body),
        )
        # The project is not a column of `runs`. If it were, a server of format 1 would fail on the
        # INSERT above, and not with the clear message of `SQLITE_FENCE`.
        self._sql.execute("INSERT INTO run_projects VALUES (?, ?)", (run.id, run.project))
        self._entries.append(run.id, "run", run.id, body)
        return run

    def update(self, run: Run, **changes: Any) -> Run:
        """Change fields of a run and return the new value. `run` must be as currently stored."""
        changes = {name: value for name, value in changes.items() if getattr(run, name) != value}
        if not changes:
            return run
        run = replace(run, **changes)
        self._sql.execute(
            "UPDATE runs SET status = ?, body = ? WHERE id = ?",
            (run.status, self._body_to_store(run), run.id),
        )
        self._entries.append(run.id, "run", run.id, canonical(changes))
        return run

    def _body_to_store(self, run: Run) -> str:
        # A narrow transaction could not read the row back.
        self._already_read[run.id] = _run([body := canonical(vars(run))])
        return body

    def claim_next_of(self, caller: str) -> None:
        """Keep others from beginning a run for the caller's calls that name none."""
        claim(self._sql, "next run of", caller)

    def get(self, run: str) -> Run | None:
        if run not in self._already_read:
            rows = self._sql.execute("SELECT body FROM runs WHERE id = ?", (run,))
            self._already_read[run] = first(map(_run, rows))
        return self._already_read[run]

    def __getitem__(self, run: str) -> Run:
        if (found := self.get(run)) is None:
            raise KeyError(run)
        return found

    def newest_first(
        self, statuses: Sequence[str] = (), before: str | None = None, scope: Scope = EVERY_RUN
    ) -> Iterator[Run]:
        """Yield the runs in `scope` with any of `statuses`. `before` is a run's id, for paging."""
        where, values = all_of(
            {
                f"status IN ({marks(statuses)})": statuses or [None],
                "seq < (SELECT seq FROM runs WHERE id = ?)": [before or None],
                **scope.conditions("runs.id"),
            }
        )
        query = f"SELECT body FROM runs WHERE {where} ORDER BY seq DESC"
        return map(_run, self._sql.scan(query, values))

    def used_since(self, caller: str, since: float) -> list[Run]:
        """A caller's runs that have not ended and have had an entry since a time, oldest first."""
        ended = (RunStatus.COMPLETED, RunStatus.FAILED, RunStatus.ABANDONED)
        statuses = [status for status in RunStatus if status not in ended]
        rows = self._sql.execute(
            "SELECT body, chains.at FROM runs JOIN chains ON chains.run = runs.id "
            f"WHERE caller = ? AND status IN ({marks(statuses)}) ORDER BY seq",
            (caller, *statuses),
        )
        # The time is not in the query, which could then not be made ahead of the transaction.
        used = [_run(row) for row in rows if row[1] >= since]
        self._already_read.update((run.id, run) for run in used)
        return [run for run in used if not run.closed]

    def idle_since(self, since: float) -> list[Run]:
        """The active runs that have had no entry since a time."""
        query = "SELECT body FROM runs JOIN chains ON chains.run = runs.id "
        rows = self._sql.execute(f"{query} WHERE status = 'active' AND chains.at < ?", (since,))
        return [_run(row) for row in rows]

    def around(self, run: str, reach: int) -> list[Run]:
        """Return up to `reach` runs that began just before this one, and as many just after."""
        rows = self._sql.execute(
            "SELECT near.body FROM runs this JOIN runs near "
            "ON near.seq BETWEEN this.seq - ? AND this.seq + ? AND near.seq != this.seq "
            "WHERE this.id = ? ORDER BY near.seq",
            (reach, reach, run),
        )
        return [_run(row) for row in rows]

    def counts(self, scope: Scope) -> dict[str, int]:
        """Return how many of the runs in `scope` have each status."""
        where, values = all_of(scope.conditions("runs.id"))
        query = f"SELECT status, count(*) FROM runs WHERE {where} GROUP BY status"
        return {row[0]: row[1] for row in self._sql.execute(query, values)}

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        body = canonical(vars(checkpoint))
        self._sql.execute(
            "INSERT INTO checkpoints VALUES (?, ?, ?)", (checkpoint.id, checkpoint.run, body)
        )
        self._entries.append(checkpoint.run, "checkpoint", checkpoint.id, body)

    def checkpoint(self, checkpoint: str) -> Checkpoint:
        ((body,),) = self._sql.execute("SELECT body FROM checkpoints WHERE id = ?", (checkpoint,))
        return Checkpoint(**json.loads(body))

    def checkpoints(self, run: str) -> list[Checkpoint]:
        """Return a run's checkpoints, oldest first."""
        rows = self._sql.execute("SELECT body FROM checkpoints WHERE run = ?", (run,))
        found = [Checkpoint(**json.loads(row[0])) for row in rows]
        return sorted(found, key=lambda checkpoint: (checkpoint.after, checkpoint.at))
