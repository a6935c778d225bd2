"""Opening the entries of the configuration that have `oauth`, one at a time and with no ledger."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from counterfoil import config
from counterfoil.app.setup import Setup
from counterfoil.registry import plugins
from counterfoil.registry.logins import LoggedOut, LoggingIn, configs_logged_in_with, token_files
from counterfoil.registry.traits import Closeable
from counterfoil.support.errors import Failure, did_you_mean


@asynccontextmanager
async def open_login(setup: Setup, name: str) -> AsyncIterator[LoggingIn]:
    """Open the entry that is called `name`, or `SECTION.name`."""
    setup = _configured_for(setup, name)
    settings = _settings(setup)
    entries, found = list(_entries(settings)), _called(settings, name)
    if len(found) > 1:
        choices = " or ".join(map(".".join, found))
        raise Failure("invalid_arguments", f"Several are called '{name}'.", hint=f"Give {choices}.")
    if not found:
        message = f"No API or upstream called '{name}' has `oauth` in {settings.path}."
        if settings.path is None:
            message = "There is no configuration. Name one with --config."
        raise Failure("not_found", message, hint=did_you_mean(name, [each for _, each in entries]))
    backend = _open(setup, settings, *found[0])
    try:
        yield backend
    finally:
        if isinstance(backend, Closeable):
            await backend.close()


async def log_out(setup: Setup, name: str) -> LoggedOut:
    """Log out of an entry, and delete the tokens that it left when it was moved or removed."""
    setup = _configured_for(setup, name)
    settings, bare = _settings(setup), name.rpartition(".")[2]
    state = setup.workspace(setup.ledger_location()).state
    outcome = LoggedOut(was_logged_in=False)
    # Tokens under this name may be those of an entry in another section.
    is_alone = _called(settings, name) == _called(settings, bare)
    try:
        if _called(settings, name) or not (is_alone and token_files(state, bare, setup.config)):
            async with open_login(setup, name) as entry:
                outcome = await entry.log_out()
        leftovers = token_files(state, bare, setup.config) if is_alone else []
        for path in leftovers:
            path.unlink(missing_ok=True)
    except OSError as error:
        message = f"{error.filename} cannot be deleted: {error.strerror}."
        raise Failure("unavailable", message, hint="It is safe to try again.") from None
    return replace(outcome, leftovers=len(leftovers))


def logins_needed(setup: Setup) -> list[str]:
    """Say which entries need a login, and how to make it. `check` reports those that are broken."""
    problems, paths = [], [setup.config]
    if setup.config is None:
        with suppress(OSError):
            paths = configs_logged_in_with(setup.state)
    for each in (replace(setup, config=path) for path in paths):
        with suppress(Failure):
            settings = _settings(each)
            for entry in _entries(settings):
                with suppress(Failure):
                    problems.append(_open(each, settings, *entry).login_problem())
    return list(filter(None, problems))


def _configured_for(setup: Setup, name: str) -> Setup:
    """With no configuration, take the one that an entry was logged in with, if only one was."""
    with suppress(OSError):
        known = [] if setup.config else configs_logged_in_with(setup.state, name.rpartition(".")[2])
        if len(known) == 1:
            return replace(setup, config=known[0])
    return setup


def _settings(setup: Setup) -> config.Config:
    if setup.config is None:
        return config.Config()
    return config.load(setup.config, setup.environment, serving=False)


def _entries(settings: config.Config) -> Iterator[tuple[str, str]]:
    """Yield the section and the name of each entry that has `oauth`."""
    for section, entries in settings.sections.items():
        for name, entry in entries.items() if isinstance(entries, dict) else ():
            if isinstance(entry, dict) and entry.get("oauth", False) is not False:
                yield section, name


def _called(settings: config.Config, name: str) -> list[tuple[str, str]]:
    return [entry for entry in _entries(settings) if name in (entry[1], ".".join(entry))]


def _open(setup: Setup, settings: config.Config, section: str, name: str) -> LoggingIn:
    entry = settings.section(section, name)
    alone = replace(entry, name=section, values={name: entry.values}, written={name: entry.written})
    for backend in plugins.load(section).open(alone, setup.workspace(setup.ledger_location())):
        if isinstance(backend, LoggingIn):
            return backend
    raise Failure("invalid_config", f"[{entry.name}] has no login.")
