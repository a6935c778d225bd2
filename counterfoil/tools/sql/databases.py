"""The plugin: reads the `[databases]` section and opens a backend for each database."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import Field

from counterfoil.registry.contract import Backend
from counterfoil.registry.sections import Section, Today, named_entries, parse, still_configured
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure, misconfigured
from counterfoil.support.paths import real_path, within
from counterfoil.support.postgres_urls import SCHEME, Address
from counterfoil.support.settings import Seconds, Settings
from counterfoil.support.values import Json
from counterfoil.tools.sql import prisma_urls
from counterfoil.tools.sql.adapter import Limits
from counterfoil.tools.sql.backend import Database, Location, ServedDatabase
from counterfoil.tools.sql.merge import UndoOptions
from counterfoil.tools.sql.rows import label

_SQLITE = "sqlite:///"
_POSTGRES_WRITERS = 4


class _Settings(Settings):
    url: str
    timeout: Annotated[Seconds, Field(ge=0.001, le=24 * 3600)] = 30
    max_rows: Annotated[int, Field(ge=1)] = 1000
    volatile: list[str] = ["updated_at", "modified_at"]  # noqa: RUF012 - pydantic copies it
    append_only: list[str] = []  # noqa: RUF012
    safe_functions: list[str] = []  # noqa: RUF012

    @property
    def options(self) -> UndoOptions:
        return UndoOptions(
            {column.lower() for column in self.volatile},
            append_only={label(table.lower()) for table in self.append_only},
        )

    @property
    def limits(self) -> Limits:
        return Limits(self.timeout, self.max_rows, [name.lower() for name in self.safe_functions])


class DatabasesPlugin:
    write_tools = ("sql_execute",)

    def open(self, section: Section, workspace: Workspace) -> Sequence[Backend]:
        found: dict[tuple[str, str], tuple[str, Location, _Settings]] = {}
        for name, entry in named_entries(section, "database", "shop"):
            if not re.fullmatch(r"[\w-]{1,64}", name):
                raise misconfigured(
                    entry.origin, entry.name, "name it with letters, digits, _ or -"
                )
            settings = parse(_Settings, entry)
            if settings.url.strip().startswith(_SQLITE):
                path = _sqlite_path(entry, settings, workspace, [target for target, _ in found])
                location = _sqlite(path, settings.limits)
            else:
                location = _postgres(entry, settings)
            if twin := found.get((location.target, location.user)):
                raise misconfigured(entry.origin, entry.name, f"it is the same as {twin[0]}")
            found[location.target, location.user] = name, location, settings
        # The ledger's own address gets no `#name` suffix, so that it is recognised and refused.
        uses = Counter(target for target, _ in found if target != workspace.ledger)
        return [
            ServedDatabase(
                name, location, settings.options, shares_address=uses[location.target] > 1
            )
            for name, location, settings in found.values()
        ]

    def reopen(self, definition: Json, workspace: Workspace, today: Today) -> Backend:
        name, path = definition["name"], definition["path"]
        if path is not None:
            # A SQLite database needs only its path, even if it is no longer configured.
            settings = _Settings(url="")
            with suppress(Failure):
                settings = parse(_Settings, today(name))
            return Database(name, _sqlite(path, settings.limits), settings.options)
        entry = still_configured(name, today)
        settings = parse(_Settings, entry)
        if settings.url.strip().startswith(_SQLITE):
            raise Failure("wrong_backend", f"{entry.name} was PostgreSQL, and is now SQLite.")
        shared = definition.get("shares_address", False)
        location = _postgres(entry, settings)
        # It is opened anew for each use, so as to follow the configuration, and is never closed.
        location.stop_keeping()
        return Database(name, location, settings.options, shares_address=shared)


def _sqlite_path(
    entry: Section, settings: _Settings, workspace: Workspace, others: Sequence[str]
) -> str:
    """Return a SQLite file's real path, and keep the file tools away from the file."""
    given = entry.folder / os.path.expanduser(settings.url.strip().removeprefix(_SQLITE))
    path = real_path(given)
    if not os.path.isfile(path):
        raise misconfigured(
            entry.origin,
            f"{entry.name}.url",
            f"{given} is not a file",
            "An absolute path makes four slashes: sqlite:////data/shop.db. "
            "To start a new database, create an empty file.",
        )
    if _SQLITE + path not in others and any(within(path, own) for own in workspace.protected):
        raise misconfigured(entry.origin, f"{entry.name}.url", "it is Counterfoil's own state")
    # Reads are barred too: closing any handle on the file would drop this process's locks on it.
    for file in (given, *(Path(path + suffix) for suffix in ("-wal", "-shm", "-journal"))):
        workspace.protect(file)
    return path


def _sqlite(path: str, limits: Limits) -> Location:
    from counterfoil.tools.sql.sqlite.adapter import SqliteAdapter

    return Location(_SQLITE + path, partial(SqliteAdapter, path, limits), writers=1, path=path)


def _postgres(entry: Section, settings: _Settings) -> Location:
    place = f"{entry.name}.url"
    if not SCHEME.match(url := settings.url.strip()):
        raise misconfigured(entry.origin, place, "it has to start with sqlite:/// or postgresql://")
    url, schema = prisma_urls.for_libpq(url, entry.origin, place)
    address = Address(url, entry.origin, place)
    from counterfoil.tools.sql.postgres.adapter import PostgresAdapter
    from counterfoil.tools.sql.postgres.pool import SessionPool

    pool = SessionPool(address, settings.limits, schema)
    connect = partial(PostgresAdapter, pool)
    return Location(
        address.target, connect, _POSTGRES_WRITERS, user=address.user, stop_keeping=pool.close
    )
