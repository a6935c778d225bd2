"""Junctions and named streams: real on Windows, and stand-ins under Wine, which has neither."""

import _winapi
import os
import shutil
import struct
from contextlib import suppress

import win32file

from counterfoil.tools.files import ntfs

_JUNCTION = 0xA0000003


class Like:
    """An object with some attributes changed."""

    def __init__(self, real, **changed):
        self.__dict__.update(changed, _real=real)

    def __getattr__(self, name):
        return getattr(self._real, name)

    def __fspath__(self):
        return os.fspath(self._real)


def junctions(monkeypatch, folder):
    """Return a function `(path, target)` that makes a junction."""
    with suppress(OSError):
        _winapi.CreateJunction(str(folder), str(folder / "trial"))
        return lambda path, target: _winapi.CreateJunction(str(target), str(path))
    return _Junctions(monkeypatch).make


class _Junctions:
    """Each is a folder that holds a copy of its target, so that a walk through it finds files."""

    def __init__(self, monkeypatch):
        self._targets = {}
        self._real = {name: getattr(os, name) for name in ("lstat", "scandir", "unlink")}
        self._realpath = os.path.realpath
        for name in (*self._real, "readlink"):
            monkeypatch.setattr(os, name, getattr(self, name))
        monkeypatch.setattr(os.path, "realpath", self.realpath)
        monkeypatch.setattr(win32file, "DeviceIoControl", self.set_reparse_point)

    def make(self, path, target):
        shutil.copytree(target, path, dirs_exist_ok=True)
        self._targets[os.stat(path).st_ino] = str(target)

    def _target(self, path):
        with suppress(OSError):
            return self._targets.get(os.stat(path).st_ino)

    def lstat(self, path):
        info = self._real["lstat"](path)
        return Like(info, st_reparse_tag=_JUNCTION) if info.st_ino in self._targets else info

    def readlink(self, path):
        return f"\\\\?\\{self._target(path)}"

    def scandir(self, folder):
        with self._real["scandir"](folder) as found:
            return _Listing(Like(it, stat=lambda it=it, **_: self.lstat(it.path)) for it in found)

    def unlink(self, path):
        if not self._target(path):
            return self._real["unlink"](path)
        del self._targets[os.stat(path).st_ino]
        return shutil.rmtree(path)

    def realpath(self, path, **options):
        folder, name = os.path.split(self._realpath(path, **options))
        path = os.path.join(self.realpath(folder), name) if name else folder
        return self._target(path) or path

    def set_reparse_point(self, handle, code, point, size):
        """Read a REPARSE_DATA_BUFFER for a mount point, as Windows would."""
        tag, length, _, start, name_bytes = struct.unpack_from("<IHHHH", point)
        assert (code, tag, length) == (0x900A4, _JUNCTION, len(point) - 8)
        target = point[16 + start :][:name_bytes].decode("utf-16-le")
        assert target.startswith("\\??\\")
        self.make(win32file.GetFinalPathNameByHandle(handle, 0)[4:].rstrip("\0"), target[4:])


class _Listing:
    def __init__(self, items):
        self._items = iter(list(items))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def __iter__(self):
        return self

    def __next__(self):
        return next(self._items)


def streams(monkeypatch, folder):
    """Return a function like `open` for names such as `a.txt:note`."""
    with suppress(OSError), open(folder / "trial", "wb"), open(folder / "trial:note", "wb"):
        if "trial:note" not in os.listdir(folder):
            return open
    # Wine gives a freed file number to the next file, so a stream goes when its file does.
    kept, find = {}, win32file.FindStreams

    def number(path):
        return os.stat(path).st_ino

    def dropping_streams(real):
        def remove(*paths):
            doomed = os.path.exists(paths[-1]) and number(paths[-1])
            real(*paths)
            kept.pop(doomed, None)

        return remove

    def open_stream(name, mode):
        path, _, stream = str(name).removesuffix(":$DATA").rpartition(":")
        own = kept.setdefault(number(path), {})
        if mode == "wb":
            own[stream] = folder / os.urandom(8).hex()
        return open(own.get(stream, folder / "missing"), mode)

    def find_streams(path):
        own = kept.get(number(path), {}).items()
        return [(file.stat().st_size, f":{name}:$DATA") for name, file in own] or find(path)

    for name in ("unlink", "replace"):
        monkeypatch.setattr(os, name, dropping_streams(getattr(os, name)))
    monkeypatch.setattr(win32file, "FindStreams", find_streams)
    monkeypatch.setattr(ntfs, "open", open_stream, raising=False)
    return open_stream
