import subprocess
import sys

import psutil

from counterfoil.support import process_trees

# Each process prints its id. The second ends at once, so that the third has no parent.
FAMILY = """
import os, signal, subprocess, sys, time
role = sys.argv[1]
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, signal.SIG_IGN)
def start(role, **how):
    return subprocess.Popen([*sys.orig_argv[:-1], role], stdout=sys.stdout, **how)
if role == "second":
    start("orphan")
    sys.exit()
if role == "first":
    start("second").wait()
    start("in another session", start_new_session=True)
os.write(1, b"%d\\n" % os.getpid())
time.sleep(600)
"""


def test_orphans_and_processes_that_left_the_session_are_ended_too(monkeypatch):
    monkeypatch.setattr(process_trees, "_GRACE_SECONDS", 0.05)
    command = [sys.executable, "-c", FAMILY, "first"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as first:
        tree = process_trees.ProcessTree(first)
        family = [psutil.Process(int(first.stdout.readline())) for _ in range(3)]
        tree.end()
        # The pipe ends only when the last process that holds it has gone.
        assert len(set(family)) == 3 and first.stdout.read() == b""
