"""Undoing when the files, or the saved copies, are no longer as they were left."""

import errno
import hashlib
import itertools
import os
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from counterfoil.ledger.sqlite import FILE_NAME
from counterfoil.tools.files import syscalls
from tests.harness.platforms import needs
from tests.harness.trees import snapshot
from tests.tools.files.scenes import recover, twins


def spoil(rig, data, how):
    digest = hashlib.sha256(data).hexdigest()
    if (path := rig.state / "payloads" / digest).exists():
        path.unlink() if how == "missing" else path.write_bytes(data[:-1] + b"?")
        return
    change = "DELETE FROM payloads" if how == "missing" else "UPDATE payloads SET data = x'3f'"
    with closing(sqlite3.connect(rig.state / FILE_NAME)) as db, db:
        assert db.execute(f"{change} WHERE digest = ?", (digest,)).rowcount == 1


@pytest.mark.parametrize("size", [10, 100_000])
@pytest.mark.parametrize("how", ["missing", "damaged"])
@pytest.mark.parametrize(
    ("tool", "more"), [("write_file", {"content": "new"}), ("delete_path", {})]
)
def test_a_lost_saved_copy_is_a_conflict_that_force_cannot_settle(rig, tool, more, how, size):
    rig.put("a.txt", b"o" * size)
    run = rig.call(tool, path="a.txt", **more)["run"]
    rig.write("b.txt", "b")
    spoil(rig, b"o" * size, how)
    before = snapshot(rig.root)
    [conflict] = rig.call("plan_rollback", target=run)["conflicts"]
    assert how in conflict["reason"] and not conflict["forceable"]
    rig.cli("rollback", run, "--force", "a.txt", "--yes", exits=3)
    assert snapshot(rig.root) == before


def test_a_merge_is_not_guessed_without_the_version_that_the_agent_wrote(rig):
    rig.put("a.txt", "a\nb\n")
    run = rig.edit("a.txt", "a", "A")["run"]
    rig.put("a.txt", "A\nb\nmine\n")
    spoil(rig, b"A\nb\n", "missing")
    assert "missing" in rig.cli("rollback", run, "--yes", exits=3).output
    assert rig.text("a.txt") == "A\nb\nmine\n"


@pytest.mark.parametrize("theirs", [b"mine\n", b"new\n\0binary"])
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write_file", {"path": "a.txt", "content": "new\n"}),
        ("delete_path", {"path": "a.txt"}),
        ("move_file", {"source": "a.txt", "destination": "b.txt"}),
    ],
)
def test_only_force_overwrites_later_work_and_redo_brings_it_back(rig, tool, arguments, theirs):
    rig.put("a.txt", "old\n")
    start, run = snapshot(rig.root), rig.call(tool, **arguments)["run"]
    rig.put("a.txt", theirs)
    before = snapshot(rig.root)
    rig.cli("rollback", run, "--yes", exits=3)
    assert snapshot(rig.root) == before
    forced = rig.cli_json("rollback", run, "--force", "a.txt", "--yes")
    assert snapshot(rig.root) == start
    rig.cli("rollback", forced["run"], "--yes")
    assert snapshot(rig.root) == before


def test_a_moved_folder_goes_back_with_the_work_done_in_it_since(rig):
    rig.put("old/a.txt", "a")
    run = rig.call("move_file", source="old", destination="deep/new")["run"]
    rig.put("deep/new/a.txt", "edited")
    rig.put("deep/new/b.txt", "added")
    recover(rig, run)
    assert os.listdir(rig.root) == ["old"]
    assert (rig.text("old/a.txt"), rig.text("old/b.txt")) == ("edited", "added")


def test_what_a_person_has_already_taken_back_counts_as_undone(rig):
    rig.put("a.txt", "old")
    run = rig.write("a.txt", "new")["run"]
    rig.write("made/b.txt", "b")
    rig.put("a.txt", "old")
    shutil.rmtree(rig.root / "made")
    rig.put("made", "now a file")
    before = snapshot(rig.root, times=True)
    recover(rig, run)
    assert snapshot(rig.root, times=True) == before


@needs("POSIX modes")
def test_a_later_change_of_mode_is_kept(rig):
    path = rig.put("a.sh", "old")
    run = rig.write("a.sh", "new")["run"]
    path.chmod(0o700)
    recover(rig, run)
    assert snapshot(rig.root) == {"a.sh": ("file", 0o700, b"old")}


