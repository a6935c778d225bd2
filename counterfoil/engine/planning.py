"""Working out a rollback. Nothing outside changes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from itertools import takewhile

from anyio import to_thread

from counterfoil.engine import plan_gate, queries, reconcile, recovery
from counterfoil.engine.context import Engine, recorded, sources_of
from counterfoil.engine.execute import check
from counterfoil.engine.later_work import LaterWork
from counterfoil.engine.ordering import Holdback
from counterfoil.engine.paging import FIRST_PAGE, Page
from counterfoil.engine.plan import Action, Plan, plan_result
from counterfoil.engine.policy import Need
from counterfoil.engine.selection import (
    Request,
    Selection,
    complete_target,
    names,
    runs_of,
    select,
)
from counterfoil.engine.step import Step, context_for
from counterfoil.ledger.book import Book
from counterfoil.ledger.effects import Effect
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import STANDING, UNSETTLED, RunKind, State
from counterfoil.registry.contract import Backend, Change, LostBlob, Undo
from counterfoil.registry.domains import is_stepwise
from counterfoil.registry.errors import Conflict, Failure, Stays
from counterfoil.registry.tool import EffectClass
from counterfoil.registry.values import JsonObject, clip

_NEIGHBOUR_SECONDS = 60 * 60


async def plan_rollback(engine: Engine, request: Request, page: Page = FIRST_PAGE) -> JsonObject:
    await recovery.recover(engine)
    target = await engine.ledger.read(lambda book: complete_target(book, request.target))
    request = replace(request, target=target)
    selection = await settled_selection(engine, request)
    steps, obstacles = await undo_steps(engine, selection.effects, request)
    diffs = await _check_with_force(engine, steps, request.force)
    plan = await engine.ledger.read(
        lambda book: _Planner(engine, book, request, selection).decide(steps, obstacles)
    )
    for step in plan.steps:
        if step["effect"] in plan.forced:
            step["diff"] = diffs[step["effect"]]
    payloads = engine.ledger.payloads()
    content = payloads.put_json(vars(plan))

    def store(book: Book) -> JsonObject:
        book.save(payloads)
        head = (engine.ledger.new_id("p"), plan.run, engine.caller, book.now)
        expires_at = book.now + engine.rules.timing.draft_expires_after
        source = selection.effects[0].intent.source if selection.effects else None
        need = Need.of(plan_gate.rulings(engine, book, plan))
        proposal = book.proposals.add(Proposal(*head, expires_at, content, source, **vars(need)))
        return plan_result(book, proposal, plan, page)

    return await engine.ledger.write(store, durable=False)


async def forced_diffs(engine: Engine, request: Request) -> dict[str, str]:
    """By effect, all that forcing it would change in today's state. No plan is made."""
    request = replace(request, target=await queries.whole_id(engine, request.target))
    selection = await settled_selection(engine, request)
    steps, _ = await undo_steps(engine, selection.effects, request)
    return await _check_with_force(engine, steps, request.force)


async def settled_selection(engine: Engine, request: Request) -> Selection:
    """Select, once the writes in flight have ended and the unknown ones have been probed."""

    def pending(book: Book) -> set[str]:
        return {effect.id for effect in book.effects.in_doubt() if effect.state in UNSETTLED}

    selection, unsettled = await engine.ledger.read(lambda b: (select(b, request), pending(b)))
    involved = set(runs_of(selection.effects, selection.run.id))
    selected = {effect.id for effect in selection.effects}

    def matters(effect: Effect) -> bool:
        return effect.run in involved or effect.intent.undoes in selected

    if not unsettled:
        return selection
    await reconcile.wait_for(engine, matters)
    await reconcile.settle(engine, matters)
    return await engine.ledger.read(lambda book: select(book, request))


