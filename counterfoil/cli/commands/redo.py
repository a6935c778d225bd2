from typing import Any

import click

from counterfoil.cli.options import place_options, project_options
from counterfoil.cli.rolling_back import choice_options, request_for, take_step
from counterfoil.engine.api import Api
from counterfoil.engine.api.rollbacks import NextStep


@click.command("redo")
@choice_options
@project_options
@place_options
def command(dry_run: bool, yes: bool, **choices: Any) -> None:
    """Reverse this project's latest undo. Repeat it to go further forward.

    As in an editor, new work after an undo leaves nothing to redo.
    """

    async def find(api: Api) -> NextStep:
        return await api.rollbacks.next_redo(await request_for(api, "last", choices))

    take_step(find, "redo", dry_run=dry_run, yes=yes)
