"""A change to a repository, as stored in its intent and its receipt. It is also the undo data."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Literal

from counterfoil.registry.contract import (
    AlreadyDone,
    Blobs,
    Change,
    LostBlob,
    Outcome,
    PolicyFacts,
    Verdict,
)
from counterfoil.registry.errors import check_format
from counterfoil.registry.resources import Resource
from counterfoil.registry.tool import EffectClass
from counterfoil.support.values import Json, encodable, fingerprint
from counterfoil.tools.files.extension import Script
from counterfoil.tools.git_cli.entries import Entries, EntryChanges

FORMAT = 1

Kind = Literal[
    "commit",
    "branch",
    "switch",
    "merge",
    "worktree",
    "push",
    "head",
    "ref",
    "stash",
    "objects",
    "tracking",
]


@dataclass
class Record:
    """One git effect. The names of the fields are the keys of the stored data.

    An undo has the same `kind` as the effect that it undoes, so a redo is worked out in the same
    way.
    """

    kind: Kind
    top: str
    """The top folder of the working tree."""
    script: Script
    """The changes to files.

    For a call, git makes them, and this is the forecast with its copies.
    """
    is_undo: bool = False
    branch: str = ""
    """The ref that moves, if any."""
    old: str = ""
    new: str = ""
    """`old` and `new` are the commits before and after, or empty if none. See `makes_commit`."""
    makes_commit: bool = False
    """Whether `new` is unknown or a placeholder until the receipt.

    The reflog has the real commit.
    """
    message: str = ""
    """The message of the commit that the effect makes, if it makes one."""
    heads: tuple[str, str] | None = None
    """HEAD before and after, if the effect switches it."""
    index: EntryChanges = field(default_factory=dict)
    carried: EntryChanges = field(default_factory=dict)
    """The paths whose files change from one commit's version to another's."""
    staged: dict[str, str] = field(default_factory=dict)
    """The digests of the saved copies of contents that only the index held, by object id."""
    is_staged_apart: bool = False
    """Whether the commit needs a separate index, because `git commit --only` cannot make it."""
    protected: list[str] = field(default_factory=list)
    """The changed paths that no file tool may change. A person has to approve these."""
    concerns: list[str] = field(default_factory=list)
    """The names of the concerns that were reported to policy."""
    merging: str = ""
    """The commit that is merged in, or whose unfinished merge is dropped."""
    known: list[str] = field(default_factory=list)
    """The remote-tracking branches that already contained `new` before this effect."""
    worktree: tuple[str, str] | None = None
    """The path of a linked working tree, and its folder inside the repository."""
    adds_worktree: bool = False
    seeded: Entries = field(default_factory=dict)
    """The entries of the files that hooks wrote in the new working tree."""
    remote: tuple[str, str, str] | None = None
    """The remote's name, its address without credentials, and the ref there."""
    residue: list[str] = field(default_factory=list)
    """What hooks did that no undo reverses."""
    shown: str = ""
    """The digest of the saved preview."""

    # The rest are for what a command did. See `observed.py`.
    is_observed: bool = False
    amid_operation: bool = False
    """The command began, continued or ended an operation such as a rebase."""
    pack: str = ""
    """The digest of a saved pack with the objects that an undo needs, and git may have dropped."""
    stash: tuple[list[str], list[str]] | None = None
    """The stash's entries before and after."""
    objects: list[str] = field(default_factory=list)
    """The ids of dropped objects that nothing referred to."""
    left_out: list[str] = field(default_factory=list)
    """The names whose files a sparse checkout did not write."""
    tracking: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The values of remote-tracking refs before and after."""
    new_remotes: dict[str, str] = field(default_factory=dict)
    """The remotes that were added, each with its earlier name if it was renamed."""
    trackers: list[str] = field(default_factory=list)
    """The branches that already tracked a new one, with itself if it was made to track any."""

    @property
    def effect(self) -> str:
        return self.script.effect

    @property
    def is_idle(self) -> bool:
        """Whether the record changes nothing."""
        moves = self.branch or self.heads or self.script.ops or self.merging or self.remote
        if self.stash or self.objects or self.tracking or self.new_remotes:
            return False
        return not moves and all(before == after for before, after in self.index.values())

    @property
    def observed_parts(self) -> list[str]:
        """The refs that a command's effect is about, with `HEAD` and `index` if it changed them."""
        parts: dict[str, object] = {
            self.branch: self.branch,
            "HEAD": self.heads,
            "refs/stash": self.stash,
        }
        parts["refs/objects"] = bool(self.objects)
        parts["refs/remotes"] = bool(self.tracking or self.new_remotes)
        return [part for part, is_changed in parts.items() if is_changed] + ["index"] * bool(
            self.index
        )

    def blobs(self) -> tuple[str, ...]:
        return (*self.script.blobs(), *self.staged.values(), *filter(None, [self.shown, self.pack]))

    def to_json(self) -> Json:
        return {"format": FORMAT, **vars(self), "script": self.script.to_json()}

    @classmethod
    def from_json(cls, data: Json) -> "Record":
        check_format(data["format"], FORMAT)
        held = {spec.name: data[spec.name] for spec in fields(cls) if spec.name in data}
        for name in ("heads", "worktree", "remote"):
            held[name] = held[name] and tuple(held[name])
        for name in ("index", "carried", "tracking"):
            held[name] = {path: tuple(pair) for path, pair in held.get(name, {}).items()}
        return cls(**{**held, "script": Script.from_json(data["script"])})

    def show(self, text: str, blobs: Blobs) -> None:
        """Save the text of the preview."""
        self.shown = blobs.put(encodable(text).encode())

    def preview(self, blobs: Blobs) -> str:
        """Return the text of the saved preview."""
        try:
            with blobs.open(self.shown) as source:
                return source.read().decode()
        except LostBlob as lost:
            return f"Its preview is {lost}.\n"

    def change(
        self,
        summary: str,
        resources: Iterable[Resource],
        basis: Json,
        result: Json = None,
        residue: Iterable[str] = (),
    ) -> Change:
        """Describe the record to the engine.

        `basis` must not name a commit that an earlier step makes, because its real id will differ.
        """
        nodes = (op.after or op.before for op in self.script.ops)
        size = sum(node.size for node in nodes if node)
        if self.protected:
            others = len(self.protected) - 1
            summary += f", changing the protected {self.protected[0]}"
            summary += f" and {others:,} more" * bool(others)
        return Change(
            effect=self.effect,
            effect_class=EffectClass.IRREVERSIBLE if self.remote else EffectClass.REVERSIBLE,
            summary=encodable(summary),
            resources=tuple(resources),
            undo=self.to_json(),
            blobs=self.blobs(),
            result=result,
            residue=tuple(map(encodable, residue)),
            basis=fingerprint([self.top, basis]),
            measures={"files": len(self.index), "bytes": size},
            already_done=AlreadyDone.of(wholly=self.is_idle),
            # Git keeps the versions that it replaces, except staged ones and those a hook rewrites.
            supersedes=(*self.staged.values(), *self._replaced_by_hooks()),
            waits=True,
            ends_unit=True,
            policy=PolicyFacts(protected=len(self.protected)),
        )

    def _replaced_by_hooks(self) -> Iterable[str]:
        rewritten = self.script.ops if self.kind == "commit" else ()
        return (op.before.content for op in rewritten if op.before and op.before.kind == "file")

    def outcome(
        self, verdict: Verdict, evidence: str, result: Json = None, residue: Iterable[str] = ()
    ) -> Outcome:
        """Return an outcome that stores this record as the undo data."""
        notes = tuple(map(encodable, residue))
        return Outcome(verdict, encodable(evidence), result, self.to_json(), self.blobs(), notes)
