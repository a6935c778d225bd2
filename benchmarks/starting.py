"""How long a server takes to list its tools, and a command to answer, from a cold process.

`status` runs on a ledger of 100 effects, against `python -c "import mcp"`.
"""

import os
import subprocess
import sys
from statistics import median

from benchmarks.bench import Figure, bare, counterfoil, text, timed
from tests.harness.processes import PROGRAM

ROUNDS = 21


def measure(folder):
    # An installed package has its compiled files.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with counterfoil(folder) as server:
        for number in range(100):
            server.call("write_file", path=f"{number}.txt", content=text(number))
    yield _compare(
        "Start to `tools/list` / a bare SDK server's",
        (1.1,),
        lambda: _seconds_to_list(lambda: counterfoil(folder)),
        lambda: _seconds_to_list(lambda: bare(folder)),
    )
    yield _compare(
        "`counterfoil status` / `import mcp`",
        (0.35,),
        lambda: _seconds_to_run(*PROGRAM, "status", "--state", folder / "state"),
        lambda: _seconds_to_run(sys.executable, "-c", "import mcp"),
    )


def _seconds_to_list(start):
    starting, server = timed(start)
    greeting, _ = timed(server.__enter__)
    try:
        listing, reply = timed(lambda: server.reply_to(server.request("tools/list", {})))
        assert reply["result"]["tools"]
    finally:
        server.__exit__()
    return starting + greeting + listing


def _seconds_to_run(*command):
    return timed(subprocess.run, command, check=True, capture_output=True)[0]


def _compare(name, targets, ours, theirs):
    rounds = [(ours(), theirs()) for _ in range(1 + ROUNDS)][1:]
    return Figure.ratio(name, *map(median, zip(*rounds, strict=True)), *targets)
