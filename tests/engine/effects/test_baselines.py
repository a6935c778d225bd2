"""Baselines count toward the quota, and go when nothing needs them."""

import os
import random
import shutil
import time

import pytest

from tests.harness.hooked import Hooked


def leave_unused(rig, hours):
    (folder,) = rig.state.glob("baselines/*")
    os.utime(folder, (time.time() - hours * 3600,) * 2)
    return folder


@pytest.fixture
def large(rig):
    (rig.root / "noise").write_bytes(random.Random(1).randbytes(900_000))
    return rig


def test_status_counts_a_baseline_toward_the_quota(large):
    large.configure('[retention]\nquota = "1MB"')
    Hooked(large).bash("touch a")
    status = large.cli_json("status")
    assert status["payload_bytes"] < 10_000 and 900_000 < status["baseline_bytes"] < 1_100_000
    assert "of the quota" in large.cli("status").output


@pytest.mark.parametrize(
    ("quota", "hours", "stays"),
    [("5GB", 29 * 24, True), ("5GB", 31 * 24, False), ("500kB", 0, True), ("500kB", 2, False)],
)
def test_a_baseline_goes_when_it_is_long_unused_or_its_room_is_needed(large, quota, hours, stays):
    large.configure(f'[retention]\nquota = "{quota}"')
    (hooked := Hooked(large)).bash("touch a")
    folder = leave_unused(large, hours)
    assert (large.cli_json("prune")["used_bytes"] > 900_000, folder.exists()) == (stays, stays)
    hooked.bash("rm noise")
    large.cli("rollback", "last", "--yes")
    assert os.listdir(large.root) == ["noise"]


def test_a_deleted_projects_baseline_goes_once_no_open_command_needs_it(rig, hooked):
    rig.put("a", "1")
    call = hooked.begin("Bash", command="rm -rf .")
    shutil.rmtree(rig.root)
    folder = leave_unused(rig, 2)
    rig.root = rig.folder
    rig.cli("prune")
    assert folder.exists()
    hooked.end(call)
    rig.cli("prune")
    assert not folder.exists()
    rig.cli("rollback", "last", "--yes", "--all-projects")
    assert rig.text("project/a") == "1"
