"""What a folder holds, read without any of the product's code."""

import os
import stat


def snapshot(root, *, times=False):
    """Each path's kind, mode and contents. With `times`, its modification time as well."""
    found = {}
    for folder, folders, files in os.walk(root):
        for name in (*folders, *files):
            path = os.path.join(folder, name)
            info = os.lstat(path)
            if stat.S_ISLNK(info.st_mode):
                facts = ("link", os.readlink(path))
            elif stat.S_ISDIR(info.st_mode):
                facts = ("folder", stat.S_IMODE(info.st_mode))
            else:
                with open(path, "rb") as source:
                    facts = ("file", stat.S_IMODE(info.st_mode), source.read())
            key = os.path.relpath(path, root).replace(os.sep, "/")
            found[key] = (*facts, info.st_mtime_ns) if times else facts
    return found


def set_time(path, time_ns):
    """Date a file, a folder or a link itself. Windows cannot date a link."""
    if os.utime in os.supports_follow_symlinks:
        os.utime(path, ns=(time_ns, time_ns), follow_symlinks=False)
    elif not os.path.islink(path):
        os.utime(path, ns=(time_ns, time_ns))
