"""Resolving a path, as the agent wrote it, to a real path inside the roots."""

import os
import re
import sys
from contextlib import nullcontext, suppress

from counterfoil.registry.resources import Resource
from counterfoil.registry.workspace import Workspace
from counterfoil.support.errors import Failure
from counterfoil.support.paths import is_link, portable, within
from counterfoil.support.values import clip
from counterfoil.tools.files.access import path_mistakes
from counterfoil.tools.files.access.loaded_files import LoadedFiles
from counterfoil.tools.files.access.look_alikes import LookAlikes
from counterfoil.tools.files.access.protection import Protection
from counterfoil.tools.files.git.checkouts import Checkouts
from counterfoil.tools.files.nodes import Kind
from counterfoil.tools.files.shared_state import shared_state
from counterfoil.tools.files.view import View

MAX_PATH_CHARACTERS = 4096
_MAX_NAMES = 256
_MAX_LINKS = 40
_DRIVE = re.compile(r"[A-Za-z]:([\\/]|$)")
# A named stream, a forbidden character, a device name, or an ending that Windows would trim.
_WINDOWS_TRAP = re.compile(
    r'(?is).*[:<>"|?*\x01-\x1f].*|.*[. ]'
    r"|(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[\d\xb9\xb2\xb3]) *(\..*)?"
)


