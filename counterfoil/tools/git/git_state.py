"""Reading a repository's HEAD, refs, stash and index from its files, as they were at some time."""

import os
import re
from collections.abc import Callable, Collection
from functools import cached_property

from counterfoil.tools.files.extension import Node, saved_contents
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import Repository
from counterfoil.tools.git.stage import Layout, Stage
from counterfoil.tools.git.survey import Survey
from counterfoil.tools.git_cli import entries, reftables
from counterfoil.tools.git_cli.entries import INTENDED, Entries
from counterfoil.tools.git_cli.program import Env

BY_MEANING = re.compile(r"HEAD|index|packed-refs|(refs|reftable|logs|objects)(/.*)?")
"""The names in a git folder whose changes are read as changes of refs, the index and objects."""
PASSING = re.compile(
    r"(.*/)?(ORIG_HEAD|FETCH_HEAD|COMMIT_EDITMSG|TAG_EDITMSG|AUTO_MERGE|gc\.\w+|sharedindex\.\w+)"
    r"|info/refs|objects/info(/.*)?|.*\.lock|(lfs|rr-cache|fsmonitor--daemon[^/]*|counterfoil[^/]*)(/.*)?"
)
"""What git rewrites in passing. No undo has to put it back."""
OWN_REFS = ("refs/bisect/", "refs/worktree/", "refs/rewritten/")
"""Each working tree has its own of these."""
SYMBOLIC = "ref: "
_OWN_ROOT_REFS = ("HEAD", *reftables.OPERATION_REFS)
_PACKED = re.compile(r"(?m)^([0-9a-f]{40,64}) (\S+)$")


class GitState:
    """`contents` gives a file's bytes by its path, or None if there is no such file.

    `own` is the git folder of another of the repository's working trees, to read that one instead.
    Refs that are in tables are read as if they were in files.
    """

    def __init__(
        self, repo: Repository, contents: Callable[[str], bytes | None], own: str | None = None
    ) -> None:
        self._repo = repo
        self._own = own or repo.own
        self._contents = contents
        self._tables: dict[str, dict[str, bytes]] = {}

    @classmethod
    def in_view(cls, repo: Repository) -> "GitState":
        """Return the state that the prepared steps' changes to files would leave."""
        view = repo.view
        return cls(repo, lambda path: view.read(path) if view.kind(path) == "file" else None)

    @classmethod
    def saved(cls, repo: Repository, nodes: dict[str, Node], own: str | None = None) -> "GitState":
        """Return the state that some saved files make up."""

        def contents(path: str) -> bytes | None:
            node = nodes.get(path)
            return saved_contents(node, repo.view.blobs) if node and node.kind == "file" else None

        return cls(repo, contents, own)

    def read(self, name: str) -> bytes:
        """Return the contents of one of git's files, or none if it is not there."""
        folder = self._folder_of(name)
        is_ref = name in _OWN_ROOT_REFS or name.startswith(("refs/", "logs/", "packed-refs"))
        if is_ref and self.has_tables:
            return self._from_tables(folder).get(name, b"")
        return self._contents(os.path.join(folder, *name.split("/"))) or b""

    def _folder_of(self, name: str) -> str:
        is_own = name in ("index", *_OWN_ROOT_REFS) or name.startswith(OWN_REFS)
        return self._own if is_own else self._repo.shared

    @cached_property
    def has_tables(self) -> bool:
        listing = os.path.join(self._own, reftables.FOLDER, reftables.LIST)
        return self._contents(listing) is not None

    def _from_tables(self, folder: str) -> dict[str, bytes]:
        def read(name: str) -> bytes:
            return self._contents(os.path.join(folder, reftables.FOLDER, name)) or b""

        if folder not in self._tables:
            stage, tables = self._repo.stage, reftables.gather(read)
            if tables and tables not in stage.tables:
                stage.tables[tables] = reftables.as_files(stage.program, tables)
            self._tables[folder] = stage.tables.get(tables, {})
        return self._tables[folder]

    @cached_property
    def head(self) -> str:
        return os.fsdecode(self.read("HEAD")).strip().removeprefix(SYMBOLIC)

    @cached_property
    def packed(self) -> dict[str, str]:
        """The values of the refs that have no file of their own."""
        if not self.has_tables:
            return _unpacked(self.read("packed-refs"))
        found: dict[str, str] = {}
        for folder in {self._repo.shared, self._own}:
            files = self._from_tables(folder)
            loose = (n for n in files if n.startswith("refs/") or n in reftables.OPERATION_REFS)
            refs = _unpacked(files.get("packed-refs", b""))
            refs.update((name, os.fsdecode(files[name]).strip()) for name in loose)
            found |= {ref: refs[ref] for ref in refs if self._folder_of(ref) == folder}
        return found

    def tip(self, ref: str) -> str:
        """Return the object that a ref names, or an empty string. A commit's id names itself."""
        if not ref.startswith(("refs/", *reftables.OPERATION_REFS)):
            return ref
        return "" if (value := self.value(ref)).startswith(SYMBOLIC) else value

    def value(self, ref: str) -> str:
        """Like `tip`, but a symbolic ref gives `ref: ` and its target."""
        return os.fsdecode(self.read(ref)).strip() or self.packed.get(ref, "")

    @cached_property
    def stash(self) -> list[str]:
        return _stash_entries(self.read("logs/refs/stash"))

    def index(self) -> Entries:
        """Return the index's exact entries."""
        if not (data := self.read("index")):
            return {}
        with open(copy := self._repo.stage.scratch.name(), "wb") as sink:
            sink.write(data)
        return exact_index(self._repo, [""], {"GIT_INDEX_FILE": copy})


