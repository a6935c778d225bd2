"""Reusing what a plan worked out for a file that has not changed since."""

from typing import NamedTuple

from counterfoil.registry.contract import Change, LostBlob, Undo
from counterfoil.support.values import Json
from counterfoil.tools.files.builder import Builder
from counterfoil.tools.files.nodes import Node
from counterfoil.tools.files.script import Script
from counterfoil.tools.files.undo.chains import has_choices
from counterfoil.tools.files.view import View

_NOTE = "rewrite"
_MOST_MERGED_BYTES = 64 * 1024 * 1024
"""How much merged text one plan keeps in memory. Files beyond that are merged again."""


class PlannedRewrite(NamedTuple):
    """An undo that only rewrites one ordinary file, and so follows from that file alone."""

    stored: Json
    """The effect's undo data, of which `done` is the parsed form."""
    done: Script
    script: Script
    change: Change
    merged: bytes | None
    """The new contents, unless they are a version that the ledger has."""

    def stage(self, build: Builder) -> Change:
        (op,) = self.script.ops
        if self.merged is None:
            assert self.done.ops[0].before is not None
            build.view.note_restored(self.done.ops[0].before, op.path)
        else:
            build.view.blobs.put(self.merged)
        build.view.stage(op)
        build.script = self.script
        return self.change


class PlannedRewrites:
    """Keeps rewrites in the notes of one unit's undos, and finds those that were kept earlier."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._merged_bytes = 0

    def keep(self, step: Undo, done: Script, script: Script, change: Change) -> None:
        """Note a prepared undo, if it is a whole and unremarkable rewrite of the file on disk."""
        is_plain = not (change.left or change.residue or change.policy.protected)
        is_one_op = len(script.ops) == len(done.ops) == 1 and not (done.chmods or script.restaged)
        if not (is_plain and is_one_op and _is_whole(step)):
            return
        (_, found, new, *_), (_, old, written, *_) = script.ops[0], done.ops[0]
        if not (found and new and old and written) or not _is_lone_file_on_disk(found):
            return
        merged = None
        if new.content != old.content:
            self._merged_bytes += new.size
            if self._merged_bytes > _MOST_MERGED_BYTES:
                return
            with self._view.blobs.open(new.content) as source:
                merged = source.read()
        step.notes[_NOTE] = PlannedRewrite(step.of.undo, done, script, change, merged)

    def find(self, step: Undo) -> PlannedRewrite | None:
        """Return an undo's rewrite, if its file is just as it was, and its copy is still there."""
        planned = step.notes.get(_NOTE)
        if not isinstance(planned, PlannedRewrite) or not _is_whole(step):
            return None
        if planned.script.effect != step.effect or planned.stored != step.of.undo:
            return None
        (op,) = planned.script.ops
        is_same = self._view.capture(op.path) == op.before
        return planned if is_same and self.can_restore(planned.done.ops[0].before) else None

    def can_restore(self, saved: Node | None) -> bool:
        """Whether the saved copy of a file is intact."""
        assert saved is not None
        try:
            self._view.blobs.open(saved.content).close()
        except LostBlob:
            return False
        return True


def _is_whole(step: Undo) -> bool:
    return not (has_choices(step) or step.history.moved)


def _is_lone_file_on_disk(node: Node) -> bool:
    return node.ctime_ns is not None and node.links == 1 and not node.database
