"""Ordinary DDL is undone and redone exactly, and asks only if it destroys data or widens access."""

import pytest

from counterfoil.tools.sql import rows
from counterfoil.tools.sql.migrations import trials
from counterfoil.tools.sql.postgres import catalog, schema_editor, slow_ddl
from counterfoil.tools.sql.sqlite import schema_editor as sqlite_editor

LITE = """
CREATE TABLE users (
  id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, photo BLOB, score REAL DEFAULT 1.5,
  mail TEXT UNIQUE, shout AS (upper(name))
);
CREATE TABLE orders (id TEXT PRIMARY KEY, buyer int REFERENCES users ON DELETE CASCADE, total);
CREATE TABLE notes (body text, seen int);
CREATE TABLE tags (a text, b int, label text, PRIMARY KEY (a, b)) WITHOUT ROWID;
CREATE VIRTUAL TABLE found USING fts5(body, content = notes);
CREATE INDEX by_name ON users (name);
CREATE VIEW names AS SELECT name FROM users;
CREATE TRIGGER noting AFTER UPDATE ON users BEGIN INSERT INTO notes (body) VALUES ('u'); END;
INSERT INTO users (name, photo, mail) VALUES ('a', x'00ff', 'a@x'), ('b', NULL, NULL), ('', 1, '');
DELETE FROM users WHERE id = 3;
INSERT INTO orders VALUES ('z', 1, 1.0), ('y', 2, '7');
INSERT INTO notes VALUES ('x', 1), ('x', 2), ('y', NULL);
INSERT INTO tags VALUES ('a', 1, 'one'), ('a', 2, 'two');
INSERT INTO found (found) VALUES ('rebuild');
"""
DESTROYS, WIDENS = "destroys", "widens"
ON_SQLITE = {
    "ALTER TABLE users DROP COLUMN photo": DESTROYS,
    "ALTER TABLE users DROP COLUMN shout": "",
    "ALTER TABLE orders DROP total": DESTROYS,
    "ALTER TABLE notes DROP seen": DESTROYS,
    "ALTER TABLE tags DROP label": DESTROYS,
    "ALTER TABLE orders DROP total; ALTER TABLE orders ADD total": DESTROYS,
    "ALTER TABLE 'notes' DROP seen; ALTER TABLE notes ADD seen int DEFAULT 1": DESTROYS,
    "ALTER TABLE tags ADD n NOT NULL DEFAULT x'00'": "",
    "DROP INDEX by_name": "",
    "DROP VIEW names": "",
    "DROP TRIGGER noting": "",
    "DROP TRIGGER noting; CREATE TRIGGER noting BEFORE DELETE ON users BEGIN SELECT 1; END": "",
    "DROP VIEW names; CREATE VIEW names AS SELECT id FROM users": "",
    "DROP TABLE orders": DESTROYS,
    "DROP TABLE orders; DROP TABLE users": DESTROYS,
    "DROP TABLE found": "",
    "CREATE VIRTUAL TABLE more USING fts5(body); INSERT INTO more VALUES ('x')": "",
    "ALTER TABLE users RENAME TO people; ALTER TABLE people RENAME name TO called": "",
    "CREATE INDEX by_seen ON notes (seen); PRAGMA user_version = 7": "",
    "CREATE TABLE t (id TEXT PRIMARY KEY, buyer int NOT NULL, total TEXT);"
    "INSERT INTO t SELECT * FROM orders; DROP TABLE orders; ALTER TABLE t RENAME TO orders": "",
    "CREATE TABLE t (body text, seen int NOT NULL); INSERT INTO t SELECT * FROM notes WHERE seen;"
    "DROP TRIGGER noting; DROP TABLE notes; ALTER TABLE t RENAME TO notes": DESTROYS,
}
PG = """
CREATE TYPE mood AS ENUM ('ok', 'sad'); CREATE DOMAIN amount AS numeric(8, 2) CHECK (VALUE >= 0);
CREATE SCHEMA app; CREATE SEQUENCE app.tickets; SELECT nextval('app.tickets');
CREATE TABLE users (
  id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name varchar(20) NOT NULL CHECK (name <> ''),
  photo bytea, score numeric(6, 2) DEFAULT 1.5, mail text UNIQUE, mood mood DEFAULT 'ok',
  born date, shout text GENERATED ALWAYS AS (upper(mail)) STORED, active bool
);
CREATE TABLE orders (
  id serial PRIMARY KEY, total amount,
  buyer int REFERENCES users ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED
);
CREATE TABLE notes (body text, seen int);
CREATE TABLE events (at int, what text) PARTITION BY RANGE (at); CREATE INDEX ON events (at);
CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (10);
CREATE TABLE memos (due date) INHERITS (notes);
CREATE INDEX by_name ON users (name);
CREATE VIEW names AS SELECT id, name FROM users; CREATE VIEW few AS SELECT name FROM names;
CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM notes;
CREATE FUNCTION noting() RETURNS trigger LANGUAGE plpgsql AS
  $$ BEGIN INSERT INTO notes VALUES ('u'); RETURN new; END $$;
CREATE FUNCTION twice(n int) RETURNS int LANGUAGE sql AS 'SELECT n * 2';
REVOKE EXECUTE ON FUNCTION twice FROM PUBLIC;
INSERT INTO users (name, photo, score, mail, born, active)
  VALUES ('a', '\\x00ff', 2.25, 'a@x', '2001-02-03', true), ('b', NULL, 3, NULL, NULL, false);
CREATE TRIGGER noting AFTER INSERT OR UPDATE ON users FOR EACH ROW EXECUTE FUNCTION noting();
ALTER TABLE orders ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON orders TO clerk USING (id = 1);
COMMENT ON COLUMN users.photo IS 'it''s theirs'; COMMENT ON VIEW names IS 'all';
GRANT SELECT, UPDATE (photo) ON users TO clerk; GRANT SELECT ON names TO clerk;
INSERT INTO orders (total, buyer) VALUES (9.5, 1), (3, 2);
INSERT INTO notes VALUES ('x', 1), ('x', 2); INSERT INTO memos VALUES ('m', 3, NULL);
INSERT INTO events VALUES (1, 'start');
"""
OF_COLUMNS = {
    "ALTER TABLE users DROP COLUMN photo": DESTROYS,
    "ALTER TABLE users DROP name CASCADE": DESTROYS,
    "ALTER TABLE users DROP id CASCADE": DESTROYS,
    "ALTER TABLE users DROP shout": "",
    "ALTER TABLE notes DROP seen": DESTROYS,
    "ALTER TABLE events DROP what": DESTROYS,
    "ALTER TABLE events ADD n int DEFAULT 1": "",
    "ALTER TABLE users ALTER score TYPE int": DESTROYS,
    "ALTER TABLE users ALTER score TYPE numeric(9, 4), ALTER born TYPE timestamp": "",
    "ALTER TABLE users ALTER active TYPE int USING active::int": "",
    "DROP VIEW few, names; ALTER TABLE users ALTER id TYPE bigint, ALTER name TYPE text": "",
    "DROP POLICY own ON orders; ALTER TABLE orders ALTER id DROP DEFAULT;"
    "ALTER TABLE orders ALTER id TYPE uuid USING md5(id::text)::uuid": DESTROYS,
    "ALTER TABLE users ALTER score SET NOT NULL, ALTER name DROP NOT NULL": "",
    "ALTER TABLE users ALTER score DROP DEFAULT, ALTER mood SET DEFAULT 'sad'": "",
    "ALTER TABLE users ADD n serial, ADD r float DEFAULT random()": "",
    "ALTER TABLE users ALTER id DROP IDENTITY": "",
    "TRUNCATE users RESTART IDENTITY CASCADE": DESTROYS,
    "TRUNCATE events, notes": DESTROYS,
}
OF_OBJECTS = {
    "ALTER TABLE orders DROP CONSTRAINT orders_buyer_fkey, ADD CHECK (id > 0) NOT VALID": "",
    "ALTER TABLE users DROP CONSTRAINT users_pkey CASCADE": "",
    "ALTER TABLE users RENAME CONSTRAINT users_mail_key TO one_mail": "",
    "ALTER TABLE orders SET SCHEMA app; ALTER SCHEMA app RENAME TO shop": "",
    "ALTER TABLE users REPLICA IDENTITY FULL, SET (fillfactor = 70), DISABLE TRIGGER noting": "",
    "DROP INDEX by_name; CREATE INDEX by_name ON users (lower(name))": "",
    "DROP VIEW names CASCADE": "",
    "CREATE OR REPLACE VIEW names AS SELECT id, name, mail FROM users": "",
    "DROP MATERIALIZED VIEW totals": DESTROYS,
    "DROP FUNCTION noting CASCADE": "",
    "DROP FUNCTION twice": "",
    "CREATE OR REPLACE FUNCTION twice(n int) RETURNS int LANGUAGE sql AS 'SELECT n + n'": "",
    "DROP SCHEMA app CASCADE": "",
    "ALTER SEQUENCE app.tickets RESTART 100 INCREMENT 5": "",
    "ALTER TYPE mood ADD VALUE 'glad'": "",
    "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'": "",
    "DROP TYPE mood CASCADE": DESTROYS,
    "CREATE TYPE pair AS (a int, b mood); ALTER DOMAIN amount SET DEFAULT 0": "",
    "DROP DOMAIN amount CASCADE": DESTROYS,
    "DROP TABLE users CASCADE": DESTROYS,
    "DROP TABLE orders, events, memos": DESTROYS,
    "CREATE TABLE late PARTITION OF events FOR VALUES FROM (10) TO (20)": "",
    "ALTER TABLE events DETACH PARTITION early": "",
    "CREATE TABLE cards (n int) INHERITS (notes); CREATE INDEX ON events (what)": "",
    "COMMENT ON TABLE users IS 'people'; COMMENT ON VIEW names IS NULL": "",
}
OF_ACCESS = {
    "GRANT DELETE ON users TO clerk": WIDENS,
    "CREATE TABLE open (n int); GRANT SELECT ON open TO PUBLIC": WIDENS,
    "ALTER DEFAULT PRIVILEGES IN SCHEMA app GRANT SELECT ON TABLES TO clerk": WIDENS,
    "REVOKE ALL ON users FROM clerk": "",
    "CREATE POLICY everyone ON orders USING (true)": WIDENS,
    "CREATE POLICY small ON orders AS RESTRICTIVE USING (total < 5)": "",
    "ALTER POLICY own ON orders USING (true)": WIDENS,
    "DROP POLICY own ON orders": "",
    "ALTER TABLE orders DISABLE ROW LEVEL SECURITY": WIDENS,
    "ALTER TABLE users ENABLE ROW LEVEL SECURITY": "",
    "ALTER FUNCTION twice SECURITY DEFINER": WIDENS,
    "DROP FUNCTION twice; CREATE FUNCTION twice(n int) RETURNS int RETURN 2": WIDENS,
    "CREATE EXTENSION citext": WIDENS,
}


