"""Changes to the schema: which are undone, which wait for a person, and which are refused."""

import pytest

from tests.support.databases import statement

SHOP = """
CREATE TABLE users (id int PRIMARY KEY, name text NOT NULL, mail text UNIQUE);
CREATE INDEX by_name ON users (name);
CREATE TABLE notes (body text);
INSERT INTO users VALUES (2, 'b', NULL), (1, 'a', 'a@example.com');
INSERT INTO notes VALUES ('x'), ('x');
"""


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
        "DROP TABLE users",
        "DROP TABLE IF EXISTS notes",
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
    done = db.rig.commit(
        statement("UPDATE users SET name = 'c' WHERE id = 1"),
        statement("ALTER TABLE users ADD COLUMN initial text"),
        statement("UPDATE users SET initial = upper(name)"),
        statement(f"CREATE TABLE tags (id {db.serial}, tag text)"),
        statement("INSERT INTO tags (tag) SELECT initial FROM users"),
        statement("ALTER TABLE tags RENAME TO labels"),
        statement("DELETE FROM labels WHERE tag = 'B'"),
        statement("DROP TABLE notes"),
    )
    assert db.rows("SELECT tag FROM labels") == [("C",)]
    db.undo(done)
    assert (db.dump(), db.schema()) == before


@pytest.mark.parametrize(
    ("sql", "later"),
    [
        ("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)"),
        ("ALTER TABLE users ADD COLUMN age int", "UPDATE users SET age = 3 WHERE id = 1"),
        ("ALTER TABLE users ADD COLUMN age int DEFAULT 1", "UPDATE users SET age = NULL"),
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
    assert db.dump() == before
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
        ("ALTER TABLE users ADD age int", "ALTER TABLE users ADD mine int"),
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


def test_a_dropped_table_does_not_replace_a_new_one(db):
    db.run(SHOP)
    done = db.execute("DROP TABLE notes")
    db.run("CREATE TABLE notes (body text)")
    assert "new notes" in db.conflict(done)


def test_a_dropped_table_keeps_its_triggers_and_its_counter_and_fires_nothing(db):
    serial = "INTEGER PRIMARY KEY AUTOINCREMENT" if db.engine == "sqlite" else db.serial
    db.run(f"CREATE TABLE t (id {serial}, up int REFERENCES t); CREATE TABLE log (n int)")
    db.trigger("logged", "INSERT", "t", "INSERT INTO log VALUES (new.id)")
    db.run("INSERT INTO t (up) VALUES (2), (1), (NULL); DELETE FROM t WHERE id = 3")
    before = db.dump(), db.schema()
    db.undo(db.execute("DROP TABLE t"))
    assert (db.dump(), db.schema()) == before
    db.run("INSERT INTO t (up) VALUES (NULL)")
    assert db.one("SELECT max(n) FROM log") == 4


@pytest.mark.parametrize(
    ("setup", "sql"),
    [
        ("", "ALTER TABLE notes ADD n int; ALTER TABLE notes DROP COLUMN n"),
        ("", "DROP INDEX by_name"),
        ("CREATE VIEW v AS SELECT * FROM notes", "DROP TABLE notes"),
        ("CREATE TABLE c (u int REFERENCES users ON DELETE CASCADE)", "DROP TABLE users"),
    ],
)
def test_other_changes_wait_for_a_person_and_then_stay(db, setup, sql):
    *first, sql = sql.split("; ")
    db.run(";".join((SHOP, setup, *first)))
    if db.engine == "postgresql" and sql.startswith("DROP TABLE"):
        sql += " CASCADE"
    before = db.schema()
    held = db.execute(sql)
    assert (held["status"], held["class"]) == ("awaiting_approval", "irreversible")
    assert "cannot be undone" in held["diff"]
    assert db.schema() == before
    db.rig.approve(held["draft"])
    assert db.schema() != before
    assert db.rig.roll_back(held["run"])["status"] == "partly_recovered"


@pytest.mark.parametrize(
    "sql",
    [
        *("BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT s", "END", "VACUUM", "SET ROLE admin"),
        "ATTACH 'other.db' AS other",
        "PRAGMA foreign_keys = OFF",
        "PREPARE TRANSACTION 'x'",
        "CREATE TEMP TABLE t (n int)",
        "DELETE FROM notes; DELETE FROM users",
        "/* ; */ DELETE FROM notes; COMMIT",
        "CREATE TRIGGER t AFTER INSERT ON notes BEGIN SELECT 1; END; DELETE FROM notes",
        "CREATE INDEX CONCURRENTLY i ON notes (body)",
    ],
)
def test_transaction_control_and_the_like_are_refused(db, sql):
    db.run(SHOP)
    before = db.dump()
    assert db.rig.refused("sql_execute", sql=sql).code == "rejected"
    assert db.dump() == before


def test_a_statement_that_finds_nothing_to_do_leaves_nothing_to_undo(db):
    db.run(SHOP)
    before = db.dump()
    db.execute("DROP TABLE IF EXISTS missing")
    db.undo(db.execute("CREATE TABLE IF NOT EXISTS users (n int)"))
    assert db.dump() == before
