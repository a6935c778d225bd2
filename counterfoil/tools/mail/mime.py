"""Encoding a mail as MIME bytes.

The headers are written by hand. `EmailMessage` would parse their text first, and so decode an
encoded word in a subject. The mail would then differ from what the person approved.
"""

import mimetypes
import re
from contextlib import suppress
from email import charset, encoders, policy
from email.header import Header
from email.message import Message
from email.mime.base import MIMEBase
from email.mime.multipart import MIMEMultipart
from email.utils import formatdate
from urllib.parse import quote

from counterfoil.registry.contract import Blobs
from counterfoil.tools.mail.addresses import Mailbox, quoted
from counterfoil.tools.mail.message import Attachment, OutgoingMail

_LONGEST_LINE_BYTES = 998
_NAME_PIECE_CHARACTERS = 64
"""A character takes at most 12 bytes once encoded, so a piece of this length fits on a line."""
_WIRE = policy.compat32.clone(linesep="\r\n")
_UTF8 = charset.Charset("utf-8")
_UTF8.body_encoding = charset.QP


def compose(mail: OutgoingMail, blobs: Blobs) -> bytes:
    """Encode a mail. All of it is 7-bit, except for a non-ASCII address. Raises `LostBlob`."""
    headers = {
        "Date": formatdate(localtime=True),
        "Message-ID": mail.message_id,
        "From": _mailbox(mail.sender),
        "To": ",\r\n ".join(map(_mailbox, mail.fields["to"])),
        "Cc": ",\r\n ".join(map(_mailbox, mail.fields["cc"])),
        "Subject": _text(mail.subject),
        "In-Reply-To": mail.thread[-1] if mail.thread else "",
        "References": "\r\n ".join(mail.thread),
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value)
    content: Message = MIMEBase("text", "plain")
    with blobs.open(mail.body) as body:
        content.set_payload(body.read().decode(), _UTF8)
    if mail.attachments:
        parts = [content, *(_attached(attachment, blobs) for attachment in mail.attachments)]
        content = MIMEMultipart(_subparts=parts)
    return head.encode() + content.as_bytes(policy=_WIRE)


def _is_plain(text: str) -> bool:
    """Whether text can go in a header without being encoded."""
    return text.isascii() and "=?" not in text and not re.search(r"\S{200}|\s\s", text)


def _text(text: str) -> str:
    kind = "us-ascii" if _is_plain(text) else "utf-8"
    return Header(text, kind, header_name="Subject").encode(linesep="\r\n")


def _mailbox(box: Mailbox) -> str:
    if not box.name:
        return box.address
    if _is_plain(box.name):
        return f"{quoted(box.name)} <{box.address}>"
    # Use one encoded word if it fits, because mail programs disagree on whether a space separates
    # two.
    name = _UTF8.header_encode(box.name)
    if len(f"From: {name}") > _LONGEST_LINE_BYTES:
        name = Header(box.name, "utf-8", header_name="From").encode(linesep="\r\n")
    return f"{name}\r\n <{box.address}>"


def _attached(attachment: Attachment, blobs: Blobs) -> Message:
    kind, compression = mimetypes.guess_type(f"/{attachment.name}")
    # message/* and multipart/* may not be base64-encoded, so their bytes would not survive.
    if kind is None or compression or kind.startswith(("message/", "multipart/")):
        kind = "application/octet-stream"
    part = MIMEBase(*kind.split("/", 1))
    with blobs.open(attachment.digest) as source:
        data = source.read()
    if kind.startswith("text/"):
        with suppress(UnicodeError):
            data.decode()
            part.set_param("charset", "utf-8")
    part.set_payload(data)
    encoders.encode_base64(part)
    part["Content-Disposition"] = f"attachment; {_file_name(attachment.name)}"
    return part


def _file_name(name: str) -> str:
    """Return the `filename` parameter. A long name is split as RFC 2231 describes."""
    if re.fullmatch(r"[\w .,()+-]{1,60}", name, re.ASCII):
        return f'filename="{name}"'
    starts = range(0, len(name), _NAME_PIECE_CHARACTERS)
    first, *others = (quote(name[at : at + _NAME_PIECE_CHARACTERS], safe="") for at in starts)
    if not others:
        return f"filename*=utf-8''{first}"
    pieces = enumerate((f"utf-8''{first}", *others))
    return "; ".join(f"filename*{number}*={piece}" for number, piece in pieces)
