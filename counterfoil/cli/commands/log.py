import os
import re
from collections.abc import Iterator

import click

from counterfoil.cli.environment import current_folder
from counterfoil.cli.id_completion import completing
from counterfoil.cli.options import place_options, project_options, wants_json
from counterfoil.cli.render.changes import history_lines
from counterfoil.cli.render.details import details_lines
from counterfoil.cli.render.phrases import effect_table, list_total
from counterfoil.cli.session import ask
from counterfoil.cli.terminal import emit, page
from counterfoil.engine.api import Api, Listing
from counterfoil.engine.api.changes import FileEvent
from counterfoil.engine.api.overview import EffectFilter, EffectRow
from counterfoil.presentation.changes import history_json
from counterfoil.presentation.lists import effects_json
from counterfoil.presentation.paging import DEFAULT_LIMIT, EVERYTHING

_LIKE_AN_ID = re.compile(r"[rcdpe]_[0-9a-z]*")


@click.command("log")
@click.argument("subject", metavar="[RUN | PATH]", required=False, shell_complete=completing("run"))
@click.option("--resource", metavar="GLOB", help="Only effects on these paths.")
@click.option("--limit", type=click.IntRange(min=1), help="Default: all of a run or path, else 20.")
@click.option("--cursor", help="Go on from an earlier page.")
@project_options
@place_options
def command(
    subject: str | None, resource: str | None, limit: int | None, cursor: str | None
) -> None:
    """Show a run's timeline, a file's history, or the latest effects of all runs."""
    if subject and _is_a_path(subject):
        if resource:
            raise click.UsageError("Give a PATH or --resource, not both.")
        _show_history(subject, limit, cursor)
    elif subject and not (resource or limit or cursor or wants_json()):
        page(details_lines(ask(lambda api: api.details.show(subject))))
    else:
        where = EffectFilter(subject, resource=resource)
        most = limit or (None if subject else DEFAULT_LIMIT)
        effects = ask(lambda api: api.overview.effects(where, before=cursor, limit=most))
        emit(effects_json(effects, EVERYTHING), _lines(effects))


def _is_a_path(subject: str) -> bool:
    return subject != "last" and (not _LIKE_AN_ID.fullmatch(subject) or os.path.lexists(subject))


def _show_history(given: str, limit: int | None, cursor: str | None) -> None:
    async def history(api: Api) -> Listing[FileEvent]:
        path = await api.full_path(given, current_folder())
        return await api.changes.history(path, before=cursor, limit=limit)

    events = ask(history)
    ids = [event.row.effect for event in events.items]
    lines = (*history_lines(events.items), list_total("effect", ids, has_more=events.has_more))
    emit(history_json(events, EVERYTHING), lines, paged=True)


def _lines(effects: Listing[EffectRow]) -> Iterator[str]:
    yield from effect_table(effects.items)
    yield list_total("effect", [row.effect for row in effects.items], has_more=effects.has_more)
