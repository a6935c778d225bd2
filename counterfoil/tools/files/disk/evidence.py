"""Judging from the disk alone how much of a script has been applied."""

import os
from bisect import bisect_left
from contextlib import suppress
from dataclasses import replace

from counterfoil.registry.contract import Blobs, LostBlob, Outcome, Verdict
from counterfoil.support.held_files import remove
from counterfoil.support.paths import is_free_of_links
from counterfoil.support.values import encodable
from counterfoil.tools.files.diffs import saved_contents
from counterfoil.tools.files.disk import respelling
from counterfoil.tools.files.merging.three_way import MAX_MERGE_BYTES, Unmergeable, merge
from counterfoil.tools.files.nodes import Node, has_contents, node_at, same_contents
from counterfoil.tools.files.script import Op, Script
from counterfoil.tools.files.text.encodings import MAX_TEXT_BYTES

_PAGE_BYTES = 4096
_COARSEST_CLOCK_NS = 2_000_000_000

Seen = Op | bool | None
"""Whether an op happened, `None` if that is unclear, or another op that happened in its place."""


def read_back(
    script: Script, blobs: Blobs, applied_ops: int = 0, is_real: dict[str, bool] | None = None
) -> Outcome:
    """Compare a script with the disk. If only part happened, the undo data is that part.

    The first `applied_ops` ops are known to have run, but are still read back. `is_real` caches
    whether each folder's path is free of links, and can be shared between scripts.
    """
    seen = _Observer(script, blobs, applied_ops, {} if is_real is None else is_real).observe()
    if None in seen:
        path = encodable(script.ops[seen.index(None)].path)
        return Outcome(Verdict.UNKNOWN, f"{path} is neither as it was nor as it was to become.")
    unset = [path for path, mtime_ns in script.dates.items() if not _has_time(path, mtime_ns)]
    chmods = {path: pair for path, pair in script.chmods.items() if _has_mode(path, pair[1])}
    unset += script.chmods.keys() - chmods.keys()
    if all(state is True for state in seen) and not unset:
        return Outcome(Verdict.APPLIED, "Read back: the change is there.")
    if not any(seen) and not chmods:
        return Outcome(Verdict.ABSENT, "Read back: none of the change is there.")
    pairs = list(zip(script.ops, seen, strict=True))
    ops = [op if state is True else state for op, state in pairs if state]
    happened = replace(script, ops=ops, dates={}, chmods=chmods)
    short = next((op.path for op, state in pairs if state is not True), None) or unset[0]
    return Outcome(
        Verdict.MISMATCHED,
        f"Read back: {seen.count(True):,} of {len(seen):,} parts are there; "
        f"{encodable(short)} is not as intended.",
        undo=happened.to_json(),
        blobs=happened.blobs(),
    )


class _Observer:
    """Decides for each op of a script whether it happened."""

    def __init__(
        self, script: Script, blobs: Blobs, applied_ops: int, is_real: dict[str, bool]
    ) -> None:
        self._script = script
        self._ops = script.ops
        self._blobs = blobs
        self._applied_ops = applied_ops
        self._is_real = is_real
        self._spelt_twice = respelling.spelt_twice(script.ops)

    def observe(self) -> list[Seen]:
        ops = self._ops
        seen: list[Seen] = [None] * len(ops)
        undecided = range(len(ops))
        # A move changes what the paths of the ops around it mean, so moves are judged first.
        for index, op in enumerate(ops):
            if op.source is not None:
                seen[index] = moved = self._moved(index)
                ranges = {True: range(index + 1, len(ops)), False: range(index), None: range(0)}
                undecided = ranges[moved]
        for index in undecided:
            seen[index] = self._happened(index)
        traceless = self._settle_replacements(seen, undecided)
        # Ops run in order, which decides the ones whose files someone has edited since.
        last_done = max((index for index, state in enumerate(seen) if state), default=-1)
        first_not_done = next(
            (index for index, state in enumerate(seen) if state is False), len(ops)
        )
        for index, state in enumerate(seen):
            if state is None and (
                index < last_done or index > first_not_done or index in traceless
            ):
                seen[index] = index < last_done
        return seen

    def _settle_replacements(self, seen: list[Seen], undecided: range) -> set[int]:
        """Judge the removal of a path together with the later op that fills the path again.

        Returns the indexes of the ops that leave no trace, because the path holds the same before
        and after.
        """
        removals: dict[str, int] = {}
        traceless: set[int] = set()
        for index in undecided:
            op = self._ops[index]
            if op.after is None:
                removals[op.path] = index
            elif (removal := removals.pop(op.path, None)) is not None and seen[index] is True:
                seen[removal] = True
                if index >= self._applied_ops and same_contents(
                    self._ops[removal].before, op.after
                ):
                    seen[removal] = seen[index] = None
                    traceless |= {removal, index}
            elif removal is not None and seen[removal] is False:
                seen[index] = False
        return traceless

    def _look(self, path: str) -> Node | None:
        """Describe a path. What lies behind a link belongs to another path, and gives `None`."""
        folder = os.path.dirname(path)
        if folder not in self._is_real:
            self._is_real[folder] = is_free_of_links(folder)
        found = node_at(path) if self._is_real[folder] else None
        return found if found and respelling.is_listed(path, self._spelt_twice) else None

    def _moved(self, index: int) -> bool | None:
        op = self._ops[index]
        assert op.source is not None and op.after is not None
        if op.path in self._spelt_twice and os.path.lexists(self._script.aside(index)):
            return False
        left, arrived = self._look(op.source), self._look(op.path)
        if left is None or arrived is None:
            return None if left is arrived else left is None
        if index < self._applied_ops:
            return True
        # A file that an earlier step had yet to write had no inode, and numbers are reused.
        inode = op.after.inode if op.after.ctime_ns is not None else None
        if (left.inode == inode) != (arrived.inode == inode):
            return arrived.inode == inode
        was_occupied = any(earlier.path == op.path for earlier in self._ops[:index])
        is_refilled = any(later.path == op.source for later in self._ops[index + 1 :])
        return None if was_occupied == is_refilled else is_refilled

    def _happened(self, index: int) -> Seen:
        op = self._ops[index]
        found = self._look(op.path)
        if has_contents(op.path, found, op.after):
            return True
        if has_contents(op.path, found, op.before) or os.path.lexists(self._script.scratch(index)):
            return False
        if set_aside := node_at(aside := self._script.aside(index)):
            return not has_contents(aside, set_aside, op.after)
        if found and found.kind == "file" and op.before and op.after:
            with suppress(LostBlob):
                return _rewritten(op, found, op.before, op.after, self._blobs)
        return None


