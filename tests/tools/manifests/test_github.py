"""Issues, comments and labels. What is asserted is read from Gitea itself."""

import pytest

from tests.harness.rig import step
from tests.tools.manifests.steps import (
    conflict,
    drill,
    in_both_dialects,
    residue,
    roll_back,
    undoable_tools,
)

pytestmark = pytest.mark.slow


def issue(repo, **fields):
    return repo.do("POST", "/issues", **{"title": "Theirs", **fields})["number"]


def label(repo, name="bug", **fields):
    return repo.do("POST", "/labels", name=name, color="ff0000", **fields)["id"]


def labels_on(repo, number):
    return sorted(each["name"] for each in repo.get(f"/issues/{number}")["labels"])


def scene(repo):
    """An issue with a comment and one of two labels. Gives the comment's id."""
    issue(repo, body="Text", labels=[label(repo, "old")])
    label(repo, "needs info/ü?")
    return repo.do("POST", "/issues/1/comments", body="Theirs")["id"]


def world(repo):
    issues = repo.get("/issues?state=open")
    return {
        "issues": [(i["title"], i["body"], [x["name"] for x in i["labels"]]) for i in issues],
        "comments": [each["body"] for each in repo.get("/issues/comments")],
        "labels": sorted(each["name"] for each in repo.get("/labels")),
    }


WRITES = {
    "create_issue": ({"title": "New", "body": "Text"}, b"POST ", b"PATCH "),
    "update_issue": ({"number": 1, "title": "New", "body": ""}, b"PATCH ", b"PATCH "),
    "add_comment": ({"number": 1, "body": "New"}, b"POST ", b"DELETE "),
    "update_comment": ({"body": "New"}, b"PATCH ", b"PATCH "),
    "create_label": ({"label": "new"}, b"POST ", b"DELETE "),
    "add_label": ({"number": 1, "label": "needs info/ü?"}, b"POST ", b"DELETE "),
    "remove_label": ({"number": 1, "label": "old"}, b"DELETE ", b"POST "),
}


def arguments_of(tool, comment):
    return {**WRITES[tool][0], **({"comment": comment} if tool == "update_comment" else {})}


@in_both_dialects
def test_every_undo_is_proved_by_a_drill(rig, repo):
    repo.put("README.md", b"Mine")
    where = (f"--set={name}={value}" for name, value in {**repo.where, "branch": "main"}.items())
    result = drill(rig, "github", *where)
    assert [each["tool"] for each in result["drills"]] == undoable_tools(rig, "github")
    assert world(repo) == {"issues": [], "comments": [], "labels": []}
    assert [each["path"] for each in repo.get("/contents")] == ["README.md"]
    assert len(repo.get("/issues?state=closed")) == 6 and len(repo.get("/commits")) == 1 + 8


@pytest.mark.parametrize("tool", WRITES)
def test_a_lost_reply_to_a_write_and_to_its_undo_leaves_one_of_each(rig, repo, tool):
    arguments, (_, write, undo) = arguments_of(tool, scene(repo)), WRITES[tool]
    before = world(repo)
    lost = repo.proxy.drop_reply(write, times=9)
    assert repo.call(tool, **arguments)["status"] == "applied"
    after = world(repo)
    assert rig.raw(f"github_{tool}", **repo.where, **arguments).is_error == (tool == "create_label")
    assert lost.struck == 1 and world(repo) == after != before
    repo.proxy.heal()
    lost = repo.proxy.drop_reply(undo, times=9)
    assert roll_back(rig)["status"] == "recovered"
    assert lost.struck == 1 and world(repo) == before


@pytest.mark.parametrize("tool", WRITES)
def test_a_lost_request_is_unknown_until_it_can_be_called_absent(rig, repo, tool):
    arguments, before = arguments_of(tool, scene(repo)), world(repo)
    repo.proxy.drop_request(WRITES[tool][1])
    for _ in range(2):
        assert repo.refused(tool, **arguments).code == "outcome_unknown"
    rig.let_pass(61)
    assert [each["state"] for each in rig.call("reconcile")["effects"]] == ["absent"]
    assert world(repo) == before
    assert repo.call(tool, **arguments)["status"] == "applied"


