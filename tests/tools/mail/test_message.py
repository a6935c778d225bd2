"""What arrives is what was asked for, as another parser reads it."""

import random

import pytest

from tests.harness.rig import step
from tests.harness.smtp import ALLOW

LETTER = {"to": ["ana@example.com"], "subject": "Hello", "body": "Hi.\n"}
HEADERS = ["Date", "Message-ID", "From", "To", "Subject", "MIME-Version"]
HEADERS += ["Content-Type", "Content-Transfer-Encoding"]


@pytest.fixture
def send(rig, postbox):
    rig.configure(ALLOW + postbox.section())

    def sending(**changes):
        rig.call("send_email", **LETTER | changes)
        content = postbox.envelopes[-1].content
        assert max(map(len, content.split(b"\r\n"))) <= 998
        assert b"\n" not in content.replace(b"\r\n", b"")
        return postbox.messages[-1]

    return sending


def test_a_header_cannot_be_injected(rig, postbox):
    for end in ("\r\n", "\n", "\r", "\x0b", "\x85", "\u2028", "\0"):
        for changes in (
            {"subject": f"Hi{end}Bcc: x@example.org"},
            {"to": [f"ana@example.com{end}RCPT TO:<x@example.org>"]},
            {"cc": [f'"Ana{end}X-Evil: 1" <ana@example.com>']},
        ):
            error = rig.refused("send_email", **LETTER | changes)
            assert error.code == "invalid_arguments" and "line break" in error.text


def test_text_that_looks_encoded_arrives_as_it_was_shown(rig, send):
    disguised = "=?utf-8?q?Hi=0D=0ABcc=3A_x=40example.org?="
    message = send(subject=disguised, to=[f"{disguised} <ana@example.com>"])
    assert sorted(message.keys()) == sorted(HEADERS)
    assert message["Subject"] == message["To"].addresses[0].display_name == disguised


def test_mailboxes_as_people_write_them(send):
    expected = {
        " ana@example.com\n": ("", "ana@example.com"),
        "<o'neil+tag@Example.COM>": ("", "o'neil+tag@example.com"),
        "Dr. Ana Lima<ana@example.com>": ("Dr. Ana Lima", "ana@example.com"),
        "Müller, Jörg <jm@example.com>": ("Müller, Jörg", "jm@example.com"),
        r'"Lima, Ana \"A\"" <a@example.com>': ('Lima, Ana "A"', "a@example.com"),
        "ana@example.com <ana@example.com>": ("ana@example.com", "ana@example.com"),
        f"{'山田 ' * 30}太郎 <t@bücher.example>": (
            f"{'山田 ' * 30}太郎",
            "t@xn--bcher-kva.example",
        ),
        "root@localhost": ("", "root@localhost"),
    }
    arrived = send(to=list(expected))["To"].addresses
    assert [(each.display_name, each.addr_spec) for each in arrived] == list(expected.values())


def test_what_is_not_one_address_is_refused(rig, postbox):
    for given in (
        *("", "ana", "ana@", "@example.com", "ana lima@example.com", "a..b@example.com"),
        *("a@example.com, b@example.com", "a@example.com; Bo <b@example.com>", "a@exa mple.com"),
        *("a%example.org@example.com", "example.org!a@example.com", '"a@b"@example.com'),
        *("a\u200b@example.com", "mailto:a@example.com", f"{'a' * 250}@example.com", "a@b.c>"),
    ):
        assert rig.refused("send_email", **LETTER | {"to": [given]}).code == "invalid_arguments"
    many = [f"a{n}@example.com" for n in range(100)]
    assert rig.refused("send_email", **LETTER, bcc=many).code == "too_large"


def test_a_local_part_beyond_ascii_goes_with_smtputf8(send, postbox):
    send(to=["José <jose\u0301@example.com>"])
    assert postbox.envelopes[0].rcpt_tos == ["josé@example.com"] and postbox.envelopes[0].smtp_utf8
    assert "<josé@example.com>".encode() in postbox.envelopes[0].content


def test_without_smtputf8_only_such_an_address_is_refused(rig, postboxes):
    box = postboxes(enable_SMTPUTF8=False)
    rig.configure(ALLOW + box.section())
    error = rig.refused("send_email", **LETTER, bcc=["josé@example.com"])
    assert error.code == "rejected" and "SMTPUTF8" in error.text and not box.envelopes
    rig.call("send_email", to=["José <j@bücher.example>"], subject="Grüße", body="✓")
    assert box.envelopes[0].content.isascii()


def test_any_subject_and_body_arrive_unchanged(send):
    chance = random.Random(5)
    pieces = ["a", "word ", "  ", "é", "資料", "😀", "=?", "?=", "=41", '"', ",", ";", "x" * 300]
    breaks = ["\n", "\n.\n", "\n..", "\nFrom ", " \n", "\t", "\x0c", "\x85", "\u2028"]
    for _ in range(40):
        subject = "".join(chance.choices(pieces, k=chance.randrange(1, 20)))[:1000].strip() or "a"
        body = "".join(chance.choices(pieces + breaks, k=chance.randrange(40))) + "\n"
        message = send(subject=subject, body=body)
        assert message["Subject"] == subject
        assert message.get_content().replace("\r\n", "\n") == body


def test_any_line_ending_in_a_body_is_one_break(send):
    assert send(body="a\r\nb\rc\n.\r\nd\n").get_content() == "a\r\nb\r\nc\r\n.\r\nd\r\n"


def test_attachments_keep_their_names_and_bytes(rig, send, postbox):
    files = {
        "Résumé 資料.pdf": b"%PDF\xff\n",
        'a"; x="1.txt': b"lf\ncrlf\r\ncr\r",
        f"{'é' * 120}.csv": "é".encode("cp1252"),
        "forwarded.eml": b"From: a\n\n.\n",
        "data.tar.gz": b"\x1f\x8b",
        "empty": b"",
    }
    for name, data in files.items():
        rig.put(name, data)
    rig.put("two\nlines.txt", "1")
    message = send(attachments=[*files, "two\nlines.txt"])
    assert postbox.attached == [*files.items(), ("two\\nlines.txt", b"1")]
    assert next(message.iter_attachments()).get_content_type() == "application/pdf"


def test_a_reply_joins_its_thread(rig, send):
    message = send(in_reply_to="a1@example.com")
    assert message["In-Reply-To"] == message["References"] == "<a1@example.com>"
    thread = [f"<{number}+{'x' * 60}=@mail.example.com>" for number in range(40)]
    message = send(in_reply_to="\r\n ".join(thread))
    assert (message["In-Reply-To"], message["References"].split()) == (thread[-1], thread)
    assert thread[-1] in str(rig.stage(step("send_email", **LETTER, in_reply_to=thread[-1])))


def test_only_message_ids_reach_the_headers_of_a_reply(rig, send):
    for given in ("<a@b>\r\nBcc: x@example.org", "a@b\0", "<é@b>", "a@b><c@d", "a" * 999 + "@b"):
        error = rig.refused("send_email", **LETTER, in_reply_to=given)
        assert "is not a Message-ID" in error.text
    message = send(in_reply_to="<a@b>\r\nBcc:x@example.org")
    assert sorted(message.keys()) == sorted([*HEADERS, "In-Reply-To", "References"])


def test_one_address_is_a_list_of_one_and_blank_options_are_unused(send, postbox):
    send(to='"Lima, Ana" <ana@example.com>', cc="", bcc=[""], attachments="", in_reply_to="")
    assert postbox.envelopes[-1].rcpt_tos == ["ana@example.com"]
