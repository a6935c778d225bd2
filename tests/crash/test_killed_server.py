"""`kill -9` of the stdio server while it writes an 8 MB file."""

import os

import pytest

from tests.harness.aftermath import assert_settled, exactly, states
from tests.harness.held_server import held_server

OLD, NEW = "old row\n" * 1_000_000, "new row\n" * 1_000_000


@pytest.mark.parametrize("old", [None, OLD], ids=["created", "replaced"])
@pytest.mark.parametrize("moment, call", [("within", "write"), ("after", "replace")])
@pytest.mark.slow
def test_a_large_file_is_wholly_old_or_wholly_new(rig, old, moment, call):
    path = rig.put("big.txt", old) if old else rig.root / "big.txt"
    before = exactly(rig.root, rewritten=["big.txt"])
    with held_server(rig, moment, call) as (server, hold):
        server.start("write_file", path=str(path), content=NEW)
        hold.wait()
        server.process.kill()

    landed = call == "replace"
    # Compared apart from the assertion, which would otherwise diff a million lines.
    whole = (path.read_text() if path.exists() else None) == (NEW if landed else old)
    assert whole
    assert landed or any(name.endswith(".tmp") for name in os.listdir(rig.root))
    assert states(rig) == ["applied" if landed else "absent"]
    rig.roll_back(rig.call("list_runs")["runs"][0]["run"])
    restored = exactly(rig.root, rewritten=["big.txt"]) == before
    assert restored, os.listdir(rig.root)
    assert_settled(rig)
