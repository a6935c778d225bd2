"""Sending one write request, verifying it, and probing for it after a lost reply."""

import re
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace

from counterfoil.registry.contract import Outcome, Verdict
from counterfoil.support import tracing
from counterfoil.support.errors import Failure
from counterfoil.support.expressions import Unevaluable
from counterfoil.support.values import Json, canonical, clip
from counterfoil.tools.remote.calls import after_state
from counterfoil.tools.remote.declarations.model import Lookup
from counterfoil.tools.remote.service import paging, replies
from counterfoil.tools.remote.service.paging import PagedRead
from counterfoil.tools.remote.service.replies import Snapshot, describe
from counterfoil.tools.remote.service.retries import Backoff
from counterfoil.tools.remote.service.secrets import MARK
from counterfoil.tools.remote.service.transport import Reply, Transport
from counterfoil.tools.remote.state import origins
from counterfoil.tools.remote.state.record import EffectRecord, Part
from counterfoil.tools.remote.values import templates

_EFFECT_ID = re.compile(r"(?<![0-9a-z])e_[0-9a-z]{12}(?![0-9a-z])")
_NO_EFFECT = "e_000000000000"
"""An effect id that is never used, for testing whether a lookup's filter works."""
_OTHER_CREDENTIALS = "The credentials have changed, and these may be another account's."
_IF_GONE = "If it is really gone, a person can say so with `counterfoil resolve ID --as fixed`."


