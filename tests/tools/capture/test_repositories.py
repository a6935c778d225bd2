"""Git's harder cases: conflicts, flags, remotes, new repositories, submodules and linked trees."""

import pytest

from tests.harness.hooked import git_picture, picture, shell

pytestmark = pytest.mark.slow

START = """
git init -q --template= -b main; seq 9 > a; mkdir src; echo c > src/c; git add .; git commit -qm one
git switch -qc feat; sed -i s/3/feat/ a; git commit -qam feat; git switch -q main
sed -i s/3/main/ a; git commit -qam main; git clone -q --bare --template= . ../up.git
"""
SUB = "git -c protocol.file.allow=always submodule -q add $PWD/../up.git sub; git commit -qm sub"
TREE = "git worktree add -q wt -b w"
CLONE = "git clone -q --template= ../up.git vendor"
COMMIT = "echo x >> a; git commit -qam x"
RESOLVE = "echo r > a; git add a; GIT_EDITOR=true git rebase --continue"
ORIGIN = "git remote add origin ../up.git; git fetch -q; git remote set-head origin main"
SLOW = pytest.mark.slow
CASES = {
    "rebase, abort": ("git switch -q feat", "! git rebase main", "git rebase --abort"),
    "rebase, continue": ("git switch -q feat", "! git rebase main", RESOLVE),
    "rebase, skip": ("git switch -q feat", "! git rebase main", "git rebase --skip"),
    "a person's merge, aborted": ("! git merge feat", "git merge --abort"),
    "sparse checkout": (":", "git sparse-checkout set docs"),
    "sparse checkout ended": ("git sparse-checkout set docs", "git sparse-checkout disable"),
    "flags": (
        "git update-index --skip-worktree a; echo local >> a; touch n; git add -N n",
        "git update-index --no-skip-worktree a; git add a n",
        "git update-index --assume-unchanged a src/c",
    ),
    "a branch in a branch's place": ("git branch fix", "git branch -D fix; git branch fix/one"),
    "the current branch moved down": (":", "git branch -m main/one"),
    "init, commit": ("rm -rf .git", "git init -q; git add .; git commit -qm one", COMMIT),
    "clone, commit": (":", CLONE, f"cd vendor; {COMMIT}; git switch -q feat"),
    "clone, commit, delete": (":", CLONE, f"cd vendor; {COMMIT}", "rm -rf vendor"),
    "a new tree, commit": (":", TREE, f"cd wt; {COMMIT}"),
    "a new submodule, commit": (":", SUB, f"cd sub; {COMMIT}"),
    "a moved submodule": (SUB, f"mkdir lib; git mv sub lib/sub; cd lib/sub; {COMMIT}"),
    "in a submodule": (f"{SUB}; git -C sub branch my", "cd sub; git branch -D my; git rm -q a"),
    "a submodule put away": (SUB, "git submodule -q deinit sub; git rm -q sub"),
    "a renamed remote": (f"{ORIGIN}; git pack-refs --all", "git remote rename origin up"),
    "a remote moved down": (ORIGIN, "git remote rename origin up; git remote rename up origin/a"),
    "a removed remote": (ORIGIN, "git remote remove origin"),
    "a new remote, fetch": (":", "git remote add up ../up.git", "git fetch -q up"),
    "fetch --prune": (f"{ORIGIN}; git -C ../up.git branch -qD feat", "git fetch -q --prune"),
    "a pruned commit, gc": (
        f"{ORIGIN}; git -C ../up.git branch -qD feat; git branch -qD feat",
        "git remote prune origin; git reflog expire --expire=now --all; git gc -q --prune=now",
    ),
    "set-head": (ORIGIN, "git remote set-head origin feat", "git remote set-head origin -d"),
    "a moved tree": (TREE, "git worktree move wt wt2"),
    "in a tree": (TREE, "cd wt; git rm -q src/c", f"cd wt; git switch -qc n; {COMMIT}"),
    "a removed tree": (TREE, f"cd wt; {COMMIT}", "git worktree remove wt; git branch -D w"),
    "a tree used and removed": (TREE, f"cd wt; {COMMIT}; cd ..; git worktree remove wt"),
}
QUICK = (
    *("rebase, abort", "flags", "sparse checkout", "the current branch moved down"),
    *("init, commit", "a new tree, commit", "a moved submodule", "a renamed remote"),
)


