"""Payloads for a preview, which reads the ledger's and stores none of its own."""

import io
import os
import tempfile
import weakref
from typing import BinaryIO

from counterfoil.ledger.payloads import MEMORY_BYTES, Payloads
from counterfoil.ledger.store import PayloadStore
from counterfoil.support.durable import digest_file
from counterfoil.support.values import digest_of


class Scratch(Payloads):
    """Keeps a preview's payloads.

    A file is only hashed, and is read from its own path. Other data stays in memory, or in a
    temporary file.
    """

    is_preview = True

    def __init__(self, payload_store: PayloadStore) -> None:
        super().__init__(payload_store)
        self._paths: dict[str, str] = {}
        self._spans: dict[str, tuple[int, int]] = {}
        # Not in the state folder, because a plan has to be possible when that disk is full.
        self._spool = tempfile.SpooledTemporaryFile(4 * MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._spool.close)

    def put(self, data: bytes) -> str:
        if (digest := digest_of(data)) not in self._spans:
            self._spans[digest] = (self._spool.seek(0, os.SEEK_END), len(data))
            self._spool.write(data)
        return digest

    def put_file(self, path: str) -> str:
        digest = digest_file(path)
        self._paths[digest] = path
        return digest

    def open(self, digest: str) -> BinaryIO:
        if span := self._spans.get(digest):
            self._spool.seek(span[0])
            return io.BytesIO(self._spool.read(span[1]))
        if path := self._paths.get(digest):
            return open(path, "rb")
        return super().open(digest)
