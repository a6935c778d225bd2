import shutil
import subprocess
import sys

import pytest

from tests.harness.copies import live_through
from tests.harness.repositories import LINES, Person
from tests.tools.git.steps import commit, conflict_of, edit_and_commit, recover, residue_of


def test_an_unpushed_tip_is_taken_off_its_branch_and_a_redo_survives_gc(rig, person):
    before = person.state()
    made = edit_and_commit(rig)
    assert made["result"] == {"branch": "main", "commit": person.tip()}
    assert "+bot 2" in rig.call("show", id=made["effect"])["diff"]
    after = person.state()
    undone = recover(rig)
    assert person.state() == before and not undone["residue"]
    person.git("diff-index", "--quiet", "--cached", "HEAD")
    person.git("reflog", "expire", "--expire=now", "--all")
    person.git("gc", "--prune=now")
    recover(rig, undone["run"])
    assert person.state() == after


def test_a_commit_that_was_built_on_is_reverted(rig, person):
    edit_and_commit(rig)
    theirs = person.commit({"a.txt": person.text("a.txt").replace("line 3\n", "mine 3\n")})
    undone = recover(rig)
    assert person.subjects() == ['Revert "Bot"', "Mine", "Bot", "Start"]
    assert person.tip("HEAD~") == theirs and "stays in the history" in residue_of(undone)
    assert person.text("a.txt") == LINES.replace("line 3\n", "mine 3\n") and not person.status()
    recover(rig, undone["run"])
    assert person.tip() == theirs and not person.status()


def test_a_pushed_commit_is_reverted(rig, person, remote):
    pushed = edit_and_commit(rig)["result"]["commit"]
    person.git("push")
    recover(rig)
    assert person.tip("HEAD~") == remote.tip("main") == pushed
    assert person.text("a.txt") == LINES and not person.status()


def test_two_servers_commit_side_by_side_and_one_wound_up(rig, person):
    agents = {name: rig.another_agent() for name in ("one", "two")}
    started = {
        name: [
            agent.start("git_commit", message=name, paths=[str(person.put(f"{name}/{n}", "1"))])
            for n in range(3)
        ]
        for name, agent in agents.items()
    }
    runs = {name: {each.result()["run"] for each in calls} for name, calls in started.items()}
    for run in runs["one"]:
        recover(rig, run)
    assert person.git("ls-files", "one", "two").split() == ["two/0", "two/1", "two/2"]
    assert person.status() == "?? one/0\n?? one/1\n?? one/2"


def test_a_redo_after_later_commits_applies_the_change_again(rig, person):
    edit_and_commit(rig)
    undone = recover(rig)
    person.commit({"b.txt": "mine"})
    recover(rig, undone["run"])
    assert person.subjects() == ['Reapply "Bot"', "Mine", "Start"]
    assert "bot 2" in person.text("a.txt") and not person.status()


def test_a_revert_that_would_conflict_changes_nothing_until_it_is_forced(rig, person):
    made = edit_and_commit(rig)
    person.commit({"a.txt": person.text("a.txt").replace("bot 2", "mine 2")})
    before = person.state()
    assert "a.txt was changed by a later commit" in conflict_of(rig)["reason"]
    rig.cli("rollback", "last", "--yes", exits=3)
    assert person.state() == before
    recover(rig, made["run"], force=["a.txt"])
    assert person.text("a.txt") == LINES and not person.status()
    assert person.subjects()[1] == "Mine"


def test_a_revert_does_not_put_a_file_over_a_later_folder(rig, person):
    rig.call("delete_path", path="a.txt")
    made = commit(rig)
    person.commit({"a.txt/inner": "mine"})
    assert "a.txt/inner" in conflict_of(rig, made["effect"])["reason"]


def test_a_half_staged_file_is_neither_committed_nor_disturbed(rig, person):
    person.edit("mine.py", "line 1\n", "staged\n")
    person.git("add", "mine.py")
    person.edit("mine.py", "line 9\n", "unstaged\n")
    before = person.state()
    rig.write("bot.py", "1\n")
    commit(rig, "bot.py")
    assert person.git("show", "--name-only", "--format=") == "bot.py"
    assert person.status() == "MM mine.py"
    recover(rig)
    assert person.state() == before


