"""Undoing what a command did to remote-tracking refs, such as a prune or the renaming of a remote.

They only repeat what a remote had. So there is no conflict: what has been fetched since stays,
unless its remote goes too. A symbolic ref's value is `ref: ` and its target.
"""

import os
from collections.abc import Iterable

from counterfoil.tools.git.git_state import SYMBOLIC, GitState
from counterfoil.tools.git.record import Record
from counterfoil.tools.git.repository import REMOTES, Repository
from counterfoil.tools.git.runner import Runner


def current(repo: Repository) -> dict[str, str]:
    """Return the value of each remote-tracking ref, as the prepared steps would leave it."""
    view, folder = repo.view, os.path.join(repo.shared, "refs", "remotes")
    state = GitState.in_view(repo)
    paths = view.walk(folder) if view.kind(folder) == "folder" else ()
    loose = (os.path.relpath(path, repo.shared).replace(os.sep, "/") for path in paths)
    names = (ref for ref in (*state.packed, *loose) if not ref.endswith(".lock"))
    found = {**{ref: state.value(ref) for ref in names}, **repo.store.refs, **repo.store.symbolic}
    return {ref: value for ref, value in found.items() if value and ref.startswith(REMOTES)}


def renamed(text: str, name: str, to: str) -> str:
    """Return a ref, or a symbolic ref's value, with one remote's name in place of another's."""
    return text.replace(f"{REMOTES}{name}/", f"{REMOTES}{to}/", 1)


def changes_to_undo(repo: Repository, done: Record) -> dict[str, tuple[str, str]]:
    """Return the present value and the goal of each ref that has to change."""
    now = current(repo)
    goals = {ref: old for ref, (old, new) in done.tracking.items() if now.get(ref, "") == new}
    for name, earlier in done.new_remotes.items():
        for ref in (ref for ref in now if ref.startswith(f"{REMOTES}{name}/")):
            goals[ref] = done.tracking.get(ref, ("", ""))[0]
            if earlier and now[ref] != done.tracking.get(ref, ("", ""))[1]:
                goals[renamed(ref, name, earlier)] = renamed(now[ref], name, earlier)
    lost = _missing(repo, (goal for goal in goals.values() if not goal.startswith(SYMBOLIC)))
    pairs = {ref: (now.get(ref, ""), goal) for ref, goal in goals.items() if goal not in lost}
    return {ref: pair for ref, pair in sorted(pairs.items()) if pair[0] != pair[1]}


def _missing(repo: Repository, ids: Iterable[str]) -> set[str]:
    asked = "".join(f"{name}\n" for name in ids if name).encode()
    answers = repo.line("cat-file", "--batch-check", stdin=asked).split("\n") if asked else ()
    return {answer.split()[0] for answer in answers if answer.endswith(" missing")}


def stage(repo: Repository, record: Record) -> None:
    for ref, (_, new) in record.tracking.items():
        repo.store.symbolic.pop(ref, None)
        (repo.store.symbolic if new.startswith(SYMBOLIC) else repo.store.refs)[ref] = new


def landed(repo: Repository, record: Record) -> dict[str, tuple[str, str]]:
    """Return those of a record's changes that are in place."""
    now = current(repo) if record.tracking else {}
    return {ref: pair for ref, pair in record.tracking.items() if now.get(ref, "") == pair[1]}


def write(runner: Runner, record: Record) -> str:
    """Apply a record's changes. Returns git's error, if it gave one."""
    goals = {ref: new for ref, (_, new) in record.tracking.items()}
    symbolic = {ref: goals.pop(ref) for ref in list(goals) if goals[ref].startswith(SYMBOLIC)}
    # Apart and in this order, since `a` has to be gone before there can be an `a/b`.
    deletions = "".join(f"delete {ref}\n" for ref, new in goals.items() if not new)
    updates = "".join(f"update {ref} {new}\n" for ref, new in goals.items() if new)
    for commands in filter(None, (deletions, updates)):
        how = ("update-ref", "--no-deref", "--stdin")
        if problem := runner.error_from(*how, stdin=os.fsencode(commands)):
            return problem
    for ref, value in symbolic.items():
        if problem := runner.error_from("symbolic-ref", ref, value.removeprefix(SYMBOLIC)):
            return problem
    return ""
