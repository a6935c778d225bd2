"""Rolling back a run that overwrote many files, against `git reset --hard`.

The run overwrites every 4 KiB file, with one call each. The same files are changed in a git
repository, and each side is timed after a `sync`.
"""

import os
import subprocess
from statistics import median
from typing import NamedTuple

from benchmarks.bare_rollback import BareRollback
from benchmarks.bench import Figure, carry_out, counterfoil, text, timed

FILES_PER_FOLDER = 100
# The large rounds sit between the small ones, so that a drift in speed reaches both.
ROUNDS = (1000, 10_000, 1000, 1000, 10_000, 1000, 1000, 10_000)
_PLAIN_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}


class Seconds(NamedTuple):
    rollback: float
    with_plan: float
    git: float
    bare: float


def measure(folder):
    samples = {files: [] for files in ROUNDS}
    for number, files in enumerate(ROUNDS):
        samples[files].append(_round(folder / str(number), files))
    few, many = (Seconds(*map(median, zip(*each, strict=True))) for each in samples.values())
    ratio = Figure.ratio
    name = "Planning and rolling back 1,000 files / `git reset --hard`"
    yield ratio(name, few.with_plan, few.git, 2.5, 1.5)
    yield ratio("The same without the plan", few.rollback, few.git)
    yield ratio("A bare loop that only saves, syncs and reads back / git's", few.bare, few.git)
    yield ratio("Planning and rolling back 10,000 files / 1,000", many.with_plan, few.with_plan, 12)


def _round(folder, files):
    names = [f"{number // FILES_PER_FOLDER}/{number}.txt" for number in range(files)]
    _, repository, plain = roots = [folder / each for each in ("project", "git", "plain")]
    for root in roots:
        _fill(root, names, "old")
    bare = BareRollback(folder / "bare.db", [str(plain / name) for name in names])
    _fill(plain, names, "new")
    _git(repository, "init")
    _git(repository, "add", ".")
    _git(repository, "commit", "-m", "Old")
    _fill(repository, names, "new")

    with counterfoil(folder) as server:
        run = server.call("begin_run", goal="Overwrite every file")["run"]
        for name in names:
            server.call("write_file", path=name, content=text(f"new {name}"), run=run)
        # Neither should pay for what the other, or the set-up, left unwritten.
        os.sync()
        planning, plan = timed(server.call, "plan_rollback", target=run)
        undoing, _ = timed(carry_out, server, plan["plan"])
        os.sync()
        resetting, _ = timed(_git, repository, "reset", "--hard")
        os.sync()
        least, _ = timed(bare.run)

    for root in roots:
        assert all((root / name).read_text() == text(f"old {name}") for name in names)
    return Seconds(undoing, planning + undoing, resetting, least)


def _fill(root, names, version):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text(f"{version} {name}"))


def _git(repository, *words):
    settings = ("user.name=Benchmark", "user.email=benchmark@example.com", "gc.auto=0")
    options = [word for each in (*settings, "maintenance.auto=false") for word in ("-c", each)]
    environment = {**os.environ, **_PLAIN_GIT}
    subprocess.run(
        ["git", *options, *words], cwd=repository, env=environment, check=True, capture_output=True
    )
