"""A conflict, or a choice to keep something, costs only its own file or hunk."""

import os
from random import Random

import pytest

from tests.harness.trees import snapshot
from tests.tools.files.scenes import recover, seeds
from tests.tools.files.undo.test_undo import spoil


def text(**changed):
    """Sixty lines, of which `n7="word"` replaces the seventh."""
    lines = (changed.get(f"n{number}", f"line {number}") for number in range(1, 61))
    return "".join(f"{line}\n" for line in lines if line is not None)


def undo(rig, target, *choices, exits=0):
    return rig.cli_json("rollback", target, *choices, "--yes", exits=exits)


def partly(rig, target, *choices):
    result = undo(rig, target, "--partial", *choices, exits=3)
    assert result["status"] == "partly_recovered", result
    return result


def names(parts):
    return [part["name"] for part in parts]


def files(rig):
    found = snapshot(rig.root)
    return {name: facts[2].decode() for name, facts in found.items() if facts[0] == "file"}


@pytest.fixture
def deletion(rig):
    for name in ("d/a", "d/b", "d/sub/c"):
        rig.put(name, name)
    (rig.root / "d/empty").mkdir()
    start = snapshot(rig.root)
    return {**rig.call("delete_path", path="d", recursive=True), "start": start}


@pytest.fixture
def edit(rig):
    rig.put("notes.md", text())
    return rig.write("notes.md", text(n5="bot", n30="bot a", n31="bot b", n55="bot z"))


def test_a_retyped_file_costs_only_itself_and_can_be_forced_later(rig, deletion):
    rig.put("d/a", "retyped")
    rig.put("d/sub/c", "retyped too")
    [conflict] = undo(rig, deletion["run"], exits=3)["conflicts"]
    assert sorted(names(conflict["parts"])) == ["d/a", "d/sub/c"] and conflict["divisible"]
    assert len(files(rig)) == 2

    [step] = partly(rig, deletion["run"])["steps"]
    assert (step["status"], sorted(names(step["left"]))) == ("partly_undone", ["d/a", "d/sub/c"])
    assert files(rig) == {"d/a": "retyped", "d/b": "d/b", "d/sub/c": "retyped too"}
    [conflict] = undo(rig, deletion["run"], "--partial", exits=3)["conflicts"]
    assert not conflict["divisible"]

    partly(rig, deletion["run"], "--force", "d/a")
    assert files(rig) == {"d/a": "d/a", "d/b": "d/b", "d/sub/c": "retyped too"}
    undo(rig, deletion["run"], "--force", "d")
    assert snapshot(rig.root) == deletion["start"]


def test_a_kept_file_stays_deleted_with_its_folder_and_a_redo_takes_just_the_rest(rig, deletion):
    first = undo(rig, deletion["run"], "--keep", "d/sub/c")
    assert sorted(snapshot(rig.root)) == ["d", "d/a", "d/b", "d/empty"]
    undo(rig, first["run"])
    assert snapshot(rig.root) == {}
    recover(rig, deletion["run"])
    assert snapshot(rig.root) == deletion["start"]


def test_what_was_taken_back_is_not_touched_again(rig, deletion):
    undo(rig, deletion["run"], "--only", "d/a", "--only", "d/b")
    (rig.root / "d/a").unlink()
    rig.put("d/b", "mine")
    recover(rig, deletion["run"])
    assert files(rig) == {"d/b": "mine", "d/sub/c": "d/sub/c"}


def test_a_kept_copy_keeps_the_folders_above_it_until_it_goes(rig):
    for name in ("src/a", "src/sub/b"):
        rig.put(name, name)
    start, run = snapshot(rig.root), rig.call("copy_path", source="src", destination="x/y")["run"]
    assert undo(rig, run, "--keep", "x/y/sub/b")["residue"] == []
    assert sorted(files(rig)) == ["src/a", "src/sub/b", "x/y/sub/b"]
    recover(rig, run)
    assert snapshot(rig.root) == start


