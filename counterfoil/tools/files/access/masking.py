"""Hiding the credentials in git's and clients' settings from the agent, in every tool."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

from counterfoil.registry.contract import Blobs
from counterfoil.support.errors import Failure
from counterfoil.support.letter_case import fold
from counterfoil.support.paths import within
from counterfoil.tools.files import diffs
from counterfoil.tools.files.access import credentials, linked_settings, masked_files
from counterfoil.tools.files.access.credentials import MAX_MASKED_BYTES
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.script import Script


def applies(paths: Paths, path: str, given: str = "") -> bool:
    """Whether a file is subject to masking.

    `given` is the call's name for it, which may be a link.
    """
    if credentials.is_credential_file(path) or credentials.is_credential_file(given):
        return True
    if path in paths.ordinary:
        return False
    folder = os.path.dirname(path)
    if linked_settings.around(paths, folder).covers(path):
        return True
    node = paths.view.node(path)
    if node is None or node.links == 1:
        return False
    return node.inode in linked_settings.hard_linked(paths, folder)


def opened(paths: Paths, path: str, given: str) -> BinaryIO:
    """Open a file for the agent to read, with any credentials masked."""
    if applies(paths, path, given):
        return io.BytesIO(credentials.masked(_read_all(paths, path)))
    return paths.view.open(path)


def masked_diff(paths: Paths, path: str, old: bytes, new: bytes) -> str:
    """Return a unified diff of one file, with any credentials in it masked."""
    if not applies(paths, path):
        return diffs.unified(path, old, new)
    if max(len(old), len(new)) > MAX_MASKED_BYTES:
        return f"rewrite {path}\n"
    return diffs.unified(path, credentials.masked(old), credentials.masked(new))


def masked_script_diff(paths: Paths, script: Script, blobs: Blobs) -> str:
    """Describe each op of a script, with any credentials in its diffs masked."""
    return diffs.script_diff(script, blobs, partial(applies, paths))


def masked_patch(paths: Paths, patch: str, path_of: Callable[[str], str]) -> str:
    """Mask the credentials in a git patch. `path_of` gives the path for a name in the patch."""
    return credentials.masked_patch(patch, lambda name: applies(paths, path_of(name)))


def refuse_if_masked(paths: Paths, path: str, given: str = "") -> None:
    """Raise if masking would hide something in a file.

    An edit would reveal what it matched, a copy could be read unmasked, and a rewrite would lose
    the credentials.
    """
    if paths.view.kind(path) == "file" and applies(paths, path, given):
        _refuse_if_secret(paths, path, path)


def _refuse_if_secret(paths: Paths, path: str, name: str) -> None:
    data = _read_all(paths, path)
    if credentials.masked(data) != data:
        raise Failure(
            "protected_path",
            f"{name} holds a password or a token, so it can only be read, with those masked.",
            hint="If it has to be changed, copied or sent, ask the person to do it.",
        )


def refuse_unmasking(paths: Paths, source: str, destination: str) -> None:
    """Raise if a move, copy or deletion would expose credentials, under a new name or in a diff."""
    if paths.view.kind(source) != "folder":
        refuse_if_masked(paths, source)
    elif _causes_masking(paths, source):
        for inside in paths.view.walk(source):
            node, arrived = paths.view.node(inside), destination + inside[len(source) :]
            if (node and node.links > 1) or not credentials.is_credential_file(arrived):
                refuse_if_masked(paths, inside)


@contextmanager
def staying_masked(paths: Paths, source: str, destination: str) -> Iterator[None]:
    """Raise if the block moves, copies or deletes a path, and that leaves credentials unmasked.

    A link may be all that marks its target as settings. A relative link goes along with a target
    in the same folder, but an absolute link or a hard link may not.
    """
    masked = masked_files.within_or_behind(paths, source)
    linked = [path for path in masked if not credentials.is_credential_file(path)]
    yield
    if linked:
        paths.forget()
    for path in linked:
        arrived = destination + path[len(source) :] if within(path, source) else path
        if paths.view.kind(arrived) == "file" and not applies(paths, arrived):
            _refuse_if_secret(paths, arrived, path)


def _causes_masking(paths: Paths, folder: str) -> bool:
    """Whether a folder's own name or location is what makes files inside it masked."""
    names = ("config", "mcp.json", "User/mcp.json", "opencode/auth.json")
    probes = (os.path.join(folder, name) for name in names)
    if any(map(credentials.is_credential_file, probes)):
        return True
    folded, linked = fold(folder), linked_settings.around(paths, os.path.dirname(folder))
    return any(within(real, folded) or within(folded, real) for real, _ in linked.links)


def _read_all(paths: Paths, path: str) -> bytes:
    data = paths.view.read_start(path, MAX_MASKED_BYTES + 1)
    if len(data) > MAX_MASKED_BYTES:
        limit = f"{MAX_MASKED_BYTES >> 20} MiB"
        raise Failure("too_large", f"{path} may hold credentials, and over {limit} is not masked.")
    return data
