"""In a sparse checkout, the git tools and their undos check out no more and no less than git."""

import pytest

from tests.harness.repositories import LINES, Person
from tests.harness.rig import step, writing
from tests.tools.git.steps import commit, edit_and_commit, recover

KINDS = {
    "cone": ["in"],
    "sparse index": ["--sparse-index", "in"],
    "patterns": ["--no-cone", "/*", "!/out"],
}


@pytest.fixture(params=[pytest.param(k, marks=[pytest.mark.slow] * (k != "cone")) for k in KINDS])
def sparse(request, person):
    person.commit({"in/a.txt": LINES, "out/a.txt": LINES, "out/gone": "1", "out/kind": "1"})
    person.git("switch", "-c", "side")
    person.commit({"out/kind": None, "out/gone": None})
    person.commit({"in/a.txt": "side", "out/a.txt": "side", "out/kind/new": "1", "in/new": "1"})
    person.git("switch", "main")
    person.git("sparse-checkout", "set", *KINDS[request.param])
    return person


def state(person):
    return person.state(), person.git("ls-files", "-t")


def test_a_commit_takes_no_missing_file_for_a_deleted_one(rig, sparse):
    before = state(sparse)
    assert rig.call("git_status")["changes"] == []
    rig.write("in/other", "1")
    commit(rig)
    assert sparse.git("show", "--name-only", "--format=") == "in/other"
    rig.write("out/other", "1")
    assert "outside the sparse" in rig.refused("git_commit", message="x", paths=["."]).text
    recover(rig)
    assert state(sparse) == before


@pytest.mark.parametrize("tool", ["git_switch", "git_merge"])
def test_a_switch_or_a_merge_is_undone_and_redone(rig, sparse, tool):
    sparse.commit({"b.txt": "main"})
    before = state(sparse)
    assert "residue" not in rig.call(tool, branch="side")
    assert rig.text("in/a.txt") == "side" and not (rig.root / "out").exists()
    after, undone = state(sparse), recover(rig)
    assert state(sparse) == before
    recover(rig, undone["run"])
    assert state(sparse) == after


def test_a_draft_sees_what_its_switch_leaves_out(rig, sparse):
    draft = rig.stage(step("git_switch", branch="side"), writing("in/new", "2"))["draft"]
    assert [each["path"] for each in rig.call("git_status", draft=draft)["changes"]] == ["in/new"]


def test_a_worktree_is_as_sparse(rig, sparse):
    before, place = state(sparse), ".counterfoil-worktrees/try"
    rig.commit(step("git_add_worktree", branch="try"), step("git_merge", repo=place, branch="side"))
    assert (
        Person(rig.root / place).text("in/new") == "1" and not (rig.root / place / "out").exists()
    )
    recover(rig)
    assert state(sparse) == before


def test_a_file_where_git_expects_none_is_not_overwritten(rig, sparse):
    sparse.put("out/a.txt", "mine")
    assert "leaves it out" in rig.refused("git_switch", branch="side").text


def test_a_clone_without_the_other_files_contents_needs_no_remote(rig):
    rig.configure("[git]\n")
    origin = Person.starting(rig.folder / "origin", **{"out/a.txt": "1"})
    origin.git("config", "uploadpack.allowFilter", "true")
    origin.git("clone", "--sparse", "--filter=blob:none", origin.top.as_uri(), rig.root)
    origin.top.rename(rig.folder / "gone")
    before = state(person := Person(rig.root))
    edit_and_commit(rig)
    assert "+bot 2" in rig.call("git_diff", base="HEAD~")["diff"]
    recover(rig)
    assert state(person) == before


@pytest.mark.parametrize("tool", ["git_merge", "git_switch"])
def test_files_that_have_been_checked_out_since_are_undone_too(rig, sparse, tool):
    rig.call(tool, branch="side")
    sparse.git("sparse-checkout", "disable")
    recover(rig)
    assert (sparse.status(), sparse.text("out/a.txt"), sparse.text("out/kind")) == ("", LINES, "1")
