"""Reconciling on request: finding out from evidence whether unknown effects happened."""

from collections.abc import Sequence

from counterfoil.engine.core import runs
from counterfoil.engine.core.engine import Engine, Job
from counterfoil.engine.core.results import Result
from counterfoil.engine.effects import reconcile
from counterfoil.engine.operations import recovery
from counterfoil.engine.policy import invariants
from counterfoil.engine.rollback.selection import complete_target, scope
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.ids import kind_of
from counterfoil.ledger.states import UNSETTLED, ProposalStatus, RunStatus, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.values import clip


class ReconciledEffect(Result):
    """An effect that was looked into, and what was found."""

    effect: str
    state: State
    summary: str
    evidence: str


class ReconciledTotals(Result):
    """How many effects were settled, and how many are still unknown."""

    settled: int
    unknown: int


class Reconciliation(Result):
    """What reconciling found. The effects that are still unknown come first."""

    totals: ReconciledTotals
    effects: Sequence[ReconciledEffect]


async def reconcile_target(engine: Engine, target: str | None = None) -> Reconciliation:
    """Reconcile a target's unknown effects or, with no target, all of those in the project."""

    def find(tx: LedgerTransaction) -> tuple[list[Effect], bool]:
        if not target:
            return [effect for effect in tx.effects.in_doubt() if tx.is_in_focus(effect.run)], False
        identifier = complete_target(engine, tx, target)
        return scope(tx, identifier)[1], kind_of(identifier) == "effect"

    effects, is_one_effect = await engine.ledger.read(find)
    ids = {effect.id for effect in effects}
    findings = await _settle_with_runs_marked(engine, lambda effect: effect.id in ids)
    await recovery.update_statuses(engine)
    await _recheck_broken_invariants(engine)
    await _check_finished_commits(engine, [effect for effect, _ in findings])
    if is_one_effect and not findings:
        findings = [
            (effect, effect.receipt.evidence if effect.receipt else "It is under way.")
            for effect in effects
        ]
    rows = [
        ReconciledEffect(
            effect=effect.id,
            state=effect.state,
            summary=effect.intent.summary,
            evidence=clip(evidence, 600),
        )
        for effect, evidence in findings
    ]
    rows.sort(key=lambda row: row.state not in UNSETTLED)
    unknown = sum(row.state in UNSETTLED for row in rows)
    totals = ReconciledTotals(settled=len(rows) - unknown, unknown=unknown)
    return Reconciliation(totals=totals, effects=rows)


async def _settle_with_runs_marked(
    engine: Engine, wanted: reconcile.EffectFilter
) -> list[tuple[Effect, str]]:
    """Settle effects while their runs show as `reconciling`.

    `recovery.update_statuses` removes that mark, also after a crash.
    """
    unsettled = filter(wanted, await engine.ledger.read(engine.unsettled))
    affected = sorted({effect.run for effect in unsettled})
    jobs = [Job("reconcile_run", run) for run in affected]

    def mark(tx: LedgerTransaction) -> None:
        for run in affected:
            runs.change(tx, tx.runs[run], reconciler=engine.ledger.process)

    engine.working.update(jobs)
    try:
        if affected:
            await engine.ledger.write(mark, durable=False)
        return await reconcile.settle(engine, wanted)
    finally:
        engine.working.difference_update(jobs)


async def _recheck_broken_invariants(engine: Engine) -> None:
    troubled = await engine.ledger.read(
        lambda tx: list(tx.runs.newest_first([RunStatus.NEEDS_ATTENTION]))
    )
    for run in filter(invariants.broken, troubled):
        if engine.caller.may_act_for(run.caller):
            await invariants.check(engine, run.id)


async def _check_finished_commits(engine: Engine, settled: list[Effect]) -> None:
    """Check the invariants after each commit that the new evidence shows to be complete."""
    ids = sorted({effect.intent.draft for effect in settled if effect.intent.draft})
    for draft in await engine.ledger.read(lambda tx: [tx.proposals[name] for name in ids]):
        if draft.status is ProposalStatus.DONE and engine.caller.may_act_for(draft.caller):
            await invariants.check(engine, draft.run)
