"""A plan and its rollback, as text."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from counterfoil.cli.render.phrases import approval_lines, done_where, quoted_diff, tally
from counterfoil.cli.terminal import table
from counterfoil.engine.api.overview import Wait
from counterfoil.engine.api.rollbacks import (
    PlanPreview,
    PlanStep,
    RollbackProgress,
    RollbackReport,
    RollbackResult,
)
from counterfoil.presentation.rollbacks import why_nothing_changed

_MARKS = {
    "restore": "<",
    "compensate": "~",
    "cancel": "<",
    "stays": "!",
    "keep": "=",
    "uncertain": "?",
    "conflict": "x",
    "blocked": "-",
}
_PLANNED = {
    "restore": "to restore",
    "compensate": "to compensate",
    "cancel": "to cancel",
    "stays": "that cannot be undone",
    "keep": "kept",
    "uncertain": "uncertain",
    "conflict": "in conflict",
    "blocked": "blocked",
}


def rollback_lines(result: RollbackResult, wait: Wait | None = None) -> Iterator[str]:
    """Describe a rollback at any stage: planned, running or ended."""
    match result:
        case PlanPreview():
            yield from _plan(result, wait)
        case RollbackProgress():
            yield f"running: {result.undone:,} undone, {result.pending:,} pending."
        case RollbackReport():
            yield from _report(result)


def _plan(plan: PlanPreview, wait: Wait | None) -> Iterator[str]:
    goal = plan.parties.goal
    yield f'Plan {plan.plan} rolls back {plan.target} "{goal}"{done_where(plan.origin)}'
    # A conflict's reason can be long, so it gets a line of its own below the table.
    in_conflict = {conflict["effect"] for conflict in plan.conflicts}
    yield from _step_table(
        [
            {**step, "detail": "conflict"} if step["effect"] in in_conflict else step
            for step in plan.steps
            if step["action"] != "uncertain"
        ]
    )
    yield from _uncertain(plan.steps)
    for step in plan.steps:
        if "diff" in step:
            yield f"Forcing {step['effect']} changes today's contents like this:"
            yield from quoted_diff(step["diff"])
    yield from _conflicts_and_residue(plan)
    if plan.status == "awaiting_approval":
        yield from approval_lines(plan.approval_reasons, plan.tally, wait)
    elif plan.status != "open":
        yield f"It is {plan.status}. {plan.denial or ''}".rstrip()
    for near in plan.neighbouring_runs:
        yield f'Not included: {near["run"]} "{near["goal"]}", by the same caller at about that time'
    if plan.changes_nothing and any("already_gone" in step for step in plan.steps):
        yield "This work is already gone, so there is nothing to change."
    totals = tally((_PLANNED[action], number) for action, number in plan.totals.items())
    yield f"{totals or 'Nothing to undo'}. Nothing has changed yet."


def _report(report: RollbackReport) -> Iterator[str]:
    yield from _step_table(
        [step for step in report.steps if step["status"] in ("failed", "blocked")]
    )
    yield from _uncertain(report.steps)
    yield from _conflicts_and_residue(report)
    if report.status != "needs_attention" and not report.changed:
        yield why_nothing_changed(report)
        return
    yield f"{report.status}: {tally(report.totals.items()) or 'nothing to undo'}."
    yield from report.invariants
    if report.is_unfinished:
        yield "Remove the cause, then run the same rollback again to finish it."
    elif report.can_redo:
        yield f"To reverse this rollback: counterfoil rollback {report.run}"


def _uncertain(steps: Sequence[PlanStep]) -> Iterator[str]:
    if uncertain := [step for step in steps if step["action"] == "uncertain"]:
        yield "These may be someone else's work, and are left unless you pass --uncertain:"
        yield from _step_table(uncertain)


def _step_table(steps: Sequence[PlanStep]) -> Iterator[str]:
    """List steps. Those that a scan found stand under their command."""

    def cells(step: PlanStep) -> tuple[str, ...]:
        mark = step.get("status") or _MARKS[step["action"]]
        tool = () if "command" in step else (step["tool"],)
        return mark, step["effect"], *tool, step["summary"], step["detail"]

    for command, group in groupby(steps, lambda step: step.get("command")):
        if command is not None:
            yield f"  {command}"
        yield from table([cells(step) for step in group], "  " if command is None else "    ")


def _conflicts_and_residue(result: PlanPreview | RollbackReport) -> Iterator[str]:
    for conflict in result.conflicts:
        yield f"Conflict in {conflict['effect']}: {conflict['reason']}"
    for residue in result.residue:
        yield f"Residue of {residue['effect']}: {residue['detail']}"
    yield from (f"Not covered: {note}" for note in result.not_covered)
