"""Repositories that keep their refs in the reftable format, under a recent git."""

import os
import shutil

import pytest

from tests.harness.hooked import git_picture, shell
from tests.harness.processes import CHECKOUT
from tests.tools.capture.test_repositories import CLONE, COMMIT, ORIGIN, START, TREE, everything

pytestmark = pytest.mark.slow

STASHES = "for n in 1 2 3; do echo $n >> a; git stash -q; done"
CASES = {
    "a branch, a tag and gc": (":", f"git switch -qc n; {COMMIT}; git tag v; git gc -q", COMMIT),
    "the stash": (STASHES, "git stash drop -q stash@{1}", "echo 4 >> a; git stash -q"),
    "a renamed stash": (STASHES, "c=$(git rev-parse stash); git stash drop; git stash store $c"),
    "a stopped cherry-pick": (":", "! git cherry-pick feat"),
    "a renamed remote": (ORIGIN, "git remote rename origin up"),
    "a linked tree": (":", TREE, f"cd wt; git switch -qc n; {COMMIT}"),
    "longer ids": (f"rm -rf .git; git init -q --object-format=sha256; git add .; {COMMIT}", COMMIT),
    "deleted tables": (":", "rm .git/reftable/*.ref"),
    "another format": (":", "git refs migrate --ref-format=files"),
}


@pytest.fixture(autouse=True)
def recent_git(monkeypatch):
    folder = os.environ.get("COUNTERFOIL_TEST_RECENT_GIT") or CHECKOUT / ".ci/recent-git/bin"
    if not shutil.which("git", path=folder):
        pytest.skip("Needs git 2.48 or newer, which .ci/run installs.")
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")
    monkeypatch.setenv("TZ", "IST-5:30")


@pytest.fixture
def project(rig, hooked):
    shell(rig.root, START)
    assert (rig.root / ".git/reftable").is_dir()
    return rig.root


@pytest.mark.parametrize("name", CASES)
def test_it_is_undone_exactly(rig, hooked, project, name):
    shell(project, CASES[name][0])
    before = everything(project)
    for script in CASES[name][1:]:
        hooked.bash(script)
    assert rig.cli_json("rollback", "last", "--yes")["status"] == "recovered"
    assert everything(project) == before


def test_a_later_commit_and_a_later_stash_are_kept(rig, hooked, project):
    shell(project, STASHES)
    stashed = shell(project, "git stash list --format=%H")
    hooked.bash(f"git branch -qD feat; git stash drop -q; {COMMIT}")
    shell(project, "touch m; git add m; git commit -qm mine; echo 1 > m; git stash -q; git gc -q")
    stashed = shell(project, "git rev-parse stash") + stashed
    assert rig.cli_json("rollback", "last", "--yes")["status"] == "recovered"
    assert shell(project, "git stash list --format=%H") == stashed
    assert shell(project, "git log -2 --format=%s; git status -s") == 'Revert "x"\nmine\n'
    assert "refs/heads/feat" in git_picture(project)


def test_an_edit_is_not_undone_on_another_branch(rig, hooked, project):
    hooked.write("src/c", "the agent's\n")
    shell(project, "git commit -qam kept; git switch -q feat")
    rig.cli("rollback", "last", "--yes", exits=3)


def test_a_push_from_a_new_clone_is_named(rig, hooked, project):
    hooked.bash(f"{CLONE}; cd vendor; {COMMIT}; git push -q")
    assert "was pushed to" in rig.cli_json("rollback", "last", "--yes")["not_covered"][0]


@pytest.mark.parametrize("formats", [["files"], ["files", "reftable"]])
@pytest.mark.parametrize("work", [COMMIT, "git branch mine"])
def test_a_change_of_format_is_not_half_undone_after_later_work(
    rig, hooked, project, formats, work
):
    *earlier, last = (f"git refs migrate --ref-format={name}" for name in formats)
    shell(project, "".join(earlier) or ":")
    hooked.bash(last)
    shell(project, work)
    mine = everything(project)
    rig.cli("rollback", "last", "--yes", "--partial", exits=3)
    assert everything(project) == mine
