"""A Linux system-call filter that refuses to make sockets.

A new network namespace does not cut off Unix sockets that have a path, such as Docker's or the
desktop's, through which a command could act outside its sandbox.
"""

import errno
import platform
import struct

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EACCES
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_MACHINES = {"x86_64": (0xC000003E, 41, 53), "aarch64": (0xC00000B7, 198, 199)}
"""The kernel's id for each architecture, and its numbers for `socket` and `socketpair`."""
_IO_URING_SETUP = 425
_OTHER_CONVENTION = 0x40000000
_AND = 0x54
_INTERNET, _INTERNET_6, _NETLINK = 2, 10, 16
_TYPE_MASK, _DATAGRAM = 0xF, 2


def no_sockets(*, but_internet: bool) -> bytes | None:
    """Return the filter, or None if this machine's system calls are not known.

    `but_internet` is for a private network namespace, in which a test may run its own server.
    """
    if platform.machine() not in _MACHINES:
        return None
    architecture, socket, socketpair = _MACHINES[platform.machine()]
    families = (_INTERNET, _INTERNET_6, _NETLINK) if but_internet else ()
    # A jump names where it goes if its test is true, and where if it is false.
    program: list[tuple[int, int, str, str] | str] = [
        (_LOAD, _ARCHITECTURE, "", ""),
        (_IF_EQUAL, architecture, "", "refuse"),
        (_LOAD, _NUMBER, "", ""),
        (_IF_AT_LEAST, _OTHER_CONVENTION, "refuse", ""),
        (_IF_EQUAL, _IO_URING_SETUP, "refuse", ""),
        (_IF_EQUAL, socketpair, "pair", ""),
        (_IF_EQUAL, socket, "", "allow"),
        (_LOAD, _FIRST_ARGUMENT, "", ""),
        *((_IF_EQUAL, family, "allow", "") for family in families),
        (_RETURN, _REFUSE, "", ""),
        # One end of a pair of datagram sockets can still send to any path.
        "pair",
        (_LOAD, _SECOND_ARGUMENT, "", ""),
        (_AND, _TYPE_MASK, "", ""),
        (_IF_EQUAL, _DATAGRAM, "refuse", ""),
        "allow",
        (_RETURN, _ALLOW, "", ""),
        "refuse",
        (_RETURN, _REFUSE, "", ""),
    ]
    steps: list[tuple[int, int, str, str]] = []
    labels: dict[str, int] = {}
    for item in program:
        if isinstance(item, str):
            labels[item] = len(steps)
        else:
            steps.append(item)
    return b"".join(
        struct.pack("=HBBI", code, *(labels.get(to, at) - at for to in (yes, no)), value)
        for at, (code, value, yes, no) in enumerate(steps, 1)
    )
