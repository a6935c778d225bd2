"""Carrying out a plan reuses its work, and still notices whatever has changed since."""

import json
import os
from dataclasses import replace

import pytest

from counterfoil.engine.rollback import plan_runner
from counterfoil.tools.files.undo.planner import UndoPlanner
from tests.harness.repositories import Person, set_up_git

OLD, NEW = "one\ntwo\nthree\nfour\nfive\n", "ONE\ntwo\nthree\nfour\nfive\n"


def counting(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: (calls.append(given), real(*given))[1])
    return calls


def planned(rig, name="a.txt"):
    rig.put(name, OLD)
    run = rig.begin()
    rig.write(name, NEW)
    return rig.call("plan_rollback", target=run)["plan"]


def test_a_merge_is_made_once_and_the_steps_are_built_once(rig, monkeypatch):
    rig.put("a.txt", OLD)
    run = rig.begin()
    rig.write("a.txt", NEW)
    rig.put("a.txt", NEW + "mine\n")
    worked_out = counting(monkeypatch, UndoPlanner, "_work_out")
    rebuilt = counting(monkeypatch, plan_runner, "undo_steps")
    report = rig.roll_back(run)
    assert (report["status"], rig.text("a.txt")) == ("recovered", OLD + "mine\n")
    assert (len(worked_out), len(rebuilt)) == (1, 0)
    rig.roll_back(report["run"])
    assert rig.text("a.txt") == NEW + "mine\n"


def test_an_edit_after_the_plan_is_kept_even_with_the_same_size_and_time(rig):
    plan = planned(rig)
    before = (rig.root / "a.txt").stat()
    rig.put("a.txt", NEW.replace("five", "FIVE"))
    os.utime(rig.root / "a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert rig.call("rollback", plan=plan)["status"] == "recovered"
    assert rig.text("a.txt") == OLD.replace("five", "FIVE")


def test_a_hard_link_made_after_the_plan_is_not_broken(rig):
    plan = planned(rig)
    os.link(rig.root / "a.txt", rig.root / "twin.txt")
    rig.call("rollback", plan=plan)
    assert rig.text("a.txt") == rig.text("twin.txt") == OLD


def test_a_write_after_the_plan_makes_it_stale(rig):
    plan = planned(rig)
    rig.write("b.txt", "more")
    assert rig.refused("rollback", plan=plan).code == "stale"
    assert rig.text("a.txt") == NEW


def test_a_script_that_a_hook_names_after_the_plan_is_not_put_back_unasked(rig):
    plan = planned(rig, "check.sh")
    hook = {"hooks": [{"type": "command", "command": "sh check.sh"}]}
    rig.put(".claude/settings.json", json.dumps({"hooks": {"Stop": [hook]}}))
    assert rig.refused("rollback", plan=plan).code == "stale"
    assert rig.text("check.sh") == NEW


def test_work_that_is_staged_after_the_plan_is_named(rig, monkeypatch):
    set_up_git(monkeypatch)
    person = Person.starting(rig.root)
    person.commit({"a.txt": OLD})
    plan = planned(rig)
    person.git("add", "a.txt")
    report = rig.call("rollback", plan=plan)
    assert rig.text("a.txt") == OLD
    assert "Git's index still holds this change to a.txt" in report["residue"][0]["detail"]


@pytest.mark.parametrize("name", ["a.txt", "deep/er/a.py", "Makefile"])
@pytest.mark.parametrize("is_redo", [False, True])
def test_the_short_way_gives_what_the_long_way_gives(rig, monkeypatch, name, is_redo):
    rig.put(name, OLD)
    run = rig.begin()
    rig.write(name, NEW)
    run = rig.roll_back(run)["run"] if is_redo else run
    found, real = [], UndoPlanner.prepare

    def noting(planner, build, step):
        change = real(planner, build, step)
        found.append(replace(change, effect="", undo={**change.undo, "effect": ""}))
        return change

    monkeypatch.setattr(UndoPlanner, "prepare", noting)
    worked_out = counting(monkeypatch, UndoPlanner, "_work_out")
    rig.call("plan_rollback", target=run)
    assert not worked_out
    monkeypatch.setattr(UndoPlanner, "_simply_put_back", lambda *given: None)
    rig.call("plan_rollback", target=run)
    short, long = found
    assert short == long


@pytest.mark.on_sqlite
def test_a_copy_that_is_damaged_after_the_plan_stops_it_before_it_begins(rig):
    rig.put("large", OLD * 10_000), rig.put("small", OLD)
    run = rig.begin()
    rig.write("large", NEW), rig.write("small", NEW)
    plan = rig.call("plan_rollback", target=run)["plan"]
    next((rig.state / "payloads").iterdir()).write_bytes(b"damaged")
    assert "saved copy is damaged" in rig.refused("rollback", plan=plan).text
    assert rig.text("small") == NEW
