"""Undoing row changes around other people's work, on both databases."""

import pytest

from tests.harness.databases import statement

USERS = """
CREATE TABLE users (id int PRIMARY KEY, plan text, notes text);
INSERT INTO users VALUES (1, 'free', NULL), (2, 'free', 'two'), (3, 'pro', NULL);
"""
FAMILY = """
CREATE TABLE parent (id int PRIMARY KEY, name text);
CREATE TABLE child (
  id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE
);
CREATE TABLE loose (
  id int PRIMARY KEY, parent int REFERENCES parent ON DELETE SET NULL ON UPDATE CASCADE
);
CREATE TABLE totals (children int);
INSERT INTO parent VALUES (1, 'a'), (2, 'b');
INSERT INTO child VALUES (1, 1), (2, 1), (3, 1), (4, 2);
INSERT INTO loose VALUES (1, 1);
INSERT INTO totals VALUES (4);
"""


def count_children(db):
    db.trigger("more", "INSERT", "child", "UPDATE totals SET children = children + 1")
    db.trigger("fewer", "DELETE", "child", "UPDATE totals SET children = children - 1")


def numbers(count):
    return f"WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < {count})"


def test_a_delete_comes_back_with_its_cascades_and_its_counter(db):
    db.run(FAMILY)
    count_children(db)
    before, schema = db.dump(), db.schema()
    done = db.execute("DELETE FROM parent WHERE id = 1")
    assert done["result"] == {
        "changed": 6,
        "tables": {
            "parent": {"deleted": 1},
            "child": {"deleted": 3},
            "loose": {"updated": 1},
            "totals": {"updated": 1},
        },
    }
    after = db.dump()
    assert (after["totals"], db.schema()) == ([(1,)], schema)
    db.rig.restart()
    report = db.rig.cli_json("rollback", "last", "--yes")
    assert (report["status"], report["residue"], db.dump()) == ("recovered", [], before)
    db.rig.cli("rollback", report["run"], "--yes")
    assert db.dump() == after


def test_another_column_of_the_same_row_is_kept(db):
    db.run(USERS)
    done = db.execute("UPDATE users SET plan = 'pro' WHERE id = 1")
    db.run("UPDATE users SET notes = 'mine' WHERE id = 1")
    assert db.undo(done) == ""
    assert db.rows("SELECT plan, notes FROM users WHERE id = 1") == [("free", "mine")]


def test_the_same_column_is_a_conflict_and_a_force_saves_what_it_overwrites(db):
    db.run(USERS)
    done = db.execute("UPDATE users SET plan = 'pro'")
    db.run("UPDATE users SET plan = 'gold' WHERE id = 1")
    assert 'shop/users/1 has been edited since: plan is "gold"' in db.conflict(done)
    forced = db.rig.cli_json("rollback", "last", "--force", "shop/users/*", "--yes")
    assert db.rows("SELECT plan FROM users ORDER BY id") == [("free",), ("free",), ("pro",)]
    db.rig.cli("rollback", forced["run"], "--yes")
    assert db.rows("SELECT plan FROM users ORDER BY id") == [("gold",), ("pro",), ("pro",)]


@pytest.mark.parametrize("table", ["child", "loose"])
def test_undoing_an_insert_never_reaches_a_later_child(db, table):
    db.run(FAMILY)
    done = db.execute("INSERT INTO parent VALUES (9, 'new')")
    db.run(f"INSERT INTO {table} VALUES (9, 9)")
    assert table in db.conflict(done)
    db.rig.cli("rollback", "last", "--force", done["effect"], "--yes", exits=3)
    assert db.rows(f"SELECT * FROM {table} WHERE id = 9") == [(9, 9)]


def test_a_child_does_not_come_back_without_its_parent(db):
    db.run(FAMILY)
    done = db.execute("DELETE FROM child WHERE id = 4")
    db.run("DELETE FROM parent WHERE id = 2")
    assert "parent" in db.conflict(done)


def test_a_timestamp_and_an_audit_log_need_no_configuration(db):
    db.run(f"{USERS} ALTER TABLE users ADD updated_at text")
    db.run(f"CREATE TABLE audit (id {db.serial}, what text)")
    db.stamp("users")
    db.trigger(
        "log", "UPDATE OF plan, notes", "users", "INSERT INTO audit (what) VALUES (new.notes)"
    )
    done = db.execute("UPDATE users SET plan = 'pro' WHERE id = 1")
    db.run("UPDATE users SET notes = 'mine' WHERE id = 1")
    residue = db.undo(done)
    assert db.rows("SELECT plan, notes FROM users WHERE id = 1") == [("free", "mine")]
    assert "users.updated_at" in residue
    assert db.rows("SELECT what FROM audit") == [("mine",)]
    assert "added to audit" not in residue


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("ALTER TABLE users RENAME COLUMN plan TO tier", "tier"),
        ("ALTER TABLE users RENAME TO people", "renamed"),
        ("ALTER TABLE users ADD COLUMN age int", "age"),
    ],
)
def test_a_changed_schema_is_a_conflict(db, change, named):
    db.run(USERS)
    done = db.execute("UPDATE users SET plan = 'pro' WHERE id = 1")
    db.run(change)
    assert named in db.conflict(done)


