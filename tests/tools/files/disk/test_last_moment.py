"""Another program saves a file after Counterfoil's last check of it."""

import os
import sys
from functools import partial

import pytest

from counterfoil.engine.operations import tool_calls
from counterfoil.tools.files import syscalls
from counterfoil.tools.files.disk import executor
from tests.harness.aftermath import states
from tests.harness.crashing import END, every_crash, pass_point
from tests.harness.trees import snapshot

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no atomic exchange.")

CALLS = {
    "overwrite": ("write_file", {"path": "a", "content": "agent"}, "a"),
    "create": ("write_file", {"path": "new", "content": "agent"}, "new"),
    "delete": ("delete_path", {"path": "a"}, "a"),
    "move": ("move_file", {"source": "a", "destination": "new"}, "new"),
}


def save_after_the_check(patch, *, in_place=False):
    carry_out, expect = executor._Job._carry_out, executor._Job._expect

    def check_then_save(job, path, expected):
        found = expect(job, path, expected)
        with open(path if in_place else f"{path}~", "w") as file:
            file.write("person")
        if not in_place:
            os.rename(f"{path}~", path)
        return found

    def racing(job, index):
        job._expect = partial(check_then_save, job)
        carry_out(job, index)

    patch(executor._Job, "_carry_out", racing)


def texts(rig):
    return {name: facts[2].decode() for name, facts in snapshot(rig.root).items()}


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("name", CALLS)
def test_the_save_stays_and_the_write_is_refused(rig, monkeypatch, name, in_place):
    tool, arguments, saved = CALLS[name]
    rig.put("a", "old")
    save_after_the_check(monkeypatch.setattr, in_place=in_place)
    assert rig.refused(tool, **arguments).code == "rejected"
    assert texts(rig) == {"a": "old", saved: "person"}


def test_a_volume_without_these_calls_is_still_written(rig, monkeypatch):
    monkeypatch.setattr(syscalls, "_RENAME", None)
    rig.put("a", "old")
    run = rig.write("a", "new")["run"]
    rig.call("move_file", source="a", destination="d/b")
    assert rig.text("d/b") == "new"
    rig.roll_back(run)
    assert texts(rig) == {"a": "old"}


async def race(tool, arguments, engine):
    rename = syscalls._rename

    def between_points(*ends_and_flag):
        pass_point("before the swap")
        done = rename(*ends_and_flag)
        pass_point("after the swap")
        return done

    syscalls._rename = between_points
    save_after_the_check(setattr, in_place=True)
    with pytest.raises(Exception, match="just changed"):
        await tool_calls.call(engine, tool, arguments)


@pytest.mark.parametrize("name", ["overwrite", "delete"])
def test_a_crash_during_the_race_loses_no_save_and_names_where_it_is(tmp_path, name):
    scenario, named = partial(race, *CALLS[name][:2]), 0
    for crash in every_crash(tmp_path, lambda rig: rig.put("a", "old"), scenario, only="swap"):
        rig = crash.rig
        assert states(rig)
        (holder,) = [name for name, text in texts(rig).items() if text == "person"]
        assert set(texts(rig)) <= {"a", holder}
        if holder != "a":
            (effect,) = rig.call("list_effects")["effects"]
            assert holder in str(rig.call("show", id=effect["effect"])["receipt"]["residue"])
            assert crash.point != END
            named += 1
    assert named


def test_a_move_that_the_system_refuses_leaves_the_file_that_it_was_to_replace(rig, monkeypatch):
    rename = syscalls.rename_to_free_name

    def refuse_to_move_a(source, destination):
        if os.path.basename(source) == "a":
            raise PermissionError(13, "Permission denied", source)
        rename(source, destination)

    rig.put("a", "moved")
    rig.put("b", "kept")
    before = snapshot(rig.root)
    monkeypatch.setattr(syscalls, "rename_to_free_name", refuse_to_move_a)
    assert rig.refused("move_file", source="a", destination="b", overwrite=True).code == "rejected"
    assert snapshot(rig.root) == before
