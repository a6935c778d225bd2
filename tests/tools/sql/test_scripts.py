"""Several statements in one call are one transaction, one preview and one effect."""

import pytest

from tests.harness.databases import statement

SHOP = """
CREATE TABLE users (id int PRIMARY KEY, name text, age text);
CREATE TABLE orders (id int PRIMARY KEY, buyer int REFERENCES users ON DELETE CASCADE);
CREATE TABLE log (what text);
INSERT INTO users VALUES (1, 'a', '30'), (2, 'b', NULL); INSERT INTO orders VALUES (1, 1);
"""
TRIGGERS = {
    "sqlite": """
        CREATE TRIGGER noting AFTER UPDATE ON users BEGIN
          INSERT INTO log VALUES (CASE WHEN new.id = 1 THEN 'one;' ELSE 'end;' END);
          SELECT CASE WHEN 1 THEN 1 END;
        END""",
    "postgresql": """
        CREATE FUNCTION word(n int) RETURNS text LANGUAGE sql
        BEGIN ATOMIC SELECT 1; SELECT CASE WHEN n = 1 THEN 'one;' ELSE 'end;' END; END;
        CREATE FUNCTION noting() RETURNS trigger LANGUAGE plpgsql AS $body$
        BEGIN INSERT INTO log VALUES (word(new.id)); RETURN new; END; $body$;
        CREATE TRIGGER noting AFTER UPDATE ON users FOR EACH ROW EXECUTE FUNCTION noting()""",
}
REBUILD = """
PRAGMA defer_foreign_keys=ON;
PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE new_users (id int PRIMARY KEY, name text NOT NULL, age int, plan text DEFAULT 'free');
INSERT INTO new_users (id, name, age) SELECT id, name, age FROM users {};
DROP TABLE users;
ALTER TABLE new_users RENAME TO users;
PRAGMA foreign_key_check;
COMMIT;
PRAGMA foreign_keys=ON;
"""


def test_a_script_is_one_effect_that_is_undone_and_redone(db):
    db.run(SHOP)
    before = db.state()
    done = db.execute(
        f"""
        BEGIN; -- a comment; with a semicolon
        ALTER TABLE users ADD initial text; /* another; */;
        {TRIGGERS[db.engine]};
        UPDATE users SET initial = :mark WHERE id = :id;
        INSERT INTO orders VALUES (2, :id) RETURNING id;
        COMMIT;
        """,
        {"id": 1, "mark": "a;"},
    )
    assert (done["status"], done["result"]["changed"], done["result"]["rows"]) == (
        "applied",
        3,
        [[2]],
    )
    assert db.rows("SELECT initial, what FROM users, log WHERE id = 1") == [("a;", "one;")]
    after = db.state()
    assert {table["table"] for table in db.rig.cli_json("diff")["tables"]} >= {"shop/orders"}
    report = db.rig.roll_back(done["run"])
    assert db.state() == before
    db.undo(report)
    assert db.state() == after


def test_a_failure_names_its_statement_and_changes_nothing(db):
    db.run(SHOP)
    before = db.state()
    script = (
        "BEGIN;\nDELETE FROM orders;\nALTER TABLE users ADD n int;\n\nUPDATE users SET id = 1;\nEND"
    )
    told = db.rig.refused("sql_execute", sql=script).text
    assert "Statement 4 of 5, on line 5 (UPDATE users SET id = 1), failed." in told
    assert db.state() == before


def test_a_script_has_one_preview_and_a_conflict_in_it_stops_all_of_its_undo(db):
    db.run(SHOP)
    staged = db.rig.stage(
        statement("UPDATE users SET name = ?; DELETE FROM orders WHERE id = ?", ["x", 1])
    )
    (step,) = staged["steps"]
    assert "2 rows updated in users; 1 row deleted in orders" in step["diff"]
    done = db.rig.call("commit_draft", draft=staged["draft"])
    db.run("UPDATE users SET name = 'mine' WHERE id = 2")
    assert "mine" in db.conflict(done)


def test_a_rebuilt_table_keeps_its_children_and_later_rows(lite):
    lite.run(SHOP)
    schema = lite.schema()
    done = lite.execute(REBUILD.format(""))
    assert (done["status"], lite.one("SELECT age FROM users")) == ("applied", 30)
    lite.run("INSERT INTO users (id, name, age) VALUES (3, 'c', 7); UPDATE users SET name = 'z'")
    lite.undo(done)
    assert lite.schema() == schema
    assert lite.dump("log") == {
        "users": [(1, "z", "30"), (2, "z", None), (3, "z", "7")],
        "orders": [(1, 1)],
    }


def test_a_rebuild_that_leaves_rows_out_asks_and_one_that_breaks_a_reference_fails(lite):
    lite.run(SHOP)
    assert (
        "Rows of orders" in lite.rig.refused("sql_execute", sql=REBUILD.format("WHERE id = 2")).text
    )
    held = lite.execute(REBUILD.format("WHERE id = 1"))
    assert held["approval_reasons"] == ["it destroys 1 row, which a rollback can restore"]


def test_with_foreign_keys_off_nothing_cascades(lite):
    lite.run(SHOP)
    before = lite.state()
    off = "PRAGMA foreign_keys = OFF; DELETE FROM users WHERE id = 1"
    assert "Rows of orders" in lite.rig.refused("sql_execute", sql=off).text
    done = lite.execute(f"{off}; INSERT INTO users (id) VALUES (1)")
    assert lite.dump()["orders"] == [(1, 1)]
    lite.undo(done)
    assert lite.state() == before


