"""A change to files, written as a list of primitive operations. It is also the undo data."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from counterfoil.registry.contract.core import Verb
from counterfoil.registry.errors import check_format
from counterfoil.support.paths import within
from counterfoil.support.values import Json
from counterfoil.tools.files.nodes import Node

FORMAT = 1
_ALWAYS = {"effect", "subjects", "ops", "dates", "prior_dates"}

T = TypeVar("T")


class Op(NamedTuple):
    """One operation on one path.

    It creates (no `before`), removes (no `after`), rewrites a file (both) or moves (`source`).
    """

    path: str
    before: Node | None
    after: Node | None
    source: str | None = None
    """For a move: the path that `after` comes from, with everything in it."""
    twin: str | None = None
    """For a new hard link: the path of the existing file."""

    @property
    def writes_file(self) -> bool:
        return self.source is None and self.after is not None and self.after.kind == "file"


class Checkout(NamedTuple):
    """The state of a git working tree at the time when a change was made in it."""

    head: str
    """The branch's full name, or a commit's id if HEAD is detached."""
    index_stamp: str
    """A value that changes whenever the index is written."""
    has_git_tools: bool


class Restaged(NamedTuple):
    """A change to one entry of git's index."""

    old: str
    new: str
    saved: str
    """The digest of the saved copy of the new entry's contents, if git does not have them yet."""


class Net(NamedTuple):
    """The one write that carries out several undos of a file."""

    op: Op
    effect: str
    """The undo that makes the write."""
    undos: int


