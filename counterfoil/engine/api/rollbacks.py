"""Planning a rollback, and carrying the plan out."""

from dataclasses import replace

from counterfoil.engine.api.access import PEOPLE, Operations, allowed_for
from counterfoil.engine.core.results import Progress
from counterfoil.engine.operations import recovery, undo_redo
from counterfoil.engine.operations.undo_redo import NextStep
from counterfoil.engine.rollback import plan_report, plan_runner, planner
from counterfoil.engine.rollback.plan import Part, PlanConflict, PlanStep, Residue
from counterfoil.engine.rollback.plan_preview import PlanPreview
from counterfoil.engine.rollback.plan_report import RollbackProgress, RollbackReport, RollbackResult
from counterfoil.engine.rollback.selection import Request
from counterfoil.engine.views.rollback_context import RollbackContext, context_of, part_names
from counterfoil.ledger.tokens import Role

__all__ = [
    "NextStep",
    "Part",
    "PlanConflict",
    "PlanPreview",
    "PlanStep",
    "Request",
    "Residue",
    "RollbackContext",
    "RollbackProgress",
    "RollbackReport",
    "RollbackResult",
    "Rollbacks",
]


class Rollbacks(Operations):
    """Operations that undo work. To redo it, roll back the rollback's own run."""

    @allowed_for(Role.AGENT, Role.OPERATOR)
    async def plan(self, request: Request, when: str | None = None) -> PlanPreview:
        """Work out how to undo a target, and store that as a plan. Nothing outside changes.

        `when` gives the request's `since` as a duration or a time. For `last` it then covers the
        caller's other runs too.
        """
        if when is not None:
            # Imported here, because it loads pydantic, which a person's commands do without.
            from counterfoil.support.times import parse_when

            since = parse_when(when, self._engine.ledger.clock())
            request = replace(request, since=since, other_runs=request.target == "last")
        await recovery.recover(self._engine)
        return await planner.plan_rollback(self._engine, request)

    @allowed_for(Role.OPERATOR)
    async def next_undo(self, choices: Request) -> NextStep:
        """Give these choices their target: the project's latest run that still stands."""
        await recovery.recover(self._engine)
        return await undo_redo.next_undo(self._engine, choices)

    @allowed_for(Role.OPERATOR)
    async def next_redo(self, choices: Request) -> NextStep:
        """Give these choices their target: the project's latest undo, if no work came after it."""
        await recovery.recover(self._engine)
        return await undo_redo.next_redo(self._engine, choices)

    @allowed_for(Role.OPERATOR)
    async def overwrites(self, request: Request) -> dict[str, planner.Overwrite]:
        """Show what each forced undo would overwrite, by the effect's id. No plan is stored."""
        return await planner.overwrites(self._engine, request)

    @allowed_for(*PEOPLE)
    async def context(self, identifier: str, *, with_resources: bool = False) -> RollbackContext:
        """Say whose work a target or a plan is about, and how earlier rollbacks of it stand."""
        await recovery.recover(self._engine)
        return await self._engine.ledger.read(
            lambda tx: context_of(self._engine, tx, identifier, with_resources=with_resources)
        )

    @allowed_for(*PEOPLE)
    async def parts(self, effect: str) -> list[str]:
        """Name an effect's files, rows or hunks, in the order in which `EFFECT#N` counts them."""
        return await part_names(self._engine, effect)

    @allowed_for(Role.AGENT, Role.OPERATOR)
    async def carry_out(self, plan: str, progress: Progress | None = None) -> RollbackResult:
        """Carry out a plan, unless it is stale, has conflicts or needs approval.

        It is safe to repeat: a finished plan gives its report, and an interrupted one goes on.
        """
        await recovery.recover(self._engine)
        return await plan_runner.rollback(self._engine, plan, progress)

    @allowed_for(Role.AGENT, Role.OPERATOR)
    async def report(self, plan: str) -> RollbackResult:
        """Say where a rollback that has been started stands."""
        return await plan_report.report(self._engine, plan)
