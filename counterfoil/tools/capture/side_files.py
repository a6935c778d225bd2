"""Telling a SQLite file's log, index or journal from an ordinary file with such a name.

A side file is never saved, since its database's copy includes it. Putting an old one back beside a
database that has moved on would damage that database.
"""

import os
from contextlib import suppress

from counterfoil.tools.capture.entries import READING, Folder, Kept
from counterfoil.tools.files.extension import sqlite_files

_MAGIC = (
    *(b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83"),  # A log.
    *(b"\x18\xe2\x2d\x00", b"\x00\x2d\xe2\x18"),  # A log's index, in either byte order.
    b"\xd9\xd5\x05\xf9\x20\xa1\x63\xd7",  # A journal.
)


def is_side_file(folder: Folder, name: str) -> bool:
    """Whether a file is SQLite's. The entry of its database must be up to date."""
    if not name.endswith(sqlite_files.SIDE_ENDINGS):
        return False
    path, old = os.path.join(folder.path, name), folder.entries.get(name)
    main = folder.entries.get(name.rpartition("-")[0])
    if main is None or main.node.kind != "file" or main.kept is Kept.COPY:
        # It may have outlived its database.
        return bool(old and old.kept is Kept.SIDE_FILE and _start(path).startswith(_MAGIC))
    if main.kept is Kept.OWN:
        # Opening these files would drop the locks that this process holds on them.
        return main.node.size % 512 == 0
    start = _start(path)
    if any(start[:8]):
        return start.startswith(_MAGIC)
    # An idle side file is empty or begins with zeros, so only its database can vouch for it.
    return main.kept is Kept.DATABASE or _start(path.rpartition("-")[0]) == sqlite_files.HEADER


def _start(path: str) -> bytes:
    with suppress(OSError), open(os.open(path, READING), "rb", buffering=0) as source:
        return source.read(len(sqlite_files.HEADER))
    return b""
