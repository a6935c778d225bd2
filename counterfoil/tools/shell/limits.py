"""Working out where a confined command may write, and what it may not change or see."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import counterfoil
from counterfoil.registry.workspace import Workspace
from counterfoil.support.paths import real_path, within
from counterfoil.tools.capture.backend import baseline_of
from counterfoil.tools.capture.entries import Kept
from counterfoil.tools.files.extension import GIT_FILES, Paths, View, client_files

_OBEYED = {*client_files.FOLDERS, *client_files.FILES, ".gitconfig", ".lfsconfig"}
_WATCHED_BY_CLIENTS = (".claude", ".codex", ".cursor", ".gemini", ".opencode", ".vscode")


@dataclass
class Limits:
    """The bounds of one command. All paths are real."""

    writable: Sequence[str]
    network: bool = False
    read_only: Sequence[str] = ()
    """What exists inside the writable folders and must stay as it is."""
    hidden: Sequence[str] = ()
    reserved: Sequence[str] = ()
    """Names that do not exist and must not come to, since a client would obey them at once."""

    @property
    def pinned(self) -> list[str]:
        """The folders that may not be renamed, because something guarded would go with them."""
        above_own = {str(folder) for path in self.hidden for folder in Path(path).parents}
        git_folders = {os.path.dirname(path) for path in self.read_only}
        found = above_own | {folder for folder in git_folders if os.path.basename(folder) == ".git"}
        return sorted(path for path in found if any(within(path, top) for top in self.writable))


def around(workspace: Workspace, caches: Sequence[str], *, network: bool) -> Limits:
    """Return the limits for a command. The baseline must be up to date."""
    package = os.path.dirname(real_path(counterfoil.__file__))
    own = {real_path(path) for path in workspace.protected if os.path.exists(path)}
    code = (place.path for place in workspace.code if place.path not in workspace.roots)
    guarded = {package, *code, *_guarded_in_roots(workspace)}
    real = {real_path(path) for path in guarded if os.path.exists(path)}
    roots = [root for root in workspace.roots if root not in workspace.absent]
    wanted = (os.path.join(root, name) for root in roots for name in _WATCHED_BY_CLIENTS)
    return Limits(
        writable=[*roots, *filter(os.path.isdir, caches)],
        network=network,
        read_only=sorted(path for path in real - own if workspace.root_of(path)),
        hidden=sorted(own - {package}),
        reserved=[path for path in wanted if not os.path.lexists(path)],
    )


def _guarded_in_roots(workspace: Workspace) -> Iterator[str]:
    """Yield what git or a client obeys, and the files that could not be saved."""
    places = Paths(workspace, View()).protection.git
    for root in workspace.roots:
        for path, entry in baseline_of(workspace).under(root):
            folder, name = os.path.split(path)
            if name in _OBEYED or entry.kept in (Kept.LARGE, Kept.UNREADABLE):
                yield path
            elif name == ".git":
                yield from () if entry.is_walked else [path]
                for place, what in places.of(folder):
                    inside = (os.path.join(place, part) for part in ("config", "hooks"))
                    yield from inside if what == GIT_FILES else [place]
