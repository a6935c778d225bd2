"""`undo` and `redo` walk back and forward, and their plans are in plain words."""

import random
import re
import sqlite3
import time
from contextlib import closing

import pytest

from tests.harness.hooked import Hooked


def work(rig, goal, **files):
    run = rig.begin(goal)
    effects = [rig.write(name, text, run=run)["effect"] for name, text in files.items()]
    rig.call("end_run", run=run, outcome="completed")
    return effects


def files(rig):
    paths = (path for path in rig.root.rglob("*") if path.is_file())
    return {path.relative_to(rig.root).as_posix(): path.read_text() for path in paths}


def undo(rig, *words, exits=0):
    return rig.cli("undo", "--yes", *words, exits=exits).output


def redo(rig, *words, exits=0):
    return rig.cli("redo", "--yes", *words, exits=exits).output


def test_undo_and_redo_walk_back_and_forward_and_say_where_they_end(rig):
    states = [files(rig)]
    for number in range(3):
        work(rig, f"Step {number}", a=str(number), **{f"new{number}": "1"})
        states.append(files(rig))
    assert "nothing more to redo" in redo(rig)
    position = 3
    for move in (-1, -1, 1, -1, -1, 1, -1):
        (undo if move < 0 else redo)(rig)
        position += move
        assert files(rig) == states[position]
    assert f"nothing more to undo in {rig.root}" in undo(rig)
    assert rig.cli_json("undo")["status"] == "nothing_to_undo"


def test_an_empty_ledger_has_nothing_to_undo_or_redo(rig):
    assert "nothing more to undo" in undo(rig) and "nothing more to redo" in redo(rig)
    assert not rig.state.exists()