@pytest.fixture
def project(rig, hooked):
    shell(rig.root, START)
    return rig.root


def everything(top):
    trees = sorted(path.parent for path in top.rglob(".git"))
    asked = "git status; git config --local -l; git worktree list"
    asked += "; git for-each-ref refs/remotes --format='%(refname) %(objectname) %(symref)'"
    return picture(top), {tree: (git_picture(tree), shell(tree, asked)) for tree in trees}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else SLOW) for name in CASES]
)
def test_it_is_undone_exactly_and_can_be_redone(rig, hooked, project, name):
    shell(project, CASES[name][0])
    before = everything(project)
    for script in CASES[name][1:]:
        hooked.bash(script)
    after = everything(project)
    undone = rig.cli_json("rollback", "last", "--yes")
    assert (undone["status"], everything(project)) == ("recovered", before)
    rig.cli("rollback", undone["run"], "--yes")
    assert everything(project) == after


@pytest.mark.parametrize(
    ("script", "work"),
    [
        ("git init -q vendor", "touch m; git add m; git commit -qm mine"),
        (CLONE, "git branch mine"),
        pytest.param(CLONE, "echo m > m; git add m; rm m", marks=SLOW),
        pytest.param(CLONE, "git worktree add -q --detach ../../mine", marks=SLOW),
        pytest.param(CLONE, "git remote add mine ../mine", marks=SLOW),
        pytest.param(
            "git worktree add -q vendor -b w", "git commit --allow-empty -m m; git rm a", marks=SLOW
        ),
        pytest.param("git init -q --bare vendor", "git -C .. push vendor main", marks=SLOW),
    ],
)
def test_a_new_repository_that_a_person_has_worked_in_stays_whole(
    rig, hooked, project, script, work
):
    hooked.bash(script)
    shell(project / "vendor", work)
    asked = "git fsck --no-dangling 2>&1; git for-each-ref; git ls-files -s; git config -l"
    mine = picture(project), shell(project / "vendor", asked)
    assert "Someone has worked in" in rig.cli("rollback", "last", "--yes", exits=3).output
    rig.cli("rollback", "last", "--yes", "--partial", exits=3)
    assert (picture(project), shell(project / "vendor", asked)) == mine


def test_a_forced_removal_of_a_repository_saves_all_of_it(rig, hooked, project):
    hooked.bash(CLONE)
    shell(project / "vendor", "git commit -q --allow-empty -m mine")
    mine = everything(project)
    undone = rig.cli_json("rollback", "last", "--yes", "--force", "vendor")
    assert not (project / "vendor").exists()
    rig.cli("rollback", undone["run"], "--yes")
    assert everything(project) == mine


def test_looking_at_a_new_repository_is_no_work(rig, hooked, project):
    hooked.bash(CLONE)
    shell(project / "vendor", "touch -d 2020-01-01 a; git status; git fetch; git gc -q")
    assert rig.cli_json("rollback", "last", "--yes")["status"] == "recovered"
    assert not (project / "vendor").exists()


def test_a_branch_that_was_deleted_on_the_remote_is_put_back_only_here(rig, hooked, project):
    shell(project, "git remote add origin ../up.git; git fetch -q")
    hooked.bash("touch b; git push -q origin --delete feat")
    (note,) = rig.cli_json("rollback", "last", "--yes")["not_covered"]
    assert "origin/feat is put back only here" in note and "feat" in shell(project, "git branch -r")


def test_what_was_pushed_under_a_remotes_new_name_goes_back_to_its_old_one(rig, hooked, project):
    shell(project, f"{ORIGIN}; {COMMIT}; git push -q origin main")
    hooked.bash("git remote rename origin up")
    shell(project, f"{COMMIT}; git push -q up main main:new")
    assert rig.cli_json("rollback", "last", "--yes").get("not_covered") is None
    assert "up/" not in shell(project, "git branch -r")
    assert len(set(shell(project, "git rev-parse main origin origin/main origin/new").split())) == 1


