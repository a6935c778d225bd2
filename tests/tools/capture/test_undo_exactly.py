"""What a command destroys comes back exactly, and a person's later work stays."""

import sqlite3
from contextlib import closing

import pytest

from tests.harness.hooked import git_picture, picture, shell

START = """
git init -q -b main; seq 20 > a.txt; seq 5 > b.txt; printf '.env\\nlocal/\\n' > .gitignore
mkdir -p data/empty data/deep local; echo x > data/deep/run.sh; chmod 750 data/deep/run.sh
echo 1 > data/rows.csv; ln -s rows.csv data/latest; echo KEY=1 > data/.env; chmod 600 data/.env
chmod 711 data/deep; echo KEY=2 > .env; echo notes > local/notes
git add -A; git commit -qm first; echo 6 >> b.txt; git commit -qam second; git tag -am v1 v1
git switch -qc side; echo side > side.txt; git add side.txt; git commit -qm side; git switch -q main
for n in 1 2; do echo stashed $n >> b.txt; git stash -q; done
sed -i s/^3$/staged/ a.txt; git add a.txt; sed -i s/^7$/unstaged/ a.txt; echo new > untracked.txt
"""
FORGET = "git reflog expire --expire=now --all; git gc -q --prune=now"
COMMANDS = {
    "rm -rf": "rm -rf data .env",
    "reset --hard": "git reset -q --hard",
    "clean -fdx": "git clean -qfdx",
    "checkout -- .": "git checkout -- .",
    "stash drop": "git stash drop -q stash@{1}",
    "stash clear and gc": f"git stash clear; {FORGET}",
    "stash": "git stash -q -u",
    "branch -D and gc": "git branch -qD side; git reflog expire --expire=now HEAD;"
    "git gc --prune=now",
    "reset to an older commit": "git stash clear; git tag -d v1;"
    f"git reset -q --hard HEAD~; {FORGET}",
    "commit": "git add -A; git commit -qm all",
    "amend": "git commit -q --amend -m again",
    "a new branch": "git switch -qc new; git commit -qam work",
    "a renamed branch": "git branch -m side renamed",
    "modes": "chmod -R go-rwx data; chmod +x b.txt",
    "moves": "mkdir moved; mv data moved/data; mv b.txt c.txt",
    "kinds": "rm -r data; echo file > data; rm b.txt; mkdir b.txt; ln -sf a.txt .env",
}


@pytest.fixture
def project(rig, hooked):
    shell(rig.root, START)
    hooked.prompt("Tidy up")
    return rig.root


def both(top):
    return picture(top), git_picture(top)


@pytest.mark.parametrize(
    "script",
    [*COMMANDS.values(), "rm -rf .git", "rm -rf .git .??* *"],
    ids=[*COMMANDS, "rm -rf .git", "everything"],
)
def test_it_is_undone_exactly_and_can_be_redone(rig, hooked, project, script):
    before = both(project)
    hooked.bash(script)
    after = picture(project), (project / ".git").exists() and git_picture(project)
    undone = rig.cli_json("rollback", "last", "--yes")
    assert (undone["status"], both(project)) == ("recovered", before)
    rig.cli("rollback", undone["run"], "--yes")
    assert (picture(project), (project / ".git").exists() and git_picture(project)) == after
    rig.cli("verify")


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"a new branch", "amend"}))
def test_a_later_edit_and_a_later_commit_are_kept(rig, hooked, project, name):
    files = picture(project)
    hooked.bash(COMMANDS[name])
    shell(project, "sed -i s/^18$/mine/ a.txt; echo own > own.txt; git add own.txt")
    commit = shell(project, "git commit -qm mine own.txt; git rev-parse HEAD").strip()
    assert rig.cli_json("rollback", "last", "--yes")["status"] == "recovered"
    mode, text = files["a.txt"]
    files |= {"a.txt": (mode, text.replace(b"18", b"mine")), "own.txt": (mode, b"own\n")}
    assert picture(project) == files
    shell(project, f"git merge-base --is-ancestor {commit} HEAD; git fsck; git rev-parse side v1")
    assert shell(project, "git stash list").count("\n") == 2
    assert shell(project, "git show HEAD:b.txt").endswith("6\n")
    assert "staged" in shell(project, "git diff --cached") and "unstaged" in shell(
        project, "git diff"
    )


def test_a_new_repository_is_not_mixed_with_the_deleted_one(rig, hooked, project):
    hooked.bash("rm -rf .git data")
    shell(project, "git init -q -b main; git add a.txt; git commit -qm mine")
    mine = git_picture(project)
    assert ".git exists again" in rig.cli("rollback", "last", "--yes", exits=3).output
    rig.cli("rollback", "last", "--yes", "--partial", exits=3)
    assert git_picture(project) == mine and (project / "data/.env").exists()


def test_the_steps_of_one_prompt_are_undone_together(rig, hooked, project):
    before = both(project)
    hooked.write("src/new/a.py", "print(1)\n")
    for script in ("git add -A", "git status", "git commit -qm work", "git switch -q side"):
        hooked.bash(script)
    hooked.bash("echo other > a.txt; git commit -qam other")
    hooked.bash("git merge main", check=False)
    hooked.bash("git status; git checkout --theirs a.txt; git add a.txt; git commit -qm merged")
    hooked.bash("git branch -D main")
    hooked.bash("rm -rf .git")
    assert rig.cli_json("rollback", "last", "--yes")["status"] == "recovered"
    assert both(project) == before and not (project / ".git/MERGE_HEAD").exists()


