"""ANALYZE and concurrent changes to an index leave nothing half made."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.databases import statement
from tests.harness.outbox import eventually
from tests.harness.processes import Wire, serve_command
from tests.harness.proxy import Proxy

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 7), (2, 7);"
BUILD = "CREATE INDEX CONCURRENTLY by_n ON t (n)"


def indexes(pg):
    listed = "SELECT indexrelid::regclass::text, indisvalid FROM pg_index"
    return dict(pg.rows(f"{listed} WHERE indrelid = 't'::regclass AND NOT indisprimary"))


def states(rig):
    return [effect["state"] for effect in rig.call("list_effects")["effects"]]


@pytest.mark.slow
def test_an_index_is_built_while_others_write_and_is_undone_and_redone(pg):
    pg.run(TABLE)
    before = pg.schema()
    with pg.connect() as writer, ThreadPoolExecutor() as pool:
        with writer.transaction():
            writer.execute("UPDATE t SET n = 1 WHERE id = 1")
            building = pool.submit(pg.execute, "CREATE INDEX CONCURRENTLY ON t (n) WHERE id > 0")
            eventually(lambda: indexes(pg))
            pg.run("INSERT INTO t VALUES (3, 3)")
        done = building.result()
    assert (done["status"], done["class"]) == ("applied", "reversible")
    assert indexes(pg) == {"t_n_idx": True}
    after = pg.schema()
    pg.undo(done)
    assert pg.schema() == before
    pg.rig.cli("redo", "--yes", "--all-projects")
    assert pg.schema() == after


def test_a_preview_builds_nothing(pg):
    pg.run(TABLE)
    draft = pg.rig.stage(statement(BUILD))["draft"]
    assert not indexes(pg)
    pg.rig.call("commit_draft", draft=draft)
    assert indexes(pg) == {"by_n": True}


@pytest.mark.slow
def test_a_dropped_index_comes_back_with_its_comment(pg):
    pg.run(
        f"{TABLE} CREATE INDEX by_n ON t (n DESC) WITH (fillfactor = 50);"
        " COMMENT ON INDEX by_n IS 'why'"
    )
    before = pg.schema()
    assert "keeps its rebuilt" in str(pg.execute("REINDEX INDEX CONCURRENTLY by_n")["residue"])
    done = pg.execute("DROP INDEX CONCURRENTLY by_n")
    assert (done["class"], indexes(pg)) == ("reversible", {})
    pg.execute("DROP INDEX CONCURRENTLY IF EXISTS by_n")
    pg.undo(done)
    assert pg.schema() == before
    pg.run("CLUSTER t USING by_n")
    assert pg.execute("DROP INDEX CONCURRENTLY by_n")["class"] == "irreversible"


def test_a_build_that_fails_leaves_no_invalid_index(pg):
    pg.run(TABLE)
    told = pg.rig.refused("sql_execute", sql=BUILD.replace("INDEX", "UNIQUE INDEX")).text
    assert "is duplicated" in told and "by_n has been removed" in told
    assert not indexes(pg)


def test_an_index_that_was_there_is_not_taken_for_the_agents(pg):
    pg.run(f"{TABLE} CREATE INDEX by_n ON t (id)")
    assert "already" in pg.rig.refused("sql_execute", sql=BUILD).text
    pg.undo(pg.execute("CREATE UNIQUE INDEX CONCURRENTLY IF NOT EXISTS by_n ON t (n)"))
    assert indexes(pg) == {"by_n": True}


@pytest.mark.parametrize("sql", [BUILD, "REINDEX INDEX CONCURRENTLY old"])
@pytest.mark.slow
def test_a_build_that_times_out_is_removed_once_its_table_is_free(pg, sql):
    pg.run(f"{TABLE} CREATE INDEX old ON t (n)")
    pg.attach(pg.rig, "timeout = '0.3s'")
    with pg.connect() as writer, writer.transaction():
        writer.execute("UPDATE t SET n = 1")
        assert "invalid index" in pg.rig.refused("sql_execute", sql=sql).text
    pg.attach(pg.rig).rig.restart()
    pg.rig.call("reconcile")
    assert (indexes(pg), states(pg.rig)) == ({"old": True}, ["absent"])


@pytest.mark.slow
def test_a_build_whose_server_was_killed_is_stopped_and_removed(pg):
    pg.run(TABLE)
    with pg.connect() as reader:
        # An old snapshot keeps the build waiting, but does not lock the table.
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        with Wire([*serve_command(pg.rig), "--config", pg.rig.config]) as server:
            server.start("sql_execute", sql=BUILD)
            eventually(lambda: indexes(pg))
        pg.rig.call("reconcile")
    assert (indexes(pg), states(pg.rig)) == ({}, ["absent"])


@pytest.mark.slow
def test_a_build_whose_reply_is_lost_is_found_and_can_be_undone(pg):
    pg.run(TABLE)
    with Proxy(pg.server.port) as proxy:
        pg.url = pg.server.url(pg.name, port=proxy.port)
        lost = proxy.drop_reply(b"/* counterfoil e_")
        done = pg.attach(pg.rig).execute(BUILD)
        assert (lost.struck, done["status"], indexes(pg)) == (1, "applied", {"by_n": True})
        pg.undo(done)
    assert not indexes(pg)


def test_analyze_runs_at_once_and_says_what_stays(db):
    db.run(f"{TABLE} CREATE INDEX by_n ON t (n)")
    assert db.rig.refused("sql_execute", sql="ANALYZE missing").code == "rejected"
    db.execute("DELETE FROM t WHERE id = 1")
    done = db.execute("ANALYZE t;")
    gathered = "sqlite_stat1 WHERE tbl" if db.engine == "sqlite" else "pg_stats WHERE tablename"
    assert done["status"] == "applied" and db.rows(f"SELECT 1 FROM {gathered} = 't'")
    assert "statistics are not set back" in db.undo(done)
    assert len(db.dump()["t"]) == 2


def test_it_is_refused_beside_other_statements(pg):
    pg.run(TABLE)
    assert "of its own" in pg.rig.refused("sql_execute", sql=f"DELETE FROM t; {BUILD}").text
    steps = [statement("DELETE FROM t"), statement(BUILD)]
    assert "of its own" in pg.rig.refused("stage_draft", steps=steps).text
    assert (len(pg.dump()["t"]), indexes(pg)) == (2, {})
