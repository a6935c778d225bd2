import logging

import click

from counterfoil.cli.common import place_options, run, setup
from counterfoil.cli.targets import open_targets, target_options


@click.command("serve")
@target_options
@place_options
def command(folders: tuple[str, ...], sqlite: tuple[str, ...], git: bool) -> None:
    """Serve the tools to an MCP client over standard input and output."""
    opening = open_targets(setup(), folders, sqlite, git)
    logging.basicConfig(level=logging.WARNING, format="counterfoil: %(message)s")

    async def work() -> None:
        async with opening as engine:
            # Importing the SDK takes a second, which no other command should pay.
            from counterfoil.server.stdio import serve

            await serve(engine)

    run(work)
