"""One of two roots is on a drive that is unplugged."""

import pytest

from tests.harness.rig import writing


class Drive:
    def __init__(self, rig):
        self._rig, self._mount, self._away = rig, rig.folder / "drive", rig.folder / "away"
        self.root = self._mount / "photos"
        self.root.mkdir(parents=True)

    def unplug(self):
        self._mount.rename(self._away)

    def plug_in(self):
        self._away.rename(self._mount)

    def server(self):
        return self._rig.another_agent(self.root, self._rig.root)


@pytest.fixture
def drive(rig):
    return Drive(rig)


def test_the_rest_is_served_and_nothing_lands_where_the_drive_belongs(rig, drive, caplog):
    drive.unplug()
    agent = drive.server()
    assert f"{drive.root} is not there" in caplog.text
    assert f"{drive.root} (not there now)" in agent.call("list_allowed_directories")["content"]
    agent.write(rig.root / "a", "1")
    for error in (
        agent.refused("write_file", path="relative", content="1"),
        agent.refused("read_text_file", path="relative"),
        agent.refused("create_directory", path=str(drive.root)),
        agent.refused("move_file", source=str(rig.root / "a"), destination=str(drive.root / "a")),
        agent.refused("stage_draft", steps=[writing("relative", "1")]),
    ):
        assert "may be unplugged" in error.text
    assert not drive.root.parent.exists()
    assert agent.roll_back("last")["status"] == "recovered" and not any(rig.root.iterdir())
    assert "may be unplugged" in rig.cli("check", drive.root, rig.root).output
    drive.plug_in()
    agent.write("relative", "1")
    assert (drive.root / "relative").read_text() == "1"


def test_the_project_stays_the_same_and_its_undo_waits_for_the_drive(rig, drive):
    agent = drive.server()
    run = agent.write("created", "1")["run"]
    agent.write(rig.root / "a", "1")
    rig.restart()
    drive.unplug()
    plan = drive.server().call("plan_rollback", target=run)
    assert "may be unplugged" in str(plan["conflicts"])
    rig.cli("rollback", run, "--yes", "--force", "*", exits=3)
    rig.cli("rollback", run, "--yes", "--partial", exits=3)
    assert not (rig.root / "a").exists() and not drive.root.parent.exists()
    drive.plug_in()
    assert drive.server().roll_back(run)["status"] == "recovered"
    assert not any(drive.root.iterdir())


def test_a_command_runs_and_is_not_blamed_for_a_drive_that_comes_back(rig, drive):
    (drive.root / "photo").write_text("mine")
    drive.unplug()
    rig.configure('[shell]\n[git]\n[[policy]]\ntool = "run_command"\nthen = "allow"\n')
    agent = rig.another_agent(rig.root, drive.root)
    agent.call("run_command", command="echo 1 > a")
    assert not drive.root.parent.exists()
    drive.plug_in()
    agent.call("run_command", command="echo 2 > b")
    rig.cli("rollback", "last", "--yes")
    assert not any(rig.root.iterdir()) and (drive.root / "photo").read_text() == "mine"


def test_a_command_is_not_run_if_a_folder_to_watch_is_missing(rig, drive):
    drive.unplug()
    roots = ("--root", rig.root, "--root", drive.root)
    assert "is not a folder" in rig.cli("run", *roots, "--", "true", exits=1).output


def test_a_root_inside_another_is_missed_too(rig, drive):
    agent = rig.another_agent(rig.folder, drive.root)
    made = agent.write(drive.root / "a", "1")["effect"]
    drive.unplug()
    assert "unplugged" in agent.refused("write_file", path=str(drive.root / "b"), content="1").text
    assert "unplugged" in str(agent.call("plan_rollback", target=made)["conflicts"])
    assert not drive.root.exists()
