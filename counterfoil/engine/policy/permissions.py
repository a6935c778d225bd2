"""What a caller's token still allows, and what a caller may be told about others' effects.

Tokens are checked in the transaction that records an intent, so a revocation applies at once.
"""

from counterfoil.engine.core.caller import CallerName
from counterfoil.engine.core.engine import Engine
from counterfoil.ledger.effect_records import Effect
from counterfoil.ledger.tokens import Role
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure


def is_agent(tx: LedgerTransaction, caller: str) -> bool:
    """Whether `caller` is the name of an agent's token."""
    token = tx.tokens.named(caller)
    return token is not None and Role.AGENT in token.roles


def name_if_foreign(tx: LedgerTransaction, effect: Effect) -> str | None:
    """Name an effect that the caller may not see, by its id and owner. None if it is visible."""
    if tx.can_see(effect.run):
        return None
    owner = tx.runs[effect.run].caller if tx.viewer.caller else "another project"
    return f"{effect.id} of {owner}"


def blocked_by(tx: LedgerTransaction, effect: Effect, code: str, how: str) -> Failure:
    """Build the refusal of a call that must wait for an effect. `how` completes "It is ..."."""
    if foreign := name_if_foreign(tx, effect):
        return Failure(code, f"{foreign} is {how}.", hint="Try again later.")
    return Failure(
        code,
        f"{effect.id} ({effect.intent.summary}) is {how}.",
        hint=f"Wait with show(id='{effect.id}', wait_seconds=30), then try again.",
    )


def refuse_if_lapsed(tx: LedgerTransaction, *callers: str) -> None:
    """Raise `unauthorized` if any of these names is that of an expired or revoked token."""
    for name in callers:
        token = tx.tokens.named(name) if CallerName.parse(name).is_token else None
        if token and (status := token.status(tx.now)) != "active":
            raise Failure(
                "unauthorized",
                f"The token of {name} is {status}, so it authorises no more work.",
                hint="Tell the person, and stop.",
            )


def refuse_unless_authorised(engine: Engine, tx: LedgerTransaction) -> None:
    """Raise `unauthorized` if the caller's own token has expired or been revoked."""
    # At a terminal the caller is a system user, who may share a name with a token.
    if engine.caller.has_token or not engine.caller.is_person:
        refuse_if_lapsed(tx, engine.caller.name)
