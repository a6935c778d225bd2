"""Keeping track of which parts of an effect an undo takes back, and which it leaves."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from counterfoil.registry.contract import Parts
from counterfoil.registry.errors import Conflict, Left
from counterfoil.support.paths import portable
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.nodes import Node
from counterfoil.tools.files.script import Op, Script
from counterfoil.tools.files.undo.edited_text import EditedText
from counterfoil.tools.files.undo.layout import Layout

_MODE = 0
"""Among the numbers of a file's hunks, this stands for the change to its mode."""


class Division:
    """Starts from what was chosen and what was undone before. Conflicts then leave more."""

    def __init__(self, paths: Paths, done: Script, chosen: Parts) -> None:
        self.done = done
        self.chosen = chosen
        self._paths = paths
        self._texts: dict[str, EditedText | None] = {}
        self._gone: set[str] = set()
        self._gone_hunks: defaultdict[str, set[int]] = defaultdict(set)
        self._left: dict[str, Left] = {}
        self._left_hunks: defaultdict[str, dict[int, Left]] = defaultdict(dict)
        self._forced_texts: set[str] = set()
        self._note_earlier_undos()
        if chosen.kept:
            self._leave_what_is_kept()

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.done)

    def relocated(self, folder: str, place: str) -> "Division":
        """Return the same choices for the work as it is after a folder was moved."""
        old, new = portable(folder), portable(place)

        def follow(keys: Iterable[str]) -> set[str]:
            return {
                new + key[len(old) :] if f"{key}/".startswith(f"{old}/") else key for key in keys
            }

        chosen = self.chosen._replace(
            kept=follow(self.chosen.kept), named=follow(self.chosen.named)
        )
        return Division(self._paths, self.done.relocated({folder: place}), chosen)

    def _note_earlier_undos(self) -> None:
        for earlier in self.chosen.undone:
            if earlier.undo is None:
                message = "The record of which parts have been undone already is lost."
                raise Conflict(message, forceable=False)
            for index, *numbers in Script.from_json(earlier.undo).taken:
                path = self.layout.paths[index]
                if not numbers:
                    self._gone.add(path)
                    continue
                self._gone_hunks[path].update(numbers)
                if not self._standing(path):
                    self._gone.add(path)

    def _leave_what_is_kept(self) -> None:
        resource = self._paths.resource
        hunks = {key.rpartition("/#")[0] for key in self.chosen.kept}
        moved = [op.source for op in self.done.ops if op.source]
        for path, part in (*self.layout.part_at.items(), *((at, at) for at in moved)):
            if path in self._gone or part in self._gone:
                continue
            if self.chosen.keeps(file := resource(path)):
                self.leave(part)
            elif file.key in hunks and (text := self._text(part)):
                kept = {at for at, hunk in text.hunks.items() if self.chosen.keeps(hunk)}
                named = {at for at, hunk in text.hunks.items() if hunk.key in self.chosen.named}
                for group in filter(named.isdisjoint, self._groups(part)):
                    for at in () if kept.isdisjoint(group) else group:
                        self._left_hunks[part][at] = Left(text.hunks[at], blocks=False)

    def _text(self, part: str) -> EditedText | None:
        if part not in self._texts:
            self._texts[part] = self.layout.text_at(part, self._paths, self._paths.view.blobs)
        return self._texts[part]

    def _standing(self, part: str) -> set[int]:
        """Return the hunks that no earlier undo took back."""
        text = self._text(part)
        return text.hunks.keys() - self._gone_hunks.get(part, ()) if text else set()

    def _to_undo(self, part: str) -> set[int]:
        return self._standing(part).difference(self._left_hunks.get(part, ()))

    def _groups(self, part: str) -> list[list[int]]:
        text, wanted = self._text(part), self._to_undo(part)
        return [group for group in (text.groups() if text else ()) if wanted.issuperset(group)]

    @cached_property
    def _parts_within(self) -> dict[str, list[str]]:
        """For each folder that holds parts: those that are still in place."""
        within = defaultdict(list)
        for part in self.layout.parts:
            for folder in () if part in self._gone else self.layout.folders_above(part):
                within[folder].append(part)
        return within

    def _parts_for(self, path: str) -> Sequence[str]:
        """Return the parts that cannot be undone without a path."""
        if path in self.layout.part_at:
            return [self.layout.part_at[path]]
        if path in self.layout.ops:
            return self._parts_within.get(path) or [path]
        return [part for part in self.layout.parts if part not in self._gone]

    def forces(self, path: str) -> bool:
        """Whether the later work at a path is to be overwritten."""
        if not self.chosen.forced:
            return False
        forces, resource = self.chosen.forces, self._paths.resource
        is_named = path in self._forced_texts or forces(resource(path))
        wanted = [part for part in self._parts_for(path) if part not in self._left]
        return is_named or (bool(wanted) and all(forces(resource(part)) for part in wanted))

    def leave(self, path: str, reason: str | None = None, *, forceable: bool = True) -> None:
        """Leave the parts at or in a path, because of a conflict or else because they are kept."""
        for part in self._parts_for(path):
            why = reason
            if reason and part != path:
                why = f"goes with {self._paths.name(path)}, which {reason}"
            self._left.setdefault(part, Left(self._paths.resource(part), why, forceable=forceable))

    def settle_hunks(self, path: str) -> bool:
        """Leave, or force, the hunks of a text that clash. Returns false if it has none."""
        if (text := self._text(path)) is None:
            return False
        now, groups = self._paths.view.read(path), self._groups(path)
        clashing = text.clashing(self._standing(path), groups, now, path)
        for group in (group for group in groups if group[0] in clashing):
            if any(self.chosen.forces(text.hunks[at]) for at in group):
                self._forced_texts.add(path)
                continue
            for at in group:
                reason = f"cannot be told from later work: {clashing[at]}"
                self._left_hunks[path][at] = Left(text.hunks[at], reason, blocks=False)
        return bool(clashing)

    @property
    def is_divided(self) -> bool:
        return bool(self._left or self._left_hunks or self.chosen.undone)

    def left(self) -> list[Left]:
        """Return the parts that stay, in the order of the diff."""
        found: list[Left] = []
        for path in self.layout.paths if self._left or self._left_hunks else ():
            hunks = self._left_hunks.get(path, {})
            found += [self._left[path]] if path in self._left else [hunks[n] for n in sorted(hunks)]
        return found or list(self._left.values())

    def remaining(self) -> Script:
        """Return what is to be undone, as if the effect had done only that."""
        if not self.is_divided:
            return self.done
        done, wanted = self.done, self._wanted_paths()
        return replace(
            done,
            ops=[self._narrowed(op) for op in done.ops if op.path in wanted],
            chmods={
                path: modes
                for path, modes in done.chmods.items()
                if path in wanted and _MODE not in self._gone_hunks.get(path, ())
            },
            prior_dates={path: at for path, at in done.prior_dates.items() if path in wanted},
        )

    def _wanted_paths(self) -> set[str]:
        layout = self.layout
        staying = {*self._left, *(part for part in self._left_hunks if not self._to_undo(part))}
        wanted = {path for path, part in layout.part_at.items() if part not in staying}
        for folder in set(layout.paths) - layout.part_at.keys() - staying:
            stay = [part in staying for part in self._parts_within.get(folder, ())]
            was_made = any(op.after for op in layout.ops.get(folder, ()))
            # A folder goes only if all of it goes, and comes back if any of it comes back.
            if not any(stay) or not (was_made or all(stay)):
                wanted.add(folder)
        return wanted - self._gone

    def is_split(self, path: str) -> bool:
        """Whether only some of a text's hunks are undone now."""
        return path in self._left_hunks or path in self._gone_hunks

    def _narrowed(self, op: Op) -> Op:
        if not (
            self.is_split(op.path) and op.before and op.after and (text := self._text(op.path))
        ):
            return op

        def version(node: Node, hunks: Iterable[int]) -> Node:
            data = text.with_hunks(set(hunks))
            return node._replace(content=self._paths.view.blobs.put(data), size=len(data))

        before = version(op.before, self._left_hunks.get(op.path, ()))
        return op._replace(before=before, after=version(op.after, self._standing(op.path)))

    def taken_by(self, undo: Script) -> list[list[int]]:
        """Return `Script.taken` for the undo of what remains."""
        if not self.is_divided:
            return []
        rewritten = {path for op in undo.ops for path in (op.path, op.source)}
        changed = self._wanted_paths() & {*rewritten, *undo.chmods}
        taken = []
        for index, path in enumerate(self.layout.paths):
            if path in changed and self.is_split(path):
                hunks = sorted(self._to_undo(path)) if path in rewritten else []
                taken.append([index, *[_MODE] * (path in undo.chmods), *hunks])
            elif path in changed:
                taken.append([index])
        return taken
