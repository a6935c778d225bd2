"""Naming databases, in the configuration and on the command line."""

import sys

import pytest

from tests.harness.databases import Sqlite, statement
from tests.harness.platforms import has
from tests.harness.processes import PROGRAM, Wire

TABLE = "CREATE TABLE t (n int); INSERT INTO t VALUES (1)"


def test_files_on_the_command_line_are_served_and_rolled_back_with_no_flags(rig):
    (rig.folder / "old").mkdir()
    name = "my shop?" if has("names that Windows forbids") else "my shop#"
    one, two = Sqlite(rig.folder / f"{name}.db"), Sqlite(rig.folder / f"old/{name}.sqlite3")
    one.run(TABLE)
    two.run(TABLE)
    # A row with no value for its key cannot be found again, so a write to it waits for a person.
    two.run("CREATE TABLE u (id text PRIMARY KEY); INSERT INTO u VALUES (NULL)")
    flags = ("--sqlite", one.path, "--sqlite", two.path, "--state", rig.state)
    with Wire([*PROGRAM, "serve", *flags]) as server:
        server.call("sql_execute", sql="DELETE FROM t", database="my_shop_")
        held = server.call(
            "sql_execute",
            sql="DELETE FROM u",
            database="my_shop__2",
            run=server.call("begin_run", goal="another")["run"],
        )
    assert (one.dump(), two.dump()) == ({"t": []}, {"t": [(1,)], "u": [(None,)]})
    rig.cli("rollback", "last", "--yes")
    assert one.dump() == {"t": [(1,)]}
    rig.approve(held["draft"])
    assert two.dump()["u"] == []


def test_with_several_databases_a_call_has_to_name_one(rig, pg):
    lite = Sqlite(rig.folder / "local.db")
    pg.attach(rig, "[databases.local]\nurl = 'sqlite:///local.db'")
    for db in (pg, lite):
        db.run(TABLE)
    assert "database" in rig.refused("sql_execute", sql="DELETE FROM t").text
    assert "local" in rig.refused("sql_query", sql="SELECT 1", database="locl").text
    done = rig.commit(
        statement("UPDATE t SET n = 2", database="shop"),
        statement("UPDATE t SET n = 3", database="local"),
        statement("UPDATE t SET n = n * 2", database="shop"),
    )
    assert (pg.dump(), lite.dump()) == ({"t": [(4,)]}, {"t": [(3,)]})
    pg.undo(done)
    assert pg.dump() == lite.dump() == {"t": [(1,)]}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[databases]\nurl = 'sqlite:///a.db'", "[databases.shop]"),
        ("[databases.a]\nurl = 'sqlite:///missing.db'", "missing.db is not a file"),
        ("[databases.a]\nurl = 'a.db'", "sqlite:///"),
        ("[databases.a]\nurl = 'sqlite:///a.db'\ntimout = '1s'", "'timeout'"),
        ("[databases.a]\nurl = 'sqlite:///a.db'\ntimeout = '0'", "databases.a.timeout"),
        ("[databases.a]\nurl = 'sqlite:///a.db'\n[databases.b]\nurl = 'sqlite:///./a.db'", "same"),
        ("[databases.a]\nurl = 'sqlite:///config.toml'", "own state"),
        ("[databases.a]\nurl = 'sqlite:///notes.txt'", "not a database"),
    ],
)
def test_a_mistake_is_named(rig, text, said):
    (rig.folder / "a.db").touch()
    (rig.folder / "notes.txt").write_text("Not a database. " * 20)
    rig.configure(text)
    assert said in rig.cli("check", "--config", rig.config, exits=1).output


def test_postgresql_without_its_driver_names_the_extra(rig, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    rig.configure("[databases.a]\nurl = 'postgres://127.0.0.1:9/a'")
    assert "`postgres` extra" in rig.cli("check", "--config", rig.config, exits=1).output


def test_check_says_what_it_reached(db):
    said = db.rig.cli("check", "--config", db.rig.config).output
    assert ("SQLite 3" if db.engine == "sqlite" else "as the role agent") in said


def test_a_section_that_is_no_longer_a_table_does_not_stop_a_rollback(lite):
    lite.run("CREATE TABLE one (n int)")
    lite.execute("INSERT INTO one VALUES (1)")
    lite.rig.configure('[[databases]]\nurl = "sqlite:///shop.db"\n')
    lite.rig.cli("rollback", "last", "--yes")
    assert lite.rows("SELECT n FROM one") == []


def test_a_database_that_is_gone_stops_only_its_own_effects(lite):
    lite.run(TABLE)
    lite.rig.write("a.txt", "a")
    done = lite.execute("DELETE FROM t")
    lite.path.rename(lite.path.with_name("moved.db"))
    assert lite.rig.roll_back(done["run"], partial=True)["status"] == "partly_recovered"
    assert not (lite.rig.root / "a.txt").exists()
    assert not lite.path.exists()
