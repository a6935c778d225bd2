"""Reading the state folder, the configuration's path and the user from the environment."""

import getpass
import os
from pathlib import Path

import platformdirs

from counterfoil.app import Setup
from counterfoil.cli.options import absolute, shared_option
from counterfoil.support.values import encodable


def setup() -> Setup:
    """Return the setup that the options and the environment give the current command."""
    return setup_from(_given_path("state"), _given_path("config"))


def _given_path(name: str) -> Path | None:
    given = shared_option(name) or os.environ.get(f"COUNTERFOIL_{name.upper()}")
    return absolute(given) if given else None


def setup_from(state: Path | None, config: Path | None) -> Setup:
    """Return a setup with these paths, or with the platform's usual ones where they are None."""
    usual_state = platformdirs.user_data_path("counterfoil", appauthor=False)
    usual_config = platformdirs.user_config_path("counterfoil", appauthor=False) / "config.toml"
    return Setup(
        state=state or usual_state,
        user=_user(),
        config=config or (usual_config if os.path.exists(usual_config) else None),
        environment=dict(os.environ),
        defaults=(usual_state, usual_config),
    )


def _user() -> str:
    try:
        return encodable(getpass.getuser())
    except (ImportError, KeyError, OSError):
        # Before 3.13, on Windows with no USERNAME, it fails to import `pwd`.
        return "user"


def allows_colour() -> bool:
    """Whether the person has not turned colour off."""
    return not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def current_folder() -> str:
    """Return the current folder, even if it has been deleted, perhaps by the run to be undone."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.environ.get("PWD", os.sep)
