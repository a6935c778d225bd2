"""A crash or a lost connection around COMMIT is reconciled from what the database holds."""

from functools import partial

import pytest

from counterfoil.engine.core import runs
from counterfoil.engine.drafts import commit, staging
from counterfoil.engine.operations import tool_calls
from counterfoil.engine.rollback import plan_runner, planner
from counterfoil.engine.rollback.selection import Request
from counterfoil.tools.sql.postgres import adapter, session
from counterfoil.tools.sql.transaction import Transaction
from tests.harness.crashing import crash, every_crash, pass_point
from tests.harness.databases import statement
from tests.harness.proxy import Proxy
from tests.harness.rig import step
from tests.harness.trees import snapshot

TABLE = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0)"
COMMIT = b"Q\0\0\0\x0bCOMMIT"
"""The whole message, so that no other statement with that word in it is taken for it."""


@pytest.fixture
def proxy(pg):
    pg.run(TABLE)
    with Proxy(pg.server.port) as running:
        pg.url = pg.server.url(pg.name, port=running.port)
        pg.attach(pg.rig, "timeout = '1s'")
        yield running


@pytest.mark.parametrize("hang", [False, True])
def test_a_commit_whose_reply_is_lost_is_found_to_have_happened(pg, proxy, monkeypatch, hang):
    monkeypatch.setattr(session, "_GRACE_SECONDS", 0)
    proxy.drop_reply(COMMIT, hang=hang)
    done = pg.execute("UPDATE t SET n = n + 1 WHERE id = 1 RETURNING n")
    assert (done["status"], done["result"]["rows"]) == ("applied", [[1]])
    shown = str(pg.rig.call("show", id=done["effect"]))
    assert "as committed" in shown
    assert pg.dump()["t"] == [(1, 1), (2, 0)]
    pg.undo(done)
    assert pg.dump()["t"] == [(1, 0), (2, 0)]


@pytest.mark.parametrize("hang", [False, True])
def test_a_commit_that_never_arrives_is_found_absent_and_leaves_no_lock(
    pg, proxy, monkeypatch, hang
):
    monkeypatch.setattr(session, "_GRACE_SECONDS", 0)
    proxy.drop_request(COMMIT, hang=hang)
    assert "as aborted" in pg.rig.refused("sql_execute", sql="UPDATE t SET n = 1").text
    assert [effect["state"] for effect in pg.rig.call("list_effects")["effects"]] == ["absent"]
    pg.run("UPDATE t SET n = n + 5")
    assert pg.dump()["t"] == [(1, 5), (2, 5)]


def test_a_server_crash_does_not_pass_anothers_commit_off_as_ours(pg, monkeypatch):
    pg.run(TABLE)
    real = adapter.PostgresAdapter.commit

    def crashing(self):
        pg.server.crash()
        return real(self)

    with monkeypatch.context() as patch:
        patch.setattr(adapter.PostgresAdapter, "commit", crashing)
        try:
            assert pg.rig.refused("sql_execute", sql="UPDATE t SET n = 1").code == "outcome_unknown"
        finally:
            pg.server.start()
    for _ in range(5):
        pg.run("UPDATE t SET n = n + 10")
    (found,) = pg.rig.call("reconcile")["effects"]
    assert (found["state"], pg.dump()["t"]) == ("absent", [(1, 50), (2, 50)])


def stop_around_commit(committed):
    real = Transaction.commit

    def stopping(self, changes):
        if committed:
            real(self, changes)
        pass_point("around COMMIT")

    Transaction.commit = stopping


async def commit_and_stop(statements, committed, engine):
    stop_around_commit(committed)
    draft = await staging.stage_draft(engine, [statement(sql) for sql in statements])
    await commit.commit(engine, draft.draft)


def die_around_commit(db, *statements, committed):
    crash(db.rig, partial(commit_and_stop, statements, committed), at="around COMMIT")


def states(rig):
    rig.call("reconcile")
    return {effect["state"] for effect in rig.call("list_effects")["effects"]}