def test_new_work_after_an_undo_leaves_nothing_to_redo(rig):
    work(rig, "First", a="1")
    undo(rig)
    work(rig, "Second", b="2")
    undo(rig)
    redo(rig)
    way = re.search(r"New work came after.*counterfoil (rollback r_\w+)", redo(rig))
    assert files(rig) == {"b": "2"}
    rig.cli(*way[1].split(), "--yes")
    assert files(rig) == {"a": "1", "b": "2"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_any_walk_gives_what_an_editor_would(rig, seed):
    chance, states, position = random.Random(seed), [{}], 0
    for number in range(25):
        move = chance.choice(("work", "undo", "undo", "redo", "redo", "work"))
        if move == "work":
            run = rig.begin()
            for name in chance.sample(("a", "b", "src/c", "src/d"), chance.randint(1, 3)):
                if name in files(rig) and chance.random() < 0.4:
                    rig.call("delete_path", path=name, run=run)
                else:
                    rig.write(name, f"{name} {number}", run=run)
            states[(position := position + 1) :] = [files(rig)]
        elif move == "undo":
            assert ("nothing more" in undo(rig)) == (position == 0)
            position = max(position - 1, 0)
        else:
            assert ("nothing more" in redo(rig)) == (position == len(states) - 1)
            position = min(position + 1, len(states) - 1)
        assert files(rig) == states[position]


def test_undo_stays_in_its_project(rig, monkeypatch):
    (other := rig.folder / "other").mkdir()
    rig.another_agent(other).write("theirs", "1")
    work(rig, "Mine", a="1")
    assert "Several projects" in undo(rig, exits=3)
    monkeypatch.chdir(rig.root)
    undo(rig)
    assert "nothing more" in undo(rig)
    monkeypatch.chdir(rig.folder)
    assert "nothing more" in undo(rig) and (other / "theirs").exists()
    monkeypatch.chdir(other)
    assert "nothing more" in redo(rig) and files(rig) == {}


def test_what_was_kept_is_passed_over_until_that_undo_is_redone(rig):
    work(rig, "First", a="1")
    work(rig, "Second", b="2", c="3")
    undo(rig, "--keep", "b")
    assert re.search(r'Skipping r_\w+ "Second"', undo(rig))
    assert files(rig) == {"b": "2"}
    redo(rig), redo(rig), undo(rig)
    assert files(rig) == {"a": "1"}


def test_what_was_kept_stays_kept_when_its_run_goes_on(rig):
    run = rig.begin()
    rig.write("a", "1"), rig.write("b", "2")
    undo(rig, "--keep", "a")
    rig.write("c", "3", run=run)
    undo(rig)
    assert files(rig) == {"a": "1"}
    undo(rig, "a"), redo(rig), undo(rig)
    assert files(rig) == {}


def test_a_run_that_cannot_be_undone_stops_one_undo_and_not_the_next(rig, no_clones):
    rig.configure("[capture]\nmax_file = '1KB'\n")
    hooked = Hooked(rig)
    hooked.prompt("First"), hooked.bash("echo 1 > a")
    rig.put("large", "x" * 2000)
    hooked.prompt("Second"), hooked.bash_told("rm large")
    assert undo(rig, exits=3).count("not saved") == 1 and files(rig) == {"a": "1\n"}
    assert "Skipping" in undo(rig) and files(rig) == {}


def test_an_earlier_run_is_not_undone_in_place_of_one_that_saved_nothing(rig, hooked):
    hooked.prompt("First"), hooked.bash("echo 1 > a")
    hooked.prompt("Second"), hooked.write("../outside", "1")
    assert "outside the project" in undo(rig) and files(rig) == {"a": "1\n"}
    undo(rig)
    assert files(rig) == {} and "nothing more" in undo(rig)


def test_uncertain_changes_are_passed_over_but_can_still_be_asked_for(rig, hooked):
    hooked.prompt("First"), hooked.bash("echo 1 > a")
    hooked.prompt("Second")
    call = hooked.begin("Bash", command="slow")
    rig.put("b", "2"), hooked.let_pass(60), hooked.end(call)
    assert undo(rig, exits=3).count("--uncertain") == 1
    undo(rig, "--uncertain")
    assert files(rig) == {"a": "1\n"}


def test_a_path_is_undone_alone_in_its_own_latest_run(rig):
    work(rig, "First", a="1", b="1")
    work(rig, "Second", a="2", b="2")
    work(rig, "Third", c="3")
    undo(rig, "a")
    assert files(rig) == {"a": "1", "b": "2", "c": "3"}
    undo(rig, "a")
    assert "Nothing is left to undo on a" in undo(rig, "a", exits=1)
    undo(rig), undo(rig)
    assert files(rig) == {"b": "1"}


def test_paths_of_different_runs_are_all_undone(rig):
    work(rig, "First", a="1", b="1")
    work(rig, "Second", b="2")
    undo(rig, "a", "typo", exits=1)
    assert len(rig.cli_json("undo", "a", "b", "--yes")["rollbacks"]) == 2
    assert files(rig) == {"b": "1"}


def test_one_file_of_a_deleted_folder_is_undone_and_then_the_run_before(rig):
    rig.put("data/a", "0"), rig.put("data/b", "0")
    work(rig, "First", **{"data/a": "1"})
    rig.call("delete_path", path="data", recursive=True)
    undo(rig, "data/a")
    assert files(rig) == {"data/a": "1"}
    undo(rig, "data/a")
    assert files(rig) == {"data/a": "0"}
    undo(rig)
    assert files(rig) == {"data/a": "0", "data/b": "0"}


def test_a_path_does_not_stand_for_the_file_that_made_its_folder(rig):
    work(rig, "First", **{"src/a": "1", "src/b": "2"})
    undo(rig, "src/typo", exits=1)
    undo(rig, "src/b")
    assert files(rig) == {"src/a": "1"}


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ("x.py", {"x.py", "[id]/deep/x.py"}),
        ("../x.py", {"[id]/x.py", "[id]/deep/x.py"}),
        ("*.py", {"x.py"}),
        ("**/x.py", {"x.py"}),
        (".", {"x.py"}),
    ],
)
def test_a_relative_path_starts_at_the_current_folder(rig, monkeypatch, given, left):
    (rig.root / "[id]/deep").mkdir(parents=True)
    work(rig, "All", **dict.fromkeys(("x.py", "[id]/x.py", "[id]/deep/x.py"), "1"))
    monkeypatch.chdir(rig.root / "[id]")
    rig.cli("rollback", "last", "--only", given, "--yes")
    assert files(rig).keys() == left