def test_every_only_copy_is_listed_and_the_other_copies_go(rig):
    for name in "abc":
        rig.put(f"src/{name}", f"text of {name}")
    run = rig.call("copy_path", source="src", destination="copy")["run"]
    for name in "ab":
        (rig.root / "src" / name).unlink()
    [conflict] = partly(rig, run)["conflicts"]
    assert names(conflict["parts"]) == ["copy/a", "copy/b"]
    assert sorted(files(rig)) == ["copy/a", "copy/b", "src/c"]


def test_a_lost_copy_of_one_file_does_not_hold_back_the_others(rig, deletion):
    spoil(rig, b"d/b", "missing")
    [conflict] = partly(rig, deletion["run"])["conflicts"]
    assert not conflict["forceable"] and sorted(files(rig)) == ["d/a", "d/sub/c"]


def test_a_file_in_the_place_of_a_folder_holds_back_just_that_folder(rig, deletion):
    rig.put("d/sub", "mine")
    partly(rig, deletion["run"])
    assert files(rig) == {"d/a": "d/a", "d/b": "d/b", "d/sub": "mine"}
    undo(rig, deletion["run"], "--force", "d/sub")
    assert snapshot(rig.root) == deletion["start"]


@pytest.mark.parametrize(
    ("together", "theirs"),
    [
        (["d/app.db", "d/app.db-wal"], "d/app.db-wal"),
        (["d/.git/HEAD", "d/.git/config", "d/.git/refs/x"], "d/.git/config"),
    ],
)
def test_a_database_or_a_repository_comes_back_whole_or_not_at_all(rig, hooked, together, theirs):
    for name in (*together, "d/other"):
        rig.put(name, name)
    hooked.bash("rm -r d")
    rig.put(theirs, "mine")
    partly(rig, "last")
    assert files(rig) == {theirs: "mine", "d/other": "d/other"}


def test_a_move_between_volumes_is_not_split(rig, other_volume):
    for name in "ab":
        rig.put(f"d/{name}", name)
    agent = rig.another_agent(rig.root, other_volume)
    run = agent.call("move_file", source="d", destination=str(other_volume / "d"))["run"]
    (other_volume / "d/a").write_text("mine")
    assert agent.call("plan_rollback", target=run, partial=True)["conflicts"]
    undo(rig, run, "--partial", exits=3)
    assert (files(rig), sorted(os.listdir(other_volume / "d"))) == ({}, ["a", "b"])


def test_a_changed_hunk_costs_only_itself(rig, edit):
    rig.put(
        "notes.md", mine := text(n5="bot", n30="mine", n31="bot b", n40="mine too", n55="bot z")
    )
    [conflict] = undo(rig, edit["run"], exits=3)["conflicts"]
    assert names(conflict["parts"]) == ["notes.md, lines 30 to 31"] and conflict["divisible"]
    first = partly(rig, edit["run"])
    assert rig.text("notes.md") == text(n30="mine", n31="bot b", n40="mine too")
    undo(rig, first["run"])
    assert rig.text("notes.md") == mine


def test_a_kept_hunk_is_undone_later_and_the_others_are_not_undone_twice(rig, edit):
    assert rig.cli("show", edit["effect"]).output.count("@@ -") == 3
    [step] = undo(rig, edit["run"], "--keep", f"{edit['effect']}#2")["steps"]
    assert names(step["left"]) == ["notes.md, lines 30 to 31"]
    assert rig.text("notes.md") == text(n30="bot a", n31="bot b")
    rig.put("notes.md", text(n5="bot", n30="bot a", n31="bot b"))
    recover(rig, edit["run"])
    assert rig.text("notes.md") == text(n5="bot")


def test_force_overwrites_only_the_lines_that_clash(rig, edit):
    mine = text(n5="bot", n30="clash", n31="bot b", n32="next", n40="far", n55="bot z")
    rig.put("notes.md", mine)
    plan = undo(rig, edit["run"], "--force", "notes.md", "--dry-run")
    changes = [line for line in plan["steps"][0]["diff"].splitlines() if line[:1] == "-"]
    assert changes[1:] == ["-bot", "-clash", "-bot b", "-bot z"]
    forced = undo(rig, edit["run"], "--force", "notes.md")
    assert rig.text("notes.md") == text(n32="next", n40="far")
    undo(rig, forced["run"])
    assert rig.text("notes.md") == mine


