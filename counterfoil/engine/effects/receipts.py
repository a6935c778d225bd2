"""Recording receipts, and what follows from them for other effects, for drafts and for runs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import anyio

from counterfoil.engine.core import runs
from counterfoil.engine.core.engine import Engine
from counterfoil.engine.effects import delayed_receipts, draft_status, undo_chain
from counterfoil.ledger.effect_records import Effect, Receipt, ReceiptMove
from counterfoil.ledger.payload_writer import PayloadWriter
from counterfoil.ledger.states import UNSETTLED, Event, RunStatus, State
from counterfoil.ledger.store import Disconnected
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import Outcome, Verdict
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure

_TURNED_AWAY = (Event.REJECTED, Event.NOT_SENT)


async def record_outcomes(
    engine: Engine,
    effects: Sequence[Effect],
    outcomes: Sequence[Outcome],
    payloads: PayloadWriter,
    *,
    brief: bool = False,
) -> None:
    """Record the receipts of effects that this process has applied, and update the effects.

    Raises `outcome_unknown` if the ledger cannot be written.
    """
    write = partial(_write, engine, effects, outcomes, payloads, brief=brief)
    started = anyio.current_time()
    try:
        try:
            await write()
        except Disconnected as lost:
            await delayed_receipts.retry(engine, write, lost, started)
    except Failure as failure:
        raise Failure(
            "outcome_unknown",
            f"The receipt of {effects[0].id} could not be recorded. {failure.message}",
            state="The change may have been made.",
            hint="Do not repeat it. Call reconcile once the ledger can be written again.",
        ) from failure


def queue_not_sent(engine: Engine, effects: Sequence[Effect], payloads: PayloadWriter) -> None:
    """Queue `not_sent` receipts for intents whose COMMIT got no answer, and may have succeeded."""
    if unsent := [effect for effect in effects if effect.state is State.IN_FLIGHT]:
        outcome = Outcome(Verdict.NOT_SENT, "The ledger's connection was lost before it was sent.")
        engine.ledger.undelivered.append(
            partial(_write, engine, unsent, [outcome] * len(unsent), payloads)
        )


async def _write(
    engine: Engine,
    effects: Sequence[Effect],
    outcomes: Sequence[Outcome],
    payloads: PayloadWriter,
    *,
    brief: bool = False,
) -> None:
    # Work on copies, because recording changes the effects even if the transaction then fails.
    sent = [replace(effect) for effect in effects]
    moves = await moves_for(engine, sent, outcomes, payloads)
    for effect, _, receipt in moves:
        receipt.attempt = effect.seq

    def write(tx: LedgerTransaction) -> list[Effect]:
        if sent[0].intent.process != engine.ledger.process:
            # This process has reconnected under a new name, so others have presumed it dead.
            return _record_late(tx, moves, payloads)
        save(tx, moves, payloads)
        record(tx, [_or_postponed(*pair) for pair in zip(moves, outcomes, strict=True)])
        return sent

    def queries(tx: LedgerTransaction) -> None:
        tx.entries.head(sent[0].run)
        tx.effects.states([effect.id for effect in sent])

    # If a power cut loses a reversible effect's receipt, a probe finds the same answer, unless
    # the receipt adds to the undo data.
    durable = any(effect.intent.effect_class is not EffectClass.REVERSIBLE for effect in effects)
    durable = durable or any(outcome.undo is not None for outcome in outcomes)
    # Any other receipt may change a draft, other effects or other runs.
    is_plain = all(event in (Event.APPLIED, *_TURNED_AWAY) for _, event, _ in moves)
    is_plain = is_plain and not (sent[0].intent.undoes or sent[0].intent.draft)
    narrow = queries if is_plain else None
    brief = brief and payloads.is_small
    updated = await engine.ledger.unpinned().write(
        write, durable=durable, brief=brief, narrow=narrow
    )
    for effect, current in zip(effects, updated, strict=True):
        effect.state, effect.receipt = current.state, current.receipt


def _or_postponed(move: ReceiptMove, outcome: Outcome) -> ReceiptMove:
    """Put a scheduled effect back if it was turned away for now. No caller is there to retry."""
    effect, event, receipt = move
    is_passing = outcome.rate_limited or outcome.needs_login
    turned_away = is_passing and event in _TURNED_AWAY
    return (effect, Event.POSTPONED, receipt) if turned_away and effect.intent.due_at else move


def _record_late(
    tx: LedgerTransaction, moves: Sequence[ReceiptMove], payloads: PayloadWriter
) -> list[Effect]:
    # A transaction whose connection was lost may still be committing these effects.
    tx.claim_everything()
    stored = {effect.id: effect for effect in tx.effects.many([sent.id for sent, _, _ in moves])}
    legal = delayed_receipts.reinterpret(tx, moves, stored)
    save(tx, legal, payloads)
    record(tx, legal)
    delayed_receipts.flag_failed_scheduled(tx, legal)
    return [stored.get(sent.id, sent) for sent, _, _ in moves]


async def moves_for(
    engine: Engine, effects: Sequence[Effect], outcomes: Sequence[Outcome], payloads: PayloadWriter
) -> list[ReceiptMove]:
    """Build each outcome's receipt, and give any new undo data or result to `payloads`."""
    pairs = list(zip(effects, outcomes, strict=True))
    return await engine.ledger.with_payloads(lambda: [move_for(*pair, payloads) for pair in pairs])


