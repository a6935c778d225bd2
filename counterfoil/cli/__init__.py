"""A person's commands, a file for each verb."""

import click

from counterfoil import __version__
from counterfoil.cli import (
    demo,
    log,
    reconcile,
    resolve,
    rollback,
    runs,
    serve,
    show,
    status,
    verify,
)
from counterfoil.cli.common import place_options


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="counterfoil")
@place_options
def main() -> None:
    """Give agents real write tools, and take their work back.

    Exit status: 0 done, 1 error, 2 usage, 3 something is left for a person.
    """


for _verb in (serve, demo, status, runs, log, show, rollback, reconcile, resolve, verify):
    main.add_command(_verb.command)
