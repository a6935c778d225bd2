"""Which folder is the project, when all that is known is where a command or a client works."""

import os

from counterfoil.support.paths import within


def project_root(folder: str) -> str:
    """Return the top of the repository that holds a folder, or else the folder itself.

    A repository of dotfiles in the home folder is not the project of everything under it.
    """
    top = folder = os.path.realpath(folder)
    while not os.path.lexists(os.path.join(top, ".git")):
        if top == (top := os.path.dirname(top)):
            return folder
    return folder if within(os.path.realpath(os.path.expanduser("~")), top) else top
