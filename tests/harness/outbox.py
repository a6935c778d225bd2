"""Looking at, and injecting faults into, the world of the test backend in `site/`."""

import json
import time
from pathlib import Path

SITE = Path(__file__).with_name("site")


class World:
    def __init__(self, rig):
        self.folder = rig.folder / "outbox"
        self.folder.mkdir()
        self._rig = rig
        self.configure()

    def configure(self, more=""):
        self._rig.configure(f'{more}\n[outbox]\nfolder = "outbox"\n')

    @property
    def log(self):
        path = self.folder / "log"
        lines = path.read_text().splitlines() if path.exists() else []
        return ["{verb} {text}".format(**json.loads(line)) for line in lines]

    def inject(self, *faults):
        for fault in faults:
            (self.folder / fault).touch()

    def heal(self, *faults):
        for fault in faults:
            (self.folder / fault).unlink()


def eventually(condition, seconds=30):
    """Poll until something that another task does has happened."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)
    return value
