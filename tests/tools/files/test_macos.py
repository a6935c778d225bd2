"""What macOS does differently, apart from case: its sync calls, and roots behind links."""

import errno
import os
import stat

import pytest

from counterfoil.support.durable import whole_file
from counterfoil.tools.files.disk import swaps, syncer
from tests.harness.platforms import require
from tests.harness.rig import writing
from tests.harness.trees import snapshot

_FULL_SYNC = 51


@pytest.fixture
def events(monkeypatch):
    """The syncs and renames so far, on a system that has `F_FULLFSYNC`."""
    require("POSIX modes")
    import fcntl

    seen = []

    def spy(owner, name, event):
        real = getattr(owner, name)

        def spying(*arguments, **named):
            seen.append(event(*arguments))
            return 0 if seen[-1] == "flush" else real(*arguments, **named)

        monkeypatch.setattr(owner, name, spying)

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", _FULL_SYNC, raising=False)
    # Only Linux can sync a whole volume.
    monkeypatch.setattr(syncer, "_MANY", 10**9)
    spy(fcntl, "fcntl", lambda file, command, *rest: "flush" if command == _FULL_SYNC else "")
    spy(os, "fsync", lambda file: "contents" if stat.S_ISREG(os.fstat(file).st_mode) else "folder")
    spy(swaps, "install", lambda *arguments: "rename")
    return seen


@pytest.mark.parametrize("files", [1, 40])
def test_contents_leave_the_drives_cache_before_any_rename_in_one_flush(rig, events, files):
    draft = rig.stage(*(writing(f"{number}.txt", "new") for number in range(files)))["draft"]
    events.clear()
    rig.call("commit_draft", draft=draft)
    flush = ["folder", "flush"]
    assert list(filter(None, events)) == ["contents"] * files + flush + ["rename"] * files + flush


def test_a_whole_file_is_flushed_before_it_has_its_name(tmp_path, events):
    with whole_file(tmp_path / "a") as file:
        file.write(b"new")
    assert list(filter(None, events)) == ["contents", "flush"]


@pytest.mark.parametrize(("number", "text"), [(errno.ENOTSUP, "new"), (errno.EIO, "old")])
def test_a_volume_may_lack_the_flush_but_one_that_fails_stops_the_write(
    rig, events, monkeypatch, number, text
):
    import fcntl

    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    rig.put("a.txt", "old")
    rig.call("read_text_file", path="a.txt")
    monkeypatch.setattr(fcntl, "fcntl", refuse)
    failed = rig.raw("write_file", path="a.txt", content="new").is_error
    assert (os.listdir(rig.root), rig.text("a.txt"), failed) == (["a.txt"], text, text == "old")


def test_a_root_behind_a_link_works_under_both_of_its_names(rig, hooked, monkeypatch):
    """On macOS, `/var` and `/tmp` are links into `/private`."""
    (var := rig.folder / "var").symlink_to(rig.folder)
    linked, rig.state = var / "project", var / "state"
    rig.put("a.txt", "a"), rig.put("b.txt", "b")
    before = snapshot(rig.root)
    agent = rig.another_agent(linked)
    run = agent.edit(linked / "a.txt", "a", "1")["run"]
    agent.call("move_file", source=str(rig.root / "a.txt"), destination=str(linked / "c.txt"))
    hooked.folder = linked
    call = hooked.begin("Write", file_path=str(linked / "b.txt"), content="2")
    rig.put("b.txt", "2")
    hooked.end(call)
    monkeypatch.chdir(linked)
    assert "Changed b.txt" in rig.cli("log", linked / "b.txt").output
    rig.cli("rollback", "last", "--yes")
    rig.cli("rollback", run, "--yes")
    assert snapshot(rig.root) == before
