"""A search leaves out what git itself would."""

import random

import pytest

from tests.harness.repositories import Person, set_up_git

NAMES = ["a", "b", "ab", "a.log", "é", "a b", "#a", "!a", "[a]"]
GLOBS = ["a", "b", "*", "**", "a*", "*.log", "?b", "[a-b]", "[!a]*", "é", "a b", r"\#a", r"\!a"]
GLOBS += [r"\[a]", "[[:alpha:]]", "#a", "a**b", "{a,b}", "[b-]"]


@pytest.fixture
def person(rig, monkeypatch):
    set_up_git(monkeypatch)
    person = Person(rig.folder)
    person.git("init")
    return person


def searched(rig, **more):
    lines = rig.call("search_text", pattern="needle", **more)["content"].split("\n")
    return {line.removesuffix(":1:needle") for line in lines if line.endswith(":1:needle")}


def _rule(chance):
    glob = "/".join(chance.choices(GLOBS, k=chance.choice([1, 1, 2, 3])))
    return chance.choice(["", "", "/", "!", "!", "!/"]) + glob + chance.choice(["", "", "/", " "])


def test_random_rules_leave_out_what_git_does(rig, person):
    chance, folders = random.Random(0), [""]
    for folder in folders:
        for at, name in enumerate(chance.sample(NAMES, len(NAMES))):
            if at < 3 and folder.count("/") < 2:
                folders.append(f"{folder}{name}/")
            else:
                rig.put(folder + name, "needle")
    for _ in range(20):
        for folder in folders:
            rules = [_rule(chance) for _ in range(chance.randrange(5))]
            rig.put(f"{folder}.gitignore", chance.choice(["\n", "\r\n"]).join(rules))
        listed = Person(rig.root).git("ls-files", "-oz", "--exclude-standard").split("\0")[:-1]
        assert searched(rig) == {name for name in listed if not name.endswith(".gitignore")}


def test_rules_above_the_root_count_up_to_the_repositorys_top(rig, person):
    person.put(".gitignore", "\ufeff*.log\n/project/out\n/kept\n")
    person.put(".git/info/exclude", "private\n")
    rig.put(".ignore", "bulky\n")
    rig.put("inner/.git/HEAD", "")
    kept = {"kept", "src/out", "inner/a.log"}
    for name in (*kept, "a.log", "src/b.log", "out/a", "private", "bulky", "node_modules/a"):
        rig.put(name, "needle")
    assert searched(rig) == kept and searched(rig, path="src") == {"src/out"}


def test_an_ignored_folder_or_file_is_searched_when_it_is_named(rig, person):
    person.put(".gitignore", "*\n")
    rig.put(".gitignore", "*.log\n")
    for name in ("a.txt", "a.log", "node_modules/left/a.js"):
        rig.put(name, "needle")
    assert searched(rig) == {"a.txt"} and searched(rig, path="a.log") == {"a.log"}
    assert searched(rig, path="node_modules/left") == {"node_modules/left/a.js"}
