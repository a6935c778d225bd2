"""Sorting the differences inside `.git` by repository, submodule and linked working tree."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from counterfoil.registry.contract import LostBlob
from counterfoil.registry.observing import Found
from counterfoil.support.errors import Failure
from counterfoil.support.paths import real_path, within
from counterfoil.tools.capture.baseline import Baseline
from counterfoil.tools.capture.differences import Differences, Pair
from counterfoil.tools.capture.entries import Entry, Kept
from counterfoil.tools.capture.git_effects import GitEffects, OwnWork, changed_refs
from counterfoil.tools.capture.outside_git import OutsideGit
from counterfoil.tools.capture.remote_refs import PUSH_MARK, RemoteRefs, pushed_note
from counterfoil.tools.files.extension import Script
from counterfoil.tools.git import git_state, lookup
from counterfoil.tools.git.git_state import BY_MEANING, PASSING, GitState
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import OURS, REMOTES, Repository
from counterfoil.tools.git.stage import Stage
from counterfoil.tools.git.stashes import STASH
from counterfoil.tools.git_cli import reftables
from counterfoil.tools.git_cli.entries import name_in, short

_MOST_NAMED = 8
_PUSH_LOG = re.compile(r".*/\.git/logs/(refs/remotes/.*)")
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
        self._name_pushes_from_new_repositories()
        # Innermost first: a linked working tree's commit moves a branch in the folder above.
        for folder in sorted(self._changed, reverse=True):
            changed = self._changed[folder]
            by_meaning = {name for name, pair in changed.items() if _is_by_meaning(name, pair)}
            tables = os.path.join(folder, reftables.FOLDER, reftables.LIST)
            has_tables = {side(tables) is not None for side in self._sides}
            try:
                if len(has_tables) > 1:
                    raise Failure("rejected", f"{folder} keeps its refs in another format.")
                was, top = (self._tree_of(folder, side) for side in self._sides)
                if was and top and not any(map(self._stage.paths.root_of, (was, top))):
                    self._remark_on(folder, top)
                    continue
                if by_meaning or (top and "config" in changed):
                    self._describe(self._opened(folder, top), new_id)
                if "shallow" in changed and self._has_less_history(folder):
                    by_meaning.add("shallow")
                    self.remarks.append("A shallow fetch's record of where history ends stays.")
            except (Failure, LostBlob):
                # Git cannot read the repository, so its files are put back as they were.
                by_meaning = {name for name in by_meaning if _is_new_object(changed[name])}
                if has_tables == {True}:
                    by_meaning |= self._leave_tables(folder)
            for name in changed.keys() - by_meaning:
                self.plain[os.path.join(folder, *name.split("/"))] = changed[name]

    def _leave_tables(self, folder: str) -> set[str]:
        """Return the changed tables, unless they were ruined. To put back some could ruin them."""
        names = {name for name in self._changed[folder] if name.startswith(reftables.FOLDER)}
        states = self._states(git_state.without_tree(self._stage, folder)) if names else ()
        if not names or list(map(_is_readable, states)) == [True, False]:
            return set()
        self.not_covered.append(
            f"The refs in {self._stage.paths.name(folder)} changed, and are not put back: git "
            "could not compare them. The reftable format needs git 2.48 or newer."
        )
        return names

    def describe_outside(self, git: OutsideGit, new_id: Callable[[], str]) -> None:
        """Describe what an undo can take back in a repository outside the roots. Name the rest."""
        before, differences = self._differences.before, self._differences
        pointer, head = git.top + _GIT, os.path.join(git.own, "HEAD")
        if before(head) is None or pointer in differences.pairs:
            return
        changed = {
            name: pair
            for path, pair in differences.apart.items()
            if any(within(path, watched) for watched in git.watched)
            and (name := name_in(git.own, path) or name_in(git.shared, path))
            and not PASSING.fullmatch(name)
        }
        if not changed:
            return
        self._changed[git.own] = changed
        is_described = False
        # An operation's own files would have to go back too.
        if not self._is_amid(git.own):
            with suppress(Failure, LostBlob):
                self._describe(lookup.at(self._stage, git.top), new_id)
                is_described = True
        try:
            left = list(self._left_outside(git, is_described=is_described))
        except (Failure, LostBlob):
            left = ["state"]
        if left:
            more = f" and {len(left) - _MOST_NAMED:,} more" * (len(left) > _MOST_NAMED)
            self.not_covered.append(
                f"Git's {', '.join(left[:_MOST_NAMED])}{more} changed, in {git.shared}. That is "
                "outside the project, and is not put back."
            )
        del self._changed[git.own]

    def _left_outside(self, git: OutsideGit, *, is_described: bool) -> Iterator[str]:
        repo, changed = git_state.without_tree(self._stage, git.own), self._changed[git.own]
        (old, new), own = self._states(repo), self._own_work_in(git.top, git.shared)
        remotes = RemoteRefs(repo, old, new)
        if not is_described:
            yield from ["HEAD"] * (old.head != new.head and not own.head)
            staged = old.index().items() ^ new.index().items() if "index" in changed else ()
            yield from ["index"] * any(name not in own.staged for name, _ in staged)
        for ref in sorted(changed_refs(changed, old, new) - own.refs - {STASH}):
            if ref.startswith(REMOTES) and remotes.was_pushed(ref):
                self.not_covered.append(pushed_note(ref))
            elif ref.startswith(REMOTES) and new.value(ref) and "config" not in changed:
                self.remarks.append(f"{short(ref)} was fetched.")
            elif not ref.startswith(OURS):
                yield short(ref) + f" (which was at {short(old.tip(ref))})" * bool(old.tip(ref))
        dropped = "".join(
            f" (which held {short(e.split()[0])})" for e in {*old.stash} - {*new.stash}
        )
        yield from [f"stash{dropped}"] * (old.stash != new.stash and not own.stash)
        yield from ["settings"] * ("config" in changed)

    def _name_pushes_from_new_repositories(self) -> None:
        for path, (old, _) in self._differences.pairs.items():
            if old is None and (log := _PUSH_LOG.fullmatch(path.replace(os.sep, "/"))):
                with suppress(LostBlob):
                    if PUSH_MARK in (self._contents(self._baseline.entry, path) or b""):
                        self.not_covered.append(pushed_note(log[1]))
            elif old is None and path.endswith(
                os.path.join(_GIT, reftables.FOLDER, reftables.LIST)
            ):
                with suppress(Failure, LostBlob):
                    repo = git_state.without_tree(self._stage, self._split(path)[0])
                    _, new = self._states(repo)
                    pushed = (ref for ref in new.packed if PUSH_MARK in new.read(f"logs/{ref}"))
                    self.not_covered += map(pushed_note, pushed)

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
        # A later push to a bare repository may build on them, so its new objects are never deleted.
        for path, (old, _) in list(self._differences.pairs.items()):
            folder, found, _ = path.rpartition(f"{os.sep}objects{os.sep}")
            if found and old is None and self._stays_a_repository(folder):
                self._differences.set_apart(path)

    def _stays_a_repository(self, folder: str) -> bool:
        names = ("HEAD", "objects", "refs")
        return all(side(os.path.join(folder, name)) for side in self._sides for name in names)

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
            refs = (name for name in shared if name.startswith(("ref", "packed-refs")))
            changed = {**{name: shared[name] for name in refs}, **changed}
        is_amid = self._is_amid(repo.own)
        links = self._baseline.links_of(os.path.join(repo.shared, "objects"))
        git = GitEffects(repo, self._states(repo), links, new_id, self._max_bytes, is_amid=is_amid)
        found = git.of(changed, self._own_work_in(repo.top, repo.shared))
        (self.last if self._follows_files(repo) else self.first).extend(found)
        self._described[repo.shared] |= git.refs
        self.not_covered += git.not_covered
        self.remarks += git.remarks
        self.restaged.update([repo.top] * git.changes_checkout)

    def _has_less_history(self, folder: str) -> bool:
        """Whether git would miss some commits' parents if it had its earlier `shallow` file."""
        repo = git_state.without_tree(self._stage, folder)
        old, new = (state.read("shallow") for state in self._states(repo))
        Path(earlier := self._stage.scratch.name()).write_bytes(old)
        how = ("rev-list", "--quiet", "--stdin")
        return (
            bool(new)
            and repo.attempt(*how, stdin=new, env={"GIT_SHALLOW_FILE": earlier}).status != 0
        )

    def _is_amid(self, own: str) -> bool:
        names = lookup.OPERATIONS
        return any(side(os.path.join(own, name)) for side in self._sides for name in names)

    def _follows_files(self, repo: Repository) -> bool:
        """Whether a working tree was moved, or a linked one removed, which frees its branch."""
        trees = (pair for name, pair in self._changed[repo.own].items() if _LINKED.fullmatch(name))
        is_gone = {new is None for old, new in trees if None in (old, new)}
        return is_gone == {True} or self._differences.before(repo.top + _GIT) is None

    def _own_work_in(self, top: str, folder: str) -> OwnWork:
        folders = self._stage.paths.protection.git.folders
        shared = [record for record in self._own_records if folders(record.top)[1] == folder]
        here = [record for record in shared if record.top == top]
        restaged = (script.restaged.get(top, ()) for script in self._own_scripts)
        return OwnWork(
            refs={ref for r in shared for ref in (r.branch, *r.tracking)} | self._described[folder],
            staged=set().union(*restaged, *(record.index for record in here)),
            head=any(record.heads for record in here),
            stash=any(record.stash for record in shared),
        )


def _is_readable(state: GitState) -> bool:
    try:
        return bool(state.head)
    except (Failure, LostBlob):
        return False


def _is_by_meaning(name: str, pair: Pair) -> bool:
    return bool(BY_MEANING.fullmatch(name)) and not _is_chmod(pair)


def _is_chmod(pair: Pair) -> bool:
    old, new = pair
    return old is not None and new is not None and old.node[:2] == new.node[:2]


def _is_new_object(pair: Pair) -> bool:
    old, new = pair
    return old is None and new is not None and (new.kept is Kept.LINKED or new.is_walked)
