"""Undoing some rows of a statement and leaving the others, on both databases."""

import pytest

from counterfoil.tools.sql import row_undo
from tests.tools.sql.test_undo import FAMILY, count_children, numbers


def people(db, count, more=""):
    db.run(f"CREATE TABLE people (id int PRIMARY KEY, plan text, note text{more})")
    db.run(f"INSERT INTO people (id, plan) {numbers(count)} SELECT i, 'free' FROM s")


def not_free(db):
    return dict(db.rows("SELECT id, plan FROM people WHERE plan <> 'free'"))


def roll_back(db, done, *choices, exits=0):
    return db.rig.cli_json("rollback", done["run"], *choices, "--yes", exits=exits)


def the_conflict(db, done):
    (conflict,) = db.rig.call("plan_rollback", target=done["run"])["conflicts"]
    return conflict


def names(parts):
    return [part["name"].removeprefix("shop/") for part in parts]


@pytest.mark.parametrize(
    ("db", "count"), [("pg", 500), ("lite", 500), ("lite", 1200)], indirect=["db"]
)
def test_one_edited_row_costs_only_that_row(db, count):
    people(db, count)
    done = db.execute("UPDATE people SET plan = 'pro'")
    db.run("UPDATE people SET plan = 'gold' WHERE id = 7")
    edited, conflict = db.dump(), the_conflict(db, done)
    reason = 'has been edited since: plan is "gold", not "pro"'
    assert conflict["parts"] == [{"name": "shop/people/7", "reason": reason}]
    assert conflict["divisible"]
    report = roll_back(db, done, "--partial", exits=3)
    assert (report["status"], not_free(db)) == ("partly_recovered", {7: "gold"})
    assert db.rig.state_of(done["effect"]) == "applied"
    roll_back(db, report)
    assert db.dump() == edited


def test_the_rest_is_undone_later_and_what_was_taken_back_is_not_touched_again(db):
    people(db, 5)
    done = db.execute("UPDATE people SET plan = 'pro'")
    db.run("UPDATE people SET plan = 'gold' WHERE id = 1")
    roll_back(db, done, "--partial", exits=3)
    db.run("UPDATE people SET plan = 'pro' WHERE id = 2; UPDATE people SET plan = 'x' WHERE id = 3")
    conflict = the_conflict(db, done)
    assert (names(conflict["parts"]), conflict["divisible"]) == (["people/1"], False)
    assert roll_back(db, done, "--force", done["effect"])["status"] == "recovered"
    assert (not_free(db), db.rig.state_of(done["effect"])) == ({2: "pro", 3: "x"}, "undone")


def test_rows_are_kept_chosen_and_forced_by_name(db):
    people(db, 150)
    done = db.execute("UPDATE people SET plan = 'pro'")
    db.run("UPDATE people SET plan = 'gold' WHERE id IN (7, 8)")
    roll_back(db, done, "--only", "shop/people/1")
    assert len(not_free(db)) == 149 and 1 not in not_free(db)
    choices = ("--keep", "shop/people/140", "--force", "shop/people/7", "--partial")
    roll_back(db, done, *choices, exits=3)
    assert not_free(db) == {8: "gold", 140: "pro"}


def test_a_conflict_lists_edited_rows_and_those_that_the_database_refuses(db):
    db.run(FAMILY)
    done = db.execute(f"INSERT INTO parent {numbers(12)} SELECT i + 10, 'new' FROM s")
    db.run("UPDATE parent SET name = 'mine' WHERE id = 12; INSERT INTO child VALUES (9, 17)")
    assert names(the_conflict(db, done)["parts"]) == ["parent/12", "parent/17"]
    roll_back(db, done, "--partial", "--force", done["effect"], exits=3)
    assert db.rows("SELECT id FROM parent WHERE id > 2") == [(17,)]
    assert db.rows("SELECT parent FROM child WHERE id = 9") == [(17,)]
    assert not the_conflict(db, done)["forceable"]


