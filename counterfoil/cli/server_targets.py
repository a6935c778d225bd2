"""The folders and flags that say what a server acts on."""

import re
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import click

from counterfoil.app import Setup, open_for_agents
from counterfoil.cli.id_completion import Completer
from counterfoil.cli.options import F, a_file, a_folder, absolute
from counterfoil.engine.api import Api
from counterfoil.support.values import Json


def target_options(function: F, complete: Completer = a_folder) -> F:
    """Add the parameters `folders`, `sqlite`, `git` and `shell`, which `open_targets` takes."""
    for option in (
        click.option("--shell", is_flag=True, help="Offer run_command, confined to the folders."),
        click.option("--git", is_flag=True, help="Offer git tools for the folders' repositories."),
        click.option(
            "--sqlite",
            metavar="FILE",
            multiple=True,
            shell_complete=a_file,
            help="Offer SQL on this database.",
        ),
        click.argument("folders", metavar="[DIR]...", nargs=-1, shell_complete=complete),
    ):
        function = option(function)
    return function


def open_targets(
    setup: Setup,
    folders: Sequence[str],
    sqlite: Sequence[str],
    git: bool,
    shell: bool,
    *,
    lean: bool = False,
) -> AbstractAsyncContextManager[Api]:
    """Open the API of a server on these folders and databases, and on its configuration's."""
    if "" in (*folders, *sqlite):
        raise click.BadParameter("a path is empty.")
    wanted = {"git": git, "shell": shell, "capture": lean}
    flags: dict[str, Json] = {section: {} for section, is_on in wanted.items() if is_on}
    if sqlite:
        flags["databases"] = _databases(sqlite)
    return open_for_agents(setup, [Path(folder) for folder in folders], flags, lean=lean)


def _databases(files: Sequence[str]) -> dict[str, Json]:
    """Build the `databases` section. Each is named for its file, and numbered if that is taken."""
    found: dict[str, Json] = {}
    for path in dict.fromkeys(map(absolute, files)):
        name = stem = re.sub(r"[^\w-]", "_", path.stem)[:60]
        for number in range(2, len(found) + 2):
            name = f"{stem}_{number}" if name in found else name
        found[name] = {"url": f"sqlite:///{path}"}
    return found
