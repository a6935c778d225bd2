"""A mail as the ledger records it, and as it is shown to a person."""

import codecs
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from counterfoil.registry.contract import Blobs, Call, LostBlob
from counterfoil.registry.errors import check_format
from counterfoil.registry.messages import Enclosure, Message
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, clip, counted, fingerprint, visible
from counterfoil.tools.mail import addresses
from counterfoil.tools.mail.addresses import Mailbox

FORMAT = 1
MAX_RECIPIENTS = 100
_FIELDS = ("to", "cc", "bcc")
_EXCERPT_BYTES = 4000
# Visible ASCII without angle brackets, and short enough to fit on a header's line.
_MESSAGE_ID = re.compile(r"(?=.{3,900}$)[!-;=?A-~]+@[!-;=?-~]+")


class Attachment(NamedTuple):
    """The saved copy of an attached file. It is stored as a list, so the fields' order matters."""

    name: str
    source: str
    digest: str
    size: int


@dataclass(frozen=True)
class OutgoingMail:
    """One mail, ready to send.

    `to_json` gives the form that is stored as its effect's undo data.
    """

    effect: str
    sender: Mailbox
    fields: dict[str, list[Mailbox]]
    """The recipients under `to`, `cc` and `bcc`."""
    subject: str
    body: str
    """The digest of the blob that holds the text."""
    attachments: list[Attachment]
    thread: list[str]
    """The Message-IDs of the earlier mails, oldest first. This mail answers the last."""

    @classmethod
    def of_call(cls, call: Call, sender: Mailbox, blobs: Blobs) -> "OutgoingMail":
        """Validate a call's arguments, and save its body. Raises `Failure` for a bad argument."""
        given = call.arguments
        fields = {name: [_mailbox(name, x) for x in given.get(name, ())] for name in _FIELDS}
        if sum(map(len, fields.values())) > MAX_RECIPIENTS:
            raise Failure("too_large", f"A message has at most {MAX_RECIPIENTS} recipients.")
        try:
            subject = addresses.one_line(given["subject"])
        except ValueError as why:
            raise Failure("invalid_arguments", f"send_email, at subject: {why}.") from None
        thread = _thread(given.get("in_reply_to", ""))
        body = blobs.put(_with_plain_line_ends(given["body"]).encode())
        return cls(call.effect, sender, fields, subject, body, _attachments(call), thread)

    @classmethod
    def from_json(cls, stored: Json) -> "OutgoingMail":
        check_format(stored["format"], FORMAT)
        return cls(
            stored["effect"],
            Mailbox(*stored["from"]),
            {name: [Mailbox(*mailbox) for mailbox in stored[name]] for name in _FIELDS},
            stored["subject"],
            stored["body"],
            [Attachment(*attachment) for attachment in stored["attachments"]],
            stored.get("thread", []),
        )

    def to_json(self) -> Json:
        head = {"format": FORMAT, "effect": self.effect, "message_id": self.message_id}
        return {**head, **self._contents()}

    def _contents(self) -> Json:
        return {
            "from": self.sender,
            **self.fields,
            "subject": self.subject,
            "body": self.body,
            "attachments": self.attachments,
            # Left out when empty, because the Message-IDs of recorded mail are digests of this.
            **({"thread": self.thread} if self.thread else {}),
        }

    @property
    def basis(self) -> str:
        return fingerprint(self._contents())

    @property
    def message_id(self) -> str:
        # Add a digest of the contents, because an effect's id is unique only within one ledger.
        unique = fingerprint([self.effect, self.basis])[:24]
        return f"<{self.effect}.{unique}@{self.sender.address.rpartition('@')[2]}>"

    @property
    def recipients(self) -> list[str]:
        return list(dict.fromkeys(box.address for name in _FIELDS for box in self.fields[name]))

    @property
    def summary(self) -> str:
        return _summary(self.recipients, self.subject, self.attachments)

    def shown(self, blobs: Blobs) -> Message:
        """Build the preview for a person."""
        with blobs.open(self.body) as body:
            text = body.read().decode()
        return Message(
            self.summary,
            _headers(self.sender, self.fields, self.subject, " ".join(self.thread)),
            text,
            [_enclosure(attachment, blobs) for attachment in self.attachments],
        )


def outline(call: Call, sender: Mailbox, blobs: Blobs) -> Message:
    """Preview a staged mail whose arguments still have blanks, and so cannot be validated yet."""
    given, attachments = call.arguments, _attachments(call)
    listed = {name: given.get(name, ()) for name in _FIELDS}
    fields = {
        name: [visible(address) for address in ([value] if isinstance(value, str) else value)]
        for name, value in listed.items()
    }
    subject = visible(given["subject"])
    return Message(
        _summary([address for name in _FIELDS for address in fields[name]], subject, attachments),
        _headers(sender, fields, subject, visible(given.get("in_reply_to", ""))),
        _with_plain_line_ends(given["body"]),
        [_enclosure(attachment, blobs) for attachment in attachments],
    )


def _with_plain_line_ends(body: str) -> str:
    return body.replace("\r\n", "\n").replace("\r", "\n")


def _attachments(call: Call) -> list[Attachment]:
    return [
        Attachment(visible(file.name), file.resource.name, file.digest, file.size)
        for file in call.files
    ]


def _summary(recipients: Sequence[str], subject: str, attachments: Sequence[Attachment]) -> str:
    first, *others = recipients
    more = f" and {counted(len(others), 'other')}" if others else ""
    files = f", with {counted(len(attachments), 'attachment')}" if attachments else ""
    return f'Mail to {first}{more}: "{clip(subject, 120)}"{files}'


def _headers(
    sender: Mailbox, fields: Mapping[str, Sequence[Mailbox | str]], subject: str, thread: str
) -> list[tuple[str, str]]:
    recipients = [(name.capitalize(), str(box)) for name in _FIELDS for box in fields[name]]
    reply = [("In reply to", thread)] if thread else []
    return [("From", str(sender)), *recipients, ("Subject", subject), *reply]


def _thread(given: str) -> list[str]:
    """Parse a series of Message-IDs. Nothing but those can reach a header."""
    names = [word.removeprefix("<").removesuffix(">") for word in given.split()]
    if (odd := next((name for name in names if not _MESSAGE_ID.fullmatch(name)), None)) is not None:
        raise Failure(
            "invalid_arguments",
            f"send_email, at in_reply_to: '{visible(clip(odd, 100))}' is not a Message-ID.",
            hint="Copy the Message-ID of the mail that this answers, such as <a1@example.com>.",
        )
    return [f"<{name}>" for name in names]


def _mailbox(field: str, given: str) -> Mailbox:
    try:
        return addresses.parse(given)
    except ValueError as why:
        message = f"send_email, at {field}: '{visible(clip(given, 100))}' cannot be used: {why}."
        raise Failure("invalid_arguments", message) from None


def _enclosure(attachment: Attachment, blobs: Blobs) -> Enclosure:
    """Describe an attachment, with an excerpt if it is text.

    The excerpt comes from the saved copy, because the original file may have changed.
    """
    text = ""
    with suppress(UnicodeError, LostBlob), blobs.open(attachment.digest) as source:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(source.read(_EXCERPT_BYTES))
    # A PDF can begin with thousands of characters of text, which tell a reader nothing.
    is_text = text and "\0" not in text and not text.startswith("%PDF-")
    return Enclosure(*attachment, text if is_text else None, attachment.size > _EXCERPT_BYTES)
