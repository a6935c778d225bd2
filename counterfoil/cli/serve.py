import logging
from pathlib import Path

import click

from counterfoil.app import open_for_agents
from counterfoil.cli.common import place_options, run, setup


@click.command("serve")
@click.argument("folders", metavar="[DIR]...", nargs=-1)
@place_options
def command(folders: tuple[str, ...]) -> None:
    """Serve the tools to an MCP client over standard input and output."""
    places = setup()
    logging.basicConfig(level=logging.WARNING, format="counterfoil: %(message)s")

    async def work() -> None:
        async with open_for_agents(places, [Path(each) for each in folders]) as engine:
            # Importing the SDK takes a second, which no other command should pay.
            from counterfoil.server.stdio import serve

            await serve(engine)

    if "" in folders:
        raise click.BadParameter("a folder's name is empty.")
    run(work)
