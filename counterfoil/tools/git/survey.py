"""Comparing the view's files with the index, using git's own rules for ignoring and filtering."""

import os
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from counterfoil.support.errors import Failure
from counterfoil.tools.git import lookup, sparse
from counterfoil.tools.git.repository import Repository
from counterfoil.tools.git_cli import entries
from counterfoil.tools.git_cli.entries import (
    ABSENT,
    INTENDED,
    UNMERGED,
    Entries,
    is_under,
    with_parents,
)
from counterfoil.tools.git_cli.named_programs import how_to_trust
from counterfoil.tools.git_cli.program import Env

MAX_HASHED_BYTES = 2 << 30
_FEW = 20
_SMALL_BYTES = 1 << 20


class Survey:
    """The state of the index and the working tree at and under some names.

    With `others` off, untracked files are not listed.
    """

    def __init__(self, repo: Repository, within: Collection[str], *, others: bool = True) -> None:
        self._repo = repo
        self._within = set(within)
        self.index: Entries = {}
        self.maybe_changed: set[str] = set()
        """The names in the index whose files may differ from their entries."""
        self.untracked: set[str] = set()
        self.nested: set[str] = set()
        """Nested repositories that are not submodules."""
        self.pinned: set[str] = set()
        """The names marked skip-worktree or assume-unchanged, whose files git does not look at."""
        if within:
            self._read_disk(others)
            self._apply_staged(others)

    @cached_property
    def _changed_in_view(self) -> set[str]:
        repo = self._repo
        names = map(repo.name, repo.view.changed_paths(repo.top))
        return {name for name in names if ".git" not in name.split("/")}

    def _changes_rules(self, name: str) -> bool:
        return any(changed.rpartition("/")[2] == name for changed in self._changed_in_view)

    def _read_disk(self, others: bool) -> None:
        words = ["ls-files", "-zvcsm"]
        if others:
            words += ["-o"] if self._changes_rules(".gitignore") else ["-o", "--exclude-standard"]
        whole = "" in self._within
        for row in entries.split_nul(self._repo.git(*words, *entries.limit_to_paths(self._within))):
            tag = row[0]
            about, path = ("", row[2:]) if tag == "?" else row[2:].split("\t", 1)
            if not whole and not is_under(path.rstrip("/"), self._within):
                continue
            if tag == "?":
                (self.nested if path.endswith("/") else self.untracked).add(path.rstrip("/"))
                continue
            self.index[path] = about[:-2] if about.endswith(" 0") else UNMERGED
            if tag == "S" or tag.islower():
                self.pinned.add(path)
            elif tag != "H" or entries.is_submodule(about):
                self.maybe_changed.add(path)
        self._find_intended()

    def _find_intended(self) -> None:
        repo = self._repo
        if empty := {path for path, e in self.index.items() if e.endswith(repo.empty_blob)}:
            how = ("--cached", "--ita-invisible-in-index", "--name-only", "-z", repo.empty_tree)
            real = entries.split_nul(repo.git("diff-index", *how, *entries.limit_to_paths(empty)))
            self.index.update(dict.fromkeys(intended := empty.difference(real), INTENDED))
            self.maybe_changed |= intended

    def _apply_staged(self, others: bool) -> None:
        """Update what was read from the disk with the changes that prepared steps have staged."""
        every = self._repo.staged.index.items()
        staged = {p: entries.inexact(e) for p, e in every if is_under(p, self._within)}
        if not staged and not self._changed_in_view:
            return
        self.index = {path: entry for path, entry in {**self.index, **staged}.items() if entry}
        self.pinned |= sparse.left_out(self._repo, staged.keys() & self.index.keys())
        changed = {path for path in self.index if is_under(path, self._changed_in_view)}
        self.maybe_changed = (
            {*self.maybe_changed, *staged, *changed} & self.index.keys()
        ) - self.pinned
        if others:
            kind, path = self._repo.view.kind, self._repo.path
            self.nested = {nested for nested in self.nested if kind(path(f"{nested}/.git"))}
            found = {*self.untracked, *staged, *self._new_files()} - self.index.keys()
            files = {name for name in found if kind(path(name)) in ("file", "link")}
            self.untracked = files - self.ignored(files)
            self.nested -= self.index.keys() | self.ignored({f"{n}/" for n in self.nested})

    def _new_files(self) -> Iterator[str]:
        repo, view = self._repo, self._repo.view

        def is_another(name: str) -> bool:
            submodule = entries.is_submodule(self.index.get(name, ABSENT))
            return bool(name) and (submodule or view.kind(repo.path(f"{name}/.git")) is not None)

        pending = [
            *(changed for changed in self._changed_in_view if is_under(changed, self._within)),
            *(wanted for wanted in self._within if is_under(wanted, self._changed_in_view)),
        ]
        pending = [
            start for start in {*pending} if not any(map(is_another, list(with_parents(start))[1:]))
        ]
        while pending:
            if view.kind(path := repo.path(name := pending.pop())) != "folder":
                yield name
            elif is_another(name):
                self.nested.add(name)
            else:
                pending += (f"{name}/{n}".lstrip("/") for n in view.listing(path) if n != ".git")

    def ignored(self, names: Collection[str]) -> set[str]:
        """Return those of the names that git ignores."""
        if not names:
            return set()
        repo = self._repo
        partial_tree = self._partial_tree((), names, ".gitignore")
        stdin = entries.join_nul(f"./{name}" for name in names)
        how = ("check-ignore", "--no-index", "-z", "--stdin")
        ran = repo.attempt(*how, stdin=stdin, env={"GIT_WORK_TREE": partial_tree})
        if ran.status not in (0, 1):
            raise Failure("rejected", repo.stage.program.explain("check-ignore", ran))
        return {name[2:].rstrip("/") for name in entries.split_nul(ran.output)}

    def withheld_filters(self, names: Collection[str]) -> set[str]:
        """Return the keys of the clean filters that apply to these files, but previews skip."""
        if not (names and self._repo.named_programs.filters("clean")):
            return set()
        partial_tree = self._partial_tree((), names, ".gitattributes")
        return _withheld(self._repo, "clean", names, {"GIT_WORK_TREE": partial_tree})

    def _partial_tree(self, names: Iterable[str], ruled: Iterable[str], rules: str) -> str:
        """Copy `names` to a temporary tree, with each `rules` file that applies to `ruled`."""
        repo = self._repo
        folders = {folder for name in ruled for folder in list(with_parents(name))[1:]}
        wanted = {*names, *(f"{folder}/{rules}".lstrip("/") for folder in folders)}
        return repo.stage.copy(repo.top, map(repo.path, wanted))

    def working(self, names: Iterable[str]) -> Entries:
        """Return the entry that `git add` would put in the index for each name."""
        repo = self._repo
        found, files, submodules = {}, [], []
        for name in names:
            entry = found[name] = self.index.get(name, ABSENT)
            if entry and name not in self.maybe_changed:
                continue
            if (kind := repo.view.kind(repo.path(name))) in ("file", "link"):
                files.append(name)
            elif kind != "folder" or not entries.is_submodule(entry):
                found[name] = ABSENT
            elif os.path.lexists(os.path.join(repo.disk, name, ".git")):
                submodules.append(name)
        self._check_size(files)
        staged = any(is_under(name, self._changed_in_view) for name in files)
        if files and (staged or self._changes_rules(".gitattributes")):
            found |= self._hash(files, self._partial_tree(files, files, ".gitattributes"))
            files = []
        return found | self._hash([*files, *submodules], repo.disk) | self._staged_tips(found)

    def _staged_tips(self, found: Entries) -> Entries:
        """Return the commits that earlier steps would move these entries' submodules to."""
        repo, tips = self._repo, {}
        if any(store.refs for store in repo.stage.stores.values()):
            for name in (name for name, entry in found.items() if entries.is_submodule(entry)):
                if repo.view.kind(repo.path(f"{name}/.git")):
                    inner = lookup.at(repo.stage, repo.path(name))
                    tips[name] = f"160000 {inner.tip(inner.head)}"
        return tips

    def _check_size(self, files: list[str]) -> None:
        nodes = (self._repo.view.node(self._repo.path(name)) for name in files)
        if (size := sum(node.size for node in nodes if node)) > MAX_HASHED_BYTES:
            raise Failure(
                "too_large",
                f"The changed and new files come to {size:,} bytes, which is over "
                f"{MAX_HASHED_BYTES >> 30} GiB.",
                hint="Name fewer paths, or have the large files ignored.",
            )

    def _plain_mode(self, name: str) -> str | None:
        """Return a small file's mode if it can be hashed without the index, or else `None`.

        The index can affect an entry's mode, and its conversion of CRLF.
        """
        view, path = self._repo.view, self._repo.path(name)
        if (node := view.node(path)) is None or node.kind != "file" or node.size > _SMALL_BYTES:
            return None
        mode = entries.file_mode(node.mode)
        agrees = self.index.get(name, "100644").startswith(mode)
        return mode if agrees and b"\r" not in view.read(path) else None

    def _hash(self, names: list[str], tree: str) -> Entries:
        if not names:
            return {}
        repo = self._repo
        modes = [self._plain_mode(name) for name in names[:_FEW]]
        if len(names) <= _FEW and all(modes):
            # This saves a small commit from copying and rewriting the whole index.
            ids = repo.line("hash-object", "-w", "--", *names, env={"GIT_WORK_TREE": tree})
            return {n: f"{m} {i}" for n, m, i in zip(names, modes, ids.split(), strict=True)}
        where = {"GIT_INDEX_FILE": repo.index_copy(), "GIT_WORK_TREE": tree}
        add = ("update-index", "--add", "--replace", "-z", "--stdin")
        repo.line(*add, stdin=entries.join_nul(names), env=where)
        listed = repo.git("ls-files", "-sz", *entries.limit_to_paths(names), env=where)
        hashed = entries.parse_index(listed)
        return {name: hashed.get(name, ABSENT) for name in names}


