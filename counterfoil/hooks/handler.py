"""Acting on one hook event. Whatever goes wrong, the client gets an answer that lets it go on."""

import json
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio
from anyio.abc import TaskGroup, TaskStatus

from counterfoil.app import Setup, open_for_observing
from counterfoil.app.project_root import project_root
from counterfoil.engine.api import Api
from counterfoil.engine.api.observations import CaptureFailed, ClientCall, too_large_warnings
from counterfoil.hooks import events, stub
from counterfoil.hooks.events import Event
from counterfoil.support.errors import Failure
from counterfoil.support.paths import real_path, within
from counterfoil.support.values import JsonObject, clip, fingerprint, visible

log = logging.getLogger(__name__)

_REFUSALS = ("paused", "denied")


class Handler:
    """Answers one client's events. With no `roots`, each event's root is the client's project."""

    def __init__(self, setup: Setup, client: str, roots: Sequence[str], tasks: TaskGroup) -> None:
        self._setup = setup
        self._client = client
        self._roots = [real_path(root) for root in roots]
        self._tasks = tasks
        self._apis: dict[tuple[object, ...], Api] = {}
        self._opening = anyio.Lock()
        self._told: set[tuple[str, str]] = set()
        self._named_as_large: dict[tuple[str, ...], set[str]] = {}
        self._open_calls: dict[tuple[str, str], list[str]] = {}
        self.background_jobs = 0

    async def answer(self, request: bytes) -> bytes:
        """Answer the stub's request: a time, a folder and the client's event."""
        try:
            sent_at, folder, body = request.split(b"\0", 2)
            event = events.read_event(self._client, json.loads(body), os.fsdecode(folder))
            deadline = float(sent_at) + stub.PATIENCE_SECONDS
            reply = await self._reply(event, os.fsdecode(folder), deadline) if event else {}
        except Exception as error:
            if not isinstance(error, Failure):
                log.exception("A hook failed")
            cause = error.message if isinstance(error, Failure) else f"{error!r}."
            message = f"Counterfoil is not recording this, so it cannot be undone: {cause}"
            with suppress(OSError):
                (self._setup.state / stub.FAILURE_NOTE).write_text(message, "utf-8", "replace")
            reply = self._notice(message)
        return json.dumps(reply).encode()

    def _notice(self, message: str) -> JsonObject:
        return events.notice(self._client, visible(clip(message, 1000)))

    async def _reply(self, event: Event, folder: str, deadline: float) -> JsonObject:
        if not (roots := self._roots_of(event, event.folder or folder)):
            return {}
        session = fingerprint([self._client, event.conversation, roots])[:24]
        api = (await self._api_for(roots)).through_client(self._client).in_session(session)
        try:
            warnings = await self._act(api, event, roots, deadline)
        except CaptureFailed as gap:
            message = f"Counterfoil could not save this, so it cannot be undone. {gap.message}"
            # Once for each prompt is enough, where every command would fail in the same way.
            is_new = (session, gap.message) not in self._told
            self._told.add((session, gap.message))
            return self._notice(f"{message} {gap.hint}") if is_new else {}
        except Failure as failure:
            if event.moment == "before" and failure.code in _REFUSALS:
                return events.refusal(
                    self._client, f"Counterfoil: {failure.message} {failure.hint}"
                )
            raise
        if event.moment == "prompt":
            self._told = {told for told in self._told if told[0] != session}
        return self._notice(f"Counterfoil: {' '.join(warnings)}") if warnings else {}

    def _roots_of(self, event: Event, folder: str) -> list[str]:
        """Return an event's roots. A call ends where it began, even if it deleted the project."""
        key = event.conversation, event.call.id if event.call else ""
        if event.moment == "after" and key in self._open_calls:
            return self._open_calls.pop(key)
        roots = self._roots_for(folder)
        if event.moment == "before":
            self._open_calls[key] = roots
        return roots

    def _roots_for(self, folder: str) -> list[str]:
        if not os.path.isdir(folder):
            # The agent may just have deleted the folder that it was started in.
            above = (str(parent) for parent in Path(folder).parents if parent.is_absolute())
            folder = next(filter(os.path.isdir, above), "")
        if not folder:
            raise Failure("not_found", "The client did not say which folder it works in.")
        project = project_root(folder)
        if not self._roots:
            return [project]
        is_near = any(within(project, root) or within(root, project) for root in self._roots)
        return self._roots if is_near else []

    async def _act(
        self, api: Api, event: Event, roots: list[str], deadline: float
    ) -> Sequence[str]:
        observations = api.observations
        match event.moment:
            case "start":
                self._tasks.start_soon(self._in_background, api, True)
            case "prompt":
                await observations.note_prompt(event.prompt)
            case "before" if event.call:
                large = await observations.begin_call(_with_names(event.call, roots), deadline)
                named = self._named_as_large.setdefault((event.conversation, *roots), set())
                new = [name for name in large if name not in named]
                named.update(new)
                return too_large_warnings(new)
            case "after" if event.call:
                ended = await observations.end_call(event.call, may_live_on=event.may_live_on)
                return ended.warnings
            case "batch_end":
                await observations.end_batch(event.subagent)
            case _:
                await observations.end_turn(subagents_too=event.moment == "session_end")
                self._tasks.start_soon(self._in_background, api, False)
        return ()

    async def _in_background(self, api: Api, is_start: bool) -> None:
        self.background_jobs += 1
        try:
            await (api.observations.prepare() if is_start else api.observations.tidy_up())
        except Failure as failure:
            # The first command meets the same failure, and the person is told then.
            log.info("Left for later: %s", failure.message)
        except Exception:
            log.exception("Background work failed")
        finally:
            self.background_jobs -= 1

    async def _api_for(self, roots: list[str]) -> Api:
        """Return a project's API, which is opened again once the configuration has changed."""
        setup = self._setup
        # A configuration file may have been made in the usual place since this process started.
        config = setup.config or next(filter(os.path.isfile, setup.defaults), None)
        key = (*roots, config and config.exists() and config.stat().st_mtime_ns)
        async with self._opening:
            if key not in self._apis:
                self._apis[key] = await self._tasks.start(
                    _hold_open, replace(setup, config=config), roots
                )
        return self._apis[key]


async def _hold_open(setup: Setup, roots: list[str], task_status: TaskStatus[Api]) -> None:
    async with open_for_observing(setup, roots) as api:
        task_status.started(api)
        await anyio.sleep_forever()


def _with_names(call: ClientCall, roots: list[str]) -> ClientCall:
    """Add the names by which rules know an edit's files: relative to their root."""
    real = map(real_path, call.paths)
    names = [next((os.path.relpath(p, r) for r in roots if within(p, r)), p) for p in real]
    return replace(call, names=[name.replace(os.sep, "/") for name in names])
