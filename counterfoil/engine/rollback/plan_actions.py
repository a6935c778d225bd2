"""Deciding what a plan does with each effect, once the undos have been prepared."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import cache
from itertools import islice

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.given_paths import is_file
from counterfoil.engine.core.run_titles import title_of
from counterfoil.engine.effects.step import Step, prepared_undos
from counterfoil.engine.effects.undo_chain import lineage
from counterfoil.engine.effects.undo_order import BlockedUndos
from counterfoil.engine.policy.cases import measures_of
from counterfoil.engine.rollback.later_effects import LaterEffects, finds_gone
from counterfoil.engine.rollback.plan import Action, NeighbouringRun, Part, Plan, digest_of_left
from counterfoil.engine.rollback.selection import Request, Selection, runs_of
from counterfoil.engine.rollback.undo_steps import conflict_of
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.states import STANDING, UNSETTLED, RunKind, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import Change, Undo
from counterfoil.registry.errors import Conflict, Left, Stays
from counterfoil.registry.resources import Footprint
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip

_MOST_PARTS = 20
_MOST_NAMED_PARTS = 10_000
_NEIGHBOUR_SECONDS = 60 * 60
_WAS_HIDDEN = (
    "This effect was rolled back while a later one hid it, and undoing the later one restores it."
)


class PlanBuilder:
    """Builds one plan from a selection. `ruled_out` becomes `Plan.bystanders`."""

    def __init__(
        self,
        engine: Engine,
        tx: LedgerTransaction,
        request: Request,
        selection: Selection,
        ruled_out: dict[str, list[str]],
    ) -> None:
        self._engine = engine
        self._tx = tx
        self._selection = selection
        self._selected = {effect.id for effect in selection.effects}
        self._request = request
        self._later: LaterEffects
        self._held = BlockedUndos()
        self._stuck: list[Effect] = []
        """The effects so far that conflict or are blocked."""
        self._contested = Footprint()
        """Where a conflicting effect that stays may hide earlier work."""
        self._commands = cache(tx.observations.command_of)
        run = selection.run
        fenced = runs_of(selection.effects, run.id)
        self._plan = Plan(
            asdict(request), run.id, clip(title_of(tx, run), 200), selection.whole, fenced
        )
        self._plan.bystanders, self._plan.undoes_others_work = ruled_out, False

    def decide(self, steps: list[Step], obstacles: dict[str, Failure]) -> Plan:
        """Give each selected effect its action, and return the plan.

        `steps` are the prepared undos. `obstacles` says, by effect, why no undo could be built.
        """
        plan = self._plan
        in_part = {effect.id for effect, change in prepared_undos(steps) if change.left}
        self._later = LaterEffects(self._tx, self._selected - in_part, plan.bystanders)
        for kept in self._selection.kept:
            self._add_step(kept, "keep", "kept, as asked")
            for cause in self._selected.intersection(kept.intent.depends_on):
                reason = f"{kept.id}, which is kept, depends on it."
                obstacles[cause] = Conflict(reason, forceable=False)
        for effect, why in self._selection.uncertain:
            self._add_step(effect, "uncertain", why)
        by_original = {step.original.id: step for step in steps if step.original}
        for effect in self._selection.effects:
            self._decide_on(effect, by_original.get(effect.id), obstacles.get(effect.id))
        self._note_left_out(
            {effect.id for effect, change in prepared_undos(steps) if not change.changes_nothing}
        )
        plan.neighbours = self._neighbours()
        plan.taken_back = self._selection.already_undone
        return plan

    def _decide_on(self, effect: Effect, step: Step | None, obstacle: Failure | None) -> None:
        prepared = obstacle or (step.prepared if step else None)
        if effect.state is State.SCHEDULED and not obstacle:
            self._add_step(effect, "cancel", "it has not happened yet")
            self._note_reversal(effect)
        elif prepared is None:
            self._add_step(effect, "stays", "it cannot be undone")
            self._add_residue(effect, f"{effect.intent.summary}: this cannot be undone.")
        elif isinstance(prepared, Stays):
            self._add_step(effect, "stays", prepared.message)
            self._add_residue(effect, f"{effect.intent.summary}: {prepared.message}")
        elif self._is_blocked(effect, prepared):
            self._add_step(effect, "blocked", "a conflicting effect was built on it")
            self._held.add(effect)
            self._stuck.append(effect)
        elif isinstance(prepared, Failure):
            self._stop_at(effect, prepared, the_rest=None)
        elif step and (conflict := conflict_of(step)):
            may_go_on = self._request.partial or effect.id in self._request.leave
            self._stop_at(effect, conflict, the_rest=step if may_go_on else None)
        elif step:
            self._add_undo(effect, step)
            if prepared.left:
                self._held.add(effect, prepared.left)

    def _is_blocked(self, effect: Effect, undo: Change | Failure) -> bool:
        """Whether a conflicting effect was built on this one, or may be hiding its work."""
        if self._held.holds(effect) and not self._was_redone_after(effect):
            return True
        is_gone = isinstance(undo, Change) and finds_gone(effect, undo)
        return is_gone and self._contested.overlaps(effect.intent.resources)

    def _stop_at(self, effect: Effect, failure: Failure, the_rest: Step | None) -> None:
        """Record a conflict. `the_rest` is the undo of the other parts, if that is to be made."""
        self._add_conflict(effect, failure)
        if the_rest:
            self._add_undo(effect, the_rest)
        else:
            self._add_step(effect, "conflict", failure.message)
        parts = failure.parts if isinstance(failure, Conflict) else ()
        self._held.add(effect, parts)
        if not parts or any(left.hides for left in parts):
            self._contested.add(effect.intent.resources)
        self._stuck.append(effect)

    def _was_redone_after(self, effect: Effect) -> bool:
        """Whether an effect was redone after the stuck effects that seem to be built on it.

        They do not block such an effect: it is in their way, and has to be undone first.
        """
        if (seq := self._last_made_seq(effect)) == effect.seq:
            return False
        footprint = Footprint(effect.intent.resources)
        return not any(
            effect.id in other.intent.depends_on
            or (footprint.overlaps(other.intent.resources) and self._last_made_seq(other) > seq)
            for other in self._stuck
        )

    def _last_made_seq(self, effect: Effect) -> int:
        """Return the `seq` of an effect's latest standing redo, or else its own."""
        undoing = self._tx.effects.undoing
        redos = (redo for undo in undoing(effect.id) for redo in undoing(undo.id))
        made = (redo.seq for redo in redos if redo.state in STANDING and not redo.intent.idle)
        return max(made, default=effect.seq)

    def _note_left_out(self, changing: set[str]) -> None:
        """Record the hidden effects that have no step, and warn of those that may be restored.

        `changing` has the ids of the effects whose undos change something.
        """
        listed = {step["effect"] for step in self._plan.steps}
        self._plan.left_out = sorted(self._selection.hidden.keys() - listed)
        for effect in self._tx.effects.many(self._plan.left_out):
            if changing & self._selection.hidden[effect.id]:
                name = self._later.describe(effect)
                detail = (
                    f"This rollback may restore the work of {name}, which is then applied again."
                )
                self._add_residue(effect, detail)

    def _add_step(self, effect: Effect, action: Action, detail: str) -> None:
        intent = effect.intent
        if effect.id in self._selection.hidden:
            detail = f"{detail.removesuffix('.')}. {_WAS_HIDDEN}"
        self._plan.steps.append(
            {
                "effect": effect.id,
                "tool": intent.tool,
                "summary": intent.summary,
                "action": action,
                "detail": clip(detail, 400),
            }
        )
        if intent.observed:
            self._plan.steps[-1]["command"] = self._commands(intent.observed)
        if subject := _subject_of(effect):
            self._plan.steps[-1]["subject"] = subject
        if intent.undoes and len(chain := lineage(self._tx, effect)) % 2 == 0:
            self._plan.steps[-1]["redoes"] = chain[-1].intent.summary

    def _add_residue(self, effect: Effect, detail: str) -> None:
        self._plan.residue.append({"effect": effect.id, "detail": clip(detail, 600)})

    def _add_concern(self, reason: str) -> None:
        if reason not in self._plan.concerns:
            self._plan.concerns.append(reason)

    def _add_undo(self, effect: Effect, step: Step) -> None:
        change = step.change
        is_reversible = effect.intent.effect_class is EffectClass.REVERSIBLE
        detail = ", ".join(filter(None, (change.verb, change.summary)))
        self._add_step(effect, "restore" if is_reversible else "compensate", detail)
        if change.verb:
            self._plan.steps[-1]["verb"] = change.verb
            was_hidden = _WAS_HIDDEN if effect.id in self._selection.hidden else ""
            if note := ". ".join(filter(None, (change.summary, was_hidden))):
                self._plan.steps[-1]["note"] = clip(note, 400)
        if change.relations.unchecked:
            self._plan.steps[-1]["unchecked"] = True
        if change.changes_nothing:
            self._plan.steps[-1]["already_gone"] = True
        hiding = self._later.hiding(effect, change)
        for detail in (*change.residue, *self._later.residue(change, hiding)):
            self._add_residue(effect, detail)
        self._note_parts(effect, step)
        if change.joins:
            self._plan.joined.append(effect.id)
        if step.is_forced:
            self._plan.forced[effect.id] = change.basis
            self._add_concern("overwrites later work")
        if change.policy.protected:
            self._plan.protected[effect.id] = change.basis
        if not is_reversible:
            self._add_concern("compensates")
        self._note_reversal(effect)
        for name, amount in measures_of(change).items():
            self._plan.measures[name] = self._plan.measures.get(name, 0) + amount
        *undos, call = lineage(self._tx, effect)
        if len(undos) % 2:
            self._plan.redone.append(call.id)

    def _note_parts(self, effect: Effect, step: Step) -> None:
        assert isinstance(step.request, Undo)
        left, chosen = step.change.left, step.request.parts
        if left or chosen.kept or chosen.forced:
            self._plan.parts[effect.id] = {
                "kept": sorted(chosen.kept),
                "named": sorted(chosen.named),
                "forced": sorted(chosen.forced),
                "skips_conflicts": any(part.reason for part in left),
                "left": digest_of_left(step.change),
            }
        if left:
            self._plan.steps[-1].update({"left": _listed(left), "left_count": len(left)})
            self._plan.whole = False

    def _note_reversal(self, effect: Effect) -> None:
        """Record what policy needs to know of an effect that is to be undone or cancelled."""
        self._plan.resources += [resource.name for resource in effect.intent.resources]
        if effect.intent.caller != self._engine.caller.name:
            self._plan.undoes_others_work = True
            self._add_concern("undoes another caller's work")

    def _add_conflict(self, effect: Effect, failure: Failure) -> None:
        conflict = failure if isinstance(failure, Conflict) else None
        resources = (conflict and conflict.resources) or effect.intent.resources
        later = self._later.calls_on(effect, resources[:20])[:3]
        is_plain = conflict and conflict.code == "conflict"
        reason = failure.message if is_plain else f"error[{failure.code}]: {failure.message}"
        if later:
            names = "; ".join(map(self._later.describe, later))
            reason += f" Changed since by {names}."
        advice = _advice_on_hidden(effect, later) if effect.id in self._selection.hidden else ""
        # Rollbacks that were made out of order can leave no other way through.
        is_unexplained = conflict and is_plain and not (advice or (later and conflict.forceable))
        runs = self._later.rollbacks_beneath(effect, resources[:20])[:3] if is_unexplained else []
        if runs:
            advice = (
                " Earlier work on this has been undone since. If that is the cause, redo it by "
                f"rolling back {', then '.join(runs)}, and undo the newest work first."
            )
        self._plan.conflicts.append(
            {
                "effect": effect.id,
                "resources": [clip(resource.name, 300) for resource in resources[:5]],
                "reason": clip(reason, 1200 - len(advice)) + advice,
                "changed_by": [other.id for other in later],
                "forceable": conflict is not None and conflict.forceable,
            }
        )
        entry = self._plan.conflicts[-1]
        if runs:
            entry["redo_first"] = runs
        if conflict and conflict.parts:
            entry["parts"], entry["part_count"] = _listed(conflict.parts), len(conflict.parts)
            entry["divisible"] = conflict.divisible
            reasons = ((at.part.name, clip(at.reason, 200)) for at in conflict.parts if at.reason)
            self._plan.conflicting_parts.update(islice(reasons, _MOST_NAMED_PARTS))
        if effect.id in self._request.leave:
            entry["settled"] = True

    def _neighbours(self) -> list[NeighbouringRun]:
        """Find the caller's runs from about the same time.

        A restart or a forgotten run id splits one piece of work over several runs.
        """
        tx, run = self._tx, self._selection.run
        begins, ends = run.started_at, tx.entries.last_at(run.id)
        return [
            {"run": near.id, "goal": clip(title_of(self._tx, near), 100), "status": near.status}
            for near in tx.runs.around(run.id, reach=5)
            if near.caller == run.caller
            and near.id not in self._request.runs
            and RunKind.ROLLBACK not in (near.kind, run.kind)
            and near.started_at < ends + _NEIGHBOUR_SECONDS
            and tx.entries.last_at(near.id) > begins - _NEIGHBOUR_SECONDS
            and tx.effects.any_change(near.id, (*STANDING, *UNSETTLED))
        ]


def _subject_of(effect: Effect) -> str | None:
    if not (resources := effect.intent.resources) or not all(map(is_file, resources)):
        return None
    inner = max(resources, key=lambda resource: len(resource.key))
    is_alone = all(f"{inner.key}/".startswith(f"{each.key}/") for each in resources)
    return inner.name if is_alone else None


def _listed(parts: Sequence[Left]) -> list[Part]:
    """Describe the first parts, with those in conflict ahead of those that are kept."""
    first = sorted(parts, key=lambda left: left.reason is None)[:_MOST_PARTS]
    return [
        {"name": clip(left.part.name, 200), "reason": clip(left.reason or "is kept", 200)}
        for left in first
    ]


def _advice_on_hidden(effect: Effect, later: list[Effect]) -> str:
    """Say how to get past a conflict in the extra step that undoes a hidden effect again.

    The `later` effects cannot go first, because the effect that hides this one is in their way too.
    """
    advice = f" {_WAS_HIDDEN} A partial rollback goes ahead and leaves this change in place."
    if not later:
        return advice
    order = ", then ".join(other.id for other in (*later, effect))
    return f"{advice} To remove it afterwards, roll back {order}, each as a partial rollback."
