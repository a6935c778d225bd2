"""Keeping the ledger's payloads within their quota, and choosing what to prune to make room."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from math import ceil

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.results import FieldGroup
from counterfoil.engine.core.settings import Rules
from counterfoil.engine.effects import baselines, retention
from counterfoil.ledger.expiry import Unexpired, Worth
from counterfoil.ledger.holds import Forecast
from counterfoil.ledger.payload_writer import PayloadWriter
from counterfoil.ledger.transactions import Definition, LedgerTransaction
from counterfoil.support.errors import Failure
from counterfoil.support.values import size_text

WARNING_SHARE = 0.8
_HEADROOM_SHARE = 0.02
"""Spare versions are pruned to free this share of the quota, so that not every write must prune."""
_MOST_HEADROOM_BYTES = 4 * 1024**2
_MOST_AT_ONCE = 500


def save(
    engine: Engine,
    tx: LedgerTransaction,
    payloads: PayloadWriter,
    records: Mapping[str, Iterable[str | None]],
) -> None:
    """Like `LedgerTransaction.save`, but prunes to stay within the quota, or raises `too_large`.

    Pruning is part of the same transaction, so a refused write has pruned nothing. Everything that
    the work has prepared has to fit, so that a draft is not refused half-way.
    """
    if reserve := engine.ledger.store.reserve:
        reserve.refill(len(records))
    tx.save(payloads, records)
    quota = engine.rules.retention.quota
    if tx.holds.is_within(quota - payloads.waiting_bytes):
        return
    coming = payloads.unstored_bytes(tx.holds) - tx.holds.bytes_of_work(excluding=payloads.work)
    if tx.payload_bytes() + coming <= quota:
        return
    retention.release_ended_proposals(tx)
    if (needed := tx.payload_bytes() + coming - quota) <= 0:
        return
    room = Room(tx, needed, min(quota * _HEADROOM_SHARE, _MOST_HEADROOM_BYTES))
    if not room.is_enough:
        raise _no_room(room, quota)
    tx.expiry.expire(room.superseded)


@dataclass
class Room:
    """A choice of effects whose undo data to prune in order to free some bytes.

    Making the choice changes nothing. `superseded` lists the effects, cheapest loss first. It never
    includes an only copy that is still within its retention window.
    """

    tx: LedgerTransaction
    needed_bytes: float
    headroom_bytes: float = 0
    superseded: list[Unexpired] = field(default_factory=list)
    freed_bytes: int = 0

    def __post_init__(self) -> None:
        self._forecast = Forecast(self.tx.holds)
        self._in_use = retention.InUse(self.tx)
        self._seen: set[str] = set()
        expiry, old = self.tx.expiry, retention.past_their_window(self.tx)
        spare = chain(old, expiry.past_their_guarantee(Worth.SPARE), expiry.restored())
        self.superseded += self._take(spare, self.needed_bytes + self.headroom_bytes)
        if not self.is_enough:
            originals = expiry.past_their_guarantee(Worth.ORIGINAL)
            self.superseded += self._take(originals, self.needed_bytes)

    @property
    def is_enough(self) -> bool:
        """Whether pruning the chosen effects would free the bytes that are needed."""
        return self.freed_bytes >= self.needed_bytes

    def add_only_copies(self) -> list[Unexpired]:
        """Choose and return the oldest only copies too. Pruning them needs a person's consent."""
        only_copies = self.tx.expiry.past_their_guarantee(Worth.ONLY_COPY)
        return list(self._take(only_copies, self.needed_bytes))

    def _take(self, candidates: Iterator[Unexpired], goal_bytes: float) -> Iterator[Unexpired]:
        """Yield candidates that are not in use, until `freed_bytes` reaches the goal."""
        unseen = (effect for effect in candidates if effect.id not in self._seen)
        free = (effect for effect in unseen if effect not in self._in_use)
        at_once = 8
        while self.freed_bytes < goal_bytes and (chunk := list(islice(free, at_once))):
            chunk = list(dict.fromkeys(chunk))
            sizes = self._forecast.releasing([effect.id for effect in chunk])
            for effect, size in zip(chunk, sizes, strict=True):
                self._seen.add(effect.id)
                self.freed_bytes += size
                yield effect
                if self.freed_bytes >= goal_bytes:
                    return
            at_once = min(at_once * 2, _MOST_AT_ONCE)


def _no_room(room: Room, quota_bytes: float) -> Failure:
    start = f"What it takes to undo this does not fit in the quota of {size_text(quota_bytes)}"
    raising = "raise `quota` under [retention], or do this themselves."
    room.add_only_copies()
    if not room.is_enough:
        message = f"{start}, beside the undo data that is guaranteed or in use."
        return Failure("too_large", message, hint=f"Tell the person. They can {raising}")
    return Failure(
        "too_large",
        f"{start}, unless the only copy of something that was deleted earlier is dropped.",
        hint="Tell the person, and stop. They can see what would go, and agree to it, with "
        f"`counterfoil prune --free {ceil(room.needed_bytes / 1000)}kB`. Or they can {raising}",
    )


class Usage(FieldGroup):
    """How much room the ledger's saved copies take."""

    payload_bytes: int
    baseline_bytes: int
    quota_bytes: int
    disk_full: bool
    warnings: Sequence[str]


def rules_in_force(engine: Engine, tx: LedgerTransaction) -> Rules:
    """Return the engine's rules or, for a person, those of the server that wrote last."""
    if engine.caller.is_person and (latest := next(tx.effects.newest_first(), None)):
        return engine.backends.rules_of(Definition(tx.definition(latest.intent.source)))
    return engine.rules


def usage(engine: Engine, tx: LedgerTransaction) -> Usage:
    """Report how full the ledger is. A person is shown the quota of the server that wrote last."""
    in_baselines = sum(baseline.size_bytes for baseline in baselines.stored(engine, tx))
    used, quota = tx.payload_bytes() + in_baselines, rules_in_force(engine, tx).retention.quota
    warnings = []
    if used and used >= WARNING_SHARE * quota:
        warnings.append(
            f"Undo data takes {size_text(used)} of the quota of {size_text(quota)}. When that is "
            "full, superseded versions are dropped early, and then writes are refused. Raise "
            "`quota` under [retention], or make room with `counterfoil prune --free SIZE`."
        )
    reserve = engine.ledger.store.reserve
    if disk_full := bool(reserve and reserve.disk_is_full()):
        warnings.append(
            "The disk that holds the ledger is full, so agents cannot write. Space was set aside "
            "for you to pause and roll back."
        )
    return Usage(
        payload_bytes=used - in_baselines,
        baseline_bytes=in_baselines,
        quota_bytes=int(quota),
        disk_full=disk_full,
        warnings=warnings,
    )
