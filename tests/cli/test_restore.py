"""`restore` puts one file back as it was, or says that it cannot know."""

import os
import sys
import time
from datetime import datetime

import pytest

from counterfoil.engine.api import Api
from tests.harness.crashing import every_crash
from tests.harness.repositories import Person, set_up_git


@pytest.fixture(autouse=True)
def _in_the_project(rig, monkeypatch):
    monkeypatch.chdir(rig.root)


def restore(rig, path, before, exits=0):
    return rig.cli("restore", path, "--before", before, "--yes", exits=exits).output


def by_hand(rig, name, text):
    """Write a file with an exact time, since the kernel's lags the clock."""
    os.utime(rig.put(name, text), (time.time(),) * 2)


def now():
    return datetime.now().isoformat()


def test_it_shows_the_diff_asks_and_can_itself_be_undone(rig):
    rig.put("a", "one\n")
    _, second, _ = (rig.write("a", text)["effect"] for text in ("two\n", "three\n", "four\n"))
    rig.put("a", "mine\n")
    shown = rig.cli("restore", "a", "--before", second[:8], answer="n\n", exits=3).output
    assert "-mine" in shown and "+two" in shown and rig.text("a") == "mine\n"
    restore(rig, "a", second)
    assert rig.text("a") == "two\n" and "already as it was" in restore(rig, "a", second)
    rig.cli("undo", "--yes")
    assert rig.text("a") == "mine\n"
    rig.cli("redo", "--yes"), rig.cli("verify")
    assert rig.text("a") == "two\n"


def test_a_file_that_did_not_exist_is_removed(rig):
    rig.write("src/a", "1")
    assert "did not exist" in restore(rig, "src/a", "last")
    assert not (rig.root / "src/a").exists()


def test_one_file_of_a_deleted_folder_comes_back_alone_and_as_private_as_it_was(rig):
    rig.put("keys/a", b"\0\xff").chmod(0o600), rig.put("keys/b", "2")
    (rig.root / "keys").chmod(0o700)
    restore(rig, "keys/a", rig.call("delete_path", path="keys", recursive=True)["effect"])
    assert os.listdir("keys") == ["a"] and (rig.root / "keys/a").read_bytes() == b"\0\xff"
    modes = [os.stat(path).st_mode & 0o777 for path in ("keys", "keys/a")]
    assert sys.platform == "win32" or modes == [0o700, 0o600]


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_file_is_followed_through_a_move_of_its_folder(rig, is_edited):
    rig.put("old/a", "first")
    moved = rig.call("move_file", source="old", destination="new")["effect"]
    if is_edited:
        rig.write("new/a", "second")
    restore(rig, "old/a", moved)
    assert (rig.text("old/a"), rig.text("new/a")) == ("first", "second" if is_edited else "first")


def test_what_a_command_changed_is_restored(rig, hooked):
    rig.put("a", "one\n")
    hooked.prompt("Break it"), hooked.bash("echo two > a")
    between = now()
    hooked.bash("rm a")
    restore(rig, "a", between)
    assert rig.text("a") == "two\n"
    restore(rig, "a", rig.cli_json("log")["effects"][-1]["effect"])
    assert rig.text("a") == "one\n"


def test_what_only_git_changed_is_restored(rig, monkeypatch):
    set_up_git(monkeypatch)
    Person.starting(rig.root).on_branch("other", {"a": "1\n"})
    rig.configure("[git]\n")
    switched = rig.call("git_switch", branch="other")["effect"]
    assert "did not exist" in restore(rig, "a", switched) and not os.path.exists("a")
    rig.cli("undo", "--yes")
    assert rig.text("a") == "1\n"


def test_a_persons_own_version_is_known_if_it_was_written_by_then(rig):
    rig.write("a", "agent")
    by_hand(rig, "a", "mine")
    then = now()
    rig.write("a", "agent again")
    restore(rig, "a", then)
    assert rig.text("a") == "mine"


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_version_that_it_cannot_be_sure_of_needs_a_yes_of_its_own(rig, is_deleted):
    rig.write("a", "agent")
    then = now()
    os.remove("a") if is_deleted else by_hand(rig, "a", "mine")
    assert "cannot know" in restore(rig, "a", then, exits=3)
    assert not os.path.exists("a") if is_deleted else rig.text("a") == "mine"
    rig.cli("restore", "a", "--before", then, answer="y\n")
    assert rig.text("a") == "agent"


def test_a_version_that_it_never_saw_or_has_forgotten_is_refused(rig):
    rig.put("a", "old"), rig.put("untouched", "1")
    effect = rig.write("a", "agent")["effect"]
    assert f"the one before {effect}" in restore(rig, "a", "1h", exits=1)
    assert "no effect has changed it" in restore(rig, "untouched", "1h", exits=1)
    rig.cli("forget", "a", "--yes")
    os.remove("a"), rig.write("a", "new")
    assert "has no saved copy" in restore(rig, "a", effect, exits=1) and rig.text("a") == "new"


def test_a_folder_and_a_link_out_of_the_project_are_refused(rig):
    rig.put("data/a", "1"), (outside := rig.folder / "outside").mkdir()
    effect = rig.call("delete_path", path="data", recursive=True)["effect"]
    assert "is not a file" in restore(rig, "data", effect, exits=1)
    (rig.root / "data").symlink_to(outside)
    restore(rig, "data/a", effect, exits=1)
    assert not os.listdir(outside)


def test_an_edit_made_after_the_diff_was_shown_is_not_overwritten(rig, monkeypatch):
    effect = rig.write("a", "agent")["effect"]
    monkeypatch.setattr(
        "counterfoil.cli.commands.restore.confirmed", lambda question: rig.put("a", "mine")
    )
    assert "stale" in rig.cli("restore", "a", "--before", effect, exits=1).output
    assert rig.text("a") == "mine"


async def restore_the_file(engine):
    (*_, first) = await engine.ledger.read(lambda tx: list(tx.effects.newest_first()))
    contents, path = Api(engine).saved_contents, first.intent.resources[0].key
    await contents.restore(path, first.id, (await contents.preview_restore(path, first.id)).basis)


@pytest.mark.slow
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_kill_anywhere_is_finished_by_repeating_and_loses_no_edit(tmp_path, is_deleted):
    def arrange(rig):
        rig.put("d/a", "old")
        first = rig.write("d/a", "agent")["effect"]
        rig.put("d/a", "mine")
        if is_deleted:
            rig.call("delete_path", path="d", recursive=True)
        return first

    for crash in every_crash(tmp_path, arrange, restore_the_file):
        rig = crash.rig
        restore(rig, rig.root / "d/a", crash.arranged)
        assert os.listdir(rig.root / "d") == ["a"] and rig.text("d/a") == "old"
        rig.cli("undo", rig.root / "d/a", "--project", rig.root, "--yes")
        assert not (rig.root / "d/a").exists() if is_deleted else rig.text("d/a") == "mine"
        rig.cli("verify")
