"""`stats`, against a history whose figures are known."""

import pytest

from counterfoil.ledger.effect_records import Receipt
from counterfoil.ledger.states import Event


def test_an_empty_ledger_claims_no_rate(rig):
    rig.begin()
    assert {each.get("share") for each in rig.cli_json("stats").values()} == {None}
    assert "none yet" in rig.cli("stats").output


def test_each_figure_counts_what_happened(rig, outbox):
    run = rig.begin()
    for _ in range(3):
        rig.call("outbox_book", text="x", idempotency_key="k")
    rig.write("a", "1")
    rig.approve(rig.call("outbox_send", text="yes")["draft"])
    rig.cli("deny", rig.call("outbox_send", text="no")["draft"], "--reason", "No")
    rig.call("end_run", run=run, outcome="failed")
    rig.cli("rollback", run, "--yes", exits=3)
    outbox.inject("mute-y", "blind")
    rig.refused("outbox_book", text="y")
    rig.cli(
        "resolve",
        rig.cli_json("status", exits=3)["unknown"][0]["effect"],
        "--as",
        "applied",
        "--reason",
        "Seen",
    )

    stats = rig.cli_json("stats")
    assert {name: (each["count"], each.get("of")) for name, each in stats.items()} == {
        "unknown_outcomes": (1, 6),
        "duplicates_prevented": (2, None),
        "compensation_success": (1, 1),
        "time_to_safe_state": (2, None),
        "writes_verified": (1, 4),
        "manual_resolutions": (1, None),
        "irreversible_held": (2, None),
        "irreversible_denied": (1, 2),
        "rollbacks_with_residue": (1, 1),
    }
    assert "16.7%" in rig.cli("stats").output
    rig.cli("verify")


def test_the_time_to_a_safe_state_runs_from_the_failure(rig):
    run = rig.begin()
    rig.write("a", "1")
    rig.let_pass(100)
    rig.call("end_run", run=run, outcome="failed")
    rig.let_pass(600)
    rig.roll_back(run)
    assert rig.cli_json("stats")["time_to_safe_state"]["seconds"] == pytest.approx(630, abs=30)


def test_a_refused_rollback_does_not_start_the_clock(rig):
    run = rig.begin()
    rig.write("a", "1")
    rig.call("end_run", run=run, outcome="completed")
    plan = rig.call("plan_rollback", target=run)["plan"]
    rig.put("a", "2")
    rig.refused("rollback", plan=plan)
    rig.put("a", "1")
    rig.let_pass(600)
    rig.roll_back(run)
    assert rig.cli_json("stats")["time_to_safe_state"]["seconds"] < 300


def test_a_call_denied_while_it_cools_off_was_held(rig, outbox):
    outbox.configure("[[policy]]\nthen = 'allow'\ndelay = '1h'")
    rig.cli("deny", rig.call("outbox_send", text="x")["effect"], "--reason", "No")
    assert rig.cli_json("stats")["irreversible_denied"]["basis"] == "1 of 1 held"


def test_a_write_that_failed_its_verification_is_not_verified(rig):
    effect = rig.write("a", "1")["effect"]

    def mismatch(tx):
        tx.sql.execute("UPDATE effects SET state = 'in_flight'")
        tx.effects.settle([(tx.effects[effect], Event.MISMATCHED, Receipt("It differs."))])

    rig.portal.call(rig.engine.ledger.write, mismatch)
    assert rig.cli_json("stats")["writes_verified"]["basis"] == "0 of 1 writes made"


def test_a_plan_that_is_refused_after_another_has_run_is_not_counted(rig):
    run = rig.write("a", "1")["run"]
    late = rig.call("plan_rollback", target=run)["plan"]
    rig.roll_back(run)
    before = rig.cli_json("stats")
    assert rig.refused("rollback", plan=late).code == "stale"
    assert rig.cli_json("stats") == before
