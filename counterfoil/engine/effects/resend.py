"""Sending an unknown effect again, under a key that makes its provider act at most once."""

from dataclasses import replace

import anyio

from counterfoil.engine.core import runs
from counterfoil.engine.core.engine import Engine, Job, recorded, sources_of
from counterfoil.engine.effects import receipts
from counterfoil.engine.policy import admission, approval_requests
from counterfoil.engine.policy.admission import Work, WorkKind
from counterfoil.engine.policy.cases import PolicyCase
from counterfoil.engine.policy.evaluation import ApprovalNeed
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.states import State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import LostBlob
from counterfoil.support.errors import Failure


async def under_its_key(engine: Engine, effect: Effect, draft: str | None) -> None:
    """Send an unknown effect again, if its backend says that the provider will not act twice.

    This is only for a caller who repeats the call, directly or in `draft`. Reconciling never
    resends. The request may now arrive for the first time, so it is admitted again, and `Held` may
    be raised.
    """
    sources = await engine.ledger.read(lambda tx: sources_of(tx, [effect]))
    backend = engine.backends.find(sources)[effect.intent.source]
    if isinstance(backend, Failure) or (sender := backend.traits.resending) is None:
        return
    payloads, job = engine.ledger.scratch(), Job("apply_effect", effect.id)
    try:
        intent = recorded(effect, payloads, engine.ledger.clock())
        if job in engine.working or not sender.may_resend(intent, payloads):
            return
    except LostBlob:
        return
    case = PolicyCase.of_effect(effect, payloads, f"to send {effect.id} again")

    def put_in_flight(tx: LedgerTransaction) -> Effect | None:
        current = tx.effects[effect.id]
        if (current.state, current.seq) != (State.UNKNOWN, effect.seq):
            return None
        _admit(engine, tx, current, case, draft)
        first = current.intent.first_seq or current.seq
        again = replace(current.intent, process=engine.ledger.process, first_seq=first)
        sent = tx.effects.dispatch(current, again)
        runs.change(tx, tx.runs[effect.run])
        return sent

    engine.working.add(job)
    try:
        with anyio.CancelScope(shield=True):
            # Mark the effect in flight first, so that no probe calls it absent on its way.
            if sent := await engine.ledger.write(put_in_flight):
                async with engine.ledger.saving() as saving:
                    outcome = await sender.resend(intent, saving)
                    await receipts.record_outcomes(engine, [sent], [outcome], saving)
    finally:
        engine.working.discard(job)


def _admit(
    engine: Engine, tx: LedgerTransaction, effect: Effect, case: PolicyCase, draft: str | None
) -> None:
    """Admit a resend, under the effect's first approval if that is valid, or else `draft`'s."""
    first_draft = tx.proposals[effect.intent.draft] if effect.intent.draft else None
    work = Work(
        WorkKind.RESEND,
        effect.run,
        [case],
        proposal=first_draft,
        earlier=approval_requests.need_of(first_draft) if first_draft else ApprovalNeed(),
        agreed_at=first_draft.ended_at if first_draft and effect.intent.due_at else None,
    )
    try:
        try:
            admission.admit(engine, tx, work)
        except admission.Held:
            if draft is None:
                raise
            asking = replace(work, proposal=tx.proposals[draft], agreed_at=None)
            admission.admit(engine, tx, asking)
    except admission.Held as held:
        reason = f"{effect.id} may not have arrived, and this sends it again under the same key"
        held.need = replace(held.need, reasons=list(dict.fromkeys((*held.need.reasons, reason))))
        raise
    except Failure as failure:
        failure.state = "It is still not known whether it happened."
        raise
