"""The root is one package of a repository, and the git tools keep to it."""

import pytest

from tests.harness.repositories import LINES, Person
from tests.harness.rig import step, writing
from tests.tools.git.steps import WITH_HOOKS, commit, conflict_of, edit_and_commit, recover


@pytest.fixture
def person(rig):
    """At the top of the repository, with work of every kind outside the root."""
    rig.configure(WITH_HOOKS)
    person = Person(rig.folder / "whole")
    rig.root = person.top / "packages/app"
    Person.starting(person.top, **{"packages/app/a.txt": LINES, "packages/application": "1"})
    person.commit({"elsewhere/c.txt": LINES}, "Work elsewhere")
    person.put("elsewhere/staged", "elsewhere")
    person.put("elsewhere/c.txt", "staged elsewhere")
    person.git("add", "elsewhere")
    person.put("elsewhere/c.txt", "unstaged elsewhere")
    person.put("elsewhere/untracked", "elsewhere")
    return person


def test_reads_show_the_root_alone(rig, person):
    person.put("packages/application", "elsewhere")
    rig.edit("a.txt", "line 2\n", "bot\n")
    rig.write("src/new", "1")
    status, diff = rig.call("git_status"), rig.call("git_diff", base="HEAD~")
    assert [each["path"] for each in status["changes"]] == ["a.txt", "src/new"]
    assert status["repo"] == str(rig.root)
    assert "+bot" in diff["diff"] and "elsewhere" not in diff["diff"]
    assert [each["message"] for each in rig.call("git_log")["commits"]] == ["Start"]
    for tool, more in (("git_diff", {}), ("git_commit", {"message": "x"})):
        assert rig.refused(tool, paths=[".."], **more).code == "outside_roots"


@pytest.mark.parametrize("executable", [False, True])
def test_a_commit_and_its_undo_leave_the_rest_as_it_was(rig, person, executable):
    person.git("config", "core.fileMode", "false")
    if executable:
        # The index then says more than the disk, so the commit is made through another index.
        person.git("update-index", "--chmod=+x", "packages/app/a.txt")
    before, status = person.state(), person.status()
    rig.edit("a.txt", "line 2\n", "bot\n")
    rig.write("new", "1")
    made = commit(rig)
    assert person.git("show", "--name-only", "--format=") == "packages/app/a.txt\npackages/app/new"
    assert person.status().splitlines() == [s for s in status.splitlines() if "elsewhere" in s]
    assert "+bot" in rig.call("show", id=made["effect"])["diff"]
    recover(rig)
    assert person.state() == before


def test_a_commit_that_was_built_on_elsewhere_is_reverted(rig, person):
    edit_and_commit(rig)
    person.git("commit", "-m", "Later")
    recover(rig)
    assert person.subjects()[:3] == ['Revert "Bot"', "Later", "Bot"]
    assert person.status() == " M elsewhere/c.txt\n?? elsewhere/untracked"


def test_what_a_person_staged_of_the_agents_work_is_taken_out(rig, person):
    before = person.state()
    rig.edit("a.txt", "line 2\n", "bot\n")
    person.git("add", "packages")
    recover(rig)
    assert person.state() == before


def test_work_on_a_branch_is_merged_and_rolled_back(rig, person):
    before = person.state()
    rig.commit(
        step("git_create_branch", name="try"),
        step("git_switch", branch="try"),
        writing("new", "1"),
        step("git_commit", message="Bot", paths=["."]),
        step("git_switch", branch="main"),
        step("git_merge", branch="try"),
    )
    assert person.subjects()[0] == "Bot" and person.status() == before["status"]
    recover(rig)
    assert person.state() == before


def test_what_would_reach_the_rest_is_refused(rig, person):
    person.git("commit", "-m", "Staged")
    person.add_remote(rig.folder / "remote.git")
    person.on_branch("side", {"elsewhere/new": "1"})
    person.on_branch("clashing", {"b.txt": "theirs"})
    person.on_branch("emptied", {"packages/app/a.txt": None})
    person.commit({"b.txt": "ours"})
    before = person.state()
    for tool, arguments in (
        ("git_switch", {"branch": "side"}),
        ("git_merge", {"branch": "side"}),
        ("git_merge", {"branch": "clashing"}),
        ("git_add_worktree", {"branch": "copy"}),
        ("git_push", {}),
    ):
        error = rig.refused(tool, **arguments)
        assert error.code == "outside_roots" and "b.txt" not in error.text, tool
    assert rig.refused("git_merge", branch="emptied").code == "protected_path"
    assert person.state() == before
    person.git("push")
    edit_and_commit(rig)
    assert "+bot 2" in rig.call("git_push")["diff"]


def test_a_switch_is_not_undone_at_the_cost_of_later_work_elsewhere(rig, person):
    person.git("branch", "side")
    rig.call("git_switch", branch="side")
    person.git("commit", "-m", "Later")
    assert "outside the allowed directories" in conflict_of(rig)["reason"]


def test_what_a_hook_does_elsewhere_is_reported_but_not_shown(rig, person):
    person.hook("pre-commit", "echo elsewhere > elsewhere/new; git add elsewhere/new")
    made = edit_and_commit(rig)
    told = f"{made} {rig.call('show', id=made['effect'])}"
    assert "a file outside the allowed directories" in told and "elsewhere/" not in told


def test_a_conflict_elsewhere_is_not_named(rig, person):
    person.git("stash")
    person.commit({"elsewhere/c.txt": "clashing"})
    person.git("branch", "side")
    person.git("stash", "pop", exits=(1,))
    error = rig.refused("git_switch", branch="side")
    assert error.code == "outside_roots" and "elsewhere" not in error.text
