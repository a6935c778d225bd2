"""Starting an MCP server together with its background work."""

import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio
from mcp.server import Server

from counterfoil.engine.api import Api
from counterfoil.server import handlers
from counterfoil.server.client_roots import ClientRoots


def tune_garbage_collector() -> None:
    """Make garbage collection skip what exists so far, and run less often.

    The SDK's models live as long as the process, and a large rollback's steps until it ends, so
    scanning them is wasted time.
    """
    gc.freeze()
    gc.set_threshold(5000)
    gc.enable()


@asynccontextmanager
async def running(
    api: Api, page: handlers.ReviewPage, *, for_team: bool = False, roots: ClientRoots | None = None
) -> AsyncIterator[Server[Any]]:
    """Yield an MCP server with no transport yet, and run background work until the block ends."""
    background = anyio.create_task_group()
    # Build before entering the group, so that a failure is not wrapped in an exception group.
    server = handlers.build(api, background, page, for_team=for_team, roots=roots)
    async with background:
        # In its own task, so that it never delays `tools/list`.
        if roots is None:
            background.start_soon(partial(api.process.do_background_work, for_team=for_team))
        yield server
        background.cancel_scope.cancel()
