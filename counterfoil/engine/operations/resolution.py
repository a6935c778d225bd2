"""Resolving: a person states whether an effect happened, where evidence could not tell."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from anyio import to_thread

from counterfoil.engine.core import runs
from counterfoil.engine.core.choices import Resolution
from counterfoil.engine.core.engine import Engine, recorded, sources_of
from counterfoil.engine.core.results import Result
from counterfoil.engine.effects import receipts
from counterfoil.engine.effects.execution import check
from counterfoil.engine.policy import invariants
from counterfoil.engine.rollback.reappeared_effects import shows_work
from counterfoil.engine.rollback.selection import Request
from counterfoil.engine.rollback.undo_steps import undo_steps
from counterfoil.ledger.effect_records import Effect, Receipt
from counterfoil.ledger.states import NEVER_HAPPENED, NEXT, STANDING, Event, ProposalStatus, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import LostBlob
from counterfoil.registry.inquiry import Inquiry, ResultField
from counterfoil.registry.traits import Inquiring
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json


class Resolved(Result):
    """An effect whose outcome a person has stated."""

    effect: str
    state: State
    evidence: str
    undo_needs: Sequence[ResultField] = ()
    """The fields of the call's result without which the effect cannot be undone."""


async def resolve(
    engine: Engine,
    effect: str,
    verdict: Resolution,
    reason: str,
    result: Json = None,
) -> Resolved:
    """Record a person's statement of what happened. `fixed` means that they undid it by hand.

    An effect that was resolved as applied can be resolved again, to add or correct its `result`.
    """
    seen = await engine.ledger.read(lambda tx: tx.effects[tx.complete(effect, "effect")])
    if verdict == "fixed" and not seen.intent.undoes and seen.state in (*STANDING, State.UNKNOWN):
        await _refuse_if_still_there(engine, seen)
    needs = (await inquiry(engine, seen, result)).undo_needs if verdict == "applied" else ()
    if needs and result is not None:
        names = " and ".join(f"`{need.path}`" for need in needs if need.path) or "more than that"
        raise Failure(
            "invalid_arguments",
            f"The undo of {seen.id} needs {names}, which that result lacks.",
            hint="Give the result as the service shows it. It can also be added later.",
        )
    evidence = f"Resolved as {verdict} by {engine.caller.name}: {reason}"

    def record(tx: LedgerTransaction) -> Effect:
        found = tx.effects[seen.id]
        if engine.is_orphan(found):
            tx.effects.settle([(found, Event.UNKNOWN, Receipt("It could not be probed."))])
        flagged = found.id in tx.runs[found.run].troubles
        if flagged and found.state in NEVER_HAPPENED and verdict != "applied":
            # This is a scheduled effect that failed, and the person is saying that they saw it.
            runs.flag(tx, found.run, found.id, None)
            return found
        amends = bool(given) and verdict == "applied" and takes_a_result(found)
        event = Event.AMENDED if amends else _event(found, verdict)
        detail = given or (found.receipt.detail if found.receipt else None)
        moves = [(found, event, Receipt(evidence, detail, resolved=True))]
        receipts.save(tx, moves, payloads)
        receipts.record(tx, moves)
        return found

    def save_result() -> str:
        held = seen.receipt and seen.receipt.detail
        earlier = payloads.get_json(held) if held else {"undo": None, "blobs": []}
        return payloads.put_json({**earlier, "result": result})

    async with engine.ledger.saving() as payloads:
        given = None if result is None else await engine.ledger.with_payloads(save_result)
        settled = await engine.ledger.write(record)
    await _check_if_committed(engine, settled)
    return Resolved(effect=settled.id, state=settled.state, evidence=evidence, undo_needs=needs)


def takes_a_result(effect: Effect) -> bool:
    """Whether a person resolved a call as applied, so that no reply has supplied its result."""
    was_resolved = effect.receipt is not None and effect.receipt.resolved
    return was_resolved and effect.state is State.APPLIED and not effect.intent.undoes


async def inquiry(engine: Engine, effect: Effect, result: Json = None) -> Inquiry:
    """Say where a person can look for an effect, and what its undo would lack given `result`."""
    sources = await engine.ledger.read(lambda tx: sources_of(tx, [effect]))
    backend, payloads = engine.backends.find(sources)[effect.intent.source], engine.ledger.scratch()

    def ask(backend: Inquiring) -> Inquiry:
        held = recorded(effect, payloads)
        return backend.inquiry(held if result is None else replace(held, result=result), payloads)

    if not isinstance(backend, Failure) and backend.traits.inquiring is not None:
        with suppress(LostBlob, Failure):
            return await to_thread.run_sync(ask, backend.traits.inquiring)
    return Inquiry(f"Look in {sources[effect.intent.source].value['target']}.")


def _event(effect: Effect, verdict: Resolution) -> Event:
    if verdict == "fixed" and effect.intent.undoes:
        raise Failure(
            "invalid_arguments",
            f"{effect.id} is the undo of {effect.intent.undoes}.",
            hint="Resolve it as `applied` if that effect has been undone, by whatever means.",
        )
    if (effect.state, Event(verdict)) not in NEXT or effect.state is State.IN_FLIGHT:
        raise Failure(
            "invalid_arguments",
            f"{effect.id} is {effect.state}, so it cannot be resolved as {verdict}.",
            hint="`applied` and `absent` settle an unknown effect. `fixed` also closes one "
            "that you have undone by hand.",
        )
    return Event(verdict)


async def _check_if_committed(engine: Engine, effect: Effect) -> None:
    """Check the invariants if resolving this effect has completed a commit."""
    if not (identifier := effect.intent.draft):
        return
    draft = await engine.ledger.read(lambda tx: tx.proposals[identifier])
    if draft.status is ProposalStatus.DONE:
        with suppress(Failure):
            await invariants.check(await engine.acting_for(draft.source, draft.caller), draft.run)


async def _refuse_if_still_there(engine: Engine, effect: Effect) -> None:
    """Refuse `fixed` if the effect's target can be reached and shows the change still in place."""
    steps, _ = await undo_steps(engine, [replace(effect, state=State.APPLIED)], Request(effect.id))
    with suppress(Failure):
        await check(engine, steps)
    if any(map(shows_work, steps)):
        first = "" if effect.state in STANDING else "Resolve it as `applied` first. "
        advice = (
            f"{first}`counterfoil rollback {effect.id}` undoes it. To leave it in place, roll its "
            f"run back with `--keep {effect.id}`."
        )
        raise Failure(
            "conflict",
            f"{effect.id} ({effect.intent.summary}) is not fixed: its change is still there.",
            hint=advice,
        )
