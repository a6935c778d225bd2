"""What `install` and `uninstall` share: a client's file, and the arguments of our entry in it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from counterfoil.cli.environment import setup
from counterfoil.cli.options import a_file, absolute, not_empty
from counterfoil.cli.server_targets import target_options
from counterfoil.clients import entries, hook_files, hook_trial, places
from counterfoil.clients.client_file import ClientFile, TomlClientFile
from counterfoil.clients.dialects import DIALECTS
from counterfoil.clients.places import Machine
from counterfoil.clients.settings_file import SettingsFile
from counterfoil.support.values import Json

file_option = click.option(
    "--file",
    metavar="FILE",
    callback=not_empty,
    shell_complete=a_file,
    help="Edit this file, such as a project's own, not the usual one.",
)


@dataclass(frozen=True)
class Serving:
    """The arguments that a client's entry gives to `serve`."""

    folders: Sequence[str] = ()
    sqlite: Sequence[str] = ()
    git: bool = False
    shell: bool = False
    client_project: bool = False
    lean: bool = False
    state: str | None = None
    config: str | None = None

    @classmethod
    def of(cls, entry: Json) -> "Serving":
        """Read the arguments from an entry, which a person may have written by hand."""
        options = [click.Option([f"--{name}"]) for name in ("state", "config")]
        options += (
            click.Option([f"--{name}"], is_flag=True) for name in ("client-project", "lean")
        )
        reader = target_options(click.Command("serve", params=[*options]))
        given = reader.make_context("serve", entries.serving(entry), resilient_parsing=True).params
        return cls(**{name: value for name, value in given.items() if value})

    @property
    def words(self) -> list[str]:
        paths = [
            *(("sqlite", database) for database in self.sqlite),
            ("state", self.state),
            ("config", self.config),
        ]
        options = (word for name, path in paths if path for word in (f"--{name}", absolute(path)))
        folders = dict.fromkeys(map(absolute, self.folders))
        flags = (
            f"--{name.replace('_', '-')}" for name, is_on in vars(self).items() if is_on is True
        )
        return [str(word) for word in (*folders, *flags, *options)]


def machine() -> Machine:
    return Machine(sys.platform, Path.home(), setup().environment)


def open_file(client: str, file: str | None) -> ClientFile:
    """Read the named file, or else the client's usual configuration file."""
    path = absolute(file) if file else places.file_of(client, machine())
    return (TomlClientFile if client == "codex" else ClientFile)(path, places.key_of(client, path))


def remove_hooks(client: str, state: Path) -> str | None:
    """Take our hooks out of a client. Returns the file that had them, if one did."""
    if client not in DIALECTS:
        return None
    file = SettingsFile(hook_files.file_of(client, machine()))
    had_hooks = hook_files.remove(client, file)
    hook_files.Installed.path(state, client).unlink(missing_ok=True)
    if had_hooks:
        hook_trial.stop_residents(state)
    return str(file.path) if had_hooks else None
