"""A process that has loaded the product once, and forks the servers that schedules ask for."""

import gc
import logging
import os
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

import anyio


def change(owner, name, value):
    """Like `setattr`, but it fails if the product no longer has that name."""
    getattr(owner, name)
    setattr(owner, name, value)


def run(function, *arguments):
    return anyio.run(function, *arguments, backend_options={"use_uvloop": True})


def main(serve):
    """Each order is a process to wait for, or `None` and then the line for a new one."""
    orders = Connection(int(sys.argv[1]))
    logging.disable()
    # A collection in a child would touch, and so copy, every page that these lie on.
    gc.freeze()
    gc.set_threshold(50_000)
    with suppress(EOFError):
        while True:
            if ended := orders.recv():
                orders.send(os.waitpid(ended, 0))
                continue
            with Connection(recv_handle(orders)) as line:
                os.set_inheritable(line.fileno(), False)
                if (pid := os.fork()) == 0:
                    orders.close()
                    _work(serve, line)
            orders.send(pid)
    os._exit(0)


def _work(serve, line):
    """A process that is not killed is one server after another, since a fork costs more."""
    try:
        while True:
            run(serve, line, line.recv())
            line.send({})
    except BaseException:
        line.send(AssertionError(f"The engine failed:\n{traceback.format_exc()}"))
    finally:
        os._exit(0)
