"""Sending scheduled effects when their delay has passed, or earlier if a person approves."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from anyio import to_thread

from counterfoil.engine.core.concurrency import run_concurrently
from counterfoil.engine.core.engine import Engine, Job, sources_of
from counterfoil.engine.drafts import stored_steps
from counterfoil.engine.effects import idempotency, receipts, schedule, write_result
from counterfoil.engine.effects.execution import Execution
from counterfoil.engine.effects.step import Step, step_for
from counterfoil.engine.effects.write_result import WriteResult
from counterfoil.engine.policy import admission, permissions
from counterfoil.engine.policy.admission import Held, Work, WorkKind
from counterfoil.engine.policy.cases import PolicyCase
from counterfoil.ledger.effect_records import Effect, Receipt
from counterfoil.ledger.runs import Run
from counterfoil.ledger.states import ACCEPTED, NEVER_HAPPENED, UNSETTLED, Event, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import LostBlob, SavedFile, same_basis
from counterfoil.registry.resources import Footprint, Resource
from counterfoil.support.errors import Failure
from counterfoil.support.values import JsonObject, timestamp, utc_time

# These failures mean that an effect cannot be sent now or from here. The effect stays scheduled.
_LATER = (
    "paused",
    "busy",
    "rate_limited",
    "ledger_unavailable",
    "wrong_backend",
    "missing_secret",
    "outcome_unknown",
)


async def _take_over(engine: Engine) -> None:
    """Record that this server is going to send what its caller scheduled through an ended one."""

    def unattended(tx: LedgerTransaction) -> list[Run]:
        scheduled, caller = tx.effects.scheduled(), engine.caller.name
        mine = {effect.run for effect in scheduled if effect.intent.caller == caller}
        return [
            run for name in sorted(mine) if not schedule.has_sender(engine, run := tx.runs[name])
        ]

    def record(tx: LedgerTransaction) -> None:
        for run in unattended(tx):
            tx.runs.update(run, sender=engine.ledger.process)

    if await engine.ledger.read(unattended):
        await engine.ledger.write(record, durable=False)


def refuse_if_scheduled_there(tx: LedgerTransaction, resources: Sequence[Resource]) -> None:
    """Refuse to schedule a second change of the same resources. It would be stale when due."""
    touched = Footprint(resources)
    for effect in tx.effects.scheduled():
        if touched.overlaps(effect.intent.resources):
            raise permissions.blocked_by(tx, effect, "conflict", "scheduled there already")


async def send_due(engine: Engine) -> None:
    """Send the caller's effects that are due.

    The effects of one run go in order, and so do those on one resource. The rest go concurrently.
    """
    await _take_over(engine)
    due = await engine.ledger.read(partial(_due_by_run, engine))
    await run_concurrently(
        partial(_send_in_order, engine, run, effects) for run, effects in due.items()
    )


def _due_by_run(engine: Engine, tx: LedgerTransaction) -> dict[str, list[Effect]]:
    held = {effect.id for effect in schedule.awaiting_approval(tx)}
    blocked_runs = {effect.run for effect in tx.effects.unknown()}
    due: dict[str, list[Effect]] = {}
    postponed = Footprint()
    touched_by_run: defaultdict[str, Footprint] = defaultdict(Footprint)
    for effect in tx.effects.scheduled():
        may_send = effect.intent.caller == engine.caller.name and effect.id not in held
        resources = effect.intent.resources
        of_others = (touched for run, touched in touched_by_run.items() if run != effect.run)
        in_turn = not any(earlier.overlaps(resources) for earlier in (postponed, *of_others))
        is_due = (effect.intent.due_at or 0) <= tx.now and effect.run not in blocked_runs
        if may_send and in_turn and is_due:
            due.setdefault(effect.run, []).append(effect)
            touched_by_run[effect.run].add(resources)
        else:
            postponed.add(resources)
    return due


async def _send_in_order(engine: Engine, run: str, effects: list[Effect]) -> None:
    if (job := Job("send_scheduled_of_run", run)) in engine.working:
        return
    engine.working.add(job)
    try:
        for effect in effects:
            try:
                await _send(engine, effect)
            except Held as held:
                why = f"is due, and now waits for approval, because {'; '.join(held.need.reasons)}"
                await engine.ledger.write(
                    partial(schedule.ask_for_approval, effect=effect, why=why)
                )
            except Failure as failure:
                if failure.code not in _LATER:
                    await _give_up(engine, effect, failure)
    finally:
        engine.working.discard(job)


def too_late(effect: Effect, code: str = "conflict") -> Failure:
    """Build the refusal to cancel, or to send early, an effect that is not scheduled."""
    if effect.intent.due_at is None:
        return Failure(code, f"{effect.id} is {effect.state}, and waits for nobody.")
    fate, state = "has already gone", "This did not call it back."
    if effect.state in UNSETTLED:
        fate = "is on its way, or has gone"
    elif effect.state in (State.CANCELLED, *NEVER_HAPPENED):
        fate = "has already been stopped" if effect.state is State.CANCELLED else "has failed"
        state = "It will not be sent."
    message = f"It is too late: {effect.id} ({effect.intent.summary}) {fate}."
    return Failure(code, message, state=state)


async def send_now(engine: Engine, effect: Effect) -> WriteResult:
    """Send a scheduled effect at once, because a person has approved it."""
    await engine.ledger.read(lambda tx: _refuse_to_hasten_alone(tx, effect))
    try:
        await _send(engine, effect, person_agrees=True)
    except Held as held:
        raise Failure(
            "denied",
            f"{effect.id} now needs {held.need.approvers} approvers, so one cannot send it.",
            hint="Deny it, and have the agent make the call again.",
        ) from None
    sent = await engine.ledger.read(lambda tx: tx.effects[effect.id])
    return await write_result.of_recorded_effect(engine, sent)


def _refuse_to_hasten_alone(tx: LedgerTransaction, effect: Effect) -> None:
    """Refuse to cut short a delay that several approvers agreed to. Each may still deny it."""
    draft, due_at = effect.intent.draft, effect.intent.due_at or 0
    if draft and tx.now < due_at and (approvers := tx.proposals[draft].approvers) > 1:
        raise Failure(
            "denied",
            f"{effect.id} took {approvers} approvers, so one cannot send it early.",
            hint=f"It is sent at {timestamp(utc_time(due_at))}, unless someone denies it.",
        )


async def _step_of(engine: Engine, effect: Effect) -> tuple[Step, JsonObject]:
    """Rebuild a scheduled effect's call from the ledger. Returns its step and its arguments."""
    intent = effect.intent
    sources = await engine.ledger.read(lambda tx: sources_of(tx, [effect]))
    # A replica that is configured differently leaves the effect to one that can send it.
    if isinstance(backend := engine.backends.find(sources)[intent.source], Failure):
        raise backend
    if intent.resources and not any(map(backend.reaches, intent.resources)):
        raise Failure("wrong_backend", f"This server does not reach what {effect.id} touches.")
    await engine.catalogue.discover([intent.tool])
    offer = engine.catalogue.find(intent.tool)
    payloads = engine.ledger.payloads()
    try:
        arguments = await to_thread.run_sync(payloads.get_arguments, str(intent.arguments))
        detail = await to_thread.run_sync(payloads.get_json, intent.detail)
    except LostBlob as lost:
        raise Failure("expired", f"Its arguments are {lost}.") from None
    files = [SavedFile.from_json(file) for file in detail.get("files", ())]
    step = step_for(engine, offer, arguments, staged=True, effect=effect.id, files=files)
    step.scheduled = effect
    if intent.draft:
        stored_steps.attach_draft_history(engine, step, intent.draft)

    return step, arguments


