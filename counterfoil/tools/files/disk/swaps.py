"""Replacing or removing a file without losing a save that arrives at the same moment.

The file is first moved atomically to a name that the script has recorded, and only then checked and
deleted. That name only ever holds a whole file. So after a crash, a file there that is neither the
old version nor the new one is someone's save.
"""

import errno
import os
from contextlib import suppress

from counterfoil.support.held_files import patiently
from counterfoil.tools.files import syscalls
from counterfoil.tools.files.nodes import Node, has_contents, node_at, same_stamp
from counterfoil.tools.files.script import Op


def just_changed(path: str) -> OSError:
    """Return the error for a path that another program changed after it was saved."""
    return OSError(errno.EBUSY, "Another program has just changed it", path)


def install(op: Op, built: str, aside: str, checked: Node | None) -> bool:
    """Move the finished file `built` to the op's path. `checked` is what was there a moment ago.

    Returns whether the old file is now at `aside`, for the caller to discard.
    """
    patiently(os.replace, built, aside)
    if checked is None:
        syscalls.rename_to_free_name(aside, op.path)
        return False
    # With the arguments in this order, a file watcher's last event for the path is a creation.
    if not syscalls.exchange(op.path, aside):
        patiently(_replace, aside, op.path, checked)
        return False
    if not _is_expected(op, aside, checked):
        syscalls.exchange(op.path, aside)
        raise just_changed(op.path)
    return True


def _replace(new: str, path: str, checked: Node) -> None:
    check_untouched(path, checked)
    os.replace(new, path)


def check_untouched(path: str, checked: Node | None) -> None:
    """Look again after a wait for a held file, since its holder may have been saving it."""
    if not same_stamp(node_at(path), checked):
        raise just_changed(path)


def set_aside(op: Op, aside: str, checked: Node | None) -> None:
    """Move a file or a link to `aside`, for the caller to discard.

    Raises if it has just changed.
    """
    patiently(os.rename, op.path, aside)
    if not _is_expected(op, aside, checked):
        with suppress(FileExistsError):
            syscalls.rename_to_free_name(aside, op.path)
        raise just_changed(op.path)


def _is_expected(op: Op, aside: str, checked: Node | None) -> bool:
    try:
        found = node_at(aside)
        return same_stamp(found, checked) or has_contents(aside, found, op.before)
    except OSError:
        return False