class PartDelivery:
    """Sends, verifies or probes one part."""

    def __init__(
        self,
        transport: Transport,
        record: EffectRecord,
        part: Part,
        clock: Callable[[], float],
        late: bool,
    ) -> None:
        """`late` means that others have had time to edit the subject since the part was sent."""
        self._late = late
        self._transport = transport
        self._record = record
        self._part = part
        self._clock = clock
        self._tool = record.manifest[part.tool]
        self._echo: Json = None
        """The body of the write's successful reply, if that has just arrived."""
        self._clock_ahead_seconds: float | None = None
        self.recent: list[tuple[PagedRead, Reply]] = []
        """The reads that have shown the state after the write."""

    @property
    def _values(self) -> dict[str, Json]:
        return self._record.values(self._part)

    @property
    def _trusts_missing(self) -> bool:
        """Whether "not found" is proof.

        Credentials whose write was accepted can see the subject.
        """
        secrets = self._transport.secrets
        accepted = self._part.state == "accepted" and self._record.was_sent_with(secrets)
        return accepted or self._record.trusts_missing(secrets)

    def is_key_valid(self) -> bool:
        """Whether the part may be resent: the service will still know its key when it arrives."""
        kept = min(
            self._record.key_retention_seconds or 0, self._transport.key_retention_seconds or 0
        )
        age = self._clock() - self._record.at
        return self._part.state != "accepted" and 0 <= age < kept - self._transport.timeout_seconds

    async def send(self) -> Outcome:
        """Send the part and verify it. Retries only when a second request cannot act twice."""
        part, backoff = self._part, None
        version = part.found.version if part.found else None
        first_attempt = ""
        while True:
            reply = await self._transport.send(
                part.request, key=self._record.key(part), version=version
            )
            reply = self._judged(reply)
            part.unfinished = reply.unfinished
            evidence = first_attempt + describe(part.request, reply)
            if reply.verdict is Verdict.APPLIED:
                return await self._acknowledged(reply, evidence)
            if reply.verdict is Verdict.UNKNOWN:
                part.state = "accepted" if reply.accepted else "sent"
                first_attempt = first_attempt or f"{evidence} Under the same key, "
            if reply.retry_after_seconds is not None:
                backoff = backoff or Backoff()
                # Probe before resending, in case the service does not honour keys as declared.
                if (
                    part.state == "sent"
                    and self.is_key_valid()
                    and (seen := await self._probe_before_retry())
                ):
                    return replace(seen, evidence=f"{evidence} {seen.evidence}")
                never_left = reply.verdict is Verdict.NOT_SENT and part.state == "waiting"
                may_retry = never_left or self.is_key_valid()
                waited = may_retry and await backoff.wait_after(reply)
                if waited and (never_left or self.is_key_valid()):
                    continue
            # If a retry is refused, the earlier attempt may still have been applied.
            if part.state != "waiting":
                return Outcome(Verdict.UNKNOWN, evidence)
            return Outcome(
                reply.verdict,
                evidence,
                rate_limited=reply.not_before is not None or reply.renewed,
                needs_login=reply.failure is not None and reply.failure.code == "missing_secret",
            )

    def _judged(self, plain: Reply) -> Reply:
        """Adjust the transport's verdict by the tool's declaration and the reply's body."""
        call = self._tool.call
        reply = replies.apply_overrides(call, plain, self._values)
        if reply.verdict is not Verdict.APPLIED:
            return reply
        if plain.verdict is not Verdict.APPLIED and not self._trusts_missing:
            # The tool declares that this error means "already gone", but the wrong account would
            # get the same error.
            evidence = f"{reply.evidence.rstrip('.')}. {_OTHER_CREDENTIALS} {_IF_GONE}"
            return replace(reply, verdict=Verdict.REJECTED, evidence=evidence)
        declared = self._tool.verify or call.applied_when or call.rejected_when
        if not declared and replies.reports_failure(self._part.request, reply):
            evidence = f"{reply.evidence}, with an error: {clip(canonical(reply.body), 400)}"
            return replace(reply, verdict=Verdict.UNKNOWN, evidence=evidence, accepted=False)
        return reply

    async def _acknowledged(self, reply: Reply, evidence: str) -> Outcome:
        """Record a successful reply, and verify the write."""
        part = self._part
        part.state, self._echo = "accepted", reply.body
        part.seems_new = (reply.response or {}).get("status") == 201
        self._clock_ahead_seconds = origins.clock_ahead_seconds(reply.response)
        self._save_result(reply.body, reply.response)
        if reply.version and part.look:
            part.left = Snapshot(True, None, reply.version)
        try:
            outcome = await self._verify()
        except Unevaluable as error:
            # This is not the expected reply, and may not even come from the service.
            part.state, part.result = "accepted" if reply.accepted else "sent", None
            return Outcome(Verdict.UNKNOWN, f"{evidence} It cannot be read back: {error}.")
        return replace(outcome, evidence=f"{evidence} {outcome.evidence}")

    def _save_result(self, result: Json, response: Json = None) -> None:
        """Save the part's result, after applying the tool's `select`."""
        self._part.result = result
        if self._tool.select:
            try:
                values = {**self._values, "response": response}
                selected = templates.value_of(self._tool.select, values)
                self._part.result = self._transport.secrets.data(selected)
            except Unevaluable:
                # Keep nothing, because the fields that `select` leaves out may be secret.
                self._part.result = None

    async def _verify(self) -> Outcome:
        """Read back a write that has happened. Raises `Unevaluable` if the read cannot be built."""
        part, verify = self._part, self._tool.verify
        if verify is None:
            outcome = Outcome(Verdict.APPLIED, "It was not read back: no `verify` is declared.")
        else:
            read = PagedRead.of(self._transport, self._tool, verify, self._values)
            request, backoff = read.request, Backoff()
            try:
                while True:
                    with tracing.span("verify"):
                        reply = await read.reply()
                    objection = replies.objection(verify, request, reply, self._values)
                    why = objection.text if objection else None
                    # Retry, because a read may lag behind the write.
                    if why is None or not await backoff.wait():
                        break
            except Failure as failure:
                return Outcome(Verdict.UNKNOWN, f"It could not be read back: {failure.message}")
            if why and part.unfinished:
                return Outcome(Verdict.UNKNOWN, f"It is not done yet. {why}")
            given = part.left.version if part.left and request == part.look else None
            if why and given and reply.version not in (None, given):
                why += " Its version shows that another write has replaced this one."
            verdict, self.recent = Verdict.MISMATCHED if why else Verdict.APPLIED, [(read, reply)]
            outcome = Outcome(verdict, why or f"Read back with {request.line}.")
        part.state = "applied" if outcome.verdict is Verdict.APPLIED else "mismatched"
        await self._save_after_state()
        return replace(outcome, residue=self._undo_warnings())

    async def _save_after_state(self) -> None:
        state = after_state.AfterState(self._transport, self._record, self._part, self.recent)
        await state.save(self._echo, late=self._late)
        self._part.origin = origins.judge(
            self._transport, self._record, self._part, self._clock_ahead_seconds
        )

    def _undo_warnings(self) -> tuple[str, ...]:
        """Warn if the undo will not work, now, while somebody still remembers what was done."""
        values = self._values
        try:
            due = self._tool.undo_calls(values)
            arguments = [templates.render(undo_call.arguments, values) for undo_call in due]
        except Unevaluable as error:
            return (f"It cannot be undone as declared: {error}.",)
        if MARK in canonical(arguments):
            return ("It cannot be undone: a credential was left out of what was saved.",)
        return ()

    async def _probe_before_retry(self) -> Outcome | None:
        """Probe before a retry. Returns None unless the write is found."""
        outcome = await self.probe(quiet_seconds=-1)
        return outcome if self._part.state != "sent" else None

    async def probe(self, quiet_seconds: float) -> Outcome:
        """Judge the part by reads alone, `quiet_seconds` after it can last have been in transit."""
        part = self._part
        try:
            if part.state == "accepted" and part.result is not None:
                return await self._verify()
            if self._tool.lookup is None:
                return await self._probe_with_verify()
            found = await self._look_up(self._tool.lookup)
        except (Failure, Unevaluable) as error:
            why = error.message if isinstance(error, Failure) else f"{error}."
            return Outcome(Verdict.UNKNOWN, f"Looking for it failed: {why}")
        if found:
            return await self._accept_match(found)
        wait = self._tool.lookup.absent_after
        if wait is None or part.state == "accepted":
            why = "it declares no `absent_after`" if wait is None else "the service accepted it"
            return Outcome(Verdict.UNKNOWN, f"The lookup finds nothing, but {why}.")
        if not self._record.was_sent_with(self._transport.secrets):
            why = "it was sent with other credentials, which may be another account's"
            return Outcome(Verdict.UNKNOWN, f"The lookup finds nothing, but {why}.")
        if quiet_seconds < wait:
            left = f"that counts as absent in {max(wait - quiet_seconds, 1):,.0f} s"
            return Outcome(Verdict.UNKNOWN, f"The lookup finds nothing yet; {left}.")
        part.state = "waiting"
        return Outcome(Verdict.ABSENT, f"The lookup finds nothing, {quiet_seconds:,.0f} s later.")

    async def _look_up(self, lookup: Lookup) -> list[Json]:
        """Return the lookup's matches, preferring those that contain this effect's id."""
        own, unmarked = re.compile(rf"{re.escape(self._part.id)}(?!_\d)"), []
        found = paging.matches(self._transport, self._tool, self._values, self._trusts_missing)
        async with aclosing(found) as pages:
            async for page in pages:
                if marked := [match for match in page if own.search(canonical(match))]:
                    return marked
                unmarked += page
        # A service ignores a filter that it does not know. The undo must not be aimed at another
        # effect's object.
        filters = any("effect.id" in source for source in templates.sources_in(lookup.request))
        if unmarked and filters:
            doubtful = len(unmarked) > 1 or _EFFECT_ID.search(canonical(unmarked))
            if doubtful or await self._ignores_filter():
                raise Failure("unavailable", "Its matches do not hold this effect's id.")
        return unmarked

    async def _ignores_filter(self) -> bool:
        """Whether the lookup also matches an id that was never used, and so ignores its filter."""
        values = {**self._values, "effect": self._record.effect(_NO_EFFECT)}
        try:
            async with aclosing(paging.matches(self._transport, self._tool, values)) as pages:
                return any([page async for page in pages])
        except Failure as failure:
            if failure.code != "not_found":
                raise
            return False

    async def _accept_match(self, found: list[Json]) -> Outcome:
        """Take the lookup's first match as the result, and verify the write."""
        self._part.state = "accepted"
        self._part.seems_new |= self._part.id in canonical(found[0])
        self._save_result(found[0])
        try:
            outcome = await self._verify()
        except Unevaluable as error:
            self._part.state = "mismatched"
            outcome = Outcome(Verdict.MISMATCHED, f"It cannot be read back: {error}.")
        more = f"The lookup finds {len(found)} matches. Only the first is recorded, and undone."
        residue = (*outcome.residue, *([more] if len(found) > 1 else ()))
        return replace(
            outcome, evidence=f"The lookup finds it. {outcome.evidence}", residue=residue
        )

    async def _probe_with_verify(self) -> Outcome:
        """Probe with `verify`, for a tool with no lookup. That works if it needs no `result`."""
        verify = self._tool.verify
        sources = [verify.expect, *templates.sources_in(verify.request)] if verify else []
        if verify is None or any("result" in templates.free_names(source) for source in sources):
            return Outcome(Verdict.UNKNOWN, "Its tool declares no lookup.")
        read = PagedRead.of(self._transport, self._tool, verify, self._values)
        request, reply = read.request, await read.reply()
        objection = replies.objection(verify, request, reply, self._values)
        if objection and (why := objection.text):
            if self._part.state == "accepted":
                return await self._verify()
            return Outcome(Verdict.UNKNOWN, f"Nothing shows that it happened. {why}")
        if replies.shows_nothing(replies.snapshot(reply)) and not self._trusts_missing:
            return Outcome(Verdict.UNKNOWN, f"{describe(request, reply)} {_OTHER_CREDENTIALS}")
        self._part.state = "applied"
        if self._part.request.sets and request.subject == self._part.request.subject:
            self._save_result(None if reply.missing else reply.body)
        self.recent = [(read, reply)]
        await self._save_after_state()
        evidence = f"{request.line} shows the state that it asked for."
        return Outcome(Verdict.APPLIED, evidence, residue=self._undo_warnings())
