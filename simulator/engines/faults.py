"""The faults that strike a server from within, at a durable boundary of a call."""

import errno
import os
import resource
import signal

from simulator.engines.messages import PAUSING_FAULTS, WAITING
from tests.harness.boundaries import Boundaries


class Faults(Boundaries):
    """Strikes at the Nth boundary. A prune also comes after every commit."""

    def __init__(self):
        self.disarm()

    def arm(self, fault, line):
        self._kind, self._left = fault or (None, 0)
        self._line, self.struck = line, False

    def disarm(self):
        self.arm(None, None)
        _limit_files(resource.RLIM_INFINITY)

    def is_due(self, point):
        if self._kind == "refused call" and "commit" in point:
            return False
        # The ledger is locked at this point, so another process would only wait for the next.
        if self._kind in PAUSING_FAULTS and (self.in_transaction or point == "before commit"):
            return False
        self._left -= 1
        return self._left == 0 or (self._kind == "prune" and point == "after commit")

    def strike(self, point):
        self.struck = True
        if self._kind == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self._kind in PAUSING_FAULTS:
            self._line.send(WAITING)
            self._line.recv()
        elif self._kind == "refused call":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        else:
            # From here on the kernel refuses every write to a file, SQLite's and git's too.
            _limit_files(0)


def _limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
