import click

from counterfoil.cli import terminal
from counterfoil.cli.environment import current_folder
from counterfoil.cli.id_completion import completing
from counterfoil.cli.options import a_file, place_options, project_options, since_option, wants_json
from counterfoil.cli.render.changes import diff_lines, patch, stat_lines
from counterfoil.cli.session import ask
from counterfoil.engine.api import WHOLE, Api, Span
from counterfoil.engine.api.changes import ChangeInFull, Work
from counterfoil.presentation.changes import net_change_json, rows_json
from counterfoil.presentation.paging import EVERYTHING


@click.command("diff")
@click.argument("target", required=False, shell_complete=completing("run", "effect"))
@since_option
@click.option("--stat", is_flag=True, help="Only list the files and tables, with counts.")
@click.option(
    "--only",
    metavar="X",
    multiple=True,
    shell_complete=a_file,
    help="Just this path, glob, table or effect. May be repeated.",
)
@project_options
@place_options
def command(target: str | None, since: float | None, stat: bool, only: tuple[str, ...]) -> None:
    """Show the net change of a run, the latest by default.

    TARGET may also be a checkpoint, a committed draft or an effect. With --since and no TARGET, it
    covers all of the project's runs. Piped, the output is a patch for `git apply`.
    """

    async def compare(api: Api) -> ChangeInFull:
        work = Work(target, since, await api.patterns(only, current_folder()))
        return await api.changes.in_full(work, Span(limit=0) if stat else WHOLE)

    change, rows = ask(compare)
    if wants_json():
        listed = {} if stat else {"rows": rows_json(rows, EVERYTHING)["rows"]}
        terminal.emit({**net_change_json(change, EVERYTHING), **listed}, ())
    elif stat:
        terminal.page(stat_lines(change))
    elif terminal.has_reader():
        terminal.page(terminal.coloured(diff_lines(change, rows, with_secrets=bool(only))))
    else:
        click.echo(patch(change, rows), nl=False)
