"""Conflicts that make an undo wrong even though nothing at its own paths is in the way.

Each check yields the conflicts that it finds, and none of them changes the view. `done` is always
the script of the effect that is being undone.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

from anyio import from_thread

from counterfoil.registry.contract import Later, LostBlob, Undo
from counterfoil.registry.errors import Conflict
from counterfoil.support.paths import portable, within
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.diffs import saved_contents
from counterfoil.tools.files.nodes import Node, is_moved_back, same_stamp
from counterfoil.tools.files.script import Op, Script
from counterfoil.tools.files.text import encodings, similarity
from counterfoil.tools.files.undo import caches
from counterfoil.tools.files.undo.finder import Finder

_LATER_FIRST = "Roll the later effect back first."

Found = Iterator[tuple[str, Conflict]]
"""Conflicts, each with the path that it is about. Its message starts with that path's name."""


class IndirectConflicts:
    """The checks for one undo.

    They must run on a worker thread, from which they query the ledger.
    """

    def __init__(self, paths: Paths, finder: Finder, step: Undo) -> None:
        self._paths = paths
        self._view = paths.view
        self._name = paths.name
        self._finder = finder
        self._step = step

    def moved_folders(self, done: Script) -> Iterator[tuple[str, str, Conflict]]:
        """Yield `(old path, new path, conflict)` for each moved folder with the effect's work."""
        for folder, identity in done.identities.items():
            if self._is_in_place(folder, identity):
                continue
            vacated = [path for path in done.vacated() if within(path, folder)]
            left = [op.path for op in done.ops if op.after and within(op.path, folder)]
            missing = [path for path in left if self._view.kind(path) is None]
            if not (vacated or missing):
                continue
            if (place := self._finder.folder(identity, folder)) in (None, folder):
                continue
            assert place is not None
            is_there = any(self._view.kind(place + path[len(folder) :]) for path in missing)
            # If a later effect moved the folder, `superseded_file` reports that.
            if vacated or (is_there and not self._placed_by_an_effect(place)):
                concerned = [path for path in done.subjects if within(path, folder)] or [folder]
                message = f"The folder {self._name(folder)} has been moved to {self._name(place)}."
                yield folder, place, self._conflict(message, *concerned)

    def _is_in_place(self, folder: str, identity: str) -> bool:
        """Whether a folder is still at its path.

        One that this rollback restores has no identity yet.
        """
        found = self._view.identity(folder)
        return found == identity or (found is None and self._view.kind(folder) == "folder")

    def superseded_file(self, done: Script) -> Found:
        """Detect a written file that a later effect has moved away or replaced.

        Undoing the write in whatever now has the name would leave the written file itself
        untouched.
        """
        for op in done.ops:
            if not op.writes_file or caches.is_cache(op.path):
                continue
            if not self._step.history.may_have_later_calls(self._paths.resource(op.path)):
                continue
            name, later = self._name(op.path), list(self._later_ops(op.path))
            if (place := self._moved_to(op.path, later)) != op.path:
                message = f"{name} has been moved to {self._name(place)}. {_LATER_FIRST}"
                forceable = op.before is not None or self._view.kind(place) is None
                yield op.path, self._conflict(message, op.path, place, forceable=forceable)
                continue
            if self._view.kind(op.path) and any(later_op.after is None for _, later_op in later):
                message = f"{name} has been replaced by another file. {_LATER_FIRST}"
                yield op.path, self._conflict(message, op.path)
            elif op.before is None and self._view.kind(op.path) and any(o.source for _, o in later):
                # Removing it would leave that move with nothing to take back.
                message = f"{name} has been moved away and back. {_LATER_FIRST}"
                yield op.path, self._conflict(message, op.path)

    def _moved_to(self, path: str, later: list[tuple[float, Op]], since: float = 0) -> str:
        for at, op in later:
            if at > since and op.after is None:
                break
            if at > since and op.source and within(path, op.source):
                place = op.path + path[len(op.source) :]
                return self._moved_to(place, list(self._later_ops(place)), at)
        return path

    def moved_file(self, done: Script) -> Found:
        """Detect a created file that is missing only because it was renamed."""
        duplicates = set(done.duplicates)
        for op in done.ops:
            if not (op.writes_file and op.before is None and op.after and op.after.size):
                continue
            if self._view.kind(op.path) is not None or caches.is_cache(op.path):
                continue
            if op.after.content in duplicates:
                continue
            for place in self._finder.files_like(op.after, op.path, self._step.of.sent_at):
                is_original = any(within(place, original) for original in done.originals.values())
                was_moved = any(
                    effect.recorded.tool == "move_file" for effect in self._later(place)
                )
                if not is_original and (was_moved or not self._placed_by_an_effect(place)):
                    message = (
                        f"{self._name(op.path)} seems to have been moved to {self._name(place)}. "
                        "Move it back, delete it, or keep this effect."
                    )
                    yield op.path, self._conflict(message, op.path, forceable=False)
                    break

    def edited_elsewhere(self, done: Script, undone: Callable[[str], bool]) -> Found:
        """Detect a created file that was renamed and then edited.

        `undone` says whether an effect of this rollback wrote a path.
        """
        for op in () if done.originals else done.ops:
            if not (op.writes_file and op.before is None and op.after):
                continue
            if op.after.size > similarity.COMPARED_BYTES or self._view.kind(op.path) is not None:
                continue
            with suppress(LostBlob):
                data = saved_contents(op.after, self._view.blobs)
                for place in self._finder.texts_like(data, op.path, self._step.of.sent_at):
                    if not undone(place) and not self._placed_by_an_effect(place):
                        message = (
                            f"{self._name(op.path)} is gone, but much of its text is in "
                            f"{self._name(place)}, so it may have been renamed and edited."
                        )
                        yield op.path, self._conflict(message, op.path)
                        break

    def only_copy(self, done: Script) -> Found:
        """Detect a copy whose original is gone, so that removing the copy would lose data."""
        for copy, original in done.originals.items():
            for op in done.ops:
                if not (op.writes_file and op.after and op.after.size and within(op.path, copy)):
                    continue
                if self._view.kind(op.path) != "file" or caches.is_cache(op.path):
                    continue
                source = original + op.path[len(copy) :]
                if self._survives(done, source, op.path, op.after):
                    continue
                later = [effect for effect in self._later(source) if not effect.planned]
                # A file that a rollback removed was an agent's work, not someone's original.
                if later and later[-1].undoes and later[-1].recorded.tool != "delete_path":
                    continue
                how = "replaced" if self._view.kind(source) else "deleted"
                message = (
                    f"{self._name(op.path)} may now be the only copy: its original, "
                    f"{self._name(source)}, has been {how}."
                )
                concerned = op.path, *[source] * bool(later)
                yield op.path, self._conflict(message, *concerned, remains=True)

    def _survives(self, done: Script, source: str, copy: str, copied: Node) -> bool:
        """Whether the original of a copy still exists, perhaps edited or moved."""
        view = self._view
        for folder, identity in done.identities.items():
            if within(source, folder) and view.kind(source) is None:
                source = (self._finder.folder(identity, folder) or folder) + source[len(folder) :]
        if view.kind(source) == "file":
            if view.digest(source) == copied.content:
                return True
            old = encodings.decode_start(view.read_start(copy, similarity.SAMPLED_BYTES))
            if old is not None and self._is_edited_text(source, similarity.sample(old)):
                return True
        others = self._finder.files_like(copied, source, self._step.of.sent_at)
        return any(not within(other, top) for other in others for top in done.originals)

    def replaced(self, done: Script) -> Found:
        """Detect a move whose destination no longer holds what was moved there."""
        for op in done.ops:
            if op.source is None or op.after is None:
                continue
            current, occupant = self._view.node(op.path), self._view.node(op.source)
            if current is None or current.kind != op.after.kind:
                continue
            if self._is_same(done, op, current) and not self._has_a_stand_in(op.path):
                continue
            if occupant is not None and is_moved_back(occupant, op.after, alone=False):
                continue
            name, later = (
                self._name(op.path),
                [later_op for _, later_op in self._later_ops(op.path)],
            )
            if any(later_op.before is None or later_op.after is None for later_op in later):
                message = f"{name} is no longer what was moved there. {_LATER_FIRST}"
                yield op.path, self._conflict(message, op.path, forceable=False)
                continue
            last = later[-1].after if later else None
            if last and last.kind == "file" and last.content == self._view.digest(op.path):
                continue
            if not self._is_edited(done, op, current):
                message = (
                    f"{name} has been replaced or changed since, and may not be what was moved "
                    f"there from {self._name(op.source)}."
                )
                yield op.path, self._conflict(message, op.path)

    def _has_a_stand_in(self, path: str) -> bool:
        """Whether later calls have taken a file away, and put another in its place."""
        if not self._step.history.may_have_later_calls(self._paths.resource(path)):
            return False
        later = list(self._later_ops(path))
        ops = [op for _, op in later if path in (op.path, op.source)]
        has_gone = self._moved_to(path, later) != path or any(op.after is None for op in ops)
        return has_gone and bool(ops) and ops[-1].path == path and ops[-1].after is not None

    def _is_same(self, done: Script, op: Op, current: Node) -> bool:
        assert op.after is not None
        if current.kind == "link":
            return current.content == op.after.content
        if current.kind == "folder":
            identity = done.identities.get(op.path)
            return bool(identity) and self._view.identity(op.path) == identity
        if op.after.content:
            return current.size == op.after.size and self._view.digest(op.path) == op.after.content
        # A file that this rollback restores has no inode yet.
        return same_stamp(current._replace(inode=op.after.inode), op.after)

    def _is_edited(self, done: Script, op: Op, current: Node) -> bool:
        # The first release stored no samples. An empty sample matches any text.
        sample = done.samples.get(op.path, [])
        if sample is None or current.kind not in ("file", "folder"):
            return False
        if current.kind == "folder":
            return similarity.shares(self._view.listing(op.path), sample)
        return self._is_edited_text(op.path, sample)

    def _is_edited_text(self, path: str, sample: list[int]) -> bool:
        now = encodings.decode_start(self._view.read_start(path, similarity.COMPARED_BYTES))
        return now is not None and similarity.resembles(now, sample)

    def was_removed_by_an_undo(self, folder: str) -> bool:
        """Whether the last effect on a missing folder was an undo of the folder's creation.

        Nobody has moved such a folder, so its absence is no conflict.
        """
        for effect in reversed(self._later(folder)):
            if not effect.recorded.undo:
                return False
            script = Script.from_json(effect.recorded.undo)
            if ops := [op for op in script.ops if folder in (op.path, op.source)]:
                # An undo that also creates something may be moving the folder back by copying it.
                creates = any(op.before is None and op.source is None for op in script.ops)
                return script.takes_back and ops[-1].after is None and not creates
        return False

    def _later(self, path: str, *, with_own_redo: bool = True) -> list[Later]:
        """Return the later effects at, in or above a path that have not been undone.

        If the effect has been redone, only those after the redo count.
        """
        standing: list[Later] = []
        makers, removers = {self._step.of.effect}, set[str]()
        for effect in from_thread.run(self._step.history.later, [self._paths.resource(path)]):
            if effect.undoes in makers:
                removers.add(effect.recorded.effect)
            elif effect.undoes in removers:
                makers.add(effect.recorded.effect)
                if effect.stands:
                    standing.clear()
                if not with_own_redo:
                    continue
            if effect.stands:
                standing.append(effect)
        return standing

    def _later_ops(self, path: str) -> Iterator[tuple[float, Op]]:
        """Yield `(time, op)` for what later calls did to a path or to a folder above it.

        Calls that this rollback also undoes are left out. So are those that stand only in other
        parts, since an undo has put this path back.
        """
        later = [effect for effect in self._later(path) if effect.recorded.undo]
        put_back = {
            undo.undoes
            for undo in later
            if undo.undoes
            if any(
                op.path == path and op.before is None
                for op in Script.from_json(undo.recorded.undo).ops
            )
        }
        for effect in later:
            if effect.planned or effect.undoes or effect.recorded.effect in put_back:
                continue
            for op in Script.from_json(effect.recorded.undo).ops:
                if within(path, op.path) or (op.source and within(path, op.source)):
                    yield effect.recorded.sent_at, op

    def _placed_by_an_effect(self, path: str) -> bool:
        """Whether another effect put something at a path. A redo of this one is not another."""
        others = self._later(path, with_own_redo=False)
        keys = (key for effect in others for key, _ in effect.resources)
        return any(f"{portable(path)}/".startswith(f"{key}/") for key in keys)

    def _conflict(
        self, message: str, *paths: str, forceable: bool = True, remains: bool = False
    ) -> Conflict:
        resources = list(map(self._paths.resource, paths))
        return Conflict(message, resources, forceable=forceable, remains=remains)
