"""Lost requests and replies, other writers, and stores that lack a feature.

The server is real. A proxy loses messages, and botocore's hooks stand in for another store's ways.
"""

import pytest
from botocore.awsrequest import AWSResponse

from counterfoil.tools.buckets import store, writer
from tests.harness.seaweedfs import unversioned, versioned

pytestmark = pytest.mark.slow

CALLS = {
    "put": ("s3_put", {"key": "a", "content": "new"}, {"a": "new", "b": "other"}),
    "copy": ("s3_copy", {"source": "b", "key": "a"}, {"a": "other", "b": "other"}),
    "delete": ("s3_delete", {"key": "a"}, {"b": "other"}),
}
BEFORE = {"a": "old", "b": "other"}
every_call = pytest.mark.parametrize(("tool", "arguments", "after"), CALLS.values(), ids=CALLS)


@pytest.fixture
def filled(bucket):
    for key, text in BEFORE.items():
        bucket.put(key, text)


def sending_at_once(request, **_):
    """Send the body with the headers, or the proxy would take "100 Continue" for the reply."""
    del request.headers["Expect"]


@pytest.fixture(autouse=True)
def hooks(monkeypatch):
    """Maps botocore's events to handlers, for the clients that the rig builds from now on."""
    handlers, real = {"before-sign.s3.PutObject": sending_at_once}, store.new_clients

    def hooked(settings):
        clients = real(settings)
        for client in clients:
            for event, handler in handlers.items():
                client.meta.events.register(event, handler)
        return clients

    monkeypatch.setattr(store, "new_clients", hooked)
    return handlers


def marker_of(tool, bucket):
    return f"{'DELETE' if tool == 's3_delete' else 'PUT'} /{bucket.name}/a ".encode()


def lose(how, marker):
    """Strike the request that follows the probe, which has a false condition."""
    return how(marker, skip=1)


def only_effect(rig):
    (effect,) = rig.call("list_effects")["effects"]
    return effect


@every_call
def test_a_lost_reply_is_settled_and_nothing_is_sent_twice(
    rig, bucket, filled, proxy, tool, arguments, after
):
    fault = lose(proxy.drop_reply, marker_of(tool, bucket))
    made = rig.call(tool, **arguments)
    assert fault.struck and made["status"] == "applied" and bucket.texts() == after
    assert not bucket.versioned or len(bucket.versions()) == 3
    assert rig.roll_back(made["run"])["status"] == "recovered" and bucket.texts() == BEFORE


@unversioned
@every_call
def test_a_lost_request_is_unknown_until_it_can_no_longer_arrive(
    rig, bucket, filled, proxy, tool, arguments, after
):
    lose(proxy.drop_request, marker_of(tool, bucket))
    assert rig.refused(tool, **arguments).code == "outcome_unknown"
    assert rig.call("reconcile")["effects"][0]["state"] == "unknown"
    rig.let_pass(121)
    rig.call("reconcile")
    assert only_effect(rig)["state"] == "absent" and bucket.texts() == BEFORE


@pytest.mark.parametrize("keeps_our_metadata", [True, False])
def test_a_write_over_a_lost_reply_is_never_taken_for_ours(
    rig, bucket, filled, proxy, hooks, keeps_our_metadata
):
    def overwrite(**_):
        ours = bucket.ask("head_object", Key="a")
        metadata = ours["Metadata"] if keeps_our_metadata else {}
        bucket.put("a", "own", Metadata=metadata, ContentType=ours["ContentType"])

    hooks["after-call-error.s3.PutObject"] = overwrite
    lose(proxy.drop_reply, marker_of("s3_put", bucket))
    rig.raw("s3_put", key="a", content="new")
    rig.let_pass(121)
    rig.call("reconcile")
    unversioned_state = "mismatched" if keeps_our_metadata else "unknown"
    assert only_effect(rig)["state"] == ("applied" if bucket.versioned else unversioned_state)
    rig.cli("rollback", "last", "--yes", exits=3)
    assert bucket.get("a") == b"own"


def test_an_undos_lost_reply_is_settled(rig, bucket, filled, proxy):
    run = rig.call("s3_delete", key="a")["run"]
    fault = proxy.drop_reply(marker_of("s3_put", bucket))
    assert rig.roll_back(run)["status"] == "recovered"
    assert fault.struck and bucket.texts() == BEFORE


def test_a_prefix_that_is_deleted_in_part_is_undone_in_that_part(rig, bucket, proxy):
    before = {f"in/{number}": str(number) for number in range(4)}
    for key, text in before.items():
        bucket.put(key, text)
    proxy.drop_request(b"DELETE ", skip=2, times=10)
    assert rig.refused("s3_delete", prefix="in/").code == "outcome_unknown"
    proxy.heal()
    rig.let_pass(121)
    rig.call("reconcile")
    assert only_effect(rig)["state"] == "mismatched" and len(bucket.keys()) == 3
    assert rig.roll_back("last")["status"] == "recovered" and bucket.texts() == before


@unversioned
def test_an_upload_that_breaks_off_changes_nothing_and_leaves_no_parts(rig, bucket, filled, proxy):
    rig.put("large", bytes(writer.PART_BYTES + 1))
    proxy.drop_request(b"partNumber=2", times=10)
    assert rig.refused("s3_put", key="a", file="large").code == "not_sent"
    assert bucket.texts() == BEFORE and not bucket.ask("list_multipart_uploads").get("Uploads")