def there_and_back(db, sql, asks):
    before = db.state()
    done = db.migrate(sql, run=db.rig.begin())
    assert done["class"] == "reversible", done["diff"]
    assert asks in done["asked"] and bool(asks) == ("a rollback can" in done["asked"]), sql
    after = db.state()
    assert after != before, sql
    report = db.rig.roll_back(done["run"])
    assert db.state() == before, sql
    again = db.rig.cli_json("rollback", report["run"], "--yes")
    assert db.state() == after, sql
    db.rig.cli("rollback", again["run"], "--yes")
    assert db.state() == before, sql


def test_on_sqlite(lite):
    lite.run(LITE)
    looks = "SELECT * FROM sqlite_sequence", "SELECT rowid FROM orders", "PRAGMA user_version"
    before = [*map(lite.rows, looks)]
    for sql, asks in ON_SQLITE.items():
        there_and_back(lite, sql, asks)
        assert [*map(lite.rows, looks)] == before, sql
    assert lite.rows("PRAGMA integrity_check") == [("ok",)]
    assert lite.rows("SELECT rowid FROM found('y')") == [(3,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "cases", [OF_COLUMNS, OF_OBJECTS, OF_ACCESS], ids=["columns", "objects", "access"]
)
def test_on_postgresql(pg, cases):
    pg.run(PG)
    counters = "SELECT sequencename, last_value FROM pg_sequences ORDER BY 1"
    before = pg.rows(counters)
    for sql, asks in cases.items():
        there_and_back(pg, sql, asks)
        assert pg.rows(counters) == before, sql


@pytest.mark.slow
def test_the_built_in_default_privileges_come_back(pg):
    for change in ("EXECUTE ON FUNCTIONS FROM PUBLIC", "TRUNCATE ON TABLES FROM agent"):
        there_and_back(pg, f"ALTER DEFAULT PRIVILEGES REVOKE {change}", "")
    there_and_back(pg, "ALTER DEFAULT PRIVILEGES GRANT USAGE ON SEQUENCES TO clerk", WIDENS)


USERS = """
CREATE TABLE users (id int PRIMARY KEY, plan text DEFAULT 'free', name text, score numeric(6, 2));
INSERT INTO users VALUES (1, 'pro', 'a', 1.25), (2, NULL, 'b', 2), (3, 'max', 'c', 3);
"""


def test_a_restored_column_keeps_later_rows_and_edits_and_earlier_writes_are_undone_too(db):
    db.run(USERS)
    first = db.execute("UPDATE users SET plan = 'old' WHERE id = 1")
    db.migrate("ALTER TABLE users DROP plan")
    db.run("UPDATE users SET name = 'mine' WHERE id = 1; DELETE FROM users WHERE id = 3")
    db.run("INSERT INTO users (id, name) VALUES (4, 'new')")
    residue = db.undo(first)
    assert db.rows("SELECT id, plan, name FROM users ORDER BY id") == [
        (1, "pro", "mine"),
        (2, None, "b"),
        (4, "free", "new"),
    ]
    assert "1 row of users" in residue
    assert ("plan comes back after the other columns" in residue) == (db.engine == "postgresql")


def test_rows_that_take_several_batches_come_back_around_later_work(db):
    count = "WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < 1201)"
    db.run(f"""
        CREATE TABLE t (id int PRIMARY KEY, n int, name text);
        {count} INSERT INTO t SELECT i, i, 'name ' || nullif(i, 7) FROM s;
        CREATE TABLE wanted AS SELECT * FROM t; CREATE TABLE gone AS SELECT * FROM t
    """)
    before = db.rows("SELECT * FROM gone ORDER BY id")
    db.attach(db.rig, "[[policy]]\ntool = 'sql_execute'\nthen = 'allow'")
    done = db.execute("ALTER TABLE t DROP name; DROP TABLE gone")
    for table in ("t", "wanted"):
        db.run(f"""
            DELETE FROM {table} WHERE id % 100 = 0; UPDATE {table} SET n = 0 WHERE id % 3 = 0;
            INSERT INTO {table} (id, n) VALUES (0, 5)
        """)
    db.undo(done)
    assert db.rows("SELECT * FROM t ORDER BY id") == db.rows("SELECT * FROM wanted ORDER BY id")
    assert db.rows("SELECT * FROM gone ORDER BY id") == before


def test_a_required_column_that_later_rows_have_no_value_for_comes_back_by_force(db):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, m int NOT NULL,"
        "d int NOT NULL DEFAULT 5);"
        "INSERT INTO t VALUES (1, 1, 2, 3)"
    )
    done = db.migrate("ALTER TABLE t DROP n; ALTER TABLE t DROP m; ALTER TABLE t DROP d")
    db.run("INSERT INTO t VALUES (2)")
    assert "t.n comes back without NOT NULL" in db.conflict(done)
    forced = db.rig.cli_json("rollback", "last", "--force", "shop/t", "--yes")
    assert "t.m comes back without NOT NULL" in str(forced["residue"])
    assert db.dump() == {"t": [(1, 1, 2, 3), (2, None, None, 5)]}
    assert (
        str(db.schema()).count("DEFAULT 5 NOT NULL" if db.engine != "sqlite" else "NOT NULL") == 1
    )
    db.rig.cli("rollback", forced["run"], "--yes")
    assert db.dump() == {"t": [(1,), (2,)]}