async def undo_steps(
    engine: Engine, effects: list[Effect], request: Request, client: str | None = None
) -> tuple[list[Step], dict[str, Failure]]:
    """A step for each effect that has an undo, and by id what keeps others from having one."""
    sources, in_doubt = await engine.ledger.read(
        lambda book: (sources_of(book, effects), book.effects.in_doubt())
    )
    backends = engine.backends.find(sources)
    doubts = {e.intent.undoes: e for e in in_doubt if e.state in UNSETTLED and e.intent.undoes}
    attempts = await _failed_attempts(engine, effects, backends)
    now = engine.ledger.clock()
    context, payloads = context_for(engine, None, client), engine.ledger.payloads()
    steps: list[Step] = []
    obstacles: dict[str, Failure] = {}

    def may_have_undo(effect: Effect, backend: Backend | Failure) -> bool:
        # What keeps today's declaration from being read is an obstacle, and has to be named.
        declared = isinstance(backend, Failure) or is_stepwise(backend)
        redeclared = request.current_definition and declared and not effect.intent.undoes
        return redeclared or effect.intent.effect_class is not EffectClass.IRREVERSIBLE

    def build() -> None:
        for effect in effects:
            backend = backends[effect.intent.source]
            if doubt := effect if effect.state in UNSETTLED else doubts.get(effect.id):
                obstacles[effect.id] = _unsettled(doubt)
            elif effect.state is State.SCHEDULED or not may_have_undo(effect, backend):
                continue
            elif effect.expired:
                obstacles[effect.id] = expired(effect)
            elif isinstance(backend, Failure):
                obstacles[effect.id] = backend
            else:
                try:
                    tried = attempts.get(effect.id, ())
                    earlier = tuple(recorded(each, payloads, now) for each in tried)
                    of = recorded(effect, payloads, now)
                    undo = Undo(
                        of,
                        engine.ledger.new_id("e"),
                        earlier=earlier,
                        current_definition=request.current_definition,
                    )
                except LostBlob as lost:
                    obstacles[effect.id] = Conflict(f"Its undo data is {lost}.", forceable=False)
                else:
                    steps.append(
                        Step(undo, backend, sources[effect.intent.source], context, effect)
                    )

    await to_thread.run_sync(build)
    return steps, obstacles


async def _failed_attempts(
    engine: Engine, effects: list[Effect], backends: Mapping[str, Backend | Failure]
) -> dict[str, list[Effect]]:
    """By remote effect, the undos since its last redo that may have done part of their work."""
    remote = {k for k, b in backends.items() if not isinstance(b, Failure) and is_stepwise(b)}

    def attempts(book: Book, effect: Effect) -> list[Effect]:
        latest = reversed(book.effects.undoing(effect.id))
        since_redo = takewhile(lambda each: each.state is not State.UNDONE, latest)
        return [each for each in since_redo if each.state in (State.MISMATCHED, State.ABSENT)]

    return await engine.ledger.read(
        lambda book: {e.id: attempts(book, e) for e in effects if e.intent.source in remote}
    )


def expired(effect: Effect) -> Failure:
    return Failure("expired", f"The undo data of {effect.id} has expired, and has been pruned.")


def _unsettled(effect: Effect) -> Conflict:
    evidence = f" {effect.receipt.evidence}" if effect.receipt else ""
    return Conflict(
        f"It is not known whether {effect.id} happened.{evidence} "
        f"If reconcile cannot tell, a person can say with `counterfoil resolve {effect.id}`.",
        forceable=False,
    )


def force(step: Step) -> None:
    assert isinstance(step.request, Undo)
    step.request = replace(step.request, force=True)


def _is_forced(step: Step) -> bool:
    return isinstance(step.request, Undo) and step.request.force


async def _check_with_force(
    engine: Engine, steps: list[Step], patterns: Sequence[str]
) -> dict[str, str]:
    """Prepare the steps. Returns, by the effect undone, the diff of each that had to be forced."""
    given = set(patterns)

    def wants_force(step: Step) -> bool:
        conflict, effect = step.prepared, step.original
        if not isinstance(conflict, Conflict) or not conflict.forceable or effect is None:
            return False
        if effect.id in given:
            return True
        resources = conflict.resources or effect.intent.resources
        covered = [any(map(resource.matches, patterns)) for resource in resources]
        return any(names(each, effect) for each in patterns) or (bool(covered) and all(covered))

    views = await check(engine, steps)
    # Forcing one step changes what the earlier effects find, so those are checked again.
    while newly := [step for step in steps if not _is_forced(step) and wants_force(step)]:
        for step in newly:
            force(step)
        views = await check(engine, steps)

    def diffs() -> dict[str, str]:
        return {
            step.original.id: step.backend.diff(step.prepared.undo, views[id(step.backend)])
            for step in filter(_is_forced, steps)
            if step.original and isinstance(step.prepared, Change)
        }

    return await to_thread.run_sync(diffs) if patterns else {}


