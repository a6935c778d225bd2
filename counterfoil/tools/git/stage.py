"""What the prepared steps would do to repositories.

A stage consists of the files backend's view, staged refs and index entries, and a temporary folder
for the objects that the steps would write.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import BinaryIO

from counterfoil.registry.contract import Blobs
from counterfoil.registry.workspace import Workspace
from counterfoil.support.held_files import remove_tree
from counterfoil.support.paths import within
from counterfoil.tools.files.extension import MAX_MERGE_BYTES, Forecast, Paths, View
from counterfoil.tools.git_cli.entries import Entries
from counterfoil.tools.git_cli.program import Program
from counterfoil.tools.git_cli.reftables import Tables

_PREFIX = "counterfoil-git-"
_ABANDONED_AFTER_SECONDS = 24 * 3600


def sweep_scratch() -> None:
    """Remove the temporary folders of servers that were killed."""
    for folder in Path(gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if time.time() - folder.lstat().st_mtime > _ABANDONED_AFTER_SECONDS:
                remove_tree(folder)


class Scratch:
    """A temporary folder that is created when it is first needed."""

    def __init__(self) -> None:
        self._folder: TemporaryDirectory[str] | None = None
        self._path = ""
        self._numbers = count()

    def name(self) -> str:
        """Return an unused path in the folder."""
        if self._folder is None:
            self._folder = TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
            self._path = os.path.realpath(self._folder.name)
        return os.path.join(self._path, str(next(self._numbers)))

    def folder(self) -> str:
        os.mkdir(path := self.name())
        return path

    def holds(self, path: str) -> bool:
        return self._folder is not None and within(path, self._path)

    def close(self) -> None:
        if self._folder is not None:
            self._folder.cleanup()


class _ScratchSafeBlobs:
    """Blobs that copy files out of the scratch folder.

    A preview normally saves a file by remembering its path, but it is shown after the scratch
    folder has been removed.
    """

    def __init__(self, blobs: Blobs, scratch: Scratch) -> None:
        self.is_preview = blobs.is_preview
        self._blobs = blobs
        self._scratch = scratch

    def put(self, data: bytes) -> str:
        return self._blobs.put(data)

    def put_file(self, path: str) -> str:
        if not self._scratch.holds(path) or os.path.getsize(path) > MAX_MERGE_BYTES:
            return self._blobs.put_file(path)
        with open(path, "rb") as source:
            return self._blobs.put(source.read())

    def open(self, digest: str) -> BinaryIO:
        return self._blobs.open(digest)


@dataclass
class Checkout:
    """What is staged for one working tree."""

    head: str | None = None
    index: Entries = field(default_factory=dict)
    merge_is_dropped: bool = False


@dataclass
class Store:
    """What is staged for all the working trees of a repository."""

    objects: str
    refs: dict[str, str] = field(default_factory=dict)
    """The staged commit of each ref. An empty value means that the ref is deleted."""
    symbolic: dict[str, str] = field(default_factory=dict)
    """The staged values of symbolic remote-tracking refs."""
    stash: list[str] | None = None
    """The stash's entries, if a step changes them."""
    pushed: dict[str, dict[str, str]] = field(default_factory=dict)
    """The branches that staged pushes would move, by remote."""
    asked: dict[str, dict[str, str] | None] = field(default_factory=dict)
    """The branches that each remote reported to an undo, or `None` if it did not answer."""
    placeholders: set[str] = field(default_factory=set)
    """The commits that take the place of those that git has yet to make."""


@dataclass(frozen=True)
class Layout:
    """What git itself reports about a working tree."""

    hooks: str
    hash_name: str
    head: tuple[str, str] | None = None
    """HEAD's ref and commit when the stage was made. The same git command reports them."""


