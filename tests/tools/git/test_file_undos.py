"""Undoing the file tools' work after a person has staged, committed or switched."""

import os
from functools import partial

import pytest

from counterfoil.engine.rollback import plan_runner
from counterfoil.tools.git_cli.program import Program
from tests.harness.crashing import END, every_crash, pass_point
from tests.harness.repositories import LINES, Person
from tests.harness.rig import writing
from tests.tools.git.steps import edit_and_commit, recover, residue_of

WORK = {
    "edit": lambda rig: rig.edit("a.txt", "line 2\n", "bot 2\n"),
    "create": lambda rig: rig.write("new/c.txt", "bot\n"),
    "delete": lambda rig: rig.call("delete_path", path="b.txt"),
    "delete a folder": lambda rig: rig.call("delete_path", path="docs", recursive=True),
    "move": lambda rig: rig.call("move_file", source="b.txt", destination="moved.txt"),
    "move a folder": lambda rig: rig.call("move_file", source="docs", destination="manual"),
    "move over": lambda rig: rig.call(
        "move_file", source="docs/x.md", destination="b.txt", overwrite=True
    ),
    "edit, move, edit": lambda rig: (
        rig.edit("a.txt", "line 2\n", "bot 2\n"),
        rig.call("move_file", source="a.txt", destination="moved.txt"),
        rig.edit("moved.txt", "line 9\n", "bot 9\n"),
    ),
}


def starting(rig, *, with_git):
    rig.configure("[git]\n" * with_git)
    return Person.starting(rig.root, **{"docs/x.md": "x\n", "docs/y.md": "y\n"})


def commit_all(person):
    person.git("add", "-A")
    person.git("commit", "-m", "All")


@pytest.mark.parametrize(
    ("work", "with_git"), [*((each, False) for each in WORK), ("edit", True), ("create", True)]
)
def test_work_that_is_committed_on_another_branch_waits_for_that_branch(rig, work, with_git):
    person = starting(rig, with_git=with_git)
    person.git("switch", "-c", "feature")
    start = person.files()
    WORK[work](rig)
    commit_all(person)
    person.git("switch", "main")
    before = person.state()
    assert "branch feature" in rig.cli("rollback", "last", "--yes", exits=3).output
    rig.cli("rollback", "last", "--force", "*", "--yes", exits=3)
    assert person.state() == before
    person.git("switch", "feature")
    recover(rig)
    assert person.files() == start


def test_a_file_that_only_the_other_branch_had_is_not_restored_on_this_one(rig):
    person = starting(rig, with_git=False)
    person.git("switch", "-c", "feature")
    person.commit({"only.txt": "only"})
    rig.call("delete_path", path="only.txt")
    commit_all(person)
    person.git("switch", "--detach", "main")
    assert "branch feature" in rig.cli("rollback", "last", "--yes", exits=3).output
    assert not (rig.root / "only.txt").exists()


@pytest.mark.parametrize("how", ["carried", "branched", "merged", "renamed", "squashed"])
def test_work_that_has_come_along_to_another_branch_is_undone_there(rig, how):
    person = starting(rig, with_git=False)
    person.git("switch", "-c", "feature")
    person.commit({"mine.py": "mine"})
    effect = WORK["edit"](rig)["effect"]
    if how != "carried":
        commit_all(person)
    for words in {
        "carried": ["switch main"],
        "branched": ["switch -c other"],
        "merged": ["switch main", "merge --no-ff -m Merge feature"],
        "renamed": ["branch -m other"],
        "squashed": ["switch main", "merge --squash feature", "commit -m Squash"],
    }[how]:
        person.git(*words.split())
    recover(rig, force=[effect] * (how == "squashed"))
    assert person.text("a.txt") == LINES


def test_an_agents_own_commit_comes_off_a_branch_that_is_no_longer_checked_out(rig, person):
    person.git("switch", "-c", "feature")
    edit_and_commit(rig)
    person.commit({"mine.py": "mine"})
    person.git("switch", "main")
    recover(rig)
    assert person.git("show", "feature:a.txt") + "\n" == person.text("a.txt") == LINES


