"""What Windows keeps beside a file's contents, as a node's attributes, and its kinds of link."""

import ctypes
import errno
import os
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from tempfile import TemporaryDirectory

from counterfoil.support.held_files import patiently

assert sys.platform == "win32"

import win32file  # noqa: E402
import win32security  # noqa: E402

ACCESS_LIST, FLAGS, STREAM = "windows.access_list", "windows.flags", "windows.stream"
MAX_STREAM_BYTES = 16 * 1024 * 1024
_KEPT_FLAGS = (
    stat.FILE_ATTRIBUTE_HIDDEN
    | stat.FILE_ATTRIBUTE_SYSTEM
    | stat.FILE_ATTRIBUTE_NOT_CONTENT_INDEXED
    | stat.FILE_ATTRIBUTE_ENCRYPTED
)
_DACL = win32security.DACL_SECURITY_INFORMATION
_NOT_ON_THIS_VOLUME = (1, 38, 50, 87)
"""Invalid function, end of file, not supported, invalid parameter: FAT has no streams or lists."""
_SET_REPARSE_POINT = 0x900A4
_SHARE_ALL = 7
_LONGEST_NAME, _LONGEST_FOLDER, _LONGEST_FILE = 255, 247, 259
_AUTO_INHERIT_REQUESTED, _AUTO_INHERITED = 0x100, 0x400


@contextmanager
def _os_errors(path: str, *, ignored: tuple[int, ...] = ()) -> Iterator[None]:
    try:
        yield
    except win32file.error as error:
        if error.winerror not in ignored:
            raise OSError(None, error.strerror, path, error.winerror) from error


def read_attributes(path: str) -> dict[str, bytes]:
    """Return a path's named streams, its flags, and its access list unless all is inherited."""
    found = {}
    with _os_errors(path, ignored=_NOT_ON_THIS_VOLUME):
        for size, name in win32file.FindStreams(path):
            if size > MAX_STREAM_BYTES and name != "::$DATA":
                limit = f"A named stream is over {MAX_STREAM_BYTES >> 20} MiB, too large to keep"
                raise OSError(errno.EFBIG, limit, path)
            if name != "::$DATA":
                with open(path + name, "rb") as stream:
                    found[STREAM + name.removesuffix(":$DATA")] = stream.read()
    if flags := os.lstat(path).st_file_attributes & _KEPT_FLAGS:
        found[FLAGS] = flags.to_bytes(4)
    with _os_errors(path, ignored=_NOT_ON_THIS_VOLUME):
        if own := _own_access_list(path):
            found[ACCESS_LIST] = own.encode()
    return found


def _own_access_list(path: str) -> str | None:
    described = win32security.GetNamedSecurityInfo(path, win32security.SE_FILE_OBJECT, _DACL)
    text: str = win32security.ConvertSecurityDescriptorToStringSecurityDescriptor(
        described, win32security.SDDL_REVISION_1, _DACL
    )
    # As in `D:AI(A;OICIID;FA;;;SY)`: `P` bars inheritance, and `ID` marks an inherited entry.
    control, *entries = text.split("(")
    flags = (entry.split(";")[1] for entry in entries if ";" in entry)
    is_inherited = all("ID" in map("".join, zip(f[::2], f[1::2], strict=True)) for f in flags)
    return text if control.startswith("D:P") or not is_inherited else None


def set_metadata(
    path: str, mode: int | None, mtime_ns: int | None, attributes: dict[str, bytes]
) -> list[str]:
    """Finish a new file or folder that nobody has open. Returns what could not be set."""
    # Writing a stream dates the file. The access list, or being read-only, may forbid the rest.
    last = {name: value for name, value in attributes.items() if name == ACCESS_LIST}
    lost = _set_attributes(path, {n: value for n, value in attributes.items() if n not in last})
    if mtime_ns is not None:
        patiently(lambda: os.utime(path, ns=(mtime_ns, mtime_ns)))
    lost += _set_attributes(path, last)
    if mode is not None and not mode & stat.S_IWRITE:
        try:
            os.chmod(path, mode)
        except OSError:
            lost.append("mode")
    return lost


def _set_attributes(path: str, attributes: dict[str, bytes]) -> list[str]:
    lost = []
    for name, value in attributes.items():
        try:
            patiently(_set_attribute, path, name, value)
        except OSError:
            lost.append(f"attribute {name}")
    return lost


