"""`counterfoil diff`, checked against the real `git apply`."""

import os
import random
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.harness.rig import writing
from tests.harness.trees import snapshot
from tests.test_docs import blocks

posix = pytest.mark.skipif(sys.platform == "win32", reason="It needs modes, links or a pty.")
LINES = "".join(f"line {number}\n" for number in range(1, 31))


def as_git_sees(root):
    """Each file's and link's contents, and whether it is executable."""
    return {
        name: (bool(facts[1] & 0o100), facts[2]) if facts[0] == "file" else facts
        for name, facts in snapshot(root).items()
        if facts[0] != "folder"
    }


def start_of(rig):
    return shutil.copytree(rig.root, rig.folder / "start", symlinks=True)


def applied(rig, start, *words):
    patch = rig.cli("diff", *words).stdout_bytes
    done = subprocess.run(
        ["git", "-c", "core.autocrlf=false", "apply", "--allow-empty", "--whitespace=nowarn"],
        input=patch,
        cwd=start,
        env={**os.environ, "GIT_CEILING_DIRECTORIES": str(rig.folder)},
        capture_output=True,
        check=False,
    )
    assert done.returncode == 0, (done.stderr, patch)
    return as_git_sees(start)


def files_of(rig, *words):
    return {file["path"]: file for file in rig.cli_json("diff", *words)["files"]}


def changed_lines(file):
    return [line for line in file["diff"].split("\n")[3:] if line[:1] in ("+", "-")]


@posix
def test_git_applies_what_a_command_did_to_awkward_files(rig, hooked):
    odd = [
        "with space.txt",
        'quo"te',
        "tab\there",
        "new\nline",
        "back\\slash",
        "café 文.txt",
        "end ",
    ]
    odd += [os.fsdecode(b"latin\xe9")] * (sys.platform == "linux")
    for name in odd:
        rig.put(f"edit/{name}", "one\n")
        rig.put(f"move/{name}", f"moved {len(name)}\n")
        rig.put(f"drop/{name}", "")
    for name, data in {
        "crlf.txt": b"a\r\nb\r\nc\r\n",
        "open.txt": b"a\nb",
        "closed.txt": b"a\nb\n",
        "latin.txt": b"caf\xe9\nb\n",
        "marks.txt": b"-- a\n++ b\n\x1b[2J\n\x0c\n",
        "tool.sh": b"true\n",
        "both.sh": b"true\n",
        "to-link": b"x\n",
        "to-folder": b"x\n",
    }.items():
        rig.put(name, data)
    (rig.root / "link").symlink_to("open.txt")
    start = start_of(rig)
    hooked.prompt("Change everything")
    hooked.bash(
        r"""
        for f in edit/*; do echo two >> "$f"; done
        for f in move/*; do mv "$f" "$f.new"; done
        rm drop/*; : > "empty file"; echo 'echo hi' > new.sh; chmod +x new.sh tool.sh both.sh
        printf 'a\r\nB\r\nc\r\n' > crlf.txt; printf 'a\nb\n' > open.txt; printf 'a\nb' > closed.txt
        printf 'caf\351\n\377\n' > latin.txt; printf '++ c\n\033[2J\r\033[1m\n' > marks.txt
        echo false >> both.sh; ln -sf closed.txt link; rm to-link; ln -s tool.sh to-link
        rm to-folder; mkdir to-folder; echo y > to-folder/inside
        """
    )
    assert applied(rig, start) == as_git_sees(rig.root)


@pytest.mark.parametrize("seed", range(6))
def test_git_applies_random_work(rig, seed):
    chance = random.Random(seed)
    for name in ("a", "b", "d1/c", "d1/e", "d1/in/f", "d2/g"):
        rig.put(name, f"{name}\n{LINES}")
    start, run = start_of(rig), rig.begin()
    for number in range(25):
        tree = snapshot(rig.root)
        files = sorted(name for name in tree if tree[name][0] == "file")
        folders = sorted(tree.keys() - files)
        inside = chance.choice(["", *(f"{name}/" for name in folders)])
        new_file, new_folder = inside + chance.choice("abce"), inside + chance.choice(["d1", "d3"])
        match chance.randrange(8):
            case 0 | 1 if files:
                name = chance.choice(files)
                rig.write(name, f"{rig.text(name)}step {number}\n", run=run)
            case 2 | 3 if files and new_file not in tree:
                rig.call("move_file", source=chance.choice(files), destination=new_file, run=run)
            case 4 if folders and new_folder not in tree:
                if not new_folder.startswith(f"{(source := chance.choice(folders))}/"):
                    rig.call("move_file", source=source, destination=new_folder, run=run)
            case 5 if tree:
                rig.call("delete_path", path=chance.choice(sorted(tree)), recursive=True, run=run)
            case 6:
                rig.write(f"{new_folder}/a", f"made in step {number}\n", run=run)
            case _:
                rig.write(new_file, f"written in step {number}\n", run=run)
    assert applied(rig, start) == as_git_sees(rig.root)


