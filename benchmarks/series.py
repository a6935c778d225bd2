"""Rolling back many edits of the same files, with the plan included.

`strace` lists the calls from the plan's request to the rollback's answer.
"""

import re
from statistics import median

from benchmarks.bench import Figure, carry_out, counterfoil, timed

_SYNCS = ("fsync", "fdatasync", "syncfs", "sync", "sync_file_range", "msync")
_RENAMES = ("rename", "renameat", "renameat2")
_ROUNDS = 5
_PERSONS_LINE = "# A person's later line.\n"


def measure(folder):
    calls = _system_calls(folder / "traced")
    renames = [line for line in calls if line.startswith(_RENAMES)]
    landing = [line for line in renames if re.search(r'/project/[abc]"', line)]
    basis = f"and {len(renames) - len(landing)} between temporary names"
    yield Figure("Renames onto 3 files, to roll back 300 edits", len(landing), "", 3, basis)
    yield Figure("Syncs for that", sum(line.startswith(_SYNCS) for line in calls), "", 15)
    with counterfoil(folder / "timed") as server:
        path = folder / "timed/project/large.py"
        rounds = [[_seconds(server, path, edits) for edits in (20, 1)] for _ in range(_ROUNDS)]
    name = "Rolling back 20 edits of a 1 MB file, with a person's later line / one edit"
    yield Figure.ratio(name, *map(median, zip(*rounds, strict=True)), 2, 1.2)


def _source(lines):
    return "".join(f"setting_{number} = 'the value of {number}'\n" for number in range(lines))


def _edit(server, run, path, line):
    edit = {"oldText": f"'the value of {line}'", "newText": "None"}
    server.call("edit_file", path=str(path), edits=[edit], run=run)


def _roll_back(server, run):
    carry_out(server, server.call("plan_rollback", target=run)["plan"])


def _system_calls(folder):
    """Count from the plan's request to the rollback's answer."""
    folder.mkdir()
    log, text = folder / "calls.txt", _source(100)
    tracing = ["strace", "-f", "-o", log, "-e", f"trace={','.join(_SYNCS + _RENAMES)}"]
    paths = [folder / "project" / name for name in "abc"]
    with counterfoil(folder, under=tracing) as server:
        run = server.call("begin_run", goal="Edit")["run"]
        for path in paths:
            path.write_text(text)
        for line in range(100):
            for path in paths:
                _edit(server, run, path, line)
        start = log.stat().st_size
        _roll_back(server, run)
        traced = log.read_bytes()[start:].decode()
    assert all(path.read_text() == text for path in paths)
    return re.findall(r"(?m)^\d+ +(\w+\(.*)", traced)


def _seconds(server, path, edits):
    path.write_text(text := _source(26_500))
    run = server.call("begin_run", goal="Edit")["run"]
    for line in range(edits):
        _edit(server, run, path, line * 1000)
    path.write_text(path.read_text() + _PERSONS_LINE)
    seconds, _ = timed(_roll_back, server, run)
    assert path.read_text() == text + _PERSONS_LINE
    return seconds
