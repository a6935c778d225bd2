"""Volumes that can clone a file, and volumes with a coarse clock or another machine's."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from counterfoil.tools.capture import clones, entries, scanner, volume_clocks
from tests.harness.hooked import Hooked, picture, shell
from tests.harness.rig import Rig

LARGE = '[capture]\nmax_file = "1kB"\n'


@pytest.fixture
def mounted(tmp_path):
    """Makes a real volume with the given command, and mounts it on a folder."""

    def mount(folder, *make):
        if sys.platform != "linux" or os.geteuid() or not shutil.which(make[0]):
            pytest.skip(f"it needs Linux, root and {make[0]}")
        with open(image := tmp_path / "volume.img", "wb") as sparse:
            sparse.truncate(320 * 1024**2)
        subprocess.run([*make, "-q", image], check=True, capture_output=True)
        folder.mkdir(exist_ok=True)
        if subprocess.run(["mount", "-o", "loop", image, folder], capture_output=True).returncode:
            pytest.skip("a loop device cannot be mounted here")
        cleanup.callback(image.unlink)
        cleanup.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
        return folder

    with ExitStack() as cleanup:
        yield mount


@pytest.fixture(params=["XFS", "imitated"])
def cloning(request, rig, mounted, monkeypatch):
    """A rig whose project and state folder are on a volume that can clone."""

    def copy(source, path):
        with open(path, "wb") as sink:
            return bool(sink.write(os.pread(source, 1 << 24, 0)))

    if request.param == "imitated":
        monkeypatch.setattr(clones, "clone", copy)
        yield rig
        return
    yield (made := Rig(mounted(rig.folder / "volume", "mkfs.xfs"), rig.portal))
    made.restart()


def test_large_files_are_cloned_and_so_restored(cloning):
    cloning.configure(LARGE)
    shell(cloning.root, "seq 9000 > gone; seq 8000 > rewritten; cp gone twin")
    before = picture(cloning.root)
    Hooked(cloning).bash("rm gone; printf x 1<> rewritten; seq 7000 > new")
    assert len(list(cloning.state.glob("baselines/*/clones/*"))) == 3
    assert cloning.cli_json("rollback", "last", "--yes")["status"] == "recovered"
    assert picture(cloning.root) == before


def test_a_damaged_clone_never_restores_wrong_bytes(cloning):
    cloning.configure(LARGE)
    cloning.put("a", "x" * 2000)
    call = (hooked := Hooked(cloning)).begin("Bash", command="rm a")
    next(cloning.state.glob("baselines/*/clones/*")).write_text("y" * 2000)
    os.unlink(cloning.root / "a")
    hooked.end(call)
    assert "is damaged" in cloning.cli("rollback", "last", "--yes", exits=3).output
    assert not (cloning.root / "a").exists()


def test_a_file_that_clones_have_no_room_for_is_named_and_the_project_is_not_refused(cloning):
    cloning.configure(f'{LARGE}max_size = "3kB"')
    for name in "ab":
        cloning.put(name, name * 2000)
    hooked = Hooked(cloning)
    assert "No change to b can" in hooked.bash_told("echo more >> a")
    cloning.cli("rollback", "last", "--yes")
    assert cloning.text("a") == "a" * 2000


def test_a_file_that_cannot_be_cloned_is_named_once_before_a_command(rig, no_clones):
    rig.configure(LARGE)
    rig.put("film", "x" * 2000)
    hooked = Hooked(rig)
    assert "No change to film can be undone" in hooked.bash_told("seq 999 > later")
    assert "No change to later can be undone" in hooked.bash_told(":")
    assert hooked.bash_told(":") == ""
    words = [sys.executable, "-m", "counterfoil", "--state", rig.state, "--config", rig.config]
    # The state folder's baseline already has these files as too large.
    ran = subprocess.run(
        [*words, "run", "--", "sh", "-c", "echo ran >&2"], cwd=rig.root, capture_output=True
    )
    assert b"film, later can be undone" in ran.stderr.partition(b"ran\n")[0]


def test_same_size_rewrites_are_seen_on_a_volume_that_counts_in_seconds(rig, mounted):
    mounted(rig.root, "mkfs.ext4", "-I", "128")
    hooked = Hooked(rig)
    rig.put("a", "0")
    for number in range(1, 6):
        hooked.bash(f"printf {number} 1<> a")
    assert len(rig.cli_json("log")["effects"]) == 5
    assert sorted(os.listdir(rig.root)) == ["a", "lost+found"]


@pytest.mark.parametrize("hours_ahead", [-1, 0, 1])
def test_a_same_size_rewrite_is_seen_whatever_the_volumes_clock_says(
    rig, hooked, monkeypatch, hours_ahead
):
    stopped_at = time.time_ns() + hours_ahead * 3600 * 10**9

    def on_that_clock(stat):
        def changed(*given, **options):
            info = stat(*given, **options)
            known = {name: getattr(info, name) for name in dir(info) if name.startswith("st_")}
            return SimpleNamespace(
                **known | dict.fromkeys(("st_ctime_ns", "st_mtime_ns"), stopped_at)
            )

        return changed

    stats = {name: on_that_clock(getattr(os, name)) for name in ("lstat", "fstat")}
    for module in (entries, scanner, volume_clocks):
        monkeypatch.setattr(module, "os", SimpleNamespace(**vars(os) | stats))
    rig.put("a", "1")
    hooked.bash("printf 2 1<> a")
    rig.cli("rollback", "last", "--yes")
    assert rig.text("a") == "1"