@pytest.mark.parametrize(
    ("sql", "later", "reason"),
    [
        ("INSERT INTO users VALUES (4, 'x', NULL)", "UPDATE users SET notes = 'n'", "edited"),
        (
            "DELETE FROM users WHERE id = 3",
            "INSERT INTO users VALUES (3, 'x', NULL)",
            "another row",
        ),
        ("UPDATE users SET plan = 'x'", "UPDATE users SET id = 7 WHERE id = 1", "another key"),
    ],
)
def test_a_row_that_has_become_someone_elses_is_a_conflict(db, sql, later, reason):
    db.run(USERS)
    done = db.execute(sql)
    db.run(later)
    assert reason in db.conflict(done)


def test_rows_that_a_person_has_put_back_count_as_undone(db):
    db.run(USERS)
    before = db.dump()
    done = db.execute("UPDATE users SET plan = 'x'")
    db.run("UPDATE users SET plan = 'free' WHERE id = 1")
    db.undo(done)
    assert db.dump() == before


def test_a_counter_that_is_back_by_chance_is_not_taken_for_undone(db):
    db.run(f"{FAMILY} ALTER TABLE parent ADD n int DEFAULT 0")
    db.trigger("more", "INSERT", "child", "UPDATE parent SET n = n + 1 WHERE id = new.parent")
    db.trigger("fewer", "DELETE", "child", "UPDATE parent SET n = n - 1 WHERE id = old.parent")
    done = db.execute("INSERT INTO child VALUES (9, 1)")
    db.run("DELETE FROM child WHERE id = 1")
    assert "set back" in db.conflict(done)


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO parent VALUES (1, 'z'), (5, 'e') ON CONFLICT (id) DO UPDATE SET name = 'z'",
        "UPDATE parent SET id = id + 10",
        "WITH doomed AS (SELECT 2 AS id) DELETE FROM parent WHERE id IN (SELECT id FROM doomed)",
        "DELETE FROM child",
    ],
)
def test_any_kind_of_statement_is_undone(db, sql):
    db.run(FAMILY)
    count_children(db)
    before = db.dump()
    done = db.execute(sql)
    assert db.dump() != before
    db.undo(done)
    assert db.dump() == before


def test_unique_values_that_were_shifted_along_go_back(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, place int UNIQUE)")
    db.run(f"{numbers(30)} INSERT INTO t SELECT i, i FROM s")
    before = db.dump()
    db.undo(db.execute("UPDATE t SET place = place - 1"))
    assert db.dump() == before


def test_a_unique_value_that_someone_has_taken_is_a_conflict(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, mail text UNIQUE); INSERT INTO t VALUES (1, 'a')")
    done = db.execute("DELETE FROM t")
    db.run("INSERT INTO t VALUES (2, 'a')")
    assert "constraint" in db.conflict(done)


def test_a_table_without_a_key_keeps_its_duplicates_and_later_rows(db):
    db.run("CREATE TABLE t (a int, b text)")
    db.run("INSERT INTO t VALUES (1, 'x'), (1, 'x'), (2, 'y'), (3, 'z')")
    db.execute("UPDATE t SET b = 'q' WHERE a = 1")
    db.execute("INSERT INTO t VALUES (2, 'y')")
    done = db.execute("DELETE FROM t WHERE a > 1")
    db.run("INSERT INTO t VALUES (8, 'mine'), (9, 'mine')")
    db.run("VACUUM")
    db.undo(done)
    assert db.dump()["t"] == [(1, "x"), (1, "x"), (2, "y"), (3, "z"), (8, "mine"), (9, "mine")]


def test_generated_and_identity_columns_come_back(db):
    key = "int GENERATED ALWAYS AS IDENTITY PRIMARY KEY" if db.engine == "postgresql" else db.serial
    db.run(f"CREATE TABLE t (id {key}, twice int GENERATED ALWAYS AS (n * 2) STORED, n int)")
    db.run("INSERT INTO t (n) VALUES (1), (2)")
    before = db.dump()
    db.execute("UPDATE t SET n = 5 WHERE id = 1")
    made = db.execute("INSERT INTO t (n) VALUES (7) RETURNING id, twice")
    assert made["result"]["rows"] == [[3, 14]]
    residue = db.undo(db.execute("DELETE FROM t"))
    assert db.dump() == before
    assert ("t_id_seq" in residue) == (db.engine == "postgresql")