async def _send(engine: Engine, effect: Effect, *, person_agrees: bool = False) -> None:
    intent = effect.intent
    step, arguments = await _step_of(engine, effect)

    def work_of(tx: LedgerTransaction, case: PolicyCase) -> Work:
        return Work(
            WorkKind.SCHEDULED,
            effect.run,
            [case],
            proposal=tx.proposals[intent.draft] if intent.draft else None,
            agreed_at=effect.at,
            person_agrees=person_agrees,
        )

    def review(steps: Sequence[Step]) -> None:
        if isinstance(step.prepared, Failure):
            raise step.prepared
        if not same_basis(step.change.basis, intent.basis or ""):
            raise Failure("stale", "What it touches has changed since it was scheduled.")

    def admit(tx: LedgerTransaction, steps: Sequence[Step]) -> str:
        # This runs in the transaction that puts the effect in flight, so only one server sends it.
        if tx.effects[effect.id].state is not State.SCHEDULED:
            raise too_late(tx.effects[effect.id], "busy")
        if tx.definition(intent.source)["target"] != step.backend.target:
            raise Failure("wrong_backend", f"{intent.tool} now acts on {step.backend.target}.")
        case = PolicyCase.of(intent.tool, arguments, "it now", step.change)
        admission.admit(engine, tx, work_of(tx, case))
        if {State.SCHEDULED, State.IN_FLIGHT} & {*tx.effects.states(intent.depends_on).values()}:
            raise Failure("busy", f"{effect.id} waits for an effect that has not happened yet.")
        idempotency.check_causes(tx, intent.depends_on)
        return effect.run

    unmeasured = PolicyCase(intent.tool, arguments, "it now")
    await engine.ledger.read(lambda tx: admission.screen(engine, tx, work_of(tx, unmeasured)))
    await Execution(engine, review, admit).run([step])
    if step.effect is not None and step.effect.state not in ACCEPTED:
        sent = await idempotency.reconciled_effect(engine, step.effect)
        if sent.state is not State.APPLIED:
            await _give_up(engine, sent, write_result.failure_of(sent))


async def _give_up(engine: Engine, effect: Effect, failure: Failure) -> None:
    """Record a scheduled effect's failure and raise an alert, since no call is waiting for it."""

    def record(tx: LedgerTransaction) -> None:
        current = tx.effects[effect.id]
        if current.state is State.SCHEDULED:
            receipts.record(tx, [(current, Event.REJECTED, Receipt(failure.message))])
        elif effect.state is State.SCHEDULED:
            return
        schedule.flag_failed(tx, effect, failure.message)

    await engine.ledger.write(record)
