"""Saving the files that a call attaches, so that what is sent is exactly what was previewed."""

from collections.abc import Sequence

from anyio import to_thread

from counterfoil.engine.core.engine import Engine
from counterfoil.ledger.payload_writer import PayloadWriter
from counterfoil.registry.contract import Call, SavedFile
from counterfoil.registry.tool import Tool
from counterfoil.support.errors import Failure
from counterfoil.support.values import Json, JsonObject


def attached_paths(tool: Tool, arguments: JsonObject) -> Json:
    """Return the paths that a call attaches, or a false value if it attaches nothing."""
    return tool.attaches and arguments.get(tool.attaches.argument)


async def save_attached_files(
    engine: Engine,
    tool: Tool,
    paths: str | Sequence[str],
    to: PayloadWriter,
    after: Sequence[Call] = (),
) -> tuple[SavedFile, ...]:
    """Save copies of the files at `paths`, as the staged calls in `after` would leave them.

    The copies are stored at once, so that other readers of the ledger can open them.
    """
    assert tool.attaches is not None
    backend = engine.catalogue.lender
    if backend is None or (lender := backend.traits.lender) is None:
        raise Failure(
            "outside_roots",
            f"{tool.name} takes {tool.attaches.argument} only from the allowed directories, "
            "and none is configured.",
        )
    paths = [paths] if isinstance(paths, str) else paths
    files = await lender.lend(paths, to, tool.attaches.limit_bytes, after, engine.ledger.scratch())
    await to_thread.run_sync(to.spill)
    return tuple(files)
