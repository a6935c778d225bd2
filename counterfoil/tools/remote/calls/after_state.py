"""Saving the state that a write left, which its undo will compare with to detect later edits.

A read after the write may already show someone else's edit, and that must not be saved as ours.

So a call that stayed unknown for a while is taken to have left just what it asked for. With neither
an ETag nor a body in the reply, a value that the service altered cannot be told from someone's
edit, and its undo takes a force.
"""

from contextlib import suppress

from counterfoil.support.errors import Failure
from counterfoil.support.expressions import Unevaluable
from counterfoil.support.values import Json
from counterfoil.tools.remote.service import paging, replies, retries
from counterfoil.tools.remote.service.paging import PagedRead
from counterfoil.tools.remote.service.replies import Snapshot
from counterfoil.tools.remote.service.transport import Reply, Transport
from counterfoil.tools.remote.state.creations import Creation
from counterfoil.tools.remote.state.prior_state import PriorState
from counterfoil.tools.remote.state.record import CreatedObject, EffectRecord, Part


class AfterState:
    """Saves in a part the state that its write left. If a read fails, nothing is saved."""

    def __init__(
        self,
        transport: Transport,
        record: EffectRecord,
        part: Part,
        recent: list[tuple[PagedRead, Reply]],
    ) -> None:
        """`recent` holds the `verify` read, if there was one. Reads made here are added to it."""
        self._transport = transport
        self._record = record
        self._part = part
        self._recent = recent
        self._tool = record.manifest[part.tool]

    async def save(self, echo: Json, *, late: bool) -> None:
        """Read and save the state.

        `echo` is the body of the write's successful reply. `late` means that others have had time
        to edit the object since the write.
        """
        if self._part.look:
            with suppress(Failure):
                await self._save_subject(echo, late=late)
        is_judged_whole = self._part.look and not self._tool.by_field
        if self._tool.undo and not (self._tool.guard or is_judged_whole):
            with suppress(Failure, Unevaluable):
                await self._save_creation(echo, late=late)
            with suppress(Failure, Unevaluable):
                await self._save_before_reads(late=late)

    def _recent_reply(self, read: PagedRead) -> Reply | None:
        """Return a recent reply to the same read. A second read might show someone else's edit."""
        return next(
            (reply for earlier, reply in self._recent if earlier.request == read.request), None
        )

    async def _read(self, read: PagedRead) -> Reply:
        reply = await read.completed(self._recent_reply(read))
        self._recent.insert(0, (read, reply))
        return reply

    async def _save_subject(self, echo: Json, *, late: bool) -> None:
        part, verified = self._part, bool(self._recent)
        assert part.look is not None
        read = paging.subject_read(
            self._transport, self._tool, part.look, self._record.values(part)
        )
        now = replies.snapshot(await self._read(read))
        own = _shows_only_our_write(part, now, echo, late=late, verified=verified)
        part.left = now if own else _as_asked(part, now)

    async def _save_creation(self, echo: Json, *, late: bool) -> None:
        part = self._part
        if (creation := Creation.of(self._transport, self._record, part)) is None:
            return
        for source, read in creation.reads.items():
            reply = self._recent_reply(read)
            try:
                if reply is None or (reply.is_first_page and creation.is_addressed(read)):
                    reply = await creation.fetch(read)
            except retries.ReadRefused:
                continue
            if (record := creation.object_in(read, reply)) is not None:
                own = not late and (part.state == "applied" or record == echo)
                part.made = CreatedObject(source, record if own else creation.as_asked(record))
                return

    async def _save_before_reads(self, *, late: bool) -> None:
        prior = PriorState(self._transport, self._record, self._part)
        if prior.is_saved and self._tool.undo_uses_before and not late:
            now = await prior.now(self._read)
            self._part.after = now if prior.could_be_from_call(now) else None


def _shows_only_our_write(
    part: Part, now: Snapshot, echo: Json, *, late: bool, verified: bool
) -> bool:
    """Whether `now` shows only what the write did. `AfterState.save` explains the arguments."""
    if part.left and part.left.version and now.version:
        return now.version == part.left.version
    if late:
        return False
    if part.state == "mismatched":
        # The service may have altered the value, or someone may have replaced it.
        return echo is not None and now.body == echo
    echoed, fields = Snapshot(True, echo, None), part.request.fields
    return (
        verified
        or not (echoed.has_fields(fields) and now.has_fields(fields))
        or echoed.same_as(now, fields)
    )


def _as_asked(part: Part, now: Snapshot) -> Snapshot | None:
    """Return the state that the write asked for, with the version that the service gave it."""
    request, body = part.request, part.request.body
    if request.removes:
        return Snapshot(False, None, None)
    if isinstance(body, dict):
        earlier = part.found.body if part.found and isinstance(part.found.body, dict) else {}
        if request.sets == "whole":
            # A service keeps some fields, such as an id, even if the request leaves them out.
            kept = now.body.items() if isinstance(now.body, dict) else earlier.items()
            earlier = {name: value for name, value in earlier.items() if (name, value) in kept}
        body = {**earlier, **body}
    elif body is None or request.sets != "whole":
        return part.left or (now if now.body == body else None)
    if now.exists and now.body == body:
        return now
    return Snapshot(True, body, part.left.version if part.left else None)
