"""A person at a repository, who uses git itself and none of the product's code."""

import os
import subprocess
from pathlib import Path

from tests.harness.platforms import require
from tests.harness.trees import snapshot

LINES = "".join(f"line {number}\n" for number in range(1, 21))
_SETTINGS = """\
[user]
name = Test
email = test@example.test
[init]
defaultBranch = main
templateDir =
[maintenance]
auto = false
[protocol "file"]
allow = always
"""


def set_up_git(monkeypatch):
    """Settings in the test's own home folder, and none from elsewhere."""
    require("git")
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    (Path.home() / ".gitconfig").write_text(_SETTINGS)


class Person:
    def __init__(self, top):
        self.top = Path(top)

    @classmethod
    def starting(cls, top, **files):
        """In a new repository whose first commit holds `a.txt`, `b.txt` and `mine.py`."""
        person = cls(top)
        person.top.mkdir(parents=True, exist_ok=True)
        person.git("init")
        person.commit({"a.txt": LINES, "b.txt": LINES, "mine.py": LINES, **files}, "Start")
        return person

    def git(self, *words, exits=(0,)):
        require("git")
        done = subprocess.run(
            ["git", *map(str, words)], cwd=self.top, capture_output=True, stdin=subprocess.DEVNULL
        )
        assert done.returncode in exits, done.stderr
        return os.fsdecode(done.stdout).rstrip("\n")

    def put(self, name, text):
        path = self.top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    def text(self, name):
        return (self.top / name).read_bytes().decode()

    def edit(self, name, old, new):
        assert old in self.text(name)
        self.put(name, self.text(name).replace(old, new, 1))

    def commit(self, files, message="Mine"):
        """`None` deletes a file."""
        for name, text in files.items():
            (self.top / name).unlink() if text is None else self.put(name, text)
        self.git("add", "--all", "--", *files)
        self.git("commit", "-m", message)
        return self.tip()

    def on_branch(self, name, files):
        """Make a branch with one commit, and come back."""
        self.git("switch", "-c", name)
        commit = self.commit(files, f"On {name}")
        self.git("switch", "-")
        return commit

    def hook(self, name, script):
        self.put(f".git/hooks/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)

    def add_remote(self, folder):
        self.git("init", "--bare", folder)
        self.git("remote", "add", "origin", folder)
        self.git("push", "-u", "origin", "main")
        return Person(folder)

    def tip(self, name="HEAD"):
        return self.git("rev-parse", name)

    def subjects(self, name="HEAD"):
        return self.git("log", "--first-parent", "--format=%s", name).splitlines()

    def status(self):
        return self.git("--no-optional-locks", "status", "--porcelain", "--no-renames", "-uall")

    def files(self):
        found = snapshot(self.top)
        return {name: facts for name, facts in found.items() if name.split("/")[0] != ".git"}

    def state(self):
        """Refs, HEAD, index, files, and whatever else a rollback could leave lying about."""
        names = os.listdir(self.top / ".git")
        return {
            "refs": self.git("for-each-ref", "refs/heads", "refs/tags", "refs/remotes"),
            "head": (self.top / ".git/HEAD").read_text(),
            "index": self.git("ls-files", "--stage"),
            "status": self.status(),
            "files": self.files(),
            "litter": [n for n in names if n.endswith(".lock") or n.startswith("counterfoil")],
            "unfinished": [n for n in names if n in ("MERGE_HEAD", "worktrees")],
        }
