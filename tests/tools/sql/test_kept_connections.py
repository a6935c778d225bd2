"""A connection is kept between calls, and a call cannot tell it from a new one."""

import pytest

from counterfoil.tools.sql.postgres import pool, session
from tests.harness.outbox import eventually
from tests.harness.proxy import Proxy

TABLE = "CREATE TABLE t (id serial PRIMARY KEY, n int); INSERT INTO t (n) VALUES (0);"
OURS = (
    "SELECT pid FROM pg_stat_activity "
    "WHERE datname = current_database() AND application_name = 'counterfoil' ORDER BY 1"
)
STATE = """
SELECT current_user, current_setting('app.tenant', true), current_setting('search_path'),
  (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'),
  (SELECT count(*) FROM pg_prepared_statements WHERE from_sql),
  (SELECT count(*) FROM pg_listening_channels()),
  (SELECT count(*) FROM pg_cursors WHERE is_holdable), pg_my_temp_schema()
"""


@pytest.fixture
def direct(pg):
    """Without a pooler, so that the server's sessions are the agent's connections."""
    pg.run(TABLE)
    pg.url = pg.server.url(pg.name)
    return pg.attach(pg.rig)


def test_calls_share_two_connections_until_the_server_stops(direct):
    direct.execute("UPDATE t SET n = 1")
    first = direct.rows(OURS)
    direct.query("SELECT 1")
    direct.rig.refused("sql_execute", sql="UPDATE t SET n = 1 / 0")
    direct.undo(direct.execute("DELETE FROM t"))
    assert (len(first), direct.rows(OURS)) == (2, first)
    direct.rig.restart()
    eventually(lambda: not direct.rows(OURS))


def test_an_idle_connection_is_given_up(direct, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.05)
    direct.execute("UPDATE t SET n = 1")
    eventually(lambda: not direct.rows(OURS))


def test_nothing_of_one_call_reaches_the_next(direct):
    direct.server.admin("GRANT pg_monitor TO agent")
    direct.run("CREATE FUNCTION f() RETURNS int LANGUAGE sql SET search_path = '' AS 'SELECT 1'")
    before = direct.query(STATE)
    try:
        for sql in (
            "SELECT set_config('app.' || 'tenant', 'a', false)",
            "SET LOCAL app.tenant = 'a'; UPDATE t SET n = 1",
            "DO $$ BEGIN SET LOCAL app.tenant = 'a'; END $$",
            "DO $$ BEGIN SET ROLE pg_monitor; SET search_path = nowhere; END $$",
            "SELECT pg_advisory_lock(1), pg_advisory_lock(1), f()",
            "DO $$ BEGIN LISTEN news; EXECUTE 'PREPARE p AS SELECT 1'; END $$",
            "DO $$ BEGIN EXECUTE 'DEALLOCATE ALL'; END $$",
            "DO $$ BEGIN EXECUTE 'DECLARE c CURSOR WITH HOLD FOR SELECT 1'; END $$",
            "DO $$ BEGIN CREATE TEMP TABLE t (id int); END $$",
        ):
            if (done := direct.execute(sql))["status"] != "applied":
                direct.rig.approve(done["draft"])
            assert direct.query(STATE) == before, sql
    finally:
        direct.server.admin("REVOKE pg_monitor FROM agent")
    direct.execute("INSERT INTO t (n) VALUES (1)")
    assert "not yet defined" in direct.rig.refused("sql_query", sql="SELECT lastval()").text


def test_what_a_person_changes_between_calls_counts_at_once(direct):
    direct.execute("UPDATE t SET n = 1")
    direct.run("ALTER TABLE t ADD note text DEFAULT 'mine'; CREATE SEQUENCE s")
    direct.undo(direct.execute("DELETE FROM t", run=direct.rig.begin()))
    assert direct.dump() == {"t": [(1, 1, "mine")]}
    direct.run(f"ALTER DATABASE {direct.name} SET TimeZone = 'Asia/Tokyo'")
    assert direct.query("SHOW TimeZone") == [["Asia/Tokyo"]]
    direct.trigger("outside", "UPDATE", "t", "PERFORM setval('s', 9)")
    assert direct.execute("UPDATE t SET n = 2")["class"] == "irreversible"
    direct.run(f"REVOKE CONNECT ON DATABASE {direct.name} FROM PUBLIC, agent")
    assert "CONNECT" in direct.rig.refused("sql_query", sql="SELECT 1").text


@pytest.mark.slow
def test_a_dropped_connection_is_replaced_and_the_write_is_made_once(direct, monkeypatch):
    monkeypatch.setattr(session, "_CHECK_SECONDS", 0.3)
    with Proxy(direct.server.port) as proxy:
        direct.url = direct.server.url(direct.name, port=proxy.port)
        direct.attach(direct.rig).execute("UPDATE t SET n = n + 1")
        direct.run(f"SELECT pg_terminate_backend(pid, 5000) FROM ({OURS}) ours")
        direct.execute("UPDATE t SET n = n + 10")
        silence = proxy.drop_request(hang=True)
        direct.execute("UPDATE t SET n = n + 100")
        proxy.drop_reply(b"RELEASE")
        assert direct.rig.refused("sql_execute", sql="UPDATE t SET n = 0").code == "not_sent"
    assert (silence.struck, direct.one("SELECT n FROM t")) == (1, 111)
