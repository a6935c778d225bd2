"""Telling cheaply that a file is ordinary: not protected, not masked, and loaded by no program.

Finding out takes some 200 look-ups in the home folder and the folders above the file, which was a
quarter of a small write. So each folder's other names are remembered for as long as their watch
holds. That only ever spares the checks. Any doubt leaves the answer to them.
"""

import os

from counterfoil.support.letter_case import fold
from counterfoil.tools.files.access import client_files, linked_settings
from counterfoil.tools.files.access.paths import Paths
from counterfoil.tools.files.access.protection import TELLING_NAMES, names_leading_to
from counterfoil.tools.files.shared_state import shared_state
from counterfoil.tools.files.watched_view import WatchedView, can_watch


def note_if_ordinary(paths: Paths, path: str) -> None:
    """Add a real path to `paths.ordinary`, if it is ordinary and stays so whatever it may hold."""
    view, (folder, name) = paths.view, os.path.split(path)
    node = view.node(path)
    is_plain = node.kind == "file" and node.links == 1 if node else view.kind(folder) == "folder"
    if not (is_plain and can_watch(view)):
        return
    special = shared_state(paths.workspace).special_names.get(
        folder,
        view,
        lambda watched: _special_names(Paths(paths.workspace, watched), watched, folder),
    )
    name = fold(name)
    if not (special is None or name in special or client_files.runs_by_name(name)):
        paths.ordinary.add(path)


def _special_names(paths: Paths, view: WatchedView, folder: str) -> set[str] | None:
    """Return the folded names in a folder that may not be ordinary, or `None` if any may not."""
    links = linked_settings.find(paths, folder).links
    found = [
        paths.protection.names_to_check(folder),
        paths.loaded.names_to_check(folder, with_scripts=True),
        names_leading_to((real for real, _ in links), folder),
        # Writing one of these could change the answers above.
        view.watch.names_in(folder),
    ]
    return None if None in found else set(TELLING_NAMES).union(*filter(None, found))
