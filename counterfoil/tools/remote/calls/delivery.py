"""Sending or probing all the writes of one remote effect, and combining their outcomes."""

import time
from collections.abc import Callable

from counterfoil.registry.contract import Blobs, Outcome, Recorded, Verdict
from counterfoil.support import tracing
from counterfoil.tools.oauth.login import acting_as
from counterfoil.tools.remote.calls import restore_check
from counterfoil.tools.remote.calls.part_delivery import PartDelivery
from counterfoil.tools.remote.service import retries
from counterfoil.tools.remote.service.transport import Transport
from counterfoil.tools.remote.state.record import EffectRecord, Part

_AT_ONCE_SECONDS = 5
"""A probe within this time of the write assumes that nobody else has edited the object yet."""


class Delivery:
    """Sends or probes one effect's parts, in order.

    A part is sent only if all before it applied.
    """

    def __init__(
        self,
        transport: Transport,
        record: EffectRecord,
        blobs: Blobs,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._blobs = blobs
        self._transport = transport
        self._record = record
        self._clock = clock
        self._latest: PartDelivery | None = None

    @classmethod
    def of(cls, transport: Transport, effect: Recorded, blobs: Blobs) -> "Delivery":
        """Load the delivery of a recorded effect. Its clock follows the ledger's."""
        if transport.login:
            # Whether the credentials have changed is asked before any request is made.
            transport.login.reload()
        ahead = effect.now - time.time()
        return cls(transport, EffectRecord.of(effect, blobs), blobs, lambda: time.time() + ahead)

    @property
    def parts(self) -> list[Part]:
        return self._record.parts

    @property
    def is_in_doubt(self) -> bool:
        """Whether the outcome of any part is not known yet."""
        return any(part.state in (None, "sent", "accepted") for part in self.parts)

    async def send(self) -> Outcome:
        """Send each part that is not applied yet. A repeat uses the same idempotency key."""
        with acting_as(self._record.account):
            return await self._send()

    async def _send(self) -> Outcome:
        outcomes = []
        for part in self.parts:
            if part.state != "applied":
                outcomes.append(await self._delivery_of(part).send())
                if outcomes[-1].verdict is not Verdict.APPLIED:
                    break
        self._record.last_heard_at = self._clock()
        return await self._combined([*outcomes, *await self._check_restored(late=False)])

    def may_resend(self) -> bool:
        """Whether the effect can safely be sent again under its idempotency keys.

        It cannot if it overwrites a state that it saved, because that copy may be out of date.
        """
        return self._record.was_sent_with(self._transport.secrets) and all(
            not part.look and self._delivery_of(part).is_key_valid() for part in self.parts
        )

    async def probe(self, sent_at: float, *, first: bool = False) -> Outcome:
        """Find out, by reads alone, what became of the effect.

        `first` means that this process sent the effect, and has not probed for it since.
        """
        with acting_as(self._record.account):
            return await self._probe(sent_at, first=first)

    async def _probe(self, sent_at: float, *, first: bool) -> Outcome:
        last_active_at = self._record.last_heard_at
        if last_active_at is None or last_active_at < sent_at:
            # The sending process died at an unknown time, so assume that it went on sending for as
            # long as its time-outs allow.
            longest = self._transport.timeout_seconds
            if self._record.key_retention_seconds:
                longest += retries.PATIENCE_SECONDS + longest
            last_active_at = sent_at + longest * len(self.parts)
            for part in self.parts:
                part.state = "sent" if part.state == "waiting" else part.state
        outcomes = []
        late = not first or self._clock() - last_active_at > _AT_ONCE_SECONDS
        for part in self.parts:
            if part.state == "waiting":
                outcomes.append(Outcome(Verdict.ABSENT, f"{part.request.line} was not sent."))
            elif part.state != "applied":
                quiet_seconds = self._clock() - last_active_at
                outcomes.append(await self._delivery_of(part, late=late).probe(quiet_seconds))
            if outcomes and outcomes[-1].verdict is not Verdict.APPLIED:
                break
        return await self._combined([*outcomes, *await self._check_restored(late=late)])

    def _delivery_of(self, part: Part, *, late: bool = False) -> PartDelivery:
        self._latest = PartDelivery(self._transport, self._record, part, self._clock, late)
        return self._latest

    async def _check_restored(self, *, late: bool) -> list[Outcome]:
        """Check a finished undo as a whole. A service may accept it but ignore, say, a null."""
        if self._record.undone is None or {part.state for part in self.parts} != {"applied"}:
            return []
        recent = self._latest.recent if self._latest else []
        with tracing.span("verify"):
            outcome = await restore_check.confirm(self._transport, self._record, recent, late=late)
        return [outcome] if outcome else []

    async def _combined(self, outcomes: list[Outcome]) -> Outcome:
        """Combine the parts' outcomes into the effect's, with the updated undo data."""
        verdict = outcomes[-1].verdict if outcomes else Verdict.APPLIED
        begun = any(part.state == "applied" for part in self.parts)
        if begun and verdict in (Verdict.REJECTED, Verdict.NOT_SENT, Verdict.ABSENT):
            verdict = Verdict.MISMATCHED
        evidence = (
            " ".join(outcome.evidence for outcome in outcomes) or "There was nothing to send."
        )
        return Outcome(
            verdict,
            self._transport.secrets.clean_text(evidence),
            self._record.result,
            *await self._record.dump(self._blobs),
            residue=tuple(line for outcome in outcomes for line in outcome.residue),
            rate_limited=verdict in (Verdict.REJECTED, Verdict.NOT_SENT)
            and outcomes[-1].rate_limited,
            needs_login=any(outcome.needs_login for outcome in outcomes),
        )
