import gc
import logging
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import click

from counterfoil.app import Setup, open_for_person
from counterfoil.app.own_release import refuse_other_releases
from counterfoil.app.project_root import project_root
from counterfoil.cli.environment import current_folder, setup
from counterfoil.cli.options import place_options
from counterfoil.cli.server_targets import open_targets, target_options
from counterfoil.cli.session import run
from counterfoil.cli.terminal import emit
from counterfoil.config import Http, Telemetry
from counterfoil.console.on_demand import OnDemand
from counterfoil.engine.api import Api
from counterfoil.server.http.address import Address, listen
from counterfoil.server.sdk_loading import build_wire_models_when_used
from counterfoil.support.network import is_this_machine
from counterfoil.support.paths import real_path, within

Listening = tuple[str, int]
_NEED_FOLDERS = {"git", "shell", "capture"}
"""The sections of a configuration that name nothing to serve by themselves."""


def _listening(
    context: click.Context, option: click.Parameter, given: str | None
) -> Listening | None:
    if given is None:
        return None
    try:
        parts = urlsplit(f"//{given}")
        if parts.hostname and parts.port is not None and parts.netloc == given and "@" not in given:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise click.BadParameter("give a host and a port, such as 127.0.0.1:8000 or [::]:8000.")


@click.command("serve")
@target_options
@click.option(
    "--http",
    metavar="HOST:PORT",
    callback=_listening,
    help="Serve streamable HTTP at /mcp, and the review page, to the holders of tokens.",
)
@click.option("--client-project", is_flag=True, help="Serve the project that the client works in.")
@click.option("--lean", is_flag=True, help="For a client with hooks: leave out the file tools.")
@click.option("--no-auth", is_flag=True, help="With --http on loopback: ask for no token.")
@place_options
def command(
    folders: tuple[str, ...],
    sqlite: tuple[str, ...],
    git: bool,
    shell: bool,
    client_project: bool,
    lean: bool,
    http: Listening | None,
    no_auth: bool,
) -> None:
    """Serve the tools to an MCP client over standard input and output, or to many over HTTP."""
    if no_auth and not (http and is_this_machine(http[0])):
        raise click.UsageError(
            "--no-auth goes only with --http on loopback, such as 127.0.0.1:8000."
        )
    places = setup()
    if client_project:
        folders = (_client_project(places, lean=lean), *folders)
    open_on = partial(open_targets, places, sqlite=sqlite, git=git, shell=shell, lean=lean)
    logging.basicConfig(level=logging.WARNING, format="counterfoil: %(message)s")

    async def work() -> None:
        settings = places.settings.general
        is_told = folders or sqlite or places.settings.sections.keys() - _NEED_FOLDERS
        asks_client = not (is_told or http or sys.stdin.isatty())
        opening = _stand_in(open_on) if asks_client else open_on(folders)
        async with opening as api, _exporting(places, settings.telemetry):
            if http:
                await _over_http(api, places, http, settings.http, takes_tokens=not no_auth)
            else:
                # Importing the SDK takes a second, which no other command should pay. The import
                # makes no garbage, so collection is off until `serve` turns it on.
                gc.disable()
                build_wire_models_when_used()
                from counterfoil.server.stdio import serve

                page = OnDemand(partial(open_for_person, places))
                refuse_other_releases()
                await serve(api, page, open_on if asks_client else None)

    # The standard event loop takes a third of a small call's time. Windows has no uvloop.
    run(work, uvloop=sys.platform != "win32")


@asynccontextmanager
async def _stand_in(
    open_on: Callable[[Sequence[str]], AbstractAsyncContextManager[Api]],
) -> AsyncIterator[Api]:
    """Open an API that has the right tools, and no folder for them to act on."""
    async with AsyncExitStack() as stack:
        with TemporaryDirectory(prefix="counterfoil-") as folder:
            api = await stack.enter_async_context(open_on([folder]))
        yield api


def _client_project(places: Setup, *, lean: bool) -> str:
    root = project_root(places.environment.get("CLAUDE_PROJECT_DIR") or current_folder())
    if not lean and within(real_path(Path.home()), root):
        raise click.UsageError(f"The client works in {root}, which is no project's own folder.")
    return root


def _exporting(places: Setup, settings: Telemetry | None) -> AbstractAsyncContextManager[None]:
    if settings is None:
        return nullcontext()
    from counterfoil.server.telemetry import exporting

    as_person = partial(open_for_person, places)
    return exporting(as_person, settings.endpoint, settings.headers, settings.metrics_every)


async def _over_http(
    api: Api, places: Setup, where: Listening, settings: Http, *, takes_tokens: bool
) -> None:
    if takes_tokens:
        await api.tokens.require_some()
    from counterfoil.console.team import TeamPage
    from counterfoil.server.http.serving import Limits, Team, replica
    from counterfoil.server.lifetime import tune_garbage_collector

    limits = Limits(
        int(settings.max_request), settings.requests_per_minute, settings.shutdown_grace
    )
    with listen(*where) as listener:
        address = Address(where[0], listener.getsockname()[1], settings.url)
        local = OnDemand(partial(open_for_person, places))
        page = Team(TeamPage(api), address) if takes_tokens else local
        async with replica(api, address, limits, page) as server:
            tune_garbage_collector()
            refuse_other_releases()
            url = f"{address.own_url}/mcp"
            emit({"url": url}, [f"Serving MCP at {url}"])
            await server.serve([listener])