class Paths:
    """Resolves paths in one view, and holds the checks that depend on that view.

    One is made for each read and each unit. Its checks cache what they find on disk, so one that
    lived longer would miss a new link, repository or client setting.
    """

    def __init__(self, workspace: Workspace, view: View) -> None:
        self.workspace = workspace
        self.view = view
        self.last_seen = shared_state(workspace).last_seen
        self.roots = workspace.roots
        self.root_of = workspace.root_of
        self.ordinary: set[str] = set()
        """The files that need no check during the present step, as `ordinary_files` has found."""
        self.protection = Protection(workspace, view, self.real_path, self.ordinary)
        self.loaded = LoadedFiles(workspace, view, self.real_path, self.ordinary)
        self.checkouts = Checkouts(workspace, view, self.protection.git)
        self.look_alikes = LookAlikes(view, self.real_path, shared_state(workspace).told_apart)

    def forget(self) -> None:
        """Clear the checks' caches.

        Call this when a change to the view may have moved a repository.
        """
        self.ordinary.clear()
        self.protection.forget()
        self.checkouts.forget()
        self.loaded.forget()

    def resolve(self, given: str, *, follow: bool = True, exact: bool = False) -> str:
        """Return the real path, or raise if it is outside the roots or may not be read.

        With `follow` off, a link at the end of the path is not followed. A missing name means
        the existing one that looks like it, unless `exact` says that it was recorded, not typed.
        """
        path = self._follow_links(typed := self.absolute(given), follow)
        if not exact and self.view.kind(path) is None:
            # The error would show names that are outside the roots.
            with nullcontext() if self.root_of(path) else suppress(Failure):
                if (respelt := self.look_alikes.respell(typed)) != typed:
                    path = self._follow_links(respelt, follow)
        if self.root_of(path) is None:
            raise Failure(
                "outside_roots",
                f"{clip(given, 300)} leads outside the allowed directories.",
                hint=f"Use a path inside {', '.join(self.roots)}.",
            )
        # Otherwise a write would make the missing folders, where the drive is to be mounted.
        for root in self.roots:
            if within(path, root):
                self.check_present(root)
        self.protection.check_read(path)
        return path

    def check_present(self, root: str) -> None:
        """Raise if a root is not there now."""
        if self.view.kind(root) is None:
            raise Failure(
                "not_found",
                f"The allowed directory {root} is not there now. Its drive may be unplugged.",
                hint="Ask the person to connect it, and try again.",
            )

    def existing(self, given: str, kind: Kind | None = None, *, follow: bool = True) -> str:
        """Like `resolve`, but the path must exist, and be of the given kind if there is one."""
        path = self.resolve(given, follow=follow)
        found = self.view.kind(path)
        if found is None:
            raise Failure(
                "not_found", f"{path} does not exist.", hint="List its folder to check the name."
            )
        if kind is not None:
            self.expect(path, kind)
        return path

    def expect(self, path: str, kind: Kind) -> None:
        """Raise if something of another kind is at a path."""
        if (found := self.view.kind(path)) not in (None, kind):
            what = "device, pipe or socket" if found == "special" else found
            raise Failure("invalid_arguments", f"{path} is a {what}, not a {kind}.")

    def absolute(self, given: str) -> str:
        """Validate a path and make it absolute, without following its links."""
        if not given or "\0" in given or len(given) > MAX_PATH_CHARACTERS:
            raise Failure(
                "invalid_arguments",
                f"A path has 1 to {MAX_PATH_CHARACTERS} characters, and none is NUL.",
            )
        path_mistakes.refuse_url(given)
        if sys.platform != "win32" and _DRIVE.match(given):
            raise Failure("outside_roots", f"{given} is a Windows path, and this is not Windows.")
        if given == "~" or given.startswith(("~/", f"~{os.sep}")):
            given = os.path.expanduser(given)
        path = os.path.normpath(os.path.join(self.roots[0], given))
        if path.count(os.sep) > _MAX_NAMES:
            raise Failure("invalid_arguments", f"A path is at most {_MAX_NAMES} folders deep.")
        if sys.platform == "win32":
            drive, names = _split(path)
            if any(_WINDOWS_TRAP.fullmatch(name) for name in names):
                raise Failure("invalid_arguments", f"{given} is not a plain Windows file name.")
            # Even looking at a network share would send this user's credentials to its host. A
            # letter is looked at, since `subst`, a mapped share or a junction may lead to a root.
            drives = (_split(root)[0].lower() for root in self.roots)
            if not _DRIVE.match(drive) and drive.lower() not in drives:
                raise Failure("outside_roots", f"{given} is on no allowed drive.")
        return path

    def real_path(self, path: str) -> str:
        """Follow all the links in a path, with no checks.

        If that fails, only normalise the path.
        """
        try:
            return self._follow_links(path, follow_last=True)
        except (Failure, OSError):
            return os.path.normpath(path)

    def _follow_links(self, path: str, follow_last: bool) -> str:
        if sys.platform == "win32":
            return self._follow_on_windows(path, follow_last)
        current, names = self._split_at_real_folder(path)
        followed = 0
        while names:
            name = names.pop(0)
            if name in (".", ".."):
                current = os.path.dirname(current) if name == ".." else current
                continue
            name = self.view.spelling(current, name)
            candidate = f"{current.rstrip(os.sep)}{os.sep}{name}"
            node = self.view.node(candidate)
            if node is None or node.kind != "link" or not (names or follow_last):
                current = candidate
                if node and node.kind == "folder":
                    self.view.real_folders.add(current)
                continue
            if (followed := followed + 1) > _MAX_LINKS:
                raise Failure("invalid_arguments", f"The links at {path} go round in a loop.")
            current, ahead = _split(os.path.join(current, node.content))
            names = ahead + names
        return current

    def _split_at_real_folder(self, path: str) -> tuple[str, list[str]]:
        """Return the longest start of a path that has been followed before, and the other names."""
        names: list[str] = []
        while path and path not in self.view.real_folders:
            path, _, name = path.rpartition(os.sep)
            if name:
                names.append(name)
        return path or os.sep, names[::-1]

    def _follow_on_windows(self, path: str, follow_last: bool) -> str:
        """Only the system can resolve junctions and short names."""
        if is_link(path) and not follow_last:
            real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        else:
            real = os.path.realpath(path)
        current, names = _split(real)
        # A staged step may have taken away the spelling that is on the disk.
        for name in _split(path)[1] if real.lower() == path.lower() else names:
            current = os.path.join(current, self.view.spelling(current, name))
        return current

    def name(self, path: str) -> str:
        """Return a path for display: relative to its root, with `/` between its parts."""
        root = self.root_of(path)
        if root is not None and path != root:
            path = path[len(root.rstrip(os.sep)) + 1 :]
            if root != self.roots[0]:
                path = os.path.join(os.path.basename(root), path)
        return portable(path)

    def resource(self, path: str) -> Resource:
        return Resource(portable(path), self.name(path))

    def check_not_root(self, path: str) -> None:
        """Raise if a path is a root or contains one."""
        if any(within(root, path) for root in self.roots):
            raise Failure(
                "protected_path",
                f"{path} is or holds an allowed directory, which cannot be moved or deleted.",
                hint="Name what is inside it instead.",
            )


def _split(path: str) -> tuple[str, list[str]]:
    drive, rest = os.path.splitdrive(path)
    return drive + os.sep, [name for name in rest.split(os.sep) if name]
