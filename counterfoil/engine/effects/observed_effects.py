"""Recording changes that have already happened as ordinary effects, with intent and receipt."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from anyio import to_thread

from counterfoil.engine.core import alerts, runs
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.effects import quota, receipts
from counterfoil.engine.effects.intents import worth_of
from counterfoil.engine.effects.step import context_for, retention_terms
from counterfoil.ledger.effect_records import Effect, Intent, Receipt
from counterfoil.ledger.observations import Observation
from counterfoil.ledger.payload_writer import PayloadWriter
from counterfoil.ledger.states import Event
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.observing import Findings, Found
from counterfoil.support.errors import Failure
from counterfoil.support.values import clip

_EVIDENCE = "A scan found it."


class Share(NamedTuple):
    """What a scan found, and the windows that it belongs to."""

    windows: Sequence[Observation]
    holder: Observation
    """What its effects are recorded under: the only window, or else one for the overlap."""
    findings: Findings
    doubt: str | None


class Stored(NamedTuple):
    share: Share
    effects: list[Effect]


Prepared = Sequence[tuple[Share, Sequence[tuple[Found, Intent]]]]


async def prepare(engine: Engine, shares: Sequence[Share], payloads: PayloadWriter) -> Prepared:
    """Build the intents, and give their undo data to `payloads`. Call it outside a transaction."""
    context = context_for(engine, None)

    def intent_for(share: Share, found: Found) -> Intent:
        change = found.change
        saved = {"undo": change.undo, "blobs": change.blobs, "result": None}
        return Intent(
            tool=found.tool,
            effect_class=change.effect_class,
            summary=clip(change.summary, 300),
            resources=change.resources,
            caller=engine.caller.name,
            process=engine.ledger.process,
            unit=change.effect,
            position=0,
            source=share.holder.sources[found.target],
            context=context.digest,
            arguments=None,
            detail=payloads.put_json(saved, change.blobs),
            measures={
                "effects": 1,
                **{name: size for name, size in change.measures.items() if size},
            },
            basis=change.basis,
            depends_on=found.depends_on,
            observed=share.holder.id,
            uncertain=share.doubt,
        )

    def build() -> Prepared:
        return [
            (share, [(found, intent_for(share, found)) for found in share.findings.found])
            for share in shares
        ]

    has_work = any(share.findings.found for share in shares)
    return await to_thread.run_sync(build) if has_work else build()


def store(
    engine: Engine, tx: LedgerTransaction, prepared: Prepared, payloads: PayloadWriter
) -> list[Stored]:
    """Store each share's effects in its holder's run. They have happened, so no policy is asked."""
    return [
        Stored(share, _store(engine, tx, share.holder, own, payloads) if own else [])
        for share, own in prepared
    ]


def _store(
    engine: Engine,
    tx: LedgerTransaction,
    window: Observation,
    own: Sequence[tuple[Found, Intent]],
    payloads: PayloadWriter,
) -> list[Effect]:
    if window.members:
        tx.observations.put(replace(window, ended_at=tx.now))
    assert window.run is not None
    run, changes = tx.runs[window.run], [found.change for found, _ in own]
    tx.define(context_for(engine, None))
    known = tx.holds.recorded(digest for change in changes for digest in change.supersedes or ())
    intents = {
        # Whoever scans, the work is that of the run's agent.
        found.change.effect: replace(intent, caller=run.caller, worth=worth_of(found.change, known))
        for found, intent in own
    }
    needs = {effect: [intent.detail] for effect, intent in intents.items()}
    tx.save(payloads, needs)
    # These may be the only copies of what the command destroyed, so no quota turns them away.
    with suppress(Failure):
        quota.save(engine, tx, payloads, {})
    effects = tx.effects.add(run.id, intents.items(), retention_terms(engine))
    receipts.record(tx, [(effect, Event.APPLIED, Receipt(_EVIDENCE)) for effect in effects])
    if run.rolled_back:
        runs.change(tx, tx.runs[run.id], wound_up=False)
    for found, intent in own:
        if found.runs_code:
            text = f"{window.what}: {intent.summary}, which git, a client or Counterfoil obeys."
            alerts.queue(tx, "protected_changed", run.id, found.change.effect, text)
    return effects
