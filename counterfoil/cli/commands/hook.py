import gc
import logging
import sys

import click

from counterfoil.cli.environment import setup
from counterfoil.cli.options import place_options, root_option
from counterfoil.cli.session import run
from counterfoil.clients.dialects import DIALECTS
from counterfoil.hooks import resident


@click.command("hook", hidden=True)
@click.argument("client", type=click.Choice(list(DIALECTS)))
@root_option
@click.option("--resident", "socket", help="Stay, and answer events on this socket.")
@place_options
def command(client: str, roots: tuple[str, ...], socket: str | None) -> None:
    """Answer a client's hook events. The hook that `install` sets up runs this."""
    places = setup()
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s")
    if socket:
        # A scan makes objects by the thousand, and none of them is in a cycle.
        gc.set_threshold(200_000)
        run(lambda: resident.serve(places, client, roots, socket))
    else:
        request = sys.stdin.buffer.read()
        sys.stdout.buffer.write(run(lambda: resident.answer_once(places, client, roots, request)))
