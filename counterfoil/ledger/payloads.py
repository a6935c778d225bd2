"""Content-addressed payloads: arguments, prior contents, undo data and replies."""

import io
import json
import os
from collections.abc import Callable
from typing import BinaryIO

from counterfoil.ledger.store import Row, Shelf
from counterfoil.registry.contract import LostBlob
from counterfoil.registry.durable import digest_file, digest_stream
from counterfoil.registry.values import Json, JsonObject, canonical, digest_of

INLINE_BYTES = 64 * 1024
"""Up to this size a payload is a row, and costs no sync beyond its intent's."""
_HELD_BYTES = 8 * 1024 * 1024
_LONG_STRING = 1024

# Saving a payload again repairs a damaged copy.
SAVE_PAYLOAD = """
INSERT INTO payloads (digest, size, saved_at, data) VALUES (?, ?, ?, ?)
ON CONFLICT (digest) DO UPDATE SET saved_at = excluded.saved_at, data = excluded.data
"""


class Payloads:
    """One piece of work's view of the payloads. Small ones wait here for its next transaction.

    With `preview`, files are hashed where they lie and not copied.
    """

    def __init__(self, shelf: Shelf, clock: Callable[[], float], *, preview: bool = False) -> None:
        self._shelf = shelf
        self._clock = clock
        self._preview = preview
        self._rows: dict[str, Row] = {}
        self._held_bytes = 0
        self._in_place: dict[str, str] = {}

    def put(self, data: bytes) -> str:
        digest = digest_of(data)
        if len(data) <= INLINE_BYTES:
            self._hold(digest, len(data), data)
        else:
            self._shelf.store_large(digest, io.BytesIO(data))
            self._hold(digest, len(data), None)
        return digest

    def put_file(self, path: str) -> str:
        if self._preview:
            digest = digest_file(path)
            self._in_place[digest] = path
            return digest
        with open(path, "rb", buffering=0) as source:
            size = os.fstat(source.fileno()).st_size
            if size <= INLINE_BYTES:
                return self.put(source.readall())
            digest = digest_file(path)
            self._shelf.store_large(digest, source)
        self._hold(digest, size, None)
        return digest

    def _hold(self, digest: str, size: int, data: bytes | None) -> None:
        if digest not in self._rows:
            self._rows[digest] = (digest, size, self._clock(), data)
            self._held_bytes += len(data or b"")
            if self._held_bytes > _HELD_BYTES:
                self._shelf.store_rows(self.take())

    def take(self) -> list[Row]:
        """Hand over the rows that are not stored yet."""
        rows = list(self._rows.values())
        self._rows, self._held_bytes = {}, 0
        return rows

    def open(self, digest: str) -> BinaryIO:
        if (row := self._rows.get(digest)) and row[3] is not None:
            return io.BytesIO(row[3])
        if path := self._in_place.get(digest):
            return open(path, "rb")
        source = self._shelf.load(digest)
        if source is None:
            raise LostBlob("missing")
        if digest_stream(source) != digest:
            source.close()
            raise LostBlob("damaged")
        source.seek(0)
        return source

    def get(self, digest: str) -> bytes:
        with self.open(digest) as source:
            return source.read()

    def put_json(self, value: Json) -> str:
        return self.put(canonical(value).encode())

    def get_json(self, digest: str) -> Json:
        return json.loads(self.get(digest))

    def put_arguments(self, arguments: JsonObject) -> str:
        return self.put_json(_split(arguments, self.put))

    def get_arguments(self, digest: str) -> dict[str, Json]:
        stored = self.get_json(digest)
        long = {name: self.get(part).decode() for name, part in stored["long"].items()}
        return {**stored["short"], **long}


def arguments_digest(arguments: JsonObject) -> str:
    """The digest that `put_arguments` would give, without saving anything."""
    return digest_of(canonical(_split(arguments, digest_of)).encode())


def _split(arguments: JsonObject, put: Callable[[bytes], str]) -> Json:
    """Set long strings apart, so that text is stored once as an argument and as a file."""
    long = {
        name: put(value.encode())
        for name, value in arguments.items()
        if isinstance(value, str) and len(value) > _LONG_STRING
    }
    return {"long": long, "short": {k: v for k, v in arguments.items() if k not in long}}
