"""Building the intents of a batch of steps, and storing them before anything is applied."""

from collections.abc import Sequence, Set
from dataclasses import replace

from anyio import to_thread

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.effects import quota
from counterfoil.engine.effects.step import Step, retention_terms
from counterfoil.engine.policy.cases import policy_details
from counterfoil.ledger.effect_records import Effect, Intent
from counterfoil.ledger.effects import scoped_key
from counterfoil.ledger.expiry import Worth
from counterfoil.ledger.payload_writer import PayloadWriter
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import Call, Change
from counterfoil.registry.tool import EffectClass
from counterfoil.support.values import Json, clip

_MOST_NAMES_LEFT = 10
_KEPT_WHEN_DUE = (
    "key",
    "depends_on",
    "measures",
    "draft",
    "step",
    "due_at",
    "basis",
    "call",
    "repeats",
)
"""The fields that a scheduled effect keeps from its first intent when it is sent."""


async def build(engine: Engine, batch: Sequence[Step], payloads: PayloadWriter) -> list[Intent]:
    """Build an intent for each prepared step, and give its arguments and undo data to `payloads`.

    Call this outside a transaction: a large payload goes to the disk, and no other writer should
    have to wait for that.
    """
    unit = batch[0].request.effect

    def build_all() -> list[Intent]:
        return [_intent_for(engine, step, unit, at, payloads) for at, step in enumerate(batch)]

    if len(batch) == 1 and payloads.is_small:
        # One small step is too little work to be worth a thread.
        return await engine.ledger.with_payloads(build_all)
    return await to_thread.run_sync(build_all)


def store(
    engine: Engine,
    tx: LedgerTransaction,
    run: str,
    batch: Sequence[Step],
    intents: Sequence[Intent],
    payloads: PayloadWriter,
) -> list[Effect]:
    """Store an admitted batch's intents and payloads. Returns the effect of each step."""
    process = engine.ledger.process
    # Every time, because the ledger may have been restored from a backup that lacks them.
    for definition in {shared for step in batch for shared in (step.source, step.context)}:
        tx.define(definition)
    for intent, worth in zip(intents, worth_of_undo_data(tx, batch), strict=True):
        # The process has a new name if it has had to reconnect since the intent was built.
        intent.process, intent.worth = process, worth
    by_id = {step.request.effect: intent for step, intent in zip(batch, intents, strict=True)}
    needs = {effect: (intent.detail, intent.arguments) for effect, intent in by_id.items()}
    if batch[0].original is not None:
        # An undo skips the quota, because a full ledger must not prevent a rollback.
        tx.save(payloads, needs)
    else:
        quota.save(engine, tx, payloads, needs)
    if batch[0].scheduled is not None:
        return [tx.effects.dispatch(batch[0].scheduled, intents[0])]
    for step, intent in zip(batch, intents, strict=True):
        _add_admission_results(intent, step, tx.now)
    return tx.effects.add(run, by_id.items(), retention_terms(engine))


def _intent_for(
    engine: Engine, step: Step, unit: str, position: int, payloads: PayloadWriter
) -> Intent:
    change, request, original = step.change, step.request, step.original
    saved = {"undo": change.undo, "blobs": change.blobs, "result": change.result}
    saved.update(policy_details(change))
    if isinstance(request, Call) and request.files:
        copies = [file.digest for file in request.files]
        saved.update(files=request.files, blobs=[*change.blobs, *copies])
    detail = payloads.put_json(saved, saved["blobs"])
    arguments = payloads.put_arguments(request.arguments) if isinstance(request, Call) else None
    intent = Intent(
        tool=step.tool,
        effect_class=change.effect_class,
        summary=clip(step.summary or change.summary, 300),
        resources=change.resources,
        caller=engine.caller.name,
        process=engine.ledger.process,
        unit=unit,
        position=position,
        source=step.source.digest,
        context=step.context.digest,
        arguments=arguments,
        detail=detail,
        idle=change.changes_nothing,
        key=step.key,
        undoes=original.id if original else None,
        depends_on=step.depends_on,
        draft=step.draft,
        step=step.position,
        basis=change.basis,
        attachments=[file.digest for file in request.files] if isinstance(request, Call) else None,
        bears_on=change.relations.bears_on,
        moves=change.relations.moves if original else (),
        left=_names_left(change),
    )
    if step.scheduled is None:
        return intent
    intent.first_seq = step.scheduled.intent.first_seq or step.scheduled.seq
    kept = {name: getattr(step.scheduled.intent, name) for name in _KEPT_WHEN_DUE}
    return replace(intent, **kept)


def _names_left(change: Change) -> list[str]:
    names = [clip(left.part.name, 200) for left in change.left[:_MOST_NAMES_LEFT]]
    more = len(change.left) - len(names)
    return [*names, f"{more:,} more"] if more else names


def worth_of_undo_data(tx: LedgerTransaction, steps: Sequence[Step]) -> list[Worth]:
    """Rank each step's undo data for pruning. Call this before the steps' payloads are stored."""
    known = tx.holds.recorded(digest for step in steps for digest in step.change.supersedes or ())

    return [worth_of(step.change, known, step.context.value["tool"]) for step in steps]


def worth_of(change: Change, known: Set[str], tool: Json = None) -> Worth:
    """Rank one change's undo data. `known` has the payloads that some effect holds already."""
    if change.supersedes is not None:
        return Worth.SPARE if known >= {*change.supersedes} else Worth.ORIGINAL
    harmless = change.changes_nothing or (tool is not None and not tool["profile"]["destructive"])
    irreversible = change.effect_class is EffectClass.IRREVERSIBLE
    return Worth.SPARE if harmless or irreversible else Worth.ONLY_COPY


def _add_admission_results(intent: Intent, step: Step, now: float) -> None:
    """Add what is known only in the intent's own transaction, such as what policy decided."""
    if step.original:
        intent.depends_on = step.depends_on
    intent.measures = dict(step.ruling.measures)
    intent.due_at = now + step.ruling.delay_seconds if step.ruling.delay_seconds else None
    if intent.arguments and not step.is_harmless_to_repeat:
        intent.call = scoped_key(intent.caller, intent.tool, intent.arguments)
        intent.repeats = None if intent.idle else step.repeats
