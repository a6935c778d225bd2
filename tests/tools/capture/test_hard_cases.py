"""What a scan saves, what it leaves, and how it says so."""

import json
import os
import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.harness.hooked import Hooked, picture, shell


def summaries(rig):
    return sorted(row["summary"] for row in rig.cli_json("log", "--limit", "1000")["effects"])


def test_a_rewrite_that_puts_the_time_back_is_seen(rig, hooked):
    shell(rig.root, "mkdir -p deep/er; printf 1 > deep/er/a; touch -d 2020-01-01 deep/er/a")
    shell(rig.root, "sleep 0.02")
    hooked.bash("sleep 0.02; printf 2 1<> deep/er/a; touch -d 2020-01-01 deep/er/a")
    assert summaries(rig) == ["Changed deep/er/a"]


def test_only_folders_that_are_shown_to_be_regenerable_are_skipped(rig, hooked):
    folders = ["node_modules", "venv", "build", "kept/node_modules", "plain/__pycache__", "tagged"]
    shell(
        rig.root,
        f"git init -q; for f in {' '.join(folders)}; do mkdir -p $f/in; echo 1 > $f/in/a; done;"
        "touch venv/pyvenv.cfg tagged/CACHEDIR.TAG;"
        "printf 'node_modules/\\nbuild/\\n' > .gitignore; git add -f kept tagged",
    )
    hooked.bash(f"for f in {' '.join(folders)}; do rm $f/in/a; done")
    done = rig.cli_json("rollback", "last", "--yes")
    assert [name for name in folders if not (rig.root / name / "in/a").exists()] == folders[:2]
    assert [note.partition(": ")[2].split()[0] for note in done["not_covered"]] == folders[:2]


def test_a_marker_that_a_command_adds_hides_nothing(rig, hooked):
    rig.put("data/a", "1")
    hooked.bash("touch data/CACHEDIR.TAG")
    hooked.bash("rm data/a")
    rig.cli("rollback", "last", "--yes")
    assert os.listdir(rig.root / "data") == ["a"]


def test_a_folder_that_stops_being_regenerable_is_not_taken_for_new(rig, hooked):
    rig.put("env/pyvenv.cfg", "")
    rig.put("env/precious", "1")
    hooked.bash("rm env/pyvenv.cfg; touch other")
    assert "env was changed" in rig.cli("rollback", "last", "--yes").output
    assert rig.text("env/precious") == "1"


def test_a_file_too_large_to_save_is_named_and_never_removed(rig, no_clones):
    rig.configure('[capture]\nmax_file = "1kB"')
    for name in ("grows", "gone", "moved"):
        rig.put(name, "x" * 2000)
    Hooked(rig).bash_told(
        "echo more >> grows; rm gone; mv moved there; seq 1000 > new; touch small"
    )
    done = rig.cli_json("rollback", "last", "--yes", exits=3)
    stays = sorted(
        step["summary"].split(",")[0] for step in done["steps"] if step["action"] == "stays"
    )
    assert (done["status"], stays) == (
        "partly_recovered",
        ["Changed grows", "Created new", "Deleted gone"],
    )
    assert sorted(os.listdir(rig.root)) == ["grows", "moved", "new"]


@pytest.mark.parametrize("limit", ['max_size = "10B"', "max_entries = 3", "home"])
def test_a_tree_that_is_too_much_is_refused_aloud_and_edits_are_still_saved(
    rig, limit, monkeypatch
):
    if limit == "home":
        monkeypatch.setenv("HOME", str(rig.root))
    else:
        rig.configure(f"[capture]\n{limit}")
    for name in "abcdef":
        rig.put(name, "123")
    hooked = Hooked(rig)
    call = hooked.call("Bash", command="rm a")
    assert "cannot be undone" in hooked.send("PreToolUse", **call)["systemMessage"]
    os.unlink(rig.root / "a")
    hooked.end(call)
    assert "The last try failed" in rig.cli("status").output
    assert hooked.write("b", "4") == {}
    done = rig.cli_json("rollback", "last", "--yes")
    assert rig.text("b") == "123" and done["not_covered"][0].startswith(
        "rm a: What it changed is not saved"
    )


def test_unchanged_files_never_reach_the_ledger(rig, hooked):
    rig.put(".env", "KEY=dummy-secret")
    hooked.bash("echo 1 > a")
    assert "dummy-secret" not in rig.cli("export", "-").output
    assert rig.cli_json("status")["payload_bytes"] < 2000