def _rewritten(op: Op, found: Node, before: Node, after: Node, blobs: Blobs) -> Seen:
    """Judge a file that holds neither version: it is partly written, or was edited since."""
    largest = max(found.size, before.size, after.size)
    if largest > MAX_TEXT_BYTES:
        return None
    with open(op.path, "rb") as source:
        now = source.read()
    old, new = saved_contents(before, blobs), saved_contents(after, blobs)
    if in_place(op.path, found) and is_torn(now, old, new):
        return op._replace(after=after._replace(content=blobs.put(now), size=len(now)))
    if largest > MAX_MERGE_BYTES:
        return None
    can_be_undone, can_be_done = _would_alter(now, new, old), _would_alter(now, old, new)
    return can_be_undone if can_be_undone != can_be_done else None


def _would_alter(now: bytes, base: bytes, goal: bytes) -> bool:
    try:
        return merge(base, goal, now) != now
    except Unmergeable:
        return False


def in_place(path: str, found: Node) -> bool:
    """Whether a file must be rewritten in place, because a new file could not fully replace it."""
    if found.links > 1 or not os.access(os.path.dirname(path), os.W_OK):
        return True
    if not hasattr(os, "geteuid") or os.geteuid() == 0:
        return False
    return found.uid != os.geteuid() or found.gid not in (os.getegid(), *os.getgroups())


def is_torn(now: bytes, old: bytes, new: bytes, *, on_a_page: bool = False) -> bool:
    """Whether `now` is what an interrupted write of `new` over `old` would leave."""
    lengths = range(1, min(len(now), len(new)) + 1)
    reached = bisect_left(lengths, True, key=lambda length: now[:length] != new[:length])
    if on_a_page and reached < len(new):
        reached -= reached % _PAGE_BYTES
    return reached > 0 and now[reached:] == old[reached:]


def _has_mode(path: str, mode: int) -> bool:
    return (found := node_at(path)) is not None and found.mode == mode


def _has_time(path: str, mtime_ns: int) -> bool:
    """Whether a path has this modification time, within the precision of its volume."""
    found = node_at(path)
    if found is None or found.mtime_ns is None:
        return False
    # A volume with a coarse clock rounds to whole hundredths of a second, or more.
    slack_ns = _COARSEST_CLOCK_NS if found.mtime_ns % 10_000_000 == 0 else 100
    return abs(found.mtime_ns - mtime_ns) <= slack_ns


def remove_scratch_files(script: Script) -> list[str]:
    """Remove the scratch files that an interrupted script left.

    Returns a message for each one that must stay, because it holds another program's save.
    """
    staying = []
    for index, op in enumerate(script.ops):
        # Check first, because a read-only volume refuses to remove even a missing file.
        if op.after is not None and (built := node_at(scratch := script.scratch(index))):
            remove(scratch, os.rmdir if built.kind == "folder" else None)
        if found := node_at(aside := script.aside(index)):
            if op.source is not None:
                if not respelling.take_back(op, aside):
                    message = f"{op.source} exists again. The earlier one is {aside}."
                    staying.append(encodable(message))
            elif has_contents(aside, found, op.before) or has_contents(aside, found, op.after):
                remove(aside)
            else:
                message = f"Another program saved {op.path} at that moment. Its version is {aside}."
                staying.append(encodable(message))
    return staying
