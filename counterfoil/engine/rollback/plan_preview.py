"""A plan as it is shown before it is carried out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from counterfoil.engine.core.projects import Origin, origin_of
from counterfoil.engine.core.results import Result
from counterfoil.engine.policy.approval_requests import ApprovalTally, Parties, parties, tally
from counterfoil.engine.rollback.plan import (
    UNDOING,
    NeighbouringRun,
    Plan,
    PlanConflict,
    PlanStep,
    Residue,
)
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import ProposalStatus
from counterfoil.ledger.transactions import LedgerTransaction


class PlanPreview(Result):
    """What a rollback would do. Nothing has been undone yet."""

    plan: str
    status: ProposalStatus
    target: str
    run: str | None
    """The target's run. If an attempt was held for approval, the rollback's own run instead."""
    parties: Parties
    origin: Origin
    totals: Mapping[str, int]
    """The number of steps, by `Action`."""
    taken_back: int
    """How many of the target's effects had been undone already."""
    stopped: bool
    """Conflicts keep the plan from being carried out."""
    partial: bool
    """The plan was asked to undo all that is independent of its conflicts."""
    changes_nothing: bool
    closes_run: bool
    needs_approval: bool
    approval_reasons: Sequence[str]
    tally: ApprovalTally
    neighbouring_runs: Sequence[NeighbouringRun]
    conflicts: Sequence[PlanConflict]
    residue: Sequence[Residue]
    steps: Sequence[PlanStep]
    not_covered: Sequence[str] = ()
    """What changed during the run, and no rollback reaches."""
    denial: str | None = None
    other_runs: Sequence[str] = ()
    """The runs besides the target's that have effects in the plan."""

    @property
    def undo_count(self) -> int:
        """The number of effects that the plan would undo, compensate or cancel."""
        return sum(self.totals.get(action, 0) for action in UNDOING)


def preview_of(tx: LedgerTransaction, proposal: Proposal, plan: Plan) -> PlanPreview:
    """Describe a stored plan, with the current state of its approval."""
    undos = (step for step in plan.steps if step["action"] in UNDOING)
    return PlanPreview(
        plan=proposal.id,
        status=proposal.status,
        target=plan.request["target"],
        run=plan.run,
        parties=replace(parties(tx, proposal), goal=plan.goal),
        origin=origin_of(tx, tx.runs[plan.run]),
        totals=Counter(step["action"] for step in plan.steps),
        taken_back=plan.taken_back,
        stopped=plan.is_stopped,
        partial=plan.request["partial"],
        changes_nothing=all(step.get("already_gone") for step in undos),
        closes_run=plan.whole,
        needs_approval=bool(proposal.reasons),
        approval_reasons=proposal.reasons,
        tally=tally(tx, proposal),
        neighbouring_runs=plan.neighbours,
        conflicts=plan.conflicts,
        residue=plan.residue,
        steps=plan.steps,
        not_covered=plan.not_covered,
        other_runs=proposal.other_runs,
        denial=proposal.denial or None,
    )
