"""A person's later work that relies on a remote, a setting or a branch which an undo changes."""

import pytest

from tests.harness.hooked import shell
from tests.tools.capture.test_repositories import COMMIT, ORIGIN, START, SUB, TREE, everything

pytestmark = pytest.mark.slow

UP = "git remote add up ../up.git; git fetch -q up"
TRACK = "git branch -q --track mine {}/feat"
RELYING = {
    "added": (":", UP, TRACK.format("up"), "The branch mine"),
    "renamed": (ORIGIN, "git remote rename origin up", TRACK.format("up"), "The branch mine"),
    "redirected": (ORIGIN, "git remote set-url origin ../x", TRACK.format("origin"), "branch mine"),
    "pushed to": (":", UP, "git config remote.pushDefault up", "remote.pushdefault"),
    "adjusted": (":", UP, "git config remote.up.prune true", "remote.up.prune"),
    "replaced": (ORIGIN, "git remote remove origin", "git remote add origin ../x", "origin.url"),
}


@pytest.fixture
def project(rig, hooked):
    shell(rig.root, START)
    return rig.root


def remotes(top):
    return shell(top, "git config --local -l; git for-each-ref refs/remotes")


@pytest.mark.parametrize("name", RELYING)
def test_a_remote_that_a_person_relies_on_stays_with_its_refs(rig, hooked, project, name):
    start, script, work, named = RELYING[name]
    shell(project, start)
    hooked.bash(f"{script}; touch b")
    shell(project, work)
    mine = remotes(project)
    assert named in rig.cli("rollback", "last", "--yes", exits=3).output
    rig.cli("rollback", "last", "--yes", "--partial", exits=3)
    assert remotes(project) == mine and not (project / "b").exists()


def test_forcing_a_remote_away_names_the_branch_and_can_be_redone(rig, hooked, project):
    hooked.bash(UP)
    shell(project, TRACK.format("up"))
    mine = shell(project, "git rev-parse mine@{upstream}")
    done = rig.cli_json("rollback", "last", "--yes", "--force", ".git/config")
    assert "The branch mine" in str(done["residue"])
    assert shell(project, "git remote; git branch -r") == ""
    rig.cli("rollback", done["run"], "--yes")
    assert shell(project, "git rev-parse mine@{upstream}") == mine


def test_keeping_the_settings_keeps_their_remotes_refs(rig, hooked, project):
    hooked.bash(f"{UP}; touch b")
    made = remotes(project)
    rig.cli("rollback", "last", "--yes", "--keep", ".git/config")
    assert remotes(project) == made and not (project / "b").exists()


@pytest.mark.parametrize("separator", [";", "\n"])
def test_the_agents_own_tracking_is_no_conflict(rig, hooked, project, separator):
    before = everything(project)
    steps = (
        UP,
        "git push -qu up main",
        TRACK.format("up"),
        "git branch -q a1; git branch -qt a2 a1",
    )
    for script in separator.join(steps).split("\n"):
        hooked.bash(script)
    assert rig.cli_json("rollback", "last", "--yes")["status"] == "recovered"
    assert everything(project) == before


@pytest.mark.parametrize(
    ("script", "work"),
    [
        ("git config user.name Agent", "git config user.email me@example.com"),
        ("git config core.abbrev 9", "git config core.eol lf"),
        (UP, "git remote add mine ../up.git; git fetch -q mine"),
        (UP, "git fetch -q ../up.git feat:mine"),
    ],
)
def test_a_persons_other_settings_keep_their_meaning(rig, hooked, project, script, work):
    shell(project, "cp -a . ../alone")
    hooked.bash(script)
    for top in (project, rig.folder / "alone"):
        shell(top, work)
    assert rig.cli_json("rollback", "last", "--yes")["status"] == "recovered"
    assert remotes(project) == remotes(rig.folder / "alone")


def test_a_plan_says_that_later_fetches_go_with_their_remote(rig, hooked, project):
    hooked.bash("git remote add up ../up.git")
    shell(project, "git fetch -q up; git tag mine up/feat")
    assert "that a later fetch" in rig.cli("rollback", "last", "--yes").output
    assert shell(project, "git fsck; git branch -r; git log -1 --format=%s mine") == "feat\n"


