from pathlib import Path

import click

from counterfoil.app import draft_from_description, open_for_agents
from counterfoil.cli.environment import setup
from counterfoil.cli.options import place_options, wants_json
from counterfoil.cli.session import run
from counterfoil.cli.terminal import emit


@click.command("manifest")
@click.option("--openapi", metavar="FILE", type=click.Path(), help="An API's description.")
@click.option("--upstream", metavar="NAME", help="An MCP server of the configuration.")
@click.option("--only", metavar="GLOB", multiple=True, help="Paths, tags or tools to take.")
@place_options
def command(openapi: str | None, upstream: str | None, only: tuple[str, ...]) -> None:
    """Print a manifest, drafted from an API's description or an MCP server's tools.

    FILE is OpenAPI 3 or Swagger 2, in JSON or YAML. A drafted undo is not trusted: its tool waits
    for a person until `counterfoil drill` has proved it.
    """
    if (openapi is None) == (upstream is None):
        raise click.UsageError("Give either --openapi FILE or --upstream NAME.")

    async def work() -> str:
        if openapi is not None:
            return draft_from_description(Path(openapi), only)
        async with open_for_agents(setup()) as api:
            return await api.checks.draft_manifest(upstream or "", only)

    text = run(work)
    if wants_json():
        emit({"manifest": text}, ())
    else:
        # TOML is UTF-8 whatever the locale. The draft has escaped what could act on a terminal.
        click.echo(text.encode(), nl=False)
