"""Real volumes: one that can be filled up, one that ignores case, and one that dates no folder."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.harness.platforms import require


@contextmanager
def small_volume(folder, size):
    require("Linux")
    as_root = ["sudo", "-n"] if os.environ.get("CI") and os.geteuid() else []
    mount = [*as_root, "mount", "-t", "tmpfs", "-o", f"size={size},mode=777,uid={os.geteuid()}"]
    if subprocess.run([*mount, "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("Needs the right to mount a tmpfs.")
    try:
        yield
    finally:
        subprocess.run([*as_root, "umount", "--lazy", folder], check=True)


def fill(volume, leaving=0, name="filler"):
    with suppress(OSError), open(volume / name, "ab", buffering=0) as filler:
        while True:
            filler.write(bytes(1024**2))
    os.truncate(volume / name, (volume / name).stat().st_size - leaving)


@contextmanager
def ignoring_case(folder):
    """Yield a folder in which case is ignored: this one if it is, and otherwise a FUSE volume."""
    (top := folder / "volume").mkdir()
    if (folder / "VOLUME").exists():
        yield top
        return
    with _fuse_volume(folder, top):
        yield top


@contextmanager
def with_undated_folders(folder):
    """Yield a folder on a volume that never changes the times of its folders."""
    require("Linux")
    (top := folder / "volume").mkdir()
    with _fuse_volume(folder, top, "--undated"):
        yield top


@contextmanager
def _fuse_volume(folder, top, *options):
    (backing := folder / "backing").mkdir()
    command = [sys.executable, Path(__file__).with_name("folding_volume.py"), backing, top]
    # With libfuse 3, mfusepy would take an exchange of two names for a plain rename.
    environment = {**os.environ, "FUSE_LIBRARY_NAME": "fuse"}
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, env=environment) as server:
        if not server.stdout.readline():
            pytest.skip("Needs libfuse 2, and the right to mount a FUSE volume.")
        try:
            yield
        finally:
            subprocess.run(["fusermount", "-u", "-z", top], check=True)
            server.kill()
