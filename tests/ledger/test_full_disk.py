"""A state folder on a real volume that fills up."""

import os
import shutil

import pytest

from tests.harness.rig import writing
from tests.harness.volumes import fill, small_volume

pytestmark = pytest.mark.on_sqlite
MIB = 1024**2


@pytest.fixture
def volume(rig):
    (folder := rig.folder / "volume").mkdir()
    with small_volume(folder, "48m"):
        rig.state = folder / "state"
        yield folder
        rig.restart()


@pytest.mark.parametrize("server", ["running", "closed"])
@pytest.mark.parametrize("files", [1, 300])
def test_a_person_can_pause_and_roll_back_and_is_told_the_cause(rig, volume, server, files):
    rig.put("notes", "one\ntwo\n")
    rig.commit(writing("notes", "ONE\ntwo\n"), *(writing(f"d/{n}", str(n)) for n in range(files)))
    rig.put("notes", "ONE\ntwo\nmine\n")
    if server == "closed":
        rig.restart()
    fill(volume)
    assert "disk that holds the ledger is full" in rig.cli("status", exits=3).output
    assert "Paused: everything" in rig.cli("pause").output
    assert "to undo" in rig.cli("rollback", "last", "--dry-run").output
    rig.cli("rollback", "last", "--yes")
    assert (rig.text("notes"), os.listdir(rig.root)) == ("one\ntwo\nmine\n", ["notes"])
    rig.cli("verify")


def test_an_agent_cannot_use_up_the_reserve(rig, volume):
    rig.write("a", "1")
    fill(volume)
    rig.cli("pause", "--tool", "sql_*")
    assert "its disk is full" in rig.refused("write_file", path="a", content="2").text
    rig.cli("rollback", "last", "--yes")
    (volume / "filler").unlink()
    rig.write("a", "3")
    assert (rig.state / "reserve").exists() and not rig.cli_json("status")["disk_full"]


@pytest.mark.parametrize(("files", "size"), [(20, MIB), (1, 20 * MIB), (900, 60_000)])
def test_a_delete_that_does_not_fit_leaves_as_much_room_as_before(rig, volume, files, size):
    rig.write("a", "1")
    for number in range(files):
        rig.put(f"big/{number}", os.urandom(size))
    fill(volume, leaving=(36 if size < MIB else 12) * MIB)
    before = (shutil.disk_usage(volume).free, rig.cli_json("status")["payload_bytes"])
    assert "its disk is full" in rig.refused("delete_path", path="big", recursive=True).text
    assert len(os.listdir(rig.root / "big")) == files
    assert shutil.disk_usage(volume).free > before[0] - MIB / 4
    assert rig.cli_json("status")["payload_bytes"] == before[1]
