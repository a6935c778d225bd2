"""The backend that offers a service's declared tools, and its unit of work."""

import copy
import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Self

from anyio import to_thread

from counterfoil.registry.contract import (
    Blobs,
    Call,
    Change,
    LostBlob,
    Outcome,
    Reading,
    Recorded,
    Undo,
    Verdict,
)
from counterfoil.registry.errors import Conflict
from counterfoil.registry.example import Example
from counterfoil.registry.inquiry import Inquiry
from counterfoil.registry.logins import Browser, LoggedOut
from counterfoil.registry.resources import Resource
from counterfoil.registry.tool import Profile, Tool
from counterfoil.registry.traits import NewRecord
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure
from counterfoil.support.expressions import Unevaluable
from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.oauth import authorization
from counterfoil.tools.oauth.login import Login, acting_as
from counterfoil.tools.remote.calls import preparation
from counterfoil.tools.remote.calls.delivery import Delivery
from counterfoil.tools.remote.calls.inquiry import inquiry
from counterfoil.tools.remote.calls.proofs import UNPROVED, Proofs
from counterfoil.tools.remote.declarations import inputs
from counterfoil.tools.remote.declarations.manifest import Manifest
from counterfoil.tools.remote.declarations.model import DeclaredTool
from counterfoil.tools.remote.service import logins, replies, retries
from counterfoil.tools.remote.service.pacing import RateLimited, notice
from counterfoil.tools.remote.service.transport import Transport
from counterfoil.tools.remote.state import new_ids, origins
from counterfoil.tools.remote.state.record import EffectRecord
from counterfoil.tools.remote.undo.builder import UndoBuilder
from counterfoil.tools.remote.undo.fields import fields_of
from counterfoil.tools.remote.undo.guards import Restored
from counterfoil.tools.remote.values import templates

_REMEMBERED_SUBJECTS = 1000


