"""What it costs to take one deleted line back in a large file that was edited beside it.

The file is generated Python, and the merge runs in this process.
"""

from statistics import median

from benchmarks.bench import Figure, timed
from counterfoil.tools.files.merging.three_way import merge

ROUNDS = 3


def measure(folder):
    small, large = zip(*((_merge(3_000), _merge(30_000)) for _ in range(ROUNDS)), strict=True)
    name = "Merging a file of 90,000 lines / of 9,000"
    yield Figure.ratio(name, median(large), median(small), 15)


def _merge(functions):
    before = "".join(f"def f{n}(x):\n    a = x + {n}\n    log({n})\n" for n in range(functions))
    written = before.replace("    log(1000)\n", "")
    now, right = (each.replace("x + 1000\n", "x - 1000\n") for each in (written, before))
    seconds, merged = timed(merge, written.encode(), before.encode(), now.encode())
    assert merged == right.encode()
    return seconds
