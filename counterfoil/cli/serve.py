import logging
from functools import partial

import click

from counterfoil.app import open_for_person
from counterfoil.cli.common import place_options, run, setup
from counterfoil.cli.targets import open_targets, target_options
from counterfoil.console.on_demand import OnDemand


@click.command("serve")
@target_options
@place_options
def command(folders: tuple[str, ...], sqlite: tuple[str, ...], git: bool) -> None:
    """Serve the tools to an MCP client over standard input and output."""
    places = setup()
    opening = open_targets(places, folders, sqlite, git)
    logging.basicConfig(level=logging.WARNING, format="counterfoil: %(message)s")

    async def work() -> None:
        async with opening as engine:
            # Importing the SDK takes a second, which no other command should pay.
            from counterfoil.server.stdio import serve

            await serve(engine, OnDemand(partial(open_for_person, places)))

    run(work)
