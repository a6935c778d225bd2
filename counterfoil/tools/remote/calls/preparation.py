"""Preparing a remote call: making its `before` reads, and building its request and preview.

Nothing here writes to the service.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from difflib import unified_diff

from counterfoil.registry.contract import Blobs, Change, Relations
from counterfoil.registry.resources import Footprint, Resource
from counterfoil.support.errors import Failure
from counterfoil.support.expressions import Unevaluable
from counterfoil.support.values import Json, JsonObject, clip, fingerprint
from counterfoil.tools.oauth.login import acting_account
from counterfoil.tools.remote.calls import concerns, repeats
from counterfoil.tools.remote.declarations.manifest import Manifest
from counterfoil.tools.remote.service import replies, retries
from counterfoil.tools.remote.service.pacing import RateLimited
from counterfoil.tools.remote.service.paging import PagedRead
from counterfoil.tools.remote.service.replies import Snapshot
from counterfoil.tools.remote.service.secrets import refuse_mark
from counterfoil.tools.remote.service.transport import RemoteRequest, Reply, Transport
from counterfoil.tools.remote.state import prior_state
from counterfoil.tools.remote.state.record import EffectRecord, Part
from counterfoil.tools.remote.values import templates


class DependsOnEarlierStep(Exception):
    """A request cannot be built yet, because it needs what an earlier step will write."""


class ServiceView:
    """What a unit of work knows about a service while it prepares steps.

    A service cannot simulate a write, so the view only tracks what the earlier steps may alter.
    """

    def __init__(self, name: str, transport: Transport, blobs: Blobs) -> None:
        self.name = name
        self.transport = transport
        self.blobs = blobs
        self.altered = Footprint()
        self.foreseen: dict[str, Snapshot] = {}
        """Maps a subject to the state that an earlier undo will restore, where that is known."""
        self.restoring: dict[str, set[str]] = {}
        """Maps a subject to the fields that earlier undos will set, if nothing else alters it."""
        self.recreating: set[str] = set()
        """The ids of deleted objects that earlier undos will recreate, perhaps under new ids."""
        self._no_reply: retries.NoReply | None = None
        self._limit: RateLimited | None = None

    async def read_or_fail_fast(self, read: Callable[[], Awaitable[Reply]]) -> Reply:
        """Make a read, or fail at once if an earlier read met a rate limit or got no reply.

        Otherwise every step of a long plan would wait for its own time-out.
        """
        if self._no_reply is not None:
            raise retries.NoReply(f"The service is not answering. {self._no_reply.message}")
        if self._limit is not None:
            raise RateLimited(self._limit.message)
        try:
            return await read()
        except RateLimited as limit:
            self._limit = limit
            raise
        except retries.NoReply as no_reply:
            self._no_reply = no_reply
            raise

    def resource(self, path: str, part: str = "") -> Resource:
        """Return the resource at a path of this service.

        `part` extends its key but not its name.
        """
        path = path.strip("/")
        key = "/".join(filter(None, (self.transport.target, path, part)))
        return Resource(key, clip(f"{self.name}/{path}".rstrip("/"), 300))

    def touched_by(self, record: EffectRecord, part: Part) -> Resource:
        """Return the resource that a part writes."""
        template, request = record.manifest[part.tool].resource, part.request
        if template is not None:
            path = templates.render_sentence(template, record.values(part), request.subject)
            # The effect's id makes the key unique, but is left out of the name.
            name = path.removesuffix(f"/{part.id}")
            return self.resource(name, "" if name == path else part.id)
        if request.sets or part.look:
            return self.resource(request.subject)
        # Two additions to one collection are independent, so each gets its own resource.
        return self.resource(request.subject or part.tool, part.id)

    def alter(self, resources: Sequence[Resource]) -> None:
        """Note that a prepared step will write these resources."""
        self.altered.add(resources)
        touched = Footprint(resources)
        for known in (self.foreseen, self.restoring):
            for subject in [path for path in known if touched.overlaps([self.resource(path)])]:
                del known[subject]

    def is_altered(self, subject: str) -> bool:
        """Whether an earlier step of this unit will write in or around `subject`."""
        return self.altered.overlaps([self.resource(subject)])

    def record(self, tools: dict[str, JsonObject]) -> EffectRecord:
        """Start the record of a new effect."""
        at, transport = time.time(), self.transport
        retention, stamp = transport.key_retention_seconds, transport.secrets.stamp(str(at))
        return EffectRecord(tools, at, retention, stamp, account=acting_account())

    async def part(
        self, record: EffectRecord, tool: str, identifier: str, args: JsonObject
    ) -> tuple[Part, list[str], str | None]:
        """Make a tool's `before` reads, and build its write request.

        Returns the part, the subjects that were read, and any objection from a read that an earlier
        step may still change. Any other objection raises `Failure`.
        """
        declared, transport = record.manifest[tool], self.transport
        values: dict[str, Json] = {"args": args, "effect": record.effect(identifier), "before": []}
        reads: list[tuple[RemoteRequest, Reply]] = []
        refusal = None
        refuse_mark(args)
        try:
            for before in declared.before:
                read = PagedRead.of(transport, declared, before, values)
                reads.append(
                    (request := read.request, reply := await self.read_or_fail_fast(read.reply))
                )
                objection = replies.objection(before, request, reply, values)
                why = objection.text if objection else None
                if why and not self.is_altered(request.subject):
                    raise Failure("rejected", why)
                saved = prior_state.saved(before, reply, values)
                refusal, values["before"] = refusal or why, [*values["before"], saved]
            if len(reads) < 2:
                values["before"] = next(iter(values["before"]), None)
            part = Part(tool, identifier, args, transport.render(declared.call.request, values))
        except Unevaluable:
            if any(self.is_altered(request.subject) for request, _ in reads):
                raise DependsOnEarlierStep from None
            raise
        refuse_mark(part.request.data)
        subjects = [request.subject for request, _ in reads]
        part.before = values["before"]
        for before, (request, reply) in zip(declared.before, reads, strict=True):
            # A search of the list that the call adds to does not show the object that it writes.
            is_search = declared.by_field and before.keep and not part.request.sets
            is_subject = request.subject and request.subject == part.request.subject
            if is_subject and not (is_search or part.look):
                part.look, part.found = request, replies.snapshot(reply)
        return part, subjects, refusal


def preview(transport: Transport, record: EffectRecord) -> str:
    """Format an effect's requests for a person."""
    return "\n".join(_preview_part(transport, record, part) for part in record.parts)