def test_a_lost_issue_is_found_behind_a_page_of_newer_ones_that_look_like_it(rig, repo):
    repo.proxy.drop_reply(b"POST ")
    repo.proxy.drop_request(b"GET ", times=99)
    assert repo.refused("create_issue", title="Same").code == "outcome_unknown"
    for _ in range(51):
        issue(repo, title="Same")
    rig.restart()
    repo.proxy.heal()
    assert rig.cli_json("reconcile")["effects"][0]["state"] == "applied"
    roll_back(rig)
    assert [each["number"] for each in repo.get("/issues?state=closed")] == [1]


def test_a_lost_update_that_someone_has_written_over_stays_unknown(rig, repo):
    issue(repo)
    repo.proxy.drop_request(b"PATCH ")
    repo.refused("update_issue", number=1, title="Agent's")
    repo.do("PATCH", "/issues/1", title="Person's")
    rig.let_pass(3600)
    assert rig.call("reconcile")["effects"][0]["state"] == "unknown"


def test_a_draft_of_every_kind_is_committed_and_rolled_back(rig, repo):
    number, where = {"$from": "made.number"}, repo.where
    rig.commit(
        step("github_create_label", **where, label="triage"),
        step("github_create_issue", id="made", **where, title=" Crash ", body="a\r\n```\n✓ "),
        step("github_add_label", **where, number=number, label="triage"),
        step("github_add_comment", id="said", **where, number=number, body="One"),
        step("github_update_comment", **where, comment={"$from": "said.id"}, body="Two"),
        step("github_update_issue", **where, number=number, title="Crash on start"),
    )
    assert labels_on(repo, 1) == ["triage"] and world(repo)["comments"] == ["Two"]
    result = roll_back(rig)
    assert world(repo) == {"issues": [], "comments": [], "labels": []}
    assert "Issue #1 stays visible" in residue(result)


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/issues/1/comments", {"body": "I see it too"}),
        ("PATCH", "/issues/1", {"body": "Steps to reproduce"}),
        ("PATCH", "/issues/1", {"title": "A better title"}),
        ("PATCH", "/issues/1", {"assignees": ["person"]}),
        ("POST", "/issues/1/labels", {"labels": ["bug"]}),
    ],
)
def test_an_issue_that_a_person_has_taken_up_stays_open(rig, repo, method, path, body):
    label(repo)
    repo.call("create_issue", title="Crash")
    repo.do(method, path, **body)
    assert "Issue #1 has been" in conflict(rig)
    assert repo.get("/issues/1")["state"] == "open"


def test_an_issue_whose_title_was_cut_is_mismatched_and_can_be_undone(rig, repo):
    assert repo.refused("create_issue", title="\u8cc7" * 200).code == "mismatched"
    roll_back(rig)
    assert world(repo)["issues"] == []


def test_a_persons_comment_among_the_agents_keeps_the_issue_open(rig, repo):
    repo.call("create_issue", title="Crash")
    repo.call("add_comment", number=1, body="Agent's")
    repo.do("POST", "/issues/1/comments", body="Person's")
    roll_back(rig, exits=3)
    assert "Person's" in world(repo)["comments"] and repo.get("/issues/1")["state"] == "open"


@in_both_dialects
def test_only_the_fields_that_the_agent_set_are_put_back(rig, repo):
    issue(repo)
    repo.call("update_issue", number=1, body="Agent's", state="closed")
    repo.do("PATCH", "/issues/1", title="Person's")
    roll_back(rig)
    assert world(repo)["issues"] == [("Person's", "", [])]


