"""Serving the client's own MCP roots, when the server was given nothing to serve."""

import logging
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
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
_POLL_SECONDS = 0.1
_HOMES = re.compile(r"(/mnt/\w|\w:)?/(home|Users)(/[^/]+)?")
_DISKS = re.compile(r"/(Volumes|mnt|(run/)?media(/[^/]+)?)/[^/]+")


@dataclass
class _Served:
    """The API on one set of folders."""

    folders: Sequence[str]
    api: Api
    open_calls: int = 0
    withdrawn: anyio.Event = field(default_factory=anyio.Event)


class ClientRoots:
    """Asks the client for its roots before a call, and opens an API on them.

    An older client says when its roots change. One of the 2026 protocol does not, so it is asked in
    the result of every call. When the roots change, their API finishes what it has begun and
    closes, as if its server had ended.
    """

    def __init__(self, stand_in: Api, open_api: Opener, tasks: TaskGroup) -> None:
        self._stand_in = stand_in
        self._open_api = open_api
        self._tasks = tasks
        self._served: _Served | None = None
        self._open: list[Api] = []
        self._uris: list[str] = []
        self._changes, self._changes_seen = 1, 0
        self._asked_in: dict[str, Sequence[str]] = {}
        """By request state, the folders of each call that waits for the answer to a dialog."""
        self._lock = anyio.Lock()

    @property
    def api(self) -> Api:
        """The API on the present roots. Without any, it is a stand-in that only lists the tools."""
        return self._served.api if self._served else self._stand_in

    @property
    def is_working(self) -> bool:
        """Whether a write is under way in any roots, present or past."""
        return any(api.process.is_working for api in list(self._open))

    async def changed(self, context: Context, params: object) -> None:
        """Handle `notifications/roots/list_changed`."""
        self._changes += 1
        # Without waiting for a call, since a scheduled write may fall due first.
        if self._served:
            with suppress(Failure):
                await self._refresh(context, None)

    @classmethod
    @asynccontextmanager
    async def around(cls, stand_in: Api, open_api: Opener) -> AsyncIterator["ClientRoots"]:
        """Keep open, while the block runs, the API that the client's roots lead to."""
        async with anyio.create_task_group() as tasks:
            roots = cls(stand_in, open_api, tasks)
            try:
                yield roots
            finally:
                roots._withdraw()

    def before(
        self, handle: Callable[[Context, P], Awaitable[R]], refuse: Callable[[Failure], R]
    ) -> Callable[[Context, P], Awaitable[R | types.InputRequiredResult]]:
        """Wrap a handler so that it runs only once the roots are known."""

        async def handler(context: Context, params: P) -> R | types.InputRequiredResult:
            try:
                served = self._resumed(params.request_state) or await self._refresh(
                    context, (params.input_responses or {}).get("roots")
                )
            except Failure as failure:
                return refuse(failure)
            if isinstance(served, types.InputRequiredResult):
                return served
            served.open_calls += 1
            try:
                result = await handle(context, params)
            finally:
                served.open_calls -= 1
            if isinstance(result, types.InputRequiredResult) and result.request_state:
                self._asked_in[result.request_state] = served.folders
            return result

        return handler

    def _resumed(self, request_state: str | None) -> _Served | None:
        """If a call brings the answer to a dialog, return the API that asked."""
        if request_state is None or (folders := self._asked_in.pop(request_state, None)) is None:
            return None
        # Other roots know nothing of the question, and would take the call for a new one.
        if self._served is None or self._served.folders != folders:
            raise Failure(
                "stale",
                f"The client's roots have changed since this call in {', '.join(folders)}.",
                hint="It still waits there for a person, who can run `counterfoil approve`.",
            )
        return self._served

    async def _refresh(
        self, context: Context, answer: object
    ) -> _Served | types.InputRequiredResult:
        """Return the API on the client's present roots, or the question to ask first."""
        async with self._lock:
            changes, is_modern = self._changes, context.protocol_version in MODERN_PROTOCOL_VERSIONS
            if self._served and changes == self._changes_seen and not is_modern:
                return self._served
            listed = await _ask(context, answer)
            if isinstance(listed, types.InputRequiredResult):
                return listed
            uris = [str(root.uri) for root in listed]
            if self._served is None or uris != self._uris:
                # If none of the new roots can be served, the old ones are still withdrawn.
                self._withdraw()
                await self._tasks.start(self._serve, _usable(listed))
            self._uris, self._changes_seen = uris, changes
            assert self._served is not None
            return self._served

    def _withdraw(self) -> None:
        if self._served:
            self._served.withdrawn.set()
        self._served = None

    async def _serve(self, folders: Sequence[str], task_status: TaskStatus[None]) -> None:
        async with self._open_api(folders) as api:
            self._open.append(api)
            async with anyio.create_task_group() as background:
                background.start_soon(partial(api.process.do_background_work, for_team=False))
                self._served = served = _Served(folders, api)
                task_status.started()
                await served.withdrawn.wait()
                background.cancel_scope.cancel()
            while served.open_calls or api.process.is_working:
                await anyio.sleep(_POLL_SECONDS)
            self._open.remove(api)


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
