"""Finding the effects whose undo data may be pruned, by index and without reading the others."""

from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol

from counterfoil.ledger.entries import Entries
from counterfoil.ledger.holds import Holds
from counterfoil.ledger.store import Sql
from counterfoil.support.values import canonical

# These must match the partial indexes' conditions exactly, or SQLite will not use the indexes.
_KEPT = "expired = 0"
_RESTORED = f"{_KEPT} AND worth > 0 AND state IN ('undone', 'not_sent', 'rejected', 'absent')"
_SETTLED = "state NOT IN ('in_flight', 'unknown', 'scheduled', 'mismatched')"


class Worth(IntEnum):
    """What is lost with an effect's undo data. The lowest is pruned first when space is needed."""

    SPARE = 0
    """At most a version that came from an earlier effect."""
    ORIGINAL = 1
    """A version that came from outside the ledger, of something that still exists."""
    ONLY_COPY = 2
    """Something that the effect removed."""


class RetentionTerms(NamedTuple):
    """How long undo data is kept: normally for the window, and at least for the guaranteed time."""

    window_seconds: float
    guaranteed_seconds: float


class Unexpired(NamedTuple):
    """An effect that still has its undo data."""

    id: str
    run: str
    draft: str | None
    at: float
    expires_at: float


class _Expiring(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def run(self) -> str: ...


class Expiry:
    """Lists effects that may be pruned, soonest due first, and expires them.

    It never lists an effect that is in flight, unknown, scheduled or mismatched.
    """

    def __init__(self, sql: Sql, entries: Entries, holds: Holds, now: float) -> None:
        self._sql = sql
        self._entries = entries
        self._holds = holds
        self._now = now

    def _oldest_first(self, condition: str, due: str) -> Iterator[Unexpired]:
        query = (
            "SELECT id, run, draft, at, expires_at FROM effects "
            f"WHERE {condition} AND {due} <= ? AND {_SETTLED} ORDER BY {due}, seq"
        )
        return map(Unexpired._make, self._sql.scan(query, (self._now,)))

    def past_their_window(self) -> Iterator[Unexpired]:
        """Yield the effects whose retention window has ended."""
        return self._oldest_first(_KEPT, "expires_at")

    def past_their_guarantee(self, worth: Worth) -> Iterator[Unexpired]:
        """Yield the effects of this worth whose guaranteed time has ended."""
        return self._oldest_first(f"{_KEPT} AND worth = {worth:d}", "guaranteed_until")

    def restored(self) -> Iterator[Unexpired]:
        """Yield the effects past their guaranteed time that were undone, or never happened.

        Their saved copies duplicate what is in place. Effects of `Worth.SPARE` are left out.
        """
        return self._oldest_first(_RESTORED, "guaranteed_until")

    def expire(self, effects: Sequence[_Expiring]) -> None:
        """Mark effects as expired, and release their payloads."""
        for effect in effects:
            self._entries.append(effect.run, "expiry", effect.id, "{}")
        ids = [effect.id for effect in effects]
        self._sql.executemany("UPDATE effects SET expired = 1 WHERE id = ?", [(i,) for i in ids])
        self._holds.release(ids)

    def erase(self, effect: _Expiring, digests: Collection[str]) -> None:
        """Release some of an effect's saved copies. The rest of it can still be undone."""
        self._entries.append(
            effect.run, "erasure", effect.id, canonical({"copies": sorted(digests)})
        )
        self._holds.release_only(effect.id, digests)

    def erased_in(self, run: str) -> dict[str, set[str]]:
        """Return, by effect, the digests of the copies that `erase` has released in a run."""
        found: dict[str, set[str]] = {}
        for entry in self._entries.of(run):
            if entry.kind == "erasure":
                found.setdefault(entry.subject, set()).update(entry.body["copies"])
        return found