def test_a_folder_that_was_made_again_keeps_its_new_files_and_its_date(rig):
    rig.put("out/old.txt", "old")
    os.utime(rig.root / "out", (10**9, 10**9))
    run = rig.call("delete_path", path="out", recursive=True)["run"]
    mine = rig.put("out/mine.txt", "mine")
    recover(rig, run)
    assert (rig.text("out/old.txt"), mine.read_text()) == ("old", "mine")
    assert (rig.root / "out").stat().st_mtime > 10**9


def test_a_deleted_name_is_linked_again_to_one_that_was_moved(rig):
    os.link(rig.put("d/a", "same"), rig.root / "b")
    before, run = twins(rig.root), rig.call("delete_path", path="b")["run"]
    rig.call("move_file", source="d", destination="e")
    assert recover(rig, run)["residue"] == []
    assert twins(rig.root) == before


def test_a_hard_link_that_cannot_be_made_again_is_residue(rig):
    os.link(rig.put("a", "same"), rig.folder / "outside the root")
    [residue] = recover(rig, rig.call("delete_path", path="a")["run"])["residue"]
    assert "separate copy" in residue["detail"] and rig.text("a") == "same"


@pytest.mark.parametrize("occupant", [None, "tree", "tree/a.sh", "tree/other"])
def test_a_move_to_another_volume_keeps_everything_both_ways(rig, other_volume, occupant):
    os.link(rig.put("tree/a.sh", "a"), rig.root / "tree/twin")
    (rig.root / "tree/a.sh").chmod(0o750)
    (rig.root / "tree/link").symlink_to("a.sh")
    if occupant:
        (other_volume / occupant).parent.mkdir(exist_ok=True)
        (other_volume / occupant).write_text("a")
    here, there = snapshot(rig.root, times=True), snapshot(other_volume, times=True)
    agent = rig.another_agent(rig.root, other_volume)

    to = str(other_volume / "tree")
    run = agent.call("move_file", source="tree", destination=to, overwrite=True)["run"]
    assert (snapshot(rig.root), snapshot(other_volume, times=True)) == ({}, here)
    assert (other_volume / "tree/twin").samefile(other_volume / "tree/a.sh")

    recover(agent, run)
    assert (snapshot(rig.root, times=True), snapshot(other_volume, times=True)) == (here, there)
    assert (rig.root / "tree/twin").samefile(rig.root / "tree/a.sh")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8_are_listed_deleted_and_restored(rig):
    path = rig.put(os.fsdecode(b"d/caf\xe9.txt"), "x")
    (rig.root / "d/link").symlink_to(path.name)
    before = snapshot(rig.root, times=True)
    assert "caf" in rig.call("list_directory", path="d")["content"]
    rig.edit("d/link", "x", "y")
    deleted = rig.call("delete_path", path="d", recursive=True)
    assert "caf" in rig.cli("show", deleted["effect"]).output
    recover(rig, deleted["run"])
    assert snapshot(rig.root)[f"d/{path.name}"][2] == b"x"
    assert snapshot(rig.root, times=True).keys() == before.keys()
    rig.cli("verify")


@pytest.mark.parametrize("failing", range(19))
def test_a_move_across_volumes_that_fails_at_any_point_wound_up(
    rig, other_volume, monkeypatch, failing
):
    for root, text in ((rig.root, "ours"), (other_volume, "theirs")):
        (root / "tree/sub").mkdir(parents=True)
        (root / "tree/sub/same").write_text("same")
        (root / "tree/differs").write_text(text)
    before = snapshot(rig.root), snapshot(other_volume)
    agent = rig.another_agent(rig.root, other_volume)
    run, calls = agent.begin(), itertools.count()

    def breaking(real):
        def call(path, *more, **options):
            if "tree" in f"{path}{more}" and next(calls) == failing:
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            return real(path, *more, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, breaking(getattr(os, name)))
        patch.setattr(syscalls, "_rename", breaking(syscalls._rename))
        to = str(other_volume / "tree")
        result = agent.raw("move_file", source="tree", destination=to, overwrite=True)
    assert result.is_error == (failing < 18)
    recover(agent, run)
    assert (snapshot(rig.root), snapshot(other_volume)) == before
