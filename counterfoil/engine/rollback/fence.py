"""The ledger's records at the start and the end of a rollback, including the fence on its runs."""

from dataclasses import replace

from counterfoil.engine.core import alerts, runs
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.run_titles import rollback_title
from counterfoil.engine.policy import approval_requests, permissions
from counterfoil.engine.rollback.plan import Plan, undone_in_part
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.projects import Scope
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import LIVE, PENDING, Move, RunKind, RunStatus
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure
from counterfoil.support.values import counted


def put_up(engine: Engine, tx: LedgerTransaction, proposal: Proposal, plan: Plan) -> Proposal:
    """Mark a plan as running, and fence its runs so that they refuse new writes."""
    for run in map(tx.runs.__getitem__, plan.fenced):
        if run.fence not in (None, proposal.id):
            raise Failure(
                "busy",
                f"{run.id} is already being rolled back, by {run.fence}.",
                hint=f"Wait with show(id='{run.fence}', wait_seconds=30), then plan again.",
            )
        runs.change(tx, run, fence=proposal.id)
    return tx.proposals.move(proposal, Move.START, process=engine.ledger.process)


def own_run(engine: Engine, tx: LedgerTransaction, identifier: str, plan: Plan) -> str:
    """Return the id of the run that holds a plan's undos, starting and fencing it if necessary."""
    proposal, target = tx.proposals[identifier], plan.request["target"]
    if proposal.own_run is None:
        # Finishing an interrupted rollback continues its run, so that one redo covers it all.
        agent = proposal.caller if permissions.is_agent(tx, proposal.caller) else None
        unfinished = tx.runs.newest_first([RunStatus.NEEDS_ATTENTION], scope=Scope(agent))
        run = next((run for run in unfinished if run.target == target and not run.fence), None)
        # The run belongs to the plan's requester, even if an approver carries the plan out.
        requester = replace(engine, caller=replace(engine.caller, name=proposal.caller))
        goal = rollback_title(tx, tx.runs[plan.run])
        details = {"target": target, "closed": True, "project": tx.runs[plan.run].project}
        run = run or runs.start(requester, tx, RunKind.ROLLBACK, goal, **details)
        proposal = tx.proposals.update(proposal, own_run=run.id)
    run = tx.runs[str(proposal.own_run)]
    if run.fence is None:
        runs.change(tx, run, fence=identifier)
    return run.id


def lift(
    tx: LedgerTransaction, identifier: str, plan: Plan, report: str | None, *, ran: bool
) -> Proposal:
    """Lift a plan's fences, and record how the plan ended.

    This needs only the ledger, so recovery also uses it after a crash. `report` is the digest of
    the attempt's notes. `ran` is false if the plan was refused, or its process died, before any
    step had begun.
    """
    proposal = tx.proposals[identifier]
    states, in_part = tx.effects.states(plan.to_undo), undone_in_part(tx, proposal, plan)
    stuck = [effect for effect, state in states.items() if state in LIVE and effect not in in_part]
    decided = {step["effect"] for step in plan.steps}
    plan_runs = (*plan.fenced, *filter(None, [proposal.own_run]))
    needing_attention = [run.id for run in tx.runs.newest_first([RunStatus.NEEDS_ATTENTION])]
    for run_id in dict.fromkeys((*plan_runs, *needing_attention)):
        run = tx.runs[run_id]
        changes: dict[str, object] = {"fence": None} if run.fence == identifier else {}
        if ran:
            # For the effects in this plan, its outcome replaces that of any earlier plan.
            earlier = [effect for effect in run.stuck if effect not in decided]
            changes["stuck"] = earlier + stuck if run_id in plan_runs else earlier
        if ran and run_id == plan.run and plan.whole and not stuck and not plan.conflicts:
            changes.update(closed=True, rolled_back=True, wound_up=True)
            _discard_drafts(tx, run_id)
        runs.change(tx, run, **changes)
    if not ran:
        move = Move.FAIL if proposal.own_run else approval_requests.release_move(proposal)
        return tx.proposals.move(proposal, move)
    if stuck:
        text = f"The rollback {proposal.id} did not undo {counted(len(stuck), 'effect')}."
        alerts.queue(tx, "undo_failed", plan.run, proposal.id, text, tx.now)
        return tx.proposals.move(proposal, Move.FAIL, report=report)
    return tx.proposals.move(proposal, Move.FINISH, report=report, left=plan.left)


def _discard_drafts(tx: LedgerTransaction, run: str) -> None:
    for proposal in tx.proposals.of_run(run):
        if kind_of(proposal.id) == "draft" and proposal.status in PENDING:
            tx.proposals.move(proposal, Move.DISCARD)
