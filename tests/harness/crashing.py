"""Killing a real process at every durable boundary of a piece of work.

    for crash in every_crash(tmp_path, arrange, scenario):
        crash.rig.roll_back(...)

A child process kills itself at the Nth of its `Boundaries`, or when the scenario has
returned.

SIGKILL keeps what the kernel has cached, so this does not model a power cut, and a point before
`fsync` would only repeat the next one.
"""

import multiprocessing
import os
import re
import tempfile
import traceback
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import anyio

from counterfoil.app import open_for_agents
from counterfoil.cli.environment import setup_from
from tests.harness.boundaries import Boundaries
from tests.harness.platforms import WINDOWS, needs
from tests.harness.rig import Rig, portal

needs_signals = needs("POSIX signals")

END = "the end"
_PATIENCE_SECONDS = 120
# On Windows `os.kill` is TerminateProcess, and the number becomes the exit status.
_KILL = 9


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
        assert process.exitcode == (_KILL if WINDOWS else -_KILL)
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
    _Trap.armed.passing(name)


def _point_reached(line, wanted):
    assert line.poll(_PATIENCE_SECONDS), "The scenario hangs."
    point = line.recv()
    if isinstance(point, Exception):
        raise point
    assert not isinstance(wanted, str) or point == wanted, f"The scenario never came to '{wanted}'."
    return point


@contextmanager
def _child(rig, scenario, at, *, pause):
    context = multiprocessing.get_context("spawn" if WINDOWS else "forkserver")
    if not WINDOWS:
        context.set_forkserver_preload(["tests.harness.warm"])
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
        async with open_for_agents(setup, [root]) as api:
            trap.set()
            await scenario(api._engine)
            trap.strike(END)

    try:
        anyio.run(work)
    except Exception:
        line.send(AssertionError(f"The scenario failed:\n{traceback.format_exc()}"))


class _Trap(Boundaries):
    def __init__(self, at, pause, line):
        self._at = at
        self._pause = pause
        self._line = line
        self._numbers = count(1)

    def set(self):
        _Trap.armed = self
        self.watch()

    def strike(self, point):
        self._at = None
        self._line.send(point)
        if self._pause and point != END:
            self._line.recv()
        else:
            os.kill(os.getpid(), _KILL)

    def is_due(self, point):
        if isinstance(self._at, tuple):
            return re.search(self._at[0], point) and self._at[1] == next(self._numbers)
        return self._at == point
