"""Where a SQLite ledger keeps its payloads."""

import io
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from counterfoil.ledger.sqlite_errors import as_failures
from counterfoil.ledger.sqlite_thread import Database
from counterfoil.ledger.store import (
    CurrentTransaction,
    marks,
)
from counterfoil.support.durable import BINARY, copy_sparsely, sync_file, sync_folder
from counterfoil.support.held_files import patiently

_PAYLOAD_NAME = re.compile(r"[0-9a-f]{64}|incoming-[0-9a-f]{16}")


class SharedConnection:
    """A connection that threads take turns to use. It is opened when it is first needed."""

    def __init__(self, location: str, connect: Callable[[], Database]) -> None:
        self._location = location
        self._connect = connect
        self._lock = threading.Lock()
        self._db: Database | None = None

    @contextmanager
    def taken(self) -> Iterator[Database]:
        with self._lock, as_failures(self._location):
            if self._db is None:
                self._db = self._connect()
                self._db.execute("PRAGMA synchronous = NORMAL")
            yield self._db

    def close(self) -> None:
        with self._lock:
            if self._db is not None:
                self._db.close()


class SqlitePayloadStore:
    """Keeps small payloads as rows, and large ones as files in `payloads/`.

    It loads on a connection of its own, so that a load never queues behind a waiting write.
    """

    def __init__(self, folder: Path, reader: SharedConnection, current: CurrentTransaction) -> None:
        self._folder = folder
        self._reader = reader
        self._current = current

    def _path(self, digest: str) -> Path:
        return self._folder / "payloads" / digest

    def load(self, digest: str) -> BinaryIO | None:
        if (data := self.load_rows([digest]).get(digest)) is not None:
            return io.BytesIO(data)
        with suppress(FileNotFoundError):
            return self._path(digest).open("rb")
        return None

    def load_rows(self, digests: Sequence[str]) -> dict[str, bytes]:
        query = (
            f"SELECT digest, CAST(data AS BLOB) FROM payloads WHERE digest IN ({marks(digests)})"
        )
        with nullcontext(self._current.sql) if self._current.sql else self._reader.taken() as sql:
            return {row[0]: row[1] for row in sql.execute(query, digests) if row[1] is not None}

    def store_large(self, digest: str, source: BinaryIO, work: str) -> None:
        path = self._path(digest)
        with as_failures(str(path.parent)):
            _write_payload(path, source, self._path(f"incoming-{work}"))

    def has_large(self, digest: str) -> bool:
        return self._path(digest).exists()

    def drop_large(self, digests: Iterable[str]) -> None:
        for digest in filter(_PAYLOAD_NAME.fullmatch, digests):
            # Windows refuses while a reader has the file open. `verify` then lists the file.
            with suppress(FileNotFoundError, PermissionError):
                self._path(digest).unlink()

    def drop_unfinished(self, work: str) -> None:
        if re.fullmatch(r"\w+", work):
            self._path(f"incoming-{work}").unlink(missing_ok=True)

    def unlisted(self) -> list[str]:
        assert self._current.sql is not None
        query = "SELECT digest FROM payloads WHERE data IS NULL UNION SELECT digest FROM discarded"
        known = {row[0] for row in self._current.sql.execute(query)}
        return [name for name in payload_names(self._folder) if name not in known]


def payload_names(folder: Path) -> Iterator[str]:
    # Skip any files that someone else has put in the folder.
    return filter(_PAYLOAD_NAME.fullmatch, (path.name for path in (folder / "payloads").glob("*")))


def _write_payload(path: Path, source: BinaryIO, scratch: Path) -> None:
    try:
        descriptor = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, 0o600)
        try:
            copy_sparsely(source, descriptor)
            sync_file(descriptor)
        finally:
            os.close(descriptor)
        patiently(os.replace, scratch, path)
    finally:
        scratch.unlink(missing_ok=True)
    sync_folder(str(path.parent))
