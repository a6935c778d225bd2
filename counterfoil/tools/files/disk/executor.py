"""Applying scripts to the disk."""

import errno
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby

from counterfoil.registry.contract import Blobs, LostBlob, Outcome, Verdict
from counterfoil.support import tracing
from counterfoil.support.durable import BINARY, CHUNK_BYTES, copy_sparsely, write_all
from counterfoil.support.held_files import open_patiently, remove
from counterfoil.support.paths import is_free_of_links, is_link
from counterfoil.support.values import counted, encodable
from counterfoil.tools.files import sqlite_files, syscalls
from counterfoil.tools.files.disk import evidence, respelling, swaps
from counterfoil.tools.files.disk.syncer import Syncer
from counterfoil.tools.files.nodes import (
    Node,
    describe_error,
    has_contents,
    is_untouched,
    make_link,
    make_private,
    node_at,
    read_attributes,
    set_metadata,
)
from counterfoil.tools.files.script import Op, Script

_MANY_JOBS = 64
_THREADS = 4
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY
_OVERWRITE = os.O_WRONLY | getattr(os, "O_NOFOLLOW", 0) | BINARY


def apply_scripts(scripts: Sequence[Script], blobs: Blobs) -> list[Outcome]:
    """Apply scripts that do not overlap, sharing their syncs, and read each one back."""
    syncer = Syncer(sum(len(script.ops) for script in scripts))
    real_folders: set[str] = set()
    jobs = [_Job(script, blobs, syncer, real_folders) for script in scripts]
    running = jobs
    try:
        while running := _advance(running):
            # Sync contents before renaming, so that no name leads to an empty file after a power
            # cut.
            syncer.sync_contents()
    except OSError as error:
        for job in running:
            job.failure = describe_error(error)
    try:
        syncer.sync_names()
    except OSError as error:
        for job in jobs:
            evidence.remove_scratch_files(job.script)
        reason = encodable(f"The disk did not confirm the write ({describe_error(error)}).")
        return [Outcome(Verdict.UNKNOWN, reason)] * len(jobs)
    with tracing.span("verify"):
        is_real: dict[str, bool] = {}
        return [job.outcome(is_real) for job in jobs]


def _advance(jobs: list["_Job"]) -> list["_Job"]:
    """Advance each job to its next sync, and return the jobs that have more to do.

    Many jobs are spread over threads, because a rename over a file waits for the disk.
    """
    if len(jobs) < _MANY_JOBS or not jobs[0].has_built:
        return [job for job in jobs if job.advance()]
    with ThreadPoolExecutor(_THREADS) as threads:
        size = len(jobs) // _THREADS + 1
        shares = [jobs[start : start + size] for start in range(0, len(jobs), size)]
        left = threads.map(lambda share: [job for job in share if job.advance()], shares)
        return [job for share in left for job in share]


