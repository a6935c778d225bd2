import os

from counterfoil.engine import retention
from tests.support.outbox import eventually
from tests.support.rig import writing

DAY = 24 * 3600
KB = 1000


def prune(agent, seconds=0):
    agent.let_pass(seconds)
    return agent.portal.call(retention.prune, agent.engine)


def delete_new_file(rig, name, size):
    data = rig.put(name, os.urandom(size)).read_bytes()
    return rig.call("delete_path", path=name)["effect"], data


def large_bytes(rig):
    if rig.database:
        return rig.database.run("SELECT coalesce(sum(length(data)), 0) FROM chunks")[0][0]
    return sum(path.stat().st_size for path in (rig.state / "payloads").iterdir())


def test_past_its_window_an_effect_says_so_and_the_history_still_verifies(rig):
    effect, _ = delete_new_file(rig, "a", 200 * KB)
    assert prune(rig, 29 * DAY)["expired"] == 0
    assert prune(rig, 2 * DAY) | {"freed_bytes": 0, "quota_bytes": 0} == {
        "expired": 1,
        "freed_bytes": 0,
        "used_bytes": 0,
        "quota_bytes": 0,
    }
    assert large_bytes(rig) == 0
    assert rig.call("show", id=effect)["expired"]
    assert "error[expired]" in rig.call("plan_rollback", target=effect)["conflicts"][0]["reason"]
    rig.cli("verify")


def test_a_payload_stays_while_a_newer_effect_or_an_open_draft_needs_it(rig):
    text = "x" * 100 * KB
    rig.write("a", text, idempotency_key="k")
    rig.let_pass(31 * DAY)
    effect = rig.call("delete_path", path="a")["effect"]
    draft = rig.stage(writing("b", "y" * 100 * KB))["draft"]
    assert prune(rig)["expired"] == 1
    rig.roll_back(effect)
    rig.call("commit_draft", draft=draft)
    assert (rig.text("a"), len(rig.text("b"))) == (text, 100 * KB)
    assert rig.write("c", "other arguments", idempotency_key="k")["status"] == "applied"


def test_pruning_goes_on_through_every_batch_that_is_old_enough(rig, monkeypatch):
    monkeypatch.setattr(retention, "_BATCH", 2)
    for days in (0, 31):
        rig.let_pass(days * DAY)
        newest = [rig.write(f"{days}-{number}", "1")["effect"] for number in range(5)]
    assert prune(rig)["expired"] == 5
    assert rig.roll_back(newest[0])["status"] == "recovered"


def test_an_unsettled_effect_is_never_pruned(rig, outbox):
    outbox.inject("mute-x", "blind")
    rig.refused("outbox_book", text="x")
    assert prune(rig, 400 * DAY)["expired"] == 0
    outbox.heal("blind")
    assert rig.call("reconcile")["effects"][0]["state"] == "applied"


def test_a_write_is_refused_if_it_would_break_a_guarantee_and_fits_once_that_ends(rig):
    rig.configure('[retention]\nquota = "500kB"')
    first, _ = delete_new_file(rig, "a", 200 * KB)
    second, data = delete_new_file(rig, "b", 200 * KB)
    rig.put("c", os.urandom(200 * KB))
    assert rig.refused("delete_path", path="c").code == "too_large"
    assert (rig.root / "c").exists() and large_bytes(rig) == 400 * KB
    rig.let_pass(DAY + 1)
    third = rig.call("delete_path", path="c")["effect"]
    assert rig.call("show", id=first).get("expired")
    rig.roll_back(second)
    rig.roll_back(third)
    assert (rig.root / "b").read_bytes() == data and (rig.root / "c").exists()
    rig.cli("verify")


def test_a_file_larger_than_the_quota_is_refused_before_it_is_copied(rig):
    rig.configure('[retention]\nquota = "100kB"')
    rig.put("a", os.urandom(200 * KB))
    assert "quota" in rig.refused("delete_path", path="a").text
    assert large_bytes(rig) == 0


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


def test_a_write_whose_saved_copy_is_pruned_under_it_does_not_happen(rig, monkeypatch):
    from counterfoil.ledger.payloads import Payloads

    real = Payloads.put_file

    def put_then_lose(self, path):
        self._shelf.drop_large([digest := real(self, path)])
        return digest

    monkeypatch.setattr(Payloads, "put_file", put_then_lose)
    rig.put("a", os.urandom(200 * KB))
    assert rig.refused("delete_path", path="a").code == "busy"
    assert (rig.root / "a").exists()


def test_a_discarded_draft_does_not_block_every_write_through_the_quota(rig):
    rig.configure('[retention]\nquota = "1MB"\n')
    assert rig.refused("stage_draft", steps=[writing("a", "x" * 1100 * KB)]).code == "too_large"
    rig.call("discard_draft", draft=rig.stage(writing("a", "x" * 400 * KB))["draft"])
    assert rig.write("a", "y" * 400 * KB)["status"] == "applied"
