"""Measure Counterfoil against its targets and print the table. Exits with 1 if one is missed."""

import argparse
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    buckets,
    calls,
    capture,
    commits,
    drafts,
    history,
    limits,
    memory,
    merging,
    page,
    proxy,
    replies,
    rollback,
    search,
    series,
    sql,
    starting,
    team,
)

GROUPS = {
    "calls": calls.measure,
    "rollback": rollback.measure,
    "series": series.measure,
    "capture": capture.measure,
    "search": search.measure,
    "starting": starting.measure,
    "history": history.measure,
    "commits": commits.measure,
    "drafts": drafts.measure,
    "limits": limits.measure,
    "memory": memory.measure,
    "merging": merging.measure,
    "page": page.measure,
    "proxy": proxy.measure,
    "replies": replies.measure,
    "sqlite": sql.measure_sqlite,
    "postgres": sql.measure_postgres,
    "migrations": sql.measure_migrations,
    "team": team.measure,
    "buckets": buckets.measure,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"Of: {', '.join(GROUPS)}.")
    parser.add_argument("--folder", help="Work on this folder's volume. Needs 6 GiB free.")
    given = parser.parse_args()
    if unknown := set(given.groups) - GROUPS.keys():
        parser.error(f"there is no group named '{min(unknown)}'")
    if sys.platform != "linux" or not all(map(shutil.which, ("git", "strace"))):
        sys.exit("The benchmarks need Linux, git and strace.")

    load = os.getloadavg()[0]
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, load {load:.1f}\n")
    print("| measure | result | target | | from |\n|---|---|---|---|---|", flush=True)
    missed = False
    for name in given.groups or GROUPS:
        with tempfile.TemporaryDirectory(prefix="counterfoil-", dir=given.folder) as folder:
            for figure in GROUPS[name](Path(folder).resolve()):
                print(figure.row(), flush=True)
                missed = missed or figure.missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
