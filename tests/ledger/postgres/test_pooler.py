"""A ledger behind a real PgBouncer: it works in session mode, and refuses any other."""

from contextlib import ExitStack

import pytest

from counterfoil.ledger.postgres import connection
from tests.harness.pgbouncer import pooling

HELD = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND database = (%s)"
THIS_DATABASE = "SELECT oid FROM pg_database WHERE datname = current_database()"


def behind(rig, pooler):
    rig.ledger = f'\n[ledger]\nurl = "{pooler.url}"\n'
    rig.configure("")


@pytest.mark.parametrize(
    ("mode", "size", "settings"),
    [
        ("transaction", 10, ""),
        ("transaction", 1, ""),
        ("transaction", 10, "server_round_robin = 1"),
        ("statement", 10, ""),
    ],
)
def test_a_pooler_that_shares_sessions_is_refused_and_left_clean(
    rig, database, mode, size, settings
):
    with pooling(database.server, database.name, mode, size=size, settings=settings) as pooler:
        with ExitStack() as warm:
            for _ in range(3 if settings else 0):
                warm.enter_context(pooler.connect()).execute("BEGIN")
        behind(rig, pooler)
        (found,) = rig.cli_json("check", rig.root, exits=1)["findings"]
        assert (found["subject"], found["level"]) == ("ledger", "error")
        assert "pooler" in found["text"] and "session mode" in found["text"]
        assert "session mode" in rig.cli("runs", exits=1).output
        with pooler.connect() as other:
            assert other.execute("SHOW search_path").fetchone() == ('"$user", public',)
        assert database.run(HELD % THIS_DATABASE) == [(0,)]
        assert database.run("SELECT to_regnamespace('counterfoil')") == [(None,)]


def test_a_pooler_in_session_mode_serves(rig, database):
    with pooling(database.server, database.name, "session") as pooler:
        behind(rig, pooler)
        assert rig.cli_json("check", rig.root)["ok"]
        rig.write("a.txt", "a")
        rig.cli("rollback", "last", "--yes")
        assert not (rig.root / "a.txt").exists()
        rig.restart()


def test_the_last_session_of_a_full_pool_can_be_used(database, monkeypatch):
    monkeypatch.setattr(connection, "_PROBE_SECONDS", 0.1)
    with pooling(database.server, database.name, "session", size=1) as pooler:
        only = connection.Connection(connection.Address(pooler.url, "test", "url"))
        assert only.execute("SELECT 1") == [(1,)]
        only.close()


def test_calls_share_the_sessions_that_a_full_pool_has_given(rig, database, monkeypatch):
    monkeypatch.setattr(connection, "_PROBE_SECONDS", 0.2)
    with pooling(database.server, database.name, "session", size=3) as pooler:
        behind(rig, pooler)
        calls = [rig.start("begin_run", goal=str(number)) for number in range(10)]
        assert len({call.result(30)["run"] for call in calls}) == 10
        rig.restart()


def test_a_pooler_that_changes_its_mode_under_a_server_stops_its_writes(rig, database):
    settings = "server_round_robin = 1"
    with pooling(database.server, database.name, "session", settings=settings) as pooler:
        behind(rig, pooler)
        rig.write("a.txt", "a")
        pooler.admin("SET pool_mode = 'transaction'")
        results = [rig.raw("write_file", path=f"{n}.txt", content="b") for n in range(3)]
        assert results[-1].is_error
        assert "session mode" in results[-1].content[0].text
        assert not (rig.root / "2.txt").exists()
        rig.restart()