def test_a_column_that_is_replaced_in_a_table_with_any_name_is_saved(lite):
    lite.run("CREATE TABLE Клиенты (id int PRIMARY KEY, имя); INSERT INTO Клиенты VALUES (1, 'a')")
    there_and_back(lite, "ALTER TABLE Клиенты DROP имя; ALTER TABLE Клиенты ADD имя", DESTROYS)


@pytest.mark.parametrize(
    "sql",
    [
        "ALTER TYPE pair DROP ATTRIBUTE b, ADD ATTRIBUTE b text",
        "ALTER TABLE shape DROP b, ADD c text",
    ],
)
def test_a_field_that_goes_from_stored_values_has_no_undo(pg, sql):
    pg.run(
        "CREATE TYPE pair AS (a int, b text); CREATE TABLE shape (a int, b text);"
        "CREATE TABLE t (p pair[], s shape); INSERT INTO t VALUES (ARRAY[(1, 'x')::pair], (1, 'x'))"
    )
    held = pg.execute(sql)
    assert (held["class"], held["status"]) == ("irreversible", "awaiting_approval")
    assert "lose a field" in held["diff"]


@pytest.mark.parametrize("columns", ["a text, n int", "n int, a text"])
def test_values_are_not_guessed_back_into_edited_rows_without_a_key(db, columns):
    db.run(f"CREATE TABLE t ({columns}); INSERT INTO t (a, n) VALUES ('x', 1), ('y', 2)")
    done = db.migrate("ALTER TABLE t DROP n")
    db.run("UPDATE t SET a = 'z' WHERE a = 'x'")
    assert "has no key" in db.conflict(done)


