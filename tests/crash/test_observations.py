"""An observed command is killed at every durable boundary, and is then rolled back."""

from functools import partial
from pathlib import Path

import pytest

from counterfoil.app import open_for_observing
from counterfoil.cli.environment import setup_from
from counterfoil.engine.api import Api
from counterfoil.engine.api.observations import ClientCall
from counterfoil.tools.capture.baseline import Baseline
from tests.harness.crashing import every_crash, pass_point
from tests.harness.hooked import Hooked, git_picture, picture, shell

pytestmark = pytest.mark.slow

COMMAND = "rm -rf data; git reset -q --hard; git branch -qD side; touch ran"


def plant(rig):
    shell(
        rig.root,
        "git init -q; seq 9 > a; git add a; git commit -qm one; git branch side; echo 10 >> a;"
        "mkdir data; seq 99999 > data/large; echo 1 > data/small",
    )
    return picture(rig.root), git_picture(rig.root)


async def observe(engine, *, is_waited_for):
    commit = Baseline.commit

    def commit_between_points(baseline):
        pass_point("before the baseline's commit")
        commit(baseline)
        pass_point("after the baseline's commit")

    Baseline.commit = commit_between_points
    root = engine.project.roots[0]
    folder = Path(root).parent
    config = next(folder.glob("config.toml"), None)
    call = ClientCall("1", "command", COMMAND, "run_command", is_waited_for=is_waited_for)
    async with open_for_observing(setup_from(folder / "state", config), [root]) as api:
        observations = api.in_session("one").observations
        await observations.note_prompt("Tidy up")
        await observations.begin_call(call)
        shell(root, COMMAND)
        pass_point("after the command")
        await observations.end_call(call)
        await observations.end_turn()


@pytest.mark.parametrize("is_waited_for", [True, False], ids=["run", "hooks"])
def test_whatever_the_command_changed_is_recorded_once(tmp_path, is_waited_for):
    points = set()
    for crash in every_crash(tmp_path, plant, partial(observe, is_waited_for=is_waited_for)):
        rig = crash.rig
        points.add(crash.point)
        if (rig.root / "ran").exists():
            done = rig.cli_json("rollback", "last", "--yes", "--uncertain")
            assert done["totals"]["undone"] == 4
        assert (picture(rig.root), git_picture(rig.root)) == crash.arranged
        Hooked(rig).bash("rm a")
        rig.cli("rollback", "last", "--yes", "--uncertain")
        assert picture(rig.root) == crash.arranged[0]
        rig.cli("verify")
    assert {"after the command", "before the baseline's commit", "after commit"} <= points


async def delete(engine):
    await Api(engine).tools.call("delete_path", {"path": "a"})


def test_a_write_that_is_killed_during_a_command_is_not_that_commands_work(tmp_path):
    def arrange(rig):
        rig.put("a", "1")
        return Hooked(rig).begin("Bash", command="touch b")

    for crash in every_crash(tmp_path, arrange, delete):
        rig = crash.rig
        rig.put("b", "1")
        Hooked(rig).end(crash.arranged)
        found = rig.cli_json("log")["effects"]
        assert [row["summary"] for row in found if row["tool"] != "delete_path"] == ["Created b"]
