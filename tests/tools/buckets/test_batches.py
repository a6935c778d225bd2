"""Undoing many calls at once."""

import re
import subprocess
from collections import Counter
from socket import socket

import pytest

from counterfoil.tools.buckets import foresight, listing, store, unit
from tests.harness.outbox import eventually
from tests.harness.processes import PROGRAM
from tests.harness.seaweedfs import versioned

pytestmark = pytest.mark.slow

BEFORE = {f"in-{number}": "old" for number in range(5)}


@pytest.fixture(autouse=True)
def filled(bucket, monkeypatch):
    for module in (foresight, listing):
        monkeypatch.setattr(module, "FEWEST_KEYS", 3)
    monkeypatch.setattr(unit, "BATCH_STEPS", 3)
    for key, text in BEFORE.items():
        bucket.put(key, text)


def replace_all(rig):
    for key in BEFORE:
        run = rig.call("s3_put", key=key, content="new")["run"]
    return run


def tag(bucket, key):
    bucket.ask("put_object_tagging", Key=key, Tagging={"TagSet": [{"Key": "k", "Value": "v"}]})


@versioned
@pytest.mark.parametrize(
    ("tool", "more", "each"), [("s3_put", {"content": "new"}, 7), ("s3_delete", {}, 2)]
)
def test_each_object_costs_few_requests(rig, bucket, monkeypatch, tool, more, each):
    for key in BEFORE:
        run = rig.call(tool, key=key, **more)["run"]
    sent, send = Counter(), socket.sendall

    def counting(connection, data):
        sent.update(re.findall(rf"^[A-Z]+ /{bucket.name}/?([^ ?]*)", str(data, "latin-1")))
        return send(connection, data)

    monkeypatch.setattr(store, "CONNECTIONS", 1)
    monkeypatch.setattr(socket, "sendall", counting)
    assert rig.roll_back(run)["status"] == "recovered"
    # The first writes also find out whether the store heeds conditions, and what it adds.
    assert sent["in-0"] == each and sent[""] <= 5
    assert bucket.texts() == BEFORE


def test_later_work_is_a_conflict_of_its_own_call_and_the_rest_is_redone(rig, bucket):
    replace_all(rig)
    rig.call("s3_delete", key="in-4")
    bucket.put("in-0", "mine")
    tag(bucket, "in-1")
    bucket.ask("delete_object", Key="in-2")
    after = bucket.everything()
    assert len(rig.call("plan_rollback", target="last")["conflicts"]) == 3
    rig.cli("undo", "--yes", "--partial", exits=3)
    assert bucket.texts() == {"in-0": "mine", "in-1": "new", "in-3": "old", "in-4": "old"}
    rig.cli("redo", "--yes")
    assert bucket.everything() == after


def test_a_plan_is_refused_whole_once_an_object_is_replaced(rig, bucket):
    plan = rig.call("plan_rollback", target=replace_all(rig))["plan"]
    bucket.put("in-3", "mine")
    assert "no longer be undone as planned" in rig.refused("rollback", plan=plan).text
    assert "old" not in bucket.texts().values()


def share(bucket, key):
    bucket.ask("put_object_acl", Key=key, ACL="public-read")


def describe(bucket, key):
    source = f"{bucket.name}/{key}"
    bucket.ask("copy_object", Key=key, CopySource=source, MetadataDirective="REPLACE")


def test_what_changes_after_the_plan_is_not_overwritten(rig, bucket, monkeypatch):
    headers = store.Store._headers

    def without_a_count_of_tags(*place):
        return {name: value for name, value in headers(*place).items() if "tagging" not in name}

    monkeypatch.setattr(store.Store, "_headers", without_a_count_of_tags)
    plan = rig.call("plan_rollback", target=replace_all(rig))["plan"]
    tag(bucket, "in-0")
    share(bucket, "in-1")
    describe(bucket, "in-2")
    bucket.put("in-3", "new")
    assert rig.call("rollback", plan=plan)["status"] != "recovered"
    assert bucket.texts() == {**dict.fromkeys(BEFORE, "new"), "in-4": "old"}
    conflicts = rig.call("plan_rollback", target="last")["conflicts"]
    assert len(conflicts) == 4 and "access list changed" in str(conflicts)


def test_an_access_list_that_the_store_gives_every_object_is_no_conflict(rig, bucket, monkeypatch):
    monkeypatch.setattr(store.Store, "grants", lambda *_: {"GrantRead": 'id="readers"'})
    for key in BEFORE:
        run = rig.call("s3_put", key=f"{key}.new", content="new")["run"]
    assert rig.roll_back(run)["status"] == "recovered" and bucket.texts() == BEFORE


@versioned
def test_a_lost_reply_in_a_batch_is_settled_and_nothing_is_sent_twice(rig, bucket, proxy):
    run = replace_all(rig)
    fault = proxy.drop_reply(f"PUT /{bucket.name}/in-1 ".encode())
    assert rig.roll_back(run)["status"] == "recovered"
    assert fault.struck and bucket.texts() == BEFORE and len(bucket.versions()) == 3 * len(BEFORE)


def test_a_rollback_that_is_killed_in_a_batch_is_finished_later(rig, bucket, proxy):
    run = replace_all(rig)
    fault = proxy.drop_request(f"PUT /{bucket.name}/in-1 ".encode(), hang=True)
    words = ["--state", rig.state, "--config", rig.config, "rollback", run, "--yes"]
    with subprocess.Popen([*PROGRAM, *words], stdout=subprocess.DEVNULL) as process:
        eventually(lambda: fault.struck)
        process.kill()
    assert bucket.get("in-1") == b"new"
    assert "may arrive" in str(rig.call("plan_rollback", target=run)["conflicts"])
    rig.let_pass(130)
    assert rig.roll_back(run)["status"] == "recovered" and bucket.texts() == BEFORE
    assert not bucket.versioned or len(bucket.versions()) == 3 * len(BEFORE)


@versioned
def test_a_key_that_a_listing_misspells_is_restored(rig, bucket):
    bucket.put("in-\x01", "old")
    assert rig.roll_back(rig.call("s3_delete", prefix="in-")["run"])["status"] == "recovered"
    assert bucket.get("in-\x01") == b"old"
