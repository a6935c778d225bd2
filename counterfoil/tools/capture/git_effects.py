"""Describing differences inside `.git` by what they mean, as changes of the git backend."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from counterfoil.registry.observing import Found
from counterfoil.support.values import counted
from counterfoil.tools.capture.differences import Pair
from counterfoil.tools.capture.entries import Kept
from counterfoil.tools.capture.remote_refs import RemoteRefs
from counterfoil.tools.files.extension import Script
from counterfoil.tools.git import config_files, observed
from counterfoil.tools.git.backend import Git
from counterfoil.tools.git.git_state import OWN_REFS, SYMBOLIC, GitState
from counterfoil.tools.git.record import Kind, Record
from counterfoil.tools.git.repository import BRANCHES, OURS, REMOTES, TAGS, Repository
from counterfoil.tools.git.stashes import STASH
from counterfoil.tools.git_cli import entries, reftables
from counterfoil.tools.git_cli.entries import ABSENT, EntryChanges, short

_LISTED_OBJECTS = 1000


class OwnWork(NamedTuple):
    """What changed in a repository and has an effect already."""

    refs: set[str]
    staged: set[str]
    head: bool
    stash: bool


class GitEffects:
    """Works out the effects on one working tree. Raises `Failure` or `LostBlob`.

    `links` is the baseline's mirror of the objects. `is_amid` means that the command began,
    continued or ended an operation such as a rebase.
    """

    def __init__(
        self,
        repo: Repository,
        states: tuple[GitState, GitState],
        links: str,
        new_id: Callable[[], str],
        max_bytes: float,
        *,
        is_amid: bool,
    ) -> None:
        self._repo = repo
        self._old, self._new = states
        self._links = links
        self._new_id = new_id
        self._max_bytes = max_bytes
        self._is_amid = is_amid
        self._remotes = RemoteRefs(repo, *states)
        self.not_covered, self.remarks = self._remotes.not_covered, self._remotes.remarks
        self.refs: set[str] = set()
        """The refs that have been described."""
        self.changes_checkout = False
        """The index or HEAD has changed."""
        # This lets git read the objects that the command dropped.
        os.makedirs(info := os.path.join(repo.store.objects, "info"), exist_ok=True)
        os.makedirs(self._links, exist_ok=True)
        with open(os.path.join(info, "alternates"), "wb") as alternates:
            alternates.write(os.fsencode(self._links) + b"\n")

    def of(self, changed: Mapping[str, Pair], own: OwnWork) -> list[Found]:
        """Return the effects, given the changed files by name."""
        old, new, repo = self._old, self._new, self._repo
        is_outside = repo.stage.paths.root_of(repo.shared) is None
        is_linked = is_outside or repo.own != repo.shared
        names = changed_refs(changed, old, new)
        if not is_linked:
            self._remotes.sort({ref for ref in names if ref.startswith(REMOTES)} - own.refs)
        names = {ref for ref in names if not ref.startswith(REMOTES)}
        if is_linked:
            # The other refs may be another tree's work. To bring a deleted one back harms none.
            own_refs = (*OWN_REFS, *reftables.OPERATION_REFS)
            here = {ref for ref in names if ref in (old.head, new.head) or ref.startswith(own_refs)}
            names = here | {ref for ref in names if is_outside and not new.tip(ref)}
        names -= {STASH, *own.refs}
        tips = {n: (old.tip(n), new.tip(n)) for n in sorted(names) if not n.startswith(OURS)}
        moved = {ref: pair for ref, pair in tips.items() if pair[0] != pair[1]}
        self.refs = set(moved)
        index = self._index_changes(own.staged) if "index" in changed else {}
        is_switched = old.head != new.head and not own.head
        self.changes_checkout = bool(index) or is_switched
        described = list(self._records(moved, index, is_switched=is_switched))
        remotes = self._remotes
        if (remotes.undone or remotes.added) and not is_linked:
            record = self._record("tracking", tracking=remotes.undone, new_remotes=remotes.added)
            described.insert(0, (record, remotes.summary))
        if not (is_linked or own.stash) and old.stash != new.stash:
            described.append(self._stash())
        needed = self._left_behind([record for record, _ in described], index)
        drops = any(was and was.kept is Kept.LINKED and not now for was, now in changed.values())
        if dropped := sorted(self._dropped() - needed) if drops else []:
            record = self._record("objects", objects=dropped[:_LISTED_OBJECTS])
            described.append((record, f"Dropped {counted(len(dropped), 'unreachable object')}"))
        pack = self._pack({*needed, *dropped})
        return [self._found(record, summary, pack) for record, summary in described]

    def _record(self, kind: Kind, **fields: Any) -> Record:
        script, amid = Script(self._new_id()), self._is_amid
        return Record(kind, self._repo.top, script, is_observed=True, amid_operation=amid, **fields)

    def _index_changes(self, staged_by_us: set[str]) -> EntryChanges:
        old, new = self._old.index(), self._new.index()
        names = {name for name, _ in old.items() ^ new.items()} - staged_by_us
        return {name: (old.get(name, ABSENT), new.get(name, ABSENT)) for name in sorted(names)}

    def _records(
        self, moved: dict[str, tuple[str, str]], index: EntryChanges, *, is_switched: bool
    ) -> Iterator[tuple[Record, str]]:
        """Yield the records in an order that can be undone backwards: HEAD needs its branch."""
        was, head = self._old.head, self._new.head
        for ref in _in_the_way(moved):
            if ref == was and is_switched:
                # The branches cannot both exist, so HEAD goes from one to the other by a commit.
                yield self._switch(ref, was := moved[ref][0], {})
            yield self._ref(ref, *moved.pop(ref))
        current = None if is_switched else moved.pop(head, None)
        branches = {ref: pair for ref, pair in moved.items() if ref.startswith(BRANCHES)}
        for ref, (old, new) in branches.items():
            if new:
                yield self._branch(ref, old, new, {}) if old else self._ref(ref, old, new)
        if current and current[1]:
            yield self._branch(head, *current, index)
        elif is_switched:
            yield self._switch(was, head, index)
        elif index:
            summary = f"Changed what is staged for {counted(len(index), 'file')}"
            yield self._record("head", index=index), summary
        for ref, (old, new) in {**moved, **({head: current} if current else {})}.items():
            if not (ref.startswith(BRANCHES) and new):
                yield self._ref(ref, old, new)

    def _switch(self, was: str, head: str, index: EntryChanges) -> tuple[Record, str]:
        old, new = self._old.tip(was), self._new.tip(head)
        record = self._record("head", heads=(was, head), old=old, new=new, index=index)
        return record, f"Switched from {short(was)} to {short(head)}"

    def _branch(self, ref: str, old: str, new: str, index: EntryChanges) -> tuple[Record, str]:
        # A commit that came from a remote is no less ours to move back from.
        holders = self._repo.containing(new, REMOTES)
        known = [held for held in holders if not self._remotes.was_pushed(held)]
        record = self._record("commit", branch=ref, old=old, new=new, index=index, known=known)
        return record, f"Moved {short(ref)} from {short(old) or 'no commit'} to {short(new)}"

    def _ref(self, ref: str, old: str, new: str) -> tuple[Record, str]:
        kind: Kind = "branch" if ref.startswith(BRANCHES) else "ref"
        verb = "Moved" if old and new else "Created" if new else "Deleted"
        noun = "the branch " * ref.startswith(BRANCHES) + "the tag " * ref.startswith(TAGS)
        record = self._record(kind, branch=ref, old=old, new=new)
        if kind == "branch" and not old:
            settings = self._new.read("config")
            record.trackers = config_files.tracking_around(self._repo.stage, settings, ref)
        return record, f"{verb} {noun}{short(ref) if noun else ref}"

    def _stash(self) -> tuple[Record, str]:
        was, now = self._old.stash, self._new.stash
        counts = {"added": len({*now} - {*was}), "dropped": len({*was} - {*now})}
        what = " and ".join(f"{verb} {number}" for verb, number in counts.items() if number)
        return self._record("stash", stash=(was, now)), f"Changed the stash: {what}"

    def _left_behind(self, records: list[Record], index: EntryChanges) -> set[str]:
        """Return the objects that an undo needs and nothing refers to, which git may drop."""
        tips = {record.old for record in records}
        values = (old for record in records for old, _ in record.tracking.values())
        tips.update(value for value in values if not value.startswith(SYMBOLIC))
        tips.update(entry.partition(" ")[0] for entry in {*self._old.stash} - {*self._new.stash})
        found: set[str] = set()
        if tips := tips - {""}:
            how = ("--objects", "--no-object-names", "--ignore-missing", "--missing=allow-any")
            listed = self._repo.git(
                "rev-list", *how, "--stdin", "--not", "--all", stdin=_lines(tips)
            )
            found.update(listed.decode().split())
        committed = self._repo.entries(self._old.tip(self._old.head), index)
        only_staged = (
            version
            for name, (old, _) in index.items()
            if entries.inexact(old) != committed.get(name, ABSENT)
            for version in entries.versions_of(old) or [old]
        )
        blobs = (entries.object_of(old) for old in only_staged if not entries.is_submodule(old))
        return found.union(filter(None, blobs))

    def _dropped(self) -> set[str]:
        def ids(store: str) -> set[bytes]:
            alone = {"GIT_OBJECT_DIRECTORY": store, "GIT_ALTERNATE_OBJECT_DIRECTORIES": ""}
            how = ("--batch-all-objects", "--unordered", "--batch-check=%(objectname)")
            return set(self._repo.git("cat-file", *how, env=alone).split())

        real = os.path.join(self._repo.disk_shared, "objects")
        return {name.decode() for name in ids(self._links) - ids(real)}

    def _pack(self, ids: set[str]) -> str:
        if not ids:
            return ""
        limit = int(self._max_bytes)
        pack = self._repo.git(
            "pack-objects", "-q", "--stdout", stdin=_lines(ids), limit_bytes=limit + 1
        )
        if len(pack) <= limit:
            return self._repo.view.blobs.put(pack)
        self.not_covered.append(
            "The commits that this left on no branch are not saved: they are larger than "
            "`max_file`. They can be restored only until git drops them."
        )
        return ""

    def _found(self, record: Record, summary: str, pack: str) -> Found:
        repo = self._repo
        record.pack = pack
        staged = "".join(f"staged differently: {name}\n" for name in list(record.index)[:200])
        # The effect's id makes the text, and so the name of any ref that retains a commit, unique.
        record.show(f"{summary} ({record.effect})\n{staged}", repo.view.blobs)
        where = (
            ""
            if repo.top == repo.stage.paths.roots[0]
            else f" in {repo.stage.paths.name(repo.top)}"
        )
        resources = repo.resources((), *record.observed_parts)
        if record.kind == "tracking" and self._remotes.has_other_remotes:
            # If the settings stay, through a conflict or a choice, so must their remotes' refs.
            resources += (repo.stage.paths.resource(os.path.join(repo.shared, "config")),)
        change = record.change(summary + where, resources, None)
        return Found(observed.TOOL, Git.target, change)


def changed_refs(changed: Mapping[str, Pair], old: GitState, new: GitState) -> set[str]:
    """Return the refs whose values differ, given the names of the changed files."""
    names = {name for name in changed if name.startswith("refs/")}
    if any(name.startswith(("packed-refs", reftables.FOLDER)) for name in changed):
        names.update(ref for ref, _ in old.packed.items() ^ new.packed.items())
    return {ref for ref in names if old.value(ref) != new.value(ref)}


def _in_the_way(moved: Mapping[str, tuple[str, str]]) -> list[str]:
    """Return the deleted refs that had to go before a new one could be made, as `a` for `a/b`."""
    made = {ref for ref, (old, _) in moved.items() if not old}
    folders = {folder for ref in made for folder in entries.with_parents(ref)}
    gone = (ref for ref, (_, new) in moved.items() if not new)
    return [ref for ref in gone if ref in folders or entries.is_under(ref, made)]


def _lines(words: Iterable[str]) -> bytes:
    return "".join(f"{word}\n" for word in words).encode()