@pytest.mark.parametrize("work", WORK)
def test_staged_work_leaves_the_index_and_the_persons_own_stays(rig, work):
    person = starting(rig, with_git=True)
    for name in ("a.txt", "mine.py", *["b.txt"] * (work in ("delete", "move"))):
        person.edit(name, "line 15\n", "mine 15\n")
    person.put("added.txt", "mine")
    person.git("add", "-A")
    before = person.state()
    WORK[work](rig)
    person.git("add", "-A")
    assert recover(rig)["residue"] == []
    assert person.state() == before


@pytest.mark.parametrize("work", ["edit", "create", "delete", "move"])
def test_without_the_git_tools_staged_work_is_residue(rig, work):
    person = starting(rig, with_git=False)
    start = person.files()
    WORK[work](rig)
    person.git("add", "-A")
    index = person.state()["index"]
    assert "index still holds this change" in residue_of(recover(rig))
    assert (person.files(), person.state()["index"]) == (start, index)


@pytest.mark.parametrize("with_git", [False, True])
@pytest.mark.parametrize("committed", [False, True])
def test_an_index_that_has_only_the_persons_work_staged_is_left_alone(rig, with_git, committed):
    person = starting(rig, with_git=with_git)
    person.edit("a.txt", "line 15\n", "mine 15\n")
    person.git("add", "a.txt")
    WORK["edit"](rig)
    if committed:
        commit_all(person)
        person.edit("a.txt", "line 18\n", "mine 18\n")
    person.put("mine.py", "mine")
    person.git("add", "mine.py", *["a.txt"] * committed)
    index = person.state()["index"]
    assert recover(rig)["residue"] == []
    assert person.state()["index"] == index and "bot" not in person.text("a.txt")


def test_the_index_keeps_gits_own_line_endings(rig, person):
    person.git("config", "core.autocrlf", "true")
    person.put("a.txt", LINES.replace("\n", "\r\n").replace("line 15", "mine 15"))
    person.git("add", "-A")
    before = person.state()
    WORK["edit"](rig)
    rig.write("new.txt", "bot\r\n")
    person.git("add", "-A")
    recover(rig)
    assert person.state() == before


def test_work_is_unstaged_before_the_first_commit_and_after_a_revert_by_hand(rig):
    rig.configure("[git]\n")
    (person := Person(rig.root)).git("init")
    person.put("mine", "mine")
    rig.write("new", "bot")
    person.git("add", "-A")
    (rig.root / "new").unlink()
    recover(rig)
    assert person.status() == "A  mine"


def test_staged_work_is_undone_together_with_a_switch(rig, person):
    person.on_branch("side", {"a.txt": LINES.replace("line 20", "side 20")})
    before = person.state()
    rig.call("git_switch", branch="side")
    WORK["edit"](rig)
    person.edit("a.txt", "line 10\n", "mine 10\n")
    person.git("add", "-A")
    recover(rig)
    assert (person.status(), person.state()["head"]) == ("M  a.txt", before["head"])
    assert person.git("show", ":a.txt") + "\n" == LINES.replace("line 10", "mine 10")


def test_a_locked_index_stops_the_undo_before_any_file_changes(rig, person):
    before = person.state()
    WORK["edit"](rig)
    person.git("add", "-A")
    lock = person.put(".git/index.lock", "")
    assert "index.lock" in rig.cli("rollback", "last", "--yes", exits=3).output
    assert "bot" in person.text("a.txt")
    lock.unlink()
    recover(rig)
    assert person.state() == before


