"""The `demo` command. Each story is a module whose `tell` returns whether it ended as it should."""

import tempfile
from pathlib import Path

import click

from counterfoil.cli.commands.demo import refund, shell_command, tidy_up
from counterfoil.cli.commands.demo.sandbox import Sandbox
from counterfoil.cli.options import place_options
from counterfoil.cli.session import ERROR

_STORIES = (tidy_up.tell, refund.tell, shell_command.tell)


@click.command("demo")
@place_options
def command() -> None:
    """Watch rollbacks, and lost replies being settled, in a temporary folder. Needs no account."""
    for tell in _STORIES:
        with tempfile.TemporaryDirectory(prefix="counterfoil-demo-") as folder:
            if not tell(Sandbox(Path(folder).resolve())):
                raise SystemExit(ERROR)
