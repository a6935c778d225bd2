"""Reading a repository's HEAD, refs, stash and index as one of two scans saw them."""

import os
import re
from collections.abc import Callable
from functools import cached_property

from counterfoil.registry.contract import LostBlob
from counterfoil.tools.capture.baseline import Baseline
from counterfoil.tools.capture.entries import Entry, Kept
from counterfoil.tools.git.observed import stash_entries
from counterfoil.tools.git.repository import Repository
from counterfoil.tools.git_cli import entries
from counterfoil.tools.git_cli.entries import INTENDED, Entries

_PACKED = re.compile(r"(?m)^([0-9a-f]{40,64}) (\S+)$")
_UNFINISHED = (
    *("rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"),
    *("sequencer", "BISECT_LOG"),
)


class GitState:
    """One side of a comparison. Its methods raise `LostBlob` if a file was not saved."""

    def __init__(
        self, repo: Repository, baseline: Baseline, entry_at: Callable[[str], Entry | None]
    ) -> None:
        self._repo = repo
        self._baseline = baseline
        self._entry_at = entry_at

    def _entry(self, name: str) -> Entry | None:
        return self._entry_at(os.path.join(self._repo.own, *name.split("/")))

    def read(self, name: str) -> bytes:
        """Return the contents of a file in the git folder, or none if it is not there."""
        entry = self._entry(name)
        if entry is None or entry.node.kind == "folder":
            return b""
        if entry.kept is Kept.IN_LEDGER:
            with self._repo.view.blobs.open(entry.node.content) as source:
                return source.read()
        if entry.kept is not Kept.COPY:
            raise LostBlob("missing")
        return self._baseline.read(entry)

    @cached_property
    def head(self) -> str:
        return os.fsdecode(self.read("HEAD")).strip().removeprefix("ref: ")

    @cached_property
    def packed(self) -> dict[str, str]:
        return {ref: tip for tip, ref in _PACKED.findall(os.fsdecode(self.read("packed-refs")))}

    def tip(self, ref: str) -> str:
        """Return the object that a ref names, or an empty string. A commit's id names itself."""
        if not ref.startswith("refs/"):
            return ref
        loose = os.fsdecode(self.read(ref)).strip()
        return "" if loose.startswith("ref:") else loose or self.packed.get(ref, "")

    @cached_property
    def stash(self) -> list[str]:
        return stash_entries(self.read("logs/refs/stash"))

    @property
    def is_amid_operation(self) -> bool:
        return any(map(self._entry, _UNFINISHED))

    def index(self) -> tuple[Entries, set[str]]:
        """Return the index's entries, and the unmerged names, which are given our own side."""
        if not (data := self.read("index")):
            return {}, set()
        repo = self._repo
        with open(copy := repo.stage.scratch.name(), "wb") as sink:
            sink.write(data)
        using, found, unmerged = {"GIT_INDEX_FILE": copy}, Entries(), set[str]()
        for row in entries.split_nul(repo.git("ls-files", "-sz", env=using)):
            about, name = row.split("\t", 1)
            if about[-1] != "0":
                unmerged.add(name)
            if about[-1] in "02":
                found[name] = about[:-2]
        if empty := {name for name, entry in found.items() if entry.endswith(repo.empty_blob)}:
            how = ("--cached", "-z", "--name-only", "--ita-invisible-in-index", repo.empty_tree)
            real = repo.git("diff-index", *how, *entries.limit_to_paths(empty), env=using)
            found.update(dict.fromkeys(empty.difference(entries.split_nul(real)), INTENDED))
        return found, unmerged