def test_the_number_of_git_commands_does_not_grow_with_the_files(rig, person, monkeypatch):
    names = [f"{number}.txt" for number in range(60)]
    person.commit({name: f"{name}\n{LINES}" for name in names})
    rig.commit(*(writing(name, f"{name}\n{LINES}bot\n") for name in names))
    for name in names:
        person.edit(name, "line 2\n", "mine\n")
    person.git("add", "-A")
    spawn, commands = Program.spawn, []
    monkeypatch.setattr(Program, "spawn", lambda *all: commands.append(all[1]) or spawn(*all))
    recover(rig)
    assert len(commands) < 20
    staged = person.git("diff", "--cached")
    assert (staged.count("+mine"), staged.count("bot")) == (60, 0)


def staged_and_planned(reverted_by_hand, rig):
    person = starting(rig, with_git=True)
    before, run = person.state(), WORK["edit"](rig)["run"]
    person.git("add", "-A")
    if reverted_by_hand:
        person.put("a.txt", LINES)
    rig.call("plan_rollback", target=run)
    return person, before


async def carry_out_the_plan(engine):
    spawn = Program.spawn

    def between_points(program, words, *rest):
        if "update-index" in words:
            pass_point("index: before")
        status = spawn(program, words, *rest)
        if "update-index" in words:
            pass_point("index: after")
        return status

    Program.spawn = between_points
    (plan,) = await engine.ledger.read(lambda tx: list(tx.proposals.newest_first(["open"])))
    await plan_runner.rollback(engine, plan.id)


@pytest.mark.parametrize("reverted_by_hand", [False, True])
def test_a_rollback_that_dies_around_the_index_can_be_finished(tmp_path, reverted_by_hand):
    arrange, points = partial(staged_and_planned, reverted_by_hand), []
    for crash in every_crash(tmp_path, arrange, carry_out_the_plan, only="index"):
        person, before = crash.arranged
        points.append(crash.point)
        crash.rig.cli("rollback", "last", "--yes")
        assert person.state() == before
    assert points == ["index: before", "index: after", END]


def test_a_switch_back_dates_the_files_that_it_rewrites_now(rig, person):
    person.on_branch("side", {"a.txt": "side"})
    os.utime(rig.root / "a.txt", (10**9, 10**9))
    rig.call("git_switch", branch="side")
    switched_at = (rig.root / "a.txt").stat().st_mtime_ns
    recover(rig)
    assert (rig.root / "a.txt").stat().st_mtime_ns >= switched_at


def test_a_switch_back_does_not_bring_back_unasked_a_file_that_was_deleted_since(rig, person):
    person.on_branch("side", {"a.txt": "side"})
    effect = rig.call("git_switch", branch="side")["effect"]
    (rig.root / "a.txt").unlink()
    assert "a.txt has been deleted since" in rig.cli("rollback", "last", "--yes", exits=3).output
    assert not (rig.root / "a.txt").exists()
    recover(rig, force=[effect])
    assert person.text("a.txt") == LINES


def test_what_is_kept_stays_in_the_index_and_the_rest_leaves_it(rig):
    person = starting(rig, with_git=True)
    old = "".join(f"row {number}\n" for number in range(40))
    rig.put("rows.txt", old)
    commit_all(person)
    edit = rig.write("rows.txt", f"top\n{old}end\n")
    rig.call("delete_path", path="docs", recursive=True)
    person.git("add", "-A")
    rig.cli("rollback", "last", "--keep", f"{edit['effect']}#2", "--keep", "docs/y.md", "--yes")
    assert rig.text("rows.txt") == f"{old}end\n"
    assert person.git("status", "--short").splitlines() == ["D  docs/y.md", "M  rows.txt"]
    rig.cli("rollback", edit["run"], "--yes")
    assert not person.git("status", "--short")


def test_work_that_was_formatted_and_staged_leaves_the_index(rig):
    person = starting(rig, with_git=True)
    rig.put("old.py", "a = 1\n")
    commit_all(person)
    rig.write("old.py", "a = 'one'\n")
    rig.write("new.py", "b='two'\n")
    rig.put("old.py", 'a = "one"\n')
    rig.put("new.py", 'b = "two"\n')
    person.git("add", "-A")
    recover(rig)
    assert not person.git("status", "--short")
