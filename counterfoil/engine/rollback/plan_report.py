"""Reporting the progress or the outcome of a rollback."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import Result
from counterfoil.engine.policy import invariants
from counterfoil.engine.rollback import plan as plans
from counterfoil.engine.rollback.plan import UNDOING, Plan, PlanConflict, PlanStep, Residue
from counterfoil.engine.rollback.plan_preview import PlanPreview, preview_of
from counterfoil.ledger.payloads import Payloads
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import LIVE, REVERSED, ProposalStatus, RunStatus, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.tool import EffectClass
from counterfoil.support.values import clip

_STATUS_WHEN_DONE: dict[str, Literal["undone", "compensated", "cancelled"]] = {
    "restore": "undone",
    "compensate": "compensated",
    "cancel": "cancelled",
}
_MAY_HAVE_HAPPENED = (*LIVE, State.UNDONE, State.COMPENSATED)


class RollbackProgress(Result):
    """A rollback that is still running."""

    status: Literal["running"]
    plan: str
    run: str | None
    """The run that holds the undos, once the first has begun."""
    target: str
    undone: int
    pending: int


class RollbackReport(Result):
    """How a rollback ended."""

    status: RunStatus
    """`recovered`, `partly_recovered` or `needs_attention`."""
    plan: str
    run: str | None
    """The run that holds the undos, if there were any. Rolling it back redoes the work."""
    target: str
    invariants: Sequence[str] = ()
    """The invariants that are broken. They are left out while an undo has failed."""
    can_redo: bool | None = None
    """None unless some effect was undone."""
    changed: bool
    totals: Mapping[str, int]
    """The number of steps, by their status."""
    steps: Sequence[PlanStep]
    """The failed steps come first, and then the blocked ones."""
    residue: Sequence[Residue]
    conflicts: Sequence[PlanConflict]
    not_covered: Sequence[str] = ()

    @property
    def is_unfinished(self) -> bool:
        """Whether some undo failed or was never reached."""
        return "failed" in self.totals or "blocked" in self.totals


RollbackResult = RollbackReport | RollbackProgress | PlanPreview
"""Where a rollback stands. It is a `PlanPreview` while the plan waits for approval."""


async def report(engine: Engine, given: str) -> RollbackResult:
    """Report on the rollback that a plan describes. `given` is its id, or a prefix of that."""
    payloads = engine.ledger.payloads()

    def gather(tx: LedgerTransaction) -> RollbackResult:
        proposal = tx.proposals[tx.complete(given, "plan")]
        plan = plans.load(payloads, proposal)
        if proposal.status is ProposalStatus.AWAITING_APPROVAL:
            return replace(preview_of(tx, proposal, plan), run=proposal.own_run)
        states = tx.effects.states(plan.to_undo)
        states.update(dict.fromkeys(plans.undone_in_part(tx, proposal, plan), State.UNDONE))
        if proposal.status in (ProposalStatus.DONE, ProposalStatus.FAILED):
            return _final_report(tx, payloads, proposal, plan, states)
        undone = sum(state in REVERSED for state in states.values())
        return RollbackProgress(
            status="running",
            plan=proposal.id,
            run=proposal.own_run,
            target=plan.request["target"],
            undone=undone,
            pending=len(states) - undone,
        )

    return await engine.ledger.read(gather)


def _final_report(
    tx: LedgerTransaction,
    payloads: Payloads,
    proposal: Proposal,
    plan: Plan,
    states: dict[str, State],
) -> RollbackReport:
    notes = (
        payloads.get_json(proposal.report) if proposal.report else {"problems": {}, "residue": {}}
    )
    finished = proposal.status is ProposalStatus.DONE
    steps = [_with_status(step, states, notes["problems"], finished) for step in plan.steps]
    steps.sort(key=lambda step: ("failed", "blocked", step["status"]).index(step["status"]))
    totals = Counter[str](step["status"] for step in steps)
    is_unfinished = "failed" in totals or "blocked" in totals
    broken = [] if is_unfinished else invariants.broken(tx.runs[plan.run])
    status = RunStatus.RECOVERED
    if is_unfinished or broken:
        status = RunStatus.NEEDS_ATTENTION
    elif plan.conflicts or any(step["action"] not in (*UNDOING, "keep") for step in plan.steps):
        status = RunStatus.PARTLY_RECOVERED
    can_redo, changed = _what_it_did(tx, proposal)
    return RollbackReport(
        status=status,
        plan=proposal.id,
        run=proposal.own_run,
        target=plan.request["target"],
        invariants=broken,
        can_redo=can_redo if totals.keys() & {"undone", "partly_undone"} else None,
        changed=changed or "cancelled" in totals,
        totals=totals,
        steps=steps,
        residue=_residue(plan, notes["residue"], steps),
        conflicts=plan.conflicts,
        not_covered=plan.not_covered,
    )


def _what_it_did(tx: LedgerTransaction, proposal: Proposal) -> tuple[bool, bool]:
    """Return whether any of a plan's undos can be reversed, and whether any changed something."""
    if proposal.own_run is None:
        return False, False
    undos = tx.effects.newest_first(run=proposal.own_run)
    can_redo = any(undo.intent.effect_class is not EffectClass.IRREVERSIBLE for undo in undos)
    return can_redo, tx.effects.any_change(proposal.own_run, _MAY_HAVE_HAPPENED)


def _with_status(
    step: PlanStep, states: dict[str, State], problems: dict[str, str], finished: bool
) -> PlanStep:
    effect = step["effect"]
    if step["action"] not in UNDOING:
        return {**step, "status": "skipped"}
    # A finished plan reports what it did, even if that has been redone since.
    if finished or states[effect] in REVERSED:
        status = _STATUS_WHEN_DONE[step["action"]]
        return {**step, "status": "partly_undone" if "left" in step else status}
    if effect in problems:
        return {**step, "status": "failed", "detail": clip(problems[effect], 600)}
    reason = "an undo that had to come first failed" if problems else "the rollback was interrupted"
    return {**step, "status": "blocked", "detail": reason}


def _residue(plan: Plan, found: dict[str, list[str]], steps: list[PlanStep]) -> list[Residue]:
    """Combine the residue that the plan predicted with what the undos found, by effect."""
    unreached = {step["effect"] for step in steps if step["status"] in ("failed", "blocked")}
    superseded = unreached | found.keys()
    predicted = [residue for residue in plan.residue if residue["effect"] not in superseded]
    return predicted + [
        {"effect": effect, "detail": clip(detail, 600)}
        for effect, details in found.items()
        if effect not in unreached
        for detail in details
    ]