@pytest.mark.parametrize(
    "scripts",
    [
        (CLONE, f"cd vendor; {COMMIT}", "git -C vendor push -q"),
        (f"{CLONE}; cd vendor; {COMMIT}; git push -q",),
        pytest.param(
            (CLONE, f"cd vendor; {COMMIT}; git push -q", f"cd vendor; {COMMIT}"), marks=SLOW
        ),
        pytest.param(
            (CLONE, "git -C vendor switch -qc n", f"cd vendor; {COMMIT}; git push -qu origin n"),
            marks=SLOW,
        ),
    ],
)
def test_a_clone_that_was_pushed_from_is_removed_and_the_push_is_named(
    rig, hooked, project, scripts
):
    before = everything(project)
    for script in scripts:
        hooked.bash(script)
    pushed = shell(project, "git -C ../up.git for-each-ref")
    done = rig.cli_json("rollback", "last", "--yes")
    assert everything(project) == before and "was pushed to" in done["not_covered"][0]
    assert shell(project, "git -C ../up.git for-each-ref") == pushed


def test_a_bare_repository_in_the_project_keeps_objects_that_a_later_push_needs(
    rig, hooked, project
):
    shell(project, "git clone -q --bare --template= . in.git")
    hooked.bash(f"{COMMIT}; git push -q in.git main")
    shell(project, "git push -q in.git main:mine")
    rig.cli("rollback", "last", "--yes")
    assert shell(project, "cd in.git; git fsck; git log -1 --format=%s main") == "main\n"


def test_a_linked_tree_outside_the_project_is_named_and_left_alone(rig, hooked, project):
    shell(project, "git worktree add -q --detach ../other")
    hooked.bash("touch b; cd ../other; git rm -q a")
    (note,) = rig.cli_json("rollback", "last", "--yes")["not_covered"]
    assert "outside the project" in note and shell(project, "git -C ../other status -s") == "D  a\n"


@pytest.fixture(params=["linked", pytest.param("submodule", marks=SLOW)])
def attached(request, rig, hooked):
    """A project whose git folder is outside it."""
    (main := rig.folder / "main").mkdir()
    if request.param == "linked":
        shell(main, f"{START} git worktree add -q ../project -b work")
    else:
        shell(main, f"{START} git clone -q --separate-git-dir ../apart . ../project")
        shell(rig.root, "git remote remove origin; git branch feat HEAD~; git switch -qc work")
    shell(rig.root, ORIGIN)
    return rig.root


@pytest.mark.parametrize(
    "scripts",
    [
        ("git rm -q src/c", COMMIT, "git branch -qD feat"),
        pytest.param((f"git switch -qc n; {COMMIT}", "git switch -q feat"), marks=SLOW),
        pytest.param(("git reset -q --hard HEAD~; git status; git pack-refs --all",), marks=SLOW),
    ],
)
def test_a_repository_outside_the_project_is_undone_by_meaning(rig, hooked, attached, scripts):
    shell(attached, "echo staged > s; git add s; git tag v1")
    before = everything(attached)
    for script in scripts:
        hooked.bash(script)
    after = everything(attached)
    undone = rig.cli_json("rollback", "last", "--yes")
    assert (undone["status"], undone.get("not_covered")) == ("recovered", None)
    assert everything(attached) == before
    rig.cli("rollback", undone["run"], "--yes")
    assert everything(attached) == after


def test_the_rest_of_a_repository_outside_the_project_is_named_and_left(rig, hooked, attached):
    hooked.bash(f"{COMMIT}; git push -q origin work; git branch -f feat; git config a.b c")
    pushed, rest = rig.cli_json("rollback", "last", "--yes")["not_covered"]
    assert (
        "origin/work was pushed" in pushed and "feat (which was at" in rest and "settings" in rest
    )
    assert shell(attached, "git log -1 --format=%s; git status -s") == 'Revert "x"\n'
    assert shell(attached, "git log -1 --format=%s feat; git config a.b") == "x\nc\n"


def test_an_operation_in_a_repository_outside_the_project_is_only_named(rig, hooked, attached):
    shell(attached, "git fetch -q origin")
    hooked.bash("! git merge origin/feat")
    (note,) = rig.cli_json("rollback", "last", "--yes", "--dry-run")["not_covered"]
    assert "Git's index changed" in note