def test_a_branch_that_a_persons_branch_tracks_stays(rig, hooked, project):
    hooked.bash("git branch base")
    shell(project, "git branch -q --track mine base")
    shown = rig.cli("rollback", "last", "--yes").output
    assert "mine tracks it" in shown and "already gone" not in shown
    assert shell(project, "git rev-parse --abbrev-ref mine@{upstream}") == "base\n"


def test_a_branch_that_a_person_has_published_stays(rig, hooked, project):
    shell(project, ORIGIN)
    hooked.bash("git branch n; git branch -qt own origin/feat")
    shell(project, "git push -qu origin n")
    assert "given an upstream since" in rig.cli("rollback", "last", "--yes").output
    assert shell(project, "git branch --format='%(refname:short)' -l n own") == "n\n"


def test_the_deletion_of_branches_that_track_others_can_be_redone(rig, hooked, project):
    shell(project, "git branch -qt one feat")
    hooked.bash("git branch -qD one feat")
    after = everything(project)
    rig.cli("rollback", rig.cli_json("rollback", "last", "--yes")["run"], "--yes")
    assert everything(project) == after


@pytest.mark.parametrize("work", [":", "git -C sub branch mine"])
def test_a_submodules_checkout_goes_whole_or_stays_whole(rig, hooked, project, work):
    shell(project, f"{SUB}; git submodule -q deinit sub; rm -rf .git/modules")
    before = everything(project)
    hooked.bash("git -c protocol.file.allow=always submodule -q update --init")
    shell(project, work)
    wanted, status = (before, 0) if work == ":" else (everything(project), 3)
    rig.cli("rollback", "last", "--yes", "--partial", exits=status)
    assert everything(project) == wanted


@pytest.mark.parametrize("work", ["git switch -q w", "git branch -qD w"])
def test_a_removed_tree_does_not_return_to_a_branch_that_is_taken_or_gone(
    rig, hooked, project, work
):
    shell(project, TREE)
    hooked.bash("git worktree remove wt")
    shell(project, work)
    assert "The working tree's branch, w," in rig.cli("rollback", "last", "--yes", exits=3).output
    rig.cli("rollback", "last", "--yes", "--partial", exits=3)
    assert shell(project, "git worktree list").count("\n") == 1
    assert not (project / "wt").exists()
    rig.cli("restore", str(project / "wt/src/c"), "--before", "last", "--yes")
    assert rig.text("wt/src/c") == "c\n" and not (project / "wt/.git").exists()


@pytest.mark.parametrize(
    ("start", "script", "work"),
    [
        (TREE, "rm -rf wt", "git worktree prune"),
        (TREE, "git worktree remove wt", "git worktree add -q ../wt -b mine"),
        (TREE, "git worktree remove wt", "git clone -q ../up.git wt"),
        (SUB, "git submodule -q deinit sub", "rm -rf .git/modules"),
    ],
)
def test_a_tree_and_its_git_folder_do_not_return_without_each_other(
    rig, hooked, project, start, script, work
):
    shell(project, start)
    hooked.bash(script)
    shell(project, work)
    asked = "find . -name .git -o -name gitdir | sort; git worktree list; git status >/dev/null"
    mine = shell(project, asked)
    rig.cli("rollback", "last", "--yes", "--partial", exits=3)
    assert shell(project, asked) == mine


def test_a_removed_git_folder_is_not_mixed_into_a_new_one(rig, hooked, project):
    shell(project, "git clone -q --bare ../up.git copy.git; git -C copy.git tag old")
    hooked.bash("rm -rf copy.git")
    shell(project, "git init -q --bare -b mine copy.git")
    rig.cli("rollback", "last", "--yes", "--partial", exits=3)
    assert shell(project, "git -C copy.git for-each-ref") == ""


def test_a_repository_with_a_submodule_returns_before_its_linked_tree(rig, hooked, project):
    shell(project, f"{SUB}; git clone -q . main; cd main; git worktree add -q ../wt")
    shell(project / "main", "git -c protocol.file.allow=always submodule -q update --init")
    before = everything(project)
    hooked.bash("rm -rf main wt")
    done = rig.cli_json("rollback", "last", "--yes")
    assert done["status"] == "recovered" and everything(project) == before
    rig.cli("rollback", done["run"], "--yes")
    assert not (project / "main").exists() and not (project / "wt").exists()


