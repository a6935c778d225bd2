import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import click
import tomlkit
from click.shell_completion import CompletionItem

from counterfoil import config
from counterfoil.cli import interaction
from counterfoil.cli.client_entry import Serving, file_option, machine, open_file, remove_hooks
from counterfoil.cli.environment import setup
from counterfoil.cli.options import a_folder, absolute, place_options
from counterfoil.cli.server_targets import target_options
from counterfoil.cli.session import run
from counterfoil.cli.terminal import emit, say
from counterfoil.clients import entries, hook_files, hook_trial, places
from counterfoil.clients.client_file import ClientFile
from counterfoil.clients.dialects import DIALECTS
from counterfoil.clients.entries import NAME, Displaced
from counterfoil.clients.hook_files import Installed
from counterfoil.clients.places import CLIENTS
from counterfoil.clients.settings_file import SettingsFile
from counterfoil.engine.api import Result
from counterfoil.presentation.json_form import to_json
from counterfoil.support.errors import did_you_mean
from counterfoil.support.values import Json, JsonObject


class _Installation(Result):
    """What was done to a client's file."""

    client: str
    file: str
    status: Literal["installed", "unchanged"]
    backup: str | None
    replaced: Sequence[str]
    """The filesystem servers that Counterfoil has taken the place of."""
    entry: JsonObject
    tools: int
    """How many tools the server offered when it was started from the entry."""
    hooks: str | None = None
    """The file that has the hooks, which a trial has shown to record a command."""
    left_to_do: str | None = None
    """Why the client will not run the hooks yet."""


def _client_or_folder(
    context: click.Context, option: click.Parameter, start: str
) -> list[CompletionItem]:
    clients = () if context.params.get("folders") else CLIENTS
    found = [CompletionItem(client) for client in clients if client.startswith(start)]
    return found or a_folder(context, option, start)


@click.command("install", options_metavar="[OPTIONS] [CLIENT]")
@partial(target_options, complete=_client_or_folder)
@click.option("--print", "only_print", is_flag=True, help="Print the entry, for any other client.")
@click.option(
    "--replace/--no-replace",
    "replacing",
    default=None,
    help="Answer beforehand whether to replace a filesystem server.",
)
@click.option("--no-hooks", is_flag=True, help="Do not record the client's own editor and shell.")
@file_option
@place_options
def command(
    folders: tuple[str, ...],
    sqlite: tuple[str, ...],
    git: bool,
    shell: bool,
    only_print: bool,
    replacing: bool | None,
    no_hooks: bool,
    file: str | None,
) -> None:
    """Add Counterfoil to an MCP client, with hooks if it has them, and check that it works.

    CLIENT is claude-code, codex, gemini, opencode, cursor, vscode or claude-desktop. With no
    folder, a coding client's own project is used. Run it again to change the folders or flags; with
    none, it keeps those that the entry has.
    """
    client = folders[0] if folders and folders[0] in CLIENTS else None
    folders = folders[bool(client) :]
    for folder in folders:
        if not os.path.isdir(os.path.expanduser(folder)):
            advice = "" if client or os.sep in folder else did_you_mean(folder, CLIENTS)
            raise click.UsageError(f"'{folder}' is not a folder. {advice}".strip())
    given = Serving(folders, sqlite, git, shell)
    if only_print:
        entry = _entry(client, _for_client(client, _completed(given, Serving()), hooked=False))
        key = places.key_of(client or "", Path(file or ""))
        document = {key: {NAME: entry}}
        click.echo(tomlkit.dumps(document) if client == "codex" else json.dumps(document, indent=2))
        return
    chosen = client or _the_one_client()
    done = run(lambda: _install(chosen, given, replacing, file, no_hooks=no_hooks))
    emit(to_json(done), _lines(done))


def _the_one_client() -> str:
    if len(found := places.present(machine())) == 1:
        return found[0]
    which = f"Several are here: {', '.join(found)}" if found else f"One of {', '.join(CLIENTS)}"
    raise click.UsageError(f"Name the client first. {which}. For any other, use --print.")


def _completed(given: Serving, earlier: Serving) -> Serving:
    """Fill in what was not given, from the earlier entry and from this shell's environment.

    The state folder and the configuration are spelt out, because a client lacks our variables.
    """
    targets = given if given != Serving() else earlier
    here = setup()
    state, named = str(here.state), str(here.config) if here.config else None
    if here.state in here.defaults:
        state = earlier.state or state
    if here.config is None or here.config in here.defaults:
        named = earlier.config or named
    found = replace(targets, folders=targets.folders or earlier.folders, state=state, config=named)
    for path in (*found.folders, *found.sqlite, state, named):
        # Only the client knows what an entry's path is relative to, or what its variables mean.
        inherited = path not in (*given.folders, *given.sqlite)
        if path and inherited and not os.path.isabs(os.path.expanduser(path)):
            raise click.UsageError(f"The entry has '{path}'. Say here which path that is.")
    return found


def _for_client(client: str | None, serving: Serving, *, hooked: bool) -> Serving:
    """With no folder named here or in the configuration, a coding client's project is served."""
    follows = (
        client in DIALECTS
        and not _roots_of(serving)
        and (hooked or not (serving.sqlite or serving.config))
    )
    return replace(serving, client_project=follows, lean=hooked)


