"""Carrying a plan out."""

from collections.abc import Sequence

import anyio

from counterfoil.engine import fence, recovery
from counterfoil.engine import plan as plans
from counterfoil.engine.context import Engine
from counterfoil.engine.execute import Execution, Progress, Step
from counterfoil.engine.paging import FIRST_PAGE, Page
from counterfoil.engine.plan import UNDOING, Plan, PlanStep, Residue
from counterfoil.engine.planning import force, settled_selection, undo_steps
from counterfoil.engine.selection import Request
from counterfoil.ledger.book import Book
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import TAKEN_BACK, ProposalStatus, RunStatus, State
from counterfoil.registry.contract import Change
from counterfoil.registry.errors import Failure
from counterfoil.registry.values import Json, JsonObject, clip, counted

_REPLAN = "Make a new plan."


async def rollback(
    engine: Engine,
    plan: str,
    page: Page = FIRST_PAGE,
    progress: Progress | None = None,
    client: str | None = None,
) -> JsonObject:
    """Safe to repeat: a finished plan gives its report, and an interrupted one goes on."""
    await recovery.recover(engine)
    proposal = await engine.ledger.read(lambda book: book.proposals[book.complete(plan, "plan")])
    content = plans.load(engine.ledger.payloads(), proposal)
    _refuse_undecided(content)
    if content.approval_reasons and not engine.is_person and proposal.status != ProposalStatus.DONE:
        raise Failure(
            "denied",
            f"{proposal.id} cannot be run by an agent.",
            hint=plans.ask_the_person(content),
        )
    if proposal.id not in engine.working:
        engine.working.add(proposal.id)
        try:
            await _Attempt(engine, proposal.id, content, client).run(progress)
        finally:
            engine.working.discard(proposal.id)
    return await report(engine, proposal.id, page)


def _refuse_undecided(plan: Plan) -> None:
    if plan.is_stopped:
        reasons = [f"{each['effect']}: {each['reason']}" for each in plan.conflicts[:10]]
        raise Failure(
            "conflict",
            "\n".join((f"The plan has {counted(len(plan.conflicts), 'conflict')}.", *reasons)),
            hint="Compare the versions with show. Then plan again with `keep` or `partial`, or "
            "ask the person to force it.",
        )


class _Attempt:
    def __init__(self, engine: Engine, identifier: str, plan: Plan, client: str | None) -> None:
        self._engine = engine
        self._id = identifier
        self._plan = plan
        self._client = client
        self._steps: list[Step] = []

    async def run(self, progress: Progress | None) -> None:
        if not await self._engine.ledger.write(self._claim, durable=False):
            return
        finished, interruption = False, None
        try:
            await self._recheck()
            execution = Execution(self._engine, self._review, self._admit, progress)
            await execution.run(self._steps)
            finished = True
        except Failure as failure:
            if not self._begun:
                raise
            interruption = failure
        finally:
            with anyio.CancelScope(shield=True):
                await self._conclude(finished, interruption)

    @property
    def _begun(self) -> bool:
        return any(step.effect is not None for step in self._steps)

    def _claim(self, book: Book) -> bool:
        proposal = book.proposals[self._id]
        if proposal.status not in (ProposalStatus.OPEN, ProposalStatus.FAILED):
            return False
        fence.put_up(self._engine, book, proposal, self._plan)
        return True

    async def _recheck(self) -> None:
        """Behind the fence, make sure that the plan is still about the same effects."""
        engine, plan = self._engine, self._plan
        selection = await settled_selection(engine, Request(**plan.request))
        planned = {step["effect"] for step in plan.steps if step["action"] != "keep"}
        found = {effect.id for effect in selection.effects}

        def unexplained(book: Book) -> set[str]:
            """What is missing, other than by an earlier attempt or a person's `resolve`."""
            retry = book.proposals[self._id].own_run is not None
            states = book.effects.states(list(planned - found))
            return {each for each, state in states.items() if not (retry and state in TAKEN_BACK)}

        if changed := (found - planned) or await engine.ledger.read(unexplained):
            raise Failure(
                "stale",
                f"The effects have changed since {self._id} was made, {min(changed)} among them.",
                hint=_REPLAN,
            )
        wanted = set(plan.to_undo)
        effects = [effect for effect in selection.effects if effect.id in wanted]
        self._steps, obstacles = await undo_steps(engine, effects, self._client)
        for obstacle in obstacles.values():
            raise obstacle
        for step in self._steps:
            if step.original and step.original.id in plan.forced:
                force(step)

    def _review(self, steps: Sequence[Step]) -> None:
        for step in steps:
            assert step.original is not None
            effect = step.original.id
            if isinstance(step.prepared, Failure):
                message = f"{effect} can no longer be undone as planned: {step.prepared.message}"
                raise Failure(step.prepared.code, message, hint=_REPLAN)
            if self._plan.forced.get(effect, step.change.basis) != step.change.basis:
                message = f"What forcing {effect} would overwrite has changed since the plan."
                raise Failure("stale", message, hint=_REPLAN)

    def _admit(self, book: Book) -> str:
        return fence.own_run(self._engine, book, self._id, self._plan)

    async def _conclude(self, finished: bool, interruption: Failure | None) -> None:
        payloads = self._engine.ledger.payloads()
        problems: dict[str, str] = {}
        residue: dict[str, list[str]] = {}
        for step in self._steps:
            assert step.original is not None
            if step.succeeded and step.outcome:
                # What the plan foresaw is replaced only where the undo has more to say.
                if left := [*step.change.residue, *step.outcome.residue]:
                    residue[step.original.id] = left
            elif step.outcome is not None:
                problems[step.original.id] = step.outcome.evidence
            elif interruption and (step.effect or isinstance(step.prepared, Change)):
                problems[step.original.id] = interruption.message
            elif isinstance(step.prepared, Failure):
                problems[step.original.id] = step.prepared.message
        notes = payloads.put_json({"problems": problems, "residue": residue})

        def conclude(book: Book) -> None:
            book.save(payloads)
            if finished and not self._steps and self._plan.whole:
                self._admit(book)
            fence.lift(book, self._id, self._plan, notes, ran=finished or self._begun)

        try:
            await self._engine.ledger.write(conclude)
        except Failure as failure:
            if not self._begun:
                raise
            raise Failure(
                failure.code,
                failure.message,
                state="Part of the rollback may have been carried out.",
                hint="Once the ledger can be written, run the rollback again to finish it.",
            ) from failure


