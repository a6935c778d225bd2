"""A person who approves a change to the schema is told what is lost, and how much."""

import pytest

from counterfoil.tools.sql import adapter

USERS = """
CREATE TABLE users (id int PRIMARY KEY, name text, mail text);
INSERT INTO users VALUES (1, 'a', 'a@example.com'), (2, 'b', 'b@example.com'), (3, 'c', NULL);
"""
APP = """
CREATE SCHEMA app; CREATE TYPE app.mood AS ENUM ('ok');
CREATE TABLE app.orders AS SELECT generate_series(1, 1200) id;
CREATE TABLE app.notes (id serial PRIMARY KEY); INSERT INTO app.notes DEFAULT VALUES;
CREATE VIEW recent AS TABLE app.orders;
ALTER TABLE users ADD mood app.mood; UPDATE users SET mood = 'ok' WHERE id = 1;
"""


def test_dropping_a_column_says_how_many_values_go(db):
    db.run(USERS)
    held = db.execute("ALTER TABLE users DROP COLUMN MAIL")
    assert held["summary"] == "shop: drop the column users.mail, losing 2 values"
    assert held["approval_reasons"] == ["it destroys 2 values, which a rollback can restore"]
    assert "losing 2 values" in db.rig.approve(held["draft"]).output


def test_an_approval_does_not_cover_a_far_greater_loss(db):
    db.run(f"{USERS} UPDATE users SET mail = NULL WHERE id > 1")
    held = db.execute("ALTER TABLE users DROP mail")
    assert "losing 1 value" in held["summary"]
    db.run("".join(f"INSERT INTO users VALUES ({n}, 'x', 'x');" for n in range(4, 14)))
    assert db.rig.refused("commit_draft", draft=held["draft"]).code == "stale"


def test_each_kind_of_change_is_put_in_words(pg):
    pg.run(USERS + APP)
    for sql, words in {
        "DROP SCHEMA app CASCADE": "drop the schema app, losing 1,201 rows and 1 value (1,200 in "
        "app.orders, 1 in users.mood and 1 in app.notes); also gone: the tables app.notes and "
        "app.orders; the column users.mood; the type app.mood; the view recent",
        "DROP TYPE app.mood CASCADE": "losing 1 value in users.mood",
        "DROP TABLE app.orders CASCADE": "losing 1,200 rows; also gone: the view recent",
        "DROP OWNED BY CURRENT_USER CASCADE": "losing 1,204 rows",
        "ALTER TABLE users ALTER mail TYPE char(3) USING left(mail, 3)": "convert 2 values",
        "TRUNCATE users": "empty the table users, losing 3 rows",
    }.items():
        assert words in pg.execute(sql)["summary"], sql


@pytest.mark.parametrize("role", ["agent", "clerk"])
def test_a_table_that_is_in_use_or_unreadable_is_still_measured(pg, role, monkeypatch):
    monkeypatch.setattr(adapter, "BRIEF_WAIT_SECONDS", 0.01)
    pg.run(f"{USERS} ANALYZE users; GRANT TRUNCATE ON users TO clerk")
    pg.url = pg.server.url(pg.name, role)
    pg.attach(pg.rig)
    with pg.connect() as reader, reader.transaction():
        reader.execute("TABLE users")
        about = "about " * (role == "clerk")
        assert f"losing {about}3 rows" in pg.execute("TRUNCATE users")["summary"]
        if role == "agent":
            error = pg.rig.refused("sql_execute", sql="ALTER TABLE users ALTER mail SET NOT NULL")
            assert "users.mail is NULL in 1 of 3 rows" in error.text


def test_emptying_something_first_does_not_hide_its_drop(db):
    db.run(USERS)
    for sql, lost in {
        "DELETE FROM users; DROP TABLE users": "3 rows",
        "DELETE FROM users; ALTER TABLE users RENAME TO old; DROP TABLE old": "3 rows",
        "UPDATE users SET mail = NULL; ALTER TABLE users DROP mail": "2 values",
    }.items():
        reasons = db.execute(sql)["approval_reasons"]
        assert reasons == [f"it destroys {lost}, which a rollback can restore"], sql


def test_text_that_is_spelled_otherwise_as_a_number_is_lost_and_comes_back(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY, v text)")
    db.run("INSERT INTO t VALUES (1, '1.10'), (2, '007'), (3, '1e2'), (4, '2.5'), (5, NULL)")
    before = db.state()
    done = db.migrate(
        "CREATE TABLE u (id int PRIMARY KEY, v real); INSERT INTO u SELECT * FROM t;"
        "DROP TABLE t; ALTER TABLE u RENAME TO t"
        if db.engine == "sqlite"
        else "ALTER TABLE t ALTER v TYPE real USING v::real"
    )
    assert "destroys 3 values" in done["asked"]
    db.undo(done)
    assert db.state() == before


def test_dropping_a_materialized_view_asks_if_it_has_rows(pg):
    pg.run(f"""{USERS} CREATE MATERIALIZED VIEW kept AS SELECT id FROM users;
        CREATE MATERIALIZED VIEW empty AS SELECT 1 WITH NO DATA; DELETE FROM users""")
    for sql in ("DROP MATERIALIZED VIEW kept", "DROP TABLE users CASCADE"):
        assert pg.execute(sql)["approval_reasons"] == [
            "it destroys the materialized rows of kept, which a rollback can only compute anew"
        ]
    assert pg.execute("DROP MATERIALIZED VIEW empty")["status"] == "applied"