@pytest.mark.parametrize(("since", "is_stale"), [({"n40": "far"}, False), ({"n5": "more"}, True)])
def test_a_forced_plan_is_stale_only_if_it_would_overwrite_more(rig, edit, since, is_stale):
    lines = {"n5": "bot", "n30": "clash", "n31": "bot b", "n55": "bot z"}
    rig.put("notes.md", text(**lines))
    plan = rig.roll_back(edit["run"], force=["notes.md"])["plan"]
    rig.put("notes.md", now := text(**lines | since))
    rig.approve(plan, exits=int(is_stale))
    assert rig.text("notes.md") == (now if is_stale else text(**since))


def test_one_hunk_is_forced_and_another_conflict_is_left(rig, edit):
    rig.put("notes.md", text(n5="mine", n30="bot a", n31="bot b", n55="mine too"))
    partly(rig, edit["run"], "--force", f"{edit['effect']}#3")
    assert rig.text("notes.md") == text(n5="mine")


def test_a_forced_file_is_shown_however_many_come_back_with_it(rig):
    for number in range(60):
        rig.put(f"d/{number}", "old\n")
    run = rig.call("delete_path", path="d", recursive=True)["run"]
    rig.put("d/7", "my thesis\n")
    assert "-my thesis" in undo(rig, run, "--force", "d/7", "--dry-run")["steps"][0]["diff"]


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_hunk_blocks_no_earlier_edit_but_a_replaced_file_does(rig, is_replaced):
    rig.put("a", text())
    run = rig.edit("a", "line 5\n", "first\n")["run"]
    rig.edit("a", "line 30\n", "second\n")
    rig.put("a", "Another matter altogether.\n" if is_replaced else text(n5="first", n30="mine"))
    actions = [step["action"] for step in rig.call("plan_rollback", target=run)["steps"]]
    assert actions == ["conflict", "blocked" if is_replaced else "restore"]


@pytest.mark.parametrize(
    "written",
    [text(n5=None, n6=None, n50="line 50\nline 5\nline 6"), text(n5="wrap {", n50="} wrap")],
    ids=["moved", "bracketed"],
)
def test_the_two_ends_of_one_change_stay_together(rig, written):
    rig.put("a", text())
    edit = rig.write("a", f"{written}the end\n")
    undo(rig, edit["effect"], "--keep", f"{edit['effect']}#1")
    assert rig.text("a") == written
    undo(rig, edit["effect"], "--only", f"{edit['effect']}#1")
    assert rig.text("a") == text()


@pytest.mark.parametrize("seed", seeds(4))
def test_any_order_of_parts_ends_at_the_start_and_redos_retrace_it(rig, seed):
    random = Random(seed)
    for name in random.sample(["a", "b", "s/c", "s/d", "s/t/e", "u/f"], 4):
        rig.put(f"d/{name}", name)
    rig.put("notes", text())
    start = snapshot(rig.root)
    changed = {f"n{n}": random.choice((None, f"x{n}", f"x{n}\ny{n}")) for n in (2, 20, 40, 59)}
    effects = [
        rig.write("notes", text(**changed))["effect"],
        rig.call("delete_path", path="d", recursive=True)["effect"],
    ]
    trail = []
    for effect, number in random.sample([(e, n) for e in effects for n in range(1, 5)], 8):
        trail.append((snapshot(rig.root), undo(rig, effect, "--only", f"{effect}#{number}")["run"]))
        assert snapshot(rig.root) != trail[-1][0]
    assert snapshot(rig.root) == start
    for before, run in reversed(trail):
        undo(rig, run)
        assert snapshot(rig.root) == before


def test_the_plan_says_if_the_hunk_that_stays_leaves_a_file_that_does_not_parse(rig):
    body = "".join(f"    x = {number}\n" for number in range(20))
    rig.put("a.py", f"if a:\n{body}else:\n    pass\n")
    edit = rig.write("a.py", f"try:\n{body}except E:\n    pass\n")["effect"]
    assert "does not parse" not in rig.cli("rollback", edit, "--dry-run").output
    shown = rig.cli("rollback", edit, "--keep", f"{edit}#2", "--dry-run").output
    assert "a.py does not parse" in shown
