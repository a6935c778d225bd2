from collections.abc import Iterator

import click

from counterfoil.cli.environment import current_folder
from counterfoil.cli.options import a_file, place_options, project_options
from counterfoil.cli.render.phrases import done_where, list_total
from counterfoil.cli.session import ask
from counterfoil.cli.terminal import emit, local_time, table
from counterfoil.engine.api import RUN_STATUSES, Api, Listing
from counterfoil.engine.api.overview import RunRow, RunSearch
from counterfoil.presentation.lists import runs_json
from counterfoil.presentation.paging import DEFAULT_LIMIT, EVERYTHING


@click.command("runs")
@click.argument("words", nargs=-1)
@click.option("--path", metavar="PATH", shell_complete=a_file, help="Only runs that touched it.")
@click.option("--status", type=click.Choice(RUN_STATUSES), metavar="STATUS")
@click.option("--label", help="A label's value, or name=value.")
@click.option("--limit", type=click.IntRange(min=1), default=DEFAULT_LIMIT, show_default=True)
@click.option("--cursor", help="Go on from an earlier page.")
@project_options
@place_options
def command(
    words: tuple[str, ...],
    path: str | None,
    status: str | None,
    label: str | None,
    limit: int,
    cursor: str | None,
) -> None:
    """List runs, newest first.

    With WORDS, only those that have each in their goal, notes, project or paths.
    """

    async def find(api: Api) -> Listing[RunRow]:
        touched = None if path is None else await api.full_path(path, current_folder())
        search = RunSearch(" ".join(words), touched)
        return await api.overview.runs(status, label, search=search, before=cursor, limit=limit)

    found = ask(find)
    emit(runs_json(found, EVERYTHING), _lines(found))


def _lines(found: Listing[RunRow]) -> Iterator[str]:
    def cells(row: RunRow) -> tuple[str, ...]:
        where = done_where(row.origin).strip()
        return row.run, local_time(row.started_at), row.status, row.goal, row.summary, where

    yield from table([cells(row) for row in found.items])
    yield list_total("run", [row.run for row in found.items], has_more=found.has_more)
