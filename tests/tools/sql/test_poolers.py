"""Behind a pooler: nothing outlives a transaction, and an undo finds its own database."""

from contextlib import ExitStack

import pytest

from counterfoil.support.errors import Failure
from counterfoil.tools.sql.adapter import Origin
from counterfoil.tools.sql.postgres import session
from counterfoil.tools.sql.postgres.identity import Identity, confirm
from tests.harness.databases import Postgres
from tests.harness.pgbouncer import Router, pooling

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 10), (2, 20);"
SET_UP = "SET search_path = app; SET app.tenant = 'a'; SET work_mem = '9MB'"
STATE = """
SELECT pg_backend_pid(), current_user, current_setting('app.tenant'),
  nullif(current_setting('app.other', true), ''),
  (SELECT json_object_agg(name, setting)::text FROM pg_settings WHERE name !~ '^plpgsql'),
  ARRAY(SELECT objid::int FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()),
  ARRAY(SELECT name FROM pg_prepared_statements), ARRAY(SELECT pg_listening_channels()),
  ARRAY(SELECT name FROM pg_cursors WHERE is_holdable),
  ARRAY(SELECT relname::text FROM pg_class WHERE relnamespace = pg_my_temp_schema())
"""


def in_each_session(pooler, sql):
    with ExitStack() as stack:
        clients = [stack.enter_context(pooler.connect()) for _ in range(2)]
        for client in clients:
            stack.enter_context(client.transaction())
        return sorted(client.execute(sql).fetchone() for client in clients)


@pytest.fixture
def pooler(pg):
    pg.run(f"CREATE SCHEMA app; {TABLE} SET search_path = app; {TABLE}")
    with pooling(pg.server, pg.name, size=2, connect_query=SET_UP) as running:
        pg.url = running.url
        pg.attach(pg.rig)
        yield running


def test_a_write_and_its_undo_go_by_the_poolers_settings_and_leave_them(pg, pooler):
    before = in_each_session(pooler, STATE)
    assert pg.query("SELECT current_schema, current_setting('app.tenant')") == [["app", "a"]]
    done = pg.migrate("UPDATE t SET n = 0; DROP TABLE t")
    assert pg.rows("SELECT to_regclass('app.t'), sum(n) FROM public.t") == [(None, 30)]
    pg.undo(done)
    assert pg.one("SELECT sum(n) FROM app.t") == 30
    assert in_each_session(pooler, STATE) == before


def test_nothing_that_a_statement_leaves_in_its_session_outlives_it(pg, pooler):
    pg.run(
        "CREATE FUNCTION app.switch() RETURNS void LANGUAGE plpgsql AS $$ BEGIN "
        "SET app.other = 'x'; PERFORM pg_advisory_lock(8); END $$;"
        "CREATE FUNCTION app.plan() RETURNS void LANGUAGE plpgsql AS $$ BEGIN "
        "EXECUTE 'PREPARE left_over AS SELECT 1'; END $$"
    )
    in_each_session(pooler, "SELECT pg_advisory_lock_shared(1)")
    before = in_each_session(pooler, STATE)
    pg.query("SELECT pg_advisory_lock(-7), pg_advisory_lock(-7), pg_advisory_lock_shared(-2, 3)")
    pg.query("SELECT plan(), switch()")
    pg.rig.refused("sql_query", sql="SELECT pg_advisory_lock(9), 1 / (n - 10) FROM t")
    assert in_each_session(pooler, STATE) == before
    for sql, params in (
        ("SELECT set_config('search_path', 'public', false), switch()", None),
        ("SELECT set_config($1, 'b', false), set_config('work_mem', '1MB', false)", ["app.tenant"]),
        ("DO $$ BEGIN SET lock_timeout = '10s'; SET jit = off; LISTEN news; END $$", None),
        ("DO $$ BEGIN EXECUTE 'DECLARE c CURSOR WITH HOLD FOR SELECT 1'; END $$", None),
    ):
        assert pg.execute(sql, params)["status"] == "applied"
        assert in_each_session(pooler, STATE) == before, sql
    pg.rig.approve(pg.execute("DO $$ BEGIN CREATE TEMP TABLE t (id serial); END $$")["draft"])
    assert in_each_session(pooler, STATE) == before


def test_a_pool_of_one_session_is_named_as_the_cause(pg, monkeypatch):
    monkeypatch.setattr(session, "_GRACE_SECONDS", 0)
    pg.run(TABLE)
    with pooling(pg.server, pg.name, size=1) as pooler:
        pg.url = pooler.url
        pg.attach(pg.rig, "timeout = '1s'")
        assert "two connections" in pg.rig.refused("sql_execute", sql="DELETE FROM t").text
    assert len(pg.dump()["t"]) == 2


@pytest.fixture
def prod(pg):
    with pg.server.database() as name:
        yield Postgres(pg.server, name)


