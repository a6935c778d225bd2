"""Getting bytes and names onto the disk, for saved copies and for the files themselves."""

import errno
import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from counterfoil.support.held_files import open_patiently, patiently

if sys.platform != "win32":
    import fcntl

CHUNK_BYTES = 1 << 20
_HOLE = bytes(CHUNK_BYTES)
_DESCRIPTORS = "/proc/self/fd"

BINARY = getattr(os, "O_BINARY", 0)


def has_drive_cache() -> bool:
    """Whether `os.fsync` stops at the drive's cache, which may reorder writes. On macOS it does."""
    return sys.platform != "win32" and hasattr(fcntl, "F_FULLFSYNC")


def sync_file(descriptor: int) -> None:
    """Make a file durable, and with it all that `os.fsync` has sent to the same drive."""
    os.fsync(descriptor)
    if sys.platform != "win32" and has_drive_cache():
        try:
            fcntl.fcntl(descriptor, vars(fcntl)["F_FULLFSYNC"])
        except OSError as error:
            # Network volumes have no full flush.
            if error.errno not in (errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY):
                raise


def sync_folder(path: str) -> None:
    """Make a folder's entries durable. Windows has no call for this, and journals them itself."""
    if sys.platform == "win32":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_file(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def whole_file(path: Path, mode: int = 0o600) -> Iterator[BinaryIO]:
    """Write a file atomically: it appears at `path` only once it is complete and synced.

    On Linux it has no name at all until then, so a killed process leaves nothing behind.
    """
    scratch = path.with_name(f".counterfoil-{os.urandom(4).hex()}.tmp")
    unnamed = _open_unnamed(path.parent)
    descriptor = unnamed or os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, 0o600)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            if mode != 0o600:
                os.chmod(unnamed or scratch, mode)
            sync_file(descriptor)
            if unnamed:
                # A link cannot replace a file. Giving a descriptor makes it follow the source.
                name = scratch if os.path.lexists(path) else path
                os.link(f"{_DESCRIPTORS}/{unnamed}", name, src_dir_fd=unnamed)
                if name is path:
                    return
        patiently(os.replace, scratch, path)
    finally:
        scratch.unlink(missing_ok=True)


def _open_unnamed(folder: Path) -> int | None:
    if sys.platform == "linux" and os.path.isdir(_DESCRIPTORS):
        # Some file systems, such as NFS, have no such files.
        with suppress(OSError):
            return os.open(folder, os.O_WRONLY | os.O_TMPFILE, 0o600)
    return None


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


def copy_sparsely(source: BinaryIO, descriptor: int) -> None:
    """Fill a new file, leaving holes for runs of zeros so that a sparse file stays small."""
    holes = False
    while chunk := source.read(CHUNK_BYTES):
        if chunk == _HOLE:
            holes = True
            os.lseek(descriptor, CHUNK_BYTES, os.SEEK_CUR)
        else:
            write_all(descriptor, chunk)
    if holes:
        os.ftruncate(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR))


def digest_stream(source: BinaryIO) -> str:
    """Return the SHA-256 of the rest of a stream, in hex."""
    # `hashlib.file_digest` clears a 256 KiB buffer first, which is most of a small file's cost.
    digest = hashlib.sha256()
    while chunk := source.read(1 << 16):
        digest.update(chunk)
    return digest.hexdigest()


def digest_file(path: str) -> str:
    """Like `digest_stream`. A file object would cost as much as reading a small file does."""
    digest, descriptor = hashlib.sha256(), open_patiently(path, os.O_RDONLY | BINARY)
    try:
        while chunk := os.read(descriptor, 1 << 16):
            digest.update(chunk)
    finally:
        os.close(descriptor)
    return digest.hexdigest()
