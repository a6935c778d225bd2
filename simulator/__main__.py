"""Play seeded schedules, and print what they reached. Exits with 1 if a promise was broken."""

import argparse
import gc
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections import Counter
from functools import partial
from pathlib import Path

from simulator import sabotage, warming
from simulator.model import PROMISES, Broken
from simulator.schedule import Schedule
from simulator.world import GIT_ENVIRONMENT

_IN_MEMORY = "/dev/shm"


def play(seed, *, folder, broken):
    """The seed, what it reached, its story, and how it failed if it did."""
    with tempfile.TemporaryDirectory(prefix="counterfoil-", dir=folder) as place:
        tempfile.tempdir = place
        schedule, failure = Schedule(seed, Path(place).resolve(), sabotage.BY_PROMISE[broken]), None
        try:
            schedule.play()
        except Broken as error:
            failure = str(error)
        except Exception:
            failure = traceback.format_exc()
        finally:
            schedule.stage.close()
    return seed, schedule.stage.reached, schedule.stage.story, failure


def _seeds(text):
    first, colon, end = text.partition(":")
    return range(int(first), int(end) if colon else int(first) + 1)


def main():
    parser = argparse.ArgumentParser(prog="python -m simulator", description=__doc__)
    parser.add_argument("seeds", type=_seeds, help="FIRST:END, or one seed, whose story is told.")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument(
        "--folder", default=_IN_MEMORY if os.path.isdir(_IN_MEMORY) else tempfile.gettempdir()
    )
    parser.add_argument(
        "--break",
        dest="broken",
        type=int,
        choices=PROMISES,
        help="Break this promise on purpose, and stop when that is caught.",
    )
    given = parser.parse_args()
    kept = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    os.environ.clear()
    os.environ.update(kept, **GIT_ENVIRONMENT)
    warming.warm(given.folder)
    gc.freeze()
    gc.set_threshold(50_000)

    reached, played, failed = Counter(), 0, 0
    each = partial(play, folder=given.folder, broken=given.broken)
    with multiprocessing.get_context("fork").Pool(given.jobs) as pool:
        results = pool.imap(each, given.seeds) if given.jobs > 1 else map(each, given.seeds)
        for seed, marks, story, failure in results:
            reached, played, failed = reached + marks, played + 1, failed + bool(failure)
            if len(given.seeds) == 1:
                print(*story, sep="\n")
            if failure:
                print(f"Seed {seed}: {failure}", flush=True)
                if given.broken and failure.startswith(f"Promise {given.broken}"):
                    break
    print(*(f"{number:>9,}  {name}" for name, number in sorted(reached.items())), sep="\n")
    print(f"{played:,} schedules, {failed:,} failed.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
