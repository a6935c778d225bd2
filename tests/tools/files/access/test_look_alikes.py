"""Names that a model reads with one character and types with another."""

import os

import pytest

from tests.harness.repositories import Person
from tests.harness.rig import writing

SHOT, TYPED = "Shot 9.41\u202fAM.txt", "Shot 9.41 AM.txt"


@pytest.mark.parametrize(
    ("real", "typed"),
    [
        (SHOT, TYPED),
        (TYPED, SHOT),
        ("a\u00a0b/c", "a b/c"),
        ("Ana\u2019s cafe\u0301/to\u00a0do", "Ana's caf\u00e9/to do"),
    ],
)
def test_a_look_alike_means_the_existing_file(rig, real, typed):
    file = rig.put(real, "one\n")
    assert rig.call("read_text_file", path=typed)["content"] == "one\n"
    rig.write(typed, "two\n")
    rig.commit(writing(typed, "three\n"))
    assert [path for path in rig.root.rglob("*") if path.is_file()] == [file]
    assert rig.text(real) == "three\n"
    rig.call("delete_path", path=typed)
    assert not file.exists()
    rig.roll_back("last")
    assert rig.text(real) == "one\n"


def test_a_new_file_goes_into_the_existing_folder(rig):
    rig.put("Ana\u2019s/a", "")
    rig.write("Ana's/b c", "new")
    assert rig.text("Ana\u2019s/b c") == "new"


def test_a_name_that_an_earlier_step_makes_counts_as_existing(rig):
    rig.commit(writing("b c", ""), writing(SHOT, "one"), writing(TYPED, "two"))
    assert sorted(os.listdir(rig.root)) == [SHOT, "b c"] and rig.text(SHOT) == "two"


def test_two_look_alikes_are_refused_and_an_exact_name_wins(rig):
    rig.put("a\u202fb", "narrow")
    rig.put("a\u00a0b", "wide")
    assert r"'a\xa0b' and 'a\u202fb'" in rig.refused("write_file", path="a b", content="x").text
    rig.write("a\u00a0b", "x")
    assert (rig.text("a\u202fb"), rig.text("a\u00a0b")) == ("narrow", "x")


def test_protection_and_rules_judge_the_real_name(rig):
    rig.configure('[[policy]]\nwhen = "\'a\u00a0b\' in change.resources"\nthen = "deny"\n')
    rig.put("a\u00a0b", "kept")
    rig.put(".git/config", "")
    (rig.root / "to\u00a0git").symlink_to(".git")
    (rig.root / "to\u00a0outside").symlink_to(rig.folder)
    codes = [
        rig.refused("write_file", path=path, content="x").code
        for path in ("a b", "to git/config", "to outside/a")
    ]
    assert codes == ["denied", "protected_path", "outside_roots"]


def test_an_undo_and_a_restore_keep_to_the_recorded_name(rig):
    rig.put(SHOT, "narrow")
    rig.put(TYPED, "plain")
    deleted = rig.call("delete_path", path=TYPED)["effect"]
    rig.cli("restore", rig.root / TYPED, "--before", deleted, "--yes")
    assert (rig.text(SHOT), rig.text(TYPED)) == ("narrow", "plain")
    rig.roll_back(rig.call("delete_path", path=SHOT)["effect"])
    assert (rig.text(SHOT), rig.text(TYPED)) == ("narrow", "plain")


def test_a_file_is_renamed_to_its_plain_name_and_the_rename_committed(rig):
    person = Person(rig.root)
    person.git("init")
    person.git("config", "user.name", "Test")
    person.git("config", "user.email", "test@example.test")
    rig.configure("[git]\n")
    rig.put(SHOT, "one")
    rig.call("git_commit", message="Add", paths=[TYPED])
    rig.call("move_file", source=SHOT, destination=TYPED)
    assert sorted(os.listdir(rig.root)) == [".git", TYPED]
    rig.call("git_commit", message="Rename", paths=[SHOT, TYPED])
    assert not person.git("status", "--porcelain")


@pytest.mark.parametrize("tool", ["delete_path", "move_file"])
def test_a_name_that_was_removed_from_beside_its_look_alike_does_not_come_to_mean_it(rig, tool):
    rig.put("it's", "plain"), rig.put("it\u2019s", "curly")
    given = {"path": "it's"} if tool == "delete_path" else {"source": "it's", "destination": "b"}
    rig.call(tool, **given)
    assert rig.refused(tool, **given).code == "not_found"
    rig.write("it's", "new")
    assert (rig.text("it's"), rig.text("it\u2019s")) == ("new", "curly")


def test_no_name_outside_the_roots_is_shown(rig):
    (rig.folder / "it\u2018s").touch(), (rig.folder / "it\u2019s").touch()
    assert rig.refused("read_text_file", path="../it's").code == "outside_roots"
