from collections.abc import Iterator

import click

from counterfoil.cli.environment import current_folder
from counterfoil.cli.interaction import confirmed
from counterfoil.cli.options import (
    a_file,
    moment,
    not_empty,
    place_options,
    project_options,
    wants_json,
)
from counterfoil.cli.render.phrases import quoted_diff
from counterfoil.cli.session import LEFT_FOR_A_PERSON, ask
from counterfoil.cli.terminal import emit, local_time, say
from counterfoil.engine.api import Api
from counterfoil.engine.api.saved_contents import RestorePreview
from counterfoil.presentation.json_form import to_json


def _id_or_moment(context: click.Context, option: click.Parameter, given: str) -> str | float:
    return given if given == "last" or given[1:2] == "_" else moment(given)


@click.command("restore")
@click.argument("path", callback=not_empty, shell_complete=a_file)
@click.option(
    "--before",
    required=True,
    metavar="EFFECT|WHEN",
    callback=_id_or_moment,
    help="An effect, a run or `last`, a duration such as 10m, or a time such as 14:30.",
)
@click.option("--dry-run", is_flag=True, help="Show the diff and stop.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@project_options
@place_options
def command(path: str, before: str | float, dry_run: bool, yes: bool) -> None:
    """Put one file back as it was, whoever has changed it since. This can itself be undone."""

    async def look(api: Api) -> RestorePreview:
        full = await api.full_path(path, current_folder())
        return await api.saved_contents.preview_restore(full, before)

    found = ask(look)
    is_refused = not found.certain and (yes or found.changes_nothing)
    if dry_run or found.changes_nothing or is_refused:
        emit(to_json(found), _lines(found))
        if is_refused and not found.changes_nothing:
            say(["Nothing was changed. To take that version, leave out --yes."], error=True)
        raise SystemExit(LEFT_FOR_A_PERSON if is_refused else 0)
    if not (yes and wants_json()):
        say(_lines(found), error=wants_json())
    if not yes and not confirmed("Restore it?" if found.certain else "Restore that version?"):
        say(["Nothing was changed."], error=True)
        raise SystemExit(LEFT_FOR_A_PERSON)
    done = ask(lambda api: api.saved_contents.restore(found.path, before, found.basis))
    if done.effect.state != "applied":
        emit(to_json(done), [f"{done.effect.effect} is {done.effect.state}. {done.evidence}"])
        raise SystemExit(LEFT_FOR_A_PERSON)
    emit(to_json(done), [f"Restored, as {done.effect.effect}. To reverse this: counterfoil undo"])


def _lines(found: RestorePreview) -> Iterator[str]:
    when = local_time(found.before)
    if not found.certain and (by := found.saved_by):
        yield (
            f"The ledger cannot know {found.path} as it was at {when}: something else has changed "
            f"it, perhaps before then. The last version that it knows by then is the one that "
            f"{by.effect} ({by.summary}) left at {local_time(by.at)}."
        )
    elif found.changes_nothing:
        yield f"{found.path} is already as it was at {when}."
    elif found.existed:
        yield f"Restore {found.path} as it was at {when}:"
    else:
        yield f"{found.path} did not exist at {when}, so it is removed:"
    if not found.certain and found.changes_nothing:
        yield "The file is already like that."
    yield from quoted_diff(found.diff)
