"""Killing a real process at every durable boundary of a piece of work.

    for crash in every_crash(tmp_path, arrange, scenario):
        crash.rig.roll_back(...)

The product has no crash hooks. A child process wraps the system calls that change the disk and
the store's transactions, and sends itself SIGKILL at the Nth point. The points are before each
system call (which is also after the one before it), half-way through a write of several pages,
just before and just after each commit, and when the scenario has returned.

SIGKILL keeps what the kernel has cached, so this does not model a power cut, and a point before
`fsync` would only repeat the next one.
"""

import multiprocessing
import os
import re
import signal
import sys
import tempfile
import traceback
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import anyio
import pytest

from counterfoil.app import open_for_agents
from counterfoil.cli.common import setup_from
from counterfoil.ledger import sqlite
from counterfoil.ledger.postgres.store import PostgresStore
from tests.support.rig import Rig, portal

needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="Needs POSIX signals.")

END = "the end"
_CALLS = (
    *("chmod", "ftruncate", "lchown", "link", "mkdir", "rename", "replace"),
    *("rmdir", "symlink", "unlink", "utime"),
)
_PAGE_BYTES = 4096
_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Crash:
    rig: Rig
    """On the folder and ledger that the dead process left. No server has started since."""
    point: str
    """Such as `before replace`, `within write`, `after commit`, or `END`."""
    arranged: object
    """What `arrange` returned."""


def every_crash(folder, arrange, scenario, *, only=""):
    """Yield a `Crash` for each point that `async def scenario(engine)` passes, and then `END`.

    Each has a new rig, set up by `arrange(rig)`. The scenario is pickled, so it must be a
    module's function or a `functools.partial` of one. `only` is a pattern for the points to keep.
    """
    with portal() as running:
        for number in count(1):
            (place := folder / f"crash-{number}").mkdir()
            rig = Rig(place, running)
            try:
                arranged = arrange(rig)
                rig.restart()
                point = crash(rig, scenario, at=(only, number))
                # pytest shows this if the caller's checks fail.
                print(f"Crash {number}: {point}")
                yield Crash(rig, point, arranged)
            finally:
                rig.restart()
            if point == END:
                assert number > 1, "The scenario crossed no durable boundary."
                return


def crash(rig, scenario, *, at):
    """Kill a scenario at a point, by name or as `(pattern, number)`. Returns its name."""
    with _child(rig, scenario, at, pause=False) as (process, line):
        point = _point_reached(line, at)
        process.join(_PATIENCE_SECONDS)
        assert process.exitcode == -signal.SIGKILL
    return point


@contextmanager
def paused(rig, scenario, *, at):
    """Hold a live process at a point while the block runs, then let it finish its scenario."""
    with _child(rig, scenario, at, pause=True) as (process, line):
        _point_reached(line, at)
        yield
        line.send("go on")
        _point_reached(line, END)
        process.join(_PATIENCE_SECONDS)


def pass_point(name):
    """For a scenario to add a point of its own, such as the start of another program."""
    _Trap.armed._pass(name)


def _point_reached(line, wanted):
    assert line.poll(_PATIENCE_SECONDS), "The scenario hangs."
    point = line.recv()
    if isinstance(point, Exception):
        raise point
    assert not isinstance(wanted, str) or point == wanted, f"The scenario never came to '{wanted}'."
    return point


@contextmanager
def _child(rig, scenario, at, *, pause):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.support.warm"])
    ours, theirs = context.Pipe()
    setup = setup_from(rig.state, rig.config)
    process = context.Process(target=_main, args=(setup, rig.root, scenario, at, pause, theirs))
    process.start()
    theirs.close()
    try:
        yield process, ours
    finally:
        process.kill()
        process.join()
        process.close()
        ours.close()


def _main(setup, root, scenario, at, pause, line):
    # The fork server's environment is that of whichever test started it.
    os.environ.clear()
    os.environ.update(setup.environment)
    # What a killed process leaves there goes with the test's other folders.
    tempfile.tempdir = os.environ["HOME"]
    trap = _Trap(at, pause, line)

    async def work():
        async with open_for_agents(setup, [root]) as engine:
            trap.set()
            await scenario(engine)
            trap.spring(END)

    try:
        anyio.run(work)
    except Exception:
        line.send(AssertionError(f"The scenario failed:\n{traceback.format_exc()}"))


class _Trap:
    def __init__(self, at, pause, line):
        self._at = at
        self._pause = pause
        self._line = line
        self._numbers = count(1)

    def set(self):
        _Trap.armed = self
        for name in _CALLS:
            self._guard(name)
        self._guard("open", lambda path, flags, *rest, **named: flags & os.O_CREAT)
        self._guard_writes()
        self._guard_commits()
        self._guard_postgres_commits()

    def spring(self, point):
        self._at = None
        self._line.send(point)
        if self._pause and point != END:
            self._line.recv()
        else:
            os.kill(os.getpid(), signal.SIGKILL)

    def _is_due(self, point):
        if isinstance(self._at, tuple):
            return re.search(self._at[0], point) and self._at[1] == next(self._numbers)
        return self._at == point

    def _pass(self, point):
        if self._is_due(point):
            self.spring(point)

    def _guard(self, name, changes_disk=lambda *arguments, **named: True):
        real = getattr(os, name)

        def guarded(*arguments, **named):
            if changes_disk(*arguments, **named):
                self._pass(f"before {name}")
            return real(*arguments, **named)

        # Callers ask these sets what a function can do.
        for able in (os.supports_follow_symlinks, os.supports_dir_fd, os.supports_fd):
            if real in able:
                able.add(guarded)
        setattr(os, name, guarded)

    def _guard_writes(self):
        real = os.write

        def write(descriptor, data):
            self._pass("before write")
            # The kernel looks for a fatal signal between pages.
            half = len(data) // 2 // _PAGE_BYTES * _PAGE_BYTES
            if half and self._is_due("within write"):
                written = real(descriptor, data[:half])
                self.spring("within write")
                return written
            return real(descriptor, data)

        os.write = write

    def _guard_commits(self):
        real = sqlite._transact

        def transact(db, begin, work):
            if begin != "BEGIN IMMEDIATE":
                return real(db, begin, work)

            def work_then_pass(sql):
                result = work(sql)
                self._pass("before commit")
                return result

            result = real(db, begin, work_then_pass)
            self._pass("after commit")
            return result

        sqlite._transact = transact

    def _guard_postgres_commits(self):
        real = PostgresStore.write

        async def write(store, work, **options):
            def work_then_pass(sql):
                result = work(sql)
                self._pass("before commit")
                return result

            result = await real(store, work_then_pass, **options)
            self._pass("after commit")
            return result

        PostgresStore.write = write