def test_many_edits_and_a_move_are_one_diff_and_what_came_and_went_is_nothing(rig):
    rig.put("a.txt", LINES)
    rig.put("same.txt", "same\n")
    for number in range(10, 23):
        rig.edit("a.txt", f"line {number}\n", f"LINE {number}\n")
    rig.call("move_file", source="a.txt", destination="b.txt")
    rig.write("scratch/tmp.txt", "x")
    rig.call("delete_path", path="scratch", recursive=True)
    rig.write("same.txt", "other\n")
    rig.write("same.txt", "same\n")
    (file,) = files_of(rig).values()
    assert (file["moved_from"], file["path"], file["action"]) == ("a.txt", "b.txt", "moved")
    assert (file["added"], file["removed"], file["diff"].count("\n@@")) == (13, 13, 1)
    assert rig.cli("diff", "--stat").output.splitlines()[1:] == [
        "  moved a.txt to b.txt  +13 -13",
        "1 file (+13 -13).",
    ]


def test_a_persons_edit_between_two_of_the_agents_is_not_shown(rig):
    rig.put("a.txt", LINES)
    start = start_of(rig)
    rig.edit("a.txt", "line 1\n", "first\n")
    rig.put("a.txt", rig.text("a.txt").replace("line 3\n", "mine\n"))
    rig.edit("a.txt", "line 5\n", "second\n")
    expected = LINES.replace("line 1\n", "first\n").replace("line 5\n", "second\n")
    assert applied(rig, start) == {"a.txt": (False, expected.encode())}


@pytest.mark.parametrize("mine", ["line 20\n", "first\n"])
def test_an_agents_edit_of_a_persons_line_is_shown_from_that_line(rig, mine):
    rig.put("a.txt", LINES)
    rig.edit("a.txt", "line 1\n", "first\n")
    rig.put("a.txt", rig.text("a.txt").replace(mine, "mine\n"))
    rig.edit("a.txt", "mine\n", "second\n")
    file = files_of(rig)["a.txt"]
    lines = [line for line in changed_lines(file) if "a.txt" not in line]
    assert lines == ["-line 1", "+first", "-mine", "+second"]
    assert ("in parts" in " ".join(file.get("notes", ()))) == (mine == "first\n")


def test_undone_work_is_left_out_until_nothing_stands(rig):
    rig.put("a.txt", LINES)
    run = rig.begin("Tidy")
    edits = [rig.edit("a.txt", f"line {n}\n", f"new {n}\n", run=run) for n in (1, 3, 5)]
    rig.roll_back(edits[1]["effect"])
    assert changed_lines(files_of(rig)["a.txt"]) == ["-line 1", "+new 1", "-line 5", "+new 5"]
    assert "Left out: 1 undone effect." in rig.cli("diff").output
    rig.roll_back(run)
    assert "(+3 -3). All of it has been undone." in rig.cli("diff").output
    assert files_of(rig, "--since", "1h") == {}
    undo = rig.call("list_runs")["runs"][0]["run"]
    assert changed_lines(files_of(rig, undo)["a.txt"]) == ["-new 1", "+line 1", "-new 5", "+line 5"]
    rig.roll_back(undo)
    assert files_of(rig, "--since", "1h")["a.txt"]["added"] == 2


def test_an_undone_hunk_and_a_restored_file_of_a_folder_are_left_out(rig):
    rig.put("a.txt", LINES)
    rig.put("old/one", "1\n")
    rig.put("old/two", "2\n")
    start = start_of(rig)
    done = rig.write("a.txt", LINES.replace("line 1\n", "top\n").replace("line 30", "end"))
    rig.call("delete_path", path="old", recursive=True)
    rig.roll_back(done["run"], only=[f"{done['effect']}#1", "old/one"])
    assert list(files_of(rig)) == ["a.txt", "old/two"]
    assert applied(rig, start) == as_git_sees(rig.root)


def test_a_formatters_changes_between_two_edits_are_not_shown(rig):
    rig.put("a.py", "a = 'x'\nb = 'y'\nc = 'z'\nd = 'w'\n")
    rig.edit("a.py", "'x'", "'one'")
    rig.put("a.py", rig.text("a.py").replace("'", '"'))
    rig.edit("a.py", '"w"', '"two"')
    lines = changed_lines(files_of(rig)["a.py"])
    assert {line[1] for line in lines if "a.py" not in line} == {"a", "d"}


