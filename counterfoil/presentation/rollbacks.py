"""The JSON of a plan and of its rollback."""

from collections.abc import Sequence

from counterfoil.engine.api.rollbacks import (
    PlanPreview,
    PlanStep,
    RollbackProgress,
    RollbackReport,
    RollbackResult,
)
from counterfoil.presentation import advice
from counterfoil.presentation.json_form import to_json
from counterfoil.presentation.paging import DIFF_CHARACTERS, Page
from counterfoil.support.values import Json, JsonObject, clip, counted

_LEFT_UNCERTAIN = (
    " The `uncertain` steps may be someone else's work, and stay. Tell the person, who can undo "
    "them with `counterfoil rollback --uncertain`."
)


def rollback_json(result: RollbackResult, page: Page) -> JsonObject:
    """Present a rollback at any stage: planned, running or ended."""
    match result:
        case PlanPreview():
            return _plan_json(result, page)
        case RollbackReport():
            return _report_json(result, page)
        case RollbackProgress():
            return {
                **to_json(result, undone={}, pending={}),
                "totals": {"undone": result.undone, "pending": result.pending},
                "steps": [],
                "residue": [],
                "next": advice.follow_it(result.plan),
            }


def _plan_json(plan: PlanPreview, page: Page) -> JsonObject:
    lists = page.cut(conflicts=plan.conflicts, residue=plan.residue, steps=_cut(plan.steps, page))
    if plan.status == "open":
        lists["next"] = _after_planning(plan)
    elif plan.status == "awaiting_approval":
        lists["next"] = advice.ask_and_stop(plan.plan)
    totals = {"totals": {**plan.totals, "residue": len(plan.residue)}}
    return to_json(plan, totals=totals, partial={}, conflicts=lists, residue={}, steps={})


def _after_planning(plan: PlanPreview) -> str:
    if plan.stopped and plan.partial:
        return "Its conflicts block every step, so nothing can be undone. Tell the person."
    if plan.stopped:
        return (
            f"{counted(len(plan.conflicts), 'conflict')} must be decided first. Compare the "
            "versions with show, then plan again: `keep` leaves an effect in place, and `partial` "
            "undoes all that is independent of the conflicts. `force` needs a person."
        )
    left = _LEFT_UNCERTAIN if "uncertain" in plan.totals else ""
    if not plan.undo_count:
        return f"There is nothing to undo.{left}"
    return f"Nothing has changed yet. To carry this out, call rollback(plan='{plan.plan}').{left}"


def _report_json(report: RollbackReport, page: Page) -> JsonObject:
    trouble = advice.on_broken(report.invariants)
    if report.is_unfinished:
        trouble = {
            "next": "Some effects still stand. Tell the person what failed; once its cause is "
            "gone, running the rollback again finishes it."
        }
    changed: dict[str, Json] = {"changed": report.changed}
    if not (report.changed or trouble):
        changed["next"] = why_nothing_changed(report)
    steps = _cut(report.steps, page)
    return to_json(
        report,
        invariants=trouble,
        changed=changed,
        totals={"totals": {**report.totals, "residue": len(report.residue)}},
        steps=page.cut(steps=steps, residue=report.residue, conflicts=report.conflicts),
        residue={},
        conflicts={},
    )


def why_nothing_changed(report: RollbackReport) -> str:
    """Explain a rollback that met no trouble, and yet changed nothing."""
    if report.totals.keys() <= {"skipped"} or report.residue or report.conflicts:
        return "Nothing was undone."
    return (
        "Nothing was changed, because this work was already gone. If it comes back, as from a "
        "stash or another branch, the same rollback undoes it."
    )


def _cut(steps: Sequence[PlanStep], page: Page) -> Sequence[PlanStep]:
    """A person sees all that a forced step would overwrite. A model gets the start of it."""
    if page.is_everything:
        return steps
    cut = [step.copy() for step in steps]
    for step in cut:
        # These only repeat `summary` and `detail`, for a table.
        step.pop("subject", None)
        step.pop("verb", None)
        step.pop("note", None)
        if "diff" in step:
            step["diff"] = clip(step["diff"], DIFF_CHARACTERS)
    return cut
