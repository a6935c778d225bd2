"""The first release and this one, on one ledger at once.

`package-1.tar.xz` is that release's package, as `git archive` gives it.
"""

import json
import os
import sqlite3
import subprocess
import tarfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from counterfoil.ledger import upgrades
from tests.harness.copies import KB, large_bytes
from tests.harness.databases import Postgres, Sqlite
from tests.harness.outbox import SITE, eventually
from tests.harness.processes import PROGRAM, Wire, serve_command
from tests.harness.rig import writing

pytestmark = pytest.mark.slow

both_ledgers = pytest.mark.parametrize(
    "ledger",
    [pytest.param(each, marks=getattr(pytest.mark, each)) for each in ("on_sqlite", "on_postgres")],
)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The folder from which `python -m counterfoil` is the release."""
    with tarfile.open(Path(__file__).with_name("package-1.tar.xz")) as tar:
        tar.extractall(folder := tmp_path_factory.mktemp("released"), filter="data")
    return folder


def old_server(rig, released, *more):
    return Wire([*serve_command(rig), *more], cwd=released, env={**os.environ, "PYTHONPATH": SITE})


def exported_rows(rig):
    """Large copies are left out: an old server may save one again, unpacked."""
    return [line for line in rig.cli("export", "-").stdout.splitlines() if '"table":' in line]


def refusal(server, tool, /, **arguments):
    result = server.reply_to(server.start(tool, **arguments))["result"]
    assert result["isError"], result
    return result["content"][0]["text"]


@both_ledgers
def test_a_released_server_that_is_still_running_writes_nothing_more(rig, released, ledger):
    thesis = rig.put("thesis", os.urandom(200 * KB)).read_bytes()
    with old_server(rig, released) as old:
        run = old.call("delete_path", path="thesis")["run"]
        draft = old.call("stage_draft", steps=[writing("staged", "x" * 100 * KB)])["draft"]
        plan = old.call("plan_rollback", target=run)["plan"]
        assert rig.cli_json("runs")["runs"][0]["project"] == str(rig.root)
        later = rig.write("new", "y" * 100 * KB)["effect"]
        before = exported_rows(rig)

        assert "newer Counterfoil" in refusal(old, "begin_run", goal="More")
        refusal(old, "write_file", path="a", content="1")
        refusal(old, "delete_path", path="new")
        refusal(old, "commit_draft", draft=draft)
        refusal(old, "rollback", plan=plan)
        refusal(old, "end_run", run=run, outcome="failed")
        assert old.call("read_text_file", path="new")["content"].startswith("y")
        assert exported_rows(rig) == before
        assert os.listdir(rig.root) == ["new"]

        rig.cli("prune")
        rig.call("commit_draft", draft=draft)
        for each in (run, later):
            assert rig.roll_back(each)["status"] == "recovered"
    assert (os.listdir(rig.root), (rig.root / "thesis").read_bytes()) == (["thesis"], thesis)
    rig.cli("verify")


@pytest.mark.on_sqlite
def test_a_released_server_is_told_why_and_its_pruning_deletes_nothing(rig, released):
    with old_server(rig, released) as old:
        old.call("list_runs")
        rig.write("a", "x" * 100 * KB)
        assert "restart this client" in refusal(old, "write_file", path="b", content="1")
    # The statements with which its sweep begins to remove a payload.
    with closing(sqlite3.connect(rig.state / "ledger.sqlite3")) as db, pytest.raises(sqlite3.Error):
        db.execute("UPDATE usage SET bytes = bytes - 1")
    prune = [*PROGRAM, "prune", "--state", rig.state]
    assert b"newer_ledger" in subprocess.run(prune, cwd=released, capture_output=True).stderr
    assert large_bytes(rig) == 100 * KB


@both_ledgers
def test_the_upgrade_waits_for_a_write_in_flight_and_names_its_process(
    rig, outbox, released, monkeypatch, ledger
):
    monkeypatch.setattr(upgrades, "WAIT_SECONDS", 0.2)
    outbox.inject("hold-x")
    with old_server(rig, released, "--config", rig.config) as old:
        booking = old.start("outbox_book", text="x")
        eventually(lambda: old.call("list_effects", state="in_flight")["effects"])
        waiting = rig.cli("status", exits=1).output
        assert "older Counterfoil" in waiting and f"wire 1, serving {rig.root}" in waiting
        outbox.heal("hold-x")
        effect = old.reply_to(booking)["result"]["structuredContent"]["effect"]
        assert rig.cli_json("show", effect)["state"] == "applied"


@pytest.mark.on_sqlite
@pytest.mark.parametrize("damaged", [False, True])
def test_the_upgrade_frees_what_nothing_needs_unless_the_ledger_is_damaged(rig, released, damaged):
    with old_server(rig, released) as old:
        old.call("write_file", path="a", content="x" * 100 * KB)
    (rig.state / "payloads" / ("0" * 64)).write_text("left by a refused write")
    if damaged:
        with closing(sqlite3.connect(rig.state / "ledger.sqlite3")) as db, db:
            db.execute("UPDATE effects SET intent = 'nonsense'")
    rig.cli("prune", "--config", os.devnull)
    assert len(os.listdir(rig.state / "payloads")) == 1 + damaged
    rig.cli("verify", exits=int(damaged))


@pytest.mark.on_sqlite
def test_an_agent_without_files_keeps_its_runs(rig, outbox, released):
    serve = [*PROGRAM, "serve", "--state", rig.state, "--config", rig.config]
    with Wire(serve, cwd=released) as old:
        run = old.call("outbox_book", text="x")["run"]
    with Wire(serve) as new:
        shown = new.call("show", id="last")
    assert (shown["run"], shown["project"], shown["client"]) == (run, str(outbox.folder), "wire 1")


def test_an_export_of_format_1_is_migrated_in_either_database(rig, released, database):
    with old_server(rig, released) as old:
        old.call("write_file", path="a", content="x" * 100 * KB)
    export = [*PROGRAM, "export", "-", "--state", rig.state]
    data = subprocess.run(export, cwd=released, capture_output=True, check=True).stdout
    assert json.loads(data.splitlines()[0])["format"] == 1
    rig.state, rig.ledger = rig.folder / "team", database.section()
    rig.configure("")
    rig.cli("import", "-", answer=data)
    rig.cli("prune")
    assert rig.roll_back(rig.call("list_runs")["runs"][0]["run"])["status"] == "recovered"
    assert os.listdir(rig.root) == []


@both_ledgers
def test_what_a_person_resolved_in_format_1_still_counts_as_resolved(rig, outbox, released, ledger):
    outbox.inject("mute-a", "blind")
    with old_server(rig, released, "--config", rig.config) as old:
        refusal(old, "outbox_book", text="a")
        effect = old.call("list_effects")["effects"][0]["effect"]
        resolve = [*PROGRAM, "resolve", effect, "--as", "applied", "--reason", "seen"]
        places = ["--state", rig.state, "--config", rig.config]
        subprocess.run([*resolve, *places], cwd=released, capture_output=True, check=True)
        history = old.call("show", id=effect)["history"]
    assert rig.cli_json("stats")["manual_resolutions"]["count"] == 1
    assert rig.cli_json("show", effect)["history"] == history
    rig.cli("verify")
    # Only an effect that a person resolved can be given its result afterwards.
    rig.cli("resolve", effect, "--as", "applied", "--reason", "seen", "--result", '{"t": 1}')
    assert rig.cli_json("stats")["manual_resolutions"]["count"] == 1
    rig.cli("verify")


@pytest.mark.on_sqlite
def test_a_plan_of_format_1_that_undoes_anothers_work_still_needs_a_person(rig, released):
    environment = {**os.environ, "LOGNAME": "colleague"}
    with Wire(serve_command(rig), cwd=released, env=environment) as colleague:
        run = colleague.call("write_file", path="a", content="1")["run"]
    with old_server(rig, released) as old:
        plan = old.call("plan_rollback", target=run)["plan"]
    waiting = rig.call("rollback", plan=plan)
    assert waiting["approval_reasons"] == ["it undoes another caller's work"]
    assert (waiting["status"], rig.text("a")) == ("awaiting_approval", "1")


@pytest.mark.parametrize("engine", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def test_migrations_that_the_release_recorded_are_undone_and_redone(rig, released, engine, request):
    with ExitStack() as stack:
        db = Sqlite(rig.folder / "shop.db")
        if engine == "postgresql":
            server = request.getfixturevalue("postgres_server")
            db = Postgres(server, stack.enter_context(server.database()))
        db.attach(rig).run(
            "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1);"
            "CREATE TABLE notes (body text); INSERT INTO notes VALUES ('x')"
        )
        before = db.state()
        with old_server(rig, released, "--config", str(rig.config)) as old:
            for sql in (
                "CREATE TABLE copy AS SELECT * FROM users",
                "ALTER TABLE users ADD age int DEFAULT 3",
                "CREATE INDEX by_age ON users (age)",
                "ALTER TABLE users RENAME TO people",
                "DROP TABLE notes",
            ):
                run = old.call("sql_execute", sql=sql)["run"]
        after = db.state()
        for state in (before, after, before):
            run = rig.cli_json("rollback", run, "--yes")["run"]
            assert db.state() == state
        rig.restart()
