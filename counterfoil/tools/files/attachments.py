"""Saving copies of files for another backend's call, such as a mail's attachments."""

import os
import tempfile
from collections.abc import Sequence
from typing import BinaryIO

from counterfoil.registry.contract import Blobs, SavedFile
from counterfoil.support.errors import Failure
from counterfoil.support.values import encodable
from counterfoil.tools.files.access import masking
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.nodes import system_errors

_CHUNK_BYTES = 4 * 1024 * 1024


def save(paths: Paths, wanted: Sequence[str], blobs: Blobs, limit_bytes: int) -> list[SavedFile]:
    """Copy the wanted files into `blobs`. Refuses protected files and files with masked secrets."""
    saved, room = [], limit_bytes
    for given in wanted:
        with system_errors():
            path = paths.existing(given, "file")
            # This is stricter than a read, because the bytes leave the machine, and the files of
            # clients and of git can hold tokens.
            paths.protection.check_write(path)
            masking.refuse_if_masked(paths, path, given)
            with paths.view.open(path) as source:
                digest, size = _copy(source, blobs, room)
        if (room := room - size) < 0:
            raise Failure(
                "too_large",
                f"With {paths.name(path)}, the files come to more than {limit_bytes:,} bytes.",
            )
        name = encodable(os.path.basename(paths.absolute(given)))
        saved.append(SavedFile(name, paths.resource(path), digest, size))
    return saved


def _copy(source: BinaryIO, blobs: Blobs, limit_bytes: int) -> tuple[str, int]:
    """Return the digest and the size of a saved copy. Nothing above the limit is saved."""
    data = source.read(_CHUNK_BYTES)
    if len(data) < _CHUNK_BYTES:
        return blobs.put(data) if len(data) <= limit_bytes else "", len(data)
    # `put_file` reads twice, so it gets a copy that nobody can change in between.
    with tempfile.TemporaryDirectory(prefix="counterfoil-") as folder:
        with open(path := os.path.join(folder, "attached"), "wb") as copy:
            while data and copy.tell() <= limit_bytes:
                copy.write(data)
                data = source.read(_CHUNK_BYTES)
            size = copy.tell()
        return blobs.put_file(path) if size <= limit_bytes else "", size
