"""Undoing each file once gives what undoing each effect in turn gives."""

import os
from random import Random

import pytest

from counterfoil.engine.api import Api
from counterfoil.engine.api.rollbacks import Request
from counterfoil.tools.files.disk import swaps
from tests.harness.crashing import END, every_crash
from tests.harness.hooked import picture, shell
from tests.harness.rig import Rig, ToolError

FIRST, END_SEED = map(int, os.environ.get("COUNTERFOIL_TEST_SEEDS", "0:12").split(":"))
NAMES = ("a", "b", "folder/c", "folder/d")
LINES = 40


def plant(rig):
    for name in NAMES:
        rig.put(name, "".join(f"{name} line {number}.\n" for number in range(LINES)))


def change_line(rig, chance, name, lines, mark):
    old = rig.text(name).splitlines(keepends=True)[number := chance.choice(lines)]
    return old, f"{name} line {number} by {mark}.\n"


def work(rig, seed):
    """The agent keeps to some lines, and a person to others. Returns the run and its effects."""
    chance, run, effects = Random(seed), rig.begin(), []
    for turn in range(chance.randint(6, 16)):
        present = [name for name in (*NAMES, "new") if (rig.root / name).exists()]
        name, kind = chance.choice(present), chance.random()
        if kind < 0.15 and name != "new":
            old, new = change_line(rig, chance, name, range(25, LINES, 4), f"person {turn}")
            rig.put(name, rig.text(name).replace(old, new))
        elif kind < 0.2 and "folder/c" in present:
            effects.append(rig.call("delete_path", path="folder", recursive=True, run=run))
        elif kind < 0.25 and "new" not in present:
            effects.append(rig.call("copy_path", source=name, destination="new", run=run))
        else:
            old, new = change_line(rig, chance, name, range(0, 20, 4), f"agent {turn}")
            effects.append(rig.edit(name, old, new, run=run))
    for name in chance.sample(NAMES, 2):
        if (rig.root / name).exists():
            rig.put(name, f"{rig.text(name)}A last line of the person's.\n")
    return run, [each["effect"] for each in effects]


@pytest.mark.parametrize("seed", range(FIRST, END_SEED))
def test_it_gives_what_undoing_step_by_step_gives_and_a_redo_gives_the_end_state(rig, seed):
    (rig.folder / "twin").mkdir()
    twin = Rig(rig.folder / "twin", rig.portal)
    for each in (rig, twin):
        plant(each)
    (run, effects), (_, twins) = work(rig, seed), work(twin, seed)
    end_state = picture(rig.root)
    kept = Random(seed).sample(NAMES, seed % 3)
    try:
        for effect in reversed(twins):
            roll_back_keeping(twin, effect, kept)
    finally:
        twin.restart()
    undone = roll_back_keeping(rig, run, kept)
    assert picture(rig.root) == picture(twin.root)
    if undone.get("run"):
        assert rig.roll_back(undone["run"])["status"] == "recovered"
    assert picture(rig.root) == end_state
    assert {rig.state_of(effect) for effect in effects} == {"applied"}
    rig.cli("verify")


def roll_back_keeping(rig, target, names):
    """A name that the target never touched would be refused, so each is tried first."""

    def is_touched(name):
        try:
            return rig.call("plan_rollback", target=target, keep=[name])
        except ToolError as error:
            assert error.code == "not_found"

    keep = list(filter(is_touched, names))
    plan = rig.call(
        "plan_rollback", target=target, partial=True, **({"keep": keep} if keep else {})
    )
    return {} if plan.get("stopped") else rig.call("rollback", plan=plan["plan"])


def edit_often(rig, times=4):
    plant(rig)
    run, effects = rig.begin(), []
    for number in range(times):
        for name in "ab":
            effects.append(rig.edit(name, f" line {number * 4}.", " changed.", run=run)["effect"])
    rig.put("a", f"{rig.text('a')}mine\n")
    return run, effects


def test_each_file_is_written_once(rig, monkeypatch):
    run, _ = edit_often(rig)
    written, install = [], swaps.install
    monkeypatch.setattr(
        swaps, "install", lambda op, *more: written.append(op) or install(op, *more)
    )
    undone = rig.roll_back(run)
    assert undone["totals"]["undone"] == 8 and len(written) == 2
    assert "changed" not in rig.text("a") + rig.text("b") and rig.text("a").endswith("mine\n")
    rig.roll_back(undone["run"])
    assert len(written) == 4 and rig.text("a").count("changed") == 4


def test_one_of_the_undos_can_be_redone_alone(rig):
    run, effects = edit_often(rig)
    rig.roll_back(run)
    (undo,) = rig.call("show", id=effects[2])["links"]["undone_by"]
    rig.roll_back(undo)
    assert rig.text("a").splitlines()[:9:4] == ["a line 0.", "a changed.", "a line 8."]
    assert [effect for effect in effects if rig.state_of(effect) == "applied"] == [effects[2]]


def test_a_version_that_was_staged_half_way_leaves_the_index_too(rig):
    rig.configure("[git]\n")
    plant(rig)
    shell(rig.root, "git init -q; git add .; git commit -qm Start")
    run = rig.edit("a", "line 4.", "passing.")["run"]
    shell(rig.root, "git add a")
    rig.edit("a", "passing.", "line 4.")
    rig.edit("a", "line 8.", "lasting.")
    rig.roll_back(run)
    assert shell(rig.root, "git status -s") == ""


def test_since_takes_the_recent_part_of_every_run_in_the_project(rig):
    first = rig.begin()
    rig.write("old", "1", run=first)
    rig.let_pass(600)
    rig.write("recent", "1", run=first)
    other = rig.another_agent()
    other.let_pass(600)
    other.write("others", "1")
    request = Request("last", since=rig.engine.ledger.clock() - 300, other_runs=True)
    plan = rig.portal.call(rig.api.rollbacks.plan, request)
    assert [step["summary"] for step in plan.steps] == ["Create recent"] and not plan.closes_run


async def roll_back_last(engine):
    api = Api(engine)
    (run,) = await engine.ledger.read(lambda tx: list(tx.runs.newest_first()))
    await api.rollbacks.carry_out((await api.rollbacks.plan(Request(run.id, partial=True))).plan)


@pytest.mark.slow
@pytest.mark.parametrize("clashes", [False, True])
def test_a_kill_anywhere_is_finished_by_repeating(tmp_path, clashes):
    def arrange(rig):
        run, effects = edit_often(rig, 3)
        rig.call("delete_path", path="folder", recursive=True, run=run)
        if clashes:
            rig.put("folder/c", "retyped")
            rig.put("b", rig.text("b").replace("b changed.", "b is mine.", 1))
        return run, effects, picture(rig.root)

    results = []
    for crash in every_crash(tmp_path, arrange, roll_back_last):
        rig, (run, effects, end_state) = crash.rig, crash.arranged
        rig.cli("rollback", run, "--yes", "--partial", exits=3 * clashes)
        results.append((picture(rig.root), [rig.state_of(effect) for effect in effects]))
        for undoing in rig.cli_json("runs")["runs"][:-1]:
            rig.cli("rollback", undoing["run"], "--yes")
        assert picture(rig.root) == end_state
        assert crash.point != END or results == results[-1:] * len(results)
    assert "changed" not in str(results[-1][0]) and "folder/d" in results[-1][0]