@pytest.mark.parametrize("later", [None, "notes = 'mine'", "plan = 'mine'"])
def test_thousands_of_rows_follow_the_same_rules(db, later):
    db.run("CREATE TABLE t (id int PRIMARY KEY NOT NULL, plan text, notes text)")
    db.run(f"{numbers(3000)} INSERT INTO t SELECT i, 'p' || i, NULL FROM s")
    done = db.execute("UPDATE t SET plan = 'x'")
    assert done["result"]["changed"] == 3000
    if later:
        db.run(f"UPDATE t SET {later} WHERE id = 77")
    if later == "plan = 'mine'":
        assert "shop/t/77" in db.conflict(done)
    else:
        db.undo(done)
        assert db.one("SELECT count(*) FROM t WHERE plan = 'p' || id") == 3000
        assert db.one("SELECT count(notes) FROM t") == bool(later)


def test_a_partial_rollback_undoes_earlier_work_on_another_column_of_the_row(db):
    db.run(USERS)
    db.execute("UPDATE users SET notes = 'first' WHERE id = 1")
    db.execute("UPDATE users SET plan = 'x' WHERE id = 2")
    done = db.execute("UPDATE users SET plan = 'x' WHERE id = 1")
    db.run("UPDATE users SET plan = 'mine' WHERE id = 1")
    assert db.rig.roll_back(done["run"], partial=True)["status"] == "partly_recovered"
    assert db.dump()["users"][:2] == [(1, "mine", None), (2, "free", "two")]


def test_a_deferred_constraint_may_be_met_by_a_later_statement(db):
    db.run(
        "CREATE TABLE a (id int PRIMARY KEY);"
        "CREATE TABLE b (id int PRIMARY KEY, a int REFERENCES a DEFERRABLE INITIALLY DEFERRED)"
    )
    first = "INSERT INTO b VALUES (1, 1)"
    assert "foreign key" in db.rig.refused("sql_execute", sql=first).text.lower()
    done = db.rig.commit(statement(first), statement("INSERT INTO a VALUES (1)"))
    half = db.rig.call("plan_rollback", target=done["run"], only=["shop/a"])
    assert len(half["conflicts"]) == 1
    db.undo(done)
    assert db.dump() == {"a": [], "b": []}


def test_parallel_calls_from_two_servers_all_count(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)")
    agents = [db.rig.another_agent(), db.rig.another_agent()]
    run = agents[0].begin()
    calls = [a.start("sql_execute", sql="UPDATE t SET n = n + 1", run=run) for a in agents * 6]
    assert {call.result()["status"] for call in calls} == {"applied"}
    assert db.one("SELECT n FROM t") == 12
    db.undo({"run": run})
    assert db.one("SELECT n FROM t") == 0


def test_rows_that_a_later_run_has_deleted_do_not_come_back_with_its_rollback(db, rig):
    db.run(f"CREATE TABLE t (id {db.serial}, n integer)")
    first = db.execute("INSERT INTO t (n) VALUES (1), (2)", run=rig.begin())
    later = db.execute("DELETE FROM t WHERE id = 1", run=rig.begin())
    assert "this change is undone again" in db.undo(first)
    assert db.rows("SELECT * FROM t") == []
    db.undo(later)
    assert db.rows("SELECT * FROM t") == []


def test_a_cell_that_a_later_run_set_back_is_undone_again(db, rig):
    db.run("CREATE TABLE t (id int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 0, 0)")
    first = db.execute("UPDATE t SET a = 1, b = 1", run=rig.begin())
    later = db.execute("UPDATE t SET a = 0", run=rig.begin())
    for done in (first, later):
        db.undo(done)
        assert db.one("SELECT a + b FROM t") == 0


def test_a_conflict_that_an_earlier_rollback_caused_names_what_to_redo(db):
    db.run(USERS)
    before = db.state()
    added = db.execute("ALTER TABLE users ADD COLUMN age int", run=db.rig.begin())
    deleted = db.execute("DELETE FROM users WHERE id = 3", run=db.rig.begin())
    db.undo(added)
    (conflict,) = db.rig.call("plan_rollback", target=deleted["run"])["conflicts"]
    (rollback,) = conflict["redo_first"]
    assert f"redo it by rolling back {rollback}" in conflict["reason"]
    db.undo({"run": rollback})
    for each in (deleted, added):
        db.undo(each)
    assert db.state() == before