@pytest.mark.parametrize("repo", ["github"], indirect=True)
def test_an_issue_is_closed_again_for_the_reason_that_it_had(rig, repo):
    repo.call("create_issue", title="Crash")
    roll_back(rig)
    repo.call("update_issue", number=1, state="open")
    undo = rig.call("show", id=roll_back(rig)["run"])
    assert "not_planned" in rig.cli("show", undo["effects"][0]["effect"]).output


def closed_issue(repo, reason):
    repo.do("PATCH", f"/issues/{issue(repo)}", state="closed")
    repo.github.reasons[1] = reason


@pytest.mark.parametrize("repo", ["github"], indirect=True)
@pytest.mark.parametrize(
    ("reason", "change"),
    [
        ("duplicate", {"state": "open"}),
        ("completed", {"state": "closed", "state_reason": "not_planned"}),
        ("not_planned", {"title": "New", "state_reason": "completed"}),
    ],
)
def test_why_an_issue_was_closed_is_restored(rig, repo, reason, change):
    closed_issue(repo, reason)
    repo.github.ignores_a_lone_reason = False
    repo.call("update_issue", number=1, **change)
    assert repo.github.reasons[1] != reason
    assert roll_back(rig)["status"] == "recovered"
    assert (repo.get("/issues/1")["state"], repo.github.reasons[1]) == ("closed", reason)


@pytest.mark.parametrize("repo", ["github"], indirect=True)
def test_a_reason_that_github_ignores_is_not_called_applied(rig, repo):
    closed_issue(repo, "completed")
    error = repo.refused("update_issue", number=1, state="closed", state_reason="not_planned")
    assert error.code == "mismatched" and "reopen it first" in error.text


@pytest.mark.parametrize("repo", ["github"], indirect=True)
def test_an_issue_that_a_person_has_closed_for_another_reason_stays_closed(rig, repo):
    repo.call("update_issue", number=issue(repo), state="closed")
    repo.github.reasons[1] = "duplicate"
    assert "same part of #1" in conflict(rig)
    assert repo.get("/issues/1")["state"] == "closed"


@pytest.mark.parametrize("repo", ["github"], indirect=True)
def test_a_renamed_label_is_found_behind_120_others(rig, repo):
    for number in range(120):
        label(repo, f"a{number:03}")
    made = repo.call("create_label", label="new")["result"]["id"]
    repo.do("PATCH", f"/labels/{made}", name="renamed")
    assert "renamed since" in conflict(rig)
    repo.do("PATCH", f"/labels/{made}", name="new")
    assert roll_back(rig)["status"] == "recovered"
    assert len(repo.get("/labels?limit=50&page=3")) == 20


@pytest.mark.parametrize(
    ("tool", "method", "path", "body", "words"),
    [
        ("update_issue", "PATCH", "/issues/1", {"title": "Mine"}, "same part of #1"),
        ("add_comment", "PATCH", "/issues/comments/{id}", {"body": "Mine"}, "edited since"),
        ("add_comment", "POST", "/issues/comments/{id}/reactions", {"content": "+1"}, "reacted"),
        ("update_comment", "PATCH", "/issues/comments/{id}", {"body": "Mine"}, "edited since"),
        ("create_label", "PATCH", "/labels/{id}", {"color": "00ff00"}, "edited since"),
        ("create_label", "PATCH", "/labels/{id}", {"name": "mine"}, "renamed since"),
        ("create_label", "POST", "/issues/1/labels", {"labels": ["new"]}, "is on #1"),
    ],
)
def test_a_persons_later_work_stops_the_undo(rig, repo, tool, method, path, body, words):
    result = repo.call(tool, **arguments_of(tool, scene(repo)))["result"]
    repo.do(method, path.format(**result), **body)
    before = world(repo)
    assert words in conflict(rig)
    assert world(repo) == before


@in_both_dialects
def test_labels_that_were_there_before_or_came_after_stay(rig, repo):
    issue(repo, labels=[label(repo, "old")])
    label(repo, "agent's"), label(repo, "person's")
    for name in ("old", "agent's"):
        repo.call("add_label", number=1, label=name)
    repo.do("POST", "/issues/1/labels", labels=["person's"])
    roll_back(rig)
    assert labels_on(repo, 1) == ["old", "person's"]