class _Job:
    """Applies one script, pausing wherever new contents must be synced before a rename."""

    def __init__(self, script: Script, blobs: Blobs, syncer: Syncer, real: set[str]) -> None:
        self.script = script
        self.failure: str | None = None
        self._blobs = blobs
        self._syncer = syncer
        self._real_folders = real
        self._begun = False
        self._applied_ops = 0
        self._built: dict[str, str] = {}
        self._lost: dict[str, list[str]] = {}
        self._steps = self._run_ops()

    @property
    def has_built(self) -> bool:
        return bool(self._built)

    def advance(self) -> bool:
        """Work until a sync is needed. Returns whether there is more to do."""
        try:
            return next(self._steps, False)
        except OSError as error:
            self.failure = describe_error(error)
        except LostBlob as lost:
            self.failure = f"A saved copy is {lost}"
        return False

    def _run_ops(self) -> Iterator[bool]:
        ops = self.script.ops
        for writes_files, group in groupby(range(len(ops)), lambda index: ops[index].writes_file):
            indexes = list(group)
            if writes_files:
                for index in indexes:
                    self._build_file(ops[index], self.script.scratch(index))
                yield True
            for index in indexes:
                self._carry_out(index)
        for path, (_, mode) in self.script.chmods.items():
            self._check_real(os.path.dirname(path))
            if is_link(path):
                raise swaps.just_changed(path)
            os.chmod(path, mode)
            self._begun = True
        for path, mtime_ns in self.script.dates.items():
            self._check_real(path)
            os.utime(path, ns=(mtime_ns, mtime_ns))
            self._begun = True

    def _check_real(self, folder: str) -> None:
        if folder not in self._real_folders:
            if not is_free_of_links(folder):
                raise OSError(errno.ELOOP, "A link has taken the place of a folder", folder)
            self._real_folders.add(folder)

    def _expect(self, path: str, expected: Node | None) -> Node | None:
        """Check at the last moment that a path still holds what was saved, and return its node."""
        self._check_real(os.path.dirname(path))
        found = node_at(path)
        if not is_untouched(found, expected) and not has_contents(path, found, expected):
            raise swaps.just_changed(path)
        return found

    def _build_file(self, op: Op, scratch: str) -> None:
        """Write an op's new file at its scratch path, unless it must be rewritten in place."""
        assert op.after is not None
        self._check_real(os.path.dirname(op.path))
        node = op.after
        if op.twin is not None:
            os.link(self._built.get(op.twin, op.twin), scratch)
            self._built[op.path] = scratch
            return
        if op.before is not None and (found := self._expect(op.path, op.before)):
            if evidence.in_place(op.path, found) or (op.before.database and node.database):
                return
            node = found._replace(mtime_ns=node.mtime_ns, attributes=read_attributes(op.path))
        # Until its metadata is set, the scratch file is no more readable than the final one.
        mode = 0o666 if node.mode is None else (node.mode & 0o400) | 0o200
        descriptor = os.open(scratch, _CREATE, mode)
        try:
            make_private(scratch, node)
            with self._blobs.open(op.after.content) as source:
                copy_sparsely(source, descriptor)
            if sys.platform != "win32":
                self._set_metadata(op.path, scratch, node)
            self._syncer.wrote(descriptor, scratch)
        finally:
            os.close(descriptor)
        if sys.platform == "win32":
            # There, closing a file that was written may date it again.
            self._set_metadata(op.path, scratch, node)
        self._built[op.path] = scratch

    def _set_metadata(self, path: str, scratch: str, node: Node) -> None:
        for what in set_metadata(scratch, node):
            self._lost.setdefault(what, []).append(path)

    def _carry_out(self, index: int) -> None:
        op = self.script.ops[index]
        aside, is_respelling = self.script.aside(index), respelling.is_due(op)
        checked = None if is_respelling else self._expect(op.path, op.before)
        is_displaced = False
        if is_respelling:
            self._check_real(os.path.dirname(op.path))
            respelling.carry_out(op, aside)
        elif op.source is not None:
            self._move(index, op.source)
            is_displaced, aside = self._makes_way(index - 1), self.script.aside(index - 1)
        elif op.after is None and op.before is not None and op.before.kind == "folder":
            remove(op.path, os.rmdir)
        elif op.after is None:
            swaps.set_aside(op, aside, checked)
            is_displaced = not self._makes_way(index)
            if op.before is not None and op.before.database:
                sqlite_files.remove_side_files(op.path)
        elif op.after.kind != "file":
            self._create(op.path, op.after, self.script.scratch(index))
        elif op.path in self._built:
            is_displaced = swaps.install(op, self._built.pop(op.path), aside, checked)
        elif op.after.database and op.before is not None and op.before.database:
            sqlite_files.restore(self._blobs.open(op.after.content), op.path)
        else:
            self._overwrite(op.path, op.after, checked)
        self._begun = True
        self._applied_ops = index + 1
        self._syncer.renamed(op.path)
        if is_displaced:
            remove(aside)

    def _makes_way(self, index: int) -> bool:
        """Whether an op removes a file or a link so that the next op can move something there."""
        if not 0 <= index < len(self.script.ops) - 1:
            return False
        op, following = self.script.ops[index : index + 2]
        removes_file = op.after is None and op.before is not None and op.before.kind != "folder"
        return removes_file and following.source is not None and following.path == op.path

    def _move(self, index: int, source: str) -> None:
        path = self.script.ops[index].path
        try:
            self._check_real(os.path.dirname(source))
            syscalls.rename_to_free_name(source, path)
        except OSError:
            # If the move is refused, put back the file that it was going to replace.
            if self._makes_way(index - 1):
                syscalls.rename_to_free_name(self.script.aside(index - 1), path)
                self._applied_ops = index - 1
            raise
        self._syncer.renamed(source)

    def _create(self, path: str, node: Node, scratch: str) -> None:
        """Create a folder or link under a scratch name, so that it appears with its metadata."""
        if node.kind == "link":
            make_link(scratch, node)
        else:
            # On Windows, 0o700 would give the folder an access list of its own for good.
            os.mkdir(scratch, 0o777 if node.mode is None or sys.platform == "win32" else 0o700)
        self._set_metadata(path, scratch, node)
        syscalls.rename_to_free_name(scratch, path)

    def _overwrite(self, path: str, node: Node, checked: Node | None) -> None:
        """Rewrite a file in place."""
        with self._blobs.open(node.content) as source:
            descriptor = open_patiently(path, _OVERWRITE)
            try:
                swaps.check_untouched(path, checked)
                self._begun = True
                # Truncate last, so that a partly written file can be recognised from the two
                # versions.
                while chunk := source.read(CHUNK_BYTES):
                    write_all(descriptor, chunk)
                os.ftruncate(descriptor, node.size)
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def outcome(self, is_real: dict[str, bool]) -> Outcome:
        """Read the script back, and combine what is found with any error from applying it."""
        cause = encodable(f"{self.failure}.") if self.failure else ""
        try:
            if cause:
                cause = " ".join((cause, *evidence.remove_scratch_files(self.script)))
            if cause and not self._begun:
                return Outcome(Verdict.REJECTED, cause)
            seen = evidence.read_back(self.script, self._blobs, self._applied_ops, is_real)
        except OSError as error:
            return Outcome(
                Verdict.UNKNOWN, encodable(f"{cause} No read-back: {describe_error(error)}.")
            )
        if cause and seen.verdict is Verdict.ABSENT:
            return Outcome(Verdict.REJECTED, cause)
        if not cause and seen.verdict in (Verdict.ABSENT, Verdict.UNKNOWN):
            return Outcome(Verdict.MISMATCHED, f"It was written, then changed. {seen.evidence}")
        if not (cause or self._lost):
            return seen
        residue = tuple(
            encodable(f"The {what} of {counted(len(paths), 'path')} could not be set: {paths[0]}.")
            for what, paths in self._lost.items()
        )
        return replace(seen, evidence=f"{cause} {seen.evidence}".strip(), residue=residue)
