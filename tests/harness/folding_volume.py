"""A FUSE volume that keeps names as given but ignores their case and Unicode form, as APFS does.

python folding_volume.py BACKING_FOLDER MOUNT_POINT [--undated]

With `--undated` the times of its folders never change, as on FAT's top folder or a mounted bucket.
"""

import os
import stat
import sys
import unicodedata

import mfusepy

_FACTS = ("mode", "ino", "nlink", "uid", "gid", "size")


def _key(name):
    return unicodedata.normalize("NFD", name.casefold())


def _at_path(function):
    return lambda self, path, *rest: function(self.find(path), *rest) or 0


class Volume(mfusepy.Operations):
    use_ns = True

    def __init__(self, backing):
        self._backing = backing

    def find(self, path):
        found = self._backing
        for name in filter(None, path.split("/")):
            twins = (other for other in os.listdir(found) if _key(other) == _key(name))
            found = os.path.join(found, next(twins, name))
        return found

    chmod, chown, mkdir = map(_at_path, (os.chmod, os.lchown, os.mkdir))
    readlink, rmdir, unlink = map(_at_path, (os.readlink, os.rmdir, os.unlink))
    open = _at_path(lambda path, flags: os.open(path, flags & ~os.O_NOFOLLOW))

    def init(self, path):
        print("mounted", flush=True)

    def getattr(self, path, fh=None):
        info = os.lstat(self.find(path))
        times = {f"st_{kind}time": getattr(info, f"st_{kind}time_ns") for kind in "amc"}
        if "--undated" in sys.argv and stat.S_ISDIR(info.st_mode):
            times = dict.fromkeys(times, 123_456_789)
        return times | {f"st_{fact}": getattr(info, f"st_{fact}") for fact in _FACTS}

    def readdir(self, path, fh):
        with os.scandir(self.find(path)) as items:
            return [(it.name, self.getattr(f"{path}/{it.name}"), 0) for it in items]

    def create(self, path, mode, flags):
        return os.open(self.find(path), flags, mode)

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        return os.pwrite(fh, data, offset)

    def truncate(self, path, length, fh=None):
        os.truncate(self.find(path), length)

    def release(self, path, fh):
        os.close(fh)

    def utimens(self, path, times=None):
        os.utime(self.find(path), ns=times, follow_symlinks=False)

    def symlink(self, path, target):
        os.symlink(target, self.find(path))

    def rename(self, old, new):
        source, destination = self.find(old), self.find(new)
        if source == destination:
            destination = os.path.join(os.path.dirname(source), os.path.basename(new))
        os.rename(source, destination)


if __name__ == "__main__":
    uncached = dict.fromkeys(("entry_timeout", "attr_timeout", "negative_timeout"), 0)
    options = {"foreground": True, "nothreads": True, "use_ino": True, "hard_remove": True}
    mfusepy.FUSE(Volume(sys.argv[1]), sys.argv[2], **options, **uncached)
