"""A change to the schema does not block other sessions until it has been allowed."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from counterfoil.tools.sql import adapter
from counterfoil.tools.sql.postgres import schema_editor, slow_ddl
from counterfoil.tools.sql.postgres.lock_limits import LockLimiter
from counterfoil.tools.sql.sqlite import connection
from tests.harness.databases import statement
from tests.harness.pgbouncer import pooling

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 10), (2, NULL);"
# A sequence counts what a rollback would otherwise hide.
REWRITES = """
CREATE SEQUENCE rewrites; GRANT ALL ON rewrites TO agent;
CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
  IF pg_event_trigger_table_rewrite_oid() = 'public.t'::regclass THEN
    PERFORM nextval('rewrites');
  END IF;
END $$;
CREATE EVENT TRIGGER note ON table_rewrite EXECUTE FUNCTION note()
"""
SLOW = "CREATE FUNCTION slow() RETURNS bool LANGUAGE sql AS 'SELECT pg_sleep(20) IS NULL';"


def rule(then):
    return f"[[policy]]\ntool = 'sql_execute'\nwhen = 'size(change.resources) > 0'\nthen = '{then}'"


@pytest.mark.parametrize("ruling", ["deny", "approve"])
def test_it_gives_way_to_a_transaction_that_is_reading_the_table(pg, ruling, monkeypatch):
    monkeypatch.setattr(adapter, "BRIEF_WAIT_SECONDS", 0.01)
    pg.run(TABLE)
    with pooling(pg.server, pg.name, size=2) as pooler, pg.connect() as reader:
        pg.url = pooler.url
        pg.attach(pg.rig, rule(ruling))
        with reader.transaction():
            reader.execute("TABLE t")
            for sql in (
                "ALTER TABLE t ADD m int",
                "DROP TABLE t",
                "DO $$ BEGIN TRUNCATE t; END $$",
                "ALTER TABLE t DROP COLUMN n",
            ):
                # Waiting out the usual limit ends in `busy`.
                if ruling == "deny":
                    assert pg.rig.refused("sql_execute", sql=sql).code == "denied"
                else:
                    held = pg.execute(sql)
                    assert "another transaction is using the table" in held["diff"]
        if ruling == "approve":
            assert "losing 1 value" in held["summary"]
            pg.rig.approve(held["draft"])
    assert pg.rows("TABLE t") == ([(1,), (2,)] if ruling == "approve" else [(1, 10), (2, None)])


@pytest.fixture
def large_tables(monkeypatch):
    monkeypatch.setattr(slow_ddl, "_SCANNED_BYTES", 0)


def test_a_large_table_is_rewritten_only_after_a_yes(pg, large_tables):
    pg.run(TABLE)
    pg.server.admin(REWRITES, database=pg.name)
    assert "nope" in pg.rig.refused("sql_execute", sql="ALTER TABLE t ALTER nope TYPE int8").text
    pg.rig.stage(statement("ALTER TABLE t ADD r float DEFAULT random()"))
    pg.rig.stage(statement("ALTER TABLE t SET UNLOGGED"))
    staged = pg.rig.stage(
        statement("ALTER TABLE t ALTER n TYPE int8"), statement("UPDATE t SET n = 5000000000")
    )
    pg.rig.call("commit_draft", draft=staged["draft"])
    assert not pg.one("SELECT is_called FROM rewrites")
    pg.rig.approve(staged["draft"])
    assert pg.rows("SELECT is_called, n FROM rewrites, t") == [(True, 5_000_000_000)] * 2


@pytest.mark.parametrize(
    "sql",
    [
        "ALTER TABLE t ALTER n TYPE int2 USING n / 3",
        "ALTER TABLE t DROP n; CREATE INDEX ON t (id); GRANT SELECT ON t TO clerk",
    ],
)
def test_one_yes_is_enough_for_what_was_forecast_while_rows_are_added(pg, large_tables, sql):
    pg.run(f"{TABLE} INSERT INTO t VALUES (3, 30)")
    before, held = pg.schema(), pg.execute(sql)
    pg.run("INSERT INTO t VALUES (4, 40)")
    pg.rig.approve(held["draft"])
    assert pg.schema() != before


def test_a_loss_beyond_the_forecast_needs_another_yes(pg, large_tables):
    pg.run(f"{TABLE} CREATE TABLE u AS TABLE t")
    held = pg.execute(
        "CREATE INDEX ON t (id); ALTER TABLE t DROP n; ALTER TABLE u RENAME TO v; DROP TABLE v"
    )
    assert "destroys 2 rows and 1 value" in pg.rig.approve(held["draft"], exits=3).output


def test_a_larger_loss_needs_another_yes_though_it_is_worded_alike(pg, large_tables):
    pg.run(f"{TABLE} CREATE TABLE w AS TABLE t; CREATE TABLE u AS SELECT generate_series(1, 7)")
    held = pg.execute(
        "CREATE INDEX ON t (id); DROP TABLE w; ALTER TABLE u RENAME TO v; DROP TABLE v"
    )
    assert "destroys 2 rows" in held["approval_reasons"][0]
    assert "destroys 9 rows" in pg.rig.approve(held["draft"], exits=3).output
    assert pg.one("SELECT count(*) FROM u") == 7
    pg.rig.approve(held["draft"])
    assert pg.tables() == ["t"]


def test_a_rewrite_that_has_a_delay_is_not_made_before_it_is_due(pg, brisk, large_tables):
    pg.run(TABLE)
    pg.server.admin(REWRITES, database=pg.name)
    done = pg.attach(pg.rig, f"{rule('allow')}\ndelay = '1h'").execute(
        "ALTER TABLE t ALTER n TYPE int8"
    )
    assert (done["status"], pg.one("SELECT is_called FROM rewrites")) == ("scheduled", False)
    pg.rig.let_pass(3601)
    assert pg.rig.call("show", id=done["effect"], wait_seconds=20)["state"] == "applied"
    assert pg.one("SELECT is_called FROM rewrites")


def test_a_lock_is_not_kept_through_a_slow_statement_or_read(pg, monkeypatch):
    pg.run(TABLE + SLOW)
    pg.attach(pg.rig, "timeout = '2s'")
    added = pg.rig.stage(statement("ALTER TABLE t ADD m int"))["draft"]
    monkeypatch.setattr(adapter, "BRIEF_HOLD_SECONDS", 0.2)
    # Keeping the lock would end in `timeout`.
    assert pg.rig.refused("sql_query", sql="SELECT slow()", draft=added).code != "timeout"
    for staged in (
        pg.rig.stage(statement("ALTER TABLE t ADD m int"), statement("DELETE FROM t WHERE slow()")),
        pg.rig.stage(statement("ALTER TABLE t ADD CHECK (slow())")),
    ):
        assert "tried only once it is allowed" in staged["steps"][-1]["diff"]


def test_a_plan_gives_way_too_and_its_rollback_is_exact(pg):
    pg.run(TABLE)
    before = pg.dump()
    done = pg.rig.commit(statement("UPDATE t SET n = 1"), statement("ALTER TABLE t ADD m int"))
    with pg.connect() as reader, reader.transaction():
        reader.execute("TABLE t")
        plan = pg.rig.call("plan_rollback", target=done["run"])
    assert [step["unchecked"] for step in plan["steps"]] == [True, True]
    assert pg.rig.call("rollback", plan=plan["plan"])["status"] == "recovered"
    assert pg.dump() == before


def test_a_plan_does_not_start_on_rows_that_it_has_no_time_to_restore(pg, monkeypatch):
    pg.run(TABLE)
    done = pg.attach(pg.rig, rule("allow")).execute("ALTER TABLE t DROP n")
    monkeypatch.setattr(adapter, "BRIEF_HOLD_SECONDS", 60)
    monkeypatch.setattr(schema_editor, "_ROWS_A_SECOND", 0.01)
    # Even an update that is rolled back leaves its transaction's id on a row.
    writers = pg.rows("SELECT xmax::text FROM t")
    plan = pg.rig.call("plan_rollback", target=done["run"])
    assert [step["unchecked"] for step in plan["steps"]] == [True]
    assert pg.rows("SELECT xmax::text FROM t") == writers
    assert pg.rig.call("rollback", plan=plan["plan"])["status"] == "recovered"
    assert pg.rows("TABLE t ORDER BY id") == [(1, 10), (2, None)]


def test_what_is_too_slow_to_preview_still_runs_at_once_and_is_undone(db, monkeypatch):
    monkeypatch.setattr(adapter, "BRIEF_HOLD_SECONDS", 0.001)
    monkeypatch.setattr(connection, "_STEPS_BETWEEN_CHECKS", 1)
    rows = "WITH RECURSIVE s(i) AS (SELECT 3 UNION ALL SELECT i + 1 FROM s WHERE i < 3000)"
    db.run(f"{TABLE} {rows} INSERT INTO t SELECT i, i FROM s")
    before = db.dump(), db.schema()
    staged = db.rig.stage(statement("CREATE INDEX i ON t (n)"), statement("UPDATE t SET n = 0"))
    assert "tried only once it is allowed" in staged["steps"][0]["diff"]
    assert db.rig.call("commit_draft", draft=staged["draft"])["status"] == "committed"
    done = db.execute("CREATE INDEX j ON t (n, id)")
    assert (done["class"], db.one("SELECT sum(n) FROM t")) == ("reversible", 0)
    db.undo(done)
    assert (db.dump(), db.schema()) == before


@pytest.mark.parametrize(
    "more", ["", pytest.param("; DELETE FROM t WHERE false", marks=pytest.mark.slow)]
)
def test_a_forced_plan_that_is_cut_short_shows_and_pins_what_it_overwrites(pg, monkeypatch, more):
    pg.run(TABLE)
    pg.run("INSERT INTO t VALUES (3, 30)")
    done = pg.migrate(f"ALTER TABLE t ALTER n TYPE int8 USING n * 100{more}")
    pg.run("UPDATE t SET n = 7 WHERE id = 1")
    monkeypatch.setattr(schema_editor, "_ROWS_A_SECOND", 0.01)
    forcing = {"target": done["run"], "force": ["shop/t"]}
    plan = pg.rig.call("plan_rollback", **forcing)
    assert [step["unchecked"] for step in plan["steps"]] == [True]
    pg.run("UPDATE t SET n = 8 WHERE id = 2")
    pg.rig.call("rollback", plan=plan["plan"])
    assert "changed since the plan" in pg.rig.approve(plan["plan"], exits=1).output
    assert pg.rows("TABLE t ORDER BY id") == [(1, 7), (2, 8), (3, 3000)]
    plan = pg.rig.call("plan_rollback", **forcing)
    pg.rig.call("rollback", plan=plan["plan"])
    assert "t.n has later values" in pg.rig.approve(plan["plan"]).output
    assert pg.one("SELECT pg_typeof(n)::text FROM t") == "integer"


@pytest.mark.slow
def test_a_lock_table_gives_way_and_then_sees_what_was_committed_meanwhile(pg, monkeypatch):
    pg.run(f"{TABLE} CREATE TABLE total (n int)")
    script = "LOCK TABLE t IN SHARE MODE; INSERT INTO total SELECT count(*) FROM t"
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 't'::regclass"
    with pg.connect() as writer, ThreadPoolExecutor(1) as pool:
        writer.execute("BEGIN; INSERT INTO t VALUES (3)")
        staged = pg.rig.stage(statement(script))
        assert "tried only once it is allowed" in staged["steps"][0]["diff"]
        lock = LockLimiter.__init__

        def commit_once_it_waits():
            for _ in range(3000):
                if writer.execute(waiting).fetchone()[0]:
                    break
                writer.execute("SELECT pg_sleep(0.01)")
            writer.execute("COMMIT")

        def noticing(*arguments, admitted):
            if admitted:
                monkeypatch.setattr(LockLimiter, "__init__", lock)
                pool.submit(commit_once_it_waits)
            lock(*arguments, admitted=admitted)

        monkeypatch.setattr(LockLimiter, "__init__", noticing)
        done = pg.rig.call("commit_draft", draft=staged["draft"])
    assert pg.rows("TABLE total") == [(3,)]
    pg.undo(done)
    assert not pg.rows("TABLE total")
