"""A stdio client cannot hold unbounded memory by keeping calls open."""

import pytest

from counterfoil.server import open_calls


@pytest.mark.parametrize("limit", [("MAX_OPEN_CALLS", 1), ("MAX_OPEN_CHARACTERS", 150)])
def test_a_call_past_the_limit_is_refused_until_another_has_answered(rig, monkeypatch, limit):
    rig.configure('[[policy]]\ntool = "delete_path"\nthen = "approve"')
    rig.put("a", "a")
    draft = rig.call("delete_path", path="a")["draft"]
    monkeypatch.setattr(open_calls, *limit)
    waiting = rig.start("show", id=draft, wait_seconds=30)
    while not (result := rig.raw("write_file", path="b", content="b" * 145)).is_error:
        pass
    assert "error[busy]" in result.content[0].text
    rig.cli("deny", draft, "--reason", "no")
    waiting.result()
    assert rig.write("b", "c" * 145)["status"] == "applied"
