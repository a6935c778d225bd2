"""What a search's patterns match."""

import os

from tests.harness.rig import writing

NAMES = [
    *("photo (1).jpg", "photo.jpg", "v12.txt", "v.txt", "a.ts", "a.tsx", "(draft", "]", "é.md"),
    *("src/a.py", "src/test/a.py", "src/test/b.js"),
]
FOUND = {
    "*[(]*).jpg": ["photo (1).jpg"],
    "*(*).jpg": ["photo (1).jpg", "photo.jpg"],
    "photo (?).*": ["photo (1).jpg"],
    "v*([0-9]).txt": ["v.txt", "v12.txt"],
    "v+([[:digit:]]).txt": ["v12.txt"],
    "a.ts?(x)": ["a.ts", "a.tsx"],
    "v{10..12}.txt": ["v12.txt"],
    "*(dr*": ["(draft"],
    "[]x]": ["]"],
    "[!a-z(].md": ["é.md"],
    "[z-a]": [],
    "**/**/a.py": ["src/a.py", "src/test/a.py"],
    "src/**/!(*.py)": ["src/test", "src/test/b.js"],
    "{src/test/**,?.ts}": ["a.ts", "src/test/a.py", "src/test/b.js"],
}


def test_each_kind_of_pattern_finds_what_it_says(rig):
    for name in NAMES:
        rig.put(name, "")
    for pattern, names in FOUND.items():
        expected = "\n".join(os.path.normpath(rig.root / name) for name in names)
        found = rig.call("search_files", path=".", pattern=pattern)["content"]
        assert found == (expected or "No matches found"), pattern


def test_a_group_that_was_meant_as_parentheses_draws_a_hint_that_works(rig):
    rig.put("photo (1).jpg", "")
    hint = rig.call("search_files", path=".", pattern="*(1).jpg")["hint"]
    found = rig.call("search_files", path=".", pattern=hint.split("'")[1])["content"]
    assert found == str(rig.root / "photo (1).jpg")


def test_a_pattern_past_a_limit_is_refused_with_that_limit(rig):
    limits = {"{a,b}" * 10: "1,000 patterns", "+(" * 17: "16 groups", "a" * 1001: "1,000 char"}
    for pattern, limit in limits.items():
        assert limit in rig.refused("directory_tree", path=".", excludePatterns=[pattern]).text


def test_a_plan_takes_many_paths_but_only_so_many_globs(rig):
    names = [f"app/[{number}]/page" for number in range(101)]
    (rig.root / "app").mkdir()
    run = rig.commit(*(writing(name, "1") for name in ("app/kept", *names)))["run"]
    for globs in ([f"{name}*" for name in names], [f"*{n}{'[' * 900}" for n in range(6)]):
        assert "at most 100 globs" in rig.refused("plan_rollback", target=run, force=globs).text
    rig.roll_back(run, only=names)
    assert os.listdir(rig.root / "app") == ["kept"]
