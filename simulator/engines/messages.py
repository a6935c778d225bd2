"""What a schedule and a server's process say to each other."""

from pathlib import Path
from typing import NamedTuple

WAITING = "It waits at a boundary."
PAUSING_FAULTS = ("prune", "other process")
"""At these, the server says that it is `WAITING`, and goes on when it gets a reply."""
LOCAL_FAULTS = ("crash", "full disk", "refused call", *PAUSING_FAULTS)


class Start(NamedTuple):
    state: Path
    configs: dict
    """By who uses it."""
    root: Path
    seed: str


class Question(NamedTuple):
    who: str
    name: str
    arguments: dict
    ahead_seconds: float
    fault: tuple | None = None
    is_impatient: bool = False
    """Another server is paused until this is answered, so waiting for that one is of no use."""
