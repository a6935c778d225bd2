"""The plugin, which reads `[buckets]`, and the backend of one bucket."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib.util import find_spec
from threading import Lock
from typing import TYPE_CHECKING

from anyio import to_thread

from counterfoil.backend import (
    Backend,
    Blobs,
    Call,
    Finding,
    Json,
    Reading,
    Recorded,
    Resource,
    Section,
    Today,
    UnitOfWork,
    Workspace,
    misconfigured,
    named_entries,
    parse,
    still_configured,
)
from counterfoil.tools.buckets import diffs
from counterfoil.tools.buckets.definitions import tools_for
from counterfoil.tools.buckets.records import Record
from counterfoil.tools.buckets.settings import BucketSettings

if TYPE_CHECKING:
    from counterfoil.tools.buckets.unit import Connection


class BucketsPlugin:
    write_tools = ("s3_put", "s3_copy", "s3_delete")

    def open(self, section: Section, workspace: Workspace) -> Sequence[Backend]:
        found: dict[str, Bucket] = {}
        for name, entry in named_entries(section, "bucket", "assets"):
            settings = _settings(name, entry)
            if twin := found.get(settings.target):
                raise misconfigured(entry.origin, entry.name, f"it is the same as {twin.name}")
            if settings.ca_file:
                workspace.protect(entry.folder / settings.ca_file)
            found[settings.target] = Bucket(name, settings)
        return list(found.values())

    def reopen(self, definition: Json, workspace: Workspace, today: Today) -> Backend:
        name = definition["name"]
        return Bucket(name, _settings(name, still_configured(name, today)))


def _settings(name: str, entry: Section) -> BucketSettings:
    if find_spec("botocore") is None:
        hint = "Install Counterfoil with its `s3` extra: in a clone, pipx install --force '.[s3]'"
        raise misconfigured(entry.origin, entry.name, "buckets need botocore", hint)
    settings = parse(BucketSettings, replace(entry, values={"bucket": name, **entry.values}))
    if settings.ca_file is None:
        return settings
    if not (ca_file := entry.folder / os.path.expanduser(settings.ca_file)).is_file():
        raise misconfigured(entry.origin, f"{entry.name}.ca_file", f"{ca_file} is not a file")
    return settings.model_copy(update={"ca_file": str(ca_file)})


class Bucket:
    stepwise = True
    batches_undos = True

    def __init__(self, name: str, settings: BucketSettings) -> None:
        self.name = name
        self.target = settings.target
        self.definition: Json = {"name": name}
        self.tools = tools_for(name)
        self._settings = settings
        self._connection: Connection | None = None
        self._connecting = Lock()

    async def _connected(self) -> "Connection":
        def connect() -> "Connection":
            from counterfoil.tools.buckets.unit import Connection

            with self._connecting:
                self._connection = self._connection or Connection(self._settings)
                return self._connection

        return self._connection or await to_thread.run_sync(connect)

    def reaches(self, resource: Resource) -> bool:
        return resource.key.startswith(f"{self.target}/")

    async def read(self, call: Call) -> Reading:
        return await (await self._connected()).read(call)

    @asynccontextmanager
    async def begin(self, blobs: Blobs) -> AsyncIterator[UnitOfWork]:
        yield (await self._connected()).begin(blobs)

    def diff(self, undo: Json, blobs: Blobs) -> str:
        return diffs.diff(Record.from_json(undo), blobs)

    def parts_of(self, effect: Recorded, blobs: Blobs, *, finest: bool) -> Sequence[Resource]:
        return [self._settings.resource(edit.key) for edit in Record.from_json(effect.undo).edits]

    async def check(self) -> Sequence[Finding]:
        await self.read(Call("s3_list", {"limit": 1}))
        store = (await self._connected()).store
        if await to_thread.run_sync(store.versioning) == "Enabled":
            return [Finding("ok", "Connected. Versioning is on, so an undo restores a version.")]
        return [Finding("ok", "Connected. Without versioning, what is replaced is saved first.")]
