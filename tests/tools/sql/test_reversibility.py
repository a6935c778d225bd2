"""A statement classed as reversible can be undone. Any other names every table that it writes."""

from contextlib import closing

import pytest

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 10), (2, 20);"
SWAP = (
    "DO $$ BEGIN UPDATE t SET n = 0 WHERE id = 1; UPDATE t SET n = 10 WHERE id = 2; "
    "UPDATE t SET n = 20 WHERE id = 1; END $$"
)
DOMAIN = "CREATE DOMAIN d AS int; ALTER TABLE t ALTER n TYPE d;"
REFUSING_DROPS = (
    "CREATE FUNCTION no() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;"
    "CREATE EVENT TRIGGER no ON sql_drop EXECUTE FUNCTION no()"
)


def held(db, sql):
    before = db.dump()
    done = db.execute(sql)
    assert (done["status"], done["class"], db.dump()) == (
        "awaiting_approval",
        "irreversible",
        before,
    )
    return done["diff"]


@pytest.mark.parametrize(
    ("setup", "sql"),
    [
        (f"{DOMAIN} ALTER DOMAIN d ADD CHECK (VALUE > 10) NOT VALID", "DELETE FROM t"),
        (f"{DOMAIN} ALTER DOMAIN d ADD CHECK (VALUE > 10) NOT VALID", "UPDATE t SET n = 30"),
        (
            "CREATE FUNCTION fits(int) RETURNS bool LANGUAGE sql AS 'SELECT true';"
            "ALTER TABLE t ADD CHECK (fits(n));"
            "CREATE OR REPLACE FUNCTION fits(int) RETURNS bool LANGUAGE sql AS 'SELECT $1 > 10'",
            "DELETE FROM t",
        ),
        ("ALTER TABLE t ADD UNIQUE (n)", SWAP),
        ("CREATE UNIQUE INDEX ON t (abs(n))", SWAP),
        (REFUSING_DROPS, "CREATE TABLE u (n int)"),
    ],
)
def test_what_postgresql_would_refuse_to_undo_is_held(pg, setup, sql):
    pg.run(TABLE)
    pg.server.admin(
        setup.replace("CREATE DOMAIN", "SET ROLE agent; CREATE DOMAIN"), database=pg.name
    )
    assert "trial of its undo" in held(pg, sql)


@pytest.mark.parametrize("more", ["", " PARTITION BY HASH (id)"])
def test_a_new_partition_of_a_referenced_table_is_undone(pg, more):
    pg.run(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);"
        "CREATE TABLE old PARTITION OF t FOR VALUES FROM (0) TO (10);"
        "CREATE TABLE child (t int REFERENCES t); INSERT INTO t VALUES (1);"
        "INSERT INTO child VALUES (1)"
    )
    before = pg.schema()
    done = pg.execute(f"CREATE TABLE new PARTITION OF t FOR VALUES FROM (10) TO (20){more}")
    if not more:
        pg.run("INSERT INTO t VALUES (11); INSERT INTO child VALUES (11)")
        pg.rig.cli("rollback", "last", "--force", done["effect"], "--yes", exits=3)
        pg.run("DELETE FROM child WHERE t = 11; DELETE FROM t WHERE id = 11")
    pg.undo(done)
    assert pg.schema() == before


def as_the_application(lite, script):
    with closing(lite.connect()) as connection:
        connection.create_collation("app", lambda a, b: (a < b) - (a > b))
        connection.create_function("valid", 1, bool, deterministic=True)
        connection.executescript(script)
        return connection.execute("PRAGMA integrity_check").fetchall()


@pytest.mark.parametrize(
    ("index", "statements"),
    [
        ("", ["UPDATE t SET name = 'c'", "DELETE FROM t", "INSERT INTO t VALUES (3, 'c', 0)"]),
        ("CREATE INDEX by_name ON t (name)", ["UPDATE t SET n = 1"]),
    ],
)
def test_a_table_with_the_applications_own_collation_is_undone(lite, index, statements):
    as_the_application(
        lite,
        "CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT COLLATE app, n);"
        f"INSERT INTO t VALUES (1, 'a', 0), (2, 'b', 0); {index}",
    )
    before = lite.dump()
    for sql in statements:
        lite.undo(lite.execute(sql, run=lite.rig.begin()))
        assert lite.dump() == before
    assert as_the_application(lite, "") == [("ok",)]


@pytest.mark.parametrize(
    ("script", "sql"),
    [
        ("CREATE TABLE t (n CHECK (valid(n))); INSERT INTO t VALUES (1)", "DELETE FROM t"),
        (
            "CREATE TABLE t (n CHECK (n > 0)); PRAGMA ignore_check_constraints = ON;"
            "INSERT INTO t VALUES (0)",
            "UPDATE t SET n = 1",
        ),
        (
            "CREATE TABLE t (name COLLATE app, n); CREATE INDEX i ON t (name);"
            "INSERT INTO t VALUES ('a', 1), ('b', 2)",
            "DELETE FROM t",
        ),
    ],
)
def test_what_sqlite_would_refuse_to_undo_is_not_run_unasked(lite, script, sql):
    as_the_application(lite, script)
    before = lite.dump()
    result = lite.rig.raw("sql_execute", sql=sql)
    assert result.is_error or result.structured_content["class"] == "irreversible"
    assert lite.dump() == before


def test_unique_values_that_a_trigger_swapped_go_back_on_sqlite(lite):
    lite.run(f"{TABLE} CREATE UNIQUE INDEX by_n ON t (n)")
    swap = "UPDATE t SET n = 10 WHERE id = 2; UPDATE t SET n = 20 WHERE id = 1"
    lite.run(f"CREATE TRIGGER x AFTER UPDATE ON t WHEN new.n = 0 BEGIN {swap}; END")
    lite.undo(lite.execute("UPDATE t SET n = 0 WHERE id = 1"))
    assert lite.rows("SELECT rowid, * FROM t") == [(1, 1, 10), (2, 2, 20)]


def written_by(db, sql):
    db.migrate(sql)
    effect = db.rig.call("list_effects")["effects"][-1]["effect"]
    found = db.rig.portal.call(db.rig.engine.ledger.read, lambda tx: tx.effects[effect])
    return {resource.name for resource in found.intent.resources}


@pytest.mark.parametrize(
    ("setup", "sql", "resources"),
    [
        ("", "TRUNCATE t", {"shop/t"}),
        ("", "DO $$ BEGIN UPDATE t SET n = 0; TRUNCATE t; END $$", {"shop"}),
        (
            "CREATE TABLE p (n int) PARTITION BY LIST (n); CREATE TABLE p1 PARTITION OF p DEFAULT;"
            "INSERT INTO p VALUES (1)",
            "TRUNCATE p1",
            {"shop/p", "shop/p1"},
        ),
        (
            "CREATE TABLE closed (n int); REVOKE SELECT ON closed FROM agent",
            "WITH w AS (INSERT INTO closed VALUES (1)) DELETE FROM t WHERE id = 1",
            {"shop/t", "shop/closed"},
        ),
    ],
)
def test_a_statement_that_waits_names_its_tables(pg, setup, sql, resources):
    pg.run(TABLE + setup)
    assert written_by(pg, sql) == resources


def test_an_irreversible_statement_names_its_tables_on_sqlite(lite):
    lite.run("CREATE TABLE t (k TEXT PRIMARY KEY); INSERT INTO t VALUES (NULL), ('a')")
    assert written_by(lite, "DELETE FROM t") == {"shop/t"}
