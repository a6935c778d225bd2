"""The windows in which another program's changes count as an agent's, and clients' sessions."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal

from counterfoil.ledger.projects import Scope
from counterfoil.ledger.store import Row, Sql, first
from counterfoil.support.values import canonical

ObservationKind = Literal["command", "edit", "own_call", "other_call", "outside"]
"""`own_call` is a call of one of our tools, and `other_call` of another server's. `outside` is no
window: it lists what a scan found changed while none was open."""

_KEPT_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Observation:
    """One command or call of a client, and what is known of it. Its field names are stored."""

    id: str
    kind: ObservationKind
    project: str
    began_at: float
    run: str | None = None
    what: str = ""
    """The command, or the name of the client's tool."""
    paths: Sequence[str] = ()
    """The files that an edit names."""
    foreseen: Mapping[str, str] = field(default_factory=dict)
    """A digest of what an edit says that each of its files will hold, if it says so for all."""
    is_exact: bool = False
    """The client writes just what its edit says, so anything else is another's work."""
    session: str | None = None
    call: str = ""
    """What the client's later event is matched by."""
    subagent: str | None = None
    effect: str | None = None
    """The effect of the `run_command` call, if we ran the command ourselves."""
    process: str | None = None
    """The process that waits for the command. A hook's does not, so it has only the lease."""
    lease_until: float | None = None
    sources: Mapping[str, str] = field(default_factory=dict)
    """The digests of the sources of the backends that undo what is found, by target."""
    ended_at: float | None = None
    is_late: bool = False
    """Something other than its own end closed it."""
    has_effects: bool = False
    has_unsaved: bool = False
    """It changed something that no effect undoes, or may have."""
    not_covered: Sequence[str] = ()
    changed_at: Mapping[str, float] = field(default_factory=dict)
    """For `outside`: when each resource was changed, by its name."""
    members: Sequence[str] = ()
    """If it stands for a time in which several windows were open: their ids, oldest first."""
    shares: Sequence[str] = ()
    """The ids of the observations that it is a member of, which may be in other runs."""


@dataclass(frozen=True)
class Session:
    """One conversation in a client. It is no part of the record, and an export leaves it out."""

    id: str
    project: str
    goal: str
    """The latest prompt."""
    client: str | None = None
    run: str | None = None
    """The prompt's run, once it has one."""
    worked_at: float | None = None
    """When a scan last succeeded."""
    problem: str | None = None
    """Why the latest scan failed, if it did."""


def _observations(rows: Iterable[Row]) -> list[Observation]:
    return [Observation(**json.loads(row[0])) for row in rows]


class Observations:
    """The tables of observations and sessions, within one transaction."""

    def __init__(self, sql: Sql, now: float) -> None:
        self._sql = sql
        self._now = now

    def put(self, observation: Observation) -> None:
        """Store an observation. One that has ended with nothing to tell is not kept."""
        it = observation
        self._sql.execute("DELETE FROM observations WHERE id = ?", (it.id,))
        if it.ended_at is None or it.is_late or it.has_effects or it.not_covered or it.changed_at:
            row = (it.id, it.project, it.run, it.began_at, int(it.ended_at is None))
            body = canonical(vars(it))
            self._sql.execute("INSERT INTO observations VALUES (?, ?, ?, ?, ?, ?)", (*row, body))

    def _where(self, condition: str, *values: object) -> list[Observation]:
        query = f"SELECT body FROM observations WHERE {condition} ORDER BY at"
        return _observations(self._sql.execute(query, values))

    def get(self, identifier: str) -> Observation | None:
        return first(self._where("id = ?", identifier))

    def command_of(self, identifier: str) -> str:
        """Return the command, or the name of the client's tool, that an observation is of."""
        if (found := self.get(identifier)) is None:
            return ""
        return " or ".join(filter(None, map(self.command_of, found.members))) or found.what

    def open_in(self, project: str) -> list[Observation]:
        """Return a project's open observations, oldest first."""
        return self._where("project = ? AND is_open = 1", project)

    def of_run(self, run: str) -> list[Observation]:
        return self._where("run = ?", run)

    def in_runs_since(self, since: float, scope: Scope) -> list[Observation]:
        """Return the observations that began after a time, in the runs of a scope."""
        conditions = {"run IS NOT NULL AND at > ?": [since], **scope.conditions("observations.run")}
        return self._where(" AND ".join(conditions), *chain(*conditions.values()))

    def outside_since(self, project: str, since: float) -> list[Observation]:
        """Return what scans since a time have found changed while no window was open."""
        return self._where("project = ? AND at >= ? AND run IS NULL", project, since)

    def session(self, identifier: str) -> Session | None:
        row = first(self._sql.execute("SELECT body FROM sessions WHERE id = ?", (identifier,)))
        return Session(**json.loads(row[0])) if row else None

    def put_session(self, session: Session) -> None:
        self._sql.execute(
            "INSERT INTO sessions VALUES (?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET at = excluded.at, body = excluded.body",
            (session.id, self._now, canonical(vars(session))),
        )

    def sessions(self) -> list[Session]:
        """Return the sessions of the last month, the most recently used first."""
        rows = self._sql.execute("SELECT body FROM sessions ORDER BY at DESC")
        return [Session(**json.loads(row[0])) for row in rows]

    def forget_old(self, project: str) -> None:
        """Drop the sessions, and the lists of outside changes, that are over a month old."""
        before = self._now - _KEPT_SECONDS
        self._sql.execute("DELETE FROM sessions WHERE at < ?", (before,))
        old = "project = ? AND at < ? AND run IS NULL"
        self._sql.execute(f"DELETE FROM observations WHERE {old}", (project, before))