def test_an_id_is_not_taken_for_a_path_and_nor_is_the_roots_file(rig, monkeypatch):
    (rig.root / "src").mkdir()
    _, second = work(rig, "Both", a="1", b="2")
    monkeypatch.chdir(rig.root / "src")
    undo(rig, "a", exits=1)
    undo(rig, second[:8])
    assert files(rig) == {"a": "1"}


def test_a_row_is_not_taken_for_a_path(rig, monkeypatch):
    with closing(sqlite3.connect(rig.folder / "shop.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE t (id INTEGER PRIMARY KEY, n)")
        db.execute("INSERT INTO t VALUES (1, 0), (2, 0)")
        rig.configure(f"[databases.shop]\nurl = 'sqlite:///{rig.folder / 'shop.db'}'\n")
        rig.call("sql_execute", sql="UPDATE t SET n = 1")
        monkeypatch.chdir(rig.put("src/a", "1").parent)
        assert "1 partly undone" in undo(rig, "shop/t/2")
        assert db.execute("SELECT n FROM t").fetchall() == [(1,), (0,)]
        undo(rig, "shop/t/2", exits=1), undo(rig)
        assert db.execute("SELECT n FROM t").fetchall() == [(0,), (0,)]


def test_since_covers_every_run_from_then_on_and_one_redo_reverses_it(rig):
    clock = rig.engine.ledger.clock
    rig.engine.ledger.clock = lambda: time.time() - 800
    run = rig.begin("Long")
    rig.write("old", "1")
    rig.engine.ledger.clock = clock
    rig.write("a", "1", run=run)
    work(rig, "Later", b="2")
    rig.cli("rollback", run, "--since", "10m", "--yes")
    assert files(rig) == {"old": "1", "b": "2"}
    redo(rig)
    assert "and 1 other run" in undo(rig, "--since", "10m") and files(rig) == {"old": "1"}
    assert "nothing more" in undo(rig, "--since", "10m")
    redo(rig)
    assert files(rig).keys() == {"old", "a", "b"}
    assert "not a duration or a time" in undo(rig, "--since", "10", exits=2)


def test_a_plan_has_a_row_for_each_file_in_plain_words(rig):
    for name in ("edited", "deleted/a", "moved"):
        rig.put(name, "0")
    for number in range(1, 11):
        rig.write("edited", str(number)), rig.write("new", str(number))
    rig.call("delete_path", path="deleted", recursive=True)
    rig.call("move_file", source="moved", destination="there")
    assert [re.sub(r"e_\w+", "ID", line) for line in undo(rig).splitlines()[1:]] == [
        "  move back  Move moved to there  ID",
        "  put back   deleted              ID",
        "  remove     new                  10 changes",
        "  revert     edited               10 changes",
        "22 to undo. Nothing has changed yet.",
        "recovered: 22 undone.",
        "To reverse this: counterfoil redo",
    ]
    assert re.search(r"redo +edited +10 changes.*22 to redo.*22 redone", redo(rig), re.DOTALL)


def test_a_conflict_and_what_stays_behind_are_told_once(rig):
    work(rig, "Both", a="1", **{"out/b": "2"})
    rig.put("a", "mine"), rig.put("out/mine", "mine")
    output = undo(rig, "--partial", exits=3)
    assert output.count("was changed after") == output.count("The folder out stays") == 1
    assert "nothing more" in undo(rig)
