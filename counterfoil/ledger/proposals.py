"""Proposals: drafts and plans, which are written down before they are carried out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypedDict

from counterfoil.ledger.entries import Entries
from counterfoil.ledger.projects import EVERY_RUN, Scope
from counterfoil.ledger.states import PENDING, PROPOSAL_NEXT, Move, ProposalStatus
from counterfoil.ledger.store import Row, Sql, all_of, first, marks
from counterfoil.support.values import canonical

Via = Literal["terminal", "token", "client"]


class MidCommitHold(TypedDict):
    """Why a commit stopped for approval at a step that could not be previewed before its turn.

    `basis` identifies what the person was shown, so that they are asked again if it changes.
    """

    basis: str
    summary: str
    reason: str


class Approval(TypedDict):
    """One person's approval of the proposal's contents, which `digest` identifies."""

    digest: str
    by: str
    via: Via
    expires_at: float


@dataclass(frozen=True)
class Proposal:
    """A draft or a plan. The id's prefix tells which. Its field names are stored."""

    id: str
    run: str
    """The run that the proposal is about. Its entries go on that run's chain."""
    caller: str
    created_at: float
    expires_at: float
    digest: str = ""
    """A digest of exactly what will run. For a plan, it also names the payload that holds the plan.
    """
    source: str | None = None
    """The digest of a `Definition` that tells which configuration governs the proposal."""
    status: ProposalStatus = ProposalStatus.OPEN
    process: str | None = None
    """The process that is carrying the proposal out."""
    ended_at: float | None = None

    reasons: Sequence[str] = ()
    """Why the proposal needs a person's approval."""
    remedies: Sequence[str] = ()
    """Changes to the configuration that would allow such work without approval."""
    has_no_remedy: bool = False
    """No such change exists, and `remedies` only says so."""
    over_limit: bool = False
    """The proposal waits because its run's totals are over a limit."""
    asked: bool = False
    approvers: int = 1
    """How many different people have to approve."""
    approvals: Sequence[Approval] = ()
    lapsed: Sequence[str] = ()
    """The people whose approvals expired before the proposal could run."""
    last_approver: str | None = None
    """Who last approved. If the draft is then not carried out, this stays until it is dismissed."""
    question: str | None = None
    """The hash of the nonce that went with the question to the client. Empty once answered."""
    denial: str | None = None
    denied_by: str | None = None

    own_run: str | None = None
    """For a plan: the run that holds its undo effects."""
    other_runs: Sequence[str] = ()
    """For a plan: the runs besides `run` that it takes effects from."""
    report: str | None = None
    """For a plan: a payload that tells how the latest attempt went."""
    left: Mapping[str, str] = field(default_factory=dict)
    """For a finished plan: the effects that it left in place, wholly or partly, by its action."""

    call: str | None = None
    """For a draft made from a held call: that call."""
    length: int = 0
    host: str | None = None
    """The host on which a draft was staged, if one of its steps acts on something local to it."""
    reordered: bool = False
    """Some of a draft's steps are deferred to the end."""
    blind: Sequence[str] = ()
    """The targets on which a draft has an unchecked step. Later steps there cannot be checked."""
    findings: Mapping[str, MidCommitHold] = field(default_factory=dict)
    """By the position of the step."""
    totals: Mapping[str, float] = field(default_factory=dict)
    borrowed: Mapping[str, str] = field(default_factory=dict)
    """By position, the earlier effects that steps turned out to repeat."""
    restarted: Sequence[str] = ()
    """Partly applied effects of a draft's steps, which a commit undoes to run those steps again."""
    on_failure: str = "rollback"
    decision: str | None = None
    """What was decided when a step failed: `retry`, `rollback`, `keep` or `stop`."""
    problem: str | None = None
    rollback_cause: str | None = None
    """The failure for which a commit is rolled back. `problem` adds how that rollback went."""

    @property
    def is_unfinished(self) -> bool:
        return self.status in (*PENDING, ProposalStatus.RUNNING)