class Stage:
    """The staged state of all the repositories that one unit or one read touches."""

    def __init__(self, program: Program, workspace: Workspace, blobs: Blobs | None) -> None:
        self.program = program
        self.workspace = workspace
        self.scratch = Scratch()
        self.view = View(blobs and _ScratchSafeBlobs(blobs, self.scratch))
        self.paths = Paths(workspace, self.view)
        self.paths.checkouts.forecast = self._forecast
        self.checkouts: dict[str, Checkout] = {}
        self.stores: dict[str, Store] = {}
        self.layouts: dict[str, Layout] = {}
        self.settings: dict[str, dict[str, str]] = {}
        """Git's configuration, by each working tree's own git folder."""
        self.drafted: set[str] = set()
        """The commits that the same draft made in earlier units."""
        self.ancestry: dict[tuple[str, str], bool] = {}
        self.tables: dict[Tables, dict[str, bytes]] = {}
        """The files that git has turned refs in the reftable format into."""
        self._copies: dict[object, str] = {}
        self._deferred: list[Callable[[], object]] = []

    def reloaded(self) -> "Stage":
        """Return a stage of the disk as it is now. Only the staged objects carry over."""
        fresh = Stage(self.program, self.workspace, None)
        fresh.scratch, fresh.ancestry, fresh.tables = self.scratch, self.ancestry, self.tables
        fresh.layouts = {own: replace(layout, head=None) for own, layout in self.layouts.items()}
        fresh.settings = {
            own: settings
            for own, settings in self.settings.items()
            if not any(key.startswith("includeif.onbranch:") for key in settings)
        }
        fresh.view = View(self.view.blobs)
        fresh.paths = Paths(self.workspace, fresh.view)
        fresh.stores = {folder: Store(store.objects) for folder, store in self.stores.items()}
        return fresh

    def _forecast(self, own: str, shared: str) -> Forecast:
        """Tell the files backend which branch and refs its steps will find in a repository."""
        if not self.stores or (store := self.stores.get(self._read_at(shared))) is None:
            return Forecast()
        checkout = self.checkouts.get(disk_own := self._read_at(own))
        env = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": store.objects}
        if self.scratch.holds(disk_own):
            env["GIT_DIR"] = disk_own
        return Forecast(checkout.head if checkout else None, store.refs, env)

    def _read_at(self, folder: str) -> str:
        """Return where git has been reading one of its folders, without writing a copy."""
        copy = self._copies.get(self.view.handle(folder)) if self._copies else None
        return copy or self.view.origin(folder) or folder

    def defer(self, staging: Callable[[], object]) -> None:
        """Postpone staging work that only a later step or a read would need."""
        self._deferred.append(staging)

    def run_deferred(self) -> None:
        """Do the staging work that `defer` postponed."""
        while self._deferred:
            with self.view.attempt():
                self._deferred.pop(0)()
            self.paths.forget()

    def on_disk(self, folder: str) -> str:
        """Return where git can read one of its folders.

        A folder that is only staged is written out, as is one whose essentials are only staged.
        """
        if (origin := self.view.origin(folder)) and not any(
            self.view.kind(os.path.join(folder, name))
            for name in ("HEAD", "objects", "refs")
            if not os.path.lexists(os.path.join(origin, name))
        ):
            return origin
        if (key := self.view.handle(folder)) not in self._copies:
            self._copies[key] = self.copy(folder, self.view.walk(folder))
        return self._copies[key]

    def own_on_disk(self, own: str, shared: str) -> str:
        """Like `on_disk`, for a working tree's own git folder.

        A copy points to the shared folder.
        """
        if own == shared or ((origin := self.view.origin(own)) and not self.scratch.holds(origin)):
            return self.on_disk(own)
        if (key := self.view.handle(own)) not in self._copies:
            self._copies[key] = self.copy(own, self.view.walk(own))
            with open(os.path.join(self._copies[key], "commondir"), "wb") as pointer:
                pointer.write(os.fsencode(self.on_disk(shared)) + b"\n")
        return self._copies[key]

    def copy(self, top: str, paths: Iterable[str]) -> str:
        """Copy these paths under `top` from the view into a new temporary folder, and return it."""
        folder = self.scratch.folder()
        for path in paths:
            node, copy = self.view.node(path), os.path.join(folder, os.path.relpath(path, top))
            if node is None or node.kind == "special":
                continue
            os.makedirs(copy if node.kind == "folder" else os.path.dirname(copy), exist_ok=True)
            if node.kind == "link":
                os.symlink(node.content, copy)
            elif node.kind == "file":
                with self.view.open(path) as source, open(copy, "wb") as sink:
                    shutil.copyfileobj(source, sink)
                os.chmod(copy, 0o600 | ((node.mode or 0) & 0o100))
        return folder
