from dataclasses import asdict

import click

from counterfoil.app.logins import open_login
from counterfoil.cli.environment import setup
from counterfoil.cli.options import place_options
from counterfoil.cli.session import LEFT_FOR_A_PERSON, run
from counterfoil.cli.terminal import emit
from counterfoil.registry.logins import LoggedOut


@click.command("logout")
@click.argument("name")
@place_options
def command(name: str) -> None:
    """Delete the tokens of an API or an upstream, and revoke them if its server can."""
    places = setup()

    async def work() -> LoggedOut:
        async with open_login(places, name) as entry:
            return await entry.log_out()

    outcome = run(work)
    emit({"name": name, **asdict(outcome)}, [_sentence(name, outcome)])
    if outcome.problem:
        raise SystemExit(LEFT_FOR_A_PERSON)


def _sentence(name: str, outcome: LoggedOut) -> str:
    if not outcome.was_logged_in:
        return f"Nobody was logged in to '{name}'."
    if outcome.revoked:
        return f"Logged out of '{name}'. Its tokens are revoked and deleted."
    why = outcome.problem or "No endpoint for that is known."
    return (
        f"Logged out of '{name}'. Its tokens are deleted, but not revoked. {why} "
        "You can revoke them in the service's own settings."
    )
