"""Logging in to a service, and asking it which account that was."""

from counterfoil.registry.contract import Verdict
from counterfoil.registry.logins import Browser
from counterfoil.support.errors import Failure
from counterfoil.support.expressions import Unevaluable
from counterfoil.support.values import Json
from counterfoil.tools.oauth import authorization
from counterfoil.tools.oauth.login import Login, acting_as
from counterfoil.tools.oauth.settings import AccountRead
from counterfoil.tools.remote.service import replies, retries
from counterfoil.tools.remote.service.transport import Transport
from counterfoil.tools.remote.values import templates


async def log_in(transport: Transport, login: Login, browser: Browser) -> str | None:
    """Log in, and return the account's name if anything tells it."""
    account = await authorization.log_in(login, browser)
    if read := login.settings.account:
        try:
            with acting_as(account):
                answer = await _account_id(transport, read)
        except (Failure, Unevaluable) as error:
            why = error.message if isinstance(error, Failure) else f"{error}."
            raise Failure(
                "invalid_config",
                f"The read in `oauth.account` failed. {why}",
                state="You are logged in, but to an account that counts as unknown.",
                hint="Correct it, and log in again.",
            ) from None
        account = await authorization.identify(login, account, read.model_dump(), answer)
    return account.name or None


async def _account_id(transport: Transport, read: AccountRead) -> Json:
    request = transport.render(read.request, {})
    reply = await retries.fetch(transport, request)
    if reply.verdict is not Verdict.APPLIED:
        raise Failure("rejected", replies.describe(request, reply))
    answer = templates.value_of(read.id, {"response": reply.response})
    # Every account would be equal in an empty id.
    if any(part in (None, "", {}, []) for part in (answer, *_items(answer))):
        raise Unevaluable(f"`{read.id}` is empty")
    return answer


def _items(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []
