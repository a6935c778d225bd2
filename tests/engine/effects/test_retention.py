"""Undo data goes when its window has passed, and never while anything needs it."""

import os

import anyio
import pytest

from counterfoil.engine.effects import execution, retention
from counterfoil.ledger.clock_jumps import CONFIRMING_DAYS
from counterfoil.ledger.payload_writer import PayloadWriter
from tests.harness.copies import DAY, KB, delete_new_file, large_bytes, live_through, prune
from tests.harness.outbox import eventually
from tests.harness.rig import step, writing


def test_past_its_window_an_effect_says_so_and_the_history_still_verifies(rig):
    effect, _ = delete_new_file(rig, "a", 200 * KB)
    assert live_through(rig, days=29) == 0
    assert live_through(rig, days=2) == 1
    assert (large_bytes(rig), prune(rig)["used_bytes"]) == (0, 0)
    assert rig.call("show", id=effect)["expired"]
    assert "error[expired]" in rig.call("plan_rollback", target=effect)["conflicts"][0]["reason"]
    rig.cli("verify")


def test_a_payload_stays_while_a_newer_effect_or_an_open_draft_needs_it(rig):
    rig.configure('[retention]\nwindow = "1d"')
    text = "x" * 100 * KB
    rig.write("a", text, idempotency_key="k")
    rig.let_pass(DAY + 1)
    effect = rig.call("delete_path", path="a")["effect"]
    draft = rig.stage(writing("b", "y" * 100 * KB))["draft"]
    assert prune(rig)["expired"] == 1
    rig.roll_back(effect)
    rig.call("commit_draft", draft=draft)
    assert (rig.text("a"), len(rig.text("b"))) == (text, 100 * KB)
    assert rig.write("c", "other arguments", idempotency_key="k")["status"] == "applied"


def test_an_open_plan_keeps_what_it_would_restore(rig):
    rig.configure('[retention]\nwindow = "1h"')
    effect, data = delete_new_file(rig, "a", 200 * KB)
    plan = rig.call("plan_rollback", target=effect)["plan"]
    assert prune(rig, 2 * 3600)["expired"] == 0
    assert rig.call("rollback", plan=plan)["status"] == "recovered"
    assert (rig.root / "a").read_bytes() == data


def test_pruning_goes_on_through_every_batch_that_is_old_enough(rig, monkeypatch):
    monkeypatch.setattr(retention, "_BATCH", 2)
    rig.configure('[retention]\nwindow = "1d"')
    for days in (0, 1.1):
        rig.let_pass(days * DAY)
        newest = [rig.write(f"{days}-{number}", "1")["effect"] for number in range(5)]
    assert prune(rig)["expired"] == 5
    assert rig.roll_back(newest[0])["status"] == "recovered"


def test_an_unsettled_effect_is_never_pruned(rig, outbox):
    outbox.inject("mute-x", "blind")
    rig.refused("outbox_book", text="x")
    assert live_through(rig, days=40) == 0
    outbox.heal("blind")
    assert rig.call("reconcile")["effects"][0]["state"] == "applied"


def test_another_servers_shorter_window_does_not_shorten_this_ones(rig):
    effect, _ = delete_new_file(rig, "a", KB)
    rig.configure('[retention]\nwindow = "1s"\nquota = "1B"')
    assert prune(rig.another_agent(), 60)["expired"] == 0
    assert rig.roll_back(effect)["status"] == "recovered"


def test_pruning_happens_by_command_and_by_itself(rig, brisk):
    rig.configure('[retention]\nwindow = "0s"')
    first, _ = delete_new_file(rig, "a", 200 * KB)
    rig.restart()
    rig.cli("prune")
    assert large_bytes(rig) == 0 and rig.cli_json("show", first)["expired"]
    second, _ = delete_new_file(rig, "b", 200 * KB)
    rig.restart()
    eventually(lambda: rig.call("show", id=second).get("expired"))


@pytest.fixture(params=["the command", "a second server", "the quota"])
def prune_between_batches(request, rig, monkeypatch):
    """Gives a function to call. From then on, a pruning follows each batch of the first agent."""
    rig.configure('[retention]\nwindow = "0s"\nquota = "3MB"')
    (elsewhere := rig.folder / "elsewhere").mkdir()
    other, real, batches = rig.another_agent(elsewhere), execution.Execution._run_batch, []
    rig.configure('[retention]\nquota = "3MB"')

    def interfere():
        for _ in range(4 if request.param == "the quota" else 1):
            ripe = other.write("ripe", os.urandom(400 * KB).hex())["effect"]
            batches.append(ripe)
        if request.param == "the command":
            rig.cli("prune")
        elif request.param == "a second server":
            prune(other, always=False)

    async def run_batch(self, *arguments):
        await real(self, *arguments)
        if self._engine.project != other.engine.project:
            await anyio.to_thread.run_sync(interfere)

    yield lambda: monkeypatch.setattr(execution.Execution, "_run_batch", run_batch)
    assert len(batches) > 1 and other.call("show", id=batches[0])["expired"]


@pytest.mark.parametrize("size", [KB, 200 * KB])
def test_pruning_during_a_commit_spares_what_its_later_steps_have_saved(
    rig, prune_between_batches, size
):
    rig.put("notes", "1")
    thesis = rig.put("thesis.doc", os.urandom(size)).read_bytes()
    prune_between_batches()
    steps = (writing("notes", "2"), writing("notes", "3"), step("delete_path", path="thesis.doc"))
    assert rig.roll_back(rig.commit(*steps)["run"])["status"] == "recovered"
    assert ((rig.root / "thesis.doc").read_bytes(), rig.text("notes")) == (thesis, "1")
    rig.cli("verify")


def test_pruning_during_a_forced_rollback_spares_what_it_overwrites(rig, prune_between_batches):
    rig.put("a", "old\n")
    run = rig.write("a", "agent\n")["run"]
    for text in "12":
        rig.write("b", text)
    mine = rig.put("a", os.urandom(50 * KB).hex()).read_bytes()
    prune_between_batches()
    undone = rig.cli_json("rollback", run, "--force", "a", "--yes")
    assert rig.text("a") == "old\n"
    rig.cli("rollback", undone["run"], "--yes")
    assert (rig.root / "a").read_bytes() == mine


def test_a_write_whose_saved_copy_has_gone_missing_does_not_happen(rig, monkeypatch):
    real = PayloadWriter.put_file

    def put_then_lose(self, path):
        digest = real(self, path)
        self._store.write_blocking(lambda sql: self._payload_store.drop_large([digest]))
        return digest

    monkeypatch.setattr(PayloadWriter, "put_file", put_then_lose)
    rig.put("a", os.urandom(200 * KB))
    assert "is missing" in rig.refused("delete_path", path="a").text
    assert (rig.root / "a").exists()


@pytest.mark.parametrize("size", [40 * KB, 400 * KB])
@pytest.mark.parametrize("choices", [{}, {"force": ["*"]}])
@pytest.mark.slow
def test_planning_stores_no_copies(rig, size, choices):
    lines = [f"{number:<99}\n" for number in range(size // 100)]
    names = [f"{number}.txt" for number in range(10 if size > 64 * KB else 220)]
    for name in names:
        rig.put(name, name + "".join(lines))
    edit = [{"oldText": lines[9], "newText": "agent\n"}]
    run = rig.commit(*(step("edit_file", path=name, edits=edit) for name in names))["run"]
    before = (large_bytes(rig), rig.cli_json("status")["payload_bytes"])
    for name in names:
        rig.put(name, rig.text(name) + "mine\n")
    assert not rig.call("plan_rollback", target=run, **choices)["conflicts"]
    stored = rig.cli_json("status")["payload_bytes"] - before[1]
    assert large_bytes(rig) == before[0] and stored < 300 * len(names) + KB


@pytest.mark.parametrize("days", [10, 35, 400])
def test_a_start_with_the_clock_ahead_expires_nothing(rig, days):
    effect, data = delete_new_file(rig, "a", 200 * KB)
    live_through(rig, days=25)
    assert prune(rig, days * DAY)["expired"] == 0
    assert prune(rig, 3600)["expired"] == 0
    assert prune(rig, -days * DAY)["doubted_seconds"] == 0
    rig.roll_back(effect)
    assert (rig.root / "a").read_bytes() == data


def test_a_ledger_that_was_never_pruned_is_safe_from_a_jump_too(rig):
    delete_new_file(rig, "a", KB)
    assert prune(rig, 400 * DAY)["expired"] == 0


def test_what_was_saved_while_the_clock_was_far_behind_gets_its_whole_window(rig):
    years = 20 * 365 * DAY
    prune(rig, -years)
    delete_new_file(rig, "a", KB)
    assert prune(rig, years)["expired"] + live_through(rig, days=29) == 0
    assert live_through(rig, days=2) == 1


def test_a_real_absence_counts_once_the_clock_has_gone_on_from_there(rig):
    delete_new_file(rig, "a", KB)
    assert prune(rig, 40 * DAY)["expired"] + live_through(rig, days=CONFIRMING_DAYS - 1) == 0
    assert live_through(rig, days=1) == 1


@pytest.mark.on_sqlite
def test_pruning_does_as_much_work_in_a_large_ledger_as_in_a_small_one(rig):
    def instructions():
        ticks, connection = [], rig.engine.ledger.store._connection
        rig.portal.call(connection.set_progress_handler, lambda: ticks.append(1), 10)
        prune(rig, always=False)
        return len(ticks)

    rig.write("first", "1")
    prune(rig)
    small = instructions()
    rig.commit(*(writing(str(number), str(number)) for number in range(500)))
    assert instructions() < 1.5 * small
