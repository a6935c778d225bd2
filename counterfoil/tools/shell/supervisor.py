"""A Linux program that runs a command under Landlock, if asked, and then ends all its descendants.

Its arguments are the rules as JSON, and the command. It is run by path, with only the standard
library. Processes that leave their parent or their session become its children, so none escapes.
"""

import ctypes
import json
import os
import signal
import stat
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_SET_DEATH_SIGNAL, _SET_SECCOMP, _SET_SUBREAPER, _SET_NO_NEW_PRIVILEGES = 1, 22, 36, 38
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_EVERY_ACCESS = (1 << 15) - 1
_OLDEST_VERSION = 3
"""Before this, Landlock let any file be truncated."""
_SCOPING_VERSION, _SIGNALS_AND_SOCKETS = 6, 3


def _libc(function: str, *arguments: Any) -> int:
    wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*wide)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _all_but(folder: str, hidden: Sequence[str]) -> Iterator[str]:
    """Yield the fewest paths that cover a folder without what is hidden. Landlock cannot deny."""
    if not any(path.startswith(folder.rstrip("/") + "/") for path in hidden):
        yield from [folder] * (folder not in hidden)
        return
    with suppress(OSError), os.scandir(folder) as items:
        for item in items:
            yield from () if item.is_symlink() else _all_but(item.path, hidden)


def _restrict(rules: dict[str, Any]) -> None:
    if (version := _libc("syscall", _CREATE_RULESET, None, 0, 1)) < _OLDEST_VERSION:
        raise OSError(f"Landlock's version {version} is too old.")
    scoped = _SIGNALS_AND_SOCKETS if version >= _SCOPING_VERSION else 0
    handled = struct.pack("=QQQ", _EVERY_ACCESS, 0, scoped)
    ruleset = _libc("syscall", _CREATE_RULESET, handled, len(handled), 0)
    grants = dict.fromkeys(_all_but("/", rules["hidden"]), _EXECUTE | _READ_FILE | _READ_FOLDER)
    for path, access in {**grants, **dict.fromkeys(rules["writable"], _EVERY_ACCESS)}.items():
        with suppress(FileNotFoundError, PermissionError):
            descriptor = os.open(path, getattr(os, "O_PATH", 0))
            if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
                access &= _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
            _libc("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", access, descriptor), 0)
            os.close(descriptor)
    _libc("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _libc("syscall", _RESTRICT_SELF, ruleset, 0)
    if steps := bytes.fromhex(rules["filter"]):
        kept = ctypes.create_string_buffer(steps)
        program = struct.pack("@HP", len(steps) // 8, ctypes.addressof(kept))
        _libc("prctl", _SET_SECCOMP, 2, program, 0, 0)


def _children() -> Iterator[int]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{name}/stat", "rb") as status:
            if int(status.read().rpartition(b")")[2].split()[1]) == os.getpid():
                yield int(name)


def _end_descendants() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while children := list(_children()):
        for child in children:
            with suppress(OSError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)


def main(rules: dict[str, Any], command: list[str]) -> int:
    _libc("prctl", _SET_SUBREAPER, 1, 0, 0, 0)
    _libc("prctl", _SET_DEATH_SIGNAL, int(signal.SIGTERM), 0, 0, 0)
    if (child := os.fork()) == 0:
        try:
            if rules:
                _restrict(rules)
            # Python ignores this signal, and a program would inherit that.
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execv(command[0], command)
        except OSError as error:
            print(f"The command was not started: {error}", file=sys.stderr)
        finally:
            os._exit(126)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return status if status >= 0 else 128 - status
    finally:
        _end_descendants()


if __name__ == "__main__":
    sys.exit(main(json.loads(sys.argv[1]), sys.argv[2:]))