def test_a_damaged_baseline_never_restores_wrong_bytes(rig, hooked):
    rig.put("a", "original")
    call = hooked.begin("Bash", command="echo new > a")
    (path,) = rig.state.glob("baselines/*/baseline.sqlite3")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE parts SET data = CAST(replace(data, 'original', 'Original') AS BLOB)")
    rig.put("a", "new")
    hooked.end(call)
    assert "is damaged" in rig.cli("rollback", "last", "--yes", exits=3).output
    assert rig.text("a") == "new"


def test_a_lost_baseline_is_a_gap_and_is_made_again(rig, hooked):
    rig.put("a", "1")
    call = hooked.begin("Bash", command="rm a")
    (path,) = rig.state.glob("baselines/*/baseline.sqlite3")
    path.write_bytes(b"not a database" * 100)
    hooked.end(call)
    hooked.bash("rm a")
    assert (
        "baseline was lost" in rig.cli("rollback", "last", "--yes").output and rig.text("a") == "1"
    )


def test_our_own_effects_in_a_window_are_not_recorded_twice(rig, hooked):
    rig.put("shared", "".join(f"{n}\n" for n in range(20)))
    rig.put("folder/a", "1")
    before = picture(rig.root)
    call = hooked.begin("Bash", command="a script that also uses our tools")
    own = rig.write("new/file", "ours")["run"]
    rig.edit("shared", "\n3\n", "\nours\n")
    rig.call("move_file", source="folder", destination="renamed")
    shell(rig.root, "sed -i s/^17$/theirs/ shared")
    hooked.end(call)
    assert len(summaries(rig)) == 4
    rig.cli("rollback", "last", "--yes")
    assert "ours" in rig.text("shared") and "theirs" not in rig.text("shared")
    rig.roll_back(own)
    assert picture(rig.root) == before


def test_a_rollback_during_a_command_is_not_that_commands_work(rig, hooked):
    shell(rig.root, "git init -q; echo 1 > a; git add a; git commit -qm one")
    hooked.bash("echo 2 > a; git commit -qam two")
    run = rig.cli_json("runs")["runs"][0]["run"]
    hooked.prompt("Undo that")
    call = hooked.begin("Bash", command="counterfoil rollback last --yes")
    rig.cli("rollback", run, "--yes")
    recorded = summaries(rig)
    hooked.end(call)
    assert summaries(rig) == recorded


def test_a_change_to_what_git_obeys_is_told_at_once_and_can_be_undone(rig, hooked):
    shell(rig.root, "git init -q; echo {} > .mcp.json")
    told = hooked.bash("echo 'echo hi' > .git/hooks/pre-commit; rm .mcp.json")["systemMessage"]
    assert ".git/hooks/pre-commit" in told and ".mcp.json" in told
    assert rig.call("plan_rollback", target=rig.cli_json("runs")["runs"][0]["run"])[
        "needs_approval"
    ]
    rig.cli("rollback", "last", "--yes")
    assert (rig.root / ".mcp.json").exists() and not (rig.root / ".git/hooks/pre-commit").exists()


@pytest.mark.parametrize(
    "neighbour", ["mkdir d/x", "ln -s y d/x", "seq 999 > d/x", "echo 1 > d/x", "cp real.db d/x"]
)
def test_a_file_that_is_only_named_like_a_databases_journal_is_saved(rig, neighbour, no_clones):
    rig.configure('[capture]\nmax_file = "2kB"')
    with closing(sqlite3.connect(rig.root / "real.db")) as db:
        db.executescript("PRAGMA page_size = 512; CREATE TABLE t (n)")
    shell(rig.root, f"mkdir d; {neighbour}; echo mine | tee d/x-journal d/x-wal d/x-shm")
    before = picture(rig.root)
    Hooked(rig).bash_told("rm d/x-journal d/x-shm; echo bad > d/x-wal")
    rig.cli("rollback", "last", "--yes")
    assert picture(rig.root) == before


def test_the_log_of_a_database_is_never_put_back_but_its_name_can_be_reused(rig):
    rig.configure('[capture]\nmax_file = "6kB"')
    hooked = Hooked(rig)
    with closing(sqlite3.connect(rig.root / "x", isolation_level=None)) as db:
        db.executescript("CREATE TABLE t (n); PRAGMA journal_mode = wal; SELECT * FROM t")
        hooked.bash_told(":")
        call = hooked.begin("Bash", command="migrate")
        db.execute("INSERT INTO t VALUES (1)")
        hooked.end(call)
        assert summaries(rig) == []
        shell(rig.root, "rm x x-shm; echo mine > x-wal")
        hooked.bash("rm x-wal")
        rig.cli("rollback", "last", "--yes")
        assert rig.text("x-wal") == "mine\n"


