"""Finding out from evidence whether unknown effects and orphans happened."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import anyio

from counterfoil.engine.core import runs
from counterfoil.engine.core.concurrency import run_concurrently
from counterfoil.engine.core.engine import Engine, recorded, sources_of
from counterfoil.engine.effects import delayed_receipts, receipts
from counterfoil.engine.policy import permissions
from counterfoil.ledger.effect_records import Effect, Receipt
from counterfoil.ledger.states import Event, State
from counterfoil.ledger.store import Disconnected
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import LostBlob, Outcome, Verdict
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.support import tracing
from counterfoil.support.errors import Failure

WAIT_SECONDS = 40.0
POLL_SECONDS = 0.02
_NO_RECEIPT = "No receipt was recorded."

EffectFilter = Callable[[Effect], bool]


async def settle(
    engine: Engine, wanted: EffectFilter, patience_seconds: float | None = None
) -> list[tuple[Effect, str]]:
    """Probe the `wanted` orphans and unknown effects, and record what is found.

    The other unsettled effects of their batches are probed with them. Returns each effect with the
    evidence about it, oldest first. This never makes or undoes an effect. An effect whose service
    takes longer than `patience_seconds` to answer is left unknown.
    """
    await delayed_receipts.deliver(engine)
    unsettled, sources = await engine.ledger.read(
        lambda tx: (found := engine.unsettled(tx), sources_of(tx, found)), brief=True
    )
    units = {effect.intent.unit for effect in unsettled if wanted(effect)}
    chosen = [effect for effect in unsettled if effect.intent.unit in units]
    backends = engine.backends.find(
        {effect.intent.source: sources[effect.intent.source] for effect in chosen}
    )
    findings: list[tuple[Effect, str]] = []
    remote = []

    async def probe(
        backend: LoadedBackend, unit: list[Effect], seconds: float | None = None
    ) -> None:
        findings.extend(await _probe(engine, backend, unit, seconds))

    for _, members in groupby(chosen, lambda effect: effect.intent.unit):
        unit = list(members)
        backend = backends[unit[0].intent.source]
        touched = [resource for effect in unit for resource in effect.intent.resources]
        if isinstance(backend, Failure):
            findings += [(effect, backend.message) for effect in unit]
        elif touched and not any(map(backend.reaches, touched)):
            findings += [(effect, "This server cannot reach what it touched.") for effect in unit]
        elif not backend.traits.holds_lock:
            remote.append(partial(probe, backend, unit, patience_seconds))
        else:
            await probe(backend, unit)
    if remote:
        await run_concurrently(remote)
    return sorted(findings, key=lambda finding: finding[0].seq)


async def _probe(
    engine: Engine, backend: LoadedBackend, unit: list[Effect], seconds: float | None
) -> list[tuple[Effect, str]]:
    """Probe the effects of one batch in a unit of work, and record their receipts."""
    ids = [effect.id for effect in unit]

    def look(tx: LedgerTransaction) -> tuple[list[Effect], list[Effect]]:
        found = tx.effects.many(ids)
        return found, [effect for effect in found if engine.is_unsettled(effect)]

    async with engine.ledger.saving() as payloads, backend.begin(payloads) as work:
        # Read again under the lock: another process may have settled these effects, and then
        # overwritten the evidence.
        unit, pending = await engine.ledger.read(look)
        try:
            intents = await anyio.to_thread.run_sync(
                lambda: [recorded(effect, payloads, engine.ledger.clock()) for effect in pending]
            )
            slow = Outcome(Verdict.UNKNOWN, "Its service is slow to answer.")
            outcomes: Sequence[Outcome] = [slow] * len(pending)
            with anyio.move_on_after(seconds), tracing.span("probe", steps=len(intents)):
                outcomes = await work.probe(intents) if intents else []
        except LostBlob as lost:
            outcomes = [Outcome(Verdict.UNKNOWN, f"Its undo data is {lost}.")] * len(pending)
        except Disconnected:
            raise
        except Failure as failure:
            outcomes = [Outcome(Verdict.UNKNOWN, failure.message)] * len(pending)
        found = list(zip(pending, outcomes, strict=True))
        moves = await receipts.moves_for(engine, pending, outcomes, payloads)

        def record(tx: LedgerTransaction) -> None:
            # A remote unit holds no lock, so its effect may have been sent again meanwhile.
            if any(tx.effects[effect.id].seq != effect.seq for effect in pending[:1]):
                return
            # An orphan becomes unknown first, so that the history shows that a reply was lost.
            tx.effects.settle(
                [
                    (effect, Event.UNKNOWN, Receipt(f"{_NO_RECEIPT} {outcome.evidence}"))
                    for effect, outcome in found
                ]
            )
            receipts.record(tx, moves)
            for run in {effect.run for effect in pending}:
                runs.change(tx, tx.runs[run])
            receipts.save(tx, moves, payloads)

        await engine.ledger.write(record)
    evidence = {effect.id: outcome.evidence for effect, outcome in found}
    return [(effect, evidence.get(effect.id) or _stored_evidence(effect)) for effect in unit]


def _stored_evidence(effect: Effect) -> str:
    return effect.receipt.evidence if effect.receipt else ""


async def wait_for(engine: Engine, wanted: EffectFilter) -> None:
    """Wait until no live process has a `wanted` effect in flight. Raises `busy` after too long."""

    def obstacle(tx: LedgerTransaction) -> Failure | None:
        for effect in tx.effects.in_doubt():
            if effect.state is State.IN_FLIGHT and wanted(effect) and not engine.is_orphan(effect):
                return permissions.blocked_by(tx, effect, "busy", "still in flight")
        return None

    deadline = anyio.current_time() + WAIT_SECONDS
    while refusal := await engine.ledger.read(obstacle):
        if anyio.current_time() > deadline:
            raise refusal
        await anyio.sleep(POLL_SECONDS)
