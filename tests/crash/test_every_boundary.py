"""Each kind of write, and its undo, is killed at every durable boundary and then rolled back."""

import os
from dataclasses import dataclass
from functools import partial

import pytest

from counterfoil.engine.api import Api
from counterfoil.ledger.payloads import INLINE_BYTES
from tests.harness.aftermath import assert_settled, exactly, states
from tests.harness.crashing import END, every_crash
from tests.harness.platforms import has
from tests.harness.trees import set_time

pytestmark = pytest.mark.slow

LONG_AGO_NS = 1_600_000_000_123_456_789
TREE_FOLDERS = ("tree", "tree/empty")


def lines(word, number):
    return "".join(f"{word} {each}\n" for each in range(number))


def plant(rig):
    rig.put("a.txt", "one\ntwo\nthree\n").chmod(0o640)
    rig.put("b.txt", "bee\n").chmod(0o600)
    rig.put("large.txt", lines("old", INLINE_BYTES // 4))
    os.link(rig.put("linked.txt", lines("old", 2000)), rig.root / "twin.txt")
    rig.put("tree/run.sh", "#!/bin/sh\n").chmod(0o755)
    (rig.root / "tree/empty").mkdir(mode=0o750)
    if has("symbolic links"):
        (rig.root / "tree/link").symlink_to("run.sh")
    for number, path in enumerate(rig.root.rglob("*")):
        set_time(path, LONG_AGO_NS + number)


@dataclass(frozen=True)
class Work:
    calls: list
    crosses: str
    """A point that proves that the intended kind of write was reached."""

    def state_of(self, rig):
        """With every file's time, apart from those that the undo dates now."""
        rewritten = {
            arguments.get("destination") or arguments["path"]
            for tool, arguments in self.calls
            if tool in ("write_file", "edit_file") or arguments.get("overwrite")
        }
        if "twin.txt" in rewritten:
            rewritten.add("linked.txt")
        return exactly(rig.root, TREE_FOLDERS, rewritten)


def call(tool, crosses, **arguments):
    return Work([(tool, arguments)], crosses)


def edit(old, new):
    return call(
        "edit_file", "before replace", path="a.txt", edits=[{"oldText": old, "newText": new}]
    )


WORK = {
    "create": call("write_file", "before replace", path="new/c.txt", content="sea\n"),
    "overwrite": call("write_file", "before replace", path="a.txt", content="other\n"),
    "edit": edit("two", "2"),
    "shrink in place": call(
        "write_file", "within write", path="twin.txt", content=lines("n", 1500)
    ),
    "grow in place": call(
        "write_file", "within write", path="twin.txt", content=lines("new", 3000)
    ),
    "make folders": call("create_directory", "before mkdir", path="x/y/z"),
    "move": call("move_file", "before rename", source="tree", destination="moved"),
    "move over": call(
        "move_file", "before rename", source="a.txt", destination="b.txt", overwrite=True
    ),
    "copy tree": call(
        "copy_path",
        "before symlink" if has("symbolic links") else "before mkdir",
        source="tree",
        destination="copy",
    ),
    "delete tree": call("delete_path", "before rmdir", path="tree", recursive=True),
    "delete one name": call("delete_path", "before unlink", path="twin.txt"),
    "large payload": call(
        "write_file", "within write", path="large.txt", content=lines("new", INLINE_BYTES // 4)
    ),
}
# Its undo has steps that share a batch, and steps that wait for others.
MIXED_RUN = Work(
    [
        *WORK["edit"].calls,
        *edit("three", "3").calls,
        ("write_file", {"path": "c.txt", "content": "sea\n"}),
        *WORK["move over"].calls,
    ],
    "before rename",
)


# Here every change is a system call, so the point after a commit only repeats the next one.
distinct_crashes = partial(every_crash, only="before|within")


async def write(calls, engine):
    for tool, arguments in calls:
        await Api(engine).tools.call(tool, arguments)


async def carry_out_the_plan(engine):
    (plan,) = await engine.ledger.read(lambda tx: list(tx.proposals.newest_first(["open"])))
    assert (await Api(engine).rollbacks.carry_out(plan.id)).status == "recovered"


def planted(work, rig):
    plant(rig)
    return work.state_of(rig)


def written_and_planned(work, rig):
    before = planted(work, rig)
    for tool, arguments in work.calls:
        run = rig.call(tool, **arguments)["run"]
    assert work.state_of(rig) != before
    return before, rig.call("plan_rollback", target=run)["plan"]


@pytest.mark.parametrize("name", WORK)
def test_rollback_after_any_crash_of_a_write_restores_the_tree(tmp_path, name):
    work, points = WORK[name], []
    for crash in distinct_crashes(tmp_path, partial(planted, work), partial(write, work.calls)):
        rig = crash.rig
        points.append(crash.point)
        found = states(rig)
        assert found in ([], ["absent"], ["mismatched"], ["applied"])
        assert crash.point != END or found == ["applied"]
        if found in (["mismatched"], ["applied"]):
            assert rig.roll_back("last")["status"] == "recovered"
        assert work.state_of(rig) == crash.arranged
        assert_settled(rig)
    assert {work.crosses, "before commit"} <= set(points)


@pytest.mark.parametrize("name", WORK)
def test_a_person_can_finish_a_rollback_after_any_crash(tmp_path, name):
    arrange = partial(written_and_planned, WORK[name])
    for crash in distinct_crashes(tmp_path, arrange, carry_out_the_plan):
        before, _ = crash.arranged
        crash.rig.cli("rollback", "last", "--yes")
        assert WORK[name].state_of(crash.rig) == before
        assert_settled(crash.rig)


def test_an_agent_can_repeat_its_plan_after_any_crash(tmp_path):
    arrange = partial(written_and_planned, MIXED_RUN)
    for crash in distinct_crashes(tmp_path, arrange, carry_out_the_plan):
        before, plan = crash.arranged
        assert crash.rig.call("rollback", plan=plan)["status"] == "recovered"
        assert MIXED_RUN.state_of(crash.rig) == before
        assert_settled(crash.rig)
