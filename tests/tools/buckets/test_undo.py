"""Rolling back, by version and from saved copies."""

import random

import pytest

from counterfoil.tools.buckets import writer
from counterfoil.tools.buckets.store import Store
from tests.harness.seaweedfs import unversioned, versioned

pytestmark = pytest.mark.slow

DESCRIBED = {
    "ContentType": "text/csv",
    "CacheControl": "max-age=60",
    "ContentDisposition": 'attachment; filename="a b.csv"',
    "Metadata": {"owner": "ops"},
    "Tagging": "stage=final%20draft&empty=",
}
LARGE = random.Random(0).randbytes(writer.PART_BYTES + 1000)


def saved_bytes(rig):
    return sum(path.stat().st_size for path in rig.state.glob("payloads/**/*") if path.is_file())


def test_a_run_is_undone_and_redone_with_headers_metadata_and_tags(rig, bucket):
    for key in ("a", "b", "in/c", "in/d/e"):
        bucket.put(key, f"old {key}", **DESCRIBED)
    before = bucket.everything()
    for content in ("one", "two", "one"):
        rig.call("s3_put", key="a", content=content)
    rig.call("s3_copy", source="in/c", key="b")
    rig.call("s3_put", key="in/new", content="new")
    rig.call("s3_delete", prefix="in/")
    after = bucket.everything()
    assert after["b"] == before["in/c"] and list(after) == ["a", "b"]
    rig.restart()
    for command, expected in (("undo", before), ("redo", after), ("undo", before)):
        rig.cli(command, "--yes")
        assert bucket.everything() == expected


def test_objects_that_are_alike_are_told_apart_once_restored(rig, bucket):
    for key in ("in/a", "in/b"):
        rig.call("s3_put", key=key, content="alike")
    run = rig.call("s3_delete", prefix="in/")["run"]
    assert rig.roll_back(run)["status"] == "recovered" and bucket.keys() == []


def test_writing_the_same_contents_again_blocks_no_earlier_undo(rig, bucket):
    run = rig.call("s3_put", key="a", content="same")["run"]
    rig.call("s3_put", key="a", content="same", content_type="text/plain; charset=utf-8")
    assert rig.roll_back(run)["status"] == "recovered" and bucket.keys() == []


@versioned
def test_an_undo_by_version_saves_nothing_large_and_removes_no_version(rig, bucket):
    rig.configure(bucket.section('save_limit = "1kB"'))
    first = bucket.put("a", LARGE)["VersionId"]
    made = rig.call("s3_put", key="a", content="small")
    assert rig.roll_back(made["run"])["status"] == "recovered" and bucket.get("a") == LARGE
    assert {first, made["result"]["version"]} < {each["VersionId"] for each in bucket.versions()}
    assert saved_bytes(rig) < 100_000


@unversioned
@pytest.mark.parametrize("statuses", [["Enabled"], ["Enabled", "Suspended"]])
def test_an_object_from_before_versioning_is_restored(rig, bucket, statuses):
    bucket.put("a", LARGE[:300_000])
    for status in statuses:
        bucket.set_versioning(status)
    made = rig.call("s3_put", key="a", content="small")
    assert rig.roll_back(made["run"])["status"] == "recovered"
    assert bucket.get("a") == LARGE[:300_000]


@versioned
def test_a_version_that_is_gone_is_a_conflict_that_cannot_be_forced(rig, bucket):
    first = bucket.put("a", LARGE[:300_000])["VersionId"]
    made = rig.call("s3_put", key="a", content="small")
    bucket.ask("delete_object", Key="a", VersionId=first)
    (conflict,) = rig.call("plan_rollback", target=made["run"])["conflicts"]
    assert "no longer among" in conflict["reason"] and not conflict["forceable"]


def test_a_large_object_is_restored_in_parts(rig, bucket, monkeypatch):
    monkeypatch.setattr(writer, "MAX_COPY_BYTES", writer.PART_BYTES)
    monkeypatch.setattr(writer, "COPIED_PART_BYTES", writer.PART_BYTES)
    bucket.put("a", LARGE, **DESCRIBED)
    before = bucket.everything()
    made = rig.call("s3_delete", key="a")
    assert rig.roll_back(made["run"])["status"] == "recovered"
    assert bucket.everything() == before
    assert bucket.ask("head_object", Key="a")["ETag"].endswith('-2"')


@unversioned
def test_what_is_too_large_to_save_waits_for_a_person(rig, bucket):
    rig.configure(bucket.section('save_limit = "5B"'))
    bucket.put("in/a", "123")
    bucket.put("in/b", "456")
    held = rig.call("s3_delete", prefix="in/")
    assert held["status"] == "awaiting_approval" and bucket.keys() == ["in/a", "in/b"]
    assert "save_limit" in rig.approve().output and bucket.keys() == []
    assert rig.call("plan_rollback", target=held["run"])["steps"][0]["action"] == "stays"


@unversioned
def test_later_work_that_is_too_large_to_save_is_never_overwritten(rig, bucket):
    rig.configure(bucket.section('save_limit = "5B"'))
    made = rig.call("s3_put", key="a", content="1")
    bucket.put("a", "my own work")
    rig.cli("rollback", "last", "--yes", "--force", made["effect"], exits=3)
    assert bucket.texts() == {"a": "my own work"}


@unversioned
def test_a_preview_downloads_nothing_large(rig, bucket, monkeypatch):
    bucket.put("a", LARGE[:300_000])
    run = rig.call("s3_copy", source="a", key="b")["run"]
    monkeypatch.delattr(Store, "contents")
    assert rig.call("plan_rollback", target=run)["steps"][0]["action"] == "restore"


