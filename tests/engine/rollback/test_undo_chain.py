"""Work that is rolled back while a later effect hides it does not come back for good."""

import re
from itertools import permutations

import pytest

from counterfoil.engine.api import Api
from counterfoil.engine.api.rollbacks import Request
from tests.harness.crashing import every_crash
from tests.harness.databases import Sqlite
from tests.harness.trees import snapshot


def hide(rig, path="a"):
    """One run creates a file, and the next deletes it."""
    first = rig.write(path, "1", run=rig.begin())
    return first, rig.call("delete_path", path=path, run=rig.begin())


@pytest.mark.parametrize("path", ["a", "new/folder/a"])
def test_rolling_back_the_later_run_undoes_the_hidden_work_again(rig, path):
    first, later = hide(rig, path)
    (residue,) = rig.roll_back(first["run"])["residue"]
    assert later["effect"] in residue["detail"]
    report = rig.roll_back(later["run"])
    assert [step["effect"] for step in report["steps"]] == [later["effect"], first["effect"]]
    assert (report["status"], report["residue"], snapshot(rig.root)) == ("recovered", [], {})
    assert rig.status_of(first["run"]) == rig.status_of(later["run"]) == "recovered"
    assert rig.cli_json("verify")["ok"]


def test_a_deletion_between_the_plan_and_its_rollback_hides_too(rig):
    plan = rig.call("plan_rollback", target=rig.write("a", "1", run=rig.begin())["run"])["plan"]
    later = rig.call("delete_path", path="a", run=rig.begin())["effect"]
    assert later in rig.call("rollback", plan=plan)["residue"][0]["detail"]
    rig.roll_back(later)
    assert snapshot(rig.root) == {}


def test_a_plan_made_before_the_hidden_work_was_rolled_back_is_stale(rig):
    first, later = hide(rig)
    plan = rig.call("plan_rollback", target=later["run"])["plan"]
    rig.roll_back(first["run"])
    assert rig.refused("rollback", plan=plan).code == "stale"
    assert snapshot(rig.root) == {}


@pytest.mark.parametrize("order", [each for each in permutations(range(3)) if each[0] == 1])
def test_work_that_stays_hidden_is_left_alone(rig, order):
    rig.put("a", "off")
    runs = [rig.write("a", text, run=rig.begin())["run"] for text in ("on", "off", "on")]
    for at in order:
        assert rig.roll_back(runs[at])["status"] == "recovered"
    assert rig.text("a") == "off"


def test_hidden_work_that_is_kept_stands_again(rig):
    first, later = hide(rig)
    rig.roll_back(first["run"])
    rig.roll_back(later["run"], keep=[first["effect"]])
    assert (rig.text("a"), rig.state_of(first["effect"])) == ("1", "applied")
    assert rig.status_of(first["run"]) == "partly_recovered"
    rig.roll_back(first["run"])
    assert snapshot(rig.root) == {}


def test_hidden_work_that_a_person_had_built_on_is_a_conflict(rig):
    first = rig.write("a", "1", run=rig.begin())
    rig.put("a", "1 and mine")
    later = rig.call("delete_path", path="a", run=rig.begin())
    rig.roll_back(first["run"])
    (conflict,) = rig.call("plan_rollback", target=later["run"])["conflicts"]
    assert conflict["effect"] == first["effect"] and "hid it" in conflict["reason"]
    assert rig.roll_back(later["run"], partial=True)["status"] == "partly_recovered"
    assert (rig.text("a"), rig.state_of(first["effect"])) == ("1 and mine", "applied")


def row_history(rig, edits):
    db = Sqlite(rig.folder / "shop.db").attach(rig)
    db.run("CREATE TABLE t (id int PRIMARY KEY, n int)")
    updates = ["UPDATE t SET n = n + 1"] * edits
    statements = ["INSERT INTO t VALUES (1, 0)", *updates, "DELETE FROM t"]
    effects = [db.execute(sql, run=rig.begin())["effect"] for sql in statements]
    return effects, lambda: db.rows("SELECT * FROM t")


def file_history(rig, edits):
    calls = [rig.write("d/a", str(number), run=rig.begin()) for number in range(edits + 1)]
    calls.append(rig.call("delete_path", path="d/a", run=rig.begin()))
    return [call["effect"] for call in calls], lambda: snapshot(rig.root)


@pytest.mark.parametrize("edits", [1, 2])
@pytest.mark.parametrize("history", [row_history, file_history])
def test_the_conflict_of_hidden_work_that_was_edited_gives_a_way_through(rig, history, edits):
    (creation, *updates, deletion), read = history(rig, edits)
    rig.roll_back(creation)
    assert rig.call("plan_rollback", target=updates[-1])["conflicts"][0]["changed_by"] == [deletion]
    (conflict,) = rig.call("plan_rollback", target=deletion)["conflicts"]
    assert not read()
    advised = re.findall(r"e_\w+", conflict["reason"].partition("A partial rollback")[2])
    assert advised == [*reversed(updates), creation]
    rig.roll_back(deletion, partial=True)
    assert read() and rig.state_of(creation) == "applied"
    for effect in advised:
        rig.roll_back(effect, partial=True)
        # The rollback of the oldest update already takes the creation along.
        assert bool(read()) == (effect in updates[1:])
    assert {rig.state_of(effect) for effect in (creation, *updates, deletion)} == {"undone"}
    assert rig.cli_json("verify")["ok"]


