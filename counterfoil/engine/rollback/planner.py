"""Planning a rollback. Planning changes nothing outside the ledger."""

from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from anyio import to_thread

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.effects import reconcile
from counterfoil.engine.effects.execution import check
from counterfoil.engine.effects.step import Step, prepared_undos
from counterfoil.engine.effects.undo_order import undo_order
from counterfoil.engine.policy import admission
from counterfoil.engine.policy.cases import measures_of
from counterfoil.engine.policy.permissions import name_if_foreign
from counterfoil.engine.rollback import coverage, open_windows, plan_policy, prepared_plans
from counterfoil.engine.rollback.forcing import prepare_with_force
from counterfoil.engine.rollback.later_effects import LaterEffects, finds_gone
from counterfoil.engine.rollback.patterns import Divisions, divisions_of
from counterfoil.engine.rollback.plan_actions import PlanBuilder
from counterfoil.engine.rollback.plan_preview import PlanPreview, preview_of
from counterfoil.engine.rollback.reappeared_effects import shows_work
from counterfoil.engine.rollback.selection import (
    Request,
    Selection,
    candidates_for,
    completed,
    runs_of,
    select,
)
from counterfoil.engine.rollback.undo_steps import choose_parts, undo_steps
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import STANDING, UNSETTLED
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import AlreadyDone, Change
from counterfoil.support.errors import Failure

_MAX_HIDERS_TO_PREVIEW = 200


async def plan_rollback(engine: Engine, request: Request) -> PlanPreview:
    """Work out a rollback, store it as a plan, and return the plan's preview."""
    if request.uncertain and not engine.caller.is_person:
        raise Failure("denied", "Only a person can undo what may be someone else's work.")
    await open_windows.close_before_rollback(engine, request.target)
    request, entries = await engine.ledger.read(
        lambda tx: (completed(engine, tx, request), tx.entries.count())
    )
    selection, reappeared = await _select_with_reappeared(engine, request)
    selection, steps, obstacles, diffs = await _prepare_selection(engine, request, selection)
    ruled_out = await _rule_out_hiders(engine, request, steps)
    plan = await engine.ledger.read(
        lambda tx: PlanBuilder(engine, tx, request, selection, ruled_out).decide(steps, obstacles)
    )
    if plan.is_stopped and not request.partial:
        _refuse_if_rate_limited(steps)
    others = await engine.ledger.read(lambda tx: [tx.runs[run] for run in request.runs])
    for run in {run.id: run for run in (selection.run, *others)}.values():
        plan.not_covered += await coverage.not_covered(engine, run)
    plan.returned = sorted(reappeared.intersection(step["effect"] for step in plan.steps))
    for step in plan.steps:
        if step["effect"] in plan.forced:
            step["diff"] = diffs[step["effect"]]
            step["overwrites"] = plan.forced[step["effect"]]

    def store(tx: LedgerTransaction) -> PlanPreview:
        was_quiet = tx.entries.count() == entries
        head = (engine.ledger.new_id("p"), plan.run, engine.caller.name, tx.now)
        expires_at = tx.now + engine.rules.timing.draft_expires_after
        source = selection.effects[0].intent.source if selection.effects else None
        work = plan_policy.work_of(engine, tx, plan)
        need = admission.evaluate_policy(engine, tx, work, denials_too=False).need
        details = {**vars(need), "other_runs": plan.fenced[1:]}
        proposal = tx.proposals.add(Proposal(*head, expires_at, content, source, **details))
        tx.save(payloads, {proposal.id: [content]})
        if was_quiet and len(steps) == len(selection.effects):
            prepared_plans.remember(engine, proposal.id, plan, steps, tx.entries.count())
        return preview_of(tx, proposal, plan)

    async with engine.ledger.saving() as payloads:
        content = await to_thread.run_sync(payloads.put_json, vars(plan))
        return await engine.ledger.write(store, durable=False)


def _refuse_if_rate_limited(steps: Sequence[Step]) -> None:
    """Report a rate limit as an error. Unlike a conflict, it needs a wait and not a choice."""
    for step in steps:
        if isinstance(step.prepared, Failure) and step.prepared.code == "rate_limited":
            raise Failure(
                "rate_limited",
                step.prepared.message,
                state="Nothing was undone.",
                hint="Try again after that time. `partial` undoes now what does not need "
                "that service.",
                for_a_person="Try again after that time. --partial undoes now what does not "
                "need that service.",
            )


class Overwrite(NamedTuple):
    """What a forced undo would overwrite, as in `PlanStep.diff` and `PlanStep.overwrites`."""

    diff: str
    digest: str


async def overwrites(engine: Engine, request: Request) -> dict[str, Overwrite]:
    """Return what each forced undo would overwrite now, by effect. No plan is stored."""
    request = await engine.ledger.read(partial(completed, engine, request=request))
    selection, _ = await _select_with_reappeared(engine, request)
    _, steps, _, diffs = await _prepare_selection(engine, request, selection)
    return {
        effect.id: Overwrite(diffs[effect.id], change.basis)
        for effect, change in prepared_undos(steps)
        if effect.id in diffs
    }


