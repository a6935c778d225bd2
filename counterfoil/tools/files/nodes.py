"""Describing what is at a path (a file, a folder or a link), and setting its metadata."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

from counterfoil.support.durable import digest_file
from counterfoil.support.errors import Failure
from counterfoil.support.paths import is_junction
from counterfoil.tools.files import sqlite_files

if sys.platform == "linux":
    from os import getxattr, listxattr, removexattr, setxattr
elif sys.platform == "darwin":
    from xattr import getxattr, listxattr, removexattr, setxattr
elif sys.platform == "win32":
    from counterfoil.tools.files import ntfs

Kind = Literal["file", "folder", "link", "special"]

_ACCESS_LIST = "system.posix_acl_access"
_KEPT_BY_MACOS = ("com.apple.provenance", "com.apple.macl")
"""The system gives these to files itself, and lets no program set them."""
_JUNCTION, _LINK_TO_FOLDER = {"windows.junction": ""}, {"windows.link_to_folder": ""}
"""As a link's attributes, these say how Windows has to make it again."""
_FOLDER_FLAG = 0x10


class Node(NamedTuple):
    """A file, folder or link. Metadata that is `None` gets the system's default for a new file.

    Undo data stores a node as an array, so fields may only be added at the end.
    """

    kind: Kind
    content: str = ""
    """A link's target, or a file's digest once it has been captured."""
    size: int = 0
    mode: int | None = None
    uid: int | None = None
    gid: int | None = None
    mtime_ns: int | None = None
    inode: str = ""
    links: int = 1
    attributes: dict[str, str] | None = None
    """Extended attributes, or what `ntfs` reads in their place, with values in hexadecimal."""
    ctime_ns: int | None = None
    database: str | None = None
    """For a SQLite file that a command changed: a digest of its schema and rows."""

    @property
    def device(self) -> str:
        return self.inode.partition(":")[0]

    def as_restored(self) -> "Node":
        """Return the node that results from recreating this saved one, without other hard links."""
        return self._replace(links=1, ctime_ns=None)


FOLDER = Node("folder")


def node_at(path: str) -> Node | None:
    """Describe what is at a path on disk, without following a link or reading contents."""
    try:
        info = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return describe(path, info)


def describe(path: str, info: os.stat_result) -> Node:
    """Describe a path from its `lstat`."""
    kind: Kind = "special"
    content, size, links, marks = "", 0, 1, None
    if stat.S_ISREG(info.st_mode):
        kind, size, links = "file", info.st_size, info.st_nlink
    elif stat.S_ISLNK(info.st_mode):
        kind, content = "link", os.readlink(path)
        marks = _LINK_TO_FOLDER if getattr(info, "st_file_attributes", 0) & _FOLDER_FLAG else None
    elif is_junction(info):
        kind, content, marks = "link", os.readlink(path), _JUNCTION
    elif stat.S_ISDIR(info.st_mode):
        kind = "folder"
    mode, inode = stat.S_IMODE(info.st_mode), f"{info.st_dev}:{info.st_ino}"
    if sys.platform == "win32" and kind == "file":
        # Python makes these up from a name such as `a.cmd`, and only when it is given the name.
        mode &= ~0o111
    uid, gid, mtime_ns = info.st_uid, info.st_gid, info.st_mtime_ns
    return Node(
        kind, content, size, mode, uid, gid, mtime_ns, inode, links, marks, info.st_ctime_ns
    )


def last_changed(path: str, info: os.stat_result, since: float) -> float:
    """Return when a file was last written or renamed, or at least whether that is after `since`."""
    # Windows tells only through an open file. A rename also dates the folder, which is cheaper.
    if sys.platform == "win32" and os.path.getmtime(os.path.dirname(path)) >= since:
        return max(ntfs.change_time(path), info.st_mtime)
    return max(info.st_ctime, info.st_mtime)


def can_be_made(node: Node) -> bool:
    """False for a symbolic link on Windows, if this user may not make one."""
    if sys.platform == "win32" and node.kind == "link" and node.attributes != _JUNCTION:
        return ntfs.can_make_symbolic_links()
    return True


def make_link(path: str, node: Node) -> None:
    if sys.platform == "win32" and node.attributes == _JUNCTION:
        ntfs.make_junction(node.content, path)
    else:
        os.symlink(node.content, path, node.attributes == _LINK_TO_FOLDER)


def same_contents(one: Node | None, other: Node | None) -> bool:
    """Whether two captured nodes have the same kind and contents. Any two folders do."""
    if one is None or other is None:
        return one is other
    if one.database and other.database:
        return one.database == other.database
    return one.kind == other.kind and one.content == other.content


