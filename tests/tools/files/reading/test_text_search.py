"""`search_text` finds what a person would, and shows nothing that a read would not."""

import os
import random
import re
import unicodedata

import psutil
import pytest

from counterfoil.tools.files.reading import candidates, line_patterns, text_search
from tests.harness.rig import step, writing

TEXT = "name;town\nZoë;Besançon\nend\n"


def search(rig, pattern, **more):
    """The result's lines, without the notes after them."""
    lines = rig.call("search_text", pattern=pattern, **more)["content"].split("\n")
    return [line for line in lines if not line.startswith(("[", "No matches found"))]


def test_one_call_finds_a_name_wherever_it_is(rig, monkeypatch):
    monkeypatch.setattr(candidates, "_BATCH_FILES", 7)
    for number in range(116):
        rig.put(f"src/{number // 10}/{number}.py", f"import os\n\nvalue_{number} = f(1)\n")
    rig.put(".github/ci.yml", "run: value_57\n")
    rig.put("picture.png", b"\x89PNG\0value_57")
    assert search(rig, "value_57") == [
        ".github/ci.yml:1:run: value_57",
        "src/5/57.py:3:value_57 = f(1)",
    ]
    assert search(rig, "VALUE_57 = f(", ignore_case=True) == ["src/5/57.py:3:value_57 = f(1)"]
    assert search(rig, "VALUE_57") == []
    assert len(search(rig, r"\Avalue_1\d ", regex=True, path="src")) == 10
    assert search(rig, "os", path="src/0/3.py") == ["src/0/3.py:1:import os"]


@pytest.mark.parametrize(
    ("glob", "names"),
    [
        ("*.py", ["a.py", "src/b.py"]),
        ("./*.py", ["a.py"]),
        ("src/", ["src/b.py", "src/c.md"]),
        ("**/*.{md,txt}", ["src/c.md"]),
        ("!*.py", ["src/c.md"]),
    ],
)
def test_a_glob_picks_the_files(rig, glob, names):
    for name in ("a.py", "src/b.py", "src/c.md"):
        rig.put(name, "x")
    assert search(rig, "x", glob=glob) == [f"{name}:1:x" for name in names]


@pytest.mark.parametrize(
    "padding", [0, pytest.param(250_000, marks=pytest.mark.slow)], ids=["small", "large"]
)
@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"\ufeff{text}".encode("utf-16-be"),
        lambda text: text.encode("utf-32"),
        lambda text: unicodedata.normalize("NFD", text).encode(),
        lambda text: text.rstrip().encode(),
    ],
)
def test_text_is_found_however_it_was_saved(rig, saved, padding):
    rig.put("a.csv", saved(TEXT + "more\n" * padding))
    assert search(rig, "^name;town$", regex=True) == ["a.csv:1:name;town"]
    (found,) = search(rig, "ZOË;", ignore_case=True)
    assert unicodedata.normalize("NFC", found) == "a.csv:2:Zoë;Besançon"


def test_a_file_in_an_older_encoding_is_searched_and_named(rig):
    rig.put("a.csv", TEXT.encode("cp1252"))
    assert search(rig, "Zo.;Besan", regex=True) == ["a.csv:2:Zo\ufffd;Besan\ufffdon"]
    assert "such as a.csv, are not utf-8" in rig.call("search_text", pattern="Zoë")["content"]
    assert search(rig, "Zoë", encoding="cp1252") == ["a.csv:2:Zoë;Besançon"]


