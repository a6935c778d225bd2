"""Play seeded schedules, and print what they reached. Exits with 1 if a promise was broken."""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
import traceback
from collections import Counter

from simulator.promises import Broken
from simulator.schedule import Schedule
from simulator.services import SERVERS, Services

_IN_MEMORY = "/dev/shm"


def _play(seed, services):
    """What the seed reached, its story, and how it failed if it did."""
    folder = services.folder / f"seed{seed}"
    schedule, failure = Schedule(seed, folder, services), None
    try:
        schedule.play()
    except Broken as error:
        failure = str(error)
    except Exception:
        failure = traceback.format_exc()
    finally:
        schedule.stage.close()
        # A server that is killed leaves its temporary folders behind.
        for each in (folder, *services.home.glob("*/")):
            shutil.rmtree(each, ignore_errors=True)
    return schedule.stage.reached, schedule.stage.story, failure


def _play_all(given, seeds):
    """Print each failure as it comes, and count what was reached."""
    reached = Counter()
    with Services(given.folder, given.servers, given.sabotage) as services:
        for seed in seeds:
            marks, story, failure = _play(seed, services)
            reached.update(marks, schedules=1, failed=bool(failure))
            if len(given.seeds) == 1:
                print(*story, sep="\n", flush=True)
            if failure:
                print(f"Seed {seed}: {failure}", flush=True)
                if given.sabotage:
                    break
    return reached


def _seeds(text):
    if "," in text:
        return [int(each) for each in text.split(",")]
    first, colon, end = text.partition(":")
    return range(int(first), int(end) if colon else int(first) + 1)


def main():
    parser = argparse.ArgumentParser(prog="python -m simulator", description=__doc__)
    add = parser.add_argument
    add("seeds", type=_seeds, help="FIRST:END, a list with commas, or one, whose story is told.")
    add("--jobs", type=int, default=os.cpu_count())
    add("--folder", default=_IN_MEMORY if os.path.isdir(_IN_MEMORY) else tempfile.gettempdir())
    add("--servers", nargs="+", choices=SERVERS, default=(), help="Work on these real servers.")
    add(
        "--break",
        dest="sabotage",
        default="",
        metavar="FAULT",
        help="Put in this fault from sabotage.py, and stop when it is caught.",
    )
    given = parser.parse_args()
    jobs = min(given.jobs, len(given.seeds))
    with multiprocessing.get_context("fork").Pool(jobs) as pool:
        shares = [(given, given.seeds[first::jobs]) for first in range(jobs)]
        reached = sum(pool.starmap(_play_all, shares), Counter())
    played, failed = reached.pop("schedules"), reached.pop("failed", 0)
    print(*(f"{number:>9,}  {name}" for name, number in sorted(reached.items())), sep="\n")
    print(f"{played:,} schedules, {failed:,} failed.")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
