import os
import random

import pytest

from tests.harness.rig import ToolError, step, writing
from tests.harness.trees import snapshot
from tests.tools.files.scenes import seeds


def editing(path, old, new):
    return step("edit_file", path=path, edits=[{"oldText": old, "newText": new}])


def test_a_draft_changes_nothing_grows_and_survives_a_restart(rig):
    rig.put("a", "one\n")
    before = snapshot(rig.root, times=True)
    draft = rig.stage(editing("a", "one", "two"))["draft"]
    rig.restart()
    grown = rig.stage(
        editing("a", "two", "three"), step("copy_path", source="a", destination="d/b"), draft=draft
    )
    assert "-two\n+three\n" in grown["steps"][1]["diff"]
    assert {(each["class"], bool(each["undo"])) for each in grown["steps"]} == {
        ("reversible", True)
    }
    assert snapshot(rig.root, times=True) == before
    assert rig.call("commit_draft", draft=draft)["status"] == "committed"
    assert rig.text("a") == rig.text("d/b") == "three\n"
    rig.roll_back(draft)
    assert snapshot(rig.root) == {"a": before["a"][:-1]}
    rig.cli("verify")


def test_reads_with_a_draft_see_its_steps(rig):
    rig.put("old/a", "1")
    moved = step("move_file", source="old", destination="new")
    draft = rig.stage(moved, writing("new/b", "2"))["draft"]
    assert rig.call("list_directory", path="new", draft=draft)["content"] == "[FILE] a\n[FILE] b"
    assert rig.call("read_text_file", path="new/b", draft=draft)["content"] == "2"
    assert rig.refused("read_text_file", path="old/a", draft=draft).code == "not_found"
    assert rig.call("read_text_file", path="old/a")["content"] == "1"


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        (editing("a", "absent", "x"), "not_found"),
        (writing("../out", ""), "outside_roots"),
        (step("write_file", path="b"), "invalid_arguments"),
        (step("read_text_file", path="a"), "invalid_arguments"),
        (step("rollback", plan="p_1"), "not_found"),
        (writing("b", {"$from": "nobody.path"}), "not_found"),
        (writing("b", {"$from": "first.nothing"}), "invalid_arguments"),
        (writing("b", "", id="first"), "invalid_arguments"),
    ],
)
def test_a_step_that_cannot_work_is_named_and_nothing_is_added(rig, bad, code):
    draft = rig.stage(writing("a", "1", id="first"))["draft"]
    error = rig.refused("stage_draft", draft=draft, steps=[writing("fine", ""), bad])
    assert (error.code, bad["tool"] in error.text) == (code, True)
    assert rig.call("show", id=draft)["totals"]["steps"] == 1


def test_a_result_that_is_certain_is_passed_on_at_once(rig):
    first = writing("a", "1", id="w")
    staged = rig.stage(first, step("copy_path", source={"$from": "w.path"}, destination="b"))
    assert staged["steps"][1]["summary"] == "Copy a to b"


def test_a_result_that_is_not_known_yet_is_marked_and_passed_on_in_its_turn(rig, outbox):
    booking = step("outbox_book", id="b", text="seat")
    staged = rig.stage(booking, writing("ticket", {"$from": "b.ticket"}))
    assert [each.get("unchecked") for each in staged["steps"]] == [None, True]
    rig.call("commit_draft", draft=staged["draft"])
    assert rig.text("ticket") == "T1"


def test_irreversible_steps_go_last_unless_a_step_needs_them(rig, outbox):
    staged = rig.stage(
        step("outbox_send", id="late", text="late"),
        step("outbox_send", id="needed", text="needed"),
        writing("a", "1", id="file", after=["needed"]),
    )
    assert [each["id"] for each in staged["steps"]] == ["needed", "file", "late"]
    assert staged["steps"][0]["point_of_no_return"] and staged["needs_approval"]
    rig.approve(staged["draft"])
    assert outbox.log == ["send needed", "send late"]


