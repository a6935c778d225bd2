"""File contents. A commit is slow, so each test covers a good deal."""

import pytest

from tests.harness.rig import step
from tests.tools.manifests.steps import conflict, residue, roll_back

pytestmark = pytest.mark.slow

ON_MAIN = {"branch": "main", "message": "Change it"}
ODD = "docs/r\u00e9sum\u00e9 #1 100%?.md"
BINARY = bytes(range(256))


def commits(repo, branch="main"):
    return len(repo.get(f"/commits?sha={branch}&stat=false"))


def test_lost_replies_leave_one_commit_each_and_the_bytes_come_back(rig, repo):
    repo.put("logo.png", BINARY)
    for method in (b"POST ", b"PUT ", b"DELETE "):
        repo.proxy.drop_reply(method, times=9)
    text = "\ufeffone\r\n\u2713"
    repo.call("put_file", path=ODD, content=text, **ON_MAIN)
    repo.call("put_file", path=ODD, content="", **ON_MAIN)
    repo.call("delete_file", path="logo.png", **ON_MAIN)
    assert (repo.file(ODD), repo.file("logo.png"), commits(repo)) == (b"", None, 4)
    result = roll_back(rig)
    assert (repo.file(ODD), repo.file("logo.png"), commits(repo)) == (None, BINARY, 7)
    assert "history of main keeps the commit" in residue(result)


def test_a_lost_request_is_absent_only_after_a_wait(rig, repo):
    repo.put("a", b"old")
    repo.proxy.drop_request(b"PUT ")
    assert repo.refused("put_file", path="a", content="new", **ON_MAIN).code == "outcome_unknown"
    rig.let_pass(61)
    assert rig.call("reconcile")["effects"][0]["state"] == "absent"


def test_a_persons_commit_is_kept_and_does_not_hide_a_lost_one(rig, repo):
    repo.put("a", b"old")
    repo.proxy.drop_reply(b"PUT ")
    repo.proxy.drop_request(b"/commits?", times=99)
    assert repo.refused("put_file", path="a", content="new", **ON_MAIN).code == "outcome_unknown"
    repo.put("a", b"new, and mine")
    repo.proxy.heal()
    assert rig.call("reconcile")["effects"][0]["state"] == "applied"
    assert "a has been changed on main since" in conflict(rig)
    assert repo.file("a") == b"new, and mine"


def test_a_deleted_file_is_not_put_over_a_new_one(rig, repo):
    repo.put("a", b"old")
    repo.call("delete_file", path="a", **ON_MAIN)
    repo.put("a", b"mine")
    assert "Something else has been put at a" in conflict(rig)


def test_another_branch_is_written_and_a_deleted_one_is_not_taken_for_undone(rig, repo):
    repo.put("a", b"old")
    repo.do("POST", "/branches", new_branch_name="fix/one")
    repo.call("put_file", path="b", content="new", branch="fix/one", message="Add b")
    assert (repo.file("b", "fix/one"), repo.file("b")) == (b"new", None)
    repo.do("DELETE", "/branches/fix/one")
    assert "404" in conflict(rig)


def test_a_staged_write_shows_text_and_goes_stale(rig, repo):
    repo.put("a", b"one\ntwo\n")
    staged = rig.stage(
        step("github_put_file", **repo.where, path="a", content="one\n2\n", **ON_MAIN)
    )
    shown = rig.cli("show", staged["draft"]).output
    assert "-two" in shown and "+2" in shown and "Change it" in shown
    repo.put("a", b"mine")
    assert rig.refused("commit_draft", draft=staged["draft"]).code == "stale"


@pytest.mark.parametrize("repo", ["github"], indirect=True)
def test_reads_and_refusals(rig, repo):
    repo.put("d/text", "\u00fc\n".encode() * 50)
    repo.put("d/binary", BINARY)
    assert repo.call("get_file", path="d/text")["content"] == "\u00fc\n" * 50
    assert repo.call("get_file", path="d/text", offset=97)["content"] == "\n\u00fc\n"
    assert repo.call("get_file", path="d/binary")["content"] is None
    assert [each["path"] for each in repo.call("get_file")["entries"]] == ["d"]
    assert len(repo.call("get_file", path="./d/")["entries"]) == 2
    assert "lead out" in repo.refused("get_file", path="../issues").text
    for changes, words in [
        ({"path": "d"}, "not a plain file"),
        ({"path": "../../issues"}, "lead out"),
        ({"sha": "0" * 40}, "changed since it was read"),
        ({"path": "new", "sha": "0" * 40}, "does not exist"),
        ({"content": "\u00fc\n" * 50}, "holds that text already"),
        ({"content": "\u00fc" * 500_001}, "larger than 1 MB"),
        ({"branch": "nowhere"}, "404"),
    ]:
        arguments = {"path": "d/text", "content": "new", **ON_MAIN, **changes}
        assert words in repo.refused("put_file", **arguments).text
    assert "not a plain file" in repo.refused("delete_file", path="d", **ON_MAIN).text
    assert "404" in repo.refused("delete_file", path="none", **ON_MAIN).text
    assert commits(repo) == 2
