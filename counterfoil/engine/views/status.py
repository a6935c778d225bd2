"""The ledger's overall condition: what waits, what is paused, and how much is stored."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache

from counterfoil.engine.core import runs
from counterfoil.engine.core.caller import CallerName
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.projects import Origin, origin_of
from counterfoil.engine.core.results import Result
from counterfoil.engine.core.run_titles import title_of
from counterfoil.engine.effects import quota
from counterfoil.engine.effects.effect_row import EffectRow, effect_row
from counterfoil.engine.effects.quota import Usage
from counterfoil.engine.policy import approval_requests
from counterfoil.engine.policy.approval_requests import ApprovalTally
from counterfoil.engine.views import waits
from counterfoil.engine.views.lists import RunRow, run_row, summary_of
from counterfoil.engine.views.waits import Group, Wait, Waiting
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.observations import Session
from counterfoil.ledger.states import RunStatus
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.values import clip, fingerprint, utc_time


class WaitingRow(Result):
    """Something that waits, what it waits for, and whose work it is."""

    id: str
    group: Group
    run: str
    goal: str
    agent: str
    origin: Origin
    waits: Wait
    denied_by: str | None = None
    summary: str
    reasons: Sequence[str] | None = None
    """Why approval is needed. This and `tally` are None outside the group `approval`."""
    tally: ApprovalTally | None = None


class TroubledRun(Result):
    """A run that needs attention, with the first few reasons."""

    row: RunRow
    troubles: Sequence[str]


class CaptureRow(Result):
    """How the recording of one client's own work is going."""

    client: str | None
    worked_at: datetime | None
    """When a scan last succeeded."""
    problem: str | None
    """Why the latest scan failed, if it did."""


class Status(Result):
    """The condition of the projects that the caller means."""

    ledger: str
    projects: Sequence[str | None]
    """Empty if the caller means all projects."""
    runs: Mapping[str, int]
    """The number of runs with each status."""
    paused: Sequence[str]
    usage: Usage
    waiting: Sequence[WaitingRow]
    waiting_here: int
    """How many things wait for a person in these projects, and `waiting_elsewhere` in others."""
    waiting_elsewhere: int
    awaiting_approval: Sequence[WaitingRow]
    scheduled: Sequence[EffectRow]
    unknown: Sequence[EffectRow]
    needs_attention: Sequence[TroubledRun]
    capture: Sequence[CaptureRow] = ()


class PauseRow(Result):
    """A pause that is in force. With neither `run` nor `tool`, it covers every write."""

    scope: str
    run: str | None
    tool: str | None


class Pulse(Result):
    """Just enough to tell whether a view of the ledger is out of date."""

    version: str
    """It changes whenever the ledger does, or anything that waits."""
    waiting: int
    """How many things wait for a person."""
    pauses: Sequence[PauseRow]


def status(engine: Engine, tx: LedgerTransaction) -> Status:
    found, is_here = waits.everything(engine, tx), cache(tx.is_in_focus)
    rows = [waiting_row(tx, item) for item in found if is_here(item.run)]
    for_a_person = Counter(is_here(item.run) for item in found if item.wait.needs_a_person)
    troubled = [RunStatus.NEEDS_ATTENTION, RunStatus.RECONCILING]

    def effects(group: Group) -> list[EffectRow]:
        return [effect_row(tx.effects[row.id]) for row in rows if row.group == group]

    return Status(
        ledger=engine.ledger.store.location,
        projects=[tx.projects.name_of(project) for project in tx.focus.projects or ()],
        runs=tx.runs.counts(tx.focus),
        paused=[str(pause) for pause in tx.pauses.all()],
        usage=quota.usage(engine, tx),
        waiting=rows,
        waiting_here=for_a_person[True],
        waiting_elsewhere=for_a_person[False],
        awaiting_approval=[row for row in rows if row.group == "approval"],
        scheduled=effects("scheduled"),
        unknown=effects("unknown"),
        needs_attention=[
            TroubledRun(row=run_row(tx, run), troubles=list(runs.troubles(tx, run).values())[:5])
            for run in list(tx.runs.newest_first(troubled, scope=tx.focus))
        ],
        capture=_capture(tx),
    )


def _capture(tx: LedgerTransaction) -> list[CaptureRow]:
    by_client: defaultdict[str | None, list[Session]] = defaultdict(list)
    for session in tx.observations.sessions():
        is_here = tx.focus.projects is None or session.project in tx.focus.projects
        if is_here and (session.worked_at or session.problem):
            by_client[session.client].append(session)
    rows = []
    for client, sessions in by_client.items():
        worked_at = max(session.worked_at or 0 for session in sessions)
        when = utc_time(worked_at) if worked_at else None
        rows.append(CaptureRow(client=client, worked_at=when, problem=sessions[0].problem))
    return rows


def waiting_row(tx: LedgerTransaction, item: Waiting) -> WaitingRow:
    run, identifier = tx.runs[item.run], item.wait.id
    goal = clip(title_of(tx, run), 300)
    row = WaitingRow(
        id=identifier,
        group=item.group,
        run=run.id,
        goal=goal,
        agent=CallerName.parse(run.caller).user,
        origin=origin_of(tx, run),
        waits=item.wait,
        summary=goal,
    )
    if identifier == run.id:
        return row
    if kind_of(identifier) == "effect":
        return replace(row, summary=tx.effects[identifier].intent.summary)
    proposal = tx.proposals[identifier]
    parties = approval_requests.parties(tx, proposal)
    row = replace(
        row, agent=parties.agent, denied_by=parties.denied_by, summary=summary_of(tx, proposal)
    )
    if item.group != "approval":
        return row
    return replace(row, reasons=proposal.reasons, tally=approval_requests.tally(tx, proposal))


def pulse(engine: Engine, tx: LedgerTransaction) -> Pulse:
    found = [item.wait for item in waits.everything(engine, tx)]
    return Pulse(
        # A process that dies, or time that passes, changes what waits without adding an entry.
        version=fingerprint([tx.entries.count(), repr(found)]),
        waiting=sum(wait.needs_a_person for wait in found),
        pauses=[
            PauseRow(scope=str(pause), run=pause.run, tool=pause.tool) for pause in tx.pauses.all()
        ],
    )