def test_each_kind_of_target_and_only_narrow_it(rig, monkeypatch):
    first = rig.write("earlier.txt", "1\n", run=rig.begin())
    run = rig.begin()
    one = rig.write("src/one.py", "1\n", run=run)["effect"]
    point = rig.call("checkpoint", run=run, label="half")["checkpoint"]
    rig.write("src/two.md", "2\n", run=run)
    assert list(files_of(rig)) == ["src/one.py", "src/two.md"]
    assert list(files_of(rig, point)) == ["src/two.md"]
    assert list(files_of(rig, one)) == list(files_of(rig, "--only", one[:8])) == ["src/one.py"]
    assert list(files_of(rig, "--since", "10m")) == ["earlier.txt", "src/one.py", "src/two.md"]
    assert list(files_of(rig, first["run"], "--since", "10m")) == ["earlier.txt"]
    monkeypatch.chdir(rig.root / "src")
    assert list(files_of(rig, "--only", "two.md")) == ["src/two.md"]
    assert list(files_of(rig, "--only", "*.py")) == ["src/one.py"]
    assert "matches nothing" in rig.cli("diff", "--only", "../three.md", exits=1).output
    draft = rig.stage(writing("staged.txt", "1"), run=run)["draft"]
    assert "not been committed" in rig.cli("diff", draft, exits=1).output
    rig.call("commit_draft", draft=draft)
    assert list(files_of(rig, draft)) == ["staged.txt"]
    assert "No run" in rig.cli("diff", "r_none", exits=1).output


def test_what_a_patch_cannot_hold_is_told_in_comments(rig, hooked):
    token = "ghp_" + "a1B2" * 9
    rig.put(".mcp.json", f'{{"token": "{token}",\n"a": 1}}\n')
    rig.put("wide.txt", "one\n".encode("utf-16"))
    rig.put("logo.png", b"\x89PNG\0old")
    start = start_of(rig)
    hooked.prompt("Mixed")
    call = hooked.begin("Bash", command="change")
    rig.put(".mcp.json", rig.text(".mcp.json").replace('"a": 1', '"a": 2'))
    rig.put("wide.txt", "two\n".encode("utf-16"))
    rig.put("logo.png", b"\x89PNG\0new!")
    rig.put(".cursor/mcp.json", f'{{"token": "{token}"}}\n')
    rig.put("opencode.json", f'{{"token": "{token}"}}\n')
    rig.put("plain.txt", "plain\n")
    hooked.end(call)
    before = as_git_sees(start)
    assert applied(rig, start) == {**before, "plain.txt": (False, b"plain\n")}
    text = rig.cli("diff").output
    assert '# +"a": 2}' in text and "# +\\ufefftwo" in text
    assert "# changed logo.png. It is binary or too large to compare: 8 bytes to 9 bytes." in text
    change = rig.cli_json("diff")
    assert token not in f"{text} {change} {rig.call('show', id=change['run'])}"


def test_credentials_in_a_large_deleted_folder_are_masked(rig):
    rig.put("old/.git/config", "[remote]\nurl = https://me:hunter2pass@example.com/x\n")
    for number in range(60):
        rig.put(f"old/{number}.txt", "x\n")
    if rig.call("delete_path", path="old", recursive=True)["status"] != "applied":
        rig.approve()
    text = rig.cli("diff").output
    assert "https://me:[credential removed]@" in text and "hunter2pass" not in text


def at_a_terminal(rig, *words, **environment):
    import pty

    ours, theirs = pty.openpty()
    config = ["--config", rig.config] if rig.ledger else []
    command = [sys.executable, "-m", "counterfoil", "--state", rig.state, *config, *words]
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "", "LINES": "24", **environment}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=env):
        os.close(theirs)
        output = b""
        # Linux reports the end of a terminal's output as an error.
        with open(ours, "rb", buffering=0) as screen, suppress(OSError):
            while data := screen.read(4096):
                output += data
    return output.decode()


@posix
def test_a_terminal_gets_colour_a_pager_and_no_control_characters(rig):
    effect = rig.write("a.txt", "\x1b]0;title\x07\rover\n")["effect"]
    rig.write(".env", "KEY=hunter2\n")
    for words in (["diff"], ["show", effect]):
        shown = at_a_terminal(rig, *words, PAGER="false", LINES="60")
        assert "\x1b[32m+\\x1b]0;title\\x07\\rover\x1b[0m" in shown
        assert "\x07" not in shown and "hunter2" not in shown
    rig.write("long.txt", LINES)
    shown = at_a_terminal(rig, "diff", PAGER="sed s/^/paged:/", NO_COLOR="1")
    assert "paged:+line 30" in shown and "\x1b" not in shown


def test_the_manuals_examples_run(rig, monkeypatch):
    rig.write("notes.md", "one\n")
    monkeypatch.chdir(rig.root)
    examples = blocks("sh", "docs/undoing.md")[0]
    for line in examples.splitlines():
        assert "notes.md" in rig.cli(*shlex.split(line, comments=True)[1:]).output