@pytest.mark.slow
@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize(
    "statements",
    [
        ["UPDATE t SET n = 1", "UPDATE t SET n = 0", "INSERT INTO t VALUES (3, 3)"],
        ["DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (1, 7)", "UPDATE t SET n = 8"],
        ["UPDATE t SET n = 1", "ALTER TABLE t RENAME TO u", "DELETE FROM u"],
        [
            "UPDATE t SET n = 4; CREATE TABLE u (id int PRIMARY KEY);"
            "INSERT INTO u SELECT id FROM t; DROP TABLE t; ALTER TABLE u RENAME TO t"
        ],
    ],
)
def test_a_transactions_statements_are_judged_together(db, statements, committed):
    db.attach(db.rig, "[[policy]]\ntool = 'sql_execute'\nthen = 'allow'").run(TABLE)
    before = db.dump()
    die_around_commit(db, *statements, committed=committed)
    assert states(db.rig) == {"applied" if committed else "absent"}
    assert (db.dump() != before) == committed
    db.rig.roll_back(db.rig.call("list_runs")["runs"][0]["run"])
    assert db.dump() == before


def test_rows_that_are_neither_as_before_nor_as_after_settle_nothing_on_sqlite(db):
    db.run(TABLE)
    die_around_commit(db, "UPDATE t SET n = 1", committed=True)
    db.run("UPDATE t SET n = 0 WHERE id = 2")
    assert states(db.rig) == {"unknown" if db.engine == "sqlite" else "applied"}


async def undo_in_part_and_stop(run, committed, engine):
    plan = await planner.plan_rollback(engine, Request(run, partial=True))
    stop_around_commit(committed)
    await plan_runner.rollback(engine, plan.plan)


@pytest.mark.parametrize("committed", [False, True])
def test_an_undo_of_some_rows_is_judged_by_those_rows(db, committed):
    db.run(TABLE)
    done = db.execute("UPDATE t SET n = 1")
    db.run("UPDATE t SET n = 5 WHERE id = 2")
    crash(db.rig, partial(undo_in_part_and_stop, done["run"], committed), at="around COMMIT")
    assert states(db.rig) == ({"applied"} if committed else {"applied", "absent"})
    db.rig.cli("rollback", done["run"], "--partial", "--yes", exits=3)
    assert db.dump()["t"] == [(1, 0), (2, 5)]
    db.run("UPDATE t SET n = 1 WHERE id = 1")
    db.rig.cli("rollback", done["run"], "--force", done["effect"], "--yes")
    assert db.dump()["t"] == [(1, 1), (2, 0)]


RELEASE = [
    *(
        step("edit_file", path=f"src/{n}.py", edits=[{"oldText": "name", "newText": "full_name"}])
        for n in range(2)
    ),
    statement("ALTER TABLE t ADD COLUMN full_name text"),
    statement("CREATE INDEX by_name ON t (full_name)"),
    statement("UPDATE t SET full_name = 'user ' || id"),
    step("write_file", path="app.toml", content="schema = 2\n"),
]


async def release(engine):
    await runs.begin_run(engine, "Split the name")
    for call in RELEASE:
        await tool_calls.call(engine, call["tool"], call["arguments"])


@pytest.mark.slow
def test_one_rollback_restores_files_and_database_wherever_the_run_is_killed(db, tmp_path):
    db.run(TABLE)
    before, reached = (db.dump(), db.schema()), set()

    def arrange(rig):
        db.attach(rig)
        for n in range(2):
            rig.put(f"src/{n}.py", f"print(name, {n})\n")
        rig.put("app.toml", "schema = 1\n")
        return snapshot(rig.root)

    # On PostgreSQL, where each round is slower: before each intent and before each receipt.
    points = "commit" if db.engine == "sqlite" else "before commit"
    for crashed in every_crash(tmp_path, arrange, release, only=points):
        rig = crashed.rig
        for run in rig.cli_json("runs")["runs"]:
            reached.add(rig.cli_json("rollback", run["run"], "--yes")["totals"].get("undone", 0))
        assert snapshot(rig.root) == crashed.arranged
        assert (db.dump(), db.schema()) == before
    assert reached == set(range(len(RELEASE) + 1))


def test_what_acted_outside_an_aborted_transaction_is_not_called_absent(pg, proxy):
    pg.run("CREATE SEQUENCE s")
    held = pg.execute("SELECT setval('s', 9)")
    proxy.drop_request(COMMIT, hang=False)
    pg.rig.approve(held["draft"], exits=3)
    assert pg.one("SELECT last_value FROM s") == 9
    assert [effect["state"] for effect in pg.rig.call("list_effects")["effects"]] == ["unknown"]