async def report(engine: Engine, given: str, page: Page) -> JsonObject:
    """How carrying out a plan went, or is going."""
    payloads = engine.ledger.payloads()

    def gather(book: Book) -> tuple[Proposal, Plan, dict[str, State]]:
        proposal = book.proposals[book.complete(given, "plan")]
        plan = plans.load(payloads, proposal)
        return proposal, plan, book.effects.states(plan.to_undo)

    proposal, plan, states = await engine.ledger.read(gather)
    identifier = proposal.id
    head: dict[str, Json] = {"plan": identifier, "run": proposal.own_run}
    head["target"] = plan.request["target"]
    if proposal.status in (ProposalStatus.RUNNING, ProposalStatus.OPEN):
        done = sum(state in TAKEN_BACK for state in states.values())
        wait = f"It is still running. Follow it with show(id='{identifier}', wait_seconds=30)."
        totals = {"undone": done, "pending": len(states) - done}
        return {
            "status": "running",
            **head,
            "totals": totals,
            "steps": [],
            "residue": [],
            "next": wait,
        }
    notes = (
        payloads.get_json(proposal.report) if proposal.report else {"problems": {}, "residue": {}}
    )
    finished = proposal.status is ProposalStatus.DONE
    steps = [_reported(step, states, notes["problems"], finished) for step in plan.steps]
    steps.sort(key=lambda step: ("failed", "blocked", step["status"]).index(step["status"]))
    totals = {}
    for step in steps:
        totals[step["status"]] = totals.get(step["status"], 0) + 1
    residue = _residue(plan, notes["residue"], steps)
    status = RunStatus.RECOVERED
    if totals.get("failed") or totals.get("blocked"):
        status = RunStatus.NEEDS_ATTENTION
        head["next"] = (
            "Some effects still stand. Tell the person what failed; once its cause is gone, "
            "running the rollback again finishes it."
        )
    elif any(step["action"] not in (*UNDOING, "keep") for step in plan.steps):
        status = RunStatus.PARTLY_RECOVERED
    listed = page.cut(steps=steps, residue=residue, conflicts=plan.conflicts)
    return {"status": status, **head, "totals": {**totals, "residue": len(residue)}, **listed}


def _reported(
    step: PlanStep, states: dict[str, State], problems: dict[str, str], finished: bool
) -> PlanStep:
    effect = step["effect"]
    if step["action"] not in UNDOING:
        return {**step, "status": "skipped"}
    # A finished plan reports what it did, even if that has been redone since.
    if finished or states[effect] in TAKEN_BACK:
        return {**step, "status": "undone" if step["action"] == "restore" else "compensated"}
    if effect in problems:
        return {**step, "status": "failed", "detail": clip(problems[effect], 600)}
    reason = "an undo that had to come first failed" if problems else "the rollback was interrupted"
    return {**step, "status": "blocked", "detail": reason}


def _residue(plan: Plan, found: dict[str, list[str]], steps: list[PlanStep]) -> list[Residue]:
    unreached = {step["effect"] for step in steps if step["status"] in ("failed", "blocked")}
    superseded = unreached | found.keys()
    foreseen = [each for each in plan.residue if each["effect"] not in superseded]
    return foreseen + [
        {"effect": effect, "detail": clip(detail, 600)}
        for effect, details in found.items()
        for detail in details
    ]