def test_later_values_go_back_to_the_old_type_only_if_they_fit(pg):
    pg.run(USERS)
    done = pg.execute("ALTER TABLE users ALTER score TYPE numeric(9, 4)")
    pg.run("UPDATE users SET score = 7.1234 WHERE id = 1")
    assert "would cut or round 1 later value" in pg.conflict(done)
    pg.run("UPDATE users SET score = 7.5 WHERE id = 1; INSERT INTO users VALUES (4, '', '', 8)")
    pg.undo(done)
    assert (
        pg.one("SELECT string_agg(score::text, ' ' ORDER BY id) FROM users")
        == "7.50 2.00 3.00 8.00"
    )


def test_a_later_value_in_a_column_that_changed_its_unit_is_a_conflict(pg):
    pg.run(USERS)
    done = pg.migrate("ALTER TABLE users ALTER score TYPE int USING score * 100")
    pg.run("UPDATE users SET score = 950 WHERE id = 1")
    assert "users.score has later values" in pg.conflict(done)


def test_truncated_rows_come_back_beside_later_ones_but_not_over_them(pg):
    pg.run("CREATE TABLE t (id serial PRIMARY KEY, n int); INSERT INTO t (n) VALUES (1), (2)")
    done = pg.migrate("TRUNCATE t RESTART IDENTITY")
    pg.run("INSERT INTO t (n) VALUES (7)")
    assert "same keys" in pg.conflict(done)
    pg.run("UPDATE t SET id = 9")
    pg.undo(done)
    pg.run("INSERT INTO t (n) VALUES (3)")
    assert pg.dump() == {"t": [(1, 1), (2, 2), (3, 3), (9, 7)]}


