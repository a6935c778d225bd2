from collections.abc import Iterator

import click

from counterfoil.cli import render
from counterfoil.cli.common import LEFT_FOR_A_PERSON, ask, emit, place_options
from counterfoil.engine import queries
from counterfoil.registry.values import JsonObject


@click.command("status")
@place_options
def command() -> None:
    """Name the ledger, and say whether anything needs you."""
    result = ask(queries.status)
    emit(result, _lines)
    if result["needs_attention"] or result["unknown"] or result["awaiting_approval"]:
        raise SystemExit(LEFT_FOR_A_PERSON)


def _lines(result: JsonObject) -> Iterator[str]:
    yield f"Ledger: {result['ledger']}"
    yield from (f"Paused: {scope}." for scope in result["paused"])
    if result["awaiting_approval"]:
        yield "Waiting for your approval (see `counterfoil approve`):"
        yield from (f"  {e['id']}  {'; '.join(e['reasons'])}" for e in result["awaiting_approval"])
    if result["scheduled"]:
        yield "Scheduled for these times (a server must be running then):"
        yield from render.effects([{**e, "at": e["due_at"]} for e in result["scheduled"]], "  ")
    if result["needs_attention"]:
        yield "Runs that need attention (see `counterfoil log RUN`):"
        yield from render.runs(result["needs_attention"], indent="  ")
    if result["unknown"]:
        yield "Effects whose outcome is unknown (see `counterfoil reconcile` and `resolve`):"
        yield from render.effects(result["unknown"], indent="  ")
    yield f"Runs: {render.tally(result['runs']) or 'none yet'}."