def has_contents(path: str, found: Node | None, expected: Node | None) -> bool:
    """Whether `found`, from `node_at(path)`, has the expected contents. May read the file."""
    if found and expected and found.kind == expected.kind == "file":
        if expected.database:
            return sqlite_files.contents_digest(path) == expected.database
        return found.size == expected.size and digest_file(path) == expected.content
    return same_contents(found, expected)


def is_untouched(found: Node | None, earlier: Node | None) -> bool:
    """Whether the inode, size and times show that nothing has been written since `earlier`."""
    return (
        found is not None
        and earlier is not None
        and not earlier.database
        and (found.inode, found.size, found.mtime_ns, found.ctime_ns)
        == (earlier.inode, earlier.size, earlier.mtime_ns, earlier.ctime_ns)
    )


def same_stamp(found: Node | None, earlier: Node | None) -> bool:
    """Like `is_untouched`, but ignores the change time, which a rename updates."""
    return (
        found is not None
        and earlier is not None
        and is_untouched(found._replace(ctime_ns=earlier.ctime_ns), earlier)
    )


def is_moved_back(occupant: Node, moved: Node, *, alone: bool) -> bool:
    """Whether the node at a move's source is the one that was moved away.

    `alone` means that nothing is at the move's destination.
    """
    if occupant.kind != moved.kind:
        return False
    same_inode = occupant.inode == moved.inode
    same_time = (occupant.size, occupant.mtime_ns) == (moved.size, moved.mtime_ns)
    # Inode numbers are reused, so if the destination is occupied too, both tests must pass.
    return (same_inode or same_time) if alone else (same_inode and same_time)


def read_attributes(path: str) -> dict[str, str] | None:
    """Return a path's extended attributes, or `None` if it has none."""
    if sys.platform == "win32":
        return {name: value.hex() for name, value in ntfs.read_attributes(path).items()} or None
    if sys.platform != "linux" and sys.platform != "darwin":
        return None
    try:
        return {name: getxattr(path, name).hex() for name in listxattr(path)} or None
    except OSError as error:
        if error.errno in (errno.ENOTSUP, errno.ENODATA):
            return None
        raise


def make_private(path: str, node: Node) -> None:
    """Keep others out of a file that is about to be filled, where its mode cannot do that."""
    if sys.platform == "win32" and ntfs.ACCESS_LIST in (node.attributes or ()):
        ntfs.make_private(path)


def set_metadata(path: str, node: Node) -> list[str]:
    """Give a new file, folder or link a node's metadata. Returns what could not be set."""
    if sys.platform == "win32":
        values = {name: bytes.fromhex(value) for name, value in (node.attributes or {}).items()}
        is_link = node.kind == "link"
        return [] if is_link else ntfs.set_metadata(path, node.mode, node.mtime_ns, values)
    lost = []
    is_link = node.kind == "link"
    if node.uid is not None and node.gid is not None:
        try:
            os.lchown(path, node.uid, node.gid)
        except OSError:
            lost.append("owner")
    if node.mode is not None and not is_link:
        lost += _write_attributes(path, node.attributes or {})
        # The mode is set after the owner, so that the wrong group can never read the file.
        try:
            os.chmod(path, node.mode)
        except OSError:
            lost.append("mode")
    if node.mtime_ns is not None and (not is_link or os.utime in os.supports_follow_symlinks):
        os.utime(path, ns=(node.mtime_ns, node.mtime_ns), follow_symlinks=not is_link)
    return lost


def _write_attributes(path: str, attributes: dict[str, str]) -> list[str]:
    if sys.platform != "linux" and sys.platform != "darwin":
        return []
    if _ACCESS_LIST not in attributes:
        # An access list inherited from the folder would grant access that the original did not.
        with suppress(OSError):
            removexattr(path, _ACCESS_LIST)
    lost = []
    # The access list is set last, because it changes the mode, which may forbid the others.
    for name, value in sorted(attributes.items(), key=lambda item: item[0] == _ACCESS_LIST):
        try:
            setxattr(path, name, bytes.fromhex(value))
        except OSError:
            lost += [f"attribute {name}"] * (name not in _KEPT_BY_MACOS)
    return lost


def describe_error(error: OSError) -> str:
    """Return the system's message for an error, with the path if it names one."""
    cause = error.strerror or str(error)
    return f"{cause}: {error.filename2 or error.filename}" if error.filename else cause


@contextmanager
def system_errors() -> Iterator[None]:
    """Turn an `OSError` from a read or a check into a `Failure` with a suitable code."""
    try:
        yield
    except OSError as error:
        codes = {errno.ENOENT: "not_found", errno.ENAMETOOLONG: "invalid_arguments"}
        raise Failure(
            codes.get(error.errno or 0, "rejected"), f"{describe_error(error)}."
        ) from error