def move_for(effect: Effect, outcome: Outcome, payloads: PayloadWriter) -> ReceiptMove:
    detail = None
    if outcome.result is not None or outcome.undo is not None:
        detail = payloads.put_json(
            {"undo": outcome.undo, "blobs": outcome.blobs, "result": outcome.result}, outcome.blobs
        )
    mismatched = outcome.verdict is Verdict.MISMATCHED
    receipt = Receipt(outcome.evidence, detail, outcome.residue, mismatched=mismatched)
    return effect, Event(outcome.verdict), receipt


def save(tx: LedgerTransaction, moves: Sequence[ReceiptMove], payloads: PayloadWriter) -> None:
    """Store the receipts' payloads. What happened is recorded even if one of them is missing."""
    if needs := {effect.id: [receipt.detail] for effect, _, receipt in moves if receipt.detail}:
        payloads.hand_over(tx.holds, needs)


def record(tx: LedgerTransaction, moves: Sequence[ReceiptMove]) -> None:
    """Store receipts, and update the drafts, undone effects and runs that they affect."""
    keeps_status = all(_keeps_status(tx, effect, event) for effect, event, _ in moves)
    in_doubt = (
        effect.intent for effect, _, _ in moves if effect.state in (*UNSETTLED, State.MISMATCHED)
    )
    drafts = {intent.draft for intent in in_doubt if intent.draft and intent.due_at is None}
    moved = tx.effects.settle(moves)
    for draft in sorted(drafts):
        draft_status.update_after_reconcile(tx, draft)
    undos = [effect for effect in moved if effect.intent.undoes]
    applied_undos = [undo for undo in undos if undo.state is State.APPLIED]
    rolled_back, removed_by = _mark_originals(tx, applied_undos)
    if not keeps_status:
        # A partial undo, or an undo made by hand, may have brought hidden work back too.
        partial_undos = (undo for undo in undos if undo.state is State.MISMATCHED)
        removed_by.update((str(undo.intent.undoes), undo.id) for undo in partial_undos)
        by_hand = (effect for effect in moved if effect.state is State.UNDONE)
        removed_by.update((effect.id, effect.id) for effect in by_hand)
    affected_runs = set() if keeps_status else {effect.run for effect in moved}
    if removed_by:
        affected_runs.update(effect.run for effect in undo_chain.uncover(tx, removed_by))
    for run in affected_runs - rolled_back.keys():
        runs.change(tx, tx.runs[run])
    if not keeps_status or rolled_back:
        # The effect that a rollback got stuck on may just have been dealt with.
        troubled = tx.runs.newest_first([RunStatus.NEEDS_ATTENTION])
        for stuck_run in [run for run in troubled if run.stuck]:
            runs.change(tx, stuck_run)
    for run, is_rolled_back in rolled_back.items():
        runs.change(tx, tx.runs[run], rolled_back=is_rolled_back)


def _keeps_status(tx: LedgerTransaction, effect: Effect, event: Event) -> bool:
    """Whether a receipt surely alters no run's status, as is so for most answers to a first try."""
    if effect.state is not State.IN_FLIGHT or effect.intent.first_seq:
        return False
    if event in _TURNED_AWAY and not effect.intent.undoes:
        return tx.runs[effect.run].status is RunStatus.ACTIVE
    return event is Event.APPLIED


def _mark_originals(
    tx: LedgerTransaction, undos: list[Effect]
) -> tuple[dict[str, bool], dict[str, str]]:
    """Mark the effects that these undos have undone or redone.

    Undoing an undo is a redo, so the two alternate down the chain of `undoes` links. Below a
    link that left some parts, work can come back but is never wholly gone.

    Returns two maps. The first says, by run, whether its last mark was "undone". The second gives,
    by the id of each effect whose work was removed, the id of the undo that removed it.
    """
    rolled_back: dict[str, bool] = {}
    removed_by: dict[str, str] = {}
    # Each has a link of a chain, the new undo at the head of that chain, and whether it is whole.
    level = [(undo, undo, not undo.intent.left) for undo in undos]
    is_undoing = True
    while level:
        ids = [undo.intent.undoes for undo, *_ in level if undo.intent.undoes]
        originals = {effect.id: effect for effect in tx.effects.many(ids)}
        moves, below = [], []
        for undo, head, is_whole in level:
            original = originals[str(undo.intent.undoes)]
            no_op = undo.intent.idle and not original.intent.idle
            if no_op and undo is not head and not undo_chain.is_still_hidden(tx, undo):
                # Someone else had removed the work, so reversing our no-op does not restore it.
                continue
            if is_whole or not is_undoing:
                moves.append((original, _event(original, is_undoing), head.id))
            below.append((original, head, is_whole))
            if is_undoing and not head.intent.idle:
                removed_by[original.id] = head.id
        moved = {effect.id for effect in tx.effects.record_reversals(moves)}
        marked = [each for each in below if each[0].id in moved or not each[2]]
        rolled_back.update((effect.run, is_undoing) for effect, *_ in marked)
        level = [
            (effect, head, is_whole and not effect.intent.left)
            for effect, head, is_whole in marked
            if effect.intent.undoes
        ]
        is_undoing = not is_undoing
    return rolled_back, removed_by


def _event(original: Effect, is_undoing: bool) -> Event:
    if is_undoing:
        reversible = original.intent.effect_class is EffectClass.REVERSIBLE
        return Event.UNDONE if reversible else Event.COMPENSATED
    was_mismatched = original.receipt is not None and original.receipt.mismatched
    return Event.REDONE_MISMATCHED if was_mismatched else Event.REDONE
