"""Hiding the credentials in git's and clients' settings from the agent, in every tool."""

import io
import os
from collections.abc import Callable
from typing import BinaryIO

from counterfoil.support.errors import Failure
from counterfoil.tools.files import diffs
from counterfoil.tools.files.access import client_files, credentials
from counterfoil.tools.files.access.credentials import MAX_MASKED_BYTES
from counterfoil.tools.files.access.paths import Paths


def applies(paths: Paths, path: str, given: str = "") -> bool:
    """Whether a file is subject to masking.

    `given` is the call's name for it, which may be a link.
    """
    if credentials.is_credential_file(path) or credentials.is_credential_file(given):
        return True
    if not client_files.could_be_settings(os.path.basename(path).lower()):
        return False
    names = paths.loaded.names_of(path)[1:]
    return any(map(credentials.is_credential_file, names)) or paths.protection.is_settings(path)


def name_filter(folder: str) -> Callable[[str], bool]:
    """Return a quick test for the names in a folder. `applies` is false for any that fails it."""
    if ".git" in folder.lower().split(os.sep):
        return lambda name: True
    return lambda name: ".json" in (low := name.lower()) or client_files.could_be_settings(low)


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


def masked_patch(paths: Paths, patch: str, path_of: Callable[[str], str]) -> str:
    """Mask the credentials in a git patch. `path_of` gives the path for a name in the patch."""
    return credentials.masked_patch(patch, lambda name: applies(paths, path_of(name)))


def refuse_if_masked(paths: Paths, path: str, given: str = "") -> None:
    """Raise if masking would hide something in a file.

    An edit would reveal what it matched, a copy could be read unmasked, and a rewrite would lose
    the credentials.
    """
    if paths.view.kind(path) == "file" and applies(paths, path, given):
        data = _read_all(paths, path)
        if credentials.masked(data) != data:
            raise Failure(
                "protected_path",
                f"{path} holds a password or a token, so it can only be read, with those masked.",
                hint="If it has to be changed, copied or sent, ask the person to do it.",
            )


def refuse_unmasking(paths: Paths, source: str, destination: str) -> None:
    """Raise if a move, copy or deletion would expose credentials, under a new name or in a diff."""
    if paths.view.kind(source) != "folder":
        return refuse_if_masked(paths, source)
    # In other folders, the names and links that cause masking move along with the files.
    for inside in paths.view.walk(source) if _causes_masking(paths, source) else ():
        to = destination + inside[len(source) :]
        if not credentials.is_credential_file(to):
            refuse_if_masked(paths, inside)
    return None


def _causes_masking(paths: Paths, folder: str) -> bool:
    """Whether a folder's own name or location is what makes files inside it masked."""
    names = ("config", "mcp.json", "User/mcp.json", "opencode/auth.json")
    probes = (os.path.join(folder, name) for name in names)
    return (
        any(map(credentials.is_credential_file, probes))
        or paths.loaded.is_reached_by_link(folder)
        or paths.protection.holds_settings(folder)
    )


def _read_all(paths: Paths, path: str) -> bytes:
    data = paths.view.read_start(path, MAX_MASKED_BYTES + 1)
    if len(data) > MAX_MASKED_BYTES:
        limit = f"{MAX_MASKED_BYTES >> 20} MiB"
        raise Failure("too_large", f"{path} may hold credentials, and over {limit} is not masked.")
    return data
