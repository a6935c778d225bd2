"""What a test may need that not every system has. In CI, no other reason excuses a skip."""

import ctypes
import os
import shutil
import sys
import tempfile
from functools import cache

import pytest

WINDOWS = sys.platform == "win32"


@cache
def _makes_links():
    """Windows needs a privilege. Wine 8 reports success, and makes nothing."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            os.symlink("target", link := os.path.join(folder, "link"))
        except OSError:
            return False
        return os.path.islink(link)


def _is_wine():
    return WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")


_NEEDS = {
    "symbolic links": _makes_links,
    "git": lambda: shutil.which("git"),
    "a POSIX shell": lambda: not WINDOWS,
    "POSIX modes": lambda: not WINDOWS,
    "POSIX signals": lambda: not WINDOWS,
    "names that Windows forbids": lambda: not WINDOWS,
    "pipes and sockets with a path": lambda: not WINDOWS,
    "folder ids that are not reused": lambda: not _is_wine(),
    "names that differ only in case": lambda: sys.platform == "linux",
    "Linux": lambda: sys.platform == "linux",
}
_INSTALLED_ONLY_ON_LINUX = tuple(
    f"Needs {name}"
    for name in ("PostgreSQL", "PgBouncer", "Node", "Gitea", "SeaweedFS", "chromium", "git 2.48")
)


def needs(what):
    """A mark for a test or a parameter."""
    return pytest.mark.skipif(not _NEEDS[what](), reason=f"Needs {what}.")


def require(what):
    """Like `needs`, from inside a test or a fixture."""
    if not _NEEDS[what]():
        pytest.skip(f"Needs {what}.")


def has(what):
    return bool(_NEEDS[what]())


def is_excused(item, reason):
    """Whether a skip is for something that this system lacks. Linux has to run every test."""
    reason = reason.removeprefix("Skipped: ")
    stated = [mark.kwargs["reason"] for mark in item.iter_markers("skipif")]
    stated += (f"Needs {what}." for what in _NEEDS)
    is_stated = reason in stated or reason.startswith(_INSTALLED_ONLY_ON_LINUX)
    return sys.platform != "linux" and is_stated
