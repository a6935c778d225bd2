import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import click

from counterfoil.app.logins import open_login
from counterfoil.cli.environment import setup
from counterfoil.cli.options import place_options
from counterfoil.cli.session import run
from counterfoil.cli.terminal import emit, say
from counterfoil.console.browser import launch
from counterfoil.support.programs import Programs

_PASTE = (
    "If that browser is on another machine, it ends at a page that does not load. "
    "Paste that page's address here."
)
_UNNAMED = (
    "The service does not say which account this is, so after another login, undoing this one's "
    "work takes --force. To avoid that, give `account` under `oauth`."
)


@click.command("login")
@click.argument("name")
@click.option("--no-browser", is_flag=True, help="Print the address, to open on any machine.")
@place_options
def command(name: str, no_browser: bool) -> None:
    """Log in to an API or an upstream that has `oauth` in the configuration.

    Running servers use the login at once.
    """
    places = setup()

    async def browser(url: str, offer: Callable[[str], bool]) -> None:
        say([f"To log in to '{name}', open:", f"  {url}"], error=True)
        if no_browser or not await launch(url, Programs(places.environment, [])):
            say([_PASTE], error=True)
            threading.Thread(target=_read_pasted, args=(offer,), daemon=True).start()

    async def work() -> str | None:
        async with open_login(places, name) as entry:
            return await entry.log_in(browser)

    account = run(work)
    done = f"Logged in to '{name}'"
    lines = [f"{done} as {account}."] if account else [f"{done}.", _UNNAMED]
    emit({"name": name, "account": account}, lines)


def _read_pasted(offer: Callable[[str], bool]) -> None:
    # Unbuffered, because Python cannot exit while a thread waits on the buffer of `sys.stdin`.
    with suppress(OSError), open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as lines:
        for line in lines:
            if offer(line.decode(errors="replace").strip()):
                return
            say(["That address is not from this login. Paste the whole of it."], error=True)
