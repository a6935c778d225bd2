from typing import Any

import click

from counterfoil.cli.id_completion import completing
from counterfoil.cli.options import place_options, project_options, since_option, wants_json
from counterfoil.cli.rolling_back import Dialogue, choice_options, request_for
from counterfoil.cli.session import ask
from counterfoil.cli.terminal import emit
from counterfoil.engine.api.rollbacks import Request


@click.command("rollback")
@click.argument("target", shell_complete=completing("run", "effect"))
@since_option
@choice_options
@project_options
@place_options
def command(target: str, dry_run: bool, yes: bool, **choices: Any) -> None:
    """Undo a run, a draft, all since a checkpoint, or one effect, and keep later edits.

    TARGET is an id, a prefix of one, or `last`. X is an effect's id, a path or a glob.
    To redo, roll back the rollback's own run.
    """
    request = Request(target, **choices)
    if request.only or request.keep or request.force:
        request = ask(lambda api: request_for(api, target, choices))
    document, status = Dialogue(request, "rollback", dry_run=dry_run, yes=yes).hold()
    if document and wants_json():
        emit(document, ())
    raise SystemExit(status)
