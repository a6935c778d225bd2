"""The mail backend and its unit of work."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from anyio import to_thread

from counterfoil.registry.contract import (
    Backend,
    Blobs,
    Call,
    Change,
    LostBlob,
    Outcome,
    Reading,
    Recorded,
    Relations,
    Undo,
    Verdict,
)
from counterfoil.registry.findings import Finding
from counterfoil.registry.inquiry import Inquiry
from counterfoil.registry.messages import Message
from counterfoil.registry.resources import Resource
from counterfoil.registry.sections import Section, Today
from counterfoil.registry.tool import Attaches, EffectClass, Profile, Tool, parameter, parameters
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json
from counterfoil.tools.mail import mime, smtp
from counterfoil.tools.mail.message import MAX_RECIPIENTS, OutgoingMail, outline
from counterfoil.tools.mail.settings import Account, account_of

MAX_ATTACHED_BYTES = 50 * 1024 * 1024
_ADDRESSES: Json = {
    "items": parameter("string", minLength=1, maxLength=1000),
    "maxItems": MAX_RECIPIENTS,
}
_INPUT = parameters(
    {
        "to": parameter(
            "array", "Each like a@example.com or Ana <a@example.com>.", minItems=1, **_ADDRESSES
        ),
        "subject": parameter("string", maxLength=1000),
        "body": parameter("string", "Plain text.", maxLength=5_000_000),
    },
    cc=parameter("array", **_ADDRESSES),
    bcc=parameter("array", **_ADDRESSES),
    attachments=parameter("array", "Paths of files. They go as they are now.", maxItems=100),
    in_reply_to=parameter(
        "string",
        "The Message-ID of the mail that this answers, after those in its References if known.",
        maxLength=20_000,
    ),
)


class MailPlugin:
    write_tools = ("send_email",)

    def open(self, section: Section, workspace: Workspace) -> Sequence[Backend]:
        account = account_of(section, workspace)
        return [MailBackend(account.target, account)]

    def reopen(self, definition: Json, workspace: Workspace, today: Today) -> Backend:
        # Recorded mail is only ever shown, which needs no account or password.
        return MailBackend(definition["target"], None)


class MailBackend:
    """Offers `send_email`. With no `account`, it can only show mail that is already recorded."""

    def __init__(self, target: str, account: Account | None) -> None:
        self.target = target
        self.definition: Json = {"target": target}
        self.tools = [_tool(account)] if account else []
        self._account = account

    def reaches(self, resource: Resource) -> bool:
        return True

    async def read(self, call: Call) -> Reading:
        raise NotImplementedError("Mail has no read tool.")

    @asynccontextmanager
    async def begin(self, blobs: Blobs) -> AsyncIterator["_MailUnit"]:
        yield _MailUnit(self._account, blobs)

    async def check(self) -> Sequence[Finding]:
        assert self._account is not None
        await smtp.check_login(self._account)
        login = ", and logged in" if self._account.password else ""
        return [Finding("ok", f"Connected{login}. Nothing was sent.")]

    def diff(self, undo: Json, blobs: Blobs) -> str:
        return self.message(undo, blobs).text

    def message(self, undo: Json, blobs: Blobs) -> Message:
        return OutgoingMail.from_json(undo).shown(blobs)

    def inquiry(self, effect: Recorded, blobs: Blobs) -> Inquiry:
        identifier = OutgoingMail.from_json(effect.undo).message_id
        return Inquiry(f"Ask a recipient, or search the log of {self.target} for {identifier}.")

    def outline(self, call: Call, blobs: Blobs) -> Message:
        assert self._account is not None
        return outline(call, self._account.sender, blobs)


def _tool(account: Account) -> Tool:
    profile = Profile(
        verification="the server's reply for each recipient",
        open_world=True,
        delay_seconds=account.delay_seconds,
        resends=False,
    )
    description = f"Send a plain-text mail from {account.sender.address}."
    if account.delay_seconds:
        description += (
            f" It goes {account.delay_seconds:g} s later, unless it is rolled back first."
        )
    attaches = Attaches("attachments", MAX_ATTACHED_BYTES)
    return Tool("send_email", description, _INPUT, profile, attaches=attaches)


class _MailUnit:
    def __init__(self, account: Account | None, blobs: Blobs) -> None:
        self._account = account
        self._blobs = blobs

    async def prepare(self, steps: Sequence[Call | Undo]) -> Sequence[Change | Failure]:
        return await to_thread.run_sync(lambda: [self._prepare(step) for step in steps])

    def _prepare(self, step: Call | Undo) -> Change | Failure:
        assert isinstance(step, Call) and self._account is not None
        try:
            mail = OutgoingMail.of_call(step, self._account.sender, self._blobs)
        except Failure as failure:
            return failure
        # Each key has the effect's id, so that a stuck message does not block other mail to the
        # same recipient.
        resources = tuple(
            Resource(f"mail:{step.effect}/{address}", address.lower())
            for address in mail.recipients
        )
        return Change(
            step.effect,
            EffectClass.IRREVERSIBLE,
            mail.summary,
            resources,
            undo=mail.to_json(),
            blobs=(mail.body,),
            basis=mail.basis,
            measures={
                "files": len(mail.attachments),
                "bytes": sum(attachment.size for attachment in mail.attachments),
            },
            supersedes=(),
            waits=True,
            relations=Relations(reads=(), bears_on=tuple(f"mail:{name}" for _, name in resources)),
        )

    async def read(self, call: Call) -> Reading:
        raise NotImplementedError("Mail has no read tool.")

    async def apply(self, changes: Sequence[Change]) -> Sequence[Outcome]:
        return [await self._send(OutgoingMail.from_json(change.undo)) for change in changes]

    async def _send(self, mail: OutgoingMail) -> Outcome:
        assert self._account is not None
        try:
            message = await to_thread.run_sync(mime.compose, mail, self._blobs)
        except LostBlob as lost:
            evidence = f"The saved copy of its body or an attachment is {lost}. Nothing was sent."
            return Outcome(Verdict.REJECTED, evidence)
        return await smtp.send(self._account, mail, message)

    async def probe(self, intents: Sequence[Recorded]) -> Sequence[Outcome]:
        return [smtp.unknown(OutgoingMail.from_json(intent.undo)) for intent in intents]
