"""Keeping large files as clones, which share their blocks with the file until that changes."""

import ctypes
import os
import sys
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from counterfoil.support.durable import digest_file

_FICLONE = 0x40049409
_CURRENT_FOLDER = -2
_UNFINISHED = "unfinished"


def clone(source: int, path: str) -> bool:
    """Make a new file that shares an open file's blocks. Returns whether the volume could."""
    if sys.platform == "darwin":
        made: int = ctypes.CDLL(None).fclonefileat(source, _CURRENT_FOLDER, os.fsencode(path), 0)
        return made == 0
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError), open(path, "xb") as sink:
            fcntl.ioctl(sink, _FICLONE, source)
            return True
    return False


class Clones:
    """A folder of clones, each named by the digest of its contents."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: set[str] = set()

    def __contains__(self, digest: str) -> bool:
        return digest in self._names

    def load(self) -> None:
        self._names = {path.name for path in self._folder.glob("*")}

    def path(self, digest: str) -> str:
        return os.path.join(self._folder, digest)

    def add(self, source: int) -> tuple[str, int] | None:
        """Clone an open file. Returns its digest and size, or None if the volume cannot."""
        self._folder.mkdir(exist_ok=True)
        (made := self._folder / _UNFINISHED).unlink(missing_ok=True)
        if not clone(source, str(made)):
            made.unlink(missing_ok=True)
            return None
        made.chmod(0o600)
        with made.open("r+b") as written:
            os.fsync(written)
        digest, size = digest_file(str(made)), made.stat().st_size
        made.replace(self.path(digest))
        self._names.add(digest)
        return digest, size

    def keep_only(self, used: Container[str]) -> None:
        """Delete the other clones, including any that a killed scan left."""
        for name in [name for name in self._names if name not in used]:
            self._names.remove(name)
            with suppress(OSError):
                os.unlink(self.path(name))
