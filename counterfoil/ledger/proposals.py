"""Proposals: work that is written down before it is carried out."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from counterfoil.ledger.entries import Entries
from counterfoil.ledger.states import ProposalStatus
from counterfoil.ledger.store import Row, Sql, marks
from counterfoil.registry.values import canonical


@dataclass(frozen=True)
class Proposal:
    id: str
    run: str
    """The run that it is about. Its entries go on that run's chain."""
    caller: str
    created_at: float
    content: str
    """A payload: what will be done."""
    status: ProposalStatus = ProposalStatus.OPEN
    process: str | None = None
    """The process that is carrying it out."""
    own_run: str | None = None
    """For a plan: the run that holds its undo effects."""
    report: str | None = None
    """A payload: how the latest attempt went."""


def _proposal(row: Row) -> Proposal:
    fields = json.loads(row[0])
    return Proposal(**{**fields, "status": ProposalStatus(fields["status"])})


class Proposals:
    def __init__(self, sql: Sql, entries: Entries) -> None:
        self._sql = sql
        self._entries = entries

    def add(self, proposal: Proposal) -> Proposal:
        body = canonical(vars(proposal))
        self._sql.execute(
            "INSERT INTO proposals (id, run, status, body) VALUES (?, ?, ?, ?)",
            (proposal.id, proposal.run, proposal.status, body),
        )
        self._entries.append(proposal.run, "proposal", proposal.id, body)
        return proposal

    def update(self, proposal: Proposal, **changes: Any) -> Proposal:
        proposal = replace(proposal, **changes)
        self._sql.execute(
            "UPDATE proposals SET status = ?, body = ? WHERE id = ?",
            (proposal.status, canonical(vars(proposal)), proposal.id),
        )
        self._entries.append(proposal.run, "proposal", proposal.id, canonical(changes))
        return proposal

    def __getitem__(self, proposal: str) -> Proposal:
        (row,) = self._sql.execute("SELECT body FROM proposals WHERE id = ?", (proposal,))
        return _proposal(row)

    def newest_first(self, statuses: Sequence[str]) -> Iterator[Proposal]:
        query = f"SELECT body FROM proposals WHERE status IN ({marks(statuses)}) ORDER BY seq DESC"
        return map(_proposal, self._sql.execute(query, statuses))