def _set_attribute(path: str, name: str, value: bytes) -> None:
    with _os_errors(path):
        if name == ACCESS_LIST:
            _set_access_list(path, value.decode())
        elif name == FLAGS:
            if (flags := int.from_bytes(value)) & stat.FILE_ATTRIBUTE_ENCRYPTED:
                win32file.EncryptFile(path)
            win32file.SetFileAttributesW(path, os.lstat(path).st_file_attributes | flags)
        elif name.startswith(STREAM):
            with open(path + name.removeprefix(STREAM), "wb") as stream:
                stream.write(value)
                stream.flush()
                os.fsync(stream.fileno())
        else:
            raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP), path)


def _set_access_list(path: str, text: str) -> None:
    described = win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(
        text, win32security.SDDL_REVISION_1
    )
    # Windows drops the mark of a list that follows its folder's, unless it is also requested.
    if described.GetSecurityDescriptorControl()[0] & _AUTO_INHERITED:
        described.SetSecurityDescriptorControl(_AUTO_INHERIT_REQUESTED, _AUTO_INHERIT_REQUESTED)
    win32security.SetFileSecurity(path, _DACL, described)


def change_time(path: str) -> float:
    """Return when a file was last written or renamed. Python's `st_ctime` is its birth time."""
    with _os_errors(path):
        handle = win32file.CreateFile(path, 0, _SHARE_ALL, None, win32file.OPEN_EXISTING, 0, None)
        with closing(handle):
            facts = win32file.GetFileInformationByHandleEx(handle, win32file.FileBasicInfo)
    return float(facts["ChangeTime"].timestamp())


def make_private(path: str) -> None:
    """Let only a file's owner use it."""
    with _os_errors(path, ignored=_NOT_ON_THIS_VOLUME):
        owner = win32security.GetNamedSecurityInfo(
            path, win32security.SE_FILE_OBJECT, win32security.OWNER_SECURITY_INFORMATION
        ).GetSecurityDescriptorOwner()
        _set_access_list(path, f"D:P(A;;FA;;;{win32security.ConvertSidToStringSid(owner)})")


def make_junction(target: str, path: str) -> None:
    """Make a junction, which takes no privilege. `target` is as `os.readlink` gave it."""
    shown = target.removeprefix("\\\\?\\")
    real_name, shown_name = (f"{name}\0".encode("utf-16-le") for name in (f"\\??\\{shown}", shown))
    spans = struct.pack("<4H", 0, len(real_name) - 2, len(real_name), len(shown_name) - 2)
    body = spans + real_name + shown_name
    point = struct.pack("<IHH", stat.IO_REPARSE_TAG_MOUNT_POINT, len(body), 0) + body
    as_itself = win32file.FILE_FLAG_BACKUP_SEMANTICS | win32file.FILE_FLAG_OPEN_REPARSE_POINT
    os.mkdir(path)
    with _os_errors(path):
        handle = win32file.CreateFile(
            path, win32file.GENERIC_WRITE, 0, None, win32file.OPEN_EXISTING, as_itself, None
        )
        with closing(handle):
            win32file.DeviceIoControl(handle, _SET_REPARSE_POINT, point, None)


@cache
def can_make_symbolic_links() -> bool:
    """That takes Developer Mode, or a privilege that ordinary users lack."""
    with TemporaryDirectory(prefix="counterfoil-") as folder:
        try:
            os.symlink("target", link := os.path.join(folder, "link"))
        except OSError:
            return False
        return os.path.islink(link)


@cache
def has_long_paths() -> bool:
    """Whether a path may be longer than 259 characters. By default it may not."""
    ask = getattr(ctypes.WinDLL("ntdll"), "RtlAreLongPathsEnabled", None)
    return ask is None or bool(ask() & 0xFF)


def check_length(path: str, *, is_folder: bool) -> None:
    """Raise for too long a path, which Windows itself would report as missing or malformed."""
    if _units(os.path.basename(path)) > _LONGEST_NAME:
        raise OSError(errno.ENAMETOOLONG, "The name is too long", path)
    if _units(path) > (_LONGEST_FOLDER if is_folder else _LONGEST_FILE) and not has_long_paths():
        why = "The path is too long, unless LongPathsEnabled is set in Windows"
        raise OSError(errno.ENAMETOOLONG, why, path)


def _units(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2
