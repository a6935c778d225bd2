"""Giving a repository's stash a list of entries, each a line of its log without the older id."""

import os
import re

from counterfoil.tools.files.extension import Builder
from counterfoil.tools.git.git_state import GitState
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import Repository
from counterfoil.tools.git.runner import Runner

STASH = "refs/stash"
_ENTRY = re.compile(r"(?s)(\S+) (.*?) ?<([^>]*)> (\d+ [-+]\d+)\t?(.*)")


def commit_of(entry: str) -> str:
    return entry.partition(" ")[0]


def current(repo: Repository) -> list[str]:
    """Return the entries, oldest first, as the prepared steps would leave them."""
    return GitState.in_view(repo).stash if repo.store.stash is None else repo.store.stash


def stage(repo: Repository, build: Builder, record: Record) -> None:
    """Add to a record what it takes to give the stash its new entries."""
    assert record.stash is not None
    now, goal = record.stash
    repo.store.stash = goal
    if not goal:
        record.branch, record.old = STASH, commit_of(now[-1])
    elif not GitState.in_view(repo).has_tables:
        ref, log = (os.path.join(repo.shared, *at, "refs", "stash") for at in ((), ["logs"]))
        older = [repo.no_object, *map(commit_of, goal)]
        lines = (f"{old} {entry}\n" for old, entry in zip(older, goal, strict=False))
        build.make_folders(os.path.dirname(log))
        build.write(log, "".join(lines).encode("latin-1"))
        build.write(ref, f"{older[-1]}\n".encode())


def has_landed(repo: Repository, record: Record) -> bool:
    """Whether the stash has the entries, if any, that git was to write for a record."""
    return not (record.stash and _is_in_a_table(record)) or current(repo) == record.stash[1]


def _is_in_a_table(record: Record) -> bool:
    return not (record.branch or record.script.ops)


def write(repo: Repository, runner: Runner, record: Record) -> str:
    """Have git change a stash that has no file to replace. Returns git's error, if it gave one."""
    if not (record.stash and _is_in_a_table(record)):
        return ""
    now, goal = record.stash
    if current(repo) != now:
        return "Someone has just changed the stash."
    staying = [at for at, entry in enumerate(now) if entry in goal and entry not in now[:at]]
    pairs = zip(staying, goal, strict=False)
    same = next((n for n, (at, entry) in enumerate(pairs) if now[at] != entry), len(staying))
    # A log grows only at its end. An entry is added again before it is dropped, so none is lost.
    added, filler = goal[same:], []
    if added and now and commit_of(added[0]) == commit_of(now[-1]):
        # Git logs no move that leaves a ref where it is, so this one goes by way of the parent.
        filler = [added[0].replace(" ", "^ ", 1)]
    for entry in (*filler, *added):
        if problem := _append(runner, entry):
            return problem
    older = len(now) + len(filler)
    if (grown := current(repo.reloaded()))[: len(now)] != now or grown[older:] != added:
        return "Someone has just changed the stash."
    kept = staying[:same]
    dropped = [f"{STASH}@{{{len(grown) - 1 - at}}}" for at in range(older) if at not in kept]
    how = ("reflog", "delete", "--rewrite", "--updateref")
    return runner.error_from(*how, *dropped) if dropped else ""


def _append(runner: Runner, entry: str) -> str:
    if not (parts := _ENTRY.fullmatch(os.fsdecode(entry.encode("latin-1")))):
        return f"The stash's entry for {commit_of(entry)} cannot be read."
    commit, name, address, date, message = parts.groups()
    who = {"NAME": name, "EMAIL": address, "DATE": f"@{date}"}
    env = {f"GIT_COMMITTER_{part}": value for part, value in who.items()}
    reason = ("-m", message) if message else ()
    return runner.error_from("update-ref", "--create-reflog", *reason, STASH, commit, env=env)
