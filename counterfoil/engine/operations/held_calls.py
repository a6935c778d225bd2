"""Write calls that policy holds. Each becomes a draft of one step, which its repeats then find."""

from collections.abc import Sequence
from typing import Literal

import anyio

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.projects import Origin
from counterfoil.engine.core.results import WHOLE, Result, Span
from counterfoil.engine.drafts import commit
from counterfoil.engine.drafts.commit_report import CommitReport
from counterfoil.engine.drafts.new_steps import StepRequest
from counterfoil.engine.drafts.preview import preview
from counterfoil.engine.drafts.staging import Staging
from counterfoil.engine.effects import idempotency, reconcile, write_result
from counterfoil.engine.effects.draft_status import latest_effects
from counterfoil.engine.effects.idempotency import CallIdentity
from counterfoil.engine.effects.write_result import WriteResult
from counterfoil.engine.operations import recovery
from counterfoil.engine.policy import approval_requests
from counterfoil.engine.policy.approval_requests import ApprovalTally
from counterfoil.engine.policy.evaluation import ApprovalNeed
from counterfoil.ledger.proposals import Proposal
from counterfoil.ledger.states import PENDING, Move, ProposalStatus, State
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.registry.contract import same_basis
from counterfoil.registry.tool import EffectClass
from counterfoil.support.values import JsonObject


class HeldCall(Result):
    """A write call that was not made. It waits as a draft, for a commit or for approval."""

    status: Literal["staged", "awaiting_approval"]
    draft: str
    run: str
    origin: Origin
    effect_class: EffectClass
    summary: str
    diff: str
    approval_reasons: Sequence[str]
    tally: ApprovalTally


WriteAnswer = WriteResult | HeldCall | CommitReport
"""The answer to a write call. It is a `CommitReport` while a held call's commit is running."""


async def hold(
    engine: Engine, identity: CallIdentity, shared: JsonObject, need: ApprovalNeed
) -> HeldCall:
    """Stage a call as a draft, or reuse the draft of an earlier call like it.

    `shared` holds the arguments that every write takes, such as `run`.
    """
    call = StepRequest(tool=identity.tool, arguments={**identity.arguments, **shared})

    def store(tx: LedgerTransaction) -> Proposal:
        draft = tx.proposals.holding(identity.call)
        if draft and draft.status in PENDING and not _is_still_current(tx, draft, staging):
            tx.proposals.move(draft, Move.DISCARD)
            draft = None
        if draft is None or draft.status not in (*PENDING, ProposalStatus.RUNNING):
            if draft:
                # The new draft takes the old one's place in the Inbox.
                tx.proposals.update(draft, last_approver=None)
            draft = staging.store(tx, identity.call)
        identity.bind_key(tx, draft.run, draft.id)
        asked = approval_requests.need_of(draft).also(need)
        if asked.reasons and draft.status is ProposalStatus.OPEN:
            draft = approval_requests.ask(tx, draft, asked)
        return draft

    async with engine.ledger.saving() as payloads:
        staging = Staging(engine, shared.get("run"), payloads)
        await staging.prepare([call])
        stored = await engine.ledger.write(store)
    return await engine.ledger.read(lambda tx: _held_call(engine, tx, stored))


def _is_still_current(tx: LedgerTransaction, draft: Proposal, staging: Staging) -> bool:
    """Whether a draft made earlier would still do exactly what the call asks now."""
    (step,) = tx.steps.of(draft.id)
    return tx.now < draft.expires_at and same_basis(step.basis, staging.first_basis)


def _held_call(engine: Engine, tx: LedgerTransaction, draft: Proposal) -> HeldCall:
    shown = preview(engine, tx, draft, WHOLE)
    (step,) = shown.steps.items
    return HeldCall(
        status="staged" if draft.status is ProposalStatus.OPEN else "awaiting_approval",
        draft=draft.id,
        run=draft.run,
        origin=shown.origin,
        effect_class=step.effect_class,
        summary=step.summary,
        diff=step.diff or "",
        approval_reasons=draft.reasons,
        tally=shown.tally,
    )


def decided(
    tx: LedgerTransaction, identity: CallIdentity, run: str | None, *, anew: bool = False
) -> Proposal | None:
    """Return the draft of an identical call, if a person's decision on it also answers this one.

    With `anew`, the call is known to do something that no finished draft has done.
    """
    draft = identity.held_as(tx)
    if draft is None or draft.status in (ProposalStatus.APPROVED, ProposalStatus.RUNNING):
        return draft
    recent = idempotency.is_recent(tx, draft, run)
    if draft.status is ProposalStatus.DENIED:
        return draft if recent else None
    effect = latest_effects(tx, draft.id).get(0)
    if anew or not (recent and effect and effect.state is State.APPLIED and identity.key is None):
        return None
    # Once something else has been written there, the same call is a new change.
    return None if identity.is_overtaken(tx, effect) else draft


async def answer_if_decided(
    engine: Engine, identity: CallIdentity, run: str | None
) -> WriteAnswer | None:
    """Answer a repeated call from its draft. If that was denied, raise the person's reason."""
    draft = await engine.ledger.read(lambda tx: decided(tx, identity, run))
    return None if draft is None else await carry_out(engine, draft)


async def carry_out(engine: Engine, draft: Proposal) -> WriteAnswer:
    """Commit a held call's draft, and answer as the call would have been answered."""
    report = await _commit_and_wait(engine, draft.id)
    if report.status == "awaiting_approval":
        return await engine.ledger.read(lambda tx: _held_call(engine, tx, tx.proposals[draft.id]))
    if not (steps := report.effects.items):
        return report
    effect = await engine.ledger.read(lambda tx: tx.effects[steps[0].effect])
    if draft.status is ProposalStatus.DONE:
        return await write_result.of_duplicate(engine, effect, keyed=False)
    return await write_result.of_recorded_effect(engine, effect)


async def _commit_and_wait(engine: Engine, draft: str) -> CommitReport:
    """Commit a draft. If another task or process is committing it, wait for that outcome."""
    deadline = anyio.current_time() + reconcile.WAIT_SECONDS
    while True:
        # Each time, because the process that is committing it may die.
        await recovery.recover(engine)
        report = await commit.commit(engine, draft, span=Span(limit=1))
        if report.status != "running" or anyio.current_time() > deadline:
            return report
        await anyio.sleep(reconcile.POLL_SECONDS)