def test_a_definition_that_someone_has_replaced_since_goes_only_by_force_and_is_saved(db):
    db.run(f"{USERS} CREATE VIEW v AS SELECT 1 AS n")
    done = db.execute("DROP VIEW v; CREATE VIEW v AS SELECT 2 AS n")
    db.run("DROP VIEW v; CREATE VIEW v AS SELECT 3 AS n")
    assert "the view v has been changed" in db.conflict(done)
    forced = db.rig.cli_json("rollback", "last", "--force", done["effect"], "--yes")
    assert db.one("SELECT n FROM v") == 1
    db.rig.cli("rollback", forced["run"], "--yes")
    assert db.one("SELECT n FROM v") == 3


def test_an_index_does_not_come_back_over_rows_that_break_it(db):
    db.run(f"{USERS} CREATE UNIQUE INDEX one_name ON users (name)")
    done = db.execute("DROP INDEX one_name")
    db.run("UPDATE users SET name = 'same'")
    assert "one_name" in db.conflict(done)


def test_what_is_too_large_to_save_is_held_with_its_size(db, monkeypatch):
    db.run(USERS)
    for module in (rows, schema_editor, sqlite_editor):
        monkeypatch.setattr(module, "MAX_ROWS", 2)
    held = db.migrate("ALTER TABLE users DROP plan")
    assert held["class"] == "irreversible"
    assert "too large to save, with 3 rows in 0 MiB" in held["asked"]
    assert "2 values would be lost" in held["asked"]
    db.undo(db.execute("ALTER TABLE users ADD n int DEFAULT 1", run=db.rig.begin()))