def test_a_draft_expires_and_can_be_discarded(rig):
    old, dropped = (rig.stage(writing(name, "1"))["draft"] for name in "ab")
    assert rig.call("discard_draft", draft=dropped)["status"] == "discarded"
    assert rig.refused("commit_draft", draft=dropped).code == "conflict"
    rig.let_pass(25 * 3600)
    assert rig.refused("commit_draft", draft=old).code == "expired"
    assert [each["draft"] for each in rig.call("list_drafts", status="expired")["drafts"]] == [old]
    assert snapshot(rig.root) == {}


def test_rolling_a_whole_run_back_discards_its_drafts(rig):
    run = rig.write("a", "1")["run"]
    draft = rig.stage(writing("b", "1"))["draft"]
    rig.roll_back(run)
    assert rig.status_of(draft) == "discarded"


def test_another_caller_can_neither_commit_a_draft_nor_see_its_contents(rig):
    draft = rig.stage(writing("a", "private words"))["draft"]
    other = rig.another_caller()
    assert other.refused("commit_draft", draft=draft).code == "denied"
    assert "private words" not in str(other.call("show", id=draft))


def test_steps_added_at_the_same_time_all_arrive(rig):
    draft = rig.stage(writing("a", "0 1 2 3 4 5"))["draft"]
    calls = [
        rig.start("stage_draft", draft=draft, steps=[editing("a", str(n), "x")]) for n in range(6)
    ]
    assert max(call.result()["totals"]["steps"] for call in calls) == 7
    rig.call("commit_draft", draft=draft)
    assert rig.text("a") == "x x x x x x"


def test_adding_a_step_prepares_only_the_steps_that_bear_on_it(rig, monkeypatch):
    from counterfoil.engine.effects import execution

    draft = rig.stage(*(writing(f"d/{number}", "1") for number in range(100)))["draft"]
    sizes, real = [], execution.prepare
    monkeypatch.setattr(execution, "prepare", lambda w, s: (sizes.append(len(s)), real(w, s))[1])
    assert len(rig.stage(writing("d/last", "1"), draft=draft)["steps"]) == 1
    assert max(sizes) == 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", seeds(8))
def test_staging_step_by_step_and_committing_equals_making_the_calls(rig, seed):
    chance = random.Random(seed)
    direct = rig.folder / "direct"
    for root in (rig.root, direct):
        (root / "d").mkdir(parents=True)
        (root / "a").write_text("x\n")
        os.link(root / "a", root / "d/a")
        (root / "l").symlink_to("d")
    other, draft = rig.another_agent(direct), None
    names = ["a", "b", "d", "d/a", "d/b", "e", "e/a", "e/d/a", "l", "l/a", "l/b"]
    for number in range(40):
        one, two = chance.sample(names, 2)
        call = chance.choice(
            [
                writing(one, f"x\n{number}\n"),
                editing(one, "x\n", f"x\n{number}\n"),
                step("create_directory", path=one),
                step("move_file", source=one, destination=two, overwrite=True),
                step("copy_path", source=one, destination=two),
                step("delete_path", path=one, recursive=True),
            ]
        )
        try:
            other.call(call["tool"], **call["arguments"])
        except ToolError as error:
            assert rig.refused("stage_draft", steps=[call], draft=draft).code == error.code
        else:
            draft = rig.stage(call, draft=draft)["draft"]
    rig.call("commit_draft", draft=draft)
    assert snapshot(rig.root) == snapshot(direct)


def test_a_step_after_an_unchecked_one_on_the_same_file_is_checked_in_its_turn(rig, outbox):
    rig.put("a", "old")
    draft = rig.stage(
        step("outbox_book", id="seat", text="x"),
        writing("a", {"$from": "seat.ticket"}),
        step("copy_path", source="a", destination="b"),
    )["draft"]
    rig.call("commit_draft", draft=draft)
    assert (rig.text("b"), outbox.log) == ("T1", ["book x"])


def test_a_read_of_a_draft_does_not_pass_off_old_contents_as_staged(rig, outbox):
    rig.put("a", "old")
    draft = rig.stage(
        step("outbox_book", id="seat", text="x"), writing("a", {"$from": "seat.ticket"})
    )["draft"]
    assert "unchecked" in rig.refused("read_text_file", path="a", draft=draft).text
