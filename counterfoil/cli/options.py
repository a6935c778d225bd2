"""The options that several commands take."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from counterfoil.support.errors import Failure

_REASON_CHARACTERS = 2000

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def a_file(context: click.Context, option: click.Parameter, start: str) -> list[CompletionItem]:
    """Complete a file's path. With our completion loaded, a shell does so only when told to."""
    return [CompletionItem(start, type="file")]


def a_folder(context: click.Context, option: click.Parameter, start: str) -> list[CompletionItem]:
    """Complete a folder's path."""
    return [CompletionItem(start, type="dir")]


def not_empty(context: click.Context, option: click.Parameter, value: T) -> T:
    """Refuse an empty path. An unset shell variable must not select the default ledger or file."""
    if value == "":
        raise click.BadParameter("the path is empty.")
    return value


def absolute(path: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _remember(context: click.Context, option: click.Parameter, value: object) -> None:
    # `meta` is shared with the group, so an option works before or after the command.
    if not_empty(context, option, value):
        context.meta[f"counterfoil.{option.name}"] = value


def shared_option(name: str) -> Any:
    """Return the value of one of `place_options` or `project_options`, or None if it is absent."""
    return click.get_current_context().meta.get(f"counterfoil.{name}")


def set_project(name: str | None) -> None:
    """Go on as if `--project` had been given."""
    click.get_current_context().meta["counterfoil.project"] = name


def wants_json() -> bool:
    return bool(shared_option("json"))


def place_options(function: F) -> F:
    """Add `--json`, `--config` and `--state` to a command."""
    shared: dict[str, Any] = {"callback": _remember, "expose_value": False}
    for option in (
        click.option("--json", is_flag=True, help="Print the result as JSON.", **shared),
        click.option(
            "--config",
            metavar="FILE",
            help="Or COUNTERFOIL_CONFIG.",
            shell_complete=a_file,
            **shared,
        ),
        click.option(
            "--state",
            metavar="DIR",
            help="The ledger's folder, or COUNTERFOIL_STATE.",
            shell_complete=a_folder,
            **shared,
        ),
    ):
        function = option(function)
    return function


def project_options(function: F) -> F:
    """Add `--project` and `--all-projects` to a command that is about the current project."""
    shared: dict[str, Any] = {"callback": _remember, "expose_value": False}
    for option in (
        click.option("--all-projects", is_flag=True, help="Not only this folder's.", **shared),
        click.option(
            "--project",
            metavar="DIR",
            help="Default: the one that holds the current folder.",
            shell_complete=a_folder,
            **shared,
        ),
    ):
        function = option(function)
    return function


root_option = click.option(
    "--root",
    "roots",
    metavar="DIR",
    multiple=True,
    type=click.Path(file_okay=False),
    help="Watch this folder, and not the project around the current one.",
)


def moment(text: str) -> float:
    """Read a WHEN, as seconds since the epoch."""
    # Imported here, because it loads pydantic, and most commands take no WHEN.
    from counterfoil.support.times import parse_when

    try:
        return parse_when(text, time.time())
    except Failure as failure:
        raise click.BadParameter(f"{failure.message} {failure.hint}".strip()) from None


since_option = click.option(
    "--since",
    metavar="WHEN",
    callback=lambda context, option, text: None if text is None else moment(text),
    help="Only what was done from then on: a duration such as 10m, or a time such as 14:30.",
)


def reason_option(description: str) -> Callable[[F], F]:
    """Add a required `--reason` to a command."""

    def check(context: click.Context, option: click.Parameter, value: str) -> str:
        if not 0 < len(value.strip()) <= _REASON_CHARACTERS:
            raise click.BadParameter(f"give 1 to {_REASON_CHARACTERS:,} characters.")
        return value

    return click.option("--reason", required=True, callback=check, help=description)