def folder_removed_by_a_rollback(rig, folder):
    """Write two files in a new folder, delete one, and undo the writes. Returns the deletion."""
    writes = [rig.write(f"{folder}/{name}", name, run=rig.begin()) for name in "ab"]
    deletion = rig.call("delete_path", path=f"{folder}/a", run=rig.begin())
    for write in writes:
        rig.roll_back(write["run"])
    assert not (rig.root / folder).exists()
    return deletion["effect"]


@pytest.mark.parametrize("folder", ["d", "d/deeper"])
def test_a_deletion_is_undone_after_a_rollback_has_removed_its_folder(rig, folder):
    report = rig.roll_back(folder_removed_by_a_rollback(rig, folder))
    assert (report["status"], snapshot(rig.root)) == ("recovered", {})


def test_a_folder_that_a_rollback_removed_is_made_again_for_a_persons_file(rig):
    made = rig.call("create_directory", path="d", run=rig.begin())
    rig.put("d/a", "mine")
    other = rig.write("d/b", "b", run=rig.begin())
    deletion = rig.call("delete_path", path="d/a", run=rig.begin())
    for call in (other, made, deletion):
        assert rig.roll_back(call["run"])["status"] == "recovered"
    assert rig.text("d/a") == "mine"


def test_a_removed_folder_is_not_made_again_inside_one_that_a_person_has_moved(rig):
    rig.put("top/mine", "mine")
    deletion = folder_removed_by_a_rollback(rig, "top/d")
    (rig.root / "top").rename(rig.folder / "elsewhere")
    assert (
        "moved or deleted" in rig.call("plan_rollback", target=deletion)["conflicts"][0]["reason"]
    )


def test_a_removed_folder_is_not_made_again_after_a_later_call_deleted_it_too(rig):
    deletion = folder_removed_by_a_rollback(rig, "d")
    rig.put("d/mine", "mine")
    rig.call("delete_path", path="d", recursive=True, run=rig.begin())
    assert (
        "moved or deleted" in rig.call("plan_rollback", target=deletion)["conflicts"][0]["reason"]
    )


def test_what_a_person_reverted_is_not_hidden_by_a_later_edit_beside_it(rig):
    rig.put("a", "one\ntwo\n")
    first = rig.edit("a", "one", "ONE", run=rig.begin())
    later = rig.edit("a", "two", "TWO", run=rig.begin())
    rig.put("a", "one\nTWO\n")
    assert rig.roll_back(first["run"])["residue"] == []
    rig.put("a", "ONE\nTWO\n")
    rig.roll_back(later["run"])
    assert (rig.text("a"), rig.state_of(first["effect"])) == ("ONE\ntwo\n", "undone")


def test_a_redo_and_its_reversal_take_both_along(rig):
    first, later = hide(rig)
    rig.roll_back(first["run"])
    redo = rig.roll_back(rig.roll_back(later["run"])["run"])
    assert (snapshot(rig.root), rig.state_of(later["effect"])) == ({}, "applied")
    assert len(rig.roll_back(redo["run"])["steps"]) == 2
    assert snapshot(rig.root) == {}
    assert rig.state_of(first["effect"]) == rig.state_of(later["effect"]) == "undone"
    assert rig.cli_json("verify")["ok"]


def test_hidden_work_that_was_redone_is_meant_to_come_back(rig):
    first, later = hide(rig)
    redo = rig.roll_back(rig.roll_back(first["run"])["run"])
    rig.roll_back(later["run"])
    assert (rig.text("a"), rig.state_of(first["effect"])) == ("1", "applied")
    # That redo changed nothing, so reversing it takes nothing away.
    rig.roll_back(redo["run"])
    assert (rig.text("a"), rig.state_of(first["effect"])) == ("1", "applied")


def hidden_and_rolled_back(rig):
    first, later = hide(rig)
    rig.roll_back(first["run"])
    return first["effect"], later["run"]


async def roll_back_last(engine):
    rollbacks = Api(engine).rollbacks
    await rollbacks.carry_out((await rollbacks.plan(Request("last"))).plan)


def test_after_any_crash_the_ledger_is_true_and_the_rollback_can_be_finished(tmp_path):
    for crash in every_crash(tmp_path, hidden_and_rolled_back, roll_back_last, only="after commit"):
        rig, (effect, later) = crash.rig, crash.arranged
        rig.call("reconcile")
        assert rig.state_of(effect) == ("applied" if (rig.root / "a").exists() else "undone")
        rig.roll_back(later)
        assert (snapshot(rig.root), rig.state_of(effect)) == ({}, "undone")


def test_a_line_that_a_later_run_set_back_is_undone_again(rig):
    rig.put("a", "one\ntwo\n")
    first = rig.write("a", "ONE\nTWO\n", run=rig.begin())
    later = rig.edit("a", "ONE", "one", run=rig.begin())
    for each in (first, later):
        rig.roll_back(each["run"])
        assert rig.text("a") == "one\ntwo\n"


def test_each_undo_says_whether_it_undoes_or_redoes_the_call(rig):
    written = rig.write("a", "1")
    run = written["run"]
    for verb in ("Undo", "Redo", "Undo", "Redo"):
        run = rig.roll_back(run)["run"]
        (undo,) = rig.call("list_effects", run=run)["effects"]
        assert undo["summary"] == f"{verb}: {written['summary']}"
