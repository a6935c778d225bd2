"""A mail from its call to its receipt, killed at every commit of the ledger."""

from contextlib import suppress

import pytest

from counterfoil.engine.operations import approvals, scheduled_effects, tool_calls
from tests.harness.crashing import every_crash
from tests.harness.rig import ToolError

LETTER = {"to": ["ana@example.com"], "subject": "Hi", "body": "", "attachments": ["a.txt"]}


async def hold_approve_and_send(engine):
    draft = (await tool_calls.call(engine, "send_email", LETTER)).draft
    await approvals.approve(engine, await approvals.review(engine, draft))
    clock = engine.ledger.clock
    engine.ledger.clock = lambda: clock() + 121
    await scheduled_effects.send_due(engine)


@pytest.mark.slow
def test_after_any_crash_a_mail_has_gone_once_or_is_known_to_be_in_doubt(tmp_path, postboxes):
    def arrange(rig):
        box = postboxes()
        rig.configure(box.section('delay = "2m"'))
        rig.put("a.txt", "approved")
        return box

    endings = set()
    for crash in every_crash(tmp_path, arrange, hold_approve_and_send, only="commit"):
        rig, box = crash.rig, crash.arranged
        with suppress(ToolError):
            if rig.call("send_email", **LETTER)["status"] == "awaiting_approval":
                rig.approve()
        rig.put("a.txt", "changed")
        rig.let_pass(121)
        rig.portal.call(scheduled_effects.send_due, rig.engine)
        (row,) = rig.call("list_effects")["effects"]
        state = rig.call("show", id=row["effect"], wait_seconds=30)["state"]
        assert set(box.attached) <= {("a.txt", b"approved")}
        endings.add((state, len(box.envelopes)))
        rig.cli("verify")
    assert endings == {("applied", 1), ("unknown", 0), ("unknown", 1)}
