"""Telling which runs match a search by words, path and project."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from counterfoil.engine.core.run_titles import title_of
from counterfoil.engine.views.file_history import locations_of
from counterfoil.ledger import lookups
from counterfoil.ledger.runs import Run
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure

MAX_WORDS = 10


class RunSearch(NamedTuple):
    """What to look for. A run has to match every field that is given."""

    words: str | None = None
    """Each has to be in the run's title, notes, summary, labels or project, or in a path of it."""
    path: str | None = None
    """A file or a folder that the run touched."""
    project: str | None = None
    """Some of the project's name."""


ANY_RUN = RunSearch()


def matcher(tx: LedgerTransaction, search: RunSearch) -> Callable[[Run], bool]:
    """Return a test of runs. The index of paths is read at most once for each word."""
    words = list(dict.fromkeys((search.words or "").split()))
    if len(words) > MAX_WORDS or any("\0" in text for text in search if text):
        message = f"A search takes at most {MAX_WORDS} words, and no null character."
        raise Failure("invalid_arguments", message)
    near = lookups.runs_near(tx.sql, locations_of(tx, search.path)) if search.path else None
    touching = cache(lambda word: lookups.runs_touching(tx.sql, word))
    project_of = cache(lambda project: (tx.projects.name_of(project) or "").casefold())

    def matches(run: Run) -> bool:
        project = project_of(run.project)
        if (near is not None and run.id not in near) or (
            (search.project or "").casefold() not in project
        ):
            return False
        if not words:
            return True
        goal = title_of(tx, run) if run.target else run.goal
        told = (run.id, goal, run.notes, run.summary, run.client, project, *run.labels.values())
        text = "\n".join(filter(None, told)).casefold()
        return all(word.casefold() in text or run.id in touching(word) for word in words)

    return matches