@pytest.mark.parametrize("repo", ["github"], indirect=True)
def test_a_replayed_workflow_opens_no_issue_twice(rig, repo):
    for title in ["One", "Two"] * 2:
        repo.call("create_issue", title=title)
    assert len(repo.get("/issues")) == 2


def test_setting_a_state_again_is_no_duplicate(rig, repo):
    issue(repo), label(repo)
    for state, tool in [("closed", "add_label"), ("open", "remove_label")] * 2:
        assert repo.call("update_issue", number=1, state=state)["status"] == "applied"
        assert repo.call(tool, number=1, label="bug")["status"] == "applied"
    assert roll_back(rig)["status"] == "recovered"
    assert world(repo)["issues"] == [("Theirs", "", [])]


@pytest.mark.parametrize(
    ("tool", "path"),
    [
        ("create_issue", "/issues/{number}"),
        ("add_comment", "/issues/comments/{id}"),
        ("create_label", "/labels/{id}"),
    ],
)
def test_a_404_means_gone_only_while_the_repository_can_be_seen(rig, repo, tool, path):
    result = repo.call(tool, **arguments_of(tool, scene(repo)))["result"]
    repo.do("DELETE", "/collaborators/agent")
    assert "404" in conflict(rig)
    repo.do("PUT", "/collaborators/agent", permission="write")
    repo.do("DELETE", path.format(**result))
    assert roll_back(rig)["status"] == "recovered"


def test_what_could_not_be_undone_cleanly_is_refused(rig, repo):
    comment = scene(repo)
    first = label(repo, "priority/high", exclusive=True)
    before = world(repo)
    for tool, arguments, words in [
        ("add_label", {"number": 1, "label": "unheard of"}, "No label is spelt"),
        ("add_label", {"number": 1, "label": str(first)}, "No label is spelt"),
        ("add_label", {"number": 1, "label": "priority/high"}, "exclusive"),
        ("add_label", {"number": 9, "label": "old"}, "404"),
        ("remove_label", {"number": 1, "label": "needs info/ü?"}, "does not have"),
        ("create_label", {"label": "old"}, "exists already"),
        ("create_label", {"label": "2026"}, "bare number"),
        ("create_label", {"label": str(first)}, "bare number"),
        ("create_label", {"label": "new\n"}, "end with a space"),
        ("create_label", {"label": "a,b"}, "hold a comma"),
        ("update_issue", {"number": 1}, "Give a title"),
        ("update_comment", {"comment": comment - 1, "body": "x"}, "no such comment"),
        ("create_issue", {"title": " "}, "invalid_arguments"),
        ("add_comment", {"number": 9, "body": "x"}, "404"),
    ]:
        assert words in repo.refused(tool, **arguments).text
    assert world(repo) == before


@in_both_dialects
def test_reads_give_the_essentials(rig, repo):
    comment = scene(repo)
    assert repo.call("get_issue", number=1).items() >= {"labels": ["old"], "body": "Text"}.items()
    (listed,) = repo.call("list_issues")["issues"]
    assert listed["title"] == "Theirs" and listed["pull_request"] is False
    assert repo.call("list_issues", page=2) == {"issues": []}
    (said,) = repo.call("list_comments", number=1)["comments"]
    assert (said["id"], said["author"]) == (comment, "person")
    assert len(repo.call("list_labels")["labels"]) == 2
    assert repo.refused("get_issue", number=9).code == "not_found"


def test_check_tries_the_token(rig, repo):
    assert "GET /user answered 200" in rig.cli("check", "--config", rig.config).output
    (rig.folder / "secrets.env").write_text("TOKEN=dummy-revoked")
    assert "answered 401" in rig.cli("check", "--config", rig.config, exits=1).output
