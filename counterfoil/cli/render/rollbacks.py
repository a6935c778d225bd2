"""A plan and its rollback, as text."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from counterfoil.cli.render.phrases import approval_lines, done_where, quoted_diff, tally
from counterfoil.cli.render.plan_steps import part_lines, step_table
from counterfoil.engine.api.overview import Wait
from counterfoil.engine.api.rollbacks import (
    PlanConflict,
    PlanPreview,
    PlanStep,
    RollbackProgress,
    RollbackReport,
    RollbackResult,
)
from counterfoil.presentation.rollbacks import why_nothing_changed
from counterfoil.support.values import counted

_PLANNED = {
    "compensate": "to offset",
    "cancel": "to cancel",
    "stays": "that cannot be undone",
    "keep": "kept",
    "uncertain": "uncertain",
    "conflict": "in conflict",
    "blocked": "waiting on a conflict",
}


def rollback_lines(result: RollbackResult, wait: Wait | None = None) -> Iterator[str]:
    """Describe a rollback at any stage: planned, running or ended."""
    return Narration().lines(result, wait)


class Narration:
    """Describes the stages of one rollback, and tells each conflict, diff and note only once.

    `way_back` is the command that reverses the rollback, if there is one besides `rollback`.
    """

    def __init__(self, way_back: str | None = None) -> None:
        self._way_back = way_back
        self._told: set[tuple[str, ...]] = set()

    def _once(self, lines: Iterable[str]) -> Sequence[str]:
        is_new = (passage := tuple(lines)) not in self._told
        self._told.add(passage)
        return passage if is_new else ()

    def lines(self, result: RollbackResult, wait: Wait | None = None) -> Iterator[str]:
        match result:
            case PlanPreview():
                yield from self._plan(result, wait)
            case RollbackProgress():
                yield f"running: {result.undone:,} undone, {result.pending:,} pending."
            case RollbackReport():
                yield from self._report(result)

    def conflict(self, conflict: PlanConflict, steps: Sequence[PlanStep]) -> Sequence[str]:
        effect, reason = conflict["effect"], conflict["reason"]
        summary = next(_summary(step) for step in steps if step["effect"] == effect)
        parts = conflict.get("parts", [])
        others = [part for part in parts if not reason.startswith(f"{part['name']} ")]
        unlisted = conflict.get("part_count", 0) - len(parts)
        lines = [f"Conflict in {effect} ({summary}): {reason}"]
        lines += part_lines(others, unlisted, "  ")
        if conflict.get("divisible"):
            lines.append("  The rest of that change can be undone.")
        return self._once(lines)

    def forced(self, what: str, diff: str) -> Sequence[str]:
        heading = f"Undoing {what} anyway replaces what is there now (-) with this (+):"
        return self._once((heading, *quoted_diff(diff)))

    def _plan(self, plan: PlanPreview, wait: Wait | None) -> Iterator[str]:
        others = f", and {counted(len(plan.other_runs), 'other run')}" if plan.other_runs else ""
        yield f"Plan {plan.plan} rolls back {work_of(plan)}{others}"
        # An open conflict is told below the table, since its reason can be long.
        settled = {each["effect"] for each in plan.conflicts if each.get("settled")}
        steps = [
            _without_conflict(step, plan.conflicts)
            for step in plan.steps
            if step["action"] != "conflict" or step["effect"] in settled
        ]
        yield from step_table([step for step in steps if step["action"] != "uncertain"])
        yield from self._uncertain(plan.steps)
        for step in plan.steps:
            if "diff" in step:
                yield from self.forced(step["effect"], step["diff"])
        yield from self._notes(plan)
        if plan.status == "awaiting_approval":
            yield from approval_lines(plan.approval_reasons, plan.tally, wait)
        elif plan.status != "open":
            yield f"It is {plan.status}. {plan.denial or ''}".rstrip()
        for near in () if self._way_back else plan.neighbouring_runs:
            when = "by the same caller at about that time"
            yield from self._once([f'Not included: {near["run"]} "{near["goal"]}", {when}'])
        is_gone = plan.changes_nothing and any("already_gone" in step for step in plan.steps)
        if is_gone and not (plan.residue or plan.conflicts):
            yield "This work is already gone, so there is nothing to change."
        kinds = Counter(_planned(step, settled) for step in plan.steps)
        yield f"{tally(kinds.items()) or 'Nothing to undo'}. Nothing has changed yet."

    def _report(self, report: RollbackReport) -> Iterator[str]:
        failed = [step for step in report.steps if step["status"] in ("failed", "blocked")]
        yield from step_table(failed)
        yield from self._uncertain(report.steps)
        for step in report.steps:
            if step["status"] == "partly_undone":
                stays = counted(step["left_count"], "part")
                yield f"{stays} of {step['effect']} ({_summary(step)}) still in place."
        yield from self._notes(report)
        if report.status != "needs_attention" and not report.changed:
            yield why_nothing_changed(report)
            return
        totals = Counter(map(_outcome, report.steps))
        yield f"{report.status}: {tally(totals.items()) or 'nothing to undo'}."
        yield from report.invariants
        if report.is_unfinished:
            yield "Remove the cause, then run the same command again to finish it."
        elif report.can_redo:
            yield f"To reverse this: counterfoil {self._way_back or f'rollback {report.run}'}"

    def _uncertain(self, steps: Sequence[PlanStep]) -> Sequence[str]:
        uncertain = [step for step in steps if step["action"] == "uncertain"]
        heading = "These may be someone else's work, and are left unless you pass --uncertain:"
        return self._once((heading, *step_table(uncertain))) if uncertain else ()

    def _notes(self, result: PlanPreview | RollbackReport) -> Iterator[str]:
        for conflict in result.conflicts:
            yield from self.conflict(conflict, result.steps)
        # A plan's table already says why such a step stays.
        staying = {step["effect"] for step in result.steps if step["action"] == "stays"}
        for residue in result.residue:
            lines = self._once([f"Left behind by {residue['effect']}: {residue['detail']}"])
            if not (isinstance(result, PlanPreview) and residue["effect"] in staying):
                yield from lines
        for note in result.not_covered:
            yield from self._once([f"Not covered: {note}"])


def work_of(plan: PlanPreview) -> str:
    """Name a plan's target, and say where its work was done."""
    return f'{plan.target} "{plan.parties.goal}"{done_where(plan.origin)}'


def _summary(step: PlanStep) -> str:
    return step.get("redoes") or step["summary"]


def _without_conflict(step: PlanStep, conflicts: Sequence[PlanConflict]) -> PlanStep:
    """Take out of a step what its conflict tells."""
    if step["action"] == "conflict":
        return {**step, "action": "keep", "detail": "see its conflict"}
    for conflict in conflicts if "left" in step else ():
        if conflict["effect"] == step["effect"]:
            left = [part for part in step["left"] if part not in conflict.get("parts", ())]
            count = step["left_count"] - conflict.get("part_count", 0)
            return {**step, "left": left, "left_count": count}
    return step


def _planned(step: PlanStep, settled: set[str]) -> str:
    if step["action"] == "conflict" and step["effect"] in settled:
        return _PLANNED["keep"]
    if step["action"] != "restore":
        return _PLANNED[step["action"]]
    return f"to {'redo' if 'redoes' in step else 'undo'}{' in part' * ('left' in step)}"


def _outcome(step: PlanStep) -> str:
    done = "redone" if "redoes" in step else "undone"
    words = {"undone": done, "partly_undone": f"partly {done}", "skipped": "left in place"}
    return words.get(step["status"], step["status"])
