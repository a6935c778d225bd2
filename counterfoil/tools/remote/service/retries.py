"""Sending a read, and retrying it while that may help."""

from anyio import current_time, sleep

from counterfoil.registry.contract import Verdict
from counterfoil.support.errors import Failure
from counterfoil.tools.remote.service import pacing
from counterfoil.tools.remote.service.replies import describe
from counterfoil.tools.remote.service.transport import RemoteRequest, Reply, Transport

PAUSES_SECONDS = (0.2, 0.6, 1.5)
PATIENCE_SECONDS = 15.0
"""No retry starts later than this after the first attempt failed."""


class NoReply(Failure):
    """A read got no reply at all."""

    def __init__(self, message: str) -> None:
        super().__init__("unavailable", message, hint="It is safe to try again.")


class ReadRefused(Failure):
    """A read was answered with an error that a retry will not cure."""

    def __init__(self, message: str) -> None:
        super().__init__("unavailable", message, hint="It is safe to try again.")


class Backoff:
    """The pauses between the attempts at one request."""

    def __init__(self) -> None:
        self._pauses = iter(PAUSES_SECONDS)
        self._deadline = current_time() + PATIENCE_SECONDS

    async def wait(self, asked_seconds: float = 0) -> bool:
        """Pause before a retry, for at least `asked_seconds`. Returns False if no retry is left."""
        if (pause := next(self._pauses, None)) is None:
            return False
        if current_time() + (pause := max(pause, asked_seconds)) > self._deadline:
            return False
        await sleep(pause)
        return True

    async def wait_after(self, reply: Reply) -> bool:
        """Like `wait`, for as long as `reply` asks. Also returns False if a retry cannot help."""
        if reply.retry_after_seconds is None:
            return False
        return await self.wait(max(reply.retry_after_seconds, pacing.seconds_to(reply.not_before)))


async def fetch(transport: Transport, request: RemoteRequest) -> Reply:
    """Send a read, with retries. Raises `Failure` for a rate limit, a login or a large reply."""
    reply, backoff = await transport.send(request), Backoff()
    while await (backoff.wait() if reply.renewed else backoff.wait_after(reply)):
        reply = await transport.send(request)
    if reply.failure:
        raise reply.failure
    if reply.not_before:
        raise pacing.RateLimited(transport.secrets.clean_text(describe(request, reply)))
    if reply.too_large and reply.verdict is not Verdict.REJECTED:
        hint = "Ask for less, such as one page. A person can raise the service's `max_reply`."
        raise Failure("too_large", describe(request, reply), hint=hint)
    return reply


async def fetch_state(transport: Transport, request: RemoteRequest) -> Reply:
    """Like `fetch`, but raises `Failure` unless the reply is a success or "not found".

    Only those two replies are evidence of the service's state.
    """
    reply = await fetch(transport, request)
    if reply.response is None and reply.retry_after_seconds is not None:
        raise NoReply(describe(request, reply))
    if reply.verdict is not Verdict.APPLIED and not reply.missing:
        if reply.response is not None and reply.retry_after_seconds is None:
            raise ReadRefused(describe(request, reply))
        raise Failure("unavailable", describe(request, reply), hint="It is safe to try again.")
    return reply
