"""Sorting the differences inside `.git` by repository, submodule and linked working tree."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from counterfoil.registry.contract import LostBlob
from counterfoil.registry.observing import Found
from counterfoil.support.errors import Failure
from counterfoil.support.paths import real_path
from counterfoil.tools.capture.baseline import Baseline
from counterfoil.tools.capture.differences import Differences, Pair
from counterfoil.tools.capture.entries import Entry, Kept
from counterfoil.tools.capture.git_effects import GitEffects, OwnWork
from counterfoil.tools.files.extension import Script
from counterfoil.tools.git import git_state, lookup
from counterfoil.tools.git.git_state import BY_MEANING, PASSING, GitState
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import Repository
from counterfoil.tools.git.stage import Stage

_GIT = f"{os.sep}.git"
_LINKED = re.compile("worktrees/[^/]+")
_TREE_SETTING = re.compile(r'(?im)^\s*worktree\s*=\s*"?(.*?)"?\s*$')


class GitFolders:
    """Takes out of `differences` whatever an undo does not put back file by file."""

    def __init__(
        self,
        stage: Stage,
        baseline: Baseline,
        differences: Differences,
        own: tuple[Sequence[Record], Sequence[Script]],
        max_bytes: float,
    ) -> None:
        self._stage = stage
        self._baseline = baseline
        self._differences = differences
        self._own_records, self._own_scripts = own
        self._max_bytes = max_bytes
        self._changed: defaultdict[str, dict[str, Pair]] = defaultdict(dict)
        self._described: defaultdict[str, set[str]] = defaultdict(set)
        """For each repository, the branches whose changes went to one of its linked trees."""
        self.first: list[Found] = []
        self.last: list[Found] = []
        """The effects that go before those on files, and those that go after them."""
        self.plain: dict[str, Pair] = {}
        self.restaged: set[str] = set()
        """The working trees whose index or HEAD has an effect."""
        self.not_covered: list[str] = []
        self.remarks: list[str] = []

    def describe(self, new_id: Callable[[], str]) -> None:
        self._set_apart()
        # Innermost first: a linked working tree's commit moves a branch in the folder above.
        for folder in sorted(self._changed, reverse=True):
            changed = self._changed[folder]
            by_meaning = {name for name, pair in changed.items() if _is_by_meaning(name, pair)}
            try:
                was, top = (self._tree_of(folder, side) for side in self._sides)
                if was and top and not any(map(self._stage.paths.root_of, (was, top))):
                    self._remark_on(folder, top)
                    continue
                if by_meaning:
                    self._describe(self._opened(folder, top), new_id)
            except (Failure, LostBlob):
                # Git cannot read the repository, so its files are put back as they were.
                by_meaning = {name for name in by_meaning if _is_new_object(changed[name])}
            for name in changed.keys() - by_meaning:
                self.plain[os.path.join(folder, *name.split("/"))] = changed[name]

    @property
    def _sides(self) -> tuple[Callable[[str], Entry | None], ...]:
        return self._differences.before, self._baseline.entry

    def _set_apart(self) -> None:
        """Take the differences inside each git folder that is there both before and after."""
        for path in [path for path in self._differences.pairs if _GIT + os.sep in path]:
            folder, name = self._split(path)
            if all((entry := side(folder)) and entry.is_walked for side in self._sides):
                self._differences.set_apart(path)
                if _is_chmod(self._differences.apart[path]) or not PASSING.fullmatch(name):
                    self._changed[folder][name] = self._differences.apart[path]

    def _split(self, path: str) -> tuple[str, str]:
        """Return the innermost git folder that holds a path, and the path's name in it."""
        top, _, inside = path.partition(_GIT + os.sep)
        folder, parts, length = top + _GIT, inside.split(os.sep), 2
        # A submodule's name may have several parts.
        while parts[0] in ("modules", "worktrees") and length < len(parts):
            inner = os.path.join(folder, *parts[:length])
            if any(side(os.path.join(inner, "HEAD")) for side in self._sides):
                folder, parts, length = inner, parts[length:], 1
            length += 1
        return folder, "/".join(parts)

    def _contents(self, side: Callable[[str], Entry | None], path: str) -> bytes | None:
        """Return a file as one of the two scans saw it. Raises `LostBlob` if it was not saved."""
        if (entry := side(path)) is None or entry.node.kind == "folder":
            return None
        if entry.kept is Kept.IN_LEDGER:
            with self._stage.view.blobs.open(entry.node.content) as source:
                return source.read()
        if entry.kept is not Kept.COPY:
            raise LostBlob("missing")
        return self._baseline.read(entry)

    def _states(self, repo: Repository) -> tuple[GitState, GitState]:
        old, new = (GitState(repo, partial(self._contents, side)) for side in self._sides)
        return old, new

    def _tree_of(self, folder: str, side: Callable[[str], Entry | None]) -> str | None:
        """Return a git folder's working tree, if it has one."""

        def text(name: str) -> str:
            return os.fsdecode(self._contents(side, os.path.join(folder, name)) or b"")

        if folder.endswith(_GIT):
            return os.path.dirname(folder)
        if pointer := text("gitdir").strip():
            return os.path.dirname(real_path(os.path.join(folder, pointer)))
        setting = _TREE_SETTING.search(text("config.worktree") + text("config"))
        return real_path(os.path.join(folder, setting[1])) if setting else None

    def _opened(self, folder: str, top: str | None) -> Repository:
        if top is None or (repo := lookup.at(self._stage, top)).own != folder:
            raise Failure("not_found", f"{folder} has no working tree.")
        return repo

    def _remark_on(self, folder: str, top: str) -> None:
        old, new = self._states(git_state.without_tree(self._stage, folder))
        is_passing = self._changed[folder].keys() <= {"index"} and old.index() == new.index()
        if not is_passing:
            self.remarks.append(
                f"Git's state changed in the working tree {top}, which is outside the project."
            )

    def _describe(self, repo: Repository, new_id: Callable[[], str]) -> None:
        changed = self._changed[repo.own]
        if repo.own != repo.shared:
            shared = self._changed.get(repo.shared, {})
            changed = {**{n: shared[n] for n in shared if "refs" in n.split("/")[0]}, **changed}
        is_amid = any(
            side(os.path.join(repo.own, name)) for side in self._sides for name in lookup.OPERATIONS
        )
        links = self._baseline.links_of(os.path.join(repo.shared, "objects"))
        git = GitEffects(repo, self._states(repo), links, new_id, self._max_bytes, is_amid=is_amid)
        found = git.of(changed, self._own_work_in(repo))
        (self.last if self._follows_files(repo) else self.first).extend(found)
        self._described[repo.shared] |= git.refs
        self.not_covered += git.not_covered
        self.remarks += git.remarks
        self.restaged.update([repo.top] * git.changes_checkout)

    def _follows_files(self, repo: Repository) -> bool:
        """Whether a working tree was moved, or a linked one removed, which frees its branch."""
        trees = (pair for name, pair in self._changed[repo.own].items() if _LINKED.fullmatch(name))
        is_gone = {new is None for old, new in trees if None in (old, new)}
        return is_gone == {True} or self._differences.before(repo.top + _GIT) is None

    def _own_work_in(self, repo: Repository) -> OwnWork:
        folders = self._stage.paths.protection.git.folders
        shared = [record for record in self._own_records if folders(record.top)[1] == repo.shared]
        here = [record for record in shared if record.top == repo.top]
        restaged = (script.restaged.get(repo.top, ()) for script in self._own_scripts)
        return OwnWork(
            refs={record.branch for record in shared} | self._described[repo.shared],
            staged=set().union(*restaged, *(record.index for record in here)),
            head=any(record.heads for record in here),
            stash=any(record.stash for record in shared),
        )


def _is_by_meaning(name: str, pair: Pair) -> bool:
    return bool(BY_MEANING.fullmatch(name)) and not _is_chmod(pair)


def _is_chmod(pair: Pair) -> bool:
    old, new = pair
    return old is not None and new is not None and old.node[:2] == new.node[:2]


def _is_new_object(pair: Pair) -> bool:
    old, new = pair
    return old is None and new is not None and (new.kept is Kept.LINKED or new.is_walked)
