from collections.abc import Iterator
from dataclasses import asdict

import click

from counterfoil.app.logins import log_out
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
    outcome = run(lambda: log_out(places, name))
    emit({"name": name, **asdict(outcome)}, list(_sentences(name, outcome)))
    if outcome.problem:
        raise SystemExit(LEFT_FOR_A_PERSON)


def _sentences(name: str, outcome: LoggedOut) -> Iterator[str]:
    if outcome.revoked:
        yield f"Logged out of '{name}'. Its tokens are revoked and deleted."
    elif outcome.was_logged_in:
        why = outcome.problem or "No endpoint for that is known."
        yield f"Logged out of '{name}'. Its tokens are deleted, but not revoked. {why}"
    elif not outcome.leftovers:
        yield f"Nobody was logged in to '{name}'."
    if outcome.leftovers:
        yield f"The tokens of an earlier entry called '{name}' are deleted, but not revoked."
    if outcome.leftovers or (outcome.was_logged_in and not outcome.revoked):
        yield "You can revoke them in the service's own settings."