def _proposal(row: Row) -> Proposal:
    fields = json.loads(row[0])
    return Proposal(**{**fields, "status": ProposalStatus(fields["status"])})


class Proposals:
    """The table of drafts and plans, within one transaction. Lists are newest first."""

    def __init__(self, sql: Sql, entries: Entries, now: float) -> None:
        self._sql = sql
        self._now = now
        self._entries = entries

    def add(self, proposal: Proposal) -> Proposal:
        body = canonical(vars(proposal))
        self._sql.execute(
            "INSERT INTO proposals "
            "VALUES ((SELECT coalesce(max(seq), 0) + 1 FROM proposals), ?, ?, ?, ?, ?, ?)",
            (proposal.id, proposal.run, proposal.status, proposal.expires_at, proposal.call, body),
        )
        self._entries.append(proposal.run, "proposal", proposal.id, body)
        return proposal

    def move(self, proposal: Proposal, move: Move, **changes: Any) -> Proposal:
        """Change the status, and any other fields. Raises `KeyError` for an illegal move."""
        status = PROPOSAL_NEXT[proposal.status, move]
        ended_at = None if status in (*PENDING, ProposalStatus.RUNNING) else self._now
        moved = {"process": None, **changes, "status": status, "ended_at": ended_at}
        return self._change(proposal, moved)

    def update(self, proposal: Proposal, **changes: Any) -> Proposal:
        """Change fields other than the status, and return the new value."""
        assert "status" not in changes
        return self._change(proposal, changes)

    def _change(self, proposal: Proposal, changes: Mapping[str, Any]) -> Proposal:
        changes = {k: v for k, v in changes.items() if getattr(proposal, k) != v}
        if not changes:
            return proposal
        new = replace(proposal, **changes)
        self._sql.execute(
            "UPDATE proposals SET status = ?, expires_at = ?, call = ?, body = ? WHERE id = ?",
            (new.status, new.expires_at, new.call, canonical(vars(new)), new.id),
        )
        self._entries.append(new.run, "proposal", new.id, canonical(changes))
        return new

    def _where(self, condition: str, *values: object) -> Iterator[Proposal]:
        query = f"SELECT body FROM proposals WHERE {condition} ORDER BY seq DESC"
        return map(_proposal, self._sql.execute(query, values))

    def __getitem__(self, proposal: str) -> Proposal:
        (found,) = self._where("id = ?", proposal)
        return found

    def newest_first(
        self, statuses: Sequence[str], before: str | None = None, scope: Scope = EVERY_RUN
    ) -> Iterator[Proposal]:
        """Yield the proposals in `scope` with any of `statuses`. `before` is an id, for paging."""
        where, values = all_of(
            {
                f"status IN ({marks(statuses)})": statuses,
                "seq < (SELECT seq FROM proposals WHERE id = ?)": [before],
                **scope.conditions("proposals.run"),
            }
        )
        query = f"SELECT body FROM proposals WHERE {where} ORDER BY seq DESC"
        return map(_proposal, self._sql.scan(query, values))

    def due_to_expire(self, now: float) -> list[Proposal]:
        """Return the pending proposals that are due to expire."""
        return list(self._where(f"status IN ({marks(PENDING)}) AND expires_at <= ?", *PENDING, now))

    def approved_but_not_done(self) -> list[Proposal]:
        """Return the proposals that went stale, failed or expired after a person approved them."""
        ended = (ProposalStatus.OPEN, ProposalStatus.FAILED, ProposalStatus.EXPIRED)
        condition = f"status IN ({marks(ended)}) AND body LIKE ?"
        return list(self._where(condition, *ended, '%"last_approver":"%'))

    def of_run(self, run: str) -> list[Proposal]:
        return list(self._where("run = ?", run))

    def holding(self, call: str) -> Proposal | None:
        """Return the latest draft that was made from this held call."""
        return first(self._where("call = ?", call))