@dataclass
class Script:
    """The ops of one effect, in order. Its undo is a script of the opposite ops, last first.

    The names of the fields are the keys of the stored undo data, so they cannot be renamed.
    """

    effect: str
    subjects: list[str] = field(default_factory=list)
    """The paths that the change is about. Every op is at or under one of them."""
    ops: list[Op] = field(default_factory=list)
    dates: dict[str, int] = field(default_factory=dict)
    """Modification times to set once all the ops have run, by path."""
    prior_dates: dict[str, int] = field(default_factory=dict)
    """The modification times that the removed folders had."""
    chmods: dict[str, Sequence[int]] = field(default_factory=dict)
    """The old and the new mode, by path. Modes are set once all the ops have run."""
    is_observed: bool = False
    """Whether a command made the change, and so could reach paths that no tool may write."""
    takes_back: bool = False
    """Whether the script undoes a call. False for a call and for a redo."""
    restaged: dict[str, dict[str, Restaged]] = field(default_factory=dict)
    """What an undo changes in git's index, by working tree and then by git's name for the path."""
    caches: list[str] = field(default_factory=list)
    """The cache files that an undo also removes. A redo does not restore them."""
    net: Net | None = None
    """If set, this is what happens on the disk, and `ops` is only the undo's share in it."""
    overwritten: list[str] = field(default_factory=list)
    """The paths at which a forced undo overwrites later work."""
    taken: list[list[int]] = field(default_factory=list)
    """If an effect is undone in parts: each path that this undo took back, as its index in
    `Layout.paths`, followed by the numbers of the hunks if it took only those."""

    # The next fields describe the surroundings, so that an undo can tell what has changed since.
    checkouts: dict[str, Checkout] = field(default_factory=dict)
    identities: dict[str, str] = field(default_factory=dict)
    """The identities of the folders that the script works in, creates, moves or copies from."""
    modes: dict[str, int] = field(default_factory=dict)
    """The modes of the folders above what the script removes or moves away."""
    emptied: list[str] = field(default_factory=list)
    """The folders that the script leaves empty."""
    originals: dict[str, str] = field(default_factory=dict)
    """The source of each copy, by the copy's path."""
    duplicates: list[str] = field(default_factory=list)
    """The digests of new files whose contents the same unit also wrote to another path."""
    samples: dict[str, list[int] | None] = field(default_factory=dict)
    """A sample of the words or names in what is moved, by destination. `None` for a binary file."""
    git_folders: dict[str, str] = field(default_factory=dict)
    """For each `.git` file that a command removed: the git folder that it led to, if any."""
    is_loaded: bool = False
    """Whether the script was known, when prepared, to change a file that a program would run."""

    def take_back(self, done: "Script", subjects: Iterable[str]) -> None:
        """Begin this script as the undo of another."""
        self.takes_back = not done.takes_back
        self.is_observed, self.is_loaded = done.is_observed, done.is_loaded
        self.originals = dict(done.originals)
        self.subjects += [path for path in subjects if path not in self.subjects]

    def on_disk(self) -> "Script":
        """Return the script that is really applied, which may stand for other effects too."""
        if self.net is None:
            return self
        return replace(self, effect=self.net.effect, ops=[self.net.op], net=None)

    def scratch(self, index: int) -> str:
        """Return the temporary path at which an op builds its node.

        The path follows from the recorded intent, so it can be cleaned up after a crash.
        """
        folder = self.ops[index].path.rpartition(os.sep)[0]
        return f"{folder}{os.sep}.counterfoil-{self.effect}-{index}.tmp"

    def aside(self, index: int) -> str:
        """Return the `.swp` path of the op at `index`.

        A new file waits there until it is swapped in, and a replaced one until it is discarded.
        """
        return f"{self.scratch(index).removesuffix('.tmp')}.swp"

    def vacated(self) -> list[str]:
        """Return the subjects that the script removes or moves away, and an undo must put back."""
        gone = {op.source or op.path for op in self.ops if op.source or op.after is None}
        return [path for path in self.subjects if path in gone and path not in self.caches]

    def verb(self) -> Verb:
        """Say in plain words what the script does, as an undo. Caches and folders count last."""
        ops = [op for op in self.ops if op.path not in self.caches]
        if any(op.source for op in ops):
            return "move back"
        files = [op for op in ops if (node := op.after or op.before) and node.kind != "folder"]
        sides = {(op.before is not None, op.after is not None) for op in files or ops}
        if sides == {(False, True)}:
            return "put back"
        return "remove" if sides == {(True, False)} else "revert"

    def before(self) -> dict[str, Node]:
        """Return the nodes that the ops remove or rewrite, by path."""
        return {op.path: op.before for op in self.ops if op.before}

    def after(self) -> dict[str, Node]:
        """Return the nodes that the ops leave, by path."""
        return {op.path: op.after for op in self.ops if op.after}

    def superseded(self) -> tuple[str, ...] | None:
        """Return the digests of the rewritten contents, or `None` if it removes or empties a path.

        Moving by copying does not count as removing, and neither does undoing a call.
        """
        arrived = {node[:2] for node in self.after().values()}
        rewritten = []
        for _, before, after, *_ in self.ops:
            if before and after and (after.size or self.takes_back):
                rewritten.append(before.content)
            elif before and before[:2] not in arrived and not self.takes_back:
                return None
        return tuple(dict.fromkeys(rewritten))

    def blobs(self) -> tuple[str, ...]:
        """Return the digests of all the saved copies that the script refers to."""
        ops = [*self.ops, self.net.op] if self.net else self.ops
        nodes = (node for op in ops if op.source is None for node in (op.before, op.after))
        files = (node.content for node in nodes if node and node.kind == "file")
        staged = (change.saved for changes in self.restaged.values() for change in changes.values())
        return tuple(dict.fromkeys((*files, *filter(None, staged))))

    def relocated(self, moved: Mapping[str, str]) -> "Script":
        """Return the same script with its paths translated. `moved` maps old paths to new ones."""

        def to(path: str) -> str:
            old = max((source for source in moved if within(path, source)), key=len, default=None)
            return path if old is None else moved[old] + path[len(old) :]

        ops = [
            Op(to(path), before, after, source and to(source), twin and to(twin))
            for path, before, after, source, twin in self.ops
        ]

        def rekeyed(by_path: dict[str, T]) -> dict[str, T]:
            return {to(path): value for path, value in by_path.items()}

        return replace(
            self,
            subjects=list(map(to, self.subjects)),
            ops=ops,
            dates=rekeyed(self.dates),
            prior_dates=rekeyed(self.prior_dates),
            chmods=rekeyed(self.chmods),
            caches=list(map(to, self.caches)),
            checkouts=rekeyed(self.checkouts),
            identities=rekeyed(self.identities),
            modes=rekeyed(self.modes),
            emptied=list(map(to, self.emptied)),
            originals={to(copy): to(original) for copy, original in self.originals.items()},
            samples=rekeyed(self.samples),
            git_folders={to(pointer): to(folder) for pointer, folder in self.git_folders.items()},
            net=None,
        )

    def to_json(self) -> Json:
        # Ops and nodes are stored as arrays in field order, so fields are only ever appended.
        held = {name: value for name, value in vars(self).items() if value or name in _ALWAYS}
        return {"format": FORMAT, **held}

    @classmethod
    def from_json(cls, data: Json) -> "Script":
        check_format(data["format"], FORMAT)
        script = cls(**{name: data[name] for name in data.keys() & cls.__dataclass_fields__})
        script.ops = [_op_from(*stored) for stored in data["ops"]]
        if script.net:
            op, *rest = data["net"]
            script.net = Net(_op_from(*op), *rest)
        script.checkouts = {top: Checkout(*stored) for top, stored in script.checkouts.items()}
        script.restaged = {
            top: {name: Restaged(*stored) for name, stored in changes.items()}
            for top, changes in script.restaged.items()
        }
        return script


def _op_from(path: str, before: Json, after: Json, *rest: str | None) -> Op:
    return Op(path, before and Node(*before), after and Node(*after), *rest)