@pytest.mark.parametrize("seed", range(4))
def test_lines_and_context_are_right_wherever_blocks_end(rig, monkeypatch, seed):
    monkeypatch.setattr(line_patterns, "_MAX_PIECE_BYTES", 40)
    chance = random.Random(seed)
    files = {
        f"{n}.txt": chance.choices(["", "ab", "b a", "cc", "c", "éc"], k=chance.randrange(30))
        for n in range(10)
    }
    for name, lines in files.items():
        rig.put(name, "".join(f"{line}\n" for line in lines))
    for pattern in ("^a", "a$", "^$", "b[^a]c|b a", "x*"):
        expected = []
        for name, lines in files.items():
            hits = [at for at, line in enumerate(lines) if re.search(pattern, line)]
            for at, line in enumerate(lines):
                if any(abs(at - hit) <= seed for hit in hits):
                    mark = ":" if at in hits else "-"
                    expected.append(f"{name}{mark}{at + 1}{mark}{line}")
        found = search(rig, pattern, regex=True, context=seed)
        assert [line for line in found if line != "--"] == expected, pattern


def test_a_long_line_is_shown_around_its_match(rig, monkeypatch):
    monkeypatch.setattr(line_patterns, "_MAX_PIECE_BYTES", 8000)
    for at in range(9994, 10_002):
        rig.put(f"{at}.js", f"{'é' * at}needle{'x' * 30_000}needle\nneedle")
    found = search(rig, "needle", context=1)
    names = sorted(os.listdir(rig.root))
    for name, first, second in zip(names, found[::3], found[1::3], strict=True):
        assert first.startswith(f"{name}:1:…{'é' * 100}needle") and len(first) < 320
        assert second == f"{name}:2:needle"


def test_a_long_result_comes_in_pages(rig):
    rig.put("a.txt", "some words\n" * 3000)
    pages = [rig.call("search_text", pattern="words")]
    while offset := pages[-1].get("next_offset"):
        pages.append(rig.call("search_text", pattern="words", offset=offset))
    whole = "".join(each["content"] for each in pages)
    assert len(pages) == 4
    assert whole.split("\n") == [f"a.txt:{n}:some words" for n in range(1, 3001)]


@pytest.mark.parametrize("name", [".mcp.json", ".codex/config.toml", "dotfiles/linked"])
def test_a_credential_is_neither_shown_nor_told_by_what_matches(rig, name):
    path = rig.put(name, '{"token": "dummy-hunter2"}\n')
    (rig.root / ".claude.json").symlink_to(path)
    masked = [f'{name}:1:{{"token": "[credential removed]"}}']
    assert search(rig, "token") == search(rig, "token", path=name) == masked
    assert search(rig, "hunter") == []
    for guess in ("dummy-h", "dummy-x"):
        assert search(rig, f"{guess}|removed", regex=True) == masked


def test_gits_own_files_are_masked_too(rig):
    rig.put(".git/logs/refs/heads/v1.2", "pull https://me:dummy-pass@example.test/a\n")
    assert search(rig, "pull") == search(rig, "dummy", path=".git") == []
    assert len(search(rig, "removed", path=".git")) == 1


def test_nothing_protected_or_outside_the_roots_is_searched(rig):
    rig.configure('env_file = "project/secrets.env"\n')
    os.link(rig.put("secrets.env", "TOKEN=dummy\n"), rig.root / "twin.txt")
    (outside := rig.folder / "outside").mkdir()
    (outside / "a.txt").write_text("dummy")
    (rig.root / "folder").symlink_to(outside)
    (rig.root / "file").symlink_to(outside / "a.txt")
    assert rig.call("search_text", pattern="dummy") == rig.call("search_text", pattern="other")
    for path in ("secrets.env", "twin.txt"):
        assert rig.refused("search_text", pattern="a", path=path).code == "protected_path"
    for path in ("folder", "file", ".."):
        assert rig.refused("search_text", pattern="a", path=path).code == "outside_roots"


def test_every_root_is_searched_once(rig):
    rig.put("inner/a.txt", "x")
    (other := rig.folder / "other").mkdir()
    (other / "b.txt").write_text("x")
    agent = rig.another_agent(rig.root, other, rig.root / "inner")
    assert search(agent, "x") == ["inner/a.txt:1:x", f"{other.as_posix()}/b.txt:1:x"]