def _preview_part(transport: Transport, record: EffectRecord, part: Part) -> str:
    """Format one part, with a diff of its tool's `shows` texts if it declares them."""
    if shows := record.manifest[part.tool].shows:
        with suppress(Unevaluable):
            texts = templates.render([shows.old, shows.new], record.values(part))
            old, new = (text.split("\n") if text else [] for text in map(templates.text_of, texts))
            request = _preview_request(transport, record, replace(part, found=None)).split("\n")
            changes = list(unified_diff(old, new, lineterm=""))[2:]
            return "\n".join((*(clip(line, 300) for line in request), *changes))
    return _preview_request(transport, record, part)


def _preview_request(transport: Transport, record: EffectRecord, part: Part) -> str:
    """Format a part's request without the effect's id and time, which change at commit."""
    return (
        transport.preview(part.request, part.found and part.found.body)
        .replace(part.id, "<this effect's id>")
        .replace(record.effect("")["at"], "<its time>")
    )


def _summary(tool: str, args: JsonObject) -> str:
    shown = ", ".join(f"{k}={clip(templates.text_of(v), 60)}" for k, v in args.items())
    return f"{tool} {shown}".rstrip()


async def prepare_call(
    view: ServiceView, manifest: Manifest, tool: str, effect: str, args: JsonObject
) -> Change:
    """Prepare one call of a declared tool, and note in `view` what it will alter."""
    declared, record = manifest[tool], view.record(manifest.closure(tool))
    default = _summary(f"{view.name}_{tool}", args)
    try:
        part, subjects, _ = await view.part(record, tool, effect, args)
    except DependsOnEarlierStep:
        anything = (view.resource(""),)
        known = {"args": args, "effect": record.effect(effect)}
        held = await concerns.of(view.transport, declared, known, view.read_or_fail_fast)
        view.alter(anything)
        return Change(
            effect,
            declared.effect_class,
            default,
            anything,
            *await record.dump(view.blobs),
            concerns=held,
            relations=Relations(unchecked=True),
        )
    except Unevaluable as error:
        raise Failure("invalid_arguments", f"{view.name}_{tool}: {error}.") from None
    record.parts.append(part)
    held = await concerns.of(view.transport, declared, record.values(part), view.read_or_fail_fast)
    touched = view.touched_by(record, part)
    reads = tuple(map(view.resource, subjects))
    unchecked = view.altered.overlaps(reads)
    view.alter([touched])
    undo, blobs = await record.dump(view.blobs)
    # What was approved for one account must not be sent to another.
    account = [record.account.key] if record.account else []
    return Change(
        effect,
        declared.effect_class,
        templates.render_sentence(declared.summary, record.values(part), default),
        (touched,),
        undo,
        blobs,
        basis=fingerprint([record.tools, _preview_request(view.transport, record, part), *account]),
        supersedes=None if record.may_remove else blobs,
        concerns=held,
        relations=Relations(
            reads=reads,
            bears_on=repeats.bears_on(view.transport.target, declared, part),
            unchecked=unchecked,
        ),
    )
