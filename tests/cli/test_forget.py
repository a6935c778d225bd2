"""`forget` leaves no byte of a secret in the state folder, or says where one is left."""

import io
import os
import random
import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest
import zstandard

from counterfoil.engine.api import Api
from tests.harness.crashing import every_crash
from tests.harness.rig import writing

SECRET = "hunter2-9f8e7d6c5b4a"
ON_POSTGRES = (pytest.mark.on_postgres, pytest.mark.slow)
_FRAME = b"\x28\xb5\x2f\xfd"


@pytest.fixture(autouse=True)
def _in_the_project(rig, monkeypatch):
    monkeypatch.chdir(rig.root)


def unpacked(data):
    """The bytes, and as much as can be unpacked of every Zstandard frame in them."""
    yield data
    for frame in re.finditer(re.escape(_FRAME), data):
        stream = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data[frame.start() :]))
        with suppress(zstandard.ZstdError):
            yield from iter(lambda stream=stream: stream.read(1 << 17), b"")


def contents(rig):
    """Every file of the ledger. Values are read as rows too, since pages cut up the long ones."""
    files = [path for path in rig.state.rglob("*") if path.is_file()]
    if rig.database:
        rig.database.server.admin("CHECKPOINT")
        query = "SELECT oid FROM pg_database WHERE datname = current_database()"
        files += rig.database.server._folder.glob(f"data/base/{rig.database.run(query)[0][0]}/*")
        rows = rig.database.run("SELECT data FROM payloads UNION ALL SELECT data FROM chunks")
        yield from (("rows", row[0]) for row in rows if row[0])
    for path in files:
        yield path.name, path.read_bytes()
        if path.suffix == ".sqlite3":
            table = "payloads" if path.stem == "ledger" else "parts"
            with closing(sqlite3.connect(path)) as db:
                rows = db.execute(f"SELECT data FROM {table}").fetchall()
            yield from ((path.name, row[0]) for row in rows if row[0])


def traces(rig):
    secret = SECRET.encode()
    return {name for name, data in contents(rig) if any(secret in it for it in unpacked(data))}


def text(lines, seed=0):
    chance = random.Random(seed)
    return "".join(f"setting_{n} = {chance.random()}\n" for n in range(lines))


def forget(rig, subject, exits=0):
    assert traces(rig)
    output = rig.cli("forget", subject, "--yes", exits=exits).output
    rig.cli("verify")
    return output


@pytest.mark.parametrize(
    "lines", [0, 500, 5000, pytest.param(5000, marks=ON_POSTGRES, id="postgres")]
)
def test_no_trace_of_a_path_is_left_by_its_calls_undos_drafts_or_plans(rig, lines):
    rig.write("conf/other", "kept")
    rig.commit(writing("conf/key", f"{text(lines)}key = {SECRET}\n"))
    edit = rig.edit("conf/key", f"key = {SECRET}", f"token = {SECRET}")["effect"]
    rig.cli("rollback", edit, "--yes"), rig.cli("redo", "--yes")
    rig.put("conf/key", f"mine = {SECRET}\n")
    assert SECRET in rig.cli("rollback", edit, "--force", edit, "--dry-run").output
    draft = rig.stage(writing("conf/key", SECRET * 2))["draft"]
    output = forget(rig, "conf/key")
    assert not traces(rig)
    assert "no longer be undone" in output and edit in output and draft in output
    assert rig.status_of(draft) == "discarded" and rig.text("conf/key") == f"mine = {SECRET}\n"
    for words in (["status"], ["show", edit], ["show", draft], ["log", "last"], ["drafts"]):
        rig.cli(*words)
    rig.cli("undo", "conf/other", "--yes")
    assert not os.path.exists("conf/other")


def test_it_says_the_cost_first_and_erases_nothing_without_a_yes(rig):
    rig.put("key", SECRET)
    effect = rig.call("delete_path", path="key")["effect"]
    assert effect in rig.cli("forget", "last", answer="n\n", exits=3).output
    rig.cli("forget", "last", "--dry-run", "--yes")
    assert "No effect has saved" in rig.cli("forget", "typo", "--yes").output
    assert "in no project" in rig.cli("forget", "..", "--yes", exits=1).output
    assert "No run" in rig.cli("forget", "r_zzzz", "--yes", exits=1).output
    rig.cli("undo", "--yes")
    assert rig.text("key") == SECRET


def test_the_only_file_of_a_deleted_folder_is_forgotten_and_undo_goes_past_it(rig):
    rig.write("earlier", "1"), rig.restart()
    rig.put("keys/a", SECRET)
    rig.call("delete_path", path="keys", recursive=True)
    forget(rig, "keys/a")
    assert not traces(rig) and "Skipping" in rig.cli("undo", "--yes").output
    assert not os.listdir(rig.root)


@pytest.mark.parametrize(("name", "lines"), [("conf/keys/a", 0), ("conf/keys", 5000)])
def test_the_other_files_of_a_deleted_folder_can_still_come_back(rig, name, lines):
    rig.put("conf/keys/a", f"{SECRET}\n{text(lines)}"), rig.put("conf/b", text(lines + 1))
    rig.call("delete_path", path="conf", recursive=True)
    rig.cli("undo", "--yes"), rig.cli("redo", "--yes")
    assert "keep their other files" in forget(rig, name) and not traces(rig)
    assert "No effect has saved" in rig.cli("forget", name, "--yes").output
    assert "conf/b" in rig.cli("diff").output
    rig.cli("export", rig.folder / "copy")
    rig.cli("undo", "--yes", exits=3)
    assert rig.text("conf/b") == text(lines + 1) and not os.path.exists("conf/keys/a")
    assert "nothing more" in rig.cli("undo", "--yes").output
    rig.cli("verify")


