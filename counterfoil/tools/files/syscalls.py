"""File system calls that Python's `os` module lacks."""

import ctypes
import errno
import os
import struct
import sys

from counterfoil.support.held_files import patiently

_LIBC = None if sys.platform == "win32" else ctypes.CDLL(None, use_errno=True)
_RENAME = getattr(_LIBC, "renameatx_np" if sys.platform == "darwin" else "renameat2", None)
_STATX = getattr(_LIBC, "statx", None)
_STATFS = getattr(_LIBC, "statfs$INODE64", None) or getattr(_LIBC, "statfs", None)

_CURRENT_FOLDER, _NO_REPLACE = (-2, 4) if sys.platform == "darwin" else (-100, 1)
_EXCHANGE = 2
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)

_NO_FOLLOW = 0x100
_BIRTH_TIME = 0x800
_STATX_BYTES = 256
_MASK_AND_BIRTH = struct.Struct("=I76xqI")

_STATFS_BYTES = 4096
_MACOS_TYPE_AT = 72
_DATING_VOLUMES = {
    0xEF53: "ext4",
    0x58465342: "xfs",
    0x9123683E: "btrfs",
    0x2FC12FC1: "zfs",
    0xF2F52010: "f2fs",
    0xCA451A4E: "bcachefs",
    0x01021994: "tmpfs",
    0x794C7630: "overlay",
}


def exchange(one: str, other: str) -> bool:
    """Swap two names atomically. Returns false, having done nothing, if the volume cannot."""
    return _rename(one, other, _EXCHANGE)


def rename_to_free_name(source: str, destination: str) -> None:
    """Rename a path. Raises `FileExistsError` if the destination exists and the volume can tell."""
    if not _rename(source, destination, _NO_REPLACE):
        # On Windows, `os.rename` never replaces a file either.
        patiently(os.rename, source, destination)


def _rename(source: str, destination: str, flag: int) -> bool:
    if _RENAME is None:
        return False
    old, new = os.fsencode(source), os.fsencode(destination)
    if _RENAME(_CURRENT_FOLDER, old, _CURRENT_FOLDER, new, flag) == 0:
        return True
    if (number := ctypes.get_errno()) in _UNSUPPORTED:
        return False
    raise OSError(number, os.strerror(number), source, None, destination)


def dates_every_change(path: str) -> bool:
    """Whether a path's volume is known to give each change a time, by this machine's clock.

    FAT and mounted buckets leave some folders undated, and a network volume has its own clock.
    """
    facts = ctypes.create_string_buffer(_STATFS_BYTES)
    if not _STATFS or _STATFS(os.fsencode(path), facts) != 0:
        return False
    if sys.platform == "darwin":
        return facts.raw.startswith(b"apfs\0", _MACOS_TYPE_AT)
    return ctypes.c_uint32.from_buffer(facts).value in _DATING_VOLUMES


def identity(path: str) -> str:
    """Return an id for a folder that survives a rename: `INODE:BIRTH_TIME`.

    The birth time is given only on Linux, which reuses a freed inode number for the next folder.
    """
    born = _birth(path)
    return f"{os.lstat(path).st_ino}:" + ("{}.{:09}".format(*born) if born else "")


def birth_time(path: str) -> float | None:
    """Return when a file was created, in seconds, if its volume records that."""
    if born := _birth(path):
        return born[0] + born[1] / 1e9
    # Before Python 3.12, Windows gives it only as `st_ctime`.
    info = os.stat(path)
    return getattr(info, "st_birthtime", info.st_ctime if sys.platform == "win32" else None)


def _birth(path: str) -> tuple[int, int] | None:
    facts = ctypes.create_string_buffer(_STATX_BYTES)
    if _STATX and _STATX(_CURRENT_FOLDER, os.fsencode(path), _NO_FOLLOW, _BIRTH_TIME, facts) == 0:
        mask, seconds, nanoseconds = _MASK_AND_BIRTH.unpack_from(facts)
        return (seconds, nanoseconds) if mask & _BIRTH_TIME else None
    return None
