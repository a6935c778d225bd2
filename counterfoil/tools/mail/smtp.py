"""One attempt to hand a message to the server, and what it shows for each recipient."""

import base64
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiosmtplib
from anyio import to_thread

from counterfoil.registry.contract import Outcome, Verdict
from counterfoil.registry.errors import Failure
from counterfoil.registry.values import Json, clip, counted, visible
from counterfoil.tools.mail.letter import Letter
from counterfoil.tools.mail.settings import Account

_ERRORS = (aiosmtplib.SMTPException, OSError, ValueError)
_SLOWEST_BYTES_A_SECOND = 100_000
_GOODBYE_SECONDS = 2.0


async def greet(account: Account) -> None:
    """Connect and log in, and send nothing."""
    try:
        async with _session(account):
            pass
    except _ERRORS as error:
        raise Failure("not_sent", _trouble(account, error), state="") from None


async def send(account: Account, letter: Letter, message: bytes) -> Outcome:
    refused: dict[str, str] = {}
    may_have_left = False
    try:
        async with _session(account) as client:
            await _open_envelope(client, account, letter, len(message), refused)
            if len(refused) == len(letter.recipients):
                return Outcome(Verdict.REJECTED, f"Nothing was sent. {_refusals(refused)}")
            may_have_left = True
            patience = account.timeout_seconds + len(message) / _SLOWEST_BYTES_A_SECOND
            reply = await client.data(message, timeout=patience)
    except _ERRORS as error:
        trouble = _trouble(account, error)
        said_no = isinstance(error, aiosmtplib.SMTPResponseException) and 400 <= error.code < 600
        # After the message, only the server's own refusal shows that it did not keep it.
        if may_have_left and not (said_no and isinstance(error, aiosmtplib.SMTPDataError)):
            return unknown(letter, trouble, refused)
        lost = isinstance(error, OSError) and not said_no
        return Outcome(
            Verdict.NOT_SENT if lost else Verdict.REJECTED, f"{trouble} Nothing was sent."
        )
    answer = _reply(account, reply.code, reply.message)
    taken = counted(len(letter.recipients) - len(refused), "recipient")
    evidence = f"The server accepted {letter.message_id} for {taken} ({answer})."
    result = _result(letter, "accepted", refused)
    if refused:
        return Outcome(Verdict.MISMATCHED, f"{evidence} {_refusals(refused)}", result)
    return Outcome(Verdict.APPLIED, evidence, result)


def unknown(letter: Letter, trouble: str, refused: dict[str, str]) -> Outcome:
    advice = (
        "SMTP has no way to ask whether a message arrived. "
        f"Look for the Message-ID {letter.message_id} in the server's log or a mailbox."
    )
    evidence = f"{trouble} {advice} {_refusals(refused)}".strip()
    return Outcome(Verdict.UNKNOWN, evidence, _result(letter, "unknown", refused))


@asynccontextmanager
async def _session(account: Account) -> AsyncIterator[aiosmtplib.SMTP]:
    def trust() -> ssl.SSLContext:
        return ssl.create_default_context(cafile=account.ca_file)

    client = aiosmtplib.SMTP(
        hostname=account.host,
        port=account.port,
        use_tls=account.scheme == "smtps",
        start_tls=account.scheme == "smtp+starttls",
        tls_context=None if account.scheme == "smtp" else await to_thread.run_sync(trust),
        timeout=account.timeout_seconds,
    )
    try:
        await client.connect()
        if account.password:
            await client.login(account.username, account.password)
        else:
            await _hello(client)
        yield client
        # Whatever happens now, the outcome is already known.
        with suppress(*_ERRORS):
            await client.quit(timeout=_GOODBYE_SECONDS)
    finally:
        client.close()


async def _hello(client: aiosmtplib.SMTP) -> None:
    try:
        await client.ehlo()
    except aiosmtplib.SMTPHeloError:
        await client.helo()


async def _open_envelope(
    client: aiosmtplib.SMTP, account: Account, letter: Letter, size: int, refused: dict[str, str]
) -> None:
    options = [f"SIZE={size}"] if client.supports_extension("size") else []
    everyone = (letter.sender.address, *letter.recipients)
    if wide := next((each for each in everyone if not each.isascii()), None):
        if not client.supports_extension("smtputf8"):
            raise aiosmtplib.SMTPNotSupported(f"It lacks SMTPUTF8, which {wide} needs")
        options.append("SMTPUTF8")
    await client.mail(letter.sender.address, options=options, encoding="utf-8")
    for address in letter.recipients:
        try:
            await client.rcpt(address, encoding="utf-8")
        except aiosmtplib.SMTPRecipientRefused as refusal:
            refused[address] = _reply(account, refusal.code, refusal.message)


def _result(letter: Letter, status: str, refused: dict[str, str]) -> Json:
    recipients = [
        {"address": address, "status": "refused", "reply": clip(refused[address], 100)}
        if address in refused
        else {"address": address, "status": status}
        for address in letter.recipients
    ]
    return {"message_id": letter.message_id, "recipients": recipients}


def _refusals(refused: dict[str, str]) -> str:
    each = "; ".join(f"{address} ({clip(why, 100)})" for address, why in refused.items())
    return each and f"The server refused {each}."


def _trouble(account: Account, error: Exception) -> str:
    if isinstance(error, aiosmtplib.SMTPResponseException):
        login = isinstance(error, aiosmtplib.SMTPAuthenticationError)
        verb = "refused the user name or password" if login else "answered"
        return f"{account.target} {verb}: {_reply(account, error.code, error.message)}."
    if isinstance(error, TimeoutError):
        return f"{account.target} did not answer in time."
    return f"{account.target}: {_cleaned(account, str(error) or type(error).__name__)}."


def _reply(account: Account, code: int, text: str) -> str:
    return _cleaned(account, f"{code} {text}")


def _cleaned(account: Account, text: str) -> str:
    """A server may quote the command that it refuses, and that may be the login."""
    if account.password:
        logins = (f"\0{account.username}\0{account.password}", account.password)
        encoded = [base64.b64encode(each.encode()).decode().rstrip("=") for each in logins]
        for secret in (*encoded, account.password):
            text = text.replace(secret, "[password]")
    return visible(clip(" ".join(text.split()), 300)).rstrip(".")