@pytest.mark.parametrize(
    ("sql", "why"),
    [
        ('CREATE COLLATION mine FROM "C"', "pg_collation"),
        ("COMMENT ON TYPE citext IS 'mine'", "definition of type citext"),
        ("REFRESH MATERIALIZED VIEW m", "materialized view"),
        ("DROP MATERIALIZED VIEW m; CREATE MATERIALIZED VIEW m AS SELECT 1", "earlier rows"),
        ("CREATE AGGREGATE a(int) (sfunc = int4pl, stype = int)", "pg_aggregate"),
    ],
)
def test_what_has_no_undo_says_why(pg, sql, why):
    pg.run("CREATE MATERIALIZED VIEW m AS SELECT 1")
    pg.server.admin("CREATE EXTENSION citext; ALTER TYPE citext OWNER TO agent", database=pg.name)
    held = pg.execute(sql)
    assert held["class"] == "irreversible" and why in held["diff"]


BREAKS_ITS_UNDO = """
CREATE FUNCTION fits(text) RETURNS bool LANGUAGE sql AS 'SELECT true';
ALTER TABLE users ADD CONSTRAINT fits CHECK (fits(plan));
CREATE OR REPLACE FUNCTION fits(text) RETURNS bool LANGUAGE sql AS 'SELECT false'
"""


def test_a_trial_that_is_made_after_the_yes_and_fails_asks_again(pg, monkeypatch):
    monkeypatch.setattr(trials, "QUICK_ROWS", 2)
    pg.run(USERS + BREAKS_ITS_UNDO)
    before = pg.state()
    held = pg.execute("ALTER TABLE users DROP plan")
    assert held["class"] == "reversible" and "tried only once it is allowed" in held["diff"]
    assert "a trial of its undo failed" in pg.rig.approve(held["draft"], exits=3).output
    assert pg.state() == before
    pg.rig.approve(held["draft"])
    assert "plan" not in str(pg.schema())


def test_what_turns_out_to_have_no_undo_once_it_is_tried_waits_after_all(pg, monkeypatch):
    monkeypatch.setattr(slow_ddl, "_SCANNED_BYTES", 0)
    pg.run(USERS + BREAKS_ITS_UNDO)
    before = pg.state()
    held = pg.execute("CREATE INDEX ON users (name); ALTER TABLE users DROP CONSTRAINT fits")
    assert held["status"] == "awaiting_approval" and pg.state() == before
    assert "a trial of its undo failed" in " ".join(held["approval_reasons"])
    pg.rig.approve(held["draft"])
    assert "CONSTRAINT fits" not in str(pg.schema())


def test_an_undo_that_would_build_on_a_very_large_table_is_tried_only_after_a_yes(pg, monkeypatch):
    monkeypatch.setattr(catalog, "MAX_ROWS", 2)
    pg.run(f"{USERS} CREATE INDEX by_name ON users (name); ANALYZE users")
    before = pg.state()
    done = pg.migrate("DROP INDEX by_name")
    assert "locks others out while it builds the index by_name" in done["asked"]
    pg.undo(done)
    assert pg.state() == before


def test_a_table_without_a_key_is_rebuilt_around_later_rows(lite):
    lite.run("CREATE TABLE t (a text, n int); INSERT INTO t VALUES ('x', 1), ('y', 2)")
    done = lite.migrate(
        "CREATE TABLE u (a text); INSERT INTO u SELECT a FROM t ORDER BY a DESC;"
        "DROP TABLE t; ALTER TABLE u RENAME TO t"
    )
    assert "destroys 2 values" in done["asked"]
    lite.run("INSERT INTO t (rowid, a) VALUES (0, 'mine')")
    lite.undo(done)
    assert lite.dump() == {"t": [("mine", None), ("x", 1), ("y", 2)]}
