"""All that the ledger holds about one run, checkpoint, draft, plan or effect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

import anyio

from counterfoil.engine.core import runs
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import WHOLE, FieldGroup, Result, Span
from counterfoil.engine.core.run_titles import title_of
from counterfoil.engine.drafts.preview import DraftPreview, preview
from counterfoil.engine.effects import reconcile
from counterfoil.engine.effects.effect_row import EffectRow, effect_row
from counterfoil.engine.operations import recovery
from counterfoil.engine.rollback import plan as plans
from counterfoil.engine.rollback import plan_report
from counterfoil.engine.rollback.coverage import notes_of
from counterfoil.engine.rollback.plan_preview import preview_of
from counterfoil.engine.rollback.plan_report import RollbackResult
from counterfoil.engine.views import waits
from counterfoil.engine.views.changed_rows import ChangeInFull
from counterfoil.engine.views.effect_details import EffectDetails, effect_details
from counterfoil.engine.views.lists import RunRow, run_row, summary_of
from counterfoil.engine.views.status import waiting_row
from counterfoil.engine.views.waits import Wait
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.runs import Checkpoint
from counterfoil.ledger.states import UNSETTLED, ProposalStatus, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.values import clip, utc_time

MAX_WAIT_SECONDS = 45
_WAITS_OF_A_RUN = 5


class CheckpointRow(FieldGroup):
    """A checkpoint, with its notes in full."""

    checkpoint: str
    run: str
    label: str
    notes: str | None
    at: datetime


class WaitingInRun(Result):
    """Something of a run that waits, or the run itself."""

    id: str
    summary: str
    waits: Wait


class RunDetails(Result):
    """A run with all of its effects and checkpoints, oldest first."""

    row: RunRow
    notes: str | None
    summary_given: bool
    """Whether the summary is the agent's own."""
    owner: str | None
    labels: Mapping[str, str]
    closed: bool
    troubles: Sequence[str]
    rolls_back: str | None
    """For a rollback's own run: its target."""
    waiting: Sequence[WaitingInRun]
    effects: Sequence[EffectRow]
    checkpoints: Sequence[CheckpointRow]
    troubled_effects: frozenset[str]
    """The ids of the effects that are in doubt, or that a rollback failed to undo."""
    not_covered: Sequence[str] = ()
    """What the run's commands and calls did that has no effect."""
    net: ChangeInFull | None = None
    """Its net change, if that was asked for."""


class CheckpointDetails(Result):
    """A checkpoint, with the effects that its run has made since."""

    row: CheckpointRow
    effects: Sequence[EffectRow]
    net: ChangeInFull | None = None


class DraftDetails(Result):
    """A draft's preview. If the draft waits, also what for, and a summary of it."""

    preview: DraftPreview
    waits: Wait | None = None
    summary: str | None = None


class PlanDetails(Result):
    """A plan's preview or, once it has begun, its outcome. The rest is as in `DraftDetails`."""

    stage: RollbackResult
    waits: Wait | None = None
    summary: str | None = None


Details = RunDetails | CheckpointDetails | DraftDetails | PlanDetails | EffectDetails


async def wait_while_busy(engine: Engine, identifier: str, seconds: float) -> None:
    """Wait for up to `seconds` while something is running, scheduled or awaiting approval."""
    deadline = anyio.current_time() + min(seconds, MAX_WAIT_SECONDS)
    while anyio.current_time() < deadline:
        if not await engine.ledger.read(lambda tx: _is_busy(tx, identifier)):
            return
        await anyio.sleep(5 * reconcile.POLL_SECONDS)
        # The process that is doing the work may die meanwhile.
        await recovery.recover(engine)


def _is_busy(tx: LedgerTransaction, identifier: str) -> bool:
    kind = kind_of(identifier)
    if kind in ("plan", "draft"):
        status = tx.proposals[identifier].status
        return status in (ProposalStatus.RUNNING, ProposalStatus.AWAITING_APPROVAL)
    if kind == "effect":
        return tx.effects[identifier].state in (State.IN_FLIGHT, State.SCHEDULED)
    is_writing = State.IN_FLIGHT in tx.effects.doubtful_states(identifier)
    return kind == "run" and (is_writing or tx.runs[identifier].fence is not None)


