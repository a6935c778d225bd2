"""Answering a write call from its effect: with a result, or with a failure."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Literal

from counterfoil.engine.core.engine import Engine, recorded
from counterfoil.engine.core.results import Result
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.states import ACCEPTED, NEVER_HAPPENED, REVERSED, State
from counterfoil.registry.contract import LostBlob
from counterfoil.registry.tool import EffectClass
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, utc_time


class WriteResult(Result):
    """A write that has happened, or that is scheduled."""

    status: Literal["applied", "scheduled", "duplicate"]
    """`duplicate` means that an earlier call had made the effect, and this call made nothing."""
    effect: str
    run: str
    effect_class: EffectClass
    summary: str
    result: Json
    """The tool's own result. None while the effect is scheduled."""
    due_at: datetime | None = None
    """When the effect will be sent, if it is still scheduled."""
    residue: Sequence[str] = ()
    repeats: str | None = None
    """An earlier effect of the same call, which had not been undone when this one was made."""
    matched_without_key: bool = False
    """The call was taken for a duplicate because of its arguments, and not because of a key."""


def of_new_effect(effect: Effect, result: Json, residue: Sequence[str] = ()) -> WriteResult:
    """Build a write's result. Raises a `Failure` unless the effect is applied or scheduled."""
    if effect.state not in ACCEPTED:
        raise failure_of(effect)
    is_scheduled = effect.state is State.SCHEDULED
    return WriteResult(
        status="scheduled" if is_scheduled else "applied",
        effect=effect.id,
        run=effect.run,
        effect_class=effect.intent.effect_class,
        summary=effect.intent.summary,
        result=None if is_scheduled else result,
        due_at=due_time(effect) if is_scheduled else None,
        residue=[*residue, *(effect.receipt.residue if effect.receipt else ())],
        repeats=effect.intent.repeats,
    )


async def of_recorded_effect(engine: Engine, effect: Effect) -> WriteResult:
    """Like `of_new_effect`, but reads the tool's result from the ledger."""
    result = await engine.ledger.with_payloads(lambda: tool_result(engine, effect))
    return of_new_effect(effect, result)


async def of_duplicate(engine: Engine, effect: Effect, *, keyed: bool) -> WriteResult:
    """Answer a repeated call with the earlier call's effect, and count the duplicate."""
    earlier = await of_recorded_effect(engine, effect)
    # Without this record a later repeat is at worst a duplicate too, so the answer goes anyway.
    with suppress(Failure):
        await engine.ledger.write(
            lambda tx: tx.effects.note_duplicate(effect),
            durable=False,
            narrow=lambda tx: tx.entries.head(effect.run),
        )
    return replace(earlier, status="duplicate", matched_without_key=not keyed)


def tool_result(engine: Engine, effect: Effect) -> Json:
    """Return the tool's own result as it was recorded, or None if that has been pruned."""
    try:
        return recorded(effect, engine.ledger.payloads()).result
    except LostBlob:
        return None


def due_time(effect: Effect) -> datetime:
    """Return when an effect is or was due or, if it had no delay, when it was made."""
    return utc_time(effect.intent.due_at or effect.at)


def failure_of(effect: Effect, *, needs_login: bool = False) -> Failure:
    """Explain an effect that is neither applied nor scheduled."""
    what = f"{effect.id} ({effect.intent.summary})"
    evidence = effect.receipt.evidence if effect.receipt else ""
    if effect.receipt and effect.receipt.denied:
        return Failure("denied", f"{what} was cancelled. {evidence}", hint="Act on their reason.")
    if effect.state in REVERSED:
        return Failure(
            "already_undone",
            f"This call was made as {what}, which has been {effect.state}.",
            hint="Find out why it was rolled back. To repeat it on purpose, use a fresh key.",
        )
    if effect.state in NEVER_HAPPENED:
        if needs_login:
            return Failure("missing_secret", f"{what} failed. {evidence}")
        code = "not_sent" if effect.state is State.NOT_SENT else "rejected"
        refused = effect.state is State.REJECTED
        hint = "It is safe to try again" + (" once the cause is gone." if refused else ".")
        return Failure(code, f"{what} failed. {evidence}", hint=hint)
    if effect.state is State.MISMATCHED:
        irreversible = effect.intent.effect_class is EffectClass.IRREVERSIBLE
        advice = "Do not repeat what did happen." if irreversible else "plan_rollback can undo it."
        return Failure(
            "mismatched",
            f"{what} did not turn out as asked. {evidence}",
            state="Part of the change happened, and that part is recorded.",
            hint=f"Look with show(id='{effect.id}'). {advice}",
        )
    return Failure(
        "outcome_unknown",
        f"It is not known whether {what} happened. {evidence}",
        state="It will not be sent again while its outcome is unknown.",
        hint=f"Call reconcile(target='{effect.id}'). If still unknown, tell the person and stop.",
    )