@pytest.mark.parametrize("built_on", [False, True])
def test_a_persons_work_that_was_swept_in_is_theirs_again(rig, person, built_on):
    person.edit("mine.py", "line 1\n", "staged\n")
    person.put("intended", "soon")
    person.put("added", "now")
    person.git("add", "mine.py", "added")
    person.git("add", "-N", "intended")
    person.edit("mine.py", "line 9\n", "unstaged\n")
    before = person.state()
    commit(rig)
    assert not person.status()
    if built_on:
        person.git("commit", "--allow-empty", "-m", "Mine")
    person.git("gc", "--prune=now")
    recover(rig)
    assert {**person.state(), "refs": ""} == {**before, "refs": ""}
    assert "staged" in person.git("show", ":mine.py")


def test_what_a_person_stages_later_keeps_their_lines_alone(rig, person):
    edit_and_commit(rig)
    person.edit("a.txt", "line 3\n", "mine 3\n")
    person.git("add", "a.txt")
    recover(rig)
    assert person.status() == "M  a.txt"
    assert person.text("a.txt") == LINES.replace("line 3\n", "mine 3\n")


def scatter(person):
    person.commit({".gitignore": "*.log\n", "was-folder/x": "1", "run": "1", "link": "1"})
    for name in ("new", "debug.log", "deep/er/-n x", "app/[id]/v.tsx", "資料", ":(top)x", "a\nb"):
        person.put(name, name)
    person.put("empty", "")
    if sys.platform == "linux":
        person.put("latin-\udcfc", "1")
    (person.top / "b.txt").unlink()
    (person.top / "run").chmod(0o755)
    (person.top / "link").unlink()
    (person.top / "link").symlink_to("a.txt")
    person.git("rm", "-r", "was-folder")
    person.put("was-folder", "a file")
    (person.top / "mine.py").unlink()
    person.put("mine.py/inner", "a folder")


def test_committing_everything_takes_what_git_would(rig, person):
    scatter(person)
    scatter(twin := Person.starting(rig.folder / "twin"))
    twin.git("add", "--all")
    before = person.state()
    assert "資料" in rig.call("git_diff")["diff"] and rig.call("git_status")["changes"]
    commit(rig)
    assert person.tip("HEAD^{tree}") == twin.git("write-tree") and not person.status()
    recover(rig)
    assert person.state() == before


def test_a_path_is_never_a_glob_or_an_option(rig, person):
    for name in ("[ab].txt", "--amend", "a.txt"):
        person.put(name, "changed")
    commit(rig, "[ab].txt", "--amend", message="--amend\n\nBody")
    assert person.status() == " M a.txt" and person.subjects() == ["--amend", "Start"]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ({"paths": ["."]}, "rejected", "nothing to commit"),
        ({"paths": ["missing"]}, "not_found", "does not exist"),
        ({"paths": ["*.txt"]}, "not_found", "does not exist"),
        ({"paths": ["debug.log"]}, "invalid_arguments", "ignored"),
        ({"paths": ["inner/a.txt"]}, "invalid_arguments", "another repository"),
        ({"paths": ["../elsewhere"]}, "outside_roots", "outside"),
        ({"paths": ["../a.txt"], "repo": "inner"}, "invalid_arguments", "not in the repository"),
        ({"paths": [""]}, "invalid_arguments", "1 character"),
        ({"paths": ["."], "message": " \n"}, "invalid_arguments", "needs some text"),
    ],
)
def test_a_commit_that_makes_no_sense_is_refused(rig, person, arguments, code, words):
    person.commit({".gitignore": "*.log\n"})
    person.put("debug.log", "1")
    Person.starting(rig.root / "inner")
    before = person.state()
    error = rig.refused("git_commit", **{"message": "Bot", **arguments})
    assert (error.code, person.state()) == (code, before) and words in error.text


def test_paths_start_at_the_folder_that_repo_names(rig, person):
    person.put("src/a.txt", "1")
    person.put("a.txt", "2")
    commit(rig, "a.txt", repo="src")
    assert person.status() == " M a.txt"


def test_the_first_commit_of_an_unborn_branch_is_undone(rig):
    rig.configure("[git]\n")
    (person := Person(rig.root)).git("init")
    before = person.state()
    assert rig.call("git_log")["commits"] == []
    assert "no commit yet" in rig.refused("git_create_branch", name="x").text
    rig.write("a", "1")
    commit(rig)
    undone = recover(rig)
    assert person.state() == before
    recover(rig, undone["run"])
    assert person.subjects() == ["Bot"] and not person.status()


def test_a_commit_on_a_branch_that_was_left_is_undone_there_alone(rig, person):
    person.git("branch", "other")
    edit_and_commit(rig)
    person.git("switch", "other")
    person.put("b.txt", "mine")
    recover(rig)
    assert person.subjects("main") == ["Start"] and person.status() == " M b.txt"