def _withheld(repo: Repository, step: str, names: Iterable[str], where: Env) -> set[str]:
    output = repo.git(
        "check-attr", "-z", "--stdin", "filter", stdin=entries.join_nul(names), env=where
    )
    used = set(os.fsdecode(output).split("\0")[2::3])
    return {key for name, key in repo.named_programs.filters(step).items() if name in used}


def filters_in(repo: Repository, commit: str, step: str, only: Entries | None = None) -> set[str]:
    """Return the keys of the withheld filters that a commit's own attributes apply to its files."""
    if not repo.named_programs.filters(step):
        return set()
    index = repo.index_of(commit, only or {})
    where = {"GIT_INDEX_FILE": index, "GIT_WORK_TREE": repo.stage.scratch.folder()}
    return _withheld(repo, step, only or repo.entries(commit, [""]), where)


def expect_no_filter(repo: Repository, commit: str, only: Entries | None = None) -> None:
    """Raise if writing these files needs a withheld filter.

    Without its filter, a file would be written as git stores it: encrypted, for example.
    """
    if keys := filters_in(repo, commit, "smudge", only):
        raise Failure(
            "rejected",
            f"Git writes some of these files through {min(keys)}, which could run code that the "
            f"agent wrote. {how_to_trust(min(keys))}",
            hint="Ask the person.",
        )


def check_out(repo: Repository, commit: str, wanted: Entries) -> str:
    """Write these entries to a new folder as git would, using a commit's attributes."""
    folder = repo.stage.scratch.folder()
    if wanted:
        expect_no_filter(repo, commit, wanted)
        where = {"GIT_INDEX_FILE": repo.index_of(commit, wanted), "GIT_WORK_TREE": folder}
        repo.line("checkout-index", "-z", "--stdin", stdin=entries.join_nul(wanted), env=where)
    return folder
