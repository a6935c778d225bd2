"""A git repository around the project's files, with the branches `main` and `side`."""

import re
import subprocess
from collections import Counter
from functools import cache, partial

from simulator.cells import below, replacing
from simulator.places import Kind, Place, unmarked
from simulator.places.files import FILES, LONG_FILES, edit_line, lines_in
from simulator.writes import Write

BRANCHES = ("main", "side")
HEAD = ("git", "head")


class Repository(Place):
    section = "[git]\n"

    def __init__(self, files, environment, *, with_side):
        self.files, self._environment = files, environment
        self._homes = {}
        """By mark, the branch on which a commit was made. A merge takes it to the other too."""
        self._tree, self._commits, self._merged = map(
            cache, (self._tree, self._commits, self._merged)
        )
        self.git("init", "--template=", "--initial-branch=main")
        self.git("add", *LONG_FILES)
        self.git("commit", "-m", "Start")
        if with_side:
            self.git("switch", "--create", "side")
            commit_line(self, FILES[1], "p0")
            self.git("switch", "main")

    def git(self, *words):
        command = ["git", "-c", "maintenance.auto=false", *words]
        options = {"cwd": self.files.root, "env": self._environment, "text": True}
        return subprocess.run(command, capture_output=True, **options)

    def _tips(self):
        heads = (self.files.root / ".git/refs/heads").iterdir()
        return {each.name: each.read_text().strip() for each in heads if not each.suffix}

    def cells(self):
        tips = self._tips()
        found = {("git", "branch", name): 1 for name in tips if name not in BRANCHES}
        found[HEAD] = (self.files.root / ".git/HEAD").read_text().strip().rpartition("/")[2]
        for branch in filter(tips.get, reversed(BRANCHES)):
            found.update({("git", branch, *at): v for at, v in self._tree(tips[branch]).items()})
            for mark, count in self._commits(tips[branch]).items():
                if self._homes.setdefault(mark, branch) == branch and count > 0:
                    found["git", "commit", mark] = 1
        return found

    def merger(self):
        return partial(self._merged, *map(self._tips().get, BRANCHES))

    def _commits(self, tip):
        """A revert names the commit that it takes back, and a redo reverts that revert."""
        counts = Counter()
        for subject in self.git("log", "--format=%s", tip).stdout.splitlines():
            for mark in re.findall(r"\b[mp]\d+\b", subject):
                counts[mark] += (-1) ** subject.count("Revert")
        return counts

    def _tree(self, tip):
        lines = (line.split(":", 2) for line in self.git("grep", "", tip).stdout.splitlines())
        return {(name, k): v for _, name, text in lines for k, v in lines_in(text).items()}

    def _merged(self, *tips):
        done = self.git("merge-tree", "--write-tree", *tips)
        return None if done.returncode else self._tree(done.stdout.strip())


def commit(random, mark, cells):
    def is_changed(name):
        return below(cells, "files", name) != below(cells, "git", cells[HEAD], name)

    if not (changed := [*filter(is_changed, FILES)]) and random.random() < 0.8:
        return edit_line(random, mark, cells)
    name = random.choice(changed or FILES)

    def wanted(cells):
        lines = replacing(cells, ("git", cells[HEAD], name), below(cells, "files", name))
        return {**lines, ("git", "commit", mark): 1}

    arguments = {"message": mark, "paths": [name]}
    return Write(mark, "git_commit", arguments, wanted, (("files", name),))


def create_branch(random, mark, cells):
    cell = ("git", "branch", mark)
    return Write(mark, "git_create_branch", {"name": mark}, lambda _: {cell: 1}, (cell,))


def _checking_out(cells, tree):
    """The files that follow HEAD to another tree, or `None` if that would overwrite any work."""
    wanted = {}
    for name in FILES:
        old, new = below(cells, "git", cells[HEAD], name), below(tree, name)
        if old != new:
            if below(cells, "files", name) not in (old, new, {}):
                return None
            wanted.update(replacing(cells, ("files", name), new))
    return wanted


def switch(random, mark, cells):
    branch = BRANCHES[cells[HEAD] == BRANCHES[0]]

    def wanted(cells):
        files = _checking_out(cells, below(cells, "git", branch))
        return {} if files is None else {**files, HEAD: branch}

    return Write(mark, "git_switch", {"branch": branch}, wanted, (("files",), ("git",)))


def merge(random, mark, cells):
    def wanted(cells):
        tree = cells.merged() if cells[HEAD] == "main" else None
        files = tree and _checking_out(cells, tree)
        return {} if files is None else {**files, **replacing(cells, ("git", "main"), tree)}

    if cells[HEAD] != "main":
        return random.choice((switch, commit))(random, mark, cells)
    return Write(mark, "git_merge", {"branch": "side"}, wanted, (("files",), ("git",)))


def commit_line(repository, name, mark):
    repository.files.write(name, {**repository.files.lines(name), mark: mark})
    repository.git("add", name)
    repository.git("commit", "-m", mark, name)


def commit_own_line(random, mark, repository):
    commit_line(repository, random.choice(LONG_FILES), mark)


@unmarked
def commit_all_and_switch(random, mark, repository):
    repository.git("add", *filter(repository.files.lines, FILES))
    repository.git("commit", "--all", "-m", mark)
    repository.cells()
    switch_branch(random, mark, repository)


@unmarked
def switch_branch(random, mark, repository):
    repository.git("switch", BRANCHES[repository.cells()[HEAD] == BRANCHES[0]])


@unmarked
def merge_side(random, mark, repository):
    if repository.merger()():
        repository.git("merge", "--no-edit", "side")


KINDS = {
    "git": Kind((commit, commit, commit, commit, create_branch), (commit_own_line,)),
    "branches": Kind((switch, switch, merge), (switch_branch, commit_all_and_switch, merge_side)),
}