def test_the_files_of_a_pruned_tree_can_be_had_without_git(rig, hooked, project):
    shell(project, TREE)
    hooked.bash("rm -rf wt")
    shell(project, "git worktree prune")
    assert "Keep wt/.git" in rig.cli("rollback", "last", "--yes", exits=3).output
    rig.cli("rollback", "last", "--yes", "--keep", "wt/.git")
    assert sorted(path.name for path in (project / "wt").iterdir()) == ["a", "src"]


def test_a_tree_that_had_lost_its_git_folder_returns_as_it_was(rig, hooked, project):
    shell(project, TREE)
    before = everything(project)
    hooked.bash("rm -rf .git/worktrees")
    hooked.bash("rm -rf wt")
    assert rig.cli_json("rollback", "last", "--yes")["status"] == "recovered"
    assert everything(project) == before


@pytest.mark.parametrize(
    ("script", "status"),
    [("git sparse-checkout set src", 3), ("git config extensions.worktreeConfig true", 0)],
)
def test_a_persons_settings_for_one_tree_stay_in_force(rig, hooked, project, script, status):
    hooked.bash(script)
    shell(project, "git config --worktree mine.key 1")
    done = rig.cli("rollback", "last", "--yes", "--partial", exits=status)
    assert ".git/config.worktree needs it" in done.output
    assert shell(project, "git config mine.key") == "1\n"


def test_a_conflict_does_not_show_the_password_in_a_settings_name(rig, hooked, project):
    setting = "git config url.https://me:hunter22@example.com/.insteadOf"
    shell(project, f"echo '{setting} $1' > ../set")
    hooked.bash("sh ../set a:")
    shell(project, "sh ../set b:")
    shown = rig.cli("rollback", "last", "--yes", exits=3).output
    assert "example.com/.insteadof" in shown and "hunter22" not in shown


@pytest.mark.parametrize("how", ["--depth=1", "--filter=blob:none"])
def test_what_a_partial_fetch_brought_stays_readable(rig, hooked, project, how):
    shell(project, "git clone -q ../up.git ../other; git remote add origin file://$PWD/../other")
    shell(rig.folder / "other", f"{COMMIT}; {COMMIT}; git config uploadpack.allowFilter true")
    hooked.bash(f"git fetch -q {how} origin main; touch b")
    shell(project, "git branch mine FETCH_HEAD")
    rig.cli("rollback", "last", "--yes")
    assert shell(project, "git log mine >/dev/null; git show mine:a").endswith("x\nx\n")


def test_history_that_a_shallow_fetch_only_hid_comes_back(rig, hooked, project):
    shell(project, "git remote add origin file://$PWD/../up.git; git fetch -q")
    hooked.bash("git fetch -q --depth=1")
    rig.cli("rollback", "last", "--yes")
    assert shell(project, "git rev-list --count main") == "2\n"


@pytest.mark.parametrize(
    ("script", "work", "status"),
    [
        (TREE, "git worktree add -q mine -b m", 0),
        (SUB.partition(";")[0], SUB.partition(";")[0].replace("git sub", "git mine"), 3),
    ],
)
def test_a_persons_own_tree_or_submodule_outlives_the_agents(
    rig, hooked, project, script, work, status
):
    hooked.bash(script)
    shell(project, work)
    asked = "git -C mine status -sb; git -C mine fsck; git submodule status mine 2>&1 || :"
    mine = shell(project, asked)
    rig.cli("rollback", "last", "--yes", "--partial", exits=status)
    assert shell(project, asked) == mine
    assert not any((project / name).exists() for name in ("wt", "sub"))


def test_a_file_of_a_deleted_repository_can_be_restored_alone(rig, hooked, project):
    shell(project, "git clone -q ../up.git vendor")
    hooked.bash("rm -rf vendor")
    rig.cli("restore", str(project / "vendor/a"), "--before", "last", "--yes")
    assert rig.text("vendor/a") == rig.text("a")