def _unpacked(listing: bytes) -> dict[str, str]:
    return {ref: tip for tip, ref in _PACKED.findall(os.fsdecode(listing))}


def _stash_entries(log: bytes) -> list[str]:
    """Return the entries of the stash's log, oldest first, each starting with its commit."""
    return [line.partition(" ")[2] for line in log.decode("latin-1").split("\n") if line]


def exact_index(repo: Repository, names: Collection[str], env: Env = None) -> Entries:
    """Return an index's exact entries for these names, and perhaps for others."""
    # Otherwise git would take the flag off each file that is in a sparse checkout's folder now.
    as_stored = ("-c", "sparse.expectFilesOutsideOfPatterns=true")
    listed = repo.git(*as_stored, "ls-files", "-svz", *entries.limit_to_paths(names), env=env)
    found = entries.parse_exact_index(listed)
    if empty := {name for name, entry in found.items() if entry.endswith(repo.empty_blob)}:
        how = ("--cached", "-z", "--name-only", "--ita-invisible-in-index", repo.empty_tree)
        real = repo.git("diff-index", *how, *entries.limit_to_paths(empty), env=env)
        found.update(dict.fromkeys(empty.difference(entries.split_nul(real)), INTENDED))
    return found


def index_like(record: Record, repo: Repository, names: Collection[str]) -> Entries:
    """Return the staged index's entries for some names, in the form that a record has them."""
    if record.is_observed and names:
        return {**exact_index(repo, names), **repo.staged.index}
    return Survey(repo, names, others=False).index


def without_tree(stage: Stage, own: str) -> Repository:
    """Open a git folder only to read its refs and index, wherever its working tree may be."""

    def read(folder: str, name: str) -> str:
        path = os.path.join(folder, name)
        return os.fsdecode(stage.view.read(path)) if stage.view.kind(path) == "file" else ""

    shared = os.path.normpath(os.path.join(own, read(own, "commondir").strip()))
    is_sha256 = re.search(r"(?im)^\s*objectformat\s*=\s*sha256", read(shared, "config"))
    return Repository(stage, own, own, shared, Layout(own, "sha256" if is_sha256 else "sha1"))
