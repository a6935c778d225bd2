"""Which folder is the project, when all that is known is where a command or a client works."""

import os

from counterfoil.support.paths import real_path, repository_around, within


def project_root(folder: str) -> str:
    """Return the top of the repository that holds a folder, or else the folder itself.

    A repository of dotfiles in the home folder is not the project of everything under it.
    """
    folder = real_path(folder)
    top = repository_around(folder) or folder
    return folder if within(real_path(os.path.expanduser("~")), top) else top