def ignoring_conditions(request, **_):
    del request.headers["If-Match"], request.headers["If-None-Match"]


def answer(status, parsed=None):
    """What a `before-call` handler returns in place of the server's reply."""
    reply = {"Error": {"Code": str(status)}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return AWSResponse("", status, {}, None), parsed or reply


def writing_first(bucket):
    """A handler by which someone writes `a` after our last look, just before our write."""
    written = []

    def handler(params, **_):
        if params["method"] in ("PUT", "DELETE") and not written:
            written.append(bucket.put("a", "mine"))

    return handler


@every_call
def test_a_write_at_the_last_moment_is_not_overwritten(
    rig, bucket, filled, hooks, tool, arguments, after
):
    hooks["before-call.s3"] = writing_first(bucket)
    assert "someone else changed it" in rig.refused(tool, **arguments).text
    assert bucket.texts() == {**BEFORE, "a": "mine"}


@versioned
@every_call
def test_where_conditions_are_ignored_an_undo_restores_what_slipped_in(
    rig, bucket, filled, hooks, tool, arguments, after
):
    hooks.update({"before-sign.s3": ignoring_conditions, "before-call.s3": writing_first(bucket)})
    assert rig.refused(tool, **arguments).code == "mismatched" and bucket.texts() == after
    assert rig.roll_back("last")["status"] == "recovered"
    assert bucket.texts() == {**BEFORE, "a": "mine"}


@pytest.mark.parametrize("ignores", [True, False])
def test_a_key_that_is_taken_during_an_undo_is_not_overwritten(
    rig, bucket, hooks, monkeypatch, ignores
):
    def take_the_last_key(**_):
        if bucket.keys() == ["in/a"]:
            bucket.put("in/b", "mine")

    monkeypatch.setattr(store, "CONNECTIONS", 1)
    hooks.update({"before-sign.s3": ignoring_conditions} if ignores else {})
    hooks["after-call.s3.CopyObject"] = hooks["after-call.s3.PutObject"] = take_the_last_key
    bucket.put("in/a", "old")
    bucket.put("in/b", "old")
    assert rig.roll_back(rig.call("s3_delete", prefix="in/")["run"])["status"] != "recovered"
    assert bucket.texts() == {"in/a": "old", "in/b": "mine"}


@pytest.mark.parametrize("way", ["heeds", "ignores", "refuses"])
@versioned
def test_the_receipt_says_if_the_store_has_no_conditions(rig, bucket, filled, hooks, way):
    def refuse(params, **_):
        if params["method"] == "PUT" and "If-Match" in params["headers"]:
            return answer(501)
        return None

    ways = {"ignores": {"before-sign.s3": ignoring_conditions}, "refuses": {"before-call": refuse}}
    hooks.update(ways.get(way, {}))
    for content in ("one", "two"):
        made = rig.call("s3_put", key="a", content=content)
        shown = str(rig.call("show", id=made["effect"]))
        assert ("ignores conditional writes" in shown) == (way != "heeds")
    assert bucket.get("a") == b"two" and len(bucket.versions()) == 4


@versioned
def test_a_store_that_will_not_tell_of_versions_or_tags_has_its_objects_saved(rig, bucket, hooks):
    hooks["before-call.s3.GetBucketVersioning"] = lambda **_: answer(403)
    hooks["before-call.s3.GetObjectTagging"] = lambda **_: answer(501)
    first = bucket.put("a", "x" * 300_000)["VersionId"]
    run = rig.call("s3_put", key="a", content="new")["run"]
    bucket.ask("delete_object", Key="a", VersionId=first)
    assert rig.roll_back(run)["status"] == "recovered" and len(bucket.get("a")) == 300_000


@versioned
def test_an_archived_object_waits_for_a_person(rig, bucket):
    bucket.put("a", "old", StorageClass="GLACIER")
    assert rig.call("s3_delete", key="a")["status"] == "awaiting_approval"


@unversioned
def test_an_access_list_is_sent_with_the_restored_object(rig, bucket, filled, hooks):
    everyone, sent = "http://acs.amazonaws.com/groups/global/AllUsers", []
    bucket.ask("put_object_acl", Key="a", ACL="public-read")
    hooks["before-call.s3.PutObject"] = lambda params, **_: sent.append(params["headers"])
    # This store ignores an access list that comes with an object, and the report has to say so.
    assert "other grants" in str(rig.roll_back(rig.call("s3_delete", key="a")["run"]))
    assert {headers["x-amz-grant-read"] for headers in sent} == {f'uri="{everyone}"'}


@versioned
def test_a_source_that_changed_does_not_pass_for_a_heeded_condition(rig, bucket, filled, hooks):
    refusals = [answer(412), answer(412)]
    hooks["before-sign.s3"] = ignoring_conditions
    hooks["before-call.s3.CopyObject"] = lambda **_: refusals.pop() if refusals else None
    rig.refused("s3_copy", source="b", key="a")
    made = rig.call("s3_copy", source="b", key="a")
    assert "ignores conditional writes" in str(rig.call("show", id=made["effect"]))