def test_a_draft_is_searched_as_it_would_leave_the_files(rig):
    for name in ("gone.txt", "old/moved.txt", "rewritten.txt", "a.log"):
        rig.put(name, "needle\n")
    rig.put("edited.txt", "hay\n")
    draft = rig.stage(
        step("delete_path", path="gone.txt"),
        step("move_file", source="old", destination="new"),
        writing("rewritten.txt", "hay\n"),
        writing("edited.txt", "needle\n"),
        writing(".gitignore", "*.log\n"),
    )["draft"]
    assert search(rig, "needle", draft=draft) == ["edited.txt:1:needle", "new/moved.txt:1:needle"]


def test_no_pattern_stalls_a_search(rig):
    rig.put("a.txt", "a" * 100_000 + "!")
    assert search(rig, "(a+)+$", regex=True) == search(rig, "(a|aa)*b", regex=True) == []
    assert rig.refused("search_text", pattern=".{999}" * 9, regex=True).code == "too_large"


def test_a_search_that_runs_out_of_time_does_not_say_that_nothing_matches(rig, monkeypatch):
    monkeypatch.setattr(text_search, "MAX_SECONDS", -1)
    told = rig.call("search_text", pattern="a")["content"]
    assert "stopped unfinished" in told and "No matches" not in told


def test_a_slow_match_is_ended_at_the_time_limit(rig, monkeypatch):
    monkeypatch.setattr(text_search, "MAX_SECONDS", 0.3)
    letters = "".join(random.Random(0).choices("ab", k=900_000))
    for number in range(10):
        rig.put(f"{number}.txt", letters)
    slow = "|".join(f"a[ab]{{{999 - at}}}{at}" for at in range(9))
    assert "unfinished" in rig.call("search_text", pattern=slow, regex=True)["content"]
    assert not any("sifter" in " ".join(child.cmdline()) for child in running_children())


def running_children():
    return [child for child in psutil.Process().children() if child.status() != "zombie"]


def test_a_mistaken_pattern_is_explained(rig):
    assert "regex=true" in rig.call("search_text", pattern="one|two")["content"]
    assert "missing )" in rig.refused("search_text", pattern="f(", regex=True).text
    assert "lookaround" in rig.refused("search_text", pattern="a(?=b)", regex=True).text
    assert "one line" in rig.refused("search_text", pattern="a\nb").text
    assert "one line" in rig.refused("search_text", pattern=r"a\nb", regex=True).text
    assert search(rig, r"a[^\n]b|c[\r\n]?|d\\n", regex=True) == []


@pytest.mark.parametrize(
    ("pattern", "better"),
    [
        ("*.py", "**/*.py"),
        ("core.py", "**/core.py"),
        ("./lib/*.py", "**/lib/*.py"),
        ("core", "**/*core*"),
        ("**/Core.*", "**/*[cC][oO][rR][eE].*"),
    ],
)
def test_a_search_by_name_that_finds_nothing_gives_a_pattern_that_would(rig, pattern, better):
    path = rig.put("src/lib/core.py", "")
    told = rig.raw("search_files", path=".", pattern=pattern).content[0].text
    assert told == f"No matches found\n[The pattern '{better}' has matches, such as {path}.]"
    assert "hint" not in rig.call("search_files", path=".", pattern="other")


def test_a_search_by_name_gives_ignored_paths_last(rig):
    rig.put(".gitignore", "build/\n")
    paths = [rig.put(name, "") for name in ("src/a.py", "z.py", ".venv/a.py", "build/a.py")]
    found = rig.call("search_files", path=".", pattern="**/*.py")["content"]
    assert found.split("\n") == list(map(str, paths))


def test_a_glob_that_fits_no_file_is_not_taken_for_a_missing_text(rig):
    rig.put("app/src/a.py", "needle\n")
    for glob in ("src/*.py", ".py", "*.ts,*.py"):
        assert "No file fits" in rig.call("search_text", pattern="needle", glob=glob)["content"]
    assert "No file fits" not in rig.call("search_text", pattern="pin", glob="*.py")["content"]
