"""Removing saved copies, which a server does between calls and a person does with `prune`."""

from collections.abc import Collection, Sequence

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import Result
from counterfoil.engine.effects import baselines, retention
from counterfoil.engine.effects.effect_row import EffectRow, effect_row
from counterfoil.engine.effects.quota import Room
from counterfoil.ledger import clock_jumps
from counterfoil.ledger.transactions import LedgerTransaction


class Pruned(Result):
    """What pruning removed, and how much is still stored."""

    expired: int
    """The number of effects that can no longer be undone."""
    freed_bytes: int
    used_bytes: int
    quota_bytes: int
    only_copies: Sequence[EffectRow]
    """The effects that would have to expire too. Each holds the only copy of what it removed."""
    doubted_seconds: float
    """Time that may be only a jump of the clock, and so does not count toward any effect's age."""


async def prune(
    engine: Engine, *, free_bytes: float = 0, agreed: Collection[str] = (), always: bool = True
) -> Pruned:
    """Expire the effects that are past their retention window, and then make room.

    Idle baselines go if the quota is full. Superseded versions are then dropped until the rest is
    within the quota and `free_bytes` have been freed. If that is not enough, an effect that holds
    an only copy expires if its id is `agreed`.
    Without `always`, ended drafts and plans are released only when some effect expires.
    """
    quota = engine.rules.retention.quota
    stored, before = await engine.ledger.read(lambda tx: (tx.payload_bytes(), _recorded_bytes(tx)))
    expired = await retention.expire_old(engine, always=always)
    in_baselines = await baselines.trim(engine, quota - await engine.ledger.read(_recorded_bytes))

    def make_room(tx: LedgerTransaction) -> Pruned:
        def excess_bytes() -> float:
            return _recorded_bytes(tx) - min(max(quota - in_baselines, 0), before - free_bytes)

        expiring, not_agreed = [], []
        if excess_bytes() > 0:
            retention.release_ended_proposals(tx)
        if excess_bytes() > 0:
            room = Room(tx, excess_bytes())
            only_copies = room.add_only_copies()
            expiring = [*room.superseded, *(copy for copy in only_copies if copy.id in agreed)]
            not_agreed = [copy.id for copy in only_copies if copy.id not in agreed]
            tx.expiry.expire(expiring)
        used = tx.payload_bytes()
        return Pruned(
            expired=expired + len(expiring),
            freed_bytes=max(stored - used, 0),
            used_bytes=used + in_baselines,
            quota_bytes=int(quota),
            only_copies=[effect_row(effect) for effect in tx.effects.many(not_agreed)],
            doubted_seconds=clock_jumps.observe(tx.sql, tx.now).doubted_seconds(0),
        )

    return await engine.ledger.write(make_room)


def _recorded_bytes(tx: LedgerTransaction) -> int:
    """Count the stored bytes, less those of running work, which makes its own room if it has to."""
    return tx.payload_bytes() - tx.holds.bytes_of_work()
