import click

from counterfoil import config
from counterfoil.cli.common import ask, emit, place_options, setup
from counterfoil.engine import retention
from counterfoil.engine.context import Engine
from counterfoil.registry.values import JsonObject, counted


@click.command("prune")
@place_options
def command() -> None:
    """Let go of undo data that is past its window, or that the quota has no room for."""
    places = setup()

    async def work(engine: Engine) -> JsonObject:
        if places.config:
            engine.rules = config.load(places.config, places.environment, serving=False).general
        else:
            engine = await engine.acting_in(None)
        return await retention.prune(engine)

    emit(ask(work), _lines)


def _lines(result: JsonObject) -> list[str]:
    sizes = "{freed_bytes:,} bytes freed; {used_bytes:,} of {quota_bytes:,} in use.".format(
        **result
    )
    return [f"{counted(result['expired'], 'effect')} expired. {sizes}"]