def test_rows_that_there_are_no_trials_left_for_stay(lite, monkeypatch):
    monkeypatch.setattr(row_undo, "MAX_TRIALS", 3)
    lite.run(FAMILY)
    done = lite.execute(f"INSERT INTO parent {numbers(16)} SELECT i + 10, 'new' FROM s")
    lite.run("INSERT INTO child VALUES (9, 26)")
    roll_back(lite, done, "--partial", exits=3)
    left = lite.rows("SELECT id FROM parent WHERE id > 2")
    assert (26,) in left and 1 < len(left) <= 8


def test_a_row_stays_with_its_cascades(db):
    db.run(FAMILY)
    before = db.dump()
    done = db.execute("DELETE FROM parent")
    db.run("INSERT INTO child VALUES (2, NULL)")
    roll_back(db, done, "--partial", exits=3)
    assert db.dump("totals") == {
        "parent": [(2, "b")],
        "child": [(2, None), (4, 2)],
        "loose": [(1, None)],
    }
    db.run("DELETE FROM child WHERE id = 2")
    roll_back(db, done, "--only", "shop/parent/1")
    assert (db.dump(), db.rig.state_of(done["effect"])) == (before, "undone")


def test_a_row_stays_with_what_a_trigger_logged_for_it(db):
    people(db, 4, ", updated_at text")
    db.run(f"CREATE TABLE audit (id {db.serial}, row_id int, what text)")
    db.stamp("people")
    logging = "INSERT INTO audit (row_id, what) VALUES (new.id, new.plan)"
    db.trigger("log", "UPDATE OF plan", "people", logging)
    done = db.execute("UPDATE people SET plan = 'pro' WHERE id > 1")
    db.run("UPDATE people SET plan = 'gold' WHERE id = 3")
    roll_back(db, done, "--partial", exits=3)
    assert not_free(db) == {3: "gold"}
    assert db.rows("SELECT row_id, what FROM audit ORDER BY id") == [(3, "pro"), (3, "gold")]


def test_rows_that_pass_on_a_unique_value_stay_together(db):
    db.run("CREATE TABLE seats (id int PRIMARY KEY, seat int UNIQUE)")
    db.run("INSERT INTO seats VALUES (1, 10), (2, 11), (3, 30)")
    done = db.execute("UPDATE seats SET seat = seat - 1")
    roll_back(db, done, "--keep", "shop/seats/1")
    assert db.dump()["seats"] == [(1, 9), (2, 10), (3, 30)]


def log_without_a_key(db):
    db.run("CREATE TABLE audit (what text)")
    db.trigger("log", "INSERT", "child", "INSERT INTO audit VALUES ('added')")


def mirror(db):
    twin = "INSERT INTO child SELECT new.id + 100, 2 WHERE new.id < 100"
    db.trigger("mirror", "INSERT", "child", twin)


@pytest.mark.parametrize(
    ("setup", "sql"),
    [
        (count_children, "INSERT INTO child VALUES (11, 1), (12, 1)"),
        (log_without_a_key, "INSERT INTO child VALUES (11, 1), (12, 1)"),
        (mirror, "INSERT INTO child VALUES (11, 1), (12, 1)"),
        (lambda db: None, "UPDATE child SET id = id + 10"),
    ],
)
def test_a_statement_whose_rows_cannot_be_told_apart_is_not_divided(db, setup, sql):
    db.run(FAMILY)
    setup(db)
    done = db.execute(sql)
    db.run("UPDATE child SET parent = 2 WHERE id = 11")
    edited, conflict = db.dump(), the_conflict(db, done)
    assert (names(conflict["parts"])[0], conflict["divisible"]) == ("child/11", False)
    roll_back(db, done, "--partial", exits=3)
    assert db.dump() == edited


@pytest.mark.parametrize(
    "sql",
    [
        "DO $$ BEGIN UPDATE people SET plan = 'a' WHERE id = 1; "
        "UPDATE people SET plan = 'b' WHERE id = 2; END $$",
        "WITH one AS (UPDATE people SET plan = 'a' WHERE id = 1) "
        "UPDATE people SET plan = 'b' WHERE id = 2",
    ],
)
def test_several_writes_in_one_statement_are_not_divided(pg, sql):
    people(pg, 2)
    done = pg.execute(sql)
    roll_back(pg, done, "--keep", "shop/people/1")
    assert not_free(pg) == {1: "a", 2: "b"}


