"""Logging in and out, which only a person's command does."""

import secrets
from dataclasses import replace

import anyio

from counterfoil.registry.logins import Browser, LoggedOut
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject
from counterfoil.tools.oauth import redirects
from counterfoil.tools.oauth.accounts import Account
from counterfoil.tools.oauth.grants import Grant
from counterfoil.tools.oauth.login import Login

WAIT_MINUTES = 15


async def log_in(login: Login, browser: Browser) -> Account:
    """Have the person authorize us, and save the grant. Until then, any earlier one stays."""
    provider = login.provider
    wanted = login.settings.redirect_uri or provider.default_redirect_uri
    with redirects.listening(wanted) as redirect:
        pending = await provider.start(redirect.uri)
        redirect.state = pending.state
        await browser(pending.url, redirect.offer)
        with anyio.move_on_after(WAIT_MINUTES * 60) as waiting:
            address = await redirect.address()
    if waiting.cancelled_caught:
        raise Failure("missing_secret", f"Nobody logged in within {WAIT_MINUTES} minutes.")
    tokens = await provider.finish(pending, address)
    named = {"id_token": tokens["extra"].pop("id_token", ""), "token": tokens["access_token"]}
    told = Account(secrets.token_hex(8)).with_tokens(named)
    # With an `account` read, the account counts as unknown until that has answered too.
    account = Account(told.login) if login.settings.account else told
    async with login.file.locked():
        login.file.save(Grant(account, login.settings.digest, tokens, login.config))
    return told


async def identify(login: Login, account: Account, question: JsonObject, answer: Json) -> Account:
    """Save what the service has said that a login's account is."""
    account = account.with_answer(question, answer)
    async with login.file.locked():
        if (grant := login.file.load()) and grant.account.login == account.login:
            login.file.save(replace(grant, account=account))
    return account


async def log_out(login: Login) -> LoggedOut:
    """Remove the grant from this machine, and revoke it if its server can."""
    # Under the lock, so that the tokens to revoke are not ones that a refresh is replacing.
    async with login.file.locked():
        grant = login.file.load()
        login.file.remove()
    if grant is None:
        return LoggedOut(was_logged_in=False)
    try:
        revoked = await login.provider.revoke(grant.tokens)
    except Failure as failure:
        return LoggedOut(problem=failure.message)
    return LoggedOut(revoked=revoked)
