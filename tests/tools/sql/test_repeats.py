"""A statement that is sent again runs again, unless it can only be a retry."""

import pytest

TABLES = "CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE source (id int, n int);"
EMPTYING = "DO $$ BEGIN TRUNCATE t; END $$"


def approved(db, sql):
    held = db.execute(sql)
    assert held["status"] == "awaiting_approval", held
    db.rig.approve(held["draft"])


@pytest.mark.parametrize("allowed", [False, True])
def test_a_table_is_truncated_again_after_an_insert(pg, allowed):
    pg.run(f"{TABLES} INSERT INTO t VALUES (1, 1)")
    if allowed:
        pg.attach(pg.rig, "[[policy]]\ntool = 'sql_execute'\nthen = 'allow'")
    for number in (2, 3):
        pg.execute(EMPTYING) if allowed else approved(pg, EMPTYING)
        assert pg.rows("SELECT * FROM t") == []
        assert pg.execute(EMPTYING)["status"] == "duplicate"
        pg.execute(f"INSERT INTO t VALUES ({number}, 0)")


def test_a_table_is_emptied_again_after_an_insert_on_sqlite(lite):
    lite.run("CREATE TABLE t (k TEXT PRIMARY KEY); INSERT INTO t VALUES ('a')")
    assert lite.execute("DELETE FROM t")["status"] == "applied"
    lite.execute("INSERT INTO t VALUES ('a')")
    assert lite.execute("DELETE FROM t")["status"] == "applied"
    assert lite.rows("SELECT * FROM t") == []


def test_an_irreversible_statement_is_made_again_once_what_it_reads_has_been_written(pg):
    pg.run(f"{TABLES} CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM source")
    pg.run("REVOKE DELETE ON t FROM agent")
    copy = "INSERT INTO t SELECT * FROM source ON CONFLICT DO NOTHING"
    for number in (1, 2):
        pg.execute(f"INSERT INTO source VALUES ({number}, 5)")
        approved(pg, copy)
        assert pg.execute(copy)["status"] == "duplicate"
        approved(pg, "REFRESH MATERIALIZED VIEW total")
    assert pg.rows("SELECT *, (SELECT sum(n) FROM t) FROM total") == [(10, 10)]


def test_a_write_to_another_table_does_not_make_a_retry_new(pg):
    pg.run(f"{TABLES} REVOKE DELETE ON source FROM agent")
    approved(pg, "INSERT INTO source VALUES (1, 1)")
    pg.execute("INSERT INTO t VALUES (1, 1)")
    assert pg.execute("INSERT INTO source VALUES (1, 1)")["status"] == "duplicate"
    assert pg.rows("SELECT * FROM source") == [(1, 1)]


def test_the_receipt_of_an_insert_that_is_sent_twice_says_so(db):
    db.run(TABLES)
    first, second = (db.execute("INSERT INTO source VALUES (1, 1)") for _ in range(2))
    assert "repeats" not in first
    assert (second["status"], second["repeats"]) == ("applied", first["effect"])
    assert "repeats" not in db.execute("INSERT INTO source VALUES (1, 1)", idempotency_key="k")
    assert db.one("SELECT count(*) FROM source") == 3
