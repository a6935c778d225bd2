"""Commits, rollbacks and commands, which may take longer than a client is willing to wait."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count

import anyio
from anyio.abc import TaskGroup

from counterfoil.engine.api import Progress
from counterfoil.engine.api.drafts import CommitReport
from counterfoil.engine.api.rollbacks import RollbackResult
from counterfoil.server.elicitation import Context

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 45.0
"""How long a call waits for its work before it answers that the work is still running."""
_PROGRESS_SECONDS = 2.0
_POLL_SECONDS = 0.1

Outcome = CommitReport | RollbackResult


async def run_in_background(
    background: TaskGroup,
    context: Context,
    subject: str,
    work: Callable[[Progress | None], Awaitable[Outcome]],
) -> Outcome | None:
    """Run work in its own task, so that a client's time-out cannot stop it half-way.

    The client is sent progress meanwhile. Returns None if the work outlasts `PATIENCE_SECONDS`.
    """
    ended = anyio.Event()
    results: list[Outcome | Exception] = []
    counts: list[tuple[int, int]] = []

    async def run() -> None:
        try:
            results.append(await work(lambda done, total: counts.append((done, total))))
        except Exception as error:
            log.info("%s stopped: %s", subject, error)
            results.append(error)
        ended.set()

    background.start_soon(run)
    deadline = anyio.current_time() + PATIENCE_SECONDS
    while not ended.is_set() and (left := deadline - anyio.current_time()) > 0:
        with anyio.move_on_after(min(left, _PROGRESS_SECONDS)):
            await ended.wait()
        if counts and not ended.is_set():
            await context.session.report_progress(*counts[-1])
            counts.clear()
    if not results:
        return None
    if isinstance(result := results[0], Exception):
        raise result
    # Another call or process is carrying out the same draft or plan, so wait for its outcome.
    while result.status == "running" and anyio.current_time() < deadline:
        await anyio.sleep(_POLL_SECONDS)
        result = await work(None)
    return result


@contextmanager
def heartbeat(background: TaskGroup, context: Context) -> Iterator[None]:
    """While the block runs, tell a client that asked for progress how many seconds have passed."""
    beating = anyio.CancelScope()

    async def beat() -> None:
        with beating, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            for beats in count(1):
                await anyio.sleep(_PROGRESS_SECONDS)
                await context.session.report_progress(beats * _PROGRESS_SECONDS)

    background.start_soon(beat)
    try:
        yield
    finally:
        beating.cancel()