class _Planner:
    def __init__(self, engine: Engine, book: Book, request: Request, selection: Selection) -> None:
        self._engine = engine
        self._book = book
        self._selection = selection
        self._selected = {effect.id for effect in selection.effects}
        self._later = LaterWork(book, self._selected)
        run = selection.run
        fenced = runs_of(selection.effects, run.id)
        self._plan = Plan(asdict(request), run.id, clip(run.goal, 200), selection.whole, fenced)

    def decide(self, steps: list[Step], obstacles: dict[str, Failure]) -> Plan:
        plan, held = self._plan, Holdback()
        by_original = {step.original.id: step for step in steps if step.original}
        for kept in self._selection.kept:
            self._add(kept, "keep", "kept, as asked")
            for cause in self._selected.intersection(kept.intent.depends_on):
                reason = f"{kept.id}, which is kept, depends on it."
                obstacles[cause] = Conflict(reason, forceable=False)
        for effect in self._selection.effects:
            step = by_original.get(effect.id)
            prepared = obstacles.get(effect.id) or (step.prepared if step else None)
            if effect.state is State.SCHEDULED and effect.id not in obstacles:
                self._add(effect, "cancel", "it has not happened yet")
                self._takes_back(effect)
            elif prepared is None:
                self._add(effect, "stays", "it cannot be undone")
                self._leaves(effect, f"{effect.intent.summary}: this cannot be undone.")
            elif isinstance(prepared, Stays):
                self._add(effect, "stays", prepared.message)
                self._leaves(effect, f"{effect.intent.summary}: {prepared.message}")
            elif held.holds(effect):
                self._add(effect, "blocked", "a conflicting effect was built on it")
                held.add(effect)
            elif isinstance(prepared, Failure):
                self._conflict(effect, prepared)
                held.add(effect)
            else:
                self._undo(effect, prepared, forced=step is not None and _is_forced(step))
        plan.neighbours = self._neighbours()
        plan.taken_back = self._selection.taken_back
        return plan

    def _add(self, effect: Effect, action: Action, detail: str) -> None:
        intent = effect.intent
        self._plan.steps.append(
            {
                "effect": effect.id,
                "tool": intent.tool,
                "summary": intent.summary,
                "action": action,
                "detail": clip(detail, 400),
            }
        )

    def _leaves(self, effect: Effect, detail: str) -> None:
        self._plan.residue.append({"effect": effect.id, "detail": clip(detail, 600)})

    def _needs_person(self, reason: str) -> None:
        if reason not in self._plan.concerns:
            self._plan.concerns.append(reason)

    def _undo(self, effect: Effect, change: Change, *, forced: bool) -> None:
        exact = effect.intent.effect_class is EffectClass.REVERSIBLE
        self._add(effect, "restore" if exact else "compensate", change.summary)
        if change.unchecked:
            self._plan.steps[-1]["unchecked"] = True
        for detail in (*change.residue, *self._later.residue(effect, change)):
            self._leaves(effect, detail)
        if forced:
            self._plan.forced[effect.id] = change.basis
            self._needs_person("overwrites later work")
        if not exact:
            self._needs_person("compensates")
        self._takes_back(effect)
        for name, amount in change.measures.items():
            self._plan.measures[name] = self._plan.measures.get(name, 0) + amount
        call, redoes = effect, False
        while call.intent.undoes:
            call, redoes = self._book.effects[call.intent.undoes], not redoes
        if redoes:
            self._plan.redone.append(call.id)

    def _takes_back(self, effect: Effect) -> None:
        self._plan.resources += [resource.name for resource in effect.intent.resources]
        if effect.intent.caller != self._engine.caller:
            self._needs_person("undoes another caller's work")

    def _conflict(self, effect: Effect, failure: Failure) -> None:
        conflict = failure if isinstance(failure, Conflict) else None
        resources = (conflict and conflict.resources) or effect.intent.resources
        later = self._later.built_on(effect, resources[:20])[:3]
        reason = failure.message if conflict else f"error[{failure.code}]: {failure.message}"
        if later:
            culprits = "; ".join(map(self._later.named, later))
            reason += f" Changed since by {culprits}."
        self._add(effect, "conflict", failure.message)
        self._plan.conflicts.append(
            {
                "effect": effect.id,
                "resources": [clip(resource.name, 300) for resource in resources[:5]],
                "reason": clip(reason, 1200),
                "changed_by": [each.id for each in later],
                "forceable": conflict is not None and conflict.forceable,
            }
        )

    def _neighbours(self) -> list[JsonObject]:
        """A restart or a forgotten id splits one piece of work over several runs."""
        book, run = self._book, self._selection.run
        begins, ends = run.started_at, book.entries.last_at(run.id)
        return [
            {"run": near.id, "goal": clip(near.goal, 100), "status": near.status}
            for near in book.runs.around(run.id, reach=5)
            if near.caller == run.caller
            and RunKind.ROLLBACK not in (near.kind, run.kind)
            and near.started_at < ends + _NEIGHBOUR_SECONDS
            and book.entries.last_at(near.id) > begins - _NEIGHBOUR_SECONDS
            and book.effects.any_change(near.id, (*STANDING, *UNSETTLED))
        ]
