"""Asking an upstream's backend to draft its manifest."""

from collections.abc import Sequence

from counterfoil.engine.core.engine import Engine
from counterfoil.support.errors import Failure, did_you_mean
from counterfoil.support.values import clip


async def draft_manifest(engine: Engine, name: str, only: Sequence[str]) -> str:
    backends = (backend.traits.discovering for backend in engine.backends.survey()[0])
    upstreams = {each.prefix.removesuffix("_"): each for each in backends if each}
    if name not in upstreams:
        hint = did_you_mean(name, upstreams) or "Add it, or name another with --config."
        message = f"The configuration has no [upstreams.{clip(name, 80)}]."
        raise Failure("not_found", message, state="", hint=hint)
    return await upstreams[name].draft_manifest(only)
