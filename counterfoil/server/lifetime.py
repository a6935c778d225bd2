"""A server and the work that goes on beside its requests."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
from mcp.server import Server

from counterfoil.engine import recovery
from counterfoil.engine.context import Engine
from counterfoil.registry.errors import Failure
from counterfoil.server import handlers

log = logging.getLogger(__name__)


@asynccontextmanager
async def running(engine: Engine) -> AsyncIterator[Server[Any]]:
    background = anyio.create_task_group()
    # Before the group is entered, so that a refusal is not wrapped in an exception group.
    server = handlers.build(engine, background)
    async with background:
        # Beside the server, so that it never delays `tools/list`.
        background.start_soon(_recover, engine)
        yield server
        background.cancel_scope.cancel()


async def _recover(engine: Engine) -> None:
    try:
        await recovery.recover(engine)
    except Failure as failure:
        log.warning("Recovery is left for later: %s", failure.message)