@pytest.mark.parametrize("change", ["contents", "tags", "deleted"])
def test_someone_elses_later_change_is_a_conflict_even_with_our_metadata(rig, bucket, change):
    bucket.put("a", "old")
    made = rig.call("s3_put", key="a", content="new")
    ours = bucket.ask("head_object", Key="a")
    if change == "contents":
        bucket.put("a", "own", Metadata=ours["Metadata"], ContentType=ours["ContentType"])
    elif change == "tags":
        bucket.ask("put_object_tagging", Key="a", Tagging={"TagSet": [{"Key": "k", "Value": "v"}]})
    else:
        bucket.ask("delete_object", Key="a")
    theirs = bucket.everything()
    assert "since" in rig.cli("rollback", "last", "--yes", exits=3).output
    assert bucket.everything() == theirs
    rig.cli("rollback", "last", "--yes", "--force", made["effect"])
    assert bucket.texts() == {"a": "old"}
    rig.cli("redo", "--yes")
    assert bucket.everything() == theirs


@versioned
def test_a_later_version_is_a_conflict_even_if_it_is_alike(rig, bucket):
    run = rig.call("s3_put", key="a", content="new")["run"]
    ours = bucket.ask("head_object", Key="a")
    bucket.put("a", "new", Metadata=ours["Metadata"], ContentType=ours["ContentType"])
    assert rig.call("plan_rollback", target=run)["conflicts"]


def test_a_conflict_costs_only_its_own_object(rig, bucket):
    for key in ("in/a", "in/b", "in/c"):
        bucket.put(key, "old")
    run = rig.call("s3_delete", prefix="in/")["run"]
    bucket.put("in/b", "mine")
    rig.cli("rollback", run, "--yes", exits=3)
    assert bucket.keys() == ["in/b"]
    rig.cli("rollback", run, "--yes", "--only", "in/a")
    assert bucket.texts() == {"in/a": "old", "in/b": "mine"}
    rig.cli("rollback", run, "--yes", "--partial", exits=3)
    assert bucket.texts() == {"in/a": "old", "in/b": "mine", "in/c": "old"}
    bucket.put("in/a", "mine too")
    rig.cli("rollback", run, "--yes", "--force", "in/b")
    assert bucket.texts() == {"in/a": "mine too", "in/b": "old", "in/c": "old"}


@unversioned
def test_a_folders_marker_goes_and_comes_back_with_the_folder(rig, bucket):
    bucket.put("in/", b"")
    bucket.put("in/a", "1")
    before = bucket.keys()
    made = rig.call("s3_delete", prefix="in/")
    assert made["status"] == "applied" and bucket.keys() == []
    assert rig.roll_back(made["run"])["status"] == "recovered" and bucket.keys() == before


@pytest.mark.slow  # The server takes many seconds over it.
@versioned
def test_a_marker_that_the_store_keeps_is_reported(rig, bucket):
    bucket.put("in/", b"")
    bucket.put("in/a", "1")
    assert "still has it" in rig.refused("s3_delete", prefix="in/").text
    assert bucket.keys() == ["in/"]
    assert rig.roll_back("last")["status"] == "recovered" and bucket.get("in/a") == b"1"


def test_the_diff_shows_lines_and_tags(rig, bucket):
    bucket.put("a", "one\ntwo\n", Tagging="k=v")
    made = rig.call("s3_put", key="a", content="one\nthree\n")
    shown = rig.call("show", id=made["effect"])["diff"]
    assert "-two\n+three\n" in shown and "Loses the tag k: v" in shown


@unversioned
def test_an_old_version_that_suspension_exposes_is_not_erased_unasked(rig, bucket):
    bucket.put("a", "from before versioning")
    bucket.set_versioning("Enabled")
    bucket.put("a", "second")
    run = rig.call("s3_put", key="a", content="third")["run"]
    bucket.set_versioning("Suspended")
    (conflict,) = rig.call("plan_rollback", target=run)["conflicts"]
    assert "versioning is suspended" in conflict["reason"]
    assert rig.call("s3_delete", key="a")["status"] == "awaiting_approval"


@unversioned
def test_a_copy_that_is_too_large_to_save_is_deleted_only_while_its_source_is_there(rig, bucket):
    rig.configure(bucket.section('save_limit = "1kB"'))
    bucket.put("a", LARGE[:300_000])
    first, second = (rig.call("s3_copy", source="a", key=key)["effect"] for key in "bc")
    assert rig.roll_back(second)["status"] and bucket.keys() == ["a", "b"]
    bucket.ask("delete_object", Key="a")
    assert "only copy" in rig.cli("rollback", first, "--yes", exits=3).output
    assert bucket.keys() == ["b"]


@unversioned
def test_no_object_is_turned_into_a_folder(rig, bucket):
    bucket.put("in/a", "old")
    assert "into the folder" in rig.refused("s3_put", key="in/a/b", content="new").text
    assert bucket.texts() == {"in/a": "old"}


@unversioned
def test_an_object_comes_back_where_the_agent_made_a_folder(rig, bucket):
    bucket.put("a", "old")
    rig.call("s3_delete", key="a")
    run = rig.call("s3_put", key="a/b", content="new")["run"]
    assert rig.roll_back(run)["status"] == "recovered" and bucket.texts() == {"a": "old"}


@versioned
def test_work_from_before_and_after_versioning_was_suspended_is_undone(rig, bucket):
    bucket.put("a", "old", **DESCRIBED)
    before = bucket.everything()
    rig.call("s3_put", key="a", content="one")
    bucket.set_versioning("Suspended")
    rig.call("s3_put", key="a", content="two")
    run = rig.call("s3_delete", key="a")["run"]
    assert rig.roll_back(run)["status"] == "recovered" and bucket.everything() == before
