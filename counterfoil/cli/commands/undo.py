from typing import Any

import click

from counterfoil.cli.options import a_file, place_options, project_options, since_option
from counterfoil.cli.rolling_back import choice_options, request_for, take_step
from counterfoil.engine.api import Api
from counterfoil.engine.api.rollbacks import NextStep


@click.command("undo")
@click.argument("paths", metavar="[PATH]...", nargs=-1, shell_complete=a_file)
@since_option
@choice_options
@project_options
@place_options
def command(paths: tuple[str, ...], dry_run: bool, yes: bool, **choices: Any) -> None:
    """Roll back this project's latest run that still stands. Repeat it to go further back.

    With a PATH, undo only that path, in the latest run that changed it. With --since, undo the
    work of every run from then on. X is an effect's id, a path or a glob.
    """
    choices["only"] += paths
    if "" in choices["only"]:
        raise click.BadParameter("the path is empty.", param_hint="PATH")

    async def find(api: Api) -> NextStep:
        return await api.rollbacks.next_undo(await request_for(api, "last", choices))

    take_step(find, "undo", dry_run=dry_run, yes=yes)
