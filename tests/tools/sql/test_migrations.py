"""Changes to the schema: which are undone, which wait for a person, and which are refused."""

import pytest

from tests.harness.databases import statement

SHOP = """
CREATE TABLE users (id int PRIMARY KEY, name text NOT NULL, mail text UNIQUE);
CREATE INDEX by_name ON users (name);
CREATE TABLE notes (body text);
INSERT INTO users VALUES (2, 'b', NULL), (1, 'a', 'a@example.com');
INSERT INTO notes VALUES ('x'), ('x');
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "sql",
    [
        "CREATE TABLE orders (id int PRIMARY KEY, buyer int REFERENCES users, mail text UNIQUE)",
        "CREATE TABLE copy AS SELECT * FROM users",
        "CREATE UNIQUE INDEX by_both ON users (name, mail)",
        "CREATE VIEW names AS SELECT name FROM users",
        "ALTER TABLE users ADD COLUMN age int",
        "alter table users add plan text not null default 'free' check (plan <> '')",
        "ALTER TABLE notes ADD COLUMN seen int DEFAULT 0",
        "ALTER TABLE users RENAME TO people",
        'ALTER TABLE users RENAME COLUMN name TO "Full Name"',
    ],
)
def test_a_migration_is_undone_and_redone_exactly(db, sql):
    db.run(SHOP)
    before = db.dump(), db.schema()
    done = db.execute(sql)
    assert (done["status"], done["class"]) == ("applied", "reversible")
    after = db.dump(), db.schema()
    assert after != before
    report = db.rig.roll_back(done["run"])
    assert (db.dump(), db.schema()) == before
    again = db.rig.roll_back(report["run"])
    assert (db.dump(), db.schema()) == after
    db.undo(again)
    assert (db.dump(), db.schema()) == before


def test_a_migration_and_its_backfill_are_one_transaction_and_one_rollback(db):
    db.run(SHOP)
    before = db.dump(), db.schema()
    done = db.rig.stage(
        statement("UPDATE users SET name = 'c' WHERE id = 1"),
        statement("ALTER TABLE users ADD COLUMN initial text"),
        statement("UPDATE users SET initial = upper(name)"),
        statement(f"CREATE TABLE tags (id {db.serial}, tag text)"),
        statement("INSERT INTO tags (tag) SELECT initial FROM users"),
        statement("ALTER TABLE tags RENAME TO labels"),
        statement("DELETE FROM labels WHERE tag = 'B'"),
        statement("DROP TABLE notes"),
    )
    db.rig.approve(done["draft"])
    assert db.rows("SELECT tag FROM labels") == [("C",)]
    db.undo(done)
    assert (db.dump(), db.schema()) == before


@pytest.mark.parametrize(
    ("sql", "later"),
    [
        ("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)"),
        ("ALTER TABLE users ADD COLUMN age int", "UPDATE users SET age = 3 WHERE id = 1"),
        ("ALTER TABLE users ADD COLUMN age int DEFAULT 1", "UPDATE users SET age = NULL"),
        ("ALTER TABLE notes ADD n int DEFAULT 0", "INSERT INTO notes VALUES ('x', 1), ('x', 2)"),
    ],
)
def test_data_that_others_added_is_not_dropped_unless_forced_and_saved(db, sql, later):
    db.run(SHOP)
    before = db.dump()
    done = db.execute(sql)
    db.run(later)
    theirs = db.dump()
    assert "would destroy" in db.conflict(done)
    forced = db.rig.cli_json("rollback", "last", "--force", done["effect"], "--yes")
    assert db.dump("notes") == {"users": before["users"]}
    assert set(db.dump()["notes"]) == {("x",)}
    db.rig.cli("rollback", forced["run"], "--yes")
    assert db.dump() == theirs


def test_later_rows_that_hold_only_the_default_do_not_keep_a_column(db):
    db.run(SHOP)
    done = db.execute("ALTER TABLE users ADD COLUMN plan text DEFAULT 'free'")
    db.run(
        "INSERT INTO users (id, name) VALUES (3, 'mine'); CREATE INDEX other ON users (id, name)"
    )
    db.undo(done)
    assert db.rows("SELECT * FROM users WHERE id = 3") == [(3, "mine", None)]


@pytest.mark.parametrize(
    ("sql", "later"),
    [
        ("CREATE TABLE t (id int PRIMARY KEY)", "CREATE VIEW mine AS SELECT * FROM t"),
        ("CREATE TABLE t (id int PRIMARY KEY)", "CREATE TABLE mine (t int REFERENCES t)"),
        ("CREATE TABLE t (id int PRIMARY KEY)", "CREATE INDEX mine ON t (id)"),
        ("CREATE TABLE t (n int)", "ALTER TABLE t RENAME TO mine"),
        ("CREATE VIEW v AS SELECT 1 AS n", "CREATE VIEW mine AS SELECT * FROM v"),
        ("ALTER TABLE users ADD age int", "CREATE INDEX mine ON users (age)"),
        ("ALTER TABLE users ADD age int", "ALTER TABLE users RENAME age TO mine"),
        ("ALTER TABLE users RENAME TO mine", "CREATE TABLE users (n int)"),
    ],
)
def test_what_others_built_on_a_migration_is_a_conflict(db, sql, later):
    db.run(SHOP)
    done = db.execute(sql)
    db.run(later)
    schema = db.schema()
    assert "mine" in db.conflict(done)
    assert db.schema() == schema


def test_a_column_that_someone_has_added_beside_the_agents_is_never_lost(db):
    db.run(SHOP)
    done = db.execute("ALTER TABLE notes ADD n int")
    db.run("ALTER TABLE notes ADD mine int DEFAULT 1")
    if db.engine == "sqlite":
        assert "mine" in db.conflict(done)
    else:
        db.undo(done)
        assert db.dump("users") == {"notes": [("x", 1)] * 2}


def test_a_dropped_table_does_not_replace_a_new_one(db):
    db.run(SHOP)
    done = db.migrate("DROP TABLE notes")
    db.run("CREATE TABLE notes (body text)")
    assert "new table notes" in db.conflict(done)


def test_a_dropped_table_keeps_its_triggers_and_its_counter_and_fires_nothing(db):
    serial = "INTEGER PRIMARY KEY AUTOINCREMENT" if db.engine == "sqlite" else db.serial
    db.run(f"CREATE TABLE t (id {serial}, up int REFERENCES t); CREATE TABLE log (n int)")
    db.trigger("logged", "INSERT", "t", "INSERT INTO log VALUES (new.id)")
    db.run("INSERT INTO t (up) VALUES (2), (1), (NULL); DELETE FROM t WHERE id = 3")
    before = db.dump(), db.schema()
    db.undo(db.migrate("DROP TABLE t"))
    assert (db.dump(), db.schema()) == before
    db.run("INSERT INTO t (up) VALUES (NULL)")
    assert db.one("SELECT max(n) FROM log") == 4


def test_transaction_control_and_the_like_are_refused(db):
    db.run(SHOP)
    before = db.dump()
    for sql in (
        *("BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT s", "END", "VACUUM", "SET ROLE admin"),
        "ATTACH 'other.db' AS other",
        "PRAGMA foreign_keys = OFF",
        "PREPARE TRANSACTION 'x'",
        "CREATE TEMP TABLE t (n int)",
        "BEGIN; DELETE FROM notes",
        "BEGIN; DELETE FROM notes; ROLLBACK",
        "SET ROLE clerk; DELETE FROM notes",
        "PRAGMA writable_schema = ON; DELETE FROM notes",
        "BEGIN; CREATE INDEX CONCURRENTLY i ON notes (body); COMMIT",
    ):
        assert db.rig.refused("sql_execute", sql=sql).code == "rejected", sql
        assert db.dump() == before, sql


def test_a_statement_that_finds_nothing_to_do_leaves_nothing_to_undo(db):
    db.run(SHOP)
    before = db.dump()
    db.execute("DROP TABLE IF EXISTS missing")
    db.undo(db.execute("CREATE TABLE IF NOT EXISTS users (n int)"))
    assert db.dump() == before


def test_a_backup_that_a_person_has_dropped_is_not_mistaken_for_its_source(db):
    db.run(SHOP)
    done = db.execute("CREATE TABLE backup AS SELECT * FROM users")
    db.run("DROP TABLE backup")
    db.undo(done)
    assert db.one("SELECT count(*) FROM users") == 2


def test_a_rename_is_undone_whatever_became_of_the_tables_that_refer_to_it(db):
    db.run(f"{SHOP} CREATE TABLE orders (buyer int REFERENCES users)")
    done = db.execute("ALTER TABLE users RENAME TO people")
    db.run("ALTER TABLE orders ADD mine int")
    db.undo(done)
    assert "users" in db.tables()


REBUILD = [
    "CREATE TABLE new_users (id int PRIMARY KEY, name text)",
    "INSERT INTO new_users SELECT id, name FROM users",
    "DROP TABLE users",
    "ALTER TABLE new_users RENAME TO users",
]


@pytest.mark.parametrize("action", ["CASCADE", "NO ACTION"])
def test_rebuilding_a_sqlite_table_leaves_its_children_alone(lite, action):
    lite.run(f"{SHOP} CREATE TABLE orders (buyer int REFERENCES users ON DELETE {action})")
    lite.run("INSERT INTO orders VALUES (1)")
    assert "Rows of orders" in lite.rig.refused("sql_execute", sql="DROP TABLE users").text
    lite.rig.approve(lite.rig.stage(*map(statement, REBUILD))["draft"])
    assert lite.dump("notes") == {"orders": [(1,)], "users": [(1, "a"), (2, "b")]}


@pytest.mark.parametrize(
    ("setup", "sql"),
    [
        ("CREATE TABLE a (b int REFERENCES b)", "CREATE TABLE b (id int PRIMARY KEY)"),
        ("CREATE VIEW v AS SELECT mail FROM users", "CREATE TABLE mail (n int)"),
        ("", "ALTER TABLE users ADD plan text DEFAULT free"),
        ("CREATE VIEW stale AS SELECT * FROM gone", "ALTER TABLE users ADD age int"),
        ("CREATE VIEW v AS SELECT age FROM users", "ALTER TABLE users ADD age int"),
        (
            "CREATE TABLE t (id int PRIMARY KEY, up REFERENCES t ON DELETE RESTRICT);"
            "INSERT INTO t VALUES (1, NULL), (2, 1)",
            "DROP TABLE t",
        ),
    ],
)
def test_what_only_sqlite_allows_is_undone_too(lite, setup, sql):
    lite.run(SHOP + setup)
    before = lite.dump(), lite.schema()
    done = lite.migrate(sql)
    assert done["class"] == "reversible"
    lite.undo(done)
    assert (lite.dump(), lite.schema()) == before


def test_a_column_whose_default_is_the_time_is_undone_and_redone(pg):
    pg.run(SHOP)
    before = pg.dump()
    done = pg.execute(
        "ALTER TABLE users ADD a timestamptz DEFAULT now(), ADD b time DEFAULT localtime"
    )
    after = pg.dump()
    report = pg.rig.roll_back(done["run"])
    assert pg.dump() == before
    pg.undo(report)
    assert pg.dump() == after


def test_a_column_that_a_later_table_inherits_is_not_dropped(pg):
    pg.run(SHOP)
    done = pg.execute("ALTER TABLE notes ADD n int")
    pg.run("CREATE TABLE mine () INHERITS (notes); INSERT INTO mine VALUES ('y', 1)")
    assert "mine" in pg.conflict(done)


def test_a_table_that_checks_a_varchar_against_a_list_is_rebuilt(pg):
    pg.run("CREATE TABLE t (s varchar(9) CHECK (s IN ('a', 'it''s'))); INSERT INTO t VALUES ('a')")
    done = pg.migrate("DROP TABLE t")
    assert done["class"] == "reversible"
    pg.undo(done)
    assert pg.dump() == {"t": [("a",)]}
    assert "t_s_check" in pg.rig.refused("sql_execute", sql="UPDATE t SET s = 'b'").text