async def details_of(
    engine: Engine, identifier: str, steps: Span = WHOLE, rows: Span | None = None
) -> Details:
    """Describe whatever a full id names, with only the given spans of steps and of rows."""
    match kind_of(identifier):
        case "run":
            return await engine.ledger.read(lambda tx: _run(engine, tx, identifier))
        case "checkpoint":
            return await engine.ledger.read(lambda tx: _checkpoint(tx, identifier))
        case "draft":
            return await engine.ledger.read(lambda tx: _draft(engine, tx, identifier, steps))
        case "plan":
            return await _plan(engine, identifier)
        case _:
            return await effect_details(engine, identifier, rows)


def _draft(engine: Engine, tx: LedgerTransaction, identifier: str, steps: Span) -> DraftDetails:
    draft, wait = tx.proposals[identifier], waits.of(engine, tx, identifier)
    summary = summary_of(tx, draft) if wait else None
    return DraftDetails(preview=preview(engine, tx, draft, steps), waits=wait, summary=summary)


async def _plan(engine: Engine, identifier: str) -> PlanDetails:
    proposal = await engine.ledger.read(lambda tx: tx.proposals[identifier])
    stage: RollbackResult
    if proposal.status in (ProposalStatus.RUNNING, ProposalStatus.DONE, ProposalStatus.FAILED):
        stage = await plan_report.report(engine, identifier)
    else:
        plan = await anyio.to_thread.run_sync(plans.load, engine.ledger.payloads(), proposal)
        stage = await engine.ledger.read(lambda tx: preview_of(tx, proposal, plan))

    def describe(tx: LedgerTransaction) -> PlanDetails:
        wait = waits.of(engine, tx, identifier)
        summary = summary_of(tx, proposal) if wait else None
        return PlanDetails(stage=stage, waits=wait, summary=summary)

    return await engine.ledger.read(describe)


def _run(engine: Engine, tx: LedgerTransaction, identifier: str) -> RunDetails:
    run, effects = tx.runs[identifier], tx.effects.of_run(identifier)
    waiting = [item for item in waits.everything(engine, tx) if item.run == identifier]
    waiting.sort(key=lambda item: item.wait.id != identifier)
    waiting_rows = [waiting_row(tx, item) for item in waiting[:_WAITS_OF_A_RUN]]
    in_doubt = (effect.id for effect in effects if effect.state in (*UNSETTLED, State.MISMATCHED))
    windows = tx.observations.of_run(identifier)
    commands = {w.id: tx.observations.command_of(w.id) if w.members else w.what for w in windows}
    return RunDetails(
        row=replace(run_row(tx, run), goal=title_of(tx, run)),
        notes=run.notes,
        summary_given=bool(run.summary),
        owner=run.owner,
        labels=run.labels,
        closed=run.closed,
        troubles=[clip(text, 400) for text in runs.troubles(tx, run).values()][:5],
        rolls_back=run.target,
        waiting=[
            WaitingInRun(id=row.id, summary=row.summary, waits=row.waits) for row in waiting_rows
        ],
        effects=[
            replace(effect_row(effect), command=commands.get(effect.intent.observed or ""))
            for effect in effects
        ],
        not_covered=notes_of(windows),
        checkpoints=[_checkpoint_row(point) for point in tx.runs.checkpoints(identifier)],
        troubled_effects=frozenset((*in_doubt, *run.stuck)),
    )


def _checkpoint_row(checkpoint: Checkpoint) -> CheckpointRow:
    return CheckpointRow(
        checkpoint=checkpoint.id,
        run=checkpoint.run,
        label=checkpoint.label,
        notes=checkpoint.notes,
        at=utc_time(checkpoint.at),
    )


def _checkpoint(tx: LedgerTransaction, identifier: str) -> CheckpointDetails:
    checkpoint = tx.runs.checkpoint(identifier)
    since = tx.effects.since(checkpoint.run, checkpoint.after)
    return CheckpointDetails(row=_checkpoint_row(checkpoint), effects=list(map(effect_row, since)))
