import os
import sqlite3
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from counterfoil.ledger import schema
from counterfoil.ledger.liveness import LockFiles
from counterfoil.ledger.states import NEXT, Event, State


def tamper(rig, statement):
    rig.restart()
    with closing(sqlite3.connect(rig.state / "ledger.sqlite3")) as db, db:
        return db.execute(statement).fetchall()


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE entries SET body = replace(body, 'Create', 'Delete')",
        "DELETE FROM entries WHERE position = 1",
        "DELETE FROM entries WHERE position = (SELECT max(position) FROM entries)",
        "UPDATE effects SET state = 'undone'",
        "UPDATE effects SET intent = 'nonsense'",
        "DELETE FROM effects",
        "DELETE FROM runs",
        "UPDATE definitions SET body = body || ' '",
        "UPDATE payloads SET data = x'00' WHERE size = 5",
        "DELETE FROM payloads WHERE size = 5",
    ],
)
def test_verify_finds_what_was_altered(rig, statement):
    rig.write("a", "hello")
    assert rig.cli_json("verify")["ok"]
    tamper(rig, statement)
    assert rig.cli_json("verify", exits=1)["problems"]


def test_a_newer_ledger_is_refused_and_left_alone(rig):
    rig.write("a", "1")
    tamper(rig, "PRAGMA user_version = 99")
    assert "Upgrade Counterfoil" in rig.cli("runs", exits=1).output
    assert tamper(rig, "PRAGMA user_version") == [(99,)]


def test_an_older_ledger_is_migrated_whole_or_not_at_all(rig):
    rig.write("a", "1")
    rig.restart()
    released = len(schema.MIGRATIONS)
    schema.MIGRATIONS.append(["CREATE TABLE later (x)", "not a statement"])
    try:
        rig.cli("runs", exits=1)
        assert tamper(rig, "PRAGMA user_version") == [(released,)]
        schema.MIGRATIONS[-1].pop()
        rig.cli("rollback", "last", "--yes")
    finally:
        schema.MIGRATIONS.pop()
    assert tamper(rig, "PRAGMA user_version") == [(released + 1,)]
    assert not (rig.root / "a").exists()


def test_a_file_that_is_no_ledger_gets_a_clear_error(rig):
    rig.state.mkdir()
    (rig.state / "ledger.sqlite3").write_text("not a database, but long enough to look at")
    assert "error[ledger_unavailable]" in rig.cli("status", exits=1).output


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_only_its_owner_can_read_the_state(rig):
    rig.write("a", "x" * 100_000)
    paths = [rig.state, *rig.state.rglob("*")]
    modes = {(path.is_dir(), stat.S_IMODE(os.stat(path).st_mode)) for path in paths}
    assert modes == {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize("size", [5, 100_000])
def test_a_damaged_copy_is_repaired_and_not_relied_on_again(rig, size):
    rig.put("a", "x" * size)
    rig.put("b", "x" * size)
    rig.call("delete_path", path="a")
    tamper(rig, f"UPDATE payloads SET data = x'00' WHERE size = {size} AND data IS NOT NULL")
    for path in (rig.state / "payloads").iterdir():
        path.write_text("damaged")
    rig.roll_back(rig.call("delete_path", path="b")["effect"])
    assert rig.text("b") == "x" * size


def test_an_effect_is_never_called_absent_without_first_being_unknown():
    assert [state for state, event in NEXT if event is Event.ABSENT] == [State.UNKNOWN]


@pytest.mark.parametrize(("folder", "verb"), [("payloads", "prune"), ("processes", "pause")])
def test_a_persons_files_in_the_state_folder_are_never_deleted(rig, folder, verb):
    mine = rig.state / folder / "notes.json"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    os.utime(mine, (1e9, 1e9))
    rig.cli(verb)
    assert mine.exists()


def test_those_who_ask_at_once_do_not_take_each_other_for_the_dead_process(tmp_path):
    (tmp_path / "dead").touch()
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(LockFiles(tmp_path).alive, ["dead"] * 300))