class RemoteBackend:
    """Offers each declared tool as `NAME_TOOL`. Subclasses supply the transport.

    `manifest` returns the tools as they are declared today. An undo uses the declaration that was
    recorded with its effect, unless it runs on the backend from `as_declared_today`.
    """

    stepwise = True

    def __init__(
        self,
        name: str,
        transport: Transport,
        manifest: Callable[[], Manifest],
        definition: Json,
        workspace: Workspace,
    ) -> None:
        self.name = name
        self.transport = transport
        self.manifest = manifest
        self.definition = definition
        self.proofs = Proofs(workspace, transport.target)
        self.undoes_as_declared_today = False
        self.restored: Restored = {}
        self.just_sent: set[str] = set()
        """The ids of effects whose outcome is unknown and that have not been probed yet."""

    @property
    def target(self) -> str:
        return self.transport.target

    @property
    def tools(self) -> Sequence[Tool]:
        manifest = self.manifest()
        declared = {name: manifest[name] for name in manifest.written}
        return [self.offered(name, tool) for name, tool in declared.items() if not tool.hidden]

    def offered(self, name: str, tool: DeclaredTool) -> Tool:
        """Build the tool that agents see from its declaration."""
        schema = inputs.schema_of(tool.input)
        renamed = inputs.offered_names(self.name, schema["properties"], reads=tool.reads)
        calls = dict.fromkeys(undo_call.tool for undo_call in tool.undo)
        idempotent = self.is_idempotent(tool) if tool.idempotent is None else tool.idempotent
        profile = Profile(
            tool.effect_class,
            compensation=f"a rollback that sends {' or '.join(calls)}" if calls else None,
            verification="reading it back" if tool.verify else None,
            window_seconds=tool.window,
            destructive=not tool.reads,
            idempotent=tool.reads or idempotent,
            open_world=True,
            may_ask=bool(tool.approve) or tool.drafted,
        )
        return Tool(
            f"{self.name}_{name}",
            tool.description,
            inputs.offered_schema(schema, renamed),
            profile,
            example=self._example(tool),
        )

    def _example(self, tool: DeclaredTool) -> Example | None:
        """Return the tool's example under the offered names, or None if it needs a hidden tool."""
        manifest = self.manifest()
        if tool.example is None or tool.example.needs(
            lambda name: name in manifest.written and manifest[name].hidden
        ):
            return None
        return tool.example.renamed(lambda name: f"{self.name}_{name}")

    def is_idempotent(self, tool: DeclaredTool) -> bool:
        """Whether to treat a tool as idempotent when its declaration does not say."""
        return False

    def declared_call(self, call: Call) -> tuple[str, JsonObject]:
        """Translate a call's tool name and argument names to the manifest's, and add defaults."""
        name = call.tool.removeprefix(f"{self.name}_")
        tool = self.manifest()[name]
        schema = inputs.schema_of(tool.input)
        renamed = inputs.offered_names(self.name, schema["properties"], reads=tool.reads)
        declared_names = {offered: declared for declared, offered in renamed.items()}
        arguments = {declared_names.get(key, key): value for key, value in call.arguments.items()}
        return name, inputs.with_defaults(schema, arguments)

    def reaches(self, resource: Resource) -> bool:
        return f"{resource.key}/".startswith((f"{self.target}/", f"{self.target}{new_ids.SUFFIX}/"))

    async def read(self, call: Call) -> Reading:
        name, args = self.declared_call(call)
        tool, values = self.manifest()[name], {"args": args}
        try:
            request = self.transport.render(tool.call.request, values)
        except Unevaluable as error:
            raise Failure("invalid_arguments", f"{call.tool}: {error}.") from None
        reply = replies.apply_overrides(
            tool.call, await retries.fetch(self.transport, request), values
        )
        if reply.verdict is not Verdict.APPLIED:
            message = self.transport.secrets.clean_text(replies.describe(request, reply))
            if reply.verdict is Verdict.REJECTED and reply.retry_after_seconds is None:
                raise Failure("not_found" if reply.missing else "rejected", message)
            raise Failure("unavailable", message, hint="It is safe to try again.")
        if tool.select is None:
            return reply.reading or _reading_of(reply.body)
        with_reply = {**values, "result": reply.body, "response": reply.response}
        try:
            # Remove credentials again, because `select` may have decoded one.
            return _reading_of(
                self.transport.secrets.data(templates.value_of(tool.select, with_reply))
            )
        except Unevaluable as error:
            raise Failure("unavailable", f"{replies.describe(request, reply)} {error}.") from None

    @asynccontextmanager
    async def begin(self, blobs: Blobs) -> AsyncIterator["_RemoteUnit"]:
        # The unit holds no lock, so a slow service delays only the run that is calling it.
        yield _RemoteUnit(self, blobs)

    def as_declared_today(self) -> Self:
        """Return a copy of this backend whose undos use today's declarations."""
        # A shallow copy shares the transport, `restored` and `just_sent`.
        backend = copy.copy(self)
        backend.undoes_as_declared_today = True
        return backend

    async def unproved(self) -> Sequence[str]:
        manifest = self.manifest()
        offered = [name for name in manifest.written if not manifest[name].hidden]
        return [f"{self.name}_{n}" for n in offered if await self.proofs.lacks(manifest, n)]

    async def record_drill(self, tool: str, *, proved: bool) -> None:
        await self.proofs.record(self.manifest(), tool.removeprefix(f"{self.name}_"), proved=proved)

    def new_record(self, effect: Recorded, blobs: Blobs) -> NewRecord | None:
        record = EffectRecord.of(effect, blobs)
        for part in record.parts:
            if part.origin:
                is_new = {"new": True, "found": False}.get(part.origin)
                return NewRecord(origins.address(record, part), is_new)
        return None

    async def record_new_records(self, effect: Recorded, blobs: Blobs, *, always: bool) -> None:
        record = EffectRecord.of(effect, blobs)
        for part in record.parts:
            usual = "likely" if part.seems_new else "unknown"
            origin = usual if always else origins.DOUBTED
            await self.proofs.record_origin(record.manifest, part.tool, origin)

    def parts_of(self, effect: Recorded, blobs: Blobs, *, finest: bool) -> Sequence[Resource]:
        if effect.undo is None:
            return ()
        view = preparation.ServiceView(self.name, self.transport, blobs)
        return list(fields_of(view, EffectRecord.of(effect, blobs)).values())

    def may_resend(self, intent: Recorded, blobs: Blobs) -> bool:
        return Delivery.of(self.transport, intent, blobs).may_resend()

    async def resend(self, intent: Recorded, blobs: Blobs) -> Outcome:
        delivery = await to_thread.run_sync(Delivery.of, self.transport, intent, blobs)
        for part in delivery.parts:
            part.state = "sent"
        return await delivery.send()

    def diff(self, undo: Json, blobs: Blobs) -> str:
        return preparation.preview(self.transport, EffectRecord.load(undo, blobs))

    def inquiry(self, effect: Recorded, blobs: Blobs) -> Inquiry:
        return inquiry(self.target, EffectRecord.of(effect, blobs))

    async def log_in(self, browser: Browser) -> str | None:
        return await logins.log_in(self.transport, self._login, browser)

    async def log_out(self) -> LoggedOut:
        return await authorization.log_out(self._login)

    def login_problem(self) -> str | None:
        problem = self._login.problem()
        return problem.message if problem else None

    @property
    def _login(self) -> Login:
        assert self.transport.login, "Only an entry with `oauth` is asked about its login."
        return self.transport.login