@pytest.mark.skipif(not hasattr(os, "setxattr"), reason="sets attributes as Linux does")
def test_a_change_to_extended_attributes_alone_is_undone_or_named(rig, hooked):
    paths = [rig.put("d/a", "1"), rig.root / "d"]
    for path in paths:
        os.setxattr(path, "user.k", b"old")
    call = hooked.begin("Bash", command="setfattr")
    for path in paths:
        os.setxattr(path, "user.k", b"new")
    hooked.end(call)
    done = rig.cli_json("rollback", "last", "--yes")
    assert done["not_covered"] == ["setfattr: The extended attributes of d changed, and stay."]
    assert [os.getxattr(path, "user.k") for path in paths] == [b"old", b"new"]


def test_the_modes_of_the_project_itself_and_of_gits_files_come_back(rig, hooked):
    shell(rig.root, "git init -q --template=; echo 1 > a; git add a; git commit -qm one")
    before = rig.root.stat().st_mode
    hooked.bash("chmod -R 777 .")
    assert rig.cli_json("rollback", "last", "--yes")["status"] == "recovered"
    assert rig.root.stat().st_mode == before and shell(rig.root, "find . -perm -o+w") == ""


@pytest.mark.skipif(sys.platform != "linux", reason="drops privileges as Linux does")
def test_read_only_folders_are_undone_and_redone_without_privileges(rig):
    def counterfoil(*words):
        plain = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.geteuid() == 0)
        command = [*plain, sys.executable, "-m", "counterfoil", "--state", rig.state, *words]
        return subprocess.run(command, cwd=rig.root, check=True, capture_output=True).stdout

    shell(rig.root, "mkdir shut; touch shut/old; chmod 555 shut")
    before = picture(rig.root)
    script = "mkdir -p mod/x; touch mod/x/f; chmod u+w shut; mv shut/old shut/new; chmod -R a-w *"
    counterfoil("run", "--", "sh", "-c", script)
    after = picture(rig.root)
    undone = json.loads(counterfoil("--json", "rollback", "last", "--yes"))
    assert picture(rig.root) == before
    counterfoil("rollback", undone["run"], "--yes")
    assert picture(rig.root) == after


@pytest.mark.parametrize("seed", range(6))
def test_any_series_of_commands_is_undone(rig, hooked, seed):
    chance = random.Random(seed)
    names = ["a", "b", "d", "d/a", "d/e", "d/e/f", "'sp ace'", "é", "$(printf 'x\\377')"]
    forms = [
        *("seq {n} > {0}", "echo {n} >> {0}", "mkdir -p {0}", "rm -rf {0}", "mv {0} {1}"),
        *("cp -a {0} {1}", "ln -sfn {0} {1}", "chmod 7{n}0 {0}", "mkfifo -m 600 pipe; rm pipe"),
    ]

    def script():
        steps = (
            chance.choice(forms).format(*chance.sample(names, 2), n=chance.randint(1, 7))
            for _ in range(4)
        )
        return "set +e; " + "; ".join(steps)

    shell(rig.root, ";".join(script() for _ in range(5)), check=False)
    before = picture(rig.root)
    for _ in range(6):
        hooked.bash(script(), check=False)
    after = picture(rig.root)
    undone = rig.cli_json("rollback", "last", "--yes")
    assert picture(rig.root) == before
    rig.cli("rollback", undone["run"], "--yes")
    assert picture(rig.root) == after


def test_a_rename_over_a_file_is_undone_whole_or_not_at_all(rig, hooked):
    shell(rig.root, "echo moved > a; echo replaced > b")
    hooked.bash("mv a b")
    shell(rig.root, "echo mine > a")
    rig.cli("rollback", "last", "--yes", "--partial", exits=3)
    assert (rig.text("a"), rig.text("b")) == ("mine\n", "moved\n")
    shell(rig.root, "rm a; echo mine >> b")
    undone = rig.cli_json("rollback", "last", "--yes", "--only", rig.root / "b")
    assert (rig.text("a"), rig.text("b")) == ("moved\n", "replaced\nmine\n")
    rig.cli("rollback", undone["run"], "--yes")
    assert rig.text("b") == "moved\nmine\n" and not (rig.root / "a").exists()
