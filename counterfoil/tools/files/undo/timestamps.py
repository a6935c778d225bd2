"""Deciding which restored files get the current time, so that tools such as `make` rebuild.

A restored file keeps its old time, unless it is text and takes the place of a newer file. To a
build tool, that is a rewrite.
"""

import os
import time
from contextlib import suppress

from counterfoil.registry.contract import Blobs
from counterfoil.support.letter_case import exists
from counterfoil.tools.files.nodes import Node, has_contents, node_at
from counterfoil.tools.files.script import Script
from counterfoil.tools.files.text import encodings
from counterfoil.tools.files.view import View

_EXAMINED_BYTES = 4096


def would_look_stale(path: str, saved: Node, blobs: Blobs) -> bool:
    """Whether a saved file, restored with its old time, would be overlooked by a build tool."""
    if not _hides_newer(path, saved):
        return False
    with blobs.open(saved.content) as source:
        return encodings.decode_start(source.read(_EXAMINED_BYTES)) is not None


def after_move(view: View, top: str) -> dict[str, int]:
    """Return new times for the files that a staged move brings to `top` in place of newer ones."""
    if not exists(top):
        return {}
    dates, now = {}, time.time_ns()
    for path in view.walk(top):
        node = view.node(path)
        if node is None or node.kind != "file" or not exists(path):
            continue
        with suppress(PermissionError):
            is_text = encodings.decode_start(view.read_start(path, _EXAMINED_BYTES)) is not None
            if is_text and _hides_newer(path, node._replace(content=view.digest(path))):
                dates[path] = now
    return dates


def restore_folder_dates(view: View, original: Script, undo: Script) -> None:
    """Have an undo give the folders that it restores their old times."""
    touched = {os.path.dirname(op.path) for op in undo.ops}
    removed = {op.path for op in original.ops if op.after is None}
    for path, mtime_ns in original.prior_dates.items():
        node = view.node(path)
        if node is None or node.kind != "folder":
            continue
        # A folder that someone has recreated and filled is not the old one, and keeps its time.
        # A folder that an interrupted deletion never reached is still the old one.
        inside = (os.path.join(path, name) for name in view.listing(path))
        if path in removed and not removed.issuperset(inside):
            continue
        if node.mtime_ns != mtime_ns or path in touched:
            undo.dates[path] = mtime_ns


def _hides_newer(path: str, node: Node) -> bool:
    """Whether a node replaces a newer, different file.

    This reads the disk and not the view, because the disk still holds the state before the
    rollback.
    """
    found = node_at(path) if exists(path) else None
    if found is None or found.kind != "file" or found.mtime_ns is None or node.mtime_ns is None:
        return False
    return found.mtime_ns > node.mtime_ns and not has_contents(path, found, node)
