"""Reads: retried while that may help, and taken as evidence only when they are."""

from collections.abc import AsyncGenerator
from dataclasses import replace

from anyio import current_time, sleep

from counterfoil.registry.contract import Verdict
from counterfoil.registry.errors import Failure
from counterfoil.registry.expressions import Unevaluable
from counterfoil.registry.values import Json, JsonObject, canonical, clip
from counterfoil.tools.remote import templates
from counterfoil.tools.remote.declared import Before, Call, Guard, Lookup, Verify
from counterfoil.tools.remote.record import Snapshot
from counterfoil.tools.remote.transport import Reply, Request, Transport

PAUSES_SECONDS = (0.2, 0.6, 1.5)
PATIENCE_SECONDS = 15.0
"""No further try starts this long after the first has failed."""
MAX_PAGES = 100


class Silence(Failure):
    """A read got no reply at all."""

    def __init__(self, message: str) -> None:
        super().__init__("unavailable", message, hint="It is safe to try again.")


class Backoff:
    def __init__(self) -> None:
        self._pauses = iter(PAUSES_SECONDS)
        self._deadline = current_time() + PATIENCE_SECONDS

    async def wait(self, asked_seconds: float = 0) -> bool:
        """Pause before another try, and never for less than was asked. False if there is none."""
        if (pause := next(self._pauses, None)) is None:
            return False
        if current_time() + (pause := max(pause, asked_seconds)) > self._deadline:
            return False
        await sleep(pause)
        return True


def told(request: Request, reply: Reply) -> str:
    asked = reply.retry_after_seconds or 0
    wait = f" It asks for a wait of {asked:,.0f} s." if asked >= 1 else ""
    return f"{clip(request.line, 200)} {reply.evidence.rstrip('.')}.{wait}"


def as_declared(call: Call, reply: Reply, values: JsonObject) -> Reply:
    """Let `rejected_when` and `applied_when` override the reading of a reply."""
    for source, verdict in (
        (call.rejected_when, Verdict.REJECTED),
        (call.applied_when, Verdict.APPLIED),
    ):
        if source and reply.response and is_true(source, {**values, "response": reply.response}):
            evidence = reply.evidence
            if reply.verdict is Verdict.APPLIED and verdict is Verdict.REJECTED:
                evidence += f", with a refusal: {clip(templates.text_of(reply.body), 400)}"
            return replace(reply, verdict=verdict, evidence=evidence, retry_after_seconds=None)
    return reply


def is_true(source: str, values: JsonObject) -> bool:
    """For a condition that is written for one shape of reply, and so says nothing of others."""
    try:
        return templates.holds(source, values)
    except Unevaluable:
        return False


async def fetch(transport: Transport, request: Request) -> Reply:
    reply, backoff = await transport.send(request), Backoff()
    while reply.retry_after_seconds is not None and await backoff.wait(reply.retry_after_seconds):
        reply = await transport.send(request)
    return reply


async def evidence(transport: Transport, request: Request) -> Reply:
    """A reply that tells how things are. Raises `unavailable` for any other."""
    reply = await fetch(transport, request)
    if reply.response is None and reply.retry_after_seconds is not None:
        raise Silence(told(request, reply))
    if reply.verdict is not Verdict.APPLIED and not reply.missing:
        raise Failure("unavailable", told(request, reply), hint="It is safe to try again.")
    return reply


def snapshot(reply: Reply) -> Snapshot:
    return (
        Snapshot(False, None, None) if reply.missing else Snapshot(True, reply.body, reply.version)
    )


def _speaks_of(reply: Reply, source: str) -> bool:
    """An error's body must not pass for the thing itself, unless the expression expects one."""
    return not reply.missing or "response.status" in source


def objection(
    check: Before | Verify | Guard, request: Request, reply: Reply, values: JsonObject
) -> str | None:
    """Why a reply does not meet a check's `expect`, if it does not."""
    if check.expect is None:
        return None
    if not _speaks_of(reply, check.expect):
        return told(request, reply)
    values = {**values, "response": reply.response}
    try:
        if templates.holds(check.expect, values):
            return None
    except Unevaluable as error:
        return f"{told(request, reply)} {error}."
    found = f"{clip(request.line, 200)} gave {clip(canonical(reply.body), 200)}"
    plain = f"`{clip(check.expect, 200)}` is false: {found}."
    return templates.wording(check.reason, values, plain)


async def matches(
    transport: Transport, lookup: Lookup, values: JsonObject, trusts_missing: bool = True
) -> AsyncGenerator[list[Json], None]:
    """The list of matches on each page. Raises unless the pages were read to their end."""
    request: Request | None = transport.render(lookup.request, values)
    for _ in range(MAX_PAGES):
        assert request is not None
        reply = await evidence(transport, request)
        if not _speaks_of(reply, lookup.matches) or (reply.missing and not trusts_missing):
            raise Failure("not_found", told(request, reply))
        seen = {**values, "response": reply.response}
        found = templates.value_of(lookup.matches, seen)
        if not isinstance(found, list | bool):
            raise Unevaluable(f"`{clip(lookup.matches, 200)}` gives no list, so it cannot tell")
        yield found if isinstance(found, list) else [reply.body] * found
        if lookup.more is not None and not templates.holds(lookup.more, seen):
            return
        request = transport.next_page(request, reply, templates.render(lookup.next, seen))
        if request is None:
            return
    raise Failure("too_large", f"It was not in the first {MAX_PAGES} pages, and there are more.")
