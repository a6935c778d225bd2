"""`search_text` in a repository of 50,000 files, against ripgrep.

The files are those of `capture`, cached, with a `.gitignore`. Both sides must give the same lines.
"""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from statistics import median

import psutil

from benchmarks.bench import Figure, counterfoil, peak_mebibytes, timed
from benchmarks.capture import plant, source_lines

FILES = 50_000
ROUNDS = 7
_IGNORED = "*.py[cod]\n*.so\n*.log\nbuild/\ndist/\n*.egg-info/\n/docs/_build\n"
_SEARCHES = {
    "a name": ("refund_order", {}, ["--fixed-strings"]),
    "a name in any case": ("Refund_Order", {"ignore_case": True}, ["--ignore-case"]),
    "an expression": (r"def \w+_order\(amount", {"regex": True}, []),
}


def measure(folder):
    if shutil.which("rg") is None:
        sys.exit("This group needs ripgrep.")
    project = folder / "project"
    plant(project, FILES, source_lines())
    subprocess.run(["git", "init", "--quiet", project], check=True)
    (project / ".gitignore").write_text(_IGNORED)
    for name in ("0/0/found.py", "99/found.py", "99/ignored.log"):
        (project / name).write_text("def refund_order(amount):\n")
    with counterfoil(folder) as server:
        for kind, (pattern, options, flags) in _SEARCHES.items():
            command = ["rg", "--no-config", "--line-number", *flags, pattern, "."]
            rounds = []
            for _ in range(1 + ROUNDS):
                ours, found = timed(server.call, "search_text", pattern=pattern, **options)
                theirs, printed = timed(subprocess.check_output, command, cwd=project, text=True)
                lines = sorted(line.removeprefix("./") for line in printed.splitlines())
                assert found["content"].split("\n") == lines and len(lines) == 2
                rounds.append((ours, theirs))
            name = f"`search_text` for {kind}, {FILES:,} files / `rg`"
            yield Figure.ratio(name, *map(median, zip(*rounds[1:], strict=True)), 2, 1.2)
        own, started = peak_mebibytes(server), _most_in_children(server)
        basis = f"{started:.0f} MiB in the processes that it starts"
        yield Figure("Peak resident during those searches", own + started, " MiB", 200, basis)


def _most_in_children(server):
    """Sample what a server's child processes hold together during one more search, in MiB."""
    most, process = 0, psutil.Process(server.process.pid)
    with ThreadPoolExecutor(1) as pool:
        search = pool.submit(server.call, "search_text", pattern="refund_order")
        while not wait([search], 0.02).done:
            with suppress(psutil.Error):
                most = max(most, sum(child.memory_info().rss for child in process.children()))
    return most / 2**20