def test_objects_that_the_person_has_since_pruned_come_back(rig, hooked, project):
    shell(project, "git stash clear")
    before = both(project)
    hooked.bash("git branch -D side; git reset -q --hard")
    shell(project, FORGET)
    rig.cli("rollback", "last", "--yes")
    assert both(project) == before


def test_a_pushed_commit_is_reverted_and_a_pulled_one_is_moved_back_from(rig, hooked, project):
    remote = rig.folder / "remote.git"
    shell(
        project,
        f"git reset -q --hard; git clone -q --bare . {remote}; git remote add origin {remote}",
    )
    hooked.bash("echo 7 >> b.txt; git commit -qam pushed; git push -q origin main")
    done = rig.cli_json("rollback", "last", "--yes")
    assert "was pushed to" in done["not_covered"][0] and "Revert" in shell(project, "git log -1")
    before = shell(project, "git reset -q --hard v1; git rev-parse HEAD")
    hooked.prompt("Update")
    hooked.bash("git pull -q --ff-only origin main")
    rig.cli("rollback", "last", "--yes")
    assert shell(project, "git rev-parse HEAD; git status -s -uno") == before


@pytest.mark.parametrize("mode", ["delete", "wal"])
class TestADatabase:
    @pytest.fixture
    def db(self, rig, hooked, mode):
        with closing(sqlite3.connect(rig.root / "app.db", isolation_level=None)) as db:
            db.executescript(
                f"PRAGMA journal_mode = {mode}; CREATE TABLE t (n); INSERT INTO t VALUES (1)"
            )
            yield db

    def script(self, hooked, sql):
        call = hooked.begin("Bash", command="python migrate.py")
        with closing(sqlite3.connect(hooked.rig.root / "app.db")) as own:
            own.executescript(sql)
        hooked.end(call)

    def test_it_is_restored_under_a_program_that_has_it_open(self, rig, hooked, db):
        self.script(hooked, "DELETE FROM t")
        self.script(hooked, "DROP TABLE t; CREATE TABLE u (n)")
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        rig.put("mine.txt", "mine")
        undone = rig.cli_json("rollback", "last", "--yes")
        assert db.execute("SELECT * FROM t").fetchall() == [(1,)] and rig.text("mine.txt") == "mine"
        rig.cli("rollback", undone["run"], "--yes")
        assert db.execute("SELECT name FROM sqlite_master").fetchall() == [("u",)]

    def test_a_later_edit_and_a_later_commit_are_kept(self, rig, hooked, db):
        shell(rig.root, "git init -q; echo 1 > a; git add a; git commit -qm first")
        self.script(hooked, "DELETE FROM t")
        shell(rig.root, "echo 2 >> a; git commit -qam mine; echo 3 >> a")
        mine = git_picture(rig.root)
        rig.cli("rollback", "last", "--yes")
        assert db.execute("SELECT * FROM t").fetchall() == [(1,)]
        assert (rig.text("a"), git_picture(rig.root)) == ("1\n2\n3\n", mine)

    def test_a_later_row_is_a_conflict_and_stays(self, rig, hooked, db):
        self.script(hooked, "UPDATE t SET n = 2")
        db.execute("INSERT INTO t VALUES (3)")
        assert "app.db was changed since" in rig.cli("rollback", "last", "--yes", exits=3).output
        assert db.execute("SELECT * FROM t").fetchall() == [(2,), (3,)]

    def test_a_checkpoint_is_no_change(self, rig, hooked, db):
        self.script(hooked, "PRAGMA wal_checkpoint(TRUNCATE); VACUUM")
        assert rig.cli_json("log")["effects"] == []

    def test_rows_that_were_only_in_its_log_come_back_after_a_deletion(self, rig, hooked, db):
        hooked.bash("rm -f app.db*")
        db.close()
        rig.cli("rollback", "last", "--yes")
        with closing(sqlite3.connect(rig.root / "app.db")) as again:
            assert again.execute("SELECT * FROM t").fetchall() == [(1,)]


@pytest.mark.parametrize("ledger", ["file", pytest.param("server", marks=pytest.mark.on_postgres)])
def test_observed_effects_can_be_read_moved_and_redone_like_any_other(rig, hooked, project, ledger):
    before = both(project)
    hooked.bash(f"rm -rf data; git stash clear; git branch -D side; git commit -qam all; {FORGET}")
    hooked.write("new.txt", "words")
    rig.configure("[capture]\n")
    after, (run,) = both(project), rig.call("list_runs")["runs"]
    effects = [row["effect"] for row in rig.call("list_effects")["effects"]]
    assert "+words" in rig.cli("show", effects[0]).output
    for effect in effects:
        assert rig.call("show", id=effect)["summary"] in rig.cli("show", effect).output
    verified = rig.cli_json("stats")["writes_verified"]
    assert verified["of"] == len(effects) >= 5
    prompt = rig.portal.call(rig.client.get_prompt, "explain_run", {"run": run["run"]})
    assert "Deleted data" in prompt.messages[0].content.text
    for words in (["reconcile"], ["prune"], ["verify"], ["export", rig.folder / "export"]):
        rig.cli(*words)
    rig.roll_back(rig.roll_back(run["run"])["run"])
    assert both(project) == after

    rig.restart()
    rig.state, rig.ledger = rig.folder / "imported", ""
    rig.cli("import", rig.folder / "export")
    assert "rm -rf data" in rig.cli("rollback", "last", "--yes").output and both(project) == before
