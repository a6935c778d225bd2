"""Undoing many calls at once."""

from collections import Counter

import pytest
from urllib3 import HTTPConnectionPool

from counterfoil.tools.buckets import foresight, listing, unit
from tests.harness.seaweedfs import versioned

pytestmark = pytest.mark.slow

BEFORE = {f"in/{number}": "old" for number in range(5)}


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
    ("tool", "more", "each"), [("s3_put", {"content": "new"}, 4), ("s3_delete", {}, 2)]
)
def test_each_object_costs_few_requests(rig, bucket, monkeypatch, tool, more, each):
    for key in BEFORE:
        run = rig.call(tool, key=key, **more)["run"]
    sent, send = Counter(), HTTPConnectionPool.urlopen

    def counting(pool, method, url, **options):
        sent[url.partition("?")[0].partition(f"{bucket.name}/")[2]] += 1
        return send(pool, method, url, **options)

    monkeypatch.setattr(HTTPConnectionPool, "urlopen", counting)
    assert rig.roll_back(run)["status"] == "recovered"
    # The first batch also finds out whether the store heeds conditions.
    assert sent["in/0"] == sent["in/1"] == each and sent[""] <= 5
    assert bucket.texts() == BEFORE


def test_later_work_is_a_conflict_of_its_own_call_and_the_rest_is_redone(rig, bucket):
    replace_all(rig)
    rig.call("s3_delete", key="in/4")
    bucket.put("in/0", "mine")
    tag(bucket, "in/1")
    bucket.ask("delete_object", Key="in/2")
    after = bucket.everything()
    assert len(rig.call("plan_rollback", target="last")["conflicts"]) == 3
    rig.cli("undo", "--yes", "--partial", exits=3)
    assert bucket.texts() == {"in/0": "mine", "in/1": "new", "in/3": "old", "in/4": "old"}
    rig.cli("redo", "--yes")
    assert bucket.everything() == after


def test_a_plan_is_refused_whole_once_an_object_is_replaced(rig, bucket):
    plan = rig.call("plan_rollback", target=replace_all(rig))["plan"]
    bucket.put("in/3", "mine")
    assert "no longer be undone as planned" in rig.refused("rollback", plan=plan).text
    assert "old" not in bucket.texts().values()


def test_what_changes_after_the_plan_is_not_overwritten(rig, bucket):
    plan = rig.call("plan_rollback", target=replace_all(rig))["plan"]
    tag(bucket, "in/3")
    assert rig.call("rollback", plan=plan)["status"] != "recovered"
    assert bucket.texts() == {**BEFORE, "in/3": "new"}


@versioned
def test_a_lost_reply_in_a_batch_is_settled_and_nothing_is_sent_twice(rig, bucket, proxy):
    run = replace_all(rig)
    fault = proxy.drop_reply(f"PUT /{bucket.name}/in/1 ".encode())
    assert rig.roll_back(run)["status"] == "recovered"
    assert fault.struck and bucket.texts() == BEFORE and len(bucket.versions()) == 3 * len(BEFORE)


@versioned
def test_a_key_that_a_listing_misspells_is_restored(rig, bucket):
    bucket.put("in/\x01", "old")
    assert rig.roll_back(rig.call("s3_delete", prefix="in/")["run"])["status"] == "recovered"
    assert bucket.get("in/\x01") == b"old"