@pytest.mark.parametrize(
    "setting", ["SET LOCAL app.who = 'me'", "SELECT pg_catalog.set_config('app.who', 'me', true)"]
)
def test_a_setting_lasts_until_its_script_ends(pg, setting):
    pg.run("CREATE SCHEMA app; CREATE TABLE app.log (what text); CREATE TABLE log (what text)")
    note = "INSERT INTO log VALUES (nullif(current_setting('app.who', true), ''))"
    done = pg.rig.commit(
        statement(f"{setting}; SET search_path = app; SET lock_timeout = '1s'; {note}; {note}"),
        statement(note),
    )
    assert (pg.rows("TABLE app.log"), pg.rows("TABLE log")) == ([("me",)] * 2, [(None,)])
    pg.undo(done)
    assert not pg.rows("TABLE app.log")


def test_a_script_cannot_lift_the_time_limit(pg):
    pg.attach(pg.rig, "timeout = '1s'")
    script = "SET statement_timeout = 0; SELECT pg_sleep(4)"
    assert pg.rig.refused("sql_execute", sql=script).code == "timeout"


def test_a_script_that_acts_outside_runs_once_and_only_after_a_yes(pg):
    pg.run(f"{SHOP} CREATE SEQUENCE s")
    held = pg.execute(
        "DELETE FROM orders; CREATE FUNCTION f() RETURNS int8 LANGUAGE sql AS "
        "$$ SELECT setval('s', nextval('s') + 8) $$; SELECT f()"
    )
    assert (held["class"], pg.one("SELECT is_called FROM s")) == ("irreversible", False)
    pg.rig.approve(held["draft"])
    assert pg.rows("SELECT last_value, (SELECT count(*) FROM orders) FROM s") == [(9, 0)]


def test_a_table_in_the_temporary_schema_is_refused(db):
    schema = "temp" if db.engine == "sqlite" else "pg_temp"
    sql = f"CREATE TABLE IF NOT EXISTS {schema}.t (n int); INSERT INTO t VALUES (1)"
    assert "temporary object" in str(db.rig.refused("sql_execute", sql=sql))


def test_a_setting_takes_a_parameter_as_a_statement_would(pg):
    pg.run("CREATE TABLE t (a text, b text)")
    pg.execute(
        "SELECT set_config('app.a', $1, true); SELECT set_config('app.b', $2, true);"
        "INSERT INTO t VALUES (current_setting('app.a'), current_setting('app.b'))",
        [True, None],
    )
    assert pg.rows("TABLE t") == [("true", "")]


def test_a_new_table_with_a_deferred_reference_is_filled_and_undone(pg):
    pg.run("CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1)")
    done = pg.execute(
        "CREATE TABLE b (a int REFERENCES a DEFERRABLE INITIALLY DEFERRED);"
        "INSERT INTO b SELECT id FROM a"
    )
    assert (done["status"], done["class"]) == ("applied", "reversible")
    pg.undo(done)
    assert pg.dump() == {"a": [(1,)]}


def test_a_locked_table_is_written_and_undone(pg):
    pg.run(SHOP)
    before = pg.state()
    done = pg.execute("BEGIN; LOCK users, ONLY log; UPDATE users SET name = 'x'; COMMIT")
    assert (done["status"], done["class"]) == ("applied", "reversible")
    pg.undo(done)
    assert pg.state() == before


def test_a_notify_is_sent_once_and_only_after_a_yes(pg):
    pg.run(SHOP)
    with pg.connect() as listener:
        listener.execute("LISTEN pgrst")
        held = pg.execute("LOCK log; ALTER TABLE log ADD n int; NOTIFY pgrst, 'reload schema'")
        assert held["class"] == "irreversible" and "NOTIFY" in held["approval_reasons"][0]
        pg.rig.approve(held["draft"])
        pg.run("NOTIFY pgrst, 'end'")
        heard = [each.payload for each in listener.notifies(timeout=20, stop_after=2)]
    assert heard == ["reload schema", "end"]


def test_a_rebuild_through_a_temporary_table_keeps_later_rows(db):
    key = "integer PRIMARY KEY" + " AUTOINCREMENT" * (db.engine == "sqlite")
    db.run(f"""
        CREATE TABLE users (id {key}, name text); CREATE INDEX by_name ON users (name);
        INSERT INTO users VALUES (1, 'a'), (2, NULL), (9, 'z'); DELETE FROM users WHERE id = 9
    """)
    schema = db.schema()
    done = db.execute(f"""
        CREATE TEMPORARY TABLE "ausers" (id {key}, name text);
        CREATE INDEX tby_name ON "ausers" (name);
        INSERT INTO "ausers" (id, name) SELECT id, name FROM "users";
        DROP TABLE "users";
        CREATE TABLE "users" (id {key}, name text DEFAULT 'new');
        CREATE INDEX by_name ON users (name);
        INSERT INTO "users" (id, name) SELECT id, name FROM "ausers";
        DROP TABLE "ausers";
    """)
    assert (done["status"], done["class"]) == ("applied", "reversible"), done
    db.run("INSERT INTO users (id) VALUES (3)")
    db.undo(done)
    assert (db.schema(), db.dump()) == (schema, {"users": [(1, "a"), (2, None), (3, "new")]})
    if db.engine == "sqlite":
        assert db.rows("SELECT * FROM sqlite_sequence") == [("users", 9)]
    beside = "CREATE TEMP TABLE ids AS SELECT 1 AS id; DELETE FROM users; DROP TABLE ids"
    assert "Statement 2 of 3" in db.rig.refused("sql_execute", sql=beside).text
