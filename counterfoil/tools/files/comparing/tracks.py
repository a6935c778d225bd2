"""Following each file and folder through a series of scripts, without reading any contents."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from counterfoil.registry.contract import Blobs
from counterfoil.support.paths import within
from counterfoil.tools.files.access import credentials
from counterfoil.tools.files.access.script_masks import ScriptMasks
from counterfoil.tools.files.nodes import Node, same_contents
from counterfoil.tools.files.script import Op, Script


class Stretch(NamedTuple):
    """Changes that followed each other with nobody else's in between."""

    before: Node | None
    after: Node | None


@dataclass
class Track:
    """All that the scripts did to one file, link or folder."""

    origin: str | None
    """Where it was at the start. `None` if the scripts created it."""
    path: str
    kind: str
    exists: bool = True
    stretches: list[Stretch] = field(default_factory=list)
    old_mode: int | None = None
    new_mode: int | None = None
    effects: dict[str, None] = field(default_factory=dict)
    is_masked: bool = False
    """Credentials are hidden in whatever is shown of it."""

    def extend(self, before: Node | None, after: Node | None) -> None:
        if self.stretches and same_contents(self.stretches[-1].after, before):
            before = self.stretches.pop().before
        self.stretches.append(Stretch(before, after))

    def change_mode(self, old: int | None, new: int | None) -> None:
        if self.old_mode is None:
            self.old_mode = old
        self.new_mode = new


def follow(scripts: Mapping[str, Script], blobs: Blobs) -> list[Track]:
    """Return a track for each thing that is there before or after the scripts, by effect."""
    tracker = _Tracker()
    for effect, script in scripts.items():
        masks = ScriptMasks(script, blobs, credentials.is_credential_file)
        caches = set(script.caches)
        for op in script.ops:
            for track in tracker.take(op) if op.path not in caches else ():
                track.effects[effect] = None
                track.is_masked |= _needs_mask(op, masks)
        for path, (old, new) in script.chmods.items():
            if changed := tracker.for_mode(path, script):
                changed.change_mode(old, new)
                changed.effects[effect] = None
    return tracker.finish()


def _needs_mask(op: Op, masks: ScriptMasks) -> bool:
    is_named = any(map(credentials.is_credential_file, filter(None, (op.path, op.source))))
    return is_named or (op.source is None and masks.hides(op))


class _Tracker:
    def __init__(self) -> None:
        self._at: dict[tuple[str, bool], Track] = {}
        """By path, and whether it is a folder. What was deleted stays until it is replaced."""
        self._replaced: list[Track] = []
        self._folder_moves: list[tuple[str, str]] = []

    def take(self, op: Op) -> list[Track]:
        """Apply an op, and return the tracks that it changed."""
        if op.source is not None and op.after is not None:
            return self._move(op.source, op.path, op.after)
        before, after = op.before, op.after
        if before and after and before.kind != after.kind:
            return [self._write(op.path, before, None), self._write(op.path, None, after)]
        return [self._write(op.path, before, after)]

    def for_mode(self, path: str, script: Script) -> Track | None:
        """Return the track of a path whose mode a script sets, unless the script removed it."""
        known = [self._at[key] for key in ((path, False), (path, True)) if key in self._at]
        if there := next((track for track in known if track.exists), None):
            return there
        if known and any(op.path == path for op in script.ops):
            return None
        # The record of a mode does not say what has it.
        return self._track(path, "folder" if os.path.isdir(path) else "file", existed=True)

    def _track(self, path: str, kind: str, *, existed: bool) -> Track:
        key = path, kind == "folder"
        if key not in self._at:
            self._at[key] = Track(self._origin_of(path) if existed else None, path, kind)
        return self._at[key]

    def _origin_of(self, path: str) -> str:
        for source, destination in reversed(self._folder_moves):
            if within(path, destination):
                path = source + path[len(destination) :]
        return path

    def _write(self, path: str, before: Node | None, after: Node | None) -> Track:
        node = after or before
        assert node is not None
        track = self._track(path, node.kind, existed=before is not None)
        track.extend(before, after)
        track.exists, track.kind = after is not None, node.kind
        if before is None or after is None or after.mode not in (None, before.mode):
            track.change_mode(before and before.mode, after and after.mode)
        return track

    def _move(self, source: str, destination: str, node: Node) -> list[Track]:
        moved = [self._track(source, node.kind, existed=True)]
        moved[0].exists = True
        if node.kind == "folder":
            moved = [track for track in self._at.values() if within(track.path, source)]
            self._folder_moves.append((source, destination))
        for track in moved:
            del self._at[track.path, track.kind == "folder"]
        for track in moved:
            track.path = destination + track.path[len(source) :]
            if replaced := self._at.get(key := (track.path, track.kind == "folder")):
                self._replaced.append(replaced)
            self._at[key] = track
        return moved

    def finish(self) -> list[Track]:
        tracks = [*self._replaced, *self._at.values()]
        for track in tracks:
            if track.origin is None and not track.exists and len(track.stretches) > 1:
                # What was deleted had someone else's work in it by then.
                track.origin, track.stretches = track.path, track.stretches[-1:]
        gone = {(t.origin, t.kind == "folder"): t for t in tracks if t.origin and not t.exists}
        kept = []
        for track in [track for track in tracks if track.exists]:
            # A new file in the place of a deleted one, as after an atomic save, is a change to it.
            key = track.path, track.kind == "folder"
            kept.append(
                _joined(gone.pop(key), track) if not track.origin and key in gone else track
            )
        for track in gone.values():
            track.path = str(track.origin)
        return [*kept, *gone.values()]


def _joined(deleted: Track, created: Track) -> Track:
    for stretch in created.stretches:
        deleted.extend(*stretch)
    deleted.path, deleted.kind, deleted.exists = created.path, created.kind, True
    deleted.new_mode = created.new_mode
    deleted.effects |= created.effects
    deleted.is_masked |= created.is_masked
    return deleted
