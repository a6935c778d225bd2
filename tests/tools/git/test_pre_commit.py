"""The real `pre-commit`, which stashes a person's other changes while its hooks run."""

import json
import subprocess
import sys

import pytest

from tests.tools.git.steps import WITH_HOOKS, commit, recover


@pytest.fixture
def install(rig, person, monkeypatch):
    """Install one local hook, and leave a person's staged and unstaged work lying about."""
    monkeypatch.setenv("PRE_COMMIT_HOME", str(rig.folder / "pre-commit"))
    rig.configure(WITH_HOOKS)

    def install(script):
        hook = {"id": "one", "name": "one", "language": "system", "entry": f"sh -c '{script}'"}
        settings = {"repos": [{"repo": "local", "hooks": [hook]}]}
        person.commit({".pre-commit-config.yaml": json.dumps(settings)})
        command = [sys.executable, "-m", "pre_commit", "install"]
        subprocess.run(command, cwd=person.top, check=True, capture_output=True)
        person.edit("b.txt", "line 1\n", "staged\n")
        person.git("add", "b.txt")
        person.edit("mine.py", "line 1\n", "unstaged\n")
        return person.state()

    return install


def test_a_file_that_is_stashed_and_put_back_is_no_residue(rig, person, install):
    before = install("! grep unstaged mine.py")
    rig.write("new", "1")
    assert "residue" not in commit(rig, "new")
    assert not recover(rig).get("residue") and person.state() == before


def test_a_refusal_after_a_stash_has_changed_nothing(rig, person, install):
    before = install("exit 1")
    person.put("new", "1")
    assert rig.refused("git_commit", message="x", paths=["new"]).code == "rejected"
    (person.top / "new").unlink()
    assert person.state() == before


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot interrupt a process.")
def test_a_stash_is_put_back_when_the_hook_is_stopped(rig, person, install):
    before = install("touch ../started; sleep 600")
    rig.configure(WITH_HOOKS.replace("[git]", '[git]\ntimeout = "8s"'))
    rig.write("new", "1")
    assert rig.refused("git_commit", message="x", paths=["new"]).code == "rejected"
    assert (rig.folder / "started").exists()
    recover(rig)
    assert person.state() == before