def _roots_of(serving: Serving) -> list[str]:
    if serving.folders or not serving.config:
        return [str(absolute(folder)) for folder in dict.fromkeys(serving.folders)]
    section = config.load(absolute(serving.config), setup().environment, serving=False).section(
        "files"
    )
    listed = section.values.get("roots", ()) if isinstance(section.values, dict) else ()
    return [str(absolute(str(section.folder / os.path.expanduser(root)))) for root in listed]


def _entry(client: str | None, serving: Serving, earlier: Json = None) -> JsonObject:
    if not (serving.folders or serving.sqlite or serving.config or serving.client_project):
        example = f"counterfoil install {client or '--print'} ~/project"
        raise click.UsageError(f"Name a folder, as in `{example}`.")
    return entries.entry_for(client, serving.words, earlier)


async def _install(
    client: str, given: Serving, replacing: bool | None, path: str | None, *, no_hooks: bool
) -> _Installation:
    # Importing the SDK takes a second, which no other command should pay.
    from counterfoil.clients.trial import count_tools

    file = open_file(client, path)
    earlier = file.servers.get(NAME)
    replaced = dict(_to_replace(file, replacing))
    before = Serving.of(earlier)
    serving = _completed(given, before)
    serving = replace(
        serving,
        folders=[
            *serving.folders,
            *(folder for folders in replaced.values() for folder in folders),
        ],
    )
    hooked = client in DIALECTS and not no_hooks
    serving = _for_client(client, serving, hooked=hooked)
    entry = _entry(client, serving, earlier)
    with TemporaryDirectory() as project:
        inherited = (
            {**setup().environment, "CLAUDE_PROJECT_DIR": ""} if client == "claude-code" else {}
        )
        tools = await count_tools(entry, inherited, project if serving.client_project else None)
    words = (
        hook_files.hook_words(
            client,
            str(absolute(str(serving.state))),
            serving.config and str(absolute(serving.config)),
            _roots_of(serving),
        )
        if hooked
        else []
    )
    if hooked:
        # A file of hooks that cannot be edited is found before anything has changed.
        hook_files.add(client, SettingsFile(hook_files.file_of(client, machine())), words)
        hook_trial.prove(client, setup().environment)
    # Read the file again: Claude Code rewrites it often, and starting the server took seconds.
    file = open_file(client, path)
    texts = {name: file.text_of(name) for name in replaced if name in file.servers}
    if before.state and before.state != serving.state:
        texts = {**Displaced(absolute(before.state), file).load(), **texts}
    Displaced(absolute(str(serving.state)), file).add(texts)
    if entry != earlier:
        place = NAME if NAME in file.servers else next(iter(replaced), None)
        file.put(file.layout(NAME, entry), in_place_of=place)
    for name in replaced.keys() & file.servers.keys():
        file.remove(name)
    backup, state = file.save(), absolute(str(serving.state))
    done = _Installation(
        client=client,
        file=str(file.path),
        status="unchanged" if entry == earlier and not replaced else "installed",
        backup=str(backup) if backup else None,
        replaced=list(replaced),
        entry=entry,
        tools=tools,
    )
    if hooked:
        return _with_hooks(done, words, state)
    remove_hooks(client, state)
    return done


def _with_hooks(done: _Installation, words: list[str], state: Path) -> _Installation:
    file = SettingsFile(hook_files.file_of(done.client, machine()))
    hook_files.add(done.client, file, words)
    file.save()
    (installed := Installed(done.client, str(file.path), words)).save(state)
    status = "installed" if file.is_changed else done.status
    return replace(done, status=status, hooks=installed.file, left_to_do=installed.problem())


def _to_replace(file: ClientFile, answer: bool | None) -> Iterator[tuple[str, list[str]]]:
    """Yield the name and folders of each filesystem server that the person wants replaced."""
    for name, folders in entries.filesystem_servers(file.servers).items():
        unrecorded = (
            f"What the agent writes through '{name}' is not recorded, and cannot be undone."
        )
        if why := entries.obstacle(folders):
            say([f"The filesystem server '{name}' stays, as {why}. {unrecorded}"], error=True)
            continue
        if answer is None:
            say([f"'{name}' is a filesystem server, on {', '.join(folders)}."], error=True)
        if answer or (
            answer is None and interaction.confirmed("Replace it, with the same folders?")
        ):
            yield name, folders
        else:
            say([f"{unrecorded} To replace it, pass --replace."], error=True)


def _lines(done: _Installation) -> Iterator[str]:
    client = CLIENTS[done.client]
    yield f"Counterfoil is {'already' if done.status == 'unchanged' else 'now'} in {done.file}"
    if done.backup:
        yield f"  The file as it was: {done.backup}"
    for name in done.replaced:
        yield f"  It replaces '{name}', which `counterfoil uninstall {done.client}` puts back."
    yield f"  It runs: {' '.join(entries.command_line(done.entry))}"
    yield f"Started as {client} will start it, it offered {done.tools} tools."
    if done.hooks:
        yield f"Its hooks are in {done.hooks}. In a trial, a deletion was recorded and undone."
    if done.status != "unchanged":
        yield f"Restart {client} to load it."
    if done.left_to_do:
        yield done.left_to_do
