"""What a client waits for its hooks, beside a shadow git repository, and what is stored.

The hook's real command is run as a client runs it, with its resident process already started. Files
hold 10 to 400 lines of Python's standard library. Shadow git is `add -A` and `write-tree` into a
repository outside the tree, before and after. The first baseline is measured once. The state folder
is measured at rest, without its fixed `reserve` file.
"""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from random import Random
from statistics import median

from benchmarks.bench import Figure, timed
from counterfoil.clients.hook_files import hook_words
from counterfoil.clients.hook_trial import stop_residents

ROUNDS = 15
_SETTLED_SECONDS = 3
"""A tree is left for this long, so that neither side has to distrust its files' times."""


def measure(folder):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sources = source_lines()
    for files in (5_000, 50_000):
        yield from _on_a_tree(folder / str(files), files, sources)
    yield _versions(folder / "versions", sources)


def source_lines():
    """Real text: the lines of Python's standard library."""
    paths = sorted(Path(os.__file__).parent.glob("*.py"))
    return [line for path in paths for line in path.read_bytes().splitlines(keepends=True)]


def plant(project, files, sources):
    chance = Random(files)
    for number in range(files):
        path = project / f"{number // 400}/{number // 20}/{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        start = chance.randrange(len(sources) - 400)
        path.write_bytes(b"".join(sources[start : start + chance.randint(10, 400)]))
    time.sleep(_SETTLED_SECONDS)


class _Hooks:
    def __init__(self, folder):
        self.project, self.state, self._ids = folder / "project", folder / "state", count()
        self.project.mkdir(parents=True)
        (folder / "config.toml").touch()
        self._words = hook_words("claude-code", str(self.state), str(folder / "config.toml"), [])

    def send(self, name, **fields):
        event = json.dumps({"hook_event_name": name, "session_id": "s", **fields}).encode()
        took, ran = timed(
            subprocess.run, self._words, input=event, cwd=self.project, capture_output=True
        )
        assert ran.stdout == b"{}", ran
        return took

    def around(self, change, tool, **given):
        """The seconds that both hooks of a call took."""
        call = {"tool_name": tool, "tool_input": given, "tool_use_id": str(next(self._ids))}
        before = self.send("PreToolUse", **call)
        change()
        return before + self.send("PostToolUse", **call)

    def peak_mebibytes(self):
        (lock,) = self.state.glob("hooks/*.sock.lock")
        holder = re.search(rf"(\d+) \S+:{lock.stat().st_ino} ", Path("/proc/locks").read_text())
        status = Path(f"/proc/{holder[1]}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) / 1024


@contextmanager
def _hooks(folder):
    hooks = _Hooks(folder)
    try:
        hooks.send("UserPromptSubmit", prompt="Measure")
        yield hooks
    finally:
        stop_residents(hooks.state)


def _disk_bytes(folder):
    return sum(path.lstat().st_blocks * 512 for path in folder.rglob("*"))


def _on_a_tree(folder, files, sources):
    shadow = folder / "shadow.git"
    variables = {"GIT_DIR": shadow, "GIT_WORK_TREE": folder / "project", "PATH": os.environ["PATH"]}

    def git(*words):
        subprocess.run(["git", *words], env=variables, check=True, capture_output=True)

    def snapshot():
        return timed(git, "add", "-A")[0] + timed(git, "write-tree")[0]

    with _hooks(folder) as hooks:
        plant(hooks.project, files, sources)
        git("init")
        call = {"tool_name": "Bash", "tool_input": {"command": "true"}, "tool_use_id": "first"}
        ours, theirs = hooks.send("PreToolUse", **call), snapshot()
        hooks.send("PostToolUse", **call)
        size = f"{files:,} files"
        yield Figure.ratio(f"First baseline, {size} / shadow git's", ours, theirs, 1, 0.4)
        ours, theirs = _disk_bytes(hooks.state / "baselines"), _disk_bytes(shadow)
        basis = f"{ours / 1e6:.0f} MB / {theirs / 1e6:.0f} MB"
        yield Figure(f"Its disk space, {size} / shadow git's", ours / theirs, "x", 1, basis, 0.6)

        target, numbers = hooks.project / "0/0/0.py", count()

        def change():
            target.write_text(f"{next(numbers)}\n")

        def shadowed():
            before = snapshot()
            change()
            return before + snapshot()

        name = f"Capturing a command that changes one of {size} / shadow git"
        yield _compare(name, lambda: hooks.around(change, "Bash", command="x"), shadowed, 2, 1)
        yield _compare(
            f"An edit's two hooks, {size} / two bare Python starts",
            lambda: hooks.around(change, "Edit", file_path=str(target)),
            lambda: sum(timed(subprocess.run, [sys.executable, "-c", ""])[0] for _ in "12"),
            2.5,
            1.3,
        )
        yield Figure(f"Resident memory, {size}", hooks.peak_mebibytes(), " MiB", 250, aim=150)


def _compare(name, ours, theirs, *targets):
    rounds = [(ours(), theirs()) for _ in range(1 + ROUNDS)][1:]
    return Figure.ratio(name, *map(median, zip(*rounds, strict=True)), *targets)


def _versions(folder, sources):
    words, chance = b"".join(sources)[:1_000_000].split(b" "), Random(1)
    with _hooks(folder) as hooks:
        (target := hooks.project / "large.txt").write_bytes(b" ".join(words))

        def change():
            words[chance.randrange(len(words))] = b"changed"
            target.write_bytes(b" ".join(words))

        for _ in range(100):
            hooks.around(change, "Edit", file_path=str(target))
    while any(hooks.state.glob("*-wal")):
        time.sleep(0.1)
    # That file has a fixed size, and is given up when the disk is full.
    (hooks.state / "reserve").unlink()
    stored = _disk_bytes(hooks.state) / 1e6
    return Figure("State folder after 100 one-word edits of a 1 MB file", stored, " MB", 10, aim=3)
