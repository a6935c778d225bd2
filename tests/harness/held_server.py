"""The real command, held at one system call so that a test can act in the middle of a write.

    python held_server.py PORT before|within|after write|replace FOLDER serve ...

The first such call on a file in the folder sends a byte to PORT on loopback, and waits for
one in return. `within` writes half of the data first. `replace` stands for all the calls that give
a finished file its name.
"""

import os
import socket
import sys
from contextlib import contextmanager

from counterfoil.cli import main
from counterfoil.tools.files.disk import swaps


@contextmanager
def held_server(rig, moment, call):
    """Yields a `Wire` and a `Hold`."""
    from tests.harness.processes import PATIENCE_SECONDS, Wire, serve_command

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        program = [sys.executable, __file__, port, moment, call, str(rig.root)]
        with Wire(serve_command(rig, program)) as wire, listener.accept()[0] as line:
            line.settimeout(PATIENCE_SECONDS)
            yield wire, Hold(line)


class Hold:
    def __init__(self, line):
        self._line = line

    def wait(self):
        assert self._line.recv(1), "The server ended before it came to the call."

    def release(self):
        self._line.sendall(b".")


def _hold_at(line, moment, call, folder):
    owner, name = (swaps, "install") if call == "replace" else (os, call)
    real = getattr(owner, name)

    def is_in_folder(file):
        if isinstance(file, int):
            return any(entry.inode() == os.fstat(file).st_ino for entry in os.scandir(folder))
        return os.path.dirname(file.path) == folder

    def hold():
        line.sendall(b".")
        if not line.recv(1):
            # The test has ended without a release, and its kill must find the server still here.
            os._exit(1)

    def held(file, other, *rest):
        if not is_in_folder(file):
            return real(file, other, *rest)
        setattr(owner, name, real)
        if moment == "before":
            hold()
        result = real(file, other[: len(other) // 2] if moment == "within" else other, *rest)
        if moment != "before":
            hold()
        return result

    setattr(owner, name, held)


if __name__ == "__main__":
    _hold_at(socket.create_connection(("127.0.0.1", int(sys.argv[1]))), *sys.argv[2:5])
    main(sys.argv[5:])
