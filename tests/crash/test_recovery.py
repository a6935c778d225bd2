"""What the next process makes of work that another left unfinished."""

import os
from functools import partial
from random import Random

import pytest

from counterfoil.engine.operations import recovery, tool_calls
from tests.harness.aftermath import assert_settled, exactly, states
from tests.harness.copies import KB, large_bytes
from tests.harness.crashing import crash, every_crash, paused
from tests.harness.held_server import held_server

TEXT = "one\ntwo\nthree\nfour\n"
EDIT = {"path": "a.txt", "edits": [{"oldText": "two", "newText": "2"}]}


async def call(tool, arguments, engine):
    await tool_calls.call(engine, tool, arguments)


def kill_an_edit(rig, moment, **more):
    """Leaves an intent with no receipt, before or after the file has been replaced."""
    rig.put("a.txt", TEXT)
    with held_server(rig, moment, "replace") as (server, hold):
        server.start("edit_file", **EDIT, **more)
        hold.wait()


@pytest.mark.parametrize("moment, verdict", [("before", "absent"), ("after", "applied")])
def test_a_persons_edit_after_the_crash_is_kept(rig, moment, verdict):
    kill_an_edit(rig, moment)
    assert ("2" in rig.text("a.txt")) == (moment == "after")
    rig.put("a.txt", rig.text("a.txt").replace("four", "mine"))

    assert states(rig) == [verdict]
    rig.cli("rollback", rig.call("list_runs")["runs"][0]["run"], "--yes")
    assert rig.text("a.txt") == "one\ntwo\nthree\nmine\n"
    assert os.listdir(rig.root) == ["a.txt"]
    assert_settled(rig)


def test_a_crash_whose_evidence_was_overwritten_is_left_for_a_person(rig):
    kill_an_edit(rig, "after")
    # The displaced file would prove the write. The server removes it next.
    for displaced in rig.root.glob(".counterfoil-*.swp"):
        displaced.unlink()
    rig.put("a.txt", "one\nmine\nthree\nfour\n")

    assert states(rig) == ["unknown"]
    rig.cli("rollback", "last", "--yes", exits=3)
    assert rig.text("a.txt") == "one\nmine\nthree\nfour\n"


@pytest.mark.parametrize("moment, status", [("before", "applied"), ("after", "duplicate")])
def test_a_keyed_repeat_after_the_crash_edits_once(rig, moment, status):
    kill_an_edit(rig, moment, idempotency_key="k")

    assert rig.call("edit_file", **EDIT, idempotency_key="k")["status"] == status
    assert rig.text("a.txt") == "one\n2\nthree\nfour\n"
    assert states(rig).count("applied") == 1


def test_recovery_neither_finishes_nor_undoes_half_a_deletion(rig):
    rig.put("tree/a.txt", TEXT)
    crash(rig, partial(call, "delete_path", {"path": "tree", "recursive": True}), at="before rmdir")
    left = exactly(rig.root, ["tree"])
    assert list(left) == ["tree"]

    assert states(rig) == ["mismatched"]
    assert exactly(rig.root, ["tree"]) == left


def test_recovery_leaves_a_live_siblings_write_alone(rig):
    rig.put("a.txt", TEXT)
    with paused(rig, partial(call, "edit_file", EDIT), at="before replace"):
        midway = exactly(rig.root)
        assert len(midway) == 2, "The sibling's temporary file is there."

        agent = rig.another_agent()
        agent.portal.call(recovery.recover, agent.engine)
        assert agent.call("reconcile")["effects"] == []
        assert states(rig) == ["in_flight"]
        assert exactly(rig.root) == midway

    assert rig.text("a.txt") == "one\n2\nthree\nfour\n"
    assert states(rig) == ["applied"]
    assert_settled(rig)


def test_tools_are_listed_while_recovery_waits_for_a_siblings_lock(rig):
    kill_an_edit(rig, "after")
    other = {"path": "b.txt", "content": "bee\n"}
    with paused(rig, partial(call, "write_file", other), at="before replace"):
        agent = rig.another_agent()
        listed = agent.portal.call(agent.client.list_tools)
        assert "write_file" in [tool.name for tool in listed.tools]
        waiting = agent.portal.call(agent.engine.ledger.read, lambda tx: tx.effects.in_doubt())
        assert [effect.state for effect in waiting] == ["in_flight", "in_flight"]

    assert states(rig) == ["applied", "applied"]


async def _delete_large(engine):
    await tool_calls.call(engine, "delete_path", {"path": "large", "recursive": True})


def test_pruning_frees_all_that_a_killed_write_had_saved(tmp_path):
    def arrange(rig):
        for name in "ab":
            rig.put(f"large/{name}", Random(name).randbytes(100 * KB))

    for killed in every_crash(tmp_path, arrange, _delete_large, only="before (open|replace)"):
        rig = killed.rig
        rig.cli("prune")
        recorded = bool(rig.call("list_effects")["effects"])
        assert large_bytes(rig) == 200 * KB * recorded
        assert bool(rig.cli_json("status")["payload_bytes"]) == recorded
