"""Opening the ledger and the backends, and wiring them into the engine's API."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import anyio

from counterfoil import config
from counterfoil.app.recorded_backends import RecordedBackends
from counterfoil.app.setup import Setup
from counterfoil.engine.api import Api
from counterfoil.engine.core.caller import Caller
from counterfoil.engine.core.engine import Engine
from counterfoil.registry import plugins
from counterfoil.registry.catalogue import Catalogue
from counterfoil.registry.loaded_backend import LoadedBackend
from counterfoil.registry.traits import Drafting
from counterfoil.support.errors import Failure
from counterfoil.support.values import JsonObject

__all__ = [
    "Setup",
    "draft_from_description",
    "open_for_agents",
    "open_for_observing",
    "open_for_person",
]


@asynccontextmanager
async def open_for_agents(
    setup: Setup,
    folders: Sequence[Path] = (),
    flags: JsonObject | None = None,
    *,
    lean: bool = False,
) -> AsyncIterator[Api]:
    """Open the API of a server. It offers the configured tools, and acts on no other target.

    `flags` holds the sections of the configuration that the command line stands for. A `lean`
    server is for a client that edits files itself, and whose hooks report that.
    """
    # Imported here, because most of a person's commands need none of it.
    from counterfoil.app.configured_backends import ConfiguredBackends

    roots = [os.path.abspath(folder.expanduser()) for folder in folders]
    settings, location = setup.settings, setup.ledger_location()
    # The backends come first, so that a mistake in the configuration leaves no ledger behind.
    configured = ConfiguredBackends(setup, location, settings, roots, flags or {}, lean=lean)
    async with location.open(create=True) as ledger, _closing(configured.opened):
        yield Api(configured.engine(ledger))


@asynccontextmanager
async def open_for_observing(setup: Setup, roots: Sequence[str]) -> AsyncIterator[Api]:
    """Open the API that records what other programs do to these folders.

    Of the configuration it takes the rules and `[capture]`. It needs none of the secrets.
    """
    from counterfoil.app.configured_backends import ConfiguredBackends

    # A server does without a missing root. Here, what a command did in it would go unrecorded.
    if missing := next((root for root in roots if not os.path.isdir(root)), None):
        raise Failure("invalid_config", f"{missing} is not a folder.", state="")
    location, settings = setup.ledger_location(), config.Config()
    if setup.config:
        settings = config.load(setup.config, setup.environment, serving=False)
    # These settings are about tools that are not opened here.
    general = settings.general.model_copy(update={"invariants": [], "hide_tools": ()})
    sections = {name: value for name, value in settings.sections.items() if name == "capture"}
    settings = replace(settings, general=general, sections=sections)
    configured = ConfiguredBackends(setup, location, settings, roots, {"capture": {}})
    async with location.open(create=True) as ledger, _closing(configured.opened):
        yield Api(configured.engine(ledger))


@asynccontextmanager
async def open_for_person(setup: Setup, *, create: bool = False) -> AsyncIterator[Api]:
    """Open a person's API. It reaches every target in the ledger, and needs no configuration."""
    location = setup.ledger_location()
    async with location.open(create=create) as ledger:
        backends = RecordedBackends(setup, location, ledger)
        async with _closing(backends.running):
            person = Caller.local_person(setup.user)
            yield Api(
                Engine(ledger.with_reserve(), Catalogue(), backends, person, state=setup.state)
            )


def draft_from_description(description: Path, only: Sequence[str]) -> str:
    """Draft an API's manifest. That needs no ledger and no configuration."""
    plugin = plugins.load("apis")
    assert isinstance(plugin, Drafting)
    return plugin.draft_manifest(description, only)


@asynccontextmanager
async def _closing(backends: Sequence[LoadedBackend]) -> AsyncIterator[None]:
    """Close the backends when the block ends, including any that were added meanwhile."""
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as tasks:
                for backend in backends:
                    if backend.traits.closeable is not None:
                        tasks.start_soon(backend.traits.closeable.close)
