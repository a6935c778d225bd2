"""Starting, asking and killing the product's processes."""

import os
import select
import signal
import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle

from simulator.engines.messages import WAITING

_PATIENCE_SECONDS = 120


class Nursery:
    """This side of `engines/nursery.py`. `code` is the folder that holds the product's package."""

    def __init__(self, module, code, environment, *words):
        self._orders, theirs = Pipe()
        command = [sys.executable, "-m", f"simulator.engines.{module}", str(theirs.fileno())]
        with theirs:
            self._process = subprocess.Popen(
                [*command, *words], cwd=code, env=environment, pass_fds=[theirs.fileno()]
            )
        self.idle = []
        """The lines and ids of the processes whose servers have ended in good order."""

    def take(self):
        if self.idle:
            return self.idle.pop()
        line, theirs = Pipe()
        with theirs:
            self._orders.send(None)
            send_handle(self._orders, theirs.fileno(), self._process.pid)
        return line, self._orders.recv()

    def kill(self, line, pid):
        """Once this returns, the process holds no lock."""
        os.kill(pid, signal.SIGKILL)
        self._orders.send(pid)
        self._orders.recv()
        line.close()

    def close(self):
        for each in self.idle:
            self.kill(*each)
        self._orders.close()
        self._process.wait()


class Server:
    """While it waits for an answer it serves the provider, so that nothing happens unscheduled."""

    def __init__(self, nursery, start, provider):
        self._nursery, self._listeners = nursery, [provider.server] if provider else []
        self._line, self._pid = nursery.take()
        self._line.send(start)

    @property
    def alive(self):
        return self._pid is not None

    def ask(self, question, meanwhile=None):
        self._line.send(question)
        while self.alive:
            ready, _, _ = select.select([*self._listeners, self._line], [], [], _PATIENCE_SECONDS)
            assert ready, "The engine hangs."
            if ready[0] is not self._line:
                ready[0].handle_request()
                continue
            try:
                answer = self._line.recv()
            except EOFError:
                break
            if isinstance(answer, Exception):
                raise answer
            if answer != WAITING:
                return answer
            meanwhile()
            self._line.send(None)
        self.kill()
        return {"error": "killed", "struck": True}

    def end(self):
        if self.alive and not self.ask(None):
            self._nursery.idle.append((self._line, self._pid))
            self._pid = None

    def kill(self):
        if self.alive:
            self._nursery.kill(self._line, self._pid)
            self._pid = None
