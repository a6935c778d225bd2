"""Telling which runs match a search by words, path and project."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from counterfoil.engine.core.engine import Engine
from counterfoil.engine.core.run_titles import title_of
from counterfoil.engine.views.file_history import path_test
from counterfoil.ledger import lookups
from counterfoil.ledger.runs import Run
from counterfoil.ledger.transactions import LedgerTransaction
from counterfoil.support.errors import Failure

MAX_WORDS = 10
_BATCH = 200


class RunSearch(NamedTuple):
    """What to look for. A run has to match every field that is given."""

    words: str | None = None
    """Each has to be in the run's title, notes, summary, labels or project, or in an effect's paths
    or summary.
    """
    path: str | None = None
    """A file or a folder that the run touched."""
    project: str | None = None
    """Some of the project's name."""


ANY_RUN = RunSearch()


def matching(
    engine: Engine, tx: LedgerTransaction, search: RunSearch, runs: Iterator[Run]
) -> Iterator[Run]:
    """Yield the runs that match. They are tested in batches, so a first page reads few effects."""
    words = list(dict.fromkeys((search.words or "").split()))
    if len(words) > MAX_WORDS or any("\0" in text for text in search if text):
        message = f"A search takes at most {MAX_WORDS} words, and no null character."
        raise Failure("invalid_arguments", message)
    project_of = cache(lambda project: (tx.projects.name_of(project) or "").casefold())
    touches = cache(lambda path: path_test(engine, tx, path))

    def text_of(run: Run) -> str:
        goal = title_of(tx, run) if run.target else run.goal
        told = (goal, run.notes, run.summary, run.client, project_of(run.project))
        return "\n".join(filter(None, (*told, *run.labels.values()))).casefold()

    def with_word(word: str, batch: list[Run]) -> list[Run]:
        found = {run.id for run in batch if word.casefold() in text_of(run) or word == run.id}
        found |= lookups.runs_mentioning(tx.sql, word, [r.id for r in batch if r.id not in found])
        # A file in a folder that came or went as a whole is named only in the saved copies.
        is_path = "/" in word or "." in word
        return [run for run in batch if run.id in found or (is_path and touches(word)(run.id))]

    if search.project:
        project = search.project.casefold()
        runs = (run for run in runs if project in project_of(run.project))
    if search.path:
        runs = (run for run in runs if touches(search.path)(run.id))
    while batch := list(islice(runs, _BATCH if words else 1)):
        for word in words:
            batch = with_word(word, batch)
        yield from batch