@pytest.fixture
def router(pg, prod, monkeypatch):
    """`pg` is staging. Production holds already what the agent will write there."""
    pg.run(TABLE)
    prod.run(f"{TABLE} UPDATE t SET n = 0; DELETE FROM t WHERE id = 2")
    routes = {"app.staging": pg.name, "rotated.staging": pg.name, "app.prod": prod.name}
    with Router(pg.server.port, routes) as running:
        running.use = lambda user: monkeypatch.setenv("SHOP_URL", running.url(user))
        running.use("app.staging")
        pg.url = "${SHOP_URL}"
        pg.attach(pg.rig)
        yield running


@pytest.mark.parametrize(
    "sql",
    ["UPDATE t SET n = 0 WHERE id = 1", "DELETE FROM t WHERE id = 2", "ALTER TABLE t ADD m int"],
)
def test_a_rollback_does_not_write_into_the_database_of_another_user(pg, prod, router, sql):
    before = pg.dump(), prod.dump()
    done = pg.execute(sql)
    pg.rig.restart()
    router.use("app.prod")
    said = pg.rig.cli("rollback", done["run"], "--force", done["effect"], "--yes", exits=3).output
    assert "wrong_backend" in said
    assert "wrong_backend" in pg.conflict(done)
    router.use("rotated.staging")
    pg.rig.cli("rollback", done["run"], "--yes")
    assert (pg.dump(), prod.dump()) == before


def test_an_alias_that_leads_elsewhere_is_another_database(pg, prod, router):
    done = pg.execute("UPDATE t SET n = 0 WHERE id = 1")
    router.routes["app.staging"] = prod.name
    assert "wrong_backend" in pg.rig.cli("rollback", done["run"], "--yes", exits=3).output
    assert prod.dump() == {"t": [(1, 0)]}


def test_an_approval_is_for_the_database_that_was_previewed(pg, prod, router):
    prod.run("INSERT INTO t VALUES (3, 3)")
    held = pg.execute("TRUNCATE t")
    pg.rig.restart()
    router.use("app.prod")
    assert "stale" in pg.rig.approve(held["draft"], exits=1).output
    assert len(prod.dump()["t"]) == 2


def test_both_databases_can_be_configured_at_once(pg, prod, router):
    rig, before = pg.rig, (pg.dump(), prod.dump())
    rig.configure(
        "".join(f"[databases.{n}]\nurl = '{router.url(f'app.{n}')}'\n" for n in ("staging", "prod"))
    )
    for through_the_command in (False, True):
        run = rig.begin()
        for name, value in (("staging", 1), ("prod", 2)):
            rig.call("sql_execute", sql=f"UPDATE t SET n = {value}", database=name, run=run)
        assert (pg.one("SELECT max(n) FROM t"), prod.one("SELECT max(n) FROM t")) == (1, 2)
        rig.cli("rollback", run, "--yes") if through_the_command else rig.roll_back(run)
        assert (pg.dump(), prod.dump()) == before


def test_a_database_that_was_restored_takes_an_undo_only_by_force(pg):
    pg.run(TABLE)
    done = pg.execute("DELETE FROM t WHERE id = 2")
    pg.rig.restart()
    pg.server.admin(
        f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{pg.name}'",
        f"CREATE DATABASE copy_of_{pg.name} TEMPLATE {pg.name} OWNER agent",
        f"DROP DATABASE {pg.name}",
        f"ALTER DATABASE copy_of_{pg.name} RENAME TO {pg.name}",
    )
    assert "created anew" in pg.conflict(done)
    pg.rig.cli("rollback", "last", "--force", done["effect"], "--yes")
    assert len(pg.dump()["t"]) == 2


def test_an_effect_of_format_1_is_told_by_its_transaction(pg, prod, router, in_format_1):
    with in_format_1():
        done = pg.execute("UPDATE t SET n = 0 WHERE id = 1")
    router.use("app.prod")
    assert "wrong_backend" in pg.rig.cli("rollback", done["run"], "--yes", exits=3).output
    router.use("app.staging")
    pg.rig.cli("rollback", done["run"], "--yes")
    assert (pg.one("SELECT sum(n) FROM t"), prod.one("SELECT sum(n) FROM t")) == (30, 0)


def test_a_copy_of_the_server_under_another_user_is_told_from_a_restart():
    then = Identity("7", "5", "postgres", "1000", "app", "app.staging")
    origin = Origin(then._asdict(), None, sent_at=2000)
    confirm(then._replace(started="3000"), origin)
    for started, forceable in (("1500", False), ("3000", True)):
        with pytest.raises(Failure) as raised:
            confirm(then._replace(started=started, login="app.prod"), origin)
        assert raised.value.code == "wrong_backend"
        assert getattr(raised.value, "forceable", False) == forceable
