"""Rate limiting: when a service may next be sent a request.

Processes on one ledger share these times for each account, whichever host they run on.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from math import ceil
from time import gmtime, strftime, time

from anyio import sleep

from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure
from counterfoil.support.values import fingerprint
from counterfoil.tools.remote.service.secrets import Secrets

PATIENCE_SECONDS = 15.0
"""The longest wait for a rate limit. If the limit lasts longer, the step fails at once."""
TRUSTED_SECONDS = 3600.0
"""After this long the service is tried again, so that one wrong header cannot block it for good."""
_LONGEST_GUESS_SECONDS = 900.0
_SKEW_SECONDS = 5.0
"""How far another host's clock may be ahead. A later time means that ours has been put back."""


class RateLimited(Failure):
    def __init__(self, message: str) -> None:
        super().__init__("rate_limited", message, hint="It is safe to try again after that time.")


def seconds_to(not_before: float | None) -> float:
    """Return the seconds left until `not_before`, or zero if it has passed or is None."""
    return max(not_before - time(), 0) if not_before else 0


def notice(not_before: float) -> str:
    """Return a sentence that says when to try again."""
    when = strftime("%Y-%m-%dT%H:%M:%SZ", gmtime(ceil(not_before)))
    seconds = ceil(seconds_to(not_before))
    return f"The service's rate limit asks for a wait of {seconds:,} s, until {when}."


@dataclass(frozen=True)
class _Times:
    """The shared state. It is saved as a JSON list, so the order of the fields matters."""

    refused_at: float = 0
    not_before: float = 0
    written_at: float = 0


class Pace:
    """One service's rate limiter. It obeys the service's refusals, and spaces out writes."""

    def __init__(self, write_interval_seconds: float = 0, guess_seconds: float = 1) -> None:
        """`guess_seconds` is the wait after a refusal that does not say how long to wait."""
        self._interval_seconds = write_interval_seconds
        self._guess_seconds = guess_seconds
        self._times = _Times()
        self._workspace: Workspace | None = None
        self._key = ""

    def share(self, workspace: Workspace, address: str, secrets: Secrets) -> None:
        """Keep to one set of times with every process that uses this address and account."""
        self._workspace = workspace
        self._key = f"pace {fingerprint([address, secrets.stamp(address)])[:32]}"

    async def wait(self, *, writes: bool = False, takes_turn: bool = True) -> float | None:
        """Sleep until a request may be sent, and return None.

        If that is too far off, return the time at which it may be sent, without sleeping. A write
        claims the next slot between writes, unless `takes_turn` is false.
        """
        deadline = time() + PATIENCE_SECONDS
        paced = writes and self._interval_seconds > 0
        while True:
            if paced and takes_turn:
                times, now = await self._update(self._with_turn_taken)
            else:
                times, now = await self._current_times(), time()
            if (free_at := self._free_at(times, now, writes=paced)) <= now:
                return None
            if free_at > deadline:
                return free_at
            await sleep(free_at - now)

    async def not_before(self) -> float | None:
        """Return when the wait that the service asked for ends, or None if it is over."""
        times, now = await self._current_times(), time()
        return free_at if (free_at := self._free_at(times, now, writes=False)) > now else None

    async def note_write(self) -> None:
        """Record that a write has ended. The gap before the next write counts from now."""
        if self._interval_seconds:
            await self._update(lambda times, now: replace(times, written_at=now))

    async def note_refusal(self, asked_seconds: float | None) -> None:
        """Record a rate limit. `asked_seconds` is the wait that the service named, if any."""

        def refused(times: _Times, now: float) -> _Times:
            seconds = self._guess(times, now) if asked_seconds is None else asked_seconds
            # Replies to concurrent requests must not shorten each other's wait.
            end = max(now + seconds, self._free_at(times, now, writes=False))
            return replace(times, refused_at=now, not_before=end)

        await self._update(refused)

    def _guess(self, times: _Times, now: float) -> float:
        """Guess a wait. If the last wait has only just ended, it was too short, so double it."""
        last_seconds = times.not_before - times.refused_at
        again = 0 <= now - times.not_before < last_seconds
        return max(self._guess_seconds, min(2 * last_seconds * again, _LONGEST_GUESS_SECONDS))

    def _free_at(self, times: _Times, now: float, *, writes: bool) -> float:
        is_recent = -_SKEW_SECONDS <= now - times.refused_at < TRUSTED_SECONDS
        ends = [times.not_before if is_recent else 0]
        if writes and times.written_at <= now + _SKEW_SECONDS:
            ends.append(times.written_at + self._interval_seconds)
        return max(ends)

    def _with_turn_taken(self, times: _Times, now: float) -> _Times:
        is_free = self._free_at(times, now, writes=True) <= now
        return replace(times, written_at=now) if is_free else times

    async def _current_times(self) -> _Times:
        with suppress(Failure):
            if shared := self._workspace and self._workspace.shared:
                self._times = _latest(await shared.read(self._key), self._times, time())
        return self._times

    async def _update(self, change: Callable[[_Times, float], _Times]) -> tuple[_Times, float]:
        """Update the shared times. Returns the previous times, and the time of the update."""
        updates: list[tuple[_Times, float]] = []

        def changed(saved: str | None) -> str:
            before, now = _latest(saved, self._times, time()), time()
            self._times = change(before, now)
            updates.append((before, now))
            return json.dumps(astuple(self._times))

        # If the ledger cannot be written, this process still obeys the times that it has in memory.
        with suppress(Failure):
            if shared := self._workspace and self._workspace.shared:
                await shared.update(self._key, changed)
        if not updates:
            changed(None)
        return updates[-1]


def _latest(text: str | None, known: _Times, now: float) -> _Times:
    """Merge the saved times with any newer ones that this process could not save."""
    if text is None:
        return known
    saved = _Times(*json.loads(text))
    refusal = known if saved.refused_at < known.refused_at <= now else saved
    write = known if saved.written_at < known.written_at <= now else saved
    return replace(refusal, written_at=write.written_at)
