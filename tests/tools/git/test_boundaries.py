"""The git tools reach no further than the file tools, and give an agent no way to run code."""

import os
import tempfile

import pytest

from counterfoil.tools.git import lookup
from tests.harness.repositories import Person
from tests.tools.git.steps import commit, conflict_of, edit_and_commit, recover


def test_only_a_repository_at_the_roots_is_used(rig):
    rig.configure("[git]\n")
    assert rig.refused("git_status").code == "not_found"
    Person(rig.folder).git("init")
    assert rig.refused("git_log", repo="..").code == "outside_roots"
    (rig.root / "broken/.git").mkdir(parents=True)
    rig.put("broken/.git/HEAD", "")
    assert "top of a working tree" in rig.refused("git_status", repo="broken").text


def test_variables_that_redirect_git_are_dropped(rig, person, monkeypatch):
    other = Person.starting(rig.folder / "other")
    before = other.state()
    with monkeypatch.context() as patched:
        patched.setenv("GIT_DIR", str(other.top / ".git"))
        patched.setenv("GIT_INDEX_FILE", str(other.top / ".git/index"))
        patched.setenv("GIT_AUTHOR_NAME", "From a variable")
        edit_and_commit(rig)
    assert person.git("log", "-1", "--format=%an") == "From a variable" and not person.status()
    assert other.state() == before


def test_a_git_that_the_agent_could_write_is_never_run(rig, person, monkeypatch):
    person.put("bin/git", "#!/bin/sh\nexit 1").chmod(0o755)
    monkeypatch.chdir(rig.root)
    for folder in ("bin", str(rig.root / "bin")):
        monkeypatch.setenv("PATH", folder, prepend=os.pathsep)
    assert rig.call("git_status")["branch"] == "main"


def test_a_missing_git_is_named(rig, person, monkeypatch):
    monkeypatch.setenv("PATH", str(rig.folder))
    assert "git is not on the PATH" in rig.refused("git_status").text
    assert rig.write("a", "1")["status"] == "applied"


def test_counterfoils_own_files_are_neither_shown_nor_committed(rig, person):
    rig.configure('env_file = "project/secrets.env"\n[git]\n')
    rig.state = rig.root / "state"
    person.commit({"secrets.env": "TOKEN=dummy-old\n"})
    person.put("secrets.env", "TOKEN=dummy-new\n")
    rig.write("new", "1")
    told = f"{rig.call('git_status')} {rig.call('git_diff', base='HEAD~')}"
    assert "new" in told and not any(word in told for word in ("dummy", "secrets", "ledger"))
    assert rig.refused("git_commit", message="x", paths=["secrets.env"]).code == "protected_path"
    commit(rig)
    assert person.git("show", "--name-only", "--format=") == "new"
    assert rig.refused("git_add_worktree", branch="copy").code == "protected_path"


@pytest.mark.parametrize("name", ["hooks/pre-commit", ".mcp.json", "team.gitconfig"])
def test_a_branch_brings_in_a_protected_path_only_with_approval(rig, person, name):
    rig.configure('[git]\n[[policy]]\ntool = "*"\nthen = "allow"\n')
    person.on_branch("side", {name: "# changed\n"})
    person.git("config", "core.hooksPath", "hooks")
    person.git("config", "include.path", "../team.gitconfig")
    person.put(".gitattributes", "* -diff\n")
    before = person.state()
    merge = rig.call("git_merge", branch="side")
    assert merge["status"] == "awaiting_approval"
    rig.call("discard_draft", draft=merge["draft"])
    held = rig.call("git_switch", branch="side")
    assert name in held["summary"] and "+# changed" in held["diff"] and person.state() == before
    assert "1 step, 1 file, 10 bytes." in rig.approve().output
    assert person.text(name) == "# changed\n"
    undone = rig.roll_back("last")
    assert person.state() == before
    assert rig.roll_back(undone["run"])["status"] == "awaiting_approval"


def test_an_undo_that_brings_in_a_protected_file_that_was_not_there_waits(rig, person):
    person.git("branch", "side")
    rig.call("git_switch", branch="side")
    person.git("branch", "-f", "main", person.on_branch("later", {".mcp.json": "{}"}))
    assert rig.roll_back("last")["status"] == "awaiting_approval"
    assert not (rig.root / ".mcp.json").exists()


@pytest.mark.parametrize(
    "setting",
    [("core.hooksPath", "../hooks"), ("core.hooksPath", "."), ("include.path", "../../shared")],
)
def test_a_repository_that_obeys_a_writable_file_is_refused(rig, setting):
    rig.configure("[git]\n")
    Person.starting(rig.root / "one").git("config", *setting)
    error = rig.refused("git_commit", repo="one", message="x", paths=["."])
    assert error.code == "protected_path" and "the file tools can write" in error.text


def test_someone_elses_lock_is_left_alone(rig, person, monkeypatch):
    monkeypatch.setattr(lookup, "LOCK_WAIT_SECONDS", 0)
    edit_and_commit(rig)
    lock = person.put(".git/index.lock", "")
    assert rig.refused("git_switch", branch="main").code == "busy"
    assert "index.lock exists" in conflict_of(rig)["reason"]
    lock.unlink()
    recover(rig)


def test_a_server_without_git_does_not_undo_a_commit(rig, person):
    edit_and_commit(rig)
    rig.restart()
    rig.configure("")
    assert "wrong_backend" in conflict_of(rig)["reason"]


def test_the_check_names_what_will_make_calls_wait(rig, person):
    person.commit({".gitattributes": "*.txt filter=x"})
    person.hook("pre-commit", "make lint")
    person.git("config", "filter.x.clean", "sh scripts/clean %f")
    person.git("config", "filter.unused.clean", "sh scripts/clean %f")
    told = " ".join(rig.cli("check", rig.root, "--git").output.split())
    assert "git version" in told and "has hooks. A call that" in told
    assert 'trusted_programs = ["filter.x.*"]' in told and "unused" not in told


def test_what_a_killed_server_left_in_the_temporary_folder_goes(rig, person, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(rig.folder))
    old, new = (Person(rig.folder).put(f"counterfoil-git-{n}/0", "").parent for n in "ab")
    os.utime(old, (0, 0))
    rig.call("git_status")
    assert not old.exists() and new.exists()