@pytest.mark.parametrize("twin", ["", "The same licence", SECRET])
def test_a_file_with_the_same_contents_as_a_forgotten_one_can_still_come_back(rig, twin):
    rig.put("conf/keys/a", SECRET), rig.put("conf/keys/twin", twin), rig.put("conf/twin", twin)
    rig.call("delete_path", path="conf", recursive=True)
    told = forget(rig, "conf/keys", exits=3 * bool(twin))
    assert ("is not erased" in told, "Not erased" in told) == (bool(twin), bool(twin))
    assert bool(traces(rig)) == (twin == SECRET)
    rig.cli("rollback", "last", "--partial", "--yes", exits=3 * (twin != SECRET))
    assert rig.text("conf/twin") == twin


async def forget_the_key(engine):
    contents = Api(engine).saved_contents
    found = await contents.preview_forget("conf/key", "")
    await contents.forget(found.subject, found.basis)


@pytest.mark.slow
@pytest.mark.on_sqlite
def test_a_kill_anywhere_is_finished_by_repeating(tmp_path):
    def arrange(rig):
        rig.put("conf/key", f"{SECRET}\n{text(5000)}"), rig.put("conf/other", text(5000, 1))
        rig.edit("conf/key", "setting_1 ", "changed ")
        return rig.call("delete_path", path="conf", recursive=True)["effect"]

    for crash in every_crash(tmp_path, arrange, forget_the_key):
        rig = crash.rig
        rig.cli("verify")
        rig.cli("forget", rig.root / "conf/key", "--yes")
        assert not traces(rig)
        rig.cli("verify")
        rig.cli("rollback", crash.arranged, "--partial", "--yes", exits=3)
        assert rig.text("conf/other") == text(5000, 1)


def test_undo_takes_the_rest_of_a_run_of_which_one_file_is_forgotten(rig):
    rig.write("key", SECRET), rig.write("other", "1")
    forget(rig, "key")
    assert "expired" in rig.cli("undo", "--yes", exits=3).output
    assert os.listdir(rig.root) == ["key"] and "nothing more" in rig.cli("undo", "--yes").output


def test_contents_that_another_effect_holds_are_named_and_stay_whole(rig):
    rig.put("a", SECRET), rig.put("b", SECRET)
    rig.call("delete_path", path="a")
    other = rig.call("delete_path", path="b")["effect"]
    assert re.search(rf"Not erased.*\n.*{other}", forget(rig, "a", exits=3))
    rig.cli("rollback", other, "--yes")
    assert rig.text("b") == SECRET
    forget(rig, other)
    assert not traces(rig)


@pytest.mark.parametrize("name", ["first/key", "second/key", "third"])
def test_a_file_is_forgotten_under_every_name_that_it_has_had(rig, name):
    rig.write("first/key", f"{SECRET} 1")
    rig.call("move_file", source="first", destination="second")
    rig.call("move_file", source="second/key", destination="third")
    rig.write("third", f"{SECRET} 2")
    other = rig.write("first/other", "1")["effect"]
    assert other not in forget(rig, name) and not traces(rig)


def test_a_copy_of_a_file_that_no_effect_changed_is_named(rig):
    rig.put("key", SECRET)
    copy = rig.call("copy_path", source="key", destination="key.bak")["effect"]
    assert copy in forget(rig, "key", exits=3)


@pytest.mark.parametrize("on", [None, pytest.param("postgres", marks=ON_POSTGRES)])
def test_versions_that_rest_on_a_forgotten_one_are_stored_anew(rig, on):
    rig.put("big", f"{SECRET}\n{text(5000)}")
    first = rig.write("big", clean := f"gone\n{text(5000)}")["effect"]
    later = [rig.edit("big", f"setting_{n} ", f"changed_{n} ")["effect"] for n in range(4)]
    assert "own versions of big" in forget(rig, first, exits=3)
    assert not traces(rig)
    stored = [path.stat().st_size for path in rig.state.glob("payloads/*")]
    assert sum(size > 5000 for size in stored) == (0 if rig.database else 1)
    for effect in reversed(later):
        rig.cli("rollback", effect, "--yes")
    assert rig.text("big") == clean


def test_the_baseline_is_erased_and_commands_are_still_observed(rig, hooked):
    hooked.prompt("Look"), rig.put("key", SECRET), hooked.bash("echo 1 > a")
    call = hooked.begin("Bash", command="running")
    assert "a command is being observed" in forget(rig, "key", exits=3)
    os.remove("a"), hooked.end(call), os.remove("key")
    forget(rig, "./key")
    assert not traces(rig)
    hooked.bash("echo 2 > b")
    assert "2 undone" not in rig.cli("undo", "--yes").output and not os.listdir(rig.root)


def test_a_scheduled_effect_has_to_be_settled_first(rig):
    rig.configure("[[policy]]\ntool = 'write_file'\nthen = 'allow'\ndelay = '1h'\n")
    effect = rig.write("key", SECRET)["effect"]
    assert "is scheduled" in forget(rig, effect, exits=3)
    rig.cli("rollback", effect, "--yes")
    forget(rig, effect)
    assert not traces(rig)


@pytest.mark.on_sqlite
def test_a_reader_that_keeps_the_log_alive_is_reported_and_repeating_finishes(rig, monkeypatch):
    monkeypatch.setattr("counterfoil.ledger.sqlite._BUSY_SECONDS", 0.1)
    rig.write("key", SECRET)
    with closing(sqlite3.connect(Path(rig.state, "ledger.sqlite3"), isolation_level=None)) as db:
        db.execute("BEGIN"), db.execute("SELECT count(*) FROM payloads").fetchall()
        assert "Not erased yet" in rig.cli("forget", "key", "--yes", exits=3).output
    forget(rig, "key")
    assert not traces(rig)
