from collections.abc import Iterator, Sequence

import click

from counterfoil.cli.client_entry import Serving, file_option, machine, open_file, remove_hooks
from counterfoil.cli.environment import setup
from counterfoil.cli.options import absolute, place_options
from counterfoil.cli.session import run
from counterfoil.cli.terminal import emit
from counterfoil.clients import places
from counterfoil.clients.client_file import ClientFile
from counterfoil.clients.entries import NAME, Displaced
from counterfoil.clients.places import CLIENTS
from counterfoil.engine.api import Result
from counterfoil.presentation.json_form import plain


class _Removal(Result):
    """What was done to one client's file."""

    client: str
    file: str
    backup: str | None
    restored: Sequence[str]
    """The servers that Counterfoil had replaced, and that are back."""
    hooks: str | None = None
    """The file that our hooks were taken out of."""


@click.command("uninstall")
@click.argument("client", type=click.Choice(list(CLIENTS)), metavar="[CLIENT]", required=False)
@file_option
@place_options
def command(client: str | None, file: str | None) -> None:
    """Take Counterfoil out of a client, and put back any server that it replaced.

    With no CLIENT, take it out of each. The ledger stays.
    """
    if file and not client:
        raise click.UsageError("Name the client whose file that is.")

    async def work() -> list[_Removal]:
        clients = [client] if client else places.present(machine())
        # All are read first, so that one broken file stops it before any has changed.
        files = {name: open_file(name, file) for name in clients}
        found = (_remove(name, files[name]) for name in clients)
        return [removal for removal in found if removal.backup or removal.hooks]

    removed = run(work)
    emit({"removed": plain(removed)}, _lines(removed))


def _remove(client: str, file: ClientFile) -> _Removal:
    named = Serving.of(file.servers.get(NAME)).state
    state = absolute(named) if named else setup().state
    displaced = Displaced(state, file)
    returning = {name: text for name, text in displaced.load().items() if name not in file.servers}
    for text in returning.values() if NAME in file.servers else ():
        file.put(text, in_place_of=NAME)
    if NAME in file.servers:
        file.remove(NAME)
    if backup := file.save():
        displaced.forget()
    return _Removal(
        client=client,
        file=str(file.path),
        backup=str(backup) if backup else None,
        restored=[*returning] if backup else [],
        hooks=remove_hooks(client, state),
    )


def _lines(removed: Sequence[_Removal]) -> Iterator[str]:
    for removal in removed:
        if removal.backup:
            yield f"Counterfoil is no longer in {removal.file}"
            yield f"  The file as it was: {removal.backup}"
        if removal.hooks:
            yield f"Its hooks are no longer in {removal.hooks}"
        yield from (f"  '{name}' is back." for name in removal.restored)
        yield f"Restart {CLIENTS[removal.client]}."
    yield "The ledger is kept." if removed else "Counterfoil was not there."