async def _select_with_reappeared(engine: Engine, request: Request) -> tuple[Selection, set[str]]:
    """Select the effects, including those whose work has reappeared since an earlier rollback.

    Also returns the ids of the reappeared effects.
    """
    selection = await settled_selection(engine, request)
    if not (maybe_reappeared := selection.maybe_reappeared):
        return selection, set()

    def later_calls(tx: LedgerTransaction) -> list[Effect]:
        later = LaterEffects(tx, {effect.id for effect in selection.effects}, {})
        found = {
            call.id: call
            for effect in maybe_reappeared
            for call in later.calls_on(effect, effect.intent.resources)
        }
        return list(found.values())

    # The trial undoes later calls first, so that their work is not mistaken for an earlier one's.
    effects = undo_order(
        [*await engine.ledger.read(later_calls), *selection.effects, *maybe_reappeared]
    )
    trial, _ = await undo_steps(engine, effects, request)
    await check(engine, trial)
    found = {step.original.id for step in trial if step.original and shows_work(step)}
    reappeared = found.intersection(effect.id for effect in maybe_reappeared)
    if reappeared:
        selection = await settled_selection(engine, request, reappeared)
    return selection, reappeared


async def _prepare_selection(
    engine: Engine, request: Request, selection: Selection
) -> tuple[Selection, list[Step], dict[str, Failure], dict[str, str]]:
    """Prepare the undos of a selection, leaving out some hidden effects.

    A hidden effect is left out if its work stays hidden, or if the caller may not see it. Returns
    the remaining selection, its steps, its obstacles, and the diffs of the forced steps.
    """
    hidden = [effect for effect in selection.effects if effect.id in selection.hidden]
    left_out: set[str] = set()
    if hidden:
        left_out = await engine.ledger.read(
            lambda tx: {effect.id for effect in hidden if name_if_foreign(tx, effect)}
        )
    while True:
        effects = [effect for effect in selection.effects if effect.id not in left_out]
        steps, obstacles = await undo_steps(engine, effects, request)
        # Each undo goes as far as it can, so that the steps after it show their own conflicts.
        for step in steps:
            kept = selection.kept_parts.get(step.original.id, ()) if step.original else ()
            named = step.original and selection.named_parts.get(step.original.id)
            choose_parts(
                step, kept=frozenset(kept), named=frozenset(named or ()), skips_conflicts=True
            )
        diffs = await prepare_with_force(engine, steps, request.force, selection.forced)
        changing = (
            {effect.id for effect, change in prepared_undos(steps) if not change.changes_nothing}
            if hidden
            else set()
        )
        still_hidden = {
            effect.id
            for effect in hidden
            if effect.state not in STANDING and changing.isdisjoint(selection.hidden[effect.id])
        }
        if still_hidden <= left_out:
            return replace(selection, effects=effects), steps, obstacles, diffs
        left_out |= still_hidden


async def _rule_out_hiders(
    engine: Engine, request: Request, steps: list[Step]
) -> dict[str, list[str]]:
    """Find out whether later effects or a person removed the work that is already gone.

    This previews the undo of the later effects. If that restores none of the work, they were not
    the cause. Returns `Plan.bystanders`.
    """
    changes = prepared_undos(steps)
    if not (gone := [(effect, undo) for effect, undo in changes if finds_gone(effect, undo)]):
        return {}

    def find(tx: LedgerTransaction) -> dict[str, list[Effect]]:
        later = LaterEffects(tx, {effect.id for effect, undo in changes if not undo.left}, {})
        return {effect.id: later.hiding(effect, change) for effect, change in gone}

    hiders_of = await engine.ledger.read(find)
    all_hiders = {hider.id: hider for hiders in hiders_of.values() for hider in hiders}
    if not 0 < len(all_hiders) <= _MAX_HIDERS_TO_PREVIEW:
        return {}
    effects = undo_order([*all_hiders.values(), *(effect for effect, _ in changes)])
    trial, _ = await undo_steps(engine, effects, request)
    await check(engine, trial)
    previewed = {
        effect.id: change
        for effect, change in prepared_undos(trial)
        if not change.relations.unchecked
    }

    def extent(change: Change) -> object:
        """Return a value that differs if an undo finds more or less of the work."""
        is_partly_gone = change.already_done is AlreadyDone.PARTLY
        return change.changes_nothing or (is_partly_gone, measures_of(change))

    return {
        effect.id: [hider.id for hider in hiders_of[effect.id]]
        for effect, change in gone
        if all(member.id in previewed for member in (effect, *hiders_of[effect.id]))
        and extent(previewed[effect.id]) == extent(change)
    }


async def settled_selection(
    engine: Engine, request: Request, reappeared: Container[str] = ()
) -> Selection:
    """Select the effects, after waiting for writes in flight and reconciling unknown ones."""

    def pending(tx: LedgerTransaction) -> set[str]:
        return {effect.id for effect in tx.effects.in_doubt() if effect.state in UNSETTLED}

    divisions: Divisions = {}
    if patterns := [*request.only, *request.keep, *request.force]:
        candidates = await engine.ledger.read(partial(candidates_for, request=request))
        divisions = await divisions_of(engine, candidates, patterns)
    selection, unsettled = await engine.ledger.read(
        lambda tx: (select(tx, request, divisions, reappeared), pending(tx))
    )
    involved = set(runs_of(selection.effects, selection.run.id))
    selected = {effect.id for effect in selection.effects}

    def matters(effect: Effect) -> bool:
        return effect.run in involved or effect.intent.undoes in selected

    if not unsettled:
        return selection
    await reconcile.wait_for(engine, matters)
    await reconcile.settle(engine, matters)
    return await engine.ledger.read(lambda tx: select(tx, request, divisions, reappeared))
