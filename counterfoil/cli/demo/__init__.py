"""The `demo` command. Each story is a module whose `tell` returns whether it ended as it should."""

import tempfile
from pathlib import Path

import click

from counterfoil.cli.common import ERROR, place_options
from counterfoil.cli.demo import refund, tidy_up
from counterfoil.cli.demo.stage import Stage

_STORIES = (tidy_up.tell, refund.tell)


@click.command("demo")
@place_options
def command() -> None:
    """Watch a rollback, and lost replies being settled, in a temporary folder. Needs no account."""
    for tell in _STORIES:
        with tempfile.TemporaryDirectory(prefix="counterfoil-demo-") as folder:
            if not tell(Stage(Path(folder).resolve())):
                raise SystemExit(ERROR)
