"""Serving the client's own MCP roots, when the server was given nothing to serve."""

import logging
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

import anyio
from anyio.abc import TaskGroup, TaskStatus
from mcp import MCPError, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from counterfoil.engine.api import Api
from counterfoil.server.elicitation import Context
from counterfoil.support.errors import Failure
from counterfoil.support.paths import real_path, within

log = logging.getLogger(__name__)

Opener = Callable[[Sequence[str]], AbstractAsyncContextManager[Api]]
"""Opens the API of a server on these folders."""
P = TypeVar("P", types.CallToolRequestParams, types.GetPromptRequestParams)
R = TypeVar("R")

_ANSWER_SECONDS = 20.0
_HOMES = re.compile(r"(/mnt/\w|\w:)?/(home|Users)(/[^/]+)?")
_DISKS = re.compile(r"/(Volumes|mnt|(run/)?media(/[^/]+)?)/[^/]+")


class ClientRoots:
    """Asks the client for its roots before a call, and opens an API on them.

    An older client says when its roots change. One of the 2026 protocol does not, so it is asked in
    the result of every call. Until it answers, `api` is a stand-in that only lists the tools.
    """

    def __init__(self, stand_in: Api, open_api: Opener, tasks: TaskGroup) -> None:
        self.api = stand_in
        self._open_api = open_api
        self._tasks = tasks
        self._opened: dict[tuple[str, ...], Api] = {}
        """By folders. Each stays open, since work that began in it may not have ended."""
        self._current: Sequence[types.Root] | None = None
        self._changes, self._changes_seen = 1, 0
        self._lock = anyio.Lock()
        self._ended = anyio.Event()

    @property
    def is_working(self) -> bool:
        """Whether a write is under way in any roots, present or past."""
        return any(api.process.is_working for api in list(self._opened.values()))

    async def changed(self, context: Context, params: object) -> None:
        """Handle `notifications/roots/list_changed`."""
        self._changes += 1

    @classmethod
    @asynccontextmanager
    async def around(cls, stand_in: Api, open_api: Opener) -> AsyncIterator["ClientRoots"]:
        """Keep open, while the block runs, the APIs that the client's roots lead to."""
        async with anyio.create_task_group() as tasks:
            roots = cls(stand_in, open_api, tasks)
            try:
                yield roots
            finally:
                roots._ended.set()

    def before(
        self, handle: Callable[[Context, P], Awaitable[R]], refuse: Callable[[Failure], R]
    ) -> Callable[[Context, P], Awaitable[R | types.InputRequiredResult]]:
        """Wrap a handler so that it runs only once the roots are known."""

        async def handler(context: Context, params: P) -> R | types.InputRequiredResult:
            try:
                async with self._lock:
                    if question := await self._refresh(context, params):
                        return question
            except Failure as failure:
                return refuse(failure)
            return await handle(context, params)

        return handler

    async def _refresh(self, context: Context, params: P) -> types.InputRequiredResult | None:
        """Point `api` at the client's present roots, or return the question to ask first."""
        changes = self._changes
        if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            # The answer to a dialog continues a call that has its roots.
            is_known = params.request_state is not None and self._current is not None
        else:
            is_known = changes == self._changes_seen
        if is_known:
            return None
        answer = await _ask(context, (params.input_responses or {}).get("roots"))
        if isinstance(answer, types.InputRequiredResult):
            return answer
        if answer != self._current:
            # If none of the new roots can be served, the old ones are still withdrawn.
            self._current = None
            if (folders := tuple(_usable(answer))) not in self._opened:
                self._opened[folders] = await self._tasks.start(self._serve, folders)
            self.api, self._current = self._opened[folders], answer
        self._changes_seen = changes
        return None

    async def _serve(self, folders: Sequence[str], task_status: TaskStatus[Api]) -> None:
        async with self._open_api(folders) as api, anyio.create_task_group() as background:
            background.start_soon(partial(api.process.do_background_work, for_team=False))
            task_status.started(api)
            await self._ended.wait()
            background.cancel_scope.cancel()


async def _ask(
    context: Context, answer: object
) -> Sequence[types.Root] | types.InputRequiredResult:
    capabilities = context.session.client_capabilities
    if capabilities is None or capabilities.roots is None:
        return ()
    if context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
        try:
            with anyio.fail_after(_ANSWER_SECONDS):
                request = types.ListRootsRequest()
                answer = await context.session.send_request(request, types.ListRootsResult)
        except (MCPError, TimeoutError, ValueError) as error:
            log.warning("The client did not list its roots: %r", error)
    elif answer is None:
        requests: Any = {"roots": types.ListRootsRequest()}
        return types.InputRequiredResult(input_requests=requests)
    return answer.roots if isinstance(answer, types.ListRootsResult) else ()


def _usable(roots: Sequence[types.Root]) -> list[str]:
    """Return the folders to serve. Raises if there is none."""
    folders, refusals = [], []
    for root in roots:
        # If a client has not escaped a name's `#` or `?`, the path up to there is another folder.
        parts = urlsplit(str(root.uri).replace("#", "%23").replace("?", "%3F"))
        # VS Code escapes the colon after a drive's letter.
        folder = url2pathname(re.sub(r"(?i)^(/[a-z])%3A", r"\1:", parts.path))
        if parts.netloc not in ("", "localhost") or "\0" in folder or os.path.isfile(folder):
            refusals.append(f"The client's root {root.uri} is not a folder on this machine.")
        elif _is_too_wide(folder := real_path(folder)):
            refusals.append(f"The client's root {folder} is a home folder or a whole disk.")
        else:
            folders.append(folder)
    for refusal in refusals:
        log.warning("%s It is not served.", refusal)
    if not folders:
        raise Failure(
            "invalid_config",
            " ".join(("There is nothing to serve.", *(refusals or ["The client names no roots."]))),
            hint="Ask the person to open a project, or to name a folder in the client's entry for "
            "this server, as in `counterfoil serve ~/project`.",
        )
    return folders


def _is_too_wide(folder: str) -> bool:
    """Whether a folder is or holds a home folder, or is a disk. A container's mount is neither."""
    home, portable = real_path(os.path.expanduser("~")), folder.replace(os.sep, "/")
    return bool(
        within(os.path.normcase(home), os.path.normcase(folder))
        or _HOMES.fullmatch(portable)
        or os.path.dirname(folder) == folder
        or (_DISKS.fullmatch(portable) and os.path.ismount(folder))
    )