def test_a_migration_is_not_divided(db):
    people(db, 3)
    before = db.dump()
    done = db.migrate("DROP TABLE people")
    roll_back(db, done, "--only", "shop/people/1")
    assert db.dump() == before


def test_a_conflicting_row_does_not_block_earlier_statements(db):
    people(db, 300)
    run = db.rig.begin()
    db.execute("UPDATE people SET plan = 'early' WHERE id > 100", run=run)
    db.execute("UPDATE people SET plan = 'basic'", run=run)
    done = db.execute("UPDATE people SET plan = 'pro'", run=run)
    db.run("UPDATE people SET plan = 'gold' WHERE id = 7")
    roll_back(db, done, "--partial", exits=3)
    assert not_free(db) == {7: "gold"}


def test_a_row_that_was_deleted_by_hand_does_not_block_the_insert_of_the_others(db):
    people(db, 1)
    run = db.rig.begin()
    db.execute("INSERT INTO people (id, plan) VALUES (2, 'new'), (3, 'new')", run=run)
    done = db.execute("UPDATE people SET plan = 'pro'", run=run)
    db.run("DELETE FROM people WHERE id = 2")
    roll_back(db, done, "--partial", exits=3)
    assert db.dump()["people"] == [(1, "free", None)]


def test_an_earlier_statement_is_not_undone_on_another_row_with_the_same_key(db):
    people(db, 2)
    run = db.rig.begin()
    db.execute("UPDATE people SET plan = 'pro' WHERE id = 1", run=run)
    done = db.execute("DELETE FROM people", run=run)
    db.run("INSERT INTO people VALUES (1, 'pro', 'someone else')")
    roll_back(db, done, "--partial", exits=3)
    assert db.dump()["people"] == [(1, "pro", "someone else"), (2, "free", None)]


def test_a_deleted_row_of_a_computed_column_costs_only_that_row(db):
    people(db, 4)
    done = db.execute("UPDATE people SET note = upper(plan)")
    db.run("DELETE FROM people WHERE id = 2")
    undo = roll_back(db, done, "--partial", exits=3)
    assert db.rows("SELECT count(note) FROM people") == [(0,)]
    redo = roll_back(db, undo)
    assert db.rows("SELECT count(note) FROM people") == [(3,)]
    roll_back(db, redo)
    assert db.rows("SELECT count(note) FROM people") == [(0,)]


def test_rows_without_a_key_are_divided(db):
    db.run("CREATE TABLE tally (mark text)")
    done = db.execute("INSERT INTO tally VALUES ('a'), ('b'), ('c')")
    db.run("UPDATE tally SET mark = 'mine' WHERE mark = 'b'")
    roll_back(db, done, "--partial", exits=3)
    assert db.dump()["tally"] == [("mine",)]


def test_rows_recorded_in_format_1_are_divided(db, in_format_1):
    people(db, 3)
    with in_format_1():
        done = db.execute("UPDATE people SET plan = 'pro'")
    db.run("UPDATE people SET plan = 'gold' WHERE id = 2")
    roll_back(db, done, "--partial", exits=3)
    assert not_free(db) == {2: "gold"}


@pytest.mark.parametrize(
    "edit",
    ["plan = 'other' WHERE id = 40", "plan = plan || '!' WHERE id = 30"],
    ids=["another row", "the far end of a value"],
)
def test_a_force_is_asked_again_when_it_would_overwrite_more(db, edit):
    def plan():
        forcing = ("--force", done["effect"], "--dry-run")
        shown = db.rig.cli_json("rollback", done["run"], *forcing)
        lines = shown["steps"][0]["diff"].splitlines()
        return shown["plan"], [line for line in lines if line.startswith("-")]

    people(db, 50)
    done = db.execute("UPDATE people SET plan = 'pro'")
    db.run(f"UPDATE people SET plan = '{'long' * 100}' WHERE id <= 30")
    first, overwritten = plan()
    db.run("UPDATE people SET note = 'is not overwritten' WHERE id = 30")
    assert plan()[1] == overwritten
    db.run(f"UPDATE people SET {edit}")
    edited = db.dump()
    assert plan()[1] != overwritten
    assert "has changed since the plan" in db.rig.approve(first, exits=1).output
    assert db.dump() == edited
