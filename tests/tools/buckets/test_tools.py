"""The tools, on a real server."""

import pytest

from counterfoil.tools.buckets import calls
from tests.harness.rig import step
from tests.harness.seaweedfs import unversioned

pytestmark = pytest.mark.slow


@unversioned
def test_a_put_stores_its_text_type_metadata_and_tags_under_any_key(rig, bucket):
    key, tags = "a b/é+%2F?#&.json", {"a b": "c+d=e"}
    made = rig.call("s3_put", key=key, content="né", metadata={"Owner": "ops"}, tags=tags)
    headers = ["application/json", None, None, None]
    assert bucket.everything() == {key: ("né".encode(), headers, {"owner": "ops"}, tags)}
    assert bucket.ask("head_object", Key=key)["Metadata"]["counterfoil-effect"] == made["effect"]
    read = rig.call("s3_get", key=key)
    assert (read["text"], read["metadata"], read["tags"]) == ("né", {"owner": "ops"}, tags)
    rig.call("s3_put", key="empty", content="")
    assert rig.call("s3_get", key="empty")["text"] == "" and bucket.get("empty") == b""


@unversioned
def test_a_file_is_uploaded_as_a_draft_would_leave_it_and_only_from_the_roots(rig, bucket):
    rig.put("a.png", b"\x89PNG\xff")
    rig.call("s3_put", key="a.png", file="a.png")
    assert bucket.get("a.png") == b"\x89PNG\xff"
    read = rig.call("s3_get", key="a.png")
    assert read["binary"] and read["content_type"] == "image/png" and "text" not in read
    rig.commit(step("write_file", path="b", content="staged"), step("s3_put", key="b", file="b"))
    assert bucket.get("b") == b"staged"
    assert rig.refused("s3_put", key="c", file=str(rig.config)).code == "outside_roots"


@unversioned
def test_a_long_text_is_read_in_pages_that_split_no_character(rig, bucket):
    bucket.put("long", (text := "€" * 15_000).encode())
    pages = [rig.call("s3_get", key="long")]
    while "next_offset" in pages[-1]:
        pages.append(rig.call("s3_get", key="long", offset=pages[-1]["next_offset"]))
    assert len(pages) == 3 and "".join(page["text"] for page in pages) == text


@unversioned
def test_a_listing_is_paged_and_no_page_is_cut(rig, bucket):
    keys = [f"in/{'x' * 240}/{'y' * 240}/{'z' * 240}/{number:02}" for number in range(30)]
    for key in ("top", *keys):
        bucket.put(key, "1")
    top = rig.call("s3_list")
    assert [each["key"] for each in top["objects"]] == ["top"] and top["folders"] == ["in/"]
    pages = [rig.call("s3_list", prefix="in/", recursive=True)]
    while cursor := pages[-1].get("next_cursor"):
        pages.append(rig.call("s3_list", prefix="in/", recursive=True, cursor=cursor))
    assert len(pages) > 1 and [each["key"] for p in pages for each in p["objects"]] == keys


def test_deleting_a_prefix_previews_its_count_and_a_rule_can_hold_it(rig, bucket):
    rig.configure('[[policy]]\nwhen = "change.files > 2"\nthen = "approve"\n' + bucket.section())
    for key in ("logs/a", "logs/b", "logs/c/d", "logs-old"):
        bucket.put(key, "12")
    versions = bucket.versions()
    counted = rig.call("s3_delete", prefix="logs/", dry_run=True)
    assert (counted["objects"], counted["bytes"]) == (3, 6)
    held = rig.call("s3_delete", prefix="logs/")
    assert held["status"] == "awaiting_approval" and bucket.versions() == versions
    assert "Delete 3 objects under logs/" in rig.approve().output
    assert bucket.keys() == ["logs-old"]


@unversioned
def test_a_draft_is_stale_once_its_prefix_has_another_object(rig, bucket):
    bucket.put("logs/a", "1")
    draft = rig.stage(step("s3_delete", prefix="logs/"))["draft"]
    bucket.put("logs/b", "2")
    assert rig.refused("commit_draft", draft=draft).code == "stale"
    assert bucket.keys() == ["logs/a", "logs/b"]


@unversioned
def test_bad_input_is_refused_and_changes_nothing(rig, bucket, monkeypatch):
    monkeypatch.setattr(calls, "MAX_DELETED_OBJECTS", 1)
    bucket.put("in/a", "1")
    bucket.put("in/b", "2")
    before = bucket.everything()
    keys = ("/a", "../other/a", "..\\other\\a", "in//a", "in/./a", "in/", "é" * 600)
    for code, tool, arguments in [
        *(("invalid_arguments", "s3_put", {"key": key, "content": "1"}) for key in keys),
        ("invalid_arguments", "s3_put", {"key": "a"}),
        ("invalid_arguments", "s3_put", {"key": "a", "content": "", "metadata": {"a": "1\nb: 2"}}),
        ("invalid_arguments", "s3_put", {"key": "a", "content": "", "metadata": {"a b": "1"}}),
        ("invalid_arguments", "s3_put", {"key": "a", "content": "", "content_type": "a\r\nb: 1"}),
        ("invalid_arguments", "s3_copy", {"source": "in/a", "key": "in/a"}),
        ("invalid_arguments", "s3_copy", {"source": "../other/a", "key": "a"}),
        ("invalid_arguments", "s3_delete", {"prefix": ""}),
        ("invalid_arguments", "s3_delete", {"key": "in/a", "prefix": "in/"}),
        ("invalid_arguments", "s3_list", {"prefix": "../"}),
        ("invalid_arguments", "s3_get", {"key": "in/a", "offset": 2}),
        ("not_found", "s3_get", {"key": "in"}),
        ("not_found", "s3_copy", {"source": "none", "key": "a"}),
        ("not_found", "s3_delete", {"key": "in/"}),
        ("not_found", "s3_delete", {"prefix": "none/"}),
        ("too_large", "s3_delete", {"prefix": "in/"}),
    ]:
        assert rig.refused(tool, **arguments).code == code, arguments
    assert bucket.everything() == before


def test_with_two_buckets_a_call_names_one(rig, s3):
    one, other = s3.bucket(), s3.bucket()
    rig.configure(one.section(name="one") + other.section(name="other"))
    assert rig.refused("s3_put", key="a", content="1").code == "invalid_arguments"
    rig.call("s3_put", bucket="other", key="a", content="1")
    assert (one.keys(), other.keys()) == ([], ["a"])


def test_it_passes_a_check_and_a_drill(rig, bucket):
    checked = rig.cli("check", "--config", rig.config).output
    assert ("Versioning is on" in checked) == bucket.versioned and bucket.versions() == []
    target = f"http://127.0.0.1:{bucket.server.port}/{bucket.name}"
    drilled = rig.cli("drill", "--config", rig.config, "--disposable", target)
    assert "3 proved, 0 failed." in drilled.output and bucket.keys() == []


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [("dummy-secret-key", "another", "403"), ('bucket = "test', 'bucket = "no', "NoSuchBucket")],
)
def test_a_wrong_setting_fails_a_check_and_a_call(rig, s3, right, wrong, said):
    rig.configure(s3.bucket().section().replace(right, wrong))
    assert said in rig.cli("check", "--config", rig.config, exits=1).output
    assert said in rig.refused("s3_put", key="a", content="1").text
