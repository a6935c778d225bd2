"""Reporting the progress or the outcome of a commit."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Literal

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import Listing, Result, Span, take
from counterfoil.engine.drafts.step_order import run_order
from counterfoil.engine.effects import write_result
from counterfoil.engine.effects.draft_status import latest_effects
from counterfoil.engine.policy import invariants
from counterfoil.engine.policy.approval_requests import ApprovalTally, tally
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import ACCEPTED, LIVE, REVERSED, ProposalStatus, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, counted

CommitStatus = Literal["running", "awaiting_approval", "committed", "scheduled"]


class CommittedStep(Result):
    """A step of a draft, with the effect that it has become."""

    step: str
    effect: str
    tool: str
    state: State
    summary: str
    result: Json
    """The tool's own result, without its diff. None unless the effect is applied."""
    repeats: str | None = None
    duplicate: bool = False
    """An earlier call had made this effect, so the commit did not make it again."""


class CommitTotals(Result):
    """How many steps a draft has, and how many of them have an effect so far."""

    steps: int
    effects: int


class CommitReport(Result):
    """Where a commit stands."""

    status: CommitStatus
    """`scheduled` means committed, with some step still waiting out its delay."""
    draft: str
    run: str
    totals: CommitTotals
    effects: Listing[CommittedStep]
    approval_reasons: Sequence[str] | None = None
    """This and `tally` are None unless the draft waits for approval."""
    tally: ApprovalTally | None = None
    due_at: datetime | None = None
    """When the last scheduled step is due."""
    invariants: Sequence[str] = ()
    """The invariants that are broken after the commit."""


async def report(engine: Engine, given: str, span: Span) -> CommitReport:
    """Say where the commit of a draft stands. Raises a `Failure` if it has failed."""

    def gather(tx: LedgerTransaction) -> CommitReport:
        draft = tx.proposals[tx.complete(given, "draft")]
        steps, effects = run_order(tx.steps.of(draft.id)), latest_effects(tx, draft.id)
        effects.update(
            (int(position), tx.effects[effect]) for position, effect in draft.borrowed.items()
        )
        done = [(step.name, effects[step.position]) for step in steps if step.position in effects]
        if draft.status is ProposalStatus.FAILED:
            raise _failure(draft, done)
        lapsed = [effect for _, effect in done if effect.state not in ACCEPTED]
        if draft.status is ProposalStatus.DONE and lapsed:
            raise _no_longer_committed(draft, lapsed, len(done))
        wanted, has_more = take(done, span)
        running = CommitReport(
            status="running",
            draft=draft.id,
            run=draft.run,
            totals=CommitTotals(steps=draft.length, effects=len(done)),
            effects=Listing([_row(engine, draft, *step) for step in wanted], has_more),
        )
        if draft.status is ProposalStatus.AWAITING_APPROVAL:
            return replace(
                running,
                status="awaiting_approval",
                approval_reasons=draft.reasons,
                tally=tally(tx, draft),
            )
        if draft.status is not ProposalStatus.DONE:
            return running
        scheduled = [effect for _, effect in done if effect.state is State.SCHEDULED]
        return replace(
            running,
            status="scheduled" if scheduled else "committed",
            due_at=write_result.due_time(scheduled[-1]) if scheduled else None,
            invariants=invariants.broken(tx.runs[draft.run]),
        )

    return await engine.ledger.read(gather)


def _row(engine: Engine, draft: Proposal, step: str, effect: Effect) -> CommittedStep:
    result = write_result.tool_result(engine, effect) if effect.state is State.APPLIED else None
    if isinstance(result, dict):
        # The preview has shown the diffs.
        result = {name: value for name, value in result.items() if name != "diff"}
    return CommittedStep(
        step=step,
        effect=effect.id,
        tool=effect.intent.tool,
        state=effect.state,
        summary=effect.intent.summary,
        result=result,
        repeats=effect.intent.repeats,
        duplicate=effect.intent.draft != draft.id,
    )


def _no_longer_committed(draft: Proposal, lapsed: list[Effect], steps: int) -> Failure:
    """Return the error for a committed draft whose step was undone since, or failed when due."""
    undone = all(effect.state in REVERSED for effect in lapsed)
    return Failure(
        "already_undone" if undone else "commit_failed",
        f"{draft.id} was committed, but {lapsed[0].id} ({lapsed[0].intent.summary}) is now "
        f"{lapsed[0].state}.",
        state=f"{steps - len(lapsed):,} of its {counted(steps, 'step')} stand.",
        hint=f"Look with show(id='{draft.id}') before staging it again.",
    )


def _failure(draft: Proposal, done: list[tuple[str, Effect]]) -> Failure:
    """Return the error for a failed commit, which lists the steps that are still in place."""
    in_place = [
        f"'{name}' ({effect.id}) is {effect.state}" for name, effect in done if effect.state in LIVE
    ]
    if not in_place:
        undone = sum(effect.state in (State.UNDONE, State.COMPENSATED) for _, effect in done)
        state = f"None of its steps stands; {counted(undone, 'step')} had to be undone."
        hint, advice = "Remove the cause, then stage a new draft.", ""
    else:
        more = f", and {len(in_place) - 20:,} more" if len(in_place) > 20 else ""
        state = (
            f"Of its {counted(draft.length, 'step')}, {'; '.join(in_place[:20])}{more}. "
            f"The run {draft.run} is needs_attention."
        )
        hint = (
            "Tell the person. Once the cause is gone, commit_draft goes on from here; "
            f"or plan_rollback(target='{draft.id}') shows how to undo it."
        )
        advice = f"Finish it with `counterfoil commit {draft.id}`; or use `rollback` or `discard`."
    message = f"The commit of {draft.id} failed (decision: {draft.decision}). {draft.problem}"
    return Failure("commit_failed", message, state=state, hint=hint, for_a_person=advice)