def test_a_commit_that_a_person_has_reset_or_amended(rig, person):
    first = edit_and_commit(rig)
    person.git("reset", "--soft", "HEAD~")
    recover(rig, first["run"])
    assert person.subjects() == ["Start"] and not person.status()
    edit_and_commit(rig)
    person.put("b.txt", "mine")
    person.git("commit", "--amend", "-am", "Ours")
    recover(rig)
    assert (person.text("a.txt"), person.text("b.txt"), person.status()) == (LINES, "mine", "")


def test_a_branch_that_another_worktree_has_is_not_moved_under_it(rig, person):
    made = edit_and_commit(rig)
    person.git("switch", "--detach")
    person.git("worktree", "add", rig.folder / "theirs", "main")
    assert "checked out in" in conflict_of(rig, made["effect"])["reason"]


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="Needs ssh-keygen.")
def test_commits_and_reverts_are_signed_if_git_is_set_to(rig, person):
    key = rig.folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    for name, value in (("gpg.format", "ssh"), ("user.signingKey", key), ("commit.gpgSign", "on")):
        person.git("config", name, value)
    edit_and_commit(rig)
    person.commit({"b.txt": "mine"})
    recover(rig)
    assert all("gpgsig" in person.git("cat-file", "commit", each) for each in ("HEAD", "HEAD~2"))


def test_the_kept_commit_is_let_go_once_its_undo_has_expired(rig, person):
    edit_and_commit(rig)
    recover(rig)
    rig.call("git_create_branch", name="one")
    assert person.git("for-each-ref", "refs/counterfoil")
    live_through(rig, days=31)
    rig.call("git_create_branch", name="two")
    assert not person.git("for-each-ref", "refs/counterfoil")


@pytest.mark.on_sqlite
def test_a_ledger_that_has_moved_lets_go_of_its_own_kept_commits_and_no_others(rig, person):
    edit_and_commit(rig)
    recover(rig)
    anothers = f"refs/counterfoil/undone/{'0' * 8}-{'0' * 64}"
    person.git("update-ref", anothers, "HEAD")
    rig.restart()
    exported = rig.cli("export", "-").stdout_bytes
    rig.state = rig.folder / "moved"
    rig.cli("import", "-", answer=exported)

    def kept_after_an_effect(name):
        rig.call("git_create_branch", name=name)
        return person.git("for-each-ref", "--format=%(refname)", "refs/counterfoil").split()

    assert len(kept_after_an_effect("one")) == 2
    live_through(rig, days=31)
    assert kept_after_an_effect("two") == [anothers]


def test_a_file_that_was_unstaged_for_good_leaves_the_commit_and_stays_on_disk(rig, person):
    person.git("rm", "--cached", "b.txt")
    person.put(".gitignore", "b.txt\n")
    before = person.state()
    commit(rig)
    assert not person.git("ls-tree", "HEAD", "b.txt") and not person.status()
    recover(rig)
    assert person.state() == before


def test_a_mode_that_only_the_index_can_hold_is_committed(rig, person):
    person.git("config", "core.fileMode", "false")
    person.put("new.sh", "1")
    person.git("add", "--chmod=+x", "a.txt", "new.sh")
    before = person.state()
    commit(rig)
    assert person.git("ls-tree", "HEAD").count("100755") == 2 and not person.status()
    recover(rig)
    assert person.state() == before


@pytest.mark.parametrize("where", ["untracked", "address", "unreachable", "nowhere"])
def test_a_push_that_left_no_tracking_branch_is_asked_after(rig, person, remote, where):
    # As in a shallow clone.
    person.git("remote", "set-branches", "origin", "main")
    person.git("switch", "-c", "side")
    edit_and_commit(rig)
    if where == "address":
        person.git("remote", "remove", "origin")
        person.git("push", "-u", remote.top, "side")
    elif where != "nowhere":
        person.git("push", "origin", "side")
    if where == "unreachable":
        remote.top.rename(rig.folder / "away")
    recover(rig)
    assert person.subjects()[:-1] == ([] if where == "nowhere" else ['Revert "Bot"', "Bot"])


def test_a_file_that_a_later_commit_removed_does_not_come_back_with_its_revert(rig, person):
    for name in ("x", "y"):
        rig.put(name, name)
    first = rig.call("git_commit", message="Add", paths=["x", "y"], run=rig.begin())
    (rig.root / "x").unlink()
    later = rig.call("git_commit", message="Remove", paths=["x"], run=rig.begin())
    for each in (first, later):
        recover(rig, each["run"])
        assert not person.git("ls-tree", "HEAD", "x", "y")
