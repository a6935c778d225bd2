"""What a person needs to know around a rollback: whose work it is, and what has become of it."""

from collections.abc import Mapping

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import Result
from counterfoil.engine.core.run_titles import title_of
from counterfoil.engine.rollback import plan as plans
from counterfoil.engine.rollback.patterns import divisions_of
from counterfoil.engine.rollback.selection import Request, candidates_for, complete_target, run_of
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.runs import Run
from counterfoil.ledger.states import LIVE, ProposalStatus, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.resources import enclosing
from counterfoil.support.values import clip, fingerprint

_BEGUN = (ProposalStatus.RUNNING, ProposalStatus.DONE, ProposalStatus.FAILED)


class Unfinished(Result):
    """A plan that stopped short."""

    plan: str
    redoes: bool


class RollbackContext(Result):
    """The circumstances of a target, or of a plan and its target."""

    target: str
    goal: str
    """The goal of the original work, however often that has been rolled back and redone."""
    redoes: bool
    """Rolling the target back puts the original work back."""
    attempted: bool
    """Some rollback of the target's run has left something undone, and is not reversed."""
    running: bool
    unfinished: Unfinished | None
    """A rollback of the target's run or, if that run holds undos, the rollback that made them."""
    version: str
    """It differs once the target's run has written, or has been rolled back or redone."""
    request: Request | None = None
    """For a plan: what was asked for."""
    reversed_by: str | None = None
    """For a plan: the run that has taken back some of what it did."""
    overtaken: bool = False
    """For a plan: another rollback of its run has been at work since it was made, or ended."""
    resources: Mapping[str, str | None] | None = None
    """For each effect, latest first: the name of what it changed, if that is one thing."""


def context_of(
    engine: Engine, tx: LedgerTransaction, given: str, *, with_resources: bool
) -> RollbackContext:
    """Describe a target or a plan. `given` may be a prefix of its id."""
    identifier = complete_target(engine, tx, given, "plan")
    proposal = tx.proposals[identifier] if kind_of(identifier) == "plan" else None
    asked = plans.load(engine.ledger.payloads(), proposal).request if proposal else None
    request = Request(**asked) if asked else Request(identifier)
    original = run = run_of(tx, request.target)
    redoes = False
    while original.target:
        original, redoes = run_of(tx, original.target), not redoes
    begun = _begun_plans(tx, run.id)
    undos = [tx.effects.counts(each.own_run) for each in begun if each.own_run]
    effects = candidates_for(tx, request)[::-1] if with_resources else None
    return RollbackContext(
        target=request.target,
        goal=clip(title_of(tx, original), 300),
        redoes=redoes,
        attempted=any(state in LIVE for counts in undos for state in counts),
        running=run.fence is not None,
        unfinished=_unfinished(tx, run, redoes=redoes),
        version=fingerprint(
            [run.status, tx.effects.counts(run.id), undos, [each.status for each in begun]]
        ),
        request=request if proposal else None,
        reversed_by=_reversed_by(tx, proposal) if proposal else None,
        overtaken=proposal is not None and _is_overtaken(tx, proposal, begun),
        resources=None if effects is None else {each.id: _one_thing(each) for each in effects},
    )


def _begun_plans(tx: LedgerTransaction, run: str) -> list[Proposal]:
    """Return the plans for a run that have been carried out or are under way, latest first."""
    proposals = tx.proposals.of_run(run)
    return [each for each in proposals if kind_of(each.id) == "plan" and each.status in _BEGUN]


def _unfinished(tx: LedgerTransaction, run: Run, *, redoes: bool) -> Unfinished | None:
    if run.fence or not any(state in LIVE for state in tx.effects.states(run.stuck).values()):
        return None
    candidates = _begun_plans(tx, run.id)
    if run.target:
        own = _begun_plans(tx, run_of(tx, run.target).id)
        candidates += [each for each in own if each.own_run == run.id]
    failed = next((each for each in candidates if each.status is ProposalStatus.FAILED), None)
    if failed is None:
        return None
    return Unfinished(plan=failed.id, redoes=redoes == (failed.run == run.id))


def _reversed_by(tx: LedgerTransaction, plan: Proposal) -> str | None:
    if not plan.own_run:
        return None
    undos = tx.effects.newest_first(run=plan.own_run, state=State.UNDONE)
    redos = (redo for undo in undos for redo in tx.effects.undoing(undo.id))
    return next((redo.run for redo in redos if redo.state in LIVE), None)


def _is_overtaken(tx: LedgerTransaction, plan: Proposal, begun: list[Proposal]) -> bool:
    others = (each for each in begun if each.id != plan.id)
    return any((each.ended_at or tx.now) > (plan.ended_at or plan.created_at) for each in others)


def _one_thing(effect: Effect) -> str | None:
    """Name an effect's only resource. A folder that was made to hold it does not count."""
    resources = effect.intent.resources
    around = {key for resource in resources for key in enclosing(resource.key)}
    names = {resource.name for resource in resources if resource.key not in around}
    return names.pop() if len(names) == 1 else None


async def part_names(engine: Engine, given: str) -> list[str]:
    """Name the parts of an effect as `EFFECT#N` counts them. One that is indivisible has none."""
    effect = await engine.ledger.read(lambda tx: tx.effects[tx.complete(given, "effect")])
    division = (await divisions_of(engine, [effect], [f"{effect.id}#1"])).get(effect.id)
    return [part.name for part in division.numbered] if division else []