def _reading_of(body: Json) -> Reading:
    text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)
    return Reading(body if isinstance(body, dict) else {"result": body}, text)


class _RemoteUnit:
    def __init__(self, backend: RemoteBackend, blobs: Blobs) -> None:
        self._backend = backend
        self._transport = backend.transport
        self._blobs = blobs
        self._view = preparation.ServiceView(backend.name, backend.transport, blobs)

    async def prepare(self, steps: Sequence[Call | Undo]) -> Sequence[Change | Failure]:
        return [await self._prepare(step) for step in steps]

    async def _prepare(self, step: Call | Undo) -> Change | Failure:
        try:
            # Wait out any rate limit before the reads, so that no wait separates a guard from the
            # write that it allows.
            not_before = await self._transport.pace.wait(writes=True, takes_turn=False)
            login = self._transport.login
            with acting_as(await login.account_for_write() if login else None):
                change = await self._change(step)
            if not_before and not change.changes_nothing:
                return RateLimited(notice(not_before))
            return change
        except LostBlob as lost:
            return Conflict(f"Its undo data is {lost}.", forceable=False)
        except Failure as failure:
            failure.message = self._transport.secrets.clean_text(failure.message)
            return failure

    async def _change(self, step: Call | Undo) -> Change:
        backend = self._backend
        if isinstance(step, Undo):
            today = backend.manifest() if backend.undoes_as_declared_today else None
            builder = await to_thread.run_sync(
                UndoBuilder, self._view, step, today, backend.restored, backend.proofs
            )
            return await builder.change()
        name, args = backend.declared_call(step)
        manifest = backend.manifest()
        change = await preparation.prepare_call(self._view, manifest, name, step.effect, args)
        if await backend.proofs.lacks(manifest, name):
            return replace(change, concerns=(*change.concerns, UNPROVED))
        return change

    async def read(self, call: Call) -> Reading:
        raise Failure("invalid_arguments", "A remote service cannot show staged changes.")

    async def apply(self, changes: Sequence[Change]) -> Sequence[Outcome]:
        (change,) = changes
        load = partial(EffectRecord.load, change.undo, self._blobs)
        record = await to_thread.run_sync(load) if change.blobs else load()
        for part in record.parts:
            part.state = "waiting"
        delivery = Delivery(self._transport, record, self._blobs)
        outcome = await delivery.send()
        if outcome.verdict is Verdict.UNKNOWN:
            self._backend.just_sent.add(change.effect)
        return [self._remember_restored(delivery, outcome)]

    async def probe(self, intents: Sequence[Recorded]) -> Sequence[Outcome]:
        (intent,) = intents
        delivery = await to_thread.run_sync(Delivery.of, self._transport, intent, self._blobs)
        first = intent.effect in self._backend.just_sent
        self._backend.just_sent.discard(intent.effect)
        return [
            self._remember_restored(delivery, await delivery.probe(intent.sent_at, first=first))
        ]

    def _remember_restored(self, delivery: Delivery, outcome: Outcome) -> Outcome:
        """Remember the states that an applied undo restored, and return `outcome`."""
        restored = self._backend.restored
        for part in delivery.parts:
            if outcome.verdict is Verdict.APPLIED and part.left and part.restores:
                restored[part.request.subject] = (part.left, part.restores)
        while len(restored) > _REMEMBERED_SUBJECTS:
            del restored[next(iter(restored))]
        return outcome
