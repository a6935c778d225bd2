import click

from counterfoil.cli.id_completion import completing
from counterfoil.cli.options import place_options, project_options
from counterfoil.cli.render.details import details_lines
from counterfoil.cli.session import ask
from counterfoil.cli.terminal import emit
from counterfoil.engine.api import WHOLE
from counterfoil.presentation.details import details_json
from counterfoil.presentation.paging import EVERYTHING


@click.command("show")
@click.argument("identifier", metavar="ID", shell_complete=completing("run", "proposal", "effect"))
@project_options
@place_options
def command(identifier: str) -> None:
    """Show a run, a checkpoint, a draft, a plan, or an effect with its diff."""
    details = ask(lambda api: api.details.show(identifier, rows=WHOLE))
    emit(details_json(details, EVERYTHING), details_lines(details), paged=True)
