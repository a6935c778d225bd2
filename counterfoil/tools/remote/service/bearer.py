"""Sending a request with an OAuth access token, and renewing a token that is refused."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from counterfoil.registry.contract import Verdict
from counterfoil.support.errors import Failure
from counterfoil.tools.oauth.login import Login
from counterfoil.tools.remote.service.transport import Reply


async def send(login: Login | None, once: Callable[[str | None], Awaitable[Reply]]) -> Reply:
    """Call `once` with the login's access token, if there is a login. It is never called twice."""
    if login is None:
        return await once(None)
    try:
        grant = await login.grant()
    except Failure as failure:
        return not_sent(failure)
    reply = await once(grant.access_token)
    if not reply.unauthorized:
        if reply.verdict is Verdict.APPLIED:
            await login.note_accepted(grant)
        return reply
    # Leave out the response, so that no declared condition can take it for the service's answer.
    refusal = Reply(Verdict.REJECTED, reply.evidence.rstrip("."))
    try:
        await login.renew(grant)
    except Failure as failure:
        return replace(refusal, evidence=f"{refusal.evidence}. {failure.message}", failure=failure)
    evidence = f"{refusal.evidence}. Its token has now been renewed, so it can be made again"
    return replace(refusal, evidence=evidence, renewed=True)


def not_sent(failure: Failure) -> Reply:
    """Build the reply for a request that got no token."""
    return Reply(Verdict.NOT_SENT, f"was not sent. {failure.message}", failure=failure)
